//! The rank's side of the handshake: variables in its copy of the driver.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};

use super::{Driver, Library};

/// Functions are loaded lazily, stops come as events, faults of warps that have ended are reported, and
/// contexts switch silently. Without the first, the driver refuses a debugger that comes late.
const CAPABILITIES: u32 = 0b1111;

pub struct Program {
    pid: Option<Pid>,
    /// Linux has them from 5.3 on.
    pidfd: Option<OwnedFd>,
    /// Open for writing. It stays bound to this process, whatever becomes of its id.
    pub memory: File,
    library: Library,
    /// Of the rank's copy.
    library_start: u64,
}

impl Program {
    /// The engine traces `pid` and waits for us, so the id is still the rank's.
    pub fn new(pid: i32, memory: File, library: Library, library_start: u64) -> Self {
        let pid = Pid::from_raw(pid);
        let pidfd = pid.and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok());
        Self { pid, pidfd, memory, library, library_start }
    }

    pub fn kill(&self) {
        match (&self.pidfd, self.pid) {
            (Some(pidfd), _) => _ = pidfd_send_signal(pidfd, Signal::KILL),
            // While the process has its memory, its id is its own.
            (None, Some(pid)) if self.is_alive() => _ = kill_process(pid, Signal::KILL),
            _ => {}
        }
    }

    fn address(&self, name: &CStr) -> Option<u64> {
        self.library_start.checked_add(self.library.offset_of(name)?)
    }

    fn get(&self, name: &CStr) -> Option<u32> {
        let mut bytes = [0; 4];
        self.memory.read_exact_at(&mut bytes, self.address(name)?).ok()?;
        Some(u32::from_le_bytes(bytes))
    }

    fn set(&self, name: &CStr, value: u32) -> Result<(), String> {
        let is_set =
            self.address(name).is_some_and(|at| self.memory.write_all_at(&value.to_le_bytes(), at).is_ok());
        is_set.then_some(()).ok_or_else(|| format!("the driver's {} cannot be set", name.to_string_lossy()))
    }

    /// Names us as the debugger. That has no effect until [`Program::listen`], or the call that attaches.
    pub fn introduce(&self, log: Option<File>) -> Result<Driver, String> {
        let version = self.library.version()?;
        if self.get(c"cudbgIpcFlag") == Some(1) {
            return Err("another debugger has the program's GPUs".into());
        }
        let ours = [
            (c"cudbgApiClientPid", std::process::id()),
            (c"cudbgApiClientRevision", version[2]),
            (c"cudbgSessionId", 0),
        ];
        for (name, value) in ours {
            self.library.set(name, value);
            self.set(name, value)?;
        }
        self.set(c"cudbgDebuggerCapabilities", CAPABILITIES)?;
        self.library.table(version, log).map(Driver)
    }

    /// The function to call with the argument 2, if the program has started the driver already.
    pub fn attaching_function(&self) -> Option<u64> {
        self.get(c"cudbgAttachHandlerAvailable").filter(|&it| it != 0)?;
        self.address(c"cudbgApiInit")
    }

    pub fn detaching_function(&self) -> Option<u64> {
        self.address(c"cudbgApiDetach")
    }

    /// Whether the program has started its side of the connection.
    pub fn has_started(&self) -> bool {
        self.get(c"cudbgUseExternalDebugger").is_some_and(|it| it != 0)
    }

    /// Whether our side is known to bear being started twice.
    pub fn may_start_anew(&self) -> bool {
        self.library.version().is_ok_and(|[major, ..]| major >= 13)
    }

    /// Not 0 if the driver's threads have to run for attaching or detaching to end.
    pub fn must_run(&self) -> u32 {
        self.get(c"cudbgResumeForAttachDetach").unwrap_or(0)
    }

    pub fn refusal(&self) -> Option<super::Status> {
        self.get(c"cudbgReportedDriverInternalErrorCode").filter(|&it| it != 0).map(super::Status)
    }

    /// While this is on, the driver waits for us at each event.
    pub fn listen(&self, is_on: bool) -> Result<(), String> {
        self.set(c"cudbgIpcFlag", is_on.into())
    }

    /// So that a later debugger starts afresh.
    pub fn forget_us(&self) {
        let _ = self.set(c"cudbgDebuggerInitialized", 0);
    }

    pub fn is_alive(&self) -> bool {
        self.get(c"cudbgIpcFlag").is_some()
    }
}
