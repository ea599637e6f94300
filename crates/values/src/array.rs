//! Arrays with their true bounds and strides.

use std::rc::Rc;

use crate::types::{Scalar, Type};
use crate::value::{Place, invalid};
use crate::{Absent, Number, Result, Scope, Value};

/// Fortran's limit.
pub const MOST_DIMENSIONS: usize = 15;
const CHUNK: u64 = 1 << 18;
pub const NO_EXTENT: Absent = Absent::Unknown("the array's size");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub lower: i64,
    /// None for an assumed size, a flexible member, or a bound that is optimised out.
    pub count: Option<u64>,
    /// In bytes.
    pub stride: i64,
}

impl Dimension {
    pub fn upper(&self) -> Option<i64> {
        Some(self.lower.wrapping_add_unsigned(self.count?).wrapping_sub(1))
    }

    pub fn admits(&self, index: i64) -> bool {
        index >= self.lower && self.upper().is_none_or(|upper| index <= upper)
    }

    pub fn distance_to(&self, index: i64) -> i64 {
        index.wrapping_sub(self.lower).wrapping_mul(self.stride)
    }

    /// `1:640` or `1:*`
    pub fn bounds(&self) -> String {
        format!("{}:{}", self.lower, self.upper().map_or("*".to_owned(), |upper| upper.to_string()))
    }
}

#[derive(Clone)]
pub struct Array {
    pub element: Type,
    /// In the order in which the source writes them.
    pub dimensions: Vec<Dimension>,
    /// The first index varies fastest, as in Fortran.
    pub column_major: bool,
}

/// What a subscript picks from one dimension.
#[derive(Clone, Copy)]
pub enum Pick {
    One(i64),
    Range { first: Option<i64>, last: Option<i64>, step: i64 },
}

impl Array {
    pub fn row(element: Type, count: u64, stride: u64) -> Self {
        let dimensions = vec![Dimension { lower: 0, count: Some(count), stride: stride as i64 }];
        Self { element, dimensions, column_major: false }
    }

    pub fn at(self, place: Place) -> Value {
        Value { ty: Type::Array(Rc::new(self)), place }
    }

    pub fn count(&self) -> Option<u64> {
        self.dimensions.iter().try_fold(1u64, |total, dimension| Some(total.saturating_mul(dimension.count?)))
    }

    fn fastest_first(&self) -> Vec<Dimension> {
        let mut dimensions = self.dimensions.clone();
        if !self.column_major {
            dimensions.reverse();
        }
        dimensions
    }

    /// The indices of the element that is at `position` in the language's order.
    fn indices(&self, mut position: u64) -> Vec<i64> {
        let index = |dimension: &Dimension| {
            let count = dimension.count.unwrap_or(u64::MAX).max(1);
            let index = dimension.lower.wrapping_add_unsigned(position % count);
            position /= count;
            index
        };
        let mut indices: Vec<i64> = self.fastest_first().iter().map(index).collect();
        if !self.column_major {
            indices.reverse();
        }
        indices
    }

    pub fn distance_to(&self, position: u64) -> i64 {
        let distances =
            self.dimensions.iter().zip(self.indices(position)).map(|(it, index)| it.distance_to(index));
        distances.fold(0, i64::wrapping_add)
    }

    fn written(&self, parts: impl Iterator<Item = String>) -> String {
        let parts: Vec<String> = parts.collect();
        if self.column_major { format!("({})", parts.join(",")) } else { format!("[{}]", parts.join("][")) }
    }

    /// `(3,1)` or `[2][0]`
    pub fn subscript(&self, position: u64) -> String {
        self.written(self.indices(position).iter().map(i64::to_string))
    }

    /// `(-2:3,1:2)` or `[6][2]`
    pub fn shape(&self) -> String {
        self.written(self.dimensions.iter().map(|dimension| match dimension.count {
            _ if self.column_major => dimension.bounds(),
            count => count.map(|count| count.to_string()).unwrap_or_default(),
        }))
    }

