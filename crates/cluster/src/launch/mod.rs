//! Starts the agent and then the job, in either form.
//!
//! The caller must have a single thread: this forks, and changes the environment.

mod gate;
mod guest;
mod inside;
mod outer;
mod strangers;

use std::ffi::{CString, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, io};

use rankscope_record::channel::Connection;
use rankscope_record::message::{Answer, Header, Topic};
use rankscope_record::{AGENT_VARIABLE, CHECK_MPI_VARIABLE, TRAP_FP_VARIABLE, program};

use crate::agent::{self, Form};
use crate::environment::{name, placement};
use crate::venue::{GUEST_VARIABLE, Venue};
use crate::{Options, Reporter, probe_file};

#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "no program to run\nhelp: put the launch line after `--`, as in `rankscope run -- mpirun -n 4 ./app`"
    )]
    NoCommand,
}

/// Whether we are a rank that a launcher has started.
pub fn is_inside_launcher() -> bool {
    placement().is_rank()
}

/// Returns the status to exit with. In the inside form, it becomes the program instead.
pub fn run(options: &Options, reporter: impl Reporter) -> Result<i32, LaunchError> {
    if options.running.is_some() {
        attach(options, reporter)
    } else if options.command.is_empty() {
        return Err(LaunchError::NoCommand);
    }
    let host = env::var(GUEST_VARIABLE).ok();
    let probe = probe_file::install().unwrap_or_else(|tried| {
        if host.is_some() {
            leave(1);
        }
        let help = "set RANKSCOPE_CACHE to a folder of yours from which libraries may be loaded";
        run_unwatched(options, &format!("there is no place for the probe ({tried})\nhelp: {help}"))
    });
    if let Some(name) = host {
        guest::run(&name, options, &probe, reporter)
    } else if is_inside_launcher() && options.debugging.as_ref().is_none_or(|it| it.socket.is_none()) {
        inside::run(options, &probe, reporter)
    } else if strangers::may_replace(&probe, &options.command) {
        let help = "set RANKSCOPE_CACHE to a folder that all nodes share, or use the inside form";
        let folder = probe.parent().unwrap_or(&probe).display();
        run_unwatched(
            options,
            &format!("the probe is in {folder}, which on other nodes may be another user's\nhelp: {help}"),
        )
    } else {
        Ok(outer::run(options, &probe, reporter))
    }
}

/// Becomes the agent of ranks that have no probe of ours, so that nobody calls its socket.
fn attach(options: &Options, reporter: impl Reporter) -> ! {
    let name = format!("rankscope-attached-{}-{:x}", std::process::id(), rankscope_record::now_ns());
    let Ok(listener) = crate::socket::listen(&name) else { leave(1) };
    become_agent(listener, Form::Inside, Venue::new(Path::new(""), None), options, reporter)
}

/// Tells probes whether programs have to wait for the agent before they start.
fn name_suffix(options: &Options) -> &'static str {
    let is_plain = options.tracepoints.is_empty()
        && options.debugging.as_ref().is_none_or(|it| it.purpose.is_on_fault());
    if is_plain { "" } else { rankscope_record::debuggee::AGENT_SUFFIX }
}

/// Whatever is wrong with us, the job has waited for its turn and must run.
fn run_unwatched(options: &Options, reason: &str) -> ! {
    if placement().rank == 0 {
        eprintln!("rankscope: the job runs unwatched: {reason}");
    }
    let error = exec(options);
    eprintln!("rankscope: cannot run {}: {error}", options.command[0].display());
    leave(status_of_failed_exec(&error))
}

fn leave(status: i32) -> ! {
    // SAFETY: no preconditions. A forked copy must not run the exit handlers of its parent.
    unsafe { libc::_exit(status) }
}

