//! This process's record, and its line to the agent.

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, Ordering::*};

use rankscope_record::channel::{Connection, Descriptor};
use rankscope_record::debuggee;
use rankscope_record::layout::Record;
use rankscope_record::message::{Answer, Header, Topic};
use rankscope_record::placement::Placement;
use rankscope_record::{AGENT_VARIABLE, program, store_text, until_nul};

/// Copied at the start, because programs change and clear their environments.
pub struct Settings {
    agent: [u8; 100],
    pub placement: Placement,
    pub is_system_tool: bool,
    pub pmi_descriptor: i32,
}

struct WrittenOnce(UnsafeCell<Settings>);
// SAFETY: only `start` writes it, before it sets `STARTED`; `settings` reads it only after that.
unsafe impl Sync for WrittenOnce {}

static SETTINGS: WrittenOnce = WrittenOnce(UnsafeCell::new(Settings {
    agent: [0; 100],
    placement: Placement { launcher: 0, rank: 0, size: 0, local_size: 0 },
    is_system_tool: false,
    pmi_descriptor: 0,
}));
static STARTED: AtomicBool = AtomicBool::new(false);
static RECORD: AtomicPtr<Record> = AtomicPtr::new(null_mut());
/// The process that the agent knows: this one, or the ancestor of which it is a fork.
static REGISTERED: AtomicI32 = AtomicI32::new(0);
/// The process that owns this memory. A child of `vfork` runs in it without owning it.
static OWNER: AtomicI32 = AtomicI32::new(0);

/// Restores `errno` on drop.
pub struct KeepErrno(pub i32);

impl KeepErrno {
    pub fn new() -> Self {
        // SAFETY: the location is this thread's own, and always valid.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeepErrno {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

pub fn pid() -> i32 {
    // SAFETY: no preconditions. Before 2.25, glibc's `getpid` gives a cached value.
    unsafe { libc::syscall(libc::SYS_getpid) as i32 }
}

pub fn tid() -> i32 {
    // SAFETY: no preconditions.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// Sleeps for less than a second, by a system call that is no cancellation point.
pub fn nap(nanoseconds: u64) {
    let (_errno, time) = (KeepErrno::new(), libc::timespec { tv_sec: 0, tv_nsec: nanoseconds as _ });
    // SAFETY: the pointer is to a local.
    unsafe { libc::syscall(libc::SYS_nanosleep, &raw const time, null_mut::<u8>()) };
}

/// Reads memory that may be unmapped, or a device's.
pub fn read_safely(address: u64, into: &mut [u8]) -> bool {
    let here = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let there = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: `here` spans exactly `into`, and the kernel checks `there`.
    unsafe { libc::process_vm_readv(pid(), &here, 1, &there, 1, 0) == into.len() as isize }
}

unsafe extern "C" {
    pub static environ: crate::next::Strings;
}

/// The entries of an environment, which must stay as it is while they are in use.
pub unsafe fn entries<'a>(environment: crate::next::Strings) -> impl Iterator<Item = &'a CStr> {
    let count = if environment.is_null() { 0 } else { usize::MAX };
    // SAFETY: an environment is an array of C strings that ends with a null pointer.
    (0..count).map_while(move |index| unsafe {
        let entry = *environment.add(index);
        (!entry.is_null()).then(|| CStr::from_ptr(entry))
    })
}

pub unsafe fn variable<'a>(environment: crate::next::Strings, name: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: passed on to the caller.
    unsafe { entries(environment) }.find_map(|entry| entry.to_bytes().strip_prefix(name)?.strip_prefix(b"="))
}

/// Not `getenv`: bash defines its own, which does not work before its `main`.
pub fn own_variable<'a>(name: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: `environ` is an environment; like `getenv`, we rely on no concurrent `setenv`.
    unsafe { variable(environ, name) }
}

pub fn settings() -> Option<&'static Settings> {
    // SAFETY: see `WrittenOnce`.
    STARTED.load(Acquire).then(|| unsafe { &*SETTINGS.0.get() })
}

impl Settings {
    pub fn agent(&self) -> &[u8] {
        until_nul(&self.agent)
    }
}

/// The record stays mapped for as long as the process lives.
pub fn record() -> Option<*mut Record> {
    NonNull::new(RECORD.load(Acquire)).map(NonNull::as_ptr)
}

/// As `record`, but also right in a child of `vfork` or of a raw `clone`, for a system call more.
pub fn own_record() -> Option<*mut Record> {
    record().filter(|_| REGISTERED.load(Relaxed) == pid())
}

pub fn owns_memory() -> bool {
    OWNER.load(Relaxed) == pid()
}

pub fn executable(buffer: &mut [u8]) -> &[u8] {
    // SAFETY: the buffer has the stated size.
    let length =
        unsafe { libc::readlink(c"/proc/self/exe".as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) };
    &buffer[..length.max(0) as usize]
}

