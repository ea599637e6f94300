//! Finds the fault behind a signal that a handler raised again, in the frame that the kernel built
//! for that handler.

use rankscope_inspect::registers::{CONTEXT_WORDS, Registers};
use rankscope_inspect::{Stack, Target, ThreadState};

use crate::arch;
pub use crate::arch::is_at_fault;
use crate::format::SignalInfo;
use crate::read::Core;

/// A frame with the largest vector state is about 12 kB.
const BELOW_STACK_POINTER: u64 = 32 * 1024;
const MOST_SEARCHED: usize = 256 << 20;
const CHUNK: u64 = 1 << 20;

pub struct SignalFrame {
    pub(crate) registers: [u64; CONTEXT_WORDS],
    pub(crate) vector_state: Vec<u8>,
    /// What the frame says of a fault besides its registers.
    pub(crate) exception: arch::Exception,
    /// Left over from something else, unless the handler asked for it with `SA_SIGINFO`.
    pub info: SignalInfo,
}

impl SignalFrame {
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
            let contexts = hits.filter_map(|at| (start + at as u64).checked_sub(arch::SP_IN_SIGNAL_FRAME));
            contexts.take(16).filter_map(|context| Self::at(&core.target, context)).find(|frame| {
                Registers::from_signal_context(&frame.registers) == thread.registers
                    && frame.has_flags_of(thread)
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
}
