//! Every live heap block, so that a buffer's block can be found from any address inside it.
//!
//! A block is filed under the cell in which it starts, in the finest grid whose cells are no smaller
//! than it. So it starts in an address's own cell or in the one before.

use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};

use bytemuck::{Pod, Zeroable};
use rankscope_record::layout::phase;
use rankscope_record::mpi::table::{Table, mix};

use super::events::Origin;
use super::lock::{self, Guard, Lock};
use super::{is_wanted, sites, state, this_thread};
use crate::arch::local;
use crate::process::{self, KeepErrno};

/// The logarithms of the cells' sizes.
const GRIDS: [u32; 8] = [8, 12, 16, 20, 24, 28, 32, 46];
const SHARDS: usize = 64;
/// A block that does not fit is unknown, which can only hide a fault.
const SHARD_BLOCKS: usize = 1 << 14;
/// Taking a stack costs more than allocating. Of small blocks, so many get one after each MPI call.
const TRACED_ALLOCATIONS: u32 = 256;
const SMALL: u64 = 4096;

type Shard = Table<Block, SHARD_BLOCKS>;

static IS_ON: AtomicBool = AtomicBool::new(false);
static TABLES: AtomicPtr<[Lock<Shard>; SHARDS]> = AtomicPtr::new(null_mut());

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Block {
    pub start: u64,
    pub size: u64,
    pub site: u32,
    /// It has been the buffer of an operation that outlasts its call.
    was_lent: u32,
}

#[inline(always)]
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(super) fn start() {
    if !is_on()
        && let Some(tables) = lock::map()
    {
        TABLES.store(tables, Release);
        IS_ON.store(true, Release);
        crate::heap::IS_PLAIN.store(false, Relaxed);
    }
}

pub(super) fn stop() {
    IS_ON.store(false, Relaxed);
}

/// The process has a new record. The system's programs are followed only from `MPI_Init` on.
pub fn restart() {
    stop();
    sites::INSERTING.reset();
    if is_wanted() && process::settings().is_some_and(|it| !it.is_system_tool) {
        start();
    }
}

/// `None` in a forked child, where a lock may be held for ever.
fn shard(grid: u32, cell: u64) -> Option<(Guard<'static, Shard>, u64)> {
    process::record()?;
    let key = cell << 8 | u64::from(grid);
    // SAFETY: it is mapped for good, and zeros are valid for it.
    let tables = unsafe { TABLES.load(Acquire).as_ref() }?;
    Some((tables[mix(key) as usize % SHARDS].lock(), key))
}

fn insert(block: Block) -> Option<usize> {
    let grid = GRIDS.into_iter().find(|grid| block.size <= 1 << grid)?;
    let (mut table, key) = shard(grid, block.start >> grid)?;
    // Code that bypasses us may have freed an earlier block at this address.
    let stale = table.all(key).find(|&index| table.slots[index].value.start == block.start);
    stale.into_iter().for_each(|index| table.remove(index));
    table.insert(key, block)
}

#[inline(never)]
pub fn allocated(start: u64, size: u64) {
    let (thread, Some(record)) = (this_thread(), process::record()) else { return };
    // SAFETY: the record is mapped.
    if start == 0 || thread.is_busy.get() || unsafe { (*record).head.mpi.phase } == phase::STARTING {
        return;
    }
    let count = thread.allocations.replace(thread.allocations.get().saturating_add(1));
    let is_traced =
        (size > SMALL || count < TRACED_ALLOCATIONS) && !thread.is_in_call.get() && !local().unwinding.get();
    let site = if is_traced { sites::of_allocation().into() } else { 0 };
    insert(Block { start, size, site, was_lent: 0 });
}

/// The block is about to be freed or resized.
#[inline(never)]
pub fn take(start: u64) -> Option<Block> {
    if start == 0 || this_thread().is_busy.get() {
        return None;
    }
    GRIDS.into_iter().find_map(|grid| {
        let (mut table, key) = shard(grid, start >> grid)?;
        let index = table.all(key).find(|&index| table.slots[index].value.start == start)?;
        table.remove(index);
        Some(*table.at(index))
    })
}

impl Block {
    pub fn freed(self) {
        if self.was_lent != 0 && super::is_on() && state().loans.has_any_in(&self) {
            let _errno = KeepErrno::new();
            let origin = Origin { site: sites::here(), ..Origin::NONE };
            state().recall_loans_in(&self, origin);
        }
    }

    /// It has stayed where it was.
    pub fn resized(self, size: Option<u64>) {
        insert(Self { size: size.unwrap_or(self.size), ..self });
    }

    pub(super) fn end(&self) -> u64 {
        self.start + self.size
    }
}

pub(super) fn around(address: u64, is_lent: bool) -> Option<Block> {
    let cells =
        GRIDS.into_iter().flat_map(|grid| [0, 1].map(|back| (grid, (address >> grid).wrapping_sub(back))));
    cells.filter(|_| is_on()).find_map(|(grid, cell)| {
        let (mut table, key) = shard(grid, cell)?;
        let holds = |block: &Block| address.wrapping_sub(block.start) < block.size.max(1);
        let index = table.all(key).find(|&index| holds(&table.slots[index].value))?;
        table.at(index).was_lent |= u32::from(is_lent);
        Some(*table.at(index))
    })
}
