//! The job's processes on this node, and the part that each plays.
//!
//! A launcher starts one *top* process for each rank. The rank's program is that process, or a
//! descendant of it behind wrappers. The job's own first process is the top of rank 0 of launch 0,
//! which counts for as long as no launcher has started anything.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsRawFd, OwnedFd};

use rankscope_control::Pid;
use rankscope_model::Rank;
use rankscope_model::end::{End, Sender};
use rankscope_record::placement::Placement;
use rankscope_record::program::is_system_tool;

use super::happening::Happening;
use super::memory::History;
use super::record::RecordFile;

/// Unlike a pid, never used twice. Later processes have greater ones.
pub type Id = usize;

/// An `exec` after which the probe has not yet spoken.
#[derive(Clone, Default)]
pub struct Exec {
    pub program: String,
    pub library_path: String,
    pub errno: Option<i32>,
}

#[derive(Default)]
pub struct Process {
    pub pid: i32,
    pub parent: Option<Id>,
    pub placement: Placement,
    pub launch: usize,
    pub is_top: bool,
    /// It has started ranks, or one of its descendants has.
    pub is_launcher: bool,
    pub uses_mpi: bool,
    pub program: String,
    pub folder: String,
    pub pidfd: Option<OwnedFd>,
    /// Without a pidfd, this tells the process from a later one with its pid.
    pub start_time: Option<u64>,
    /// A copy of its connection to Hydra, which kills all ranks the moment that closes. This keeps it
    /// open until we have seen which rank died first.
    pub lifeline: Option<OwnedFd>,
    pub exec: Option<Exec>,
    pub record: Option<RecordFile>,
    /// Where ptrace is forbidden: its own leave to read and stop it.
    pub partner: Option<std::rc::Rc<rankscope_control::partner::Partner>>,
    /// Of a static program: the last fault that went to a handler of its own.
    pub handled_fault: Option<Happening>,
    /// A fault that was examined before its handler ran, with its time in the record.
    pub suspect: Option<(u64, End)>,
    pub is_traced: bool,
    /// How it ends, once it has said so.
    pub end: Option<End>,
    /// The failure of a child, which explains this process's own if it passes it on.
    pub failed_child: Option<End>,
    pub killer: Option<Sender>,
    pub memory: History,
    pub heap: super::profile::Timeline,
    /// While it runs this program, it only stands in for another under `--check gpu`.
    pub stand_in: Option<String>,
    pub gpu: Option<super::gpu::Watched>,
    /// The fault at which the debugger has stopped one of its kernels.
    pub halted_gpu_fault: Option<Box<End>>,
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid(self.pid)
    }

    pub fn rank(&self) -> Rank {
        Rank(self.placement.rank)
    }

    /// We may hear of a process's successor before we hear of its death.
    pub fn is_alive(&self) -> bool {
        self.pid().stat().is_some_and(|stat| !stat.is_exiting)
    }

    /// Whether it has said that it is ending.
    pub fn is_leaving(&self) -> bool {
        self.end.is_some() || self.record.as_ref().is_some_and(|record| record.head().end.kind != 0)
    }

    pub fn links_mpi(&self) -> bool {
        self.pid().maps().all().iter().any(|it| rankscope_record::libraries::is_mpi(&*it.path))
    }

    pub fn is_system_tool(&self) -> bool {
        (is_system_tool(self.program.as_bytes()) || self.stand_in.as_ref() == Some(&self.program))
            && !self.uses_mpi
    }

    /// Of a process that has died: `/proc` has it until the parent reaps it, and the pidfd after that.
    pub fn wait_status(&self) -> Option<i32> {
        self.pid().stat().and_then(|stat| stat.wait_status).or_else(|| self.status_from_pidfd())
    }

    /// Its wait status, which Linux keeps for holders of a pidfd since 6.15.
    pub fn status_from_pidfd(&self) -> Option<i32> {
        const PIDFD_GET_INFO: libc::c_ulong = 0xc040_ff0b;
        const PIDFD_INFO_EXIT: u32 = 1 << 3;
        // The first version of `struct pidfd_info`: it starts with a mask and ends with the status.
        let mut info = [0_u32; 16];
        info[0] = PIDFD_INFO_EXIT;
        // SAFETY: the request's size is that of `info`.
        let known =
            unsafe { libc::ioctl(self.pidfd.as_ref()?.as_raw_fd(), PIDFD_GET_INFO as _, info.as_mut_ptr()) }
                == 0;
        (known && info[0] & PIDFD_INFO_EXIT != 0).then_some(info[15] as i32)
    }
}

