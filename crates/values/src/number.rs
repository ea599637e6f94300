//! Numbers: from bytes, to bytes, and to text.

use std::cmp::Ordering;

use crate::types::{Class, Scalar, Type};
use crate::value::{Place, invalid};
use crate::{Result, Scope, Value};

/// Reals are held as doubles, whatever their type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Integer(i128),
    Real(f64),
}

/// A finite number of a format that the processor does not convert: `fraction * 2^exponent`.
fn split(scalar: Scalar, bits: u128) -> std::result::Result<(f64, i32), f64> {
    let (exponent_bits, fraction_bits) = match (scalar.class, scalar.size) {
        (Class::Extended, _) => (15, 63),
        (Class::BrainFloat, _) => (8, 7),
        (_, 2) => (5, 10),
        (_, 16) => (15, 112),
        _ => return Err(f64::NAN),
    };
    // The x87 stores the leading bit that the others imply.
    let above = bits >> (fraction_bits + u32::from(scalar.class == Class::Extended));
    let (all_ones, fraction) = ((1 << exponent_bits) - 1, bits & ((1 << fraction_bits) - 1));
    let (exponent, sign) =
        (above as i32 & all_ones, if above >> exponent_bits & 1 == 0 { 1.0 } else { -1.0 });
    if exponent == all_ones {
        return Err(if fraction == 0 { sign * f64::INFINITY } else { f64::NAN });
    }
    let fraction = fraction as f64 / (1u128 << fraction_bits) as f64 + f64::from(exponent != 0);
    Ok((sign * fraction, exponent.max(1) - all_ones / 2))
}

fn real_text<T: Copy + Into<f64> + std::fmt::Display + std::fmt::LowerExp>(number: T) -> String {
    let size = number.into().abs();
    if size == 0.0 || (1e-4..1e15).contains(&size) { format!("{number}") } else { format!("{number:e}") }
}

/// The text of a wide real that lies beyond a double's range.
pub fn beyond_double(scalar: Scalar, bits: u128) -> Option<String> {
    let is_wide = scalar.is_real() && scalar.size > 8;
    let (fraction, exponent) =
        split(scalar, bits).ok().filter(|it| is_wide && it.0 != 0.0 && it.1.abs() > 1022)?;
    let digits = fraction.abs().log10() + f64::from(exponent) * std::f64::consts::LOG10_2;
    let power = (digits + 1e-11).floor();
    let leading = (10f64.powf(digits - power) * 1e9).round() / 1e9;
    Some(format!("{}e{power}", leading.copysign(fraction)))
}

impl Number {
    pub(crate) fn from_bits(scalar: Scalar, bits: u128) -> Self {
        let unused = 128 - 8 * scalar.size.clamp(1, 16) as u32;
        match (scalar.class, scalar.size) {
            (Class::Float, 8) => Self::Real(f64::from_bits(bits as u64)),
            (Class::Float, 4) => Self::Real(f32::from_bits(bits as u32).into()),
            _ if scalar.is_real() => Self::Real(
                split(scalar, bits)
                    .map(
                        |(fraction, power)| {
                            if fraction == 0.0 { fraction } else { fraction * 2f64.powi(power) }
                        },
                    )
                    .unwrap_or_else(|special| special),
            ),
            _ if scalar.is_signed() => Self::Integer((bits << unused) as i128 >> unused),
            _ => Self::Integer((bits << unused >> unused) as i128),
        }
    }

    /// `bytes` are at most 16.
    pub(crate) fn from_bytes(scalar: Scalar, bytes: &[u8]) -> Self {
        if let (Class::Float, Ok(double)) = (scalar.class, bytes.try_into()) {
            return Self::Real(f64::from_le_bytes(double));
        }
        let mut bits = [0; 16];
        bits[..bytes.len()].copy_from_slice(bytes);
        Self::from_bits(scalar, u128::from_le_bytes(bits))
    }

    /// Converts as C does. `scalar` is one that [`Scalar::computed`] has given.
    pub(crate) fn to_bits(self, scalar: Scalar) -> u128 {
        match (scalar.class, scalar.size) {
            (Class::Float, 4) => (self.real() as f32).to_bits().into(),
            (Class::Float, _) => self.real().to_bits().into(),
            (Class::Boolean, _) => self.is_true().into(),
            _ => self.integer() as u128,
        }
    }

    pub(crate) fn converted(self, scalar: Scalar) -> Self {
        Self::from_bits(scalar.computed(), self.to_bits(scalar.computed()))
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Real(number) => number,
        }
    }

    pub fn integer(self) -> i128 {
        match self {
            Self::Integer(number) => number,
            Self::Real(number) => number as i128,
        }
    }

    pub(crate) fn is_true(self) -> bool {
        self.real() != 0.0
    }

    pub(crate) fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => Some(a.cmp(&b)),
            _ => self.real().partial_cmp(&other.real()),
        }
    }

    /// The shortest text that reads back as the same number.
    pub(crate) fn text(self, scalar: Scalar) -> String {
        match self {
            Self::Integer(number) if scalar.is_signed() => number.to_string(),
            Self::Integer(number) => (number as u128).to_string(),
            Self::Real(number) if scalar.size <= 4 => real_text(number as f32),
            Self::Real(number) => real_text(number),
        }
    }

    pub(crate) fn value(self, scalar: Scalar) -> Value {
        let scalar = scalar.computed();
        Value { ty: Type::Scalar(scalar), place: Place::holding(self.to_bits(scalar).to_le_bytes().to_vec()) }
    }
}

impl Scalar {
    /// The type in which we hold results of this type.
    pub fn computed(self) -> Self {
        match self.size {
            _ if !self.is_real() => self,
            ..=4 => Self::FLOAT,
            _ => Self::DOUBLE,
        }
    }
}

impl Scope<'_> {
    pub fn number(&self, value: &Value) -> Result<Number> {
        let Some(scalar) = value.ty.scalar() else { return invalid("a number is needed here") };
        Ok(Number::from_bits(scalar, self.unsigned(&value.place, scalar.size)?))
    }

    pub(crate) fn integer(&self, value: &Value) -> Result<i64> {
        match self.number(value)? {
            Number::Integer(number) => Ok(number as i64),
            Number::Real(_) => invalid("an integer is needed here"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_that_the_processor_does_not_convert() {
        let real = |class, size, bits| Number::from_bits(Scalar { class, size }, bits).real();
        assert_eq!(real(Class::Extended, 16, 0xc000_a000_0000_0000_0000), -2.5);
        assert_eq!(real(Class::Float, 16, 0x3fff_8000 << 96), 1.5);
        assert_eq!(real(Class::Float, 2, 0x3555), 0.333251953125);
        assert_eq!(real(Class::Float, 2, 0xfc00), f64::NEG_INFINITY);
        assert_eq!(real(Class::BrainFloat, 2, 0x4040), 3.0);
        assert!(real(Class::Extended, 16, 0x7fff_c000_0000_0000_0000).is_nan());
    }
}
