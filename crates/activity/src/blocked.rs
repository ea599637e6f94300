//! What a system call waits for.

use libc::*;
use rankscope_control::Pid;
use rankscope_control::old_calls::{
    SYS_access, SYS_creat, SYS_epoll_wait, SYS_lstat, SYS_mkdir, SYS_open, SYS_pause, SYS_poll, SYS_readlink,
    SYS_rename, SYS_rmdir, SYS_select, SYS_stat, SYS_unlink, SYS_vfork,
};
use rankscope_control::procfs::{LiveMemory, SystemCall};
use rankscope_inspect::Memory;
use rankscope_model::activity::{Action, Doing};

use crate::callers::Callers;
use crate::channels::Channels;
use crate::futex::{Futex, word};

const MOST_POLLED: usize = 1024;
const MOST_SHOWN: usize = 4;

const NAMES: [(c_long, &str); 16] = [
    (SYS_mmap, "mmap"),
    (SYS_munmap, "munmap"),
    (SYS_msync, "msync"),
    (SYS_sync, "sync"),
    (SYS_semop, "semop"),
    (SYS_semtimedop, "semop"),
    (SYS_msgrcv, "msgrcv"),
    (SYS_msgsnd, "msgsnd"),
    (SYS_mq_timedreceive, "mq_receive"),
    (SYS_mq_timedsend, "mq_send"),
    (SYS_io_getevents, "io_getevents"),
    (SYS_io_uring_enter, "io_uring_enter"),
    (SYS_getrandom, "getrandom"),
    (SYS_execve, "execve"),
    (SYS_futex, "futex"),
    (SYS_restart_syscall, "restart_syscall"),
];

/// After a stop, a call with a timeout goes on under a number that does not say which it was.
#[allow(non_upper_case_globals, reason = "libc spells system calls so")]
fn number_of(call: &SystemCall, callers: &Callers) -> c_long {
    match call.number {
        SYS_restart_syscall if callers.is_inside(&["clock_nanosleep"]) => SYS_clock_nanosleep,
        SYS_restart_syscall if callers.is_inside(&["sleep"]) => SYS_nanosleep,
        SYS_restart_syscall if callers.is_inside(&["poll"]) => SYS_poll,
        SYS_restart_syscall if call.arguments[3] != 0 => SYS_futex,
        number => number,
    }
}

pub fn futex(call: &SystemCall, callers: &Callers) -> Option<Futex> {
    (number_of(call, callers) == SYS_futex).then(|| Futex::from_arguments(call))?
}

fn bytes(memory: &LiveMemory, address: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let length = memory.read(address, &mut bytes);
    bytes.truncate(length);
    bytes
}

