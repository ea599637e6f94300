//! The four kinds of register, and sets of them.

use std::fmt;

/// Uniform ones belong to the warp, the others to each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Register {
    General(u8),
    Predicate(u8),
    Uniform(u8),
    UniformPredicate(u8),
}

use Register::*;

const ZERO: u8 = 255;
const TRUE: u8 = 7;

impl Register {
    pub const STACK_POINTER: Self = General(1);
    pub const ZERO: Self = General(ZERO);
    pub(crate) const SLOTS: usize = 2 * (256 + 8);

    /// As a user names it after `$`, in lower case: `r4`, `up0`, `rz` or `sp`.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "sp" => Some(Self::STACK_POINTER),
            "rz" => Some(Self::ZERO),
            _ => Self::parse(&name.to_ascii_uppercase()).filter(|it| it.fixed_value().is_none()),
        }
    }

    /// As a listing names it.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (is_uniform, name) = name.strip_prefix('U').map_or((false, name), |rest| (true, rest));
        let (kind, number) = name.split_at_checked(1)?;
        let below = |limit| number.parse().ok().filter(|&it| it < limit && !number.starts_with('+'));
        Some(match (kind, is_uniform) {
            ("R", _) => {
                let number = if number == "Z" { ZERO } else { below(ZERO)? };
                if is_uniform { Uniform(number) } else { General(number) }
            }
            ("P", _) => {
                let number = if number == "T" { TRUE } else { below(TRUE)? };
                if is_uniform { UniformPredicate(number) } else { Predicate(number) }
            }
            _ => return None,
        })
    }

    /// The value of `RZ`, `PT` and their uniform twins, which cannot be written.
    pub(crate) fn fixed_value(self) -> Option<u32> {
        match self {
            General(ZERO) | Uniform(ZERO) => Some(0),
            Predicate(TRUE) | UniformPredicate(TRUE) => Some(1),
            _ => None,
        }
    }

    pub fn is_predicate(self) -> bool {
        matches!(self, Predicate(_) | UniformPredicate(_))
    }

    pub fn is_uniform(self) -> bool {
        matches!(self, Uniform(_) | UniformPredicate(_))
    }

    /// The register that holds a later word of a wide value.
    pub(crate) fn plus(self, words: u8) -> Self {
        match self {
            General(number) => General(number.saturating_add(words)),
            Uniform(number) => Uniform(number.saturating_add(words)),
            predicate => predicate,
        }
    }

    pub(crate) fn slot(self) -> usize {
        match self {
            General(number) => number.into(),
            Uniform(number) => 256 + usize::from(number),
            Predicate(number) => 512 + usize::from(number & TRUE),
            UniformPredicate(number) => 520 + usize::from(number & TRUE),
        }
    }

    /// Those that can be written.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let words = (0..ZERO).flat_map(|number| [General(number), Uniform(number)]);
        words.chain((0..TRUE).flat_map(|number| [Predicate(number), UniformPredicate(number)]))
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let uniform = if self.is_uniform() { "U" } else { "" };
        match *self {
            General(ZERO) | Uniform(ZERO) => write!(f, "{uniform}RZ"),
            General(number) | Uniform(number) => write!(f, "{uniform}R{number}"),
            Predicate(TRUE) | UniformPredicate(TRUE) => write!(f, "{uniform}PT"),
            Predicate(number) | UniformPredicate(number) => write!(f, "{uniform}P{number}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RegisterSet([u64; Register::SLOTS.div_ceil(64)]);

impl RegisterSet {
    pub fn set(&mut self, register: Register, is_member: bool) {
        let (word, bit) = (&mut self.0[register.slot() / 64], 1 << (register.slot() % 64));
        *word = if is_member { *word | bit } else { *word & !bit };
    }

    pub fn contains(&self, register: Register) -> bool {
        self.0[register.slot() / 64] >> (register.slot() % 64) & 1 == 1
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn iter(&self) -> impl Iterator<Item = Register> {
        Register::all().filter(|&register| self.contains(register))
    }
}

impl FromIterator<Register> for RegisterSet {
    fn from_iter<T: IntoIterator<Item = Register>>(registers: T) -> Self {
        let mut set = Self::default();
        registers.into_iter().for_each(|register| set.set(register, true));
        set
    }
}
