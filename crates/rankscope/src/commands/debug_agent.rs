//! `rankscope debug-agent`, which a prompt starts: it launches the job, or attaches to this node's ranks.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use rankscope_cluster::debugging::{Debugging, Purpose};
use rankscope_cluster::{JobState, Options, Reporter};
use rankscope_control::Pid;
use rankscope_model::Rank;

/// The prompt is there already, so only a node that cannot reach it waits so long.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(hide = true)]
pub struct Arguments {
    #[arg(long)]
    folder: PathBuf,
    /// Without it, this is a task in a step of the Slurm job to attach to.
    #[arg(long)]
    socket: Option<String>,
    #[arg(long)]
    program: Option<String>,
    #[arg(long)]
    my_code: Vec<PathBuf>,
    #[arg(long)]
    debug_dir: Vec<PathBuf>,
    #[arg(long, value_name = "RANK:PID", value_parser = rank_and_pid)]
    rank: Vec<(Rank, Pid)>,
    #[arg(long, default_value_t = 0)]
    size: u32,
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn rank_and_pid(text: &str) -> Result<(Rank, Pid), &'static str> {
    let parse = |(rank, pid): (&str, &str)| {
        Some((Rank(rank.parse().ok()?), Pid(pid.parse().ok().filter(|&it| it > 0)?)))
    };
    text.split_once(':').and_then(parse).ok_or("give RANK:PID")
}

/// The prompt gives the verdicts.
struct Silent;

impl Reporter for Silent {
    fn report(&mut self, _: JobState) -> bool {
        false
    }

    fn warn(&mut self, _: &str) {}

    fn notice(&mut self, _: &rankscope_model::Observation) {}
}

pub fn execute(arguments: Arguments) -> crate::Outcome {
    let Arguments { folder, socket, program, my_code, debug_dir, rank, size, command } = arguments;
    let (purpose, running) = match (command.is_empty(), &socket) {
        (false, _) => (Purpose::Launch, None),
        (true, Some(_)) => (Purpose::Attach(String::new()), Some((rank.into_iter().collect(), size))),
        (true, None) => {
            let Some(found) = rankscope_attach::slurm::ranks_here()? else { return Ok(0) };
            (Purpose::Attach(format!("{} {}", found.name, found.size)), Some((found.ranks, found.size)))
        }
    };
    let debugging = Some(Debugging { purpose, socket, folder, patience: PATIENCE, program });
    let (notice_after, debug_folders) = (Duration::MAX, debug_dir);
    let options =
        Options { command, notice_after, my_code, debug_folders, debugging, running, ..Options::default() };
    Ok(rankscope_cluster::run(&options, Silent)?)
}
