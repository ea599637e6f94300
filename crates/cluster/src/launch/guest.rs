//! The outer form on other nodes than its own.
//!
//! A rank's probe that finds no agent runs the job's start script, which brings us here.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use rankscope_record::{AGENT_VARIABLE, CHECK_MPI_VARIABLE, TRAP_FP_VARIABLE};

use crate::venue::Venue;
use crate::{Options, Reporter};

pub fn run(name: &str, options: &Options, probe: &Path, reporter: impl Reporter) -> ! {
    let started = super::inside::start_agent(name, Venue::new(probe, Some(name)), options, reporter);
    super::leave(started.is_err().into())
}

/// Over ssh, Open MPI passes none of our variables on, but can be told how to start its daemons,
/// from which the ranks inherit. Schedulers pass the whole environment on.
pub fn open_mpi_variables(options: &Options, probe: &Path, agent: &str) -> Vec<(&'static str, String)> {
    let is_scheduled = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"].iter().any(|it| env::var_os(it).is_some());
    // The line goes through a shell.
    let is_plain = |it: &&str| it.chars().all(|it| it.is_ascii_alphanumeric() || "/._-+@".contains(it));
    // Other nodes may not have a folder of scratch space, or may have another user's in its place.
    let scratch = format!("rankscope-{}", rustix::process::geteuid().as_raw());
    let is_wanted = !is_scheduled
        && !probe.parent().is_some_and(|it| it.ends_with(scratch))
        && !super::strangers::may_have_made(probe);
    let Some(probe) = probe.to_str().filter(is_plain).filter(|_| is_wanted) else {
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
