//! Asks the library how a datatype was made, for its basic types and the places of its bytes.

use core::slice;

use rankscope_record::check::PATTERN_SHIFT;
use rankscope_record::layout::abi;
use rankscope_record::mpi::predefined::{TYPE_COUNT, TYPES};

use super::super::exports::ask;
use super::super::library::Library;
use super::region::{MOST_STRIPES, Shape, Stripe};
use super::this_thread;
use super::types::predefined_shape;
use crate::{next, process};

const DEEPEST: usize = 16;
const LONGEST_PATTERN: usize = 48;
/// For the arguments of constructors. A datatype that needs more has only a size and bounds.
const ARGUMENT_BYTES: usize = 8 << 20;

// Open MPI's numbers for the constructors. MPICH's are greater by one.
const NAMED: i32 = 0;
const DUP: i32 = 1;
const CONTIGUOUS: i32 = 2;
const VECTOR: i32 = 3;
const HVECTOR: i32 = 5;
const INDEXED: i32 = 6;
const HINDEXED: i32 = 8;
const INDEXED_BLOCK: i32 = 9;
const STRUCT: i32 = 11;
const SUBARRAY: i32 = 12;
const DARRAY: i32 = 13;
const RESIZED: i32 = 17;
const HINDEXED_BLOCK: i32 = 18;

#[derive(Clone, Copy)]
pub struct Functions {
    envelope: usize,
    contents: usize,
    /// Those two are the `_c` forms. The others refuse a datatype that was made with large counts.
    are_large: bool,
    size: usize,
    extent: usize,
    true_extent: usize,
    free: usize,
}

impl Functions {
    pub fn find(library: &Library) -> Option<Self> {
        let find = |name| next::for_caller(library.inside, name);
        let large = find(c"PMPI_Type_get_envelope_c").zip(find(c"PMPI_Type_get_contents_c"));
        let (envelope, contents) =
            large.or_else(|| find(c"PMPI_Type_get_envelope").zip(find(c"PMPI_Type_get_contents")))?;
        Some(Self {
            envelope,
            contents,
            are_large: large.is_some(),
            size: find(c"PMPI_Type_size_x")?,
            extent: find(c"PMPI_Type_get_extent_x")?,
            true_extent: find(c"PMPI_Type_get_true_extent_x")?,
            free: find(c"PMPI_Type_free")?,
        })
    }
}

/// Runs of basic types. A datatype's signature is this, repeated until it has the datatype's size.
#[derive(Clone, Copy)]
pub struct Pattern {
    entries: [u64; LONGEST_PATTERN],
    length: usize,
}

const COUNT_MASK: u64 = (1 << PATTERN_SHIFT) - 1;

impl Pattern {
    const EMPTY: Self = Self { entries: [0; LONGEST_PATTERN], length: 0 };

    pub fn entries(&self) -> &[u64] {
        &self.entries[..self.length]
    }

    fn push(&mut self, basic: u64, count: u64) -> Option<()> {
        if self.entries().last().is_none_or(|last| last >> PATTERN_SHIFT != basic) {
            *self.entries.get_mut(self.length)? = basic << PATTERN_SHIFT;
            self.length += 1;
        }
        let last = &mut self.entries[self.length - 1];
        *last += Some(count).filter(|&count| count <= COUNT_MASK - (*last & COUNT_MASK))?;
        Some(())
    }

    fn append(&mut self, other: &Pattern, bytes: u64) -> Option<()> {
        let size_of =
            |entry: &u64| (entry & COUNT_MASK) * u64::from(TYPES[(entry >> PATTERN_SHIFT) as usize].size);
        let period: u64 = other.entries().iter().map(size_of).sum();
        let times = bytes.checked_div(period).filter(|_| bytes.is_multiple_of(period))?;
        match other.entries() {
            [only] => self.push(only >> PATTERN_SHIFT, times.checked_mul(only & COUNT_MASK)?),
            all => (0..times)
                .flat_map(|_| all)
                .try_for_each(|it| self.push(it >> PATTERN_SHIFT, it & COUNT_MASK)),
        }
    }
}

