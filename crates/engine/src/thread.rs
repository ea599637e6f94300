//! One traced thread.

use std::cell::Cell;

use rankscope_control::{Pid, ptrace};
use rankscope_debug::Cause;
use rankscope_inspect::registers::{ARGUMENTS, IN_USER_REGS, PC, SP, USER_WORDS, UserRegs};
use rankscope_inspect::{Registers, ThreadState};

use crate::watch::{Armed, Touch};

pub const PC_WORD: usize = IN_USER_REGS[PC as usize];
const SP_WORD: usize = IN_USER_REGS[SP as usize];

/// The general registers, as ptrace has them.
#[derive(Clone, Copy)]
pub struct Words(pub UserRegs);

impl Default for Words {
    fn default() -> Self {
        Self([0; USER_WORDS])
    }
}

impl Words {
    pub fn pc(&self) -> u64 {
        self.0[PC_WORD]
    }

    pub fn sp(&self) -> u64 {
        self.0[SP_WORD]
    }

    /// At the start of a function, or in a system call that makes a thread or a process.
    pub fn argument(&self, index: usize) -> u64 {
        self.0[IN_USER_REGS[usize::from(ARGUMENTS[index])]]
    }

    /// Of a system call.
    pub fn result(&self) -> u64 {
        self.0[IN_USER_REGS[0]]
    }

    pub fn with(mut self, index: usize, value: u64) -> Self {
        self.0[index] = value;
        self
    }

    pub fn registers(&self) -> Registers {
        Registers::from_user_regs(&self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Gait {
    #[default]
    Free,
    OneInstruction,
}

/// A signal that a thread has stopped for, and gets when it goes on.
#[derive(Clone, Copy)]
pub struct Pending {
    pub number: i32,
    pub info: Option<[u64; 16]>,
}

impl Pending {
    /// Whether the instruction at which the thread stands raises it again.
    fn recurs(&self) -> bool {
        matches!(self.number, libc::SIGSEGV | libc::SIGBUS | libc::SIGFPE | libc::SIGILL)
            && self.info.is_some_and(|info| info[1] as i32 > 0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A thread of the rank's, with its number.
    Own(u32),
    /// A child that shares the rank's memory, and so our traps, until its `exec`.
    Borrower,
    /// A child with memory of its own, which is let go at its first stop.
    Leaver,
}

pub struct Thread {
    pub tid: Pid,
    pub role: Role,
    /// Invariant: a held thread is in a signal's stop or an interrupt's, and never inside a detour.
    pub is_held: bool,
    /// From any other stop, the kernel ignores the signal with which a thread is let go.
    pub in_signal_stop: bool,
    words: Cell<Words>,
    has_unwritten_words: Cell<bool>,
    pub gait: Gait,
    /// It was last let go for one instruction, and the kernel's flag for that is still set.
    pub is_flagged: bool,
    pub signal: Option<Pending>,
    /// Signals that we have sent, and that are to pass without a word.
    sent: Vec<Pending>,
    /// The number, program counter and stack pointer of the last signal that was passed on.
    pub delivered: Option<(i32, u64, u64)>,
    /// The breakpoints at this address have had their hit, so the instruction there is next.
    pub passed: Option<u64>,
    /// The same, for places and stack pointers to which a signal's handler has yet to return.
    pub owed: Vec<(u64, u64)>,
    /// It waits at a breakpoint for another thread's step to end.
    pub is_parked: bool,
    pub in_group_stop: bool,
    /// A stop that came while the rank was stopping for another.
    pub queued: Option<Cause>,
    pub armed: Armed,
    pub touch: Option<Touch>,
}

impl Thread {
    pub fn new(tid: Pid, role: Role) -> Self {
        Self {
            tid,
            role,
            is_held: false,
            in_signal_stop: false,
            words: Cell::default(),
            has_unwritten_words: Cell::new(false),
            gait: Gait::Free,
            is_flagged: false,
            signal: None,
            sent: Vec::new(),
            delivered: None,
            passed: None,
            owed: Vec::new(),
            is_parked: false,
            in_group_stop: false,
            queued: None,
            armed: Armed::default(),
            touch: None,
        }
    }

    pub fn number(&self) -> Option<u32> {
        if let Role::Own(number) = self.role { Some(number) } else { None }
    }

    /// False if the thread has been killed, and so is about to end.
    pub fn read_words(&self) -> bool {
        ptrace::user_regs(self.tid).map(|words| self.words.set(Words(words))).is_some()
    }

    pub fn words(&self) -> Words {
        self.words.get()
    }

    pub fn set_words(&self, words: Words) {
        self.words.set(words);
        self.has_unwritten_words.set(false);
        ptrace::set_user_regs(self.tid, words.0);
    }

    /// Saves a system call where the thread is moved again at once. [`Self::flush`] must follow.
    pub fn assume_words(&self, words: Words) {
        self.words.set(words);
        self.has_unwritten_words.set(true);
    }

    pub fn flush(&self) {
        if self.has_unwritten_words.get() {
            self.set_words(self.words());
        }
    }

    pub fn general_state(&self) -> ThreadState {
        ThreadState::from_user_regs(self.tid.0, self.words().0, Vec::new())
    }

    pub fn state(&self) -> ThreadState {
        let vector_state = ptrace::vector_state(self.tid, rankscope_inspect::registers::VECTOR_STATE_BYTES);
        ThreadState { vector_state, ..self.general_state() }
    }

    /// A held thread gets the signal as soon as it goes on.
    pub fn send(&mut self, signal: Pending) {
        self.sent.push(signal);
        // SAFETY: no pointers. The id stays our tracee's until we have seen it end.
        unsafe { libc::syscall(libc::SYS_tkill, self.tid.0, signal.number) };
    }

    /// What we have sent under this number, if anything.
    pub fn take_sent(&mut self, number: i32) -> Option<Pending> {
        let index = self.sent.iter().position(|it| it.number == number)?;
        Some(self.sent.remove(index))
    }

    /// The signal for a request that lets the thread go.
    pub fn take_signal(&mut self) -> i32 {
        let Some(signal @ Pending { number, info }) = self.signal.take() else { return 0 };
        if !self.in_signal_stop {
            if !signal.recurs() {
                self.send(signal);
            }
            return 0;
        }
        // A call or a detour may have replaced it with that of a trap of ours.
        if let Some(info) = info {
            ptrace::set_signal_info(self.tid, info);
        }
        self.delivered = Some((number, self.words().pc(), self.words().sp()));
        number
    }
}
