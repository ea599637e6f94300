//! Kernel timers that keep a frozen agent from holding the job.
//!
//! A traced thread waits for its tracer, and a launcher waits for everyone who has a rank's standard
//! error open. One timer undoes a SIGSTOP. The other kills an agent that is stuck in any other way,
//! which detaches its tracees and closes its descriptors.

use std::mem::zeroed;
use std::ptr::null_mut;

const THAW_SECONDS: i64 = 1;
/// Longer than a rank waits for us, so that slow debug info does not cost the report.
const STUCK_SECONDS: i64 = 90;

pub struct Watchdog(Option<libc::timer_t>);

fn timer(signal: i32) -> Option<libc::timer_t> {
    // SAFETY: zeros are a valid `sigevent`, and both pointers are to locals.
    unsafe {
        let (mut event, mut timer): (libc::sigevent, _) = (zeroed(), null_mut());
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, signal);
        (libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == 0).then_some(timer)
    }
}

fn set(timer: Option<libc::timer_t>, seconds: i64) {
    let time = libc::timespec { tv_sec: seconds, tv_nsec: 0 };
    if let Some(timer) = timer {
        // SAFETY: the timer is ours, and is never deleted.
        unsafe {
            libc::timer_settime(timer, 0, &libc::itimerspec { it_interval: time, it_value: time }, null_mut())
        };
    }
}

impl Watchdog {
    pub fn start() -> Self {
        set(timer(libc::SIGCONT), THAW_SECONDS);
        Self(timer(libc::SIGKILL))
    }

    pub fn rewind(&self) {
        set(self.0, STUCK_SECONDS);
    }

    /// While nothing depends on us, we may as well survive a job's suspension.
    pub fn rest(&self) {
        set(self.0, 0);
    }
}
