//! How a rank ended, as observed. What that means is for the diagnosis to say.

use std::mem::discriminant;

use serde::{Deserialize, Serialize};

use crate::fault::Fault;
use crate::frame::{self, Frame};
use crate::rank::RankSet;
use crate::report::Excerpt;
use crate::signal::Signal;
use crate::values::Readings;

/// Microseconds since the job started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

/// One way of ending, and the ranks that ended so. The details are those of the earliest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub ranks: RankSet,
    pub at: Moment,
    pub ending: Ending,
    /// The path of the executable.
    pub program: String,
    pub frames: Vec<Frame>,
    /// Around the innermost frame of the user's.
    pub source: Option<Excerpt>,
    pub readings: Readings,
    pub thread: Thread,
    pub mpi: MpiPhase,
    /// What the C library said before it aborted.
    pub abort_message: Option<String>,
    /// The end of what runtimes wrote to standard error. Of C's formatted output it has only error messages.
    pub last_words: String,
    /// The same of standard output. Of several ranks it is the lowest one's, which usually speaks for all.
    pub last_output: String,
    /// The exception that the thread threw last.
    pub thrown: Option<Thrown>,
    /// The program's own handler took the fault, and then the rank ended in this way.
    pub after_handler: Option<Box<Ending>>,
    /// A fault that the program survived, in case it led to this end.
    pub earlier_fault: Option<(Signal, Vec<Frame>)>,
    pub failed_allocation: Option<FailedAllocation>,
    /// The status with which a wrapper around the rank ended.
    pub wrapper_status: Option<i32>,
    /// What could not be seen, and why.
    pub caveats: Vec<String>,
    /// The fault in a kernel that brought this end about.
    pub gpu: Option<Box<crate::gpu::GpuFault>>,
    pub gpu_history: Option<Box<crate::gpu_host::History>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Fault(Fault),
    /// A signal that was sent, not raised by an instruction.
    Signalled {
        signal: Signal,
        sender: Sender,
    },
    Exit {
        status: i32,
    },
    /// The MPI library told the launcher to end the job.
    MpiAbort {
        code: i32,
        library: MpiLibrary,
    },
    /// A script's exception that nothing caught. `End::thrown` describes it.
    Uncaught,
    /// Gone without a word, on a kernel that does not tell others how a process ended.
    Vanished,
    NotStarted(StartFailure),
}

impl Default for Ending {
    fn default() -> Self {
        Self::Exit { status: 0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sender {
    #[default]
    Unknown,
    Itself,
    /// The kernel, for a terminal, a timer or a limit.
    Kernel,
    Process {
        pid: i32,
        name: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StartFailure {
    NoProgram,
    NotExecutable,
    /// The file exists, but not the interpreter or loader that it names.
    NoInterpreter(String),
    /// A script has one before its `#!`.
    ByteOrderMark,
    /// The dynamic loader's complaint.
    Loader(String),
    Other(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Thread {
    #[default]
    Main,
    OpenMp,
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum MpiPhase {
    /// It did not call `MPI_Init`, or not where the probe could see it.
    #[default]
    Unused,
    Starting,
    Running,
    Finalized,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MpiLibrary {
    #[default]
    Unknown,
    OpenMpi,
    /// MPICH and those that share its ABI.
    Mpich,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thrown {
    pub type_name: String,
    pub message: Option<String>,
    pub source: Option<Excerpt>,
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedAllocation {
    pub bytes: u64,
    pub frames: Vec<Frame>,
}

impl Ending {
    pub fn signal(&self) -> Option<Signal> {
        match self {
            Ending::Fault(fault) => Some(fault.signal),
            Ending::Signalled { signal, .. } => Some(*signal),
            _ => None,
        }
    }

    /// A death that the process could not see coming.
    pub fn is_sudden(&self) -> bool {
        *self == Ending::Vanished || self.signal() == Some(Signal::KILL)
    }

    /// The program's own code went wrong, as opposed to giving up or being told to.
    pub fn is_crash(&self) -> bool {
        let is_sent = matches!(self, Ending::Signalled { sender: Sender::Process { .. }, .. });
        !is_sent && self.signal().is_some_and(|signal| signal.is_fault() || signal == Signal::ABRT)
    }
}

impl End {
    /// Adds this to `ends`, which stay distinct and in the order of their time.
    pub(crate) fn join(mut self, ends: &mut Vec<End>) {
        let order = |end: &End| (end.at, end.ranks.first());
        if let Some(index) = ends.iter().position(|known| known.is_like(&self)) {
            let mut later = ends.remove(index);
            if order(&later) < order(&self) {
                std::mem::swap(&mut later, &mut self);
            }
            if later.ranks.first() < self.ranks.first() {
                self.last_output = later.last_output;
            }
            self.ranks.add(&later.ranks);
        }
        ends.push(self);
        ends.sort_by_key(order);
    }

    /// Whether the two are one behaviour, to be told once. This is an equivalence relation.
    pub fn is_like(&self, other: &End) -> bool {
        let same_way = match (&self.ending, &other.ending) {
            _ if self.gpu.is_some() || other.gpu.is_some() => {
                self.gpu.as_ref().zip(other.gpu.as_ref()).is_some_and(|(a, b)| a.is_like(b))
            }
            (Ending::Fault(a), Ending::Fault(b)) => a.signal == b.signal,
            (Ending::Signalled { signal: a, .. }, Ending::Signalled { signal: b, .. }) => a == b,
            (Ending::NotStarted(a), Ending::NotStarted(b)) => discriminant(a) == discriminant(b),
            (Ending::MpiAbort { .. }, Ending::MpiAbort { .. }) => true,
            (a, b) => a == b,
        };
        same_way && self.program == other.program && self.place() == other.place()
    }

    /// Where the rank went wrong. A signal from outside finds each rank at another place.
    fn place(&self) -> Vec<frame::Site> {
        let is_from_outside = match &self.gpu {
            Some(fault) => fault.event == crate::gpu::Event::Running,
            None => matches!(self.ending, Ending::Signalled { .. }) && !self.ending.is_crash(),
        };
        if is_from_outside {
            return Vec::new();
        }
        match frame::leading_frame(&self.frames) {
            Some(index) => frame::sites(&self.frames[index..=index]),
            None => frame::sites(&self.frames),
        }
    }
}
