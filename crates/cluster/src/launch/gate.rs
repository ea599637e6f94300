//! `--error-exitcode` in the inside form. The status is the launcher's, and only a rank can change it, so
//! a waiter stays in front of rank 0. It ends last, when the agent has all ranks' findings.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use libc::c_int;
use rankscope_record::checkers::word;
use rankscope_record::message::{Answer, SENT_BY_KERNEL, Topic};

use super::outer::{Signals, passed_on, reap, signal_child, suffer};
use super::{ask, fork, leave};

/// A scheduler signals a job's processes one after another.
const TIME_TO_ARRIVE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// A process that nobody signals by its pid. What it gets was sent to the whole group or job step, and so
/// has reached the rank without the waiter's help. It ends with the waiter.
struct Witness(UnixStream);

impl Witness {
    /// The signals must be blocked already.
    fn start() -> Option<Self> {
        let (ours, mut theirs) = UnixStream::pair().ok()?;
        if fork().ok()?.is_some() {
            return Some(Self(ours));
        }
        drop(ours);
        let mut signal = [0];
        while theirs.read_exact(&mut signal).is_ok() {
            // SAFETY: zeros are an empty set, and the pointers are to locals or null.
            let has_come = unsafe {
                let mut only = std::mem::zeroed();
                libc::sigaddset(&mut only, signal[0].into());
                libc::sigtimedwait(&only, std::ptr::null_mut(), &TIME_TO_ARRIVE) > 0
            };
            let _ = theirs.write_all(&[has_come.into()]);
        }
        leave(0)
    }

    fn has_got(&self, signal: c_int) -> bool {
        let mut answer = [0];
        // SAFETY: the buffer has the stated size. A write to a dead witness would raise SIGPIPE.
        let sent =
            unsafe { libc::send(self.0.as_raw_fd(), [signal as u8].as_ptr().cast(), 1, libc::MSG_NOSIGNAL) };
        sent == 1 && (&self.0).read_exact(&mut answer).is_ok() && answer == [1]
    }
}

/// Returns in the process that is to become the rank.
pub fn stand_in_front(agent: &str, status_if_found: u8) {
    let signals = Signals::take();
    // Before the rank, which may signal its group at once.
    let witness = Witness::start();
    let Ok(forked) = fork() else { return signals.restore() };
    let Some(rank) = forked else {
        // SAFETY: no pointers. A SIGKILL for the waiter is meant for the rank.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        return signals.restore();
    };
    let status = loop {
        if let Some(status) = reap(rank, libc::WNOHANG) {
            break status;
        }
        let (signal, sender) = signals.next();
        if !passed_on().any(|it| it == signal) {
            continue;
        }
        // SAFETY: no pointers.
        let is_in_our_group = || unsafe { libc::getpgid(rank) == libc::getpgid(0) };
        let has_got_it = witness.as_ref().is_some_and(|it| it.has_got(signal)) && is_in_our_group();
        if sender != SENT_BY_KERNEL && !has_got_it {
            signal_child(rank, signal);
        }
    };
    drop(witness);
    signals.restore();
    if ask(agent, Topic::Checker, word::GATE, 0) == Some(Answer::Found) {
        leave(status_if_found.into());
    }
    if libc::WIFSIGNALED(status) {
        suffer(libc::WTERMSIG(status));
        leave(128 + libc::WTERMSIG(status));
    }
    leave(libc::WEXITSTATUS(status))
}
