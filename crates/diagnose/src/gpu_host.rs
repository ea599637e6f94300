//! The host's side of GPU work: launches, copies and allocations.

use rankscope_model::{Finding, Observation};

pub fn explain(_seen: &Observation) -> Vec<Finding> {
    Vec::new()
}

/// Adds what the host did before, to the finding for any end.
pub fn add_to(_finding: &mut Finding, _end: &rankscope_model::end::End) {}
