//! What `rankscope stacks` adds to a report.

use serde::{Deserialize, Serialize};

use crate::frame::{Location, is_default};
use crate::rank::RankSet;
use crate::report::{Excerpt, Report};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Glimpse {
    /// The process that started the ranks. A plain program has none.
    pub launcher: Option<i32>,
    pub processes: Vec<Process>,
    /// For each of the report's stacks, the number of threads that have it, over all ranks.
    pub threads: Vec<u32>,
    /// The answers to `--print`.
    pub values: Vec<Printed>,
    pub sources: Vec<Source>,
    /// What the records of MPI calls show that may be why ranks wait.
    #[serde(skip_serializing_if = "is_default")]
    pub clues: Vec<String>,
    /// The ranks of which a thread was stopped for the look. The others were read as they ran.
    pub held: RankSet,
    /// By our own clock.
    pub longest_hold_us: u64,
    /// Other launches that the same script is running.
    #[serde(skip_serializing_if = "is_default")]
    pub further: Vec<Report>,
}

/// One rank's process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub rank: u32,
    pub pid: i32,
    pub program: String,
    /// Of its main thread.
    pub state: State,
    pub threads: u32,
    pub resident_bytes: u64,
    pub peak_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub swapped_bytes: u64,
    /// What its threads are blocked on, for the ranks that stand out.
    #[serde(skip_serializing_if = "is_default")]
    pub doing: Vec<Doing>,
    /// Under `--watch`: for how long every look has found its main thread at this place.
    #[serde(skip_serializing_if = "is_default")]
    pub unmoved_ms: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Running,
    Sleeping,
    Uninterruptible,
    /// By a signal.
    Stopped,
    /// Stopped by a debugger.
    Traced,
    #[default]
    Ended,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Doing {
    pub thread: i32,
    /// Follows "rank 7" or "thread 12".
    pub predicate: String,
    /// The thread's innermost place in the user's code.
    pub location: Option<Location>,
}

/// An expression's values, the rarest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Printed {
    pub name: String,
    pub values: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Value {
    pub ranks: RankSet,
    pub value: String,
    #[serde(skip_serializing_if = "is_default")]
    pub note: Option<String>,
}

/// The lines around a place where ranks are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    pub file: String,
    pub line: u32,
    pub excerpt: Excerpt,
}
