//! GPU dumps among the files of a job.

use std::io::Read;
use std::path::Path;

use rankscope_cuda::{Dump, DumpError, HostFacts};
use rankscope_inspect::elf::open_regular;
use rankscope_model::Rank;
use rankscope_model::end::End;
use rankscope_observe::Observer;

use crate::JobError;
use crate::read::contents::{Contents, decoder};

/// What one dump tells. The file is closed again: a job may have left thousands.
pub struct Examined {
    pub name: String,
    pub end: End,
    /// Ids of threads of the process that it is of.
    pub host_threads: Vec<u32>,
}

/// Looks at no more than its first bytes, unpacked if need be.
pub fn is_dump(path: &Path) -> bool {
    let start = || {
        let file = open_regular(path).ok()?;
        let mut start = Vec::new();
        decoder(&file).ok()?.unwrap_or(Box::new(file)).take(64).read_to_end(&mut start).ok()?;
        Some(start)
    };
    start().is_some_and(|start| rankscope_cuda::is_dump(&start))
}

pub fn examine(path: &Path, observer: &Observer) -> Result<Examined, JobError> {
    let contents =
        Contents::open(path).map_err(|error| JobError::Unusable { path: path.to_owned(), error })?;
    let read = || -> Result<Examined, DumpError> {
        let dump = Dump::from_file(&contents.file)?;
        let end = dump.examine(observer, Rank(0), &HostFacts::default())?;
        Ok(Examined { name: path.display().to_string(), end, host_threads: dump.host_threads() })
    };
    read().map_err(|error| JobError::UnusableDump { path: path.to_owned(), error })
}
