//! `--check gpu`: runs each program of the job under NVIDIA's compute-sanitizer, and reads its log.
//!
//! ```text
//! launcher ── stand-in ── compute-sanitizer ── keeper ── program
//! ```
//!
//! The probe replaces a program by the *stand-in*, which has the pid that the launcher knows. The tool loses
//! a program's exit status and dies of signals that are meant for the program, so the *keeper* behind it
//! passes both between the stand-in and the program.

mod frames;
pub(crate) mod log;
mod relay;
mod wrapper;

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use rankscope_record::SANITIZER_VARIABLE;
pub use wrapper::wrap;

const OVERRIDE: &str = "RANKSCOPE_COMPUTE_SANITIZER";
/// The tool and its options, one a line.
const COMMAND_VARIABLE: &str = "RANKSCOPE_SANITIZER_COMMAND";

/// A program may handle a failed call, so those are not errors. The padding catches an overrun that would
/// land in the next allocation. A program may take long to start CUDA, and a node may have many ranks.
const DEFAULTS: [(&str, &str); 8] = [
    ("--target-processes", "all"),
    ("--strip-paths", "no"),
    ("--report-api-errors", "no"),
    ("--padding", "128"),
    ("--print-limit", "2000"),
    ("--racecheck-report", "all"),
    ("--launch-timeout", "0"),
    ("--max-connections", "1024"),
];
/// These would keep us from reading the log.
const RESERVED: [&str; 6] = ["--tool", "--log-file", "--prefix", "--mode", "--read", "--xml"];

#[derive(Debug, thiserror::Error)]
pub enum SanitizerError {
    #[error(
        "--check gpu needs NVIDIA's compute-sanitizer, which was not found\nhelp: it comes with the CUDA \
         toolkit; put that on PATH, or name the program in {OVERRIDE}"
    )]
    Missing,
    #[error("{OVERRIDE} names {}, which is not a program", .0.display())]
    NotAProgram(PathBuf),
    #[error(
        "cannot pass `{0}` to compute-sanitizer\nhelp: write an option as --NAME or --NAME=VALUE, choose the \
         tool with --gpu-tool, and leave the log to rankscope"
    )]
    BadOption(String),
    #[error("--check gpu cannot find rankscope's own executable: {0}")]
    NoSelf(std::io::Error),
}

#[derive(Clone, Debug)]
pub struct Sanitizer {
    rankscope: PathBuf,
    command: Vec<OsString>,
}

fn trigger() -> &'static OsStr {
    crate::environment::name(SANITIZER_VARIABLE)
}

impl Sanitizer {
    /// `tool` is one of compute-sanitizer's, and `options` go to it as they are.
    pub fn find(tool: &str, options: &[String]) -> Result<Self, SanitizerError> {
        let program = match env::var_os(OVERRIDE).map(PathBuf::from) {
            Some(path) => std::path::absolute(&path)
                .ok()
                .filter(|it| rankscope_sass::is_program(it))
                .ok_or(SanitizerError::NotAProgram(path))?,
            None => {
                rankscope_sass::toolkit_programs("compute-sanitizer").next().ok_or(SanitizerError::Missing)?
            }
        };
        let is_named = |option: &String, name: &str| option.split('=').next() == Some(name);
        let is_bad = |it: &&String| {
            !it.starts_with("--") || it.contains('\n') || RESERVED.iter().any(|name| is_named(it, name))
        };
        if let Some(option) = options.iter().find(is_bad) {
            return Err(SanitizerError::BadOption(option.clone()));
        }
        let defaults = DEFAULTS.into_iter().filter(|(name, _)| !options.iter().any(|it| is_named(it, name)));
        let words = defaults.chain([("--tool", tool)]).flat_map(|(name, value)| [name, value]);
        let words = words.chain(options.iter().map(String::as_str)).map(OsString::from);
        let rankscope = env::current_exe().map_err(SanitizerError::NoSelf)?;
        Ok(Self { rankscope, command: [program.into()].into_iter().chain(words).collect() })
    }

    pub fn program(&self) -> &OsStr {
        &self.command[0]
    }

    /// What makes the probe start programs behind the tool.
    pub(crate) fn variables(&self) -> [(&OsStr, OsString); 2] {
        [
            (trigger(), self.rankscope.clone().into()),
            (COMMAND_VARIABLE.as_ref(), self.command.join("\n".as_ref())),
        ]
    }
}
