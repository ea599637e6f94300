//! Operators, on numbers, pointers and strings, and on each element of arrays.

use std::cmp::Ordering;

use super::evaluate::truth;
use crate::array::{Array, NO_EXTENT};
use crate::types::{Class, Scalar, Type};
use crate::value::{Home, Place, invalid};
use crate::{Number, Result, Scope, Value};

/// A computed array is held in our own memory.
const MOST_COMPUTED: u64 = 1 << 24;
const LONGEST_COMPARED: u64 = 1 << 16;

pub(super) fn promoted(scalar: Scalar) -> Scalar {
    if !scalar.is_real() && (scalar.size < 4 || scalar.class == Class::Boolean) {
        Scalar::INT
    } else {
        scalar.computed()
    }
}

/// C's usual arithmetic conversions, which Fortran shares.
pub(super) fn common(a: Scalar, b: Scalar) -> Scalar {
    std::cmp::max_by_key(promoted(a), promoted(b), |it| (it.is_real(), it.size, !it.is_signed()))
}

fn holds(operator: &str, order: Option<Ordering>) -> Option<bool> {
    Some(match operator {
        "==" => order.is_some_and(Ordering::is_eq),
        "!=" => !order.is_some_and(Ordering::is_eq),
        "<" => order.is_some_and(Ordering::is_lt),
        "<=" => order.is_some_and(Ordering::is_le),
        ">" => order.is_some_and(Ordering::is_gt),
        ">=" => order.is_some_and(Ordering::is_ge),
        _ => return None,
    })
}

fn logical(operator: &str, a: bool, b: bool) -> Option<bool> {
    Some(match operator {
        "&&" => a && b,
        "||" => a || b,
        ".eqv." => a == b,
        ".neqv." => a != b,
        _ => return None,
    })
}

pub(super) fn apply(operator: &str, a: Number, b: Number) -> Result<Number> {
    if let Some(answer) = holds(operator, a.compare(b)).or(logical(operator, a.is_true(), b.is_true())) {
        return Ok(Number::Integer(answer.into()));
    }
    let (Number::Integer(a), Number::Integer(b)) = (a, b) else {
        let (a, b) = (a.real(), b.real());
        return Ok(Number::Real(match operator {
            "+" => a + b,
            "-" => a - b,
            "*" => a * b,
            "/" => a / b,
            "%" => a % b,
            "**" => a.powf(b),
            _ => return invalid(format!("`{operator}` needs integers")),
        }));
    };
    Ok(Number::Integer(match operator {
        "/" | "%" if b == 0 => return invalid("division by zero"),
        "<<" | ">>" if !(0..128).contains(&b) => return invalid(format!("cannot shift by {b}")),
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" => a.wrapping_div(b),
        "%" => a.wrapping_rem(b),
        "**" if b < 0 => (a as f64).powf(b as f64) as i128,
        "**" => a.wrapping_pow(b.min(u32::MAX.into()) as u32),
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        "<<" => a << b,
        _ => a >> b,
    }))
}

