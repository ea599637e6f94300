//! One instruction, taken apart: `@!P0 LDG.E.64 R2, desc[UR4][R2.64+0x10]`.

use crate::operand::Operand;
use crate::register::Register;

/// The size of an instruction, from sm_70 on.
pub(crate) const BYTES: u64 = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub address: u64,
    pub text: String,
    pub opcode: String,
    pub modifiers: Vec<String>,
    pub(crate) guard: Option<Operand>,
    pub(crate) operands: Vec<Operand>,
    /// The loader changes a field of it, so a number in the listing may not be the one that ran.
    pub(crate) is_patched: bool,
    pub(crate) reads: Vec<Register>,
    pub(crate) writes: Vec<Register>,
}

impl Instruction {
    /// Takes a line of `nvdisasm`, `cuobjdump` or `cuda-gdb`, with or without its address.
    pub fn parse(line: &str) -> Option<Self> {
        let line = line.trim();
        let (address, rest) = match line.strip_prefix("/*") {
            Some(rest) => {
                rest.split_once("*/").and_then(|(a, b)| Some((u64::from_str_radix(a, 16).ok()?, b)))?
            }
            None => (0, line.rsplit_once(">:").map_or(line, |(_, rest)| rest)),
        };
        // Annotations are written `(*"…"*)`.
        let rest = [";", "(*", "/*"].iter().fold(rest, |rest, end| rest.split(end).next().unwrap_or(rest));
        let mut words = rest.split_whitespace().peekable();
        let guard = words.next_if(|word| word.starts_with('@')).map(|word| Operand::parse(&word[1..]));
        let mut name = words.next()?.split('.').map(String::from);
        let opcode = name.next()?;
        let is_opcode = opcode.starts_with(|it: char| it.is_ascii_uppercase())
            && opcode.bytes().all(|it| it.is_ascii_uppercase() || it.is_ascii_digit() || it == b'_');
        if !is_opcode || guard.as_ref().is_some_and(|guard| !guard.is_predicate()) {
            return None;
        }
        // Only a space parts the register of `RET R20 0x0` from its base, but one may stand in `c[0x0] [0x8]`.
        let operands = words.collect::<Vec<_>>().join(" ").replace("] [", "][").replace(" + ", "+");
        let operands = operands.split([',', ' ']).filter(|it| !it.is_empty()).map(Operand::parse).collect();
        let mut instruction = Self {
            address,
            text: rest.split_whitespace().collect::<Vec<_>>().join(" "),
            opcode,
            modifiers: name.collect(),
            guard,
            operands,
            is_patched: false,
            reads: Vec::new(),
            writes: Vec::new(),
        };
        (instruction.reads, instruction.writes) = (instruction.find_reads(), instruction.find_writes());
        Some(instruction)
    }

    /// The registers that it reads, its guard first.
    pub fn reads(&self) -> &[Register] {
        &self.reads
    }

    /// The registers that it may write, not counting what a function does that it calls.
    pub fn writes(&self) -> &[Register] {
        &self.writes
    }

    pub(crate) fn has(&self, modifier: &str) -> bool {
        self.modifiers.iter().any(|it| it == modifier)
    }

    pub(crate) fn has_only(&self, known: &[&str]) -> bool {
        self.modifiers.iter().all(|it| known.contains(&it.as_str()))
    }

    /// The opcode, or for one that works on uniform registers, that of its twin for each lane.
    pub(crate) fn family(&self) -> &str {
        match self.opcode.as_str() {
            "S2UR" => "S2R",
            "VOTEU" => "VOTE",
            "UP2UR" => "P2R",
            "UR2UP" => "R2P",
            "UBMSK" | "UBREV" | "UF2FP" | "UFLO" | "UIADD3" | "UIMAD" | "UISETP" | "ULDC" | "ULEA"
            | "ULEPC" | "ULOP" | "ULOP3" | "ULOP32I" | "UMOV" | "UPLOP3" | "UPOPC" | "UPRMT" | "UPSETP"
            | "USEL" | "USGXT" | "USHF" | "USHL" | "USHR" => &self.opcode[1..],
            opcode => opcode,
        }
    }
}
