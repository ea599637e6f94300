//! Walks a thread's stack. Where call frame information is missing or the stack is damaged, it
//! searches for return addresses, and marks what it finds so as guessed.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
pub(crate) mod cfi;
mod fold;
pub mod tail_calls;

pub(crate) use arch::{fresh_return_address, has_just_returned};
use rankscope_model::frame::Repeat;

use crate::instruction;
use crate::registers::{FP, PC, Registers};
use crate::target::Target;

/// Enough for 128 MB of the smallest frames.
const MOST_FRAMES: usize = 8 << 20;
const MOST_GUESSES: usize = 24;
const SEARCHED_WORDS: u64 = 64 * 1024;

/// A frame as the processor sees it. Several of the source's may be inlined into it.
#[derive(Clone, Copy, Debug, Default)]
pub struct PhysicalFrame {
    pub registers: Registers,
    /// The stack pointer before the call that made this frame.
    pub frame_address: Option<u64>,
    /// Its program counter is a return address, and so lies after the instruction that is running.
    pub is_caller: bool,
    pub interrupted: bool,
    pub is_signal_frame: bool,
    pub guessed: bool,
    pub repeat: Option<Repeat>,
    pub omitted: u32,
}

impl PhysicalFrame {
    /// A frame of which only an address inside its instruction is known.
    pub fn at(address: u64) -> Self {
        let mut registers = Registers::default();
        registers.set(PC, Some(address));
        Self { registers, ..Self::default() }
    }

    /// An address inside the instruction that the frame is running.
    pub fn address(&self) -> u64 {
        self.registers.pc().wrapping_sub(self.is_caller.into())
    }
}

#[derive(Clone, Debug, Default)]
pub struct Backtrace {
    pub frames: Vec<PhysicalFrame>,
    /// A return address on the stack is no address of code.
    pub damaged: bool,
}

impl Backtrace {
    /// From addresses that the probe recorded.
    pub fn from_addresses(addresses: &[u64]) -> Self {
        let mut folder = fold::Folder::default();
        addresses.iter().for_each(|&address| folder.push(PhysicalFrame::at(address)));
        Self { frames: folder.finish(), damaged: false }
    }

    /// Whether each return address from `address` up can have led to the frame inside it. That part of
    /// the stack may have been read after the thread had gone on.
    pub fn is_coherent_above(&self, target: &Target, address: u64) -> bool {
        let on_stack: Vec<_> = self.frames.iter().filter(|frame| frame.registers.sp() != 0).collect();
        let is_coherent = |pair: &[&PhysicalFrame]| {
            let (inner, outer) = (pair[0], pair[1]);
            let is_exempt = outer.registers.sp() <= address
                || outer.interrupted
                || outer.is_signal_frame
                || inner.omitted > 0;
            is_exempt
                || (!outer.guessed
                    && tail_calls::link(target, outer.registers.pc(), inner.address())
                        != tail_calls::Link::Impossible)
        };
        // The end of a folded cycle is followed by the caller of its first round.
        self.frames.iter().any(|frame| frame.repeat.is_some()) || on_stack.windows(2).all(is_coherent)
    }

    /// The index of the frame that a signal interrupted with these registers.
    pub fn position_of(&self, registers: &Registers) -> Option<usize> {
        let is_it =
            |it: &PhysicalFrame| (it.registers.pc(), it.registers.sp()) == (registers.pc(), registers.sp());
        self.frames.iter().position(|frame| !frame.is_caller && is_it(frame))
    }
}

/// The stack pointer before the call that made the innermost frame. It stays the same while that lives.
pub fn frame_address(target: &Target, registers: &Registers) -> Option<u64> {
    let frame = PhysicalFrame { registers: *registers, ..PhysicalFrame::default() };
    arch::row_for(target, &frame)?.frame_address(registers, &target.memory)
}

fn stated_row(target: &Target, address: u64) -> Option<std::rc::Rc<cfi::Row>> {
    target.binary_at(address).and_then(|(binary, address)| binary.call_frames().row(address))
}

fn return_address_in(target: &Target, slot: u64) -> Option<u64> {
    target
        .memory
        .word(slot)
        .map(|word| arch::without_signature(target, word))
        .filter(|&address| is_return_address(target, address))
}

