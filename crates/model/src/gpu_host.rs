//! The host's side of GPU work: launches, copies and allocations.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::end::End;
use crate::frame::{Location, at};
use crate::gpu::Dim;
use crate::rank::Rank;
use crate::units::Bytes;

/// Steps are kept for too short a time to count more repeats than this.
pub const MOST_COUNTED: u64 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    /// Faults in kernels that no rank's end tells of, because the program or its wrapper went on.
    pub unheeded: Vec<End>,
}

impl Observed {
    pub fn is_troubled(&self) -> bool {
        !self.unheeded.is_empty()
    }

    pub fn merge(&mut self, other: Self) {
        other.unheeded.into_iter().for_each(|end| end.join(&mut self.unheeded));
    }
}

/// What one rank had done with its GPUs when it ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The launches that may be the failed one: one for each line, the likeliest first.
    pub launches: Vec<Step>,
    /// Other lines were ruled out only because their arguments look sound.
    pub is_guess: bool,
    /// The launch of the graph that the first of those is part of.
    pub graph: Option<Step>,
    /// What came before the first of those, the oldest first.
    pub before: Vec<Step>,
    pub whereabouts: Vec<Whereabouts>,
    pub failed_allocation: Option<Step>,
    /// The driver's code for a kernel's failure, and the call that the program got it from.
    pub error: Option<(u32, Option<Location>)>,
    /// Why there is no dump to read.
    pub no_dump: Option<String>,
    pub absent: Option<AbsentData>,
}

/// One call of the driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub work: Work,
    /// In the user's own code.
    pub location: Option<Location>,
    /// The driver's code, if it refused.
    pub refused: Option<u32>,
    /// How often it was made in a row.
    pub times: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Launch { kernel: String, grid: Dim, block: Dim, shared_bytes: u64, is_captured: bool },
    Graph,
    Copy { direction: Option<Direction>, bytes: u64 },
    Fill { bytes: u64 },
    Allocate { memory: Memory, bytes: u64 },
    Free { bytes: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    ToDevice,
    ToHost,
    OnDevice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Memory {
    Device,
    Managed,
    /// The host's, which the device can reach.
    Pinned,
}

/// Where an address lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Whereabouts {
    pub role: Role,
    pub address: u64,
    pub region: Region,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// A kernel faulted at it.
    Fault,
    /// The faulting address was computed from the pointer of this name.
    Base(String),
    /// The kernel was given it, under this name.
    Argument(String),
    /// The host's own code faulted at it.
    HostFault,
    /// MPI failed to copy from or to it, in the process of this other rank.
    PeersBuffer(Rank),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Region {
    Inside(Block),
    /// Outside all blocks. `through` names the pointer into this one from which the address was
    /// computed; without that, the block is only the nearest that the kernel was given.
    Beside {
        block: Block,
        through: Option<String>,
    },
    /// Memory of the process that the driver was never told of, such as "heap" or "stack".
    Host {
        part: String,
        allocated: Option<Location>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub start: u64,
    pub size: u64,
    pub memory: Memory,
    /// Its GPU, where that is not the kernel's.
    pub other_device: Option<u32>,
    pub allocated: Option<Location>,
    pub is_freed: bool,
    pub freed: Option<Location>,
}

/// Data that an OpenACC or OpenMP construct needs on the device, and that is not there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AbsentData {
    /// The runtime's own words.
    pub message: String,
    pub bytes: Option<u64>,
    pub variable: Option<String>,
    /// Some of it is there.
    pub is_partly_present: bool,
}

/// The name of one of the driver's codes, as `cudaGetErrorString` or its like would put it.
pub fn error_name(code: u32) -> String {
    let name = match code {
        1 => "invalid value",
        2 => "out of memory",
        400 => "invalid handle",
        700 => "illegal address",
        701 => "too many resources for a launch",
        702 => "launch timed out",
        710 => "device-side assertion",
        714 => "stack error",
        715 => "illegal instruction",
        716 => "misaligned address",
        717 => "invalid address space",
        718 => "invalid program counter",
        719 => "launch failed",
        _ => return format!("error {code}"),
    };
    format!("error {code} ({name})")
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let short = |dim: &Dim| if dim.0[1..] == [1, 1] { dim.0[0].to_string() } else { dim.to_string() };
        match self {
            Work::Launch { kernel, grid, block, shared_bytes, is_captured } => {
                let shared = if *shared_bytes == 0 { String::new() } else { format!(", {shared_bytes}") };
                let verb = if *is_captured { "capture" } else { "launch" };
                write!(f, "{verb} of {kernel}<<<{}, {}{shared}>>>", short(grid), short(block))
            }
            Work::Graph => write!(f, "launch of a graph"),
            Work::Copy { direction, bytes } => {
                let direction = match direction {
                    Some(Direction::ToDevice) => " to the device",
                    Some(Direction::ToHost) => " to the host",
                    Some(Direction::OnDevice) => " on the device",
                    None => "",
                };
                write!(f, "copy of {}{direction}", Bytes(*bytes))
            }
            Work::Fill { bytes } => write!(f, "fill of {}", Bytes(*bytes)),
            Work::Allocate { memory: Memory::Device, bytes } => write!(f, "allocation of {}", Bytes(*bytes)),
            Work::Allocate { memory: Memory::Managed, bytes } => {
                write!(f, "managed allocation of {}", Bytes(*bytes))
            }
            Work::Allocate { memory: Memory::Pinned, bytes } => {
                write!(f, "pinned allocation of {}", Bytes(*bytes))
            }
            Work::Free { bytes: 0 } => write!(f, "free"),
            Work::Free { bytes } => write!(f, "free of {}", Bytes(*bytes)),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.work, at(&self.location))?;
        match self.times {
            0 | 1 => {}
            2..=MOST_COUNTED => write!(f, " ({} times)", self.times)?,
            _ => write!(f, " (over {MOST_COUNTED} times)")?,
        }
        self.refused.map_or(Ok(()), |code| write!(f, ", which failed with {}", error_name(code)))
    }
}
