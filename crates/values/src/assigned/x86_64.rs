//! Tells from the machine code of x86-64 that a local has not been assigned yet.
//!
//! It claims so only if no path to the frame's instruction writes the variable or takes its address.
//! It understands frames that are addressed through `rbp`, as unoptimised code has them; optimised
//! code has no location for such a variable in the first place.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use gimli::{Operation, constants as dw};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use rankscope_inspect::ElfAddr;
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::registers::FP;

use crate::Scope;
use crate::location::only_operation;
use crate::types::{Type, type_entry};

const LARGEST_FUNCTION: u64 = 1 << 16;

/// One instruction's use of the frame.
struct Access {
    /// From `rbp`.
    bytes: Range<i64>,
    /// It can have run by now, and writes them or takes their address.
    may_have_assigned: bool,
}

type Accesses = Option<Rc<[Access]>>;

thread_local! {
    /// By function and instruction. Most ranks are at the same few.
    static ACCESSES: RefCell<HashMap<(Die, ElfAddr), Accesses>> = RefCell::default();
}

fn may_assign(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> bool {
    let is_written =
        |used: &iced_x86::UsedMemory| used.base() == Register::RBP && used.access() != OpAccess::Read;
    instruction.mnemonic() == Mnemonic::Lea || factory.info(instruction).used_memory().iter().any(is_written)
}

/// The instructions that can have run before the one at `current`. None if that cannot be told.
fn before(code: &[Instruction], current: usize) -> Option<Vec<bool>> {
    let positions: HashMap<u64, usize> =
        code.iter().enumerate().map(|(index, it)| (it.ip(), index)).collect();
    let mut sources = vec![Vec::new(); code.len() + 1];
    for (index, instruction) in code.iter().enumerate() {
        let flow = instruction.flow_control();
        if matches!(flow, FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch) {
            sources[*positions.get(&instruction.near_branch_target())?].push(index);
        }
        match flow {
            FlowControl::IndirectBranch => return None,
            FlowControl::UnconditionalBranch | FlowControl::Return => {}
            _ => sources[index + 1].push(index),
        }
    }
    let (mut reached, mut pending) = (vec![false; code.len()], vec![current]);
    while let Some(index) = pending.pop() {
        // An exception lands here, from we know not where.
        if index > 0 && sources[index].is_empty() {
            return None;
        }
        pending
            .extend(sources[index].iter().filter(|&&source| !std::mem::replace(&mut reached[source], true)));
    }
    Some(reached)
}

impl Scope<'_> {
    /// Where the variable lies from `rbp`, if it has one fixed place in such a frame.
    fn slot(&self, variable: Die) -> Option<Range<i64>> {
        let operation = only_operation(variable, variable.attribute(dw::DW_AT_location)?.exprloc_value()?)?;
        let frame = self.frame().ok().filter(|_| matches!(operation, Operation::FrameOffset { .. }))?;
        let base =
            frame.registers.get(FP).filter(|base| Some(base.wrapping_add(16)) == frame.frame_address)?;
        let start = self.place_of(variable).ok()?.address()?.wrapping_sub(base) as i64;
        let size = self.size_of(&Type::of(variable)).unwrap_or(8);
        Some(start..start.checked_add_unsigned(size)?).filter(|_| start < 0)
    }

    fn accesses(&self, function: Die) -> Accesses {
        // A contained procedure writes its host's variables.
        if function.children().iter().any(|child| child.tag == dw::DW_TAG_subprogram) {
            return None;
        }
        let [range] = function.ranges().take(2).collect::<Vec<_>>()[..] else { return None };
        let length = range.end.checked_sub(range.begin).filter(|&length| length <= LARGEST_FUNCTION)?;
        let start = self.loaded?.live(ElfAddr(range.begin));
        let bytes = self.target.code(start, length as usize);
        let code: Vec<Instruction> =
            Decoder::with_ip(64, &bytes, start, DecoderOptions::NONE).into_iter().collect();
        let copies_base = |it: &Instruction| {
            it.op_count() > 1
                && it.op1_kind() == OpKind::Register
                && it.op1_register() == Register::RBP
                && it.op0_register() != Register::RSP
        };
        let is_opaque = |it: &Instruction| it.is_invalid() || copies_base(it);
        if code.iter().any(is_opaque) {
            return None;
        }
        let address = self.frame().ok()?.address();
        let reached = before(&code, code.iter().position(|it| (it.ip()..it.next_ip()).contains(&address))?)?;
        let mut factory = InstructionInfoFactory::new();
        let access = |(instruction, has_run): (&Instruction, bool)| {
            let (start, size) =
                (instruction.memory_displacement64() as i64, instruction.memory_size().size().max(1));
            let may_have_assigned = has_run && may_assign(instruction, &mut factory);
            Access { bytes: start..start.saturating_add(size as i64), may_have_assigned }
        };
        Some(
            code.iter()
                .zip(reached)
                .filter(|(it, _)| it.memory_base() == Register::RBP)
                .map(access)
                .collect(),
        )
    }

    fn is_never_written(&self, variable: Die, slot: &Range<i64>) -> Option<bool> {
        // `longjmp` keeps what is volatile, on a path that the code does not show.
        type_entry(variable).filter(|ty| ty.tag != dw::DW_TAG_volatile_type)?;
        let key = (self.physical_function().ok()?, self.address().ok()?);
        let all = ACCESSES
            .with_borrow_mut(|known| known.entry(key).or_insert_with(|| self.accesses(key.0)).clone())?;
        let own = || all.iter().filter(|it| it.bytes.start < slot.end && slot.start < it.bytes.end);
        Some(own().next().is_some() && !own().any(|access| access.may_have_assigned))
    }

    /// None for a variable that has no fixed place in an unoptimised frame.
    pub(super) fn is_proven_unassigned(&self, variable: Die) -> Option<bool> {
        let slot = self.slot(variable)?;
        Some(Type::of(variable).scalar().is_some() && self.is_never_written(variable, &slot) == Some(true))
    }
}
