//! The functions that an expression can call. They are ours; the program's own are never run.

use std::cmp::Ordering;

use super::arithmetic::{apply, common, promoted};
use super::evaluate::truth;
use super::{Expression, Node, Subscript};
use crate::array::{Array, NO_EXTENT, Pick};
use crate::containers::Contents;
use crate::types::{Scalar, Type};
use crate::value::{Place, invalid};
use crate::{Absent, Number, Result, Scope, Value};

fn long(number: impl Into<i128>) -> Value {
    Number::Integer(number.into()).value(Scalar::LONG)
}

fn of_one_real(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "sqrt" => f64::sqrt,
        "cbrt" => f64::cbrt,
        "exp" => f64::exp,
        "log" => f64::ln,
        "log2" => f64::log2,
        "log10" => f64::log10,
        "sin" => f64::sin,
        "cos" => f64::cos,
        "tan" => f64::tan,
        "asin" => f64::asin,
        "acos" => f64::acos,
        "atan" => f64::atan,
        "sinh" => f64::sinh,
        "cosh" => f64::cosh,
        "tanh" => f64::tanh,
        "floor" => f64::floor,
        "ceil" | "ceiling" => f64::ceil,
        "round" | "nint" => f64::round,
        "trunc" | "int" => f64::trunc,
        "fabs" => f64::abs,
        "dble" => std::convert::identity,
        _ => return None,
    })
}

fn of_two_reals(name: &str) -> Option<fn(f64, f64) -> f64> {
    Some(match name {
        "pow" => f64::powf,
        "atan2" => f64::atan2,
        "hypot" => f64::hypot,
        "fmin" => f64::min,
        "fmax" => f64::max,
        "fmod" => |a, b| a % b,
        _ => return None,
    })
}

fn test_of_real(name: &str) -> Option<fn(f64) -> bool> {
    Some(match name {
        "isnan" | "ieee_is_nan" => f64::is_nan,
        "isinf" => f64::is_infinite,
        "isfinite" | "ieee_is_finite" => f64::is_finite,
        _ => return None,
    })
}

pub(crate) fn is_built_in(name: &str) -> bool {
    const OTHERS: &str = "allocated associated present real creal aimag imag cimag abs cabs labs size len strlen \
        len_trim trim lbound ubound shape min max minval maxval sum count any all mod strcmp";
    let name = &name.trim_start_matches("std::").to_ascii_lowercase();
    OTHERS.split(' ').any(|other| other == name)
        || of_one_real(name).is_some()
        || of_two_reals(name).is_some()
        || test_of_real(name).is_some()
}

/// As `maxval` and `fmax` do, this passes over a NaN.
fn extreme(name: &str, a: Number, b: Number) -> Number {
    let wanted = if name.starts_with("min") { Ordering::Less } else { Ordering::Greater };
    if a.real().is_nan() || b.compare(a) == Some(wanted) { b } else { a }
}