/// A constructor's arguments. Its integers, addresses and large counts are one list, in that order.
struct Recipe {
    combiner: i32,
    integers: &'static [i32],
    words: &'static [i64],
    types: usize,
    type_count: usize,
    has_large_counts: bool,
}

impl Recipe {
    fn number(&self, index: usize) -> Option<i64> {
        let integer = self.integers.get(index).map(|&it| it.into());
        integer.or_else(|| self.words.get(index - self.integers.len()).copied())
    }
}

pub struct Decoder<'a> {
    library: &'a Library,
    functions: Functions,
    stripes: &'a mut [Stripe],
    stripe_count: usize,
    /// What is left of the room for arguments.
    room: core::ops::Range<usize>,
    knows_places: bool,
    is_scattered: bool,
}

impl<'a> Decoder<'a> {
    pub fn new(library: &'a Library, functions: Functions) -> Option<Self> {
        let bytes = MOST_STRIPES * size_of::<Stripe>();
        let start = this_thread().work.get(ARGUMENT_BYTES)?;
        // SAFETY: the scratch memory is larger than this, and no other call of this thread's is using it.
        let stripes = unsafe { slice::from_raw_parts_mut(start as *mut Stripe, MOST_STRIPES) };
        let room = start + bytes..start + ARGUMENT_BYTES;
        Some(Self {
            library,
            functions,
            stripes,
            stripe_count: 0,
            room,
            knows_places: true,
            is_scattered: false,
        })
    }

    /// The handle must be valid. There are no stripes if they are too many, or unknown.
    pub fn decode(&mut self, handle: u64) -> Option<(Shape, Option<Pattern>, &[Stripe])> {
        let (mut shape, pattern) = (self.measure(handle)?, self.visit(handle, 0));
        shape.is_scattered = self.is_scattered.into();
        Some((shape, pattern, &self.stripes[..if self.knows_places { self.stripe_count } else { 0 }]))
    }

    fn measure(&self, handle: u64) -> Option<Shape> {
        let mut numbers = [0_i64; 5];
        let ([a, b, c, d, e], handle) =
            (numbers.each_mut().map(|it| it as *mut i64 as usize), handle as usize);
        let Functions { size, extent, true_extent, .. } = self.functions;
        (ask(size, [handle, a]) && ask(extent, [handle, b, c]) && ask(true_extent, [handle, d, e]))
            .then_some(())?;
        let [size, _, extent, low, span] = numbers;
        let shape = Shape { size, extent, low, high: low.checked_add(span)?, ..bytemuck::Zeroable::zeroed() };
        (size >= 0).then_some(shape)
    }

    /// The constructor, and how many integers, addresses, large counts and datatypes it took.
    fn envelope(&self, handle: u64) -> Option<(i32, [usize; 4])> {
        // The library writes the low half of each, unless they are large.
        let mut numbers = [0_usize; 5];
        let [a, b, c, d, e] = numbers.each_mut().map(|it| it as *mut usize as usize);
        match self.functions.are_large {
            true => ask(self.functions.envelope, [handle as usize, a, b, c, d, e]),
            false => ask(self.functions.envelope, [handle as usize, a, b, d, e]),
        }
        .then_some(())?;
        let [counts @ .., combiner] = numbers;
        Some((combiner as i32 - i32::from(self.library.abi == abi::MPICH), counts))
    }

