//! Ranks, and sets of them whose size grows with the number of gaps, not of ranks.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A position in `MPI_COMM_WORLD`. A program without MPI is rank 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rank(pub u32);

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Written as `0-10,12-15`. Invariant: the spans are sorted, and neither overlap nor touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RankSet {
    spans: Vec<(u32, u32)>,
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a set of ranks; write one like 0-3,7")]
pub struct BadRankSet(String);

impl RankSet {
    /// Ranks 0 to `count - 1`.
    pub fn below(count: u32) -> Self {
        Self { spans: count.checked_sub(1).map(|last| (0, last)).into_iter().collect() }
    }

    fn from_spans(mut unsorted: Vec<(u32, u32)>) -> Self {
        unsorted.sort();
        let mut spans: Vec<(u32, u32)> = Vec::with_capacity(unsorted.len());
        for (first, last) in unsorted {
            match spans.last_mut() {
                Some(previous) if first <= previous.1.saturating_add(1) => previous.1 = previous.1.max(last),
                _ => spans.push((first, last)),
            }
        }
        Self { spans }
    }

    pub fn add(&mut self, other: &RankSet) {
        self.spans.extend(&other.spans);
        *self = Self::from_spans(std::mem::take(&mut self.spans));
    }

    pub fn without(&self, other: &RankSet) -> RankSet {
        let mut spans = Vec::new();
        for &(first, last) in &self.spans {
            let mut next = u64::from(first);
            let start = other.spans.partition_point(|hole| hole.1 < first);
            for &(from, to) in other.spans[start..].iter().take_while(|hole| hole.0 <= last) {
                if next < from.into() {
                    spans.push((next as u32, from - 1));
                }
                next = u64::from(to) + 1;
            }
            if next <= last.into() {
                spans.push((next as u32, last));
            }
        }
        Self { spans }
    }

    /// The ranks that are in both.
    pub fn among(&self, other: &RankSet) -> RankSet {
        self.without(&self.without(other))
    }

    pub fn is_within(&self, other: &RankSet) -> bool {
        self.without(other).is_empty()
    }

    pub fn intersects(&self, other: &RankSet) -> bool {
        self.without(other) != *self
    }

    pub fn contains(&self, rank: Rank) -> bool {
        let index = self.spans.partition_point(|span| span.1 < rank.0);
        self.spans.get(index).is_some_and(|span| span.0 <= rank.0)
    }

    pub fn len(&self) -> u64 {
        self.spans.iter().map(|(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn first(&self) -> Option<Rank> {
        self.spans.first().map(|span| Rank(span.0))
    }

    pub fn iter(&self) -> impl Iterator<Item = Rank> + '_ {
        self.spans.iter().flat_map(|&(first, last)| (first..=last).map(Rank))
    }

    /// "rank 3" or "ranks 0-2,5", cut short where the whole set would not fit in a sentence.
    pub fn phrase(&self) -> String {
        const SHOWN: usize = 8;
        match self.len() {
            1 => format!("rank {self}"),
            _ if self.spans.len() <= SHOWN => format!("ranks {self}"),
            count => format!("ranks {},... ({count} in all)", Self { spans: self.spans[..SHOWN].to_vec() }),
        }
    }

    /// Picks the word that agrees with the number of ranks.
    pub fn agree<'a>(&self, one: &'a str, several: &'a str) -> &'a str {
        if self.len() == 1 { one } else { several }
    }
}

impl From<Rank> for RankSet {
    fn from(rank: Rank) -> Self {
        Self { spans: vec![(rank.0, rank.0)] }
    }
}

impl FromIterator<Rank> for RankSet {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        Self::from_spans(ranks.into_iter().map(|rank| (rank.0, rank.0)).collect())
    }
}

impl<'a> FromIterator<&'a RankSet> for RankSet {
    fn from_iter<I: IntoIterator<Item = &'a RankSet>>(sets: I) -> Self {
        Self::from_spans(sets.into_iter().flat_map(|set| set.spans.iter().copied()).collect())
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, (first, last)) in self.spans.iter().enumerate() {
            write!(f, "{}{first}", if index == 0 { "" } else { "," })?;
            if first != last {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl FromStr for RankSet {
    type Err = BadRankSet;

    fn from_str(text: &str) -> Result<Self, BadRankSet> {
        let span = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some((first, last))
        };
        let spans: Option<_> = text.split(',').filter(|part| !part.is_empty()).map(span).collect();
        spans.map(Self::from_spans).ok_or_else(|| BadRankSet(text.to_owned()))
    }
}

impl From<RankSet> for String {
    fn from(set: RankSet) -> String {
        set.to_string()
    }
}

impl TryFrom<String> for RankSet {
    type Error = BadRankSet;

    fn try_from(text: String) -> Result<Self, BadRankSet> {
        text.parse()
    }
}
