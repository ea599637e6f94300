//! Establishes the facts of a fault: what the instruction tried, and what is at that address.

use std::ffi::CString;

use rankscope_model::fault::{Access, Cause, Fault, MappedFile, Neighbour, Object, StackOverflow};
use rankscope_model::units::file_name;
use rankscope_model::{Owner, Signal};

use crate::abi::{is_wild, untagged};
use crate::instruction::{self, Instruction, Operand};
use crate::maps::Mapping;
use crate::memory::PAGE;
use crate::registers::Registers;
use crate::stack::Stack;
use crate::target::Target;
use crate::{names, unwind};

/// The kernel maps nothing below this, so such an address is a null pointer plus a little.
const NULL_ZONE: u64 = 64 * 1024;
/// An object that ends further from the address than this is not worth a mention.
const CLOSE: u64 = 64 * 1024;
/// The `si_code` of a general protection fault, for which the processor reports no address.
const SI_KERNEL: i32 = 0x80;

/// What the kernel said of a fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raised {
    pub signal: Signal,
    pub code: i32,
    pub address: u64,
}

/// What is known of a live process beyond its memory.
#[derive(Default)]
pub struct Surroundings {
    pub stack_limit: Option<u64>,
    /// The line of `/proc/cpuinfo` with the features.
    pub cpu_flags: Option<String>,
    pub heap_blocks: Vec<HeapBlock>,
    /// Whether the files that the target names are as they were at the fault.
    pub is_live: bool,
}

pub struct HeapBlock {
    pub start: u64,
    pub size: u64,
    /// The trace that allocated it.
    pub allocated: Vec<u64>,
}

struct Scene<'a> {
    target: &'a Target,
    registers: &'a Registers,
    stack: &'a Stack,
    around: &'a Surroundings,
}

/// `stack` starts at the faulting instruction, and `registers` are the ones there.
pub fn examine(
    target: &Target,
    raised: Raised,
    registers: &Registers,
    stack: &Stack,
    around: &Surroundings,
) -> Fault {
    let decoded =
        target.maps.is_code(registers.pc()).then(|| instruction::at(target, registers.pc())).flatten();
    let mut fault = Fault {
        signal: raised.signal,
        code: raised.code,
        // A trap may report the instruction after it.
        instruction: decoded
            .filter(|it| {
                !matches!(raised.signal, Signal::TRAP | Signal::SYS) || instruction::traps_in_place(it)
            })
            .map(|it| instruction::describe(target, &it, registers, around.cpu_flags.as_deref())),
        stack_damaged: stack.backtrace.damaged,
        ..Fault::default()
    };
    if raised.signal == Signal::ILL
        && let Some(address) = decoded.and_then(|it| instruction::refused_return(&it, registers))
    {
        (fault.address, fault.access, fault.cause) =
            (Some(address), Some(Access::Return), Cause::NonCanonical);
    }
    if !matches!(raised.signal, Signal::SEGV | Signal::BUS) {
        return fault;
    }
    let scene = Scene { target, registers, stack, around };
    let operands = decoded.map(|it| instruction::memory_operands(&it, registers)).unwrap_or_default();
    if raised.code == SI_KERNEL {
        scene.protection_fault(&mut fault, decoded, &operands);
    } else {
        let operand =
            operands.iter().find(|it| untagged(raised.address).wrapping_sub(untagged(it.address)) < it.size);
        match operand.filter(|it| is_wild(it.address)) {
            Some(_) => scene.protection_fault(&mut fault, decoded, &operands),
            None => scene.page_fault(&mut fault, raised.address, operand),
        }
        fault.access = fault.access.or_else(|| instruction::kind_of_access(&decoded?));
    }
    fault
}

