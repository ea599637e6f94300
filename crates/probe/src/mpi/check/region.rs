//! The bytes that a buffer, a count and a datatype cover.

use bytemuck::{Pod, Zeroable};
use rankscope_record::mpi::table::mix;

use crate::process::read_safely;

/// Comparing two regions is given up after so many steps.
const MOST_STEPS: u64 = 1 << 22;
pub const PARTS: usize = 8;

/// Pieces of one length at equal distances. Where there are several, `stride` is positive.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Stripe {
    pub offset: i64,
    pub length: i64,
    pub stride: i64,
    pub count: i64,
}

impl Stripe {
    pub fn solid(offset: i64, length: i64) -> Self {
        Self { offset, length, stride: length, count: 1 }
    }

    pub fn shifted(self, distance: i64) -> Self {
        Self { offset: self.offset.wrapping_add(distance), ..self }
    }

    /// `count` copies at distances of `stride`, if those are one stripe.
    pub fn repeated(self, count: i64, stride: i64) -> Option<Self> {
        if count == 1 || stride == 0 {
            return Some(self);
        }
        let (first, stride) = (self.shifted(stride.min(0).checked_mul(count - 1)?), stride.checked_abs()?);
        match self.count {
            1 if stride == self.length => Some(Self::solid(first.offset, stride.checked_mul(count)?)),
            1 => Some(Self { stride, count, ..first }),
            inner if inner.checked_mul(self.stride)? == stride => {
                Some(Self { count: inner.checked_mul(count)?, ..first })
            }
            _ => None,
        }
    }

    fn end(&self) -> i64 {
        self.offset.saturating_add((self.count - 1).saturating_mul(self.stride)).saturating_add(self.length)
    }

    fn starts(self) -> impl Iterator<Item = i64> {
        (0..self.count).map(move |index| self.offset.wrapping_add(index.wrapping_mul(self.stride)))
    }

    fn touches(&self, start: i64, length: i64) -> bool {
        let past = start.saturating_sub(self.offset).saturating_sub(self.length);
        let first = if past < 0 { 0 } else { past / self.stride.max(1) + 1 };
        first < self.count
            && self.offset.saturating_add(first.saturating_mul(self.stride)) < start.saturating_add(length)
    }
}

/// Where one element of a datatype has its bytes.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Shape {
    pub size: i64,
    pub extent: i64,
    /// Its first byte, and the one after its last.
    pub low: i64,
    pub high: i64,
    /// 0 if they are unknown. A single one is `only`, and more are in the `Stripes` from `first` on.
    pub stripes: u32,
    /// It has displacements in bytes, which may lead from one variable to another.
    pub is_scattered: u32,
    pub first: u64,
    pub only: Stripe,
}

const STRIPES: usize = 1 << 16;
pub const MOST_STRIPES: usize = STRIPES / 4;

/// The stripes of the latest datatypes. A request outlives its datatype, so none is ever freed; the
/// oldest are overwritten, and their shapes are unknown from then on.
pub struct Stripes {
    count: u64,
    all: [Stripe; STRIPES],
}

impl Stripes {
    pub fn add(&mut self, shape: &mut Shape, stripes: &[Stripe]) {
        shape.stripes = stripes.len() as u32;
        if let [only] = stripes {
            return shape.only = *only;
        }
        shape.first = self.count;
        for stripe in stripes {
            self.all[self.count as usize % STRIPES] = *stripe;
            self.count += 1;
        }
    }

