//! Finds the ranks of a running job on this node, and looks at them.
//!
//! The job was not started for us and must not notice: a thread is read as it runs or sleeps, and is
//! stopped only if that leaves something unknown and the stop cannot disturb it.

mod doing;
mod error;
mod launch;
mod reading;
mod session;
mod snapshot;
mod summary;
mod tree;
mod waits;

pub use error::Error;
pub use session::Session;
