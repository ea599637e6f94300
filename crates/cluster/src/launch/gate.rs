//! `--error-exitcode` in the inside form. The status is the launcher's, and only a rank can change it, so
//! a waiter stays in front of rank 0. It ends last, when the agent has all ranks' findings.

use rankscope_record::checkers::word;
use rankscope_record::message::{Answer, SENT_BY_KERNEL, Topic};

use super::outer::{Signals, passed_on, reap, signal_child, suffer};
use super::{ask, fork, leave};

/// Returns in the process that is to become the rank.
pub fn stand_in_front(agent: &str, status_if_found: u8) {
    let signals = Signals::take();
    let Ok(Some(rank)) = fork() else {
        // SAFETY: no pointers. A SIGKILL for the waiter is meant for the rank.
        unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
        return signals.restore();
    };
    let status = loop {
        if let Some(status) = reap(rank, libc::WNOHANG) {
            break status;
        }
        let (signal, sender) = signals.next();
        if sender != SENT_BY_KERNEL && passed_on().any(|it| it == signal) {
            signal_child(rank, signal);
        }
    };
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
