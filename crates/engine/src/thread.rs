//! One traced thread.

use std::cell::Cell;

use rankscope_control::{Pid, ptrace};
use rankscope_debug::Cause;
use rankscope_inspect::{Registers, ThreadState};

use crate::watch::Armed;

/// The general registers, as `user_regs_struct` has them.
#[derive(Clone, Copy, Default)]
pub struct Words(pub [u64; 27]);

pub const R10: usize = 7;
pub const R9: usize = 8;
pub const R8: usize = 9;
pub const RAX: usize = 10;
pub const RCX: usize = 11;
pub const RDX: usize = 12;
pub const RSI: usize = 13;
pub const RDI: usize = 14;
pub const SYSTEM_CALL: usize = 15;
pub const RIP: usize = 16;
pub const FLAGS: usize = 18;
pub const RSP: usize = 19;
pub const FS_BASE: usize = 21;

impl Words {
    pub fn pc(&self) -> u64 {
        self.0[RIP]
    }

    pub fn sp(&self) -> u64 {
        self.0[RSP]
    }

    pub fn with(mut self, index: usize, value: u64) -> Self {
        self.0[index] = value;
        self
    }

    /// Elsewhere the kernel must not go back to make an interrupted system call again.
    pub fn moved_to(self, pc: u64) -> Self {
        self.with(RIP, pc).with(SYSTEM_CALL, u64::MAX)
    }

    pub fn registers(&self) -> Registers {
        Registers::from_user_regs(&self.0)
    }

    pub fn will_restart_system_call(&self) -> bool {
        self.0[SYSTEM_CALL] as i64 >= 0 && (-516..=-512).contains(&(self.0[RAX] as i64))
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
    words: Cell<Words>,
    has_unwritten_words: Cell<bool>,
    pub gait: Gait,
    /// It was last let go for one instruction, and the kernel's flag for that is still set.
    pub is_flagged: bool,
    pub signal: Option<Pending>,
    /// A signal that we sent on the user's behalf.
    pub sent: Option<i32>,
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
}

impl Thread {
    pub fn new(tid: Pid, role: Role) -> Self {
        Self {
            tid,
            role,
            is_held: false,
            words: Cell::default(),
            has_unwritten_words: Cell::new(false),
            gait: Gait::Free,
            is_flagged: false,
            signal: None,
            sent: None,
            delivered: None,
            passed: None,
            owed: Vec::new(),
            is_parked: false,
            in_group_stop: false,
            queued: None,
            armed: Armed::default(),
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

    /// The signal for a request that lets the thread go.
    pub fn take_signal(&mut self) -> i32 {
        let Some(Pending { number, info }) = self.signal.take() else { return 0 };
        // A call or a detour may have replaced it with that of a trap of ours.
        if let Some(info) = info {
            ptrace::set_signal_info(self.tid, info);
        }
        self.delivered = Some((number, self.words().pc(), self.words().sp()));
        number
    }
}
