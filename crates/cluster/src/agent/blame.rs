//! Decides which processes' ends are ranks' failures, and which are fallout or nobody's business.

use std::time::{Duration, Instant};

use rankscope_control::follow::Halt;
use rankscope_model::end::{End, Ending, MpiPhase, Sender, StartFailure};
use rankscope_model::observation::StopRequest;
use rankscope_model::{Observation, RankSet, Signal};
use rankscope_record::message::Answer;
use rankscope_record::program::is_shell;

use super::happening::{Examination, Happening, What};
use super::processes::{Id, Process};
use super::{Agent, Form, start_failure};
use crate::Occasion;
use crate::socket::Caller;

/// How long a failing rank is held before the others are looked at. They reach the calls in which
/// they wait for it, or fail on their own.
const SETTLING: Duration = Duration::from_millis(150);
/// A rank that left quietly is a failure only if the others do not soon do the same.
const QUIET_EXIT_GRACE: Duration = Duration::from_secs(2);
/// A job that lives this long after a signal has dealt with it.
const STOP_GRACE_US: u64 = 300_000_000;

pub enum Holding {
    Probe(Caller, Option<Answer>),
    Traced(Halt),
}

/// A process that waits for us before it ends.
pub struct Hold {
    pub process: Id,
    pub cause: Happening,
    pub holding: Holding,
}

/// One run of a launcher.
#[derive(Default)]
pub struct Launch {
    /// All but the ends, which stay apart until they are reported.
    pub seen: Observation,
    pub ends: Vec<End>,
    pub local_size: u32,
    pub mpi_ranks: RankSet,
    pub holds: Vec<Hold>,
    pub survey_at: Option<Instant>,
    pub report_at: Option<Instant>,
    /// The first rank that ended with status 0 and without MPI, while others went on.
    pub first_to_leave: Option<End>,
    /// A signal that asked the job to stop has ended a rank.
    pub stop_took_effect: bool,
    /// Some rank was killed, or ended with another status than 0.
    pub had_casualty: bool,
}

fn is_clean(end: &End) -> bool {
    end.ending == Ending::Exit { status: 0 }
}

impl Launch {
    pub fn is_troubled(&self) -> bool {
        !self.ends.is_empty() || self.seen.stop.is_some() || !self.seen.alone.is_empty()
    }

    pub fn observation(&self) -> Observation {
        let mut seen = self.seen.clone();
        self.ends.iter().for_each(|end| seen.add_end(end.clone()));
        let unwatched = RankSet::below(seen.size).without(&seen.watched);
        if !unwatched.is_empty() && self.is_troubled() {
            seen.missing.insert("not watched: on another node, or never started".to_owned(), unwatched);
        }
        seen
    }

    /// Takes back what looked like trouble, for a job that has ended well.
    pub fn forgive(&mut self) {
        if !self.stop_took_effect {
            self.seen.stop = None;
        }
        if !self.ends.is_empty() && !self.had_casualty && self.ends.iter().all(is_clean) {
            let ranks: RankSet = self.ends.iter().map(|end| &end.ranks).collect();
            self.seen.notes.insert(format!(
                "{} ended without calling MPI_Finalize, which the launcher allowed",
                ranks.phrase()
            ));
            self.ends.clear();
        }
    }
}

