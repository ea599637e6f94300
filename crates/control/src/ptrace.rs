//! The ptrace requests that we use, and the one place that waits for tracees.

use std::io;
use std::ptr::null_mut;

use libc::{c_uint, c_void};
use rankscope_inspect::ThreadState;
use rankscope_inspect::registers::VECTOR_STATE_BYTES;

pub use crate::arch::requests::*;
use crate::{Pid, arch};

/// The calls that return EINTR after a mere stop, and have then done nothing.
pub(crate) const FAIL_AFTER_STOP: &[i64] = {
    use libc::*;
    &[
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        // These only on a socket with a timeout.
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_read,
        SYS_readv,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_write,
        SYS_writev,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendmmsg,
        SYS_splice,
    ]
};

/// `data` must be a number, or point to as much memory as the request reads or writes.
pub(crate) unsafe fn request(
    request: c_uint,
    thread: Pid,
    address: usize,
    data: *mut c_void,
) -> io::Result<()> {
    if crate::restriction::is_filtered(libc::SYS_ptrace) {
        return Err(io::Error::from_raw_os_error(libc::EPERM));
    }
    // SAFETY: passed on to the caller.
    if unsafe { libc::ptrace(request, thread.0, address, data) } == -1 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

fn command(which: c_uint, thread: Pid, number: i32) -> io::Result<()> {
    // SAFETY: the requests that come here take a number.
    unsafe { request(which, thread, 0, number as usize as *mut c_void) }
}

pub fn seize(thread: Pid, options: i32) -> io::Result<()> {
    command(libc::PTRACE_SEIZE, thread, options)
}

pub fn interrupt(thread: Pid) -> io::Result<()> {
    arch::before_interrupt(thread);
    command(libc::PTRACE_INTERRUPT, thread, 0)
}

/// Lets a stopped thread go on, with the signal that it stopped for, if any.
pub fn resume(thread: Pid, signal: i32) {
    // A failure means that the thread has been killed.
    let _ = command(libc::PTRACE_CONT, thread, signal);
}

/// Lets a stopped thread run one instruction.
pub fn step(thread: Pid, signal: i32) {
    let _ = command(libc::PTRACE_SINGLESTEP, thread, signal);
}

/// Leaves a thread stopped by job control, as it would be if we did not trace it.
pub fn listen(thread: Pid) {
    let _ = command(libc::PTRACE_LISTEN, thread, 0);
}

pub fn detach(thread: Pid, signal: i32) {
    let _ = command(libc::PTRACE_DETACH, thread, signal);
}

pub fn event_message(thread: Pid) -> Option<u64> {
    let mut message = 0_u64;
    // SAFETY: the request writes one word.
    unsafe { request(libc::PTRACE_GETEVENTMSG, thread, 0, (&raw mut message).cast()) }.ok().map(|()| message)
}

/// The code of the signal that the thread stopped for, and the word with its address or sender.
pub fn signal_info(thread: Pid) -> Option<(i32, u64)> {
    whole_signal_info(thread).map(|info| (info[1] as i32, info[2]))
}

pub fn set_signal_info(thread: Pid, mut info: [u64; 16]) {
    // SAFETY: the request reads a `siginfo_t` of 128 bytes.
    let _ = unsafe { request(libc::PTRACE_SETSIGINFO, thread, 0, info.as_mut_ptr().cast()) };
}

pub fn whole_signal_info(thread: Pid) -> Option<[u64; 16]> {
    let mut info = [0_u64; 16];
    // SAFETY: the request writes a `siginfo_t` of 128 bytes.
    unsafe { request(libc::PTRACE_GETSIGINFO, thread, 0, info.as_mut_ptr().cast()) }.ok()?;
    Some(info)
}

/// At most `length` bytes of one of the thread's sets of registers.
pub fn register_set(thread: Pid, kind: usize, length: usize) -> Vec<u8> {
    let mut bytes = vec![0_u8; length];
    let mut area = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: `area` describes `bytes`.
    let read = unsafe { request(libc::PTRACE_GETREGSET, thread, kind, (&raw mut area).cast()) };
    bytes.truncate(read.map_or(0, |()| area.iov_len));
    bytes
}

pub fn set_register_set(thread: Pid, kind: usize, bytes: &[u8]) -> io::Result<()> {
    let mut area = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: `area` describes `bytes`, which the request only reads.
    unsafe { request(libc::PTRACE_SETREGSET, thread, kind, (&raw mut area).cast()) }
}

pub fn vector_state(thread: Pid, length: usize) -> Vec<u8> {
    register_set(thread, arch::VECTORS, length)
}

/// The kernel takes only a whole area.
pub fn set_vector_state(thread: Pid, vectors: &[u8]) -> io::Result<()> {
    set_register_set(thread, arch::VECTORS, vectors)
}

/// Returns the mask that the thread had.
pub fn swap_signal_mask(thread: Pid, mut mask: u64) -> Option<u64> {
    const GET: c_uint = 0x420a;
    const SET: c_uint = 0x420b;
    let mut old = 0_u64;
    // SAFETY: each request takes a mask of the size that is given as its address.
    unsafe {
        request(GET, thread, 8, (&raw mut old).cast()).ok()?;
        request(SET, thread, 8, (&raw mut mask).cast()).ok()?;
    }
    Some(old)
}

/// Whether a breakpoint or a step has raised a SIGTRAP that the thread has not stopped for yet.
pub fn has_trap_pending(thread: Pid) -> bool {
    const MOST: usize = 32;
    let mut infos = [[0_i32; 32]; MOST];
    let range = libc::ptrace_peeksiginfo_args { off: 0, flags: 0, nr: MOST as i32 };
    // SAFETY: the request reads `range`, and writes at most `MOST` times 128 bytes.
    let count =
        unsafe { libc::ptrace(libc::PTRACE_PEEKSIGINFO, thread.0, &raw const range, infos.as_mut_ptr()) };
    infos
        .iter()
        .take(count.max(0) as usize)
        .any(|info| info[0] == libc::SIGTRAP && (info[2] > 0 || ends_stepped_call(info[2], info[4])))
}

pub fn state(thread: Pid) -> Option<ThreadState> {
    Some(ThreadState::from_user_regs(thread.0, user_regs(thread)?, vector_state(thread, VECTOR_STATE_BYTES)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// With the status that its parent gets.
    Gone(i32),
    /// About to receive this signal.
    Signal(i32),
    /// Stopped because we asked, or because it is a new thread.
    Interrupted,
    /// Stopped by job control.
    GroupStop,
    /// One of the `PTRACE_EVENT` constants.
    Event(i32),
}

/// The next change of `thread`, or of any tracee, if there is one now.
pub fn poll(thread: Option<Pid>) -> Option<(Pid, Status)> {
    let mut status = 0;
    // SAFETY: `status` is valid for the write.
    let changed = unsafe {
        libc::wait4(thread.map_or(-1, |it| it.0), &mut status, libc::__WALL | libc::WNOHANG, null_mut())
    };
    (changed > 0).then_some((Pid(changed), Status::of(status)))
}

/// A tracee that has stopped or ended, if there is one now. A stop is not collected: the kernel would
/// forget its signal, and not deliver it if we died.
pub fn peek() -> Option<(Pid, Status)> {
    peek_among(libc::__WALL)
}

/// The same for the calling thread's tracees alone: the process's ordinary children are left to others.
pub fn peek_own() -> Option<(Pid, Status)> {
    peek_among(libc::__WCLONE | libc::__WNOTHREAD)
}

fn peek_among(kinds: i32) -> Option<(Pid, Status)> {
    let options = libc::WSTOPPED | libc::WEXITED | libc::WNOWAIT | libc::WNOHANG | kinds;
    // SAFETY: zeros are a valid `siginfo_t`, and the call fills in the fields of SIGCHLD.
    let (thread, code, detail) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &mut info, options);
        (Pid(info.si_pid()), info.si_code, info.si_status())
    };
    match code {
        _ if thread.0 == 0 => None,
        libc::CLD_TRAPPED | libc::CLD_STOPPED => Some((thread, Status::of(detail << 8 | 0x7f))),
        _ => poll(Some(thread)),
    }
}

impl Status {
    fn of(wait_status: i32) -> Self {
        match (wait_status >> 16, libc::WSTOPSIG(wait_status)) {
            _ if !libc::WIFSTOPPED(wait_status) => Self::Gone(wait_status),
            (0, signal) => Self::Signal(signal),
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Self::GroupStop,
            (event, _) => Self::Event(event),
        }
    }
}
