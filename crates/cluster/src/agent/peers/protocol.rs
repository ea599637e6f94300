//! What the agents of a launch ask and tell each other. Moments are on the root's wall clock.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use rankscope_inspect::Memory;
use rankscope_model::activity::Activity;
use rankscope_model::end::{End, Ending};
use rankscope_model::waits::{Clue, Standstill};
use rankscope_model::{Location, Observation, Rank, RankSet};
use rankscope_mpi::{RankRecord, Source};
use rankscope_tree::Protocol;
use rankscope_waits::View;
use serde::{Deserialize, Serialize};

use crate::Occasion;

/// Only the earliest can be a cause.
const MOST_KILLS: usize = 256;

#[derive(Clone, Debug)]
pub struct Agents;

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// Whether anything moves; and what has been seen so far, if that is wanted.
    Progress {
        with_part: bool,
    },
    /// Look at all ranks, and hold those that fail until `Release`.
    Survey {
        trouble: Trouble,
        with_records: bool,
    },
    Records(Depth),
    /// Whether these threads, each with its bytes in doubt, have had their chance to leave MPI.
    Confirm(Vec<(Rank, i32, u64)>),
    /// The exact stacks of these ranks, and whether they are still as their records showed them.
    Stacks(RankSet),
    Locate(Vec<(Rank, Vec<u64>)>),
    Pronounce(Box<Verdict>),
    Release,
    Terminate,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Depth {
    /// Only the ranks that have been at rest.
    Blocked,
    /// All, with what their threads wait for.
    Threads,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Trouble {
    /// For which to report it, if that is due yet.
    pub occasion: Option<Occasion>,
    /// A rank has failed, so that whatever follows is fallout.
    pub is_known: bool,
    /// Its values are compared with the other ranks'.
    pub failure: Option<Box<End>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Verdict {
    pub standstill: Standstill,
    pub threads: Vec<(Rank, i32)>,
    pub accomplices: Vec<(Rank, i32)>,
    /// The threads of the ranks in those two lists.
    pub activities: Vec<(Rank, Vec<Activity>)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Notice {
    Ranks {
        watched: RankSet,
        size: u32,
    },
    Trouble(Trouble),
    /// A check has found something, and the ranks go on.
    Finding,
    /// With the records of its ranks, for which others may still wait.
    Finished(Box<Part>, Vec<Shown>),
}

/// What some nodes have seen.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Part {
    pub seen: Observation,
    /// Deaths by another's signal stay apart, until it is known which the launcher has caused.
    pub kills: Vec<End>,
    /// Of `seen.waits`, which does not carry them.
    pub clues: Vec<Clue>,
    pub had_casualty: bool,
    pub stop_took_effect: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    /// `None` where no rank is left.
    pub quiet: Option<Duration>,
    pub is_starting: bool,
    /// Some rank is neither in a long call nor waiting for a thread.
    pub is_moving: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Shown {
    pub rank: Rank,
    pub tape: Option<Tape>,
    pub polling: Vec<bool>,
    pub threads: Vec<Activity>,
    pub failed_thread: Option<i32>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    pub part: Part,
    pub progress: Progress,
    pub views: Vec<Shown>,
    pub is_refuted: bool,
    pub places: Vec<((Rank, Vec<u64>), Location)>,
}

pub fn is_kill(end: &End) -> bool {
    matches!(end.ending, Ending::Signalled { .. } | Ending::Vanished) && !end.ending.is_crash()
}

/// As `Observation::merge`, for a standstill of which each node has examined its own ranks.
pub fn merge_seen(seen: &mut Observation, mut other: Observation) {
    if let Some((ours, theirs)) = seen.standstill.as_mut().zip(other.standstill.as_mut())
        && ours.blamed == theirs.blamed
    {
        ours.scene = ours.scene.take().or(theirs.scene.take());
        theirs.activities.retain(|it| !ours.activities.contains(it));
        ours.activities.append(&mut theirs.activities);
        let blamed = &ours.blamed;
        ours.activities.sort_by_key(|(ranks, _)| (!ranks.intersects(blamed), ranks.len(), ranks.first()));
    }
    seen.merge(other);
}

impl Part {
    pub fn merge(&mut self, other: Part) {
        merge_seen(&mut self.seen, other.seen);
        self.kills.extend(other.kills);
        self.kills.sort_by_key(|end| (end.at, end.ranks.first()));
        self.kills.truncate(MOST_KILLS);
        if self.clues.is_empty() {
            self.clues = other.clues;
        }
        self.had_casualty |= other.had_casualty;
        self.stop_took_effect |= other.stop_took_effect;
    }

    pub fn shifted(mut self, microseconds: i64) -> Self {
        self.seen.shift(microseconds);
        self.kills.iter_mut().for_each(|end| end.at.0 = end.at.0.saturating_add_signed(microseconds));
        self
    }
}

impl Progress {
    pub fn merge(&mut self, other: Progress) {
        self.quiet = self.quiet.into_iter().chain(other.quiet).min();
        self.is_starting |= other.is_starting;
        self.is_moving |= other.is_moving;
    }
}

impl Protocol for Agents {
    const VERSION: &'static str = concat!("rankscope ", env!("CARGO_PKG_VERSION"));
    type Question = Question;
    type Answer = Answer;
    type Notice = Notice;

    fn merge(answer: &mut Answer, other: Answer) {
        answer.part.merge(other.part);
        answer.progress.merge(other.progress);
        answer.views.extend(other.views);
        answer.is_refuted |= other.is_refuted;
        answer.places.extend(other.places);
    }
}

/// The bytes that reading a rank's MPI record has asked for, in their order and compressed. Played
/// back, they give the same record, through the same checks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Tape {
    length: usize,
    bytes: Vec<u8>,
}

struct Recorder<'a>(&'a dyn Memory, RefCell<Vec<u8>>);

impl Memory for Recorder<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = self.0.read(address, buffer);
        self.1.borrow_mut().extend(&*buffer);
        length
    }
}

struct Player<'a>(Cell<&'a [u8]>);

impl Memory for Player<'_> {
    fn read(&self, _: u64, buffer: &mut [u8]) -> usize {
        let Some((next, rest)) = self.0.get().split_at_checked(buffer.len()) else { return 0 };
        buffer.copy_from_slice(next);
        self.0.set(rest);
        buffer.len()
    }
}

impl Tape {
    pub fn of(source: Source) -> Option<Self> {
        let recorder = Recorder(source.memory, RefCell::default());
        Source { memory: &recorder, address: source.address }.read()?;
        let bytes = recorder.1.into_inner();
        Some(Self { length: bytes.len(), bytes: lz4_flex::compress(&bytes) })
    }

    fn play(&self) -> Option<RankRecord> {
        let length = self.length.min(2 * size_of::<rankscope_record::layout::Record>());
        let bytes = lz4_flex::decompress(&self.bytes, length).ok()?;
        Source { memory: &Player(Cell::new(&bytes)), address: 0 }.read()
    }
}

impl Shown {
    pub fn view(&self) -> View {
        let mut record = self.tape.as_ref().and_then(Tape::play);
        for (thread, &was_polling) in record.iter_mut().flat_map(|it| &mut it.threads).zip(&self.polling) {
            thread.is_polling = was_polling && !thread.polls.is_empty();
        }
        View { record, threads: self.threads.clone() }
    }
}
