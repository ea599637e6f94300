//! A binary's call frame information: how to find a function's caller without a frame pointer.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, Encoding, EvaluationResult,
    Expression, FrameDescriptionEntry, LittleEndian, ParsedEhFrameHdr, RegisterRule, UnwindContext,
    UnwindSection,
};

use crate::Reader;
use crate::elf::ElfAddr;
use crate::elf::image::Image;
use crate::memory::CachedMemory;
use crate::registers::{Registers, SP, slot_of};

type Entry = FrameDescriptionEntry<Reader>;

pub(super) enum Rule {
    Undefined,
    Register(u16, i64),
    /// The frame's address plus an offset, and what is stored there.
    Address(i64),
    Saved(i64),
    Computed(Expression<Reader>),
    SavedAtComputed(Expression<Reader>),
}

/// The rules that hold at one instruction.
pub struct Row {
    pub(super) frame_address: Rule,
    pub(super) rules: Vec<(u16, Rule)>,
    pub(super) encoding: Encoding,
    pub is_signal_frame: bool,
    /// Of the instruction, within its function.
    pub distance_from_start: u64,
}

struct Section<S> {
    section: S,
    /// Where each entry's function starts. Static binaries and `.debug_frame` come with no index.
    starts: OnceCell<Vec<(u64, usize)>>,
}

pub struct CallFrames {
    bases: BaseAddresses,
    index: Option<ParsedEhFrameHdr<Reader>>,
    eh_frame: Section<EhFrame<Reader>>,
    debug_frame: Section<DebugFrame<Reader>>,
    rows: RefCell<HashMap<ElfAddr, Option<Rc<Row>>>>,
}

impl<S: UnwindSection<Reader>> Section<S> {
    fn search(&self, bases: &BaseAddresses, address: u64) -> Option<Entry> {
        let starts = self.starts.get_or_init(|| {
            let (mut starts, mut entries) = (Vec::new(), self.section.entries(bases));
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry {
                    starts.extend(
                        partial.parse(S::cie_from_offset).map(|it| (it.initial_address(), it.offset())),
                    );
                }
            }
            starts.sort();
            starts
        });
        let &(_, offset) = starts[..starts.partition_point(|&(start, _)| start <= address)].last()?;
        self.section.fde_from_offset(bases, offset.into(), S::cie_from_offset).ok()
    }

    fn row(&self, bases: &BaseAddresses, entry: Entry, address: u64) -> Option<Row> {
        let mut context = UnwindContext::new();
        let row = entry.unwind_info_for_address(&self.section, bases, &mut context, address).ok()?;
        let frame_address = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Rule::Register(register.0, *offset),
            CfaRule::Expression(expression) => Rule::Computed(expression.get(&self.section).ok()?),
        };
        let convert = |number: u16, rule: &RegisterRule<usize>| {
            Some(match rule {
                RegisterRule::SameValue => Rule::Register(number, 0),
                RegisterRule::Register(other) => Rule::Register(other.0, 0),
                RegisterRule::Offset(offset) => Rule::Saved(*offset),
                RegisterRule::ValOffset(offset) => Rule::Address(*offset),
                RegisterRule::Expression(expression) => {
                    Rule::SavedAtComputed(expression.get(&self.section).ok()?)
                }
                RegisterRule::ValExpression(expression) => {
                    Rule::Computed(expression.get(&self.section).ok()?)
                }
                _ => return None,
            })
        };
        let known = row.registers().filter(|(register, _)| slot_of(register.0).is_some());
        let rules = known.map(|(it, rule)| (it.0, convert(it.0, rule).unwrap_or(Rule::Undefined))).collect();
        Some(Row {
            frame_address,
            rules,
            encoding: entry.cie().encoding(),
            is_signal_frame: entry.is_signal_trampoline(),
            distance_from_start: address.wrapping_sub(entry.initial_address()),
        })
    }
}

