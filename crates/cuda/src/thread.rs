//! One GPU thread: its frames as they were at the guilty instruction, and what is left of their registers.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use rankscope_sass::{Listing, Register};
use rankscope_values::{Absent, DeviceThread};

use crate::HostFacts;
use crate::code::{Code, JOIN};
use crate::cubin::{FrameRules, Home, INSTRUCTION_SIZE, Rule};
use crate::dump::{Dump, Lane, Warp, kind};
use crate::elf::Fields;
use crate::memory::Memory;

/// The frames beyond these have no variables.
pub const MOST_UNWOUND: usize = 32;
const STACK_POINTER: u8 = 1;
const ZERO_REGISTER: u8 = 255;

const LATER: &str = "it may have changed since the fault: the thread ran on";
const OVERWRITTEN: Absent = Absent::Lost("lost: the thread ran on after the fault, and reused the register");
const IN_DRIVER: Absent = Absent::Lost("lost: the driver's code has overwritten the registers");

#[derive(Clone, Default)]
pub struct MachineFrame {
    /// The guilty instruction, or a call.
    pub pc: u64,
    /// The instruction before which the registers are as we have them. None if the frame has ended.
    now: Option<u64>,
    general: Vec<Option<u32>>,
    /// In local memory.
    pub address: Option<u64>,
}

pub struct Thread<'a> {
    dump: &'a Dump,
    code: &'a Code<'a>,
    listing: Option<&'a Listing>,
    /// General registers and predicates, and then the warp's uniform ones.
    banks: [&'a [u8]; 4],
    pub lane: Lane,
    pub memory: Memory<'a>,
    guilty_pc: u64,
    frames: OnceCell<Vec<MachineFrame>>,
    /// What must be said of the values that were read since this was last emptied.
    pub labels: RefCell<BTreeSet<&'static str>>,
}

/// Where the thread is, and then the calls that led there.
pub fn path(dump: &Dump, lane: &Lane) -> Vec<u64> {
    let calls = dump.return_addresses(lane).into_iter().map(|it| it.wrapping_sub(INSTRUCTION_SIZE));
    std::iter::once(lane.pc).chain(calls).collect()
}

/// The frame of `path` that ran `guilty_pc`. The thread may have made calls since, or returned.
fn guilty_frame(code: &Code, path: &[u64], guilty_pc: u64) -> Option<usize> {
    let start = |pc| code.function_at(pc).map(|function| function.range.start);
    let guilty = start(guilty_pc);
    path.iter().position(|&pc| start(pc) == guilty)
}

/// The stack as it was at `guilty_pc`, and whether the callers in it are exact.
pub fn path_at(dump: &Dump, code: &Code, lane: &Lane, guilty_pc: u64) -> (Vec<u64>, bool) {
    let mut path = path(dump, lane);
    let found = guilty_frame(code, &path, guilty_pc);
    path.splice(..found.map_or(0, |index| index + 1), [guilty_pc]);
    (path, found.is_some())
}

impl<'a> Thread<'a> {
    pub fn new(
        (dump, host): (&'a Dump, &'a HostFacts),
        code: &'a Code<'a>,
        listing: Option<&'a Listing>,
        (warp, lane): (Warp, Lane),
        guilty_pc: u64,
    ) -> Self {
        let memory = Memory::new(dump, host, warp, lane);
        let own = |kind| dump.child_of_lane(kind, lane.row).map_or(&[][..], |it| dump.bytes(&it));
        let shared = |kind| dump.child(kind, warp.row).map_or(&[][..], |it| dump.bytes(it));
        let banks = [
            own(kind::REGISTERS),
            own(kind::PREDICATES),
            shared(kind::UNIFORM_REGISTERS),
            shared(kind::UNIFORM_PREDICATES),
        ];
        Self {
            dump,
            code,
            listing,
            banks,
            lane,
            memory,
            guilty_pc,
            frames: OnceCell::new(),
            labels: RefCell::default(),
        }
    }

    /// As the dump has it. In the driver's code only the stack pointer is still the kernel's.
    fn raw(&self, register: Register) -> Option<u32> {
        let (bank, number) = match register {
            Register::General(ZERO_REGISTER) => return Some(0),
            _ if self.lane.in_driver && register != Register::General(STACK_POINTER) => return None,
            Register::General(number) => (0, number),
            Register::Predicate(number) => (1, number),
            Register::Uniform(number) => (2, number),
            Register::UniformPredicate(number) => (3, number),
        };
        word(self.banks[bank].get(4 * usize::from(number)..))
    }

