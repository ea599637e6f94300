//! Decides which processes' ends are ranks' failures, and which are fallout or nobody's business.

use std::time::{Duration, Instant};

use rankscope_model::Signal;
use rankscope_model::end::{End, Ending, MpiPhase, StartFailure};

use super::happening::{Examination, Happening, What};
use super::launch::{Hold, Holding, Launch, is_clean, is_failure, is_kill};
use super::processes::{Id, Process};
use super::{Agent, Form, launch_line};
use crate::Occasion;

/// How long a failing rank is held before the others are looked at. They reach the calls in which
/// they wait for it, or fail on their own.
pub const SETTLING: Duration = Duration::from_millis(150);
/// A rank that left quietly is a failure only if the others do not soon do the same.
const QUIET_EXIT_GRACE: Duration = Duration::from_secs(2);
/// A job that lives this long after a signal has dealt with it.
const STOP_GRACE_US: u64 = 120_000_000;

impl Agent<'_> {
    pub(super) fn release(&mut self, holding: Holding) {
        match holding {
            Holding::Probe(caller, answer) => {
                self.stop_before_end(caller.pid);
                answer.into_iter().for_each(|answer| caller.answer(answer));
            }
            Holding::Engine(id) => self.resume_traced(id),
            Holding::Traced(halt) => self.tracer.resume(*halt),
        }
    }

    /// A process is about to end, and waits. `known` is how, where the caller has found that out.
    pub(super) fn on_ending(&mut self, id: Id, cause: Happening, known: Option<End>, holding: Holding) {
        self.bury_children(id);
        let Some(process) = self.processes.get(id).filter(|it| it.end.is_none()) else {
            return self.release(holding);
        };
        let (index, is_principal) = (process.launch, self.processes.is_principal(id));
        if let What::Sent { signal, sender } = cause.what
            && signal.asks_to_stop()
            && (is_principal || process.is_launcher)
        {
            self.on_stop_signal(Some(id), signal, super::happening::sender(sender, process.pid), true);
            // Those who signal a whole job do so one rank after another.
            let is_open = |it: &Launch| it.seen.known_since.is_none() && it.survey_at.is_some();
            return match is_principal && self.launches.get(&index).is_some_and(is_open) {
                true => self.hold(index, Hold { process: id, cause, holding }),
                false => self.release(holding),
            };
        }
        let is_late = self.launches.get(&index).is_some_and(|launch| launch.seen.known_since.is_some());
        let is_bystander =
            process.is_system_tool() && !is_principal && matches!(cause.what, What::Sent { .. });
        let examination = Examination::new(&self.observer, process, !is_late && !is_bystander);
        let mut end = known.unwrap_or_else(|| examination.explain(&cause));
        self.add_refused_copy(process, &examination.target, &cause, &mut end);
        end.at = self.moment(examination.head.end.time_ns);
        // A program that crashes before `MPI_Init` is a rank all the same.
        let links_mpi =
            examination.target.modules().iter().any(|it| rankscope_record::libraries::is_mpi(it.path()));
        let is_rank = is_principal
            || (links_mpi
                && end.ending.is_crash()
                && process.placement.is_rank()
                && !self.processes.is_helper(id));
        let is_settled = is_rank
            && !self.echoes_child(id, &cause)
            && !self.depends_on_wrapper(process, &end)
            && (process.failed_child.is_none() || end.ending.is_crash());
        let counts = is_settled && is_failure(&end);
        if let Some(process) = self.processes.get_mut(id) {
            process.end = Some(end.clone());
        }
        if !counts || !self.add_failure(index, end) {
            return self.release(holding);
        }
        self.hold(index, Hold { process: id, cause, holding });
    }

    /// A wrapper such as `unshare` ends itself with the signal that ended its child.
    fn echoes_child(&self, id: Id, cause: &Happening) -> bool {
        let (Some(process), What::Sent { signal, sender }) = (self.processes.get(id), cause.what) else {
            return false;
        };
        let children = self.processes.iter().filter(|(_, it)| it.parent == Some(id));
        let mut ends = children.filter_map(|(_, it)| it.end.as_ref()).chain(&process.failed_child);
        process.is_system_tool()
            && sender == process.pid
            && ends.any(|end| end.ending.signal() == Some(signal))
    }

    fn hold(&mut self, index: usize, hold: Hold) {
        let living = self.processes.ranks(index).len();
        let launch = self.launches.entry(index).or_default();
        launch.holds.push(hold);
        launch.survey_at.get_or_insert(Instant::now() + SETTLING);
        if launch.holds.len() >= living.max(launch.local_size as usize) && launch.afar.since.is_none() {
            launch.survey_at = Some(Instant::now());
        }
    }

    /// After `MPI_Finalize`, a status is the program's word to its wrapper, which may expect it.
    pub(super) fn depends_on_wrapper(&self, process: &Process, end: &End) -> bool {
        !process.is_top && end.mpi == MpiPhase::Finalized && matches!(end.ending, Ending::Exit { .. })
    }

    /// Returns whether the launcher cannot know of any failure yet.
    fn add_failure(&mut self, index: usize, end: End) -> bool {
        let launch = self.launches.entry(index).or_default();
        if launch
            .seen
            .stop
            .as_ref()
            .is_some_and(|stop| !launch.stop_took_effect && end.at.0 > stop.at.0 + STOP_GRACE_US)
        {
            launch.seen.stop = None;
        }
        let is_early = launch.seen.known_since.is_none_or(|known| end.at <= known);
        let is_known = launch.ends.iter().any(|known| known.ranks == end.ranks);
        if !is_known && (is_early || !is_kill(&end)) {
            launch.ends.push(end);
        }
        launch.seen.known_since.is_none()
    }

    /// Looks at all ranks, reports, and only then lets the failing ones go.
    pub(super) fn conclude(&mut self, index: usize) {
        self.sweep();
        let now = self.now();
        let Some(launch) = self.launches.get_mut(&index) else { return };
        launch.survey_at = None;
        let is_first = launch.seen.known_since.is_none();
        launch.seen.known_since.get_or_insert(now);
        if is_first && (launch.seen.stop.is_none() || launch.ends.iter().any(|end| end.ending.is_crash())) {
            self.survey(index);
        }
        let Some(launch) = self.launches.get_mut(&index) else { return };
        let holds = std::mem::take(&mut launch.holds);
        let (launcher, known_since) = (launch.launcher, launch.seen.known_since);
        if launch.seen.stop.is_none() && !launch.had_casualty && launch.ends.iter().all(is_clean) {
            launch.report_at = Some(Instant::now() + QUIET_EXIT_GRACE);
            self.survey_other_nodes(index);
        } else {
            let held =
                launch.ends.first().filter(|_| !holds.is_empty() && launch.seen.stop.is_none()).cloned();
            self.publish(Occasion::Failure);
            held.iter().for_each(|end| self.hold_for_prompt(index, Some(end)));
        }
        // The launcher will also end the ranks that it has spawned, or that are in another step.
        let siblings = self.launches.values_mut().filter(|it| it.launcher == launcher && it.holds.is_empty());
        siblings.for_each(|sibling| sibling.seen.known_since = sibling.seen.known_since.or(known_since));
        holds.into_iter().for_each(|hold| self.release(hold.holding));
    }

    pub(super) fn on_rank_failed(&mut self, index: usize, end: End) {
        let launch = self.launches.entry(index).or_default();
        if let Some(known) = launch.ends.iter_mut().find(|known| known.ranks == end.ranks) {
            known.wrapper_status = end.wrapper_status.or(known.wrapper_status);
            return;
        }
        if let Ending::Signalled { signal, .. } = &end.ending
            && launch.seen.stop.is_some()
            && (signal.asks_to_stop() || *signal == Signal::KILL)
        {
            if !std::mem::replace(&mut launch.stop_took_effect, true) {
                launch.survey_at = Some(Instant::now());
            }
            return;
        }
        let (at, is_sudden) = (end.at, end.ending.is_sudden());
        // The other ranks are still being started, and will fail in the same way.
        let delay = if matches!(end.ending, Ending::NotStarted(_)) { SETTLING } else { Duration::ZERO };
        if self.add_failure(index, end) {
            let launch = self.launches.entry(index).or_default();
            launch.survey_at = Some(Instant::now() + delay);
            // A launcher without the probe kills the other ranks unannounced, and at once.
            if is_sudden && self.form == Form::Inside && launch.holds.is_empty() {
                launch.seen.known_since = Some(at);
                self.survey(index);
                self.survey_other_nodes(index);
            }
        }
    }

    /// A script has ended with status 0 although its last program, after its launchers, crashed.
    pub(super) fn explain_swallowed_crash(&mut self) {
        let crash = self
            .launcher_end
            .take()
            .filter(|end| end.ending.is_crash() && !launch_line::is_launcher(&end.program));
        self.launches.entry(0).or_default().ends.extend(crash);
    }

    /// The job has failed. If no rank has, something else must explain it.
    pub(super) fn explain_status(&mut self, status: i32) {
        if self.launches.values().any(Launch::is_troubled) {
            return;
        }
        if let Some(launch) = self.launches.values_mut().rfind(|launch| launch.vanished.is_some()) {
            let has_exited = |end: &End| {
                launch.seen.size <= 1 && status != 128 + Signal::KILL.0 && end.mpi == MpiPhase::Unused
            };
            let known = |end: End| {
                if has_exited(&end) { End { ending: Ending::Exit { status }, ..end } } else { end }
            };
            let end = launch.vanished.clone().map(known);
            return launch.ends.extend(end);
        }
        let Some(mut end) = self.launcher_end.take() else { return };
        let has_ranks = self.launches.len() > 1;
        if launch_line::is_launcher(&end.program) && !matches!(end.ending, Ending::NotStarted(_)) {
            let fate = end
                .ending
                .signal()
                .map_or(format!("ended with status {status}"), |signal| format!("died of {signal}"));
            let launch = self.launches.entry(self.launches.keys().last().copied().unwrap_or(0)).or_default();
            // A sanitizer sets the status after the probe has seen the program's own.
            if launch.observation().checkers.errors.iter().any(|it| !it.checker.is_valgrind()) {
                return;
            }
            if has_ranks {
                launch.seen.notes.insert(format!("the launcher {fate}, but no watched rank failed"));
                return;
            }
            if self.peers.has_gone_out() && launch_line::refused_program(&self.options.command).is_none() {
                let why = launch_line::why_unseen(&self.options.command);
                launch.seen.notes.insert(format!("the launcher {fate}, and no rank was seen: {why}"));
                return;
            }
            let refused = format!("it {fate} before it had started a rank on this node");
            let (program, failure) = launch_line::refused_program(&self.options.command)
                .unwrap_or((end.program, StartFailure::Other(refused)));
            end = End { ranks: end.ranks, ending: Ending::NotStarted(failure), program, ..End::default() };
        }
        self.launches.entry(0).or_default().ends.push(end);
    }
}
