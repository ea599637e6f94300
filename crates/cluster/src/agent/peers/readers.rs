//! Keeps a large job from reading its debug info on every node at once.
//!
//! The root, a few *readers* and nodes with a failing rank read it. All others are *frugal*: they describe
//! frames by build id and offset, and the root completes each distinct stack once. A node whose binaries
//! the root cannot find is made a reader.

use std::collections::BTreeMap;

use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::{Context, Stack};
use rankscope_model::end::End;
use rankscope_model::stacks::{self, Stacks};
use rankscope_model::{Frame, RankSet, frame};
use rankscope_mpi::location_among;
use rankscope_observe::{Subject, Thread};
use serde::{Deserialize, Serialize};

use super::protocol::Answer;
use crate::agent::Agent;
use crate::agent::launch::{Launch, is_kill};

/// Only their ranks' values can be compared with a failing rank's.
const READERS: usize = 16;

/// Frames as a frugal node has described them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Trace {
    pub program: String,
    pub frames: Vec<Frame>,
}

impl Trace {
    fn read(&self, context: &std::rc::Rc<Context>) -> Option<Stack> {
        Stack::reread(context, &self.program, &self.frames)
    }
}

/// Stacks that have yet to be completed, and whether they are of worker threads.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unread(BTreeMap<(Trace, bool), RankSet>);

fn add_outline(stack: &Stack, worker: bool, ranks: &RankSet, into: &mut Stacks) {
    if !worker || stack.has_user_code() {
        into.add(stacks::Stack { ranks: ranks.clone(), frames: stack.outline(), worker });
    }
}

impl Unread {
    pub fn add(&mut self, subject: Subject, threads: &[Thread]) {
        let is_runtime = |it: &Frame| it.location.module.as_deref().is_some_and(is_runtime_library);
        for thread in threads {
            let mut frames = thread.stack.frames();
            if thread.is_main || !frames.iter().all(is_runtime) {
                // What goes on inside MPI differs from moment to moment, and is not shown.
                let in_runtime = frames.iter().take_while(|it| is_runtime(it)).count();
                frames.drain(..frame::mpi_call(&frames[..in_runtime]).unwrap_or(0));
                let trace = Trace { program: subject.target.program.clone(), frames };
                self.0.entry((trace, !thread.is_main)).or_default().add(&subject.rank.into());
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, ranks)| self.0.entry(key).or_default().add(&ranks));
    }

    pub fn ranks(&self) -> RankSet {
        self.0.values().collect()
    }

    /// Returns the ranks whose binaries are not here. Their frames stay without lines.
    pub fn read(self, context: &std::rc::Rc<Context>, into: &mut Stacks) -> RankSet {
        let mut unreadable = Vec::new();
        for ((trace, worker), ranks) in self.0 {
            let read = trace.read(context);
            unreadable.extend(read.is_none().then(|| ranks.clone()));
            add_outline(&read.unwrap_or_else(|| Stack::of_frames(trace.frames)), worker, &ranks, into);
        }
        unreadable.iter().collect()
    }
}

impl Agent<'_> {
    pub(in crate::agent) fn is_frugal(&self, index: usize) -> bool {
        self.launches.get(&index).is_some_and(|Launch { afar, ends, .. }| {
            (afar.uplink.is_some() || afar.is_told) && !afar.is_reader && ends.iter().all(is_kill)
        })
    }

    /// Does `work` without debug info, if this node is frugal.
    pub(in crate::agent) fn frugally<T>(&mut self, index: usize, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.observer.context.set_frugal(self.is_frugal(index));
        let result = work(self);
        self.observer.context.set_frugal(before);
        result
    }

    /// The frames of a rank that the launcher has killed afterwards are of no interest.
    pub(in crate::agent) fn explain_sparingly(
        &mut self,
        index: usize,
        explain: impl Fn(&Self) -> End,
    ) -> End {
        let is_ending = self
            .launches
            .get(&index)
            .is_some_and(|it| it.seen.known_since.is_some() || it.seen.stop.is_some());
        let brief =
            (is_ending && self.is_frugal(index)).then(|| self.frugally(index, |agent| explain(agent)));
        brief.filter(is_kill).unwrap_or_else(|| explain(self))
    }

    /// For a node that has stopped being frugal.
    pub(in crate::agent) fn read_own_stacks(&mut self) {
        for index in self.shared_launches() {
            if !self.is_frugal(index) {
                let (context, launch) = (self.observer.context.clone(), self.launch_mut(index));
                std::mem::take(&mut launch.afar.unread).read(&context, &mut launch.seen.stacks);
            }
        }
    }

    /// The first rank of each of the first nodes to join, and all ranks that the root could not read.
    pub(super) fn readers(&mut self, index: usize) -> RankSet {
        let afar = self.afar(index);
        let mut readers: RankSet =
            afar.roster.values().take(READERS).filter_map(|it| it.ranks.first()).collect();
        readers.add(&afar.unreadable);
        readers
    }

    /// Completes what frugal nodes have answered. Returns false if more of them must become readers for that.
    pub(super) fn read_answer(&mut self, index: usize, answer: &mut Answer) -> bool {
        let context = &self.observer.context;
        let mut unreadable = Vec::new();
        let mut known = BTreeMap::new();
        let mut complete = |rank, trace: Trace| {
            let read = known
                .entry(trace.clone())
                .or_insert_with(|| trace.read(context).map(|it| it.frames()))
                .clone();
            unreadable.extend(read.is_none().then_some(rank));
            read.unwrap_or(trace.frames)
        };
        for ((rank, addresses), trace) in std::mem::take(&mut answer.unread_places) {
            answer
                .places
                .extend(location_among(complete(rank, trace)).map(|place| ((rank, addresses), place)));
        }
        for shown in &mut answer.views {
            let Some(program) = answer.unread_programs.remove(&shown.rank) else { continue };
            for thread in &mut shown.threads {
                let trace = Trace { program: program.clone(), frames: std::mem::take(&mut thread.frames) };
                thread.frames = complete(shown.rank, trace);
            }
        }
        let mut unreadable: RankSet = unreadable.into_iter().collect();
        unreadable.add(&std::mem::take(&mut answer.part.unread).read(context, &mut answer.part.seen.stacks));
        let afar = self.afar(index);
        let is_complete = unreadable.is_within(&afar.unreadable);
        afar.unreadable.add(&unreadable);
        is_complete
    }
}
