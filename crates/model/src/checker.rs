//! What Valgrind's tools and the compilers' sanitizers have found.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::frame::{self, Frame, Site};
use crate::profile::Profile;
use crate::rank::RankSet;
use crate::report::{Excerpt, Kind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub errors: Vec<Error>,
    /// For each obstacle, the ranks that met it.
    pub obstacles: BTreeMap<Obstacle, RankSet>,
    pub profiles: Vec<Profile>,
    /// The ranks that have been checked or profiled as asked.
    pub checked: RankSet,
}

impl Observed {
    pub fn has_news(&self) -> bool {
        !(self.errors.is_empty() && self.obstacles.is_empty() && self.profiles.is_empty())
    }

    /// Counts are the most of any one process, so adding the same error again changes nothing.
    pub fn add(&mut self, mut error: Error) {
        let identity = error.identity();
        if let Some(index) = self.errors.iter().position(|known| known.identity() == identity) {
            let mut other = self.errors.remove(index);
            if other.precedence() < error.precedence() {
                std::mem::swap(&mut other, &mut error);
            }
            error.ranks.add(&other.ranks);
            error.times = error.times.max(other.times);
            error.leaked = error.leaked.max(other.leaked);
        }
        let index = self.errors.partition_point(|known| known.precedence() <= error.precedence());
        self.errors.insert(index, error);
    }

    pub fn add_profile(&mut self, profile: Profile) {
        match self.profiles.iter_mut().find(|it| (&it.tool, &it.measure) == (&profile.tool, &profile.measure))
        {
            Some(known) => known.merge(profile),
            None => self.profiles.push(profile),
        }
    }

    pub fn merge(&mut self, other: Self) {
        other.errors.into_iter().for_each(|error| self.add(error));
        for (obstacle, ranks) in other.obstacles {
            self.obstacles.entry(obstacle).or_default().add(&ranks);
        }
        other.profiles.into_iter().for_each(|profile| self.add_profile(profile));
        self.checked.add(&other.checked);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Checker {
    #[default]
    Memcheck,
    Helgrind,
    Address,
    Thread,
    Leak,
    Undefined,
    /// MemorySanitizer.
    Memory,
}

impl Checker {
    pub fn name(self) -> &'static str {
        match self {
            Self::Memcheck => "memcheck",
            Self::Helgrind => "helgrind",
            Self::Address => "AddressSanitizer",
            Self::Thread => "ThreadSanitizer",
            Self::Leak => "LeakSanitizer",
            Self::Undefined => "UndefinedBehaviorSanitizer",
            Self::Memory => "MemorySanitizer",
        }
    }

    pub fn is_valgrind(self) -> bool {
        matches!(self, Self::Memcheck | Self::Helgrind)
    }
}

/// Why Valgrind could not check a program, or not to its end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Obstacle {
    pub program: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    /// The bytes that its code and static data take. It ran unchecked.
    TooLarge(u64),
    /// It ran unchecked.
    Static,
    /// It ran with the sanitizer that it was built with.
    Sanitized,
    /// The instruction's first bytes.
    UnknownInstruction(Vec<u8>),
    UnreadableDebugInfo,
    /// Valgrind ended the process, in these words.
    GaveUp(String),
    /// The job has run no program that is checked.
    NoProgram,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Flaw {
    /// Of memory that the program has no right to.
    Access,
    Unset,
    InvalidFree,
    MismatchedFree,
    Leak,
    Race,
    LockOrder,
    /// Of integers: an overflow, a division by zero or a bad shift.
    Arithmetic,
    #[default]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub is_write: bool,
    pub bytes: u64,
}

/// The object in or near which an address lies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub area: Area,
    pub name: Option<String>,
    pub bytes: Option<u64>,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Area {
    Heap,
    Freed,
    Stack,
    Static,
}

/// With the distance in bytes, from the nearer end or else from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Position {
    Before(u64),
    Inside(u64),
    After(u64),
    Unknown,
}

/// What another stack has to do with an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Allocated,
    Freed,
    /// The function in whose frame the memory lies.
    Declared,
    OtherAccess(Access),
    OtherLock,
}

/// One mistake in the source. The details are those of its first report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub checker: Checker,
    pub flaw: Flaw,
    /// The tool's own headline.
    pub words: String,
    pub access: Option<Access>,
    pub object: Option<Object>,
    pub frames: Vec<Frame>,
    pub others: Vec<(Role, Vec<Frame>)>,
    pub source: Option<Excerpt>,
    /// Of a race: the statement that makes the other access.
    pub other_statement: Option<String>,
    /// A sanitizer's whole report.
    pub original: Option<String>,
    pub ranks: RankSet,
    /// How many other errors its process had before.
    pub order: u32,
    pub times: u64,
    /// Bytes and blocks.
    pub leaked: (u64, u64),
}

/// What reports must share to be of one mistake.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity(Checker, Flaw, Kind, Vec<Site>, Option<String>);

fn place(frames: &[Frame]) -> Vec<Site> {
    frame::sites(frame::user_frame(frames).map_or(frames, |index| &frames[index..=index]))
}

impl Error {
    pub fn other(&self, is_wanted: impl Fn(Role) -> bool) -> Option<&[Frame]> {
        self.others.iter().find(|(role, _)| is_wanted(*role)).map(|(_, frames)| &frames[..])
    }

    pub fn kind(&self) -> Kind {
        match (self.flaw, self.object.as_ref().map(|it| it.area)) {
            (Flaw::Access, Some(Area::Heap)) => Kind::HeapOverflow,
            (Flaw::Access, Some(Area::Freed)) => Kind::UseAfterFree,
            (Flaw::Unset, _) => Kind::Uninitialized,
            (Flaw::InvalidFree | Flaw::MismatchedFree, _) => Kind::InvalidFree,
            (Flaw::Leak, _) => Kind::Leak,
            (Flaw::Race, _) => Kind::DataRace,
            (Flaw::LockOrder, _) => Kind::Deadlock,
            (Flaw::Arithmetic, _) => Kind::Arithmetic,
            (Flaw::Access | Flaw::Other, _) => Kind::RuntimeError,
        }
    }

    pub fn identity(&self) -> Identity {
        let name = self.object.as_ref().and_then(|it| it.name.as_deref()).filter(|_| self.flaw == Flaw::Race);
        let function = frame::user_frame(&self.frames).map(|index| self.frames[index].function());
        let (places, detail) = match name.zip(function) {
            // One shared variable races at each of its uses.
            Some((name, function)) => (Vec::new(), Some(format!("{name} {function}"))),
            None => {
                let mut places = place(&self.frames);
                // Either access of a race may come first.
                places.extend(self.other(|it| matches!(it, Role::OtherAccess(_))).map_or(Vec::new(), place));
                places.sort();
                (places, None)
            }
        };
        Identity(self.checker, self.flaw, self.kind(), places, detail)
    }

    /// An earlier error may be the cause of a later one. A leak is the cause of none.
    fn precedence(&self) -> impl Ord + use<> {
        (self.flaw == Flaw::Leak, self.order, self.ranks.first())
    }
}
