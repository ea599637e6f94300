//! Keeps the other threads still while the heap is searched, as the process ends.
//!
//! A running thread gets a signal, which also puts its registers on a stack. One that sleeps gets none,
//! since that could cut its call short; if it wakes, it waits at its next allocation.

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};

use rankscope_record::capture::{SIGNAL, Summons};
use rankscope_record::channel::Descriptor;
use rankscope_record::{now_ns, until_nul};

use super::{lock, system};
use crate::arch::local;
use crate::process;

/// In the place of the thread that a summons of the agent's names.
const OURS: i32 = -1;
const PATIENCE_NS: u64 = 1_000_000_000;

static IS_PAUSED: AtomicBool = AtomicBool::new(false);
static ARRIVED: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn wait() {
    while IS_PAUSED.load(Relaxed) && !local().heap.is_pausing.get() && process::owns_memory() {
        system::nap();
    }
}

/// Returns false if the signal is not from [`Paused::begin`].
pub unsafe fn answer(info: *const libc::siginfo_t) -> bool {
    // SAFETY: it is the kernel's, and a summons has the size of a `siginfo_t`.
    let summons = unsafe { &*info.cast::<Summons>() };
    let is_ours = summons.is_genuine() && summons.thread == OURS;
    if is_ours {
        ARRIVED.fetch_add(1, AcqRel);
        wait();
    }
    is_ours
}

fn is_running(name: &[u8]) -> Option<bool> {
    let (mut path, mut text) = ([0; 48], [0; 64]);
    let letters = b"/proc/self/task/".iter().chain(name).chain(b"/stat");
    path[..47].iter_mut().zip(letters).for_each(|(slot, letter)| *slot = *letter);
    system::read_at(&Descriptor::open(CStr::from_bytes_until_nul(&path).ok()?)?, 0, &mut text);
    Some(*text.get(text.iter().rposition(|&letter| letter == b')')? + 2)? == b'R')
}

/// Returns how many threads are running.
fn summon_running() -> Option<u32> {
    const NAME_AT: usize = 19;
    let (folder, mut entries, mut count) = (Descriptor::open(c"/proc/self/task")?, [0_u8; 1024], 0);
    let summons = Summons::new(0, OURS);
    loop {
        // SAFETY: the buffer has the stated size.
        let length =
            unsafe { libc::syscall(libc::SYS_getdents64, folder.raw(), entries.as_mut_ptr(), entries.len()) };
        let mut rest = entries.get(..usize::try_from(length).ok()?)?;
        if rest.is_empty() {
            return Some(count);
        }
        while let Some(&[low, high]) = rest.get(16..18) {
            let (entry, after) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
            let name = until_nul(entry.get(NAME_AT..)?);
            let tid = core::str::from_utf8(name).ok().and_then(|it| it.parse::<i32>().ok());
            if let Some(tid) = tid.filter(|&it| it != process::tid() && is_running(name) == Some(true)) {
                // SAFETY: the summons has the size of a `siginfo_t`, and goes to a thread of this process.
                let error = unsafe {
                    libc::syscall(
                        libc::SYS_rt_tgsigqueueinfo,
                        process::pid(),
                        tid,
                        SIGNAL,
                        &raw const summons,
                    )
                };
                count += u32::from(error == 0);
            }
            rest = after;
        }
    }
}

pub struct Paused {
    pub has_all_threads: bool,
}

impl Paused {
    pub fn begin() -> Self {
        // No thread may be stopped while it holds the lock, which also keeps two pauses apart.
        lock::acquire();
        local().heap.is_pausing.set(true);
        ARRIVED.store(0, SeqCst);
        IS_PAUSED.store(true, SeqCst);
        let (running, deadline) = (summon_running(), now_ns() + PATIENCE_NS);
        // A thread that blocks the signal, as those of MPI may, soon sleeps again.
        let mut naps = 0_u32;
        let is_waited_for = || running.is_some_and(|count| ARRIVED.load(Acquire) < count);
        while is_waited_for() && now_ns() < deadline {
            system::nap();
            naps += 1;
            if naps.is_multiple_of(16) && summon_running() == Some(0) {
                return Self { has_all_threads: true };
            }
        }
        Self { has_all_threads: running.is_some() && !is_waited_for() }
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        IS_PAUSED.store(false, SeqCst);
        local().heap.is_pausing.set(false);
        lock::release();
    }
}
