//! Notices that a thread passes an instruction, without stopping it or changing its code.

use std::fs::File;
use std::io::Read;

use crate::{Pid, perf};

/// One of the processor's breakpoints, which the kernel's profiler lends. It trips only once.
pub struct Tripwire(File);

/// The first 72 bytes of `struct perf_event_attr`, as words.
fn attributes(address: u64) -> [u64; 9] {
    const BREAKPOINT: u64 = 5;
    const EVERY_TIME: u64 = 1;
    const DISABLED_AND_USER_ONLY: u64 = 1 | 1 << 5 | 1 << 6;
    const ON_EXECUTION: u64 = 4;
    const LENGTH: u64 = crate::arch::BREAKPOINT_LENGTH;
    [BREAKPOINT, 0, EVERY_TIME, 0, 0, DISABLED_AND_USER_ONLY, ON_EXECUTION << 32, address, LENGTH]
}

impl Tripwire {
    /// `None` if all are in use, or perf events are not allowed.
    pub fn set(thread: Pid, address: u64) -> Option<Self> {
        perf::open(thread, attributes(address)).filter(perf::arm).map(Self)
    }

    pub fn has_tripped(&self) -> bool {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count).is_ok() && count != [0; 8]
    }
}
