//! What only a debugger does with values. Nothing here changes the process: an assignment or a call is a
//! plan, which the caller carries out.

mod assign;
mod call;
mod convention;
mod elements;
mod functions;
mod keeping;
mod memory;
mod parts;
mod prepared;
mod type_names;
mod visible;

pub use assign::{Assignment, Write};
pub use call::CallPlan;
pub use elements::{Elements, Statistics};
pub use parts::Part;
pub use prepared::Prepared;

pub use crate::kept::Kept;
pub use crate::letters::symbolic;
pub use crate::spelling::nearest;
