//! `--save-cores`: small cores of the failing rank, and of one rank from each other group.

use std::path::Path;

use rankscope_control::Pid;
use rankscope_inspect::fault::Raised;
use rankscope_observe::{Subject, Thread};

/// The process is stopped. If it has failed, `threads[0]` is the failing thread as it was then, and
/// `raised` is its signal, if it had one. Returns a note for the report.
pub fn save(
    _folder: &Path,
    _pid: Pid,
    _subject: Subject,
    _threads: &[Thread],
    _raised: Option<Raised>,
) -> Option<String> {
    None
}
