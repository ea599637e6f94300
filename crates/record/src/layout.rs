//! The record: memory that a process shares with the agent, so that it outlives a SIGKILL.
//!
//! Only the probe writes it. The program can scribble on it, so the agent trusts no count in it.
//! It starts as zeros, and only the pages that get written cost memory.

use bytemuck::{Pod, Zeroable};

pub const TRACE_DEPTH: usize = 40;
pub const MODULES: usize = 96;
pub const SITES: usize = 2048;
pub const BUCKETS: usize = 2048;
pub const BUCKET_SLOTS: usize = 8;
pub const THROWS: usize = 4;
pub const WORDS: usize = 2048;
/// The general registers in a signal's context, whose order [`Event::registers`] keeps.
pub const REGISTERS: usize = crate::arch::REGISTERS;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Record {
    pub head: Head,
    pub modules: [Module; MODULES],
    pub sites: [Site; SITES],
    /// Sampled heap blocks that are still allocated, hashed by address.
    pub blocks: [[Block; BUCKET_SLOTS]; BUCKETS],
    pub mpi: crate::mpi::Section,
    pub check: crate::check::Section,
    pub heap: crate::heap::Section,
    /// The addresses of `SANITIZER_FUNCTIONS` in a program that has them and does not export them.
    pub static_sanitizer: [u64; crate::checkers::SANITIZER_FUNCTIONS.len()],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Head {
    pub module_count: u32,
    pub site_count: u32,
    pub mpi: Mpi,
    /// When each signal last reached a handler of the program's.
    pub handled_at_ns: [u64; 32],
    pub end: Event,
    /// The last fault that went to a handler of the program's.
    pub fault: Event,
    /// One of the `handler` constants, for `fault`.
    pub handler: u64,
    pub failed_allocation: FailedAllocation,
    pub heap: HeapUse,
    /// The last exception of each thread, by its id modulo the length.
    pub throws: [Throw; THROWS],
    pub errors: Tail,
    pub output: Tail,
}

/// The end of what went to standard error or output.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Tail {
    /// How many bytes have passed through the ring.
    pub written: u64,
    pub ring: [u8; WORDS],
}

/// Estimates of what is allocated, from the samples.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct HeapUse {
    pub live_bytes: u64,
    pub peak_bytes: u64,
    pub peak_ns: u64,
    /// The total when [`Site::peak_bytes`] were last noted.
    pub noted_bytes: u64,
}

pub mod handler {
    pub const RUNNING: u64 = 1;
    pub const RETURNED: u64 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Mpi {
    /// One of the `phase` constants, or 0 before `MPI_Init`.
    pub phase: u32,
    /// One of the `abi` constants, or 0 for an MPI that we do not know.
    pub abi: u32,
    pub rank: u32,
    /// 0 while unknown.
    pub size: u32,
    pub library: [u8; 256],
}

pub mod phase {
    pub const STARTING: u32 = 1;
    pub const RUNNING: u32 = 2;
    pub const FINALIZED: u32 = 3;
}

pub mod abi {
    pub const OPEN_MPI: u32 = 1;
    pub const MPICH: u32 = 2;
}

/// Something that happened to one thread.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Event {
    /// One of the `event` constants, or 0 if nothing has happened.
    pub kind: u32,
    pub tid: i32,
    pub time_ns: u64,
    /// The signal, the exit status or the abort code.
    pub number: i32,
    pub si_code: i32,
    /// `si_addr` of a fault, and `si_pid` of a signal that was sent.
    pub address_or_sender: u64,
    /// For a signal, all registers. Otherwise only those that a call preserves.
    pub registers: [u64; REGISTERS],
    /// Where the kernel saved the vector registers, or 0.
    pub vector_state: u64,
    pub thread_pointer: u64,
    pub trace: Trace,
}

pub mod event {
    pub const SIGNAL: u32 = 1;
    pub const EXIT: u32 = 2;
    pub const MPI_ABORT: u32 = 3;
}

/// The address at which a thread was, and then its return addresses. Unused entries are 0.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Trace {
    pub depth: u64,
    pub addresses: [u64; TRACE_DEPTH],
}

impl Trace {
    pub fn addresses(&self) -> &[u64] {
        &self.addresses[..(self.depth as usize).min(TRACE_DEPTH)]
    }
}

/// A binary that some trace passes through, so that traces can be read after the process is gone.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Module {
    pub start: u64,
    pub end: u64,
    pub bias: u64,
    pub build_id_length: u64,
    pub build_id: [u8; 32],
    /// Empty for the executable.
    pub path: [u8; 448],
}

/// A stack that allocates.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Site {
    /// An estimate of what it has allocated and not freed.
    pub live_bytes: u64,
    /// The same at the process's peak.
    pub peak_bytes: u64,
    pub trace: Trace,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Block {
    /// 0 in a free slot.
    pub address: u64,
    pub size: u64,
    /// How many allocated bytes this sample stands for.
    pub weight: u64,
    pub site: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FailedAllocation {
    pub bytes: u64,
    pub time_ns: u64,
    pub trace: Trace,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Throw {
    pub tid: u64,
    /// The address of the mangled name of its type.
    pub type_name: u64,
    pub trace: Trace,
}
