//! A thread's access to the record: its own history, and the tables that all threads share.

use core::ffi::c_int;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::*, compiler_fence};

use rankscope_record::mpi::functions::{Action, Mode};
use rankscope_record::mpi::table::mix;
use rankscope_record::mpi::{Call, HISTORY, POLLING, POLLS, Pulse, Section, THREADS, Tables, Thread};

use super::invocation::Invocation;
use crate::arch::local;
use crate::process;

static IS_LOCKED: AtomicBool = AtomicBool::new(false);
/// While only one thread uses MPI, it takes no lock, and merely says here that it has the tables.
static IS_TAKEN_ALONE: AtomicBool = AtomicBool::new(false);
/// A second thread has come, and the first is sure to know.
static IS_SHARED: AtomicBool = AtomicBool::new(false);

pub struct Recorder {
    pub pulse: &'static mut Pulse,
    pub thread: &'static mut Thread,
    section: *mut Section,
}

/// Never held across a call into the library.
pub struct Guard {
    tables: &'static mut Tables,
    is_locked: bool,
}

impl Deref for Guard {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        self.tables
    }
}

impl DerefMut for Guard {
    fn deref_mut(&mut self) -> &mut Tables {
        self.tables
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        (if self.is_locked { &IS_LOCKED } else { &IS_TAKEN_ALONE }).store(false, Release);
    }
}

#[cold]
fn wait_for_lock() {
    let _errno = process::KeepErrno::new();
    for turn in (0_u32..).take_while(|_| IS_LOCKED.load(Relaxed) || IS_LOCKED.swap(true, Acquire)) {
        if turn < 200 {
            core::hint::spin_loop();
        } else {
            // SAFETY: no preconditions.
            unsafe { libc::sched_yield() };
        }
    }
}

fn section() -> Option<*mut Section> {
    // SAFETY: the record is mapped.
    process::record().map(|record| unsafe { &raw mut (*record).mpi })
}

/// The first thread uses no fence, which would cost each of its calls more than all the rest. So its
/// word that it has the tables may be late, though by far less than our wait.
fn wait_for_first_thread() {
    let _errno = process::KeepErrno::new();
    let until = rankscope_record::now_ns() + 500_000;
    while rankscope_record::now_ns() < until || IS_TAKEN_ALONE.load(Acquire) {
        // SAFETY: no preconditions.
        unsafe { libc::sched_yield() };
    }
    IS_SHARED.store(true, Release);
}

#[cold]
fn claim_slot(section: *mut Section) -> Option<()> {
    let tid = process::tid();
    // SAFETY: the record is mapped, and these two fields are only ever changed atomically.
    unsafe {
        let owner = |slot: usize| AtomicI32::from_ptr(&raw mut (*section).pulses[slot].tid);
        let Some(slot) =
            (0..THREADS).find(|&slot| owner(slot).compare_exchange(0, tid, Acquire, Relaxed).is_ok())
        else {
            (*section).summary.has_gaps = 1;
            return None;
        };
        AtomicU32::from_ptr(&raw mut (*section).summary.thread_count).fetch_max(slot as u32 + 1, SeqCst);
        if slot > 0 && !IS_SHARED.load(Acquire) {
            wait_for_first_thread();
        }
        local().mpi.slot.set(slot + 1);
        Some(())
    }
}

/// The next thread goes on with its history.
pub fn give_up_slot() {
    if let (Some(section), Some(slot)) = (section(), local().mpi.slot.replace(0).checked_sub(1)) {
        // SAFETY: the record is mapped, and the slot is this thread's until the store.
        unsafe {
            (*section).pulses[slot].current = 0;
            AtomicI32::from_ptr(&raw mut (*section).pulses[slot].tid).store(0, Release);
        }
    }
}

impl Recorder {
    #[inline(always)]
    pub fn new() -> Option<Self> {
        Self::if_claimed().or_else(|| claim_slot(section()?).and_then(|()| Self::if_claimed()))
    }

