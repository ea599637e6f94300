//! The cores of a job's ranks, as a job under the debugger.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use rankscope_debug::{
    Action, Answer, Cause, Event, Job, Merged, Place, Refusal, Reply, Request, State, Stop,
};
use rankscope_inquire::{Cursor, Halted, Kept, inside, merging};
use rankscope_inspect::Target;
use rankscope_model::end::Ending;
use rankscope_model::{Observation, Rank, Report, frame};
use rankscope_observe::{Observer, Thread};

use crate::ending::{self, Failure};
use crate::job::{self, JobError, MOST_OPEN, MOST_SCRATCH_BYTES};
use crate::read::Core;

const NO_CORE: &str = "this rank left no core";

fn dead<T>(what: &str) -> Result<T, Refusal> {
    Err(Refusal::because(format!("a core cannot {what}; start the job with `rankscope debug` for that")))
}

/// One rank's core. Its main thread is the first, and the others follow by their ids.
struct Remains {
    core: Core,
    threads: Vec<(usize, OnceCell<Rc<Thread>>)>,
    stop: Stop,
    kept: Kept,
}

impl Remains {
    fn new(core: Core) -> Self {
        let mut order: Vec<usize> = (0..core.threads().len()).collect();
        order.sort_by_key(|&index| (!core.is_main(&core.threads()[index]), core.threads()[index].tid));
        let threads: Vec<_> = order.into_iter().map(|index| (index, OnceCell::new())).collect();
        let (mut cause, mut chosen) = (Cause::Start, 0);
        // The failing thread is shown as it was before any handler ran.
        if let Some(Failure { thread, ending, .. }) = Failure::find(&core) {
            chosen = threads
                .iter()
                .position(|(index, _)| core.threads()[*index].tid == thread.state.tid)
                .unwrap_or(0);
            threads[chosen].1.get_or_init(|| Rc::new(thread.unfolded(&core.target)));
            cause = match (ending.signal(), ending) {
                (Some(signal), _) => Cause::Signal(signal.0),
                (_, Ending::Exit { status }) => Cause::Failure(format!("it exited with status {status}")),
                (_, Ending::MpiAbort { code, .. }) => {
                    Cause::Failure(format!("MPI aborted the job with code {code}"))
                }
                _ => Cause::Failure("it failed".to_owned()),
            };
        }
        let (index, thread) = &threads[chosen];
        let frames = thread
            .get_or_init(|| ending::unwind(&core, &core.threads()[*index]).unfolded(&core.target).into())
            .stack
            .frames();
        let depth = frame::user_frame(&frames).unwrap_or(0);
        let (frame, inside) =
            (merging(frames.get(depth).cloned().unwrap_or_default()), inside(&frames, depth));
        let stop = Stop { cause, thread: chosen as u32 + 1, frame, depth: depth as u32, inside, gpu: None };
        Self { core, threads, stop, kept: Kept::default() }
    }
}

impl Halted for Remains {
    fn target(&self) -> &Target {
        &self.core.target
    }

    fn kept(&self) -> Option<&Kept> {
        Some(&self.kept)
    }

    /// Cores do not keep the names of threads.
    fn threads(&self) -> Vec<(u32, String)> {
        (1..=self.threads.len() as u32).map(|number| (number, String::new())).collect()
    }

    fn thread(&self, number: u32) -> Option<Rc<Thread>> {
        let (index, thread) = self.threads.get((number as usize).checked_sub(1)?)?;
        Some(
            thread
                .get_or_init(|| {
                    ending::unwind(&self.core, &self.core.threads()[*index])
                        .unfolded(&self.core.target)
                        .into()
                })
                .clone(),
        )
    }

    fn write_memory(&self, _: u64, _: &[u8]) -> Result<(), Refusal> {
        dead("be changed")
    }

    fn write_register(&self, _: u32, _: u16, _: &[u8]) -> Result<(), Refusal> {
        dead("be changed")
    }
}

