//! Where the agents of a job on several nodes find each other: in a folder beside the probe's file.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use rankscope_control::Pid;
use rankscope_record::placement::{self, Placement};

/// Set by the script that starts an agent for the outer form on another node.
pub const GUEST_VARIABLE: &str = "RANKSCOPE_GUEST_OF";
/// A root that is killed leaves its folder behind.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct Venue {
    jobs: PathBuf,
    /// The name of the outer form's agent, if the job has one.
    pub outer: Option<String>,
}

fn quoted(word: &OsStr) -> Vec<u8> {
    let parts: Vec<&[u8]> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", &parts.join(&b"'\\''"[..])[..], b"' "].concat()
}

impl Venue {
    pub fn new(probe: &Path, outer: Option<&str>) -> Self {
        Self { jobs: probe.with_file_name("jobs"), outer: outer.map(str::to_owned) }
    }

    pub fn folder(&self, launch: &str) -> PathBuf {
        self.jobs.join(self.outer.as_deref().unwrap_or(launch))
    }

    pub fn remove_forgotten(&self) {
        for entry in fs::read_dir(&self.jobs).into_iter().flatten().flatten() {
            let age = entry.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > FORGOTTEN_AFTER) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    /// Leaves the script that a rank's probe runs where it finds no agent. It repeats our own command line.
    pub fn invite(&self) -> io::Result<()> {
        let Some(name) = &self.outer else { return Ok(()) };
        let mut script = b"#!/bin/sh\nexec </dev/null >/dev/null 2>&1\ncd ".to_vec();
        script.extend(quoted(env::current_dir()?.as_os_str()));
        script.extend(format!("\n{GUEST_VARIABLE}={name} RANKSCOPE_CACHE=").bytes());
        script.extend(quoted(self.jobs.parent().unwrap_or(&self.jobs).as_os_str()));
        script.extend(b"exec ");
        let words = [env::current_exe()?.into_os_string()].into_iter().chain(env::args_os().skip(1));
        script.extend(words.flat_map(|word| quoted(&word)));
        let folder = self.folder(name);
        let draft = folder.join(".start");
        fs::File::options().write(true).create_new(true).mode(0o700).open(&draft)?.write_all(&script)?;
        fs::rename(draft, folder.join("start"))
    }
}

/// Hydra tells its proxies where `mpiexec` listens, and tells the ranks nothing that names the job.
fn hydra_job(rank: Pid) -> Option<String> {
    std::iter::successors(Some(rank), |pid| Some(pid.stat()?.parent)).take(16).find_map(|pid| {
        let line = pid.read("cmdline")?;
        let value = |option| line.split('\0').skip_while(|word| *word != option).nth(1);
        Some(format!("{} {:?}", value("--control-port")?, value("--pgid")))
    })
}

/// The same for all ranks of one launch on all nodes, and for no other launch of this user's.
pub fn launch_name(rank: Pid, placement: Placement) -> Option<String> {
    let environment = rank.environment()?;
    let value = |name: &str| environment.get(name);
    let by = |needed, others: &[&str]| {
        Some(format!("{} {:?}", value(needed)?, others.iter().map(|it| value(it)).collect::<Vec<_>>()))
    };
    // `srun` has a port for each component of a heterogeneous step.
    let mark = if value("SLURM_HET_SIZE").is_some() { "SLURM_HET_SIZE" } else { "SLURM_SRUN_COMM_PORT" };
    let step = || by(mark, &["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT", "SLURM_CLUSTER_NAME"]);
    let name = match placement.launcher {
        placement::OPEN_MPI => by("PMIX_NAMESPACE", &["OMPI_MCA_orte_precondition_transports"]),
        placement::PMI if value("MPI_LOCALNRANKS").is_some() => hydra_job(rank),
        placement::PMI | placement::SLURM => step(),
        _ => None,
    };
    let mut hasher = DefaultHasher::new();
    (name?, placement.size).hash(&mut hasher);
    Some(format!("launch-{:016x}", hasher.finish()))
}

/// Whether Slurm has given the job several nodes. Of a heterogeneous job, a script is told only the first
/// component's number.
pub fn has_several_nodes() -> Option<bool> {
    Some(env::var_os("SLURM_JOB_NUM_NODES")? != "1" || env::var_os("SLURM_HET_SIZE").is_some())
}

/// Whether `srun` can only start its tasks where we are.
pub fn has_only_this_node() -> bool {
    has_several_nodes() == Some(false) && env::var_os("SLURMD_NODENAME").is_some()
}
