//! Follows a thread that spins on a lock, as it does on a `pthread_spinlock_t` and in LLVM's OpenMP.
//!
//! Samples cannot tell one long wait from many short ones. A breakpoint of the processor's on the place
//! that the call returns to can, and stops nothing.

use rankscope_control::Pid;
use rankscope_control::procfs::LiveMemory;
use rankscope_control::tripwire::Tripwire;
use rankscope_inspect::Memory;
use rankscope_inspect::maps::Maps;
use rankscope_model::activity::Primitive;
use rankscope_model::units::file_name;

use crate::callers::{Callers, has_prefix};

const SPINNING_RUNTIMES: &str = "libomp. libomp- libomp5 libiomp libnvomp";
const ENTRIES: [(&str, Primitive); 6] = [
    ("pthread_spin_lock", Primitive::SpinLock),
    ("omp_set_lock", Primitive::OpenMpLock),
    ("omp_set_nest_lock", Primitive::OpenMpLock),
    ("kmpc_critical", Primitive::Critical),
    ("GOMP_critical_start", Primitive::Critical),
    ("GOMP_critical_name_start", Primitive::Critical),
];
/// After so much of a core, or so many turns on one, a thread has noticed that its lock is free.
const ENOUGH_NS: u64 = 25_000_000;
const ENOUGH_TURNS: u64 = 64;
const LONGEST_IMPORTS: u64 = 1 << 20;

/// A call that takes a lock, by where it returns to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockCall {
    pub primitive: Primitive,
    pc: u64,
    sp: u64,
}

impl LockCall {
    pub fn of(callers: &Callers) -> Option<Self> {
        let is_plain = callers.is_complete && !callers.is_in_handler && !callers.is_communicating();
        let ((pc, sp), called) = (callers.returns_to.filter(|_| is_plain)?, callers.inside.last()?);
        ENTRIES.iter().find(|(name, _)| called.contains(name)).map(|&(_, primitive)| Self {
            primitive,
            pc,
            sp,
        })
    }
}

pub struct Spin {
    call: LockCall,
    wire: Tripwire,
    /// It was seen in the call after the breakpoint had been set.
    pub is_confirmed: bool,
    /// Its time and its turns on a core when the other threads last changed.
    quiet_since: Option<(u64, u64)>,
}

fn usage(thread: Pid) -> Option<(u64, u64)> {
    thread.schedule().map(|it| (it.running_ns, it.turns))
}

impl Spin {
    /// Takes in a new sample, which found the thread in `call`.
    pub fn follow(known: Option<Self>, thread: Pid, call: Option<LockCall>) -> Option<Self> {
        let call = call?;
        match known.filter(|it| it.call == call && it.goes_on()) {
            Some(known) => Some(Self { is_confirmed: true, ..known }),
            None => Some(Self {
                call,
                wire: Tripwire::set(thread, call.pc)?,
                is_confirmed: false,
                quiet_since: None,
            }),
        }
    }

    pub fn goes_on(&self) -> bool {
        !self.wire.has_tripped()
    }

    /// Another thread may just have released the lock.
    pub fn start_afresh(&mut self, thread: Pid) {
        self.quiet_since = usage(thread).filter(|_| self.is_confirmed);
    }

    pub fn is_in_vain(&self, thread: Pid) -> bool {
        let is_enough = |((time, turns), (now, more)): ((u64, u64), (u64, u64))| {
            now.saturating_sub(time) >= ENOUGH_NS || more.saturating_sub(turns) >= ENOUGH_TURNS
        };
        self.quiet_since.zip(usage(thread)).is_some_and(is_enough)
    }
}

/// Whether the process has a runtime whose locks spin, or its executable asks for a spin lock.
pub fn is_possible(thread: Pid, maps: &Maps) -> bool {
    let imports_it = || {
        let program = thread.executable()?;
        let start = maps.all().iter().find(|it| it.path == program)?;
        let mut bytes = vec![0; start.size().min(LONGEST_IMPORTS) as usize];
        let length = LiveMemory(thread).read(start.start, &mut bytes);
        memchr::memmem::find(&bytes[..length], b"\0pthread_spin_lock\0")
    };
    maps.all().iter().any(|it| has_prefix(SPINNING_RUNTIMES, file_name(&it.path))) || imports_it().is_some()
}
