//! NumPy's arrays and scalars.
//!
//! Only the members that NumPy 1 and 2 lay out alike are read. That leaves out the size of an element,
//! which follows from the letter of its type.

use std::rc::Rc;

use crate::layout::OBJECT_BODY;
use crate::number::Number;
use crate::number::Width::{Double, Half, Single};
use crate::object::Object;
use crate::value::{Outcome, Problem, Value};

const DATA: u64 = 16;
const RANK: u64 = 24;
const EXTENTS: u64 = 32;
const STRIDES: u64 = 40;
const DESCRIPTOR: u64 = 56;
const DESCRIPTOR_SCALAR_TYPE: u64 = 16;
const DESCRIPTOR_LETTER: u64 = 25;
const DESCRIPTOR_BYTE_ORDER: u64 = 26;

const MOST_AXES: u64 = 64;
/// A scan stops after so many elements, or after reading so many bytes.
const MOST_SCANNED: u64 = 1 << 25;
const MOST_READ: u64 = 1 << 29;
const MOST_COMPUTED: u64 = 1 << 22;
const WINDOW: usize = 64 << 10;

/// The letter of each numeric type, its size, and the names of its scalar.
const TYPES: [(u8, usize, &[&str]); 17] = [
    (b'?', 1, &["bool", "bool_"]),
    (b'b', 1, &["int8"]),
    (b'B', 1, &["uint8"]),
    (b'h', 2, &["int16"]),
    (b'H', 2, &["uint16"]),
    (b'i', 4, &["int32"]),
    (b'I', 4, &["uint32"]),
    (b'l', 8, &["int64"]),
    (b'L', 8, &["uint64"]),
    (b'q', 8, &["longlong"]),
    (b'Q', 8, &["ulonglong"]),
    (b'e', 2, &["float16"]),
    (b'f', 4, &["float32"]),
    (b'd', 8, &["float64"]),
    (b'g', 16, &["longdouble", "float128"]),
    (b'F', 8, &["complex64"]),
    (b'D', 16, &["complex128"]),
];

pub fn letter_of(scalar_name: &str) -> Option<u8> {
    TYPES.iter().find(|(_, _, names)| names.contains(&scalar_name)).map(|&(letter, ..)| letter)
}

#[derive(Clone, Copy)]
struct Element {
    letter: u8,
    size: usize,
    is_big_endian: bool,
}

fn half(bits: u16) -> f32 {
    let fraction = f32::from(bits & 1023);
    let size = match i32::from(bits >> 10 & 31) {
        0 => fraction * 2_f32.powi(-24),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        exponent => (1024.0 + fraction) * 2_f32.powi(exponent - 25),
    };
    if bits >> 15 == 0 { size } else { -size }
}

/// IEEE's 128 bits in the x87's 80, which have the same exponent and store the leading bit.
fn narrowed(bits: u128) -> u128 {
    let is_normal = bits >> 112 & 0x7fff != 0;
    bits >> 112 << 64 | u128::from(is_normal) << 63 | bits >> 49 & ((1 << 63) - 1)
}

/// A `long double`, rounded to a double. A finite number stays finite.
fn extended(bits: u128) -> f64 {
    let bits = if rankscope_inspect::abi::HAS_X87 { bits } else { narrowed(bits) };
    let (significand, exponent) = (bits as u64, (bits >> 64) as i32 & 0x7fff);
    let scale = exponent - 16383;
    let size = match exponent {
        0x7fff if significand << 1 == 0 => f64::INFINITY,
        0x7fff => f64::NAN,
        _ => (significand as f64 / 2_f64.powi(63) * 2_f64.powi(scale / 2) * 2_f64.powi(scale - scale / 2))
            .min(f64::MAX),
    };
    if bits >> 79 & 1 == 0 { size } else { -size }
}

impl Element {
    fn new(letter: u8, is_big_endian: bool) -> Option<Self> {
        TYPES.iter().find(|it| it.0 == letter).map(|&(_, size, _)| Self { letter, size, is_big_endian })
    }

    #[inline]
    fn bits(self, bytes: &[u8]) -> u128 {
        let append = |high: u128, &byte: &u8| high << 8 | u128::from(byte);
        match (self.is_big_endian, <[u8; 8]>::try_from(bytes), <[u8; 4]>::try_from(bytes)) {
            (false, Ok(eight), _) => u64::from_le_bytes(eight).into(),
            (false, _, Ok(four)) => u32::from_le_bytes(four).into(),
            (false, ..) => bytes.iter().rev().fold(0, append),
            (true, ..) => bytes.iter().fold(0, append),
        }
    }