    fn recipe(&mut self, handle: u64) -> Option<Recipe> {
        let (combiner, counts) = self.envelope(handle).filter(|it| it.0 != NAMED)?;
        let [integers, addresses, large, type_count] = counts;
        let bytes = counts.iter().try_fold(0_usize, |sum, count| sum.checked_add(count.checked_mul(8)?))?;
        let at = Some(self.room.start).filter(|_| bytes <= self.room.len())?;
        self.room.start += bytes;
        let (words, handle) = (at + 8 * integers, handle as usize);
        let (larges, types) = (words + 8 * addresses, words + 8 * (addresses + large));
        let contents = self.functions.contents;
        let is_known = match self.functions.are_large {
            true => ask(contents, [handle, integers, addresses, large, type_count, at, words, larges, types]),
            false => ask(contents, [handle, integers, addresses, type_count, at, words, types]),
        };
        // SAFETY: the library has filled them in, and their room stays taken while the recipe is used.
        let (integers, words) = unsafe {
            (
                slice::from_raw_parts(at as *const i32, integers),
                slice::from_raw_parts(words as _, addresses + large),
            )
        };
        is_known.then_some(Recipe {
            combiner,
            integers,
            words,
            types,
            type_count,
            has_large_counts: large != 0,
        })
    }

    fn part(&self, recipe: &Recipe, index: usize) -> Option<u64> {
        // SAFETY: the library has written so many handles there.
        (index < recipe.type_count).then(|| unsafe {
            match self.library.abi {
                abi::OPEN_MPI => *(recipe.types as *const u64).add(index),
                _ => (*(recipe.types as *const u32).add(index)).into(),
            }
        })
    }

    /// Adds its stripes, and returns its pattern.
    fn visit(&mut self, handle: u64, depth: usize) -> Option<Pattern> {
        // SAFETY: the record is mapped, and this list no longer changes.
        let predefined = unsafe { &(*process::record()?).mpi.summary.predefined };
        if let Some(index) = (0..TYPE_COUNT).find(|&index| predefined[index].handle == handle) {
            let (shape, mut pattern) = (predefined_shape(index), Pattern::EMPTY);
            self.knows_places &= shape.stripes == 1 && self.push(shape.only).is_some();
            return pattern.push(index as u64, 1).map(|()| pattern);
        }
        let room = self.room.clone();
        let Some(recipe) = self.recipe(handle) else {
            (self.knows_places, self.is_scattered) = (false, true);
            return None;
        };
        let mut pattern = None;
        if depth >= DEEPEST || self.build(&recipe, depth + 1, &mut pattern).is_none() {
            self.knows_places = false;
            self.is_scattered |= recipe.combiner != DARRAY || depth >= DEEPEST;
        }
        for mut part in (0..recipe.type_count).filter_map(|index| self.part(&recipe, index)) {
            // Those for Fortran's kinds and for pairs have no name, but are predefined and must not be freed.
            if matches!(self.envelope(part), Some((DUP..=DARRAY | RESIZED | HINDEXED_BLOCK, _))) {
                ask(self.functions.free, [(&raw mut part) as usize]);
            }
        }
        self.room = room;
        pattern
    }

    fn push(&mut self, stripe: Stripe) -> Option<()> {
        *self.stripes.get_mut(self.stripe_count)? = stripe;
        self.stripe_count += 1;
        Some(())
    }

    /// Adds `count` copies of some stripes, the first at `offset`.
    fn copy(&mut self, from: core::ops::Range<usize>, offset: i64, count: i64, stride: i64) -> Option<()> {
        let kept = from.end;
        for index in from.filter(|_| count > 0) {
            let stripe = self.stripes[index].shifted(offset);
            let Some(whole) = stripe.repeated(count, stride) else {
                (0..count).try_for_each(|at| self.push(stripe.shifted(at.wrapping_mul(stride))))?;
                continue;
            };
            match self.stripes[kept..self.stripe_count].last_mut() {
                Some(last)
                    if (last.count, whole.count) == (1, 1)
                        && last.offset.wrapping_add(last.length) == whole.offset =>
                {
                    *last = Stripe::solid(last.offset, last.length.checked_add(whole.length)?)
                }
                _ => self.push(whole)?,
            }
        }
        Some(())
    }

