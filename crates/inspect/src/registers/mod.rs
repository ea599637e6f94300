//! A thread's registers, by their DWARF numbers.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

pub use arch::*;

/// The general registers as ptrace gives them.
pub type UserRegs = [u64; USER_WORDS];

/// Those that an unwinder follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    values: [u64; SLOTS],
    known: u64,
}

impl Default for Registers {
    fn default() -> Self {
        Self { values: [0; SLOTS], known: 0 }
    }
}

impl Registers {
    fn picked(words: &[u64], order: [usize; NAMES.len()]) -> Self {
        let values = std::array::from_fn(|slot| order.get(slot).map_or(0, |&index| words[index]));
        Self { values, known: (1 << NAMES.len()) - 1 }
    }

    /// As a signal handler gets them.
    pub fn from_signal_context(words: &[u64; CONTEXT_WORDS]) -> Self {
        Self::picked(words, IN_CONTEXT)
    }

    /// As ptrace and cores have them.
    pub fn from_user_regs(words: &UserRegs) -> Self {
        Self::picked(words, IN_USER_REGS)
    }

    pub fn from_pc_and_sp(pc: u64, sp: u64) -> Self {
        let mut registers = Self::default();
        registers.set(PC, Some(pc));
        registers.set(SP, Some(sp));
        registers
    }

    /// The same, with only what is still valid across a call.
    pub fn preserved(&self) -> Self {
        let slots = PRESERVED.iter().chain(&[SP, PC]).filter_map(|&number| slot_of(number));
        Self { known: self.known & slots.fold(0, |mask, slot| mask | 1 << slot), ..*self }
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        slot_of(number).filter(|slot| self.known >> slot & 1 != 0).map(|slot| self.values[slot])
    }

    pub fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(slot) = slot_of(number) {
            self.values[slot] = value.unwrap_or(0);
            self.known = self.known & !(1 << slot) | u64::from(value.is_some()) << slot;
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
    /// From which thread-local variables are found.
    pub thread_pointer: Option<u64>,
    /// At most [`VECTOR_STATE_BYTES`], as ptrace lays them out; or empty.
    pub vector_state: Vec<u8>,
    /// Where ptrace or a core gave them.
    pub user_regs: Option<UserRegs>,
}

impl ThreadState {
    pub fn from_user_regs(tid: i32, words: UserRegs, vector_state: Vec<u8>) -> Self {
        let registers = Registers::from_user_regs(&words);
        Self {
            tid,
            registers,
            thread_pointer: Some(words[THREAD_POINTER]),
            vector_state,
            user_regs: Some(words),
        }
    }

    /// The general registers, and those parts of the others that a call preserves.
    pub fn unwound_registers(&self) -> Registers {
        let mut registers = self.registers;
        for number in PRESERVED.into_iter().filter(|&number| usize::from(number) >= NAMES.len()) {
            let bytes = vector_register(&self.vector_state, number);
            registers.set(number, bytes.and_then(|it| Some(u64::from_le_bytes(*it.first_chunk()?))));
        }
        registers
    }
}
