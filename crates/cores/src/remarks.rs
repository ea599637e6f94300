//! What we add to the cores that we write, in a note that other debuggers pass over.

use rankscope_inspect::maps::{Mapping, Maps};
use rankscope_model::Signal;
use rankscope_model::end::{End, Ending, MpiLibrary, MpiPhase, Sender};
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
    ending: Option<SavedEnding>,
    after_handler: Option<SavedEnding>,
    mpi_phase: usize,
    last_words: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SavedEnding {
    Signal(Signal),
    Exit(i32),
    MpiAbort { code: i32, library: usize },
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

impl SavedEnding {
    fn of(ending: &Ending) -> Option<Self> {
        match *ending {
            Ending::Exit { status } => Some(Self::Exit(status)),
            Ending::MpiAbort { code, library } => {
                Some(Self::MpiAbort { code, library: LIBRARIES.iter().position(|it| *it == library)? })
            }
            _ => ending.signal().map(Self::Signal),
        }
    }

    fn restore(self) -> Ending {
        match self {
            Self::Signal(signal) => Ending::Signalled { signal, sender: Sender::Unknown },
            Self::Exit(status) => Ending::Exit { status },
            Self::MpiAbort { code, library } => {
                Ending::MpiAbort { code, library: LIBRARIES.get(library).copied().unwrap_or_default() }
            }
        }
    }
}

impl SavedEnd {
    pub fn of(end: &End) -> Self {
        Self {
            ending: SavedEnding::of(&end.ending),
            after_handler: end.after_handler.as_deref().and_then(SavedEnding::of),
            mpi_phase: PHASES.iter().position(|it| *it == end.mpi).unwrap_or(0),
            last_words: end.last_words.clone(),
        }
    }

    /// How it ended, if not by a signal, of which the kernel's own notes tell more.
    pub fn ending(&self) -> Option<Ending> {
        self.ending.map(SavedEnding::restore).filter(|ending| ending.signal().is_none())
    }

    pub fn complete(&self, end: &mut End) {
        end.mpi = PHASES.get(self.mpi_phase).copied().unwrap_or_default();
        end.last_words = self.last_words.clone();
        end.after_handler = self.after_handler.map(|ending| Box::new(ending.restore()));
    }
}
