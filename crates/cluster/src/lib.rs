//! The agent that watches a node's ranks, and how a job is started under it.
//!
//! It observes and does not diagnose: what it sees goes to a [`Reporter`].

mod agent;
pub mod debugging;
pub mod environment;
mod launch;
pub mod probe_file;
pub mod sanitizer;
mod socket;
pub mod valgrind;
mod venue;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use agent::checkers::CheckerOptions;
pub use agent::gpu::GpuOptions;
pub use agent::heap_check::HeapOptions;
pub use launch::{LaunchError, is_inside_launcher, run};
use rankscope_model::Observation;
use rankscope_model::memory::NodeMemory;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub command: Vec<OsString>,
    pub trap_fp: bool,
    pub check_mpi: bool,
    /// Under `--check memory`.
    pub heap: Option<HeapOptions>,
    /// A report is written even if nothing is found.
    pub has_outputs: bool,
    /// After so long without progress, the job is ended.
    pub hang_after: Option<Duration>,
    /// Otherwise, after so long, that is said once.
    pub notice_after: Duration,
    pub gpu: GpuOptions,
    pub checkers: CheckerOptions,
    pub prints: Vec<String>,
    pub my_code: Vec<PathBuf>,
    pub debug_folders: Vec<PathBuf>,
    /// The folder for cores.
    pub save_cores: Option<PathBuf>,
    pub tracepoints: Vec<debugging::Tracepoint>,
    pub snapshot_interval: Option<Duration>,
    pub debugging: Option<debugging::Debugging>,
    /// In place of a command: this node's ranks of a job that is running, and its size.
    pub running: Option<(std::collections::BTreeMap<rankscope_model::Rank, rankscope_control::Pid>, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Occasion {
    /// Nothing is wrong, but everything may be killed at any moment.
    Routine,
    /// The job has been asked to stop. It may yet end well.
    StopRequested,
    Failure,
    Finished,
}

pub struct JobState {
    pub occasion: Occasion,
    /// One for each time that the job ran a launcher, in their order.
    pub launches: Vec<Observation>,
    pub memory: NodeMemory,
    pub elapsed_ms: u64,
    /// The launcher's status, as a shell would give it.
    pub status: Option<i32>,
    /// False on a node that leaves the files that were asked for to another.
    pub leads: bool,
}

/// Runs in the agent's process.
pub trait Reporter {
    /// Returns whether the job has failed.
    fn report(&mut self, state: JobState) -> bool;

    /// Whether the last report has a finding of a check's.
    fn has_check_found(&self) -> bool {
        false
    }

    /// Trouble is ahead.
    fn warn(&mut self, warning: &str);

    /// The job has long stood still, and is left to run.
    fn notice(&mut self, seen: &Observation);

    fn snapshot(&mut self, _: &rankscope_model::trace::Snapshot) {}

    /// Something that the user should know, in a sentence.
    fn say(&mut self, _: &str) {}
}

/// Whether this process was started only to be the outer form's agent on another node.
pub fn is_guest() -> bool {
    std::env::var_os(venue::GUEST_VARIABLE).is_some()
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
