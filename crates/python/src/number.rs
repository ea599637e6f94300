//! Numbers, and how Python writes them.

use std::cmp::Ordering;
use std::fmt;

/// The narrowest of NumPy's reals that holds every number of a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Width {
    /// One of Python's own numbers, which has no such type.
    Plain,
    Half,
    Single,
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    Int(i128, Width),
    Float(f64, Width),
    Complex(f64, f64, Width),
}

impl Width {
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::Half if value.abs() >= 65520.0 => f64::INFINITY.copysign(value),
            Self::Half if value.is_finite() => {
                let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
                let step = 2_f64.powi(exponent.max(-14) - 10);
                (value / step).round_ties_even() * step
            }
            Self::Single => (value as f32).into(),
            _ => value,
        }
    }
}

impl Number {
    pub fn int(value: impl Into<i128>) -> Self {
        Self::Int(value.into(), Width::Plain)
    }

    pub fn width(self) -> Width {
        match self {
            Self::Bool(_) => Width::Plain,
            Self::Int(_, width) | Self::Float(_, width) | Self::Complex(.., width) => width,
        }
    }

    /// As a number of that width. An integer keeps its value.
    pub fn with_width(self, width: Width) -> Self {
        match self {
            Self::Bool(_) => self,
            Self::Int(value, _) => Self::Int(value, width),
            Self::Float(value, _) => Self::Float(width.round(value), width),
            Self::Complex(real, imaginary, _) => {
                let width = if width == Width::Half { Width::Single } else { width };
                Self::Complex(width.round(real), width.round(imaginary), width)
            }
        }
    }

    pub fn integer(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value, _) => Some(value),
            _ => None,
        }
    }

    /// The real and the imaginary part.
    pub fn parts(self) -> (f64, f64) {
        match self {
            Self::Bool(value) => (u8::from(value).into(), 0.0),
            Self::Int(value, _) => (value as f64, 0.0),
            Self::Float(value, _) => (value, 0.0),
            Self::Complex(real, imaginary, _) => (real, imaginary),
        }
    }

    pub fn real(self) -> Option<f64> {
        (!matches!(self, Self::Complex(..))).then(|| self.parts().0)
    }

    pub fn is_nan(self) -> bool {
        let (real, imaginary) = self.parts();
        real.is_nan() || imaginary.is_nan()
    }

    pub fn is_infinite(self) -> bool {
        let (real, imaginary) = self.parts();
        real.is_infinite() || imaginary.is_infinite()
    }

    pub fn is_true(self) -> bool {
        self.parts() != (0.0, 0.0)
    }

    /// Nothing where there is no order: with a NaN, or between unequal complex numbers.
    pub fn compare(self, other: Self) -> Option<Ordering> {
        match (self.integer().zip(other.integer()), self.real().zip(other.real())) {
            (Some((a, b)), _) => Some(a.cmp(&b)),
            (None, Some((a, b))) => a.partial_cmp(&b),
            (None, None) => (self.parts() == other.parts()).then_some(Ordering::Equal),
        }
    }
}

/// Respells Rust's shortest scientific form of a float as `repr` would.
fn spell(scientific: &str, plain: &str) -> String {
    let Some((digits, exponent)) = scientific.split_once('e') else { return plain.to_lowercase() };
    match exponent.parse::<i32>().unwrap_or(0) {
        -4..16 if plain.contains('.') => plain.to_owned(),
        -4..16 => format!("{plain}.0"),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Bool(value) => f.write_str(if value { "True" } else { "False" }),
            Self::Int(value, _) => write!(f, "{value}"),
            Self::Float(value, Width::Half | Width::Single) => {
                f.write_str(&spell(&format!("{:e}", value as f32), &(value as f32).to_string()))
            }
            Self::Float(value, _) => f.write_str(&spell(&format!("{value:e}"), &value.to_string())),
            Self::Complex(real, imaginary, width) => {
                let part = |value| Self::Float(value, width).to_string().trim_end_matches(".0").to_owned();
                let sign = if part(imaginary).starts_with('-') { "" } else { "+" };
                match real.to_bits() {
                    0 => write!(f, "{}j", part(imaginary)),
                    _ => write!(f, "({}{sign}{}j)", part(real), part(imaginary)),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_spelled_as_python_does() {
        let values = [1.0, -0.0, 1e16, 1e15, 1.5e-5, 0.0001, 1e300, f64::NAN, f64::NEG_INFINITY];
        let expected =
            ["1.0", "-0.0", "1e+16", "1000000000000000.0", "1.5e-05", "0.0001", "1e+300", "nan", "-inf"];
        assert_eq!(values.map(|value| Number::Float(value, Width::Plain).to_string()), expected);
        assert_eq!(Number::Float(0.1_f32.into(), Width::Single).to_string(), "0.1");
        assert_eq!(Number::Complex(1.0, -2.5, Width::Plain).to_string(), "(1-2.5j)");
    }
}