    fn has(&self, shape: &Shape) -> bool {
        shape.stripes == 1 || (shape.stripes != 0 && self.count - shape.first <= STRIPES as u64)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Region {
    pub address: i64,
    pub count: i64,
    pub shape: Shape,
    /// Whether MPI writes it.
    pub is_written: u64,
}

/// Sums over equal parts of a buffer's bytes. A change within one word always changes its part's.
pub struct Digest {
    pub sums: [u64; PARTS],
    part_size: usize,
    position: usize,
}

impl Digest {
    pub fn of(region: &Region) -> Self {
        Self { sums: [0; PARTS], part_size: region.part_size() as usize, position: 0 }
    }

    pub fn add(&mut self, mut bytes: &[u8]) {
        let step = |sum: u64, word: u64| (sum ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        while !bytes.is_empty() {
            let (now, rest) =
                bytes.split_at(bytes.len().min(self.part_size - self.position % self.part_size));
            let sum = &mut self.sums[self.position / self.part_size % PARTS];
            let (rows, tail) = now.as_chunks::<32>();
            if !rows.is_empty() {
                let lanes = rows.iter().fold([1_u64; 4], |lanes, row| {
                    let words: [u64; 4] = bytemuck::cast(*row);
                    core::array::from_fn(|lane| step(lanes[lane], words[lane]))
                });
                *sum = lanes.into_iter().fold(*sum, step);
            }
            let (words, tail) = tail.as_chunks::<8>();
            let last = tail.iter().fold(1, |word, &byte| word << 8 | u64::from(byte));
            *sum = words.iter().map(|word| u64::from_ne_bytes(*word)).chain([last]).fold(*sum, step);
            (bytes, self.position) = (rest, self.position + now.len());
        }
    }
}

impl Region {
    pub fn bytes(&self) -> i64 {
        self.count.saturating_mul(self.shape.size)
    }

    pub fn part_size(&self) -> i64 {
        (self.bytes().saturating_add(8 * PARTS as i64 - 1) / (8 * PARTS as i64) * 8).max(8)
    }

    /// Its first byte, and the one after its last.
    pub fn bounds(&self) -> (u64, u64) {
        let last = (self.count - 1).saturating_mul(self.shape.extent);
        let at =
            |offset: i64, element: i64| self.address.saturating_add(offset).saturating_add(element).max(0);
        (at(self.shape.low, last.min(0)) as u64, at(self.shape.high, last.max(0)) as u64)
    }

    /// Its stripes, at their addresses.
    fn stripes<'a>(&'a self, store: &'a Stripes) -> impl Iterator<Item = Stripe> + 'a {
        let shape = &self.shape;
        (0..u64::from(shape.stripes)).flat_map(move |index| {
            let stripe = match shape.stripes {
                1 => shape.only,
                _ => store.all[(shape.first + index) as usize % STRIPES],
            };
            let (stripe, count) =
                stripe.repeated(self.count, shape.extent).map_or((stripe, self.count), |it| (it, 1));
            (0..count).map(move |at| stripe.shifted(self.address.wrapping_add(at.wrapping_mul(shape.extent))))
        })
    }

    /// The same for any two regions that lie alike, so that a loop's are compared only once.
    pub fn relation_to(&self, other: &Region) -> u64 {
        let moved = [
            Region { address: 0, ..*self },
            Region { address: other.address.wrapping_sub(self.address), ..*other },
        ];
        bytemuck::cast_slice::<Region, u64>(&moved).iter().fold(1, |hash, word| mix(hash ^ word))
    }

    /// False also where that is unknown.
    pub fn overlaps(&self, other: &Region, store: &Stripes) -> bool {
        let mut steps = 0..MOST_STEPS;
        if !store.has(&self.shape) || !store.has(&other.shape) {
            return false;
        }
        for (a, b) in self.stripes(store).flat_map(|a| other.stripes(store).map(move |b| (a, b))) {
            let (few, many) = if a.count < b.count { (a, b) } else { (b, a) };
            let starts = few.starts().take_while(|_| a.offset < b.end() && b.offset < a.end());
            if starts.zip(&mut steps).any(|(start, _)| many.touches(start, few.length)) {
                return true;
            }
            if steps.next().is_none() {
                break;
            }
        }
        false
    }

    /// Gives `take` its bytes piece by piece, while that asks for more. `is_mapped` promises that all
    /// within its bounds can be read.
    pub unsafe fn read(
        &self,
        store: &Stripes,
        is_mapped: bool,
        window: &mut [u8],
        mut take: impl FnMut(&[u8]) -> bool,
    ) -> Option<()> {
        let ((low, high), mut seen) = (self.bounds(), 0..0);
        store.has(&self.shape).then_some(())?;
        for stripe in self.stripes(store) {
            for start in stripe.starts() {
                let (mut at, end) = (start as u64, (start as u64).checked_add(stripe.length as u64)?);
                (low <= at && end <= high).then_some(())?;
                // Both ways of reading must cut the bytes alike, or their sums would differ.
                while at < end {
                    let until = end.min(at + window.len() as u64);
                    if !is_mapped && (at < seen.start || until > seen.end) {
                        let page_end = ((until - 1) | 4095).saturating_add(1).min(high);
                        seen = at..page_end.min(at + window.len() as u64);
                        read_safely(at, &mut window[..(seen.end - at) as usize]).then_some(())?;
                    }
                    let bytes = match is_mapped {
                        // SAFETY: promised by the caller.
                        true => unsafe {
                            core::slice::from_raw_parts(at as *const u8, (until - at) as usize)
                        },
                        false => &window[(at - seen.start) as usize..(until - seen.start) as usize],
                    };
                    if !take(bytes) {
                        return Some(());
                    }
                    at = until;
                }
            }
        }
        Some(())
    }
}
