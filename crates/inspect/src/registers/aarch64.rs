//! The registers of aarch64.

use crate::memory::CachedMemory;

pub const NAMES: [&str; 33] = [
    "x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15",
    "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x29", "x30",
    "sp", "pc",
];
/// `user_fpsimd_state`: v0 to v31, FPSR and FPCR. SVE's wider parts are not read.
pub const VECTOR_STATE_BYTES: usize = 528;
pub const FP: u16 = 29;
/// Where a call leaves its return address.
pub const LINK: u16 = 30;
pub const SP: u16 = 31;
pub const PC: u16 = 32;
pub const V0: u16 = 64;
/// A call preserves these, which include the lower halves of v8 to v15; the others are unknown in an outer frame.
pub const PRESERVED: [u16; 19] = [19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP, 72, 73, 74, 75, 76, 77, 78, 79];
/// Those that hold a function's arguments, and a system call's.
pub const ARGUMENTS: [u16; 8] = [0, 1, 2, 3, 4, 5, 6, 7];
pub const SYSTEM_CALL_ARGUMENTS: [u16; 6] = [0, 1, 2, 3, 4, 5];

/// A signal's context and ptrace both have `user_pt_regs`. To ptrace's we add the thread pointer.
pub const CONTEXT_WORDS: usize = 34;
pub const USER_WORDS: usize = 35;
pub(super) const IN_CONTEXT: [usize; 33] = IN_USER_REGS;
pub const IN_USER_REGS: [usize; 33] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
    29, 30, 31, 32,
];
/// More places there. The first has a call's number only while the thread is in one.
pub const SYSTEM_CALL: usize = 8;
pub const FLAGS: usize = 33;
pub const THREAD_POINTER: usize = 34;

/// From the stack pointer to which a signal's handler returns: to x0, and to the record of the vector registers.
pub const IN_SIGNAL_FRAME: u64 = 312;
pub const VECTORS_IN_SIGNAL_FRAME: u64 = 592;

pub(super) const SLOTS: usize = NAMES.len() + 8;

/// The bits of a return address that pointer authentication fills with a signature. They lie above those of
/// addresses, whose number depends on the kernel, and shows in any address near the top, as the stack's.
pub fn signature_bits(highest: u64) -> u64 {
    let width = highest.checked_ilog2().map_or(48, |top| top + 1).clamp(39, 48);
    (1 << 55) - (1 << width)
}

/// Its place among those that an unwinder follows.
pub fn slot_of(number: u16) -> Option<usize> {
    match number {
        ..=PC => Some(number.into()),
        72..80 => Some(NAMES.len() + usize::from(number - 72)),
        _ => None,
    }
}

pub fn lower_half_named(name: &str) -> Option<u16> {
    name.strip_prefix('w')?.parse().ok().filter(|&number| number <= LINK)
}

/// The register's number, the size of each of its reals, and how many there are if it is not just one.
pub fn vector_named(name: &str) -> Option<(u16, u64, Option<u64>)> {
    let number = V0 + name.get(1..)?.parse::<u16>().ok().filter(|it| *it < 32)?;
    match name.get(..1)? {
        "s" => Some((number, 4, None)),
        "d" => Some((number, 8, None)),
        "q" => Some((number, 16, None)),
        "v" => Some((number, 8, Some(2))),
        _ => None,
    }
}

/// From a signal frame's record, in which a header and the two control registers come first.
pub fn vectors_from_signal_frame(saved: Vec<u8>) -> Vec<u8> {
    const MARK: [u8; 4] = 0x4650_8001_u32.to_le_bytes();
    match saved.get(..VECTOR_STATE_BYTES).filter(|it| it.starts_with(&MARK)) {
        Some(record) => [&record[16..], &record[8..16], &[0; 8]].concat(),
        None => Vec::new(),
    }
}

/// Those that a signal has interrupted. `sp` is the stack pointer to which its handler returns.
pub fn interrupted_vectors(memory: &CachedMemory, sp: u64) -> Option<Vec<u8>> {
    Some(vectors_from_signal_frame(
        memory.some_bytes(sp.checked_add(VECTORS_IN_SIGNAL_FRAME)?, VECTOR_STATE_BYTES),
    ))
}

/// The bytes of a vector register, by its DWARF number.
pub fn vector_register(state: &[u8], number: u16) -> Option<Vec<u8>> {
    let index = usize::from(number.checked_sub(V0).filter(|&it| it < 32)?);
    Some(state.get(16 * index..)?.get(..16)?.to_vec())
}
