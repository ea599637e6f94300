//! The functions that an expression may call.

use std::cmp::Ordering;

use super::operators::{self, Computed, arithmetic, combine, map};
use super::promotion::Promotion;
use crate::array::Array;
use crate::number::Number::{self, Bool, Complex, Float, Int};
use crate::number::Width::{Double, Plain};
use crate::value::{Outcome, Problem, Value};

pub fn is_reduction(name: &str) -> bool {
    matches!(name, "min" | "max" | "sum" | "mean" | "any" | "all" | "count_nonzero")
}

fn real_function(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "sqrt" => f64::sqrt,
        "cbrt" => f64::cbrt,
        "exp" => f64::exp,
        "expm1" => f64::exp_m1,
        "log" => f64::ln,
        "log1p" => f64::ln_1p,
        "log2" => f64::log2,
        "log10" => f64::log10,
        "sin" => f64::sin,
        "cos" => f64::cos,
        "tan" => f64::tan,
        "asin" | "arcsin" => f64::asin,
        "acos" | "arccos" => f64::acos,
        "atan" | "arctan" => f64::atan,
        "sinh" => f64::sinh,
        "cosh" => f64::cosh,
        "tanh" => f64::tanh,
        "degrees" => f64::to_degrees,
        "radians" => f64::to_radians,
        "fabs" => f64::abs,
        "float" => |value| value,
        _ => return None,
    })
}

fn rounding(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "floor" => f64::floor,
        "ceil" => f64::ceil,
        "round" => f64::round_ties_even,
        "trunc" | "int" => f64::trunc,
        _ => return None,
    })
}

fn real_pair_function(name: &str) -> Option<fn(f64, f64) -> f64> {
    Some(match name {
        "hypot" => f64::hypot,
        "atan2" | "arctan2" => f64::atan2,
        "copysign" => f64::copysign,
        "fmod" => |a, b| a % b,
        _ => return None,
    })
}

fn absolute(number: Number) -> Computed {
    Ok(match number {
        Bool(truth) => Number::int(truth),
        Int(value, width) => Int(value.checked_abs().ok_or(Problem::Overflow)?, width),
        Float(value, width) => Float(value.abs(), width),
        Complex(real, imaginary, width) => Float(width.round(real.hypot(imaginary)), width),
    })
}

/// Takes in one more number. Only in an array does a NaN decide the least and the greatest.
fn reduce_step(name: &str, so_far: Option<Number>, next: Number, is_array: bool) -> Computed {
    let wanted = if name == "min" { Ordering::Less } else { Ordering::Greater };
    match (name, so_far) {
        ("sum" | "mean", _) => arithmetic("+", so_far.unwrap_or(Number::int(0)), next),
        ("count_nonzero", _) => arithmetic("+", so_far.unwrap_or(Number::int(0)), Bool(next.is_true())),
        ("any", _) => Ok(Bool(next.is_true() || so_far == Some(Bool(true)))),
        ("all", _) => Ok(Bool(next.is_true() && so_far != Some(Bool(false)))),
        _ if next.real().is_none() => Err(Problem::unsupported(name, &[&Value::Number(next)])),
        (_, Some(best)) if next.compare(best) != Some(wanted) && !(is_array && next.is_nan()) => Ok(best),
        _ => Ok(next),
    }
}

fn reduce_array(name: &str, array: &Array) -> Result<Option<Number>, Problem> {
    // NumPy adds in pairs, which loses far less than a running sum of narrow reals would.
    let (mut result, mut width, adds) = (Ok(None), Double, matches!(name, "sum" | "mean"));
    array.scan_all(|_, next| {
        if let Ok(so_far) = result {
            width = if next.integer().is_some() { Double } else { next.width() };
            result =
                reduce_step(name, so_far, if adds { next.with_width(Double) } else { next }, true).map(Some);
        }
    })?;
    Ok(result?.map(|it| if adds { it.with_width(width) } else { it }))
}

