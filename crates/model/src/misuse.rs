//! What `--check mpi` has found.

use std::collections::BTreeMap;
use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use crate::frame::{self, Frame, Owner};
use crate::rank::{Rank, RankSet};
use crate::report::Excerpt;
use crate::word::Word;

/// More than this would be read by nobody.
const MOST_MISUSES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    /// In the order of their discovery.
    pub misuses: Vec<Misuse>,
    pub is_checked: bool,
    /// Where the ranks that failed after `MPI_Finalize` had called it.
    pub finalizations: BTreeMap<Rank, Place>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub frames: Vec<Frame>,
    pub source: Option<Excerpt>,
}

/// One side of a misuse. `P` is how its place is named.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call<P = Place> {
    pub ranks: RankSet,
    /// Empty where it is no call to MPI.
    pub function: String,
    pub place: P,
    /// What it is to the misuse, such as "sent".
    #[serde(deserialize_with = "crate::word::read")]
    pub role: Word,
    /// What it does, such as "sends 4 MPI_INT to rank 1". Empty where the flaw says it all.
    pub deed: String,
}

/// One fault, on however many ranks and in however many steps. The calls are those of its first time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Misuse<P = Place> {
    pub flaw: Flaw,
    pub ranks: RankSet,
    pub times: u64,
    /// How many others had been found before it.
    pub order: u64,
    /// The first is the one to blame.
    pub calls: Vec<Call<P>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Flaw {
    /// The signatures first differ in this element, from 0: the blamed call's type, and the other's.
    Types {
        element: u64,
        #[serde(deserialize_with = "crate::word::read")]
        own: Word,
        #[serde(deserialize_with = "crate::word::read")]
        other: Word,
        is_collective: bool,
    },
    Truncated {
        sent: u64,
        room: u64,
    },
    /// The blamed call's bytes in a collective, and the other's.
    Counts {
        own: u64,
        other: u64,
    },
    Roots {
        own: i32,
        other: i32,
    },
    Reductions {
        #[serde(deserialize_with = "crate::word::read")]
        own: Word,
        #[serde(deserialize_with = "crate::word::read")]
        other: Word,
    },
    /// Of user-defined operations.
    ReductionFunctions,
    /// Which collective it is on its communicator, from 1.
    Collectives {
        number: u64,
        communicator: String,
    },
    /// The blamed ranks never made the call.
    Skipped {
        number: u64,
        communicator: String,
    },
    NeverReceived {
        by: RankSet,
    },
    /// The calls are a cycle.
    ReliesOnBuffering,
    ReliesOnLooseCollective,
    /// The first change is within these bytes of so many.
    Changed {
        from: u64,
        to: u64,
        size: u64,
    },
    Freed {
        is_written: bool,
    },
    /// Else the frame is still there, and has shrunk.
    Returned {
        is_written: bool,
        is_frame_gone: bool,
    },
    /// Fortran's copy of an array section, on the stack.
    Temporary {
        is_written: bool,
    },
    /// The program has written this byte of a receive buffer.
    Written {
        byte: u64,
    },
    Overlap {
        is_written: bool,
        other_is_written: bool,
    },
    Aliased {
        are_both_received: bool,
    },
    Overrun {
        is_written: bool,
        needed: u64,
        available: u64,
        variable: Option<String>,
    },
    /// Such as "a negative count, -1".
    Argument(String),
    /// The library has returned an error of this class.
    Error {
        #[serde(deserialize_with = "crate::word::read")]
        name: Word,
        #[serde(deserialize_with = "crate::word::read")]
        meaning: Word,
    },
    /// It is not certain where several requests had one handle.
    LostRequest {
        is_certain: bool,
    },
    ThreadLevel {
        #[serde(deserialize_with = "crate::word::read")]
        level: Word,
        is_concurrent: bool,
    },
    Restarted,
    NotFinalized,
}

impl Place {
    pub fn user_frame(&self) -> Option<&Frame> {
        frame::user_frame(&self.frames).map(|index| &self.frames[index])
    }

    /// The frame that calls MPI, where that is a library's. A script's calls all come from one such.
    pub fn library_frame(&self) -> Option<&Frame> {
        let is_script = |it: &Frame| it.location.module.is_none();
        let first = self.frames.iter().find(|it| it.owner != Owner::Runtime)?;
        Some(first)
            .filter(|it| it.owner == Owner::Library && (is_script(it) || !self.frames.iter().any(is_script)))
    }

    /// Equal for the calls of one line, or of one instruction where there is no line. A fault in a
    /// library is the same from wherever the program comes there.
    pub fn key(&self) -> String {
        let frame = self.library_frame().or(self.user_frame()).or(self.frames.first());
        frame.map(|it| it.location.to_string()).unwrap_or_default()
    }
}

impl Misuse {
    fn places(&self) -> Vec<String> {
        let calls = match self.flaw {
            // One wrong level makes every call wrong.
            Flaw::ThreadLevel { .. } | Flaw::NotFinalized => &[],
            Flaw::Types { is_collective: false, .. } | Flaw::Truncated { .. } | Flaw::Overlap { .. } => {
                &self.calls[..]
            }
            Flaw::ReliesOnBuffering | Flaw::ReliesOnLooseCollective => &self.calls[..],
            _ => &self.calls[..self.calls.len().min(1)],
        };
        let mut places: Vec<String> = calls.iter().map(|call| call.place.key()).collect();
        places.sort();
        places.dedup();
        places
    }

    fn rank_of_example(&self) -> impl Ord + use<> {
        (self.order, self.calls.first().map(|call| call.ranks.first()))
    }
}

impl Observed {
    pub fn is_troubled(&self) -> bool {
        !self.misuses.is_empty()
    }

    pub fn add(&mut self, mut new: Misuse) {
        let places = new.places();
        let is_same =
            |it: &Misuse| discriminant(&it.flaw) == discriminant(&new.flaw) && it.places() == places;
        if let Some(index) = self.misuses.iter().position(is_same) {
            let mut later = self.misuses.remove(index);
            if later.rank_of_example() < new.rank_of_example() {
                std::mem::swap(&mut later, &mut new);
            }
            new.ranks.add(&later.ranks);
            new.times = new.times.saturating_add(later.times);
        }
        self.misuses.push(new);
        self.misuses.sort_by_key(Misuse::rank_of_example);
        self.misuses.truncate(MOST_MISUSES);
    }

    pub fn merge(&mut self, other: Self) {
        other.misuses.into_iter().for_each(|misuse| self.add(misuse));
        self.is_checked |= other.is_checked;
        self.finalizations.extend(other.finalizations);
    }
}
