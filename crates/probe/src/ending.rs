//! Records how the process ends, and holds it while the agent looks, so that its launcher does not
//! yet know and the other ranks are still where they were.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicI32, Ordering::*};

use bytemuck::Zeroable;
use rankscope_record::layout::{Event, event, phase};
use rankscope_record::message::{Answer, Topic};
use rankscope_record::now_ns;

use crate::arch::{self, Registers};
use crate::process::{self, KeepErrno};
use crate::{gpu, next, trace};

const NAP_NS: u64 = 2_000_000;

/// The thread whose end is the process's. What other threads do after that is fallout.
static ENDER: AtomicI32 = AtomicI32::new(0);
static HELD: AtomicBool = AtomicBool::new(false);
static DIES_OF_SIGNAL: AtomicBool = AtomicBool::new(false);

/// What a check makes of a fault that it may have brought about.
pub enum Outcome {
    NotOurs,
    Resume,
    Die,
}

pub fn event(kind: u32, number: c_int, registers: Registers) -> Event {
    Event {
        kind,
        number,
        registers,
        tid: process::tid(),
        time_ns: now_ns(),
        thread_pointer: arch::thread_pointer(),
        trace: trace::from(&registers),
        ..Event::zeroed()
    }
}

/// Keeps a second thread from ending the process under the first, or with another status.
fn wait_for_ender() {
    while HELD.load(Acquire) {
        process::nap(NAP_NS);
    }
    if DIES_OF_SIGNAL.load(Relaxed) {
        (0..500).for_each(|_| process::nap(NAP_NS));
    }
}

/// Writes the event as the process's end and asks about it, unless another end came first.
/// An answer of `Resume` takes it back.
pub fn propose(event: impl FnOnce() -> Event, topic: Option<Topic>) -> Option<Answer> {
    let record = process::own_record()?;
    let _errno = KeepErrno::new();
    if matches!(topic, None | Some(Topic::Ending)) {
        gpu::before_end();
    }
    let tid = process::tid();
    while let Err(ender) = ENDER.compare_exchange(0, tid, Acquire, Acquire) {
        if ender != tid {
            wait_for_ender();
        }
        if ENDER.load(Acquire) == ender {
            return None;
        }
    }
    HELD.store(true, Release);
    let event = event();
    // SAFETY: the record is mapped, and only the ender writes this field.
    unsafe { (*record).head.end = event };
    let answer = topic.and_then(|topic| process::ask(topic, 0, 0));
    let is_final = matches!(topic, None | Some(Topic::Ending)) || answer == Some(Answer::Die);
    if is_final {
        DIES_OF_SIGNAL.store(event.kind == event::SIGNAL, Relaxed);
        gpu::after_hold();
    } else {
        // SAFETY: as above.
        unsafe { (*record).head.end.kind = 0 };
    }
    HELD.store(false, Release);
    if !is_final {
        ENDER.store(0, Release);
    }
    answer
}

pub fn announce(event: impl FnOnce() -> Event, hold: bool) {
    propose(event, hold.then_some(Topic::Ending));
}

pub fn hold_if_aborting(event: Event) {
    propose(|| event, Some(Topic::MaybeAborting));
}

/// The MPI library is about to have the whole job killed.
#[inline(never)]
pub fn mpi_abort(code: c_int) {
    crate::checked::before_end(None);
    let registers = arch::registers_here();
    announce(|| event(event::MPI_ABORT, code, registers), true);
    // Keeps this frame, which `registers` describe, on the stack during the hold.
    core::hint::black_box(&registers);
}

/// Python is printing a traceback. If it is the script's last, this is when its frames still exist.
#[inline(never)]
pub fn traceback() {
    let registers = arch::registers_here();
    propose(|| event(event::EXIT, 1, registers), Some(Topic::Traceback));
    core::hint::black_box(&registers);
}

#[inline(never)]
pub fn exiting(status: c_int) {
    crate::checked::before_end(Some(status & 0xff));
    let (Some(record), Some(settings)) = (process::own_record(), process::settings()) else { return };
    crate::checkers::before_exit();
    // SAFETY: the record is mapped.
    let (mpi, has_faulted) = unsafe { ((*record).head.mpi.phase, (*record).head.handler != 0) };
    let is_bystander = settings.is_system_tool && mpi == 0;
    let hold = has_faulted
        || matches!(mpi, phase::STARTING | phase::RUNNING)
        || (status & 0xff != 0 && !is_bystander);
    let registers = arch::registers_here();
    let bare = Event { kind: event::EXIT, number: status & 0xff, time_ns: now_ns(), ..Event::zeroed() };
    announce(
        || if is_bystander && !hold { bare } else { event(event::EXIT, status & 0xff, registers) },
        hold,
    );
    core::hint::black_box(&registers);
}

/// Registered before `main`, this runs after the program's own exit handlers and destructors, any of
/// which may still call `MPI_Finalize`.
pub fn watch_exit() {
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn at_exit(status: c_int, _: *mut c_void) {
        exiting(status);
    }
    // SAFETY: the probe is never unloaded, so the function stays valid.
    unsafe { on_exit(at_exit, null_mut()) };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn _exit(status: c_int) {
    gpu::before_quick_exit();
    exiting(status);
    // SAFETY: passed on unchanged.
    unsafe { next::_exit(status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn _Exit(status: c_int) {
    // SAFETY: the two names mean the same.
    unsafe { _exit(status) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn quick_exit(status: c_int) {
    gpu::before_quick_exit();
    exiting(status);
    // SAFETY: passed on unchanged.
    unsafe { next::quick_exit(status) }
}