fn reduce<'a>(name: &str, collection: &Value<'a>, promotion: Promotion) -> Outcome<'a> {
    let (result, count) = match collection {
        Value::Array(array) => (reduce_array(name, array)?, array.size()),
        _ => {
            let elements = collection.elements()?;
            let step = |so_far: Option<Number>, next: &Value| {
                let next = next.number().ok_or_else(|| Problem::unsupported(name, &[next]))?;
                match name {
                    "sum" | "mean" => {
                        let (sum, next) =
                            promotion.common((so_far.unwrap_or(Number::int(0)), false), (next, false));
                        arithmetic("+", sum, next).map(Some)
                    }
                    _ => reduce_step(name, so_far, next, false).map(Some),
                }
            };
            (elements.iter().try_fold(None, step)?, elements.len() as u64)
        }
    };
    Ok(Value::Number(match (name, result) {
        ("mean", Some(sum)) => arithmetic("/", sum, Number::int(count))?,
        (_, Some(result)) => result,
        ("sum" | "count_nonzero", None) => Number::int(0),
        ("any" | "all", None) => Bool(name == "all"),
        _ => {
            return Err(Problem::Unsupported {
                operation: name.to_owned(),
                operands: "no elements".to_owned(),
            });
        }
    }))
}

/// NumPy's functions keep the width of their arguments, and those of `math` give Python's floats.
pub fn call<'a>(name: &str, arguments: &[Value<'a>], is_numpys: bool, promotion: Promotion) -> Outcome<'a> {
    let result = |value, width| {
        let width = match width {
            _ if !is_numpys || name == "float" => Plain,
            Plain => Double,
            narrow => narrow,
        };
        Float(width.round(value), width)
    };
    let misused = || Problem::unsupported(name, &arguments.iter().collect::<Vec<_>>());
    let real = |number: Number| number.real().ok_or_else(misused);
    match (name, arguments) {
        ("len", [value]) => value.length().map(Value::int),
        ("abs", [value]) => map(name, value, absolute),
        ("isnan", [value]) => map(name, value, |it| Ok(Bool(it.is_nan()))),
        ("isinf", [value]) => map(name, value, |it| Ok(Bool(it.is_infinite()))),
        ("isfinite", [value]) => map(name, value, |it| Ok(Bool(!it.is_nan() && !it.is_infinite()))),
        ("pow", [base, exponent]) => operators::binary("**", base, exponent, promotion),
        ("min" | "max", [_, _, ..]) => reduce(name, &Value::List(arguments.to_vec()), promotion),
        (_, [collection]) if is_reduction(name) => reduce(name, collection, promotion),
        ("len" | "abs" | "isnan" | "isinf" | "isfinite" | "pow", _) => Err(misused()),
        _ => match (arguments, real_function(name), rounding(name), real_pair_function(name)) {
            ([value], Some(function), ..) => {
                map(name, value, |it| Ok(result(function(real(it)?), it.width())))
            }
            ([value], _, Some(round), _) => map(name, value, |it| match (it.integer(), round(real(it)?)) {
                (Some(whole), _) => Ok(Int(whole, if is_numpys { it.width() } else { Plain })),
                (None, rounded) if rounded.abs() < 1e38 && value.number().is_some() => {
                    Ok(Number::int(rounded as i128))
                }
                (None, rounded) => Ok(result(rounded, it.width())),
            }),
            ([Value::Number(a), Value::Number(b)], _, _, Some(function)) if !is_numpys => {
                Ok(Value::Number(Float(function(real(*a)?, real(*b)?), Plain)))
            }
            ([a, b], _, _, Some(function)) => combine(name, a, b, promotion, |a, b| {
                Ok(result(function(real(a)?, real(b)?), a.width().max(b.width())))
            }),
            (_, None, None, None) if !is_reduction(name) => Err(Problem::NeedsCode(format!("{name}()"))),
            _ => Err(misused()),
        },
    }
}
