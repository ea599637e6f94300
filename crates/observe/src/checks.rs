//! What `--check mpi` needs to know of a program.

use rankscope_inspect::Target;
use rankscope_python::{FrameChain, Interpreter, find_runtime};
pub use rankscope_values::extent::{FrameRegisters, global_around, is_array_temporary, local_around};

/// How a thread can tell for itself where it is in a script.
pub fn frame_chain(target: &Target) -> Option<FrameChain> {
    Interpreter::new(target, find_runtime(target)?).ok()?.frame_chain()
}
