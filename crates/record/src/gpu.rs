//! The journal: what the probe keeps of a process's GPU work, in memory shared with the agent.
//!
//! It is made when the process first calls the CUDA driver, so other processes pay nothing for it.
//! The agent writes [`Orders`] and the GPU writes the marks; the probe writes the rest.

use bytemuck::{Pod, Zeroable};

use crate::layout::Trace;

/// The driver queues about a thousand launches, so the one that faults is among these.
pub const STEPS: usize = 2048;
pub const CAPTURED_STEPS: usize = 1024;
pub const KERNELS: usize = 2048;
pub const BLOCKS: usize = 4096;
pub const CONTEXTS: usize = 16;
pub const COPIES: usize = 512;
pub const COPIED_BYTES: usize = 1 << 20;
pub const ARGUMENTS: usize = 32;
pub const ARGUMENT_BYTES: usize = 256;
pub const SCRIPT_DEPTH: usize = 16;
/// Streams share so many marks in each context.
pub const MARKS: usize = 64;

/// In `number` of a message about GPU work. The process waits after each.
pub mod news {
    /// Descriptor: the journal. `other` is the calling thread.
    pub const STARTED: i32 = 1;
    /// The code at [`Head::image`](super::Head::image) has been loaded. `Resume` means that it has debug
    /// info, `ResumeAlways` that it has none, and `Die` that it would spoil a dump with global memory.
    pub const LOADED: i32 = 2;
    /// There are steps to be logged.
    pub const STEPS: i32 = 3;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Journal {
    /// A page for each context, in which the GPU writes the number of each launch that has finished.
    pub marks: [[u32; 1024]; CONTEXTS],
    pub orders: Orders,
    pub head: Head,
    /// Step N is at N modulo the length.
    pub steps: [Step; STEPS],
    /// Launches that went into graphs, which may run long after they have left `steps`.
    pub captured: [Step; CAPTURED_STEPS],
    pub kernels: [Kernel; KERNELS],
    pub blocks: [Block; BLOCKS],
    /// Where each block was allocated and freed.
    pub block_sites: [[Site; 2]; BLOCKS],
    pub copies: [VariableCopy; COPIES],
    pub copied: [u8; COPIED_BYTES],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Orders {
    /// Bits of the `order` constants.
    pub wanted: u64,
    /// Where the driver is to write a dump, and to make the FIFO that asks for one.
    pub dump_file: [u8; 256],
    pub dump_pipe: [u8; 256],
    pub script: ScriptRecipe,
}

pub mod order {
    pub const FOLLOW: u64 = 1;
    pub const DUMP_ON_FAULT: u64 = 2;
    /// Mark finished launches, and allow a dump on demand.
    pub const WATCH_FOR_HANGS: u64 = 4;
    pub const LOG: u64 = 8;
}

/// How to find a thread's Python frames. The members from `thread_frame` on are offsets.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ScriptRecipe {
    /// The addresses of `PyGILState_GetThisThreadState` and `Py_IsInitialized`, or 0 without Python.
    pub this_thread: u64,
    pub is_initialized: u64,
    pub thread_frame: u64,
    /// Where `thread_frame` leads to a C frame: the place of the Python frame in that. Else [`ABSENT`].
    pub current_frame: u64,
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
    /// Or [`ABSENT`].
    pub owner: u64,
}

pub const ABSENT: u64 = u64::MAX;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Head {
    /// The number of the last step. They count from 1.
    pub steps: u64,
    pub captured: u64,
    /// Every step up to this one had finished when the host last waited for the whole device.
    pub waited_through: u64,
    /// Launches that no mark will tell of.
    pub unmarked: u64,
    /// What each mark will hold when its streams are idle.
    pub awaited: [[u32; MARKS]; CONTEXTS],
    pub driver_version: u32,
    /// One of the `dumps` constants.
    pub dumps: u32,
    /// The driver's patterns for the names of the dump and of the FIFO, whoever chose them.
    pub dump_file: [u8; 1024],
    pub dump_pipe: [u8; 1024],
    pub image: u64,
    /// Not 0 once a block in use has found no room in the table.
    pub lost_blocks: u64,
    pub copy_count: u32,
    /// Not 0 once a copy to a variable has found no room, so that the others may be out of date.
    pub lost_copies: u32,
    /// Not 0 once a context has ended without running the kernel that brings out late faults.
    pub unanswered: u64,
    /// The first error after which a context cannot be used.
    pub error: Failure,
    pub failed_allocation: Failure,
}

pub mod dumps {
    pub const OPTED_OUT: u32 = 0;
    pub const OURS: u32 = 1;
    /// The job's environment turns them on.
    pub const USERS: u32 = 2;
    pub const OFF_IN_ENVIRONMENT: u32 = 3;
    pub const OLD_DRIVER: u32 = 4;
    /// The driver had started before the probe.
    pub const TOO_LATE: u32 = 5;
    pub const NO_FOLDER: u32 = 6;
    pub const REFUSED: u32 = 7;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Failure {
    /// The driver's code, or 0 if nothing has failed.
    pub status: u32,
    pub device: u32,
    /// The number of the last step before it.
    pub after: u64,
    pub bytes: u64,
    pub site: Site,
}

/// Where the host made a call.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Site {
    pub trace: Trace,
    /// From the innermost outwards. The unused ones are zeros.
    pub script: [ScriptPlace; SCRIPT_DEPTH],
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct ScriptPlace {
    /// The address of a code object, with the frame's owner in the top byte.
    pub code: u64,
    pub instruction: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Step {
    pub number: u64,
    pub time_ns: u64,
    /// One of the `step` constants.
    pub kind: u32,
    /// The driver's code, or [`UNDER_WAY`].
    pub status: u32,
    pub device: u32,
    /// Of a launch: the index of its kernel. Of an allocation: one of the `memory` constants.
    pub which: u32,
    /// The [`name_hash`] of a launch's kernel, or 0.
    pub name_hash: u64,
    pub stream: u64,
    pub address: u64,
    pub source: u64,
    /// Of a launch: its dynamic shared memory.
    pub bytes: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub argument_bytes: u64,
    /// As the kernel gets them, with zeros for padding.
    pub arguments: [u8; ARGUMENT_BYTES],
    pub site: Site,
}

pub const UNDER_WAY: u32 = u32::MAX;

pub mod step {
    pub const LAUNCH: u32 = 1;
    /// A launch that only went into a graph.
    pub const CAPTURE: u32 = 2;
    pub const GRAPH: u32 = 3;
    pub const TO_DEVICE: u32 = 4;
    pub const TO_HOST: u32 = 5;
    pub const ON_DEVICE: u32 = 6;
    /// A copy whose direction follows from its addresses.
    pub const COPY: u32 = 7;
    pub const FILL: u32 = 8;
    pub const ALLOCATE: u32 = 9;
    pub const FREE: u32 = 10;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Kernel {
    /// 0 in a free slot.
    pub handle: u64,
    pub name_hash: u64,
    /// When the driver was asked for the rest, in unloadings of code; 0 for never.
    pub described_in: u32,
    pub local_bytes: u32,
    /// The offset and size of each. The unused ones are zeros.
    pub arguments: [[u16; 2]; ARGUMENTS],
    /// The start of its symbol.
    pub name: [u8; 1000],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Block {
    /// 0 in a free slot.
    pub address: u64,
    pub size: u64,
    /// The steps that allocated and freed it; 0 while it is in use.
    pub born: u64,
    pub died: u64,
    /// One of the `memory` constants.
    pub memory: u32,
    pub device: u32,
}

pub mod memory {
    pub const DEVICE: u32 = 1;
    pub const MANAGED: u32 = 2;
    /// The host's, which the device can reach.
    pub const PINNED: u32 = 3;
    pub const POOL: u32 = 4;
    pub const MAPPED: u32 = 5;
}

/// The last write by the host to some bytes of a `__constant__` or `__device__` variable.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct VariableCopy {
    pub address: u64,
    pub step: u64,
    pub size: u32,
    /// Where its bytes are in [`Journal::copied`].
    pub offset: u32,
    /// 0 if the bytes did not come from the host's memory.
    pub is_known: u64,
}

/// Tells kernels apart whose symbols are too long to keep. Never 0.
pub fn name_hash(symbol: &[u8]) -> u64 {
    symbol.iter().fold(0xcbf2_9ce4_8422_2325, |hash: u64, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    }) | 1
}

/// Whether the driver's code means that a kernel has failed.
pub fn is_kernel_failure(status: u32) -> bool {
    matches!(status, 700 | 702 | 710 | 714..=719 | 721)
}
