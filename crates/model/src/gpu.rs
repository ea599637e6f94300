//! What a GPU's dump shows.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, is_default};
use crate::rank::RankSet;

/// The size of a grid or block, or an index into one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Dim(pub [u32; 3]);

impl Dim {
    pub fn count(self) -> u64 {
        self.0.iter().fold(1, |count: u64, &size| count.saturating_mul(size.into()))
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "({x},{y},{z})")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// As the process numbered it, after `CUDA_VISIBLE_DEVICES`.
    pub index: u32,
    pub name: String,
    /// Such as `sm_90`.
    pub architecture: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    /// As the source has it.
    pub name: String,
    /// As the driver knows it.
    pub symbol: String,
    /// The launch is unknown where all of its warps had ended.
    pub grid_id: Option<u64>,
    pub grid: Option<Dim>,
    pub block: Option<Dim>,
    /// The bytes of its arguments.
    #[serde(skip)]
    pub parameters: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ThreadId {
    pub block: Dim,
    pub thread: Dim,
}

impl fmt::Display for ThreadId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "thread {} of block {}", self.thread, self.block)
    }
}

/// What stopped the kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// The instruction reads or writes memory.
    Access(Access),
    /// A call or jump led to an address that is in no module.
    BadCall {
        target: Option<u64>,
    },
    StackOverflow,
    /// `condition` is the assertion's text.
    Assertion {
        condition: Option<String>,
    },
    Trap,
    /// Inside the driver's `malloc`, `free` or `printf`. The name is empty if it is unknown.
    InDriver {
        function: String,
    },
    /// Another instruction was used against its rules; [`GpuFault::in_words`] says how.
    Instruction,
    /// Only the driver's code is known.
    #[default]
    Reported,
    /// Nothing failed: the dump was asked for while the kernel ran.
    Running,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub verb: Verb,
    pub space: Space,
    pub bytes: Option<u32>,
    pub flaw: Flaw,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    Read,
    Write,
    Atomic,
    /// The instruction could not be read.
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Space {
    /// Global memory, or whichever the address selects.
    #[default]
    Generic,
    Shared,
    Local,
    Constant,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flaw {
    /// The address leads to no memory that the kernel may use.
    #[default]
    Invalid,
    Null,
    Misaligned,
}

/// An address that a kernel holds, in a parameter or in a variable of the guilty line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pointer {
    /// As the source has it, or such as "argument 2".
    pub name: String,
    pub address: u64,
}

/// Which threads did it. A dump does not say: this is worked out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Guilt {
    /// So many threads did it, of which [`GpuFault::thread`] is the first.
    Proven { threads: u64 },
    /// [`GpuFault::thread`] stands out, for the reason given.
    Likely { why: String },
    /// It is one or more of the `threads` from `first` to `last` of one warp.
    InWarp { first: ThreadId, last: Dim, threads: u32, why: String },
    /// The warp had ended, or no thread is to blame.
    #[default]
    Unknown,
}

/// The threads that are at one place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crowd {
    pub kernel: String,
    pub frames: Vec<Frame>,
    pub threads: u64,
    pub warps: u64,
    pub blocks: u64,
    pub first: ThreadId,
    /// They wait for other threads, at a barrier or where the branches of a warp join.
    pub waiting: bool,
}

/// One line of the machine code around the guilty instruction.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Instruction {
    /// From the start of its function.
    pub offset: u64,
    pub text: String,
    #[serde(skip_serializing_if = "is_default")]
    pub guilty: bool,
}

/// An instruction's opcode, one of its modifiers, or an operand with its value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meaning {
    pub part: String,
    pub meaning: String,
}

/// The blocks of a launch that were on the device, and the lanes of one of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Occupancy {
    /// Blocks by their number, in which x runs fastest. They are written as ranks are.
    pub resident: RankSet,
    pub failed: RankSet,
    pub block: Dim,
    /// Those of `block` that have not ended.
    pub warps: Vec<WarpLanes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WarpLanes {
    pub warp: u32,
    /// A letter for each lane: active in a warp that `f`ailed, `r`unning, `w`aiting, on another
    /// `b`ranch, or `.` for one that has ended.
    pub lanes: String,
}

/// The part of a [`GpuFault`] that a report keeps as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    pub device: Device,
    pub kernel: Option<Kernel>,
    /// Null where the dump cannot tell.
    pub block: Option<Dim>,
    pub thread: Option<Dim>,
    /// It stands out, which is no proof.
    #[serde(skip_serializing_if = "is_default")]
    pub thread_is_likely: bool,
    pub address: Option<u64>,
    /// The driver's number for the exception.
    pub exception: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub instructions: Vec<Instruction>,
    /// Of the guilty instruction.
    #[serde(skip_serializing_if = "is_default")]
    pub explanation: Vec<Meaning>,
    /// Where the threads of a running kernel are, or the other places at which threads failed.
    #[serde(skip_serializing_if = "is_default")]
    pub crowds: Vec<Crowd>,
    #[serde(skip_serializing_if = "is_default")]
    pub occupancy: Option<Occupancy>,
}

/// The device's stack, source and values are in the [`End`](crate::end::End) that has this.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuFault {
    pub device: Device,
    /// Unknown in a dump that was cut short.
    pub kernel: Option<Kernel>,
    pub event: Event,
    /// What the guilty instruction did, such as "8-byte write to an invalid address".
    pub in_words: Option<String>,
    /// The driver's number for the exception, and a sentence of the driver's about it.
    pub exception: Option<u32>,
    pub driver_says: Option<String>,
    /// The one that `guilt` speaks of.
    pub thread: Option<ThreadId>,
    pub guilt: Guilt,
    /// The address that `thread` used, where that is certain. It is one of the device's global
    /// addresses unless the event's space is shared or local.
    pub address: Option<u64>,
    /// The source's words for it, such as `flux[target]`.
    pub expression: Option<String>,
    /// The pointer from which the address was computed.
    pub base: Option<Pointer>,
    /// The kernel's arguments that are pointers or, without debug info, look like them. Where
    /// `address` is unknown, the pointers of the guilty line follow.
    pub pointers: Vec<Pointer>,
    /// How many warps, and of how many blocks, failed at this instruction.
    pub warps: u64,
    pub blocks: u64,
    /// Values of one thread were read, and that thread had run further instructions.
    pub has_thread_values: bool,
    pub has_run_on: bool,
    /// The kernel's module calls `malloc` on the device.
    pub uses_device_heap: bool,
    /// What else the dump proves, a sentence each.
    pub facts: Vec<String>,
    /// Why the machine code could not be read.
    pub no_listing: Option<String>,
    pub instructions: Vec<Instruction>,
    pub explanation: Vec<Meaning>,
    pub crowds: Vec<Crowd>,
    pub occupancy: Option<Occupancy>,
}

impl GpuFault {
    /// Whether two ranks' kernels failed in one way. The driver's code is no part of that: it varies
    /// with the addresses.
    pub fn is_like(&self, other: &GpuFault) -> bool {
        let symbol = |fault: &GpuFault| fault.kernel.as_ref().map(|kernel| kernel.symbol.clone());
        let family = |fault: &GpuFault| match fault.event {
            Event::Running => 0,
            Event::Assertion { .. } => 1,
            _ => 2,
        };
        (family(self), symbol(self)) == (family(other), symbol(other))
    }
}
