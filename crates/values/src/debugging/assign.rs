//! From `target = value` to the bytes that have to change.

use crate::array::{Array, NO_EXTENT};
use crate::expression::tokens::{self, Kind};
use crate::types::{Class, Scalar, Type};
use crate::value::{Home, Place, invalid};
use crate::{Absent, Number, Result, Scope, Value};

const MOST_BYTES: u64 = 16 << 20;
const OPERATORS: &str = "= += -= *= /= %= &= |= ^= <<= >>= ++ --";

pub enum Write {
    Memory(u64, Vec<u8>),
    /// By its DWARF number, from its lowest byte on.
    Register(u16, Vec<u8>),
    /// A convenience variable's name and value.
    Kept(String, Value),
    /// Of a GPU, in the frame with this index in the backtrace.
    Device {
        frame: usize,
        name: String,
        offset: usize,
        bytes: Vec<u8>,
    },
}

pub struct Assignment {
    /// The expression on the left.
    pub target: String,
    pub writes: Vec<Write>,
}

/// A double in the x87's format or in that of 128 bits, which hold it exactly.
fn widened(real: f64, class: Class) -> u128 {
    const FRACTION: u32 = 52;
    let (bits, sign) = (real.abs().to_bits(), u128::from(real.is_sign_negative()) << 15);
    let (exponent, fraction) = match (bits >> FRACTION, bits & ((1 << FRACTION) - 1)) {
        (0, 0) => (0, 0),
        (0, small) => {
            let shift = small.leading_zeros() - 11;
            (16383 - 1022 - u64::from(shift), small << shift & ((1 << FRACTION) - 1))
        }
        (0x7ff, fraction) => (0x7fff, fraction),
        (exponent, fraction) => (exponent + 16383 - 1023, fraction),
    };
    let (top, fraction) = (sign | u128::from(exponent), u128::from(fraction));
    match class {
        Class::Extended => top << 64 | u128::from(exponent != 0) << 63 | fraction << 11,
        _ => top << 112 | fraction << 60,
    }
}

pub(super) fn encoded(number: Number, scalar: Scalar) -> Result<Vec<u8>> {
    let bits = match scalar.size {
        ..4 if scalar.is_real() => return invalid("reals of half precision cannot be written"),
        9.. if scalar.is_real() => widened(number.real(), scalar.class),
        _ => number.to_bits(scalar),
    };
    Ok(bits.to_le_bytes()[..scalar.size as usize].to_vec())
}

/// Whether the number is among those of `width` bits, with or without a sign.
fn fits(number: Number, width: u64) -> bool {
    number.real().is_finite() && (width >= 127 || (-1 << (width - 1)..1 << width).contains(&number.integer()))
}

