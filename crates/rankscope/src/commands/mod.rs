//! One file for each command, and the options that several share.

mod checkers;
pub mod completions;
pub mod core;
pub mod dap;
pub mod debug;
pub mod debug_agent;
pub mod debuggee;
pub mod diff;
pub mod doctor;
pub mod explain;
mod gpu_check;
mod gpu_options;
mod heap_options;
pub mod jobs;
pub mod report;
pub mod run;
pub mod stacks;
mod trace_options;
mod web;
pub mod wrappers;

use std::error::Error;
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

/// Options of the commands that give a verdict.
#[derive(clap::Args)]
pub struct VerdictOptions {
    /// Save the report, as .html, .xml, .json or .txt; may be repeated
    #[arg(short, long, value_name = "FILE")]
    pub output: Vec<PathBuf>,

    /// Show this expression's value at the failure; may be repeated
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    pub print: Vec<String>,

    /// Count only sources below this path as your own code; may be repeated
    #[arg(long, value_name = "PATH", value_parser = checked(absolute))]
    pub my_code: Vec<PathBuf>,

    /// Look here too for separate debug files, as in /usr/lib/debug; may be repeated
    #[arg(long, value_name = "FOLDER", value_parser = checked(absolute))]
    pub debug_dir: Vec<PathBuf>,
}

/// A parser of paths, which need not be UTF-8.
pub fn checked<T: Clone + Send + Sync + 'static, E: Into<Box<dyn Error + Send + Sync>> + 'static>(
    check: fn(PathBuf) -> Result<T, E>,
) -> impl TypedValueParser<Value = T> {
    PathBufValueParser::new().try_map(check)
}

/// The path need not exist: sources may have been on another machine.
pub fn absolute(path: PathBuf) -> std::io::Result<PathBuf> {
    Ok(rankscope_inspect::dwarf::normalize_path(&std::path::absolute(path)?))
}
