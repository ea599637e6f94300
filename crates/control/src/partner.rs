//! A process that lets us read it where the system would not.
//!
//! The probe in a job's process opens that process's own memory for reading, and hands the descriptor to
//! its agent. It is kept only where ptrace or `process_vm_readv` is refused, and under Valgrind, where
//! only a signal's handler gets the program's registers. No other process is read so.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::rc::{Rc, Weak};

use rankscope_inspect::maps::Maps;

use crate::{Pid, procfs, restriction};

thread_local! {
    static PARTNERS: RefCell<HashMap<Pid, Weak<Partner>>> = RefCell::default();
}

pub struct Partner {
    pub(crate) process: Pid,
    /// It stays with the program that opened it, and reads nothing after an `exec` or an exit.
    memory: File,
    /// The address of a number in the probe, which is 0 while it can answer a summons.
    obstacles_at: u64,
    /// Guard pages and devices, which `memory` would read although the process could or should not.
    off_limits: RefCell<Vec<Range<u64>>>,
    /// What its threads last said that they wait in, each with its turns on a core since.
    pub(crate) waits: RefCell<HashMap<Pid, (procfs::SystemCall, u64)>>,
}

impl Partner {
    /// `None` where the process can be inspected without its help. It is a partner until this is dropped.
    pub fn if_needed(process: Pid, memory: File, obstacles_at: u64) -> Option<Rc<Self>> {
        let is_needed = restriction::is_filtered(libc::SYS_ptrace)
            || process.is_valgrind()
            || procfs::read_directly(process, obstacles_at, &mut [0]).is_none();
        let (off_limits, waits) = Default::default();
        let partner =
            is_needed.then(|| Rc::new(Self { process, memory, obstacles_at, off_limits, waits }))?;
        PARTNERS.with_borrow_mut(|all| {
            all.retain(|_, it| it.strong_count() > 0);
            all.insert(process, Rc::downgrade(&partner));
        });
        Some(partner)
    }

    pub(crate) fn of(thread: Pid) -> Option<Rc<Self>> {
        PARTNERS.with_borrow(|all| {
            (!all.is_empty()).then(|| all.get(&thread).or_else(|| all.get(&thread.process()?)))??.upgrade()
        })
    }

    /// This also proves that the pid is still that of the process which spoke to us.
    pub(crate) fn can_answer(&self) -> bool {
        let mut obstacles = [1; 4];
        self.read(self.obstacles_at, &mut obstacles) == 4 && obstacles == [0; 4]
    }

    pub(crate) fn note_maps(&self, maps: &Maps) {
        let is_device = |path: &str| {
            path.starts_with("/dev/") && !path.starts_with("/dev/shm/") && !path.starts_with("/dev/zero")
        };
        let barred = maps.all().iter().filter(|it| !it.readable || is_device(&it.path));
        self.off_limits.replace(barred.map(|it| it.start..it.end).collect());
    }

    pub(crate) fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let next =
            self.off_limits.borrow().iter().find(|it| it.end > address).map_or(u64::MAX, |it| it.start);
        let length = next.saturating_sub(address).min(buffer.len() as u64) as usize;
        self.memory.read_at(&mut buffer[..length], address).unwrap_or(0)
    }
}