impl CallFrames {
    pub fn read(image: &Image) -> Self {
        let section = |name| image.section(name).unwrap_or_default();
        let ((frames_at, frames), (index_at, index)) = (section(".eh_frame"), section(".eh_frame_hdr"));
        let bases = BaseAddresses::default().set_eh_frame(frames_at).set_eh_frame_hdr(index_at);
        let mut debug_frame = DebugFrame::new(section(".debug_frame").1, LittleEndian);
        let mut eh_frame = EhFrame::new(frames, LittleEndian);
        debug_frame.set_vendor(super::arch::VENDOR);
        eh_frame.set_vendor(super::arch::VENDOR);
        Self {
            index: EhFrameHdr::new(index, LittleEndian).parse(&bases, 8).ok(),
            bases,
            eh_frame: Section { section: eh_frame, starts: OnceCell::new() },
            debug_frame: Section { section: debug_frame, starts: OnceCell::new() },
            rows: RefCell::default(),
        }
    }

    pub fn row(&self, address: ElfAddr) -> Option<Rc<Row>> {
        let (bases, at) = (&self.bases, address.0);
        let read = || {
            let entry = match self.index.as_ref().and_then(|index| index.table()) {
                Some(table) => {
                    table.fde_for_address(&self.eh_frame.section, bases, at, EhFrame::cie_from_offset).ok()
                }
                None => self.eh_frame.search(bases, at),
            };
            let row = entry.and_then(|entry| self.eh_frame.row(bases, entry, at));
            row.or_else(|| self.debug_frame.row(bases, self.debug_frame.search(bases, at)?, at)).map(Rc::new)
        };
        self.rows.borrow_mut().entry(address).or_insert_with(read).clone()
    }
}

impl Row {
    pub(super) fn rule_of(&self, register: u16) -> Option<&Rule> {
        self.rules.iter().find(|(number, _)| *number == register).map(|(_, rule)| rule)
    }

    fn compute(
        &self,
        code: Expression<Reader>,
        frame: Option<u64>,
        registers: &Registers,
        memory: &CachedMemory,
    ) -> Option<u64> {
        let mut evaluation = code.evaluation(self.encoding);
        evaluation.set_max_iterations(256);
        if let Some(frame) = frame {
            evaluation.set_initial_value(frame);
        }
        let mut state = evaluation.evaluate().ok()?;
        loop {
            state = match state {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(gimli::Value::Generic(registers.get(register.0)?))
                }
                EvaluationResult::RequiresMemory { address, size, .. } => {
                    evaluation.resume_with_memory(gimli::Value::Generic(memory.number(address, size.into())?))
                }
                _ => return None,
            }
            .ok()?;
        }
        evaluation.value_result()?.to_u64(!0).ok()
    }

    fn apply(
        &self,
        rule: &Rule,
        frame: Option<u64>,
        registers: &Registers,
        memory: &CachedMemory,
    ) -> Option<u64> {
        match *rule {
            Rule::Undefined => None,
            Rule::Register(number, offset) => Some(registers.get(number)?.wrapping_add_signed(offset)),
            Rule::Address(offset) => Some(frame?.wrapping_add_signed(offset)),
            Rule::Saved(offset) => memory.word(frame?.wrapping_add_signed(offset)),
            Rule::Computed(code) => self.compute(code, frame, registers, memory),
            Rule::SavedAtComputed(code) => memory.word(self.compute(code, frame, registers, memory)?),
        }
    }

    /// The canonical frame address: the stack pointer before the call.
    pub fn frame_address(&self, registers: &Registers, memory: &CachedMemory) -> Option<u64> {
        self.apply(&self.frame_address, None, registers, memory)
    }

    pub fn caller(&self, frame: u64, registers: &Registers, memory: &CachedMemory) -> Registers {
        let mut caller = registers.preserved();
        caller.set(SP, Some(frame));
        for (number, rule) in &self.rules {
            // After `pop` or `leave`, the rule still names a slot below the stack pointer. The red zone keeps
            // it, and so does the register itself.
            let is_popped =
                matches!(*rule, Rule::Saved(offset) if frame.wrapping_add_signed(offset) < registers.sp());
            let restored = registers.get(*number).filter(|_| is_popped && !memory.keeps_red_zone());
            caller.set(*number, restored.or_else(|| self.apply(rule, Some(frame), registers, memory)));
        }
        caller
    }
}
