//! Catches a running thread's registers and the top of its stack, without stopping it.
//!
//! A ptrace stop cuts a long `send` or `read` short, so a healthy job gets none. The kernel's
//! profiler takes this sample from a timer interrupt, which the thread cannot notice.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};

use rankscope_inspect::{Memory, Registers};

use crate::arch::{SAMPLED_MASK, SAMPLED_REGISTERS};
use crate::procfs::{LiveMemory, page_size};
use crate::{Pid, perf};

/// Frames beyond this change seldom, and are read from the live thread.
const STACK_BYTES: u64 = 60 * 1024;
const RING_BYTES: usize = 64 * 1024;
const DATA_HEAD_AT: usize = 1024;

pub struct Sampler {
    thread: Pid,
    ring: *mut libc::c_void,
    event: File,
}

/// A thread's memory, with the top of its stack as it was at the sample.
pub struct Sample {
    pub registers: Registers,
    pub(crate) stack: Vec<u8>,
    live: LiveMemory,
}

/// A page of control words, and a ring with room for one sample.
fn mapped() -> usize {
    page_size() as usize + RING_BYTES
}

/// The first 96 bytes of `struct perf_event_attr`, as words.
fn attributes(in_kernel_too: bool) -> [u64; 12] {
    const SOFTWARE: u64 = 1;
    const TASK_CLOCK: u64 = 1;
    // A rank that yields as it polls gets only microseconds of a shared core at a time.
    const PERIOD_NS: u64 = 40_000;
    const USER_REGISTERS_AND_STACK: u64 = 1 << 12 | 1 << 13;
    const DISABLED: u64 = 1;
    const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 1 << 5 | 1 << 6;
    let mut words = [0; 12];
    words[..4].copy_from_slice(&[SOFTWARE, TASK_CLOCK, PERIOD_NS, USER_REGISTERS_AND_STACK]);
    words[5] = DISABLED | if in_kernel_too { 0 } else { EXCLUDE_KERNEL_AND_HYPERVISOR };
    (words[10], words[11]) = (SAMPLED_MASK, STACK_BYTES);
    words
}

impl Sampler {
    /// `None` where `kernel.perf_event_paranoid` is above 2 or the call is filtered out, and when too many
    /// samplers exist at once: their rings count as locked memory.
    pub fn start(thread: Pid) -> Option<Self> {
        // Few sites allow a sample while the thread is in the kernel.
        let event = perf::open(thread, attributes(true)).or_else(|| perf::open(thread, attributes(false)))?;
        // In a writable ring the kernel overwrites nothing.
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the mapping is new.
        let ring =
            unsafe { libc::mmap(null_mut(), mapped(), access, libc::MAP_SHARED, event.as_raw_fd(), 0) };
        let sampler = (ring != libc::MAP_FAILED).then(|| Self { thread, ring, event })?;
        perf::arm(&sampler.event).then_some(sampler)
    }

    /// `None` until the thread has run for a moment in user mode.
    pub fn take(&self) -> Option<Sample> {
        const RECORD_SAMPLE: u32 = 9;
        // SAFETY: the ring is mapped, and the kernel leaves alone what lies before its head.
        let mut record = unsafe {
            let head = AtomicU64::from_ptr(self.ring.byte_add(DATA_HEAD_AT).cast()).load(Ordering::Acquire);
            std::slice::from_raw_parts(
                self.ring.byte_add(page_size() as usize).cast::<u8>(),
                (head as usize).min(RING_BYTES),
            )
        };
        // A note that the event was throttled may come first.
        while record.len() >= 8 && !record.starts_with(&RECORD_SAMPLE.to_le_bytes()) {
            record = record.get(usize::from(u16::from_le_bytes([record[6], record[7]])).max(8)..)?;
        }
        // A header, the ABI, the registers, the stack's room, its bytes, and how many of them are valid.
        let word =
            |index: usize| Some(u64::from_le_bytes(record.get(8 * index..8 * index + 8)?.try_into().ok()?));
        word(1).filter(|&abi| abi != 0)?;
        let mut registers = Registers::default();
        SAMPLED_REGISTERS
            .iter()
            .enumerate()
            .for_each(|(index, &number)| registers.set(number, word(2 + index)));
        let start = 3 + SAMPLED_REGISTERS.len();
        let valid = word(start + word(start - 1)?.min(STACK_BYTES) as usize / 8)?;
        let stack = record.get(8 * start..)?.get(..valid as usize)?.to_vec();
        Some(Sample { registers, stack, live: LiveMemory(self.thread) })
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        // SAFETY: `start` mapped exactly this, and samples hold copies.
        unsafe { libc::munmap(self.ring, mapped()) };
    }
}

impl Memory for Sample {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = self.live.read(address, buffer);
        let (start, top) = (address.max(self.registers.sp()), self.registers.sp());
        let kept = self.stack.get((start - top) as usize..).unwrap_or_default();
        let wanted = buffer[..length].get_mut((start - address) as usize..).unwrap_or_default();
        wanted.iter_mut().zip(kept).for_each(|(byte, kept)| *byte = *kept);
        length
    }

    fn keeps_red_zone(&self) -> bool {
        false
    }
}
