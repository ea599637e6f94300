//! Whether ranks that have not stopped yet still can.

use rankscope_model::waits::{Call, Waiters};
use rankscope_model::{Kind, RankSet, Report, frame};

use crate::{Debugger, Item, Wait};

/// One look at the ranks that run.
pub(crate) struct Glance {
    running: RankSet,
    stopped: RankSet,
    pub waiters: Vec<Waiters>,
    pub report: Report,
}

/// MPI's record begins after `MPI_Init`, so only their stacks tell of the ranks that are in it.
fn starting(report: &Report) -> impl Iterator<Item = Waiters> {
    report.stacks.iter().filter(|stack| !stack.worker).filter_map(|stack| {
        let function = stack.frames[frame::mpi_call(&stack.frames)?].function().to_owned();
        let location = frame::user_location(&stack.frames).cloned();
        let call = Some(Call { function, location, ..Call::default() }).filter(is_start)?;
        Some(Waiters { ranks: stack.ranks.clone(), call, ..Waiters::default() })
    })
}

fn is_start(call: &Call) -> bool {
    ["MPI_Init", "MPI_Init_thread"].contains(&call.function.as_str())
}

impl Glance {
    pub fn at(debugger: &mut Debugger) -> Self {
        Self::of(debugger, &debugger.running())
    }

    /// With the waits of these ranks, which may have been stopped inside MPI.
    pub fn of(debugger: &mut Debugger, ranks: &RankSet) -> Self {
        let (running, stopped) = (debugger.running(), debugger.stopped());
        let mut report = debugger.explain();
        let mut waiters = std::mem::take(&mut report.mpi.waiters);
        waiters.extend(starting(&report));
        waiters.iter_mut().for_each(|it| it.ranks = it.ranks.among(ranks));
        waiters.retain(|it| !it.ranks.is_empty());
        Self { running, stopped, waiters, report }
    }

    /// The ranks that cannot go on before a stopped one does.
    pub fn blocked(&self) -> RankSet {
        let mut held = self.stopped.clone();
        loop {
            let is_held = |it: &&Waiters| match it.for_any || it.varied {
                // We know only whom the group waits for as a whole, so none of those may be able to go on.
                true => it.waits_for.intersects(&held) && it.waits_for.without(&held).is_within(&it.ranks),
                false => it.waits_for.intersects(&held),
            };
            let more: RankSet = self.main_threads().filter(is_held).map(|it| &it.ranks).collect();
            if more.is_within(&held) {
                return held.without(&self.stopped);
            }
            held.add(&more);
        }
    }

    fn main_threads(&self) -> impl Iterator<Item = &Waiters> {
        self.waiters.iter().filter(|it| !it.worker)
    }

    pub fn in_mpi(&self) -> RankSet {
        self.main_threads().map(|it| &it.ranks).collect()
    }

    /// Whether all that run are in MPI, and may need a rank that cannot help them. This proves nothing.
    pub fn looks_stuck(&self) -> bool {
        let has_cause = !self.stopped.is_empty() || self.main_threads().all(|it| !it.waits_for.is_empty());
        has_cause && self.running.is_within(&self.in_mpi())
    }

    pub fn is_like(&self, other: &Self) -> bool {
        (&self.running, &self.waiters) == (&other.running, &other.waiters)
    }

    pub fn deadlock(&self) -> Option<Item> {
        let finding = self.report.findings.iter().find(|finding| finding.kind == Kind::Deadlock)?;
        Some(Item::Finding(Box::new(finding.clone())))
    }

    /// About those of `ranks` that run.
    pub fn item(&self, ranks: &RankSet) -> Item {
        let wait = |it: &Waiters| Wait {
            waiters: it.clone(),
            sentence: rankscope_diagnose::sentence(it),
            stopped: if is_start(&it.call) {
                self.stopped.clone()
            } else {
                it.waits_for.among(&self.stopped)
            },
        };
        let waiters = self.waiters.iter().filter(|it| it.ranks.intersects(ranks)).map(wait).collect();
        Item::Waits { waiters, running: ranks.among(&self.running).without(&self.in_mpi()) }
    }
}
