//! Rust's own `main` would ignore SIGPIPE and open closed standard streams, and the job would
//! inherit both.
#![no_main]

#[unsafe(no_mangle)]
extern "C" fn main() -> std::ffi::c_int {
    rankscope::main()
}
