//! What one of Valgrind's profilers has measured, by source line and over all ranks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::frame::Location;
use crate::rank::{Rank, RankSet};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub tool: String,
    /// What the numbers count, such as "instructions".
    pub measure: String,
    pub is_bytes: bool,
    pub ranks: RankSet,
    /// Of whole processes, with the runtimes' share.
    pub total: Spread,
    /// The largest first.
    pub lines: Vec<Line>,
    /// The tool's own output.
    pub files: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    pub location: Location,
    pub spread: Spread,
}

/// An amount, over the ranks that have any of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spread {
    pub ranks: RankSet,
    pub sum: u64,
    pub least: u64,
    pub most: u64,
    pub most_on: u32,
}

impl Spread {
    pub fn of(rank: Rank, amount: u64) -> Self {
        Self { ranks: rank.into(), sum: amount, least: amount, most: amount, most_on: rank.0 }
    }

    fn merge(&mut self, other: &Self) {
        self.ranks.add(&other.ranks);
        self.sum = self.sum.saturating_add(other.sum);
        self.least = self.least.min(other.least);
        if (other.most, Reverse(other.most_on)) > (self.most, Reverse(self.most_on)) {
            (self.most, self.most_on) = (other.most, other.most_on);
        }
    }
}

impl Profile {
    pub fn merge(&mut self, other: Self) {
        // A node may be heard twice.
        if other.files.is_subset(&self.files) {
            return;
        }
        self.ranks.add(&other.ranks);
        self.total.merge(&other.total);
        self.files.extend(other.files);
        let mut lines = BTreeMap::<Location, Spread>::new();
        for Line { location, spread } in self.lines.drain(..).chain(other.lines) {
            lines.entry(location).and_modify(|known| known.merge(&spread)).or_insert(spread);
        }
        self.lines = lines.into_iter().map(|(location, spread)| Line { location, spread }).collect();
        self.lines.sort_by_key(|line| Reverse(line.spread.sum));
    }
}
