//! Numbers the stacks that allocate and free. Number 0 stands for MPI's start, and for what no longer fits.
//!
//! A thread remembers where each stack's return addresses lay. If they are still there, it is the same
//! stack, and nothing has to be unwound.

use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, Ordering::*};

use bytemuck::Zeroable;
use rankscope_record::heap::{Lost, STACK_BITS, STACK_DEPTH, Stack};
use rankscope_record::layout::phase;
use rankscope_record::mpi::table::mix;

use super::lock::Locked;
use super::spans::own_memory;
use crate::arch::{self, local};
use crate::process::{self, KeepErrno};
use crate::trace;

const MOST: usize = 1 << STACK_BITS;
/// Recursion makes ever new stacks. Once this many are known, only the innermost frames count.
const MOST_DEEP: usize = MOST / 2;
const SHALLOW: usize = 5;
const SETS: usize = 128;
const WAYS: usize = 4;
const LOADER_SIZE: usize = 192 * 1024;

/// What is counted for one stack.
pub struct Tally {
    /// Its small blocks that now have a guard page, and how often it has been preferred.
    pub guarded: AtomicU32,
    pub turns: AtomicU32,
}

#[repr(C)]
struct Table {
    stacks: [Stack; MOST],
    index: [AtomicU32; 2 * MOST],
    tallies: [Tally; MOST],
    lost: [Lost; MOST],
}

static TABLE: AtomicPtr<Table> = AtomicPtr::new(null_mut());
static COUNT: AtomicUsize = AtomicUsize::new(1);
static INSERTING: Locked<()> = Locked::new(());
static LOADER: AtomicUsize = AtomicUsize::new(0);

/// The call into us: where its return address is, and the caller's frame pointer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Caller {
    pub slot: *const u64,
    pub frame_pointer: u64,
}

#[derive(Clone, Copy)]
struct Remembered {
    slot: usize,
    return_address: u64,
    number: u32,
    /// Of the return addresses, from `slot`.
    offsets: [u32; STACK_DEPTH],
}

/// One thread's. Zeros are its initial state.
pub struct Memory {
    sets: [[Remembered; WAYS]; SETS],
    next_way: usize,
}

/// Returns the address of the stacks.
pub fn start() -> Option<usize> {
    let table = own_memory(size_of::<Table>())?;
    TABLE.store(table as *mut Table, Release);
    // SAFETY: no preconditions.
    LOADER.store(unsafe { libc::getauxval(libc::AT_BASE) } as usize, Relaxed);
    Some(table)
}

pub fn count() -> u32 {
    COUNT.load(Acquire) as u32
}

#[inline(always)]
pub fn get(number: u32) -> &'static Stack {
    // SAFETY: the table is mapped for good before any number exists, and a numbered stack never changes.
    unsafe { &(*TABLE.load(Relaxed)).stacks[number as usize % MOST] }
}

#[inline(always)]
pub fn tally(number: u32) -> &'static Tally {
    // SAFETY: the table is mapped for good before any number exists.
    unsafe { &(*TABLE.load(Relaxed)).tallies[number as usize % MOST] }
}

/// Whether gfortran has compiled the call.
pub fn is_from_fortran(number: u32) -> bool {
    let address = get(number).addresses[0];
    // SAFETY: the record is mapped, and the agent has written this field before the program began.
    let spans = process::record().map_or(&[][..], |record| unsafe { &(*record).heap.fortran_spans });
    let next = spans.partition_point(|&[_, end]| end != 0 && end <= address);
    spans.get(next).is_some_and(|&[start, end]| (start..end).contains(&address))
}

/// Only for the one thread that searches for leaks.
pub fn lost(number: u32) -> *mut Lost {
    // SAFETY: as in `tally`.
    unsafe { &raw mut (*TABLE.load(Relaxed)).lost[number as usize % MOST] }
}

