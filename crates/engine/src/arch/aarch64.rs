//! How a thread of aarch64 is moved, called into and watched.

use rankscope_control::{Pid, ptrace};
use rankscope_debug::BreakpointId;
use rankscope_inquire::CallPlan;
use rankscope_inspect::instruction::{FlowControl, Instruction};
use rankscope_inspect::registers::{self, FLAGS, LINK, SP, V0};
use rankscope_inspect::{Target, instruction};

use crate::code::Code;
use crate::detour::Passage;
use crate::halted::WHOLE_VECTOR_STATE;
use crate::space::{Known, LOADERS, Space};
use crate::thread::{PC_WORD, Words};
use crate::watch::{Armed, Slot};

/// The code of the SIGTRAP that `brk` raises, and how far past it that leaves the thread.
pub const FROM_TRAP_INSTRUCTION: i32 = libc::TRAP_BRKPT;
pub const PAST_TRAP: u64 = 0;
pub const SYSTEM_CALL_INSTRUCTION: &[u8] = &instruction::SYSTEM_CALL.to_le_bytes();
/// Where that takes the call's number from.
pub const CALL_NUMBER: usize = 8;
/// How far a copy may be from its instruction: a branch spans 128 MB.
pub const REACH: u64 = 127 << 20;
pub const DWARF_FLAGS: Option<u16> = None;
pub const FIRST_VECTOR: u16 = V0;
pub const BASIC_VECTOR_STATE: usize = registers::VECTOR_STATE_BYTES;

/// Among the sets of registers.
const WATCHPOINTS: usize = 0x403;
const SVE: usize = 0x405;

impl Words {
    /// If the thread has just come by an indirect branch, BTI must not ask for a landing pad at the new place.
    pub fn moved_to(self, pc: u64) -> Self {
        const BRANCH_TYPE: u64 = 3 << 10;
        self.with(PC_WORD, pc).with(FLAGS, self.0[FLAGS] & !BRANCH_TYPE)
    }

    /// The kernel has stepped back to a call that a stop has interrupted.
    pub fn is_in_system_call(&self, code: &Code) -> bool {
        code.word(self.pc()).is_some_and(|word| word as u32 == instruction::SYSTEM_CALL)
    }

    /// The kernel has already stepped back to such a call.
    pub fn will_restart_system_call(&self) -> bool {
        false
    }

    /// The registers at the start of a call, and what goes at their stack pointer.
    pub fn entering(self, plan: &CallPlan, return_address: u64) -> (Self, Vec<u8>) {
        let entry =
            self.moved_to(plan.address).with(SP.into(), plan.stack_pointer).with(LINK.into(), return_address);
        let integers = plan.integers.iter().copied().enumerate().chain(plan.result_at.map(|room| (8, room)));
        (integers.fold(entry, |words, (index, value)| words.with(index, value)), plan.stack.clone())
    }

    pub fn with_result_of(self, returned: Self) -> Self {
        self.with(0, returned.0[0]).with(1, returned.0[1])
    }

    /// In an instruction, register 31 is mostly a zero that cannot be changed.
    fn operand(&self, number: u32) -> u64 {
        if number == 31 { 0 } else { self.0[number as usize] }
    }

    fn with_operand(self, number: u32, value: u64) -> Self {
        if number == 31 { self } else { self.with(number as usize, value) }
    }
}

/// SVE's registers, which include the others, where the processor has them.
pub struct SavedVectors {
    sve: Vec<u8>,
    basic: Vec<u8>,
}

