//! What a view can ask of ranks.

use rankscope_model::RankSet;
use serde::{Deserialize, Serialize};

use crate::{Breakpoint, BreakpointId, Query, Spot};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub ranks: RankSet,
    pub place: Place,
    pub action: Action,
}

/// A thread and a frame in each rank. What is left out is the rank's own selection, which a stop resets
/// to the innermost frame of the thread that caused it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// Counted from 1, in the order in which threads were first seen.
    pub thread: Option<u32>,
    /// Counted from 0, the innermost.
    pub frame: Option<u32>,
}

/// Unless it says otherwise, an action is answered with [`Reply::Done`](crate::Reply::Done).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// Refused by a rank that is running.
    Ask(Query),
    /// Lets all threads of a stopped rank go, until the chosen one has made this motion.
    Resume(Motion),
    /// A running rank stops, and says so in an event.
    Interrupt,
    /// Adds a breakpoint, or changes the one with its id and keeps its hits. Answered with `Placed`.
    Set(Breakpoint),
    Delete(BreakpointId),
    /// Answered with `Hits`.
    CountHits,
    Handle {
        signal: i32,
        policy: SignalPolicy,
    },
    /// Answered with `State`, also by a rank that is running.
    State,
    /// Answered with `Process`.
    Identify,
    /// Removes every breakpoint, and lets the rank run on without us.
    Detach,
    Kill,
    Lend(Loan),
}

/// What another debugger needs of a rank beyond the other actions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Loan {
    /// Sets the rank's breakpoints aside, and has it stop for every signal.
    Begin,
    /// Brings them back, and stops the rank.
    End,
    /// Answered with `Threads`, without frames.
    Threads,
    /// Answered with `Bytes`: the general registers as ptrace has them, and then the basic vector registers.
    Registers,
    SetRegisters(Vec<u8>),
    /// The signal that the thread gets when it goes on; 0 is none.
    Deliver(i32),
    /// Answered with `Bytes`.
    AuxiliaryVector,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Motion {
    Continue,
    /// Continues with this signal in place of the one that the thread stopped for; 0 is none.
    Signal(i32),
    Next,
    Step,
    Finish,
    /// `until`: as `Next`, but does not stop after a jump backwards.
    Until,
    /// `until LOCATION` and `advance`: stops there, or when the frame returns.
    Reach {
        spot: Spot,
        in_callees: bool,
    },
    StepInstruction,
    NextInstruction,
    /// Runs a function of the program, written as `name(arguments)`. The rank then stops where it was.
    Call(String),
    /// For another debugger: one instruction, or no limit, while the rank's other threads stay stopped.
    Alone {
        one_instruction: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignalPolicy {
    pub stop: bool,
    pub print: bool,
    pub pass: bool,
}

impl SignalPolicy {
    /// As in GDB, except for the signals that runtimes, profilers and schedulers use in a healthy job.
    /// SIGTRAP is a program's own breakpoint, and is not passed on.
    pub fn default_for(signal: i32) -> Self {
        // SIGUSR1, SIGUSR2, SIGALRM, SIGCHLD to SIGURG, SIGVTALRM to SIGIO, and the real-time ones.
        let is_routine = matches!(signal, 10 | 12 | 14 | 17..=23 | 26..=29 | 32..);
        // Without a word, a rank that SIGSTOP or SIGTSTP has suspended would seem to be running.
        Self { stop: !is_routine, print: !is_routine || matches!(signal, 19 | 20), pass: signal != 5 }
    }
}
