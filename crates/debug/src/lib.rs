//! What the debugger's views, its session and its nodes say to each other. No I/O.
//!
//! A view sends a [`Request`] for some ranks to a [`Job`], and gets their answers merged by value.
//! No request waits for a rank to run: what happens later comes as an [`Event`].

mod breakpoint;
mod event;
mod gpu;
mod merged;
mod query;
mod reply;
mod request;

use std::time::Duration;

pub use breakpoint::*;
pub use event::*;
pub use gpu::*;
pub use merged::Merged;
pub use query::*;
use rankscope_model::Report;
pub use reply::*;
pub use request::*;

pub type Answer = Result<Reply, Refusal>;

/// A job under the debugger: launched, attached to or dead, on one node or on many.
pub trait Job {
    /// The number of ranks.
    fn size(&self) -> u32;

    /// Every rank that was asked is in the result once; one that did not answer in time, with a refusal.
    fn ask(&mut self, request: Request) -> Merged<Answer>;

    /// Waits no longer than `patience`.
    fn next_event(&mut self, patience: Duration) -> Option<Event>;

    /// Message queues, who waits for whom, and the verdict if there is one. Ranks may be running.
    fn explain(&mut self) -> Report;

    /// Starts a launched job anew. Breakpoints have to be set again.
    fn restart(&mut self) -> Result<(), Refusal>;
}
