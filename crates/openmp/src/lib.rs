//! Tells helgrind and ThreadSanitizer what OpenMP's constructs order. It is preloaded only for them.
//!
//! OpenMP's runtimes synchronise with atomics and futexes, which a checker cannot see through, so it would
//! take every loop for a race. Where there is a choice, this claims too much order and not too little: that
//! can hide a race, but never makes one up.
//!
//! It has no dependencies, so that `crates/cluster/build.rs` can compile it with one call of rustc.
#![no_std]
// The exported functions have the contracts of the C functions whose names they take.
#![allow(clippy::missing_safety_doc)]

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
mod arch;
#[macro_use]
mod system;
mod gomp;
mod ompt;
mod order;
mod tasks;
mod team;

#[cfg(feature = "standalone")]
mod runtime {
    #[panic_handler]
    fn panic(_: &core::panic::PanicInfo) -> ! {
        crate::system::abort()
    }

    // The precompiled `core` refers to a personality routine, which nothing calls.
    core::arch::global_asm!(
        ".hidden rust_eh_personality",
        ".weak rust_eh_personality",
        "rust_eh_personality: .long 0"
    );
}
