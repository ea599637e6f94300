//! Numbers the stacks from which the program calls MPI or allocates, so that events are small.
//!
//! A script's lines all have the same native stack. So its running instructions are part of a site,
//! and the thread waits at each new one while the agent reads the script's frames.

use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::Zeroable;
use rankscope_record::check::{Held, SITES, ScriptLayout, StackFrame, kind};
use rankscope_record::layout::{TRACE_DEPTH, Trace};
use rankscope_record::message::Topic;
use rankscope_record::mpi::table::mix;

use super::super::invocation::Invocation;
use super::super::library::Library;
use super::events::{self, Origin};
use super::lock::Lock;
use super::{is_on, section, state};
use crate::arch::{self, local};
use crate::process::{self, read_safely};
use crate::trace;

/// Recursion makes ever new stacks. Once this many are known, only the innermost frames count.
const MOST_DEEP_SITES: usize = SITES * 3 / 4;
const SHALLOW: usize = 4;
const MOST_ALLOCATION_SITES: usize = SITES / 3;
const ALLOCATION_DEPTH: usize = 12;
const SCRIPT_DEPTH: usize = 8;
const MOST_FRAMES: usize = 200;

pub static INSERTING: Lock<()> = Lock::new(());
/// `Py_IsInitialized` and `PyGILState_GetThisThreadState`, neither of which needs the GIL.
static PYTHON: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

pub fn start(library: &Library) {
    for (slot, name) in PYTHON.iter().zip([c"Py_IsInitialized", c"PyGILState_GetThisThreadState"]) {
        slot.store(library.definition(name).unwrap_or(0) as usize, Relaxed);
    }
    if has_interpreter() {
        process::ask(Topic::Check, 1, 0);
    }
}

pub fn has_interpreter() -> bool {
    PYTHON[1].load(Relaxed) != 0
}

fn word_at(address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    read_safely(address, &mut bytes).then_some(u64::from_ne_bytes(bytes)).filter(|&word| word != 0)
}

/// A hash of where this thread is in a script.
fn script_position() -> Option<u64> {
    let [is_initialized, thread_state] = [&PYTHON[0], &PYTHON[1]].map(|it| it.load(Relaxed));
    let section = section().filter(|_| is_initialized != 0 && thread_state != 0)?;
    // SAFETY: the record is mapped, and both functions have these signatures.
    let (layout, thread): (ScriptLayout, u64) = unsafe {
        if (*section).script.hops == 0 || transmute::<usize, extern "C" fn() -> c_int>(is_initialized)() == 0
        {
            return None;
        }
        ((*section).script, transmute::<usize, extern "C" fn() -> u64>(thread_state)())
    };
    let mut hops = layout.to_frame.iter().take(layout.hops as usize);
    let mut frame = hops.try_fold(thread, |address, offset| word_at(address.wrapping_add(*offset)))?;
    let (mut hash, mut bytes) = (1, [0; 128]);
    let length = layout.previous.max(layout.code).max(layout.instruction).saturating_add(8) as usize;
    for _ in 0..SCRIPT_DEPTH {
        if frame == 0 || !read_safely(frame, bytes.get_mut(..length)?) {
            break;
        }
        let word = |at: u64| bytemuck::pod_read_unaligned::<u64>(&bytes[at as usize..][..8]);
        hash = mix(mix(hash ^ word(layout.code)) ^ u64::from(word(layout.instruction) as u32));
        frame = word(layout.previous);
    }
    Some(hash)
}

/// A site's number, and whether it is new. None is added once there are `limit`.
fn intern(addresses: &[u64], salt: u64, limit: usize) -> Option<(u16, bool)> {
    let hash = addresses.iter().fold(salt, |hash, &address| mix(hash ^ address)) << 16;
    let (section, _guard) = (section()?, INSERTING.lock());
    // SAFETY: the record is mapped, and we hold the lock of these fields.
    let (index, count) = unsafe { (&mut (*section).site_index, &mut (*section).site_count) };
    let mut slots = (0..index.len()).map(|step| ((hash >> 32) as usize + step) % index.len());
    let slot = slots.find(|&slot| index[slot] == 0 || index[slot] >> 16 == hash >> 16)?;
    if index[slot] != 0 {
        return Some((index[slot] as u16, false));
    }
    if *count >= limit.min(SITES) as u64 {
        return None;
    }
    let mut trace = Trace { depth: addresses.len() as u64, ..Trace::zeroed() };
    trace.addresses[..addresses.len()].copy_from_slice(addresses);
    // SAFETY: as above.
    unsafe { (*section).sites[*count as usize] = trace };
    *count += 1;
    index[slot] = hash | *count;
    Some((*count as u16, true))
}