fn is_return_address(target: &Target, address: u64) -> bool {
    target.maps.is_code(address) && instruction::call_before(target, address).is_some()
}

fn search(target: &Target, registers: &Registers, has_rules: bool) -> Option<Registers> {
    let by_frame_pointer = registers
        .get(FP)
        .filter(|&fp| !has_rules && fp >= registers.sp())
        .and_then(|fp| arch::caller_by_record(target, fp));
    by_frame_pointer.or_else(|| {
        // After an overflow the stack pointer is below the stack.
        let stack =
            target.maps.all().iter().find(|mapping| mapping.end > registers.sp() && mapping.writable)?;
        let slots =
            (registers.sp().max(stack.start) & !7..stack.end).step_by(8).take(SEARCHED_WORDS as usize);
        slots.into_iter().find_map(|slot| arch::guessed_caller(target, slot))
    })
}

/// A function that has returned to nowhere is no longer on the stack, but the last call that it made
/// has left its return address below it.
fn last_caller_below(target: &Target, registers: &Registers) -> Option<PhysicalFrame> {
    let slots = (2..SEARCHED_WORDS).map_while(|words| registers.sp().checked_sub(8 * words));
    let mut words =
        slots.map_while(|slot| target.memory.word(slot)).map(|word| arch::without_signature(target, word));
    let address = words.find(|&word| is_return_address(target, word))?;
    Some(PhysicalFrame { is_caller: true, guessed: true, ..PhysicalFrame::at(address) })
}

pub fn unwind(target: &Target, registers: Registers) -> Backtrace {
    unwind_keeping(target, registers, 0)
}

/// The innermost `kept` frames are neither folded nor left out.
pub fn unwind_keeping(target: &Target, registers: Registers, kept: usize) -> Backtrace {
    let (mut folder, mut damaged, mut guesses) = (fold::Folder::keeping(kept), false, 0);
    let mut frame = PhysicalFrame { registers, ..PhysicalFrame::default() };
    for _ in 0..MOST_FRAMES {
        let row = arch::row_for(target, &frame);
        if let Some(row) = &row {
            arch::complete(target, &mut frame, row);
        }
        let registers = frame.registers;
        let is_astray = !frame.is_caller && !target.maps.is_code(registers.pc());
        let has_returned = is_astray && has_just_returned(target, &registers);
        frame.frame_address = row.as_ref().and_then(|row| row.frame_address(&registers, &target.memory));
        frame.is_signal_frame = row.as_ref().is_some_and(|row| row.is_signal_frame);
        folder.push(frame);
        if row.as_ref().is_some_and(|row| arch::is_outermost(row, &frame)) {
            break;
        }
        let mut caller = match (&row, frame.frame_address) {
            (Some(row), Some(address)) => arch::caller(target, row, address, &registers),
            _ if is_astray && !has_returned => arch::fresh_caller(target, &registers),
            _ => None,
        };
        // Only a signal may move to another stack, or have come from an address that is not code.
        // `vfork` takes its return address off the stack.
        let is_outwards = |sp: u64| sp > registers.sp() || (sp == registers.sp() && !frame.is_caller);
        let is_sane = |it: &Registers| is_outwards(it.sp()) && target.maps.is_code(it.pc());
        if !frame.is_signal_frame && caller.is_some_and(|it| !is_sane(&it)) {
            // Coroutine libraries end their stacks with a zero, far from any of the user's arrays.
            damaged |= !frame.guessed && (!frame.is_caller || caller.is_some_and(|it| it.get(PC) != Some(0)));
            caller = None;
        }
        if has_returned {
            damaged = true;
            last_caller_below(target, &registers).into_iter().for_each(|frame| folder.push(frame));
        }
        let guessed = frame.guessed || caller.is_none();
        guesses += usize::from(caller.is_none() || frame.is_signal_frame);
        let found = caller.or_else(|| search(target, &registers, row.is_some()));
        let Some(registers) = found.filter(|_| guesses <= MOST_GUESSES) else { break };
        let interrupted = frame.is_signal_frame;
        frame = PhysicalFrame {
            registers,
            is_caller: !interrupted,
            interrupted,
            guessed,
            ..PhysicalFrame::default()
        };
    }
    Backtrace { frames: folder.finish(), damaged }
}
