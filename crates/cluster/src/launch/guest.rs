//! The outer form on other nodes than its own.
//!
//! A rank's probe that finds no agent runs the job's start script, which brings us here.

use std::collections::HashSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use rankscope_record::{AGENT_VARIABLE, CHECK_MPI_VARIABLE, TRAP_FP_VARIABLE};

use crate::venue::{self, Venue};
use crate::{Options, Reporter};

pub fn run(name: &str, options: &Options, probe: &Path, reporter: impl Reporter) -> ! {
    let started = super::inside::start_agent(name, Venue::new(probe, Some(name)), options, reporter);
    super::leave(started.is_err().into())
}

/// Those that PBS or LSF has given the job.
fn scheduled_hosts() -> HashSet<String> {
    let of_pbs = env::var_os("PBS_NODEFILE").and_then(|path| std::fs::read_to_string(path).ok());
    let (of_pbs, of_lsf) = (of_pbs.unwrap_or_default(), env::var("LSB_MCPU_HOSTS").unwrap_or_default());
    // LSF puts a count after each.
    of_pbs.split_whitespace().chain(of_lsf.split_whitespace().step_by(2)).map(str::to_owned).collect()
}

/// Whether the launcher would have other nodes load the probe from a folder that anybody may have made there.
pub fn would_load_from_strangers(options: &Options, probe: &Path) -> bool {
    let is_in_local_scratch =
        ["/tmp", "/var/tmp", "/dev/shm"].iter().any(|it| probe.ancestors().nth(2) == Some(Path::new(it)));
    let names = || options.command.iter().filter_map(|word| Path::new(word).file_stem()?.to_str());
    let has_word = |words: &[&str]| names().any(|name| words.contains(&name));
    let is_spread = match venue::has_several_nodes() {
        _ if venue::has_only_this_node() => false,
        // A script may call the launcher.
        Some(true) => true,
        Some(false) => has_word(&["srun", "mpirun", "mpiexec"]),
        None => {
            let has_host_file =
                has_word(&["mpirun", "mpiexec"]) && has_word(&["-f", "-hostfile", "-machinefile"]);
            has_word(&["srun", "-hosts"]) || has_host_file || scheduled_hosts().len() > 1
        }
    };
    is_in_local_scratch && is_spread
}

/// Over ssh, Open MPI passes none of our variables on, but can be told how to start its daemons,
/// from which the ranks inherit. Schedulers pass the whole environment on.
pub fn open_mpi_variables(options: &Options, probe: &Path, agent: &str) -> Vec<(&'static str, String)> {
    let is_scheduled = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"].iter().any(|it| env::var_os(it).is_some());
    // The line goes through a shell. A folder of scratch space may be another user's on another node.
    let is_plain = |it: &&str| it.chars().all(|it| it.is_ascii_alphanumeric() || "/._-+@".contains(it));
    let scratch = format!("/rankscope-{}/", rustix::process::geteuid().as_raw());
    let Some(probe) = probe.to_str().filter(is_plain).filter(|it| !is_scheduled && !it.contains(&scratch))
    else {
        return Vec::new();
    };
    let mut prefix = format!("/usr/bin/env LD_PRELOAD={probe} ASAN_OPTIONS=verify_asan_link_order=0");
    let ours = [
        (AGENT_VARIABLE, Some(agent)),
        (TRAP_FP_VARIABLE, options.trap_fp.then_some("1")),
        (CHECK_MPI_VARIABLE, options.check_mpi.then_some("1")),
    ];
    prefix.extend(
        ours.iter().filter_map(|(name, value)| Some(format!(" {}={}", name.to_str().ok()?, (*value)?))),
    );
    let plain = |(name, value): &(&OsStr, OsString)| {
        let is_list = |it: &&str| it.split(',').all(|part| is_plain(&part));
        Some(format!(" {}={}", name.to_str()?, value.to_str().filter(is_list)?))
    };
    prefix.extend(options.checkers.variables().iter().filter_map(plain));
    let daemons = [("OMPI_MCA_orte_launch_agent", "orted"), ("PRTE_MCA_prte_launch_agent", "prted")];
    let unset = daemons.into_iter().filter(|(name, _)| env::var_os(name).is_none());
    unset.map(|(name, daemon)| (name, format!("{prefix} {daemon}"))).collect()
}
