//! Arranges GPU dumps, and reads them together with what the probe has recorded.

mod account;
mod addresses;
mod code;
mod files;
mod hangs;
mod journal;
mod launches;
mod log;
mod offload;
mod steps;
mod transfers;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use account::Account;
use bytemuck::Zeroable;
use code::MOST_PLAIN_CODE;
use files::Folder;
pub use hangs::progress;
use journal::JournalFile;
pub use offload::add_absent_data;
use rankscope_inspect::Target;
use rankscope_model::RankSet;
use rankscope_model::end::{End, Ending};
use rankscope_model::gpu::Event;
use rankscope_model::gpu_host::Observed;
use rankscope_model::units::Bytes;
use rankscope_observe::Observer;
use rankscope_record::gpu::{Orders, dumps, news, order};
use rankscope_record::message::Answer;
use rankscope_record::store_text;

use super::Agent;
use super::blame::SETTLING;
use super::happening::Examination;
use super::processes::{Id, Process};
use super::record::text;
use crate::socket::{Caller, Message};

/// How long a failed rank is held for the dumps of others that have failed too.
const DUMP_PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Default)]
pub struct GpuOptions {
    pub no_dump: bool,
    /// Each launch is to tell when it has finished, which slows it.
    pub watches_for_hangs: bool,
    /// `--check gpu`
    pub sanitizer: Option<crate::sanitizer::Sanitizer>,
    /// `--trace-gpu`, with its file if it has one.
    pub log: Option<Option<PathBuf>>,
}

#[derive(Default)]
pub struct State {
    /// Of processes that have died, each with its launch.
    faults: Vec<(usize, End)>,
    /// By launch, the ranks whose GPU did not answer as they ended.
    unanswered: BTreeMap<usize, RankSet>,
    waiting_for_dumps_since: Option<Instant>,
}

/// A process that uses the CUDA driver.
pub struct Watched {
    journal: JournalFile,
    folder: Option<Folder>,
    /// The driver's patterns may be relative, and have the process's own idea of its pid.
    working_folder: PathBuf,
    own_pid: i32,
    started: SystemTime,
    plain_code: u64,
    logged: RefCell<log::Progress>,
    fault: OnceCell<End>,
    is_asked_for_dump: Cell<bool>,
}

impl Watched {
    /// A name of the user's may be that of an earlier run's dump, or of a FIFO.
    pub fn dump(&self) -> Option<PathBuf> {
        let head = self.journal.head();
        let path = files::find(&text(&head.dump_file), &self.working_folder, self.own_pid)?;
        let status = path.metadata().ok().filter(|it| it.is_file())?;
        let is_new = self.is_ours(&path) || status.modified().is_ok_and(|time| time >= self.started);
        (is_new && [dumps::OURS, dumps::USERS].contains(&head.dumps)).then_some(path)
    }

    fn is_ours(&self, dump: &Path) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.dump() == dump)
    }

    /// For a dump that went where we cannot follow, as into a pipe.
    fn is_aborted_by_driver(&self, process: &Process) -> bool {
        let thread = process.record.as_ref().map_or(0, |record| record.head().end.tid);
        process
            .pid()
            .read(&format!("task/{thread}/comm"))
            .is_some_and(|name| name.starts_with("cuda-EvtHandlr"))
    }
}

fn account<'a>(observer: &'a Observer, process: &'a Process, target: &'a Target) -> Option<Account<'a>> {
    Some(Account { observer, process, watched: process.gpu.as_ref()?, target })
}

/// Adds the GPU's part to how a process has ended, if that was a failure.
pub fn complete(observer: &Observer, process: &Process, target: &Target, end: End) -> End {
    if let Some(fault) = process.halted_gpu_fault.as_deref() {
        return End { mpi: end.mpi, last_words: end.last_words, ..fault.clone() };
    }
    if process.gpu.is_none() || !super::launch::is_failure(&end) {
        return end;
    }
    // A worker's end may be nobody's business on the host, but a script's lines need its memory.
    let live = (target.maps.all().is_empty() && process.is_alive())
        .then(|| process.pid().target(&observer.context))
        .flatten();
    match account(observer, process, live.as_ref().unwrap_or(target)) {
        Some(account) => account.complete(end),
        None => end,
    }
}

