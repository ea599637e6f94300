//! Who waits for whom, and what MPI's record says of it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::activity::Activity;
use crate::end::{End, Moment, MpiLibrary};
use crate::frame::{Location, at, is_default};
use crate::rank::{Rank, RankSet};

/// One MPI call, with its peer as a rank of the world.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    pub function: String,
    /// The communicator, window or file, unless that is `MPI_COMM_WORLD`.
    #[serde(skip_serializing_if = "is_default")]
    pub on: Option<String>,
    /// "from rank 3", "to rank 1", "from any rank" or "with root 0".
    #[serde(skip_serializing_if = "is_default")]
    pub peer: Option<String>,
    /// The peer's number in the communicator, where that is another.
    #[serde(skip_serializing_if = "is_default")]
    pub peer_there: Option<i32>,
    /// -1 for any.
    #[serde(skip_serializing_if = "is_default")]
    pub tag: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub count: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub datatype: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub offset: Option<i64>,
    /// Which collective it is on its communicator, from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub number: Option<u64>,
    /// The code that it returned.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<i32>,
    pub location: Option<Location>,
}

impl Call {
    /// "16 MPI_INT"
    pub fn amount(&self) -> Option<String> {
        Some(format!("{} {}", self.count?, self.datatype.as_deref()?))
    }

    /// " at solver.c:26", or nothing.
    pub fn at(&self) -> String {
        at(&self.location)
    }
}

/// "MPI_Recv (from rank 3, tag 0, 1 MPI_INT)"
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let tag = self.tag.map(|tag| if tag == -1 { "any tag".to_owned() } else { format!("tag {tag}") });
        let (offset, on) =
            (self.offset.map(|it| format!("offset {it}")), self.on.as_ref().map(|it| format!("on {it}")));
        let there = self.peer_there.map(|number| format!(" [{number} there]")).unwrap_or_default();
        let peer = self.peer.as_ref().map(|peer| format!("{peer}{there}"));
        let details: Vec<String> = [peer, tag, self.amount(), offset, on].into_iter().flatten().collect();
        match details.is_empty() {
            true => write!(f, "{}", self.function),
            false => write!(f, "{} ({})", self.function, details.join(", ")),
        }
    }
}

/// Threads that wait at one place. The details are those of the lowest rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waiters {
    pub ranks: RankSet,
    pub call: Call,
    /// They call it again and again.
    #[serde(skip_serializing_if = "is_default")]
    pub polling: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub worker: bool,
    /// The first of the requests that cannot complete yet.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: Vec<Call>,
    /// Empty if all that they need has been done.
    pub waits_for: RankSet,
    /// One of those would do.
    #[serde(skip_serializing_if = "is_default")]
    pub for_any: bool,
    /// The ranks differ in whom they wait for.
    #[serde(skip_serializing_if = "is_default")]
    pub varied: bool,
    /// The calls before, the latest first.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Vec<Call>,
}

/// Sends that no receive has taken, or receives that no send has met.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Queued {
    pub rank: Rank,
    pub call: Call,
    pub times: u32,
}

/// Something that may be why a rank waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Clue {
    /// A receive, and an unmatched send that would fit it but for one thing.
    NearMiss { receiver: Rank, receive: Box<Call>, sender: Rank, send: Box<Call>, differs: Difference },
    /// A receive from any rank waits, and these ranks have sent it fewer messages than all others have.
    Behind { receiver: Rank, ranks: RankSet, sent: u32, others_sent: u32 },
    /// Ranks have made different calls as the same collective. The largest side is the last.
    Disagreement { sides: Vec<(RankSet, Call)> },
    /// An earlier call returned an error.
    Error { ranks: RankSet, call: Box<Call>, library: MpiLibrary },
    /// They have finished `MPI_Finalize`.
    Departed(RankSet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Difference {
    Tag,
    Communicator,
    Source,
    Destination,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    /// The smallest groups first.
    pub waiters: Vec<Waiters>,
    pub sends: Vec<Queued>,
    pub receives: Vec<Queued>,
    /// How many more of those two there are.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted: u64,
    /// The ranks outside MPI at which the waits end.
    pub awaited: RankSet,
    #[serde(skip)]
    pub clues: Vec<Clue>,
}

/// A job that we end because it cannot go on, or has not for as long as the user allows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Standstill {
    pub at: Moment,
    /// For how long there was no progress, where that is the reason.
    pub quiet_ms: Option<u64>,
    /// Some ranks have not finished starting.
    pub is_starting: bool,
    pub shape: Shape,
    pub blamed: RankSet,
    /// The first blamed thread, if it is in MPI.
    pub scene: Option<End>,
    /// Threads outside MPI that are blamed or in the cycle. Those of one rank stand for its like.
    pub activities: Vec<(RankSet, Activity)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    Deadlock {
        /// All that wait for each other. Others may wait for them.
        core: RankSet,
        /// One way round. Empty where the waits end at a rank that has left.
        cycle: Vec<Rank>,
        /// It does not rest on a thread that polls, or that a signal could wake.
        is_proven: bool,
        /// A library that buffered more, or synchronised less, might have let it pass.
        is_up_to_library: bool,
    },
    /// The waits end at threads that wait for no other.
    #[default]
    Straggler,
    /// The waits end inside MPI.
    InsideLibrary {
        /// We know what the calls need, and every rank has done that.
        is_understood: bool,
    },
}

/// What MPI's record adds to a rank's failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mishap {
    /// The call that it failed in.
    pub call: Option<Call>,
    /// The receives that this call was to complete, with the messages that are too long for them.
    pub overflows: Vec<Overflow>,
    /// A negative entry in one of the call's arrays of counts or displacements.
    pub negative_entry: Option<i64>,
    /// How many communicators it holds, and where most were made, with their number.
    pub hoard: Option<(u64, u64, Call)>,
    pub earlier_error: Option<Call>,
    pub library: MpiLibrary,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overflow {
    pub receive: Call,
    pub sender: Rank,
    pub send: Call,
}

/// A thread outside MPI in a standstill. That of the first of `ranks` stands for its like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadWait {
    pub ranks: RankSet,
    pub thread: i32,
    pub main: bool,
    /// Follows "thread 12".
    pub predicate: String,
    /// The one thread of its process that it needs.
    pub waits_for: Option<i32>,
    pub location: Option<Location>,
}