    /// Puts blocks of copies, each an offset, a count and a stride, in place of the stripes from `start` on.
    fn arrange(&mut self, start: usize, mut blocks: impl Iterator<Item = Option<[i64; 3]>>) {
        let end = self.stripe_count;
        self.knows_places = self.knows_places
            && blocks.all(|block| {
                block.and_then(|[at, count, step]| self.copy(start..end, at, count, step)).is_some()
            });
        self.stripes.copy_within(end..self.stripe_count, start);
        self.stripe_count -= end - start;
    }

    fn repeat(&mut self, start: usize, offset: i64, count: i64, stride: i64) {
        self.arrange(start, [Some([offset, count, stride])].into_iter());
    }

    fn build_struct(&mut self, recipe: &Recipe, depth: usize) -> Option<Option<Pattern>> {
        let (mut pattern, members) = (Some(Pattern::EMPTY), recipe.type_count);
        for index in 0..members {
            let (part, start) = (self.part(recipe, index)?, self.stripe_count);
            let (count, shape) = (recipe.number(1 + index)?, self.measure(part)?);
            if count > 0 && shape.size > 0 {
                let (own, bytes) = (self.visit(part, depth), count.checked_mul(shape.size)? as u64);
                pattern = pattern.zip(own).and_then(|(mut all, own)| all.append(&own, bytes).map(|()| all));
                self.repeat(start, recipe.number(1 + members + index)?, count, shape.extent);
            }
        }
        Some(pattern)
    }

    fn build_subarray(&mut self, recipe: &Recipe, start: usize, mut stride: i64) -> Option<()> {
        let rank = recipe.number(0)? as usize;
        let (order, lists) = if recipe.has_large_counts { (1, 2) } else { (1 + 3 * rank, 1) };
        let is_fortran = matches!(recipe.number(order)?, 1 | 57);
        for step in 0..rank {
            let dimension = lists + if is_fortran { step } else { rank - 1 - step };
            let [size, count, first] = [0, 1, 2].map(|list| recipe.number(dimension + list * rank));
            self.repeat(start, first?.checked_mul(stride)?, count?, stride);
            stride = stride.checked_mul(size?)?;
        }
        Some(())
    }

    /// `None` where the places are unknown, which the pattern need not be.
    fn build(&mut self, recipe: &Recipe, depth: usize, pattern: &mut Option<Pattern>) -> Option<()> {
        let (start, combiner) = (self.stripe_count, recipe.combiner);
        self.is_scattered |= matches!(combiner, HVECTOR | HINDEXED | HINDEXED_BLOCK | STRUCT);
        if combiner == STRUCT {
            *pattern = self.build_struct(recipe, depth)?;
            return Some(());
        }
        let part = self.part(recipe, 0).filter(|_| recipe.type_count == 1)?;
        let extent = self.measure(part)?.extent;
        *pattern = self.visit(part, depth);
        let unit = if matches!(combiner, VECTOR | INDEXED | INDEXED_BLOCK) { extent } else { 1 };
        match combiner {
            DUP | RESIZED => {}
            CONTIGUOUS => self.repeat(start, 0, recipe.number(0)?, extent),
            VECTOR | HVECTOR => {
                self.repeat(start, 0, recipe.number(1)?, extent);
                self.repeat(start, 0, recipe.number(0)?, recipe.number(2)?.checked_mul(unit)?);
            }
            INDEXED | HINDEXED | INDEXED_BLOCK | HINDEXED_BLOCK => {
                let (count, is_uniform) =
                    (recipe.number(0)? as usize, !matches!(combiner, INDEXED | HINDEXED));
                let block = |index: usize| {
                    let (length, place) =
                        if is_uniform { (1, 2 + index) } else { (1 + index, 1 + count + index) };
                    Some([recipe.number(place)?.checked_mul(unit)?, recipe.number(length)?, extent])
                };
                self.arrange(start, (0..count).map(block));
            }
            SUBARRAY => self.build_subarray(recipe, start, extent)?,
            _ => return None,
        }
        Some(())
    }
}
