//! Stops a thread for as long as it takes to copy its registers and a little memory.
//!
//! The tracer is a child that does nothing else. It has a session of its own, so nothing that suspends
//! or blocks us reaches it, and a kernel timer kills it if it stalls. When it ends, the kernel lets go of
//! whatever it still traces, even a thread that has not stopped yet.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::FromRawFd;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rankscope_inspect::abi::RED_ZONE;
use rankscope_inspect::memory::PAGE;
use rankscope_inspect::registers::{UserRegs, VECTOR_STATE_BYTES};
use rankscope_inspect::{Memory, ThreadState};

use crate::Pid;
use crate::catch::{Caught, How};
use crate::procfs::LiveMemory;
use crate::ptrace::{self, Status};
use crate::steady::{self, Steady, Unsteady};
use crate::stop::{AttachError, let_go};

const STACK_BYTES: usize = 256 * 1024;
pub const MOST_PAGES: usize = 256;
/// Asking several at once saves waiting for each one's turn on a core; but those that stop together
/// wait for each other.
const AT_ONCE: usize = 4;
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_STALL_NS: i64 = 500_000_000;

pub struct Request {
    pub thread: Pid,
    /// The addresses of pages to copy besides the stack, the most important first.
    pub pages: Vec<u64>,
}

pub struct Held {
    pub caught: Caught,
    /// From when we saw that it had stopped until we had its copy.
    pub duration: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Unsteady(#[from] Unsteady),
    #[error(transparent)]
    Attach(#[from] AttachError),
}

/// What the child reports of one thread. It is followed by the stack and the pages.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Report {
    thread: i32,
    /// 0, the error of the seizure, or `NO_LONGER_STEADY`.
    error: i32,
    nanoseconds: u64,
    registers: UserRegs,
    vector_bytes: usize,
    vectors: [u8; VECTOR_STATE_BYTES],
    stack_bytes: usize,
    pages: usize,
}

const NO_LONGER_STEADY: i32 = -1;

/// Room for one thread's copy, made before the thread is stopped.
struct Slot {
    report: Report,
    stack: Vec<u8>,
    pages: Vec<u8>,
}

impl Slot {
    fn new() -> Self {
        // Not zeros, which would leave the page faults for later.
        let pages = vec![1; MOST_PAGES * PAGE as usize];
        Self { report: Report::zeroed(), stack: vec![1; STACK_BYTES], pages }
    }

    fn copy(&mut self, request: &Request) -> Option<()> {
        let state = ptrace::state(request.thread)?;
        let (memory, report) = (LiveMemory(request.thread), &mut self.report);
        (report.registers, report.vector_bytes) = (state.user_regs?, state.vector_state.len());
        report.vectors.get_mut(..report.vector_bytes)?.copy_from_slice(&state.vector_state);
        report.stack_bytes = memory.read(state.registers.sp().wrapping_sub(RED_ZONE), &mut self.stack);
        let pages = request.pages.iter().zip(self.pages.chunks_mut(PAGE as usize));
        report.pages =
            pages.map(|(&at, page)| memory.read(at, page)).take_while(|&length| length > 0).count();
        Some(())
    }

    fn write(&self, into: &mut File) -> io::Result<()> {
        into.write_all(bytemuck::bytes_of(&self.report))?;
        into.write_all(&self.stack[..self.report.stack_bytes])?;
        into.write_all(&self.pages[..self.report.pages * PAGE as usize])
    }
}

/// A timer that kills this process, even if it is stopped, unless it is put off in time.
struct Fuse(libc::c_int);

impl Fuse {
    fn new() -> Option<Self> {
        let mut timer: libc::c_int = 0;
        // SAFETY: zeros are a valid `sigevent`, and the kernel writes one `int`. Old glibc has its own
        // wrapper in another library.
        let result = unsafe {
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
            libc::syscall(libc::SYS_timer_create, libc::CLOCK_MONOTONIC, &raw const event, &raw mut timer)
        };
        (result == 0).then_some(Self(timer))
    }

