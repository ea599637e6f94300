//! Arithmetic and comparisons, on numbers and element by element on arrays.

use std::cmp::Ordering;

use super::promotion::Promotion;
use crate::array::Array;
use crate::number::Number::{self, Bool, Complex, Float, Int};
use crate::number::Width::{Double, Plain};
use crate::object::Kind;
use crate::value::{MOST_ITEMS, Outcome, Problem, Value};

pub type Computed = Result<Number, Problem>;

fn unsupported(operator: &str, a: Number, b: Number) -> Problem {
    Problem::unsupported(operator, &[&Value::Number(a), &Value::Number(b)])
}

/// Nothing where the operator needs floats.
fn on_integers(operator: &str, a: i128, b: i128) -> Option<Computed> {
    // Python rounds a quotient down, where Rust rounds it towards zero.
    let is_rounded_up = || a.checked_rem(b).is_some_and(|rest| rest != 0 && (rest < 0) != (b < 0));
    let result = match operator {
        "/" | "//" | "%" if b == 0 => return Some(Err(Problem::DivisionByZero)),
        "+" => a.checked_add(b),
        "-" => a.checked_sub(b),
        "*" => a.checked_mul(b),
        "//" => a.checked_div(b).map(|it| it - i128::from(is_rounded_up())),
        "%" => a.checked_rem(b).map(|it| if is_rounded_up() { it + b } else { it }),
        "**" if b >= 0 => u32::try_from(b).ok().and_then(|b| a.checked_pow(b)),
        "<<" if b >= 0 => u32::try_from(b).ok().and_then(|b| a.checked_mul(2_i128.checked_pow(b)?)),
        ">>" if b >= 0 => Some(a >> b.min(127)),
        "&" => Some(a & b),
        "|" => Some(a | b),
        "^" => Some(a ^ b),
        _ => return None,
    };
    Some(result.map(Number::int).ok_or(Problem::Overflow))
}

fn on_floats(operator: &str, a: f64, b: f64) -> Option<f64> {
    let remainder = || if a % b != 0.0 && (a % b < 0.0) != (b < 0.0) { a % b + b } else { a % b };
    Some(match operator {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "//" if b == 0.0 => a / b,
        "//" => ((a - remainder()) / b).round(),
        "%" => remainder(),
        "**" => a.powf(b),
        _ => return None,
    })
}

fn on_complex(operator: &str, (a, b): (f64, f64), (c, d): (f64, f64)) -> Option<(f64, f64)> {
    Some(match operator {
        "+" => (a + c, b + d),
        "-" => (a - c, b - d),
        "*" => (a * c - b * d, a * d + b * c),
        "/" => ((a * c + b * d) / (c * c + d * d), (b * c - a * d) / (c * c + d * d)),
        _ => return None,
    })
}

/// The result is as wide as the wider operand.
pub fn arithmetic(operator: &str, a: Number, b: Number) -> Computed {
    let width = a.width().max(b.width());
    if let Some(result) = a.integer().zip(b.integer()).and_then(|(a, b)| on_integers(operator, a, b)) {
        let is_logical = matches!((operator, a, b), ("&" | "|" | "^", Bool(_), Bool(_)));
        return result.map(|it| if is_logical { Bool(it.is_true()) } else { it.with_width(width) });
    }
    let is_whole = a.integer().and(b.integer()).is_some();
    let width = if is_whole && width != Plain { Double } else { width };
    let result = match a.real().zip(b.real()) {
        Some((a, b)) => on_floats(operator, a, b).map(|it| Float(it, width)),
        None => on_complex(operator, a.parts(), b.parts()).map(|(a, b)| Complex(a, b, width)),
    };
    result.map(|it| it.with_width(width)).ok_or_else(|| unsupported(operator, a, b))
}

/// Applies `function` to a number, or to each element of an array.
pub fn map<'a>(name: &str, value: &Value<'a>, function: impl Fn(Number) -> Computed) -> Outcome<'a> {
    match value {
        Value::Number(number) => function(*number).map(Value::Number),
        Value::Array(array) => {
            let numbers = array.numbers()?.into_iter().map(function).collect::<Result<_, _>>()?;
            Ok(Value::Array(Array::computed(&array.shape(), numbers)))
        }
        _ => Err(Problem::unsupported(name, &[value])),
    }
}

/// The same for two operands. Two arrays must have the same shape.
pub fn combine<'a>(
    name: &str,
    a: &Value<'a>,
    b: &Value<'a>,
    promotion: Promotion,
    function: impl Fn(Number, Number) -> Computed,
) -> Outcome<'a> {
    let [left, right] = [a, b].map(|it| matches!(it, Value::Array(array) if !array.shape().is_empty()));
    let function = |a, b| {
        let (a, b) = promotion.common((a, left), (b, right));
        function(a, b)
    };
    match (a, b) {
        (Value::Number(_) | Value::Array(_), Value::Number(b)) => map(name, a, |a| function(a, *b)),
        (Value::Number(a), Value::Array(_)) => map(name, b, |b| function(*a, b)),
        (Value::Array(a), Value::Array(b)) if a.shape() == b.shape() => {
            let pairs = a.numbers()?.into_iter().zip(b.numbers()?);
            let numbers = pairs.map(|(a, b)| function(a, b)).collect::<Result<_, _>>()?;
            Ok(Value::Array(Array::computed(&a.shape(), numbers)))
        }
        _ => Err(Problem::unsupported(name, &[a, b])),
    }
}