/// Returns whether there is an agent. Without one the probe only passes calls on.
pub fn start() -> bool {
    let Some(agent) = own_variable(AGENT_VARIABLE.to_bytes()) else { return false };
    // SAFETY: see `WrittenOnce`.
    let settings = unsafe { &mut *SETTINGS.0.get() };
    store_text(&mut settings.agent, agent);
    settings.placement = Placement::from_environment(|name| own_variable(name.as_bytes()));
    settings.is_system_tool = program::is_system_tool(executable(&mut [0; 1024]));
    let descriptor = own_variable(b"PMI_FD").and_then(|text| core::str::from_utf8(text).ok()?.parse().ok());
    settings.pmi_descriptor = descriptor.unwrap_or(-1);
    OWNER.store(pid(), Relaxed);
    STARTED.store(true, Release);
    let is_rank = settings.placement.is_rank();
    let as_guest = || is_rank.then(|| crate::guest::start_agent(agent))?.and_then(|()| register());
    if register().or_else(as_guest).is_none() {
        STARTED.store(false, Release);
        return false;
    }
    // SAFETY: `leave_record` is safe to call in a child of `fork`.
    unsafe { libc::pthread_atfork(None, None, Some(leave_record)) };
    true
}

pub fn present() {
    if let Some(settings) = settings().filter(|it| debuggee::is_debugged(it.agent())) {
        crate::traps::reserve_areas();
        debuggee::present(settings.agent(), header(Topic::Debuggee));
    }
}

/// A forked child shares the record's pages with its parent, and must not write them.
extern "C" fn leave_record() {
    RECORD.store(null_mut(), Release);
    OWNER.store(pid(), Relaxed);
}

/// A memfd needs no cleaning up, is private, and is not affected by a full `/dev/shm`.
fn map_record() -> Option<(Descriptor, *mut Record)> {
    /// All but the details of MPI calls, which the process keeps to itself if a file may not be so large.
    const ESSENTIAL: usize =
        core::mem::offset_of!(Record, mpi.threads).next_multiple_of(crate::arch::LARGEST_PAGE);
    let size = size_of::<Record>();
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointers are valid, and the second mapping replaces only a part of the first, which is new.
    unsafe {
        // Growing a file past this limit would raise SIGXFSZ.
        if libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) != 0 || limit.rlim_cur < ESSENTIAL as u64 {
            return None;
        }
        let shared = if limit.rlim_cur < size as u64 { ESSENTIAL } else { size };
        let file =
            Descriptor::new(libc::syscall(libc::SYS_memfd_create, c"rankscope".as_ptr(), libc::MFD_CLOEXEC))?;
        if libc::ftruncate(file.raw(), shared as i64) != 0 {
            return None;
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let record = libc::mmap(null_mut(), size, access, libc::MAP_SHARED, file.raw(), 0);
        let rest = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        let is_mapped = record != libc::MAP_FAILED
            && (shared == size
                || libc::mmap(record.byte_add(shared), size - shared, access, rest, -1, 0)
                    != libc::MAP_FAILED);
        is_mapped.then_some((file, record.cast()))
    }
}

/// Makes a record and hands it to the agent.
pub fn register() -> Option<*mut Record> {
    let connection = Connection::open(settings()?.agent())?;
    let (file, record) = map_record()?;
    connection.allow_tracing();
    let (binary, pidfd) = (Descriptor::open(c"/proc/self/exe"), Descriptor::of_this_process());
    // The agent keeps this only where it may not trace or read us.
    let memory = Descriptor::open(c"/proc/self/mem");
    let hello =
        header(Topic::Hello).with_address(memory.as_ref().map_or(0, |_| crate::capture::obstacles_at()));
    let (third, fourth) = if memory.is_some() { (&memory, &pidfd) } else { (&pidfd, &None) };
    let descriptors = [Some(&file), binary.as_ref().or(Some(&file)), third.as_ref(), fourth.as_ref()];
    connection.send(&hello, &[executable(&mut [0; 1024])], &descriptors);
    crate::heap::forget_all();
    crate::trace::forget_all();
    REGISTERED.store(pid(), Relaxed);
    RECORD.store(record, Release);
    Some(record)
}

pub fn header(topic: Topic) -> Header {
    let mut header = Header::new(topic);
    let registered = REGISTERED.load(Relaxed);
    if registered != 0 && registered != header.pid {
        header.parent = registered;
    }
    header.placement = settings().map(|settings| settings.placement).unwrap_or_default();
    header
}

/// Sends a message. The connection is for waiting, where the topic calls for it.
pub fn tell(topic: Topic, number: i32, other: i32) -> Option<Connection> {
    let connection = Connection::open(settings()?.agent())?;
    connection.send(&Header { number, other, ..header(topic) }, &[], &[]).then_some(connection)
}

/// Sends a message and waits for the agent, with no handler of the program's running meanwhile.
pub fn ask(topic: Topic, number: i32, other: i32) -> Option<Answer> {
    let _errno = KeepErrno::new();
    // Without ptrace, the agent sees where this thread is only if it can summon it.
    let before = change_signal_mask(libc::SIG_BLOCK, !(1 << (crate::checkers::summons() - 1)));
    let answer = tell(topic, number, other).and_then(Connection::wait);
    change_signal_mask(libc::SIG_SETMASK, before);
    answer
}

/// Returns the thread's earlier mask, in which signal N is bit N - 1.
pub fn change_signal_mask(how: i32, mask: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: the kernel's signal sets have eight bytes.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &raw const mask, &raw mut before, 8) };
    before
}
