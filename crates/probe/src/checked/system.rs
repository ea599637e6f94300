//! Mappings, guard pages and small files, without the C library's allocations.

use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

use rankscope_record::channel::Descriptor;

pub use crate::arch::page_size;
use crate::process::KeepErrno;

/// Since Linux 6.13, a guard can be a mark in the page table, which takes no mapping of its own.
const MADV_GUARD_INSTALL: i32 = 102;
const MADV_GUARD_REMOVE: i32 = 103;
const OPEN: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

static HAS_MARKS: AtomicBool = AtomicBool::new(false);
/// Without marks, each guard costs two mappings. Half of all are left to the program.
static GUARDS_LEFT: AtomicIsize = AtomicIsize::new(0);
static LACKS_ADDRESSES: AtomicBool = AtomicBool::new(false);

pub fn start() -> Option<()> {
    let (page, mut limit) = (map(page_size())?, libc::rlimit { rlim_cur: 0, rlim_max: 0 });
    HAS_MARKS.store(advise(page, page_size(), MADV_GUARD_INSTALL), Relaxed);
    unmap(page, page_size());
    GUARDS_LEFT.store(number_in(c"/proc/sys/vm/max_map_count").unwrap_or(65_530) / 4, Relaxed);
    // SAFETY: the pointer is to a local.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) };
    let is_strict = number_in(c"/proc/sys/vm/overcommit_memory") == Some(2);
    LACKS_ADDRESSES.store(limit.rlim_cur != libc::RLIM_INFINITY || is_strict, Relaxed);
    Some(())
}

/// Whether mappings count against a limit even while they hold no memory.
pub fn lacks_addresses() -> bool {
    LACKS_ADDRESSES.load(Relaxed)
}

pub fn read_at(file: &Descriptor, offset: usize, into: &mut [u8]) -> usize {
    // SAFETY: the buffer has the stated size.
    unsafe { libc::syscall(libc::SYS_pread64, file.raw(), into.as_mut_ptr(), into.len(), offset) }.max(0)
        as usize
}

fn number_in(path: &CStr) -> Option<isize> {
    let mut text = [0; 24];
    let length = read_at(&Descriptor::open(path)?, 0, &mut text);
    core::str::from_utf8(text[..length].trim_ascii()).ok()?.parse().ok()
}

pub fn cpu_time_ns() -> u64 {
    let (_errno, mut time) = (KeepErrno::new(), libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: the pointer is to a local.
    unsafe { libc::syscall(libc::SYS_clock_gettime, libc::CLOCK_PROCESS_CPUTIME_ID, &raw mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn nap() {
    crate::process::nap(500_000);
}

/// MPI libraries hook the C library's `mmap`, and may allocate there.
fn map_at(address: usize, length: usize, access: i32, flags: i32) -> Option<usize> {
    let _errno = KeepErrno::new();
    // SAFETY: the mapping is new, or replaces one of ours that the caller has given up.
    let start = unsafe { libc::syscall(libc::SYS_mmap, address, length, access, flags, -1_isize, 0_usize) };
    usize::try_from(start).ok()
}

pub fn map(length: usize) -> Option<usize> {
    map_at(0, length, OPEN, ANONYMOUS)
}

pub fn unmap(start: usize, length: usize) {
    let _errno = KeepErrno::new();
    // SAFETY: callers pass mappings of ours that nothing uses.
    unsafe { libc::syscall(libc::SYS_munmap, start, length) };
}

pub fn is_unmapped(address: usize) -> bool {
    let _errno = KeepErrno::new();
    // SAFETY: with this flag the call only looks the page up.
    let result =
        unsafe { libc::syscall(libc::SYS_msync, address - address % page_size(), 1_usize, libc::MS_ASYNC) };
    result != 0 && KeepErrno::new().0 == libc::ENOMEM
}

pub fn map_aligned(length: usize, alignment: usize) -> Option<usize> {
    // The kernel puts each mapping below the last, so that this is usually aligned, and the two merge.
    let first = map(length)?;
    if first.is_multiple_of(alignment) {
        return Some(first);
    }
    unmap(first, length);
    let wide = map(length.checked_add(alignment)?)?;
    let start = (wide + alignment) / alignment * alignment;
    unmap(wide, start - wide);
    unmap(start + length, wide + alignment - start);
    Some(start)
}

pub fn advise(start: usize, length: usize, advice: i32) -> bool {
    let _errno = KeepErrno::new();
    // SAFETY: callers pass pages of ours whose contents may go.
    unsafe { libc::syscall(libc::SYS_madvise, start, length, advice) == 0 }
}

pub fn protect(start: usize, length: usize, access: i32) -> bool {
    let _errno = KeepErrno::new();
    // SAFETY: callers take access only from pages that nothing may use.
    unsafe { libc::syscall(libc::SYS_mprotect, start, length, access) == 0 }
}

/// Gives pages back, so that they read as zeros. It must go through the C library, whose hooks tell MPI
/// that the network card's copy of these pages is void. The hooks may allocate, so no lock may be held.
pub fn discard(start: usize, length: usize) -> bool {
    let _errno = KeepErrno::new();
    // SAFETY: callers pass pages of ours whose contents may go.
    unsafe { libc::madvise(start as *mut c_void, length, libc::MADV_DONTNEED) == 0 }
}

pub fn has_guards_left() -> bool {
    HAS_MARKS.load(Relaxed) || GUARDS_LEFT.load(Relaxed) > 0
}

/// Closes a page for good.
pub fn add_guard(page: usize) -> bool {
    (HAS_MARKS.load(Relaxed) || GUARDS_LEFT.fetch_sub(1, Relaxed) > 0) && close(page, page_size())
}

pub fn return_guards(count: isize) {
    GUARDS_LEFT.fetch_add(count, Relaxed);
}

pub fn close(start: usize, length: usize) -> bool {
    match HAS_MARKS.load(Relaxed) {
        true => advise(start, length, MADV_GUARD_INSTALL),
        false => protect(start, length, libc::PROT_NONE),
    }
}

/// For what is too large to mark page by page.
pub fn close_mapping(start: usize, length: usize) -> bool {
    map_at(start, length, libc::PROT_NONE, ANONYMOUS | libc::MAP_FIXED).is_some()
}

pub fn open(start: usize, length: usize) -> bool {
    if HAS_MARKS.load(Relaxed) {
        advise(start, length, MADV_GUARD_REMOVE)
    } else {
        protect(start, length, OPEN)
    }
}

/// Opens a page however it was closed.
pub fn force_open(page: usize) -> bool {
    open(page, page_size()) && protect(page, page_size(), OPEN)
}
