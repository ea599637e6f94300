//! Samples allocations, so that the record says which lines hold the memory when a rank is killed.
//!
//! A block as large as the sampling interval stands for itself. Among smaller ones, the block that
//! takes a thread past a randomised count of bytes stands for all of those bytes.

use core::ffi::{CStr, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::*};

use rankscope_record::layout::{
    BUCKET_SLOTS, BUCKETS, Block, FailedAllocation, Record, SITES, Site, Trace, phase,
};
use rankscope_record::now_ns;

use crate::arch::local;
use crate::mpi::check::blocks;
use crate::process::{self, KeepErrno};
use crate::{checked, checkers, next, trace};

const SHORTEST_INTERVAL: u64 = 256 * 1024;
/// Samples that come faster than this would cost the program more than about 0.2%.
const SAMPLE_SPACING_NS: u64 = 200_000;
const LONGEST_BACK_OFF: u32 = 7;

static LIVE_BYTES: AtomicU64 = AtomicU64::new(0);
/// How far the samples have run ahead of their spacing, as a time.
static BUSY_UNTIL_NS: AtomicU64 = AtomicU64::new(0);
/// The samples in each bucket: small enough to stay in the cache, as every `free` reads it.
static OCCUPIED: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; BUCKETS];
/// Sites by the hash of their trace, each as its index plus one.
static SITE_INDEX: [AtomicU16; 2 * SITES] = [const { AtomicU16::new(0) }; 2 * SITES];
static INSERTING: AtomicBool = AtomicBool::new(false);

/// The next allocator's functions are known, and no check wants to hear of every block.
pub static IS_PLAIN: AtomicBool = AtomicBool::new(false);

/// Once the checks have started.
pub fn start() {
    IS_PLAIN.store(!(checkers::owns_heap() || checked::IS_ON.load(Relaxed) || blocks::is_on()), Relaxed);
}

/// For a forked child that gets a record of its own.
pub fn forget_all() {
    blocks::restart();
    if LIVE_BYTES.swap(0, Relaxed) != 0 || BUSY_UNTIL_NS.load(Relaxed) != 0 {
        OCCUPIED.iter().for_each(|count| count.store(0, Relaxed));
        SITE_INDEX.iter().for_each(|site| site.store(0, Relaxed));
        INSERTING.store(false, Relaxed);
    }
}

fn mix(word: u64) -> u64 {
    word.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline(always)]
fn bucket_of(block: *mut c_void) -> usize {
    (mix(block as u64) >> 40) as usize % BUCKETS
}

/// Grows with the heap, so that the table does not fill, and while samples come too fast.
fn interval(now: u64) -> u64 {
    let samples_ahead = BUSY_UNTIL_NS.load(Relaxed).saturating_sub(now) / SAMPLE_SPACING_NS;
    let back_off = (samples_ahead / 256).min(LONGEST_BACK_OFF.into());
    (SHORTEST_INTERVAL << back_off).max(LIVE_BYTES.load(Relaxed) / 512)
}

fn random_step(interval: u64) -> u64 {
    let state = mix(local().random.get() ^ local() as *const _ as u64).wrapping_add(1).rotate_left(31);
    local().random.set(state);
    interval / 4 + state % (interval - interval / 4)
}

#[inline(always)]
pub fn count(block: *mut c_void, size: usize) -> *mut c_void {
    if blocks::is_on() {
        blocks::allocated(block as u64, size as u64);
    }
    count_for_samples(block, size)
}

#[inline(always)]
fn count_for_samples(block: *mut c_void, size: usize) -> *mut c_void {
    let left = local().bytes_until_sample.get().wrapping_sub(size as isize);
    if left < 0 || block.is_null() {
        sample(block, size as u64);
    } else {
        local().bytes_until_sample.set(left);
    }
    block
}

