//! What there is to say of an array that is too large to show.

use std::cmp::Ordering;

use crate::array::Array;
use crate::types::{Class, Scalar};
use crate::value::Place;
use crate::{Effort, Number, Scope};

/// How many there are, and the position of the first.
#[derive(Default)]
struct Tally(u64, Option<u64>);

impl Tally {
    fn add(&mut self, position: u64) {
        *self = Self(self.0 + 1, self.1.or(Some(position)));
    }

    fn text(&self, what: &str, array: &Array) -> Option<String> {
        let first = array.subscript(self.1?);
        Some(if self.0 == 1 {
            format!("1 {what} at {first}")
        } else {
            format!("{} {what}, the first at {first}", self.0)
        })
    }
}

impl Effort {
    /// How many elements may be read for one value.
    pub(crate) fn most_elements(self) -> u64 {
        match self {
            Effort::Glance => 1 << 21,
            Effort::Asked => 1 << 27,
        }
    }
}

impl Scope<'_> {
    /// The range, NaNs and infinities, from at most `limit` elements.
    pub(crate) fn summary(&self, array: &Array, place: &Place, scalar: Scalar, limit: u64) -> Vec<String> {
        let count = array.count().unwrap_or(0);
        let (mut range, mut position, mut nonzero) = (None::<(Number, Number)>, 0, 0u64);
        let (mut nans, mut infinities) = (Tally::default(), Tally::default());
        let outcome = self.scan(array, place, scalar, count.min(limit), |number| {
            match number {
                Number::Real(real) if real.is_nan() => nans.add(position),
                Number::Real(real) if real.is_infinite() => infinities.add(position),
                _ => {
                    let (least, greatest) = range.get_or_insert((number, number));
                    if number.compare(*least) == Some(Ordering::Less) {
                        *least = number;
                    } else if number.compare(*greatest) == Some(Ordering::Greater) {
                        *greatest = number;
                    }
                }
            }
            nonzero += u64::from(number != Number::Integer(0));
            position += 1;
        });
        let range = range.map(|(least, greatest)| match scalar.class {
            Class::Boolean => format!("{nonzero} true"),
            _ if least == greatest && nans.0 + infinities.0 == 0 => format!("all {}", least.text(scalar)),
            _ => format!("from {} to {}", least.text(scalar), greatest.text(scalar)),
        });
        let partial =
            (0 < position && position < count).then(|| format!("only the first {position} were read"));
        let parts = [range, nans.text("NaN", array), infinities.text("infinite", array), partial];
        parts.into_iter().flatten().chain(outcome.err().map(|why| why.to_string())).collect()
    }
}
