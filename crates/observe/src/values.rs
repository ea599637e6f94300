//! Chooses and reads the values that a verdict shows.

use rankscope_model::end::End;
use rankscope_model::values::Comparisons;

use crate::{Observer, Subject, Thread};

pub fn read_at_end(_: &Observer, _: Subject, _: &Thread, _: &mut End) {}

pub fn compare(_: &Observer, _: Subject, _: &[Thread], _: &End, _: &mut Comparisons) {}