impl Scope<'_> {
    /// The type of a number, or of an array's numbers.
    pub(super) fn scalar_in(&self, value: &Value) -> Result<Scalar> {
        let scalar = match (&value.ty, &value.place) {
            (Type::Array(array), _) => array.element.scalar(),
            // C computes with a narrow bit field as with an `int`, whatever its declared type.
            (_, Place::Held(held, _)) if matches!(held.home, Some(Home::Bits { width: ..32, .. })) => {
                Some(Scalar::INT)
            }
            (other, _) => other.scalar(),
        };
        scalar.map_or_else(|| invalid("a number or an array of numbers is needed here"), Ok)
    }

    /// Visits a number, or each of an array.
    pub(super) fn each(&self, value: &Value, limit: u64, mut visit: impl FnMut(Number)) -> Result<()> {
        let Type::Array(array) = &value.ty else { return self.number(value).map(visit) };
        match array.count().ok_or(NO_EXTENT)? {
            count if count > limit => {
                invalid(format!("{count} elements are too many; take a section of at most {limit}"))
            }
            count => self.scan(array, &value.place, self.scalar_in(value)?, count, &mut visit),
        }
    }

    pub(super) fn map(
        &self,
        value: &Value,
        to: Scalar,
        mut change: impl FnMut(Number) -> Result<Number>,
    ) -> Result<Value> {
        let Type::Array(array) = &value.ty else { return Ok(change(self.number(value)?)?.value(to)) };
        let (to, mut bytes, mut outcome) = (to.computed(), Vec::new(), Ok(()));
        self.each(value, MOST_COMPUTED, |number| match change(number) {
            Ok(number) => bytes.extend(&number.to_bits(to).to_le_bytes()[..to.size as usize]),
            Err(why) => outcome = Err(why),
        })?;
        outcome.map(|()| array.packed(Type::Scalar(to), to.size).at(Place::holding(bytes)))
    }

    /// Combines two numbers, an array and a number, or two arrays of one shape, after converting them.
    pub(super) fn zip(
        &self,
        [left, right]: [&Value; 2],
        [from, to]: [Scalar; 2],
        combine: impl Fn(Number, Number) -> Result<Number>,
    ) -> Result<Value> {
        let combine = |a: Number, b: Number| combine(a.converted(from), b.converted(from));
        let counts = |array: &Array| array.dimensions.iter().map(|it| it.count).collect::<Vec<_>>();
        match (&left.ty, &right.ty) {
            (Type::Array(a), Type::Array(b)) if counts(a) != counts(b) => {
                invalid("the arrays differ in shape")
            }
            (Type::Array(_), Type::Array(_)) => {
                let mut others = self.map(right, from, Ok)?.place;
                self.map(left, to, |a| {
                    let b = Number::from_bits(from, self.unsigned(&others, from.size)?);
                    others = others.offset(from.size as i64);
                    combine(a, b)
                })
            }
            (_, Type::Array(_)) => self.number(left).and_then(|a| self.map(right, to, |b| combine(a, b))),
            _ => self.number(right).and_then(|b| self.map(left, to, |a| combine(a, b))),
        }
    }

    pub(super) fn unary(&self, operator: &str, value: &Value) -> Result<Value> {
        let to = if operator == "!" { Scalar::BOOL } else { promoted(self.scalar_in(value)?) };
        self.map(value, to, |number| match (operator, number) {
            ("!", _) => Ok(Number::Integer((!number.is_true()).into())),
            ("-", Number::Real(real)) => Ok(Number::Real(-real)),
            ("-", _) => apply("-", Number::Integer(0), number),
            ("~", _) => apply("^", Number::Integer(-1), number),
            _ => Ok(number),
        })
    }

    pub(crate) fn string_in(&self, value: &Value) -> Result<Vec<u8>> {
        let (array, place) = self.as_array(value)?;
        match (&value.ty, array.count().unwrap_or(LONGEST_COMPARED)) {
            (Type::Text(_), length @ ..=LONGEST_COMPARED) => {
                let mut bytes = vec![0; length as usize];
                self.read(&place, &mut bytes)?;
                Ok(if self.is_fortran() { bytes.trim_ascii_end().to_vec() } else { bytes })
            }
            (_, length @ ..=LONGEST_COMPARED) if array.element.is_character() => {
                match self.terminated(&place, length as usize)? {
                    (bytes, has_end) if has_end || array.count().is_some() => Ok(bytes),
                    _ => invalid("the string has no end in sight"),
                }
            }
            _ => invalid("a short string is needed here"),
        }
    }

    pub(crate) fn binary(&self, operator: &str, left: &Value, right: &Value) -> Result<Value> {
        let is_comparison = holds(operator, None).is_some();
        let moved = |pointer: &Value, to: &Type, steps: i64| {
            let distance = steps.wrapping_mul(if let Type::Void | Type::Function = to {
                1
            } else {
                self.size_of(to)? as i64
            });
            Ok(Value::pointer(to.clone(), self.word(&pointer.place)?.wrapping_add_signed(distance)))
        };
        let is_array = |value: &Value| matches!(value.ty, Type::Array(_)) && value.address().is_some();
        match (operator, &left.ty, &right.ty) {
            (_, Type::Text(_), _) | (_, _, Type::Text(_)) if is_comparison => {
                let order = self.string_in(left)?.cmp(&self.string_in(right)?);
                return Ok(truth(holds(operator, Some(order)) == Some(true)));
            }
            // In C, these keep their meaning for pointers; the other operators work on each element.
            ("+" | "-", Type::Array(_), Type::Scalar(step))
                if !self.is_fortran() && !step.is_real() && is_array(left) =>
            {
                return self.binary(operator, &self.decayed(left.clone()), right);
            }
            ("+", Type::Scalar(step), Type::Array(_))
                if !self.is_fortran() && !step.is_real() && is_array(right) =>
            {
                return self.binary(operator, right, left);
            }
            (_, Type::Pointer(_), Type::Array(_)) | (_, Type::Array(_), Type::Pointer(_))
                if is_array(left) || is_array(right) =>
            {
                return self.binary(operator, &self.decayed(left.clone()), &self.decayed(right.clone()));
            }
            ("-", Type::Pointer(to), Type::Pointer(_)) => {
                let distance = self.word(&left.place)?.wrapping_sub(self.word(&right.place)?) as i64;
                let size = if let Type::Void | Type::Function = **to { 1 } else { self.size_of(to)?.max(1) };
                return Ok(Number::Integer(i128::from(distance) / i128::from(size)).value(Scalar::LONG));
            }
            ("+", Type::Pointer(to), _) => return moved(left, to, self.integer(right)?),
            ("-", Type::Pointer(to), _) => return moved(left, to, self.integer(right)?.wrapping_neg()),
            ("+", _, Type::Pointer(to)) => return moved(right, to, self.integer(left)?),
            _ => {}
        }
        let (a, b) = (self.scalar_in(left)?, self.scalar_in(right)?);
        let from = if matches!(operator, "<<" | ">>") { promoted(a) } else { common(a, b) };
        let to = if is_comparison || logical(operator, true, true).is_some() { Scalar::BOOL } else { from };
        self.zip([left, right], [from, to], |a, b| apply(operator, a, b))
    }
}
