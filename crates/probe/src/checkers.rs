//! Lives with Valgrind and with the compilers' sanitizers, and starts programs under the former.

use core::ffi::{c_char, c_int, c_void};
use core::mem::transmute;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::Relaxed};

use rankscope_record::capture;
use rankscope_record::channel::{Connection, Descriptor};
use rankscope_record::checkers::{
    OPENMP_SUFFIX, PROGRAM_VARIABLE, RANKS_VARIABLE, STARTING_VARIABLE, VALGRIND_COMMAND, VALGRIND_VARIABLE,
    word,
};
use rankscope_record::layout::event;
use rankscope_record::message::{Answer, Header, Topic};

use crate::checker_calls::{ask_valgrind, optional};
use crate::next::{self, Strings};
use crate::process::{self, KeepErrno};
use crate::{arch, checked, ending, exec, sanitizer};

/// Far above the descriptors that programs count on.
const LOG_DESCRIPTOR: c_int = 900;

static OWNS_HEAP: AtomicBool = AtomicBool::new(false);
/// Where the sanitizer reports, if we have arranged that.
static LOG: AtomicI32 = AtomicI32::new(-1);
/// Set once the main thread has called `exit`.
static EXIT_STATUS: AtomicI32 = AtomicI32::new(-1);

/// In the order of [`rankscope_record::checkers::SANITIZER_FUNCTIONS`].
#[derive(Clone, Copy)]
enum Function {
    SetReportFd,
    SetDeathCallback,
    DisableLeaks,
    EnableLeaks,
}

/// What the agent has found in a program that was linked with `-static-libasan`. A forked child needs it too.
static UNEXPORTED: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

impl Function {
    fn address(self) -> Option<usize> {
        Some(UNEXPORTED[self as usize].load(Relaxed)).filter(|&it| it != 0).or_else(|| match self {
            Self::SetReportFd => optional!("__sanitizer_set_report_fd"),
            Self::SetDeathCallback => optional!("__sanitizer_set_death_callback"),
            Self::DisableLeaks => optional!("__lsan_disable"),
            Self::EnableLeaks => optional!("__lsan_enable"),
        })
    }
}

fn find_static_sanitizer() -> Option<()> {
    (!process::settings()?.is_system_tool && !has_foreign_heap() && !checked::is_ours(c"malloc"))
        .then_some(())?;
    process::ask(Topic::Checker, word::OWN_MALLOC, 0)?;
    // SAFETY: the record is mapped, and the agent has done with this field.
    let addresses = unsafe { (*process::record()?).static_sanitizer };
    UNEXPORTED.iter().zip(addresses).for_each(|(slot, address)| slot.store(address as usize, Relaxed));
    Some(())
}

/// For functions of runtimes that take one word or none.
fn call(function: Option<usize>, argument: usize) {
    if let Some(function) = function {
        // SAFETY: each caller names such a function.
        unsafe { transmute::<usize, unsafe extern "C" fn(usize)>(function)(argument) };
    }
}

pub fn is_under_valgrind() -> bool {
    const RUNNING_ON_VALGRIND: usize = 0x1001;
    ask_valgrind(RUNNING_ON_VALGRIND, 0) != 0
}

/// The signal with which the agent asks a thread for its registers.
pub fn summons() -> c_int {
    if is_under_valgrind() { capture::SIGNAL_UNDER_VALGRIND } else { capture::SIGNAL }
}

fn has_sanitizer_with_heap() -> bool {
    Function::DisableLeaks.address().or(optional!("__tsan_init")).or(optional!("__msan_init")).is_some()
}

/// As [`owns_heap`], but also right before the probe's constructor has run.
pub fn has_foreign_heap() -> bool {
    has_sanitizer_with_heap() || is_under_valgrind()
}

/// Whether a checker has its own allocator. It takes its caller's address for the program's line, so our
/// functions must jump to it.
#[inline(always)]
pub fn owns_heap() -> bool {
    OWNS_HEAP.load(Relaxed)
}

pub fn is_chosen(rank: u32) -> bool {
    let has_rank = |span: &[u8]| {
        let mut ends = span.split(|&byte| byte == b'-').map(|it| core::str::from_utf8(it).ok()?.parse().ok());
        let first: u32 = ends.next()??;
        Some((first..=ends.next().flatten().unwrap_or(first)).contains(&rank))
    };
    process::own_variable(RANKS_VARIABLE.to_bytes())
        .is_none_or(|list| list.split(|&byte| byte == b',').any(|span| has_rank(span) == Some(true)))
}

/// Of the system's own programs, those that compute are worth checking.
fn computes(path: &[u8]) -> bool {
    next::global(c"PMPI_Comm_get_attr").is_some()
        || optional!("omp_get_num_procs").or(optional!("_gfortran_set_args")).is_some()
        || process::own_variable(PROGRAM_VARIABLE.to_bytes()) == Some(path)
}

