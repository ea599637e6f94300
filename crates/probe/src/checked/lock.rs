//! The one lock of the checked heap. Its holder may take it again, as the handlers of `fork` do.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use crate::arch;
use crate::process::KeepErrno;

static HOLDER: AtomicU64 = AtomicU64::new(0);
static DEPTH: AtomicU32 = AtomicU32::new(0);

pub extern "C" fn acquire() {
    let (me, mut attempts) = (arch::thread_pointer(), 0_u32);
    while HOLDER.load(Relaxed) != me && HOLDER.compare_exchange_weak(0, me, Acquire, Relaxed).is_err() {
        attempts = attempts.saturating_add(1);
        match attempts {
            ..200 => core::hint::spin_loop(),
            200..220 => {
                let _errno = KeepErrno::new();
                // SAFETY: no preconditions.
                unsafe { libc::sched_yield() };
            }
            _ => super::system::nap(),
        }
    }
    DEPTH.store(DEPTH.load(Relaxed) + 1, Relaxed);
}

pub extern "C" fn release() {
    let depth = DEPTH.load(Relaxed) - 1;
    DEPTH.store(depth, Relaxed);
    if depth == 0 {
        HOLDER.store(0, Release);
    }
}

/// A value that belongs to the holder of the lock.
pub struct Locked<T>(UnsafeCell<T>);

// SAFETY: the value is reached only under the lock.
unsafe impl<T> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// `work` may use other values, but not this one again.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        acquire();
        // SAFETY: we hold the lock, and no caller nests two uses of one value.
        let result = work(unsafe { &mut *self.0.get() });
        release();
        result
    }
}
