//! `--trace-gpu`: a line for each launch, copy and allocation.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fmt::Write as _;
use std::fs::File;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rankscope_model::{Location, gpu_host};
use rankscope_observe::Observer;
use rankscope_record::gpu::{STEPS, UNDER_WAY, name_hash, step};

use super::{Watched, steps};
use crate::agent::happening::Examination;
use crate::agent::processes::Process;

const MOST_SITES: usize = 1 << 16;

/// How far one process has been logged.
#[derive(Default)]
pub struct Progress {
    last: u64,
    /// By a site's hash. Python's lines can be read only while their code is alive.
    locations: HashMap<u64, Option<Location>>,
}

/// All nodes may append to one file, so each write holds whole lines.
pub fn write(file: Option<&Path>, lines: &str) -> std::io::Result<()> {
    match file {
        _ if lines.is_empty() => Ok(()),
        Some(path) => {
            File::options().append(true).create(true).mode(0o666).open(path)?.write_all(lines.as_bytes())
        }
        None => std::io::stderr().write_all(lines.as_bytes()),
    }
}

/// The steps since the last call. Unless `is_urgent`, one that the driver has not answered yet waits.
pub fn lines(
    observer: &Observer,
    process: &Process,
    watched: &Watched,
    started_ns: u64,
    is_urgent: bool,
) -> String {
    let (journal, mut progress, mut lines) = (&watched.journal, watched.logged.borrow_mut(), String::new());
    let examination = LazyCell::new(|| Examination::new(observer, process, true));
    let last = journal.head().steps;
    for number in progress.last.max(last.saturating_sub(STEPS as u64)).saturating_add(1)..=last {
        let Some(it) = journal.step(number) else { continue };
        let is_fresh = rankscope_record::now_ns().saturating_sub(it.time_ns) < 100_000_000;
        if it.status == UNDER_WAY && is_fresh && !is_urgent {
            break;
        }
        progress.last = number;
        if progress.locations.len() >= MOST_SITES {
            progress.locations.clear();
        }
        let location = progress.locations.entry(name_hash(bytemuck::bytes_of(&it.site)));
        let location = location.or_insert_with(|| steps::location(&examination.target, &it.site)).clone();
        let told = gpu_host::Step {
            work: steps::work(journal, &it),
            location,
            refused: steps::refusal(&it),
            times: 1,
        };
        let detail = match it.kind {
            step::LAUNCH | step::CAPTURE | step::GRAPH if it.stream > 2 => {
                format!(" (stream {:#x})", it.stream)
            }
            step::ALLOCATE | step::FREE | step::FILL if it.address != 0 => format!(" ({:#x})", it.address),
            _ if it.source != 0 => format!(" ({:#x} to {:#x})", it.source, it.address),
            _ => String::new(),
        };
        let seconds = it.time_ns.saturating_sub(started_ns) as f64 / 1e9;
        let _ = writeln!(lines, "[rank {} gpu {} {seconds:.6} s] {told}{detail}", process.rank(), it.device);
    }
    lines
}
