//! The instructions of one function, and of the functions that the compiler put in its section.

use std::collections::BTreeSet;

use crate::cubin::{Code, Patch};
use crate::flow::Flow;
use crate::instruction::{BYTES, Instruction};
use crate::register::Register;

pub struct Listing {
    /// Without gaps, from the entry on.
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) architecture: u32,
    /// The indices at which functions begin.
    pub(crate) functions: Vec<usize>,
    /// Pairs of a jump through a table and one of its targets.
    pub(crate) jumps: Vec<(usize, usize)>,
}

/// Shows what the loader put in, in place of the number that stands in for it.
fn patched(instruction: &Instruction, patch: &Patch) -> Instruction {
    let stand_in = instruction.operands.last().filter(|last| last.integer().is_some());
    let head = stand_in.and_then(|last| instruction.text.strip_suffix(&last.text));
    let is_move = instruction.family() == "MOV";
    let text = match (head, patch.value) {
        (Some(head), Some(value)) if is_move => format!("{head}{value:#x}"),
        (Some(head), _)
            if instruction.opcode == "CALL" && instruction.has("ABS") && !patch.symbol.is_empty() =>
        {
            format!("{head}`({})", patch.symbol)
        }
        _ => instruction.text.clone(),
    };
    let is_patched = !(is_move && head.is_some() && patch.value.is_some());
    let parsed = Instruction::parse(&text).unwrap_or_else(|| instruction.clone());
    Instruction { address: instruction.address, is_patched, ..parsed }
}

impl Listing {
    /// Reads what `nvdisasm` prints for bare code. `architecture` is 90 for sm_90.
    pub fn parse(text: &str, architecture: u32) -> Option<Self> {
        let lines = text.lines().filter(|line| line.trim_start().starts_with("/*"));
        let instructions: Vec<_> = lines.filter_map(Instruction::parse).collect();
        let is_whole =
            instructions.windows(2).all(|it| it[0].address.checked_add(BYTES) == Some(it[1].address));
        let listing = Self { instructions, architecture, functions: Vec::new(), jumps: Vec::new() };
        (is_whole && !listing.instructions.is_empty()).then_some(listing)
    }

    pub(crate) fn of(code: &Code, text: &str) -> Option<Self> {
        let mut listing = Self::parse(text, code.architecture).filter(|it| it.start() == code.address)?;
        let count = listing.instructions.len();
        // The padding at the end is not listed, but all else must be.
        let last = listing.instructions.last()?;
        if count != code.bytes.len() / BYTES as usize && !matches!(last.opcode.as_str(), "BRA" | "NOP") {
            return None;
        }
        let index = |offset: u64| usize::try_from(offset / BYTES).ok().filter(|&index| index < count);
        for patch in &code.layout.patches {
            if let Some(index) = index(patch.offset) {
                listing.instructions[index] = patched(&listing.instructions[index], patch);
            }
        }
        listing.functions = code.layout.functions.iter().filter_map(|&offset| index(offset)).collect();
        listing.jumps =
            code.layout.jumps.iter().filter_map(|&(from, to)| index(from).zip(index(to))).collect();
        Some(listing)
    }

    fn start(&self) -> u64 {
        self.instructions[0].address
    }

    pub(crate) fn index_of(&self, pc: u64) -> Option<usize> {
        let offset = pc.checked_sub(self.start()).filter(|offset| offset % BYTES == 0)?;
        usize::try_from(offset / BYTES).ok().filter(|&index| index < self.instructions.len())
    }

    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    pub fn at(&self, pc: u64) -> Option<&Instruction> {
        self.index_of(pc).map(|index| &self.instructions[index])
    }

    /// The instruction at `pc`, with up to `reach` on each side.
    pub fn around(&self, pc: u64, reach: usize) -> &[Instruction] {
        let Some(index) = self.index_of(pc) else { return &[] };
        let last = index.saturating_add(reach).min(self.instructions.len() - 1);
        &self.instructions[index.saturating_sub(reach)..=last]
    }

    /// The registers that a lane may have written on any way from `error_pc` to `lane_pc`, the faulting
    /// instruction's own included. `None` if there is no such way within this listing.
    pub fn written_between(&self, error_pc: u64, lane_pc: u64) -> Option<BTreeSet<Register>> {
        let (error, end) = (self.index_of(error_pc)?, self.index_of(lane_pc)?);
        let flow = Flow::new(self, &[error, end]);
        let after = flow.reachable_from(error);
        let between = flow.leading_to(end, |index| after[index]);
        after[end].then(|| flow.written_by(&between).iter().collect())
    }
}
