//! Stops the threads of partners without ptrace: a signal has each one hand over its registers and wait.
//!
//! A handler ends a sleep and cuts a transfer short, so a thread that lies still in a system call gets no
//! signal where `/proc` tells where it is.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytemuck::Zeroable;
use rankscope_inspect::registers::{VECTOR_STATE_BYTES, vectors_from_signal_frame};
use rankscope_inspect::{Memory, Registers, ThreadState};
use rankscope_record::capture::{self, Capture, Summons};
use rankscope_record::message::Answer;

use crate::Pid;
use crate::partner::Partner;
use crate::procfs::{LiveMemory, SystemCall};
use crate::stop::AttachError;

/// A thread that has not run for so long is taken to lie still.
const STILLNESS: Duration = Duration::from_millis(5);
/// For a thread that blocks the signal. One that is still leaving our last handler needs a turn on a core.
const UNBLOCKING: Duration = Duration::from_millis(20);
const PAUSE: Duration = Duration::from_micros(500);
const ALL_BLOCKABLE: u64 = !(1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1));

pub(crate) enum Presence {
    /// It waits in the probe until the connection is closed.
    Waiting {
        capture: Box<Capture>,
        _connection: UnixStream,
    },
    Asleep,
}

fn thread_pointer_of(thread: Pid) -> Option<u64> {
    let (mut list, mut length, mut first_word) = (0_u64, 0_usize, [0; 8]);
    // SAFETY: the call writes one word to each.
    unsafe { libc::syscall(libc::SYS_get_robust_list, thread.0, &raw mut list, &raw mut length) };
    let pointer = rankscope_inspect::abi::thread_pointer_by_robust_list(list)?;
    LiveMemory(thread).read(pointer, &mut first_word);
    Some(pointer).filter(|&it| it == u64::from_le_bytes(first_word))
}

impl Presence {
    pub(crate) fn state(&self, thread: Pid) -> Result<ThreadState, AttachError> {
        let mut state = ThreadState { tid: thread.0, ..ThreadState::default() };
        match self {
            Self::Waiting { capture, .. } => {
                state.registers = Registers::from_signal_context(&capture.registers);
                state.thread_pointer = Some(capture.thread_pointer);
                let mut saved = vec![0; VECTOR_STATE_BYTES];
                let length = LiveMemory(thread).read(capture.vector_state, &mut saved);
                saved.truncate(length);
                state.vector_state = vectors_from_signal_frame(saved);
            }
            Self::Asleep => {
                // It may have woken since, and is likely to be back soon.
                let mut looks =
                    (0..40).map(|_| thread.system_call().ok_or_else(|| std::thread::sleep(PAUSE)));
                state.registers = looks.find_map(Result::ok).ok_or(AttachError::Deaf("it woke"))?.registers();
                state.thread_pointer = thread_pointer_of(thread);
            }
        }
        Ok(state)
    }
}

/// The socket on which the threads of one stop answer. A thread that comes too late finds none.
struct Meeting {
    number: u32,
    listener: UnixListener,
    /// Connections whose message has not come yet, with their processes.
    silent: Vec<(Pid, UnixStream)>,
}

/// The process at the other end, if it is our own user's.
fn peer(connection: &UnixStream) -> Option<Pid> {
    let (mut peer, mut length) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as u32);
    let (socket, into) = (connection.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: the pointer comes with its length.
    let is_ours = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, into, &mut length) == 0
            && peer.uid == libc::geteuid()
    };
    is_ours.then_some(Pid(peer.pid))
}

impl Meeting {
    fn open() -> Option<Self> {
        use std::hash::{BuildHasher, RandomState};
        let number = RandomState::new().hash_one(std::process::id()) as u32;
        let name = capture::socket_name(number);
        let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
        // SAFETY: the descriptor is new, zeros are a valid address, and the name fits within its length.
        unsafe {
            let socket = Some(libc::socket(libc::AF_UNIX, kind, 0)).filter(|&it| it >= 0)?;
            let (listener, mut address) =
                (UnixListener::from_raw_fd(socket), std::mem::zeroed::<libc::sockaddr_un>());
            address.sun_family = libc::AF_UNIX as _;
            address.sun_path[1..=name.len()].copy_from_slice(bytemuck::cast_slice(&name));
            let length = size_of::<libc::sa_family_t>() + 1 + name.len();
            (libc::bind(socket, (&raw const address).cast(), length as u32) == 0
                && libc::listen(socket, 4096) == 0)
                .then_some(Self { number, listener, silent: Vec::new() })
        }
    }

    /// The answers that have come, by process and thread.
    fn answers(&mut self) -> HashMap<(Pid, Pid), Presence> {
        for connection in self.listener.incoming().take(4096).map_while(Result::ok) {
            let process = peer(&connection).filter(|_| connection.set_nonblocking(true).is_ok());
            self.silent.extend(process.map(|process| (process, connection)));
        }
        let mut answers = HashMap::new();
        for (process, mut connection) in std::mem::take(&mut self.silent) {
            let mut capture = Box::new(Capture::zeroed());
            match connection.read(bytemuck::bytes_of_mut(&mut *capture)) {
                Ok(length) if length == size_of::<Capture>() => {
                    let _ = connection.write(&[Answer::Wait as u8]);
                    let thread = Pid(capture.thread as i32);
                    answers.insert((process, thread), Presence::Waiting { capture, _connection: connection });
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.silent.push((process, connection))
                }
                _ => {}
            }
        }
        answers
    }
}

