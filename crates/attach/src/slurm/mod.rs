//! A look into a Slurm job from outside: one more step of the job looks on each node, and prints its answer.
//!
//! Slurm checks who may do that, and carries the answers. We open no port, and need no shared folder.

mod answers;
mod queue;
mod step;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

pub use queue::{JobId, Queued, own_jobs};
use rankscope_control::Pid;
use rankscope_model::Report;
use rankscope_model::report::Scheduler;
use rankscope_model::units::Millis;
use rankscope_observe::Observer;
pub use step::Step;

use crate::merge::{self, Part};
use crate::tree::{Tree, variable};
use crate::{launch, session};

/// The option that makes `rankscope stacks` call `answer`.
pub const ANSWER_FLAG: &str = "answer-for-this-node";

/// The records of more ranks than this are too much to pass through `srun`.
const MOST_RECORDS: u32 = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no {0} on the PATH, and --job works through Slurm\nhelp: load Slurm's module; under another \
         scheduler, run `rankscope stacks PID` on a node of the job"
    )]
    NotInstalled(&'static str),
    #[error("{0} failed: {1}")]
    Failed(&'static str, String),
    #[error("Slurm has no job {0}\nhelp: it may have ended; `rankscope jobs` lists yours")]
    Unknown(String),
    #[error(
        "job {0} is {1}, so there is nothing to look at\nhelp: `rankscope jobs` shows which of yours are running"
    )]
    NotRunning(String, String),
    #[error("job {0} has several parts that are running\nhelp: give one of them: {1}")]
    Ambiguous(String, String),
    #[error(
        "job {0} belongs to the user {1}\nhelp: run rankscope as that user; `rankscope jobs` lists yours"
    )]
    Foreign(String, String),
    #[error(
        "no node of job {job} answered{why}\nhelp: {program} must exist on the nodes, and `srun --overlap --jobid={job} true` must work"
    )]
    Silent { job: String, why: String, program: String },
    #[error("job {0} has no ranks now{1}\nhelp: it may be starting, or between two steps; try again")]
    NoRanks(String, String),
}

fn own(name: &str) -> io::Result<String> {
    std::env::var(name).map_err(|_| io::Error::other("this is not a step of a Slurm job"))
}

/// Those of the job in whose step we run, the oldest first.
fn launches_here(tree: &Tree) -> io::Result<Vec<launch::Launch>> {
    let job = own("SLURM_JOB_ID")?;
    let is_of_job = |pid: Pid| {
        variable(pid, "SLURM_JOB_ID").as_ref() == Some(&job)
            && !pid.read("cmdline").is_some_and(|line| line.contains(ANSWER_FLAG))
    };
    let mut launches = launch::all(tree, is_of_job);
    if launches.is_empty() {
        launches.extend(launch::of_script(tree, is_of_job));
    }
    Ok(launches)
}

/// Runs in a [`Step`]. The job's largest launch on this node, if it has any here.
pub fn ranks_here() -> io::Result<Option<launch::Launch>> {
    Ok(launches_here(&Tree::read())?.into_iter().rev().max_by_key(|it| it.size))
}

/// Runs in the step. It looks at every launch of the job on this node.
pub fn answer(mut observer: Observer, timeout: Duration) -> io::Result<()> {
    // A step that hangs, as on a dead file system, must not keep the job from ending.
    // SAFETY: no pointers. The signal's default action ends this process.
    unsafe { libc::alarm(timeout.as_secs() as u32 + 2) };
    let (node, tree) = (own("SLURMD_NODENAME")?, Tree::read());
    let launches = launches_here(&tree)?;
    let part = |launch: launch::Launch| {
        let (mut report, mut calls) = session::look_at(&mut observer, &node, &tree, &launch);
        if calls.take_if(|_| launch.size > MOST_RECORDS).is_some() {
            report
                .notes
                .push(format!("who waits for whom in MPI is shown only for up to {MOST_RECORDS} ranks"));
        }
        Part { report, calls, size: launch.size, name: launch.name }
    };
    let parts: Vec<Part> = launches.into_iter().map(part).collect();
    answers::write(&node, &parts, &mut io::stdout())?;
    io::stdout().flush()
}

/// `arguments` make this program call `answer`, once `ANSWER_FLAG` is added.
pub fn look(id: &JobId, arguments: &[OsString], timeout: Duration) -> Result<Report, Error> {
    let step = Step::beside(id)?;
    let nodes = step.0.components.concat();
    let program =
        std::env::current_exe().map_err(|error| Error::Failed("finding rankscope", error.to_string()))?;
    let mut heard = step::run(&step, &nodes, &program, arguments, timeout)?;
    let Step(job) = step;
    let why = match heard.complaint {
        Some(complaint) => format!(": {complaint}"),
        None if heard.is_late => format!(" within {}", Millis(timeout.as_millis() as u64)),
        None => String::new(),
    };
    if heard.parts.is_empty() {
        return Err(Error::Silent { job: job.id, why, program: program.display().to_string() });
    }
    let silent: Vec<&str> =
        nodes.iter().filter(|it| !heard.parts.contains_key(*it)).map(String::as_str).collect();
    let silence = (!silent.is_empty()).then(|| format!("{} did not answer", queue::node_list(&silent)));
    let parts = nodes.iter().filter_map(|node| heard.parts.remove(node)).flatten().collect();
    let mut launches = merge::launches(parts, silence.as_deref()).into_iter();
    let Some(mut first) = launches.next() else {
        return Err(Error::NoRanks(job.id, silence.map(|it| format!(", but {it}{why}")).unwrap_or_default()));
    };
    first.notes.extend(silence.map(|it| it + &why));
    let (array, index) = job.id.split_once('_').map(|(array, index)| (array.into(), index.into())).unzip();
    first.job.scheduler =
        Some(Scheduler { name: "Slurm".to_owned(), id: job.number, array, index, step: None });
    first.glimpse.get_or_insert_default().further = launches.collect();
    Ok(first)
}
