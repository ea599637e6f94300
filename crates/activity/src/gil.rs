//! Follows a thread's wait for Python's global interpreter lock.
//!
//! Such a thread wakes every few milliseconds, so it is never still. But it cannot get the lock without
//! raising the lock's count of switches.

use std::time::{Duration, Instant};

use rankscope_control::procfs::{LiveMemory, SystemCall};

use crate::futex::{Futex, int, word};

/// A holder that runs a script gives the lock up long before this.
const STALL: Duration = Duration::from_millis(400);
/// The places in `struct _gil_runtime_state`.
const HOLDER: u64 = 8;
const IS_LOCKED: u64 = 16;
const SWITCHES: u64 = 24;
const CONDITION: u64 = 32;
/// The words of a `pthread_cond_t` on which one version of glibc or another sleeps.
const SLEPT_ON: [u64; 5] = [40, 44, 32, 36, 4];

#[derive(Clone, Copy, Debug)]
pub struct GilWait {
    pub call: SystemCall,
    /// The holder's `PyThreadState`. Only the interpreter can confirm that it is one.
    pub holder: u64,
    pub switches: u64,
    address: u64,
    since: Instant,
}

/// The holder and the count of switches, if a lock that is taken could be at `address`.
fn read(memory: &LiveMemory, address: u64) -> Option<(u64, u64)> {
    const LONGEST_INTERVAL_US: u64 = 1 << 32;
    let at = |offset| address.checked_add(offset);
    word(memory, address).filter(|it| address.is_multiple_of(8) && (1..LONGEST_INTERVAL_US).contains(it))?;
    int(memory, at(IS_LOCKED)?).filter(|&it| it == 1)?;
    let holder = word(memory, at(HOLDER)?).filter(|&it| word(memory, it).is_some())?;
    Some((holder, word(memory, at(SWITCHES)?)?))
}

impl GilWait {
    pub fn of(memory: &LiveMemory, call: SystemCall) -> Option<Self> {
        let futex = Futex::of(&call).filter(|it| it.is_timed && it.is_private)?;
        SLEPT_ON.into_iter().find_map(|offset| {
            let address = futex.address.checked_sub(CONDITION + offset)?;
            let (holder, switches) = read(memory, address)?;
            Some(Self { call, holder, switches, address, since: Instant::now() })
        })
    }

    pub fn goes_on(&self, memory: &LiveMemory) -> bool {
        read(memory, self.address) == Some((self.holder, self.switches))
    }

    pub fn has_stalled(&self) -> bool {
        self.since.elapsed() >= STALL
    }
}
