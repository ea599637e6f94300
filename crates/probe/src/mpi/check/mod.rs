//! `--check mpi`, inside a rank: watches buffers, requests and threads, and tells the agent of each
//! operation, so that it can compare ranks.
//!
//! It sends no message and adds no wait for another rank. Lock order: the state, then the sites or a
//! shard of the blocks. None is held across a call into MPI or the loader.

mod arguments;
pub mod blocks;
mod collectives;
mod decode;
mod events;
mod loans;
mod lock;
mod region;
mod requests;
mod sessions;
mod sites;
mod threads;
mod transfers;
mod types;
mod watches;

use core::cell::Cell;
use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};

use rankscope_record::CHECK_MPI_VARIABLE;
use rankscope_record::check::{Section, fault};
use rankscope_record::mpi::OBJECTS;
use rankscope_record::mpi::functions::{Action, Id, Mode};

use super::invocation::Invocation;
use super::library;
use super::scratch::Scratch;
use crate::arch::local;
use crate::process::{self, KeepErrno};
use events::Origin;
use lock::{Guard, Lock};

static IS_ON: AtomicBool = AtomicBool::new(false);
static STATE: AtomicPtr<Lock<State>> = AtomicPtr::new(null_mut());

/// What all threads share. Zeros are its initial state.
struct State {
    constants: arguments::Constants,
    /// How many operations have begun.
    operations: u64,
    /// How far the ring was written when the agent was last told.
    told_at: u64,
    is_opportunist: bool,
    /// The id under which each of the record's objects has been described to the agent.
    announced: [u64; OBJECTS],
    /// The handles of the latest user-defined reductions, with the marks of their functions.
    reductions: [(u64, u32); 64],
    types: types::Types,
    loans: loans::Loans,
    requests: requests::Requests,
}

/// A thread's part. Zeros are its initial state.
pub struct Local {
    /// It holds one of our locks, so a signal handler that allocates must be left alone.
    is_busy: Cell<bool>,
    is_in_call: Cell<bool>,
    /// From 1, for the thread that initialised MPI.
    number: Cell<u64>,
    /// How many small blocks it has allocated since its last MPI call.
    allocations: Cell<u32>,
    work: Scratch,
    handles: Scratch,
    statuses: Scratch,
}

type Run<'a> = &'a mut dyn FnMut(&mut Invocation) -> c_int;

fn this_thread() -> &'static Local {
    &local().mpi.check
}

pub fn end_thread() {
    let Local { work, handles, statuses, .. } = this_thread();
    [work, handles, statuses].into_iter().for_each(Scratch::release);
}

fn is_wanted() -> bool {
    process::own_variable(CHECK_MPI_VARIABLE.to_bytes()).is_some()
}

fn section() -> Option<*mut Section> {
    // SAFETY: the record is mapped.
    process::record().map(|record| unsafe { &raw mut (*record).check })
}

/// Only once the checks are on.
fn state() -> Guard<'static, State> {
    // SAFETY: `start` has mapped it for good before it set `IS_ON`.
    unsafe { &*STATE.load(Acquire) }.lock()
}

fn stop() {
    IS_ON.store(false, Relaxed);
    blocks::stop();
}

/// Ends the stream: what follows a gap would be misread.
#[cold]
fn give_up() {
    stop();
    if let Some(section) = section() {
        // SAFETY: the record is mapped.
        unsafe { (*section).is_cut = 1 };
    }
}

/// `MPI_Init` has just returned, and calls are recorded from now on.
pub fn start() {
    let Some(library) = library::active().filter(|_| is_wanted() || blocks::is_on()) else { return };
    let (Some(mapped), Some(constants)) = (lock::map::<Lock<State>>(), arguments::Constants::of(library))
    else {
        return give_up();
    };
    STATE.store(mapped, Release);
    state().constants = constants;
    types::add_predefined();
    sessions::start(library);
    sites::start(library);
    threads::start();
    blocks::start();
    IS_ON.store(true, Release);
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Acquire)
}

/// Makes the call, leaving `errno` as the library does.
fn make(call: &mut Invocation, run: Run, errno: &mut KeepErrno) -> c_int {
    drop(KeepErrno(errno.0));
    let error = run(call);
    let now = KeepErrno::new();
    errno.0 = now.0;
    error
}

/// `run` makes the call and records it.
#[inline(never)]
pub fn around(call: &mut Invocation, run: Run) -> c_int {
    // SAFETY: the record is mapped.
    if process::record().is_none_or(|record| unsafe { (*record).mpi.summary.has_gaps } != 0) {
        give_up();
        return run(call);
    }
    // A handler of the program's has interrupted us.
    if this_thread().is_busy.get() {
        return run(call);
    }
    let mut errno = KeepErrno::new();
    let run: Run = &mut |call| make(call, run, &mut errno);
    let mut site = sites::Site::new(call);
    sessions::look_for_sign(call);
    let _inside = threads::enter(call, &mut site);
    let error = match call.function.action {
        Action::Send(_) | Action::Receive | Action::SendReceive => transfers::transfer(call, &mut site, run),
        Action::Probe => transfers::probe(call, &mut site, run),
        Action::ReceiveTaken => transfers::receive_taken(call, &mut site, run),
        Action::Complete(quorum) => requests::complete(call, &mut site, quorum, run),
        Action::Peek => requests::peek(call, &mut site, run),
        Action::Start => requests::start(call, &mut site, run),
        Action::Cancel | Action::FreeRequest => requests::abandon(call, &mut site, run),
        Action::Collective(_) if !call.function.name.starts_with("MPI_File") || call.word(b'c').is_some() => {
            collectives::collective(call, &mut site, run)
        }
        Action::Collective(_) | Action::FileAccess | Action::RemoteAccess => {
            transfers::access(call, &mut site, run)
        }
        Action::Epoch(_) => {
            requests::end_epoch(call, &mut site);
            run(call)
        }
        Action::CommitType | Action::FreeType => types::commit_or_free(call, run),
        Action::SetName => events::rename(call, run),
        Action::Finalize => requests::finalize(call, &mut site, run),
        _ if call.index == Id::MPI_Type_dup as usize => types::duplicate(call, run),
        _ if call.index == Id::MPI_Op_create as usize => collectives::create_reduction(call, run),
        _ => run(call),
    };
    if call.function.mode != Mode::Poll && call.function.action != Action::Finalize {
        loans::look_again(&mut site);
    }
    if error != 0 && !site.is_faulted {
        let (origin, class) = (site.origin(), error & call.library.constants.error_class);
        state().fault(fault::ERROR, origin, Origin::NONE, 0, [class.into(), 0, 0]);
    }
    error
}
