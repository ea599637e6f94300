//! Why there is nothing to look at, and what to do about it.

use rankscope_control::Pid;

use crate::tree::{own_user, user_of};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no process {0} on this node\nhelp: the job may have ended, or run on another node; \
         `ps -f -u $USER` lists your processes here"
    )]
    Gone(i32),
    #[error(
        "process {0} ({1}) has ended, and only waits for its parent to notice\nhelp: give the pid of the launcher"
    )]
    Ended(i32, String),
    #[error(
        "process {pid} ({name}) belongs to {owner}\nhelp: run rankscope as that user, or give a process of your own"
    )]
    Foreign { pid: i32, name: String, owner: String },
    #[error(
        "the kernel lets nobody look into process {0} ({1}): it has privileges, or has made itself undumpable\n\
         help: run a copy of the program that has no setuid bit and no capabilities"
    )]
    Protected(i32, String),
    #[error(
        "process {0} ({1}) is part of the kernel\nhelp: give the pid of a launcher, a job script or a rank"
    )]
    Kernel(i32, String),
    #[error(
        "the launcher {1} (process {0}) has no ranks on this node now\nhelp: if the job is starting, try again; \
         else run rankscope on a node that has ranks, with the pid of one of them"
    )]
    NoRanks(i32, String),
    #[error(
        "srun (process {0}) has no ranks on this node, or does not say which job they belong to\nhelp: give the \
         pid of one rank, on a node where they run; `scontrol listpids` lists them"
    )]
    BehindSlurm(i32),
    #[error("process {0} is this rankscope\nhelp: give the pid of a launcher, a job script or a rank")]
    Ourselves(i32),
}

fn user_name(uid: &str) -> String {
    // `getpwuid` would load modules that may ask the network.
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry = users.lines().find(|line| line.split(':').nth(2) == Some(uid));
    entry
        .and_then(|line| line.split(':').next())
        .map_or(format!("the user with id {uid}"), |it| format!("the user {it}"))
}

impl Error {
    /// For a process whose `/proc` entries are closed to us.
    pub(crate) fn unreadable(pid: Pid) -> Self {
        let (Some(stat), Some(owner)) = (pid.stat(), user_of(pid)) else { return Self::Gone(pid.0) };
        match stat.name {
            name if stat.is_exiting => Self::Ended(pid.0, name),
            name if pid.status("VmSize").is_none() => Self::Kernel(pid.0, name),
            name if owner == own_user() => Self::Protected(pid.0, name),
            name => Self::Foreign { pid: pid.0, name, owner: user_name(&owner) },
        }
    }
}

/// Why ptrace is refused for a process of our own, and the way around it.
pub(crate) fn ptrace_advice() -> String {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        "1" => "kernel.yama.ptrace_scope is 1, so a process must allow ptrace: call prctl(PR_SET_PTRACER, \
                PR_SET_PTRACER_ANY) in the program, or start the job with `rankscope run`, whose report shows \
                where the ranks are"
            .to_owned(),
        scope @ ("2" | "3") => {
            format!("kernel.yama.ptrace_scope is {scope}, which forbids ptrace; only an administrator can lower it")
        }
        _ => "a seccomp filter or a security module forbids ptrace; a container needs --cap-add=SYS_PTRACE".to_owned(),
    }
}
