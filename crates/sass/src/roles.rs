//! Which operands an instruction writes, and how many registers each one spans.
//!
//! A listing names only the first register of a wide value. Too many written registers cost knowledge;
//! too few would give wrong values. So where we are unsure, we say more.

use crate::explain;
use crate::instruction::Instruction;
use crate::operand::{Form, Operand, Sign, Term};
use crate::register::Register;

fn is_wide_type(name: &str) -> bool {
    matches!(name, "64" | "F64" | "S64" | "U64")
}

impl Instruction {
    /// How many of the leading operands receive results.
    pub(crate) fn result_count(&self) -> usize {
        let is_predicate = |it: &&Operand| it.is_predicate() && it.sign == Sign::Plain;
        let predicates =
            |from: usize| self.operands.iter().skip(from).take(2).take_while(is_predicate).count();
        let leading = predicates(0);
        let count = match self.family() {
            "BRA" | "BRX" | "BRXU" | "JMP" | "JMX" | "JMXU" | "CALL" | "RET" | "EXIT" | "KILL" | "BREAK"
            | "BSSY" | "BSYNC" | "YIELD" | "WARPSYNC" | "NANOSLEEP" | "BAR" | "R2B" | "SETCTAID"
            | "SETLMEMBASE" | "PMTRIG" | "USETSHMSZ" | "CCTLT" => 0,
            "FCHK" | "R2P" => 1,
            "PLOP3" | "PSETP" | "ISETP" | "FSETP" | "DSETP" | "HSETP2" => 2,
            "VOTE" => self.operands.len().saturating_sub(1),
            "TEX" | "TLD" | "TLD4" | "TMML" | "TXD" | "TXQ" => leading + 2,
            _ if self.operands.get(leading).and_then(Operand::register).is_none() => leading,
            _ if leading > 0 => leading + 1,
            _ => 1 + predicates(1),
        };
        count.min(self.operands.len())
    }

    pub(crate) fn results(&self) -> &[Operand] {
        &self.operands[..self.result_count()]
    }

    pub(crate) fn sources(&self) -> &[Operand] {
        &self.operands[self.result_count()..]
    }

    /// The size of what a load, store or atomic operation moves for each lane.
    pub(crate) fn data_bytes(&self) -> u32 {
        let size = |name: &String| match name.as_str() {
            "U8" | "S8" => Some(1),
            "U16" | "S16" => Some(2),
            "128" | "F32x4" | "F16x8" | "BF16x8" => Some(16),
            "F32x2" | "F16x4" | "BF16x4" => Some(8),
            "256" => Some(32),
            name => is_wide_type(name).then_some(8),
        };
        self.modifiers.iter().find_map(size).unwrap_or(4)
    }

    /// The registers of a matrix product's result.
    fn accumulator_width(&self) -> u8 {
        let shape = self.modifiers.iter().find(|it| it.starts_with(|it: char| it.is_ascii_digit()));
        let shape = shape.map_or("", String::as_str);
        let words = match shape.strip_prefix("64x").and_then(|it| it.split('x').next()?.parse::<u16>().ok()) {
            Some(columns) => (columns / 2).min(128) as u8,
            None if shape.starts_with('8') && self.opcode != "HMMA" => 2,
            None => 4,
        };
        let is_half = self.modifiers.iter().find(|it| matches!(it.as_str(), "F16" | "F32"));
        match self.opcode.as_str() {
            "DMMA" => words.saturating_mul(2),
            _ if is_half.is_some_and(|it| it == "F16") => words / 2,
            _ => words,
        }
    }

    fn conversion_width(&self, is_result: bool) -> u8 {
        let is_float = |it: &&String| matches!(it.as_str(), "F16" | "BF16" | "F32" | "F64");
        let mut floats = self.modifiers.iter().filter(is_float);
        let is_wide = match (self.opcode.as_str(), is_result) {
            ("F2F", false) => floats.nth(1).is_some_and(|it| it == "F64"),
            ("F2I", true) | ("I2F", false) => self.has("S64") || self.has("U64"),
            _ => floats.next().is_some_and(|it| it == "F64"),
        };
        1 + u8::from(is_wide)
    }

