//! Tells the agent what `--check mpi` needs.

use core::ffi::c_int;

use super::invocation::Invocation;

/// `MPI_Init` has just returned, and calls are recorded from now on.
pub fn start() {}

#[inline(always)]
pub fn is_on() -> bool {
    false
}

/// `run` makes the call and records it.
pub fn around(call: &mut Invocation, run: &mut dyn FnMut(&mut Invocation) -> c_int) -> c_int {
    run(call)
}
