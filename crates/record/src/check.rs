//! What the probe tells for `--check mpi`: a ring of events, and the stacks that they name.
//!
//! An event is a [`Head`] and the structure that its kind names. The ring never overwrites what the
//! agent has yet to read: a probe that cannot go on ends its stream, so what was read is always whole.

use bytemuck::{Pod, Zeroable};

use crate::layout::{REGISTERS, Trace};

pub const RING_WORDS: usize = 1 << 17;
pub const SITES: usize = 4096;
/// The most members for which a collective's arrays of counts are told.
pub const MOST_PEERS: usize = 4096;
/// In [`Data::bytes`].
pub const UNKNOWN: u64 = u64::MAX;
/// An entry of a pattern has a count below this bit, and an index of `TYPES` from it on.
pub const PATTERN_SHIFT: u32 = 48;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Section {
    /// How many words have entered the ring.
    pub written: u64,
    /// How many of them the agent has read. The agent writes this, and `script`.
    pub consumed: u64,
    /// The probe has stopped checking, so the stream ends early.
    pub is_cut: u64,
    pub site_count: u64,
    pub script: ScriptLayout,
    pub ring: [u64; RING_WORDS],
    /// Site N is at N - 1. Site 0 is unknown.
    pub sites: [Trace; SITES],
    /// Sites by their hash, each with that hash above its number.
    pub site_index: [u64; 2 * SITES],
}

/// The offsets that lead from a Python thread's state to the instructions that it is running.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct ScriptLayout {
    /// How many of `to_frame` are in use; 0 while the layout is unknown.
    pub hops: u64,
    pub to_frame: [u64; 2],
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Head {
    /// One of the `kind` constants.
    pub kind: u16,
    /// An index of `FUNCTIONS`.
    pub function: u16,
    pub site: u16,
    /// How many words follow.
    pub length: u16,
}

pub mod kind {
    /// An `Object`, and two words for each of its runs.
    pub const OBJECT: u16 = 1;
    /// A pattern's id, and its entries.
    pub const PATTERN: u16 = 2;
    /// A `Transfer`.
    pub const SEND: u16 = 3;
    pub const RECEIVE: u16 = 4;
    /// A `Transfer` that gives the data of a receive which a matched probe has begun.
    pub const TAKE: u16 = 5;
    /// A `Collective`, and its lists of `Data`.
    pub const COLLECTIVE: u16 = 6;
    pub const DONE: u16 = 7;
    pub const FAULT: u16 = 8;
    pub const EXTENT: u16 = 9;
    /// A `Held`.
    pub const SCRIPT_SITE: u16 = 10;
    /// The id of an object whose messages can no longer be paired.
    pub const LOST_TRACK: u16 = 11;
    /// A second thread has called MPI.
    pub const THREADED: u16 = 12;
    /// The rank has chosen what to receive by what had arrived.
    pub const OPPORTUNIST: u16 = 13;
    pub const FINALIZED: u16 = 14;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Object {
    pub id: u64,
    /// How many runs its group has, and its remote group.
    pub runs: [u32; 2],
    pub name: [u8; 64],
}

/// A count and a datatype.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Data {
    pub bytes: u64,
    /// The basic types that repeat in it: an index of `TYPES` plus one, a pattern's id, or 0 if unknown.
    pub pattern: u64,
    pub count: u32,
    pub is_derived: u32,
}

impl Data {
    pub const UNKNOWN: Self = Self { bytes: UNKNOWN, pattern: 0, count: 0, is_derived: 0 };
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Transfer {
    /// A rank numbers its sends, receives and collectives as it begins them, from 1.
    pub operation: u64,
    pub object: u64,
    /// Either may be [`ANY`].
    pub peer: i32,
    pub tag: i32,
    pub thread: u64,
    pub data: Data,
}

pub const ANY: i32 = -1;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Collective {
    pub operation: u64,
    pub object: u64,
    /// Which it is on its object, from 1.
    pub number: u64,
    /// Negative where it has none.
    pub root: i32,
    /// An index of [`REDUCTIONS`] plus one, [`USER_DEFINED`], or 0 where it has none.
    pub reduction: u32,
    /// Of a user-defined reduction, or 0: where its function and the call lie in their pages, which is
    /// the same in every process of one program. Each is added to a page's size.
    pub function_mark: u32,
    pub call_mark: u32,
    /// The lengths of the two lists. A list of one holds for every peer.
    pub sent: u32,
    pub received: u32,
}

/// In the order of MPICH's handles.
pub const REDUCTIONS: [(&str, &core::ffi::CStr); 14] = [
    ("MPI_MAX", c"ompi_mpi_op_max"),
    ("MPI_MIN", c"ompi_mpi_op_min"),
    ("MPI_SUM", c"ompi_mpi_op_sum"),
    ("MPI_PROD", c"ompi_mpi_op_prod"),
    ("MPI_LAND", c"ompi_mpi_op_land"),
    ("MPI_BAND", c"ompi_mpi_op_band"),
    ("MPI_LOR", c"ompi_mpi_op_lor"),
    ("MPI_BOR", c"ompi_mpi_op_bor"),
    ("MPI_LXOR", c"ompi_mpi_op_lxor"),
    ("MPI_BXOR", c"ompi_mpi_op_bxor"),
    ("MPI_MINLOC", c"ompi_mpi_op_minloc"),
    ("MPI_MAXLOC", c"ompi_mpi_op_maxloc"),
    ("MPI_REPLACE", c"ompi_mpi_op_replace"),
    ("MPI_NO_OP", c"ompi_mpi_op_no_op"),
];
pub const USER_DEFINED: u32 = 100;

/// The program has learnt of an operation's end, or has given it up.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Done {
    pub operation: u64,
    /// From the status of a receive with a wildcard; negative where they are unknown.
    pub source: i32,
    pub tag: i32,
    /// One of the `outcome` constants.
    pub outcome: u64,
}

