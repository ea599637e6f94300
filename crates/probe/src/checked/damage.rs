//! Finds writes in red zones and in freed blocks.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use rankscope_record::heap::{incident, occasion};

use super::block::Block;
use super::incident::{describe, tell};
use super::spans::Span;
use super::system::page_size;
use crate::process::read_safely;

const MOST_AT_END: usize = 16;
const LONGEST_RUN: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Damage {
    kind: u32,
    block: Block,
    start: usize,
    end: usize,
}

/// A neighbour whose red zones and contents are as we have left them.
fn packed(block: Option<Block>) -> Option<Block> {
    block.filter(|it| it.slot.pages().is_none())
}

/// The block before, if damage runs from its red zone into this one's.
fn overflowing_into(block: &Block) -> Option<Block> {
    let before = packed(Block::of(block.slot.before()?))?;
    let is_joined = block.damage_before()?.start < block.slot.start() + 8
        && before.damage_after()?.end + 8 > block.slot.start();
    is_joined.then_some(before)
}

impl Damage {
    fn new(kind: u32, block: Block, bytes: Range<usize>) -> Self {
        Self { kind, block, start: bytes.start, end: bytes.end }
    }

    fn around(block: Block) -> Option<Self> {
        let own = |bytes| Self::new(incident::RED_ZONE_DAMAGED, block, bytes);
        block.damage_after().or_else(|| block.damage_before()).map(own)
    }

    /// One overflow may run through many blocks. This blames the first, and mends them all.
    #[cold]
    fn settle(block: Block) -> Option<Self> {
        let mut first = core::iter::successors(Some(block), overflowing_into).take(LONGEST_RUN).last()?;
        let inside = || block.damage_inside().filter(|_| !block.is_live());
        let mut damage =
            Self::around(first).or_else(|| Some(Self::new(incident::FREED_DAMAGED, block, inside()?)))?;
        let mend = |block: Block| {
            block.paint_zones();
            if !block.is_live() {
                block.poison();
            }
        };
        for _ in 0..LONGEST_RUN {
            let next =
                packed(first.slot.after().and_then(Block::of)).filter(|it| overflowing_into(it).is_some());
            damage.end = damage.end.max(first.damage_after().map_or(0, |bytes| bytes.end));
            damage.end = damage.end.max(next.and_then(Block::damage_before).map_or(0, |bytes| bytes.end));
            mend(first);
            let Some(next) = next else { break };
            first = next;
        }
        Some(damage)
    }

    fn tell(self, occasion: u32, stack: u32) {
        let mut incident = describe(self.kind, self.start, Some(self.block));
        (incident.length, incident.occasion) = ((self.end - self.start) as u64, occasion);
        tell(incident, self.block.allocated(), stack);
    }

    pub fn tell_at_end(self) {
        self.tell(occasion::END, 0);
    }
}

#[cold]
fn tell_of(block: Block, stack: u32) {
    if let Some(damage) = Damage::settle(block) {
        let is_released = block.is_live() && damage.block.start() == block.start();
        damage.tell(if is_released { occasion::RELEASE } else { occasion::LATER }, stack);
    }
}

/// As `stack` frees or resizes it.
#[inline(always)]
pub fn check_live(block: Block, stack: u32) {
    if block.damage_before().is_some() || block.damage_after().is_some() {
        tell_of(block, stack);
    }
}

/// Before the slot of a poisoned block is used again.
#[inline(always)]
pub fn check_freed(block: Block) {
    if block.damage_inside().is_some() {
        tell_of(block, 0);
    }
}

/// The program may have closed pages that it allocated, as for the stack of a coroutine.
fn is_open(block: Block) -> bool {
    let can_read = |zone: Range<usize>| zone.is_empty() || read_safely(zone.start as u64, &mut [0]);
    !block.start().is_multiple_of(page_size())
        || (can_read(block.left_zone()) && can_read(block.right_zone()))
}

/// Checks every block. The other threads must be paused.
pub fn sweep() -> [Option<Damage>; MOST_AT_END] {
    let mut found: [Option<Damage>; MOST_AT_END] = [None; MOST_AT_END];
    let is_damaged = |block: &Block| match block.is_live() {
        true => is_open(*block) && Damage::around(*block).is_some(),
        false => {
            block.slot.pages().is_none_or(|it| it.is_poisoned.load(Relaxed))
                && block.damage_inside().is_some()
        }
    };
    let blocks = Span::all().flat_map(Span::slots).filter_map(Block::of);
    for damage in blocks.filter(is_damaged).filter(|it| it.is_current()).filter_map(Damage::settle) {
        let is_like =
            |known: Damage| (known.kind, known.block.allocated()) == (damage.kind, damage.block.allocated());
        if let Some(place) = found.iter_mut().find(|it| it.is_none_or(is_like)) {
            place.get_or_insert(damage);
        }
    }
    found
}
