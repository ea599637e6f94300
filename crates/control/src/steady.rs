//! Decides whether a thread can be stopped without its noticing.
//!
//! A stop acts like a signal: a `write`, `send` or `recv` that has moved some of its bytes returns
//! early, and `epoll_wait` fails with EINTR. So a thread is stopped only if it has slept for a while in
//! a call that the kernel resumes exactly, or has computed for a while without blocking once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::Pid;

const SHORTEST_SLEEP: Duration = Duration::from_millis(20);
/// A thread that runs may be inside a transfer that is about to block. One that has seldom blocked in its
/// life makes none; any other must show for this long that it has given them up.
const SHORTEST_CALM: Duration = Duration::from_millis(200);
const SELDOM: u64 = 16;
/// On a crowded node, a thread that was woken inside a transfer seems to run while it waits for a core.
const SHORTEST_RUN: Duration = Duration::from_millis(2);
const PATIENCE: Duration = Duration::from_secs(2);

/// Why a thread is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unsteady {
    #[error("blocking and waking all the time, so that a stop could cut a system call short")]
    Restless,
    #[error("in a system call that a stop could cut short")]
    InFragileCall,
    #[error("without a core")]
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
        let status = thread.read("status")?;
        let field = |key| status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        Some(Self {
            state: field("State:")?.chars().next()?,
            times_blocked: field("voluntary_ctxt_switches:")?.parse().ok()?,
        })
    }

    pub(crate) fn still_holds(self, thread: Pid) -> bool {
        Self::read(thread) == Some(self)
    }
}

fn processor_time(thread: Pid) -> Option<Duration> {
    const TICK: Duration = Duration::from_millis(10);
    let exact = || thread.read("schedstat")?.split(' ').next()?.parse().ok().filter(|&it| it != 0);
    let ticks = || {
        thread.read(&format!("task/{}/stat", thread.0))?.rsplit_once(") ")?.1.split(' ').nth(11)?.parse().ok()
    };
    exact().map(Duration::from_nanos).or_else(|| Some(TICK.saturating_mul(ticks()?)))
}

/// Whether the kernel restarts the call that the thread sleeps in, with what is left of its timeout.
fn is_in_restartable_call(thread: Pid) -> Option<bool> {
    use libc::*;
    let text = thread.read("syscall")?;
    let mut words = text.split(' ');
    let call: i64 = words.next()?.parse().ok()?;
    // A `read` of a pipe returns as soon as it has any bytes, so one that sleeps has none.
    let mut is_pipe = || {
        let descriptor = u32::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?;
        let kind = std::fs::metadata(thread.path(&format!("fd/{descriptor}"))).ok()?.file_type();
        Some(std::os::unix::fs::FileTypeExt::is_fifo(&kind))
    };
    let waits =
        [SYS_futex, SYS_nanosleep, SYS_clock_nanosleep, SYS_pause, SYS_rt_sigsuspend, SYS_wait4, SYS_waitid];
    let polls = [SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_restart_syscall];
    Some(waits.contains(&call) || polls.contains(&call) || (call == SYS_read && is_pipe()?))
}

/// Watches all the threads together. One that is gone counts as restless.
pub fn find(threads: &[Pid]) -> HashMap<Pid, Result<Steady, Unsteady>> {
    let mut waiting: Vec<_> = threads.iter().map(|&it| (it, Steady::read(it), processor_time(it))).collect();
    let (mut results, started) = (HashMap::new(), Instant::now());
    while !waiting.is_empty() {
        std::thread::sleep(SHORTEST_SLEEP);
        waiting.retain(|&(thread, first, time)| {
            let has_run = || Some(processor_time(thread)?.checked_sub(time?)? >= SHORTEST_RUN);
            let is_calm = |it: Steady| it.times_blocked < SELDOM || started.elapsed() >= SHORTEST_CALM;
            let verdict = match first.filter(|first| first.still_holds(thread)) {
                Some(steady @ Steady { state: 'T', .. }) => Ok(steady),
                Some(steady @ Steady { state: 'S', .. }) if is_in_restartable_call(thread) == Some(true) => {
                    Ok(steady)
                }
                Some(steady @ Steady { state: 'R', .. }) if is_calm(steady) && has_run() == Some(true) => {
                    Ok(steady)
                }
                Some(Steady { state: 'R', .. }) if started.elapsed() < PATIENCE => return true,
                Some(Steady { state: 'R', .. }) => Err(Unsteady::Starved),
                Some(_) => Err(Unsteady::InFragileCall),
                None => Err(Unsteady::Restless),
            };
            results.insert(thread, verdict);
            false
        });
    }
    results
}
