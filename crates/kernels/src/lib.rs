//! Stops and steps the kernels on a rank's GPUs, through the driver's CUDA Debugger API.
//!
//! The API serves one program in a process, and some of its calls block. So each rank gets a
//! [helper](helper::main) that does all the work, and the engine holds a [`Link`] to it. If the link
//! ends without detaching, the helper lifts its traps, lets the GPUs run, and stays until the rank ends.

mod alarm;
mod answer;
mod breakpoints;
mod connection;
mod debugger;
mod driver;
mod fault;
mod foresight;
mod gpus;
pub mod helper;
mod link;
mod lists;
mod memory;
mod messages;
mod places;
mod step;
mod thread;
mod view;

pub use foresight::{Foresight, Meaning};
pub use link::{HELPER_COMMAND, Link, driver_in};
pub use messages::{Notice, Order};