impl Agent<'_> {
    fn on_gpu_started(&mut self, id: Id, message: Message) -> Option<()> {
        let wanted = |is_wanted: bool, what: u64| if is_wanted { what } else { 0 };
        let is_ours = self.debugs_only_host_of(self.processes.get(id)?.pid());
        let (options, process) = (self.options, self.processes.get_mut(id)?);
        // A debugger of the GPU turns dumps off, and has its own use for the driver.
        let is_debugged = process.pid().tracer().is_some();
        if (is_debugged && !is_ours) || options.gpu.sanitizer.is_some() {
            return None;
        }
        let folder = (!options.gpu.no_dump).then(Folder::new).flatten();
        let mut orders = Orders {
            wanted: order::FOLLOW
                | wanted(!options.gpu.no_dump, order::DUMP_ON_FAULT)
                | wanted(options.gpu.watches_for_hangs, order::WATCH_FOR_HANGS)
                | wanted(options.gpu.log.is_some(), order::LOG),
            ..Orders::zeroed()
        };
        if let Some(folder) = &folder {
            store_text(&mut orders.dump_file, folder.dump().as_os_str().as_encoded_bytes());
            store_text(&mut orders.dump_pipe, folder.pipe().as_os_str().as_encoded_bytes());
        }
        let target = process.pid().target(&self.observer.context);
        if let Some(recipe) =
            target.and_then(|it| rankscope_observe::script_recipe(&it, message.header.other))
        {
            orders.script = bytemuck::cast(recipe);
        }
        let journal = JournalFile(message.descriptors.into_iter().next()?.into());
        journal.give(&orders).ok()?;
        process.gpu = Some(Watched {
            journal,
            folder,
            working_folder: std::fs::read_link(process.pid().path("cwd")).unwrap_or_default(),
            own_pid: message.header.pid,
            started: SystemTime::now(),
            plain_code: 0,
            logged: RefCell::default(),
            fault: OnceCell::new(),
            is_asked_for_dump: Cell::new(false),
        });
        Some(())
    }

    fn on_code_loaded(&mut self, id: Id) -> Option<Answer> {
        let process = self.processes.get_mut(id)?;
        let target = process.pid().target(&self.observer.context)?;
        let watched = process.gpu.as_mut()?;
        let code = code::harmless(&target.memory, watched.journal.head().image)?;
        if code.has_debug_info {
            return Some(Answer::Resume);
        }
        watched.plain_code += code.bytes.max(MOST_PLAIN_CODE / 16);
        (watched.plain_code <= MOST_PLAIN_CODE).then_some(Answer::ResumeAlways)
    }

    pub(super) fn on_gpu_message(&mut self, id: Id, caller: Caller, message: Message) {
        match message.header.number {
            news::STARTED => {
                caller.answer(self.on_gpu_started(id, message).map_or(Answer::Die, |()| Answer::Resume))
            }
            news::LOADED => caller.answer(self.on_code_loaded(id).unwrap_or(Answer::Die)),
            _ => self.log_gpu_steps(id, true),
        }
    }

    fn log_gpu_steps(&mut self, id: Id, is_urgent: bool) {
        let (Some(file), Some(process)) = (&self.options.gpu.log, self.processes.get(id)) else { return };
        let Some(watched) = &process.gpu else { return };
        let lines = log::lines(&self.observer, process, watched, self.started_ns, is_urgent);
        if let Err(error) = log::write(file.as_deref(), &lines) {
            let notes = &mut self.launches.entry(process.launch).or_default().seen.notes;
            notes.insert(format!("the log of --trace-gpu is incomplete: {error}"));
        }
    }

    fn gpu_users(&self) -> Vec<Id> {
        self.processes.iter().filter(|(_, process)| process.gpu.is_some()).map(|(id, _)| id).collect()
    }

    /// Ranks that fault together take different times to write their dumps.
    fn wait_for_dumps(&mut self) {
        for (&index, launch) in
            self.launches.iter_mut().filter(|(_, it)| it.survey_at.is_some() && !it.holds.is_empty())
        {
            let is_dumping = |it: &Process| {
                it.launch == index && it.end.is_none() && it.gpu.as_ref().and_then(Watched::dump).is_some()
            };
            if self.processes.iter().any(|(_, process)| is_dumping(process))
                && self.gpu.waiting_for_dumps_since.get_or_insert_with(Instant::now).elapsed() < DUMP_PATIENCE
            {
                launch.survey_at = Some(Instant::now() + 2 * SETTLING);
            }
        }
    }

    pub(super) fn tick_gpu(&mut self) {
        self.gpu_users().into_iter().for_each(|id| self.log_gpu_steps(id, false));
        self.wait_for_dumps();
    }

    /// Returns a note for the report.
    fn keep_dump(&self, process: &Process, watched: &Watched) -> Option<String> {
        let (dump, rank) = (watched.dump()?, process.rank());
        if !watched.is_ours(&dump) {
            return Some(format!("the GPU dump of rank {rank} is {}", dump.display()));
        }
        let path = self.options.save_cores.as_ref()?.join(format!("gpu.rank{rank}.{}.nvcudmp", process.pid));
        Some(match files::keep(&dump, &path) {
            Ok(length) => {
                format!("saved the GPU dump of rank {rank}: {} ({})", path.display(), Bytes(length))
            }
            Err(error) => {
                format!("the GPU dump of rank {rank} could not be saved as {}: {error}", path.display())
            }
        })
    }

    /// The process is dead, and about to leave the table.
    pub(super) fn close_gpu_of(&mut self, id: Id) {
        self.log_gpu_steps(id, true);
        let Some((process, watched)) = self.processes.get(id).and_then(|it| Some((it, it.gpu.as_ref()?)))
        else {
            return;
        };
        let head = watched.journal.head();
        let is_opted_out = [dumps::OPTED_OUT, dumps::OFF_IN_ENVIRONMENT].contains(&head.dumps);
        if is_opted_out || (head.error.status == 0 && watched.dump().is_none()) {
            if head.unanswered != 0 {
                self.gpu.unanswered.entry(process.launch).or_default().add(&process.rank().into());
            }
            return;
        }
        let examination = Examination::new(&self.observer, process, false);
        let ending = process.end.as_ref().map_or(Ending::default(), |end| end.ending.clone());
        let fault = account(&self.observer, process, &examination.target).and_then(|it| it.fault(&ending));
        let fault = fault.filter(|end| end.gpu.as_ref().is_some_and(|it| it.event != Event::Running));
        let (launch, note) = (process.launch, self.keep_dump(process, watched));
        self.gpu.faults.extend(fault.map(|end| (launch, End { at: self.now(), ..end })));
        self.launches.entry(launch).or_default().seen.notes.extend(note);
    }

    /// The job has ended, and the last report is about to be written.
    pub(super) fn finish_gpu(&mut self) {
        for id in self.gpu_users() {
            self.close_gpu_of(id);
            self.processes.get_mut(id).into_iter().for_each(|process| process.gpu = None);
        }
        for (launch, ranks) in std::mem::take(&mut self.gpu.unanswered) {
            self.launches.entry(launch).or_default().seen.urgent_notes.insert(format!(
                "possible GPU fault: the GPU did not answer at the end of {}, so a kernel has faulted \
                 unreported or was still running; with --no-gpu-dump a program that waits for it gets its error",
                ranks.phrase()
            ));
        }
        let is_told = |end: &End| end.gpu.is_some();
        if !self.launches.values().flat_map(|launch| &launch.ends).chain(&self.launcher_end).any(is_told) {
            for (launch, end) in std::mem::take(&mut self.gpu.faults) {
                self.launches.entry(launch).or_default().seen.gpu.merge(Observed { unheeded: vec![end] });
            }
        }
    }
}