impl Scene<'_> {
    fn protection_fault(&self, fault: &mut Fault, decoded: Option<Instruction>, operands: &[Operand]) {
        let Some(decoded) = decoded else { return };
        let destination = instruction::destination(self.target, &decoded, self.registers);
        let is_misaligned = |it: &&Operand| it.size >= 16 && !it.address.is_multiple_of(it.size);
        if let Some(operand) = operands.iter().find(|it| is_wild(it.address)) {
            (fault.address, fault.access, fault.cause) =
                (Some(operand.address), Some(operand.access), Cause::NonCanonical);
            fault.neighbour = self.pointed_to(operand.address, operand.base);
        } else if let Some(address) = instruction::return_address(self.target, &decoded, self.registers) {
            (fault.address, fault.access, fault.cause) = (address, Some(Access::Return), Cause::NonCanonical);
        } else if destination.is_some_and(is_wild) {
            (fault.address, fault.access, fault.cause) =
                (destination, Some(Access::Call), Cause::NonCanonical);
        } else if let Some(operand) = operands.iter().find(is_misaligned) {
            (fault.address, fault.access) = (Some(operand.address), Some(operand.access));
            fault.cause = Cause::Misaligned { alignment: operand.size };
        }
    }

    fn page_fault(&self, fault: &mut Fault, address: u64, operand: Option<&Operand>) {
        fault.address = Some(address);
        let is_fetch = untagged(address) == untagged(self.registers.pc());
        fault.access = if is_fetch { Some(self.arrival()) } else { operand.map(|operand| operand.access) };
        let base = operand.and_then(|operand| operand.base);
        let mapping = self.target.maps.at(address);
        fault.cause = match (mapping, self.stack_overflow(address).filter(|_| !is_fetch)) {
            (_, Some(overflow)) => Cause::StackOverflow(overflow),
            _ if address < NULL_ZONE => Cause::Null,
            _ if self.target.maps.all().is_empty() => Cause::Unknown,
            (Some(mapping), _) if fault.signal == Signal::BUS => self.mapped_file(mapping, address),
            (Some(mapping), _) => {
                Cause::Protected { object: self.name_of(mapping, address), readable: mapping.readable }
            }
            (None, _) => Cause::Unmapped,
        };
        if !is_fetch && matches!(fault.cause, Cause::Unmapped | Cause::Protected { .. }) {
            fault.neighbour = self.pointed_to(address, base).or_else(|| self.close_to(address));
        }
    }

    /// How the thread came to an address that is not code.
    fn arrival(&self) -> Access {
        let called = unwind::fresh_return_address(self.target, self.registers)
            .and_then(|it| instruction::call_before(self.target, it));
        match called {
            _ if unwind::has_just_returned(self.target, self.registers) => Access::Return,
            Some(_) => Access::Call,
            None => Access::Execute,
        }
    }

    /// The access is to the part of the stack that the thread has claimed, and that lies below its mapping.
    fn stack_overflow(&self, address: u64) -> Option<StackOverflow> {
        let (frames, sp) = (&self.stack.backtrace.frames, self.registers.sp());
        let outermost = frames.last()?.registers.sp();
        let home = self.target.maps.at(outermost).filter(|mapping| mapping.writable)?;
        // Probes of a large frame touch a page or so below the stack pointer.
        let is_claimed = address.saturating_add(2 * PAGE) >= sp && sp < home.start.saturating_add(2 * PAGE);
        if !is_claimed || address >= home.start || (self.stack.backtrace.damaged && sp < NULL_ZONE) {
            return None;
        }
        let size_of = |index: usize| frames[index].frame_address?.checked_sub(frames[index].registers.sp());
        let named = self.stack.entries.iter().filter(|entry| !entry.frame.inlined);
        let sizes = named
            .filter_map(|entry| Some((size_of(entry.physical)?, entry.frame.location.function.clone()?)));
        Some(StackOverflow {
            size: if home.path == "[stack]" { self.around.stack_limit } else { Some(home.size()) },
            needed: home.end - sp.min(address),
            largest_frame: sizes.max(),
        })
    }

    fn mapped_file(&self, mapping: &Mapping, address: u64) -> Cause {
        if !mapping.is_file() {
            return Cause::Unknown;
        }
        let path = std::path::Path::new(&mapping.path);
        let space = path.parent().filter(|_| self.around.is_live).and_then(|folder| {
            let folder = CString::new(folder.as_os_str().as_encoded_bytes()).ok()?;
            // SAFETY: zeros are a valid `statvfs`, and `folder` ends with a NUL.
            let status = unsafe {
                let mut status: libc::statvfs = std::mem::zeroed();
                (libc::statvfs(folder.as_ptr(), &mut status) == 0).then_some(status)?
            };
            Some((
                status.f_bavail.saturating_mul(status.f_frsize),
                status.f_blocks.saturating_mul(status.f_frsize),
            ))
        });
        Cause::MappedFile(MappedFile {
            path: mapping.path.clone(),
            offset: mapping.offset.saturating_add(address - mapping.start),
            size: path
                .metadata()
                .ok()
                .filter(|_| self.around.is_live && !mapping.deleted)
                .map(|status| status.len()),
            space,
        })
    }

    fn name_of(&self, mapping: &Mapping, address: u64) -> String {
        match (mapping.path.as_str(), self.variable_at(address)) {
            (_, Some((name, ..))) => format!("`{name}`"),
            ("[heap]", _) => "the heap".to_owned(),
            ("[stack]", _) => "the stack".to_owned(),
            ("", _) => "an anonymous mapping".to_owned(),
            (path, _) if mapping.executable => format!("the code of {}", file_name(path)),
            (path, _) if self.target.module_at(address).is_some() => {
                format!("the data of {}", file_name(path))
            }
            (path, _) => format!("the mapping of {path}"),
        }
    }

    /// The name, start and size of the last static variable at or below `address`.
    fn variable_below(&self, address: u64) -> Option<(String, u64, u64)> {
        let loaded = self.target.load(self.target.module_below(address)?)?;
        let symbol = loaded.binary.variable_below(loaded.in_file(address))?;
        Some((names::of_symbol(symbol.name), loaded.live(symbol.address), symbol.size))
    }

    fn variable_at(&self, address: u64) -> Option<(String, u64, u64)> {
        self.variable_below(address).filter(|(_, start, size)| address.wrapping_sub(*start) < *size)
    }

    fn block(&self, block: &HeapBlock, address: u64, by_pointer: bool) -> Neighbour {
        let object =
            Object::HeapBlock { allocated: Stack::of_addresses(self.target, &block.allocated).frames() };
        Neighbour { object, size: block.size, distance: address.wrapping_sub(block.start) as i64, by_pointer }
    }

    fn variable(&self, (name, start, size): (String, u64, u64), address: u64, by_pointer: bool) -> Neighbour {
        Neighbour {
            object: Object::Variable(name),
            size,
            distance: address.wrapping_sub(start) as i64,
            by_pointer,
        }
    }

    fn pointed_to(&self, address: u64, base: Option<u64>) -> Option<Neighbour> {
        let base = base?;
        let block = self.around.heap_blocks.iter().find(|block| base.wrapping_sub(block.start) < block.size);
        let found = block.map(|block| self.block(block, address, true));
        let found = found.or_else(|| Some(self.variable(self.variable_at(base)?, address, true)));
        found.filter(|it| it.distance as u64 >= it.size)
    }

    /// The object that ends just below the address, or starts just above it.
    fn close_to(&self, address: u64) -> Option<Neighbour> {
        let gap = |start: u64, size: u64| {
            start.checked_sub(address).or(address.checked_sub(start.saturating_add(size)))
        };
        let blocks =
            self.around.heap_blocks.iter().filter_map(|block| Some((gap(block.start, block.size)?, block)));
        if let Some((_, block)) = blocks.filter(|(gap, _)| *gap <= CLOSE).min_by_key(|(gap, _)| *gap) {
            return Some(self.block(block, address, false));
        }
        let is_close = |start, size| gap(start, size).is_some_and(|gap| gap <= CLOSE);
        // A few scalars may lie between an array and the end of the mapping.
        let variables = std::iter::successors(self.variable_below(address), |(_, start, _)| {
            self.variable_below(start.checked_sub(1)?)
        });
        if let Some(variable) =
            variables.take(32).find(|(_, start, size)| is_close(*start, *size) && *size >= 256)
        {
            return Some(self.variable(variable, address, false));
        }
        let (below, above) = self.target.maps.split_at(address);
        let candidates = below.iter().rev().take(2).chain(above.first());
        let mapping = candidates
            .filter(|it| it.writable && is_close(it.start, it.size()))
            .min_by_key(|it| gap(it.start, it.size()))?;
        let object = Object::Mapping(self.name_of(mapping, 0));
        Some(Neighbour {
            object,
            size: mapping.size(),
            distance: address.wrapping_sub(mapping.start) as i64,
            by_pointer: false,
        })
    }
}

