//! A lock that starts as zeros, and memory for what it guards.

use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering::*};

use super::this_thread;
use crate::process::KeepErrno;

#[repr(C)]
pub struct Lock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    was_busy: bool,
}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    pub fn lock(&self) -> Guard<'_, T> {
        let was_busy = this_thread().is_busy.replace(true);
        while self.is_held.swap(true, Acquire) {
            let _errno = KeepErrno::new();
            // SAFETY: no preconditions.
            unsafe { libc::sched_yield() };
        }
        Guard { lock: self, was_busy }
    }

    /// For a forked child, in which the holder does not exist.
    pub fn reset(&self) {
        self.is_held.store(false, Release);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: we hold the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we hold the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.lock.is_held.store(false, Release);
        this_thread().is_busy.set(self.was_busy);
    }
}

/// Zeros of the size of a `T`, which are never unmapped. Only the pages that get written cost memory.
pub fn map<T>() -> Option<*mut T> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the mapping is new. Huge pages would make a sparse table cost its whole size.
    unsafe {
        let start = libc::mmap(null_mut(), size_of::<T>(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        (start != libc::MAP_FAILED).then(|| {
            libc::madvise(start, size_of::<T>(), libc::MADV_NOHUGEPAGE);
            crate::checked::pass_over(start as usize, size_of::<T>());
            start.cast()
        })
    }
}
