//! Whether the nodes of an allocation can reach this one, by the very way that agents do.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use rankscope_tree::{Member, MemberEvent, Protocol, Root, RootEvent};

use super::{Answer, Grade, jobs, trial};

/// Makes `doctor` a member, with the root's folder as its value.
const MEMBER_FLAG: &str = "--reach";
/// More would tell little else, and take longer to start.
const MOST_NODES: u32 = 16;
const PATIENCE: Duration = Duration::from_secs(10);
const STARTED: &str = "the trial has started on";
const NO_FOLDER: &str = "the folder is not on";

#[derive(Clone, Debug)]
struct Trial;

impl Protocol for Trial {
    const VERSION: &'static str = "rankscope doctor";
    type Question = ();
    type Answer = ();
    /// The member's host, and whether it has a connection.
    type Notice = (String, bool);

    fn merge((): &mut (), (): ()) {}
}

/// Runs on each node.
pub fn be_member(folder: &Path) -> std::io::Result<()> {
    let (host, started) = (rankscope_cluster::host_name(), Instant::now());
    println!("{STARTED} {host}");
    let member = Member::<Trial>::join(folder, "", &host, || {})?;
    // A file server may take a moment to show the folder.
    while !folder.exists() && started.elapsed() < PATIENCE / 4 {
        std::thread::sleep(Duration::from_millis(50));
    }
    if !folder.exists() {
        println!("{NO_FOLDER} {host}");
    } else if let Ok(MemberEvent::Joined { .. }) = member.events.recv_timeout(PATIENCE) {
        member.notify((host, member.is_connected()));
        member.leave();
    }
    Ok(())
}

fn list(hosts: &[&str]) -> String {
    let mut hosts = hosts.to_vec();
    hosts.sort();
    hosts.join(", ")
}

pub fn nodes() -> Answer {
    let count = std::env::var("SLURM_JOB_NUM_NODES").ok().and_then(|it| it.parse::<u32>().ok()).unwrap_or(0);
    let srun = trial::on_path("srun").filter(|_| count > 1 && !rankscope_cluster::is_inside_launcher());
    let Some(srun) = srun else {
        return Grade::Untried
            .because("it takes a Slurm allocation of several nodes")
            .fix("run `salloc -N2 rankscope doctor nodes`");
    };
    let Some(scratch) = jobs::place().0 else {
        return Grade::Untried.because("there is no place for the probe");
    };
    let (folder, count) = (scratch.path.join("job"), count.min(MOST_NODES));
    let root = match Root::<Trial>::open(&folder, || {}) {
        Ok(root) => root,
        Err(error) => {
            return Grade::Broken.because(format!("no key can be left in {}: {error}", folder.display()));
        }
    };
    let mut step = Command::new(srun);
    step.args([format!("--nodes={count}"), format!("--ntasks={count}")]).env("SLURM_OVERLAP", "1");
    step.args(["--ntasks-per-node=1", "--mpi=none", "--chdir=/", "--kill-on-bad-exit=0"]);
    let ran = match trial::run(step.arg(jobs::own_path()).args(["doctor", MEMBER_FLAG]).arg(&folder)) {
        Ok(ran) => ran,
        Err(mishap) => return Grade::Broken.because(format!("srun did not run: {mishap}")),
    };
    let said =
        |words| Vec::from_iter(ran.output.lines().filter_map(|line| Some(line.split_once(words)?.1.trim())));
    let (started, blind, mut heard) = (said(STARTED), said(NO_FOLDER), BTreeMap::new());
    // The last letters are still to be collected.
    while heard.len() + blind.len() < started.len()
        && let Ok(event) = root.events.recv_timeout(PATIENCE / 4)
    {
        if let RootEvent::Notice(_, (host, is_connected)) = event {
            heard.insert(host, is_connected);
        }
    }
    let those = |way| Vec::from_iter(started.iter().copied().filter(|&it| heard.get(it).copied() == way));
    let (cache, here) =
        (scratch.path.parent().unwrap_or(&scratch.path).display(), rankscope_cluster::host_name());
    let (silent, by_folder) = (those(None), those(Some(false)));
    if started.len() < count as usize {
        let why = ran
            .output
            .lines()
            .find(|line| line.contains("error"))
            .map_or_else(|| ran.complaint(), str::to_owned);
        Grade::Broken.because(format!("rankscope started on {} of {count} nodes: {why}", started.len())).fix(
            &format!(
                "if `srun true` works, install it where all nodes find it as {}",
                jobs::own_path().display()
            ),
        )
    } else if !silent.is_empty() {
        let why = if blind.is_empty() { "got no answer through" } else { "cannot see" };
        Grade::Limited
            .because(format!("{} {why} {cache}, so each node would report by itself", list(&silent)))
            .fix("set RANKSCOPE_CACHE to a folder of yours that all nodes see")
    } else if !by_folder.is_empty() {
        Grade::Limited
            .because(format!(
                "{} cannot connect to {here}, so messages go as files in {cache}, which is slower",
                list(&by_folder)
            ))
            .ask(&format!("Please let compute nodes open TCP connections to unprivileged ports on {here}."))
    } else {
        Grade::Ok.because(format!("{count} nodes found the key in {cache}, and connected to {here}"))
    }
}