pub mod outcome {
    /// The rank would not have gone on without it.
    pub const AWAITED: u64 = 1;
    /// The rank might have done something else while it was unfinished.
    pub const NOTICED: u64 = 2;
    /// The rank will not wait for it, as far as we can tell.
    pub const RELEASED: u64 = 3;
    pub const CANCELLED: u64 = 4;
    /// Nobody knows whether it has taken place.
    pub const FAILED: u64 = 5;
}

/// What one rank can see by itself.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Fault {
    /// One of the `fault` constants.
    pub what: u16,
    /// The other side, as `what` says.
    pub function: u16,
    pub site: u16,
    /// Where the buffer was allocated.
    pub allocated: u16,
    pub numbers: [i64; 3],
}

/// Unless one says otherwise, the event's head is the call whose buffer or request it is.
pub mod fault {
    /// Other: the call that noticed. Numbers: the first byte that may differ, the end of those, the size.
    pub const CHANGED: u16 = 1;
    /// Other: the `free`. Number: whether MPI writes the buffer.
    pub const FREED: u16 = 2;
    /// Other: the call that noticed. Numbers: as above, and whether the buffer's whole frame is gone.
    pub const RETURNED: u16 = 3;
    /// Other: the earlier call. Numbers: whether this call writes, and whether that one does.
    pub const OVERLAP: u16 = 4;
    /// Number: whether both parts are of the receive buffer.
    pub const ALIASED: u16 = 5;
    /// Numbers: whether MPI writes the buffer, the bytes that it needs, and those that there are.
    pub const OVERRUN: u16 = 6;
    /// Numbers: one of the `argument` constants, its value, and the limit of those that are valid.
    pub const ARGUMENT: u16 = 7;
    /// Number: the error's class.
    pub const ERROR: u16 = 8;
    /// Other: `MPI_Finalize`. Number: whether it may have been another request with the same handle.
    pub const LOST_REQUEST: u16 = 9;
    /// Other: the call that initialised MPI, or that of another thread. Number: the level.
    pub const THREAD_LEVEL: u16 = 10;
    /// Other: the call that made the request.
    pub const RESTARTED: u16 = 11;
    /// Of a receive. Other: the call that noticed. Number: a byte that the program has written.
    pub const WRITTEN: u16 = 12;
}

pub mod argument {
    pub const COUNT: i64 = 1;
    pub const DESTINATION: i64 = 2;
    pub const SOURCE: i64 = 3;
    pub const ROOT: i64 = 4;
    pub const TAG: i64 = 5;
    pub const NULL_BUFFER: i64 = 6;
    pub const NULL_DATATYPE: i64 = 7;
    pub const NULL_COMMUNICATOR: i64 = 8;
    pub const NULL_REDUCTION: i64 = 9;
    pub const IN_PLACE: i64 = 10;
    pub const NULL_REQUEST: i64 = 11;
}

/// A buffer outside the heap, whose size only the binary can tell.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Extent {
    pub start: u64,
    /// Where its first element ends, if that may span several variables. Else `start`.
    pub first_end: u64,
    pub end: u64,
    pub is_written: u32,
    /// MPI keeps it when the call has returned.
    pub is_kept: u32,
    /// Zeros unless it is on the stack.
    pub frame: StackFrame,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct StackFrame {
    pub address: u64,
    pub sp: u64,
    pub fp: u64,
    /// The caller's stack pointer.
    pub top: u64,
}

/// A thread that waits for the agent to read its script's frames.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Held {
    pub tid: u64,
    pub thread_pointer: u64,
    pub registers: [u64; REGISTERS],
}

/// How a collective moves data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Broadcast,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    Reduce,
    AllReduce,
    ExclusiveScan,
    ReduceScatter,
    Other,
}

impl Family {
    pub fn of(function: &str) -> Self {
        match function.get(4..).unwrap_or("") {
            "Bcast" | "Ibcast" => Self::Broadcast,
            "Gather" | "Igather" | "Gatherv" | "Igatherv" => Self::Gather,
            "Scatter" | "Iscatter" | "Scatterv" | "Iscatterv" => Self::Scatter,
            "Allgather" | "Iallgather" | "Allgatherv" | "Iallgatherv" => Self::AllGather,
            "Alltoall" | "Ialltoall" | "Alltoallv" | "Ialltoallv" | "Alltoallw" | "Ialltoallw" => {
                Self::AllToAll
            }
            "Reduce" | "Ireduce" => Self::Reduce,
            "Allreduce" | "Iallreduce" | "Scan" | "Iscan" => Self::AllReduce,
            "Exscan" | "Iexscan" => Self::ExclusiveScan,
            "Reduce_scatter" | "Ireduce_scatter" | "Reduce_scatter_block" | "Ireduce_scatter_block" => {
                Self::ReduceScatter
            }
            _ => Self::Other,
        }
    }

    /// Its members all give the same count and datatype, which is their list of what is sent.
    pub fn is_reduction(self) -> bool {
        matches!(self, Self::Reduce | Self::AllReduce | Self::ExclusiveScan | Self::ReduceScatter)
    }
}
