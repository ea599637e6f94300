//! Gets a thread past a trap without lifting it, which would let other threads slip through.
//!
//! The instruction under the trap is copied to a page of ours, with a jump back behind it, so that a
//! pass costs one stop. Jumps and calls are carried out by us. The pages are never taken back.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rankscope_control::ptrace::{self, Status};
use rankscope_inspect::instruction::Instruction;
use rankscope_inspect::maps::Maps;
use rankscope_inspect::registers::{IN_USER_REGS, SYSTEM_CALL_ARGUMENTS};
use rankscope_inspect::{Target, instruction};
use rankscope_record::traps;

use crate::arch::{self, REACH, SYSTEM_CALL_INSTRUCTION};
use crate::code::Code;
use crate::thread::*;

const SLOT: u64 = 32;
const AREA: u64 = traps::AREA as u64;

#[allow(clippy::large_enum_variant, reason = "it is used at once")]
pub enum Passage {
    /// The thread is to run the copy.
    Through(u64),
    /// We have carried the instruction out, which has left these.
    Done(Words),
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
        let mut places = bytes.windows(SYSTEM_CALL_INSTRUCTION.len()).enumerate().step_by(traps::LENGTH);
        Some(it.start + places.find(|(_, code)| *code == SYSTEM_CALL_INSTRUCTION)?.0 as u64)
    })
}

/// Has the thread call `mmap`, with every signal held back but the one that tells us that it is done.
/// If we die meanwhile, so does the rank. Hence the probe reserves what most ranks need.
fn map_area(thread: &Thread, target: &Target, hint: u64) -> Result<Option<u64>, Status> {
    let Some(entry) = find_syscall_instruction(target) else { return Ok(None) };
    let Some(mask) = ptrace::swap_signal_mask(thread.tid, !(1 << (libc::SIGTRAP - 1))) else {
        return Ok(None);
    };
    let (saved, vectors) = (thread.words(), arch::SavedVectors::lost_in_system_call(thread.tid));
    let (protection, flags) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    let arguments = [hint, AREA, protection as u64, flags as u64, u64::MAX, 0];
    let call = saved.moved_to(entry).with(arch::CALL_NUMBER, libc::SYS_mmap as u64);
    let places = SYSTEM_CALL_ARGUMENTS.map(|number| IN_USER_REGS[usize::from(number)]);
    thread.set_words(
        places.into_iter().zip(arguments).fold(call, |words, (index, value)| words.with(index, value)),
    );
    ptrace::step(thread.tid, 0);
    let started = Instant::now();
    let outcome = loop {
        match ptrace::poll(Some(thread.tid)).map(|(_, status)| status) {
            Some(Status::Signal(libc::SIGTRAP)) if thread.read_words() => {
                break Ok(Some(thread.words().result()).filter(|&result| result < 1 << 63));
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
    vectors.into_iter().for_each(|it| it.restore(thread.tid));
    ptrace::swap_signal_mask(thread.tid, mask);
    outcome
}

impl Detours {
    pub fn has_areas(&self) -> bool {
        !self.areas.is_empty()
    }

    pub fn add_area(&mut self, start: u64) {
        self.areas.push(start..start + AREA);
    }

    fn slot_near(&mut self, address: u64, thread: &Thread, target: &Target) -> Result<Option<u64>, Status> {
        let is_near = |area: &std::ops::Range<u64>| !area.is_empty() && area.start.abs_diff(address) < REACH;
        if !self.areas.iter().any(is_near) && !self.has_no_room {
            let hint = room_near(&thread.tid.maps(), address).unwrap_or(0);
            map_area(thread, target, hint)?.into_iter().for_each(|start| self.add_area(start));
            self.has_no_room = !self.areas.iter().any(is_near);
        }
        Ok(self.areas.iter_mut().find(|area| is_near(area)).map(|area| {
            area.start += SLOT;
            area.start - SLOT
        }))
    }

    fn copy(&mut self, address: u64, slot: u64, code: &Code) -> Option<u64> {
        let mut bytes = vec![0; instruction::LONGEST];
        let length = code.read(address, &mut bytes);
        let (it, bytes) = arch::copy_with_jump_back(&bytes[..length], address, slot)?;
        code.write(slot, &bytes).ok()?;
        self.origins.insert(slot, (address, it.next_ip() - address));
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
        arch::carry_out(&it, words, code, target).unwrap_or_else(|| {
            match self.slot_near(address, thread, target) {
                Ok(slot) => slot
                    .and_then(|slot| self.copy(address, slot, code))
                    .map_or(Passage::Blocked, Passage::Through),
                Err(status) => Passage::Overtaken(status),
            }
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
