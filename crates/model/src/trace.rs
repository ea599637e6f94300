//! What tracepoints and snapshots have logged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, Location, is_default};
use crate::gpu::ThreadId;
use crate::rank::{Rank, RankSet};
use crate::report::Missing;
use crate::stacks::Stack;

/// Each rank keeps only its share, so this is reached only by very many ranks that all differ.
const MOST_VISITS: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trace {
    pub points: Vec<Point>,
    /// The earliest first.
    pub visits: Vec<Visit>,
    pub snapshots: Vec<Snapshot>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Point {
    /// As it was written on the command line.
    pub spec: String,
    pub expressions: Vec<String>,
    pub with_stack: bool,
    /// The visits that all ranks have logged, and how many of those are not kept.
    pub hits: u64,
    pub dropped: u64,
    /// How many visits each rank has logged. One in which the point was set is here even with none.
    pub counts: Vec<Count>,
    /// Why it was not set, in some program.
    #[serde(skip_serializing_if = "is_default")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Count {
    pub ranks: RankSet,
    pub visits: u64,
}

/// One pass through a point, by the ranks that had the same values in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Visit {
    /// An index into `points`.
    pub point: usize,
    /// Each rank counts the passes in which the condition holds, from 1.
    pub hit: u64,
    pub ranks: RankSet,
    /// Since the start of the job, for the earliest of the ranks.
    pub ms: u64,
    pub location: Location,
    pub values: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub frames: Vec<Frame>,
    /// Why the condition could not be evaluated.
    #[serde(skip_serializing_if = "is_default")]
    pub remark: Option<String>,
    /// The thread that passed, in GPU code.
    #[serde(skip_serializing_if = "is_default")]
    pub gpu: Option<ThreadId>,
    /// Its place among all visits of its rank, or the lowest of these.
    pub order: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Snapshot {
    pub ms: u64,
    pub stacks: Vec<Stack>,
    pub missing: Vec<Missing>,
}

impl Point {
    pub fn count_of(&self, rank: Rank) -> Option<u64> {
        self.counts.iter().find(|it| it.ranks.contains(rank)).map(|it| it.visits)
    }

    /// A rank's later count replaces its earlier one.
    fn tidy_counts(&mut self) {
        let mut by_visits: BTreeMap<u64, RankSet> = BTreeMap::new();
        self.counts.drain(..).for_each(|it| by_visits.entry(it.visits).or_default().add(&it.ranks));
        let mut counted = RankSet::default();
        for (visits, ranks) in by_visits.into_iter().rev() {
            let ranks = ranks.without(&counted);
            counted.add(&ranks);
            self.counts.extend((!ranks.is_empty()).then_some(Count { ranks, visits }));
        }
        self.hits = self
            .counts
            .iter()
            .map(|it| it.visits.saturating_mul(it.ranks.len()))
            .fold(0, u64::saturating_add);
    }
}

impl Visit {
    fn key(&self) -> impl Ord + '_ {
        (self.hit, self.point, &self.values, &self.location, &self.frames, &self.remark, self.gpu)
    }
}

impl Trace {
    /// What is in both counts once, so a node's later account may be added to its earlier one.
    pub fn merge(&mut self, other: Trace) {
        if other == Self::default() {
            return;
        }
        for (index, point) in other.points.into_iter().enumerate() {
            match self.points.get_mut(index) {
                Some(known) => {
                    known.counts.extend(point.counts);
                    known.problem = known.problem.take().max(point.problem);
                }
                None => self.points.push(point),
            }
        }
        self.visits.extend(other.visits);
        self.visits.sort_by(|a, b| a.key().cmp(&b.key()));
        self.visits.dedup_by(|next, kept| {
            let is_same = next.key() == kept.key();
            if is_same {
                kept.ranks.add(&next.ranks);
                (kept.ms, kept.order) = (kept.ms.min(next.ms), kept.order.min(next.order));
            }
            is_same
        });
        self.visits.truncate(MOST_VISITS);
        self.visits.sort_by_key(|it| (it.ms, it.order, it.ranks.first()));
        for (index, point) in self.points.iter_mut().enumerate() {
            point.tidy_counts();
            let kept = self.visits.iter().filter(|it| it.point == index).map(|it| it.ranks.len());
            point.dropped = point.hits.saturating_sub(kept.sum());
        }
        self.snapshots.extend(other.snapshots);
        self.snapshots.sort_by_key(|it| it.ms);
        self.snapshots.dedup();
    }
}
