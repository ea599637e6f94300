//! The verdict as it is stored. Fields may be added; none may be renamed or removed.

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, Location, is_default};
use crate::glimpse::Glimpse;
use crate::memory::Growth;
use crate::rank::RankSet;
use crate::stacks::Stack;

pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub format: u32,
    /// The first is the root cause.
    pub findings: Vec<Finding>,
    pub stacks: Vec<Stack>,
    pub missing: Vec<Missing>,
    /// Who waits for whom in MPI, and the message queues.
    #[serde(skip_serializing_if = "is_default")]
    pub mpi: crate::waits::Waits,
    pub notes: Vec<String>,
    /// Those of the notes that are told even if the job is healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub urgent_notes: Vec<String>,
    pub job: Job,
    /// In the report of a look into a running job.
    #[serde(skip_serializing_if = "is_default")]
    pub glimpse: Option<Glimpse>,
    /// Under `--profile`: one for each thing that the tool measures.
    #[serde(skip_serializing_if = "is_default")]
    pub profiles: Vec<crate::profile::Profile>,
    #[serde(skip_serializing_if = "is_default")]
    pub heap: crate::heap::Profile,
    /// Memory over time, on a node where a rank was killed or in the report of a running job.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_usage: Vec<crate::memory::Usage>,
    /// The lines around the places in the user's code.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<Passage>,
    /// What `--trace-at`, `--break-at` and snapshots have logged.
    #[serde(skip_serializing_if = "is_default")]
    pub trace: crate::trace::Trace,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub command: Vec<String>,
    pub host: String,
    /// The ranks on each node, for a job that has several.
    #[serde(skip_serializing_if = "is_default")]
    pub hosts: std::collections::BTreeMap<String, RankSet>,
    pub size: u32,
    /// Seconds since 1970.
    pub started: u64,
    /// The job's age when this report was written.
    pub elapsed_ms: u64,
    /// False in a report that was written while the job ran, and that nothing replaced.
    pub finished: bool,
    /// The launcher's own exit status; 128 + N where signal N ended it.
    pub status: Option<i32>,
    /// In the report of a running job: the memory of the largest rank and of the others.
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Vec<Growth>,
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler: Option<Scheduler>,
    /// The environment modules that were loaded, in their order.
    #[serde(skip_serializing_if = "is_default")]
    pub modules: Vec<String>,
    /// In a report with findings: those that built the user's code in the stacks.
    #[serde(skip_serializing_if = "is_default")]
    pub compilers: Vec<String>,
}

/// How the scheduler knows the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scheduler {
    pub name: String,
    pub id: String,
    /// The id of the job array, and this job's index in it.
    #[serde(skip_serializing_if = "is_default")]
    pub array: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub index: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Missing {
    pub ranks: RankSet,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub kind: Kind,
    pub ranks: RankSet,
    pub summary: String,
    pub confidence: Confidence,
    /// The value of `--check`, or the sanitizer, that found it.
    #[serde(skip_serializing_if = "is_default")]
    pub check: Option<String>,
    pub evidence: Vec<String>,
    pub advice: Vec<String>,
    /// The innermost place in the user's own code.
    pub location: Option<Location>,
    pub related: Vec<Related>,
    pub variables: Vec<Variable>,
    /// The stack that `location` is taken from.
    pub frames: Vec<Frame>,
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<Excerpt>,
    #[serde(skip_serializing_if = "is_default")]
    pub gpu: Option<crate::gpu::Details>,
    #[serde(skip_serializing_if = "is_default")]
    pub stacks: Vec<OtherStack>,
    /// A sanitizer's own report.
    #[serde(skip_serializing_if = "is_default")]
    pub original: Option<String>,
    /// In a deadlock: ranks of which each waits for the next, and the last for the first.
    #[serde(skip_serializing_if = "is_default")]
    pub cycle: Vec<crate::Rank>,
    /// In a deadlock or hang: the threads outside MPI that have a part in it.
    #[serde(skip_serializing_if = "is_default")]
    pub threads: Vec<crate::waits::ThreadWait>,
    /// The variables that other ranks have too, with what each rank has.
    #[serde(skip_serializing_if = "is_default")]
    pub compared: Vec<crate::glimpse::Printed>,
    #[serde(skip_serializing_if = "is_default")]
    pub memory: Vec<Growth>,
}

/// A stack that has a part in a finding, such as that of a block's allocation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OtherStack {
    pub role: String,
    pub frames: Vec<Frame>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Segfault,
    StackOverflow,
    BusError,
    IllegalInstruction,
    Arithmetic,
    Abort,
    Exception,
    RuntimeError,
    #[default]
    Exit,
    MpiAbort,
    MpiError,
    OutOfMemory,
    Killed,
    TimeLimit,
    LaunchFailure,
    Deadlock,
    Hang,
    MpiMismatch,
    MpiMisuse,
    GpuFault,
    GpuAssert,
    GpuHang,
    DataRace,
    Uninitialized,
    HeapOverflow,
    UseAfterFree,
    InvalidFree,
    Leak,
}

/// How sure the summary is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confidence {
    #[default]
    Proven,
    Likely,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Related {
    pub role: String,
    pub location: Location,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Variable {
    pub name: String,
    pub value: String,
    /// Shown beside the value, such as what the other ranks have.
    #[serde(skip_serializing_if = "is_default")]
    pub note: Option<String>,
}

/// Source lines around a finding's location, kept so that a report can be read elsewhere.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Excerpt {
    pub first_line: u32,
    pub lines: Vec<String>,
    /// Why the lines are missing, or may not be the ones that were compiled.
    pub warning: Option<String>,
}

impl Excerpt {
    pub fn line(&self, number: u32) -> Option<&str> {
        self.lines.get(number.checked_sub(self.first_line)? as usize).map(String::as_str)
    }
}

/// Consecutive lines of a source file, which are known to be the ones that were compiled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Passage {
    pub file: String,
    pub first_line: u32,
    pub lines: Vec<String>,
}
