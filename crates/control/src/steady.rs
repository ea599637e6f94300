//! Decides whether a thread can be stopped without its noticing.
//!
//! A stop acts like a signal: a `write`, `send` or `recv` that has moved some of its bytes returns
//! early, and `epoll_wait` fails with EINTR. So a thread is stopped only while it sleeps in a call that
//! the kernel resumes exactly, or computes, and only after it has shown no sign of such transfers.

use std::collections::HashMap;
use std::os::unix::fs::FileTypeExt;
use std::time::{Duration, Instant};

use crate::Pid;

const SHORTEST_SLEEP: Duration = Duration::from_millis(20);
/// On a crowded node, a thread that was woken inside a transfer seems to run while it waits for a core.
const SHORTEST_RUN: Duration = Duration::from_millis(2);
/// A thread that runs may be inside a transfer that is about to block. One that has seldom blocked in its
/// life makes none; any other must show for this long that it makes none now.
const PROBATION: Duration = Duration::from_millis(200);
const SELDOM: u64 = 16;
const INTERVAL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(2);
const MOST_DESCRIPTORS: usize = 4096;

/// Why a thread is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsteady {
    #[error("it blocks and wakes all the time, so a stop could cut a system call short")]
    Restless,
    #[error("it is in a system call that a stop could cut short")]
    InFragileCall,
    #[error("it gets no core")]
    Starved,
}

/// Proof that a thread was steady, which holds until it next blocks or wakes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Steady {
    state: char,
    times_blocked: u64,
}

impl Steady {
    fn read(thread: Pid) -> Option<Self> {
        let status = thread.fields("status");
        Some(Self { state: status.state()?, times_blocked: status.number("voluntary_ctxt_switches")? })
    }

    pub(crate) fn still_holds(self, thread: Pid) -> bool {
        Self::read(thread) == Some(self)
    }
}

fn bytes_moved(thread: Pid) -> Option<u64> {
    Some(thread.own_transfers()?.by_calls)
}

fn file_type(thread: Pid, descriptor: u32) -> Option<std::fs::FileType> {
    Some(std::fs::metadata(thread.path(&format!("fd/{descriptor}"))).ok()?.file_type())
}

/// Hydra's connection does not count: it carries only short lines, through `read` and `write`.
fn has_blocking_socket(thread: Pid) -> Option<bool> {
    let hydras = thread.environment()?.get("PMI_FD").and_then(|it| it.parse().ok());
    let blocks = |descriptor: i32| {
        // The link tells a socket without a word to any file's server.
        Some(descriptor) != hydras
            && thread.descriptor(descriptor).is_some_and(|link| link.starts_with("socket:"))
            && thread.descriptor_flags(descriptor).is_some_and(|flags| flags & libc::O_NONBLOCK == 0)
    };
    let mut descriptors = thread.descriptors().enumerate().peekable();
    // Those of a process that we may not read look like none.
    descriptors.peek()?;
    Some(descriptors.any(|(count, it)| count >= MOST_DESCRIPTORS || blocks(it)))
}

/// Whether the kernel restarts the call that the thread sleeps in, with what is left of its timeout.
fn is_in_restartable_call(thread: Pid) -> Option<bool> {
    use libc::*;

    use crate::old_calls::{SYS_pause, SYS_poll, SYS_select};
    let crate::procfs::SystemCall { number: call, arguments, .. } = thread.current_system_call()?;
    // A `read` of a pipe returns as soon as it has any bytes, so one that sleeps has none.
    let is_pipe = || Some(file_type(thread, arguments[0].try_into().ok()?)?.is_fifo());
    let waits =
        [SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_pause, SYS_rt_sigsuspend, SYS_wait4, SYS_waitid];
    let polls = [SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_restart_syscall];
    Some(waits.contains(&call) || polls.contains(&call) || (call == SYS_read && is_pipe() == Some(true)))
}

/// A time in which a thread has neither blocked nor woken.
struct Spell {
    steady: Steady,
    since: Instant,
    processor_time: Option<Duration>,
}

impl Spell {
    fn begin(thread: Pid, steady: Steady) -> Self {
        Self { steady, since: Instant::now(), processor_time: thread.own_processor_time() }
    }
}

/// One thread under observation.
struct Candidate {
    thread: Pid,
    started: Instant,
    bytes_at_start: Option<u64>,
    spell: Option<Spell>,
    has_changed: bool,
    /// It has no socket on which a call could block. Found out once.
    is_without_sockets: Option<bool>,
}

