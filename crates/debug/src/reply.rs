//! What one rank answers. Equal answers merge, so they leave out what differs for no reason.

use std::fmt;

use rankscope_model::{Frame, Location};
use serde::{Deserialize, Serialize};

use crate::{BreakpointId, State, Table};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// Empty while a breakpoint waits for a library, and for a watchpoint.
    Placed(Vec<Location>),
    Hits(Vec<(BreakpointId, u64)>),
    State(State),
    Process {
        host: String,
        pid: i32,
        program: String,
    },
    Value(Shown),
    Values(Vec<Shown>),
    Truth(bool),
    Text(String),
    Bytes(Vec<u8>),
    Statistics(Statistics),
    Array(Elements),
    /// From the innermost frame outwards.
    Stack {
        frames: Vec<Frame>,
        selected: u32,
    },
    Threads(Vec<ThreadInfo>),
    Frame {
        thread: u32,
        depth: u32,
        frame: Frame,
    },
    Source {
        file: String,
        first_line: u32,
        lines: Vec<String>,
        marked: Option<u32>,
    },
    Instructions(Vec<Instruction>),
    Names(Vec<String>),
    Table(Table),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shown {
    pub name: String,
    /// Names the same value again, from the same frame.
    pub expression: String,
    pub type_name: String,
    pub text: String,
    /// Such as "not yet assigned".
    pub note: Option<String>,
    /// The number of its members or elements.
    pub parts: u64,
    pub is_array: bool,
    /// Its text has an address in it, and so differs between ranks for no reason. This says what matters.
    pub gist: Option<String>,
}

/// Numbers are text that reads back exactly, so that replies can be compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Statistics {
    pub count: u64,
    pub nans: u64,
    pub infinities: u64,
    pub zeros: u64,
    /// Of the finite elements.
    pub least: Option<String>,
    pub greatest: Option<String>,
    pub mean: Option<String>,
    pub deviation: Option<String>,
    /// The subscript of the first element that is not finite.
    pub first_bad: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Elements {
    /// As NumPy spells it, such as `<f8`.
    pub dtype: String,
    /// Of the whole array: the lower bound and the length of each dimension, as the source writes them.
    pub dimensions: Vec<(i64, u64)>,
    pub is_column_major: bool,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ThreadInfo {
    pub number: u32,
    pub name: String,
    pub is_selected: bool,
    /// The user's innermost. Without one, its function may say whose thread it is.
    pub frame: Option<Frame>,
    pub inside: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instruction {
    pub address: u64,
    pub bytes: Vec<u8>,
    pub text: String,
    pub location: Location,
    pub is_current: bool,
    pub explanation: Option<String>,
}

/// Why a rank has not done what was asked. It is then as it was.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Refusal {
    Running,
    Ended,
    /// The expression calls a function of the program, which takes [`Motion::Call`](crate::Motion::Call).
    NeedsCall,
    /// No binary that is loaded has the location. The sentence names the nearest match.
    NoSuchSpot(String),
    /// A sentence that says what to do.
    Because(String),
}

impl Refusal {
    pub fn because(why: impl fmt::Display) -> Self {
        Self::Because(why.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running; `interrupt` stops it",
            Self::Ended => "no longer under the debugger",
            Self::NeedsCall => "this calls a function of the program; use `call`",
            Self::NoSuchSpot(why) | Self::Because(why) => why,
        })
    }
}

impl std::error::Error for Refusal {}