    pub fn has_left_its_stack(&self) -> bool {
        let pointer = self.raw(Register::General(STACK_POINTER)).map(u64::from);
        pointer.zip(self.memory.stack_limit()).is_some_and(|(pointer, limit)| pointer < limit)
    }

    fn caller_registers(&self, frame: &MachineFrame, rules: &FrameRules) -> Vec<Option<u32>> {
        let own = |number: u8| *frame.general.get(usize::from(number))?;
        let restored = |number| match rules.registers.get(&number) {
            _ if number == STACK_POINTER => frame.address.map(|address| address as u32),
            Some(Rule::Same) => own(number),
            Some(Rule::In(other)) => own(*other),
            Some(Rule::Saved(distance)) => {
                word(self.memory.local(frame.address?.checked_add_signed(*distance)?))
            }
            None => None,
        };
        (0..frame.general.len() as u8).map(restored).collect()
    }

    fn unwind(&self) -> Vec<MachineFrame> {
        let path = path(self.dump, &self.lane);
        let guilty = guilty_frame(self.code, &path, self.guilty_pc);
        let count = (self.banks[0].len() / 4).min(ZERO_REGISTER.into()) as u8;
        let mut general: Vec<_> = (0..count).map(|number| self.raw(Register::General(number))).collect();
        let mut frames = Vec::new();
        for &pc in path.iter().take(MOST_UNWOUND) {
            let mut frame = MachineFrame { pc, now: Some(pc), general: general.clone(), address: None };
            // After a call to nowhere nothing has run, and the registers are still the caller's.
            if let Some(cubin) = self.code.cubin_at(pc) {
                let rules = cubin.frame_rules(pc);
                let address = |(base, size): (u8, u64)| {
                    u64::from((*general.get(usize::from(base))?)?).checked_add(size)
                };
                frame.address = rules.base.and_then(address);
                general = self.caller_registers(&frame, &rules);
            }
            frames.push(frame);
        }
        let first = guilty.and_then(|index| frames.get(index).cloned()).unwrap_or_default();
        let replaced = guilty.map_or(0, |index| index + 1).min(frames.len());
        frames.splice(..replaced, [MachineFrame { pc: self.guilty_pc, ..first }]);
        frames
    }

    pub fn frames(&self) -> &[MachineFrame] {
        self.frames.get_or_init(|| self.unwind())
    }

    fn register_in(&self, frame: &MachineFrame, register: Register) -> Result<u32, Absent> {
        let value = match register {
            Register::General(ZERO_REGISTER) => Some(0),
            Register::General(number) => frame.general.get(usize::from(number)).copied().flatten(),
            _ => self.raw(register).filter(|_| frame.now == Some(self.lane.pc)),
        };
        value.ok_or(if self.lane.in_driver {
            IN_DRIVER
        } else {
            Absent::Lost("lost: a call has reused the register")
        })
    }

    fn contents(&self, frame: &MachineFrame, homes: &[Home]) -> Result<Vec<u8>, Absent> {
        let piece = |home: &Home| match *home {
            Home::Register(register) => self.register_in(frame, register),
            Home::Half(register, is_upper) => {
                Ok(self.register_in(frame, register)? >> (16 * u32::from(is_upper)) & 0xffff)
            }
            Home::Spilled(base, distance) => {
                let address =
                    u64::from(self.register_in(frame, Register::General(base))?) + u64::from(distance);
                word(self.memory.local(address)).ok_or(Absent::Lost("local memory is not in the dump"))
            }
        };
        let words = homes.iter().map(piece).collect::<Result<Vec<_>, _>>()?;
        Ok(words.into_iter().flat_map(u32::to_le_bytes).collect())
    }

    /// Whether nothing from the frame's instruction to the present can have written to `homes`.
    /// None if the machine code cannot be read.
    fn is_untouched(&self, frame: &MachineFrame, homes: &[Home]) -> Option<bool> {
        let now = frame.now?;
        if now == frame.pc {
            return Some(true);
        }
        let Some(written) = self.listing?.written_between(frame.pc, now) else { return Some(false) };
        Some(homes.iter().all(|home| match home {
            Home::Register(register) | Home::Half(register, _) => !written.contains(register),
            Home::Spilled(..) => now == frame.pc.wrapping_add(INSTRUCTION_SIZE),
        }))
    }

    /// Whether threads that skipped the guilty instruction can be running with this one by now.
    pub fn may_have_been_joined(&self) -> bool {
        const LONGEST_RUN: u64 = 1 << 12;
        let mut since = (self.guilty_pc..self.lane.pc).step_by(INSTRUCTION_SIZE as usize);
        self.lane.pc.wrapping_sub(self.guilty_pc) > LONGEST_RUN
            || since.any(|pc| self.code.has_opcode(pc, &JOIN))
    }

