//! What Slurm's own commands say of jobs and nodes.

use std::io;
use std::process::{Command, Stdio};
use std::str::FromStr;

use rankscope_model::units::abridged;

use super::Error;
use crate::tree::own_user;

/// The variables that tell Slurm's commands where the controller is, and who we are.
const KEPT: [&str; 4] = ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET"];

/// As `squeue` shows it: `7301`, `7301_4` in an array, or `7301+1` in a heterogeneous job.
#[derive(Clone, Debug)]
pub struct JobId(String);

impl FromStr for JobId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_number = |it: &str| it.bytes().all(|byte| byte.is_ascii_digit()) && it.parse::<u32>().is_ok();
        let is_valid = text.splitn(2, ['_', '+']).all(is_number);
        is_valid
            .then(|| Self(text.to_owned()))
            .ok_or("give a job's id as squeue shows it, such as 7301 or 7301_4")
    }
}

pub struct Queued {
    pub id: String,
    /// Each member of an array has one of its own.
    pub number: String,
    user_id: String,
    user: String,
    pub state: String,
    pub elapsed: String,
    pub left: String,
    pub nodes: String,
    /// Why it is waiting.
    pub reason: String,
    pub name: String,
}

/// Without the variables that would act as options: the user's defaults, and those of a job that we are in.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_option = ["SLURM_", "SRUN_", "SQUEUE_"].iter().any(|prefix| name.starts_with(prefix));
        if is_option && !KEPT.contains(&name.as_str()) {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

pub fn not_started(program: &'static str, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::NotInstalled(program),
        _ => Error::Failed(program, error.to_string()),
    }
}

fn output(program: &'static str, arguments: &[&str]) -> Result<String, Error> {
    let output = command(program).args(arguments).output().map_err(|error| not_started(program, error))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
    output
        .status
        .success()
        .then(|| text(&output.stdout))
        .ok_or_else(|| Error::Failed(program, text(&output.stderr)))
}

fn jobs(filter: &str) -> Result<Vec<Queued>, Error> {
    // The name comes last, because it may hold anything.
    let text = output("squeue", &["--noheader", "--all", "--format=%i|%A|%U|%u|%T|%M|%L|%N|%r|%j", filter])?;
    let job = |line: &str| {
        let fields: Vec<String> = line.splitn(10, '|').map(str::to_owned).collect();
        let [id, number, user_id, user, state, elapsed, left, nodes, reason, name] =
            fields.try_into().ok()?;
        Some(Queued { id, number, user_id, user, state, elapsed, left, nodes, reason, name })
    };
    Ok(text.lines().filter_map(job).collect())
}

/// Those that are running come first.
pub fn own_jobs() -> Result<Vec<Queued>, Error> {
    let mut jobs = jobs(&format!("--user={}", own_user()))?;
    jobs.sort_by_key(|job| (job.state != "RUNNING", job.number.parse::<u32>().ok()));
    Ok(jobs)
}

pub struct Running {
    pub id: String,
    pub number: String,
    /// The nodes of each component. Only a heterogeneous job has more than one.
    pub components: Vec<Vec<String>>,
}

/// The one running job of the user's that `id` means. A component stands for its whole job.
pub fn running(JobId(id): &JobId) -> Result<Running, Error> {
    let mut found = running_parts(id)?;
    if let Some((leader, _)) = found[0].id.split_once('+') {
        found = running_parts(leader)?;
        found.sort_by_key(|it| (it.id.len(), it.id.clone()));
    } else if found.len() > 1 {
        let mut parts: Vec<&str> = found.iter().map(|job| job.id.as_str()).collect();
        parts.sort_by_key(|it| (it.len(), *it));
        return Err(Error::Ambiguous(id.clone(), abridged(&parts)));
    }
    let components = found.iter().map(|it| node_names(&it.nodes)).collect::<Result<_, _>>()?;
    let Queued { id, number, .. } = found.swap_remove(0);
    Ok(Running { id: id.trim_end_matches("+0").to_owned(), number, components })
}

/// There is at least one.
fn running_parts(id: &str) -> Result<Vec<Queued>, Error> {
    let mut found = match jobs(&format!("--jobs={id}")) {
        // `squeue` has one status for all errors.
        Err(Error::Failed(_, why)) if why.contains("Invalid job id") => Vec::new(),
        found => found?,
    };
    let first = found.first().ok_or_else(|| Error::Unknown(id.to_owned()))?;
    if first.user_id != own_user() {
        return Err(Error::Foreign(id.to_owned(), first.user.clone()));
    }
    let state = first.state.to_lowercase();
    found.retain(|job| job.state == "RUNNING");
    if found.is_empty() { Err(Error::NotRunning(id.to_owned(), state)) } else { Ok(found) }
}

/// From `node[1-2]` to `node1` and `node2`.
fn node_names(list: &str) -> Result<Vec<String>, Error> {
    Ok(output("scontrol", &["show", "hostnames", list])?.lines().map(str::to_owned).collect())
}

/// The way back.
pub fn node_list(names: &[&str]) -> String {
    output("scontrol", &["show", "hostlist", &names.join(",")]).unwrap_or_else(|_| abridged(names))
}