    /// `bytes` has the element's size.
    #[inline]
    fn decode(self, bytes: &[u8]) -> Number {
        let (bits, spare) = (self.bits(bytes), 128 - 8 * self.size);
        let part = |index: usize| self.bits(&bytes[index * self.size / 2..][..self.size / 2]);
        let single = |bits: u128| f64::from(f32::from_bits(bits as u32));
        let whole = |value| Number::Int(value, [Half, Single].get(self.size - 1).copied().unwrap_or(Double));
        match self.letter {
            b'd' => Number::Float(f64::from_bits(bits as u64), Double),
            b'f' => Number::Float(single(bits), Single),
            b'e' => Number::Float(half(bits as u16).into(), Half),
            b'g' => Number::Float(extended(bits), Double),
            b'?' => Number::Bool(bits != 0),
            b'D' => Number::Complex(f64::from_bits(part(0) as u64), f64::from_bits(part(1) as u64), Double),
            b'F' => Number::Complex(single(part(0)), single(part(1)), Single),
            b'b' | b'h' | b'i' | b'l' | b'q' => whole(((bits << spare) as i128) >> spare),
            _ => whole(bits as i128),
        }
    }

    fn read(self, owner: Object, address: u64) -> Option<Number> {
        let bytes = owner.python.target.memory.some_bytes(address, self.size);
        (bytes.len() == self.size).then(|| self.decode(&bytes))
    }
}

pub fn scalar(object: Object, letter: u8) -> Option<Number> {
    Element::new(letter, false)?.read(object, object.at(OBJECT_BODY))
}

#[derive(Clone, Copy)]
struct Axis {
    extent: u64,
    /// In bytes, or in elements where they were computed.
    stride: i64,
}

#[derive(Clone)]
enum Source<'a> {
    /// There is no `Element` where the type is not numeric.
    Target(Object<'a>, Option<Element>),
    Computed(Rc<Vec<Number>>),
}

/// Invariant: the product of the extents that are not zero fits in an `i64`.
#[derive(Clone)]
pub struct Array<'a> {
    source: Source<'a>,
    start: u64,
    axes: Vec<Axis>,
    /// Nothing for the result of a computation.
    pub type_name: Option<String>,
}

/// A selection along one axis.
pub enum Pick {
    One(u64),
    Range { start: i128, step: i128, count: u64 },
}

pub fn spell_shape(shape: &[u64]) -> String {
    let extents: Vec<String> = shape.iter().map(u64::to_string).collect();
    format!("({}{})", extents.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The steps between neighbours along each axis, with the elements counted in C order.
fn counting_steps(shape: &[u64]) -> Vec<i64> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product::<u64>() as i64).collect()
}

impl<'a> Array<'a> {
    pub fn of(object: Object<'a>) -> Option<Self> {
        let (python, descriptor) = (object.python, object.field(DESCRIPTOR)?);
        let rank = python.number(object.at(RANK), 4).filter(|&rank| rank <= MOST_AXES)?;
        let entry = |list, axis: u64| python.word(object.word(list)?.wrapping_add(8 * axis));
        let axis = |axis| Some(Axis { extent: entry(EXTENTS, axis)?, stride: entry(STRIDES, axis)? as i64 });
        let axes: Vec<Axis> = (0..rank).map(axis).collect::<Option<_>>()?;
        axes.iter().try_fold(1_i64, |size, axis| size.checked_mul(axis.extent.max(1).try_into().ok()?))?;
        let byte = |offset| Some(python.number(descriptor.at(offset), 1)? as u8);
        let scalar = descriptor.field(DESCRIPTOR_SCALAR_TYPE)?.type_name()?;
        let name = scalar.strip_prefix("numpy.").unwrap_or(&scalar);
        // Other packages' types reuse the letters, and a mask makes the raw elements meaningless.
        let is_plain = letter_of(name).is_some() && !object.lineage().any(is_masked_array);
        let element = Element::new(byte(DESCRIPTOR_LETTER)?, byte(DESCRIPTOR_BYTE_ORDER)? == b'>');
        let source = Source::Target(object, element.filter(|_| is_plain));
        Some(Self {
            source,
            start: object.word(DATA)?,
            axes,
            type_name: Some(name.trim_end_matches('_').to_owned()),
        })
    }

    /// `numbers` are in C order, and as many as an array of this shape has.
    pub fn computed(shape: &[u64], numbers: Vec<Number>) -> Self {
        let axes = shape.iter().zip(counting_steps(shape)).map(|(&extent, stride)| Axis { extent, stride });
        Self { source: Source::Computed(Rc::new(numbers)), start: 0, axes: axes.collect(), type_name: None }
    }

    /// The name of its class, if that is derived from `ndarray`.
    pub fn subclass(&self) -> Option<String> {
        let Source::Target(object, _) = self.source else { return None };
        Some(object.class_name()).filter(|name| name != "numpy.ndarray")
    }

    pub fn shape(&self) -> Vec<u64> {
        self.axes.iter().map(|axis| axis.extent).collect()
    }

    pub fn size(&self) -> u64 {
        self.axes.iter().map(|axis| axis.extent).product()
    }

    pub fn is_numeric(&self) -> bool {
        !matches!(self.source, Source::Target(_, None))
    }

    fn not_numeric(&self) -> Problem {
        let operands = self
            .subclass()
            .unwrap_or_else(|| format!("arrays of {}", self.type_name.as_deref().unwrap_or("?")));
        Problem::Unsupported { operation: "reading elements".to_owned(), operands }
    }