#[cold]
#[inline(never)]
fn sample(block: *mut c_void, size: u64) {
    let countdown = &local().bytes_until_sample;
    let Some(record) = process::record() else { return countdown.set(SHORTEST_INTERVAL as isize / 4) };
    if local().unwinding.get() || size == 0 {
        return;
    }
    let _errno = KeepErrno::new();
    let now = now_ns();
    if block.is_null() {
        let failure = FailedAllocation { bytes: size, time_ns: now, trace: trace::here() };
        // SAFETY: the record is mapped.
        return unsafe { (*record).head.failed_allocation = failure };
    }
    // What MPI allocates as it starts is not the user's, and unwinding its many libraries delays the job.
    // SAFETY: the record is mapped.
    if unsafe { (*record).head.mpi.phase } == phase::STARTING {
        return countdown.set(SHORTEST_INTERVAL as isize / 4);
    }
    let interval = interval(now);
    if local().random.get() == 0 {
        countdown.set(random_step(interval) as isize);
    }
    let mut weight = size;
    if size < interval {
        weight = 0;
        countdown.set(countdown.get() - size as isize);
        while countdown.get() < 0 {
            let step = random_step(interval);
            countdown.set(countdown.get() + step as isize);
            weight += step;
        }
    }
    if weight == 0 {
        return;
    }
    let most_ahead = now + 256 * SAMPLE_SPACING_NS * u64::from(LONGEST_BACK_OFF + 1);
    BUSY_UNTIL_NS.store((BUSY_UNTIL_NS.load(Relaxed).max(now) + SAMPLE_SPACING_NS).min(most_ahead), Relaxed);
    let trace = trace::here();
    // Losing a sample is better than waiting for another thread.
    if !INSERTING.swap(true, Acquire) {
        // SAFETY: the record is mapped, and we hold `INSERTING`.
        unsafe {
            insert(record, Block { address: block as u64, size, weight, site: site_of(record, &trace) })
        };
        INSERTING.store(false, Release);
    }
}

/// The last site takes all that no longer fit. It has an empty trace.
unsafe fn site_of(record: *mut Record, trace: &Trace) -> u64 {
    let hash = trace.addresses().iter().fold(0, |hash, &address| mix(hash ^ address).rotate_left(23));
    // SAFETY: the caller holds `INSERTING`, and every index is below `SITES`.
    unsafe {
        let sites = (&raw mut (*record).sites).cast::<Site>();
        let count = AtomicU32::from_ptr(&raw mut (*record).head.site_count);
        for probe in 0..SITE_INDEX.len() {
            let slot = &SITE_INDEX[(hash as usize).wrapping_add(probe) % SITE_INDEX.len()];
            let Some(index) = usize::from(slot.load(Relaxed)).checked_sub(1) else {
                let index = count.load(Relaxed) as usize;
                if index >= SITES - 1 {
                    break;
                }
                (*sites.add(index)).trace = *trace;
                slot.store(index as u16 + 1, Relaxed);
                count.store(index as u32 + 1, Release);
                return index as u64;
            };
            if (*sites.add(index)).trace == *trace {
                return index as u64;
            }
        }
    }
    SITES as u64 - 1
}

unsafe fn live_bytes<'a>(record: *mut Record, site: u64) -> &'a AtomicU64 {
    // SAFETY: the record is mapped for good, and the counter is only ever changed atomically.
    unsafe { AtomicU64::from_ptr(&raw mut (*record).sites[site as usize % SITES].live_bytes) }
}

unsafe fn slots<'a>(record: *mut Record, bucket: usize) -> impl Iterator<Item = (*mut Block, &'a AtomicU64)> {
    // SAFETY: the record is mapped for good, and a slot's address is only ever changed atomically.
    (0..BUCKET_SLOTS).map(move |index| unsafe {
        let slot = &raw mut (*record).blocks[bucket][index];
        (slot, AtomicU64::from_ptr(&raw mut (*slot).address))
    })
}

unsafe fn insert(record: *mut Record, block: Block) {
    let bucket = bucket_of(block.address as *mut c_void);
    // Code that bypasses us, as `RTLD_DEEPBIND` does, may have freed an earlier block at this address.
    forget(block.address as *mut c_void);
    // SAFETY: the caller holds `INSERTING`, so a free slot stays free until we publish its address.
    unsafe {
        let Some((slot, address)) = slots(record, bucket).find(|(_, address)| address.load(Acquire) == 0)
        else {
            return;
        };
        ((*slot).size, (*slot).weight, (*slot).site) = (block.size, block.weight, block.site);
        live_bytes(record, block.site).fetch_add(block.weight, Relaxed);
        let live = LIVE_BYTES.fetch_add(block.weight, Relaxed) + block.weight;
        OCCUPIED[bucket].fetch_add(1, Relaxed);
        address.store(block.address, Release);
        note_growth(record, live);
    }
}

/// Notes who holds the memory whenever the peak has risen by a 64th. The caller holds `INSERTING`.
unsafe fn note_growth(record: *mut Record, live: u64) {
    // SAFETY: the record is mapped, and only the holder of `INSERTING` writes the peaks.
    unsafe {
        let heap = &raw mut (*record).head.heap;
        (&raw mut (*heap).live_bytes).write_volatile(live);
        if live > (*heap).peak_bytes {
            ((*heap).peak_bytes, (*heap).peak_ns) = (live, now_ns());
        }
        if live > (*heap).noted_bytes + (*heap).noted_bytes / 64 {
            (*heap).noted_bytes = live;
            for site in 0..((*record).head.site_count as usize).min(SITES) {
                (*record).sites[site].peak_bytes = live_bytes(record, site as u64).load(Relaxed);
            }
        }
    }
}

