//! Notices that a thread passes an instruction, without stopping it or changing its code.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};

use crate::Pid;

/// One of the processor's breakpoints, which the kernel's profiler lends. It trips only once.
pub struct Tripwire(File);

/// The first 72 bytes of `struct perf_event_attr`, as words.
fn attributes(address: u64) -> [u64; 9] {
    const BREAKPOINT: u64 = 5;
    const EVERY_TIME: u64 = 1;
    const DISABLED_AND_USER_ONLY: u64 = 1 | 1 << 5 | 1 << 6;
    const ON_EXECUTION: u64 = 4;
    const LENGTH: u64 = crate::arch::BREAKPOINT_LENGTH;
    [BREAKPOINT | 72 << 32, 0, EVERY_TIME, 0, 0, DISABLED_AND_USER_ONLY, ON_EXECUTION << 32, address, LENGTH]
}

impl Tripwire {
    /// `None` if all are in use, or perf events are not allowed.
    pub fn set(thread: Pid, address: u64) -> Option<Self> {
        const CLOSE_ON_EXEC: u64 = 8;
        const ENABLE_FOR_SO_MANY: libc::c_ulong = 0x2402;
        if crate::restriction::is_filtered(libc::SYS_perf_event_open) {
            return None;
        }
        let attributes = attributes(address);
        // SAFETY: the attributes state their own size, the descriptor is new, and the request takes a number.
        unsafe {
            let event = libc::syscall(
                libc::SYS_perf_event_open,
                attributes.as_ptr(),
                thread.0,
                -1,
                -1,
                CLOSE_ON_EXEC,
            );
            let event = (event >= 0).then(|| File::from_raw_fd(event as i32))?;
            (libc::ioctl(event.as_raw_fd(), ENABLE_FOR_SO_MANY, 1) == 0).then_some(Self(event))
        }
    }

    pub fn has_tripped(&self) -> bool {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count).is_ok() && count != [0; 8]
    }
}
