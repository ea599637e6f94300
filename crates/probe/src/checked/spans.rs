//! The heap's address space: spans of equal slots, each of which is found from any address in it.
//!
//! What we know of a slot lies apart from it, where no overflow reaches.

use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering::*};

use super::lock::Locked;
use super::system::{self, page_size};

/// Spans start at multiples of this, and are multiples of it.
pub const GRAIN: usize = 1 << 20;
const LEAF: usize = 1 << 13;
const LEAVES: usize = (1 << crate::arch::ADDRESS_BITS) / GRAIN / LEAF;
const ARENA_STEP: usize = 4 * GRAIN;

type Leaf = [AtomicPtr<Span>; LEAF];

static DIRECTORY: [AtomicPtr<Leaf>; LEAVES] = [const { AtomicPtr::new(null_mut()) }; LEAVES];
/// Stands in the directory for our own memory, and has no slots.
static OURS: Span = Span::NONE;
/// The unused part of our own memory.
static ARENA: Locked<(usize, usize)> = Locked::new((0, 0));
/// Spans of one slot whose memory has been unmapped.
static RETIRED: Locked<*mut Span> = Locked::new(null_mut());

/// The two words that [`super::block::Block`] packs.
#[repr(C)]
pub struct Entry {
    pub head: AtomicU64,
    pub tail: AtomicU64,
}

/// What is known of a slot that has pages of its own.
#[repr(C)]
pub struct Pages {
    pub next: AtomicUsize,
    /// Its last page is closed.
    pub is_guarded: AtomicBool,
    /// The others are closed too.
    pub is_sealed: AtomicBool,
    /// They may hold other bytes than zeros.
    pub is_dirty: AtomicBool,
    /// They are open although the block is freed, so it has been poisoned.
    pub is_poisoned: AtomicBool,
}

pub struct Span {
    pub start: usize,
    pub length: usize,
    /// The first slot. Slots with pages of their own have a guard page before it.
    pub first: usize,
    pub slot_size: usize,
    pub count: usize,
    pub class: usize,
    /// Multiplying by it divides by the size of a slot.
    reciprocal: usize,
    entries: usize,
    /// 0 where slots share pages.
    pages: usize,
}

#[derive(Clone, Copy)]
pub struct Slot {
    pub span: &'static Span,
    pub index: usize,
}

fn cell(address: usize) -> Option<&'static AtomicPtr<Span>> {
    let leaf = DIRECTORY.get(address / GRAIN / LEAF)?.load(Acquire);
    // SAFETY: leaves are never unmapped.
    Some(&unsafe { leaf.as_ref() }?[address / GRAIN % LEAF])
}

/// The caller holds the lock. `leaf` gives memory for the directory.
fn enter(
    start: usize,
    length: usize,
    span: *const Span,
    mut leaf: impl FnMut() -> Option<usize>,
) -> Option<()> {
    for slot in DIRECTORY.get(start / GRAIN / LEAF..=(start + length - 1) / GRAIN / LEAF)? {
        if slot.load(Relaxed).is_null() {
            slot.store(leaf()? as *mut Leaf, Release);
        }
    }
    (start..start + length).step_by(GRAIN).filter_map(cell).for_each(|it| it.store(span.cast_mut(), Release));
    Some(())
}

fn advance(next: &mut usize, size: usize) -> usize {
    *next += size;
    *next - size
}

/// Zeros for our own use, which are never given back. The search for leaks passes over them.
pub fn own_memory(size: usize) -> Option<usize> {
    let size = size.next_multiple_of(64);
    ARENA.with(|(next, end)| {
        if *end - *next < size {
            let length = (size + page_size() + 2 * size_of::<Leaf>()).next_multiple_of(ARENA_STEP);
            let start = system::map_aligned(length, GRAIN)?;
            // Huge pages would make sparse tables cost their whole size. An overflow stops at the first page.
            system::advise(start, length, libc::MADV_NOHUGEPAGE);
            system::close(start, page_size());
            (*next, *end) = (start + page_size(), start + length);
            enter(start, length, &OURS, || Some(advance(next, size_of::<Leaf>())))?;
        }
        Some(advance(next, size))
    })
}

impl Span {
    const NONE: Self = Self {
        start: 0,
        length: 0,
        first: 0,
        slot_size: 0,
        count: 0,
        class: 0,
        reciprocal: 0,
        entries: 0,
        pages: 0,
    };

