//! Allocates, frees and resizes.

use core::cell::Cell;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::*;

use rankscope_record::heap::{UNSET_DOUBLE, UNSET_FLOAT, family};

use super::block::{Block, LARGEST_OFFSET, LEFT_ZONE, RIGHT_ZONE, paint};
use super::lock::Locked;
use super::spans::{Slot, own_memory};
use super::stacks::{self, Caller};
use super::system::page_size;
use super::{FILLS_NAN, Guard, budget, damage, guard, incident, note, packed, paged, pause};
use crate::arch::{self, local};

/// What `malloc` promises.
pub const ALIGNMENT: usize = 16;
pub const LARGEST_ALIGNMENT: usize = LARGEST_OFFSET / 4;
const LARGEST: usize = 1 << 46;
/// A smaller block is always moved by `realloc`, which shows the pointers that have gone stale.
const SMALLEST_KEPT: usize = 256;
/// A larger one is moved only if it must be.
const LARGEST_MOVED: usize = 32 << 20;
const COUNTED_AT_A_TIME: u32 = 4096;

/// What one thread allocates with. Zeros are its initial state.
struct Kit {
    stock: packed::Stock,
    stacks: stacks::Memory,
    rest: u32,
    unguarded: u32,
    next_spare: *mut Kit,
}

/// Zeros are its initial state.
pub struct Local {
    /// Null while it is in use, so that a hook or a signal handler which allocates takes another.
    kit: Cell<*mut Kit>,
    has_ended: Cell<bool>,
    pub(super) is_pausing: Cell<bool>,
}

static SPARE_KITS: Locked<*mut Kit> = Locked::new(null_mut());

#[cold]
fn take_kit() -> Option<*mut Kit> {
    // SAFETY: a spare kit is nobody's.
    let spare = SPARE_KITS.with(|first| unsafe { first.as_mut() }.inspect(|kit| *first = kit.next_spare));
    let Some(kit) = spare else { return own_memory(size_of::<Kit>()).map(|it| it as *mut Kit) };
    kit.stacks.forget();
    Some(kit)
}

#[cold]
fn return_kit(kit: *mut Kit) {
    // SAFETY: the caller has done with it.
    if let Some(kit) = unsafe { kit.as_mut() } {
        kit.flush_counts();
        SPARE_KITS.with(|first| kit.next_spare = core::mem::replace(first, kit));
    }
}

#[inline(always)]
fn with_kit<R>(work: impl FnOnce(&mut Kit) -> Option<R>) -> Option<R> {
    pause::wait();
    let own = &local().heap;
    let kit = Some(own.kit.replace(null_mut())).filter(|it| !it.is_null()).or_else(take_kit)?;
    // SAFETY: kits are never unmapped, and nothing else leads to this one now.
    let result = work(unsafe { &mut *kit });
    if own.kit.get().is_null() && !own.has_ended.get() {
        own.kit.set(kit)
    } else {
        return_kit(kit)
    }
    result
}

pub fn end_thread() {
    local().heap.has_ended.set(true);
    return_kit(local().heap.kit.replace(null_mut()));
}

pub fn flush_counts() {
    // SAFETY: the kit is this thread's, and not in use.
    unsafe { local().heap.kit.get().as_mut() }.into_iter().for_each(Kit::flush_counts);
}

fn is_small(size: usize) -> bool {
    packed::need(size, ALIGNMENT) <= packed::LARGEST
}

/// No pattern is a signalling NaN in both halves and as a whole, so every other float gets a quiet one.
#[cold]
fn fill_with_nans(block: Block, from: usize) {
    let low = UNSET_FLOAT | block.allocated();
    let pair = [low, if block.size().is_multiple_of(8) { UNSET_DOUBLE } else { low }];
    for index in from.div_ceil(4)..block.size() / 4 {
        // SAFETY: the word is in a part of the block that the program has not had yet.
        unsafe { (block.start() as *mut u32).add(index).write_unaligned(pair[index % 2]) };
    }
}

