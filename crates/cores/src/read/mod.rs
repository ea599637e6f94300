//! Opens one core as a [`Target`].

pub(crate) mod contents;
mod dump;
mod layout;
mod memory;
mod notes;

use std::path::Path;
use std::rc::Rc;

use rankscope_inspect::elf::build_id_in_headers;
use rankscope_inspect::memory::PAGE;
use rankscope_inspect::{Context, Target, ThreadState};
use rankscope_model::units::Bytes;

use crate::format::auxiliary;
use contents::Contents;
use dump::Dump;
use memory::CoreMemory;
use notes::Notes;

/// The kernel allows arguments and environment 6 MB together.
const MOST_START_STRINGS: u64 = 8 << 20;

/// Each reads as a sentence after the file's name.
#[derive(Debug, thiserror::Error)]
pub enum CoreError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is empty; `ulimit -c`, a quota or a full disk may have stopped the dump")]
    Empty,
    #[error("is not a core file; to name the program of a core, use --binary")]
    NotACore,
    #[error(
        "is not a core of an {} process, the only kind that can be read on this machine",
        rankscope_inspect::abi::NAME
    )]
    OtherMachine,
    #[error("cannot be unpacked, as it is cut short or damaged near its start ({0})")]
    BadCompression(String),
    #[error("cannot be unpacked into the temporary folder ({0}); set TMPDIR to one with more room")]
    NoRoom(std::io::Error),
    #[error("{}", without_threads(*length, *full_length))]
    NoThreads { length: u64, full_length: u64 },
}

fn without_threads(length: u64, full_length: u64) -> String {
    if length >= full_length {
        return "is damaged: it describes no thread".to_owned();
    }
    let (length, full_length) = (Bytes(length), Bytes(full_length));
    format!("is cut short at {length} of {full_length}, before the registers, so it holds no stack")
}

pub struct Core {
    pub target: Target,
    pub(crate) notes: Notes,
    pub(crate) dump: Rc<Dump>,
}

/// The strings that a process was started with: its arguments, and then its environment.
pub(crate) struct StartStrings(Vec<u8>);

impl StartStrings {
    pub fn variable(&self, name: &str) -> Option<&[u8]> {
        self.0.rsplit(|&byte| byte == 0).find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}

impl Core {
    pub fn open(path: &Path, context: &Rc<Context>) -> Result<Self, CoreError> {
        let (dump, notes) = Dump::parse(Contents::open(path)?)?;
        let (maps, program) = layout::rebuild(&dump, &notes);
        let dump = Rc::new(dump);
        let memory = CoreMemory::new(dump.clone(), context.clone(), &maps);
        Ok(Self { target: Target::new(context, Box::new(memory), maps, &program, None), notes, dump })
    }

    /// The thread that took the signal comes first.
    pub fn threads(&self) -> &[ThreadState] {
        &self.notes.threads
    }

    pub fn is_main(&self, thread: &ThreadState) -> bool {
        thread.tid == self.notes.pid
    }

    /// They lie at the top of the stack, between two things that the auxiliary vector points to.
    pub(crate) fn start_strings(&self) -> Option<StartStrings> {
        let known = |key| self.notes.auxiliary.get(&key).copied();
        let start = known(auxiliary::RANDOM_BYTES)?;
        let length =
            known(auxiliary::PROGRAM_NAME)?.checked_sub(start).filter(|&it| it <= MOST_START_STRINGS)?;
        let bytes = self.target.memory.some_bytes(start, length as usize);
        (bytes.len() as u64 == length).then_some(StartStrings(bytes))
    }

    /// Each binary's path, and its build id if the core has it.
    pub(crate) fn build_ids(&self) -> impl Iterator<Item = (&str, Option<Vec<u8>>)> {
        self.target
            .modules()
            .iter()
            .map(|it| (it.path(), build_id_in_headers(&self.dump.bytes(it.start, PAGE))))
    }

    /// What is missing from the file, as a sentence after its name.
    pub(crate) fn loss(&self) -> Option<String> {
        let contents = &self.dump.contents;
        if contents.length >= self.dump.full_length {
            let damage = contents.damage.as_ref()?;
            return Some(format!("is damaged ({damage}), so what was read from it may be wrong"));
        }
        let is_lost = |address| self.dump.segment_at(address).is_some_and(|it| it.present < it.dumped);
        let stacks = self.threads().iter().filter(|thread| is_lost(thread.registers.sp())).count();
        let has_lost =
            |path: &str| self.target.maps.all().iter().any(|it| it.path == path && is_lost(it.start));
        let of_threads = match (stacks, self.threads().len()) {
            (_, 1) => "the stack".to_owned(),
            (lost, all) => format!("the stacks of {lost} of {all} threads"),
        };
        let parts = [
            (stacks > 0, &*of_threads),
            (has_lost("[heap]"), "the heap"),
            (has_lost(&self.target.program), "the program's global variables"),
            (self.start_strings().is_none(), "the environment"),
        ];
        let parts: Vec<&str> =
            parts.into_iter().filter_map(|(is_lost, part)| is_lost.then_some(part)).collect();
        Some(format!(
            "is cut short at {} of {}; missing in whole or in part: {}. Raise `ulimit -c`, check the quota, or \
             use `rankscope run --save-cores`",
            Bytes(contents.length),
            Bytes(self.dump.full_length),
            if parts.is_empty() { "other mapped memory".to_owned() } else { parts.join(", ") },
        ))
    }
}