#[inline(always)]
fn forget(block: *mut c_void) {
    if OCCUPIED[bucket_of(block)].load(Relaxed) != 0 {
        remove(block);
    }
}

#[inline(never)]
fn remove(block: *mut c_void) {
    let Some(record) = process::record().filter(|_| !block.is_null()) else { return };
    let bucket = bucket_of(block);
    // SAFETY: only the thread that frees a block touches its slot, which it gives up last.
    unsafe {
        if let Some((slot, address)) = slots(record, bucket).find(|(_, at)| at.load(Acquire) == block as u64)
        {
            live_bytes(record, (*slot).site).fetch_sub((*slot).weight, Relaxed);
            let live = LIVE_BYTES.fetch_sub((*slot).weight, Relaxed).saturating_sub((*slot).weight);
            (&raw mut (*record).head.heap.live_bytes).write_volatile(live);
            OCCUPIED[bucket].fetch_sub(1, Relaxed);
            address.store(0, Release);
        }
    }
}

/// The block is about to be freed.
#[inline(always)]
pub fn uncount(block: *mut c_void) {
    forget(block);
    if blocks::is_on() {
        blocks::take(block as u64).into_iter().for_each(blocks::Block::freed);
    }
}

#[inline(always)]
pub fn resize(block: *mut c_void, size: usize, realloc: impl FnOnce() -> *mut c_void) -> *mut c_void {
    forget(block);
    let old = blocks::is_on().then(|| blocks::take(block as u64)).flatten();
    let new = realloc();
    if let Some(old) = old {
        if new == block || (new.is_null() && size != 0) {
            old.resized((new == block).then_some(size as u64));
            return count_for_samples(new, size);
        }
        old.freed();
    }
    count(new, size)
}

unsafe extern "C" fn plain_malloc(size: usize) -> *mut c_void {
    // SAFETY: see `IS_PLAIN`; passed on unchanged.
    count_for_samples(unsafe { next::known::malloc(size) }, size)
}

unsafe extern "C" fn plain_free(block: *mut c_void) {
    #[inline(never)]
    unsafe extern "C" fn free_sample(block: *mut c_void) {
        remove(block);
        // SAFETY: as below.
        unsafe { next::known::free(block) }
    }
    let may_be_sample = OCCUPIED[bucket_of(block)].load(Relaxed) != 0;
    // SAFETY: see `IS_PLAIN`; passed on unchanged.
    unsafe { if may_be_sample { free_sample(block) } else { next::known::free(block) } }
}

/// Defines each export, which jumps to its body, or under `--check memory` to the function that is named.
/// The two that programs call most have a shorter way.
macro_rules! exports {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty, $checked:ident $(or $plain:ident)? $body:block)*) => {
        $(mod $name {
            use super::*;

            unsafe extern "C" fn sampled($($argument: $type),*) -> $result {
                // SAFETY: each body passes the arguments on unchanged, and reads only what the call has written.
                unsafe { if checkers::owns_heap() { next::$name($($argument),*) } else { $body } }
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name() {
                crate::arch::choose_allocator!(checked::IS_ON, sampled, checked::exports::$checked $(, IS_PLAIN, $plain)?)
            }
        })*

        pub static EXPORTS: &[(&CStr, unsafe extern "C" fn())] = &[$((c_name!(stringify!($name)), $name::$name)),*];
    };
}

exports! {
    malloc(size: usize) -> *mut c_void, malloc or plain_malloc { count(next::malloc(size), size) }
    calloc(number: usize, size: usize) -> *mut c_void, calloc {
        count(next::calloc(number, size), number.saturating_mul(size))
    }
    realloc(block: *mut c_void, size: usize) -> *mut c_void, realloc {
        resize(block, size, || next::realloc(block, size))
    }
    free(block: *mut c_void) -> (), free or plain_free {
        uncount(block);
        next::free(block)
    }
    memalign(alignment: usize, size: usize) -> *mut c_void, memalign {
        count(next::memalign(alignment, size), size)
    }
    aligned_alloc(alignment: usize, size: usize) -> *mut c_void, memalign {
        count(next::aligned_alloc(alignment, size), size)
    }
    posix_memalign(block: *mut *mut c_void, alignment: usize, size: usize) -> c_int, posix_memalign {
        let error = next::posix_memalign(block, alignment, size);
        if error != libc::EINVAL {
            count(if error == 0 { *block } else { null_mut() }, size);
        }
        error
    }
    valloc(size: usize) -> *mut c_void, valloc { count(next::valloc(size), size) }
    malloc_usable_size(block: *mut c_void) -> usize, malloc_usable_size { next::malloc_usable_size(block) }
}
