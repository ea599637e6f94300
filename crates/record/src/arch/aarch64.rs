//! What the probe and the agent agree on for aarch64.

/// x0 to x30, sp, pc and the flags.
pub const REGISTERS: usize = 34;
/// `brk #0`
pub const TRAP: [u8; 4] = 0xd420_0000_u32.to_le_bytes();
pub const VALGRIND_TOOL_SUFFIX: &[u8] = b"-arm64-linux";

/// `brk` with any number, as compilers write it for `__builtin_trap`.
pub fn is_trap(code: [u8; 4]) -> bool {
    u32::from_le_bytes(code) & 0xffe0_001f == u32::from_le_bytes(TRAP)
}
