//! GPU instructions: their listing, their meaning, and what they did in a lane that has run on since.
//!
//! [`Disassembler`] has NVIDIA's `nvdisasm` list one function. Everything else is pure, and knows nothing
//! of dumps: a stopped thread is a [`Lane`]. A value is proven from the code and the lane's state, or is unknown.

mod blame;
mod cubin;
mod effect;
pub mod exception;
mod explain;
mod flow;
mod instruction;
mod listing;
mod nvdisasm;
mod operand;
mod register;
mod replay;
mod roles;

pub use blame::{Blame, Culprit, Flaw, Scene, Unknown};
pub use effect::{Access, Direction, Effect, Space};
pub use explain::Meaning;
pub use instruction::Instruction;
pub use listing::Listing;
pub use nvdisasm::{Disassembler, ListingError, is_program, toolkit_programs};
pub use register::Register;
pub use replay::{Base, Execution, Lane, Replay};
