//! Runs the job's programs under one of Valgrind's tools.
//!
//! The probe replaces a program by a hidden command of ours, which hands the agent the files for the tool's
//! output and then becomes Valgrind. The pid stays the same, so signals and the status need no relay.

mod start;

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rankscope_checkers::suppressions::plain_text;
use rankscope_record::checkers::{PROGRAM_VARIABLE, VALGRIND_VARIABLE};
use rankscope_record::program::is_shell;
use rustix::fs::{MemfdFlags, memfd_create};
pub use start::start;

use crate::environment::{name, on_path};

const OVERRIDE: &str = "RANKSCOPE_VALGRIND";
/// The tool, the folder for profiles, Valgrind and its options. In hex, since it may pass through a shell.
const COMMAND_VARIABLE: &str = "RANKSCOPE_PROBE_VALGRIND_COMMAND";

/// These would keep us from reading the output, or take the status from the job.
const RESERVED: [&str; 8] = [
    "--tool",
    "--xml",
    "--log-",
    "--error-exitcode",
    "--trace-children",
    "--child-silent",
    "--suppressions",
    "-out-file",
];
/// The system's programs that only start another.
const WRAPPERS: &str = "env time timeout nice nohup stdbuf setsid taskset numactl chrt ionice setarch unshare xargs make \
    ctest hwloc-bind perl";

#[derive(Debug, thiserror::Error)]
pub enum ValgrindError {
    #[error(
        "this needs Valgrind, which was not found\nhelp: load its module or install it, or name the program in \
         {OVERRIDE}; --check memory needs no other tool"
    )]
    Missing,
    #[error("{OVERRIDE} names {}, which is not a program", .0.display())]
    NotAProgram(PathBuf),
    #[error(
        "cannot pass `{0}` to Valgrind\nhelp: write an option as --NAME=VALUE; the tool, its output, --suppressions \
         and --error-exitcode are set by rankscope's own options"
    )]
    Reserved(String),
    #[error("Valgrind refuses its options:\n{0}")]
    Refused(String),
    #[error("cannot find rankscope's own executable: {0}")]
    NoSelf(std::io::Error),
}

/// What the user has asked for.
pub struct Request<'a> {
    /// Valgrind's name for it.
    pub tool: &'static str,
    pub options: &'a [String],
    pub suppressions: &'a [PathBuf],
    /// Where a profiler's files go.
    pub folder: PathBuf,
    /// The first word of the launch line.
    pub program: Option<&'a OsStr>,
}

#[derive(Clone, Debug)]
pub struct Valgrind {
    pub tool: &'static str,
    rankscope: PathBuf,
    pub folder: PathBuf,
    command: Vec<OsString>,
    program: Option<PathBuf>,
}

fn is_profiler(tool: &str) -> bool {
    !matches!(tool, "memcheck" | "helgrind")
}

pub fn program() -> Result<PathBuf, ValgrindError> {
    let found = match env::var_os(OVERRIDE).map(PathBuf::from) {
        Some(path) if rankscope_sass::is_program(&path) => path,
        Some(path) => return Err(ValgrindError::NotAProgram(path)),
        None => on_path("valgrind").ok_or(ValgrindError::Missing)?,
    };
    Ok(std::path::absolute(&found).unwrap_or(found))
}

const SUPPRESSIONS: &str = "--suppressions=";

/// Valgrind's options, in which a suppression file that it could not read is replaced by a copy in memory.
/// The copies must stay open until it has started.
fn with_plain_suppressions(options: &[OsString]) -> (Vec<OsString>, Vec<File>) {
    let copy = |option: &OsString| {
        let path = OsStr::from_bytes(option.as_bytes().strip_prefix(SUPPRESSIONS.as_bytes())?);
        let bytes = std::fs::read(path).ok()?;
        let text = Some(plain_text(&bytes)).filter(|text| *text != bytes)?;
        let mut file = File::from(memfd_create("rankscope-suppressions", MemfdFlags::empty()).ok()?);
        file.write_all(&text).ok().map(|()| file)
    };
    let copies: Vec<Option<File>> = options.iter().map(copy).collect();
    let name = |(option, copy): (&OsString, &Option<File>)| match copy {
        Some(file) => format!("{SUPPRESSIONS}/proc/self/fd/{}", file.as_raw_fd()).into(),
        None => option.clone(),
    };
    (options.iter().zip(&copies).map(name).collect(), copies.into_iter().flatten().collect())
}

