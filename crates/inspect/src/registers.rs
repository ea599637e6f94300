//! The general registers of x86-64, by their DWARF numbers.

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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    values: [u64; NAMES.len()],
    known: u32,
}

impl Registers {
    fn picked(words: &[u64], order: [usize; NAMES.len()]) -> Self {
        Self { values: order.map(|index| words[index]), known: !0 }
    }

    /// From `mcontext_t::gregs`, as a signal handler gets them.
    pub fn from_signal_context(words: &[u64; 23]) -> Self {
        Self::picked(words, [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16])
    }

    /// From `user_regs_struct`, as ptrace and cores have them.
    pub fn from_user_regs(words: &[u64; 27]) -> Self {
        Self::picked(words, [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16])
    }

    pub fn from_pc_and_sp(pc: u64, sp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(PC, Some(pc));
        registers.set(SP, Some(sp));
        registers
    }

    /// The same, with only what is still valid across a call.
    pub fn preserved(&self) -> Self {
        let mask = PRESERVED.iter().chain(&[SP, PC]).fold(0, |mask, number| mask | 1 << number);
        Self { known: self.known & mask, ..*self }
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known >> number & 1 != 0)
    }

    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(number)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
        }
    }

    pub fn pc(&self) -> u64 {
        self.values[usize::from(PC)]
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }
}

/// All that the processor holds for one stopped thread.
#[derive(Clone, Debug, Default)]
pub struct ThreadState {
    pub tid: i32,
    pub registers: Registers,
    /// `fs_base`, from which thread-local variables are found.
    pub thread_pointer: Option<u64>,
    /// The FXSAVE area, with the rest of the XSAVE area after it where that is known; or empty.
    pub vector_state: Vec<u8>,
    /// The whole `user_regs_struct`, where ptrace or a core gave one.
    pub user_regs: Option<[u64; 27]>,
}

impl ThreadState {
    pub fn from_user_regs(tid: i32, words: [u64; 27], vector_state: Vec<u8>) -> Self {
        let registers = Registers::from_user_regs(&words);
        Self { tid, registers, thread_pointer: Some(words[21]), vector_state, user_regs: Some(words) }
    }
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