    pub fn new(slot_size: usize, class: usize, has_pages: bool) -> Option<&'static Self> {
        let lead = if has_pages { page_size() } else { 0 };
        let length = (lead + slot_size).checked_next_multiple_of(GRAIN)?;
        let (start, count) = (system::map_aligned(length, GRAIN)?, (length - lead) / slot_size);
        let reciprocal = if count > 1 { (1 << 40) / slot_size + 1 } else { 0 };
        let span = RETIRED.with(|retired| {
            let room = size_of::<Self>()
                + count * (size_of::<Entry>() + usize::from(has_pages) * size_of::<Pages>());
            let span = match NonNull::new(*retired).filter(|_| count == 1) {
                // SAFETY: `retire` has left the next of the list there, and the memory has room for one slot.
                Some(span) => unsafe {
                    *retired = span.as_ref().start as *mut Self;
                    span.cast::<u8>().write_bytes(0, room);
                    span.as_ptr()
                },
                None => own_memory(room)? as *mut Self,
            };
            let entries = span as usize + size_of::<Self>();
            let pages = if has_pages { entries + count * size_of::<Entry>() } else { 0 };
            let first = start + lead;
            // SAFETY: the memory is ours for good, and is published only once it is written.
            unsafe {
                span.write(Self {
                    start,
                    length,
                    first,
                    slot_size,
                    count,
                    class,
                    reciprocal,
                    entries,
                    pages,
                });
                enter(start, length, span, || own_memory(size_of::<Leaf>())).map(|()| &*span)
            }
        });
        if span.is_none() {
            system::unmap(start, length);
        }
        span
    }

    /// Unmaps a span of one slot, which nothing may use any more.
    pub fn retire(&'static self) {
        let (start, length) = (self.start, self.length);
        RETIRED.with(|retired| {
            let Some(span) = cell(start).map(|it| it.load(Relaxed)) else { return };
            enter(start, length, null_mut(), || None);
            // SAFETY: the directory no longer leads to it.
            unsafe { (*span).start = core::mem::replace(retired, span) as usize };
        });
        system::unmap(start, length);
    }

    /// The span that covers an address, which may be that of our own memory.
    #[inline(always)]
    pub fn at(address: usize) -> Option<&'static Self> {
        // SAFETY: the memory of a `Span` is never unmapped.
        unsafe { cell(address)?.load(Acquire).as_ref() }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        let leaves = (0..LEAVES).filter(|&leaf| !DIRECTORY[leaf].load(Relaxed).is_null());
        let grains = leaves.flat_map(|leaf| (leaf * LEAF..(leaf + 1) * LEAF).map(|grain| grain * GRAIN));
        grains.filter_map(|address| Self::at(address).filter(|span| span.start == address && span.count > 0))
    }

    pub fn slot(&'static self, index: usize) -> Option<Slot> {
        (index < self.count).then_some(Slot { span: self, index })
    }

    pub fn slots(&'static self) -> impl Iterator<Item = Slot> {
        (0..self.count).map(move |index| Slot { span: self, index })
    }

    #[inline(always)]
    pub fn slot_at(&'static self, address: usize) -> Option<Slot> {
        let offset = address.wrapping_sub(self.first);
        (offset < self.count * self.slot_size)
            .then(|| Slot { span: self, index: (offset * self.reciprocal) >> 40 })
    }
}

impl Slot {
    #[inline(always)]
    pub fn at(address: usize) -> Option<Self> {
        Span::at(address)?.slot_at(address)
    }

    #[inline(always)]
    pub fn start(self) -> usize {
        self.span.first + self.index * self.span.slot_size
    }

    #[inline(always)]
    pub fn end(self) -> usize {
        self.start() + self.span.slot_size
    }

    #[inline(always)]
    pub fn entry(self) -> &'static Entry {
        // SAFETY: the span has an entry for each index, and zeros are valid for it.
        unsafe { &*(self.span.entries as *const Entry).add(self.index) }
    }

    #[inline(always)]
    pub fn pages(self) -> Option<&'static Pages> {
        // SAFETY: as in `entry`, where the span has them at all.
        (self.span.pages != 0).then(|| unsafe { &*(self.span.pages as *const Pages).add(self.index) })
    }

    /// The end of what can be read and written while it holds a block.
    #[inline(always)]
    pub fn open_end(self) -> usize {
        self.end() - if self.pages().is_some_and(|it| it.is_guarded.load(Acquire)) { page_size() } else { 0 }
    }

    pub fn before(self) -> Option<Self> {
        self.span.slot(self.index.checked_sub(1)?)
    }

    pub fn after(self) -> Option<Self> {
        self.span.slot(self.index + 1)
    }
}
