//! Finds the fault behind a signal that a handler raised again, in the frame that the kernel built
//! for that handler.

use rankscope_inspect::fault::Raised;
use rankscope_inspect::registers::Registers;
use rankscope_inspect::registers::VECTOR_STATE_BYTES;
use rankscope_inspect::{Stack, Target, ThreadState};
use rankscope_model::Signal;

use crate::format::{LEGACY_VECTOR_STATE, SignalInfo, int, word, word_array};
use crate::read::Core;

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
/// A frame with the largest vector state is about 12 kB.
const BELOW_STACK_POINTER: u64 = 32 * 1024;
const MOST_SEARCHED: usize = 256 << 20;
const CHUNK: u64 = 1 << 20;

pub struct SignalFrame {
    registers: [u64; 23],
    vector_state: Vec<u8>,
    /// Left over from something else, unless the handler asked for it with `SA_SIGINFO`.
    pub info: SignalInfo,
}

fn vector_state(target: &Target, address: u64) -> Vec<u8> {
    const XSAVE_MARK: i32 = 0x4650_5853;
    let mut state = target.memory.some_bytes(address, VECTOR_STATE_BYTES);
    let length = int(&state, 480).filter(|_| int(&state, 464) == Some(XSAVE_MARK));
    state.truncate(length.map_or(LEGACY_VECTOR_STATE, |length| length as u32 as usize));
    // The kernel's mark stands where ptrace and cores have the set of saved features.
    if state.len() > LEGACY_VECTOR_STATE {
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
    fn at(target: &Target, context: u64) -> Option<Self> {
        let bytes = target.memory.some_bytes(context, SIGNAL_INFO + 24);
        Some(Self {
            registers: word_array(&bytes, REGISTERS)?,
            vector_state: vector_state(target, word(&bytes, VECTOR_STATE)?),
            info: SignalInfo::parse(bytes.get(SIGNAL_INFO..)?)?,
        })
    }

    /// Those of the handlers that are running, the outermost first.
    pub fn running(target: &Target, stack: &Stack) -> Vec<Self> {
        let frames =
            stack.backtrace.frames.iter().rev().filter(|frame| frame.is_signal_frame && !frame.guessed);
        frames.filter_map(|frame| Self::at(target, frame.registers.sp())).collect()
    }

    /// A signal that its own handler raises is blocked until the handler returns. The thread then dies
    /// with the registers of the fault, and the frame lies unused below its stack pointer or, if
    /// `search_everywhere`, on an alternate stack.
    pub fn just_left(core: &Core, thread: &ThreadState, search_everywhere: bool) -> Option<Self> {
        let (sp, pc) = (thread.registers.sp(), thread.registers.pc());
        let pair = [sp.to_le_bytes(), pc.to_le_bytes()].concat();
        let search = |(start, length): (u64, u64)| {
            let bytes = core.dump.bytes(start, length + 8);
            let hits = (0..bytes.len().saturating_sub(15))
                .step_by(8)
                .rev()
                .filter(|&at| bytes[at..at + 16] == *pair);
            let contexts = hits.filter_map(|at| (start + at as u64).checked_sub((REGISTERS + 8 * SP) as u64));
            contexts.take(16).filter_map(|context| Self::at(&core.target, context)).find(|frame| {
                Registers::from_signal_context(&frame.registers) == thread.registers
                    && thread.user_regs.is_some_and(|it| (it[18] ^ frame.registers[FLAGS]) & RESUME_FLAG == 0)
            })
        };
        let floor = core.dump.segment_at(sp).map_or(sp, |segment| segment.start);
        let below = sp.saturating_sub(BELOW_STACK_POINTER).max(floor) & !7;
        let mut segments: Vec<_> = core.dump.segments.iter().filter(|_| search_everywhere).collect();
        segments.sort_by_key(|segment| segment.present);
        let chunks = segments.into_iter().flat_map(|it| {
            (0..it.present)
                .step_by(CHUNK as usize)
                .map(|skip| (it.start + skip, CHUNK.min(it.present - skip)))
        });
        let mut searched = 0;
        let chunks = chunks.take_while(|&(_, length)| {
            searched += length as usize;
            searched <= MOST_SEARCHED
        });
        std::iter::once((below, sp - below)).chain(chunks).find_map(search)
    }

    /// The thread as the signal found it.
    pub fn interrupted(&self, thread: &ThreadState) -> ThreadState {
        ThreadState {
            registers: Registers::from_signal_context(&self.registers),
            vector_state: self.vector_state.clone(),
            user_regs: None,
            ..thread.clone()
        }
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
        let (signal, code, address) = match self.registers[TRAP] {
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
