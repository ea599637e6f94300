//! The words that every other crate shares: ranks, stacks, observations and findings. No I/O.
//!
//! An [`Observation`] holds facts and a [`Report`] holds conclusions. Observations merge
//! associatively and commutatively, so the order in which ranks answer never changes a verdict.

pub mod activity;
mod assignee;
pub mod checker;
pub mod end;
pub mod fault;
pub mod frame;
pub mod glimpse;
pub mod gpu;
pub mod gpu_host;
pub mod heap;
pub mod heap_check;
pub mod memory;
pub mod misuse;
pub mod observation;
pub mod profile;
pub mod rank;
pub mod report;
pub mod sanitizer;
pub mod signal;
pub mod stacks;
pub mod surroundings;
pub mod trace;
pub mod units;
pub mod values;
pub mod waits;
mod word;

pub use frame::{Frame, Location, Owner};
pub use observation::Observation;
pub use rank::{Rank, RankSet};
pub use report::{Confidence, Finding, Kind, Report};
pub use signal::Signal;