impl Candidate {
    fn new(thread: Pid) -> Self {
        let spell = Steady::read(thread).map(|steady| Spell::begin(thread, steady));
        let bytes_at_start = bytes_moved(thread);
        Self {
            thread,
            started: Instant::now(),
            bytes_at_start,
            spell,
            has_changed: false,
            is_without_sockets: None,
        }
    }

    /// For a thread that blocks, as on locks: whether it has kept away from transfers all the same.
    fn transfers_nothing(&mut self) -> bool {
        let moved =
            bytes_moved(self.thread).zip(self.bytes_at_start).map(|(now, then)| now.wrapping_sub(then));
        moved.is_some_and(|bytes| bytes < libc::PIPE_BUF as u64)
            && *self.is_without_sockets.get_or_insert_with(|| has_blocking_socket(self.thread) == Some(false))
    }

    fn overlook_stop(&mut self) {
        if let Some((spell, now)) = self.spell.as_mut().zip(Steady::read(self.thread))
            && (now.state, spell.steady.state) == ('R', 'R')
            && now.times_blocked == spell.steady.times_blocked + 1
        {
            (spell.steady, spell.processor_time) = (now, self.thread.own_processor_time());
        }
    }

    /// `None` while it is too early to say.
    fn verdict(&mut self) -> Option<Result<Steady, Unsteady>> {
        let (thread, watched) = (self.thread, self.started.elapsed());
        let Some(now) = Steady::read(thread) else { return Some(Err(Unsteady::Restless)) };
        if self.spell.as_ref().is_none_or(|spell| spell.steady != now) {
            (self.spell, self.has_changed) = (Some(Spell::begin(thread, now)), true);
        }
        let spell = self.spell.as_ref()?;
        let (length, has_passed) = (spell.since.elapsed(), watched >= PROBATION);
        let has_run =
            || Some(thread.own_processor_time()?.checked_sub(spell.processor_time?)? >= SHORTEST_RUN);
        let is_safe = match now.state {
            'T' => return Some(Ok(now)),
            'S' if is_in_restartable_call(thread)? => {
                length >= SHORTEST_SLEEP || (has_passed && self.has_changed)
            }
            'R' => {
                has_run() == Some(true)
                    && (has_passed || (now.times_blocked < SELDOM && length >= SHORTEST_SLEEP))
            }
            'D' if length < SHORTEST_SLEEP => false,
            _ => return Some(Err(Unsteady::InFragileCall)),
        };
        if self.has_changed && !self.transfers_nothing() {
            return Some(Err(Unsteady::Restless));
        }
        match self.has_changed {
            _ if is_safe => Some(Ok(now)),
            true if watched > PROBATION * 3 => Some(Err(Unsteady::Restless)),
            _ => (watched > PATIENCE).then_some(Err(Unsteady::Starved)),
        }
    }
}

/// Watches all the threads together, and calls `stop` with those that are steady as soon as they are.
/// That returns the ones which it wants again.
/// The result has the threads that were left alone. One that is gone counts as restless.
pub(crate) fn for_steady(
    threads: &[Pid],
    mut stop: impl FnMut(&[(Pid, Steady)]) -> Vec<Pid>,
) -> HashMap<Pid, Unsteady> {
    let mut waiting: Vec<Candidate> = threads.iter().map(|&thread| Candidate::new(thread)).collect();
    let (mut refused, started) = (HashMap::new(), Instant::now());
    while !waiting.is_empty() && started.elapsed() < PATIENCE * 2 {
        std::thread::sleep(INTERVAL.max(Duration::from_micros(300) * waiting.len() as u32));
        let mut steady = Vec::new();
        for candidate in &mut waiting {
            match candidate.verdict() {
                Some(Ok(proof)) => steady.push((candidate.thread, proof)),
                Some(Err(why)) => _ = refused.insert(candidate.thread, why),
                None => {}
            }
        }
        let again = if steady.is_empty() { Vec::new() } else { stop(&steady) };
        let is_done = |thread: &Pid| steady.iter().any(|it| it.0 == *thread) && !again.contains(thread);
        // Our own stop counts as blocking, and says nothing against a thread.
        for candidate in waiting.iter_mut().filter(|it| again.contains(&it.thread)) {
            candidate.overlook_stop();
        }
        waiting.retain(|it| !refused.contains_key(&it.thread) && !is_done(&it.thread));
    }
    refused.extend(waiting.iter().map(|it| (it.thread, Unsteady::Restless)));
    refused
}
