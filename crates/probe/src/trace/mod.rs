//! A small, fast unwinder for stacks that must be taken inside the process.
//!
//! libgcc's would allocate, lock, and tie the program to the system's copy of it. This one follows
//! only the stack and frame pointers, reads nothing outside the thread's stacks, and caches a rule
//! for each address. A trace holds addresses inside call instructions: return addresses less one.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod rules;

use core::ffi::{CStr, c_int, c_void};
use core::slice;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use bytemuck::Zeroable;
use gimli::{
    BaseAddresses, EhFrame, EhFrameHdr, NativeEndian, Pointer, Register, RegisterRule, UnwindContext,
    UnwindContextStorage, UnwindSection, UnwindTableRow,
};
use libc::{Elf64_Phdr, dl_phdr_info};
use rankscope_record::layout::{MODULES, Module, TRACE_DEPTH, Trace};
use rankscope_record::store_text;
pub use rules::return_slot;
use rules::{Frame, Rule};

use crate::arch::{self, Registers, local};
use crate::process;

/// Each entry is `[address ^ rule, rule]`, so that one torn by two writers matches no address.
static CACHE: [[AtomicU64; 2]; 4096] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; 4096];
static UNLOADS: AtomicU64 = AtomicU64::new(0);

pub fn forget_all() {
    for entry in CACHE.iter().filter(|entry| entry[0].load(Relaxed) != 0) {
        entry[0].store(0, Relaxed);
    }
}

pub struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); rules::MOST_SAVED];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

pub struct Binary<'a> {
    pub bias: u64,
    headers: &'a [Elf64_Phdr],
    pub name: &'a [u8],
}

impl<'a> Binary<'a> {
    /// `info` must come from the loader.
    pub unsafe fn of(info: &'a dl_phdr_info) -> Self {
        // SAFETY: the loader describes a loaded binary.
        unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            Self { bias: info.dlpi_addr, headers, name: name.to_bytes() }
        }
    }

    /// Its first address, and the one after its last.
    pub fn span(&self) -> Option<(u64, u64)> {
        let end = self.segments(libc::PT_LOAD).map(|(start, size)| start + size).max()?;
        Some((self.segments(libc::PT_LOAD).next()?.0, end))
    }

    pub fn segments(&self, kind: u32) -> impl Iterator<Item = (u64, u64)> {
        let of_kind = self.headers.iter().filter(move |header| header.p_type == kind);
        of_kind.map(|header| (self.bias.wrapping_add(header.p_vaddr), header.p_memsz))
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        let (start, size) =
            self.segments(libc::PT_LOAD).find(|&(start, size)| address.wrapping_sub(start) < size)?;
        // SAFETY: the loader mapped the segment, and keeps it while `dl_iterate_phdr` runs.
        Some(unsafe { slice::from_raw_parts(address as *const u8, (start + size - address) as usize) })
    }

    fn rule(&self, address: u64) -> Option<Rule> {
        if Rule::ends_handler(self, address) {
            return Some(Rule::OF_SIGNAL_FRAME);
        }
        let (index_at, _) = self.segments(libc::PT_GNU_EH_FRAME).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at);
        let index = EhFrameHdr::new(self.bytes_from(index_at)?, NativeEndian).parse(&bases, 8).ok()?;
        let Pointer::Direct(frames_at) = index.eh_frame_ptr() else { return None };
        let bases = bases.set_eh_frame(frames_at);
        let mut frames = EhFrame::new(self.bytes_from(frames_at)?, NativeEndian);
        frames.set_vendor(rules::VENDOR);
        let entry =
            index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::<usize, Storage>::new_in();
        if entry.is_signal_trampoline() {
            return Some(Rule::OF_SIGNAL_FRAME);
        }
        Rule::of(entry.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?, &frames)
    }

    fn build_id(&self) -> Option<&[u8]> {
        self.segments(libc::PT_NOTE).find_map(|(start, size)| {
            let notes = self.bytes_from(start)?.get(..size as usize)?;
            let at = notes.windows(8).step_by(4).position(|bytes| bytes == b"\x03\0\0\0GNU\0")? * 4;
            let length = *notes.get(at.checked_sub(4)?)?;
            notes.get(at + 8..)?.get(..length.into())
        })
    }

    /// Lists this binary in the record. The loader's lock keeps other threads out.
    fn note_in_record(&self) -> Option<()> {
        let record = process::record()?;
        let (start, end) = self.span()?;
        let mut module = Module { start, end, bias: self.bias, ..Module::zeroed() };
        if let Some(id) = self.build_id().filter(|id| id.len() <= module.build_id.len()) {
            module.build_id[..id.len()].copy_from_slice(id);
            module.build_id_length = id.len() as u64;
        }
        store_text(&mut module.path, self.name);
        // SAFETY: the record is mapped, and the index is checked against the array's length.
        unsafe {
            let count = AtomicU32::from_ptr(&raw mut (*record).head.module_count);
            let index = count.load(Relaxed) as usize;
            let modules = (&raw mut (*record).modules).cast::<Module>();
            let is_listed = |at| (*modules.add(at)).start == start && (*modules.add(at)).end == end;
            if index < MODULES && !(0..index).any(is_listed) {
                modules.add(index).write(module);
                count.store(index as u32 + 1, Release);
            }
        }
        Some(())
    }
}