/// Whether the call goes on exactly as it was after a handler: a wait for a lock that has no timeout.
pub(crate) fn is_untimed_wait(call: &SystemCall) -> bool {
    call.number == libc::SYS_futex && call.arguments[3] == 0
}

struct Pursuit {
    thread: Pid,
    partner: Rc<Partner>,
    turns: Option<u64>,
    is_summoned: bool,
}

impl Pursuit {
    /// Why the signal must not be sent now, and whether that may pass when the thread gets a core.
    fn obstacle(&self) -> Option<(&'static str, bool)> {
        let status = self.thread.fields("status");
        let (state, has_signal) = (status.state(), |name| status.has_signal(name, capture::SIGNAL));
        // The kernel unblocks what a thread waits for, and would hand it our signal.
        let takes_signals = || self.thread.read("wchan").is_some_and(|it| it.contains("sigtimedwait"));
        let is_all_blocked = status.signals("SigBlk") == Some(ALL_BLOCKABLE);
        match state {
            Some('T' | 't') => Some(("it is stopped", false)),
            // Only our own code and the C library's block every last signal, and not for long.
            _ if has_signal("SigBlk") => Some(("it blocks SIGSYS", is_all_blocked && state == Some('R'))),
            _ if !has_signal("SigCgt") => Some(("it ignores SIGSYS", false)),
            Some('S') if takes_signals() => Some(("it waits for signals", false)),
            _ if !self.partner.can_answer() => Some(("it is starting another program", false)),
            _ => None,
        }
    }

    fn summon(&mut self, signal: i32, meeting: u32) {
        let (process, summons) = (self.partner.process, Summons::new(meeting, self.thread.0));
        // SAFETY: a summons is a whole `siginfo_t`.
        let result = unsafe {
            libc::syscall(libc::SYS_rt_tgsigqueueinfo, process.0, self.thread.0, signal, &raw const summons)
        };
        self.is_summoned = result == 0;
    }

    /// `None` while it is too early to say.
    fn advance(&mut self, meeting: u32, waited: Duration) -> Option<Result<Presence, AttachError>> {
        if matches!(self.thread.fields("status").state(), None | Some('Z' | 'X')) {
            return Some(Err(AttachError::Gone));
        }
        if self.is_summoned {
            return None;
        }
        // What the kernel shows of the thread is Valgrind's. A runtime's own threads would never answer.
        if self.thread.is_valgrind() {
            if self.thread != self.partner.process || !self.partner.can_answer() {
                return Some(Err(AttachError::Deaf("it runs under Valgrind")));
            }
            self.summon(capture::SIGNAL_UNDER_VALGRIND, meeting);
            return None;
        }
        let call = self.thread.system_call();
        if let Some(call) = call.filter(|call| !is_untimed_wait(call)) {
            let is_delicate = call.may_be_cut_short()
                || call.number == libc::SYS_rt_sigtimedwait
                || !crate::arch::PROBE_REPEATS_WAITS;
            if waited < STILLNESS {
                return None;
            } else if is_delicate || self.thread.turns() == self.turns {
                return Some(Ok(Presence::Asleep));
            }
        }
        match self.obstacle() {
            None => self.summon(capture::SIGNAL, meeting),
            Some(_) if call.is_some() => return Some(Ok(Presence::Asleep)),
            Some((why, false)) if waited > UNBLOCKING => return Some(Err(AttachError::Deaf(why))),
            Some(_) => {}
        }
        None
    }
}

/// Every thread is in the result.
pub(crate) fn summon(
    threads: Vec<(Pid, Rc<Partner>)>,
    patience: Duration,
) -> HashMap<Pid, Result<Presence, AttachError>> {
    let pursue =
        |(thread, partner): (Pid, _)| Pursuit { thread, partner, turns: thread.turns(), is_summoned: false };
    let mut waiting: Vec<Pursuit> = threads.into_iter().map(pursue).collect();
    let Some(mut meeting) = (!waiting.is_empty()).then(Meeting::open).flatten() else {
        return waiting.iter().map(|it| (it.thread, Err(AttachError::Forbidden))).collect();
    };
    let (started, mut results) = (Instant::now(), HashMap::new());
    loop {
        let (mut answers, waited) = (meeting.answers(), started.elapsed());
        waiting.retain_mut(|it| {
            let answer = answers.remove(&(it.partner.process, it.thread)).map(Ok);
            let is_late = waited > patience;
            let outcome = answer.or_else(|| match is_late {
                true => Some(Err(AttachError::TooSlow)),
                false => it.advance(meeting.number, waited),
            });
            outcome.map(|outcome| results.insert(it.thread, outcome)).is_none()
        });
        if waiting.is_empty() {
            return results;
        }
        std::thread::sleep(PAUSE * (1 + waiting.len() as u32 / 16));
    }
}
