//! `--save-cores`: small cores of the failing rank, and of one rank from each other group.

use std::mem::offset_of;
use std::path::Path;

use rankscope_control::Pid;
use rankscope_cores::Snapshot;
use rankscope_inspect::fault::Raised;
use rankscope_inspect::{Target, ThreadState};
use rankscope_model::end::{End, Ending, Sender};
use rankscope_model::fault::Fault;
use rankscope_model::units::Bytes;
use rankscope_observe::{Subject, Thread};
use rankscope_record::layout::{Head, Record};

use super::happening::{self, Happening, What};
use super::record;

/// How the probe's record shows among a process's mappings.
const RECORD: &str = "/memfd:rankscope";

fn head_in(target: &Target) -> Option<Head> {
    let start = target.maps.all().iter().find(|mapping| mapping.path == RECORD)?.start;
    let bytes = target.memory.some_bytes(start + offset_of!(Record, head) as u64, size_of::<Head>());
    bytemuck::try_pod_read_unaligned(&bytes).ok()
}

/// As much of the end as a core keeps. `None` for a rank that has not ended.
fn end_of(pid: Pid, first: &ThreadState, head: &Head, raised: Option<Raised>) -> Option<End> {
    let ending_of = |what| match what {
        What::Fault(Raised { signal, code, address }) => {
            Ending::Fault(Fault { signal, code, address: Some(address), ..Fault::default() })
        }
        What::Sent { signal, sender } => {
            Ending::Signalled { signal, sender: happening::sender(sender, pid.0) }
        }
        What::Exit(status) => Ending::Exit { status },
        What::MpiAbort(code) => Ending::MpiAbort { code, library: happening::mpi_library(head) },
    };
    let last =
        Happening::recorded(&head.end).filter(|it| it.state.tid == first.tid).map(|it| ending_of(it.what));
    let ending = match raised {
        Some(raised) if raised.code > 0 => ending_of(What::Fault(raised)),
        Some(Raised { signal, .. }) => {
            let recorded = last.clone().filter(|last| last.signal() == Some(signal));
            recorded.unwrap_or(Ending::Signalled { signal, sender: Sender::Unknown })
        }
        None => last.clone()?,
    };
    Some(End {
        after_handler: last.filter(|last| last.signal() != ending.signal()).map(Box::new),
        ending,
        mpi: happening::mpi_phase(head),
        last_words: record::last_words(&head.errors),
        ..End::default()
    })
}

/// The process is stopped. If it has failed, `threads[0]` is the failing thread as it was then, and
/// `raised` is its signal, if it had one. Returns a note for the report.
pub fn save(
    folder: &Path,
    pid: Pid,
    Subject { rank, target }: Subject,
    threads: &[Thread],
    raised: Option<Raised>,
) -> Option<String> {
    let threads: Vec<ThreadState> = threads.iter().map(|thread| thread.state.clone()).collect();
    let head = head_in(target).unwrap_or_else(bytemuck::Zeroable::zeroed);
    let end = end_of(pid, threads.first()?, &head, raised);
    let snapshot = Snapshot {
        target,
        pid: pid.0,
        rank,
        size: head.mpi.size,
        threads: &threads,
        end: end.as_ref(),
        arguments: &pid.read("cmdline").unwrap_or_default().replace('\0', " "),
        auxiliary_vector: &std::fs::read(pid.path("auxv")).unwrap_or_default(),
        stack_limit: pid.stack_limit(),
    };
    let path = folder.join(format!("core.rank{rank}.{}", pid.0));
    Some(match rankscope_cores::save(&snapshot, &path) {
        Ok(length) => format!("saved the core of rank {rank}: {} ({})", path.display(), Bytes(length)),
        Err(error) => format!("the core of rank {rank} could not be saved in {}: {error}", folder.display()),
    })
}
