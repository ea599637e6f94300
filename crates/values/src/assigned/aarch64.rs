//! On aarch64 the machine code is not searched for assignments, so only the order of the lines counts.

use gimli::{Operation, constants as dw};
use rankscope_inspect::dwarf::Die;

use crate::Scope;
use crate::location::only_operation;

impl Scope<'_> {
    /// None for a variable that has no fixed place in an unoptimised frame.
    pub(super) fn is_proven_unassigned(&self, variable: Die) -> Option<bool> {
        let operation = only_operation(variable, variable.attribute(dw::DW_AT_location)?.exprloc_value()?)?;
        let is_in_frame =
            matches!(operation, Operation::FrameOffset { .. } | Operation::RegisterOffset { .. });
        (is_in_frame && !variable.unit.has_location_lists()).then_some(false)
    }
}
