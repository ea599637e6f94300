//! What the agents of a launch ask and tell each other. Moments are on the root's wall clock.

use std::collections::BTreeMap;
use std::time::Duration;

use rankscope_model::activity::Activity;
use rankscope_model::end::End;
use rankscope_model::waits::{Clue, Standstill};
use rankscope_model::{Location, Observation, Rank, RankSet};
use rankscope_tree::Protocol;
use rankscope_waits::{Digest, Proof, Shown};
use serde::{Deserialize, Serialize};

use super::readers::{Trace, Unread};
use crate::Occasion;
use crate::agent::checks::across::Events;

/// Only the earliest can be a cause.
const MOST_KILLS: usize = 256;

#[derive(Clone, Debug)]
pub struct Agents;

#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    /// The nodes that have any of these ranks read debug info.
    pub readers: RankSet,
    pub question: Question,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// Whether anything moves; and what has been seen so far, if that is wanted.
    Progress {
        with_part: bool,
    },
    /// Look at all ranks, and hold those that fail until `Release`.
    Survey {
        trouble: Trouble,
        with_records: bool,
    },
    Records(Depth),
    /// Instead of records that are too many.
    Digest(Depth),
    /// The records of these of the ranks in the last digest.
    Focus(RankSet),
    /// Whether these threads, each with its bytes in doubt, have had their chance to leave MPI.
    Confirm(Vec<(Rank, i32, u64)>),
    /// The same, for all threads of these ranks.
    ConfirmRanks(Proof),
    /// The exact stacks of these ranks, and whether they are still as their records showed them.
    Stacks {
        ranks: RankSet,
        /// The stacks stay where they are, and go into a new digest.
        as_digest: Option<Depth>,
    },
    Locate(Vec<(Rank, Vec<u64>)>),
    Pronounce(Box<Verdict>),
    /// All stacks of a job that goes on.
    Snapshot,
    Release,
    Terminate,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Depth {
    /// Only the ranks that have been at rest.
    Blocked,
    /// All, with only their calls.
    Calls,
    /// All, with what their threads wait for.
    Threads,
    /// The same of a launch that is to be ended, whose threads may be stopped for that.
    Ending,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Trouble {
    /// For which to report it, if that is due yet.
    pub occasion: Option<Occasion>,
    /// A rank has failed, so that whatever follows is fallout.
    pub is_known: bool,
    /// Its values are compared with the other ranks'.
    pub failure: Option<Box<End>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub standstill: Standstill,
    pub threads: Vec<(Rank, i32)>,
    pub accomplices: Vec<(Rank, i32)>,
    /// The threads of the ranks in those two lists.
    pub activities: Vec<(Rank, Vec<Activity>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Notice {
    Ranks {
        watched: RankSet,
        size: u32,
    },
    Trouble(Trouble),
    /// For `--check mpi`.
    Events(Events),
    /// A check has found something, and the ranks go on.
    Finding,
    /// With the records of its ranks, for which others may still wait.
    Finished(Box<Part>, Vec<Shown>, Digest),
}

/// What some nodes have seen.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    pub seen: Observation,
    pub unread: Unread,
    /// Deaths by another's signal stay apart, until it is known which the launcher has caused.
    pub kills: Vec<End>,
    /// Of `seen.waits`, which does not carry them.
    pub clues: Vec<Clue>,
    pub had_casualty: bool,
    pub stop_took_effect: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// `None` where no rank is left.
    pub quiet: Option<Duration>,
    pub is_starting: bool,
    /// Some rank is neither in a long call nor waiting for a thread.
    pub is_moving: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    pub part: Part,
    pub progress: Progress,
    pub views: Vec<Shown>,
    pub failed_threads: BTreeMap<Rank, i32>,
    /// Of those of `views` that are from frugal nodes.
    pub unread_programs: BTreeMap<Rank, String>,
    pub digest: Digest,
    pub is_refuted: bool,
    pub places: Vec<((Rank, Vec<u64>), Location)>,
    pub unread_places: Vec<((Rank, Vec<u64>), Trace)>,
}

/// As `Observation::merge`, for a standstill of which each node has examined its own ranks.
pub fn merge_seen(seen: &mut Observation, mut other: Observation) {
    if let Some((ours, theirs)) = seen.standstill.as_mut().zip(other.standstill.as_mut())
        && ours.blamed == theirs.blamed
    {
        ours.scene = ours.scene.take().or(theirs.scene.take());
        theirs.activities.retain(|it| !ours.activities.contains(it));
        ours.activities.append(&mut theirs.activities);
        let blamed = &ours.blamed;
        ours.activities.sort_by_key(|(ranks, _)| (!ranks.intersects(blamed), ranks.len(), ranks.first()));
    }
    seen.merge(other);
}

impl Part {
    pub fn merge(&mut self, other: Part) {
        merge_seen(&mut self.seen, other.seen);
        self.unread.merge(other.unread);
        self.kills.extend(other.kills);
        self.kills.sort_by_key(|end| (end.at, end.ranks.first()));
        self.kills.truncate(MOST_KILLS);
        if self.clues.is_empty() {
            self.clues = other.clues;
        }
        self.had_casualty |= other.had_casualty;
        self.stop_took_effect |= other.stop_took_effect;
    }

    pub fn shifted(mut self, microseconds: i64) -> Self {
        self.seen.shift(microseconds);
        self.kills.iter_mut().for_each(|end| end.at.0 = end.at.0.saturating_add_signed(microseconds));
        self
    }
}

impl Progress {
    pub fn merge(&mut self, other: Progress) {
        self.quiet = self.quiet.into_iter().chain(other.quiet).min();
        self.is_starting |= other.is_starting;
        self.is_moving |= other.is_moving;
    }
}

impl Protocol for Agents {
    const VERSION: &'static str = concat!("rankscope ", env!("CARGO_PKG_VERSION"));
    type Question = Request;
    type Answer = Answer;
    type Notice = Notice;

    fn merge(answer: &mut Answer, other: Answer) {
        answer.part.merge(other.part);
        answer.progress.merge(other.progress);
        answer.views.extend(other.views);
        answer.failed_threads.extend(other.failed_threads);
        answer.unread_programs.extend(other.unread_programs);
        answer.digest.merge(other.digest);
        answer.unread_places.extend(other.unread_places);
        answer.is_refuted |= other.is_refuted;
        answer.places.extend(other.places);
    }
}