    /// Zero disarms it.
    fn set(&self, nanoseconds: i64) {
        let interval_and_delay = [0, 0, 0, nanoseconds];
        // SAFETY: the four words are an `itimerspec`.
        unsafe { libc::syscall(libc::SYS_timer_settime, self.0, 0, interval_and_delay.as_ptr(), 0) };
    }
}

/// Leaves our parent's session, and asks the scheduler to run us soon after we wake.
fn become_tracer() {
    const SHORTEST_SLICE_NS: u64 = 100_000;
    // SAFETY: zeros are a valid `sigset_t`; the words are a `sched_attr` of the stated 48 bytes, with the
    // normal policy. Kernels before 6.12 ignore its slice.
    unsafe {
        let mut all: libc::sigset_t = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, null_mut());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::setsid();
        let niceness = libc::getpriority(libc::PRIO_PROCESS, 0) as u32;
        let attributes: [u64; 6] = [48, 0, niceness.into(), SHORTEST_SLICE_NS, 0, 0];
        libc::syscall(libc::SYS_sched_setattr, 0, attributes.as_ptr(), 0);
    }
}

fn wait_for_news() {
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: 20_000_000 };
    // SAFETY: zeros are an empty `sigset_t`, and the signal's details may be left out.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGCHLD);
        libc::sigtimedwait(&set, null_mut(), &timeout);
    }
}

/// Returns whether every thread that was asked has stopped, and been let go.
fn hold_batch(batch: &[(&Request, Steady)], slots: &mut [Slot], fuse: &Fuse) -> bool {
    const WAITING: i32 = libc::ETIMEDOUT;
    let (mut unasked, deadline) = (0..batch.len(), Instant::now() + PATIENCE);
    slots.iter_mut().for_each(|slot| slot.report = Report::zeroed());
    while Instant::now() < deadline {
        fuse.set(LONGEST_STALL_NS);
        if let Some((thread, status)) = ptrace::peek() {
            let seen = Instant::now();
            let found = batch.iter().zip(slots.iter_mut()).find(|((request, _), _)| request.thread == thread);
            let Some(((request, _), slot)) = found else { return false };
            let is_copied = !matches!(status, Status::Gone(_)) && slot.copy(request).is_some();
            // Not after the detach: the thread may take our core at once.
            slot.report.nanoseconds = seen.elapsed().as_nanos() as u64;
            let_go(thread, status, false);
            slot.report.error = if is_copied { 0 } else { libc::ESRCH };
        } else if let Some(index) = unasked.next() {
            let (thread, steady, report) = (batch[index].0.thread, batch[index].1, &mut slots[index].report);
            let ask = || ptrace::seize(thread, 0).and_then(|()| ptrace::interrupt(thread));
            report.thread = thread.0;
            report.error = match steady.still_holds(thread).then(ask) {
                Some(Ok(())) => WAITING,
                Some(Err(error)) => error.raw_os_error().unwrap_or(libc::EPERM),
                None => NO_LONGER_STEADY,
            };
        } else if slots.iter().any(|slot| slot.report.error == WAITING) {
            wait_for_news();
        } else {
            fuse.set(0);
            return true;
        }
    }
    false
}

fn trace(requests: &[(&Request, Steady)], parent: u32, into: &mut File) -> Option<()> {
    become_tracer();
    let (fuse, mut slots) =
        (Fuse::new()?, Vec::from_iter((0..AT_ONCE.min(requests.len())).map(|_| Slot::new())));
    for batch in requests.chunks(AT_ONCE).take_while(|_| std::os::unix::process::parent_id() == parent) {
        let is_complete = hold_batch(batch, &mut slots, &fuse);
        slots.iter().filter(|slot| slot.report.thread != 0).try_for_each(|slot| slot.write(into)).ok()?;
        // Only our end lets go of a thread that is yet to stop.
        is_complete.then_some(())?;
    }
    Some(())
}

