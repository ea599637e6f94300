//! Works out how a process has died, and passes a failure up through the wrappers around it.

use rankscope_model::Signal;
use rankscope_model::end::{End, Ending, MpiPhase};
use rankscope_record::program::{is_shell, is_system_tool};

use super::happening::{Examination, Happening, What};
use super::launch::{Launch, is_clean, is_failure};
use super::processes::{Id, Process};
use super::{Agent, launch_line, start_failure};

const INTERPRETERS: [&str; 5] = ["python", "perl", "ruby", "julia", "java"];

impl Agent<'_> {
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
        self.bury_children(id);
        self.close_checks_of(id);
        self.close_heap_check_of(id);
        self.close_profile_of(id);
        self.close_gpu_of(id);
        self.close_sanitizer_log_of(id);
        self.close_checker_log_of(id);
        let (is_principal, is_helper) = (self.processes.is_principal(id), self.processes.is_helper(id));
        let Some(mut process) = self.processes.remove(id) else { return };
        let was_held = process.end.is_some();
        let mut own = process.end.take().unwrap_or_else(|| {
            self.explain_sparingly(process.launch, |agent| agent.reconstruct(&process, status))
        });
        if !was_held {
            own.at = self.now();
        }
        let is_first_kill =
            |it: &Launch| it.seen.known_since.is_none() && !it.ends.iter().any(|end| end.ending.is_sudden());
        let may_count = !is_helper && (is_principal || !process.is_system_tool() || process.killer.is_none());
        let memory = (own.ending.is_sudden()
            && may_count
            && self.launches.get(&process.launch).is_none_or(is_first_kill))
        .then(|| self.node_memory(process.launch, Some(&process)));
        let launch = self.launches.entry(process.launch).or_default();
        if let Some(memory) = memory {
            launch.seen.memory = vec![memory];
        }
        if is_principal
            && own.ending == Ending::Vanished
            && !matches!(own.mpi, MpiPhase::Starting | MpiPhase::Running)
        {
            launch.vanished.get_or_insert(own);
            return;
        }
        launch.had_casualty |= is_principal && !is_clean(&own);
        if is_principal
            && is_clean(&own)
            && own.mpi == MpiPhase::Unused
            && !launch.mpi_ranks.contains(process.rank())
        {
            launch.first_to_leave.get_or_insert(own.clone());
        }
        if let Some(record) = process.record.take().filter(|_| is_principal && own.mpi == MpiPhase::Finalized)
        {
            let (program, folder) = (process.program.clone(), process.folder.clone());
            launch.departed.insert(process.rank(), super::launch::Departed { record, program, folder });
        }
        let counts = is_principal && !self.depends_on_wrapper(&process, &own);
        let blamed = pass_up(&mut process, own);
        match blamed.clone() {
            Some(end) if counts => self.on_rank_failed(process.launch, end),
            Some(end) if process.is_top => self.launcher_end = Some(end),
            _ => {}
        }
        let name = rankscope_model::units::file_name(&process.program);
        let runs_programs = process.is_launcher || INTERPRETERS.iter().any(|it| name.starts_with(it));
        let is_tool = process.is_system_tool() && !runs_programs;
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

    /// A child's failure may explain its parent's end. One that was quick may have come and gone since we last polled.
    pub(super) fn bury_children(&mut self, parent: Id) {
        let children = self.processes.iter().filter(|(_, it)| it.parent == Some(parent) && !it.is_top);
        let dead: Vec<_> = children.filter_map(|(id, it)| Some((id, dying(it)?))).collect();
        if !dead.is_empty() {
            self.read_news();
        }
        dead.into_iter().for_each(|(id, status)| self.on_death(id, status));
    }

    /// Finds the processes that are dying, of which the kernel tells only when they are done.
    pub(super) fn sweep(&mut self) {
        let found: Vec<_> =
            self.processes.iter().filter_map(|(id, process)| Some((id, dying(process)?))).collect();
        // What they said before they died comes first, and children before their parents.
        if !found.is_empty() {
            self.read_news();
        }
        found.into_iter().rev().for_each(|(id, status)| self.on_death(id, status));
    }
}

/// `None` for a process that goes on, and else its wait status if that can be had.
fn dying(process: &Process) -> Option<Option<i32>> {
    match process.pid().stat() {
        Some(stat) if process.start_time.is_none_or(|time| time == stat.start_time) => {
            // Status 0 may be that of a main thread which has left the others to work.
            let is_over =
                || process.is_leaving() || (stat.state == 'Z' && process.pid().threads().len() <= 1);
            stat.wait_status.filter(|&status| status != 0 || is_over()).map(Some)
        }
        _ => Some(process.status_from_pidfd()),
    }
}

fn is_tool_failure(end: &End) -> bool {
    is_system_tool(end.program.as_bytes()) && matches!(end.ending, Ending::Exit { .. })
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
                && !is_system_tool(child.program.as_bytes())
        }
        _ if process.uses_mpi => false,
        _ if child.ending == Ending::Vanished => status == 128 + Signal::KILL.0,
        // A tool's own status explains a script's only if it is the same.
        _ if is_tool_failure(child) => {
            process.is_system_tool()
                && (child.ending == own.ending || launch_line::is_launcher(&child.program))
        }
        _ => process.is_system_tool() || child.ending.is_crash(),
    };
    match process.failed_child.clone().filter(explains) {
        Some(child) if process.stand_in.is_some() => Some(child),
        Some(child) => Some(End { wrapper_status: Some(status), ..child }),
        None => Some(own).filter(is_failure),
    }
}
