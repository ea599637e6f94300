//! The job's use of memory, as known just before a rank was killed.

use serde::{Deserialize, Serialize};

use crate::frame::Frame;
use crate::rank::{Rank, RankSet};
use crate::report::Excerpt;

/// The private resident bytes at some milliseconds after the job's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub ms: u64,
    pub bytes: u64,
}

/// The memory of one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeMemory {
    pub host: String,
    pub ranks: Vec<RankMemory>,
    pub limits: Vec<Limit>,
    /// How many processes the kernel killed for memory at that time, in the job's cgroup.
    pub cgroup_oom_kills: Option<u64>,
    /// The same for the whole node, whose other jobs count too.
    pub node_oom_kills: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankMemory {
    pub rank: Rank,
    pub history: Vec<Sample>,
    /// Estimated from sampled allocations, the largest first. Only some ranks have it.
    pub holders: Vec<Holder>,
}

impl RankMemory {
    pub fn last(&self) -> Sample {
        self.history.last().copied().unwrap_or_default()
    }
}

/// A place whose allocations have not been freed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub bytes: u64,
    pub frames: Vec<Frame>,
    pub source: Option<Excerpt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub source: LimitSource,
    pub bytes: u64,
    /// What counted against it at the last sample.
    pub used: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum LimitSource {
    /// The file that states it.
    Cgroup(String),
    /// The variable that states it.
    Scheduler(String),
    Node,
}

/// One line of a chart of memory over time. For several ranks it is their median.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Growth {
    pub ranks: RankSet,
    pub samples: Vec<Sample>,
}

/// A chart of one node's memory over time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub host: String,
    /// The largest ranks, and then all others together.
    pub lines: Vec<Growth>,
    /// The sum over the node's ranks, which is what the limit is for.
    pub total: Vec<Sample>,
    pub limit: Option<u64>,
    /// The file or variable that states the limit, unless that is the node's memory.
    pub limit_from: Option<String>,
}