/// The reports of a child that has ended.
fn trace_in_child(requests: &[(&Request, Steady)]) -> Option<File> {
    // SAFETY: the name is a C string, and the descriptor is new.
    let mut reports = unsafe {
        let descriptor =
            libc::syscall(libc::SYS_memfd_create, c"rankscope-copies".as_ptr(), libc::MFD_CLOEXEC);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor as i32))?
    };
    let parent = std::process::id();
    // SAFETY: the caller has no other thread, the child never returns, and a status may be left out.
    unsafe {
        match libc::fork() {
            ..0 => return None,
            0 => {
                let work = std::panic::AssertUnwindSafe(|| trace(requests, parent, &mut reports));
                libc::_exit(std::panic::catch_unwind(work).is_err().into());
            }
            child => {
                while libc::waitpid(child, null_mut(), 0) < 0
                    && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
                {}
            }
        }
    }
    reports.rewind().ok().map(|()| reports)
}

fn next_report(reports: &mut File, requests: &[Request]) -> Option<(Pid, Result<Held, Refusal>)> {
    let mut read = |length: usize| {
        let mut bytes = vec![0; length];
        reports.read_exact(&mut bytes).ok().map(|()| bytes)
    };
    let report: Report = bytemuck::pod_read_unaligned(&read(size_of::<Report>())?);
    let request = requests.iter().find(|request| request.thread.0 == report.thread)?;
    let vectors = report.vectors.get(..report.vector_bytes)?.to_vec();
    let state = ThreadState::from_user_regs(report.thread, report.registers, vectors);
    let mut memory = vec![(state.registers.sp().wrapping_sub(RED_ZONE), read(report.stack_bytes)?)];
    for &address in request.pages.iter().take(report.pages) {
        memory.push((address, read(PAGE as usize)?));
    }
    let (caught, duration) =
        (Caught { state, memory, how: How::Stopped }, Duration::from_nanos(report.nanoseconds));
    let outcome = match report.error {
        0 => Ok(Held { caught, duration }),
        NO_LONGER_STEADY => Err(Unsteady::Restless.into()),
        libc::ETIMEDOUT => Err(AttachError::TooSlow.into()),
        error => Err(AttachError::explain(request.thread, io::Error::from_raw_os_error(error)).into()),
    };
    Some((request.thread, outcome))
}

/// A child that is killed or gives up on one thread leaves the rest to another.
fn hold_steady(
    mut waiting: Vec<(&Request, Steady)>,
    requests: &[Request],
) -> Vec<(Pid, Result<Held, Refusal>)> {
    let (mut outcomes, mut is_advancing) = (Vec::new(), true);
    while is_advancing && !waiting.is_empty() {
        let (mut reports, before) = (trace_in_child(&waiting), waiting.len());
        while let Some((thread, outcome)) = reports.as_mut().and_then(|file| next_report(file, requests)) {
            waiting.retain(|(request, _)| request.thread != thread);
            outcomes.push((thread, outcome));
        }
        is_advancing = waiting.len() < before;
    }
    outcomes.extend(waiting.iter().map(|(request, _)| (request.thread, Err(AttachError::TooSlow.into()))));
    outcomes
}

/// Holds each of the threads that is steady, and leaves the others alone. `take` gets each copy while no
/// thread is held, and may ask for another with other pages. The result says why threads were not held,
/// or not again. The process that calls this must have no other thread.
pub fn hold(
    mut requests: Vec<Request>,
    mut take: impl FnMut(Held) -> Option<Vec<u64>>,
) -> HashMap<Pid, Refusal> {
    let (mut refusals, threads) =
        (HashMap::new(), Vec::from_iter(requests.iter().map(|request| request.thread)));
    let stop = |steady: &[(Pid, Steady)]| {
        let pair =
            |&(thread, proof): &(Pid, Steady)| Some((requests.iter().find(|it| it.thread == thread)?, proof));
        let mut again = Vec::new();
        for (thread, outcome) in hold_steady(steady.iter().filter_map(pair).collect(), &requests) {
            match outcome.map(&mut take) {
                Ok(None) => {}
                Ok(Some(pages)) => {
                    requests.retain(|request| request.thread != thread);
                    requests.push(Request { thread, pages });
                    again.push(thread);
                }
                Err(Refusal::Unsteady(_)) => again.push(thread),
                Err(refusal) => _ = refusals.insert(thread, refusal),
            }
        }
        again
    };
    let left_alone = steady::for_steady(&threads, stop);
    refusals.extend(left_alone.into_iter().map(|(thread, why)| (thread, why.into())));
    refusals
}