/// The processes that are alive, as far as we have heard.
#[derive(Default)]
pub struct Processes {
    all: BTreeMap<Id, Process>,
    by_pid: HashMap<i32, Id>,
    last_id: Id,
}

impl Processes {
    pub fn insert(&mut self, process: Process) -> Id {
        self.last_id += 1;
        self.by_pid.insert(process.pid, self.last_id);
        self.all.insert(self.last_id, process);
        self.last_id
    }

    pub fn remove(&mut self, id: Id) -> Option<Process> {
        let process = self.all.remove(&id)?;
        if self.by_pid.get(&process.pid) == Some(&id) {
            self.by_pid.remove(&process.pid);
        }
        Some(process)
    }

    pub fn get(&self, id: Id) -> Option<&Process> {
        self.all.get(&id)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut Process> {
        self.all.get_mut(&id)
    }

    pub fn with_pid(&self, pid: i32) -> Option<Id> {
        self.by_pid.get(&pid).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &Process)> {
        self.all.iter().map(|(&id, process)| (id, process))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        self.all.values_mut()
    }

    /// The nearest process that we know, starting at `pid` and going up.
    pub fn nearest(&self, pid: i32) -> Option<Id> {
        let line =
            std::iter::successors(Some(pid), |&pid| Some(Pid(pid).stat()?.parent.0).filter(|&it| it > 1));
        // `successors` looks one step ahead, which the usual case should not pay for.
        self.with_pid(pid).or_else(|| line.take(16).find_map(|pid| self.with_pid(pid)))
    }

    pub fn ancestors(&self, id: Id) -> impl Iterator<Item = (Id, &Process)> {
        let parent_of = |id: Id| self.get(id)?.parent.and_then(|parent| Some((parent, self.get(parent)?)));
        std::iter::successors(parent_of(id), move |(id, _)| parent_of(*id))
    }

    /// Whether a rank's program has started it, as with `system`, or it has lost its parent.
    pub fn is_helper(&self, id: Id) -> bool {
        let Some(process) = self.get(id).filter(|process| !process.is_top) else { return false };
        let mut above = self.ancestors(id).take_while(|(_, it)| it.launch == process.launch).peekable();
        (above.peek().is_none() && !process.uses_mpi) || above.any(|(_, it)| it.uses_mpi)
    }

    /// Whether its end is its rank's end.
    pub fn is_principal(&self, id: Id) -> bool {
        self.get(id).is_some_and(|it| !it.is_launcher && (it.is_top || it.uses_mpi)) && !self.is_helper(id)
    }

    /// The process that stands for each rank: the one with MPI, or else the user's first program, or
    /// else the latest of the system's.
    pub fn ranks(&self, launch: usize) -> BTreeMap<Rank, Id> {
        let mut candidates: Vec<_> =
            self.iter().filter(|(id, it)| it.launch == launch && !self.is_helper(*id)).collect();
        candidates.retain(|(_, it)| it.stand_in.as_ref() != Some(&it.program));
        candidates.sort_by_key(|(id, it)| {
            (it.uses_mpi, !it.is_system_tool(), if it.is_system_tool() { *id } else { !*id })
        });
        candidates.into_iter().map(|(id, process)| (process.rank(), id)).collect()
    }
}
