//! The library that is preloaded into every process of a job.
//!
//! It records what could not be read after a process's death, and holds a dying process until the
//! agent has looked at it. What an event means is the agent's business. Rules for all code here:
//! never allocate, keep no descriptor open, leave `errno` alone, and do without the agent.
#![no_std]
// The exported functions have the contracts of the C functions whose names they take.
#![allow(clippy::missing_safety_doc)]
#![cfg_attr(target_arch = "aarch64", allow(dead_code, reason = "only floating-point traps need some of it"))]

#[macro_use]
mod next;
#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
mod arch;
mod capture;
mod checked;
#[cfg_attr(target_arch = "aarch64", path = "../../openmp/src/arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "../../openmp/src/arch/x86_64.rs")]
mod checker_calls;
mod checkers;
mod ending;
mod exec;
#[cfg_attr(target_arch = "aarch64", path = "float/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "float/x86_64.rs")]
mod float;
mod gpu;
mod guest;
mod handler;
mod heap;
mod kill;
mod mpi;
mod process;
mod sanitizer;
mod signals;
mod thread;
mod throw;
mod trace;
mod traps;
mod words;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(core::ffi::c_int, next::Strings, next::Strings) = start;

/// glibc gives constructors the arguments of `main`.
extern "C" fn start(count: core::ffi::c_int, arguments: next::Strings, environment: next::Strings) {
    let _errno = process::KeepErrno::new();
    next::resolve_all();
    if process::start() {
        exec::start();
        checkers::start(count, arguments, environment);
        thread::start_main();
        signals::take_over();
        capture::start();
        ending::watch_exit();
        float::start();
        checked::start();
        heap::start();
        process::present();
    }
}

#[cfg(feature = "standalone")]
mod runtime {
    // The first two are the stand-ins that `crates/cluster/build.rs` makes, and must precede libc.
    #[link(name = "dl")]
    #[link(name = "pthread")]
    #[link(name = "c")]
    unsafe extern "C" {}

    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        // SAFETY: `abort` has no preconditions.
        unsafe { libc::abort() }
    }

    // The precompiled `core` refers to a personality routine, which nothing calls.
    core::arch::global_asm!(
        ".hidden rust_eh_personality",
        ".weak rust_eh_personality",
        "rust_eh_personality: .long 0"
    );
}
