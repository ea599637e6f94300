//! Reads what the probe has recorded of one rank's MPI calls.
//!
//! The program can scribble on its record, and may change it while we read. So no count is trusted,
//! and a copy says whether it is steady.

mod describe;
mod read;
mod tape;

use std::collections::{BTreeMap, HashMap};

pub use describe::{Locate, function_of, location_among, location_in};
use rankscope_model::Rank;
use rankscope_model::end::{MpiLibrary, MpiPhase};
pub use rankscope_record::mpi as raw;
use raw::functions::{Action, Mode};
use raw::predefined::Constants;
use raw::{Call, Channel, Group, Object, Pulse, Run};
pub use read::{Source, address_in, library_of, phase_of};
pub use tape::Tape;

/// A copy of one rank's record.
#[derive(Clone)]
pub struct RankRecord {
    pub library: MpiLibrary,
    pub constants: Constants,
    pub phase: MpiPhase,
    /// Its rank in `MPI_COMM_WORLD`, and that one's size.
    pub rank: Rank,
    pub size: u32,
    /// Another thread may call MPI while one is in it.
    pub is_concurrent: bool,
    /// No call was made while we read, and none has gone unrecorded.
    pub is_reliable: bool,
    pub live_objects: u64,
    pub threads: Vec<ThreadRecord>,
    /// By their ids.
    pub objects: BTreeMap<u64, Object>,
    /// By their object, their peer, and whether they are for epochs.
    pub channels: BTreeMap<(u64, i32, bool), Channel>,
    /// The active ones, by their handles.
    pub requests: BTreeMap<u64, Call>,
    /// Names and sizes, by handle.
    types: HashMap<u64, (Option<&'static str>, Option<u64>)>,
    runs: Vec<Run>,
}

#[derive(Clone)]
pub struct ThreadRecord {
    pub pulse: Pulse,
    /// The call that it is in, unless that is a poll. A send-and-receive is two, the send first.
    pub current: Vec<Call>,
    /// The latest first, the current call included.
    pub history: Vec<Call>,
    /// The polls that have found nothing since its last other call.
    pub polls: Vec<Call>,
    /// It has polled between two of our looks.
    pub is_polling: bool,
    pub last_error: Option<Call>,
    pub awaited: Vec<Awaited>,
}

/// A request that the last wait or test was given. Null and inactive ones are left out.
#[derive(Clone, Copy)]
pub enum Awaited {
    Known(Call),
    /// The one that a library gives for whatever was complete at once.
    Complete,
    Unknown,
}

/// Whether a thread is in a call that may block, going by its pulse alone.
pub fn is_inside(pulse: &Pulse) -> bool {
    pulse.tid != 0 && (1..raw::POLLING).contains(&pulse.current)
}

/// Whether no thread has done anything between two readings but poll in vain.
pub fn is_unchanged(earlier: &[Pulse], later: &[Pulse]) -> bool {
    let essence = |it: &Pulse| (it.tid, it.calls, it.completed, is_inside(it));
    earlier.iter().map(essence).eq(later.iter().map(essence))
}

impl ThreadRecord {
    pub fn action(&self) -> Option<Action> {
        self.current.last().map(|call| function_of(call).action)
    }

    /// Whether it is in a call that may last until some other rank acts.
    pub fn is_blocked(&self) -> bool {
        self.current.last().is_some_and(|call| function_of(call).mode == Mode::Blocking)
    }
}

impl RankRecord {
    /// Of a rank that has only initialised MPI, for simulations to fill.
    pub fn initial(rank: Rank, size: u32) -> Self {
        let members = Group { size, start: 0, length: 1, hash: 0 };
        let world = Object { id: raw::WORLD, rank: rank.0, members, ..bytemuck::Zeroable::zeroed() };
        Self {
            library: MpiLibrary::OpenMpi,
            constants: raw::predefined::constants(rankscope_record::layout::abi::OPEN_MPI),
            phase: MpiPhase::Running,
            rank,
            size,
            is_concurrent: false,
            is_reliable: true,
            live_objects: 0,
            threads: Vec::new(),
            objects: [(world.id, world)].into(),
            channels: BTreeMap::new(),
            requests: BTreeMap::new(),
            types: HashMap::new(),
            runs: vec![Run { first: 0, stride: 1, count: size }],
        }
    }

    /// Marks the threads that have polled since `earlier` was read.
    pub fn note_polling(&mut self, earlier: &[Pulse]) {
        for (thread, before) in self.threads.iter_mut().zip(earlier) {
            thread.is_polling = thread.pulse.polls != before.polls && !thread.polls.is_empty();
        }
    }

    pub fn is_finalizing(&self) -> bool {
        self.phase == MpiPhase::Finalized
            || self.threads.iter().any(|it| it.action() == Some(Action::Finalize))
    }

    /// Its recent calls and its open requests. A call may be among both.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.threads.iter().flat_map(|thread| &thread.history).chain(self.requests.values())
    }

    fn runs_of(&self, group: &Group) -> Option<&[Run]> {
        let runs = self.runs.get(group.start.into()..)?.get(..group.length.into())?;
        let total: u64 = runs.iter().map(|run| u64::from(run.count)).sum();
        (total == group.size.into() && group.size <= self.size).then_some(runs)
    }

    /// As ranks of the world. `None` where the probe could not afford to ask.
    pub fn members(&self, group: &Group) -> Option<impl Iterator<Item = Rank> + '_> {
        Some(self.runs_of(group)?.iter().flat_map(|run| (0..run.count).map(|step| nth(run, step))))
    }

    pub fn member(&self, group: &Group, number: i32) -> Option<Rank> {
        let mut left = u32::try_from(number).ok()?;
        self.runs_of(group)?.iter().find_map(|run| match left.checked_sub(run.count) {
            Some(rest) => {
                left = rest;
                None
            }
            None => Some(nth(run, left)),
        })
    }
}

fn nth(run: &Run, step: u32) -> Rank {
    Rank(run.first.wrapping_add_signed(run.stride.wrapping_mul(step as i32)))
}

/// The group whose numbers name the peers of messages.
pub fn peers_of(object: &Object) -> &Group {
    if object.remote.size > 0 { &object.remote } else { &object.members }
}
