//! What the probe keeps for `--check mpi`.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Section {
    pub used: u64,
}
