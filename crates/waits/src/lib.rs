//! The wait-for graph over a job's ranks and threads. No I/O.
//!
//! A thread is *stuck* only if no order of events lets it go on. Whatever is not known counts as able
//! to go on: a rank that was not read, a count that may be wrong, a thread that was not understood.
//! The ranks of one collective share their nodes, so the work grows with the ranks and their messages.
//!
//! An [`Analysis`] needs all records in one place. For a job too large for that there is an [`Outline`].

mod analysis;
mod blame;
mod clues;
mod collectives;
mod epochs;
mod graph;
mod members;
mod mishap;
mod needs;
mod outline;
mod places;
mod shown;
mod summary;
mod traffic;
mod unmatched;

use std::collections::BTreeMap;

pub use analysis::{Analysis, Stuck};
pub use blame::Blame;
pub use outline::{Digest, Outline, Proof, Reading, doubts};
pub use places::with_places;
use rankscope_model::Rank;
use rankscope_model::activity::Activity;
use rankscope_mpi::RankRecord;
pub use shown::Shown;

/// What has been seen of one rank.
#[derive(Clone, Default)]
pub struct View {
    pub record: Option<RankRecord>,
    /// Empty where they have not been looked at: then only those in the record are taken to exist.
    pub threads: Vec<Activity>,
}

#[derive(Clone, Default)]
pub struct Job {
    pub size: u32,
    pub ranks: BTreeMap<Rank, View>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rigour {
    Proof,
    /// For a job that has stood still: threads that poll, or that only a signal could wake, count as waiting.
    Suspicion,
}

impl Job {
    /// A record is ignored if it speaks of another world than the launcher's.
    fn record(&self, rank: Rank) -> Option<&RankRecord> {
        self.ranks
            .get(&rank)?
            .record
            .as_ref()
            .filter(|record| record.rank == rank && record.size == self.size)
    }

    fn records(&self) -> impl Iterator<Item = &RankRecord> + Clone {
        self.ranks.keys().filter_map(|&rank| self.record(rank))
    }
}
