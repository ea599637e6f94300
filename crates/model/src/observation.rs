//! All that is known of one launch of a job.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::end::{End, Moment, MpiLibrary, Sender};
use crate::memory::NodeMemory;
use crate::rank::{Rank, RankSet};
use crate::signal::Signal;
use crate::stacks::Stacks;
use crate::values::Comparisons;
use crate::waits::{Mishap, Standstill, Waits};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    /// How many ranks the launcher was to start.
    pub size: u32,
    pub watched: RankSet,
    /// The ranks on each node, for a launch that has several.
    pub hosts: BTreeMap<String, RankSet>,
    /// The abnormal ends, the earliest first.
    pub ends: Vec<End>,
    /// From when the launcher could know that a rank had failed. Later ends may be its doing.
    pub known_since: Option<Moment>,
    /// The first signal that asked the job to end.
    pub stop: Option<StopRequest>,
    pub stacks: Stacks,
    pub comparisons: Comparisons,
    /// Why ranks have no stack.
    pub missing: BTreeMap<String, RankSet>,
    /// Processes that a launcher started together, but that each form a world of one.
    pub alone: BTreeMap<Mismatch, RankSet>,
    pub memory: Vec<NodeMemory>,
    /// Why we end the job, if we do.
    pub standstill: Option<Standstill>,
    pub waits: Waits,
    pub mishaps: BTreeMap<Rank, Mishap>,
    pub misuse: crate::misuse::Observed,
    pub gpu: crate::gpu_host::Observed,
    pub sanitized: crate::sanitizer::Observed,
    pub heap_check: crate::heap_check::Observed,
    pub heap: crate::heap::Profile,
    pub checkers: crate::checker::Observed,
    pub trace: crate::trace::Trace,
    /// Those that built the user's code in the stacks.
    pub compilers: BTreeSet<String>,
    pub notes: BTreeSet<String>,
    /// Notes that are told even if the job is healthy.
    pub urgent_notes: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StopRequest {
    pub at: Moment,
    /// The ranks that it was sent to. Empty while that is not yet known.
    pub ranks: RankSet,
    pub signal: Signal,
    pub sender: Sender,
    /// The sender is the launcher, which knows of something that we do not.
    pub by_launcher: bool,
    /// The scheduler under which the job runs.
    pub scheduler: Option<String>,
    /// The seconds that were left until the time limit, where the scheduler states it.
    pub seconds_left: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mismatch {
    pub launcher: Launcher,
    pub library: MpiLibrary,
    pub library_path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Launcher {
    OpenMpi,
    /// Hydra, or another that speaks PMI.
    Pmi,
}

fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

impl Observation {
    pub fn add_end(&mut self, end: End) {
        end.join(&mut self.ends);
    }

    /// Moves all moments to a clock that shows `microseconds` more.
    pub fn shift(&mut self, microseconds: i64) {
        let scenes = self.heap_check.incidents.iter_mut().map(|it| &mut it.scene);
        let ends = self.ends.iter_mut().chain(&mut self.gpu.unheeded).chain(scenes).map(|end| &mut end.at);
        let (stop, standstill) = (self.stop.as_mut(), self.standstill.as_mut());
        let others = [self.known_since.as_mut(), stop.map(|it| &mut it.at), standstill.map(|it| &mut it.at)];
        for moment in ends.chain(others.into_iter().flatten()) {
            moment.0 = moment.0.saturating_add_signed(microseconds);
        }
        self.trace.visits.iter_mut().for_each(|it| it.ms = it.ms.saturating_add_signed(microseconds / 1000));
    }

    pub fn merge(&mut self, other: Observation) {
        self.size = self.size.max(other.size);
        self.watched.add(&other.watched);
        for (host, ranks) in other.hosts {
            self.hosts.entry(host).or_default().add(&ranks);
        }
        other.ends.into_iter().for_each(|end| self.add_end(end));
        self.known_since = earliest(self.known_since, other.known_since);
        self.stop = earliest(self.stop.take(), other.stop);
        self.stacks.merge(other.stacks);
        self.comparisons.merge(other.comparisons);
        for (reason, ranks) in other.missing {
            self.missing.entry(reason).or_default().add(&ranks);
        }
        for (mismatch, ranks) in other.alone {
            self.alone.entry(mismatch).or_default().add(&ranks);
        }
        self.memory.extend(other.memory);
        self.memory.sort_by(|a, b| a.host.cmp(&b.host));
        // Waits are worked out for a whole job at once, so at most one part has them.
        self.standstill = self.standstill.take().or(other.standstill);
        if self.waits == Waits::default() {
            self.waits = other.waits;
        }
        self.mishaps.extend(other.mishaps);
        self.misuse.merge(other.misuse);
        self.gpu.merge(other.gpu);
        self.sanitized.merge(other.sanitized);
        self.heap_check.merge(other.heap_check);
        self.heap.merge(other.heap);
        self.checkers.merge(other.checkers);
        self.trace.merge(other.trace);
        self.compilers.extend(other.compilers);
        self.notes.extend(other.notes);
        self.urgent_notes.extend(other.urgent_notes);
    }
}