#[derive(Clone, Copy)]
pub struct Request {
    pub size: usize,
    /// A power of two, or 0 for that of `malloc`.
    pub alignment: usize,
    pub family: u8,
    pub is_zeroed: bool,
}

impl Request {
    pub fn plain(size: usize) -> Self {
        Self { size, alignment: 0, family: family::MALLOC, is_zeroed: false }
    }
}

impl Kit {
    fn flush_counts(&mut self) {
        note(|summary| summary.unguarded += u64::from(core::mem::take(&mut self.unguarded)));
    }

    #[inline(always)]
    fn count_unguarded(&mut self, stack: u32) {
        self.unguarded += u32::from(stack != 0);
        if self.unguarded >= COUNTED_AT_A_TIME {
            self.flush_counts();
        }
    }

    /// A block with `headroom` lies at the start of its slot, where it can grow.
    #[inline(never)]
    fn place_in_pages(&mut self, request: Request, stack: u32, headroom: usize) -> Option<Block> {
        let Request { size, family, .. } = request;
        let alignment = match guard() {
            Guard::Exact if request.alignment == 0 => 1 << (size | ALIGNMENT).trailing_zeros(),
            Guard::After if request.alignment == 0 && size % 16 == 8 && stacks::is_from_fortran(stack) => 8,
            _ => request.alignment.max(ALIGNMENT),
        };
        let (wants_guard, can_be_packed) =
            (guard() != Guard::None, packed::need(size, alignment) <= packed::LARGEST);
        let need = size.next_multiple_of(alignment) + alignment.max(LEFT_ZONE) + headroom;
        let slot = paged::take(need, wants_guard, can_be_packed)?;
        let pages = slot.pages()?;
        let is_guarded = pages.is_guarded.load(Relaxed);
        let is_led_by_guard =
            || slot.before().and_then(Slot::pages).is_none_or(|it| it.is_guarded.load(Relaxed));
        let start = match guard() {
            Guard::Before if is_guarded && is_led_by_guard() => slot.start().next_multiple_of(alignment),
            _ if headroom > 0 => (slot.start() + LEFT_ZONE).next_multiple_of(alignment),
            _ => (slot.start() + paged::room(slot) - size) / alignment * alignment,
        };
        if pages.is_poisoned.swap(false, Relaxed) {
            Block::of(slot).into_iter().for_each(damage::check_freed);
        }
        if pages.is_dirty.swap(true, Relaxed) && request.is_zeroed {
            paint(start..start + size, 0);
        }
        if is_small(size) {
            budget::count(stack, 1);
        }
        if is_guarded && (headroom == 0 || guard() == Guard::Before) {
            note(|summary| summary.guarded += u64::from(stack != 0));
        } else {
            self.count_unguarded(stack);
            if wants_guard && stack != 0 {
                budget::note_missing_guard(headroom > 0);
            }
        }
        Some(Block::place(slot, start, size, family, stack))
    }

    #[inline(always)]
    fn allocate(&mut self, request: Request, stack: u32, headroom: usize) -> Option<Block> {
        let Request { size, family, is_zeroed, .. } = request;
        let alignment = request.alignment.max(ALIGNMENT);
        (size < LARGEST && alignment <= LARGEST_ALIGNMENT).then_some(())?;
        let need = packed::need(size, alignment);
        if need > packed::LARGEST {
            return self.place_in_pages(request, stack, headroom);
        }
        if stack != 0 && guard() != Guard::None && budget::admits(stack, size, &mut self.rest) {
            match self.place_in_pages(request, stack, 0) {
                Some(block) => return Some(block),
                None => budget::note_missing_guard(false),
            }
        }
        let slot = self.stock.take(need)?;
        let start = (slot.start() + LEFT_ZONE + alignment - 1) & !(alignment - 1);
        if is_zeroed {
            paint(start..start + size, 0);
        }
        self.count_unguarded(stack);
        Some(Block::place(slot, start, size, family, stack))
    }