/// What Valgrind says as it fails, or `None` if it does not. The probe stays out of this.
fn complaint(command: &[OsString], more: &[&OsStr]) -> Option<String> {
    let mut valgrind = Command::new(&command[0]);
    let output =
        valgrind.args(&command[1..]).args(more).env_remove("LD_PRELOAD").stdin(Stdio::null()).output();
    let output = output.ok().filter(|it| !it.status.success())?;
    Some(String::from_utf8_lossy(&output.stderr).trim().to_owned())
}

/// Threads must take turns, or one that polls starves the others.
fn defaults(tool: &str, has_suppressions: bool) -> Vec<&'static str> {
    let own: &[&str] = match tool {
        "memcheck" => &[
            "--track-origins=yes",
            "--leak-check=full",
            "--show-leak-kinds=definite",
            "--errors-for-leak-kinds=definite",
        ],
        "cachegrind" => &["--cache-sim=yes"],
        _ => &[],
    };
    let for_errors: &[&str] =
        if is_profiler(tool) { &[] } else { &["--xml=yes", "--error-limit=no", "--num-callers=40"] };
    // We find inlined functions ourselves, and it is here that Valgrind trips over newer debug info.
    let inlining: &[&str] = if has_suppressions { &[] } else { &["--read-inline-info=no"] };
    [
        &["-q", "--sigill-diagnostics=yes", "--vgdb=no", "--fair-sched=try", "--child-silent-after-fork=yes"],
        own,
        for_errors,
        inlining,
    ]
    .concat()
}

impl Valgrind {
    pub fn find(request: Request) -> Result<Self, ValgrindError> {
        let Request { tool, options, suppressions, folder, program: first } = request;
        let is_reserved = |option: &&String| {
            let name = option.split('=').next().unwrap_or_default();
            !name.starts_with('-') || RESERVED.iter().any(|it| name.starts_with(it) || name.ends_with(it))
        };
        if let Some(option) = options.iter().find(is_reserved) {
            return Err(ValgrindError::Reserved(option.clone()));
        }
        let mut given: Vec<OsString> = options.iter().map(OsString::from).collect();
        for file in suppressions.iter().filter(|_| !is_profiler(tool)) {
            given.push([OsStr::new(SUPPRESSIONS), file.as_os_str()].into_iter().collect());
        }
        let front: [OsString; 2] = [program()?.into(), format!("--tool={tool}").into()];
        // A mistake would otherwise end each rank at its start. A checker reads suppressions only as it runs.
        if !given.is_empty() {
            let (given, _copies) = with_plain_suppressions(&given);
            let output = format!("--{tool}-out-file=/dev/null");
            let more = [if is_profiler(tool) { &output } else { "--error-limit=no" }, "-q", "/bin/true"];
            if let Some(words) = complaint(&[&front[..], &given].concat(), &more.map(OsStr::new)) {
                return Err(ValgrindError::Refused(words));
            }
        }
        let defaults = defaults(tool, !suppressions.is_empty()).into_iter().map(OsString::from);
        let is_wrapper = |path: &Path| {
            is_shell(path.as_os_str().as_bytes())
                || WRAPPERS.split_ascii_whitespace().any(|it| path.file_name() == Some(it.as_ref()))
        };
        Ok(Self {
            tool,
            rankscope: env::current_exe().map_err(ValgrindError::NoSelf)?,
            folder,
            command: front.into_iter().chain(defaults).chain(given).collect(),
            program: first
                .and_then(on_path)
                .and_then(|it| it.canonicalize().ok())
                .filter(|it| !is_wrapper(it)),
        })
    }

    /// What makes the probe start programs under the tool.
    pub(crate) fn variables(&self) -> Vec<(&'static OsStr, OsString)> {
        let front = [self.tool.into(), self.folder.clone().into()];
        let words = [&front[..], &self.command].concat().join("\0".as_ref());
        let all = [
            (name(VALGRIND_VARIABLE), Some(self.rankscope.clone().into())),
            (COMMAND_VARIABLE.as_ref(), Some(rankscope_inspect::elf::hex(words.as_bytes()).into())),
            (name(PROGRAM_VARIABLE), self.program.clone().map(Into::into)),
        ];
        all.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}

/// The words in [`COMMAND_VARIABLE`].
fn passed_words() -> Option<Vec<OsString>> {
    let digits = env::var(COMMAND_VARIABLE).ok()?;
    let byte = |pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
    let bytes: Vec<u8> = digits.as_bytes().chunks(2).map(byte).collect::<Option<_>>()?;
    Some(bytes.split(|&byte| byte == 0).map(|word| OsString::from_vec(word.to_vec())).collect())
}
