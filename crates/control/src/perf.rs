//! Events of the kernel's profiler that fire once, in one thread.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};

use crate::{Pid, restriction};

/// `attributes` are the first words of a `struct perf_event_attr`, whose size this fills in.
pub fn open<const N: usize>(thread: Pid, mut attributes: [u64; N]) -> Option<File> {
    const CLOSE_ON_EXEC: u64 = 8;
    if restriction::is_filtered(libc::SYS_perf_event_open) {
        return None;
    }
    attributes[0] |= (8 * N as u64) << 32;
    // SAFETY: the attributes state their own size, and the descriptor is new.
    unsafe {
        let event =
            libc::syscall(libc::SYS_perf_event_open, attributes.as_ptr(), thread.0, -1, -1, CLOSE_ON_EXEC);
        (event >= 0).then(|| File::from_raw_fd(event as i32))
    }
}

/// Enables the event until it has fired. Returns false if the kernel refuses.
pub fn arm(event: &File) -> bool {
    const REFRESH: libc::c_ulong = 0x2402;
    // SAFETY: the request takes a number.
    unsafe { libc::ioctl(event.as_raw_fd(), REFRESH as _, 1) == 0 }
}