pub fn unary<'a>(operator: &str, value: &Value<'a>) -> Outcome<'a> {
    match operator {
        "not" => Ok(Value::bool(!value.is_true()?)),
        "+" => map(operator, value, Ok),
        "-" => map(operator, value, |number| match number {
            Complex(real, imaginary, width) => Ok(Complex(-real, -imaginary, width)),
            _ => arithmetic("*", number, Number::int(-1)),
        }),
        _ => map(operator, value, |number| match number {
            Bool(truth) if matches!(value, Value::Array(_)) => Ok(Bool(!truth)),
            _ => number
                .integer()
                .map(|it| Int(!it, number.width()))
                .ok_or_else(|| Problem::unsupported(operator, &[value])),
        }),
    }
}

pub fn binary<'a>(operator: &str, a: &Value<'a>, b: &Value<'a>, promotion: Promotion) -> Outcome<'a> {
    match (operator, a.fetched()?, b.fetched()?) {
        ("+", Value::Text(a), Value::Text(b)) => Ok(Value::Text(a + &b)),
        ("+", Value::List(a), Value::List(b)) => Ok(Value::List([a, b].concat())),
        ("+", Value::Tuple(a), Value::Tuple(b)) => Ok(Value::Tuple([a, b].concat())),
        _ => combine(operator, a, b, promotion, |a, b| arithmetic(operator, a, b)),
    }
}

/// Comparing two containers, which may be cyclic, fetches at most `budget` items.
fn equals_within(
    a: &Value,
    b: &Value,
    promotion: Option<Promotion>,
    depth: usize,
    budget: &mut usize,
) -> Result<bool, Problem> {
    Ok(match (a, b) {
        (Value::Object(a), Value::Object(b)) if a.address == b.address => true,
        (Value::Text(text), Value::Object(it)) if it.kind() == Kind::Str => it.is_text(text),
        _ => match (a.fetched()?, b.fetched()?) {
            (Value::Number(a), Value::Number(b)) => {
                let (a, b) = promotion.map_or((a, b), |it| it.common((a, false), (b, false)));
                a.compare(b) == Some(Ordering::Equal)
            }
            (Value::Text(a), Value::Text(b)) => a == b,
            (Value::Bytes(a), Value::Bytes(b)) => a == b,
            (Value::List(a), Value::List(b)) | (Value::Tuple(a), Value::Tuple(b)) => {
                *budget = budget
                    .checked_sub(a.len().max(b.len()))
                    .filter(|_| depth < 32)
                    .ok_or(Problem::TooLarge)?;
                let mut pairs =
                    a.iter().zip(&b).map(|(a, b)| equals_within(a, b, promotion, depth + 1, budget));
                a.len() == b.len() && pairs.find(|it| *it != Ok(true)).unwrap_or(Ok(true))?
            }
            (Value::None, Value::None) => true,
            (Value::None, _) | (_, Value::None) => false,
            (Value::Object(_) | Value::Array(_), _) | (_, Value::Object(_) | Value::Array(_)) => {
                return Err(Problem::unsupported("==", &[a, b]));
            }
            _ => false,
        },
    })
}

/// Without a promotion numbers are compared exactly, as a search by their hashes does.
pub fn equals(a: &Value, b: &Value, promotion: Option<Promotion>) -> Result<bool, Problem> {
    let mut budget = MOST_ITEMS;
    equals_within(a, b, promotion, 0, &mut budget)
}

fn contains(container: &Value, item: &Value, promotion: Promotion) -> Result<bool, Problem> {
    match (container.fetched()?, item.fetched()?) {
        (Value::Text(text), Value::Text(part)) => Ok(text.contains(&part)),
        (Value::Text(_) | Value::Bytes(_), Value::Bytes(_)) => {
            Err(Problem::unsupported("in", &[item, container]))
        }
        (container, item) => {
            let elements = container.elements()?;
            let promotion = (!matches!(container, Value::Object(_))).then_some(promotion);
            elements
                .iter()
                .map(|it| equals(&item, it, promotion))
                .find(|it| *it != Ok(false))
                .unwrap_or(Ok(false))
        }
    }
}

fn is_same(a: &Value, b: &Value) -> Result<bool, Problem> {
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => Ok(a.address == b.address),
        (Value::None, other) | (other, Value::None) => Ok(matches!(other, Value::None)),
        (Value::Number(Bool(a)), Value::Number(Bool(b))) => Ok(a == b),
        _ => Err(Problem::unsupported("is", &[a, b])),
    }
}

fn holds(operator: &str, order: Option<Ordering>) -> bool {
    match order {
        Some(Ordering::Less) => matches!(operator, "<" | "<=" | "!="),
        Some(Ordering::Equal) => matches!(operator, "==" | "<=" | ">="),
        Some(Ordering::Greater) => matches!(operator, ">" | ">=" | "!="),
        None => operator == "!=",
    }
}

pub fn compare<'a>(operator: &str, a: &Value<'a>, b: &Value<'a>, promotion: Promotion) -> Outcome<'a> {
    let is_equality = matches!(operator, "==" | "!=");
    let has_array = matches!((a, b), (Value::Array(_), _) | (_, Value::Array(_)));
    match operator {
        "is" | "is not" => Ok(Value::bool(is_same(a, b)? == (operator == "is"))),
        "in" | "not in" => Ok(Value::bool(contains(b, a, promotion)? == (operator == "in"))),
        _ if is_equality && !has_array => {
            Ok(Value::bool(equals(a, b, Some(promotion))? == (operator == "==")))
        }
        _ => match (a.fetched()?, b.fetched()?) {
            (Value::Text(a), Value::Text(b)) => Ok(Value::bool(holds(operator, Some(a.cmp(&b))))),
            _ => combine(operator, a, b, promotion, |a, b| match a.real().and(b.real()) {
                None if !is_equality => Err(unsupported(operator, a, b)),
                _ => Ok(Bool(holds(operator, a.compare(b)))),
            }),
        },
    }
}
