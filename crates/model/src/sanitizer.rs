//! What compute-sanitizer has found under `--check gpu`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, Location};
use crate::gpu::{ThreadId, Verb};
use crate::rank::Rank;
use crate::report::Excerpt;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    /// For each rank and each of its processes, the errors in the order of their first report.
    pub logs: BTreeMap<(Rank, usize), Vec<Error>>,
}

impl Observed {
    pub fn is_troubled(&self) -> bool {
        self.logs.values().any(|errors| !errors.is_empty())
    }

    pub fn merge(&mut self, other: Self) {
        self.logs.extend(other.logs);
    }
}

/// One flaw at one place, however many threads and launches have it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub flaw: Flaw,
    /// On the GPU, from the innermost to the kernel. Empty for an error in a call of the host's.
    pub frames: Vec<Frame>,
    /// On the host, at the launch or the call.
    pub host_frames: Vec<Frame>,
    pub source: Option<Excerpt>,
    pub example: Example,
    /// The last of the threads that were reported.
    pub last_thread: Option<ThreadId>,
    pub reports: u64,
    /// The tool had more reports than it printed.
    pub is_capped: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Flaw {
    Access {
        verb: Verb,
        space: String,
        bytes: Option<u64>,
        is_misaligned: bool,
    },
    /// A kernel, or a copy, reads memory that nothing has written.
    Unset {
        space: String,
        bytes: Option<u64>,
    },
    Race {
        verb: Verb,
        other_verb: Verb,
        other: Location,
        is_within_warp: bool,
    },
    Assertion,
    /// In the tool's own words.
    Barrier(String),
    Other(String),
}

impl Default for Flaw {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

/// The details of one report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub thread: Option<ThreadId>,
    /// Of a race: the thread that made the other access.
    pub other_thread: Option<ThreadId>,
    pub address: Option<u64>,
    /// The live allocation that is nearest to the address.
    pub allocation: Option<std::ops::Range<u64>>,
    /// Lines of the tool's that have no field here.
    pub remarks: Vec<String>,
}

fn is_same_place(a: &Location, b: &Location) -> bool {
    match (a.line, b.line) {
        (Some(_), Some(_)) => (&a.file, a.line) == (&b.file, b.line),
        _ => (&a.function, a.function_offset) == (&b.function, b.function_offset),
    }
}

impl Error {
    /// Where it happened: on the GPU, or else on the host.
    pub fn stack(&self) -> &[Frame] {
        if self.frames.is_empty() { &self.host_frames } else { &self.frames }
    }

    /// Whether both are one mistake in the source.
    pub fn is_like(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.stack(), other.stack());
        match (&self.flaw, &other.flaw, ours.first().zip(theirs.first())) {
            // Either access of a race may come first.
            (Flaw::Race { other: a, .. }, Flaw::Race { other: b, .. }, Some((ours, theirs))) => {
                let (ours, theirs) = (&ours.location, &theirs.location);
                is_same_place(ours, theirs) && is_same_place(a, b)
                    || is_same_place(ours, b) && is_same_place(a, theirs)
            }
            (a, b, _) => {
                let is_same = |(a, b): (&Frame, &Frame)| is_same_place(&a.location, &b.location);
                a == b && ours.len() == theirs.len() && ours.iter().zip(theirs).all(is_same)
            }
        }
    }
}
