//! What `--check mpi` has found.

use rankscope_model::{Finding, Observation};

pub fn explain(_seen: &Observation) -> Vec<Finding> {
    Vec::new()
}
