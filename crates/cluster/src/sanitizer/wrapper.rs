//! The stand-in and the keeper: the two processes on either side of compute-sanitizer.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rankscope_record::channel::{Connection, Descriptor};
use rankscope_record::message::{Header, Topic};
use rankscope_record::{AGENT_VARIABLE, SANITIZER_COMMAND};
use rustix::io::FdFlags;

use super::relay::{self, Heard, Line, PAUSE};
use super::{COMMAND_VARIABLE, log, trigger};

/// For the keeper: its end of the line, and the stand-in's process group.
const KEEPER_VARIABLE: &str = "RANKSCOPE_SANITIZER_KEEPER";
/// For the keeper: the program's `LD_PRELOAD`, of which the tool itself gets nothing.
const PRELOAD_VARIABLE: &str = "RANKSCOPE_SANITIZER_PRELOAD";
/// The keeper's first message, before the program's wait status.
const STARTED: i32 = -1;
/// The tool waits for whatever the program has left running, and the job must not.
const TIME_TO_FINISH: Duration = Duration::from_secs(5);

/// `words` are the executable and all its arguments, with the name that it was called by.
pub fn wrap(words: &[OsString]) -> io::Error {
    let [executable, name, arguments @ ..] = words else {
        return io::Error::other("this command is for rankscope's own use; see `rankscope run --check gpu`");
    };
    let mut program = Command::new(executable);
    program.arg0(name).args(arguments).env_remove(trigger()).env_remove(COMMAND_VARIABLE);
    if let Ok(settings) = env::var(KEEPER_VARIABLE) {
        return keep(program, &settings).err().unwrap_or(io::ErrorKind::InvalidInput.into());
    }
    match stand_in(words) {
        Ok(status) => relay::end_as(status),
        // The job has waited for its turn, and must run.
        Err(error) => eprintln!("rankscope: {} runs unchecked: {error}", name.display()),
    }
    program.exec()
}

fn give_to_agent(log: &File, executable: &OsStr) -> Option<()> {
    let connection = Connection::open(env::var_os(OsStr::from_bytes(AGENT_VARIABLE.to_bytes()))?.as_bytes())?;
    let copy = Descriptor::new(log.try_clone().ok()?.into_raw_fd().into());
    connection
        .send(&Header::new(Topic::Sanitizer), &[executable.as_bytes()], &[copy.as_ref()])
        .then(|| _ = connection.wait())
}

fn start_tool(words: &[OsString], log: &Path) -> io::Result<(Child, Line)> {
    let command = env::var_os(COMMAND_VARIABLE).unwrap_or_default();
    let mut command = command.as_bytes().split(|&byte| byte == b'\n').map(OsStr::from_bytes);
    let (ours, theirs) = UnixStream::pair()?;
    rustix::io::fcntl_setfd(&theirs, FdFlags::empty())?;
    // In a group of its own the tool outlives a signal to the job, and finishes its log.
    let tool = Command::new(command.next().unwrap_or_default())
        .args(command)
        .args(["--log-file", &log.to_string_lossy().replace('%', "%%")])
        .args([
            env::current_exe()?.as_os_str(),
            OsStr::from_bytes(SANITIZER_COMMAND.to_bytes()),
            "--".as_ref(),
        ])
        .args(words)
        .env(
            KEEPER_VARIABLE,
            format!("{} {}", theirs.as_raw_fd(), rustix::process::getpgrp().as_raw_nonzero()),
        )
        .env(PRELOAD_VARIABLE, env::var_os("LD_PRELOAD").unwrap_or_default())
        .env_remove("LD_PRELOAD")
        .env_remove(trigger())
        .process_group(0)
        .spawn()?;
    Ok((tool, Line::new(ours)?))
}

/// Returns the program's wait status, or an error if it has not been started.
fn stand_in(words: &[OsString]) -> io::Result<i32> {
    let name = format!("rankscope-sanitizer-{}-{:x}", std::process::id(), rankscope_record::now_ns());
    let path = std::path::absolute(env::temp_dir().join(name))?;
    let created = File::options().read(true).append(true).create_new(true).mode(0o600).open(&path);
    let mut log =
        created.map_err(|error| io::Error::other(format!("cannot create {}: {error}", path.display())))?;
    // The agent keeps the log open, so its name is needed only until the tool has opened it.
    let forget_name = || _ = fs::remove_file(&path);
    relay::catch_signals();
    let started = give_to_agent(&log, &words[0]).ok_or(io::Error::other("the agent does not answer"));
    let (mut tool, line) = started.and_then(|()| start_tool(words, &path)).inspect_err(|_| forget_name())?;
    let (mut has_started, mut has_tool_ended) = (false, false);
    let status = loop {
        relay::signals().filter(|&signal| relay::take(signal)).for_each(|signal| line.say(signal));
        match line.listen() {
            Heard::Number(STARTED) => (has_started, ()) = (true, forget_name()),
            Heard::Number(status) => break Some(status),
            Heard::Nothing if has_started || !has_tool_ended => {
                has_tool_ended = !matches!(tool.try_wait(), Ok(None))
            }
            _ => break None,
        }
    };
    let ended = Instant::now();
    while matches!(tool.try_wait(), Ok(None)) && ended.elapsed() < TIME_TO_FINISH {
        std::thread::sleep(PAUSE / 4);
    }
    let _ = tool.kill();
    forget_name();
    match status {
        Some(status) => Ok(status),
        None if has_started => Ok(libc::SIGKILL),
        None => {
            let complaint = format!("compute-sanitizer did not start it ({})", tool.wait()?);
            let _ = writeln!(log, "{} Error: {complaint}", log::PREFIX);
            Err(io::Error::other(complaint))
        }
    }
}

fn keep(mut program: Command, settings: &str) -> io::Result<()> {
    let numbers: Vec<i32> = settings.split(' ').filter_map(|number| number.parse().ok()).collect();
    let [descriptor @ 3..=i32::MAX, group] = numbers[..] else { return Ok(()) };
    // SAFETY: no pointers; the call merely fails if the descriptor is not open.
    if unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is open, and the stand-in left it for us alone.
    let line = Line::new(unsafe { UnixStream::from_raw_fd(descriptor) })?;
    relay::catch_signals();
    // SAFETY: no pointers. The program must be in the group that the launcher and the terminal know.
    unsafe { libc::setpgid(0, group) };
    let lists =
        [PRELOAD_VARIABLE, "LD_PRELOAD"].map(env::var_os).into_iter().flatten().filter(|it| !it.is_empty());
    program.env("LD_PRELOAD", lists.collect::<Vec<_>>().join(":".as_ref()));
    let mut child = program.env_remove(PRELOAD_VARIABLE).env_remove(KEEPER_VARIABLE).spawn()?;
    line.say(STARTED);
    loop {
        if let Some(status) = child.try_wait()? {
            line.say(status.into_raw());
            std::process::exit(0);
        }
        match line.listen() {
            Heard::Number(signal) => {
                // If we get it too, it went to the whole group, and the program has it already.
                std::thread::sleep(PAUSE);
                if !relay::take(signal) {
                    // SAFETY: no pointers. The child has not been reaped, so the pid is still its own.
                    unsafe { libc::kill(child.id() as i32, signal) };
                }
            }
            Heard::Nothing => {}
            // The stand-in was killed, and that was meant for the program.
            Heard::Closed => _ = child.kill().and_then(|()| child.wait()),
        }
    }
}
