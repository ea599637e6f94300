//! Reads the core dumps of NVIDIA's GPUs, without CUDA and without a GPU.
//!
//! A dump says which instruction failed, but not in which thread or at which address, and the warp
//! has run on since. Those are worked out, and marked as proven, likely or unknown.
//!
//! A dump is untrusted. A full GPU gives 600 MB and over a million sections, so the file is mapped,
//! and beyond the section table only the warps that matter are read.

mod arguments;
mod assertion;
mod blame;
pub mod code;
mod contrast;
mod crowds;
pub mod cubin;
mod dump;
mod elf;
mod examine;
pub mod fatbin;
pub mod indices;
mod memory;
pub mod names;
mod occupancy;
pub mod owners;
mod stops;
mod thread;
mod values;

use std::ops::Range;
use std::path::Path;

pub use dump::{Dump, is_dump};
pub use elf::Fields;
use rankscope_model::Rank;
use rankscope_model::end::End;
use rankscope_model::units::Bytes;
use rankscope_observe::Observer;

/// What the host knows and a dump does not.
#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    /// The path of the executable.
    pub program: String,
    /// Bytes that the host copied to the device, the oldest first.
    pub copies: Vec<RecordedCopy>,
    /// Blocks that are known to be allocated for the device. Threads that stay inside them are innocent.
    pub allocations: Vec<Range<u64>>,
}

#[derive(Clone, Debug, Default)]
pub struct RecordedCopy {
    /// On the device.
    pub address: u64,
    pub bytes: Vec<u8>,
}

/// Each reads as a sentence after the file's name.
#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is not a GPU dump")]
    NotADump,
    #[error(
        "is a GPU dump that was cut short at {}, before it names a fault. Unless the disk was full, the driver \
         gave up on global memory: set CUDA_COREDUMP_GENERATION_FLAGS=skip_nonrelocated_elf_images,\
         skip_global_memory,skip_constbank_memory",
        Bytes(*length)
    )]
    CutShort { length: u64 },
    #[error(
        "is a GPU dump of an unknown version ({0}), with none of the tables that we know; cuda-gdb may read it"
    )]
    UnknownVersion(String),
    #[error("is a damaged GPU dump: it describes no device")]
    Damaged,
    #[error("is a GPU dump with no fault and no running kernel")]
    Idle,
}

/// How the rank ended on its GPU: the device's stack, source and values, and [`End::gpu`].
pub fn examine(observer: &Observer, path: &Path, rank: Rank, host: &HostFacts) -> Result<End, DumpError> {
    Dump::from_file(&rankscope_inspect::elf::open_regular(path)?)?.examine(observer, rank, host)
}

/// The name that a kernel has in the source, without template arguments that would fill a line.
pub fn kernel_name(symbol: &str) -> String {
    match names::of_function(symbol, false).0 {
        name if name.len() > 60 => {
            name.split_once('<').map_or(name.clone(), |(stem, _)| format!("{stem}<...>"))
        }
        name => name,
    }
}
