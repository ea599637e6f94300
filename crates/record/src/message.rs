//! What a process tells the agent. Each message has a connection of its own.

use bytemuck::{Pod, Zeroable};

use crate::placement::Placement;

pub const MAGIC: u32 = u32::from_le_bytes(*b"rsc1");
/// The most text that may follow a header.
pub const TEXT_LIMIT: usize = 32 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Topic {
    /// The probe is loaded. Text: the executable. Descriptors: the record, the executable, its memory if
    /// there is an [`Header::address`], and a pidfd.
    Hello,
    /// About to `exec`. Text: the program, `LD_LIBRARY_PATH`, the working directory. A pidfd.
    Exec,
    /// From a rank in the inside form. Descriptor: its `PMI_FD`, for the agent to keep while it lives.
    Lifeline,
    /// The `exec` failed with the errno in `number`.
    ExecFailed,
    /// `MPI_Init` has returned.
    MpiStarted,
    /// The process is about to end, as its record says. It waits.
    Ending,
    /// A handler has returned from SIGABRT, so the process ends if it is inside `abort`. It waits.
    MaybeAborting,
    /// A fault on a stack that cannot be unwound is about to go to a handler, which will probably
    /// die of trying, unannounced. It waits.
    SuspectFault,
    /// A floating-point exception trapped under `--trap-fp`. It waits for an [`Answer`].
    FloatTrap,
    /// Signal `number`, from `other`, asks it to stop and goes to its own handler. It waits.
    StopSignal,
    /// About to send signal `number` to `other`, as `kill` takes it. It waits.
    Kill,
    /// It is about to print a Python traceback, which may be that of an uncaught exception. It waits.
    Traceback,
    /// From the waiter: it got signal `number` from `other`. It waits; `Resume` means that the
    /// launcher got the signal too.
    WaiterSignalled,
    /// From the waiter: the launcher ended with the wait status `number`. `Die` means that a rank failed.
    JobEnded,
    /// Something for `--check mpi`, as `number` says.
    Check,
    /// Something about GPU work, as `number` says.
    Gpu,
    /// It stands in for a program under `--check gpu`. Text: the program. Descriptor: the log. It waits.
    Sanitizer,
    /// Something about Valgrind or a compiler's sanitizer, as `number` says. It waits.
    Checker,
    /// A program is about to start in a job that is debugged or traced; see `debuggee`. It waits.
    Debuggee,
    /// Something that `--check memory` has found, as `number` says. It waits.
    Heap,
}

impl Topic {
    pub fn from_number(number: u32) -> Option<Self> {
        use Topic::*;
        [Hello, Exec, ExecFailed, MpiStarted, Ending, MaybeAborting, FloatTrap, StopSignal, Kill]
            .into_iter()
            .chain([Lifeline, SuspectFault, Traceback, WaiterSignalled, JobEnded, Check, Gpu, Sanitizer])
            .chain([Debuggee, Checker, Heap])
            .find(|topic| *topic as u32 == number)
    }
}

/// In `number` of an [`Topic::Exec`]: the program is static, and waits to be traced.
pub const EXEC_STATIC: i32 = 1;
/// In `other` of a [`Topic::StopSignal`].
pub const SENT_BY_KERNEL: i32 = -1;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub magic: u32,
    pub topic: u32,
    pub time_ns: u64,
    /// The sender's own idea of its pid, which differs from the agent's across PID namespaces.
    pub pid: i32,
    /// The nearest ancestor that the sender knows of.
    pub parent: i32,
    pub number: i32,
    pub other: i32,
    pub placement: Placement,
}

impl Header {
    pub fn new(topic: Topic) -> Self {
        // SAFETY: neither call has preconditions.
        let (pid, parent) = unsafe { (libc::syscall(libc::SYS_getpid) as i32, libc::getppid()) };
        Self { magic: MAGIC, topic: topic as u32, time_ns: crate::now_ns(), pid, parent, ..Self::zeroed() }
    }

    /// Of a [`Topic::Hello`]: where the probe tells whether it can answer a summons, or 0.
    pub fn address(&self) -> u64 {
        bytemuck::cast([self.number, self.other])
    }

    pub fn with_address(self, address: u64) -> Self {
        let [number, other] = bytemuck::cast(address);
        Self { number, other, ..self }
    }
}

/// The bytes that an agent sends to a waiting process. Closing the connection lets it go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Answer {
    /// The agent is alive and at work.
    Wait,
    /// The event is fatal.
    Die,
    /// The event is harmless this time.
    Resume,
    /// Traps of this instruction are harmless, so do not ask again.
    ResumeAlways,
    /// To the waiter: the agent has ended the job, which was deadlocked or hung.
    Hung,
    /// To the waiter: a check has found something.
    Found,
}
