//! What the instructions compute that addresses and conditions are made with. Any other has no known result,
//! and neither has one with a modifier that is not listed here.

use super::Lane;
use crate::instruction::Instruction;
use crate::operand::{Form, Operand, Sign, Sum};
use crate::register::Register;

/// The last architecture in which constant bank 0 begins with the sizes of the block and of the grid.
const LAST_WITH_SIZES_FIRST: u32 = 90;

/// One instruction, with what it reads.
pub(super) struct Inputs<'a> {
    pub instruction: &'a Instruction,
    pub register: &'a dyn Fn(Register) -> Option<u32>,
    pub lane: &'a dyn Lane,
    pub architecture: u32,
}

/// A register's new value, and those of up to two predicates.
#[derive(Default)]
struct Outcome {
    value: Option<u64>,
    predicates: [Option<bool>; 2],
}

fn value(value: impl Into<u64>) -> Option<Outcome> {
    Some(Outcome { value: Some(value.into()), ..Outcome::default() })
}

/// The register whose value the instruction always passes on unchanged.
pub(super) fn is_copy(instruction: &Instruction) -> Option<Register> {
    let is_zero = |it: &Operand| it.register().is_some_and(|it| it.fixed_value() == Some(0));
    let source = match (instruction.family(), instruction.sources()) {
        ("MOV", [source]) if instruction.modifiers.is_empty() => source,
        ("IMAD", [a, b, source]) if is_zero(a) && is_zero(b) && instruction.has_only(&["MOV", "U32"]) => {
            source
        }
        _ => return None,
    };
    let is_plain = instruction.guard.is_none() && !instruction.is_patched && instruction.result_count() == 1;
    source.register().filter(|it| is_plain && source.is_plain() && it.fixed_value().is_none())
}

impl Instruction {
    /// A sum of three has two carry bits. We know only their total, which is all that code uses.
    pub(super) fn splits_its_carry(&self) -> bool {
        self.family() == "IADD3" && self.result_count() == 3
    }

    /// Whether its first result is a multiple of that register plus something else.
    pub(super) fn is_linear_in(&self, register: Register) -> bool {
        let is_linear = match self.family() {
            "MOV" | "IADD3" | "VIADD" | "LEA" | "IMAD" => !self.has("HI") && !self.has("WIDE"),
            _ => false,
        };
        let uses = self.sources().iter().filter(|it| it.register() == Some(register)).count();
        is_linear && uses == 1 && !register.is_predicate()
    }
}

/// Applies a table of eight bits to each bit of three words.
fn look_up(table: u32, [a, b, c]: [u32; 3]) -> u32 {
    let pick = |word: u32, is_set: bool| if is_set { word } else { !word };
    let rows = (0..8).filter(|row| table >> row & 1 == 1);
    rows.fold(0, |all, row| all | pick(a, row & 4 != 0) & pick(b, row & 2 != 0) & pick(c, row & 1 != 0))
}

/// The bits of a number that half precision holds exactly.
fn half_bits(number: f64) -> Option<u32> {
    let size = number.abs();
    let exponent = (1..31).rev().find(|&it| size >= 2_f64.powi(it - 15)).unwrap_or(1);
    let steps = size / 2_f64.powi(exponent - 25);
    let bits = ((exponent as u32 - 1) << 10).checked_add(steps as u32)?;
    (steps.fract() == 0.0 && bits < 0x7c00).then_some(bits | u32::from(number.is_sign_negative()) << 15)
}

