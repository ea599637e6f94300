//! Reads CPython's frames and values from a target's memory, so that cores work like live processes.
//!
//! It needs no debug info, only the interpreter's exported symbols. It never runs code in the target,
//! so what a property or `__getitem__` would compute is reported as unknown. The memory is untrusted:
//! every walk and allocation has a bound.

mod array;
mod attribute;
mod chain;
mod code;
pub mod debugging;
mod dict;
mod exception;
mod expression;
mod frame;
mod gist;
mod interpreter;
mod layout;
mod number;
mod object;
mod render;
mod statement;
mod threads;
mod value;

pub use chain::FrameChain;
pub use exception::Exception;
pub use frame::ScriptFrame;
pub use gist::gist;
pub use interpreter::{Interpreter, Unreadable, find_runtime};
pub use statement::{all_variables, data_names, knows_names, printed, statement_variables, variables_named};
pub use threads::ScriptLock;
