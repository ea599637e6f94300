//! What ranks do after they have been let go.

use rankscope_model::{Frame, Location};
use serde::{Deserialize, Serialize};

use crate::{BreakpointId, GpuThread, Merged};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    Ranks(Merged<Change>),
    /// A line of the ranks' output, without its end.
    Output {
        stream: Stream,
        lines: Merged<String>,
    },
    /// The launcher's own output, or something that the user should know.
    Notice(String),
    /// The launcher has ended with this status, or the last rank has.
    Over(Option<i32>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Change {
    Became(State),
    Logged(Visit),
    /// A library has brought places for this breakpoint.
    Placed {
        breakpoint: BreakpointId,
        places: Vec<Location>,
    },
    /// A signal that is to be printed, but does not stop the rank.
    Signalled(i32),
    Remark(String),
    /// The hits of a rank that is about to be out of reach.
    Counted(Vec<(BreakpointId, u64)>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "equal ranks share one, and most are stopped")]
pub enum State {
    Running,
    Stopped(Stop),
    Exited(i32),
    Killed(i32),
    Detached,
    /// Another debugger has it. Only a view says so: the node goes on telling where the rank is.
    Lent,
    /// Out of reach, for this reason.
    Lost(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stop {
    pub cause: Cause,
    pub thread: u32,
    /// The selected frame. So that ranks merge, one with a line has an offset only after an instruction step.
    pub frame: Frame,
    /// Its number. After a signal or an interruption it is the user's innermost, and else 0.
    pub depth: u32,
    /// The function outside the user's code that this frame is waiting for, such as `MPI_Recv`.
    pub inside: Option<String>,
    /// Which one it is, if the thread is a GPU's.
    pub gpu: Option<GpuThread>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cause {
    /// At the start of the program, or wherever we attached.
    Start,
    Interrupted,
    Stepped,
    /// `remark` has a thrown type, or why a condition could not be evaluated.
    Breakpoint {
        ids: Vec<BreakpointId>,
        remark: Option<String>,
    },
    /// `old` is none for a read.
    Watchpoint {
        id: BreakpointId,
        old: Option<String>,
        new: String,
    },
    /// The watched variable's frame has returned, and the watchpoint is gone.
    OutOfScope(BreakpointId),
    /// After `Finish` or `Call`, with the result if there is one.
    Returned(Option<String>),
    Signal(i32),
    /// The rank is about to fail, as this sentence says.
    Failure(String),
}

/// One pass through a tracepoint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Visit {
    pub breakpoint: BreakpointId,
    pub hit: u64,
    pub thread: u32,
    pub location: Location,
    /// In the order of the expressions.
    pub values: Vec<String>,
    pub frames: Vec<Frame>,
    /// Why the condition could not be evaluated.
    pub remark: Option<String>,
    pub gpu: Option<GpuThread>,
}
