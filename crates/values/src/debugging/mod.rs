//! What only a debugger does with values. Nothing here changes the process: an assignment or a call is a
//! plan, which the caller carries out.

mod assign;
mod call;
mod convention;
mod elements;
mod formats;
mod functions;
mod kept;
mod parts;
mod prepared;
mod type_names;
mod visible;

pub use assign::{Assignment, Write};
pub use call::CallPlan;
pub use elements::{Elements, Statistics};
pub(crate) use formats::in_format;
pub use formats::symbolic;
pub use kept::Kept;
pub use parts::Part;
pub(crate) use prepared::Bound;
pub use prepared::Prepared;
pub use visible::nearest;
