//! The hidden command that becomes Valgrind.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rankscope_record::AGENT_VARIABLE;
use rankscope_record::channel::{Connection, Descriptor};
use rankscope_record::checkers::{STARTING_VARIABLE, VALGRIND_VARIABLE, word};
use rankscope_record::message::{Header, Topic};
use rustix::fs::MemfdFlags;
use rustix::process::{Resource, getrlimit};

use super::{complaint, is_profiler, passed_words, with_plain_suppressions};
use crate::environment::{name, on_path, placement};
use crate::probe_file;

/// Valgrind loads itself some 1.4 GB above the program. Anything near that is tried out.
const SURELY_LOADABLE: u64 = 256 << 20;
const LARGEST_STACK: u64 = 1 << 30;

/// Threads that spin hold up all others, as Valgrind runs one at a time. Nor can hwloc ask the processor
/// itself, which it would say in each rank.
const ENVIRONMENT: [(&str, &str); 3] =
    [("OMP_WAIT_POLICY", "passive"), ("KMP_BLOCKTIME", "0"), ("HWLOC_COMPONENTS", "-x86")];
/// Python's own allocator hides its blocks from memcheck.
const FOR_MEMCHECK: (&str, &str) = ("PYTHONMALLOC", "malloc");
/// LLVM's runtime would reduce inside a barrier, of which the annotations know nothing.
const FOR_HELGRIND: (&str, &str) = ("KMP_FORCE_REDUCTION", "atomic");

fn tell_agent(what: i32, other: i32, texts: &[&OsStr], files: &[&OwnedFd]) -> io::Result<()> {
    let connection = env::var_os(name(AGENT_VARIABLE)).and_then(|agent| Connection::open(agent.as_bytes()));
    let copy = |file: &&OwnedFd| Descriptor::new(file.try_clone().ok()?.into_raw_fd().into());
    let copies: Vec<_> = files.iter().map(copy).collect();
    let header = Header { number: what, other, ..Header::new(Topic::Checker) };
    let texts: Vec<_> = texts.iter().map(|text| text.as_bytes()).collect();
    let is_sent =
        |it: &Connection| it.send(&header, &texts, &copies.iter().map(Option::as_ref).collect::<Vec<_>>());
    let connection = connection.filter(is_sent).ok_or(io::Error::other("the agent does not answer"))?;
    connection.wait();
    Ok(())
}

/// The bytes that the executable takes, if Valgrind finds no room for them.
fn excess(valgrind: &[OsString], executable: &OsStr) -> Option<u64> {
    let size = rankscope_inspect::Binaries::new(&[]).open(executable.as_ref()).ok()?.size_in_memory();
    // Valgrind loads the program before it reads its options, so with a bad one nothing runs.
    let fails =
        || complaint(valgrind, &["--only-load".as_ref(), executable]).is_some_and(|it| it.contains("mmap("));
    (size > SURELY_LOADABLE && fails()).then_some(size)
}

/// The pid follows, so that no launch and no forked child overwrites a profile.
fn profile_path(folder: &Path, tool: &str) -> PathBuf {
    let rank = placement().rank;
    folder.join(format!("{tool}.out.rank{rank}."))
}

/// Returns only if the program is to run unchecked, and an error if the agent has not been told why.
fn become_valgrind(executable: &OsStr, called: &OsStr, arguments: &[OsString]) -> io::Result<()> {
    let words = passed_words().unwrap_or_default();
    let [tool, folder, program, options @ ..] = &words[..] else {
        return Err(io::Error::other("its environment has lost Valgrind's options"));
    };
    let tool = tool.to_string_lossy();
    if let Some(size) = excess(&words[2..], executable) {
        return tell_agent(word::TOO_LARGE, (size >> 20).min(i32::MAX as u64) as i32, &[executable], &[]);
    }
    let file = || rustix::fs::memfd_create("rankscope-valgrind", MemfdFlags::empty());
    let (log, xml) = (file()?, file()?);
    // Valgrind gives the main thread at most 16 MB, and takes a frame above 2 MB for a change of stacks.
    let stack = getrlimit(Resource::Stack).current.unwrap_or(LARGEST_STACK).clamp(2 << 20, LARGEST_STACK);
    let (options, _copies) = with_plain_suppressions(options);
    let mut valgrind = Command::new(program);
    valgrind.args([format!("--main-stacksize={stack}"), format!("--max-stackframe={stack}")]).args(options);
    valgrind.arg(format!("--log-fd={}", log.as_raw_fd())).env(name(STARTING_VARIABLE), "1");
    let mut profile = OsString::new();
    if is_profiler(&tool) {
        profile = profile_path(folder.as_ref(), &tool).into();
        valgrind.arg(format!("--{tool}-out-file={}%p", profile.to_string_lossy().replace('%', "%%")));
        profile.push(std::process::id().to_string());
    } else {
        valgrind.arg(format!("--xml-fd={}", xml.as_raw_fd()));
    }
    let own = [(tool == "memcheck").then_some(FOR_MEMCHECK), (tool == "helgrind").then_some(FOR_HELGRIND)];
    valgrind.envs(
        ENVIRONMENT.into_iter().chain(own.into_iter().flatten()).filter(|it| env::var_os(it.0).is_none()),
    );
    if tool == "helgrind" {
        let preloaded = env::var_os("LD_PRELOAD").unwrap_or_default();
        let library = probe_file::install_annotations().map_err(io::Error::other)?;
        valgrind.env("LD_PRELOAD", [preloaded, library.into()].join(":".as_ref()));
    }
    // Some programs go by the name that they were called by, as Python does in a virtual environment.
    let is_same = on_path(called).and_then(|it| it.canonicalize().ok()).is_some_and(|it| it == executable);
    valgrind.arg("--").arg(if is_same { called } else { executable }).args(arguments);
    tell_agent(word::VALGRIND, 0, &[executable, &profile], &[&log, &xml])?;
    let error = valgrind.exec();
    // The agent reads this as Valgrind's own last words.
    rustix::io::write(&log, format!("FATAL: cannot run {}: {error}\n", program.display()).as_bytes())?;
    Ok(())
}

/// `words` are the executable and all its arguments, with the name that it was called by.
pub fn start(words: &[OsString]) -> io::Error {
    let [executable, called, arguments @ ..] = words else {
        return io::Error::other(
            "this command is for rankscope's own use; see `rankscope run --check memcheck`",
        );
    };
    // The job has waited for its turn, and must run.
    if let Err(error) = become_valgrind(executable, called, arguments) {
        eprintln!("rankscope: {} runs without Valgrind: {error}", called.display());
    }
    Command::new(executable).arg0(called).args(arguments).env_remove(name(VALGRIND_VARIABLE)).exec()
}
