//! One operand, as `nvdisasm` writes it.

use crate::register::Register;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Operand {
    pub text: String,
    pub sign: Sign,
    /// Written between bars.
    pub is_absolute: bool,
    /// What follows a dot, such as `H0_H0` or `B1`. The hint `reuse` is left out.
    pub selectors: Vec<String>,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sign {
    Plain,
    Negated,
    /// `~` before a word, `!` before a predicate.
    Inverted,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Form {
    Register(Register),
    Integer(i64),
    Real(f64),
    Constant {
        bank: u32,
        place: Sum,
    },
    Address {
        descriptor: Option<Register>,
        place: Sum,
    },
    /// A special register, a barrier, a symbol, or anything else.
    Name(String),
}

/// What stands between brackets.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sum {
    pub terms: Vec<Term>,
    pub offset: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Term {
    pub register: Register,
    /// In words, where the listing states it.
    pub width: Option<u8>,
    pub scale: u32,
}

fn integer(text: &str) -> Option<i64> {
    let (is_negative, digits) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let value = u64::from_str_radix(digits.strip_prefix("0x")?, 16).ok()? as i64;
    Some(if is_negative { value.wrapping_neg() } else { value })
}

impl Sum {
    fn parse(text: &str) -> Option<Self> {
        let mut sum = Self::default();
        for part in text.split('+').map(str::trim) {
            if let Some(offset) = integer(part) {
                sum.offset = sum.offset.wrapping_add(offset);
                continue;
            }
            let mut words = part.split('.');
            let mut term = Term { register: Register::parse(words.next()?)?, width: None, scale: 1 };
            for word in words {
                match word {
                    "64" => term.width = Some(2),
                    "U32" => term.width = Some(1),
                    "reuse" => {}
                    _ => term.scale = word.strip_prefix('X')?.parse().ok()?,
                }
            }
            sum.terms.push(term);
        }
        Some(sum)
    }
}

fn bracketed(text: &str) -> Option<Form> {
    let (head, place) = text.strip_suffix(']')?.rsplit_once('[')?;
    let (head, place) = (head.trim_end(), Sum::parse(place)?);
    let inside = |prefix| head.strip_prefix(prefix).and_then(|rest: &str| rest.strip_suffix(']'));
    match inside("c[") {
        Some(bank) => Some(Form::Constant { bank: integer(bank)?.try_into().ok()?, place }),
        None if head.is_empty() => Some(Form::Address { descriptor: None, place }),
        None => Some(Form::Address { descriptor: Some(Register::parse(inside("desc[")?)?), place }),
    }
}

impl Operand {
    pub fn parse(text: &str) -> Self {
        let plain = |form| Self {
            text: text.into(),
            sign: Sign::Plain,
            is_absolute: false,
            selectors: Vec::new(),
            form,
        };
        if let Some(number) = integer(text).map(Form::Integer).or_else(|| text.parse().ok().map(Form::Real)) {
            return plain(number);
        }
        let (sign, rest) = match text.split_at_checked(1) {
            Some(("-", rest)) => (Sign::Negated, rest),
            Some(("~" | "!", rest)) => (Sign::Inverted, rest),
            _ => (Sign::Plain, text),
        };
        let bare = rest.replace('|', "");
        let end = bare.rfind(']').map(|bracket| bracket + 1).or(bare.find('.')).unwrap_or(bare.len());
        let (core, selectors) = bare.split_at(end);
        let Some(form) = Register::parse(core).map(Form::Register).or_else(|| bracketed(core)) else {
            return plain(Form::Name(text.into()));
        };
        let selectors = selectors.split('.').map(str::trim).filter(|it| !matches!(*it, "" | "reuse"));
        let selectors = selectors.map(String::from).collect();
        Self { sign, is_absolute: rest.starts_with('|'), selectors, ..plain(form) }
    }

    pub fn register(&self) -> Option<Register> {
        if let Form::Register(register) = self.form { Some(register) } else { None }
    }

    pub fn integer(&self) -> Option<i64> {
        if let Form::Integer(value) = self.form { Some(value) } else { None }
    }

    pub fn is_predicate(&self) -> bool {
        self.register().is_some_and(Register::is_predicate)
    }

    /// It is used as it is.
    pub fn is_plain(&self) -> bool {
        self.sign == Sign::Plain && !self.is_absolute && self.selectors.is_empty()
    }
}
