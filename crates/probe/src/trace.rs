//! A small, fast unwinder for stacks that must be taken inside the process.
//!
//! libgcc's would allocate, lock, and tie the program to the system's copy of it. This one follows
//! only the stack and frame pointers, reads nothing outside the thread's stacks, and caches a rule
//! for each address. A trace holds addresses inside call instructions: return addresses less one.

use core::ffi::{CStr, c_int, c_void};
use core::slice;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use bytemuck::{Pod, Zeroable};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, Pointer, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow, X86_64,
};
use libc::{Elf64_Phdr, dl_phdr_info};
use rankscope_record::layout::{MODULES, Module, TRACE_DEPTH, Trace};
use rankscope_record::store_text;

use crate::arch::{self, Registers, local};
use crate::process;

/// How to get from a frame to its caller's. Zeros mean that there is no way.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Rule {
    offset: i32,
    /// Where the caller's frame pointer is, from the frame's address; 0 if it is still in place.
    saved_fp: i16,
    base: u16,
}

const FROM_SP: u16 = 1;
const FROM_FP: u16 = 2;
/// GCC's frames that realign the stack keep their address in a slot below the frame pointer.
const VIA_FP: u16 = 3;
const SIGNAL_FRAME: u16 = 4;

/// Each entry is `[address ^ rule, rule]`, so that one torn by two writers matches no address.
static CACHE: [[AtomicU64; 2]; 4096] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; 4096];
static UNLOADS: AtomicU64 = AtomicU64::new(0);

pub fn forget_all() {
    for entry in CACHE.iter().filter(|entry| entry[0].load(Relaxed) != 0) {
        entry[0].store(0, Relaxed);
    }
}

struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); 18];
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
        let (index_at, _) = self.segments(libc::PT_GNU_EH_FRAME).next()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index_at);
        let index = EhFrameHdr::new(self.bytes_from(index_at)?, NativeEndian).parse(&bases, 8).ok()?;
        let Pointer::Direct(frames_at) = index.eh_frame_ptr() else { return None };
        let bases = bases.set_eh_frame(frames_at);
        let frames = EhFrame::new(self.bytes_from(frames_at)?, NativeEndian);
        let entry =
            index.table()?.fde_for_address(&frames, &bases, address, EhFrame::cie_from_offset).ok()?;
        if entry.is_signal_trampoline() {
            return Some(Rule { base: SIGNAL_FRAME, ..Rule::zeroed() });
        }
        let mut context = UnwindContext::<usize, Storage>::new_in();
        let row = entry.unwind_info_for_address(&frames, &bases, &mut context, address).ok()?;
        if row.register(X86_64::RA) != RegisterRule::Offset(-8) {
            return None;
        }
        let saved_fp = match row.register(X86_64::RBP) {
            RegisterRule::Offset(offset) => offset.try_into().ok()?,
            _ => 0,
        };
        let (base, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (FROM_SP, offset),
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (FROM_FP, offset),
            CfaRule::Expression(expression) => match *expression.get(&frames).ok()?.0.slice() {
                // DW_OP_breg6 with a negative offset of one byte, then DW_OP_deref.
                [0x76, offset @ 0x40..0x80, 0x06] => (VIA_FP, i64::from(offset) - 0x80),
                _ => return None,
            },
            CfaRule::RegisterAndOffset { .. } => return None,
        };
        Some(Rule { offset: offset.try_into().ok()?, saved_fp, base })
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

#[derive(Clone, Copy)]
struct Frame {
    address: u64,
    sp: u64,
    fp: u64,
}

impl Frame {
    fn read(&self, address: u64) -> Option<u64> {
        let live = address >= self.sp.saturating_sub(arch::RED_ZONE as u64);
        let readable = live && local().holds(self.sp as usize, 0) && local().holds(address as usize, 8);
        // SAFETY: the word is in the used part of one of this thread's stacks.
        readable.then(|| unsafe { (address as *const u64).read_unaligned() })
    }

    fn caller(&self, rule: Rule) -> Option<Frame> {
        let from_fp = self.fp.wrapping_add_signed(rule.offset.into());
        let frame = match rule.base {
            FROM_SP => self.sp.wrapping_add_signed(rule.offset.into()),
            FROM_FP => from_fp,
            VIA_FP => self.read(from_fp)?,
            SIGNAL_FRAME => {
                let saved = self.sp + core::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64;
                let register = |index: usize| self.read(saved + 8 * index as u64);
                return Some(Frame {
                    address: register(arch::PC)?,
                    sp: register(arch::SP)?,
                    fp: register(arch::FP)?,
                });
            }
            _ => return None,
        };
        let fp = match (rule.base, rule.saved_fp) {
            (VIA_FP, _) => self.read(self.fp)?,
            (_, 0) => self.fp,
            (_, offset) => self.read(frame.wrapping_add_signed(offset.into()))?,
        };
        Some(Frame { address: self.read(frame.wrapping_sub(8))?.checked_sub(1)?, sp: frame, fp })
    }
}

/// The trace of this thread from `registers`, whose frames must still be on the stack.
pub fn from(registers: &Registers) -> Trace {
    innermost(registers, TRACE_DEPTH)
}

pub fn innermost(registers: &Registers, most: usize) -> Trace {
    let mut trace = Trace::zeroed();
    let mut frame = Frame { address: registers[arch::PC], sp: registers[arch::SP], fp: registers[arch::FP] };
    let was_unwinding = local().unwinding.replace(true);
    for depth in 0..most.min(TRACE_DEPTH) {
        // After a call to a bad address, the return address is still on top of the stack.
        let just_called = (depth == 0).then_some(Rule { offset: 8, saved_fp: 0, base: FROM_SP });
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
    let mut frame = Frame { address, sp, fp };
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
    let mut frame = Frame { address, sp, fp };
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
