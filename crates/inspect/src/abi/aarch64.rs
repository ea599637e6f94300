//! What ELF, C and glibc fix for aarch64.

use std::ops::Range;

pub use object::elf::{
    EM_AARCH64 as MACHINE, R_AARCH64_GLOB_DAT as GLOBAL_DATA, R_AARCH64_IRELATIVE as PICKED_FUNCTION,
    R_AARCH64_JUMP_SLOT as JUMP_SLOT, R_AARCH64_TLS_DTPMOD as THREAD_BLOCK_INDEX,
    R_AARCH64_TLS_TPREL as THREAD_OFFSET,
};

pub const NAME: &str = "aarch64";
pub const RED_ZONE: u64 = 0;
/// `long double` has IEEE's 128 bits.
pub const HAS_X87: bool = false;
pub const IS_CHAR_SIGNED: bool = false;
/// The traps are optional, and the Neoverse cores of Grace and Graviton have none.
pub const TRAPS_FLOATS: bool = false;

/// Whether compilers say in the debug info where a thread-local is.
pub const LOCATES_THREAD_LOCALS: bool = false;
pub const THREAD_DESCRIPTOR: Option<u32> = Some(object::elf::R_AARCH64_TLSDESC);
/// From the thread pointer: the address of its table of thread-local blocks, and its `pthread_setspecific` values.
pub const THREAD_TABLE: i64 = 0;
pub const THREAD_KEYS: Range<i64> = -0x700..-0x3c0;
/// In glibc's `struct pthread`, which ends at the thread pointer, and whose size depends on the version.
pub const PTHREAD_TID: u64 = 0xd0;

/// The head of its list of robust locks says where in a mutex the lock's word is.
pub fn is_pthread(address: u64, word: impl Fn(u64) -> Option<u64>) -> bool {
    word(address.wrapping_add(0xe8)) == Some(-32_i64 as u64)
}

pub fn is_thread_pointer_of(pointer: u64, pthread: u64) -> bool {
    (0x400..0x1000).contains(&pointer.wrapping_sub(pthread))
}

pub fn thread_pointer_by_robust_list(_list: u64) -> Option<u64> {
    None
}

/// From the thread pointer to an executable's thread-local block, which follows two words of the loader's.
pub fn thread_block_distance(block: Range<u64>, alignment: u64) -> Option<u64> {
    (block.start.wrapping_sub(16) % alignment).checked_add(16)
}

/// Whether a descriptor with this function holds a distance from the thread pointer, which it just returns.
pub fn is_fixed_descriptor(code: &[u8]) -> bool {
    const LOAD_AND_RETURN: [[u8; 4]; 2] = [0xf940_0400_u32.to_le_bytes(), 0xd65f_03c0_u32.to_le_bytes()];
    code.as_chunks().0.windows(2).take(2).any(|pair| pair == LOAD_AND_RETURN)
}

/// An address above all that the kernel hands out.
pub fn is_wild(address: u64) -> bool {
    untagged(address) >> 48 != 0
}

/// As the kernel reports it in a fault: the processor ignores the top byte.
pub fn untagged(address: u64) -> u64 {
    address & !(0xff << 56)
}
