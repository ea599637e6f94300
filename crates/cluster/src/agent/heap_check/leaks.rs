//! Tells the user's leaks from those of the runtimes and libraries.

use std::mem::offset_of;

use rankscope_inspect::ownership::{OPENMP_LIBRARIES, libraries};
use rankscope_model::heap_check::Leak;
use rankscope_model::units::file_name;
use rankscope_model::{Frame, Kind, Owner, frame};
use rankscope_record::heap::{self, LEAKS_AT_A_TIME};
use rankscope_record::layout::Record;
use rankscope_record::message::Answer;
use rankscope_record::program::is_system_tool;

use super::super::Agent;
use super::super::allocatables::is_lasting_allocatable;
use super::super::happening::Examination;
use super::super::processes::Id;

const MOST_LEAKS: usize = 200;
/// Parts of the names of functions whose result the caller must release.
const OF_RUNTIMES: [&str; 10] = [
    "alloc",
    "memalign",
    "dup",
    "asprintf",
    "getline",
    "getdelim",
    "realpath",
    "scandir",
    "std::",
    "operator new",
];
const OF_LIBRARIES: [&str; 5] = ["alloc", "create", "new", "dup", "plan"];

/// Whether the frames inside the user's line allocated on its behalf, and not for their own ends.
fn is_on_behalf(inner: &[Frame]) -> bool {
    let Some(callee) = inner.last() else { return true };
    let name = callee.function().to_ascii_lowercase();
    let is_of_runtime = |it: &Frame| {
        let lists = ["ld-* libopen-* libcuda libcudart", OPENMP_LIBRARIES];
        libraries::is_mpi(it.module_name())
            || lists.iter().any(|list| libraries::is_among(list, it.module_name()))
    };
    match callee.owner {
        _ if name == "mpi_alloc_mem" => true,
        _ if inner.iter().any(is_of_runtime) => false,
        // A header's code is compiled into the program.
        _ if callee.inlined || (callee.owner == Owner::Runtime && callee.location.file.is_some()) => true,
        Owner::Runtime => OF_RUNTIMES.iter().any(|part| name.contains(part)),
        // What is linked in statically, without lines, passes for the user's.
        Owner::Library | Owner::User => OF_LIBRARIES.iter().any(|part| name.contains(part)),
    }
}

fn is_users(frames: &[Frame]) -> bool {
    // Under an interpreter no frame is the user's, but an extension that was built here is.
    let is_extension = |it: &Frame| {
        let is_installed = |path: &str| path.starts_with("/usr/") || path.contains("-packages/");
        it.owner == Owner::Library
            && it.location.file.is_some()
            && !it.location.module.as_deref().is_none_or(is_installed)
    };
    let index = frame::user_frame(frames).or_else(|| frames.iter().position(is_extension));
    index.is_some_and(|index| is_on_behalf(&frames[..index]))
}

impl Agent<'_> {
    pub(super) fn on_leaks(&mut self, id: Id) -> Option<Answer> {
        let process = self.processes.get(id).filter(|it| !it.is_launcher)?;
        let record = process.record.as_ref()?;
        let [count, missed_a_thread] =
            record.read::<[u64; 2]>(offset_of!(Record, heap.leak_count), 1).pop()?;
        let raw: Vec<heap::Leak> =
            record.read(offset_of!(Record, heap.leaks), (count as usize).min(LEAKS_AT_A_TIME));
        let is_installed = is_system_tool(process.program.as_bytes());
        if is_installed && !process.uses_mpi && !self.processes.is_principal(id) {
            return None;
        }
        let target = Examination::new(&self.observer, process, true).target;
        let leak = |it: &heap::Leak| Leak {
            ranks: process.rank().into(),
            allocated: super::place(&self.observer, &target, &it.allocated),
            most: it.lost.bytes,
            blocks: it.lost.blocks,
            bytes: it.lost.bytes,
            indirect_blocks: it.lost.indirect_blocks,
            indirect_bytes: it.lost.indirect_bytes,
            is_doubtful: missed_a_thread != 0,
        };
        let counts = |it: &Leak| {
            is_users(&it.allocated.frames)
                && !(it.blocks > 0 && is_lasting_allocatable(&it.allocated, it.blocks))
                && !self.is_suppressed(Kind::Leak, &it.allocated.frames)
        };
        let leaks: Vec<Leak> = raw.iter().map(leak).filter(counts).collect();
        let seen = &mut self.launches.entry(process.launch).or_default().seen;
        for leak in leaks {
            if is_installed && leak.allocated.location().is_none_or(|it| it.file.is_none()) {
                let name = file_name(&process.program);
                seen.urgent_notes
                    .insert(format!("--check memory: {name} leaks, but is installed without its lines"));
            } else {
                seen.heap_check.add_leak(leak);
                seen.heap_check.leaks.truncate(MOST_LEAKS);
            }
        }
        Some(Answer::Resume)
    }
}
