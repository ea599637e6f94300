//! Reads GPU dumps.

use std::path::Path;

use rankscope_model::Rank;
use rankscope_model::end::End;
use rankscope_observe::Observer;

/// What the host knows and a dump does not.
#[derive(Clone, Debug, Default)]
pub struct HostFacts {
    /// The path of the executable.
    pub program: String,
    /// Bytes that the host copied to the device, the oldest first.
    pub copies: Vec<RecordedCopy>,
}

#[derive(Clone, Debug, Default)]
pub struct RecordedCopy {
    /// On the device.
    pub address: u64,
    pub bytes: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is not a GPU dump")]
    NotADump,
    #[error("is cut short at {length} bytes")]
    CutShort { length: u64 },
    #[error("has no running kernel and no fault")]
    Idle,
}

pub fn examine(_: &Observer, _: &Path, _: Rank, _: &HostFacts) -> Result<End, DumpError> {
    Err(DumpError::NotADump)
}
