//! Weaves a script's frames in among the interpreter's.

use rankscope_inspect::Target;
use rankscope_inspect::stack::Entry;
use rankscope_model::end::End;
use rankscope_model::report::Excerpt;

use crate::{Observer, Subject, Thread};

pub fn weave(_: &Target, _: &mut Thread) {}

pub fn excerpt(_: &Observer, _: &Entry) -> Option<Excerpt> {
    None
}

/// Returns whether the user's innermost frame is a script's.
pub fn read_values(_: &Observer, _: Subject, _: &Thread, _: &mut End) -> bool {
    false
}

/// The exception that has just ended the script, if the interpreter is reporting one.
pub fn uncaught_exception(_: &Observer, _: Subject, _: &Thread) -> Option<End> {
    None
}
