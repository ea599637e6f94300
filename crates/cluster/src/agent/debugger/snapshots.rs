//! `--snapshot-interval` and SIGUSR1: all stacks of a job that goes on.

use std::time::Instant;

use rankscope_control::Pid;
use rankscope_model::Observation;
use rankscope_model::report::Missing;
use rankscope_model::trace::Snapshot;
use rankscope_observe::{Subject, Thread};

use crate::Occasion;
use crate::agent::Agent;
use crate::agent::launch::Launch;
use crate::agent::survey::PATIENCE;

/// Beyond so many, the oldest after the first few is dropped.
const MOST_KEPT: usize = 100;
const FIRST_KEPT: usize = 20;

#[derive(Default)]
pub struct Snapshots {
    pub taken: Vec<Snapshot>,
    timed_at: Option<Instant>,
    is_asked_for: bool,
}

impl Agent<'_> {
    /// Returns whether the signal is ours. Without an option that logs, it is the job's.
    pub(in crate::agent) fn takes_for_snapshot(&mut self, signal: i32) -> bool {
        let logs = self.options.snapshot_interval.is_some() || !self.options.tracepoints.is_empty();
        self.debugger.snapshots.is_asked_for |= logs && signal == libc::SIGUSR1;
        logs && signal == libc::SIGUSR1
    }

    /// A thread in a system call that a stop could cut short is read without one.
    pub(in crate::agent) fn snapshot_here(&mut self, index: usize) -> Observation {
        let ranks = self.processes.ranks(index).into_iter();
        let living: Vec<_> =
            ranks.filter_map(|(rank, id)| Some((rank, self.processes.get(id)?.pid()))).collect();
        let mut threads: Vec<Pid> = living.iter().flat_map(|(_, pid)| pid.threads()).collect();
        threads.retain(|thread| !thread.system_call().is_some_and(|call| call.may_be_cut_short()));
        self.with_engine_frozen(|agent| {
            let (stopped, mut seen) = (agent.tracer.stop(&threads, PATIENCE), Observation::default());
            let state = |thread| stopped.state_or_wait(thread);
            for (rank, pid) in living {
                let reader = pid.living_thread();
                if let Err(why) = state(reader) {
                    seen.missing.entry(why.to_string()).or_default().add(&rank.into());
                } else if let Some(target) = reader.target(&agent.observer.context) {
                    let unwound = |thread| Some(Thread::new(&target, state(thread).ok()?, thread == pid));
                    let threads: Vec<Thread> = pid.threads().into_iter().filter_map(unwound).collect();
                    agent.observer.survey(Subject { rank, target: &target }, &threads, None, &mut seen);
                }
            }
            seen
        })
    }

    pub(super) fn take_snapshot_if_due(&mut self) {
        let snapshots = &mut self.debugger.snapshots;
        if let Some(interval) = self.options.snapshot_interval
            && snapshots.timed_at.get_or_insert_with(Instant::now).elapsed() >= interval
        {
            snapshots.is_asked_for = true;
        }
        if !std::mem::take(&mut snapshots.is_asked_for) {
            return;
        }
        if self.is_leader() && !self.launches.values().any(Launch::is_over) {
            let mut seen = Observation::default();
            let ms = self.now().0 / 1000;
            self.active_launches().into_iter().for_each(|index| seen.merge(self.snapshot_everywhere(index)));
            let missing = seen.missing.into_iter().map(|(reason, ranks)| Missing { ranks, reason }).collect();
            let snapshot = Snapshot { ms, stacks: seen.stacks.to_vec(), missing };
            self.reporter.snapshot(&snapshot);
            let taken = &mut self.debugger.snapshots.taken;
            taken.push(snapshot);
            if taken.len() > MOST_KEPT {
                taken.remove(FIRST_KEPT);
            }
            self.publish(Occasion::Routine);
        }
        // From the end of the last, so that slow snapshots leave the job time to run.
        self.debugger.snapshots.timed_at = Some(Instant::now());
    }
}