impl SavedVectors {
    pub fn of(thread: Pid) -> Self {
        let mut sve = ptrace::register_set(thread, SVE, WHOLE_VECTOR_STATE);
        // Its header starts with the size of what follows, and the kernel takes only whole units.
        sve.truncate(
            sve.first_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize).next_multiple_of(16),
        );
        Self { sve, basic: ptrace::vector_state(thread, BASIC_VECTOR_STATE) }
    }

    /// Any system call discards what only SVE has.
    pub fn lost_in_system_call(thread: Pid) -> Option<Self> {
        Some(Self::of(thread))
    }

    pub fn restore(&self, thread: Pid) {
        if self.sve.is_empty() || ptrace::set_register_set(thread, SVE, &self.sve).is_err() {
            let _ = ptrace::set_vector_state(thread, &self.basic);
        }
    }
}

pub fn store_vector(area: &mut [u8], register: u16, bytes: &[u8]) -> Option<()> {
    let start = 16 * usize::from(register.checked_sub(V0).filter(|&index| index < 32)?);
    area.get_mut(start..start + 16)?.get_mut(..bytes.len()).map(|place| place.copy_from_slice(bytes))
}

pub fn mark_basic_vectors_used(_area: &mut [u8]) {}

fn holds(condition: u32, flags: u64) -> bool {
    let [negative, zero, carry, overflow] = [31, 30, 29, 28].map(|bit| flags >> bit & 1 != 0);
    let is_negated = condition & 1 != 0;
    match condition >> 1 {
        0 => zero != is_negated,
        1 => carry != is_negated,
        2 => negative != is_negated,
        3 => overflow != is_negated,
        4 => (carry && !zero) != is_negated,
        5 => (negative == overflow) != is_negated,
        6 => (negative == overflow && !zero) != is_negated,
        _ => true,
    }
}

fn is_taken(it: &Instruction, words: Words) -> bool {
    let (value, wants_ones) = (words.operand(it.field(0, 5)), it.field(24, 1) != 0);
    match it.field(25, 6) {
        0b01_1010 if it.bits >> 31 == 0 => (value as u32 != 0) == wants_ones,
        0b01_1010 => (value != 0) == wants_ones,
        0b01_1011 => (value >> (it.field(31, 1) << 5 | it.field(19, 5)) & 1 != 0) == wants_ones,
        _ => holds(it.field(0, 4), words.0[FLAGS]),
    }
}

/// None for an instruction that means the same anywhere.
pub fn carry_out(it: &Instruction, words: Words, _: &Code, _: &Target) -> Option<Passage> {
    let (next, near) = (it.next_ip(), it.near_branch_target());
    let call = |to| words.moved_to(to).with(LINK.into(), next);
    Some(Passage::Done(match it.flow_control() {
        FlowControl::ConditionalBranch if !is_taken(it, words) => words.moved_to(next),
        FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => words.moved_to(near),
        FlowControl::Call => call(near),
        FlowControl::IndirectCall if it.is(0xffff_fc1f, 0xd63f_0000) => call(words.operand(it.field(5, 5))),
        // A call that authenticates its pointer, or a load of a constant beside the code.
        FlowControl::IndirectCall => return Some(Passage::Blocked),
        _ if instruction::slot_of(it).is_some() => return Some(Passage::Blocked),
        _ => words.moved_to(next).with_operand(it.field(0, 5), it.computed_address()?),
    }))
}

/// The instruction with which `code` starts, and what does the same at `slot`. The kernel sees to the caches.
pub fn copy_with_jump_back(code: &[u8], address: u64, slot: u64) -> Option<(Instruction, Vec<u8>)> {
    let it = instruction::decode(code, address).next()?;
    let jump = 0x1400_0000 | (address.wrapping_sub(slot) >> 2) as u32 & 0x3ff_ffff;
    Some((it, [it.bits, jump].map(u32::to_le_bytes).concat()))
}

/// glibc keeps the address in a `jmp_buf` scrambled with a secret of the process's.
pub fn long_jump_target(space: &Space, words: Words) -> Option<u64> {
    let secrets = ["__pointer_chk_guard", "__pointer_chk_guard_local"]
        .map(|name| space.addresses_of(Known(name, LOADERS)));
    let scrambled = space.code.word(words.argument(0).wrapping_add(11 * 8))?;
    let mut addresses =
        secrets.iter().flatten().filter_map(|&secret| Some(scrambled ^ space.code.word(secret)?));
    addresses.find(|&address| space.target.maps.is_code(address))
}

