//! Follows the CUDA driver's launches, copies and allocations.

pub fn start() {}
