//! Values by rank, with equal ones stored once.

use std::collections::BTreeMap;

use rankscope_model::{Rank, RankSet};
use serde::{Deserialize, Serialize};

/// Merging is associative and commutative.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<(RankSet, T)>", from = "Vec<(RankSet, T)>")]
pub struct Merged<T: Ord + Clone> {
    groups: BTreeMap<T, RankSet>,
}

impl<T: Ord + Clone> Default for Merged<T> {
    fn default() -> Self {
        Self { groups: BTreeMap::new() }
    }
}

impl<T: Ord + Clone> Merged<T> {
    pub fn add(&mut self, ranks: impl Into<RankSet>, value: T) {
        let ranks = ranks.into();
        if !ranks.is_empty() {
            self.groups.entry(value).or_default().add(&ranks);
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.groups.into_iter().for_each(|(value, ranks)| self.add(ranks, value));
    }

    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    pub fn ranks(&self) -> RankSet {
        self.groups.values().collect()
    }

    pub fn of(&self, rank: Rank) -> Option<&T> {
        self.groups.iter().find(|(_, ranks)| ranks.contains(rank)).map(|(value, _)| value)
    }

    /// In the order of their lowest ranks.
    pub fn groups(&self) -> Vec<(&RankSet, &T)> {
        let mut groups: Vec<_> = self.groups.iter().map(|(value, ranks)| (ranks, value)).collect();
        groups.sort_by_key(|(ranks, _)| ranks.first());
        groups
    }

    /// Groups whose new values are equal become one; those without a new value are left out.
    pub fn filter_map<U: Ord + Clone>(&self, change: impl Fn(&T) -> Option<U>) -> Merged<U> {
        self.groups.iter().filter_map(|(value, ranks)| Some((ranks.clone(), change(value)?))).collect()
    }
}

impl<T: Ord + Clone, R: Into<RankSet>> FromIterator<(R, T)> for Merged<T> {
    fn from_iter<I: IntoIterator<Item = (R, T)>>(pairs: I) -> Self {
        let mut merged = Self::default();
        pairs.into_iter().for_each(|(ranks, value)| merged.add(ranks, value));
        merged
    }
}

impl<T: Ord + Clone> From<Vec<(RankSet, T)>> for Merged<T> {
    fn from(pairs: Vec<(RankSet, T)>) -> Self {
        pairs.into_iter().collect()
    }
}

impl<T: Ord + Clone> From<Merged<T>> for Vec<(RankSet, T)> {
    fn from(merged: Merged<T>) -> Self {
        let mut pairs: Self = merged.groups.into_iter().map(|(value, ranks)| (ranks, value)).collect();
        pairs.sort_by_key(|(ranks, _)| ranks.first());
        pairs
    }
}