/// Each register has an aligned address, and a mask of the bytes from there.
pub fn set_watches(thread: Pid, slots: &[Slot]) -> std::io::Result<()> {
    const ON_IN_USER_MODE: u64 = 0b101;
    let count = ptrace::register_set(thread, WATCHPOINTS, 8).first().map_or(0, |&count| usize::from(count));
    if slots.len() > count {
        return Err(std::io::Error::other(format!("the processor has {count} of them")));
    }
    let register = |slot: &Slot| {
        let (bytes, kind) = (((1 << slot.size) - 1) << (slot.address % 8), if slot.on_reads { 3 } else { 2 });
        [slot.address & !7, bytes << 5 | kind << 3 | ON_IN_USER_MODE]
    };
    let registers = slots.iter().map(register).chain(std::iter::repeat([0, 0])).take(count.min(4));
    let bytes: Vec<u8> = std::iter::once(0).chain(registers.flatten()).flat_map(u64::to_le_bytes).collect();
    ptrace::set_register_set(thread, WATCHPOINTS, &bytes)
}

/// A bit for each slot that a trap may be for. The processor names some address of the access, which may be wide.
pub fn take_watch_status(thread: Pid, slots: &[Slot]) -> u64 {
    const WIDEST_ACCESS: u64 = 256;
    let address =
        ptrace::signal_info(thread).map_or(0, |(_, address)| rankscope_inspect::abi::untagged(address));
    let distance = |slot: &Slot| {
        slot.address.saturating_sub(address).max(address.saturating_sub(slot.address + slot.size - 1))
    };
    let nearest = slots.iter().map(distance).min();
    // Whether a write has hit shows in the value.
    let is_hit =
        |slot: &Slot| Some(distance(slot)) == nearest || (!slot.on_reads && distance(slot) < WIDEST_ACCESS);
    slots.iter().enumerate().fold(0, |status, (index, slot)| status | u64::from(is_hit(slot)) << index)
}

/// A watchpoint's trap comes before the access, which is through after one instruction. But a stop between an
/// exclusive load and its store makes the store fail, so such a loop must run freely to one of its exits.
pub fn ends_of_access(target: &Target, pc: u64) -> Option<Vec<u64>> {
    const LONGEST_LOOP: u64 = 16;
    let is_exclusive =
        |it: &Instruction| it.is(0x3f80_0000, 0x0800_0000) && (it.field(21, 1) == 0 || it.bits >> 31 == 1);
    let exits = || {
        instruction::at(target, pc).filter(is_exclusive)?;
        let around =
            |words: u64, sign: i64| instruction::at(target, pc.wrapping_add_signed(sign * 4 * words as i64));
        let load = (0..LONGEST_LOOP)
            .map_while(|it| around(it, -1))
            .find(|it| is_exclusive(it) && it.field(22, 1) == 1)?;
        let retries = |it: &Instruction| {
            it.flow_control() == FlowControl::ConditionalBranch && it.near_branch_target() == load.ip()
        };
        let end = (0..LONGEST_LOOP).map_while(|it| around(it, 1)).find(retries)?.next_ip();
        let inside = (load.ip()..end).step_by(4).filter_map(|address| instruction::at(target, address));
        let outside =
            inside.map(|it| it.near_branch_target()).filter(|to| *to != 0 && !(load.ip()..end).contains(to));
        Some(outside.chain([end]).collect())
    };
    Some(exits().unwrap_or_default())
}

pub fn ends_step(code: i32) -> bool {
    code == libc::TRAP_TRACE
}

/// None, since a watchpoint has a trap of its own before the step.
pub fn hits_of_step(_: &Armed, _: Pid) -> Vec<BreakpointId> {
    Vec::new()
}