    /// Whether the thread ran more than the guilty instruction.
    pub fn has_run_on(&self) -> bool {
        !self.lane.in_driver && self.lane.pc.wrapping_sub(self.guilty_pc) > INSTRUCTION_SIZE
    }
}

fn word(bytes: Option<&[u8]>) -> Option<u32> {
    bytes.filter(|it| it.len() >= 4).map(|it| Fields(it).u32(0))
}

impl DeviceThread for Thread<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Absent> {
        let cubin =
            self.code.cubin_at(self.guilty_pc).or_else(|| self.code.cubin_at(self.memory.grid?.entry));
        let label = self.memory.read(cubin, address, buffer)?;
        self.labels.borrow_mut().extend(label);
        Ok(())
    }

    fn window(&self, address_class: u64) -> u64 {
        self.memory.window(address_class)
    }

    fn virtual_register(&self, frame: usize, name: &str) -> Result<Vec<u8>, Absent> {
        let frame = self.frames().get(frame).ok_or(Absent::OptimisedOut)?;
        let now = frame
            .now
            .ok_or(Absent::Lost("lost: the thread ran on after the fault, and left the function"))?;
        let (cubin, function) =
            self.code.cubin_at(frame.pc).zip(self.code.function_at(frame.pc)).ok_or(Absent::OptimisedOut)?;
        let map = cubin.register_map(&function);
        let homes_at = |pc: u64| map.homes(name, pc.wrapping_sub(function.range.start));
        let (then, later) = (homes_at(frame.pc).ok_or(Absent::OptimisedOut)?, homes_at(now));
        // Without the machine code, a variable that has stayed in its place is taken to be unchanged,
        // unless it may be a pointer that a failed load has cleared.
        let seems_untouched = || {
            let is_cleared = self.has_run_on() && self.contents(frame, &then) == Ok(vec![0; 8]);
            now > frame.pc && later.as_ref() == Some(&then) && !is_cleared
        };
        if self.is_untouched(frame, &then).unwrap_or_else(seems_untouched) {
            return self.contents(frame, &then);
        }
        let bytes = self.contents(frame, &later.ok_or(OVERWRITTEN)?)?;
        self.labels.borrow_mut().insert(LATER);
        Ok(bytes)
    }

    fn machine_register(&self, frame: usize, name: &str) -> Option<Result<Vec<u8>, Absent>> {
        let frame = self.frames().get(frame)?;
        if name == "pc" {
            return Some(Ok(frame.pc.to_le_bytes().to_vec()));
        }
        let register = Register::named(name)?;
        if matches!(register, Register::General(_)) && !self.lane.in_driver && self.raw(register).is_none() {
            return Some(Err(Absent::Lost("the kernel does not use this register")));
        }
        let homes = [Home::Register(register)];
        if !self.is_untouched(frame, &homes).unwrap_or(false) && !self.lane.in_driver {
            self.labels.borrow_mut().insert(LATER);
        }
        let size = if register.is_predicate() { 1 } else { 4 };
        Some(self.contents(frame, &homes).map(|bytes| bytes[..size].to_vec()))
    }

    fn coordinates(&self, name: &str) -> Option<[u32; 3]> {
        Some(match name {
            "threadIdx" => self.lane.id.thread.0,
            "blockIdx" => self.lane.id.block.0,
            "blockDim" => self.memory.grid?.block_size.0,
            "gridDim" => self.memory.grid?.size.0,
            _ => return None,
        })
    }
}

impl rankscope_sass::Lane for Thread<'_> {
    fn pc(&self) -> u64 {
        self.lane.pc
    }

    fn number(&self) -> u32 {
        self.lane.number
    }

    fn register(&self, register: Register) -> Option<u32> {
        self.raw(register)
    }

    fn thread_index(&self) -> [u32; 3] {
        self.lane.id.thread.0
    }

    fn block_index(&self) -> [u32; 3] {
        self.lane.id.block.0
    }

    fn dimensions(&self) -> Option<([u32; 3], [u32; 3])> {
        self.memory.grid.map(|grid| (grid.block_size.0, grid.size.0))
    }

    fn constant(&self, bank: u32, offset: u32) -> Option<u32> {
        word(self.memory.constant(bank, offset))
    }

    fn global(&self, address: u64) -> Option<u32> {
        word(self.dump.global(address))
    }
}
