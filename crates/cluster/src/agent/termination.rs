//! Ends a launch that is deadlocked or hung: its ranks first, and its launcher only if that stays.

use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process, pidfd_send_signal};

use super::Agent;
use super::processes::{Id, Process};

/// After how long which signal is sent, and whether to the launcher.
const STEPS: [(Duration, Signal, bool); 4] = [
    (Duration::ZERO, Signal::TERM, false),
    (Duration::from_secs(2), Signal::KILL, false),
    (Duration::from_secs(4), Signal::TERM, true),
    (Duration::from_secs(7), Signal::KILL, true),
];

pub struct Termination {
    started: Instant,
    steps_taken: usize,
    launcher: Option<Id>,
}

impl Agent<'_> {
    fn send(&mut self, id: Id, signal: Signal) {
        let Some(process) = self.processes.get(id) else { return };
        // A stopped process would not act on it.
        let signals = [signal, Signal::CONT];
        if let Some(pidfd) = &process.pidfd {
            return signals.into_iter().for_each(|signal| _ = pidfd_send_signal(pidfd, signal));
        }
        // Without a pidfd, being its tracer keeps its pid from going to another process.
        let stopped = self.tracer.stop(&[process.pid()], Duration::from_millis(200));
        let is_it = process.pid().stat().is_some_and(|it| Some(it.start_time) == process.start_time);
        if let Some(pid) = rustix::process::Pid::from_raw(process.pid)
            .filter(|_| is_it && stopped.state(process.pid()).is_ok())
        {
            signals.into_iter().for_each(|signal| _ = kill_process(pid, signal));
        }
    }

    pub(super) fn terminate(&mut self, index: usize) {
        let Some(launch) = self.launches.get_mut(&index) else { return };
        let launcher = self.processes.with_pid(launch.launcher);
        launch.termination = Some(Termination { started: Instant::now(), steps_taken: 0, launcher });
        self.stop_at_standstill(index);
        self.press_terminations();
    }

    pub(super) fn press_terminations(&mut self) {
        let (mut due, may_end_job) = (Vec::new(), self.may_end_job());
        for (&index, termination) in
            self.launches.iter_mut().filter_map(|(index, it)| Some((index, it.termination.as_mut()?)))
        {
            if !may_end_job {
                termination.started = Instant::now();
                continue;
            }
            self.has_ended_job = true;
            let step = STEPS
                .get(termination.steps_taken)
                .filter(|(after, ..)| termination.started.elapsed() >= *after);
            let Some(&(_, signal, is_for_launcher)) = step else { continue };
            termination.steps_taken += 1;
            // Wrappers come before their programs, and so cannot go on to a next step.
            let is_meant = |(id, it): &(Id, &Process)| {
                if is_for_launcher { Some(*id) == termination.launcher } else { it.launch == index }
            };
            due.extend(self.processes.iter().filter(is_meant).map(|(id, _)| (id, signal)));
        }
        due.into_iter().for_each(|(id, signal)| self.send(id, signal));
    }
}