/// The arguments are those of `main`. This does not return if the program is started anew.
pub fn start(count: c_int, arguments: Strings, environment: Strings) {
    find_static_sanitizer();
    OWNS_HEAP.store(has_foreign_heap(), Relaxed);
    let Some(settings) = process::settings() else { return };
    let starting = process::own_variable(STARTING_VARIABLE.to_bytes()).filter(|it| *it == b"1");
    if is_under_valgrind() {
        // SAFETY: the environment's text is writable, and no other code runs. Our children are checked too.
        starting.into_iter().for_each(|it| unsafe { it.as_ptr().cast_mut().write_volatile(b'0') });
        process::ask(Topic::Checker, word::LOOK, 0);
    } else if let Some(rankscope) = process::own_variable(VALGRIND_VARIABLE.to_bytes())
        && starting.is_none()
        && is_chosen(settings.placement.rank)
    {
        if has_sanitizer_with_heap() {
            process::ask(Topic::Checker, word::SANITIZED, optional!("__tsan_init").is_some().into());
        } else {
            sanitizer::restart_behind(rankscope, VALGRIND_COMMAND, computes, (count, arguments, environment));
        }
    }
    if Function::SetReportFd.address().is_some() {
        // LLVM's OpenMP runtime tells ThreadSanitizer of its synchronisation by itself.
        let has_libgomp = optional!("omp_get_num_procs").is_some() && optional!("__kmpc_fork_call").is_none();
        if has_libgomp && optional!("__tsan_init").is_some() {
            restart_with_annotations(arguments, environment);
        }
        take_reports();
    }
}

fn restart_with_annotations(arguments: Strings, environment: Strings) -> Option<()> {
    let (probe, suffix) = (exec::probe_path()?, OPENMP_SUFFIX.as_bytes());
    // SAFETY: the environment is the process's own, and no other code runs.
    let (index, entry) = unsafe { process::entries(environment) }
        .enumerate()
        .find(|(_, entry)| entry.to_bytes().starts_with(b"LD_PRELOAD="))?;
    let has_them = entry.to_bytes().windows(suffix.len()).any(|part| part == suffix);
    (!has_them && process::ask(Topic::Checker, word::OPENMP, 0)? == Answer::Resume).then_some(())?;
    let (mut text, mut path) = ([0; 8192], [0_u8; 4096]);
    let longer = exec::join(&mut &mut text[..], &[entry.to_bytes(), b":", probe, suffix])?;
    process::executable(&mut path[..4095]);
    // SAFETY: `path` keeps a NUL at its end, and the entry is put back if `execve` fails.
    unsafe {
        *environment.cast_mut().add(index) = longer;
        libc::syscall(libc::SYS_execve, path.as_ptr(), arguments, environment);
        *environment.cast_mut().add(index) = entry.as_ptr();
    }
    None
}

/// GCC's UndefinedBehaviorSanitizer has its own copy of what the others share.
fn report_to(descriptor: c_int) {
    call(Function::SetReportFd.address(), descriptor as usize);
    let undefined = optional!("__ubsan_handle_add_overflow");
    call(undefined.and_then(|it| next::seen_from(it, c"__sanitizer_set_report_fd")), descriptor as usize);
}

/// Has the sanitizer report to a file that the agent reads, unless the user has named a place.
fn take_reports() -> Option<()> {
    let names_place = |name: &str| {
        let options = process::own_variable(name.as_bytes()).unwrap_or_default();
        options.windows(8).any(|part| part == b"log_path")
    };
    let variables = ["ASAN_OPTIONS", "TSAN_OPTIONS", "LSAN_OPTIONS", "UBSAN_OPTIONS", "MSAN_OPTIONS"];
    (!variables.into_iter().any(names_place)).then_some(())?;
    open_log()?;
    call(Function::SetDeathCallback.address(), dying as *const () as usize);
    watch_exit_status();
    // SAFETY: `follow_child` is safe to call in a child of `fork`.
    unsafe { libc::pthread_atfork(None, None, Some(follow_child)) };
    Some(())
}

fn open_log() -> Option<()> {
    // SAFETY: the name is a C string, and the other calls take no pointers.
    let log = unsafe {
        let low = libc::syscall(libc::SYS_memfd_create, c"rankscope-reports".as_ptr(), libc::MFD_CLOEXEC);
        let low = Descriptor::new(low)?;
        libc::syscall(libc::SYS_fcntl, low.raw(), libc::F_SETFL, libc::O_APPEND);
        Descriptor::new(libc::syscall(libc::SYS_fcntl, low.raw(), libc::F_DUPFD_CLOEXEC, LOG_DESCRIPTOR))
            .unwrap_or(low)
    };
    let connection = Connection::open(process::settings()?.agent())?;
    let header = Header { number: word::SANITIZER, ..process::header(Topic::Checker) };
    connection.send(&header, &[], &[Some(&log)]).then(|| connection.wait())??;
    LOG.store(log.raw(), Relaxed);
    report_to(log.raw());
    core::mem::forget(log);
    Some(())
}

