//! Finds out what forbids us to inspect a process.

use std::io;
use std::sync::OnceLock;

use libc::c_long;

use crate::Pid;

const CALLS: [c_long; 3] = [libc::SYS_ptrace, libc::SYS_process_vm_readv, libc::SYS_perf_event_open];

/// Makes the call with arguments that name nothing, so that only a filter refuses it.
fn is_refused(call: c_long) -> bool {
    let request = if call == libc::SYS_ptrace { libc::PTRACE_SEIZE.into() } else { 0_u64 };
    // SAFETY: there is no process 0, and no pointer is valid.
    let result = unsafe { libc::syscall(call, request, 0_u64, 0_u64, 0_u64, 0_u64, 0_u64) };
    result < 0 && !matches!(io::Error::last_os_error().raw_os_error(), Some(libc::ESRCH | libc::EFAULT))
}

/// One bit for each call that is refused, or `None` if one was fatal: a filter may kill the caller.
fn try_in_child(calls: &[c_long]) -> Option<i32> {
    let mut status = 0;
    // SAFETY: the child makes only system calls, and never returns.
    unsafe {
        match libc::fork() {
            0 => {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                libc::_exit(calls.iter().rev().fold(0, |bits, &call| bits << 1 | i32::from(is_refused(call))))
            }
            ..0 => {}
            child => {
                while libc::waitpid(child, &mut status, 0) < 0
                    && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
                {}
            }
        }
    }
    libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status))
}

/// Whether seccomp keeps us from one of the three system calls that inspect a process.
pub fn is_filtered(call: c_long) -> bool {
    static FILTERED: OnceLock<[bool; 3]> = OnceLock::new();
    let filtered = FILTERED.get_or_init(|| {
        if Pid::own().status("Seccomp").is_none_or(|mode| mode == "0") {
            return [false; 3];
        }
        match try_in_child(&CALLS) {
            Some(bits) => std::array::from_fn(|index| bits >> index & 1 != 0),
            None => CALLS.map(|call| try_in_child(&[call]) != Some(0)),
        }
    });
    CALLS.iter().zip(filtered).any(|(&it, &is_filtered)| it == call && is_filtered)
}

/// Why ptrace is refused for an ordinary process of our own user.
pub fn reason() -> String {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        _ if is_filtered(libc::SYS_ptrace) => "a seccomp filter refuses it".to_owned(),
        scope @ ("1" | "2" | "3") => format!("kernel.yama.ptrace_scope is {scope}"),
        _ => "a security module refuses it".to_owned(),
    }
}

/// What it is about the process itself that keeps us out, if anything.
pub(crate) fn protection(thread: Pid) -> Option<&'static str> {
    use std::os::unix::fs::MetadataExt;
    let refusal = std::fs::read_link(thread.path("exe")).err()?;
    (refusal.kind() == io::ErrorKind::PermissionDenied).then_some(())?;
    let (users, ours) = (thread.status("Uid")?, Pid::own().status("Uid")?);
    let owner = std::fs::metadata(thread.path("status")).ok()?.uid().to_string();
    Some(if users != ours {
        "it runs as another user, or is setuid"
    } else if !users.split_ascii_whitespace().any(|it| it == owner) {
        "it is not dumpable, as after prctl(PR_SET_DUMPABLE, 0) or when its file cannot be read"
    } else {
        "it is not dumpable, has privileges that we lack, or is in a user namespace outside ours"
    })
}
