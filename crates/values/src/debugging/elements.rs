//! All the numbers of an array: their statistics, or their bytes.

use std::cmp::Ordering;

use crate::array::{Array, NO_EXTENT};
use crate::types::{Class, MOST_NESTING, Scalar, Type};
use crate::value::{Place, invalid};
use crate::{Number, Result, Scope, Value};

const MOST_SCANNED: u64 = 1 << 31;
const MOST_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Statistics {
    pub count: u64,
    pub nans: u64,
    pub infinities: u64,
    pub zeros: u64,
    /// The least, the greatest, the mean and the standard deviation of the finite elements.
    pub finite: Option<[String; 4]>,
    /// The subscript of the first that is not finite.
    pub first_bad: Option<String>,
}

pub struct Elements {
    /// As NumPy spells it.
    pub dtype: String,
    /// The lower bound and the length of each.
    pub dimensions: Vec<(i64, u64)>,
    pub is_column_major: bool,
    pub bytes: Vec<u8>,
}

/// Sums of distances from the first number, which do not cancel as those of the numbers would.
struct Moments {
    origin: f64,
    sum: f64,
    squares: f64,
    least: Number,
    greatest: Number,
}

impl Moments {
    fn add(&mut self, number: Number) {
        let distance = number.real() - self.origin;
        (self.sum, self.squares) = (self.sum + distance, self.squares + distance * distance);
        if number.compare(self.least) == Some(Ordering::Less) {
            self.least = number;
        } else if number.compare(self.greatest) == Some(Ordering::Greater) {
            self.greatest = number;
        }
    }

    fn texts(&self, scalar: Scalar, count: f64) -> [String; 4] {
        let (shift, real) = (self.sum / count, |number| Number::Real(number).text(Scalar::DOUBLE));
        let variance = self.squares / count - shift * shift;
        let deviation = if variance < 0.0 { 0.0 } else { variance.sqrt() };
        [self.least.text(scalar), self.greatest.text(scalar), real(self.origin + shift), real(deviation)]
    }
}

/// None for a type that NumPy lacks.
fn dtype(scalar: Scalar, is_complex: bool) -> Option<String> {
    let letter = match (scalar.class, scalar.size) {
        (Class::Extended, 16) | (Class::Float, 4 | 8) if is_complex => {
            return Some(format!("<c{}", 2 * scalar.size));
        }
        (Class::Extended, 16) | (Class::Float, 2 | 4 | 8) if !is_complex => 'f',
        (_, size) if scalar.is_real() || !matches!(size, 1 | 2 | 4 | 8) => return None,
        (Class::Boolean, 1) => 'b',
        (Class::Unsigned | Class::Character { signed: false }, _) => 'u',
        _ => 'i',
    };
    Some(format!("{}{letter}{}", if scalar.size == 1 { '|' } else { '<' }, scalar.size))
}

impl Scope<'_> {
    pub(super) fn is_contiguous(&self, array: &Array) -> bool {
        let packed = array.packed(Type::Void, self.size_of(&array.element).unwrap_or(0));
        array
            .dimensions
            .iter()
            .zip(&packed.dimensions)
            .all(|(own, packed)| own == packed || own.count <= Some(1))
    }

    /// With the dimensions of elements that are arrays themselves, and `std::complex` as a number.
    fn numbers_in(&self, value: Value) -> Result<(Array, Place)> {
        let value = self.plain(value)?;
        let mut array = match &value.ty {
            Type::Array(array) => (**array).clone(),
            Type::Pointer(_) => {
                return invalid("it is a pointer; say how many elements it has, as in `p[0:n]`");
            }
            _ => return invalid("it is not an array"),
        };
        for _ in 0..MOST_NESTING {
            if array.element.scalar().is_some() || matches!(array.element, Type::Complex(_)) {
                return Ok((array, value.place));
            }
            let first = self.object(array.element.clone(), value.place.clone()).and_then(|it| self.plain(it));
            match first.ok().filter(|it| it.address() == value.address()).map(|it| it.ty) {
                Some(Type::Array(inner)) if !array.column_major => {
                    array.dimensions.extend(&inner.dimensions);
                    array.element = inner.element.clone();
                }
                Some(complex @ Type::Complex(_)) => array.element = complex,
                _ => break,
            }
        }
        invalid("its elements are not numbers")
    }

    /// Of at most `most` elements, from the position `skip` on.
    pub fn statistics(&self, value: Value, skip: u64, most: u64) -> Result<Statistics> {
        let (array, place) = self.numbers_in(value)?;
        let Some(scalar) = array.element.scalar() else { return invalid("complex numbers have no order") };
        let count = array.count().ok_or(NO_EXTENT)?;
        if count > MOST_SCANNED {
            return invalid(format!(
                "{count} elements are too many; take a section of at most {MOST_SCANNED}"
            ));
        }
        let (mut all, mut moments, mut first_bad) = (Statistics::default(), None, None);
        self.scan_bytes(&array, &place, scalar.size, skip..count.min(skip.saturating_add(most)), |bytes| {
            let number = Number::from_bytes(scalar, bytes);
            let real = number.real();
            if real.is_finite() {
                let first = Moments { origin: real, sum: 0.0, squares: 0.0, least: number, greatest: number };
                moments.get_or_insert(first).add(number);
                all.zeros += u64::from(real == 0.0);
            } else {
                *(if real.is_nan() { &mut all.nans } else { &mut all.infinities }) += 1;
                first_bad.get_or_insert(skip + all.count);
            }
            all.count += 1;
        })?;
        let finite = moments.map(|it| it.texts(scalar, (all.count - all.nans - all.infinities) as f64));
        Ok(Statistics { finite, first_bad: first_bad.map(|position| array.subscript(position)), ..all })
    }

    /// At most `most` elements, and fewer if they would be too many bytes for one answer.
    pub fn elements(&self, value: Value, skip: u64, most: u64) -> Result<Elements> {
        let (array, place) = self.numbers_in(value)?;
        let (scalar, is_complex) = match array.element {
            Type::Complex(part) => (part, true),
            ref other => (other.scalar().unwrap_or(Scalar::CHAR), false),
        };
        let (size, own) = (scalar.size << u32::from(is_complex), dtype(scalar, is_complex));
        let end =
            skip.saturating_add(most.min(MOST_BYTES / size.max(8))).min(array.count().ok_or(NO_EXTENT)?);
        let mut bytes = Vec::new();
        self.scan_bytes(&array, &place, size, skip..end, |element| match own {
            Some(_) => bytes.extend_from_slice(element),
            None => {
                let parts = element.chunks(scalar.size as usize);
                bytes.extend(parts.flat_map(|part| Number::from_bytes(scalar, part).real().to_le_bytes()));
            }
        })?;
        Ok(Elements {
            dtype: own.unwrap_or_else(|| if is_complex { "<c16" } else { "<f8" }.to_owned()),
            dimensions: array.dimensions.iter().map(|it| (it.lower, it.count.unwrap_or(0))).collect(),
            is_column_major: array.column_major,
            bytes,
        })
    }
}
