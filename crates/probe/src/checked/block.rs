//! One block in its slot, and the patterns around it and in it.

use core::ops::Range;
use core::sync::atomic::Ordering::*;

use rankscope_record::heap::{FREED, RED, STACK_BITS};

use super::spans::Slot;

/// The least that lies before a block, and after one that has no guard page there.
pub const LEFT_ZONE: usize = 16;
pub const RIGHT_ZONE: usize = 8;
const WIDEST_ZONE: usize = 1024;
/// So much of a freed block is overwritten, and checked before it is used again.
const MOST_POISONED: usize = 16 * 1024;
pub const LARGEST_OFFSET: usize = (1 << (64 - 2 * STACK_BITS)) - 1;

const STATE: u64 = 3;
const LIVE: u64 = 1;
const IS_FREED: u64 = 2;
const MARK_SHIFT: u32 = 4;
/// In an entry's head, the size lies above the state, the family and the mark.
pub const SIZE_SHIFT: u32 = 16;

/// What the search for leaks knows of a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Unseen,
    Reachable,
    Lost,
    LostIndirectly,
}

/// A copy of a slot's entry.
#[derive(Clone, Copy)]
pub struct Block {
    pub slot: Slot,
    head: u64,
    tail: u64,
}

#[inline(always)]
pub fn paint(range: Range<usize>, byte: u8) {
    // SAFETY: callers pass open parts of a slot that the program has no right to.
    unsafe {
        let (start, pattern) = (range.start as *mut [u8; 8], [byte; 8]);
        if (8..=24).contains(&range.len()) {
            start.write(pattern);
            start.byte_add((range.len() - 8) / 2).write(pattern);
            start.byte_add(range.len() - 8).write(pattern);
        } else {
            start.cast::<u8>().write_bytes(byte, range.len());
        }
    }
}

/// From the first byte that is not `byte` to the last.
#[inline(always)]
fn damage(range: Range<usize>, byte: u8) -> Option<Range<usize>> {
    // SAFETY: callers pass open parts of a slot.
    let bytes = unsafe { core::slice::from_raw_parts(range.start as *const u8, range.len()) };
    let differs = |word: &[u8; 8]| u64::from_ne_bytes(*word) ^ u64::from_ne_bytes([byte; 8]);
    let is_whole = match bytes.last_chunk() {
        Some(last) if bytes.len() <= 24 => {
            let at = |offset: usize| bytes[offset..].first_chunk().map_or(0, differs);
            at(0) | at((bytes.len() - 8) / 2) | differs(last) == 0
        }
        Some(last) => bytes.as_chunks().0.iter().fold(differs(last), |all, word| all | differs(word)) == 0,
        None => bytes.iter().all(|&it| it == byte),
    };
    if is_whole { None } else { extent(bytes, byte) }
}

#[cold]
fn extent(bytes: &[u8], byte: u8) -> Option<Range<usize>> {
    let (first, last) = (bytes.iter().position(|&it| it != byte)?, bytes.iter().rposition(|&it| it != byte)?);
    Some(bytes.as_ptr() as usize + first..bytes.as_ptr() as usize + last + 1)
}

impl Block {
    /// `None` for a vacant slot.
    #[inline(always)]
    pub fn of(slot: Slot) -> Option<Self> {
        let head = slot.entry().head.load(Acquire);
        (head & STATE != 0).then(|| Self { slot, head, tail: slot.entry().tail.load(Relaxed) })
    }

    /// Makes a live block, with its red zones.
    #[inline(always)]
    pub fn place(slot: Slot, start: usize, size: usize, family: u8, stack: u32) -> Self {
        let head = (size as u64) << SIZE_SHIFT | u64::from(family) << 2 | LIVE;
        let block =
            Self { slot, head, tail: ((start - slot.start()) as u64) << (2 * STACK_BITS) | u64::from(stack) };
        block.paint_zones();
        slot.entry().tail.store(block.tail, Relaxed);
        slot.entry().head.store(head, Release);
        block
    }

    /// `None` if another thread has freed it meanwhile. An atomic exchange would wait for all stores to the block.
    #[inline(always)]
    pub fn freed_at(self, stack: u32) -> Option<Self> {
        let (entry, head) = (self.slot.entry(), self.head & !STATE | IS_FREED);
        (entry.head.load(Relaxed) & STATE == LIVE).then_some(())?;
        let tail = self.tail | u64::from(stack) << STACK_BITS;
        entry.tail.store(tail, Relaxed);
        entry.head.store(head, Release);
        Some(Self { head, tail, ..self })
    }

    pub fn is_live(self) -> bool {
        self.head & STATE == LIVE
    }

    /// Whether the slot still holds this block.
    pub fn is_current(self) -> bool {
        Self::of(self.slot).is_some_and(|now| (now.head, now.tail) == (self.head, self.tail))
    }

    pub fn family(self) -> u8 {
        (self.head >> 2) as u8 & 3
    }

    pub fn size(self) -> usize {
        (self.head >> SIZE_SHIFT) as usize
    }

    pub fn start(self) -> usize {
        self.slot.start() + (self.tail >> (2 * STACK_BITS)) as usize
    }

    pub fn end(self) -> usize {
        self.start() + self.size()
    }

    pub fn allocated(self) -> u32 {
        self.tail as u32 % (1 << STACK_BITS)
    }

    pub fn freed(self) -> u32 {
        (self.tail >> STACK_BITS) as u32 % (1 << STACK_BITS)
    }

    pub fn mark(self) -> Mark {
        [Mark::Unseen, Mark::Reachable, Mark::Lost, Mark::LostIndirectly]
            [(self.head >> MARK_SHIFT) as usize & 3]
    }

    pub fn set_mark(self, mark: Mark) {
        let head = self.head & !(3 << MARK_SHIFT) | (mark as u64) << MARK_SHIFT;
        let _ = self.slot.entry().head.compare_exchange(self.head, head, Relaxed, Relaxed);
    }

    /// How far an address lies outside it.
    pub fn distance(self, address: usize) -> usize {
        self.start().saturating_sub(address).max((address + 1).saturating_sub(self.end()))
    }

    #[inline(always)]
    pub fn left_zone(self) -> Range<usize> {
        self.slot.start().max(self.start() - WIDEST_ZONE)..self.start()
    }

    #[inline(always)]
    pub fn right_zone(self) -> Range<usize> {
        self.end()..self.slot.open_end().min(self.end() + WIDEST_ZONE)
    }

    #[inline(always)]
    pub fn paint_zones(self) {
        paint(self.left_zone(), RED);
        paint(self.right_zone(), RED);
    }

    #[inline(always)]
    pub fn damage_before(self) -> Option<Range<usize>> {
        damage(self.left_zone(), RED)
    }

    #[inline(always)]
    pub fn damage_after(self) -> Option<Range<usize>> {
        damage(self.right_zone(), RED)
    }

    fn poisoned(self) -> Range<usize> {
        self.start()..self.start() + self.size().min(MOST_POISONED)
    }

    #[inline(always)]
    pub fn poison(self) {
        paint(self.poisoned(), FREED);
    }

    /// Of a block that has been poisoned.
    #[inline(always)]
    pub fn damage_inside(self) -> Option<Range<usize>> {
        damage(self.poisoned(), FREED)
    }
}
