//! What unwinding needs to know of aarch64, where a call leaves its return address in x30, and a function
//! may sign that before it saves it.

use std::rc::Rc;

use super::cfi::{Row, Rule};
use super::tail_calls::{self, destination, exits, function_at};
use super::{PhysicalFrame, is_return_address, return_address_in, stated_row};
use crate::instruction::{self, FlowControl, SAVE_FOR_LOADER, SYSTEM_CALL};
use crate::registers::*;
use crate::target::Target;

pub const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// Room for the arguments that a caller keeps below its saved return address.
const WORDS_TO_RECORD: u64 = 32;
const LARGEST_FUNCTION: u64 = 256 * 1024;

pub fn without_signature(target: &Target, address: u64) -> u64 {
    address & !(signature_bits(target.maps.highest()) | 0xff << 56)
}

fn made_up(above_sp: i64, rules: Vec<(u16, Rule)>, is_signal_frame: bool) -> Rc<Row> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 };
    Rc::new(Row {
        frame_address: Rule::Register(SP, above_sp),
        rules,
        encoding,
        is_signal_frame,
        distance_from_start: 0,
    })
}

/// The kernel gives the code to which handlers return no rules, or only some for the frame pointer.
fn signal_row(target: &Target, pc: u64) -> Option<Rc<Row>> {
    const LOAD_SIGRETURN: u32 = 0xd280_1168;
    let is_at = |address, bits| instruction::at(target, address).is_some_and(|it| it.bits == bits);
    let starts = |at: u64| is_at(at, LOAD_SIGRETURN) && is_at(at.wrapping_add(4), SYSTEM_CALL);
    (starts(pc) || starts(pc.wrapping_sub(4))).then(|| {
        let general = (0..=PC).map(|number| (number, IN_SIGNAL_FRAME + 8 * u64::from(number)));
        let vectors = (8..16).map(|index| (V0 + index, VECTORS_IN_SIGNAL_FRAME + 16 + 16 * u64::from(index)));
        made_up(
            0,
            general.chain(vectors).map(|(number, at)| (number, Rule::Saved(at as i64))).collect(),
            true,
        )
    })
}

/// Linkers give their stubs no rules. Only the loader's touches the stack.
fn stub_row(target: &Target, pc: u64) -> Option<Rc<Row>> {
    instruction::at(target, pc).filter(|it| {
        instruction::is_stub_instruction(it) && it.flow_control() != FlowControl::UnconditionalBranch
    })?;
    function_at(target, pc).is_none_or(|symbol| symbol.name.ends_with("_veneer")).then_some(())?;
    let earlier = (1..=4).map_while(|back| instruction::at(target, pc.checked_sub(4 * back)?));
    let has_saved =
        earlier.take_while(|it| it.flow_control() == FlowControl::Next).any(|it| it.bits == SAVE_FOR_LOADER);
    Some(made_up(if has_saved { 16 } else { 0 }, Vec::new(), false))
}

pub fn row_for(target: &Target, frame: &PhysicalFrame) -> Option<Rc<Row>> {
    let (stated, pc) = (stated_row(target, frame.address()), frame.registers.pc());
    let is_kernels = || target.module_at(pc).is_some_and(|module| module.path() == "[vdso]");
    if (stated.is_some() && !is_kernels()) || !target.maps.is_code(pc) {
        return stated;
    }
    signal_row(target, pc).or(stated).or_else(|| stub_row(target, pc).filter(|_| !frame.is_caller))
}

/// A function that has made a call must have saved x30, unless it is the first of its thread.
pub fn is_outermost(row: &Row, frame: &PhysicalFrame) -> bool {
    row.rule_of(LINK).is_none() && (frame.is_caller || frame.registers.get(LINK) == Some(0))
}

pub fn caller(target: &Target, row: &Row, frame_address: u64, registers: &Registers) -> Option<Registers> {
    let mut caller = row.caller(frame_address, registers, &target.memory);
    if !row.is_signal_frame {
        let link = if row.rule_of(LINK).is_some() { caller.get(LINK) } else { Some(registers.get(LINK)?) };
        caller.set(PC, link.map(|address| without_signature(target, address)));
        caller.set(LINK, None);
    }
    Some(caller)
}

