//! Gets a thread past a trap without lifting it, which would let other threads slip through.
//!
//! The instruction under the trap is copied to a page of ours, with a jump back behind it, so that a
//! pass costs one stop. Jumps and calls are carried out by us. The pages are never taken back.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use iced_x86::{ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rankscope_control::ptrace::{self, Status};
use rankscope_inspect::maps::Maps;
use rankscope_inspect::{Target, instruction};

use crate::code::Code;
use crate::thread::*;

const SLOT: u64 = 32;
const AREA: u64 = 64 << 10;
/// Well within what a 32-bit displacement spans.
const REACH: u64 = 1 << 30;
const JUMP_THROUGH_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
const SYSCALL: [u8; 2] = [0x0f, 0x05];

pub enum Passage {
    /// The thread is to run the copy.
    Through(u64),
    /// The instruction was a jump or a call, and has left these.
    Jump { to: u64, sp: u64 },
    /// There is no way but to lift the trap.
    Blocked,
    /// Something else has happened to the thread while we made room.
    Overtaken(Status),
}

#[derive(Default)]
pub struct Detours {
    /// The free part of each area.
    areas: Vec<std::ops::Range<u64>>,
    /// The instruction under each trap, and its copy.
    known: HashMap<u64, (Instruction, Option<u64>)>,
    /// The address and the length of what each slot has a copy of.
    origins: BTreeMap<u64, (u64, u64)>,
    has_no_room: bool,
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
fn branch(it: &Instruction, words: Words, code: &Code, target: &Target) -> Option<Passage> {
    let (next, near) = (it.next_ip(), it.near_branch_target());
    let jump_if = |is_taken| Passage::Jump { to: if is_taken { near } else { next }, sp: words.sp() };
    let call = |destination: Option<u64>| {
        let sp = words.sp().wrapping_sub(8);
        let pushed = destination.filter(|_| code.write(sp, &next.to_le_bytes()).is_ok());
        pushed.map_or(Passage::Blocked, |to| Passage::Jump { to, sp })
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

/// The top of the nearest gap below `address`: the heap grows into those above a program.
fn room_near(maps: &Maps, address: u64) -> Option<u64> {
    const LOWEST: u64 = 1 << 20;
    let below = maps.split_at(address).0;
    let floors = below.iter().rev().skip(1).map(|it| it.end).chain([LOWEST]);
    let mut gaps = below.iter().rev().zip(floors);
    gaps.find(|(above, floor)| above.start.saturating_sub(*floor) >= AREA)
        .map(|(above, _)| above.start - AREA)
}

fn find_syscall_instruction(target: &Target) -> Option<u64> {
    let mut code: Vec<_> = target.maps.all().iter().filter(|it| it.executable && it.readable).collect();
    code.sort_by_key(|it| (it.path != "[vdso]", !it.path.contains("/ld-"), it.path != target.program));
    code.into_iter().find_map(|it| {
        let bytes = target.memory.some_bytes(it.start, it.size().min(4 << 20) as usize);
        Some(it.start + bytes.windows(2).position(|pair| pair == SYSCALL)? as u64)
    })
}

/// Has the thread call `mmap`, with every signal held back but the one that tells us that it is done.
fn map_area(thread: &Thread, target: &Target, hint: u64) -> Result<Option<u64>, Status> {
    let Some(entry) = find_syscall_instruction(target) else { return Ok(None) };
    let Some(mask) = ptrace::swap_signal_mask(thread.tid, !(1 << (libc::SIGTRAP - 1))) else {
        return Ok(None);
    };
    let saved = thread.words();
    let (protection, flags) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let arguments =
        [(RDI, hint), (RSI, AREA), (RDX, protection as u64), (R10, flags as u64), (R8, u64::MAX), (R9, 0)];
    let call = saved.moved_to(entry).with(RAX, libc::SYS_mmap as u64);
    thread.set_words(arguments.into_iter().fold(call, |words, (index, value)| words.with(index, value)));
    ptrace::step(thread.tid, 0);
    let started = Instant::now();
    let outcome = loop {
        match ptrace::poll(Some(thread.tid)).map(|(_, status)| status) {
            Some(Status::Signal(libc::SIGTRAP)) if thread.read_words() => {
                break Ok(Some(thread.words().0[RAX]).filter(|&result| result < 1 << 63));
            }
            // A seccomp filter's answer.
            Some(Status::Signal(libc::SIGSYS)) => break Ok(None),
            Some(Status::Signal(number)) => ptrace::step(thread.tid, number),
            Some(Status::Interrupted | Status::GroupStop) => ptrace::step(thread.tid, 0),
            Some(other) => break Err(other),
            None if thread.tid.stat().is_none_or(|it| it.is_exiting) => break Ok(None),
            None if started.elapsed() < Duration::from_millis(1) => std::thread::yield_now(),
            None => std::thread::sleep(Duration::from_micros(100)),
        }
    };
    thread.set_words(saved);
    ptrace::swap_signal_mask(thread.tid, mask);
    outcome
}

impl Detours {
    fn slot_near(&mut self, address: u64, thread: &Thread, target: &Target) -> Result<Option<u64>, Status> {
        let is_near = |area: &std::ops::Range<u64>| !area.is_empty() && area.start.abs_diff(address) < REACH;
        if !self.areas.iter().any(is_near) && !self.has_no_room {
            let hint = room_near(&thread.tid.maps(), address).unwrap_or(0);
            self.areas.extend(map_area(thread, target, hint)?.map(|start| start..start + AREA));
            self.has_no_room = !self.areas.iter().any(is_near);
        }
        Ok(self.areas.iter_mut().find(|area| is_near(area)).map(|area| {
            area.start += SLOT;
            area.start - SLOT
        }))
    }

    fn copy(&mut self, address: u64, slot: u64, code: &Code) -> Option<u64> {
        let mut bytes = vec![0; 15];
        let length = code.read(address, &mut bytes);
        let mut decoder = Decoder::with_ip(64, &bytes[..length], address, DecoderOptions::NONE);
        let it = decoder.decode();
        let at = decoder.get_constant_offsets(&it).displacement_offset();
        bytes.truncate(it.len());
        if it.is_ip_rel_memory_operand() {
            let distance = it.ip_rel_memory_address().wrapping_sub(slot + it.len() as u64) as i64;
            bytes.get_mut(at..at + 4)?.copy_from_slice(&i32::try_from(distance).ok()?.to_le_bytes());
        }
        bytes.extend(JUMP_THROUGH_NEXT_WORD.into_iter().chain(it.next_ip().to_le_bytes()));
        code.write(slot, &bytes).ok()?;
        self.origins.insert(slot, (address, it.len() as u64));
        self.known.insert(address, (it, Some(slot)));
        Some(slot)
    }

    /// `thread` is held at a trap's address.
    pub fn passage(&mut self, thread: &Thread, code: &Code, target: &Target) -> Passage {
        let (words, address) = (thread.words(), thread.words().pc());
        let known =
            self.known.get(&address).copied().or_else(|| Some((instruction::at(target, address)?, None)));
        let Some((it, copy)) = known else { return Passage::Blocked };
        if let Some(slot) = copy {
            return Passage::Through(slot);
        }
        self.known.insert(address, (it, None));
        branch(&it, words, code, target).unwrap_or_else(|| match self.slot_near(address, thread, target) {
            Ok(slot) => slot
                .and_then(|slot| self.copy(address, slot, code))
                .map_or(Passage::Blocked, Passage::Through),
            Err(status) => Passage::Overtaken(status),
        })
    }

    /// Where a thread inside a detour is in the program, and whether it has yet to run the instruction.
    pub fn origin(&self, pc: u64) -> Option<(u64, bool)> {
        let (&slot, &(address, length)) = self.origins.range(..=pc).next_back()?;
        (pc - slot <= length).then_some((address + (pc - slot), pc == slot))
    }

    /// For code that has been unloaded or changed.
    pub fn forget(&mut self, is_gone: impl Fn(u64) -> bool) {
        self.known.retain(|&address, _| !is_gone(address));
    }
}
