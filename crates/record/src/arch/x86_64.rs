//! What the probe and the agent agree on for x86-64.

/// The length of `mcontext_t::gregs`.
pub const REGISTERS: usize = 23;
/// `int3`
pub const TRAP: [u8; 1] = [0xcc];
pub const VALGRIND_TOOL_SUFFIX: &[u8] = b"-amd64-linux";

pub fn is_trap(code: [u8; 1]) -> bool {
    code == TRAP
}
