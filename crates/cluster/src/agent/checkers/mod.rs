//! Follows the processes that run under Valgrind or with a compiler's sanitizer, and the gate of `--error-exitcode`.

mod log;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use log::{Log, Writer};
use rankscope_checkers::Suppressions;
use rankscope_model::checker::{Cause, Checker, Obstacle};
use rankscope_model::{Frame, Kind, Rank, RankSet};
use rankscope_record::checkers::{RANKS_VARIABLE, SANITIZER_FUNCTIONS, word};
use rankscope_record::layout::Record;
use rankscope_record::message::Answer;

use super::launch::Launch;
use super::processes::Id;
use super::{Agent, Form};
use crate::socket::{Caller, Message};
use crate::valgrind::Valgrind;
use crate::{Occasion, probe_file};

/// A rank that its leak check has failed waits so long for the others', which the launcher would cut short.
const TIME_FOR_OTHERS: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct CheckerOptions {
    pub valgrind: Option<Valgrind>,
    /// Those that are checked, if not all are.
    pub ranks: Option<RankSet>,
    pub suppressions: Suppressions,
    /// The job's status if a check finds something.
    pub error_exitcode: Option<u8>,
}

impl CheckerOptions {
    /// For the job's environment.
    pub(crate) fn variables(&self) -> Vec<(&'static OsStr, OsString)> {
        let ranks =
            self.ranks.iter().map(|it| (crate::environment::name(RANKS_VARIABLE), it.to_string().into()));
        self.valgrind.iter().flat_map(Valgrind::variables).chain(ranks).collect()
    }
}

#[derive(Default)]
pub struct State {
    logs: BTreeMap<Id, Log>,
    leaving: BTreeMap<Id, (Caller, Instant)>,
    /// The waiter in front of rank 0, in the inside form.
    gate: Option<Caller>,
    has_tried_valgrind: bool,
}

