//! Follows the CUDA driver's launches, copies and allocations, and arranges for a dump on a fault.
//!
//! CUPTI would turn dumps off, so we stand in front of the driver's functions instead, however they
//! are found: by the linker, by `dlsym` or by `cuGetProcAddress`. Nothing here runs before the
//! program calls one of them.

mod calls;
mod contexts;
mod driver;
mod dumps;
mod environment;
mod exit;
mod functions;
mod journal;
mod launches;
mod lookup;
mod memory;
mod site;
mod variables;

pub use exit::{after_hold, before_end, before_quick_exit};
