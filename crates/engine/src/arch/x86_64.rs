//! How a thread of x86-64 is moved, called into and watched.

use iced_x86::{ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rankscope_control::{Pid, ptrace};
use rankscope_debug::BreakpointId;
use rankscope_inquire::CallPlan;
use rankscope_inspect::registers::{FLAGS, SYSTEM_CALL, THREAD_POINTER};
use rankscope_inspect::{Target, instruction};

use crate::code::Code;
use crate::detour::Passage;
use crate::halted::WHOLE_VECTOR_STATE;
use crate::space::Space;
use crate::thread::{PC_WORD, Words};
use crate::watch::{Armed, Slot};

const R9: usize = 8;
const R8: usize = 9;
const RAX: usize = 10;
const RCX: usize = 11;
const RDX: usize = 12;
const RSI: usize = 13;
const RDI: usize = 14;
const RSP: usize = 19;

/// The code of the SIGTRAP that `int3` raises, and how far past it that leaves the thread.
pub const FROM_TRAP_INSTRUCTION: i32 = libc::SI_KERNEL;
pub const PAST_TRAP: u64 = 1;
pub const SYSTEM_CALL_INSTRUCTION: &[u8] = &[0x0f, 0x05];
/// Where that takes the call's number from.
pub const CALL_NUMBER: usize = RAX;
/// How far a copy may be from its instruction: well within what a 32-bit displacement spans.
pub const REACH: u64 = 1 << 30;
pub const DWARF_FLAGS: Option<u16> = Some(49);
pub const FIRST_VECTOR: u16 = 17;
/// The FXSAVE area.
pub const BASIC_VECTOR_STATE: usize = 512;

impl Words {
    /// Elsewhere the kernel must not go back to make an interrupted system call again.
    pub fn moved_to(self, pc: u64) -> Self {
        self.with(PC_WORD, pc).with(SYSTEM_CALL, u64::MAX)
    }

    pub fn is_in_system_call(&self, _: &Code) -> bool {
        self.0[SYSTEM_CALL] as i64 >= 0
    }

    pub fn will_restart_system_call(&self) -> bool {
        self.0[SYSTEM_CALL] as i64 >= 0 && (-516..=-512).contains(&(self.0[RAX] as i64))
    }

    /// The registers at the start of a call, and what goes at their stack pointer.
    pub fn entering(self, plan: &CallPlan, return_address: u64) -> (Self, Vec<u8>) {
        const DIRECTION_FLAG: u64 = 1 << 10;
        let entry = self.moved_to(plan.address).with(RSP, plan.stack_pointer.wrapping_sub(8));
        let entry = entry.with(FLAGS, self.0[FLAGS] & !DIRECTION_FLAG).with(RAX, plan.vectors.len() as u64);
        let integers = [RDI, RSI, RDX, RCX, R8, R9].into_iter().zip(&plan.integers);
        let stack = [&return_address.to_le_bytes()[..], &plan.stack].concat();
        (integers.fold(entry, |words, (index, &value)| words.with(index, value)), stack)
    }

    pub fn with_result_of(self, returned: Self) -> Self {
        self.with(RAX, returned.0[RAX]).with(RDX, returned.0[RDX])
    }
}

pub struct SavedVectors(Vec<u8>);

impl SavedVectors {
    pub fn of(thread: Pid) -> Self {
        Self(ptrace::vector_state(thread, WHOLE_VECTOR_STATE))
    }

    pub fn lost_in_system_call(_: Pid) -> Option<Self> {
        None
    }

    pub fn restore(&self, thread: Pid) {
        let _ = ptrace::set_vector_state(thread, &self.0);
    }
}

/// Puts an x87 register or the low half of a vector register into an XSAVE area.
pub fn store_vector(area: &mut [u8], register: u16, bytes: &[u8]) -> Option<()> {
    const PARTS_IN_USE: usize = 512;
    let (start, part) = match usize::from(register) {
        number @ 17..=32 => (160 + 16 * (number - 17), 2),
        number @ 33..=40 => (32 + 16 * (number - 33), 1),
        _ => return None,
    };
    area.get_mut(start..start + 16)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
    area.get_mut(PARTS_IN_USE).map(|parts| *parts |= part)
}

/// Those are the x87 and SSE parts of an XSAVE area.
pub fn mark_basic_vectors_used(area: &mut [u8]) {
    area.get_mut(BASIC_VECTOR_STATE).into_iter().for_each(|parts| *parts |= 3);
}

fn holds(condition: ConditionCode, flags: u64) -> bool {
    use ConditionCode::*;
    let [carry, parity, zero, sign, overflow] = [0, 2, 6, 7, 11].map(|bit| flags >> bit & 1 != 0);
    let is_negated = matches!(condition, no | ae | ne | a | ns | np | ge | g);
    is_negated
        != match condition {
            o | no => overflow,
            b | ae => carry,
            e | ne => zero,
            be | a => carry || zero,
            s | ns => sign,
            p | np => parity,
            l | ge => sign != overflow,
            le | g => zero || sign != overflow,
            None => true,
        }
}

/// None for an instruction that means the same anywhere.
pub fn carry_out(it: &Instruction, words: Words, code: &Code, target: &Target) -> Option<Passage> {
    let (next, near) = (it.next_ip(), it.near_branch_target());
    let jump_if = |is_taken| Passage::Done(words.moved_to(if is_taken { near } else { next }));
    let call = |destination: Option<u64>| {
        let sp = words.sp().wrapping_sub(8);
        let pushed = destination.filter(|_| code.write(sp, &next.to_le_bytes()).is_ok());
        pushed.map_or(Passage::Blocked, |to| Passage::Done(words.moved_to(to).with(RSP, sp)))
    };
    Some(match it.flow_control() {
        _ if it.is_jmp_short_or_near() => jump_if(true),
        _ if it.is_jcc_short_or_near() => jump_if(holds(it.condition_code(), words.0[FLAGS])),
        _ if it.mnemonic() == Mnemonic::Jrcxz => jump_if(words.0[RCX] == 0),
        _ if it.is_call_near() => call(Some(near)),
        FlowControl::IndirectCall => {
            target.memory.forget();
            call(instruction::destination(target, it, &words.registers()))
        }
        _ if near != 0 => Passage::Blocked,
        _ => return None,
    })
}

/// The instruction with which `code` starts, and what does the same at `slot`.
pub fn copy_with_jump_back(code: &[u8], address: u64, slot: u64) -> Option<(Instruction, Vec<u8>)> {
    const JUMP_THROUGH_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    let mut decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    let it = decoder.decode();
    let at = decoder.get_constant_offsets(&it).displacement_offset();
    let mut bytes = code.get(..it.len())?.to_vec();
    if it.is_ip_rel_memory_operand() {
        let distance = it.ip_rel_memory_address().wrapping_sub(slot + it.len() as u64) as i64;
        bytes.get_mut(at..at + 4)?.copy_from_slice(&i32::try_from(distance).ok()?.to_le_bytes());
    }
    bytes.extend(JUMP_THROUGH_NEXT_WORD.into_iter().chain(it.next_ip().to_le_bytes()));
    Some((it, bytes))
}

/// glibc keeps the address in a `jmp_buf` scrambled with a secret of the process's.
pub fn long_jump_target(space: &Space, words: Words) -> Option<u64> {
    let scrambled = space.code.word(words.0[RDI].wrapping_add(7 * 8))?;
    let address = scrambled.rotate_right(17) ^ space.code.word(words.0[THREAD_POINTER].wrapping_add(0x30))?;
    space.target.maps.is_code(address).then_some(address)
}

const STATUS: usize = 6;
const CONTROL: usize = 7;

pub fn set_watches(thread: Pid, slots: &[Slot]) -> std::io::Result<()> {
    // The kernel checks each address against the length that is set.
    ptrace::set_debug_register(thread, CONTROL, 0)?;
    let mut control = 0;
    for (index, slot) in slots.iter().enumerate() {
        ptrace::set_debug_register(thread, index, slot.address)?;
        let length: u64 = match slot.size {
            8 => 2,
            size => size - 1,
        };
        let kind = if slot.on_reads { 3 } else { 1 };
        control |= 1 << (2 * index) | (length << 2 | kind) << (16 + 4 * index);
    }
    ptrace::set_debug_register(thread, CONTROL, control)
}

/// A bit for each slot that a trap was for.
pub fn take_watch_status(thread: Pid, slots: &[Slot]) -> u64 {
    let status = ptrace::read_debug_register(thread, STATUS) & ((1 << slots.len()) - 1);
    if status != 0 {
        let _ = ptrace::set_debug_register(thread, STATUS, 0);
    }
    status
}

/// None, since a watchpoint's trap comes after the access.
pub fn ends_of_access(_: &Target, _pc: u64) -> Option<Vec<u64>> {
    None
}

/// A step over a system call has the second code.
pub fn ends_step(code: i32) -> bool {
    matches!(code, libc::TRAP_TRACE | libc::TRAP_BRKPT)
}

/// One trap reports both a step and its access.
pub fn hits_of_step(armed: &Armed, thread: Pid) -> Vec<BreakpointId> {
    armed.take_hits(thread)
}