    #[inline(always)]
    fn release(&mut self, block: Block, freed_by: u8, stack: u32) {
        if block.family() != freed_by {
            incident::mismatch(block, freed_by, stack);
        }
        damage::check_live(block, stack);
        if block.slot.pages().is_none() {
            block.poison();
        }
        match block.freed_at(stack) {
            Some(block) if block.slot.pages().is_some() => release_pages(block),
            Some(block) => self.stock.put(block),
            None => incident::wrong_free(block.start(), freed_by, stack),
        }
    }
}

#[inline(never)]
fn release_pages(block: Block) {
    if is_small(block.size()) {
        budget::count(block.allocated(), -1);
    } else if paged::may_stay_warm(block.slot) && !budget::affords(block.allocated(), block.size()) {
        note(|summary| summary.reused_at_once += u64::from(block.allocated() != 0));
        return paged::keep_warm(block);
    }
    paged::seal(block);
}

#[inline(always)]
fn finish(block: Block, from: usize) -> usize {
    if FILLS_NAN.load(Relaxed) && block.allocated() != 0 {
        fill_with_nans(block, from);
    }
    block.start()
}

#[inline(always)]
pub fn live_block(address: usize) -> Option<Block> {
    Block::of(Slot::at(address)?).filter(|block| block.is_live() && block.start() == address)
}

#[inline(always)]
pub fn allocate(request: Request, caller: Caller) -> Option<usize> {
    with_kit(
        #[inline(always)]
        |kit| {
            let stack = kit.stacks.number(caller);
            Some(finish(kit.allocate(request, stack, 0)?, if request.is_zeroed { request.size } else { 0 }))
        },
    )
}

/// For any address that is not another allocator's.
#[inline(always)]
pub fn release(address: usize, freed_by: u8, caller: Caller) {
    // The entry and the red zone come from memory while the stack is looked at.
    Slot::at(address).into_iter().for_each(|slot| arch::prefetch(core::ptr::from_ref(slot.entry()) as usize));
    arch::prefetch(address.wrapping_sub(1));
    with_kit(
        #[inline(always)]
        |kit| {
            let stack = kit.stacks.number(caller);
            match live_block(address) {
                Some(block) => kit.release(block, freed_by, stack),
                None => incident::wrong_free(address, freed_by, stack),
            }
            Some(())
        },
    );
}

/// After a wrong address, the program gets a new block and goes on.
pub fn resize(address: usize, size: usize, caller: Caller) -> Option<usize> {
    with_kit(|kit| {
        let stack = kit.stacks.number(caller);
        let Some(old) = live_block(address) else {
            incident::wrong_free(address, family::MALLOC, stack);
            return Some(finish(kit.allocate(Request::plain(size), stack, 0)?, 0));
        };
        (size < LARGEST).then_some(())?;
        let has_pages = old.slot.pages().is_some();
        let room = old.slot.span.slot_size - if has_pages { page_size() } else { 0 };
        let is_hurried = if is_small(size) {
            !budget::is_newcomer(stack)
        } else {
            size > LARGEST_MOVED || !budget::affords(stack, size)
        };
        let fits = (SMALLEST_KEPT.max(room / 2)..room).contains(&size)
            && address + size + 2 * RIGHT_ZONE <= old.slot.start() + room
            && !(has_pages && (is_small(size) || is_small(old.size())));
        if is_hurried && fits && old.family() == family::MALLOC {
            damage::check_live(old, stack);
            return Some(finish(Block::place(old.slot, address, size, family::MALLOC, stack), old.size()));
        }
        // A block that grows a little at a time would otherwise be copied at each step.
        let headroom =
            if is_hurried && size > old.size() && size - old.size() < size / 4 { size / 4 } else { 0 };
        let new = kit.allocate(Request::plain(size), stack, headroom)?;
        // SAFETY: both blocks are live, and at least so long.
        unsafe {
            (new.start() as *mut u8).copy_from_nonoverlapping(address as *const u8, size.min(old.size()))
        };
        kit.release(old, family::MALLOC, stack);
        Some(finish(new, old.size()))
    })
}
