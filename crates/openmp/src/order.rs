//! The two things that a checker is told. What a thread did before it released a tag comes before what
//! any thread does after it acquires that tag.

use core::arch::asm;

const RUNNING_ON_VALGRIND: usize = 0x1001;
const HELGRIND: usize = ((b'H' as usize) << 24 | (b'G' as usize) << 16) + 256;
const HAPPENS_BEFORE: usize = HELGRIND + 33;
const HAPPENS_AFTER: usize = HELGRIND + 34;

fn ask_valgrind(request: usize, argument: usize) -> usize {
    let (words, mut answer) = ([request, argument, 0, 0, 0, 0], 0);
    // SAFETY: Valgrind takes these instructions for a request. To a processor they are no operation.
    unsafe {
        asm!(
            "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx",
            in("rax") words.as_ptr(),
            inout("rdx") answer,
            options(nostack)
        )
    };
    answer
}

macro_rules! tell_sanitizer {
    ($function:literal, $tag:expr) => {{
        let address: usize;
        // SAFETY: the loader has filled the entry with 0, or with a function that takes an address.
        unsafe {
            asm!(
                concat!(".weak ", $function),
                concat!("mov {}, qword ptr [rip + ", $function, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags)
            );
            if address != 0 {
                core::mem::transmute::<usize, unsafe extern "C" fn(usize)>(address)($tag);
            }
        }
    }};
}

pub fn release(tag: usize) {
    ask_valgrind(HAPPENS_BEFORE, tag);
    tell_sanitizer!("__tsan_release", tag);
}

pub fn acquire(tag: usize) {
    ask_valgrind(HAPPENS_AFTER, tag);
    tell_sanitizer!("__tsan_acquire", tag);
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
