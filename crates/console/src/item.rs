//! What a command answers, or the job has to tell. Scripts read these as JSON: never rename a field.

use rankscope_debug::{BreakpointId, Merged, Shown};
use rankscope_model::waits::{Queued, Waiters};
use rankscope_model::{Finding, Frame, Location, RankSet};
use serde::Serialize;

use crate::{BreakpointRow, Origin, Status};

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Item {
    /// The first thing that a session says.
    Opened {
        origin: Origin,
        size: u32,
        program: Option<String>,
    },
    Message {
        text: String,
    },
    /// The command has failed, on these ranks or as a whole.
    Error {
        ranks: Option<RankSet>,
        text: String,
    },
    /// These ranks have no part in an answer that others have given.
    Skipped {
        ranks: RankSet,
        text: String,
    },
    /// Something that happened to these ranks, and did not stop them.
    Remark {
        ranks: RankSet,
        text: String,
    },
    Focus {
        ranks: RankSet,
    },
    States {
        groups: Vec<Status>,
    },
    /// Ranks that have not come to rest.
    Waits {
        waiters: Vec<Wait>,
        running: RankSet,
    },
    Values(Values),
    Variables {
        variables: Vec<Values>,
    },
    Texts {
        groups: Vec<Group<String>>,
    },
    Statistics {
        name: String,
        groups: Vec<Group<Summary>>,
        /// Over the elements of all ranks.
        total: Option<Summary>,
    },
    Stacks {
        groups: Vec<Group<Vec<Numbered>>>,
    },
    Frames {
        groups: Vec<Group<Numbered>>,
    },
    Threads {
        groups: Vec<Group<Vec<Thread>>>,
    },
    Source {
        groups: Vec<Group<Listing>>,
    },
    Instructions {
        ranks: RankSet,
        instructions: Vec<Code>,
    },
    Breakpoint(BreakpointRow),
    Breakpoints {
        breakpoints: Vec<BreakpointRow>,
    },
    Queues {
        sends: Vec<Queued>,
        receives: Vec<Queued>,
        omitted: u64,
    },
    Finding(Box<Finding>),
    /// The first row has the headings.
    Table {
        rows: Vec<Vec<String>>,
    },
    Tables {
        groups: Vec<Group<rankscope_debug::Table>>,
    },
    Exported {
        file: String,
        ranks: RankSet,
        elements: u64,
    },
    /// A line that the job wrote. The launcher's have no ranks.
    Output {
        ranks: Option<RankSet>,
        is_error: bool,
        text: String,
    },
    Trace {
        ranks: RankSet,
        breakpoint: BreakpointId,
        hit: u64,
        location: Location,
        values: Vec<(String, String)>,
        remark: Option<String>,
        gpu: Option<rankscope_debug::GpuThread>,
    },
    /// The job has ended.
    Over {
        status: Option<i32>,
    },
}

/// What some ranks have in common.
#[derive(Clone, Debug, Serialize)]
pub struct Group<T> {
    pub ranks: RankSet,
    pub value: T,
}

impl<T: Ord + Clone> Group<T> {
    pub fn all(merged: &Merged<T>) -> Vec<Self> {
        let group = |(ranks, value): (&RankSet, &T)| Self { ranks: ranks.clone(), value: value.clone() };
        merged.groups().into_iter().map(group).collect()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Values {
    pub name: String,
    /// In the value history.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
    pub groups: Vec<Value>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Value {
    pub ranks: RankSet,
    pub value: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub note: Option<String>,
}

impl Values {
    pub fn of(name: &str, shown: &Merged<Shown>) -> Self {
        let merged = shown.filter_map(|it| Some((it.text.clone(), it.type_name.clone(), it.note.clone())));
        let value =
            |Group { ranks, value: (value, type_name, note) }| Value { ranks, value, type_name, note };
        Self {
            name: name.to_owned(),
            number: None,
            groups: Group::all(&merged).into_iter().map(value).collect(),
        }
    }
}

pub type Summary = rankscope_debug::Statistics;
pub type Thread = rankscope_debug::ThreadInfo;
pub type Code = rankscope_debug::Instruction;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Numbered {
    pub number: u32,
    pub selected: bool,
    #[serde(flatten)]
    pub frame: Frame,
    /// In brief, such as `n=3`. Only the innermost frames of a stack that all ranks share have them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    /// The text of the line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Numbered {
    /// `frames` run from the innermost outwards.
    pub fn all(frames: &[Frame], selected: u32) -> Vec<Self> {
        let number = |(number, frame): (u32, &Frame)| Self {
            number,
            selected: number == selected,
            frame: frame.clone(),
            arguments: Vec::new(),
            source: None,
        };
        (0..).zip(frames).map(number).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Listing {
    pub file: String,
    pub first_line: u32,
    pub lines: Vec<String>,
    pub marked: Option<u32>,
}

/// Ranks that are in one MPI call.
#[derive(Clone, Debug, Serialize)]
pub struct Wait {
    #[serde(flatten)]
    pub waiters: Waiters,
    pub sentence: String,
    /// Those of the awaited ranks that are stopped.
    pub stopped: RankSet,
}
