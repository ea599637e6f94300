//! How the agent has a thread hand over its own registers, where ptrace is forbidden.
//!
//! The agent queues a marked signal for the thread. The probe's handler connects to the socket that the
//! signal names, sends a [`Capture`], and waits until the agent closes the connection.

use bytemuck::{Pod, Zeroable};

use crate::layout::REGISTERS;

/// The probe stands in front of its handler in any case, and hardly any program uses it.
pub const SIGNAL: i32 = libc::SIGSYS;
/// Valgrind cannot take a SIGSYS while its program runs.
pub const SIGNAL_UNDER_VALGRIND: i32 = libc::SIGXCPU;
const MARK: i32 = i32::from_le_bytes(*b"rscp");

/// A `siginfo_t` as `sigqueue` fills it, with our mark in place of the error number.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Summons {
    signal: i32,
    mark: i32,
    code: i32,
    padding_and_sender: [i32; 3],
    /// Names the socket.
    pub meeting: u32,
    /// The thread as the agent numbers it.
    pub thread: i32,
    rest: [u64; 12],
}

impl Summons {
    pub fn new(meeting: u32, thread: i32) -> Self {
        Self { signal: SIGNAL, mark: MARK, code: libc::SI_QUEUE, meeting, thread, ..Self::zeroed() }
    }

    pub fn is_genuine(&self) -> bool {
        matches!(self.signal, SIGNAL | SIGNAL_UNDER_VALGRIND)
            && (self.mark, self.code) == (MARK, libc::SI_QUEUE)
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Capture {
    /// As in the summons.
    pub thread: i64,
    pub registers: [u64; REGISTERS],
    /// Where the kernel saved the vector registers, or 0.
    pub vector_state: u64,
    pub thread_pointer: u64,
}

pub fn socket_name(meeting: u32) -> [u8; 26] {
    let mut name = *b"rankscope-capture-00000000";
    for (index, digit) in name.iter_mut().rev().take(8).enumerate() {
        *digit = b"0123456789abcdef"[(meeting >> (4 * index) & 15) as usize];
    }
    name
}
