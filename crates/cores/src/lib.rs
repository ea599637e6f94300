//! Core files of Linux: reads those of the kernel and of `gcore`, observes a job through them,
//! and writes small ones.
//!
//! A core is untrusted and often cut short. It may be many gigabytes, and there may be thousands, so
//! only its notes are read whole, and only a bounded number are open at a time.

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
mod arch;
mod dead_job;
mod ending;
mod exception;
mod files;
mod format;
mod gpu;
mod job;
mod ranks;
mod read;
mod remarks;
mod signal_frame;
mod write;

pub use dead_job::DeadJob;
pub use job::{JobError, observe};
pub use read::{Core, CoreError};
pub use write::{Snapshot, save};
