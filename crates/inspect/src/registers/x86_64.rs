//! The registers of x86-64.

use crate::memory::CachedMemory;

pub const NAMES: [&str; 17] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15", "rip",
];
/// How much of a thread's XSAVE area is read: up to the end of the AVX-512 registers.
pub const VECTOR_STATE_BYTES: usize = 2688;
pub const FP: u16 = 6;
pub const SP: u16 = 7;
pub const PC: u16 = 16;
/// A call preserves these; the others are unknown in an outer frame.
pub const PRESERVED: [u16; 6] = [3, FP, 12, 13, 14, 15];
/// Those that hold a function's arguments, and a system call's.
pub const ARGUMENTS: [u16; 6] = [5, 4, 1, 2, 8, 9];
pub const SYSTEM_CALL_ARGUMENTS: [u16; 6] = [5, 4, 1, 10, 8, 9];

/// The lengths of `mcontext_t::gregs` and `user_regs_struct`, and each register's place in them.
pub const CONTEXT_WORDS: usize = 23;
pub const USER_WORDS: usize = 27;
pub(super) const IN_CONTEXT: [usize; 17] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
pub const IN_USER_REGS: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
/// More places in `user_regs_struct`.
pub const SYSTEM_CALL: usize = 15;
pub const FLAGS: usize = 18;
pub const THREAD_POINTER: usize = 21;

pub(super) const SLOTS: usize = NAMES.len();

/// Its place among those that an unwinder follows.
pub fn slot_of(number: u16) -> Option<usize> {
    Some(usize::from(number)).filter(|&slot| slot < SLOTS)
}

/// `eax` and `r8d` are lower halves.
pub fn lower_half_named(name: &str) -> Option<u16> {
    let whole =
        name.strip_prefix('e').map(|rest| format!("r{rest}")).or(name.strip_suffix('d').map(Into::into))?;
    NAMES.iter().position(|known| *known == whole).map(|number| number as u16)
}

/// The register's number, the size of each of its reals, and how many there are if it is not just one.
pub fn vector_named(name: &str) -> Option<(u16, u64, Option<u64>)> {
    let index = name.get(1..)?.strip_prefix("mm")?.parse::<u16>().ok().filter(|it| *it < 32)?;
    let width = "xyz".find(name.get(..1)?)?;
    Some((if index < 16 { 17 + index } else { 51 + index }, 8, Some(2 << width)))
}

/// From what a signal frame has of the vector registers.
pub fn vectors_from_signal_frame(saved: Vec<u8>) -> Vec<u8> {
    saved
}

/// Those that a signal has interrupted. `sp` is the stack pointer to which its handler returns.
pub fn interrupted_vectors(memory: &CachedMemory, sp: u64) -> Option<Vec<u8>> {
    const POINTER: u64 = 224;
    const FXSAVE_SIZE: usize = 512;
    Some(memory.some_bytes(memory.word(sp.checked_add(POINTER)?)?, FXSAVE_SIZE))
}

/// The bytes of an x87 or vector register, by its DWARF number, from an FXSAVE or XSAVE area.
pub fn vector_register(state: &[u8], number: u16) -> Option<Vec<u8>> {
    // Offsets in the area. AMD's processors leave out the 256 bytes that Intel's keep for MPX.
    const PARTS_IN_USE: usize = 512;
    const INTEL_SIZE: usize = 2688;
    let gap = if state.len() >= INTEL_SIZE { 256 } else { 0 };
    let part = |bit: u8, start: usize, size: usize, index: u16| {
        let bytes = state.get(start + size * usize::from(index)..)?.get(..size)?;
        // The processor does not save a part that is all zeros.
        Some(if state.get(PARTS_IN_USE)? >> bit & 1 == 0 { vec![0; size] } else { bytes.to_vec() })
    };
    let legacy =
        |start: usize, index: u16| Some(state.get(start + 16 * usize::from(index)..)?.get(..16)?.to_vec());
    match number {
        17..=32 => {
            let index = number - 17;
            let upper = [part(2, 576, 16, index), part(6, 896 + gap, 32, index)];
            Some(legacy(160, index)?.into_iter().chain(upper.into_iter().flatten().flatten()).collect())
        }
        33..=40 => legacy(32, number - 33),
        67..=82 => part(7, 1408 + gap, 64, number - 67),
        _ => None,
    }
}