    /// How many registers the operand with this index spans.
    pub(crate) fn width(&self, index: usize) -> u8 {
        let source = index.checked_sub(self.result_count());
        let is_result = source.is_none();
        let pair_if = |condition: bool| 1 + u8::from(condition);
        if self.operands.get(index).is_none_or(Operand::is_predicate) {
            return 1;
        }
        match self.family() {
            "DADD" | "DMUL" | "DFMA" | "DMNMX" | "DSETP" | "LEPC" | "GETLMEMBASE" | "SETLMEMBASE"
            | "CALL" | "RET" | "BRX" | "BRXU" | "JMX" | "JMXU" | "UCLEA" => 2,
            "CS2R" => pair_if(!self.has("32")),
            "IMAD" | "IMUL" if is_result => pair_if(self.has("WIDE")),
            "IMAD" => pair_if(source == Some(2) && (self.has("WIDE") || self.has("HI"))),
            "F2F" | "F2I" | "I2F" | "FRND" => self.conversion_width(is_result),
            "SHF" => 1,
            "MATCH" => pair_if(!is_result && self.has("U64")),
            "LDSM" | "STSM" => [4, 2].into_iter().find(|count| self.has(&count.to_string())).unwrap_or(1),
            "SYNCS" => pair_if(is_result || self.has("64")),
            "TEX" | "TLD" | "TLD4" | "TMML" | "TXD" | "TXQ" => pair_if(is_result),
            "SULD" if is_result && self.has("P") => 4,
            opcode if opcode.ends_with("MMA") && is_result => self.accumulator_width(),
            _ => self.data_bytes().div_ceil(4) as u8,
        }
    }

    /// How many registers a term of the address with this index spans.
    pub(crate) fn term_width(&self, index: usize, term: &Term) -> u8 {
        // The first address of an asynchronous copy is in shared memory.
        let is_long = self.has("E") && !(self.opcode == "LDGSTS" && index == 0);
        let is_address = matches!(self.operands[index].form, Form::Address { .. });
        term.width.unwrap_or(1 + u8::from(is_long && is_address))
    }

    pub(crate) fn registers_of(&self, index: usize) -> Vec<Register> {
        let span = |first: Register, width: u8| (0..width).map(move |word| first.plus(word));
        let mut registers: Vec<_> = match &self.operands[index].form {
            Form::Register(first) => span(*first, self.width(index)).collect(),
            Form::Constant { place, .. } | Form::Address { place, .. } => {
                place.terms.iter().flat_map(|it| span(it.register, self.term_width(index, it))).collect()
            }
            Form::Name(name) if name.starts_with("PR") => (0..7).map(Register::Predicate).collect(),
            Form::Name(name) if name.starts_with("UPR") => (0..7).map(Register::UniformPredicate).collect(),
            _ => Vec::new(),
        };
        registers.retain(|register| register.fixed_value().is_none());
        registers
    }

    pub(crate) fn find_reads(&self) -> Vec<Register> {
        let guard = self.guard.as_ref().and_then(Operand::register).filter(|it| it.fixed_value().is_none());
        let sources = (self.result_count()..self.operands.len()).flat_map(|index| self.registers_of(index));
        let mut reads = Vec::new();
        for register in guard.into_iter().chain(sources) {
            if !reads.contains(&register) {
                reads.push(register);
            }
        }
        reads
    }

    pub(crate) fn find_writes(&self) -> Vec<Register> {
        // Giving registers back to the block's pool, or taking some, leaves them undefined.
        if !explain::is_known(&self.opcode) || self.opcode == "USETMAXREG" {
            return Register::all().collect();
        }
        (0..self.result_count()).flat_map(|index| self.registers_of(index)).collect()
    }
}