impl Scope<'_> {
    pub(super) fn bytes_of(&self, place: &Place, size: u64) -> Result<Vec<u8>> {
        if size > MOST_BYTES {
            return invalid("it is too large");
        }
        let mut bytes = vec![0; size as usize];
        self.read(place, &mut bytes).map(|()| bytes)
    }

    fn padded_text(&self, value: &Value, length: u64) -> Result<Vec<u8>> {
        let mut bytes = self.string_in(value)?;
        if bytes.len() as u64 > length || length > MOST_BYTES {
            return invalid(format!("the string does not fit into {length} characters"));
        }
        bytes.resize(length as usize, if self.is_fortran() { b' ' } else { 0 });
        Ok(bytes)
    }

    /// The bytes of `value` as a `ty`.
    pub(super) fn converted(&self, value: &Value, ty: &Type) -> Result<Vec<u8>> {
        match (ty, &value.ty) {
            (Type::Pointer(_), Type::Text(_)) if value.address().is_none() => {
                invalid("a new string would need memory in the program; assign to its characters instead")
            }
            (Type::Pointer(_), Type::Function | Type::Array(_) | Type::Text(_)) => {
                Ok(self.address_in(value.clone())?.to_le_bytes().to_vec())
            }
            (Type::Scalar(scalar) | Type::Enum(_, scalar), _) => match self.number(value)? {
                number
                    if scalar.is_real()
                        || scalar.class == Class::Boolean
                        || fits(number, 8 * scalar.size) =>
                {
                    encoded(number, *scalar)
                }
                _ => invalid(format!(
                    "{} does not fit into {} bits",
                    self.text(Ok(value.clone())),
                    8 * scalar.size
                )),
            },
            (Type::Pointer(_), _) => {
                Ok(self.integer(&self.within_object(value.clone(), ty))?.to_le_bytes().to_vec())
            }
            (Type::Complex(part), Type::Complex(given)) => {
                let at = |offset| Value { ty: Type::Scalar(*given), place: value.place.offset(offset) };
                let [real, imaginary] =
                    [0, given.size as i64].map(|it| encoded(self.number(&at(it))?, *part));
                Ok([real?, imaginary?].concat())
            }
            (Type::Complex(part), _) => {
                Ok([encoded(self.number(value)?, *part)?, vec![0; part.size as usize]].concat())
            }
            (Type::Text(length), _) => self.padded_text(value, *length),
            (Type::Record(own), Type::Record(given))
                if own == given || (own.name().is_some() && own.name() == given.name()) =>
            {
                match self.is_plain_data(ty) {
                    true => self.bytes_of(&value.place, self.size_of(ty)?),
                    false => invalid("copying this type takes the program's own code; assign to its members"),
                }
            }
            _ => invalid(format!("the value is not of the type {}", self.name_of_type(ty))),
        }
    }

    fn array_writes(&self, array: &Array, start: u64, value: &Value) -> Result<Vec<Write>> {
        let (count, size) = (array.count().ok_or(NO_EXTENT)?, self.size_of(&array.element)?);
        if count.saturating_mul(size.max(1)) > MOST_BYTES {
            return invalid("the array is too large; assign to a section of it");
        }
        let bytes = match &value.ty {
            Type::Text(_) if array.element.is_character() => self.padded_text(value, count)?,
            Type::Array(given) if given.count() == Some(count) => {
                let element = |position| {
                    let place = value.place.offset(given.distance_to(position));
                    self.converted(&self.object(given.element.clone(), place)?, &array.element)
                };
                (0..count).map(element).collect::<Result<Vec<_>>>()?.concat()
            }
            Type::Array(_) => return invalid("the arrays differ in size"),
            _ => self.converted(value, &array.element)?.repeat(count as usize),
        };
        if self.is_contiguous(array) {
            return Ok(vec![Write::Memory(start, bytes)]);
        }
        let write = |(element, position): (&[u8], u64)| {
            Write::Memory(start.wrapping_add_signed(array.distance_to(position)), element.to_vec())
        };
        Ok(bytes.chunks(size.max(1) as usize).zip(0..).map(write).collect())
    }

    fn writes(&self, target: &Value, value: &Value) -> Result<Vec<Write>> {
        let (held, start) = match (&target.place, &target.ty) {
            (_, Type::Function) => return invalid("a function cannot be changed"),
            (Place::Memory(start), Type::Array(array)) => return self.array_writes(array, *start, value),
            (Place::Memory(start), ty) => return Ok(vec![Write::Memory(*start, self.converted(value, ty)?)]),
            (Place::Held(held, start), _) => (held, *start as usize),
        };
        Ok(vec![match held.home {
            Some(Home::Register(_)) if self.physical != Some(0) => {
                return invalid("it is in a register, which can be changed only in the innermost frame");
            }
            Some(Home::Device(spelt)) => Write::Device {
                frame: self.physical.unwrap_or(0),
                name: crate::device::register_name(spelt),
                offset: start,
                bytes: self.converted(value, &target.ty)?,
            },
            Some(Home::Register(number)) => {
                let below = held.bytes.get(..start).ok_or(Absent::OptimisedOut)?;
                Write::Register(number, [below, &self.converted(value, &target.ty)?].concat())
            }
            Some(Home::Bits { address, skipped, width }) => {
                let number = self.number(value)?;
                let is_signed = target.ty.scalar().is_some_and(Scalar::is_signed);
                if !fits(number, width) || (number.integer() < 0 && !is_signed) {
                    return invalid(format!("{} does not fit into {width} bits", number.integer()));
                }
                let (size, mask) = ((skipped + width).div_ceil(8), ((1u128 << width) - 1) << skipped);
                let others = self.unsigned(&Place::Memory(address), size)? & !mask;
                let bits = others | (number.integer() as u128) << skipped & mask;
                Write::Memory(address, bits.to_le_bytes()[..size as usize].to_vec())
            }
            None => return invalid("the left side has no place of its own: it is computed, or a constant"),
        }])
    }

    /// The left side, the operator without its `=`, and the right side.
    fn sides<'t>(&self, text: &'t str) -> Option<(&'t str, &'static str, &'t str)> {
        let operator = |token: tokens::Token| match token.kind {
            Kind::Symbol(symbol) if OPERATORS.split(' ').any(|it| it == symbol) => Some((symbol, token.span)),
            _ => None,
        };
        let (symbol, span) = tokens::split_typed(text, self.is_fortran()).into_iter().find_map(operator)?;
        let (left, right) = (text[..span.start].trim(), text[span.end..].trim());
        match symbol {
            "++" | "--" if left.is_empty() => Some((right, &symbol[..1], "1")),
            "++" | "--" => right.is_empty().then_some((left, &symbol[..1], "1")),
            _ => Some((left, &symbol[..symbol.len() - 1], right)),
        }
    }

    pub fn assignment(&self, text: &str) -> Result<Assignment> {
        let Some((left, operator, right)) = self.sides(text) else {
            return invalid("write an assignment as `target = value`");
        };
        if self.calls_program(left) || self.calls_program(right) {
            return invalid("a call has to stand alone; `call` it, and then assign its result");
        }
        if let Some(name) = self.convenience_name(left) {
            let value = match self.evaluate(right)? {
                value if operator.is_empty() => value,
                value => self.binary(operator, &self.plain(self.evaluate(left)?)?, &self.plain(value)?)?,
            };
            return Ok(Assignment {
                target: left.to_owned(),
                writes: vec![Write::Kept(name, self.copy_of(value)?)],
            });
        }
        let target = self.target_of(self.evaluate(left)?)?;
        let value = match (&target.ty, self.evaluate(right)?) {
            (_, value) if !operator.is_empty() => self.binary(operator, &target, &self.plain(value)?)?,
            (Type::Record(_), value) => self.target_of(value)?,
            (_, value) => self.plain(value)?,
        };
        // Of the library's types, these two are no more than their number.
        let target = match self.plain(target.clone()) {
            Ok(number @ Value { ty: Type::Scalar(_) | Type::Complex(_), .. }) => number,
            _ => target,
        };
        let value = if matches!(target.ty, Type::Record(_)) { value } else { self.plain(value)? };
        Ok(Assignment { target: left.to_owned(), writes: self.writes(&target, &value)? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_reals_read_back() {
        for class in [Class::Extended, Class::Float] {
            for real in [0.0, -2.5, 0.1, 1e300, 1.5e-308, f64::NEG_INFINITY] {
                assert_eq!(Number::from_bits(Scalar { class, size: 16 }, widened(real, class)).real(), real);
            }
        }
    }
}