/// As shells have it.
fn status_of_failed_exec(error: &io::Error) -> i32 {
    if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

fn c_string(text: &OsStr) -> CString {
    CString::new(text.as_bytes()).unwrap_or_default()
}

/// Not `Command::exec`, which would reset the action of SIGPIPE.
fn exec(options: &Options) -> io::Error {
    let words: Vec<CString> = options.command.iter().map(|word| c_string(word)).collect();
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: `pointers` are C strings followed by a null pointer.
    unsafe { libc::execvp(pointers[0], pointers.as_ptr()) };
    io::Error::last_os_error()
}

fn ask(agent: &str, topic: Topic, number: i32, other: i32) -> Option<Answer> {
    let connection = Connection::open(agent.as_bytes())?;
    let header = Header { number, other, placement: placement(), ..Header::new(topic) };
    connection.send(&header, &[], &[]).then(|| connection.wait())?
}

/// Replaces this process by the job's command, with the probe preloaded.
fn become_job(options: &Options, probe: &Path, agent: &str) -> ! {
    let mut preload = probe.as_os_str().to_owned();
    if let Some(others) = env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        preload.extend([OsStr::new(":"), &others]);
    }
    // AddressSanitizer refuses to start behind another preloaded library, unless told that it may.
    let mut sanitizer = std::ffi::OsString::from("verify_asan_link_order=0");
    // Its search for leaks uses ptrace itself, and fails the program if that is taken.
    sanitizer.push(if name_suffix(options).is_empty() { "" } else { ":detect_leaks=0" });
    sanitizer.extend(env::var_os("ASAN_OPTIONS").iter().flat_map(|others| [OsStr::new(":"), others]));
    let mut undefined = std::ffi::OsString::from("print_stacktrace=1");
    undefined.extend(env::var_os("UBSAN_OPTIONS").iter().flat_map(|others| [OsStr::new(":"), others]));
    // SAFETY: the process has one thread.
    unsafe {
        env::set_var("ASAN_OPTIONS", sanitizer);
        env::set_var("UBSAN_OPTIONS", undefined);
        options.checkers.variables().into_iter().for_each(|(name, value)| env::set_var(name, value));
        env::set_var(name(AGENT_VARIABLE), agent);
        options
            .gpu
            .sanitizer
            .iter()
            .flat_map(|it| it.variables())
            .for_each(|(name, it)| env::set_var(name, it));
        if options.trap_fp {
            env::set_var(name(TRAP_FP_VARIABLE), "1");
        }
        if let Some(heap) = options.heap {
            env::set_var(name(rankscope_record::heap::VARIABLE), heap.setting());
        }
        if options.check_mpi {
            env::set_var(name(CHECK_MPI_VARIABLE), "1");
        }
    }
    let variable = |name| env::var_os(name).unwrap_or_default();
    let (word, mut buffer) = (c_string(&options.command[0]), [0; 4096]);
    let path = program::search(&word, variable("PATH").as_bytes(), &mut buffer);
    let header = Header { placement: placement(), ..Header::new(Topic::Exec) };
    let loader =
        program::announce_exec(agent.as_bytes(), header, path, variable("LD_LIBRARY_PATH").as_bytes());
    if loader != program::Loader::Foreign {
        // SAFETY: the process has one thread.
        unsafe { env::set_var("LD_PRELOAD", preload) };
    }
    let error = exec(options);
    ask(agent, Topic::ExecFailed, error.raw_os_error().unwrap_or(0), 0);
    leave(status_of_failed_exec(&error))
}

/// Returns the child's pid in the parent, and `None` in the child.
fn fork() -> io::Result<Option<i32>> {
    // SAFETY: the process has one thread, so the child may do anything.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        child => Ok(Some(child)),
    }
}

/// Turns a forked child into the agent. It keeps none of the job's descriptors but standard error,
/// and leaves the job's session, so that signals for the job pass it by.
fn become_agent(
    listener: OwnedFd,
    form: Form,
    venue: Venue,
    options: &Options,
    reporter: impl Reporter,
) -> ! {
    let _ = rustix::process::setsid();
    let listener = rustix::io::fcntl_dupfd_cloexec(&listener, 3).unwrap_or(listener);
    let names = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: this process never returns to the code that owned the other descriptors.
    unsafe {
        for descriptor in
            open.into_iter().filter(|&it| it != libc::STDERR_FILENO && it != listener.as_raw_fd())
        {
            libc::close(descriptor);
        }
        while (0..=libc::STDERR_FILENO).contains(&libc::open(c"/dev/null".as_ptr(), libc::O_RDWR)) {}
        libc::prctl(libc::PR_SET_NAME, c"rankscope-agent".as_ptr());
    }
    // A panic must not unwind into the code that this process was forked from.
    let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        agent::serve(listener, form, venue, options, reporter)
    }));
    if let Ok(Err(error)) = &served {
        eprintln!("rankscope: the job runs on unwatched, because the agent failed: {error}");
    }
    leave(0)
}
