//! What only a GPU has. Its threads are too many to number, so one of them is in focus, and stands
//! among the rank's threads as [`GPU_THREAD`].

use std::fmt;

use rankscope_model::gpu::Dim;
use serde::{Deserialize, Serialize};

/// The number of the GPU thread that is in focus. The host's threads are counted from 1.
pub const GPU_THREAD: u32 = 0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GpuQuery {
    /// `Text`. Starts debugging the rank's GPUs, which otherwise starts with the first breakpoint in device code.
    TurnOn,
    /// `Table`
    List(GpuList),
    /// `Frame`. Selects the first GPU thread that fits, and keeps what it can of the old focus.
    Focus(Coordinates),
    /// `Table`: the threads that have each value, the most common first.
    Across { expression: String, extent: Extent },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuList {
    Devices,
    Kernels,
    Blocks,
    /// Of the block in focus.
    Warps,
    /// Of the warp in focus.
    Lanes,
    Threads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Extent {
    Warp,
    Block,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coordinates {
    pub device: Option<u32>,
    /// The number of its launch on the device.
    pub kernel: Option<u64>,
    pub block: Option<Dim>,
    pub thread: Option<Dim>,
    /// Within the block.
    pub warp: Option<u32>,
    pub lane: Option<u32>,
}

/// Leaves out the device and the launch, so that ranks merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuThread {
    pub block: Dim,
    pub thread: Dim,
}

impl fmt::Display for GpuThread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "GPU block {} thread {}", self.block, self.thread)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The row that has the focus.
    pub selected: Option<u32>,
    /// Sentences that follow it.
    pub notes: Vec<String>,
}