    /// The indices of the element that is at `position` in C order.
    pub fn indices(&self, position: u64) -> Vec<u64> {
        let shape = self.shape();
        let index = |(step, extent): (i64, &u64)| position / (step as u64).max(1) % extent.max(&1);
        counting_steps(&shape).into_iter().zip(&shape).map(index).collect()
    }

    pub fn transposed(&self) -> Self {
        Self { axes: self.axes.iter().rev().copied().collect(), ..self.clone() }
    }

    /// Each pick lies within its axis. The axes after the last pick stay whole.
    pub fn select(&self, picks: &[Pick]) -> Outcome<'a> {
        let mut part = Self { axes: Vec::new(), ..self.clone() };
        for (index, axis) in self.axes.iter().enumerate() {
            let (first, kept) = match picks.get(index) {
                None => (0, Some(*axis)),
                Some(&Pick::One(index)) => (index as i64, None),
                Some(&Pick::Range { start, step, count }) => (
                    start as i64,
                    Some(Axis { extent: count, stride: axis.stride.wrapping_mul(step as i64) }),
                ),
            };
            part.start = part.start.wrapping_add_signed(first.wrapping_mul(axis.stride));
            part.axes.extend(kept);
        }
        if part.axes.is_empty() {
            return part.numbers()?.pop().map(Value::Number).ok_or(Problem::Unreadable);
        }
        Ok(Value::Array(part))
    }

    /// All elements, in C order.
    pub fn numbers(&self) -> Result<Vec<Number>, Problem> {
        let size = Some(self.size()).filter(|&size| size <= MOST_COMPUTED).ok_or(Problem::TooLarge)?;
        let mut numbers = vec![Number::int(0); size as usize];
        self.scan_all(|position, number| numbers[position as usize] = number)?;
        Ok(numbers)
    }

    pub fn scan_all(&self, visit: impl FnMut(u64, Number)) -> Result<(), Problem> {
        let is_whole = self.size() <= MOST_SCANNED && self.scan(visit)? == self.size();
        if is_whole { Ok(()) } else { Err(Problem::TooLarge) }
    }

    /// Visits elements in the order of memory, each with its position in C order. Returns their number,
    /// which is less than the size where the array is too large.
    pub fn scan(&self, mut visit: impl FnMut(u64, Number)) -> Result<u64, Problem> {
        let mut walk = Walk::new(self);
        let (mut window, mut window_start, mut bytes_read) = (Vec::new(), 0, 0);
        let is_dense = walk.axes.first().is_some_and(|axis| axis.stride < 4096) && self.size() > 64;
        let count = self.size().min(MOST_SCANNED);
        for done in 0..count {
            let number = match &self.source {
                Source::Computed(numbers) => numbers.get(walk.address as usize).copied(),
                Source::Target(_, None) => return Err(self.not_numeric()),
                Source::Target(object, Some(element)) => {
                    let place = walk.address.wrapping_sub(window_start) as usize;
                    if window.get(place..).is_none_or(|rest: &[u8]| rest.len() < element.size) {
                        if bytes_read > MOST_READ {
                            return Ok(done);
                        }
                        let length = if is_dense { WINDOW } else { element.size };
                        window = object.python.target.memory.some_bytes(walk.address, length);
                        window_start = walk.address;
                        bytes_read += length.max(4096) as u64;
                    }
                    let place = walk.address.wrapping_sub(window_start) as usize;
                    window.get(place..place + element.size).map(|bytes| element.decode(bytes))
                }
            };
            visit(walk.position as u64, number.ok_or(Problem::Unreadable)?);
            walk.advance();
        }
        Ok(count)
    }
}

fn is_masked_array(class: Object) -> bool {
    class.type_name().as_deref() == Some("MaskedArray")
}

struct WalkedAxis {
    extent: u64,
    index: u64,
    stride: u64,
    step: i64,
}

/// Counts through an array's indices so that the addresses rise.
struct Walk {
    /// The one with the smallest stride is first.
    axes: Vec<WalkedAxis>,
    address: u64,
    position: i64,
}

impl Walk {
    fn new(array: &Array) -> Self {
        let mut walk = Self { axes: Vec::new(), address: array.start, position: 0 };
        let axes = array.axes.iter().zip(counting_steps(&array.shape()));
        for (&Axis { extent, stride }, mut step) in axes.filter(|(axis, _)| axis.extent > 1) {
            if stride < 0 {
                let last = extent as i64 - 1;
                walk.address = walk.address.wrapping_add_signed(stride.wrapping_mul(last));
                walk.position += step * last;
                step = -step;
            }
            walk.axes.push(WalkedAxis { extent, index: 0, stride: stride.unsigned_abs(), step });
        }
        walk.axes.sort_by_key(|axis| axis.stride);
        walk
    }

    #[inline]
    fn advance(&mut self) {
        for axis in &mut self.axes {
            if axis.index + 1 < axis.extent {
                axis.index += 1;
                self.address = self.address.wrapping_add(axis.stride);
                self.position += axis.step;
                return;
            }
            self.address = self.address.wrapping_sub(axis.stride.wrapping_mul(axis.index));
            self.position -= axis.step * axis.index as i64;
            axis.index = 0;
        }
    }
}