fn intern(addresses: &[u64], limit: usize) -> Option<u32> {
    let (table, hash) = (TABLE.load(Relaxed), addresses.iter().fold(0, |hash, &it| mix(hash ^ it)) as usize);
    // SAFETY: the table is mapped for good.
    let index = unsafe { &(*table).index };
    let find = || {
        let mut cells = (0..index.len()).map(|step| &index[hash.wrapping_add(step) % index.len()]);
        cells.find(|cell| cell.load(Acquire) == 0 || get(cell.load(Acquire)).addresses() == addresses)
    };
    let known = find()?.load(Acquire);
    if (known != 0 && get(known).addresses() == addresses) || COUNT.load(Relaxed) >= limit {
        return Some(known).filter(|&it| it != 0);
    }
    INSERTING.with(|()| {
        let (cell, count) = (find()?, COUNT.load(Relaxed));
        if cell.load(Relaxed) == 0 && count < limit {
            // SAFETY: we hold the lock, and nobody has this number yet.
            let stack = unsafe { &mut (*table).stacks[count] };
            stack.addresses[..addresses.len()].copy_from_slice(addresses);
            stack.depth = addresses.len() as u64;
            COUNT.store(count + 1, Release);
            cell.store(count as u32, Release);
        }
        Some(cell.load(Relaxed)).filter(|&it| it != 0)
    })
}

impl Memory {
    /// For another thread, whose stack is another.
    pub fn forget(&mut self) {
        self.sets.as_flattened_mut().iter_mut().filter(|it| it.slot != 0).for_each(|it| it.slot = 0);
    }

    #[inline(always)]
    pub fn number(&mut self, caller: Caller) -> u32 {
        // SAFETY: it is the slot of the call that is in progress.
        let (slot, return_address) = (caller.slot as usize, unsafe { *caller.slot });
        let set = ((return_address ^ (slot as u64) << 13).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
            % SETS;
        let is_same = |known: &&Remembered| {
            // SAFETY: the unwinder has read these words, above this same slot of this thread's stack.
            let is_there = |(address, offset): (&u64, &u32)| unsafe {
                arch::without_signature(caller.slot.byte_add(*offset as usize).read_unaligned())
                    == address + 1
            };
            (known.slot, known.return_address) == (slot, return_address)
                && get(known.number).addresses().iter().zip(&known.offsets).all(is_there)
        };
        match self.sets[set].iter().find(is_same) {
            Some(known) => known.number,
            None => self.unwind(caller, return_address, set),
        }
    }

    #[inline(never)]
    fn unwind(&mut self, caller: Caller, return_address: u64, set: usize) -> u32 {
        let record = process::record();
        // SAFETY: the record is mapped.
        if record.is_some_and(|it| unsafe { (*it).head.mpi.phase } == phase::STARTING) {
            return 0;
        }
        let (slot, mut stack, mut offsets) = (caller.slot as usize, Stack::zeroed(), [0; STACK_DEPTH]);
        let (mut depth, mut is_plain) = (0_usize, true);
        // The loader's list may be half changed when it calls, and in a forked child its lock may be held.
        let is_loader = (return_address as usize).wrapping_sub(LOADER.load(Relaxed)) < LOADER_SIZE;
        if record.is_some() && !is_loader && !local().unwinding.get() {
            let _errno = KeepErrno::new();
            trace::walk_from(return_address - 1, slot as u64 + 8, caller.frame_pointer, |address, sp, _| {
                let inner = depth.checked_sub(1).map(|it| stack.addresses[it]);
                let at = inner.map_or(slot as u64, |inner| trace::return_slot(inner, sp));
                let offset = u32::try_from(at.wrapping_sub(slot as u64));
                (stack.addresses[depth], offsets[depth]) = (address, offset.unwrap_or(0));
                is_plain &= offset.is_ok();
                depth += 1;
                depth < STACK_DEPTH
            });
        }
        stack.addresses[0] = return_address - 1;
        let addresses = &stack.addresses[..depth.max(1)];
        let shallow = || intern(&addresses[..addresses.len().min(SHALLOW)], MOST);
        let number = intern(addresses, MOST_DEEP).or_else(shallow).unwrap_or(0);
        if is_plain {
            self.next_way += 1;
            self.sets[set][self.next_way % WAYS] = Remembered { slot, return_address, number, offsets };
        }
        number
    }
}
