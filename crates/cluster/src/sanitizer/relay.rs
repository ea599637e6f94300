//! The line between the stand-in and the keeper, and the signals that each of them gets.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use libc::c_int;

/// How often each side looks up from the line.
pub const PAUSE: Duration = Duration::from_millis(20);

/// Each message is one number.
pub struct Line(UnixStream);

pub enum Heard {
    Number(i32),
    Nothing,
    Closed,
}

impl Line {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_read_timeout(Some(PAUSE)).map(|()| Self(stream))
    }

    /// If the other side is gone, that is heard next.
    pub fn say(&self, number: i32) {
        let _ = (&self.0).write_all(&number.to_ne_bytes());
    }

    pub fn listen(&self) -> Heard {
        let mut bytes = [0; 4];
        match (&self.0).read(&mut bytes) {
            Ok(4) => Heard::Number(i32::from_ne_bytes(bytes)),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                Heard::Nothing
            }
            _ => Heard::Closed,
        }
    }
}

static CAUGHT: AtomicU64 = AtomicU64::new(0);

fn bit(signal: c_int) -> u64 {
    1 << (signal.wrapping_sub(1) & 63)
}

extern "C" fn note(signal: c_int) {
    CAUGHT.fetch_or(bit(signal), Relaxed);
}

/// Those that people, launchers and schedulers send.
pub fn signals() -> impl Iterator<Item = c_int> {
    use libc::*;
    [SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGALRM, SIGURG, SIGPWR]
        .into_iter()
        .chain(SIGRTMIN()..=SIGRTMAX())
}

/// With handlers, because the tool adds threads of its own, and because `exec` undoes them.
pub fn catch_signals() {
    for signal in signals().chain([libc::SIGPIPE]) {
        // SAFETY: the handler only sets a bit.
        unsafe {
            if libc::signal(signal, note as extern "C" fn(c_int) as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
    }
}

/// Whether the signal has come since this was last asked.
pub fn take(signal: c_int) -> bool {
    CAUGHT.fetch_and(!bit(signal), Relaxed) & bit(signal) != 0
}

/// Ends this process as the wait status says, by system calls, which the probe does not see.
pub fn end_as(status: i32) -> ! {
    // SAFETY: zeros are the default action and a limit of nothing; the pointers are to locals.
    unsafe {
        if libc::WIFSIGNALED(status) {
            let (signal, action, only) = (libc::WTERMSIG(status), [0_u64; 4], bit(libc::WTERMSIG(status)));
            libc::setrlimit(libc::RLIMIT_CORE, &std::mem::zeroed());
            libc::syscall(libc::SYS_rt_sigaction, signal, action.as_ptr(), 0, 8);
            libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_UNBLOCK, &raw const only, 0, 8);
            libc::syscall(libc::SYS_kill, libc::getpid(), signal);
            libc::_exit(128 + signal)
        }
        libc::_exit(libc::WEXITSTATUS(status))
    }
}
