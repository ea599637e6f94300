//! Keeps our handler in front of the program's, while the program sees only what it set itself.
//!
//! The kernel's action for a watched signal has our handler, with the program's mask and flags.
//! An ignored signal is really ignored, so that `exec` passes that on.

use core::ffi::c_int;
use core::mem::zeroed;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize, Ordering::*};

use libc::{SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_ERR, SIG_IGN, siginfo_t, sigset_t, timespec};
use rankscope_record::now_ns;

use crate::{handler, next, process};

/// The signals that end a process by default, apart from those that only their users receive.
const WATCHED: [c_int; 17] = {
    use libc::*;
    [
        SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS, SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGXCPU,
        SIGXFSZ, SIGPIPE, SIGUSR1, SIGUSR2, SIGALRM,
    ]
};

/// The flags that we set in the kernel as we need them, whatever the program asked for.
const OUR_FLAGS: c_int = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND;

static ACTIVE: AtomicBool = AtomicBool::new(false);
/// The agent reads these, to know whether a signal could end a wait.
#[unsafe(export_name = "rankscope_handlers")]
static HANDLERS: [AtomicUsize; 32] = [const { AtomicUsize::new(SIG_DFL) }; 32];
static FLAGS: [AtomicI32; 32] = [const { AtomicI32::new(0) }; 32];

fn is_watched(signal: c_int) -> bool {
    ACTIVE.load(Relaxed) && WATCHED.contains(&signal)
}

fn our_handler() -> usize {
    handler::entry as *const () as usize
}

fn step_in_front(signal: c_int) {
    // SAFETY: zeros are a valid action, and the kernel fills it.
    unsafe {
        let mut current: libc::sigaction = zeroed();
        if next::sigaction(signal, null(), &mut current) == 0 {
            sigaction(signal, &current, null_mut());
        }
    }
}

pub fn take_over() {
    ACTIVE.store(true, Relaxed);
    WATCHED.into_iter().for_each(step_in_front);
}

/// The program's flags for a watched signal.
pub fn flags(signal: c_int) -> c_int {
    FLAGS[signal as usize % 32].load(Relaxed)
}

/// The program's handler for a signal that is being delivered, if it has one.
pub fn take_handler(signal: c_int) -> Option<usize> {
    let slot = &HANDLERS[signal as usize % 32];
    let handler =
        if flags(signal) & SA_RESETHAND == 0 { slot.load(Acquire) } else { slot.swap(SIG_DFL, Acquire) };
    (handler != SIG_DFL).then_some(handler)
}

/// Lets the kernel take its default action.
pub fn give_up(signal: c_int) {
    // The kernel's own structure: a sanitizer's `sigaction` may refuse the change.
    let default = [0_u64; 4];
    // SAFETY: zeros in the kernel's layout are SIG_DFL with no flags.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), null_mut::<u8>(), 8) };
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
) -> c_int {
    // SAFETY: `new` and `old` are valid or null. They may be the same, so `new` is copied first.
    unsafe {
        if !is_watched(signal) {
            return next::sigaction(signal, new, old);
        }
        let (handler_slot, flags_slot) = (&HANDLERS[signal as usize], &FLAGS[signal as usize]);
        let (handler_before, flags_before) = (handler_slot.load(Acquire), flags_slot.load(Relaxed));
        let mut action = new.as_ref().copied();
        // A child of `vfork` has actions of its own, but shares these tables with its parent.
        let is_ours = |action: &&mut libc::sigaction| {
            action.sa_sigaction != SIG_IGN && action.sa_sigaction != our_handler() && process::owns_memory()
        };
        if let Some(action) = action.as_mut().filter(is_ours) {
            flags_slot.store(action.sa_flags, Relaxed);
            handler_slot.store(action.sa_sigaction, Release);
            let may_lack_stack = action.sa_sigaction == SIG_DFL || signal == libc::SIGSEGV;
            action.sa_flags =
                action.sa_flags & !SA_RESETHAND | SA_SIGINFO | if may_lack_stack { SA_ONSTACK } else { 0 };
            // Where the program has no handler, what we survive must not make its calls fail.
            action.sa_flags |= if action.sa_sigaction == SIG_DFL { libc::SA_RESTART } else { 0 };
            action.sa_sigaction = our_handler();
        }
        let result =
            next::sigaction(signal, action.as_ref().map_or(null(), |action| action as *const _), old);
        if let Some(old) = old.as_mut().filter(|old| result == 0 && old.sa_sigaction == our_handler()) {
            old.sa_sigaction = handler_before;
            let ours = OUR_FLAGS | if handler_before == SIG_DFL { libc::SA_RESTART } else { 0 };
            old.sa_flags = old.sa_flags & !ours | flags_before & ours;
        }
        result
    }
}

/// glibc's `signal` functions call its `sigaction` directly, past us. Only they know which flags they
/// mean, so they go first, and we then step in front of what they have set.
macro_rules! export_signal {
    ($next:ident; $($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(number: c_int, handler: usize) -> usize {
            // SAFETY: passed on unchanged.
            let before = unsafe { next::$next(number, handler) };
            if !is_watched(number) || before == SIG_ERR {
                return before;
            }
            let before = if before == our_handler() { HANDLERS[number as usize].load(Acquire) } else { before };
            step_in_front(number);
            before
        }
    )*};
}

export_signal!(signal; signal, bsd_signal);
export_signal!(sysv_signal; sysv_signal, __sysv_signal);
export_signal!(sigset; sigset);

/// Records that the program has got a signal, so that the waiter does not pass on a second copy.
/// Returns when it last did, or 0.
pub fn note_arrival(signal: c_int) -> u64 {
    let Some(record) = process::record().filter(|_| (1..32).contains(&signal)) else { return 0 };
    // SAFETY: the record is mapped, and the times are only ever changed atomically.
    unsafe {
        AtomicU64::from_ptr(&raw mut (*record).head.handled_at_ns[signal as usize]).swap(now_ns(), Relaxed)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int {
    // SAFETY: passed on unchanged; `signal` has been written if there is no error.
    unsafe {
        let error = next::sigwait(set, signal);
        if error == 0 {
            note_arrival(*signal);
        }
        error
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigtimedwait(
    set: *const sigset_t,
    info: *mut siginfo_t,
    timeout: *const timespec,
) -> c_int {
    // SAFETY: passed on unchanged.
    let signal = unsafe { next::sigtimedwait(set, info, timeout) };
    note_arrival(signal);
    signal
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigwaitinfo(set: *const sigset_t, info: *mut siginfo_t) -> c_int {
    // SAFETY: that is how glibc defines it.
    unsafe { sigtimedwait(set, info, null()) }
}
