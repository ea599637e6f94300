//! What a core of x86-64 has of a thread, and what its signal frames look like.

use rankscope_inspect::fault::Raised;
use rankscope_inspect::registers::{UserRegs, VECTOR_STATE_BYTES};
use rankscope_inspect::{Target, ThreadState};
use rankscope_model::Signal;

use crate::format::{SignalInfo, int, word, word_array};
use crate::remarks;
use crate::signal_frame::SignalFrame;

/// The registers in a thread's status.
pub const STATUS_WORDS: usize = 27;
/// The FXSAVE area, with which an XSAVE area starts.
pub const BASIC_VECTOR_STATE: usize = 512;
pub const SP_IN_SIGNAL_FRAME: u64 = (REGISTERS + 8 * SP) as u64;

/// Offsets from the start of the `ucontext_t`, which the `siginfo_t` follows.
const REGISTERS: usize = 40;
const VECTOR_STATE: usize = 224;
const SIGNAL_INFO: usize = 304;
/// Indices into `mcontext_t::gregs`.
const SP: usize = 15;
const FLAGS: usize = 17;
const ERROR: usize = 19;
const TRAP: usize = 20;
const FAULT_ADDRESS: usize = 22;

/// The processor sets it for a fault, and not for a system call or an ordinary interrupt.
const RESUME_FLAG: u64 = 1 << 16;
const SI_KERNEL: i32 = 0x80;

pub struct Exception {
    trap: u64,
}

/// Not in a system call, and with the segments of 64-bit code.
pub fn blank_registers() -> UserRegs {
    let mut words = [0; STATUS_WORDS];
    (words[15], words[17], words[20]) = (u64::MAX, 0x33, 0x2b);
    words
}

/// Up to the AVX registers, which every processor puts in the same place. GDB wants the size of the
/// area to match the features that it states.
fn extended_state(state: &[u8]) -> Option<Vec<u8>> {
    const UP_TO_AVX: (usize, u64) = (832, 0b111);
    let mut area = state.get(..UP_TO_AVX.0)?.to_vec();
    area[464..472].copy_from_slice(&UP_TO_AVX.1.to_le_bytes());
    area[BASIC_VECTOR_STATE..][..8]
        .copy_from_slice(&(word(state, BASIC_VECTOR_STATE)? & UP_TO_AVX.1).to_le_bytes());
    Some(area)
}

/// With their owners and types.
pub fn further_notes(_: &Target, thread: &ThreadState) -> Vec<(&'static [u8], u32, Vec<u8>)> {
    let Some(extended) = extended_state(&thread.vector_state) else { return Vec::new() };
    vec![
        (b"LINUX", object::elf::NT_X86_XSTATE, extended),
        (remarks::OWNER, remarks::VECTOR_NOTE_TYPE, thread.vector_state.clone()),
    ]
}

fn vector_state(target: &Target, address: u64) -> Vec<u8> {
    const XSAVE_MARK: i32 = 0x4650_5853;
    let mut state = target.memory.some_bytes(address, VECTOR_STATE_BYTES);
    let length = int(&state, 480).filter(|_| int(&state, 464) == Some(XSAVE_MARK));
    state.truncate(length.map_or(BASIC_VECTOR_STATE, |length| length as u32 as usize));
    // The kernel's mark stands where ptrace and cores have the set of saved features.
    if state.len() > BASIC_VECTOR_STATE {
        state.copy_within(472..480, 464);
    }
    state
}

/// The `si_code` that the kernel derives from the exceptions that are raised and not masked.
fn float_code(raised: i32) -> i32 {
    [(0x01, 7), (0x04, 3), (0x08, 4), (0x12, 5), (0x20, 6)]
        .iter()
        .find(|it| raised & it.0 != 0)
        .map_or(7, |it| it.1)
}

impl SignalFrame {
    pub fn at(target: &Target, context: u64) -> Option<Self> {
        let bytes = target.memory.some_bytes(context, SIGNAL_INFO + 24);
        Some(Self {
            registers: word_array(&bytes, REGISTERS)?,
            vector_state: vector_state(target, word(&bytes, VECTOR_STATE)?),
            exception: Exception { trap: word(&bytes, REGISTERS + 8 * TRAP)? },
            info: SignalInfo::parse(bytes.get(SIGNAL_INFO..)?)?,
        })
    }

    pub fn has_flags_of(&self, thread: &ThreadState) -> bool {
        thread.user_regs.is_some_and(|it| (it[18] ^ self.registers[FLAGS]) & RESUME_FLAG == 0)
    }

    /// The fault, if one caused this frame. The processor's trap number decides, since there may be no
    /// `siginfo_t`. `fatal` is the signal of which the process died.
    pub fn fault(&self, fatal: Signal) -> Option<Raised> {
        let (pc, refused) = (self.registers[SP + 1], self.registers[FAULT_ADDRESS]);
        let state = |at| int(&self.vector_state, at).unwrap_or(0);
        let is_stated = |signal: Signal, address| {
            self.info.number == signal.0
                && (1..=SI_KERNEL).contains(&self.info.code)
                && self.info.detail == address
        };
        let (signal, code, address) = match self.exception.trap {
            _ if self.registers[FLAGS] & RESUME_FLAG == 0 => return None,
            // It is also the number in a thread that has never trapped.
            0 if fatal == Signal::FPE || is_stated(Signal::FPE, pc) => (Signal::FPE, 1, pc),
            6 => (Signal::ILL, 2, pc),
            12 => (Signal::BUS, SI_KERNEL, 0),
            13 => (Signal::SEGV, SI_KERNEL, 0),
            14 if fatal == Signal::BUS || is_stated(Signal::BUS, refused) => (Signal::BUS, 2, refused),
            14 => (Signal::SEGV, 1 + (self.registers[ERROR] & 1) as i32, refused),
            16 => (Signal::FPE, float_code((state(0) >> 16) & !state(0)), pc),
            19 => (Signal::FPE, float_code(state(24) & !(state(24) >> 7)), pc),
            _ => return None,
        };
        Some(Raised { signal, code: if is_stated(signal, address) { self.info.code } else { code }, address })
    }
}

/// Whether the thread is at an instruction that has faulted, and not in a system call.
pub fn is_at_fault(thread: &ThreadState) -> bool {
    thread.user_regs.is_some_and(|registers| registers[18] & RESUME_FLAG != 0)
}