/// Whether the thread came to its program counter by `ret`, which leaves x30 as it is.
pub fn has_just_returned(target: &Target, registers: &Registers) -> bool {
    registers.get(LINK).is_some_and(|link| without_signature(target, link ^ registers.pc()) == 0)
}

/// Of a call that has only just been made.
pub fn fresh_return_address(_: &Target, registers: &Registers) -> Option<u64> {
    registers.get(LINK)
}

pub fn fresh_caller(target: &Target, registers: &Registers) -> Option<Registers> {
    let mut caller = registers.preserved();
    caller.set(PC, Some(registers.get(LINK).filter(|&address| is_return_address(target, address))?));
    Some(caller)
}

/// Where a return address lies says nothing of its caller's stack pointer, but the frame pointer is saved beside it.
pub fn guessed_caller(target: &Target, slot: u64) -> Option<Registers> {
    caller_by_record(target, slot.checked_sub(8)?)
}

/// `record` is where a frame pointer and a return address have been saved.
pub fn caller_by_record(target: &Target, record: u64) -> Option<Registers> {
    let pc = return_address_in(target, record.checked_add(8)?)?;
    let (fp, least) = (target.memory.word(record), record.checked_add(16)?);
    // The caller's frame pointer names its own record, whose place in its frame the rules give.
    let by_rules = || {
        let row = stated_row(target, pc - 1)?;
        let (&Rule::Register(SP, size), &Rule::Saved(saved)) = (&row.frame_address, row.rule_of(FP)?) else {
            return None;
        };
        let (stack, fp) = (target.maps.at(record)?, fp?);
        fp.checked_add_signed(size.checked_add(saved)?.checked_neg()?)
            .filter(|sp| (least..stack.end).contains(sp))
    };
    let mut caller = Registers::from_pc_and_sp(pc, by_rules().unwrap_or(least));
    caller.set(FP, fp);
    Some(caller)
}

/// Where the function at `start` calls the one at `leaf`, while its own return address is `distance` above its stack pointer.
fn calls_of(target: &Target, start: u64, leaf: u64, distance: u64) -> Vec<u64> {
    let size = function_at(target, start).map_or(0, |symbol| symbol.size.min(LARGEST_FUNCTION));
    let fits = |row: Rc<Row>| match (&row.frame_address, row.rule_of(LINK)) {
        (&Rule::Register(SP, size), Some(&Rule::Saved(saved))) => size.wrapping_add(saved) as u64 == distance,
        _ => false,
    };
    let code = target.code(start, size as usize);
    let calls = instruction::decode(&code, start)
        .filter(|it| instruction::is_call(it) && destination(target, it) == Some(leaf));
    calls.filter(|it| stated_row(target, it.ip()).is_some_and(fits)).map(|it| it.next_ip()).collect()
}

/// Works out x30 in a function that has not saved it: `/proc` gives only the program counter and the stack
/// pointer of a blocked thread. The caller has saved its own, and the call before that names the caller.
pub fn complete(target: &Target, frame: &mut PhysicalFrame, row: &Row) {
    if frame.is_caller || frame.registers.get(LINK).is_some() || row.rule_of(LINK).is_some() {
        return;
    }
    let Some(sp) = row.frame_address(&frame.registers, &target.memory) else { return };
    let leaf = frame.address().wrapping_sub(row.distance_from_start);
    let through = |distance: u64| {
        let outer = return_address_in(target, sp.checked_add(distance)?)?;
        let (called, size) = (
            destination(target, &instruction::call_before(target, outer)?)?,
            tail_calls::callee(target, outer)?.size,
        );
        let starts = exits(target, called, size).into_iter().filter_map(|(_, next)| next);
        let mut found: Vec<u64> =
            starts.chain([called]).flat_map(|start| calls_of(target, start, leaf, distance)).collect();
        found.dedup();
        // In a runtime, which of several calls it is makes no difference to the user.
        let is_runtime = |it: &u64| {
            target.module_at(*it).is_some_and(|it| crate::ownership::is_runtime_library(it.path()))
        };
        found.first().copied().filter(|it| found.len() == 1 || is_runtime(it))
    };
    frame.registers.set(LINK, (0..WORDS_TO_RECORD).find_map(|word| through(8 * word)));
}
