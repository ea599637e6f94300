//! Makes the journal, and lets one thread at a time write it.

use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::*};

use bytemuck::Zeroable;
use rankscope_record::channel::{Connection, Descriptor};
use rankscope_record::gpu::{
    Failure, Journal, Orders, STEPS, Step, UNDER_WAY, is_kernel_failure, news, order,
};
use rankscope_record::message::{Header, Topic};
use rankscope_record::now_ns;

use super::{driver, dumps, site};
use crate::process;

/// How profilers and compute-sanitizer announce themselves. They turn dumps off, and would take our
/// calls of the driver for the program's.
const OTHER_TOOLS: [&[u8]; 4] =
    [b"CUDA_INJECTION64_PATH=", b"NV_SANITIZER_", b"NV_COMPUTE_PROFILER_", b"NSYS_PROFILING_"];

static JOURNAL: AtomicPtr<Journal> = AtomicPtr::new(null_mut());
static BEGUN: AtomicBool = AtomicBool::new(false);
static BEGINNING: Lock = Lock::new();
static WRITING: Lock = Lock::new();
static LAUNCHES_WAIT: AtomicBool = AtomicBool::new(false);
static LOGGED: AtomicU64 = AtomicU64::new(0);

pub struct Lock(AtomicBool);

impl Lock {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Gives up after a while: the holder may be this very thread, under a signal handler.
    pub fn hold<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        const PATIENCE_NS: u64 = 4_000_000_000;
        let mut deadline = None;
        while self.0.swap(true, Acquire) {
            if now_ns() > *deadline.get_or_insert_with(|| now_ns() + PATIENCE_NS) {
                return None;
            }
            // SAFETY: no preconditions.
            unsafe { libc::sched_yield() };
        }
        let result = work();
        self.0.store(false, Release);
        Some(result)
    }
}

/// `work` must not call the driver or the agent.
pub fn with<T>(work: impl FnOnce(&mut Journal) -> T) -> Option<T> {
    let journal = JOURNAL.load(Acquire);
    // SAFETY: the journal stays mapped, and the lock keeps other threads out.
    (!journal.is_null()).then(|| WRITING.hold(|| work(unsafe { &mut *journal })))?
}

pub fn orders() -> Option<&'static Orders> {
    let journal = JOURNAL.load(Acquire);
    // SAFETY: the journal stays mapped, and nobody writes the orders once it is published.
    (!journal.is_null()).then(|| unsafe { &(*journal).orders })
}

pub fn is_ordered(what: u64) -> bool {
    orders().is_some_and(|orders| orders.wanted & what != 0)
}

pub fn launches_wait() -> bool {
    LAUNCHES_WAIT.load(Relaxed)
}

/// Whether calls are followed. The first one makes the journal.
pub fn is_open(is_start: bool) -> bool {
    if !BEGUN.load(Acquire) && process::settings().is_some() {
        let _errno = process::KeepErrno::new();
        BEGINNING.hold(|| {
            if !BEGUN.load(Acquire) {
                begin(is_start);
                BEGUN.store(true, Release);
            }
        });
    }
    !JOURNAL.load(Acquire).is_null()
}

fn map() -> Option<(Descriptor, *mut Journal)> {
    let size = size_of::<Journal>();
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are valid, and the mapping is new, so it replaces nothing.
    unsafe {
        // Growing a file past this limit would raise SIGXFSZ.
        if libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) != 0 || limit.rlim_cur < size as u64 {
            return None;
        }
        let file = libc::syscall(libc::SYS_memfd_create, c"rankscope-gpu".as_ptr(), libc::MFD_CLOEXEC);
        let file = Descriptor::new(file).filter(|file| libc::ftruncate(file.raw(), size as i64) == 0)?;
        let journal =
            libc::mmap(null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file.raw(), 0);
        (journal != libc::MAP_FAILED).then_some((file, journal.cast()))
    }
}

/// A forked child shares the journal's pages, and cannot use its parent's GPUs.
extern "C" fn leave() {
    JOURNAL.store(null_mut(), Release);
}

#[cold]
fn begin(is_start: bool) -> Option<()> {
    // SAFETY: like `getenv`, we rely on no concurrent `setenv`.
    let mut environment = unsafe { process::entries(process::environ) };
    if environment.any(|entry| OTHER_TOOLS.iter().any(|mark| entry.to_bytes().starts_with(mark))) {
        return None;
    }
    // A worker that is a plain fork has no record yet.
    process::own_record().or_else(process::register)?;
    let (file, journal) = map()?;
    let connection = Connection::open(process::settings()?.agent())?;
    let header = Header { number: news::STARTED, other: process::tid(), ..process::header(Topic::Gpu) };
    connection.send(&header, &[], &[Some(&file)]).then(|| connection.wait())??;
    // SAFETY: the agent has answered, so it has written its orders, and no other thread has the journal.
    let fresh = unsafe { &mut *journal };
    if fresh.orders.wanted & order::FOLLOW == 0 {
        return None;
    }
    LAUNCHES_WAIT.store(process::own_variable(b"CUDA_LAUNCH_BLOCKING").is_some_and(|it| it != b"0"), Relaxed);
    dumps::arrange(&fresh.orders, &mut fresh.head, is_start);
    // SAFETY: `leave` is safe to call in a child of `fork`.
    unsafe { libc::pthread_atfork(None, None, Some(leave)) };
    JOURNAL.store(journal, Release);
    Some(())
}

#[inline(always)]
pub fn step_here(kind: u32) -> Step {
    Step { site: site::here(), ..new_step(kind) }
}

pub fn new_step(kind: u32) -> Step {
    Step { kind, status: UNDER_WAY, time_ns: now_ns(), device: driver::device(), ..Step::zeroed() }
}

/// Gives the step its number, and adds it.
pub fn add(step: &mut Step) {
    with(|journal| {
        step.number = journal.head.steps.wrapping_add(1);
        journal.steps[step.number as usize % STEPS] = *step;
        journal.head.steps = step.number;
    });
}

pub fn finish(step: &Step, status: u32) {
    with(|journal| {
        let kept = &mut journal.steps[step.number as usize % STEPS];
        if kept.number == step.number {
            (kept.status, kept.site) = (status, step.site);
        }
    });
    // The agent reads the ring at its leisure, but no step may be lost, and Python's code may be freed.
    if is_ordered(order::LOG)
        && (step.number.saturating_sub(LOGGED.load(Relaxed)) >= STEPS as u64 / 2
            || site::is_new_script(&step.site))
    {
        LOGGED.store(step.number, Relaxed);
        process::ask(Topic::Gpu, news::STEPS, 0);
    }
}

#[inline(always)]
pub fn failure_here(status: u32, bytes: u64) -> Failure {
    let after = with(|journal| journal.head.steps).unwrap_or(0);
    Failure { status, device: driver::device(), after, bytes, site: site::here() }
}

#[inline(always)]
pub fn note_status(status: u32) {
    if is_kernel_failure(status) && super::exit::note_failure() {
        let failure = failure_here(status, 0);
        with(|journal| journal.head.error = failure);
    }
}