impl Agent<'_> {
    pub(super) fn release(&mut self, holding: Holding) {
        match holding {
            Holding::Probe(caller, answer) => answer.into_iter().for_each(|answer| caller.answer(answer)),
            Holding::Traced(halt) => self.tracer.resume(halt),
        }
    }

    fn is_launcher(&self, sender: &Sender) -> bool {
        matches!(sender, Sender::Process { pid, .. } if self.launcher_pids.contains(pid))
    }

    /// A process is about to end, and waits. `known` is how, where the caller has found that out.
    pub(super) fn on_ending(&mut self, id: Id, cause: Happening, known: Option<End>, holding: Holding) {
        let Some(process) = self.processes.get(id).filter(|it| it.end.is_none()) else {
            return self.release(holding);
        };
        let (index, is_principal) = (process.launch, self.processes.is_principal(id));
        if let What::Sent { signal, sender } = cause.what
            && signal.asks_to_stop()
            && (is_principal || process.is_launcher)
        {
            self.on_stop_signal(Some(id), signal, super::happening::sender(sender, process.pid), true);
            return self.release(holding);
        }
        let is_late = self.launches.get(&index).is_some_and(|launch| launch.seen.known_since.is_some());
        let is_bystander =
            process.is_system_tool() && !is_principal && matches!(cause.what, What::Sent { .. });
        let examination = Examination::new(&self.observer, process, !is_late && !is_bystander);
        let mut end = known.unwrap_or_else(|| examination.explain(&cause));
        end.at = self.moment(examination.head.end.time_ns);
        // A program that crashes before `MPI_Init` is a rank all the same.
        let links_mpi = examination.target.modules().iter().any(|it| it.path().contains("/libmpi"));
        let is_rank = is_principal
            || (links_mpi
                && end.ending.is_crash()
                && process.placement.is_rank()
                && !self.processes.is_helper(id));
        let is_settled = is_rank
            && !self.depends_on_wrapper(process, &end)
            && (process.failed_child.is_none() || end.ending.is_crash());
        let counts = is_settled && is_failure(&end);
        if let Some(process) = self.processes.get_mut(id) {
            process.end = Some(end.clone());
        }
        if !counts || !self.add_failure(index, end) {
            return self.release(holding);
        }
        let living = self.processes.ranks(index).len();
        let launch = self.launches.entry(index).or_default();
        launch.holds.push(Hold { process: id, cause, holding });
        launch.survey_at.get_or_insert(Instant::now() + SETTLING);
        if launch.holds.len() >= living.max(launch.local_size as usize) {
            launch.survey_at = Some(Instant::now());
        }
    }

    /// After `MPI_Finalize`, a status is the program's word to its wrapper, which may expect it.
    fn depends_on_wrapper(&self, process: &Process, end: &End) -> bool {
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
        let is_sent =
            matches!(end.ending, Ending::Signalled { .. } | Ending::Vanished) && !end.ending.is_crash();
        if !is_known && (is_early || !is_sent) {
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
        if launch.seen.stop.is_none() && launch.ends.iter().all(is_clean) {
            launch.report_at = Some(Instant::now() + QUIET_EXIT_GRACE);
        } else {
            self.publish(Occasion::Failure);
        }
        holds.into_iter().for_each(|hold| self.release(hold.holding));
    }

    /// `receiver` is `None` for the waiter. `is_fatal` says that the receiver dies of the signal.
    pub(super) fn on_stop_signal(
        &mut self,
        receiver: Option<Id>,
        signal: Signal,
        sender: Sender,
        is_fatal: bool,
    ) {
        let own =
            receiver.and_then(|id| self.processes.get(id)).filter(|it| !it.is_launcher).map(|it| it.launch);
        for index in own.map_or_else(|| self.active_launches(), |index| vec![index]) {
            if self
                .launches
                .get(&index)
                .is_none_or(|it| it.seen.known_since.is_none() && it.seen.stop.is_none())
            {
                self.request_stop(index, signal, sender.clone());
            }
            let launch = self.launches.entry(index).or_default();
            launch.had_casualty |= is_fatal;
            if is_fatal
                && launch.seen.stop.is_some()
                && !std::mem::replace(&mut launch.stop_took_effect, true)
            {
                self.conclude(index);
            }
        }
    }

    fn request_stop(&mut self, index: usize, signal: Signal, sender: Sender) {
        // A launcher may be quicker than our own news of a rank's death.
        self.sweep();
        let (at, by_launcher) = (self.now(), self.is_launcher(&sender));
        let launch = self.launches.entry(index).or_default();
        if by_launcher && launch.ends.is_empty() {
            launch.ends.extend(launch.first_to_leave.take().filter(|_| launch.seen.size > 1));
            launch.had_casualty = true;
        }
        if !launch.ends.is_empty() {
            return self.conclude(index);
        }
        let (scheduler, seconds_left) = super::scheduler();
        launch.seen.stop = Some(StopRequest { at, signal, sender, by_launcher, scheduler, seconds_left });
        self.survey(index);
        self.publish(Occasion::StopRequested);
    }

    /// A process of the job is about to send SIGKILL to `victims`, and waits.
    pub(super) fn on_kill(&mut self, killer: Sender, victims: Vec<Id>) {
        for id in victims {
            if self.is_launcher(&killer) && self.processes.is_principal(id) {
                self.on_stop_signal(Some(id), Signal::KILL, killer.clone(), true);
            }
            if let Some(victim) = self.processes.get_mut(id) {
                victim.killer.get_or_insert(killer.clone());
            }
        }
    }

    /// How a process ended that was not held, from its record and from its wait status.
    fn reconstruct(&self, process: &Process, status: Option<i32>) -> End {
        let exit_status = status.filter(|&it| libc::WIFEXITED(it)).map(|it| libc::WEXITSTATUS(it));
        let signal = status.filter(|&it| libc::WIFSIGNALED(it)).map(|it| Signal(libc::WTERMSIG(it)));
        let plain = |ending| End {
            ranks: process.rank().into(),
            ending,
            program: process.program.clone(),
            ..End::default()
        };
        if let Some(exec) = process.exec.as_ref().filter(|_| signal.is_none() && exit_status != Some(0))
            && let Some(failure) = start_failure::of_exec(exec, &process.folder, exit_status)
        {
            return End { program: exec.program.clone(), ..plain(Ending::NotStarted(failure)) };
        }
        let head = process.record.as_ref().map(|record| record.head());
        let recorded = head.and_then(|head| Happening::recorded(&head.end));
        // Flushing its output can still kill a process after its last exit handler.
        let recorded = recorded
            .filter(|it| signal.is_none_or(|it| it == Signal::KILL) || !matches!(it.what, What::Exit(_)));
        let is_uneventful = matches!(recorded, Some(Happening { what: What::Exit(0), .. }))
            && !(process.is_top || process.uses_mpi);
        let ending = match (recorded, exit_status, signal) {
            _ if is_uneventful => return plain(Ending::Exit { status: 0 }),
            (Some(Happening { what: What::Exit(0), .. }), ..)
                if head.is_some_and(|it| super::happening::mpi_phase(&it) == MpiPhase::Finalized) =>
            {
                return End { mpi: MpiPhase::Finalized, ..plain(Ending::Exit { status: 0 }) };
            }
            (Some(last), ..) => return Examination::new(&self.observer, process, false).explain(&last),
            (_, Some(status), _) => Ending::Exit { status },
            (_, _, Some(signal)) => {
                Ending::Signalled { signal, sender: process.killer.clone().unwrap_or_default() }
            }
            // Without the probe in it, silence tells nothing.
            _ if process.record.is_none() => Ending::Exit { status: 0 },
            _ if process.killer.is_some() => {
                Ending::Signalled { signal: Signal::KILL, sender: process.killer.clone().unwrap_or_default() }
            }
            _ => Ending::Vanished,
        };
        Examination::new(&self.observer, process, false).explain_silence(ending)
    }

    pub(super) fn on_death(&mut self, id: Id, status: Option<i32>) {
        let (is_principal, is_helper) = (self.processes.is_principal(id), self.processes.is_helper(id));
        let Some(mut process) = self.processes.remove(id) else { return };
        let was_held = process.end.is_some();
        let mut own = process.end.take().unwrap_or_else(|| self.reconstruct(&process, status));
        if !was_held {
            own.at = self.now();
        }
        let launch = self.launches.entry(process.launch).or_default();
        launch.had_casualty |= is_principal && !is_clean(&own);
        let is_first = launch.seen.known_since.is_none();
        if is_principal
            && is_clean(&own)
            && own.mpi == MpiPhase::Unused
            && !launch.mpi_ranks.contains(process.rank())
        {
            launch.first_to_leave.get_or_insert(own.clone());
        }
        if own.ending.is_sudden()
            && !is_helper
            && is_first
            && launch.seen.stop.is_none()
            && launch.seen.memory.is_empty()
        {
            let memory = self.node_memory(process.launch, Some(&process));
            self.launches.entry(process.launch).or_default().seen.memory.push(memory);
        }
        let counts = is_principal && !self.depends_on_wrapper(&process, &own);
        let blamed = pass_up(&mut process, own);
        match blamed.clone() {
            Some(end) if counts => self.on_rank_failed(process.launch, end),
            Some(end) if process.is_top => self.launcher_end = Some(end),
            _ => {}
        }
        let is_tool = process.is_system_tool();
        if let Some(parent) =
            process.parent.filter(|_| !process.is_top).and_then(|id| self.processes.get_mut(id))
        {
            // The tools that a script runs after a failure do not make up for it; its next program does.
            let keeps_earlier = is_tool
                && parent.failed_child.as_ref().is_some_and(|it| blamed.is_none() || !is_tool_failure(it));
            if !keeps_earlier {
                parent.failed_child = blamed;
            }
        }
    }

    fn on_rank_failed(&mut self, index: usize, end: End) {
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
            }
        }
    }

    /// Finds the processes that are dying, of which the kernel tells only when they are done.
    pub(super) fn sweep(&mut self) {
        let dying = |process: &Process| match process.pid().stat() {
            Some(stat) if process.start_time.is_none_or(|time| time == stat.start_time) => {
                // Status 0 may be that of a main thread which has left the others to work.
                let is_over = stat.state == 'Z' && process.pid().threads().len() <= 1;
                stat.wait_status.filter(|&status| status != 0 || is_over).map(Some)
            }
            _ => Some(process.status_from_pidfd()),
        };
        let found: Vec<_> =
            self.processes.iter().filter_map(|(id, process)| Some((id, dying(process)?))).collect();
        // What they said before they died comes first, and children before their parents.
        if !found.is_empty() {
            self.read_news();
        }
        found.into_iter().rev().for_each(|(id, status)| self.on_death(id, status));
    }

    /// The job has failed. If no rank has, something else must explain it.
    pub(super) fn explain_status(&mut self, status: i32) {
        if self.launches.values().any(Launch::is_troubled) {
            return;
        }
        let Some(mut end) = self.launcher_end.take() else { return };
        let has_ranks = self.launches.len() > 1;
        if start_failure::is_launcher(&end.program) && matches!(end.ending, Ending::Exit { .. }) {
            let launch = self.launches.entry(self.launches.keys().last().copied().unwrap_or(0)).or_default();
            if has_ranks {
                launch
                    .seen
                    .notes
                    .insert(format!("the launcher ended with status {status}, but no watched rank failed"));
                return;
            }
            let refused = format!("it ended with status {status} before it had started a rank on this node");
            let (program, failure) = start_failure::of_launch_line(&self.options.command)
                .unwrap_or((end.program, StartFailure::Other(refused)));
            end = End { ranks: end.ranks, ending: Ending::NotStarted(failure), program, ..End::default() };
        }
        self.launches.entry(0).or_default().ends.push(end);
    }
}

