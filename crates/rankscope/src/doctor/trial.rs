//! What keeps a trial from hanging, from ending `doctor`, and from leaving anything behind.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use rankscope_model::Signal;
use rustix::process::{self, Pid, WaitOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// For a launcher to end its ranks, and twice that for a trial to end its launcher.
const GRACE: Duration = Duration::from_secs(3);
const MOST_OUTPUT: u64 = 1 << 20;

static STOP_REQUEST: AtomicI32 = AtomicI32::new(0);

/// From now on these signals only ask trials to clean up.
pub fn catch_signals() {
    extern "C" fn note(signal: libc::c_int) {
        STOP_REQUEST.store(signal, Ordering::Relaxed);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            libc::signal(signal, note as *const () as libc::sighandler_t);
        }
    }
}

pub fn stop_request() -> Option<i32> {
    Some(STOP_REQUEST.load(Ordering::Relaxed)).filter(|&signal| signal != 0)
}

fn reap(child: Pid, gives_up: impl Fn() -> bool) -> Option<ExitStatus> {
    loop {
        match process::waitpid(Some(child), WaitOptions::NOHANG) {
            Ok(Some((_, status))) => return Some(ExitStatus::from_raw(status.as_raw())),
            _ if gives_up() => return None,
            _ => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

/// Ends a child and the group that it leads. The id is still its own, because it has not been reaped.
fn end(child: Pid, grace: Duration) {
    for signal in [process::Signal::TERM, process::Signal::KILL] {
        let start = Instant::now();
        let _ = process::kill_process_group(child, signal);
        if reap(child, || start.elapsed() > grace).is_some() {
            return;
        }
    }
}

fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("rankscope-doctor", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

fn contents(mut file: File) -> String {
    let mut bytes = Vec::new();
    let _ = file.rewind().and_then(|()| file.take(MOST_OUTPUT).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Debug, thiserror::Error)]
pub enum Mishap {
    #[error("it could not be started: {0}")]
    NotStarted(#[from] io::Error),
    #[error("it did not finish in time")]
    TooSlow,
    #[error("it {}", ending(*.0))]
    Ended(ExitStatus),
}

fn ending(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was ended by {}", Signal(signal)),
        None => format!("ended with status {}", status.code().unwrap_or(0)),
    }
}

/// Works in a copy of this process, which has one thread. A system call that is filtered may kill its caller.
pub fn apart<T: Serialize + DeserializeOwned>(
    patience: Duration,
    work: impl FnOnce() -> T,
) -> Result<T, Mishap> {
    let (mut result, mut writer) = io::pipe()?;
    // SAFETY: the process has one thread, so the child may do anything.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error().into()),
        child => Pid::from_raw(child),
    };
    let _ = process::setpgid(child, None);
    let Some(child) = child else {
        let _ = process::set_parent_process_death_signal(Some(process::Signal::TERM));
        let cores = process::getrlimit(process::Resource::Core);
        let _ = process::setrlimit(process::Resource::Core, process::Rlimit { current: Some(0), ..cores });
        let value = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        let text = value.ok().and_then(|value| serde_json::to_vec(&value).ok());
        let is_told = text.is_some_and(|text| writer.write_all(&text).is_ok());
        // SAFETY: no preconditions. A copy must not run the exit handlers of its parent.
        unsafe { libc::_exit((!is_told).into()) }
    };
    let start = Instant::now();
    let Some(status) = reap(child, || start.elapsed() > patience || stop_request().is_some()) else {
        end(child, 3 * GRACE);
        return Err(Mishap::TooSlow);
    };
    // A process that the trial has started may still hold the pipe open.
    rustix::io::ioctl_fionbio(&result, true).map_err(io::Error::from)?;
    let mut text = Vec::new();
    let _ = result.read_to_end(&mut text);
    serde_json::from_slice(&text).map_err(|_| Mishap::Ended(status))
}

pub struct Ran {
    pub status: ExitStatus,
    /// Both streams.
    pub output: String,
}

impl Ran {
    /// How it ended, and its first words.
    pub fn complaint(&self) -> String {
        let lines = self.output.lines().map(str::trim).filter(|line| line.contains(char::is_alphanumeric));
        let words: String = lines.take(3).collect::<Vec<_>>().join(" ").chars().take(300).collect();
        format!("it {}{}{words}", ending(self.status), if words.is_empty() { "" } else { ": " })
    }
}

/// Inside a trial, whose deadline ends the command.
pub fn run(command: &mut Command) -> Result<Ran, Mishap> {
    let output = memory_file()?;
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).process_group(0);
    let child = Pid::from_child(&command.spawn()?);
    let Some(status) = reap(child, || stop_request().is_some()) else {
        end(child, GRACE);
        return Err(Mishap::TooSlow);
    };
    Ok(Ran { status, output: contents(output) })
}

/// The output of a command that succeeds, or else what went wrong.
pub fn output(command: &mut Command) -> Result<String, String> {
    let ran = run(command).map_err(|mishap| mishap.to_string())?;
    if ran.status.success() { Ok(ran.output) } else { Err(ran.complaint()) }
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    std::path::absolute(rankscope_cluster::environment::on_path(name)?).ok()
}

/// A private folder. It is removed on drop, with those above it that were made for it.
pub struct Scratch {
    pub path: PathBuf,
    made: Vec<PathBuf>,
}

impl Scratch {
    /// `prepare` may make `parent`, and may refuse it.
    pub fn inside(parent: &Path, prepare: impl FnOnce(&str) -> io::Result<()>) -> io::Result<Self> {
        let name = format!("doctor-{}-{:x}", std::process::id(), rankscope_record::now_ns());
        let made = parent.ancestors().take_while(|it| !it.exists()).map(Path::to_owned).collect();
        let mut scratch = Self { path: PathBuf::new(), made };
        prepare(&name)?;
        DirBuilder::new().mode(0o700).create(parent.join(&name))?;
        scratch.path = parent.join(name);
        Ok(scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
        self.made.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}
