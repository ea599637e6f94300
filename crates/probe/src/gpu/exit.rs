//! Keeps a fault from being lost as the process ends.
//!
//! With dumps on, the driver may report success after a kernel whose last stores were wild, and notice
//! them only at the next launch, or some 300 ms later. A program that exits first gets status 0.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use rankscope_record::now_ns;

use super::contexts::{self, Context};
use super::{driver, dumps, journal};
use crate::process::{self, KeepErrno, nap};

/// The driver notices a fault on its own within this time.
const NOTICE_NS: u64 = 400_000_000;
/// A program may leave a kernel running, so we never wait for one without a deadline.
const KERNEL_PATIENCE_NS: u64 = 500_000_000;
/// Ours waits only for a place on the GPU, but that stands still while any process's dump is written.
const TURN_PATIENCE_NS: u64 = 10_000_000_000;
/// A dump that has not grown for so long has been given up.
const DUMP_PATIENCE_NS: u64 = 10_000_000_000;

static LAST_ACTIVE_NS: AtomicU64 = AtomicU64::new(0);
static HAS_FAILED: AtomicBool = AtomicBool::new(false);

pub fn note_activity() {
    LAST_ACTIVE_NS.store(now_ns(), Relaxed);
}

/// The program has been told of a fault. Returns whether for the first time.
pub fn note_failure() -> bool {
    !HAS_FAILED.swap(true, Relaxed)
}

fn may_hide_fault() -> bool {
    dumps::are_on()
        && !HAS_FAILED.load(Relaxed)
        && journal::orders().is_some()
        && process::own_record().is_some()
}

/// The driver ends the process when it has written the dump.
fn wait_for_dump() {
    let (mut size, mut grown) = (None, now_ns());
    while let Some(now) = dumps::size_so_far().filter(|_| now_ns() < grown + DUMP_PATIENCE_NS) {
        if size.replace(now) != Some(now) {
            grown = now_ns();
        }
        nap(10_000_000);
    }
}

fn wait_for(stream: usize, patience_ns: u64) -> Result<(), u32> {
    let started = now_ns();
    loop {
        match driver::query(stream) {
            Err(driver::NOT_READY) if now_ns() < started + patience_ns => nap(50_000),
            result => return result,
        }
    }
}

/// A context ends although our kernel has not run. Now and then the driver loses a late fault, and the
/// context stands still for good. A GPU that is full of work looks the same, so the agent only warns.
pub fn note_silence() {
    journal::with(|journal| journal.head.unanswered = 1);
}

/// Runs our empty kernel, which makes the driver look. `is_last` allows a wait for the program's own.
/// Returns whether the GPU has left ours waiting.
#[must_use]
pub fn bring_out_faults(context: &Context, is_last: bool) -> bool {
    let kernel = context.empty_kernel.load(Relaxed);
    if !may_hide_fault() || !context.is_dirty.load(Relaxed) || !context.is_alive() {
        return false;
    }
    if kernel == 0 {
        before_end();
        return false;
    }
    let run = || {
        let own = is_last.then(|| wait_for(0, KERNEL_PATIENCE_NS));
        let patience = if own == Some(Ok(())) { TURN_PATIENCE_NS } else { KERNEL_PATIENCE_NS };
        let ours = driver::run_aside(kernel, |stream| wait_for(stream, patience));
        own.into_iter().chain([ours]).filter_map(Result::err).for_each(journal::note_status);
        ours
    };
    let ours = driver::in_context(context.handle.load(Relaxed), || driver::beside_captures(run));
    let is_silent = ours == Some(Err(driver::NOT_READY));
    // Before the last time, ours may overtake a kernel that has yet to fault.
    if is_last && (is_silent || ours == Some(Ok(()))) {
        context.is_dirty.store(false, Relaxed);
    }
    if may_hide_fault() {
        wait_for_dump();
    }
    is_silent
}

fn bring_out_all_faults() {
    let _errno = KeepErrno::new();
    contexts::all().filter(|context| bring_out_faults(context, true)).for_each(|_| note_silence());
}

/// For `_exit`, which runs no exit handlers. A blocked signal means that we may be in its handler.
pub fn before_quick_exit() {
    if may_hide_fault() && process::change_signal_mask(libc::SIG_BLOCK, 0) == 0 {
        bring_out_all_faults();
    }
}

/// Registered at a context's first launch, our handler runs before that of the runtime which made it.
pub fn watch() {
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_exit(_: c_int, _: *mut c_void) {
        bring_out_all_faults();
    }
    // SAFETY: the probe is never unloaded, so the function stays valid.
    unsafe { on_exit(at_exit, null_mut()) };
}

/// The driver aborts in a thread of its own.
fn is_drivers_thread() -> bool {
    let mut name = [0_u8; 16];
    // SAFETY: the kernel writes at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"cuda-EvtHandlr")
}

/// The driver may not be called in a signal handler, so for other ends this gives it the time to notice
/// by itself: a wrong result that makes the host abort may be a fault's doing.
pub fn before_end() {
    if !may_hide_fault() || !contexts::all().any(|it| it.is_dirty.load(Relaxed)) || is_drivers_thread() {
        return;
    }
    let _errno = KeepErrno::new();
    let noticed = LAST_ACTIVE_NS.load(Relaxed) + NOTICE_NS;
    while now_ns() < noticed {
        nap(5_000_000);
    }
    wait_for_dump();
    contexts::all().for_each(|context| context.is_dirty.store(false, Relaxed));
}

/// Without our dump the program would have got an error, and would neither have lost its buffered
/// output nor left a core.
pub fn after_hold() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
        fn funlockfile(stream: *mut libc::FILE);
    }
    if dumps::are_ours() && is_drivers_thread() && dumps::size_so_far().is_some() {
        // SAFETY: the driver's thread raised the signal itself, outside any use of the stream.
        unsafe {
            libc::prctl(libc::PR_SET_DUMPABLE, 0, 0, 0, 0);
            if ftrylockfile(stdout) == 0 {
                libc::fflush(stdout);
                funlockfile(stdout);
            }
        }
    }
}