struct Search {
    address: u64,
    rule: Option<Rule>,
}

unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
    // SAFETY: the loader describes a loaded binary, and `look_up` passes a `Search`.
    let (binary, unloads, search) =
        unsafe { (Binary::of(&*info), (*info).dlpi_subs, &mut *search.cast::<Search>()) };
    if binary.bytes_from(search.address).is_none() {
        return 0;
    }
    if UNLOADS.swap(unloads, Relaxed) != unloads {
        forget_all();
    }
    binary.note_in_record();
    search.rule = Some(binary.rule(search.address).unwrap_or(Rule::zeroed()));
    1
}

unsafe extern "C" fn search_binaries(search: usize) {
    // SAFETY: the caller passes a `Search`, as `visit` expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), search as *mut c_void) };
}

/// `None` where the address is in no binary.
fn look_up(address: u64) -> Option<Rule> {
    let entry = &CACHE[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) as usize];
    let cached = entry[1].load(Relaxed);
    if address != 0 && entry[0].load(Relaxed) ^ cached == address {
        return Some(bytemuck::cast(cached));
    }
    let mut search = Search { address, rule: None };
    // SAFETY: `search` outlives the call, and nothing else is on the spare stack.
    unsafe {
        // Reading the rules takes some 10 kB of stack, which a small thread or signal stack lacks.
        match local().spare_stack() {
            Some(top) => arch::call_on_stack(&raw mut search as usize, search_binaries, top),
            None => search_binaries(&raw mut search as usize),
        }
    }
    let packed: u64 = bytemuck::cast(search.rule?);
    entry[0].store(address ^ packed, Relaxed);
    entry[1].store(packed, Relaxed);
    search.rule
}

impl Frame {
    fn read(&self, address: u64) -> Option<u64> {
        let live = address >= self.sp.saturating_sub(arch::RED_ZONE as u64);
        let readable = live && local().holds(self.sp as usize, 0) && local().holds(address as usize, 8);
        // SAFETY: the word is in the used part of one of this thread's stacks.
        readable.then(|| unsafe { (address as *const u64).read_unaligned() })
    }
}

/// The trace of this thread from `registers`, whose frames must still be on the stack.
pub fn from(registers: &Registers) -> Trace {
    innermost(registers, TRACE_DEPTH)
}

pub fn innermost(registers: &Registers, most: usize) -> Trace {
    let mut trace = Trace::zeroed();
    let mut frame = Frame::of(registers);
    let was_unwinding = local().unwinding.replace(true);
    for depth in 0..most.min(TRACE_DEPTH) {
        // After a call to a bad address, the return address is still where the call has put it.
        let just_called = (depth == 0).then_some(Rule::JUST_CALLED);
        let Some(rule) = look_up(frame.address).or(just_called) else { break };
        trace.addresses[depth] = frame.address;
        trace.depth += 1;
        let Some(caller) = frame.caller(rule) else { break };
        frame = caller;
    }
    local().unwinding.set(was_unwinding);
    trace
}

/// The first address that `skip` refuses, from a frame outwards; or the last that could be found.
pub fn first_outside(address: u64, sp: u64, fp: u64, skip: impl Fn(u64) -> bool) -> u64 {
    let mut frame = Frame::in_call(address, sp, fp);
    for _ in 0..TRACE_DEPTH {
        let Some(caller) = look_up(frame.address).and_then(|rule| frame.caller(rule)) else { break };
        frame = caller;
        if !skip(frame.address) {
            break;
        }
    }
    frame.address
}

/// Gives each frame's address, stack pointer and frame pointer, from here outwards, while `visit` asks for more.
#[inline(always)]
pub fn walk(visit: impl FnMut(u64, u64, u64) -> bool) {
    let registers = arch::registers_here();
    walk_from(registers[arch::PC], registers[arch::SP], registers[arch::FP], visit);
}

#[inline(always)]
pub fn walk_from(address: u64, sp: u64, fp: u64, mut visit: impl FnMut(u64, u64, u64) -> bool) {
    let mut frame = Frame::in_call(address, sp, fp);
    let was_unwinding = local().unwinding.replace(true);
    while let Some(rule) = look_up(frame.address).filter(|_| visit(frame.address, frame.sp, frame.fp)) {
        let Some(caller) = frame.caller(rule) else { break };
        frame = caller;
    }
    local().unwinding.set(was_unwinding);
}

#[inline(always)]
pub fn here() -> Trace {
    from(&arch::registers_here())
}
