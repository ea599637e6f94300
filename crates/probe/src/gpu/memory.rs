//! Records allocations, copies and fills.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rankscope_record::gpu::{BLOCKS, Block, Journal, Step, is_kernel_failure, memory, step};

use super::calls::Call;
use super::{dumps, exit, journal, variables};

const WAYS: usize = 16;
const INVALID_VALUE: u32 = 1;

/// Where the blocks that we have made larger were meant to end. The budget allows no more of them.
static PADDED_ENDS: [AtomicU64; 32] = [const { AtomicU64::new(0) }; 32];

fn slots(address: u64) -> impl Iterator<Item = usize> + Clone {
    let first = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    (0..WAYS).map(move |way| (first + way) % BLOCKS)
}

/// Takes a free slot, or that of the block which was freed first, or that of the smallest.
fn add_block(journal: &mut Journal, step: &Step) {
    let rank = |&slot: &usize| match journal.blocks[slot] {
        Block { address, died: 0, .. } if address == step.address => (0, 0),
        Block { address: 0, .. } => (1, 0),
        Block { died: 0, size, .. } => (3, size),
        Block { died, .. } => (2, died),
    };
    let Some(slot) = slots(step.address).min_by_key(rank) else { return };
    journal.head.lost_blocks |= u64::from(rank(&slot).0 == 3);
    journal.blocks[slot] = Block {
        address: step.address,
        size: step.bytes,
        born: step.number,
        died: 0,
        memory: step.which,
        device: step.device,
    };
    journal.block_sites[slot][0] = step.site;
}

#[inline(always)]
fn note_failure(status: u32, bytes: u64) {
    if !is_kernel_failure(status) {
        let failure = journal::failure_here(status, bytes);
        journal::with(|journal| journal.head.failed_allocation = failure);
    }
}

#[inline(always)]
fn note_allocation(status: u32, kind: u32, address: u64, bytes: u64) -> u32 {
    let mut step = Step { which: kind, address, bytes, ..journal::step_here(step::ALLOCATE) };
    journal::add(&mut step);
    match status {
        0 if address != 0 => {
            // Such a padded block has gone without a free, with its context.
            let is_inside = |end: u64| address < end && end - address < bytes;
            PADDED_ENDS.iter().filter(|end| is_inside(end.load(Relaxed))).for_each(|it| it.store(0, Relaxed));
            journal::with(|journal| add_block(journal, &step));
        }
        0 => {}
        _ => note_failure(status, bytes),
    }
    journal::finish(&step, status);
    status
}

pub fn allocate(call: &mut Call, kind: u32) -> u32 {
    let size = call.words[1] as u64;
    let padded = if kind == memory::DEVICE { dumps::padded(size) } else { size };
    call.words[1] = padded as usize;
    let status = call.run();
    let address = if status == 0 { call.result(0) } else { 0 };
    if status == 0 && padded != size {
        PADDED_ENDS.iter().any(|end| end.compare_exchange(0, address + size, Relaxed, Relaxed).is_ok());
    }
    match kind {
        _ if status != 0 => {}
        // A pool reserves more than it is asked for.
        memory::POOL => dumps::give_up_global_memory(),
        _ => dumps::note_allocated(padded),
    }
    note_allocation(status, kind, address, size)
}

pub fn allocate_rows(call: &mut Call) -> u32 {
    let status = call.run();
    let (address, pitch) =
        if status == 0 { (call.result(0), call.result(1)) } else { (0, call.words[2] as u64) };
    let size = pitch.saturating_mul(call.words[3] as u64);
    if status == 0 {
        dumps::note_allocated(size);
    }
    note_allocation(status, memory::DEVICE, address, size)
}

pub fn adopt(call: &mut Call, kind: u32) -> u32 {
    let (status, size) = (call.run(), call.words[1] as u64);
    if status != 0 {
        return status;
    }
    dumps::note_allocated(size);
    note_allocation(status, kind, call.words[0] as u64, size)
}

pub fn reserve(call: &mut Call, size: Option<usize>) -> u32 {
    dumps::give_up_global_memory();
    let status = call.run();
    if let Some(position) = size.filter(|_| status != 0) {
        note_failure(status, call.words[position] as u64);
    }
    status
}