    /// `None` before the thread's first call.
    #[inline(always)]
    pub fn if_claimed() -> Option<Self> {
        let (section, slot) = (section()?, local().mpi.slot.get().wrapping_sub(1));
        (slot < THREADS).then_some(())?;
        // SAFETY: the record stays mapped, and only this thread writes its slot.
        unsafe {
            Some(Self { pulse: &mut (*section).pulses[slot], thread: &mut (*section).threads[slot], section })
        }
    }

    /// A program with one thread in MPI pays for no lock.
    #[inline(always)]
    pub fn tables(&self) -> Guard {
        // SAFETY: the record stays mapped. A thread takes the lock unless it is the only one.
        unsafe {
            let count = AtomicU32::from_ptr(&raw mut (*self.section).summary.thread_count);
            let mut is_locked = count.load(Relaxed) > 1;
            if !is_locked {
                IS_TAKEN_ALONE.store(true, Relaxed);
                compiler_fence(SeqCst);
                is_locked = count.load(Acquire) > 1;
                IS_TAKEN_ALONE.store(!is_locked, Relaxed);
            }
            if is_locked && IS_LOCKED.swap(true, Acquire) {
                wait_for_lock();
            }
            Guard { tables: &mut (*self.section).tables, is_locked }
        }
    }

    pub fn count_objects(&self, _: &mut Guard, change: i64) {
        // SAFETY: the record is mapped, and the caller holds the tables.
        unsafe {
            (*self.section).summary.live_objects =
                (*self.section).summary.live_objects.saturating_add_signed(change)
        };
    }

    /// No count of this rank's can be trusted from now on.
    #[cold]
    pub fn lose_track(&self) {
        // SAFETY: the record is mapped.
        unsafe { (*self.section).summary.has_gaps = 1 };
    }

    /// The history's entry for the call that the thread is in, unless that is a poll.
    #[inline(always)]
    pub fn current(&mut self) -> &mut Call {
        &mut self.thread.history[(self.pulse.current as usize).wrapping_sub(1) % HISTORY]
    }

    #[inline(always)]
    fn append(&mut self, entry: &Call) {
        let index = self.pulse.calls as usize % HISTORY;
        self.thread.history[index] = *entry;
        self.pulse.calls += 1;
        self.pulse.current = index as u32 + 1;
    }

    /// A poll enters the history only if it succeeds, or it would soon be all that is there.
    #[inline(always)]
    pub fn enter(&mut self, call: &Invocation, entry: &Call) {
        if call.function.mode == Mode::Poll {
            let index = mix(entry.site) as usize % POLLS;
            self.thread.polls[index] = Call { number: self.pulse.calls, ..*entry };
            self.pulse.current = POLLING + index as u32;
        } else {
            self.append(entry);
        }
    }

    #[inline(always)]
    pub fn leave(&mut self, call: &Invocation, error: c_int) -> c_int {
        self.leave_with(call, error, error != 0 || call.has_succeeded())
    }

    /// `is_done` is false for a poll that has found nothing, and for a wait that had nothing to wait for.
    #[inline(always)]
    pub fn leave_with(&mut self, call: &Invocation, error: c_int, is_done: bool) -> c_int {
        if !is_done {
            self.pulse.polls += 1;
            return error;
        }
        if call.function.mode == Mode::Poll
            && let Some(index) = self.pulse.current.checked_sub(POLLING)
        {
            self.append(&Call { number: 0, ..self.thread.polls[index as usize % POLLS] });
        }
        if error != 0 {
            self.current().error = error;
            self.thread.last_error = *self.current();
            return error;
        }
        let is_mere_look =
            call.function.mode == Mode::Poll && matches!(call.function.action, Action::Probe | Action::Peek);
        // The data of a send may be delivered long before the program waits for its request.
        let is_delivery =
            call.function.mode == Mode::Immediate && matches!(call.function.action, Action::Send(_));
        if is_delivery || (!is_mere_look && !call.function.signature.has(b'q')) {
            self.pulse.completed += 1;
        }
        error
    }
}
