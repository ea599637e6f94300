//! Slots with pages of their own, of which the last is a guard.
//!
//! A freed one is *sealed*: its pages are given back and closed, and it waits its turn. Where that would
//! cost too much time, it stays *warm* for the next block, and only its guard page goes on working.

use core::sync::atomic::{AtomicUsize, Ordering::*};

use rankscope_record::heap::RED;

use super::block::{Block, paint};
use super::lock::Locked;
use super::spans::{GRAIN, Slot, Span};
use super::system::{self, page_size};

/// Above this a block has a span to itself. glibc does not reuse the memory of such blocks either.
const LARGEST_PAGES: usize = 8192 + 2048;
const CLASSES: usize = class_of(LARGEST_PAGES) + 1;
const HUGE: usize = CLASSES;
/// A sealed slot is used again once so many of its class, or so many bytes, have been sealed after it.
const SEALED_SLOTS: usize = 8192;
const SEALED_BYTES: usize = 64 * GRAIN;
const SEALED_HUGE: usize = 16;
const LEAST_WARM_BYTES: usize = 128 * GRAIN;

/// Up to eight pages exactly, and then four sizes for each doubling.
const fn class_of(pages: usize) -> usize {
    if pages <= 8 {
        return pages;
    }
    let shift = (pages - 1).ilog2() as usize - 2;
    4 * shift + ((pages - 1) >> shift) + 1
}

const fn pages_of(class: usize) -> usize {
    if class <= 8 { class } else { ((class - 1) % 4 + 5) << ((class - 1) / 4 - 1) }
}

/// Slots by their addresses, linked from the oldest on.
#[derive(Clone, Copy)]
struct Queue {
    first: usize,
    last: usize,
    length: usize,
}

impl Queue {
    const EMPTY: Self = Self { first: 0, last: 0, length: 0 };

    fn push(&mut self, slot: Slot) {
        match Slot::at(self.last).and_then(Slot::pages).filter(|_| self.length > 0) {
            Some(last) => last.next.store(slot.start(), Relaxed),
            None => self.first = slot.start(),
        }
        (self.last, self.length) = (slot.start(), self.length + 1);
    }

    fn pop(&mut self) -> Option<Slot> {
        self.length = self.length.checked_sub(1)?;
        let slot = Slot::at(self.first)?;
        self.first = slot.pages()?.next.load(Relaxed);
        Some(slot)
    }
}

struct Class {
    warm: Queue,
    sealed: Queue,
    fresh: Option<Slot>,
}

static ALL: Locked<[Class; CLASSES + 1]> =
    Locked::new([const { Class { warm: Queue::EMPTY, sealed: Queue::EMPTY, fresh: None } }; CLASSES + 1]);
static WARM_BYTES: AtomicUsize = AtomicUsize::new(0);
static USED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// The bytes before the guard page.
pub fn room(slot: Slot) -> usize {
    slot.span.slot_size - page_size()
}

fn set_up(slot: Slot, wants_guard: bool) -> Option<Slot> {
    if wants_guard && system::add_guard(slot.end() - page_size()) {
        slot.pages()?.is_guarded.store(true, Release);
        // Nothing else guards the start of a span's first block.
        _ = slot.index == 0 && system::add_guard(slot.span.start);
    }
    Some(slot)
}

fn unseal(slot: Slot) -> Option<Slot> {
    let pages = slot.pages()?;
    if pages.is_sealed.load(Relaxed) {
        system::open(slot.start(), room(slot)).then_some(())?;
        pages.is_sealed.store(false, Release);
    }
    Some(slot)
}

fn retire_huge(keep: usize) {
    while let Some(slot) = ALL.with(|all| (all[HUGE].sealed.length > keep).then(|| all[HUGE].sealed.pop())?) {
        system::return_guards(2);
        slot.span.retire();
    }
}

fn take_huge(pages: usize, wants_guard: bool) -> Option<Slot> {
    let span = || Span::new((pages + 1) * page_size(), HUGE, true);
    let span = span().or_else(|| {
        retire_huge(0);
        span()
    });
    set_up(span?.slot(0)?, wants_guard)
}