fn free_block(journal: &mut Journal, slot: usize, step: &Step) -> u64 {
    let block = &mut journal.blocks[slot];
    block.died = step.number;
    journal.block_sites[slot][1] = step.site;
    PADDED_ENDS.iter().for_each(|end| {
        _ = end.compare_exchange(block.address.wrapping_add(block.size), 0, Relaxed, Relaxed)
    });
    if block.memory != memory::POOL {
        dumps::note_freed(block.size);
    }
    block.size
}

/// An unmapping has a `length`, and may cover several blocks.
pub fn free(call: &mut Call, length: Option<u64>) -> u32 {
    let address = call.words[0] as u64;
    if address == 0 {
        return call.run();
    }
    let mut step = Step { address, ..journal::step_here(step::FREE) };
    journal::add(&mut step);
    let status = call.run();
    journal::with(|journal| {
        let mut freed = 0;
        // Another thread may have been given the address already.
        let is_next = |it: &Block, freed| {
            it.address == address.wrapping_add(freed) && it.died == 0 && it.born < step.number
        };
        while let Some(slot) =
            slots(address.wrapping_add(freed)).find(|&slot| is_next(&journal.blocks[slot], freed))
            && status == 0
            && freed < length.unwrap_or(1)
        {
            freed = freed.saturating_add(free_block(journal, slot, &step));
        }
        journal.steps[step.number as usize % journal.steps.len()].bytes = freed;
    });
    journal::finish(&step, status);
    status
}

/// The driver refuses a copy that runs past a block, and our padding must not change that.
fn runs_into_padding(address: u64, bytes: u64) -> bool {
    let last = address.saturating_add(bytes);
    PADDED_ENDS
        .iter()
        .map(|end| end.load(Relaxed))
        .any(|end| bytes != 0 && end < last && last <= end.next_multiple_of(4096))
}

/// The program has asked for the start and the size of the block around an address.
pub fn hide_padding(call: &Call) {
    let (start, padded) = (call.result(0), call.result(1));
    let is_its_end = |end: &u64| start != 0 && padded != 0 && end.next_multiple_of(4096) == start + padded;
    if let Some(end) = PADDED_ENDS.iter().map(|end| end.load(Relaxed)).find(is_its_end) {
        // SAFETY: the driver has just written the size there, or `padded` would be 0.
        unsafe { (call.words[1] as *mut u64).write_unaligned(end - start) };
    }
}

pub fn transfer(call: &mut Call, kind: u32, source: usize, bytes: usize) -> u32 {
    let (address, source, bytes) = (call.words[0] as u64, source as u64, bytes as u64);
    let mut step = Step { address, source, bytes, ..journal::step_here(kind) };
    journal::add(&mut step);
    let is_refused = runs_into_padding(address, bytes) || (source != 0 && runs_into_padding(source, bytes));
    let status = if is_refused { INVALID_VALUE } else { call.run() };
    if status == 0 {
        variables::note_write(&step);
    }
    exit::note_activity();
    journal::finish(&step, status);
    status
}

/// The description has the source and then the destination, in as many words each, and then the extents.
pub fn copy_shape(call: &mut Call, size_at: usize, dimensions: usize) -> u32 {
    const HOST: u32 = 1;
    const UNIFIED: u32 = 4;
    if call.words[0] == 0 {
        return call.run();
    }
    // SAFETY: the driver is about to read the same structure.
    let words = unsafe { core::slice::from_raw_parts(call.words[0] as *const u64, size_at + dimensions) };
    let side = |start: usize| {
        let at = start + 2 * (dimensions - 1);
        (words[at] as u32, words[if words[at] as u32 == HOST { at + 1 } else { at + 2 }])
    };
    let ((from, source), (to, address)) = (side(0), side(size_at / 2));
    let kind = match (from, to) {
        (UNIFIED, _) | (_, UNIFIED) | (HOST, HOST) => step::COPY,
        (HOST, _) => step::TO_DEVICE,
        (_, HOST) => step::TO_HOST,
        _ => step::ON_DEVICE,
    };
    let bytes = words[size_at..].iter().fold(1, |bytes: u64, &extent| bytes.saturating_mul(extent));
    let mut step = Step { address, source, bytes, ..journal::step_here(kind) };
    journal::add(&mut step);
    let status = call.run();
    exit::note_activity();
    journal::finish(&step, status);
    status
}