impl Agent<'_> {
    /// Whether the user's files suppress a finding with this stack.
    pub(super) fn is_suppressed(&self, kind: Kind, frames: &[Frame]) -> bool {
        self.options.checkers.suppressions.hide(kind, frames, &self.observer.context.binaries)
    }

    pub(super) fn on_checker_message(&mut self, id: Option<Id>, caller: Caller, message: Message) {
        let (what, other) = (message.header.number, message.header.other);
        if what == word::GATE {
            self.checkers.gate = Some(caller);
            return self.tick_checkers();
        }
        let Some(id) = id else { return };
        let mut answer = Answer::Resume;
        match what {
            word::VALGRIND | word::SANITIZER => self.open_checker_log(id, message),
            word::TOO_LARGE => self.add_obstacle(
                id,
                Some(message.texts[0].clone()),
                Cause::TooLarge((other.max(0) as u64) << 20),
            ),
            word::SANITIZED => {
                self.on_sanitized_program(id, if other == 1 { "helgrind" } else { "memcheck" })
            }
            word::OPENMP if probe_file::install_annotations().is_err() => answer = Answer::Die,
            word::OWN_MALLOC => _ = self.find_static_sanitizer(id),
            word::LOOK => self.note_modules(id),
            word::DYING => {
                self.read_checker_log(id, true);
                if other == 0 {
                    answer = Answer::Die;
                } else if self.checkers.logs.get(&id).is_some_and(Log::has_only_noise) {
                    answer = Answer::Resume;
                } else if self.processes.is_helper(id) {
                    // Its rank may be waiting for it.
                    answer = Answer::Die;
                } else {
                    self.checkers.leaving.insert(id, (caller, Instant::now()));
                    return self.tick_checkers();
                }
            }
            _ => {}
        }
        caller.answer(answer);
    }

    /// GCC's `-static-libasan` exports nothing that the probe could find by itself.
    fn find_static_sanitizer(&self, id: Id) -> Option<()> {
        let process = self.processes.get(id)?;
        let target = process.pid().target(&self.observer.context)?;
        let addresses: Vec<u64> =
            SANITIZER_FUNCTIONS.iter().map(|name| target.symbol(name, |_| false)).collect::<Option<_>>()?;
        let at = offset_of!(Record, static_sanitizer) as u64;
        process.record.as_ref()?.0.write_all_at(bytemuck::cast_slice(&addresses), at).ok()
    }

    /// `program` is the process's own unless given.
    fn add_obstacle(&mut self, id: Id, program: Option<String>, cause: Cause) {
        let Some(process) = self.processes.get(id) else { return };
        let obstacle = Obstacle { program: program.unwrap_or(process.program.clone()), cause };
        let seen = &mut self.launches.entry(process.launch).or_default().seen.checkers;
        seen.obstacles.entry(obstacle).or_default().add(&process.rank().into());
        self.checkers.has_tried_valgrind = true;
    }

    /// Its sanitizer does the work of Valgrind's tool `like`, and keeps any from running.
    fn on_sanitized_program(&mut self, id: Id, like: &str) {
        if self.options.checkers.valgrind.as_ref().is_none_or(|it| it.tool != like) {
            return self.add_obstacle(id, None, Cause::Sanitized);
        }
        let Some(process) = self.processes.get(id) else { return };
        let seen = &mut self.launches.entry(process.launch).or_default().seen;
        seen.notes.insert(format!("{} was checked by its own sanitizer, and not by {like}", process.program));
        seen.checkers.checked.add(&process.rank().into());
        self.checkers.has_tried_valgrind = true;
    }

    /// The process is about to run a program that cannot load the probe, nor Valgrind's allocator.
    pub(super) fn on_static_program(&mut self, id: Id) {
        let process =
            self.processes.get(id).filter(|it| !it.is_system_tool() && !self.processes.is_helper(id));
        let CheckerOptions { valgrind, ranks, .. } = &self.options.checkers;
        if valgrind.is_some()
            && process.is_some_and(|it| ranks.as_ref().is_none_or(|ranks| ranks.contains(it.rank())))
        {
            self.add_obstacle(id, None, Cause::Static);
        }
    }

    fn open_checker_log(&mut self, id: Id, message: Message) {
        self.close_checker_log_of(id);
        let mut files = message.descriptors.into_iter().map(File::from);
        let (Some(process), Some(file)) = (self.processes.get(id), files.next()) else { return };
        let [mut program, path, _] = message.texts;
        let writer = match (files.next(), self.options.checkers.valgrind.as_ref().map(|it| it.tool)) {
            (Some(xml), Some("memcheck")) => Writer::Valgrind { xml, checker: Checker::Memcheck },
            (Some(xml), Some("helgrind")) => Writer::Valgrind { xml, checker: Checker::Helgrind },
            (Some(_), Some(tool)) => Writer::Profiler { tool, path },
            _ => Writer::Sanitizer,
        };
        if matches!(writer, Writer::Sanitizer) {
            program = process.program.clone();
        } else {
            self.launches
                .entry(process.launch)
                .or_default()
                .seen
                .checkers
                .checked
                .add(&process.rank().into());
            self.checkers.has_tried_valgrind = true;
        }
        let folder =
            std::fs::read_link(process.pid().path("cwd")).unwrap_or_default().to_string_lossy().into_owned();
        self.checkers
            .logs
            .insert(id, Log::new(writer, file, [program, folder], process.rank(), process.launch));
        self.note_modules(id);
    }

    fn note_modules(&mut self, id: Id) {
        if let Some((process, log)) = self.processes.get(id).zip(self.checkers.logs.get_mut(&id))
            && let Some(live) =
                process.pid().target(&self.observer.context).filter(|it| it.program == log.program)
        {
            log.note_modules(&live);
        }
    }

    fn read_checker_log(&mut self, id: Id, is_whole: bool) {
        let is_leaving = self.processes.get(id).is_some_and(|it| it.is_leaving());
        if self.checkers.logs.get(&id).is_some_and(|log| is_leaving || log.has_grown()) {
            self.note_modules(id);
            let Some(log) = self.checkers.logs.get_mut(&id) else { return };
            let seen = &mut self.launches.entry(log.launch).or_default().seen;
            log.read(is_whole, &self.observer, self.options, seen);
            log.add_obstacle(seen);
        }
    }

    /// A report is about to be written.
    pub(super) fn read_checker_logs(&mut self) {
        for id in self.checkers.logs.keys().copied().collect::<Vec<_>>() {
            self.read_checker_log(id, false);
        }
    }

    pub(super) fn close_checker_log_of(&mut self, id: Id) {
        self.checkers.leaving.remove(&id);
        if let Some(log) = self.checkers.logs.remove(&id) {
            let seen = &mut self.launches.entry(log.launch).or_default().seen;
            log.close(&self.observer, self.options, seen);
        }
    }

    pub(super) fn tick_checkers(&mut self) {
        let leaving = &self.checkers.leaving;
        let is_awaited = |(id, _): &(&Id, &Log)| {
            !leaving.contains_key(id) && self.processes.get(**id).is_some_and(|it| it.uses_mpi)
        };
        let is_late = leaving.values().any(|(_, since)| since.elapsed() > TIME_FOR_OTHERS);
        if is_late || !self.checkers.logs.iter().any(|it| is_awaited(&it)) {
            std::mem::take(&mut self.checkers.leaving)
                .into_values()
                .for_each(|(it, _)| it.answer(Answer::Die));
        }
        let Some(gate) = self.checkers.gate.take() else { return };
        self.sweep();
        // Rank 0's status would have the launcher end the other ranks, unless it is about to anyway.
        let is_busy = self.has_ranks_alive() || self.is_needed_by_peers(Duration::ZERO);
        if is_busy && !self.launches.values().any(Launch::is_over) {
            gate.answer(Answer::Wait);
            self.checkers.gate = Some(gate);
            return;
        }
        self.settle_checks();
        self.finish_checkers();
        self.write_report(Occasion::Routine);
        gate.answer(if self.reporter.has_check_found() { Answer::Found } else { Answer::Resume });
    }

    /// A check that did not take place must not pass for one that found nothing.
    pub(super) fn finish_checkers(&mut self) {
        if self.options.checkers.valgrind.is_none() || self.checkers.has_tried_valgrind {
            return;
        }
        let all: Vec<_> = self.launches.values().map(Launch::observation).collect();
        let leads = self.form != Form::Inside
            || (!self.is_guest() && all.iter().any(|it| it.watched.contains(Rank(0))));
        let was_tried = all.iter().any(|it| !it.checkers.checked.is_empty() || it.checkers.has_news());
        if leads && !was_tried && !self.launches.values().any(Launch::is_troubled) {
            let program = self.options.command[0].to_string_lossy().into_owned();
            if let Some(launch) = self.launches.values_mut().last() {
                let ranks = launch.observation().watched;
                launch.seen.checkers.obstacles.insert(Obstacle { program, cause: Cause::NoProgram }, ranks);
            }
        }
    }
}