fn take_in_class(number: usize, wants_guard: bool, needs_guard: bool) -> Option<Slot> {
    let size = (pages_of(number) + 1) * page_size();
    let most_sealed = if system::lacks_addresses() { SEALED_BYTES / 32 } else { SEALED_BYTES };
    let (slot, is_fresh) = ALL.with(|all| {
        let class = &mut all[number];
        if let Some(slot) = class.warm.pop() {
            WARM_BYTES.fetch_sub(size, Relaxed);
            return Some((slot, false));
        }
        let (waiting, may_guard) = (class.sealed.length, system::has_guards_left());
        let has_waited = waiting > SEALED_SLOTS || waiting * size > most_sealed + size;
        if !has_waited && (may_guard || (waiting == 0 && !needs_guard)) {
            let fresh = class.fresh.or_else(|| Span::new(size, number, true)?.slot(0));
            if let Some(slot) = fresh {
                class.fresh = slot.after();
                return Some((slot, true));
            }
        }
        Some((class.sealed.pop()?, false))
    })?;
    if is_fresh { set_up(slot, wants_guard) } else { unseal(slot) }
}

/// A slot with room for so many bytes. It may lack its guard, unless one `needs_guard`.
pub fn take(bytes: usize, wants_guard: bool, needs_guard: bool) -> Option<Slot> {
    let pages = bytes.div_ceil(page_size()).max(1);
    let slot = match pages > LARGEST_PAGES {
        true => take_huge(pages, wants_guard),
        false => take_in_class(class_of(pages), wants_guard, needs_guard),
    }?;
    USED_BYTES.fetch_add(slot.span.slot_size, Relaxed);
    Some(slot)
}

/// Whether a freed slot could stay warm, as far as memory goes.
pub fn may_stay_warm(slot: Slot) -> bool {
    let most = LEAST_WARM_BYTES.max(USED_BYTES.load(Relaxed) / 8);
    slot.span.class != HUGE && WARM_BYTES.load(Relaxed) + slot.span.slot_size <= most
}

fn poison(block: Block) {
    block.poison();
    if let Some(pages) = block.slot.pages() {
        block.paint_zones();
        pages.is_dirty.store(true, Relaxed);
        pages.is_poisoned.store(true, Release);
    }
}

pub fn keep_warm(block: Block) {
    let slot = block.slot;
    poison(block);
    USED_BYTES.fetch_sub(slot.span.slot_size, Relaxed);
    WARM_BYTES.fetch_add(slot.span.slot_size, Relaxed);
    ALL.with(|all| all[slot.span.class].warm.push(slot));
}

pub fn seal(block: Block) {
    let slot = block.slot;
    let Some(pages) = slot.pages() else { return };
    USED_BYTES.fetch_sub(slot.span.slot_size, Relaxed);
    let is_huge = slot.span.class == HUGE;
    pages.is_dirty.store(!system::discard(slot.start(), room(slot)), Relaxed);
    // Next to a guard, closed pages take no further mapping. A fault may come before the call returns.
    if pages.is_guarded.load(Relaxed) {
        pages.is_sealed.store(true, Release);
        let close = if is_huge { system::close_mapping } else { system::close };
        if !close(slot.start(), room(slot)) {
            unseal(slot);
        }
    } else {
        poison(block);
    }
    ALL.with(|all| all[slot.span.class].sealed.push(slot));
    if is_huge {
        retire_huge(if system::lacks_addresses() { 0 } else { SEALED_HUGE });
    }
}

/// Opens a closed page, so that an access which is to be let pass can be made. A guard becomes a red zone.
pub fn lift(address: usize) -> bool {
    let page = address - address % page_size();
    ALL.with(|_| {
        let slot = Slot::at(page);
        let is_open = system::force_open(page);
        if let Some((slot, pages)) = slot.zip(slot.and_then(Slot::pages)).filter(|_| is_open) {
            pages.is_dirty.store(true, Relaxed);
            if page + page_size() == slot.end() && pages.is_guarded.load(Relaxed) {
                paint(page..page + page_size(), RED);
                pages.is_guarded.store(false, Release);
            }
        }
        is_open
    })
}

const _: () = {
    let mut pages = 1;
    while pages <= LARGEST_PAGES {
        assert!(pages_of(class_of(pages)) >= pages && pages_of(class_of(pages) - 1) < pages);
        pages += 1;
    }
};
