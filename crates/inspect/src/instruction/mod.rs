//! Decodes instructions: where they lead, and what a faulting one tried to do.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

pub use arch::*;
use rankscope_model::fault::Access;

use crate::target::Target;

/// One access to memory by an instruction.
pub struct Operand {
    pub address: u64,
    pub size: u64,
    pub access: Access,
    /// The pointer from which the address is computed: a register, or a constant address.
    pub base: Option<u64>,
}

pub fn at(target: &Target, address: u64) -> Option<Instruction> {
    decode(&target.code(address, LONGEST), address).next().filter(|it| !it.is_invalid())
}