/// Who is to blame for a floating-point trap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatTrap {
    User,
    /// Nobody, but the same instruction may be the user's when it is called from elsewhere.
    NotThisTime,
    Never,
}

/// A NaN is the user's if it is born in their code, or in a maths function that they called.
pub fn judge_float_trap(target: &Target, registers: &Registers, stack: &Stack) -> FloatTrap {
    if instruction::at(target, registers.pc()).is_some_and(|it| instruction::only_compares(&it)) {
        return FloatTrap::Never;
    }
    let frames = stack.frames();
    let is_maths = |frame: &&rankscope_model::Frame| {
        let intrinsics = ["pow", "matmul", "sum", "product", "norm2"].map(|name| format!("_gfortran_{name}"));
        rankscope_record::libraries::is_among("libm libmvec libimf libsvml", frame.module_name())
            || intrinsics.iter().any(|name| frame.function().starts_with(name))
            || (frame.owner != Owner::User && frame.location.module.as_ref() == Some(&target.program))
    };
    let in_maths = frames.iter().take_while(is_maths).count();
    match frames.get(in_maths) {
        Some(frame) if frame.owner == Owner::User => FloatTrap::User,
        _ if in_maths > 0 => FloatTrap::NotThisTime,
        _ => FloatTrap::Never,
    }
}
