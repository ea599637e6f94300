//! The options for Valgrind's tools, suppressions and `--error-exitcode`.

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::ValueEnum;
use rankscope_checkers::Suppressions;
use rankscope_cluster::CheckerOptions;
use rankscope_cluster::valgrind::{Request, Valgrind};
use rankscope_model::{Finding, Observation, RankSet, Report};

#[derive(clap::Args)]
pub struct CheckerArguments {
    /// Run one of Valgrind's profilers, and report the top lines
    #[arg(long, value_name = "TOOL")]
    profile: Option<Profiler>,

    /// Where --profile keeps the tool's own files [default: the working folder]
    #[arg(long, value_name = "FOLDER", value_parser = super::checked(super::absolute))]
    profile_dir: Option<PathBuf>,

    /// Check or profile only these ranks, as in 0,4-7
    #[arg(long, value_name = "RANKS", value_parser = ranks)]
    check_ranks: Option<RankSet>,

    /// Pass an option to Valgrind, as in --valgrind-option=--track-origins=no; may be repeated
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    valgrind_option: Vec<String>,

    /// Leave out the findings of checks that this file, in Valgrind's syntax, names; may be repeated
    #[arg(long, value_name = "FILE", value_parser = super::checked(super::absolute))]
    suppressions: Vec<PathBuf>,

    /// Exit with this status if a check or a sanitizer finds something
    #[arg(long, value_name = "STATUS")]
    error_exitcode: Option<u8>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Profiler {
    /// The heap at its peak
    Massif,
    /// What is allocated, and how it is used
    Dhat,
    /// Instructions and cache misses
    Cachegrind,
    /// Instructions, with a call graph in the files
    Callgrind,
}

fn ranks(text: &str) -> Result<RankSet, String> {
    let ranks: RankSet = text.parse().map_err(|error| format!("{error}"))?;
    Some(ranks).filter(|it| !it.is_empty()).ok_or("name at least one rank".to_owned())
}

impl CheckerArguments {
    /// `checks` are the values of `--check`.
    pub fn checked(
        self,
        checks: &[impl ValueEnum],
        command: &[OsString],
    ) -> Result<CheckerOptions, Box<dyn Error>> {
        let has = |name: &str| {
            checks.iter().filter_map(ValueEnum::to_possible_value).any(|it| it.get_name() == name)
        };
        let tools = [("memcheck", "memcheck"), ("threads", "helgrind")].into_iter();
        let mut tools: Vec<_> = tools.filter(|(check, _)| has(check)).map(|(_, tool)| tool).collect();
        tools.extend(self.profile.map(|it| ["massif", "dhat", "cachegrind", "callgrind"][it as usize]));
        let suppressions = Suppressions::read(&self.suppressions)?;
        let valgrind = match tools[..] {
            [] if (self.check_ranks.is_some() && !has("memory")) || !self.valgrind_option.is_empty() => {
                return Err(
                    "--check-ranks and --valgrind-option belong to --check memcheck, --check threads and \
                            --profile\nhelp: add one of those"
                        .into(),
                );
            }
            [] => None,
            [tool] if has("memory") => {
                return Err(format!(
                    "--check memory cannot run under {tool}\nhelp: run the job once for each"
                )
                .into());
            }
            [tool] => Some(Valgrind::find(Request {
                tool,
                options: &self.valgrind_option,
                suppressions: &self.suppressions,
                folder: self.profile_dir.map_or_else(std::env::current_dir, Ok)?,
                program: command.first().map(OsString::as_os_str),
            })?),
            [first, second, ..] => {
                return Err(format!(
                    "Valgrind cannot run {first} and {second} at once\nhelp: run the job once for each"
                )
                .into());
            }
        };
        if let Some(valgrind) = valgrind.as_ref().filter(|_| self.profile.is_some()) {
            crate::output::check_folder(&valgrind.folder)?;
        }
        Ok(CheckerOptions {
            valgrind,
            ranks: self.check_ranks,
            suppressions,
            error_exitcode: self.error_exitcode.filter(|&it| it != 0),
        })
    }
}

/// Applies suppressions to the checks that compare ranks or read a GPU's log. The others have met them already.
pub fn suppress(report: &mut Report, suppressions: &Suppressions, launches: &[Observation]) {
    let (binaries, count) = (rankscope_inspect::Binaries::new(&[]), report.findings.len());
    let is_hidden = |it: &Finding| {
        matches!(it.check.as_deref(), Some("mpi" | "gpu" | "memory"))
            && suppressions.hide(it.kind, &it.frames, &binaries)
    };
    report.findings.retain(|it| !is_hidden(it));
    if report.findings.len() < count {
        report.notes.push(format!("suppressed findings: {}", count - report.findings.len()));
    }
    // A suppressed finding may have stood for the job's failure too, which is still to be told.
    if report.findings.is_empty() && count > 0 {
        let unchecked = |it: &Observation| Observation {
            misuse: Default::default(),
            sanitized: Default::default(),
            ..it.clone()
        };
        let findings = launches.iter().flat_map(|it| rankscope_diagnose::diagnose(&unchecked(it)));
        report.findings.extend(findings.filter(|it| it.check.is_none()));
    }
}