/// A forked child gets a log of its own, since it may outlive its parent. But not where its allocations
/// would then be sampled: that takes the loader's lock, which a thread of the parent may have held.
extern "C" fn follow_child() {
    let (_errno, had_log) = (KeepErrno::new(), LOG.load(Relaxed) >= 0);
    leave_log();
    if had_log && owns_heap() {
        process::register().and_then(|_| open_log());
    }
}

fn leave_log() {
    if LOG.swap(-1, Relaxed) >= 0 {
        report_to(libc::STDERR_FILENO);
    }
}

/// Without an agent, the reports go where they would have gone.
fn ask_or_print(what: i32, other: i32) -> Option<Answer> {
    let answer = process::ask(Topic::Checker, what, other);
    if answer.is_none() {
        let (log, mut offset, mut bytes) = (LOG.load(Relaxed), 0, [0_u8; 512]);
        let _errno = KeepErrno::new();
        // SAFETY: the buffer has the stated size, and only what was read is written.
        unsafe {
            while let length @ 1.. = libc::syscall(libc::SYS_pread64, log, bytes.as_mut_ptr(), 512, offset) {
                libc::syscall(libc::SYS_write, libc::STDERR_FILENO, bytes.as_ptr(), length);
                offset += length;
            }
        }
        leave_log();
    }
    answer
}

/// A sanitizer ends the process with a system call of its own, which we would not see.
#[inline(never)]
extern "C" fn dying() {
    if LOG.load(Relaxed) < 0 {
        return;
    }
    let status = EXIT_STATUS.load(Relaxed);
    if ask_or_print(word::DYING, (status >= 0).into()) == Some(Answer::Resume) {
        call(optional!("_gfortran_flush_i4"), 0);
        // SAFETY: a null stream means all, and the program has asked to exit.
        unsafe {
            libc::fflush(null_mut());
            ending::exiting(status);
            // The sanitizer's `_exit` would change the status.
            libc::syscall(libc::SYS_exit_group, status);
        }
    }
    let registers = arch::registers_here();
    ending::announce(|| ending::event(event::EXIT, 1, registers), true);
    core::hint::black_box(&registers);
}

/// The process is ending by itself.
pub fn before_exit() {
    if LOG.load(Relaxed) >= 0 {
        ask_or_print(word::LOOK, 0);
    } else if owns_heap() && process::own_record().is_some() {
        process::ask(Topic::Checker, word::LOOK, 0);
    }
}

/// The leak check is an exit handler, and is not told the status. A thread's destructors come before all of
/// those, and a handler that one of them adds runs first.
fn watch_exit_status() {
    type Destructor = extern "C" fn(*mut c_void);
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    extern "C" fn note_status(status: c_int, _: *mut c_void) {
        EXIT_STATUS.store(status & 0xff, Relaxed);
    }
    extern "C" fn add_handler(_: *mut c_void) {
        // SAFETY: the probe is never unloaded.
        unsafe { on_exit(note_status, null_mut()) };
    }
    if let Some(add) = next::global(c"__cxa_thread_atexit_impl") {
        // SAFETY: that is its signature, and the last argument is an address in this library.
        unsafe {
            let add =
                transmute::<usize, unsafe extern "C" fn(Destructor, *mut c_void, *const AtomicI32)>(add);
            add(add_handler, null_mut(), &raw const EXIT_STATUS);
        }
    }
}

/// What MPI allocates as it starts is not the program's to free.
pub fn around_mpi_start<T>(start: impl FnOnce() -> T) -> T {
    if LOG.load(Relaxed) < 0 {
        return start();
    }
    call(Function::DisableLeaks.address(), 0);
    let result = start();
    call(Function::EnableLeaks.address(), 0);
    result
}

/// AddressSanitizer refuses to start behind us otherwise, and a wrapper may have replaced `ASAN_OPTIONS`.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// GCC's UndefinedBehaviorSanitizer starts at its first report, and would then go back to standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __sanitizer_set_report_path(path: *const c_char) {
    // SAFETY: it is a C string unless it is null.
    if !path.is_null() && unsafe { core::ffi::CStr::from_ptr(path) } != c"stderr" {
        LOG.store(-1, Relaxed);
        call(next::global(c"__sanitizer_set_report_path"), path as usize);
    }
}
