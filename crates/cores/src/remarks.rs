//! What we add to the cores that we write, in a note that other debuggers pass over.

use rankscope_inspect::maps::{Mapping, Maps};
use rankscope_model::end::{End, Ending, MpiLibrary, MpiPhase};
use serde::{Deserialize, Serialize};

pub const OWNER: &[u8] = b"RANKSCOPE";
/// BFD goes by the type alone where it does not know the owner, so this is far from the kernel's types.
pub const NOTE_TYPE: u32 = 0x524b_5301;
/// A thread's whole XSAVE area, in the layout of the processor that wrote it.
pub const VECTOR_NOTE_TYPE: u32 = NOTE_TYPE + 1;

/// Stored as JSON. Fields may be added; none may be renamed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Remarks {
    pub rank: u32,
    pub size: u32,
    pub stack_limit: Option<u64>,
    /// As in `/proc/PID/maps`. The segments are only what was saved, since GDB reads an empty one as zeros.
    pub maps: String,
    pub end: Option<SavedEnd>,
}

/// What the probe knew of a rank's end, and memory and registers do not tell.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedEnd {
    exit_status: Option<i32>,
    mpi_abort_code: Option<i32>,
    mpi_library: usize,
    mpi_phase: usize,
    last_words: String,
}

const LIBRARIES: [MpiLibrary; 3] = [MpiLibrary::Unknown, MpiLibrary::OpenMpi, MpiLibrary::Mpich];
const PHASES: [MpiPhase; 4] = [MpiPhase::Unused, MpiPhase::Starting, MpiPhase::Running, MpiPhase::Finalized];

pub fn maps_as_text(maps: &Maps) -> String {
    let line = |mapping: &Mapping| {
        let Mapping { start, end, offset, path, .. } = mapping;
        let rights = [(mapping.readable, 'r'), (mapping.writable, 'w'), (mapping.executable, 'x')];
        let rights: String = rights.iter().map(|&(has, letter)| if has { letter } else { '-' }).collect();
        let deleted = if mapping.deleted { " (deleted)" } else { "" };
        format!("{start:x}-{end:x} {rights} {offset:x} 0:0 0 {path}{deleted}\n")
    };
    maps.all().iter().map(line).collect()
}

impl SavedEnd {
    pub fn of(end: &End) -> Self {
        let mut saved = Self {
            mpi_phase: PHASES.iter().position(|it| *it == end.mpi).unwrap_or(0),
            last_words: end.last_words.clone(),
            ..Self::default()
        };
        match end.ending {
            Ending::Exit { status } => saved.exit_status = Some(status),
            Ending::MpiAbort { code, library } => {
                saved.mpi_abort_code = Some(code);
                saved.mpi_library = LIBRARIES.iter().position(|it| *it == library).unwrap_or(0);
            }
            _ => {}
        }
        saved
    }

    /// How it ended, if not by a signal.
    pub fn ending(&self) -> Option<Ending> {
        let library = LIBRARIES.get(self.mpi_library).copied().unwrap_or_default();
        let aborted = self.mpi_abort_code.map(|code| Ending::MpiAbort { code, library });
        let exited = self.exit_status.map(|status| Ending::Exit { status });
        aborted.or(exited)
    }

    pub fn complete(&self, end: &mut End) {
        end.mpi = PHASES.get(self.mpi_phase).copied().unwrap_or_default();
        end.last_words = self.last_words.clone();
    }
}
