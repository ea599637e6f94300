//! The heap profile: how much each rank has allocated, and which lines hold it. All are estimates.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, Location, is_default, line_key};
use crate::rank::{Rank, RankSet};

/// Of more ranks than this, only the largest and the smallest keep their samples.
const LARGEST_KEPT: usize = 48;
const SMALLEST_KEPT: usize = 16;
const MOST_LINES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub ranks: Vec<RankHeap>,
    /// The largest first.
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankHeap {
    pub rank: Rank,
    pub peak_bytes: u64,
    /// Since the job's start. `stacks` does not know it.
    #[serde(skip_serializing_if = "is_default")]
    pub peak_ms: u64,
    pub last_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub resident_peak_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub samples: Vec<Sample>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    pub ms: u64,
    /// What is allocated, and all private memory that is in use.
    pub bytes: u64,
    pub resident: u64,
}

/// What one line has allocated and not freed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    /// In the user's code if the stack has any, or else outside the runtimes.
    pub location: Option<Location>,
    /// The stack that holds the most.
    pub frames: Vec<Frame>,
    pub ranks: RankSet,
    /// At each rank's own peak, and at its last sample.
    pub peak: Spread,
    pub last: Spread,
}

/// Bytes over some ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spread {
    pub total: u64,
    pub most: u64,
    pub most_rank: Rank,
    pub least: u64,
}

impl Spread {
    pub fn of(rank: Rank, bytes: u64) -> Self {
        Self { total: bytes, most: bytes, most_rank: rank, least: bytes }
    }

    fn weight(&self) -> (u64, Reverse<Rank>) {
        (self.most, Reverse(self.most_rank))
    }

    fn merged(self, other: Self) -> Self {
        let larger = if other.weight() > self.weight() { other } else { self };
        Self { total: self.total.saturating_add(other.total), least: self.least.min(other.least), ..larger }
    }
}

impl Profile {
    pub fn merge(&mut self, other: Profile) {
        self.extend([other]);
    }

    pub fn extend(&mut self, others: impl IntoIterator<Item = Profile>) {
        for other in others {
            self.ranks.extend(other.ranks);
            other.lines.into_iter().for_each(|line| self.add_line(line));
        }
        self.ranks.sort_by_key(|it| (Reverse(it.peak_bytes), it.rank));
        let middle = self.ranks.iter_mut().skip(LARGEST_KEPT).rev().skip(SMALLEST_KEPT);
        middle.for_each(|it| it.samples = Vec::new());
        self.ranks.sort_by_key(|it| it.rank);
        let weight = |it: &Line| Reverse((it.peak.total.max(it.last.total), it.peak.weight()));
        self.lines.sort_by(|a, b| (weight(a), &a.location).cmp(&(weight(b), &b.location)));
        self.lines.truncate(MOST_LINES);
    }

    fn add_line(&mut self, line: Line) {
        let key = line_key(line.location.as_ref());
        let Some(known) = self.lines.iter_mut().find(|it| line_key(it.location.as_ref()) == key) else {
            return self.lines.push(line);
        };
        if line.peak.weight() > known.peak.weight() {
            (known.location, known.frames) = (line.location, line.frames);
        }
        known.ranks.add(&line.ranks);
        (known.peak, known.last) = (known.peak.merged(line.peak), known.last.merged(line.last));
    }
}
