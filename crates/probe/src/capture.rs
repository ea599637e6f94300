//! Hands a thread's registers to the agent and waits, which takes the place of a ptrace stop.

use core::sync::atomic::{AtomicI32, Ordering::SeqCst};

use libc::{siginfo_t, ucontext_t};
use rankscope_record::capture::{self, Capture, Summons};
use rankscope_record::channel::Connection;

use crate::arch;
use crate::process::{self, KeepErrno};

/// The agent reads this, and sends no summons unless it is 0. Before our handler is in place, or pending
/// across an `exec`, the signal would be fatal.
static OBSTACLES: AtomicI32 = AtomicI32::new(1);

pub fn obstacles_at() -> u64 {
    OBSTACLES.as_ptr() as u64
}

pub fn start() {
    OBSTACLES.store(0, SeqCst);
}

/// Keeps summonses away for as long as it lives.
pub struct Unavailable(());

impl Unavailable {
    /// `None` in a child of `vfork`, whose `exec` would leave its parent's count raised.
    pub fn begin() -> Option<Self> {
        process::owns_memory().then(|| {
            OBSTACLES.fetch_add(1, SeqCst);
            Self(())
        })
    }
}

impl Drop for Unavailable {
    fn drop(&mut self) {
        OBSTACLES.fetch_sub(1, SeqCst);
    }
}

/// Whether a signal of the program's came meanwhile, which would have ended the wait anyway.
fn is_signal_due(context: &ucontext_t) -> bool {
    let mut pending = 0_u64;
    // SAFETY: the kernel's signal sets have eight bytes, and are the start of the C library's.
    unsafe {
        libc::syscall(libc::SYS_rt_sigpending, &raw mut pending, 8);
        pending &= !*(&raw const context.uc_sigmask).cast::<u64>() & !(1 << (capture::SIGNAL - 1));
    }
    let has_handler = |signal: i32| {
        let mut action = [0_usize; 4];
        // SAFETY: the kernel's action has four words, of which the first is the handler.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, 0_usize, action.as_mut_ptr(), 8) };
        action[0] > libc::SIG_IGN
    };
    (1..=64).any(|signal| pending >> (signal - 1) & 1 != 0 && has_handler(signal))
}

/// Returns false if the signal is not a summons, and so is the program's.
#[inline(never)]
pub unsafe fn answer(info: *const siginfo_t, context: *mut ucontext_t) -> bool {
    // SAFETY: both are the kernel's, and a summons has the size of a `siginfo_t`.
    let (summons, context) = unsafe { (&*info.cast::<Summons>(), &mut *context) };
    if !summons.is_genuine() {
        return false;
    }
    let _errno = KeepErrno::new();
    // The return from the handler restores the mask.
    process::change_signal_mask(libc::SIG_BLOCK, !0);
    let capture = Capture {
        thread: summons.thread.into(),
        registers: *arch::registers_in(context),
        vector_state: arch::vector_state_in(context),
        thread_pointer: arch::thread_pointer(),
    };
    // If the agent has given up on this thread, nothing listens any more.
    let connection = Connection::open(&capture::socket_name(summons.meeting));
    connection.filter(|it| it.send_bytes(bytemuck::bytes_of(&capture))).and_then(Connection::wait);
    // SAFETY: the registers are this thread's.
    if let Some(again) = unsafe { arch::wait_repeated(capture.registers) }.filter(|_| !is_signal_due(context))
    {
        *arch::registers_in(context) = again;
    }
    true
}