fn path(memory: &LiveMemory, address: u64) -> String {
    let text = bytes(memory, address, PATH_MAX as usize);
    String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// From a `timespec`, or with `per_ms` 1,000 a `timeval`.
fn milliseconds(memory: &LiveMemory, address: u64, per_ms: u64) -> Option<u64> {
    word(memory, address)?.checked_mul(1000)?.checked_add(word(memory, address.checked_add(8)?)? / per_ms)
}

/// Python sleeps until a time, of which only what is left can be known.
fn left_until(memory: &LiveMemory, clock: u64, address: u64) -> Option<u64> {
    let mut now = timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for the write.
    (unsafe { clock_gettime(clock as clockid_t, &mut now) } == 0).then_some(())?;
    let now = (now.tv_sec as u64).checked_mul(1000)? + now.tv_nsec as u64 / 1_000_000;
    Some(milliseconds(memory, address, 1_000_000)?.saturating_sub(now))
}

fn polling(channels: &Channels, mut descriptors: Vec<i32>, timeout: Option<u64>) -> Doing {
    descriptors.retain(|&it| it >= 0);
    if descriptors.is_empty() {
        return Doing::Sleeping(timeout);
    }
    let shown = descriptors.iter().take(MOST_SHOWN).map(|&it| channels.of_descriptor(it, Action::Reading));
    Doing::Polling { channels: shown.collect(), count: descriptors.len() }
}

fn polled(memory: &LiveMemory, list: u64, count: u64) -> Vec<i32> {
    let entries = bytes(memory, list, size_of::<pollfd>() * (count as u32 as usize).min(MOST_POLLED));
    entries
        .chunks(size_of::<pollfd>())
        .filter_map(|it| Some(i32::from_le_bytes(*it.first_chunk()?)))
        .collect()
}

fn selected(memory: &LiveMemory, count: u64, sets: [u64; 3]) -> Vec<i32> {
    let count = (count as u32 as usize).min(MOST_POLLED);
    let sets = sets.map(|set| bytes(memory, set, count.div_ceil(8)));
    let is_set =
        |it: &usize| sets.iter().any(|set| set.get(it / 8).is_some_and(|byte| byte >> (it % 8) & 1 != 0));
    (0..count).filter(is_set).map(|it| it as i32).collect()
}

fn watched(thread: Pid, epoll: i32) -> Vec<i32> {
    let text = thread.read(&format!("fdinfo/{epoll}")).unwrap_or_default();
    let descriptor = |line: &str| line.strip_prefix("tfd:")?.split_ascii_whitespace().next()?.parse().ok();
    text.lines().filter_map(descriptor).collect()
}

#[allow(non_upper_case_globals, reason = "libc spells system calls so")]
pub fn doing(channels: &Channels, call: &SystemCall, callers: &Callers) -> Doing {
    const NS: u64 = 1_000_000;
    let (memory, [first, second, third, fourth, fifth, _]) = (&LiveMemory(channels.thread), call.arguments);
    let on_descriptor = |action| Doing::Blocked(action, channels.of_descriptor(first as i32, action));
    let on_path =
        |action, folder: i32, at| Doing::Blocked(action, channels.of_path(folder, &path(memory, at)));
    let opening = |flags: u64| match flags as i32 & O_ACCMODE {
        O_RDONLY => Action::OpeningToRead,
        _ => Action::OpeningToWrite,
    };
    let is_child = |pid: u64| Some(Pid(pid as i32)).filter(|it| it.0 > 0);
    match number_of(call, callers) {
        ..0 => Doing::AwaitingPage,
        SYS_read | SYS_readv | SYS_pread64 | SYS_preadv | SYS_preadv2 | SYS_recvfrom | SYS_recvmsg
        | SYS_recvmmsg | SYS_splice => on_descriptor(Action::Reading),
        SYS_write | SYS_writev | SYS_pwrite64 | SYS_pwritev | SYS_pwritev2 | SYS_sendto | SYS_sendmsg
        | SYS_sendmmsg | SYS_sendfile | SYS_fsync | SYS_fdatasync => on_descriptor(Action::Writing),
        SYS_accept | SYS_accept4 => on_descriptor(Action::Accepting),
        SYS_connect => on_descriptor(Action::Connecting),
        SYS_flock => on_descriptor(Action::Locking),
        SYS_fcntl if [F_SETLKW, F_OFD_SETLKW].contains(&(second as i32)) => on_descriptor(Action::Locking),
        SYS_fcntl | SYS_ioctl | SYS_fstat | SYS_ftruncate | SYS_fallocate | SYS_getdents64 | SYS_lseek => {
            on_descriptor(Action::Using)
        }
        SYS_open => on_path(opening(second), AT_FDCWD, first),
        SYS_creat => on_path(Action::OpeningToWrite, AT_FDCWD, first),
        SYS_openat => on_path(opening(third), first as i32, second),
        SYS_stat | SYS_lstat | SYS_access | SYS_mkdir | SYS_unlink | SYS_rename | SYS_chdir | SYS_statfs
        | SYS_readlink | SYS_truncate | SYS_rmdir => on_path(Action::Using, AT_FDCWD, first),
        SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 | SYS_mkdirat | SYS_unlinkat
        | SYS_renameat | SYS_renameat2 | SYS_readlinkat => on_path(Action::Using, first as i32, second),
        SYS_poll => polling(channels, polled(memory, first, second), u64::try_from(third as i32).ok()),
        SYS_ppoll => polling(channels, polled(memory, first, second), milliseconds(memory, third, NS)),
        number @ (SYS_select | SYS_pselect6) => {
            let timeout = milliseconds(memory, fifth, if number == SYS_select { 1000 } else { NS });
            polling(channels, selected(memory, first, [second, third, fourth]), timeout)
        }
        SYS_epoll_wait | SYS_epoll_pwait => {
            polling(channels, watched(channels.thread, first as i32), u64::try_from(fourth as i32).ok())
        }
        SYS_epoll_pwait2 => {
            polling(channels, watched(channels.thread, first as i32), milliseconds(memory, fourth, NS))
        }
        SYS_nanosleep => Doing::Sleeping(milliseconds(memory, first, NS)),
        SYS_clock_nanosleep if second as i32 & TIMER_ABSTIME != 0 => {
            Doing::Sleeping(left_until(memory, first, third))
        }
        SYS_clock_nanosleep => Doing::Sleeping(milliseconds(memory, third, NS)),
        SYS_pause | SYS_rt_sigsuspend | SYS_rt_sigtimedwait => Doing::AwaitingSignal,
        SYS_wait4 => Doing::AwaitingChild(channels.children(is_child(first))),
        SYS_waitid => {
            Doing::AwaitingChild(channels.children(is_child(second).filter(|_| first == P_PID.into())))
        }
        SYS_vfork => Doing::AwaitingChild(channels.children(None)),
        SYS_sched_yield => Doing::Running,
        number => {
            let name = NAMES.iter().find(|(it, _)| *it == number).map(|(_, name)| (*name).to_owned());
            Doing::InSystemCall(name.unwrap_or_else(|| number.to_string()))
        }
    }
}
