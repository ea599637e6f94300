//! Breakpoints, watchpoints and tracepoints.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Among the expressions that are logged: the frame's arguments and variables, in brief.
pub const LOCALS: &str = "$locals";

/// Chosen by the view.
pub type BreakpointId = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Breakpoint {
    pub id: BreakpointId,
    pub trigger: Trigger,
    /// Evaluated on the node. One that cannot be evaluated stops the rank, or is logged, with the reason.
    pub condition: Option<String>,
    pub thread: Option<u32>,
    pub visits: Visits,
    pub effect: Effect,
    pub is_enabled: bool,
    /// A location that no binary has is refused, unless it may wait for a library.
    pub may_wait: bool,
}

impl Breakpoint {
    pub fn new(id: BreakpointId, trigger: Trigger) -> Self {
        let (visits, effect) = (Visits::ALL, Effect::Stop);
        Self { id, trigger, condition: None, thread: None, visits, effect, is_enabled: true, may_wait: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Trigger {
    At(Spot),
    /// The bytes that the expression names in the request's frame, on every thread. If they are on the
    /// stack, the watchpoint ends with their frame.
    Watch {
        expression: String,
        access: Access,
    },
    Throw,
    Catch,
    /// The start of every kernel on a GPU.
    Launch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Change,
    Read,
    Any,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    Stop,
    /// Sends a [`Visit`](crate::Visit) with these values, and goes on.
    Log {
        expressions: Vec<String>,
        with_stack: bool,
    },
}

/// Which hits count, among those whose condition holds. Each rank counts its own, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Visits {
    pub first: u64,
    pub every: u64,
    /// A temporary breakpoint has 1.
    pub times: Option<u64>,
}

impl Visits {
    pub const ALL: Self = Self { first: 1, every: 1, times: None };

    pub fn includes(&self, hit: u64) -> bool {
        let since = hit.checked_sub(self.first).filter(|since| since % self.every.max(1) == 0);
        since.is_some_and(|since| self.times.is_none_or(|times| since / self.every.max(1) < times))
    }

    /// Whether no hit after this one is included.
    pub fn end_by(&self, hit: u64) -> bool {
        let last =
            |times: u64| self.first.saturating_add(times.saturating_sub(1).saturating_mul(self.every.max(1)));
        self.times.is_some_and(|times| hit >= last(times))
    }
}

/// A place in the code, as the user names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Spot {
    /// `file` may be any tail of the path.
    Line {
        file: String,
        line: u32,
    },
    Function {
        file: Option<String>,
        name: String,
    },
    /// In the process, so it means one place only in one rank.
    Address(u64),
    /// As a [`Location`](rankscope_model::Location) has it, and so the same in all ranks.
    Offset {
        module: String,
        offset: u64,
    },
}

impl FromStr for Spot {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad =
            || format!("`{text}` is not a location; write FILE:LINE, FUNCTION, FILE:FUNCTION or *0xADDRESS");
        let bare = |part: &str| part.trim().trim_matches(['\'', '"']).to_owned();
        let hex = |part: &str| u64::from_str_radix(part.trim().strip_prefix("0x")?, 16).ok();
        if let Some(address) = text.trim().strip_prefix('*') {
            let in_module =
                |(module, offset)| Some(Self::Offset { module: bare(module), offset: hex(offset)? });
            return hex(address)
                .map(Self::Address)
                .or_else(|| in_module(address.rsplit_once('+')?))
                .ok_or_else(bad);
        }
        let is_single = |&at: &usize| !text[..at].ends_with(':') && !text[at + 1..].starts_with(':');
        let colon = text.rmatch_indices(':').map(|(at, _)| at).find(is_single);
        let (file, rest) =
            colon.map_or((None, bare(text)), |at| (Some(bare(&text[..at])), bare(&text[at + 1..])));
        match (file, rest.parse()) {
            (Some(file), _) if file.is_empty() => Err(bad()),
            (Some(file), Ok(line @ 1..)) => Ok(Self::Line { file, line }),
            _ if rest.is_empty() || rest.starts_with(|it: char| it.is_ascii_digit() || it == '-') => {
                Err(bad())
            }
            (file, _) => Ok(Self::Function { file, name: rest }),
        }
    }
}

impl fmt::Display for Spot {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(f, "{file}:{line}"),
            Self::Function { file: Some(file), name } => write!(f, "{file}:{name}"),
            Self::Function { file: None, name } => write!(f, "{name}"),
            Self::Address(address) => write!(f, "*{address:#x}"),
            Self::Offset { module, offset } => write!(f, "*{module}+{offset:#x}"),
        }
    }
}
