//! A thread's own memory for as long as one call lasts, since the probe may not allocate.

use core::cell::Cell;
use core::ptr::null_mut;

use crate::process::KeepErrno;

const SMALLEST: usize = 64 * 1024;

/// Zeros are its initial state.
pub struct Scratch {
    start: Cell<usize>,
    size: Cell<usize>,
}

impl Scratch {
    /// The address of at least `size` bytes, which are valid until the next use.
    #[inline(always)]
    pub fn get(&self, size: usize) -> Option<usize> {
        if size > self.size.get() { self.grow(size) } else { Some(self.start.get()) }
    }

    #[cold]
    fn grow(&self, size: usize) -> Option<usize> {
        let _errno = KeepErrno::new();
        self.release();
        let size = size.checked_next_power_of_two()?.max(SMALLEST);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the mapping is new.
        let start = unsafe { libc::mmap(null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| {
            self.start.set(start as usize);
            self.size.set(size);
            start as usize
        })
    }

    pub fn release(&self) {
        if self.size.get() != 0 {
            // SAFETY: `grow` mapped exactly this, and no call is using it.
            unsafe { libc::munmap(self.start.get() as *mut _, self.size.replace(0)) };
        }
    }
}
