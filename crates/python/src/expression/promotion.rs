//! The precision in which NumPy compares and combines two numbers.

use crate::number::Number::{self, Bool, Complex, Float, Int};
use crate::number::Width::{self, Double, Half, Plain, Single};

#[derive(Clone, Copy)]
pub enum Promotion {
    /// NumPy 1: beside an array, a scalar counts as the narrowest type that holds its value.
    ByValue,
    /// NumPy 2: Python's own numbers take the type of the other operand.
    ByType,
}

/// A number, and whether it is an element of an array.
pub type Operand = (Number, bool);

fn category(number: Number) -> u8 {
    match number {
        Bool(_) => 0,
        Int(..) => 1,
        Float(..) | Complex(..) => 2,
    }
}

fn narrowest(number: Number) -> Width {
    let (real, imaginary) = number.parts();
    let is_below = |limit| [real, imaginary].iter().all(|it| it.abs() < limit || !it.is_finite());
    match number {
        Bool(_) | Int(-128..=255, _) => Half,
        Int(-32768..=65535, _) => Single,
        Float(..) if is_below(65000.0) => Half,
        Float(..) | Complex(..) if is_below(3.4e38) => Single,
        _ => Double,
    }
}

impl Promotion {
    fn width_beside(self, (own, is_in_array): Operand, (other, is_other_in_array): Operand) -> Width {
        let is_higher = category(own) > category(other);
        match self {
            Self::ByValue if is_other_in_array && !is_in_array && !is_higher => narrowest(own),
            _ if own.width() != Plain || matches!(own, Bool(_)) => own.width(),
            Self::ByType if !is_higher => Plain,
            _ => Double,
        }
    }

    /// Converts both, so that they have the width of the result.
    pub fn common(self, a: Operand, b: Operand) -> (Number, Number) {
        if [a, b].iter().all(|(number, is_in_array)| number.width() == Plain && !is_in_array) {
            return (a.0, b.0);
        }
        let width = self.width_beside(a, b).max(self.width_beside(b, a));
        let is_whole = a.0.integer().and(b.0.integer()).is_some();
        let converted = |number| match number {
            Int(value, _) if !is_whole => Float(value as f64, width).with_width(width),
            other => other.with_width(width),
        };
        (converted(a.0), converted(b.0))
    }
}
