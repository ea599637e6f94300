//! The sending end of a message. Every step has a deadline: a dead or frozen agent holds nobody.

use core::mem::{size_of, size_of_val, zeroed};
use core::ptr::{null_mut, write_unaligned};

use libc::c_int;

use crate::message::{Answer, Header};
use crate::now_ns;

const CONNECT_DEADLINE: libc::timeval = libc::timeval { tv_sec: 0, tv_usec: 200_000 };
const FIRST_ANSWER_NS: u64 = 3_000_000_000;
/// Reading debug info from a busy shared file system can take this long.
const WORK_NS: u64 = 60_000_000_000;

/// A descriptor that is closed on drop, by a system call that is no cancellation point.
pub struct Descriptor(c_int);

impl Descriptor {
    /// Takes the result of a system call that makes a descriptor.
    pub fn new(result: libc::c_long) -> Option<Self> {
        (result >= 0).then(|| Self(result as c_int))
    }

    pub fn open(path: &core::ffi::CStr) -> Option<Self> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK;
        // SAFETY: `path` ends with a NUL.
        Self::new(unsafe { libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) })
    }

    /// A pidfd of this process, on Linux 5.3 and later.
    pub fn of_this_process() -> Option<Self> {
        // SAFETY: neither call takes a pointer.
        Self::new(unsafe { libc::syscall(libc::SYS_pidfd_open, libc::syscall(libc::SYS_getpid), 0) })
    }

    pub fn raw(&self) -> c_int {
        self.0
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: we own the descriptor.
        unsafe { libc::syscall(libc::SYS_close, self.0) };
    }
}

pub struct Connection {
    socket: Descriptor,
    agent: libc::pid_t,
}

impl Connection {
    /// Connects to the abstract socket `name`, if a process of our own user listens there.
    pub fn open(name: &[u8]) -> Option<Self> {
        let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC;
        // SAFETY: zeros are valid for both structures, and each pointer comes with its own length.
        unsafe {
            let socket = Descriptor::new(libc::socket(libc::AF_UNIX, kind, 0).into())?;
            let deadline = CONNECT_DEADLINE;
            let length = size_of_val(&deadline) as u32;
            libc::setsockopt(
                socket.0,
                libc::SOL_SOCKET,
                libc::SO_SNDTIMEO,
                (&raw const deadline).cast(),
                length,
            );
            let mut address: libc::sockaddr_un = zeroed();
            address.sun_family = libc::AF_UNIX as _;
            address.sun_path.get_mut(1..=name.len())?.copy_from_slice(bytemuck::cast_slice(name));
            let length = size_of::<libc::sa_family_t>() + 1 + name.len();
            if libc::syscall(libc::SYS_connect, socket.0, &raw const address, length) != 0 {
                return None;
            }
            let mut peer: libc::ucred = zeroed();
            let mut length = size_of_val(&peer) as u32;
            let known = libc::getsockopt(
                socket.0,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut length,
            );
            (known == 0 && peer.uid == libc::geteuid()).then_some(Self { socket, agent: peer.pid })
        }
    }

    /// Names the agent as a tracer, which Yama's `ptrace_scope` of 1 demands.
    pub fn allow_tracing(&self) {
        // SAFETY: the call takes no pointer, and merely fails where there is no Yama.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, self.agent as libc::c_ulong, 0, 0, 0) };
    }

    /// Sends up to three texts, each ended by a NUL, and up to four descriptors.
    pub fn send(&self, header: &Header, texts: &[&[u8]], descriptors: &[Option<&Descriptor>]) -> bool {
        let part = |bytes: &[u8]| libc::iovec { iov_base: bytes.as_ptr() as *mut _, iov_len: bytes.len() };
        let mut parts = [part(b"\0"); 7];
        parts[0] = part(bytemuck::bytes_of(header));
        for (slot, text) in parts[1..].iter_mut().step_by(2).zip(texts) {
            *slot = part(&text[..text.len().min(crate::message::TEXT_LIMIT / 4)]);
        }
        let mut control = [0_u64; 4];
        let descriptors = descriptors.iter().map_while(|each| *each).take(4);
        let bytes = (descriptors.clone().count() * size_of::<c_int>()) as u32;
        // SAFETY: `control` is aligned for a `cmsghdr` and has room for one with four descriptors;
        // everything that `message` points to outlives the call.
        unsafe {
            let mut message: libc::msghdr = zeroed();
            message.msg_iov = parts.as_mut_ptr();
            message.msg_iovlen = parts.len();
            if bytes > 0 {
                message.msg_control = control.as_mut_ptr().cast();
                message.msg_controllen = libc::CMSG_SPACE(bytes) as usize;
                let rights = libc::CMSG_FIRSTHDR(&message);
                (*rights).cmsg_level = libc::SOL_SOCKET;
                (*rights).cmsg_type = libc::SCM_RIGHTS;
                (*rights).cmsg_len = libc::CMSG_LEN(bytes) as usize;
                for (index, descriptor) in descriptors.enumerate() {
                    write_unaligned(libc::CMSG_DATA(rights).cast::<c_int>().add(index), descriptor.0);
                }
            }
            libc::syscall(libc::SYS_sendmsg, self.socket.0, &raw const message, libc::MSG_NOSIGNAL) >= 0
        }
    }

    pub fn send_bytes(&self, bytes: &[u8]) -> bool {
        let (start, length) = (bytes.as_ptr(), bytes.len());
        // SAFETY: the pointer comes with its length, and there is no address.
        unsafe {
            libc::syscall(libc::SYS_sendto, self.socket.0, start, length, libc::MSG_NOSIGNAL, 0_u64, 0) >= 0
        }
    }

    /// Waits until the agent answers, lets go, dies or runs out of time.
    pub fn wait(self) -> Option<Answer> {
        let mut deadline = now_ns() + FIRST_ANSWER_NS;
        loop {
            let left = deadline.checked_sub(now_ns())?;
            let mut timeout =
                libc::timespec { tv_sec: (left / 1_000_000_000) as _, tv_nsec: (left % 1_000_000_000) as _ };
            let mut wanted = libc::pollfd { fd: self.socket.0, events: libc::POLLIN, revents: 0 };
            let mut byte = 0_u8;
            // SAFETY: each pointer is to a local of the size that the call expects.
            let received = unsafe {
                if libc::syscall(libc::SYS_ppoll, &raw mut wanted, 1, &raw mut timeout, null_mut::<u8>(), 0)
                    <= 0
                {
                    continue;
                }
                libc::syscall(libc::SYS_read, self.socket.0, &raw mut byte, 1)
            };
            if received != 1 {
                return None;
            }
            if byte != Answer::Wait as u8 {
                return [Answer::Die, Answer::Resume, Answer::ResumeAlways, Answer::Hung, Answer::Found]
                    .into_iter()
                    .find(|a| *a as u8 == byte);
            }
            deadline = now_ns() + WORK_NS;
        }
    }
}
