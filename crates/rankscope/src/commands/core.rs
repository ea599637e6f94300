//! `rankscope core`

use std::path::{Path, PathBuf};

use rankscope_inspect::elf::Places;
use rankscope_inspect::{Binaries, Context, paths, source};
use rankscope_model::report::Job;
use rankscope_observe::Observer;

use super::checked;
use crate::output::Output;
use crate::text::{self, Detail, Style};
use crate::verdict;

/// Give a verdict from core files and GPU dumps
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rankscope core core.48213\n  rankscope core --binary old/app cores/\n  rankscope core core_1798_node7_48213.nvcudmp"
)]
pub struct Arguments {
    #[command(flatten)]
    verdict: super::VerdictOptions,

    /// An executable or library that has moved, or a folder of them; may be repeated
    #[arg(long, visible_alias = "executable", value_name = "PATH", value_parser = checked(existing))]
    binary: Vec<PathBuf>,

    /// A copy of the root directory that the job saw
    #[arg(long, value_name = "FOLDER", value_parser = checked(folder))]
    sysroot: Option<PathBuf>,

    /// Sources that were compiled under OLD are now under NEW; may be repeated
    #[arg(long, value_name = "OLD=NEW", value_parser = checked(moved_folder))]
    source_map: Vec<(PathBuf, PathBuf)>,

    /// Cores and GPU dumps of one job, plain or compressed, or folders of them
    #[arg(value_name = "CORE", required = true)]
    cores: Vec<PathBuf>,
}

pub fn existing(path: PathBuf) -> std::io::Result<PathBuf> {
    path.metadata().map(|_| path)
}

fn folder(path: PathBuf) -> std::io::Result<PathBuf> {
    Some(existing(path)?).filter(|it| it.is_dir()).ok_or(std::io::ErrorKind::NotADirectory.into())
}

fn moved_folder(text: PathBuf) -> Result<(PathBuf, PathBuf), String> {
    let text = text.to_string_lossy();
    let (old, new) = text.split_once('=').ok_or("write the two folders as OLD=NEW")?;
    let new = folder(paths::real(new.as_ref()).into_owned()).map_err(|error| format!("{new}: {error}"))?;
    Ok((rankscope_inspect::dwarf::normalize(old).into(), new))
}

/// Binaries are also looked for beside the cores.
fn places(cores: &[PathBuf], binary: &[PathBuf]) -> Places {
    let (mut folders, files): (Vec<PathBuf>, Vec<PathBuf>) =
        binary.iter().cloned().partition(|it| it.is_dir());
    folders.extend(
        cores.iter().filter_map(|it| if it.is_dir() { Some(&**it) } else { it.parent() }).map(Path::to_owned),
    );
    folders.dedup();
    Places { sysroot: None, files, folders, debuginfod: true }
}

/// For `debug --core`.
pub fn open_as_job(
    cores: &[PathBuf],
    binary: &[PathBuf],
    my_code: &[PathBuf],
    debug_folders: &[PathBuf],
) -> Result<Box<dyn rankscope_debug::Job>, Box<dyn std::error::Error>> {
    let places = places(cores, binary);
    let files = places.files.clone();
    let context = Context::with_binaries(my_code, Binaries::in_places(debug_folders, places));
    let observer = Observer { context, prints: Vec::new(), job_started: None };
    let judge = |observation| verdict::report(&[observation], Job { finished: true, ..Job::default() });
    Ok(Box::new(rankscope_cores::DeadJob::open(cores, &files, observer, judge)?))
}

pub fn execute(arguments: Arguments) -> crate::Outcome {
    let Arguments { verdict: options, binary, sysroot, mut source_map, cores } = arguments;
    let outputs = Output::checked(&options.output)?;
    source_map.extend(sysroot.clone().map(|root| ("/".into(), root)));
    source::set_moved_folders(source_map);

    let places = Places { sysroot, ..places(&cores, &binary) };
    let files = places.files.clone();
    let context = Context::with_binaries(&options.my_code, Binaries::in_places(&options.debug_dir, places));
    let observer = Observer { context, prints: options.print, job_started: None };

    let observation = rankscope_cores::observe(&cores, &files, &observer)?;
    let report = verdict::report(&[observation], Job { finished: true, ..Job::default() });
    // Of snapshots, the stacks are all that there is to tell.
    let detail = if report.findings.is_empty() { Detail::Full } else { Detail::Brief };
    text::tell(&text::render(&report, detail, Style::of(&std::io::stderr())));
    outputs.iter().try_for_each(|output| output.write(&report))?;
    if let Some(output) = outputs.first() {
        text::tell(&format!("  full report: {}\n", output.name()));
    }
    Ok(0)
}
