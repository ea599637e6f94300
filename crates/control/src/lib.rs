//! Stops and reads live processes, through ptrace and `/proc`, or with their own help where that is forbidden.
//!
//! All of it must be called from one thread, the tracer. Any call may find its thread gone. Nothing
//! here changes a process's code, so if we die, the kernel detaches us and the process runs on.

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
mod arch;
pub mod catch;
pub mod follow;
pub mod hold;
pub mod partner;
mod perf;
pub mod procfs;
pub mod ptrace;
mod recall;
pub mod restriction;
pub mod sample;
pub mod steady;
pub mod stop;
mod summon;
pub mod tcp;
pub mod tripwire;

pub use arch::old_calls;
pub use procfs::Pid;
