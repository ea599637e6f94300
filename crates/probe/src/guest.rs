//! Has an agent started on a node that the outer form's own does not reach.

use core::ffi::{CStr, c_char};
use core::ptr::{null, null_mut};

use rankscope_record::now_ns;

use crate::process::{self, environ};
use crate::{exec, next};

const PATIENCE_NS: u64 = 10_000_000_000;

/// Runs `jobs/AGENT/start` beside the probe's file, which only a job on several nodes has.
/// Only for the probe's constructor. Returns whether it was run.
pub fn start_agent(agent: &[u8]) -> Option<()> {
    // SAFETY: the loader keeps the name for as long as the probe is loaded.
    let probe = unsafe { CStr::from_ptr(next::binary_at(start_agent as *const () as usize)?.dli_fname) };
    let folder = &probe.to_bytes()[..probe.to_bytes().iter().rposition(|&byte| byte == b'/')?];
    let mut buffer = [0; 2048];
    let mut buffer = &mut buffer[..];
    let jobs = exec::join(&mut buffer, &[folder, b"/jobs"])?;
    let script = exec::join(&mut buffer, &[folder, b"/jobs/", agent, b"/start"])?;
    // SAFETY: the paths are C strings, and zeros are a valid `stat`. The child has its own copy of
    // all memory, and makes only system calls.
    unsafe {
        // Opening the folder makes NFS forget what it did not have before.
        drop(rankscope_record::channel::Descriptor::open(CStr::from_ptr(jobs))?);
        let mut status: libc::stat = core::mem::zeroed();
        let found = libc::syscall(libc::SYS_newfstatat, libc::AT_FDCWD, script, &raw mut status, 0) == 0;
        (found && status.st_uid == libc::geteuid()).then_some(())?;
        let child = libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0);
        if child == 0 {
            // The agent is no rank, and must not load the probe.
            for (index, _) in process::entries(environ).enumerate().filter(|(_, it)| is_preload(it)) {
                *environ.cast_mut().add(index) = c"LD_PRELOAD=".as_ptr();
            }
            let arguments: [*const c_char; 2] = [script, null()];
            libc::syscall(libc::SYS_execve, script, arguments.as_ptr(), environ);
            libc::syscall(libc::SYS_exit_group, 127);
        }
        let deadline = now_ns() + PATIENCE_NS;
        let is_running = || libc::syscall(libc::SYS_wait4, child, null_mut::<i32>(), libc::WNOHANG, 0) == 0;
        while child > 0 && is_running() && now_ns() < deadline {
            process::nap(2_000_000);
        }
    }
    Some(())
}

fn is_preload(entry: &CStr) -> bool {
    entry.to_bytes().starts_with(b"LD_PRELOAD=")
}