/// The stack from `first` outwards, or from here, and the stack pointer of its first frame.
fn capture(first: Option<u64>, addresses: &mut [u64]) -> (usize, u64) {
    let (mut depth, mut first_sp, mut steps) = (0, 0, 0);
    trace::walk(|address, sp, _| {
        steps += 1;
        if depth > 0 || first.is_none_or(|first| first == address) {
            first_sp = if depth == 0 { sp } else { first_sp };
            addresses[depth] = address;
            depth += 1;
        }
        depth < addresses.len() && steps < MOST_FRAMES
    });
    if let Some(first) = first.filter(|_| depth == 0) {
        (addresses[0], depth) = (first, 1);
    }
    (depth, first_sp)
}

#[inline(never)]
fn number(first: Option<u64>) -> (u16, u64) {
    let mut addresses = [0; TRACE_DEPTH];
    let ((depth, sp), script) = (capture(first, &mut addresses), script_position());
    let salt = script.unwrap_or(0);
    let shallow = || intern(&addresses[..depth.min(SHALLOW)], salt, SITES);
    let (site, is_new) =
        intern(&addresses[..depth], salt, MOST_DEEP_SITES).or_else(shallow).unwrap_or_default();
    if is_new && script.is_some() && is_on() {
        let (tid, thread_pointer) = (process::tid() as u64, arch::thread_pointer());
        let held = Held { tid, thread_pointer, registers: arch::registers_here() };
        state().emit(kind::SCRIPT_SITE, Origin { site, ..Origin::NONE }, &held);
        events::wait_until_read();
        core::hint::black_box(&held);
    }
    (site, sp)
}

/// Must be called without the state.
pub fn here() -> u16 {
    number(None).0
}

pub fn of_allocation() -> u16 {
    let mut addresses = [0; ALLOCATION_DEPTH];
    let (depth, _) = capture(None, &mut addresses);
    intern(&addresses[..depth], 0, MOST_ALLOCATION_SITES).unwrap_or_default().0
}

/// The frame of this thread's that holds `address`.
pub fn frame_around(address: u64) -> Option<StackFrame> {
    let (mut inner, mut found, mut steps) = (StackFrame::default(), None, 0);
    if local().holds(address as usize, 1) {
        trace::walk(|pc, sp, fp| {
            if inner.sp != 0 && (inner.sp..sp).contains(&address) {
                found = Some(StackFrame { top: sp, ..inner });
            }
            (inner, steps) = (StackFrame { address: pc, sp, fp, top: 0 }, steps + 1);
            found.is_none() && steps < MOST_FRAMES
        });
    }
    found
}

/// The call in progress. Its stack is taken only if it is needed, which a fruitless poll's is not.
pub struct Site {
    function: u16,
    address: u64,
    known: Option<(u16, u64)>,
    /// What is wrong with its arguments has been told, so the error that it returns is no news.
    pub is_faulted: bool,
}

impl Site {
    pub fn new(call: &Invocation) -> Self {
        Self { function: call.index as u16, address: call.site, known: None, is_faulted: false }
    }

    fn resolve(&mut self) -> (u16, u64) {
        *self.known.get_or_insert_with(|| number(Some(self.address)))
    }

    /// Must be called without the state.
    pub fn origin(&mut self) -> Origin {
        Origin { function: self.function, site: self.resolve().0 }
    }

    /// That of the program's frame, or 0. Below it are the frames of a binding, and ours.
    pub fn stack_pointer(&mut self) -> u64 {
        self.resolve().1
    }
}