impl Inputs<'_> {
    fn constant(&self, bank: u32, offset: u32) -> Option<u32> {
        self.lane.constant(bank, offset).or_else(|| {
            let is_size = bank == 0 && offset.is_multiple_of(4) && self.architecture <= LAST_WITH_SIZES_FIRST;
            let (block, grid) = self.lane.dimensions().filter(|_| is_size)?;
            block.into_iter().chain(grid).nth(offset as usize / 4)
        })
    }

    /// The value of the sum in the operand with this index.
    pub fn sum(&self, index: usize, place: &Sum) -> Option<u64> {
        let (mut total, mut is_long) = (place.offset as u64, false);
        for term in &place.terms {
            let is_pair = self.instruction.term_width(index, term) == 2;
            let high = if is_pair { (self.register)(term.register.plus(1))? } else { 0 };
            let number = u64::from(high) << 32 | u64::from((self.register)(term.register)?);
            (total, is_long) =
                (total.wrapping_add(number.wrapping_mul(term.scale.into())), is_long || is_pair);
        }
        Some(if is_long { total } else { total & 0xffff_ffff }).filter(|_| !self.instruction.is_patched)
    }

    /// The bank and the offset that a constant operand names.
    pub fn constant_place(&self, operand: &Operand) -> Option<(u32, u32)> {
        let Form::Constant { bank, place } = &operand.form else { return None };
        let index = self.instruction.operands.iter().position(|it| std::ptr::eq(it, operand))?;
        Some((*bank, self.sum(index, place)? as u32))
    }

    /// One word of an operand, without its sign.
    pub fn bits(&self, operand: &Operand, word: u8) -> Option<u32> {
        match &operand.form {
            _ if operand.is_absolute || !operand.selectors.is_empty() => None,
            Form::Register(register) => (self.register)(register.plus(word)),
            Form::Integer(number) if word == 0 => Some(*number as u32),
            Form::Constant { .. } => {
                let (bank, offset) = self.constant_place(operand)?;
                self.constant(bank, offset.checked_add(4 * u32::from(word))?)
            }
            _ => None,
        }
    }

    /// As the adder sees it: a negated zero carries.
    fn addend(&self, operand: &Operand) -> Option<u64> {
        let bits = self.bits(operand, 0)?;
        Some(match operand.sign {
            Sign::Plain => bits.into(),
            Sign::Inverted => (!bits).into(),
            Sign::Negated => u64::from(!bits) + 1,
        })
    }

    pub fn word(&self, operand: &Operand) -> Option<u32> {
        self.addend(operand).map(|it| it as u32)
    }

    pub fn pair(&self, operand: &Operand) -> Option<u64> {
        let bits = u64::from(self.bits(operand, 1)?) << 32 | u64::from(self.bits(operand, 0)?);
        Some(bits).filter(|_| operand.sign == Sign::Plain)
    }

    pub fn truth(&self, operand: &Operand) -> Option<bool> {
        Some(
            (self.bits(operand, 0).filter(|_| operand.is_predicate())? != 0)
                != (operand.sign == Sign::Inverted),
        )
    }

    fn carries(&self, predicates: &[Operand]) -> Option<u64> {
        predicates.iter().map(|it| self.truth(it).map(u64::from)).sum()
    }

    /// Extended to 64 bits as the instruction's type asks.
    fn number(&self, operand: &Operand) -> Option<i64> {
        let word = self.word(operand)?;
        Some(if self.instruction.has("U32") { word.into() } else { (word as i32).into() })
    }

    fn add(&self, total: u64) -> Option<Outcome> {
        let carry = total >> 32;
        let first = Some(carry > 0).filter(|_| carry < 2 || self.instruction.splits_its_carry());
        Some(Outcome { value: Some(total), predicates: [first, Some(carry > 1)] })
    }

    fn multiply_add(&self, [a, b, c]: [&Operand; 3], carries: &[Operand]) -> Option<Outcome> {
        let (a, b, this) = (self.number(a), self.number(b), self.instruction);
        let product = if a == Some(0) || b == Some(0) { 0 } else { a?.wrapping_mul(b?) as u64 };
        let product = product.wrapping_add(self.carries(carries)?);
        if !this.has("WIDE") && !this.has("HI") {
            return value(product.wrapping_add(self.addend(c)?));
        }
        let (total, carry) = product.overflowing_add(self.pair(c)?);
        let value =
            if this.has("HI") { Some(total >> 32).filter(|_| carries.is_empty()) } else { Some(total) };
        Some(Outcome { value, predicates: [Some(carry).filter(|_| this.has("U32")), None] })
    }

    fn shift_add(&self, a: &Operand, b: &Operand, rest: &[Operand]) -> Option<Outcome> {
        let low = self.word(a).filter(|_| a.is_plain())?;
        let (high, rest) = match (self.instruction.has("HI"), self.instruction.has("SX32")) {
            (true, false) => (self.word(rest.first().filter(|it| it.is_plain())?)?, &rest[1..]),
            _ => ((low as i32 >> 31) as u32, rest),
        };
        let (shift, carries) = rest.split_first()?;
        let shifted = (u64::from(high) << 32 | u64::from(low)).checked_shl(self.word(shift)?)?;
        let part = if self.instruction.has("HI") { shifted >> 32 } else { shifted & 0xffff_ffff };
        self.add(part + self.addend(b)? + self.carries(carries)?)
    }

    fn funnel_shift(&self, low: &Operand, shift: &Operand, high: &Operand) -> Option<Outcome> {
        let this = self.instruction;
        let most = if this.has("U64") || this.has("S64") { 64 } else { 32 };
        let shift = if this.has("W") { self.word(shift)? % most } else { self.word(shift)?.min(most) };
        let pair = u64::from(self.word(high)?) << 32 | u64::from(self.word(low)?);
        let shifted = match () {
            () if this.has("L") => pair.checked_shl(shift)?,
            () if this.has("S32") || this.has("S64") => (pair as i64).checked_shr(shift)? as u64,
            () => pair.checked_shr(shift)?,
        };
        value(if this.has("HI") { shifted >> 32 } else { shifted })
    }

    fn compare(&self, a: &Operand, b: &Operand, other: &Operand, low: Option<&Operand>) -> Option<Outcome> {
        let holds = || {
            let order = self.number(a)?.cmp(&self.number(b)?);
            // Where the high words of 64-bit numbers are equal, the comparison of the low words decides.
            if self.instruction.has("EX") && order.is_eq() {
                return self.truth(low?);
            }
            Some(match self.instruction.modifiers.first()?.as_str() {
                "EQ" => order.is_eq(),
                "NE" => order.is_ne(),
                "LT" => order.is_lt(),
                "LE" => order.is_le(),
                "GT" => order.is_gt(),
                "GE" => order.is_ge(),
                _ => return None,
            })
        };
        let (holds, other) = (holds(), self.truth(other));
        let combine = |holds: Option<bool>| match () {
            () if self.instruction.has("XOR") => Some(holds? != other?),
            () => {
                let decisive = self.instruction.has("OR");
                if [holds, other].contains(&Some(decisive)) { Some(decisive) } else { holds.and(other) }
            }
        };
        Some(Outcome { value: None, predicates: [combine(holds), combine(holds.map(|it| !it))] })
    }

    fn extreme(&self, a: i64, b: &Operand, is_least: &Operand) -> Option<Outcome> {
        let b = self.number(b)?;
        value(if self.truth(is_least)? { a.min(b) } else { a.max(b) } as u32)
    }

    fn permute(&self, a: &Operand, choice: &Operand, b: &Operand) -> Option<Outcome> {
        let (bytes, choice) =
            ((u64::from(self.word(b)?) << 32 | u64::from(self.word(a)?)).to_le_bytes(), self.word(choice)?);
        value(u32::from_le_bytes([0, 4, 8, 12].map(|shift| {
            let byte = bytes[(choice >> shift & 7) as usize];
            if choice >> shift & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
        })))
    }

    fn load(&self, address: u64, word_at: impl Fn(u64) -> Option<u32>) -> Option<Outcome> {
        let bytes = self.instruction.data_bytes();
        let low =
            word_at(address & !3).filter(|_| address.is_multiple_of(bytes.into()))? >> (address % 4 * 8);
        match bytes {
            1 if self.instruction.has("S8") => value(low as i8 as u32),
            1 => value(low as u8),
            2 if self.instruction.has("S16") => value(low as i16 as u32),
            2 => value(low as u16),
            4 => value(low),
            8 => value(u64::from(word_at(address + 4)?) << 32 | u64::from(low)),
            _ => None,
        }
    }

    fn special(&self, name: &str) -> Option<Outcome> {
        let axis = ["X", "Y", "Z"].iter().position(|axis| name.ends_with(axis));
        value(match name.split('.').next()? {
            "SRZ" => 0,
            "SR_LANEID" => self.lane.number(),
            "SR_TID" => self.lane.thread_index()[axis?],
            "SR_CTAID" => self.lane.block_index()[axis?],
            _ => return None,
        })
    }

    fn outcome(&self) -> Option<Outcome> {
        let this = self.instruction;
        let only = |known: &[&str]| this.has_only(known);
        let words = |[a, b, c]: [&Operand; 3]| Some([self.word(a)?, self.word(b)?, self.word(c)?]);
        match (this.family(), this.sources()) {
            ("MOV", [a]) if only(&[]) => value(self.word(a)?),
            ("S2R" | "CS2R", [name]) => self.special(&name.text),
            ("LDC", [place]) if only(&["64", "U8", "S8", "U16", "S16"]) => {
                let (bank, offset) = self.constant_place(place)?;
                self.load(offset.into(), |offset| self.constant(bank, offset.try_into().ok()?))
            }
            // Only memory that the kernel does not write is still as the lane saw it.
            ("LDG", [_]) if this.has("CONSTANT") => {
                let (index, place) = this.place()?;
                self.load(self.sum(index, place)?, |address| self.lane.global(address))
            }
            ("IADD3", [a, b, c, carries @ ..]) if only(&["X"]) => {
                self.add(self.addend(a)? + self.addend(b)? + self.addend(c)? + self.carries(carries)?)
            }
            ("VIADD", [a, b]) if only(&[]) => value(self.addend(a)? + self.addend(b)?),
            ("IMAD", [a, b, c, carries @ ..]) if only(&["MOV", "IADD", "SHL", "U32", "X", "WIDE", "HI"]) => {
                self.multiply_add([a, b, c], carries)
            }
            ("LEA", [a, b, rest @ ..]) if only(&["HI", "X", "SX32"]) => self.shift_add(a, b, rest),
            ("SHF", [low, shift, high]) if only(&["L", "R", "W", "HI", "U32", "S32", "U64", "S64"]) => {
                self.funnel_shift(low, shift, high)
            }
            ("LOP3", [a, b, c, table, other]) if only(&["LUT"]) => {
                let bits = look_up(self.word(table)?, words([a, b, c])?);
                let is_set = Some(bits != 0).filter(|_| self.truth(other) == Some(false));
                Some(Outcome { value: Some(bits.into()), predicates: [is_set, None] })
            }
            ("PLOP3", [a, b, c, table, _]) if only(&["LUT"]) => {
                let truths = [self.truth(a)?, self.truth(b)?, self.truth(c)?].map(u32::from);
                Some(Outcome {
                    value: None,
                    predicates: [Some(look_up(self.word(table)?, truths) & 1 == 1), None],
                })
            }
            ("ISETP", [a, b, other, low @ ..])
                if only(&["EQ", "NE", "LT", "LE", "GT", "GE", "U32", "AND", "OR", "XOR", "EX"]) =>
            {
                self.compare(a, b, other, low.first())
            }
            ("SEL", [a, b, choice]) if only(&[]) => {
                value(self.word(if self.truth(choice)? { a } else { b })?)
            }
            ("IMNMX" | "VIMNMX", [a, b, is_least]) if only(&["U32"]) => {
                self.extreme(self.number(a)?, b, is_least)
            }
            ("VIADDMNMX", [a, b, c, is_least]) if only(&["U32"]) => {
                let sum = self.word(a)?.wrapping_add(self.word(b)?);
                self.extreme(if this.has("U32") { sum.into() } else { (sum as i32).into() }, c, is_least)
            }
            ("IABS", [a]) if only(&[]) => value((self.word(a)? as i32).unsigned_abs()),
            ("POPC", [a]) if only(&[]) => value(self.word(a)?.count_ones()),
            ("PRMT", [a, choice, b]) if only(&[]) => self.permute(a, choice, b),
            ("SGXT", [a, bits]) if only(&["U32"]) => {
                let unused = 64 - self.word(bits).filter(|bits| (1..=32).contains(bits))?;
                let top = u64::from(self.word(a)?) << unused;
                value(if this.has("U32") { top >> unused } else { (top as i64 >> unused) as u64 })
            }
            // The compiler loads integers this way when the other units are busy.
            ("HFMA2", [a, b, high, low]) if only(&["MMA"]) && a.text == "-RZ" && b.text == "RZ" => {
                let half =
                    |it: &Operand| if let Form::Real(number) = it.form { half_bits(number) } else { None };
                value(half(high)? << 16 | half(low)?)
            }
            _ => None,
        }
    }

    /// What the instruction writes, as far as it is known, if its guard holds.
    pub fn results(&self) -> Option<Vec<(Register, u32)>> {
        let Outcome { value, predicates } = self.outcome().filter(|_| !self.instruction.is_patched)?;
        let (mut results, mut predicates) = (Vec::new(), predicates.into_iter());
        for (index, operand) in self.instruction.results().iter().enumerate() {
            let register = operand.register()?;
            if register.is_predicate() {
                results.extend(predicates.next().flatten().map(|truth| (register, truth.into())));
            } else if let Some(value) = value {
                let words =
                    [value as u32, (value >> 32) as u32].into_iter().zip(0..self.instruction.width(index));
                results.extend(words.map(|(bits, word)| (register.plus(word), bits)));
            }
        }
        Some(results)
    }
}
