//! What unwinding needs to know of x86-64, where a call pushes its return address.

use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use super::cfi::{Row, Rule};
use super::tail_calls::{Link, link};
use super::{PhysicalFrame, SEARCHED_WORDS, is_return_address, return_address_in, stated_row};
use crate::registers::{FP, PC, Registers, SP};
use crate::target::Target;

pub const VENDOR: gimli::Vendor = gimli::Vendor::Default;
const LONGEST_PROLOGUE: u64 = 256;

pub fn without_signature(_: &Target, address: u64) -> u64 {
    address
}

pub fn row_for(target: &Target, frame: &PhysicalFrame) -> Option<Rc<Row>> {
    stated_row(target, frame.address())
}

/// The first frame of a thread says so by having no return address.
pub fn is_outermost(row: &Row, _: &PhysicalFrame) -> bool {
    row.rule_of(PC).is_none()
}

pub fn caller(target: &Target, row: &Row, frame_address: u64, registers: &Registers) -> Option<Registers> {
    Some(row.caller(frame_address, registers, &target.memory))
}

/// Whether the thread came to its program counter by `ret`, which leaves the address below the stack.
pub fn has_just_returned(target: &Target, registers: &Registers) -> bool {
    let (pc, sp) = (registers.pc(), registers.sp());
    // A zero may lie there by chance. A call or a tail call leaves a return address on top; `ret` does not.
    target.memory.word(sp.wrapping_sub(8)) == Some(pc)
        && !target.memory.word(sp).is_some_and(|address| is_return_address(target, address))
}

/// Of a call that has only just been made.
pub fn fresh_return_address(target: &Target, registers: &Registers) -> Option<u64> {
    target.memory.word(registers.sp())
}

fn caller_at(slot: u64, target: &Target, registers: &Registers) -> Option<Registers> {
    let mut caller = registers.preserved();
    caller.set(PC, Some(return_address_in(target, slot)?));
    caller.set(SP, Some(slot.checked_add(8)?));
    Some(caller)
}

pub fn fresh_caller(target: &Target, registers: &Registers) -> Option<Registers> {
    caller_at(registers.sp(), target, registers)
}

pub fn guessed_caller(target: &Target, slot: u64) -> Option<Registers> {
    caller_at(slot, target, &Registers::default())
}

/// `record` is where a frame pointer and a return address have been saved.
pub fn caller_by_record(target: &Target, record: u64) -> Option<Registers> {
    let mut caller = guessed_caller(target, record.checked_add(8)?)?;
    caller.set(FP, target.memory.word(record));
    Some(caller)
}

/// Works out a frame pointer that nobody has saved. `/proc` gives only the program counter and the stack
/// pointer of a blocked thread, and unoptimised code finds its caller and its variables through `rbp`.
pub fn complete(target: &Target, frame: &mut PhysicalFrame, row: &Row) {
    if matches!(row.frame_address, Rule::Register(FP, 16)) && frame.registers.get(FP).is_none() {
        let start = frame.address().wrapping_sub(row.distance_from_start);
        frame.registers.set(FP, recover(target, frame, start));
    }
}

/// The bytes that a function's prologue reserves below its frame pointer.
struct Reserved {
    bytes: u64,
    /// How far the stack pointer is then rounded down.
    alignment: u64,
}

fn prologue(target: &Target, start: u64, pc: u64) -> Option<Reserved> {
    let code = target.code(start, pc.checked_sub(start)?.min(LONGEST_PROLOGUE) as usize);
    let decoder = Decoder::with_ip(64, &code, start, DecoderOptions::NONE);
    let mut straight = decoder.into_iter().take_while(|it| it.flow_control() == FlowControl::Next);
    straight.find(|it| {
        (it.mnemonic(), it.op0_register(), it.op1_register()) == (Mnemonic::Mov, Register::RBP, Register::RSP)
    })?;
    let mut reserved = Reserved { bytes: 0, alignment: 1 };
    for instruction in straight {
        let is_constant = matches!(instruction.op1_kind(), OpKind::Immediate8to64 | OpKind::Immediate32to64);
        let amount =
            (instruction.op0_register() == Register::RSP && is_constant).then(|| instruction.immediate(1));
        match (instruction.mnemonic(), amount) {
            (Mnemonic::Push, _) => reserved.bytes = reserved.bytes.wrapping_add(8),
            (Mnemonic::Sub, Some(amount)) => reserved.bytes = reserved.bytes.wrapping_add(amount),
            (Mnemonic::Add, Some(amount)) => reserved.bytes = reserved.bytes.wrapping_sub(amount),
            (Mnemonic::And, Some(mask)) => reserved.alignment = mask.wrapping_neg(),
            _ => {}
        }
    }
    Some(reserved)
}

/// `start` is where the frame's function begins. The return address lies just above the frame pointer,
/// and must come from a call that can have led here.
fn recover(target: &Target, frame: &PhysicalFrame, start: u64) -> Option<u64> {
    let reserved = prologue(target, start, frame.registers.pc())?;
    let lowest = frame.registers.sp().checked_add(reserved.bytes)?;
    let return_address = |pointer: u64| target.memory.word(pointer.checked_add(8)?);
    let link_of =
        |address| if target.maps.is_code(address) { link(target, address, start) } else { Link::Impossible };
    let first = return_address(lowest)?;
    if reserved.alignment == 1 && (link_of(first) != Link::Impossible || ends_handler(target, first)) {
        return Some(lowest);
    }
    // With arrays of variable length or arguments on the stack, the frame is larger by some amount.
    let higher = (lowest & !7..target.maps.at(lowest)?.end).step_by(8).take(SEARCHED_WORDS as usize);
    let slots = higher.map_while(|pointer| Some((pointer, return_address(pointer)?)));
    // Beyond a signal's frame, the call may be that of the very function that the signal interrupted.
    slots
        .take_while(|it| !ends_handler(target, it.1))
        .find(|it| link_of(it.1) == Link::Certain)
        .map(|it| it.0)
}

/// The kernel calls a signal's handler with this for its return address.
fn ends_handler(target: &Target, address: u64) -> bool {
    target.maps.is_code(address) && stated_row(target, address).is_some_and(|row| row.is_signal_frame)
}