impl Scope<'_> {
    pub(super) fn call(&self, callee: &Expression, subscripts: &[Subscript]) -> Result<Value> {
        let plain = |subscript: &'_ Subscript| match subscript {
            Subscript::One(argument) => Ok(argument.clone()),
            Subscript::Range(_) => invalid("a range can only be a subscript"),
        };
        let arguments = || subscripts.iter().map(plain).collect::<Result<Vec<_>>>();
        match &callee.node {
            Node::Name(name) if name.starts_with("std::") => {
                self.function(&name["std::".len()..], &arguments()?)
            }
            Node::Name(name) if self.is_fortran() => match self.lookup(name) {
                Err(Absent::NoSuchName(_)) => self.function(&name.to_ascii_lowercase(), &arguments()?),
                array => self.index(array?, subscripts),
            },
            _ if self.is_fortran() => self.index(self.value_of(callee)?, subscripts),
            Node::Name(name) => self.function(name, &arguments()?),
            Node::Member(object, name) => self.method(self.value_of(object)?, name, subscripts),
            _ => invalid("the program's own functions cannot be called"),
        }
    }

    fn length(&self, value: &Value) -> Result<u64> {
        match (&value.ty, self.contents(value, 0)) {
            (_, Some(Ok(Contents::Items { count: Some(count), .. }))) => Ok(count),
            (Type::Array(_) | Type::Text(_), _) => self.as_array(value)?.0.count().ok_or(NO_EXTENT),
            _ => invalid("it has no size that is known"),
        }
    }

    /// The methods of the standard containers that only read.
    fn method(&self, object: Value, name: &str, arguments: &[Subscript]) -> Result<Value> {
        let is_smart = |it: Value| name != "get" && matches!(it.ty, Type::Pointer(_));
        let is_pointer =
            matches!(object.ty, Type::Pointer(_)) || self.plain(object.clone()).is_ok_and(is_smart);
        let object = if is_pointer { self.followed(object)? } else { object };
        // A class of the user's may have a `what` of its own.
        if let Some((_, Some(message))) =
            self.undescribed(&object).filter(|it| name == "what" && it.0.starts_with("std::"))
        {
            return Ok(Value {
                ty: Type::Text(message.len() as u64),
                place: Place::holding(message.into_bytes()),
            });
        }
        let unknown = || match self.knows_functions {
            true => invalid(format!(
                "the program has no code for `{name}` to call; it may be inlined everywhere, or unused"
            )),
            false => invalid(format!("`{name}` is the program's own function, which cannot be called")),
        };
        let Some(contents) = self.contents(&object, 0) else { return unknown() };
        let plain = self.plain(object.clone())?;
        let element = |index: u64| {
            let index = Expression { node: Node::Literal(long(index)), span: 0..0 };
            self.index(plain.clone(), &[Subscript::One(index)])
        };
        match (name, arguments, contents?) {
            ("has_value", [], Contents::Maybe(held)) => Ok(truth(held.is_some())),
            ("value", [], Contents::Maybe(_)) => self.followed(object),
            ("get" | "load", [], Contents::Plain(value)) => Ok(value),
            ("size" | "length", [], _) => {
                Ok(Number::Integer(self.length(&plain)?.into()).value(Scalar::SIZE))
            }
            ("empty", [], _) => Ok(truth(self.length(&plain)? == 0)),
            ("data" | "c_str", [], _) => {
                self.as_array(&plain).map(|(array, place)| self.decayed(array.at(place)))
            }
            ("at", [_], _) => self.index(plain, arguments),
            ("front", [], _) => element(0),
            ("back", [], _) => element(self.length(&plain)?.wrapping_sub(1)),
            ("real" | "imag", [], _) => self.of_values(name, &[plain]),
            _ => unknown(),
        }
    }

    fn function(&self, name: &str, arguments: &[Expression]) -> Result<Value> {
        match (name, arguments) {
            _ if !is_built_in(name) => {
                invalid(format!("`{name}` is neither a visible array nor a built-in function"))
            }
            ("allocated" | "associated", [argument]) => match self.operand(argument) {
                Err(Absent::NotAllocated | Absent::NotAssociated) => Ok(truth(false)),
                value => value.map(|_| truth(true)),
            },
            ("present", [argument]) => match self.value_of(argument) {
                Err(Absent::Unreadable(..4096)) => Ok(truth(false)),
                value => value.map(|value| truth(value.address() != Some(0))),
            },
            _ => self
                .of_values(name, &arguments.iter().map(|it| self.operand(it)).collect::<Result<Vec<_>>>()?),
        }
    }

    /// `size`, `lbound`, `ubound` and `shape`.
    fn inquire(&self, name: &str, value: &Value, which: Option<&Value>) -> Result<Value> {
        let Type::Array(array) = &value.ty else { return invalid(format!("`{name}` needs an array")) };
        let answers = array.dimensions.iter().map(|dimension| match name {
            // Fortran gives every empty dimension the bounds 1:0.
            "lbound" | "ubound" if array.column_major && dimension.count == Some(0) => {
                Some((name == "lbound").into())
            }
            "lbound" => Some(dimension.lower),
            "ubound" => dimension.upper(),
            _ => dimension.count.map(|count| count as i64),
        });
        if let Some(which) = which {
            let index = self.integer(which)?.wrapping_sub(array.column_major.into());
            let Some(answer) = answers.into_iter().nth(index as usize) else {
                return invalid("it has no such dimension");
            };
            return Ok(long(answer.ok_or(NO_EXTENT)?));
        }
        let answers: Vec<i64> = answers.collect::<Option<_>>().ok_or(NO_EXTENT)?;
        let row = Array {
            column_major: array.column_major,
            ..Array::row(Type::Scalar(Scalar::LONG), answers.len() as u64, 8)
        };
        let place = Place::holding(answers.iter().flat_map(|answer| answer.to_le_bytes()).collect());
        self.pick(&row, &place, &[Pick::Range { first: None, last: None, step: 1 }])
    }

    fn reduce(&self, name: &str, array: &Value) -> Result<Value> {
        let (scalar, mut result) = (self.scalar_in(array)?, None::<Number>);
        let (mut count, mut all) = (0u64, 0u64);
        self.each(array, self.effort.most_elements(), |number| {
            (count, all) = (count + u64::from(number.is_true()), all + 1);
            result = Some(match (result, name) {
                (None, _) => number,
                (Some(total), "sum") => apply("+", total, number).unwrap_or(total),
                (Some(best), _) => extreme(name, best, number),
            });
        })?;
        Ok(match (name, result) {
            ("count", _) => long(count),
            ("any", _) => truth(count > 0),
            ("all", _) => truth(count == all),
            ("sum", total) => total.unwrap_or(Number::Integer(0)).value(if scalar.is_real() {
                scalar
            } else {
                Scalar::LONG
            }),
            (_, Some(best)) => best.value(scalar),
            (_, None) => return invalid("the array is empty"),
        })
    }

    fn of_values(&self, name: &str, values: &[Value]) -> Result<Value> {
        // C computes in doubles; Fortran keeps the kind.
        let real = |value| {
            Ok::<_, Absent>(Some(self.scalar_in(value)?).filter(|it| it.is_real() && self.is_fortran()))
        };
        match (name, values) {
            (
                "real" | "creal" | "aimag" | "imag" | "cimag" | "abs" | "cabs",
                [Value { ty: Type::Complex(part), place }],
            ) => {
                let part_at = |offset| Value { ty: Type::Scalar(*part), place: place.offset(offset) };
                let parts = [part_at(0), part_at(part.size as i64)];
                match name {
                    "abs" | "cabs" => self.of_values("hypot", &parts),
                    _ => Ok(parts[usize::from(name.ends_with("imag"))].clone()),
                }
            }
            ("real", [value]) => self.map(value, Scalar::FLOAT, Ok),
            ("len", [Value { ty: Type::Array(array), place }]) if self.is_fortran() => {
                let first = self.target_of(self.object(array.element.clone(), place.clone())?)?;
                Ok(long(self.length(&first)?))
            }
            ("size" | "len", [value]) => Ok(long(self.length(value)?)),
            ("strlen" | "len_trim", [value]) => Ok(long(self.string_in(value)?.len() as u64)),
            ("strcmp", [a, b]) => Ok(long(self.string_in(a)?.cmp(&self.string_in(b)?) as i8)),
            ("trim", [value]) => {
                Ok(Value { ty: Type::Text(self.string_in(value)?.len() as u64), ..value.clone() })
            }
            ("size" | "lbound" | "ubound" | "shape", [array] | [array, _]) => {
                self.inquire(name, array, values.get(1))
            }
            ("min" | "max" | "minval" | "maxval" | "sum" | "count" | "any" | "all", [array]) => {
                self.reduce(name, array)
            }
            ("min" | "max", [first, rest @ ..]) => rest.iter().try_fold(first.clone(), |best, next| {
                let scalar = common(self.scalar_in(&best)?, self.scalar_in(next)?);
                self.zip([&best, next], [scalar; 2], |a, b| Ok(extreme(name, a, b)))
            }),
            ("mod", [a, b]) => self.binary("%", a, b),
            ("abs" | "labs", [value]) => {
                self.map(value, promoted(self.scalar_in(value)?), |number| match number {
                    Number::Integer(number) => Ok(Number::Integer(number.wrapping_abs())),
                    Number::Real(number) => Ok(Number::Real(number.abs())),
                })
            }
            (_, [value]) if test_of_real(name).is_some() => self.map(value, Scalar::BOOL, |number| {
                Ok(Number::Integer(test_of_real(name).is_some_and(|test| test(number.real())).into()))
            }),
            _ => match (of_one_real(name), of_two_reals(name), values) {
                (Some(function), _, [value]) => {
                    let to = match name {
                        "int" | "nint" => Scalar::LONG,
                        "floor" | "ceiling" if self.is_fortran() => Scalar::LONG,
                        "dble" => Scalar::DOUBLE,
                        _ => real(value)?.unwrap_or(Scalar::DOUBLE),
                    };
                    self.map(value, to, |number| Ok(Number::Real(function(number.real()))))
                }
                (_, Some(function), [a, b]) => {
                    let to = real(a)?.unwrap_or(Scalar::DOUBLE);
                    self.zip([a, b], [Scalar::DOUBLE, to], |a, b| {
                        Ok(Number::Real(function(a.real(), b.real())))
                    })
                }
                _ => invalid(format!("`{name}` does not take these arguments")),
            },
        }
    }
}
