//! Signals that ask a job, or some of its ranks, to stop.

use std::time::Instant;

use rankscope_model::Signal;
use rankscope_model::end::{MpiPhase, Sender};
use rankscope_model::observation::StopRequest;

use super::happening::mpi_phase;
use super::processes::Id;
use super::{Agent, wall_clock};
use crate::Occasion;

const LAUNCHER_REACTS_US: u64 = 2_500_000;

/// The scheduler's name, and the seconds until its time limit where it states one.
pub fn scheduler() -> (Option<String>, Option<i64>) {
    let known =
        [("SLURM_JOB_ID", "Slurm"), ("PBS_JOBID", "PBS"), ("LSB_JOBID", "LSF"), ("FLUX_JOB_ID", "Flux")];
    let name = known
        .iter()
        .find(|(variable, _)| std::env::var_os(variable).is_some())
        .map(|(_, name)| name.to_string());
    let end = std::env::var("SLURM_JOB_END_TIME").ok().and_then(|text| text.parse::<i64>().ok());
    (name, end.map(|end| end.saturating_sub(wall_clock().0)))
}

impl Agent<'_> {
    fn is_launcher(&self, sender: &Sender) -> bool {
        matches!(sender, Sender::Process { pid, .. } if self.launcher_pids.contains(pid))
    }

    /// `receiver` is `None` for the waiter. `is_fatal` says that the receiver dies of the signal.
    pub(super) fn on_stop_signal(
        &mut self,
        receiver: Option<Id>,
        signal: Signal,
        sender: Sender,
        is_fatal: bool,
    ) {
        if matches!(sender, Sender::Process { pid, .. } if pid as u32 == std::process::id()) {
            return;
        }
        let process = receiver.and_then(|id| self.processes.get(id)).filter(|it| !it.is_launcher);
        let (own_launch, rank) = process.map(|it| (it.launch, it.rank())).unzip();
        for index in own_launch.map_or_else(|| self.active_launches(), |index| vec![index]) {
            if self
                .launches
                .get(&index)
                .is_none_or(|it| it.seen.known_since.is_none() && it.seen.stop.is_none())
            {
                self.request_stop(index, signal, sender.clone());
            }
            let launch = self.launches.entry(index).or_default();
            launch.had_casualty |= is_fatal;
            let Some(stop) = &mut launch.seen.stop else { continue };
            if stop.sender == sender {
                let is_for_all = rank.is_none() || stop.by_launcher;
                stop.ranks.add(&rank.filter(|_| !is_for_all).map_or(launch.seen.watched.clone(), Into::into));
            }
            if is_fatal && !std::mem::replace(&mut launch.stop_took_effect, true) {
                launch.survey_at.get_or_insert(Instant::now() + super::blame::SETTLING);
            }
        }
    }

    fn request_stop(&mut self, index: usize, signal: Signal, sender: Sender) {
        // A launcher may be quicker than our own news of a rank's death.
        self.sweep();
        let (at, by_launcher) = (self.now(), self.is_launcher(&sender));
        // Some launchers leave ranks to wait in `MPI_Init` for one that has gone without calling it.
        let records = self
            .processes
            .iter()
            .filter(|(_, it)| it.launch == index)
            .filter_map(|(_, it)| it.record.as_ref());
        let is_starting =
            records.map(|record| mpi_phase(&record.head())).any(|phase| phase == MpiPhase::Starting);
        let launch = self.launches.entry(index).or_default();
        if (by_launcher || is_starting) && launch.ends.is_empty() {
            // An MPI that is linked in statically is not seen, but its launcher reacts at once.
            let is_recent =
                launch.first_to_leave.as_ref().is_some_and(|end| at.0 < end.at.0 + LAUNCHER_REACTS_US);
            let is_expected = is_starting || is_recent || !launch.mpi_ranks.is_empty();
            let vanished = launch.vanished.take().filter(|_| by_launcher);
            launch.ends.extend(vanished.or(launch.first_to_leave.take().filter(|_| is_expected)));
            launch.had_casualty = true;
        }
        if !launch.ends.is_empty() {
            return self.conclude(index);
        }
        let (scheduler, seconds_left) = scheduler();
        let ranks = Default::default();
        launch.seen.stop =
            Some(StopRequest { at, ranks, signal, sender, by_launcher, scheduler, seconds_left });
        self.survey(index);
        self.publish(Occasion::StopRequested);
    }

    /// A process of the job is about to send SIGKILL to `victims`, and waits.
    pub(super) fn on_kill(&mut self, killer: Sender, victims: Vec<Id>) {
        for id in victims {
            // A launcher may also clear away ranks that are already on their way out.
            let is_leaving = self.processes.get(id).is_some_and(|victim| victim.is_leaving());
            if self.is_launcher(&killer) && self.processes.is_principal(id) && !is_leaving {
                self.on_stop_signal(Some(id), Signal::KILL, killer.clone(), true);
            }
            if let Some(victim) = self.processes.get_mut(id) {
                victim.killer.get_or_insert(killer.clone());
            }
        }
    }
}
