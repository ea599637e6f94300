//! What `--check mpi` has found.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observed {}

impl Observed {
    pub fn is_troubled(&self) -> bool {
        false
    }

    pub fn merge(&mut self, _other: Self) {}
}
