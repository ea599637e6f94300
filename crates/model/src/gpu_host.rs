//! The host's side of GPU work: launches, copies and allocations.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {}

impl Observed {
    pub fn is_troubled(&self) -> bool {
        false
    }

    pub fn merge(&mut self, _other: Self) {}
}

/// What one rank had done with its GPUs when it ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {}
