//! What a program does before it starts, in a job that is debugged or traced.

use core::ffi::c_int;

use crate::channel::{Connection, Descriptor};
use crate::message::{Answer, Header, Topic};

/// Ends the name of such a job's agent, which reaches every node and outlives a cleared environment.
pub const AGENT_SUFFIX: &str = "-debug";
/// In `number` of a [`Topic::Debuggee`]. Otherwise that is the stream for which a terminal is offered.
pub const PRESENTED: c_int = 0;

/// Both ends of a new pseudo-terminal. Unlike a pipe, it raises no signal if its reader dies.
fn open_terminal() -> Option<(Descriptor, Descriptor)> {
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    let (mut path, mut number, unlocked) = (*b"/dev/pts/\0\0\0\0\0\0\0\0\0\0\0", 0_u32, 0);
    // SAFETY: the paths end with a NUL, and each request has a pointer to the `int` that it expects.
    unsafe {
        let open =
            |path: *const u8| Descriptor::new(libc::syscall(libc::SYS_openat, libc::AT_FDCWD, path, flags));
        let outer = open(c"/dev/ptmx".as_ptr().cast())?;
        (libc::ioctl(outer.raw(), libc::TIOCSPTLCK, &raw const unlocked) == 0).then_some(())?;
        (libc::ioctl(outer.raw(), libc::TIOCGPTN, &raw mut number) == 0).then_some(())?;
        for digit in path[9..].iter_mut().take(number.max(1).ilog10() as usize + 1).rev() {
            (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
        }
        Some((outer, open(path.as_ptr())?))
    }
}

fn ask(agent: &[u8], header: Header, number: c_int, descriptors: &[Option<&Descriptor>]) -> Option<()> {
    let (connection, header) =
        (Connection::open(agent)?, Header { topic: Topic::Debuggee as u32, number, ..header });
    (connection.send(&header, &[], descriptors) && connection.wait()? == Answer::Resume).then_some(())
}

fn hand_over(agent: &[u8], header: Header, stream: c_int) -> Option<()> {
    // SAFETY: no pointers; the call merely fails if the stream is not open.
    let original =
        Descriptor::new(unsafe { libc::syscall(libc::SYS_fcntl, stream, libc::F_DUPFD_CLOEXEC, 3) })?;
    let (outer, inner) = open_terminal()?;
    ask(agent, header, stream, &[Some(&outer), Some(&original)])?;
    // SAFETY: no pointers.
    unsafe { libc::syscall(libc::SYS_dup3, inner.raw(), stream, 0) };
    Some(())
}

pub fn is_debugged(agent: &[u8]) -> bool {
    agent.ends_with(AGENT_SUFFIX.as_bytes())
}

/// Waits while the agent takes this process under the debugger, if it wants to. If it wants the output
/// too, that goes to terminals of the agent's from now on, which also makes it come line by line.
pub fn present(agent: &[u8], header: Header) {
    if is_debugged(agent) && ask(agent, header, PRESENTED, &[]).is_some() {
        hand_over(agent, header, libc::STDOUT_FILENO);
        hand_over(agent, header, libc::STDERR_FILENO);
    }
}
