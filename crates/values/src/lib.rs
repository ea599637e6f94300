//! Variables and expressions of C, C++ and Fortran, from DWARF and a [`Target`](rankscope_inspect::Target).
//!
//! It never runs the program's code, so a core does as well as a live process. Start from a [`Scope`].
//! A value that cannot be had is [`Absent`] for a reason, and spoils only itself. Debug info and
//! memory are untrusted: every walk has a bound.

mod array;
mod assigned;
mod containers;
pub mod debugging;
mod device;
mod dynamic;
pub mod exception;
mod expression;
pub mod extent;
mod format;
mod functions;
mod gist;
mod globals;
mod kept;
mod letters;
mod location;
mod lookup;
mod naming;
mod number;
mod object;
mod record;
mod scope;
mod spelling;
pub mod statement;
mod summary;
mod symbols;
mod types;
mod value;

pub use device::{DeviceThread, NOT_LIVE};
pub use number::Number;
pub use scope::{Effort, Scope};
pub use value::{Absent, Value};

type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;
type Result<T> = std::result::Result<T, Absent>;
