//! Decides which blocks get a guard page, so that the check costs a bounded share of time and memory.
//!
//! The first blocks from each stack come before the later ones: a rare line is not starved by a busy one.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use rankscope_record::heap::shortage;

use super::stacks::{self, Tally};
use super::system::{self, page_size};

/// Guarding takes at most one part in so many of the time, once the credit is spent.
const SHARE: u64 = 20;
const CREDIT_NS: u64 = 40_000_000;
const CREDIT_OF_NEWCOMERS_NS: u64 = 100_000_000;
/// What it costs to close and open a slot, and to fault in each of its pages again.
const SLOT_NS: u64 = 5_000;
const PAGE_NS: u64 = 2_500;
/// A larger page counts as several of these.
const SMALLEST_PAGE: usize = 4096;
/// A stack is a newcomer for so many blocks.
const FIRST_BLOCKS: u32 = 16;
/// Small blocks waste most of a page each. Any stack may have so many while there are few in all.
const MOST_FROM_ONE_STACK: u32 = 2048;
const FEW: usize = 4096;
const MOST: usize = 16_384;

/// By the wall's clock, and by the process's CPU time, which runs slower on a crowded node.
static BUSY_UNTIL_NS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static SMALL_BLOCKS: AtomicUsize = AtomicUsize::new(0);

fn afford(bytes: usize, credit: u64) -> bool {
    let cost = SLOT_NS + PAGE_NS * (bytes.next_multiple_of(page_size()) / SMALLEST_PAGE) as u64;
    let after = |busy_until: &AtomicU64, now: u64| {
        let from = busy_until.load(Relaxed).max(now);
        (from - now < SHARE * credit).then_some(from + SHARE * cost)
    };
    let [wall, cpu] = &BUSY_UNTIL_NS;
    let Some(by_wall) = after(wall, rankscope_record::now_ns()) else { return false };
    let Some(by_cpu) = after(cpu, system::cpu_time_ns()) else { return false };
    wall.store(by_wall, Relaxed);
    cpu.store(by_cpu, Relaxed);
    true
}

/// In a forked child, whose CPU time starts again.
pub extern "C" fn restart() {
    BUSY_UNTIL_NS[1].store(0, Relaxed);
}

pub fn is_newcomer(stack: u32) -> bool {
    stack != 0 && stacks::tally(stack).turns.load(Relaxed) < FIRST_BLOCKS
}

fn credit(tally: &Tally) -> u64 {
    if tally.turns.load(Relaxed) < FIRST_BLOCKS { CREDIT_OF_NEWCOMERS_NS } else { CREDIT_NS }
}

fn take_turn(tally: &Tally) {
    tally.turns.store(tally.turns.load(Relaxed).saturating_add(1), Relaxed);
}

/// Whether there is time to seal a large block from this stack, or to move it.
pub fn affords(stack: u32, bytes: usize) -> bool {
    let tally = stacks::tally(stack);
    let is_affordable = stack != 0 && afford(bytes, credit(tally));
    if is_affordable {
        take_turn(tally);
    }
    is_affordable
}

/// Whether a small block is to have pages of its own. `rest` counts a thread's blocks until it asks again.
#[inline(always)]
pub fn admits(stack: u32, size: usize, rest: &mut u32) -> bool {
    if *rest > 0 && !is_newcomer(stack) {
        *rest -= 1;
        return false;
    }
    let refusal = refusal(stacks::tally(stack), size);
    if let Some(shortage) = refusal {
        *rest = 61;
        super::note(|summary| summary.shortages |= shortage);
    }
    refusal.is_none()
}

#[inline(never)]
fn refusal(tally: &Tally, size: usize) -> Option<u64> {
    let (all, own, credit) = (SMALL_BLOCKS.load(Relaxed), tally.guarded.load(Relaxed), credit(tally));
    let all = all * (page_size() / SMALLEST_PAGE);
    if credit != CREDIT_NS {
        take_turn(tally);
    }
    if all >= MOST || own >= if all < FEW { MOST_FROM_ONE_STACK } else { FIRST_BLOCKS } {
        Some(shortage::MEMORY)
    } else {
        (!afford(size, credit)).then_some(shortage::TIME)
    }
}

/// A small block has got pages of its own, or has been freed.
pub fn count(stack: u32, change: i32) {
    SMALL_BLOCKS.fetch_add(change as usize, Relaxed);
    stacks::tally(stack).guarded.fetch_add(change as u32, Relaxed);
}

pub fn note_missing_guard(is_hurried: bool) {
    let shortage = match system::has_guards_left() {
        true if is_hurried => shortage::TIME,
        true => shortage::MEMORY,
        false => shortage::MAPPINGS,
    };
    super::note(|summary| summary.shortages |= shortage);
}
