//! Finds the ranks of a running job and looks at them: on this node, or through Slurm on many.
//!
//! The job was not started for us and must not notice: a thread is read as it runs or sleeps, and is
//! stopped only if that leaves something unknown and the stop cannot disturb it.

mod doing;
mod error;
mod heap;
mod launch;
mod merge;
mod reading;
mod session;
pub mod slurm;
mod snapshot;
mod summary;
mod tree;
mod waits;

pub use error::Error;
pub use launch::{Launch, ranks_around};
pub use session::{LocalJob, Session, local_jobs};
