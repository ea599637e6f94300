//! On aarch64 the machine code is not searched for assignments, so only the order of the lines counts.

use gimli::{Operation, constants as dw};
use rankscope_inspect::dwarf::Die;

use crate::Scope;

impl Scope<'_> {
    /// None for a variable that has no fixed place in an unoptimised frame.
    pub(super) fn is_proven_unassigned(&self, variable: Die) -> Option<bool> {
        let mut code = variable.attribute(dw::DW_AT_location)?.exprloc_value()?.0;
        let first = Operation::parse(&mut code, variable.unit.reference().encoding()).ok()?;
        let is_in_frame = matches!(first, Operation::FrameOffset { .. } | Operation::RegisterOffset { .. });
        (is_in_frame && code.is_empty() && !variable.unit.has_location_lists()).then_some(false)
    }
}
