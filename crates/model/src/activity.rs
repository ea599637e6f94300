//! What a thread is doing, and whom it needs in order to go on.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::frame::{Frame, Location};
use crate::report::{Excerpt, Variable};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Activity {
    pub tid: i32,
    pub is_main: bool,
    /// The id of its process, which is also that of the main thread.
    pub pid: i32,
    pub needs: Needs,
    /// Its whole stack, where that could be had. In a loop it starts at the loop's own line.
    pub frames: Vec<Frame>,
    pub doing: Doing,
    /// The kernel will not let it go before its I/O ends, not even for a signal.
    pub is_uninterruptible: bool,
    /// A signal's handler is running, and has not returned.
    pub is_in_handler: bool,
    /// The rest is known only of a thread that was examined.
    pub looping: Option<Loop>,
    /// The loop around a pause that is too long for us to see whether it repeats.
    pub pauses_in_loop: Option<Location>,
    pub source: Option<Excerpt>,
    pub variables: Vec<Variable>,
    /// What could not be seen, and why.
    pub caveats: Vec<String>,
}

/// Who must act before a thread can. MPI is left aside: a thread that polls in it needs nobody here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Needs {
    /// It runs, or time or the outside world may wake it. Also the answer in any doubt.
    #[default]
    Nobody,
    /// A runtime's own thread, such as MPI's progress thread, which never runs the program's code.
    /// Also an idle thread of a pool, and a main thread that has ended before the others.
    Helper,
    /// It waits without a timeout for a lock that this thread holds, or for this thread's end.
    Thread(i32),
    /// It waits without a timeout, and only another thread of its process can end that.
    AnyThread,
    /// The same, but a signal handler could too, as with a semaphore.
    AnyThreadOrSignal,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doing {
    #[default]
    Running,
    /// It is not running, and the kernel does not tell us why.
    Unknown,
    Ended,
    /// By a signal, unless a debugger holds it.
    Stopped {
        debugger: Option<Process>,
    },
    /// Its whole control group is suspended.
    Frozen,
    Waiting(Wait),
    Blocked(Action, Channel),
    /// In `poll`, `select` or `epoll_wait`, with the first few of the descriptors.
    Polling {
        channels: Vec<Channel>,
        count: usize,
    },
    /// For so many milliseconds in all, where that is known.
    Sleeping(Option<u64>),
    AwaitingSignal,
    AwaitingChild(Vec<Process>),
    /// A page of its memory must first be fetched from a file or from swap.
    AwaitingPage,
    /// Any other, by its name or number.
    InSystemCall(String),
}

/// A wait for other threads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub primitive: Primitive,
    /// The user's variable.
    pub name: Option<String>,
    pub address: Option<u64>,
    pub holder: Holder,
    pub is_timed: bool,
    /// It lies in memory that other processes have too.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Primitive {
    Mutex,
    ReadLock,
    WriteLock,
    SpinLock,
    Condition,
    Barrier,
    Semaphore,
    ThreadEnd,
    Once,
    StaticInitialiser,
    Future,
    Latch,
    Atomic,
    /// The C library's locks: of a `FILE`, of the heap, of the dynamic loader, and any other.
    Stream,
    Allocator,
    Loader,
    CLibrary,
    FortranUnit,
    OpenMpLock,
    Critical,
    OpenMpBarrier,
    /// An idle thread of a pool waits to be given some.
    Work,
    Gil,
    ScriptLock,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    #[default]
    Unknown,
    Thread(i32),
    /// No thread of the process has this id: it has ended, or was left behind by `fork`.
    Gone(i32),
    Process(Process),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    OpeningToRead,
    OpeningToWrite,
    Reading,
    Writing,
    Accepting,
    Connecting,
    Locking,
    /// Anything else that is done to a file.
    Using,
}

/// What a descriptor or a path leads to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    pub medium: Medium,
    /// A path, a socket's addresses in words, or empty.
    pub name: String,
    pub descriptor: Option<i32>,
    /// Who has the other end, or the lock. `None` if that was not looked for.
    pub others: Option<Vec<Process>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Medium {
    File,
    NamedPipe,
    Pipe,
    Socket,
    Terminal,
    /// An object of the kernel's, such as an `eventfd`.
    Other,
}

/// The outermost loop that a thread went round, and did not leave, while it was watched.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub lines: Option<RangeInclusive<u32>>,
    /// Where most samples found it, if that is not the loop's own line.
    pub mostly_at: Option<Location>,
    pub changing: Vec<Change>,
    pub unchanged: Vec<Variable>,
    pub samples: u32,
    pub watched_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub name: String,
    pub from: String,
    pub to: String,
}

impl Wait {
    pub fn on(primitive: Primitive) -> Self {
        Self { primitive, ..Self::default() }
    }
}
