//! The two things that a checker is told. What a thread did before it released a tag comes before what
//! any thread does after it acquires that tag.

use crate::arch::{ask_valgrind, optional};

const RUNNING_ON_VALGRIND: usize = 0x1001;
const HELGRIND: usize = ((b'H' as usize) << 24 | (b'G' as usize) << 16) + 256;
const HAPPENS_BEFORE: usize = HELGRIND + 33;
const HAPPENS_AFTER: usize = HELGRIND + 34;

fn tell_sanitizer(function: Option<usize>, tag: usize) {
    if let Some(function) = function {
        // SAFETY: each caller names a function that takes an address.
        unsafe { core::mem::transmute::<usize, unsafe extern "C" fn(usize)>(function)(tag) };
    }
}

pub fn release(tag: usize) {
    ask_valgrind(HAPPENS_BEFORE, tag);
    tell_sanitizer(optional!("__tsan_release"), tag);
}

pub fn acquire(tag: usize) {
    ask_valgrind(HAPPENS_AFTER, tag);
    tell_sanitizer(optional!("__tsan_acquire"), tag);
}

pub fn is_under_valgrind() -> bool {
    ask_valgrind(RUNNING_ON_VALGRIND, 0) != 0
}

/// Valgrind runs one thread at a time, which would take all the work that is handed out, and race with none.
pub fn let_others_run() {
    if is_under_valgrind() {
        crate::system::sched_yield();
    }
}