fn is_failure(end: &End) -> bool {
    !is_clean(end) || matches!(end.mpi, MpiPhase::Starting | MpiPhase::Running)
}

fn is_tool_failure(end: &End) -> bool {
    rankscope_record::program::is_system_tool(end.program.as_bytes())
        && matches!(end.ending, Ending::Exit { .. })
}

/// The end that explains a process's: its own, or that of the child whose failure it passed on.
fn pass_up(process: &mut Process, own: End) -> Option<End> {
    let Ending::Exit { status } = own.ending else {
        // `timeout` and some shells kill themselves with the signal that ended their child.
        let is_echo = |child: &End| process.is_system_tool() && child.ending.signal() == own.ending.signal();
        return Some(process.failed_child.clone().filter(is_echo).unwrap_or(own));
    };
    let explains = |child: &End| match status {
        0 => {
            is_shell(process.program.as_bytes())
                && child.ending.is_crash()
                && !rankscope_record::program::is_system_tool(child.program.as_bytes())
        }
        _ if process.uses_mpi => false,
        // A tool's own status explains a script's only if it is the same.
        _ if is_tool_failure(child) => {
            process.is_system_tool()
                && (child.ending == own.ending || start_failure::is_launcher(&child.program))
        }
        _ => process.is_system_tool() || child.ending.is_crash(),
    };
    match process.failed_child.clone().filter(explains) {
        Some(child) => Some(End { wrapper_status: Some(status), ..child }),
        None => Some(own).filter(is_failure),
    }
}
