//! Small blocks without a guard page, side by side. Each thread has free lists and a quarantine of its own.

use core::sync::atomic::Ordering::*;

use super::block::{Block, LEFT_ZONE, RIGHT_ZONE, SIZE_SHIFT};
use super::damage;
use super::lock::Locked;
use super::spans::{Slot, Span};
use crate::arch;

/// The largest slot. Its size is a multiple of 16 up to 256, and from there one of eight for each doubling.
pub const LARGEST: usize = 16 * 1024;
const CLASSES: usize = class_of(LARGEST) + 1;
const QUARANTINED_BLOCKS: usize = 4096;
const QUARANTINED_BYTES: usize = 512 * 1024;
const LOOK_AHEAD: usize = 6;

const fn class_of(need: usize) -> usize {
    if need <= 256 {
        return need.div_ceil(16);
    }
    let shift = (need - 1).ilog2() as usize - 3;
    8 * (shift - 4) + ((need - 1) >> shift) + 1
}

const fn slot_size(class: usize) -> usize {
    if class <= 16 { 16 * class } else { ((class - 1) % 8 + 9) << ((class - 1) / 8 + 3) }
}

/// How many slots pass between a thread and the others at a time.
fn batch(class: usize) -> usize {
    const SIZES: [u8; CLASSES] = {
        let (mut sizes, mut class) = ([0; CLASSES], 1);
        while class < CLASSES {
            sizes[class] = if slot_size(class) < 512 { 64 } else { (2 * LARGEST / slot_size(class)) as u8 };
            class += 1;
        }
        sizes
    };
    SIZES[class].into()
}

/// A vacant slot's entry has the address of the next in its list, and the first's that of the next full list.
struct Shared {
    full_lists: usize,
    /// The next slot that has never been used.
    fresh: Option<Slot>,
}

static SHARED: Locked<[Shared; CLASSES]> =
    Locked::new([const { Shared { full_lists: 0, fresh: None } }; CLASSES]);

#[derive(Clone, Copy)]
struct List {
    first: usize,
    length: usize,
}

/// Zeros are its initial state.
pub struct Stock {
    lists: [List; CLASSES],
    quarantine: [Option<Slot>; QUARANTINED_BLOCKS],
    oldest: usize,
    quarantined: usize,
    quarantined_bytes: usize,
}

/// The size of slot that a block needs, which is not above [`LARGEST`] for one that can be packed.
#[inline(always)]
pub fn need(size: usize, alignment: usize) -> usize {
    size + alignment.max(LEFT_ZONE) + if size < 64 { RIGHT_ZONE } else { 2 * RIGHT_ZONE }
}

impl Stock {
    #[inline(always)]
    pub fn take(&mut self, need: usize) -> Option<Slot> {
        let class = class_of(need);
        if self.lists[class].first == 0 {
            self.lists[class] = refill(class)?;
        }
        let list = &mut self.lists[class];
        let slot = Slot::at(list.first)?;
        *list = List { first: slot.entry().tail.load(Relaxed) as usize, length: list.length - 1 };
        Some(slot)
    }

    /// Takes a block that has just been poisoned and freed.
    #[inline(always)]
    pub fn put(&mut self, block: Block) {
        while self.quarantined == QUARANTINED_BLOCKS || self.quarantined_bytes > QUARANTINED_BYTES {
            self.release_oldest();
        }
        self.quarantine[(self.oldest + self.quarantined) % QUARANTINED_BLOCKS] = Some(block.slot);
        self.quarantined += 1;
        self.quarantined_bytes += block.slot.span.slot_size;
    }

    #[inline(always)]
    fn release_oldest(&mut self) {
        let oldest = self.quarantine[self.oldest % QUARANTINED_BLOCKS];
        (self.oldest, self.quarantined) = (self.oldest + 1, self.quarantined - 1);
        if let Some(soon) = self.quarantine[(self.oldest + LOOK_AHEAD) % QUARANTINED_BLOCKS] {
            arch::prefetch(core::ptr::from_ref(soon.entry()) as usize);
            (soon.start()..soon.end()).step_by(64).take(4).chain([soon.end() - 1]).for_each(arch::prefetch);
        }
        let Some(slot) = oldest else { return };
        self.quarantined_bytes -= slot.span.slot_size;
        // Two threads that free a block at the same moment may both have it.
        let Some(block) = Block::of(slot).filter(|it| !it.is_live()) else { return };
        damage::check_freed(block);
        let class = slot.span.class;
        let list = &mut self.lists[class];
        slot.entry().head.store(0, Release);
        slot.entry().tail.store(list.first as u64, Relaxed);
        *list = List { first: slot.start(), length: list.length + 1 };
        if list.length >= 2 * batch(class) {
            share(list, class);
        }
    }
}

/// Gives the first half of a long list to the other threads.
#[cold]
fn share(list: &mut List, class: usize) -> Option<()> {
    let next = |slot: &Slot| Slot::at(slot.entry().tail.load(Relaxed) as usize);
    let first = Slot::at(list.first)?;
    let last = core::iter::successors(Some(first), next).nth(batch(class) - 1)?;
    *list = List { first: last.entry().tail.swap(0, Relaxed) as usize, length: list.length - batch(class) };
    SHARED.with(|shared| {
        let others = core::mem::replace(&mut shared[class].full_lists, first.start());
        first.entry().head.store((others as u64) << SIZE_SHIFT, Relaxed);
    });
    Some(())
}

#[cold]
fn refill(class: usize) -> Option<List> {
    SHARED.with(|shared| {
        let shared = &mut shared[class];
        if let Some(first) = Slot::at(shared.full_lists) {
            shared.full_lists = (first.entry().head.swap(0, Relaxed) >> SIZE_SHIFT) as usize;
            return Some(List { first: first.start(), length: batch(class) });
        }
        let first = shared.fresh.or_else(|| Span::new(slot_size(class), class, false)?.slot(0))?;
        let length = batch(class).min(first.span.count - first.index);
        for slot in (first.index..first.index + length - 1).filter_map(|index| first.span.slot(index)) {
            slot.entry().tail.store(slot.end() as u64, Relaxed);
        }
        shared.fresh = first.span.slot(first.index + length);
        Some(List { first: first.start(), length })
    })
}

const _: () = {
    let mut need = 1;
    while need <= LARGEST {
        assert!(slot_size(class_of(need)) >= need && slot_size(class_of(need) - 1) < need);
        need += 1;
    }
};
