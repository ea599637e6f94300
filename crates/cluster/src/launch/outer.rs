//! `rankscope run -- mpirun ./app`: a minimal waiter, which passes signals on and owns the exit status.
//! The launcher is its child, in its process group, and is not told if the waiter dies.

use std::mem::zeroed;
use std::path::Path;
use std::ptr::null_mut;

use libc::c_int;
use rankscope_control::Pid;
use rankscope_record::message::{Answer, SENT_BY_KERNEL, Topic};

use super::{ask, become_agent, become_job, fork, run_unwatched};
use crate::agent::Form;
use crate::venue::Venue;
use crate::{Options, Reporter, socket};

/// The status of a job that we have ended, as `timeout` has it.
const HUNG: i32 = 124;

/// Those that people and schedulers send.
pub(super) fn passed_on() -> impl Iterator<Item = c_int> {
    use libc::*;
    let named = [
        SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM, SIGURG, SIGPWR, SIGTSTP,
        SIGCONT,
    ];
    named.into_iter().chain(SIGRTMIN()..=SIGRTMAX())
}

/// Our signals are blocked and waited for, and the job gets them back as we found them.
pub(super) struct Signals {
    awaited: libc::sigset_t,
    inherited_mask: libc::sigset_t,
    inherited_child_action: libc::sighandler_t,
}

impl Signals {
    pub(super) fn take() -> Self {
        // SAFETY: zeros are an empty set, and the pointers are to locals.
        unsafe {
            let (mut awaited, mut inherited_mask) = (zeroed(), zeroed());
            passed_on().chain([libc::SIGCHLD]).for_each(|signal| _ = libc::sigaddset(&mut awaited, signal));
            libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut inherited_mask);
            Self {
                awaited,
                inherited_mask,
                inherited_child_action: libc::signal(libc::SIGCHLD, libc::SIG_DFL),
            }
        }
    }

    pub(super) fn restore(&self) {
        // SAFETY: both were ours before.
        unsafe {
            libc::signal(libc::SIGCHLD, self.inherited_child_action);
            libc::sigprocmask(libc::SIG_SETMASK, &self.inherited_mask, null_mut());
        }
    }

    /// The next signal and its sender.
    pub(super) fn next(&self) -> (c_int, c_int) {
        // SAFETY: zeros are a valid `siginfo_t`; codes up to 0 are of signals that a process sent.
        unsafe {
            let mut info: libc::siginfo_t = zeroed();
            let signal = libc::sigwaitinfo(&self.awaited, &mut info);
            (signal, if info.si_code > 0 { SENT_BY_KERNEL } else { info.si_pid() })
        }
    }
}

/// The pid cannot be another's yet: it is our child, and we have not reaped it.
pub(super) fn signal_child(child: c_int, signal: c_int) {
    // SAFETY: no pointers.
    unsafe { libc::kill(child, signal) };
}

pub(super) fn reap(child: c_int, flags: c_int) -> Option<c_int> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    (unsafe { libc::waitpid(child, &mut status, flags) } == child).then_some(status)
}

/// Takes the signal's default action, so that our parent sees what it would have seen of the launcher.
pub(super) fn suffer(signal: c_int) {
    // SAFETY: zeros are an empty set and a limit of nothing; the pointers are to locals.
    unsafe {
        let (mut only, mut before) = (zeroed(), zeroed());
        libc::setrlimit(libc::RLIMIT_CORE, &zeroed());
        libc::signal(signal, libc::SIG_DFL);
        libc::sigaddset(&mut only, signal);
        libc::raise(signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, &mut before);
        libc::sigprocmask(libc::SIG_SETMASK, &before, null_mut());
    }
}

fn wait_for(launcher: c_int, signals: &Signals, agent: &str) -> c_int {
    loop {
        if let Some(status) = reap(launcher, libc::WNOHANG) {
            return status;
        }
        let (signal, sender) = signals.next();
        if !passed_on().any(|it| it == signal) {
            continue;
        }
        // A second copy would make `mpirun` abandon its ranks. The terminal signals the whole group.
        let is_job_control = matches!(signal, libc::SIGTSTP | libc::SIGCONT);
        let has_got_it =
            !is_job_control && ask(agent, Topic::WaiterSignalled, signal, sender) == Some(Answer::Resume);
        let is_from_terminal =
            sender == SENT_BY_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP);
        if !has_got_it && !is_from_terminal {
            signal_child(launcher, signal);
        }
        if signal == libc::SIGTSTP {
            suffer(signal);
        }
    }
}

pub fn run(options: &Options, probe: &Path, reporter: impl Reporter) -> i32 {
    let waiter = Pid::own();
    let name = format!(
        "rankscope-{}-{}-{:x}",
        rustix::process::geteuid().as_raw(),
        waiter.0,
        rankscope_record::now_ns()
    ) + super::name_suffix(options);
    let listener = socket::listen(&name)
        .unwrap_or_else(|error| run_unwatched(options, &format!("the agent cannot listen: {error}")));
    let signals = Signals::take();
    // At the limit of the user's processes, the job may still fit in our own place.
    let give_way = |error| -> ! {
        signals.restore();
        run_unwatched(options, &format!("no further process can be started: {error}"))
    };
    let Some(agent) = fork().unwrap_or_else(|error| give_way(error)) else {
        become_agent(listener, Form::Outer { waiter }, Venue::new(probe, Some(&name)), options, reporter)
    };
    drop(listener);
    let launcher = fork().unwrap_or_else(|error| {
        signal_child(agent, libc::SIGKILL);
        reap(agent, 0);
        give_way(error)
    });
    let Some(launcher) = launcher else {
        signals.restore();
        for (variable, value) in super::guest::open_mpi_variables(options, probe, &name) {
            // SAFETY: the process has one thread.
            unsafe { std::env::set_var(variable, value) };
        }
        become_job(options, probe, &name)
    };
    let status = wait_for(launcher, &signals, &name);
    let answer = ask(&name, Topic::JobEnded, status, 0);
    signal_child(agent, libc::SIGKILL);
    // An agent that is stuck in the kernel, or held by a debugger, is not worth waiting for.
    for _ in (0..200).take_while(|_| reap(agent, libc::WNOHANG).is_none()) {
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
    if answer == Some(Answer::Hung) {
        return HUNG;
    }
    if let Some(status) = options.checkers.error_exitcode.filter(|_| answer == Some(Answer::Found)) {
        return status.into();
    }
    if libc::WIFSIGNALED(status) {
        suffer(libc::WTERMSIG(status));
        return 128 + libc::WTERMSIG(status);
    }
    libc::WEXITSTATUS(status).max((answer == Some(Answer::Die)).into())
}
