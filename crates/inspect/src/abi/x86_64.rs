//! What ELF, C and glibc fix for x86-64.

use std::ops::Range;

pub use object::elf::{
    EM_X86_64 as MACHINE, R_X86_64_DTPMOD64 as THREAD_BLOCK_INDEX, R_X86_64_GLOB_DAT as GLOBAL_DATA,
    R_X86_64_IRELATIVE as PICKED_FUNCTION, R_X86_64_JUMP_SLOT as JUMP_SLOT,
    R_X86_64_TPOFF64 as THREAD_OFFSET,
};

pub const NAME: &str = "x86-64";
/// A function may use so many bytes below the stack pointer.
pub const RED_ZONE: u64 = 128;
/// `long double` has the x87's 80 bits.
pub const HAS_X87: bool = true;
pub const IS_CHAR_SIGNED: bool = true;
pub const TRAPS_FLOATS: bool = true;

/// Whether compilers say in the debug info where a thread-local is.
pub const LOCATES_THREAD_LOCALS: bool = true;
/// Descriptors of thread-locals are optional here, and are not read.
pub const THREAD_DESCRIPTOR: Option<u32> = None;
/// From the thread pointer: the address of its table of thread-local blocks, and its `pthread_setspecific` values.
pub const THREAD_TABLE: i64 = 8;
pub const THREAD_KEYS: Range<i64> = 0x310..0x510;
/// In glibc's `struct pthread`.
pub const PTHREAD_TID: u64 = 0x2d0;

/// A thread's descriptor starts with its own address.
pub fn is_pthread(address: u64, word: impl Fn(u64) -> Option<u64>) -> bool {
    word(address) == Some(address)
}

pub fn is_thread_pointer_of(pointer: u64, pthread: u64) -> bool {
    pointer == pthread
}

/// glibc keeps a thread's list of robust locks at a fixed place in the block that its thread pointer names.
pub fn thread_pointer_by_robust_list(list: u64) -> Option<u64> {
    list.checked_sub(0x2e0)
}

/// From the thread pointer to an executable's thread-local block, which lies below it.
pub fn thread_block_distance(block: Range<u64>, alignment: u64) -> Option<u64> {
    Some(block.start.wrapping_sub(block.end.checked_next_multiple_of(alignment)?))
}

/// Whether a descriptor with this function holds a distance from the thread pointer.
pub fn is_fixed_descriptor(_code: &[u8]) -> bool {
    false
}

/// An address that the processor refuses without looking it up.
pub fn is_wild(address: u64) -> bool {
    !matches!(address as i64 >> 47, 0 | -1)
}

/// As the kernel reports it in a fault.
pub fn untagged(address: u64) -> u64 {
    address
}