pub struct DeadJob {
    observer: Observer,
    size: u32,
    report: Report,
    files: BTreeMap<Rank, PathBuf>,
    /// A bounded number; the others are opened for each request.
    open: BTreeMap<Rank, Rc<Remains>>,
    cursors: BTreeMap<Rank, Cursor>,
}

impl DeadJob {
    /// `paths` and `binaries` are as for [`observe`](crate::observe). `judge` gives the verdict.
    pub fn open(
        paths: &[PathBuf],
        binaries: &[PathBuf],
        observer: Observer,
        judge: impl FnOnce(Observation) -> Report,
    ) -> Result<Self, JobError> {
        let (observation, files) = job::observe_with_files(paths, binaries, &observer)?;
        if files.is_empty() {
            return Err(JobError::OnlyGpuDumps);
        }
        let (size, (open, cursors)) = (observation.size, Default::default());
        Ok(Self { observer, size, report: judge(observation), files, open, cursors })
    }

    fn remains(&mut self, rank: Rank) -> Result<Rc<Remains>, Refusal> {
        if let Some(remains) = self.open.get(&rank) {
            return Ok(remains.clone());
        }
        let path = self.files.get(&rank).ok_or_else(|| Refusal::because(NO_CORE))?;
        let core = Core::open(path, &self.observer.context);
        let remains =
            Rc::new(Remains::new(core.map_err(|why| Refusal::because(format!("{} {why}", path.display())))?));
        let scratch_bytes: u64 = self.open.values().map(|it| it.core.dump.contents.scratch_bytes).sum();
        if self.open.len() < MOST_OPEN && scratch_bytes <= MOST_SCRATCH_BYTES {
            self.open.insert(rank, remains.clone());
        }
        Ok(remains)
    }

    fn answer(&mut self, rank: Rank, place: &Place, action: &Action) -> Answer {
        match action {
            Action::State => Ok(Reply::State(match self.remains(rank) {
                Ok(remains) => State::Stopped(remains.stop.clone()),
                Err(why) => State::Lost(why.to_string()),
            })),
            Action::Ask(query) => {
                let remains = self.remains(rank)?;
                let Stop { thread, depth: frame, .. } = remains.stop;
                let cursor = self.cursors.entry(rank).or_insert(Cursor { thread, frame });
                let answer = rankscope_inquire::answer(&self.observer, &*remains, cursor, place, query);
                if answer == Err(Refusal::NeedsCall) { dead("call the program's functions") } else { answer }
            }
            Action::Identify => {
                let core = &self.remains(rank)?.core;
                Ok(Reply::Process {
                    host: String::new(),
                    pid: core.notes.pid,
                    program: core.target.program.clone(),
                })
            }
            Action::CountHits => Ok(Reply::Hits(Vec::new())),
            Action::Interrupt | Action::Detach | Action::Kill => Ok(Reply::Done),
            Action::Resume(_) | Action::Handle { .. } => dead("run"),
            Action::Set(_) | Action::Delete(_) => dead("have breakpoints"),
            Action::Lend(_) => Err(Refusal::because("another debugger can open the core file itself")),
        }
    }
}

impl Job for DeadJob {
    fn size(&self) -> u32 {
        self.size
    }

    fn ask(&mut self, request: Request) -> Merged<Answer> {
        let Request { ranks, place, action } = request;
        // One answer does for all that have no core, of which a core may claim billions.
        let with_core = ranks.among(&self.files.keys().copied().collect());
        let without_core = ranks.without(&with_core);
        let mut answers: Merged<Answer> =
            with_core.iter().map(|it| (it, self.answer(it, &place, &action))).collect();
        if let Some(first) = without_core.first() {
            answers.add(without_core, self.answer(first, &place, &action));
        }
        answers
    }

    fn next_event(&mut self, patience: Duration) -> Option<Event> {
        std::thread::sleep(patience);
        None
    }

    fn explain(&mut self) -> Report {
        self.report.clone()
    }

    fn restart(&mut self) -> Result<(), Refusal> {
        dead("run")
    }
}
