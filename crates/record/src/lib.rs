//! What the probe and the agent share: the layout of a process's record, and their messages.
//!
//! The probe is embedded in the binary that runs the agent, so both sides always come from one
//! build. Everything here may run in a signal handler or after `vfork`: nothing allocates or locks.
#![no_std]

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
mod arch;
pub mod capture;
pub mod channel;
pub mod check;
pub mod checkers;
pub mod debuggee;
pub mod gpu;
pub mod heap;
pub mod layout;
pub mod libraries;
pub mod message;
pub mod mpi;
pub mod placement;
pub mod program;
pub mod traps;

/// Names the abstract socket on which the node's agent listens.
pub const AGENT_VARIABLE: &core::ffi::CStr = c"RANKSCOPE_AGENT";
/// Set when floating-point exceptions are to trap. The plain name is the user's setting.
pub const TRAP_FP_VARIABLE: &core::ffi::CStr = c"RANKSCOPE_PROBE_TRAP_FP";

/// Set when MPI calls are to be checked.
pub const CHECK_MPI_VARIABLE: &core::ffi::CStr = c"RANKSCOPE_CHECK_MPI";

/// Under `--check gpu`: the path of `rankscope`, which the probe runs with this command in a program's place.
pub const SANITIZER_VARIABLE: &core::ffi::CStr = c"RANKSCOPE_SANITIZER";
pub const SANITIZER_COMMAND: &core::ffi::CStr = c"sanitized";

/// The clock of all timestamps in records and messages.
pub fn now_ns() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The bytes before the first NUL.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// The last part of a path.
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Copies as much of `text` as fits with a NUL after it.
pub fn store_text(field: &mut [u8], text: &[u8]) {
    let length = text.len().min(field.len() - 1);
    field[..length].copy_from_slice(&text[..length]);
    field[length] = 0;
}
