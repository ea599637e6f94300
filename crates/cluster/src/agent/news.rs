//! Acts on what probes, the waiter and traced programs tell.

use std::fs::File;
use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_control::follow::{Halt, Reason};
use rankscope_control::partner::Partner;
use rankscope_inspect::fault::FloatTrap;
use rankscope_model::observation::{Launcher, Mismatch};
use rankscope_model::{Rank, Signal};
use rankscope_record::message::{Answer, EXEC_STATIC, Header, Topic};
use rankscope_record::placement::{self, Placement};

use super::container::Contained;
use super::happening::{self, Examination, Happening, What};
use super::launch::{Holding, Launch};
use super::processes::{Exec, Id, Process};
use super::record::{self, RecordFile};
use super::{Agent, Form, launch_line};
use crate::socket::{Caller, Message};

/// A signal that reached the launcher this recently is the one that the waiter got.
const SAME_SIGNAL_NS: u64 = 500_000_000;

impl Agent<'_> {
    /// The process that sent `header`, which is added to the table if it is new.
    fn enrol(&mut self, pid: i32, header: &Header) -> Id {
        if let Some(id) = self.processes.with_pid(pid) {
            return id;
        }
        let parent = self.processes.nearest(header.parent);
        let above = parent.and_then(|id| self.processes.get(id));
        let is_top = match (above, self.form) {
            (Some(above), _) => header.placement.is_rank() && above.placement != header.placement,
            (None, Form::Outer { waiter }) if header.parent == waiter.0 => true,
            // Under `srun`, ranks descend from the scheduler's daemon.
            (None, _) => {
                header.placement.is_rank()
                    && !self
                        .processes
                        .iter()
                        .any(|(_, it)| it.is_top && it.placement == header.placement && it.is_alive())
            }
        };
        let mut launch = above.map_or(0, |above| above.launch);
        if is_top && header.placement.is_rank() {
            launch = self.launch_of(header);
            let launchers: Vec<Id> = parent
                .into_iter()
                .flat_map(|id| self.processes.ancestors(id).map(|it| it.0).chain([id]))
                .collect();
            launchers
                .into_iter()
                .for_each(|id| self.processes.get_mut(id).into_iter().for_each(|it| it.is_launcher = true));
        }
        let process =
            Process { pid, parent, placement: header.placement, launch, is_top, ..Process::default() };
        let seen = self.launches.entry(launch).or_default();
        if is_top {
            seen.seen.watched.add(&process.rank().into());
            seen.seen.size =
                seen.seen.size.max(header.placement.size).max(header.placement.rank.saturating_add(1));
            seen.local_size = header.placement.local_size;
        }
        self.processes.insert(process)
    }

    /// In the inside form a wrapper may stand above us, and run us again for its next step, or become it.
    fn launcher_above(&mut self, header: &Header) -> i32 {
        let mut pid = Pid(header.parent);
        while self.form == Form::Inside
            && !self.launcher_pids.contains(&pid.0)
            && let Some(stat) = pid.stat().filter(|it| !it.is_exiting)
            && let Some(environment) = pid.settled_environment()
            && Placement::from_environment(|name| environment.get(name)) == header.placement
        {
            self.outer_wrappers.insert(pid, stat.start_time);
            pid = stat.parent;
        }
        pid.0
    }

    /// A launch has each rank once: one that comes again was spawned, or is in its next step.
    fn launch_of(&mut self, header: &Header) -> usize {
        let (launcher, Placement { rank, size, .. }) = (self.launcher_above(header), header.placement);
        self.launcher_pids.insert(launcher);
        let has_room = |it: &Launch| {
            it.launcher == launcher
                && (size == 0 || it.seen.size == size)
                && !it.seen.watched.contains(Rank(rank))
        };
        if let Some((&index, _)) = self.launches.iter().find(|(_, launch)| has_room(launch)) {
            return index;
        }
        // A script may run its launcher thousands of times. Of those that went well, nothing is kept.
        let (next, active) = (self.launches.keys().last().map_or(1, |last| last + 1), self.active_launches());
        let may_go_on = |it: &Launch| it.launcher == launcher && !it.is_complete();
        self.launches.retain(|index, it| {
            *index == 0 || it.has_news() || it.afar.is_linked() || may_go_on(it) || active.contains(index)
        });
        self.launches.insert(next, Launch { launcher, ..Launch::default() });
        next
    }

    fn on_new_program(&mut self, caller: &Caller, message: Message, contained: Option<Contained>) {
        let id = self.enrol(caller.pid.0, &message.header);
        let [program, library_path, folder] = message.texts;
        let (mut descriptors, has_engine) = (message.descriptors.into_iter(), self.has_engine());
        let Some(process) = self.processes.get_mut(id) else { return };
        if message.topic == Topic::Hello {
            let record = descriptors.next().map(|it| RecordFile(it.into(), contained));
            (process.exec, process.record) = (None, record);
            (process.program, process.gpu) = (program, None);
            if let Some(file) = descriptors.next().filter(|_| !process.is_system_tool()) {
                self.observer.context.binaries.hold(&process.program, File::from(file));
            }
            let address = message.header.address();
            let memory = (address != 0).then(|| descriptors.next()).flatten();
            process.partner = memory.and_then(|it| Partner::if_needed(caller.pid, it.into(), address));
            if !process.is_system_tool() {
                rankscope_inspect::source::add_root(caller.pid.path("root"));
            }
            if std::mem::take(&mut process.is_traced) {
                self.tracer.unfollow(caller.pid);
            }
        } else {
            process.exec = Some(Exec { program: program.clone(), library_path, errno: None });
            (process.program, process.folder) = (program, folder);
            if message.header.number == EXEC_STATIC && !has_engine {
                let followed = self.tracer.follow(caller.pid);
                process.is_traced = followed.is_ok();
                let note = match followed {
                    Err(why) => {
                        Some(format!("{} is static and could not be watched: {why}", process.program))
                    }
                    Ok(()) => self
                        .options
                        .trap_fp
                        .then(|| format!("--trap-fp has no effect on {}, which is static", process.program)),
                };
                self.launches.entry(process.launch).or_default().seen.notes.extend(note);
            }
        }
        process.is_launcher |= launch_line::is_launcher(&process.program);
        if message.topic == Topic::Exec && message.header.number == EXEC_STATIC {
            self.on_static_program(id);
        }
        self.watch_for_death(id, descriptors.next());
        self.look_for_other_nodes(id, message.topic == Topic::Hello);
    }

    fn on_mpi_started(&mut self, id: Id) {
        let is_helper = self.processes.ancestors(id).any(|(_, it)| it.uses_mpi && !it.is_launcher);
        let Some(process) = self.processes.get_mut(id) else { return };
        let Some(head) = process.record.as_ref().map(RecordFile::head) else { return };
        process.uses_mpi = true;
        let launch = self.launches.entry(process.launch).or_default();
        let is_first = launch.mpi_ranks.is_empty();
        launch.mpi_ranks.add(&process.rank().into());
        let launcher = match process.placement.launcher {
            placement::OPEN_MPI => Some(Launcher::OpenMpi),
            placement::PMI => Some(Launcher::Pmi),
            // `srun` without PMI is also how people run many serial copies on purpose.
            _ => None,
        };
        if let Some(launcher) =
            launcher.filter(|_| head.mpi.size == 1 && process.placement.size > 1 && !is_helper)
        {
            let library_path = Some(record::text(&head.mpi.library)).filter(|path| !path.is_empty());
            let mismatch = Mismatch { launcher, library: happening::mpi_library(&head), library_path };
            launch.seen.alone.entry(mismatch).or_default().add(&process.rank().into());
            launch.report_at.get_or_insert(Instant::now() + Duration::from_secs(2));
        }
        if is_first {
            self.hold_libraries(Pid(self.processes.get(id).map_or(0, |it| it.pid)));
        }
    }

    fn on_suspect_fault(&mut self, id: Id) {
        let suspect =
            self.processes.get(id).and_then(|it| Examination::new(&self.observer, it, true).suspect());
        if let Some(process) = self.processes.get_mut(id) {
            process.suspect = suspect;
        }
    }

    fn on_held(&mut self, id: Id, topic: Topic, caller: Caller) {
        let unset = (topic == Topic::FloatTrap).then(|| self.on_unset_real(id)).flatten();
        let Some(process) = self.processes.get(id) else { return };
        let Some(head) = process.record.as_ref().map(RecordFile::head) else { return };
        let Some(cause) = Happening::recorded(&head.end) else { return };
        let examine = || Examination::new(&self.observer, process, true);
        let mut known = None;
        let answer = match topic {
            Topic::MaybeAborting if !examine().is_aborting(&cause) => Answer::Resume,
            _ if unset.is_some() => unset.unwrap_or(Answer::Resume),
            Topic::FloatTrap => match examine().judge_float_trap(&cause) {
                FloatTrap::User if !self.processes.is_helper(id) => Answer::Die,
                FloatTrap::Never => Answer::ResumeAlways,
                _ => Answer::Resume,
            },
            Topic::Traceback => {
                let it = examine();
                known =
                    rankscope_observe::uncaught_exception(&self.observer, it.subject(), &it.thread(&cause));
                known = known.map(|end| it.complete(end, 0, None));
                if known.is_some() { Answer::Die } else { Answer::Resume }
            }
            _ => Answer::Die,
        };
        if answer != Answer::Die {
            return caller.answer(answer);
        }
        if let Some(process) = self.processes.get_mut(id) {
            process.uses_mpi |= head.mpi.phase != 0;
        }
        self.on_ending(id, cause, known, Holding::Probe(caller, Some(answer)));
    }

    /// The processes that `kill(target, …)` from `killer` reaches.
    fn victims(&self, killer: &Caller, target: i32) -> Vec<Id> {
        if target > 0 {
            return self.processes.with_pid(target).into_iter().collect();
        }
        let group = if target == 0 {
            killer.pid.stat().map_or(0, |stat| stat.group.0)
        } else {
            target.saturating_neg()
        };
        let members = self
            .processes
            .iter()
            .filter(|(_, it)| it.killer.is_none() && it.pid().stat().is_some_and(|it| it.group.0 == group));
        members.map(|(id, _)| id).collect()
    }

    fn on_waiter_signalled(&mut self, header: &Header) -> bool {
        if self.takes_for_snapshot(header.number) {
            return true;
        }
        let signal = Signal(header.number);
        // Under `nohup` a SIGHUP means nothing; if it does end the job, the ranks will tell.
        let root = self.processes.iter().find(|(_, it)| it.is_top && it.launch == 0);
        let is_ignored = root.is_some_and(|(_, it)| it.pid().ignores(header.number));
        if signal.asks_to_stop() && signal != Signal::HUP && !is_ignored {
            self.on_stop_signal(None, signal, happening::sender(header.other, header.pid), false);
        }
        // Whoever signals a whole job does so one process after another.
        let age = Duration::from_nanos(rankscope_record::now_ns().saturating_sub(header.time_ns));
        std::thread::sleep(Duration::from_millis(20).saturating_sub(age));
        let root = self.processes.iter().find(|(_, it)| it.is_top && it.launch == 0);
        let handled = root.and_then(|(_, it)| {
            it.record.as_ref()?.head().handled_at_ns.get(header.number as usize).copied()
        });
        let is_new =
            handled.is_some_and(|at| at > self.last_passed_on_ns && at + SAME_SIGNAL_NS > header.time_ns);
        // What the launcher handles in the next moments is this very signal, and no news.
        self.last_passed_on_ns = rankscope_record::now_ns() + if is_new { 0 } else { SAME_SIGNAL_NS };
        is_new
    }

    pub(super) fn on_message(&mut self, caller: Caller, mut message: Message) {
        let contained = Contained::of(caller.pid, &message.header);
        if let Some(contained) = &contained {
            message.header = contained.translate(message.topic, message.header);
        }
        let (topic, header) = (message.topic, message.header);
        let is_waiter = self.form == Form::Outer { waiter: caller.pid };
        caller.answer(Answer::Wait);
        match (topic, self.processes.with_pid(caller.pid.0)) {
            (Topic::Hello | Topic::Exec, _) => self.on_new_program(&caller, message, contained),
            (Topic::ExecFailed, Some(id)) => {
                if let Some(process) = self.processes.get_mut(id) {
                    process.exec.iter_mut().for_each(|exec| exec.errno = Some(header.number));
                    if let Some(program) = caller.pid.executable().filter(|_| process.record.is_some()) {
                        process.program = program;
                    }
                }
            }
            (Topic::SuspectFault, Some(id)) => self.on_suspect_fault(id),
            (Topic::Lifeline, _) => {
                let id = self.enrol(caller.pid.0, &header);
                if let Some(process) = self.processes.get_mut(id) {
                    process.lifeline = message.descriptors.into_iter().next();
                }
            }
            (Topic::Check, Some(id)) => self.on_check_message(id, caller, message),
            (Topic::Checker, id) => self.on_checker_message(id, caller, message),
            (Topic::Sanitizer, Some(id)) => self.on_sanitizer_message(id, message),
            (Topic::Heap, Some(id)) => self.on_heap_message(id, caller, header.number),
            (Topic::Debuggee, Some(id)) => self.on_debuggee_message(id, caller, message),
            (Topic::Gpu, Some(id)) => self.on_gpu_message(id, caller, message),
            (Topic::MpiStarted, Some(id)) => self.on_mpi_started(id),
            (Topic::Ending | Topic::MaybeAborting | Topic::FloatTrap | Topic::Traceback, Some(id)) => {
                self.on_held(id, topic, caller)
            }
            (Topic::StopSignal, Some(id))
                if self.processes.is_principal(id)
                    || self.processes.get(id).is_some_and(|it| it.is_launcher) =>
            {
                self.on_stop_signal(
                    Some(id),
                    Signal(header.number),
                    happening::sender(header.other, header.pid),
                    false,
                );
            }
            (Topic::Kill, _) => {
                let victims = self.victims(&caller, header.other);
                let is_suicide = header.other == header.pid;
                self.on_kill(
                    happening::sender(caller.pid.0, if is_suicide { caller.pid.0 } else { 0 }),
                    victims,
                );
            }
            (Topic::WaiterSignalled, _) if is_waiter && self.on_waiter_signalled(&header) => {
                caller.answer(Answer::Resume)
            }
            (Topic::JobEnded, _) if is_waiter => self.job_ended = Some((caller, header.number)),
            _ => {}
        }
    }

    /// A static program has stopped for a signal, an `exec` or an exit.
    pub(super) fn on_halt(&mut self, halt: Halt) {
        use rankscope_inspect::registers::SYSTEM_CALL;
        let Some(id) = self.processes.with_pid(halt.process.0) else { return self.tracer.resume(halt) };
        let Some(process) = self.processes.get_mut(id) else { return self.tracer.resume(halt) };
        let is_exit_group =
            halt.thread.user_regs.is_some_and(|words| words[SYSTEM_CALL] == libc::SYS_exit_group as u64);
        let what = match halt.reason {
            Reason::Exec => {
                (process.exec, process.record) = (None, None);
                process.program = halt.process.executable().unwrap_or_default();
                if let Ok(file) = File::open(halt.process.path("exe")) {
                    self.observer.context.binaries.hold(&process.program, file);
                }
                None
            }
            Reason::Exit(status) if is_exit_group && libc::WIFEXITED(status) => {
                Some(What::Exit(libc::WEXITSTATUS(status)))
            }
            Reason::Exit(_) => None,
            Reason::Signal { number, .. } if !ends_by_default(number) => None,
            Reason::Signal { number, code, detail } => {
                let what = What::signal(number, code, detail);
                let survives = halt.process.survives(number);
                if survives && matches!(what, What::Fault(_)) {
                    process.handled_fault = Some(Happening::traced(what, halt.thread.clone()));
                }
                (!survives).then_some(what)
            }
        };
        match what {
            Some(what) => self.on_ending(
                id,
                Happening::traced(what, halt.thread.clone()),
                None,
                Holding::Traced(halt.into()),
            ),
            None => self.tracer.resume(halt),
        }
    }
}

/// Real-time signals are left out: those who use them handle them.
fn ends_by_default(number: i32) -> bool {
    use libc::*;
    number < 32 && ![SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH].contains(&number)
}
