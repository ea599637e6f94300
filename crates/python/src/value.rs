//! What an expression gives: an object of the target's, or something computed from objects.

use crate::array::{self, Array};
use crate::layout::OBJECT_BODY;
use crate::number::Number;
use crate::number::Width::Plain;
use crate::object::{Kind, Object};

/// The most items or characters that an expression copies out of the target.
pub const MOST_ITEMS: usize = 1 << 20;

#[derive(Clone)]
pub enum Value<'a> {
    None,
    Number(Number),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Value<'a>>),
    Tuple(Vec<Value<'a>>),
    Slice([Option<i128>; 3]),
    Array(Array<'a>),
    Object(Object<'a>),
}

pub type Outcome<'a> = Result<Value<'a>, Problem>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Problem {
    #[error("unreadable")]
    Unreadable,
    #[error("not assigned")]
    Unassigned,
    #[error("no variable is named {0}")]
    NoSuchName(String),
    #[error("this {class} stores no attribute {name}")]
    NotStored { class: String, name: String },
    #[error("{0} is computed by code, which rankscope does not run")]
    NeedsCode(String),
    #[error("index {index} is out of range for length {length}")]
    OutOfRange { index: i128, length: u64 },
    #[error("no key {0}")]
    NoSuchKey(String),
    #[error("too large to compute with; take a slice")]
    TooLarge,
    #[error("the result needs more than 127 bits")]
    Overflow,
    #[error("division by zero")]
    DivisionByZero,
    #[error("{operation} is not supported for {operands}")]
    Unsupported { operation: String, operands: String },
    #[error("cannot parse it: {0}")]
    Syntax(String),
}

impl Problem {
    pub fn unsupported(operation: &str, operands: &[&Value]) -> Self {
        let names: Vec<String> = operands.iter().map(|value| value.class_name()).collect();
        let operands = if names.is_empty() { "no arguments".to_owned() } else { names.join(" and ") };
        Self::Unsupported { operation: operation.to_owned(), operands }
    }
}

impl<'a> Value<'a> {
    pub fn of(object: Object<'a>) -> Self {
        let float = |offset| object.word(offset).map(f64::from_bits);
        let number = match object.kind() {
            Kind::None => return Self::None,
            Kind::Array => return Array::of(object).map_or(Self::Object(object), Self::Array),
            Kind::Bool => object.integer().map(|value| Number::Bool(value != 0)),
            Kind::Int => object.integer().map(Number::int),
            Kind::Float => float(OBJECT_BODY).map(|it| Number::Float(it, Plain)),
            Kind::Complex => {
                float(OBJECT_BODY).zip(float(OBJECT_BODY + 8)).map(|(a, b)| Number::Complex(a, b, Plain))
            }
            Kind::Scalar(letter) => array::scalar(object, letter),
            _ => None,
        };
        number.map_or(Self::Object(object), Self::Number)
    }

    pub fn int(value: impl Into<i128>) -> Self {
        Self::Number(Number::int(value))
    }

    pub fn bool(value: bool) -> Self {
        Self::Number(Number::Bool(value))
    }

    pub fn number(&self) -> Option<Number> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }

    pub fn class_name(&self) -> String {
        match self {
            Self::None => "None",
            Self::Number(Number::Bool(_)) => "bool",
            Self::Number(Number::Int(..)) => "int",
            Self::Number(Number::Complex(..)) => "complex",
            Self::Number(_) => "float",
            Self::Text(_) => "str",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Tuple(_) => "tuple",
            Self::Slice(_) => "slice",
            Self::Array(array) => return format!("array of shape {}", array::spell_shape(&array.shape())),
            Self::Object(object) if object.kind() == Kind::Int => "int of more than 120 bits",
            Self::Object(object) => return object.class_name(),
        }
        .to_owned()
    }

    pub fn length(&self) -> Result<u64, Problem> {
        let length = match self {
            Self::Text(text) => Some(text.chars().count() as u64),
            Self::Bytes(bytes) => Some(bytes.len() as u64),
            Self::List(items) | Self::Tuple(items) => Some(items.len() as u64),
            Self::Array(array) => array.shape().first().copied(),
            Self::Object(object) if object.overrides("__len__") => {
                return Err(Problem::NeedsCode(format!("{}.__len__", object.class_name())));
            }
            Self::Object(object) => object.length(),
            _ => None,
        };
        length.ok_or_else(|| Problem::unsupported("len", &[self]))
    }

    /// Copies a string, list or tuple out of the target. Other values stay as they are.
    pub fn fetched(&self) -> Outcome<'a> {
        let Self::Object(object) = *self else { return Ok(self.clone()) };
        let kind = object.kind();
        if !matches!(kind, Kind::Str | Kind::Bytes | Kind::ByteArray | Kind::List | Kind::Tuple) {
            return Ok(self.clone());
        }
        let length = object.length().ok_or(Problem::Unreadable)? as usize;
        let items = || Some(object.items().map(Self::of).collect::<Vec<_>>()).filter(|it| it.len() == length);
        match kind {
            _ if length > MOST_ITEMS => return Err(Problem::TooLarge),
            Kind::Str => object.text(length).map(Self::Text),
            Kind::List => items().map(Self::List),
            Kind::Tuple => items().map(Self::Tuple),
            _ => object.bytes(length).map(Self::Bytes),
        }
        .ok_or(Problem::Unreadable)
    }

    /// What a loop over it would give.
    pub fn elements(&self) -> Result<Vec<Value<'a>>, Problem> {
        let all: Vec<Value> = match self.fetched()? {
            Self::List(items) | Self::Tuple(items) => items,
            Self::Text(text) => text.chars().map(|letter| Self::Text(letter.into())).collect(),
            Self::Bytes(bytes) => bytes.into_iter().map(Self::int).collect(),
            Self::Object(set) if set.kind() == Kind::Set => set.set_members().map(Self::of).collect(),
            Self::Object(dict) if dict.kind() == Kind::Dict => {
                dict.table().ok_or(Problem::Unreadable)?.entries().map(|(key, _)| Self::of(key)).collect()
            }
            _ => return Err(Problem::unsupported("iteration", &[self])),
        };
        if all.len() as u64 == self.length()? { Ok(all) } else { Err(Problem::TooLarge) }
    }

    pub fn is_true(&self) -> Result<bool, Problem> {
        match self {
            Self::None => Ok(false),
            Self::Number(number) => Ok(number.is_true()),
            Self::Array(_) => Err(Problem::unsupported("a truth test", &[self])),
            _ => self.length().map(|it| it > 0).map_err(|_| Problem::unsupported("a truth test", &[self])),
        }
    }
}