    /// An array of the same shape whose elements of `size` bytes lie side by side.
    pub fn packed(&self, element: Type, size: u64) -> Self {
        let (mut dimensions, mut stride) = (self.fastest_first(), size as i64);
        for dimension in &mut dimensions {
            dimension.stride = stride;
            stride = stride.wrapping_mul(dimension.count.unwrap_or(0) as i64);
        }
        if !self.column_major {
            dimensions.reverse();
        }
        Self { element, dimensions, column_major: self.column_major }
    }
}

impl Scope<'_> {
    /// An element or a section. Dimensions beyond the picks stay whole.
    pub(crate) fn pick(&self, array: &Array, place: &Place, picks: &[Pick]) -> Result<Value> {
        let rank = array.dimensions.len();
        if picks.len() > rank || (array.column_major && picks.len() < rank) {
            return invalid(format!("the array has rank {rank}, so give that many subscripts"));
        }
        let (mut place, mut dimensions) = (place.clone(), Vec::new());
        for (dimension, pick) in array.dimensions.iter().zip(picks) {
            let check = |index| match dimension.admits(index) {
                true => Ok(index),
                false => invalid(format!("index {index} is outside the bounds {}", dimension.bounds())),
            };
            let first = match *pick {
                Pick::One(index) => check(index)?,
                Pick::Range { step: 0, .. } => return invalid("a section's step cannot be 0"),
                Pick::Range { first, last, step } => {
                    let (first, last) =
                        (first.unwrap_or(dimension.lower), last.or(dimension.upper()).ok_or(NO_EXTENT)?);
                    let span = i128::from(last) - i128::from(first) + i128::from(step);
                    let count = (span / i128::from(step)).clamp(0, i64::MAX.into()) as i64;
                    if count > 0 {
                        check(check(first)?.wrapping_add((count - 1).wrapping_mul(step)))?;
                    }
                    let (lower, stride) = (array.column_major.into(), dimension.stride.wrapping_mul(step));
                    dimensions.push(Dimension { lower, count: Some(count as u64), stride });
                    first
                }
            };
            place = place.offset(dimension.distance_to(first));
        }
        dimensions.extend(&array.dimensions[picks.len()..]);
        if dimensions.is_empty() {
            return self.object(array.element.clone(), place);
        }
        Ok(Array { dimensions, ..array.clone() }.at(place))
    }

    /// Visits the first `count` elements in the language's order, with few large reads.
    pub(crate) fn scan(
        &self,
        array: &Array,
        place: &Place,
        scalar: Scalar,
        count: u64,
        mut visit: impl FnMut(Number),
    ) -> Result<()> {
        self.scan_bytes(array, place, scalar.size, 0..count, |bytes| visit(Number::from_bytes(scalar, bytes)))
    }

    /// The same for the bytes of the elements at `positions`.
    pub(crate) fn scan_bytes(
        &self,
        array: &Array,
        place: &Place,
        size: u64,
        positions: std::ops::Range<u64>,
        mut visit: impl FnMut(&[u8]),
    ) -> Result<()> {
        let dimensions = array.fastest_first();
        let Some(Dimension { stride, .. }) = dimensions.first().copied() else { return Ok(()) };
        // Dimensions that continue each other make one run.
        let mut run = 1u64;
        for dimension in &dimensions {
            if dimension.stride != stride.wrapping_mul(run as i64) {
                break;
            }
            run = run.saturating_mul(dimension.count.unwrap_or(u64::MAX));
        }
        let (step, size, run) = (stride.unsigned_abs(), size as usize, run.max(1));
        let (mut position, count, mut bytes) = (positions.start, positions.end, Vec::new());
        while position < count {
            let taken = (run - position % run).min(count - position).min((CHUNK / step.max(1)).max(1));
            let reach = ((taken - 1) * step) as usize;
            bytes.resize(reach + size, 0);
            let first = place.offset(array.distance_to(position));
            self.read(&first.offset(if stride < 0 { -(reach as i64) } else { 0 }), &mut bytes)?;
            for distance in (0..taken).map(|index| (index * step) as usize) {
                let start = if stride < 0 { reach - distance } else { distance };
                visit(&bytes[start..start + size]);
            }
            position += taken;
        }
        Ok(())
    }
}
