//! From any process of a job to its ranks on this node.
//!
//! A launcher starts one *top* process for each rank, and gives it a role that its parent does not have.
//! The rank's program is that process, or a descendant of it behind wrappers.

use std::collections::BTreeMap;

use rankscope_control::Pid;
use rankscope_model::Rank;
use rankscope_model::units::{abridged, file_name};
use rankscope_record::program::{is_shell, is_system_tool};

use crate::Error;
use crate::tree::{Role, Tree, readable_thread, variable};

/// A launcher's own helpers, of which it may have several on one node.
const DAEMONS: [&str; 3] = ["hydra_pmi_proxy", "orted", "prted"];
const LAUNCHERS: [&str; 6] = ["orterun", "prterun", "prte", "mpirun", "mpiexec", "mpiexec.hydra"];
/// Commands that only wait for the one that they were given.
const WRAPPERS: [&str; 10] =
    ["rankscope", "timeout", "time", "sudo", "xargs", "flock", "strace", "perf", "gdb", "unshare"];

pub struct Launch {
    /// `None` for a plain program.
    pub launcher: Option<Pid>,
    /// The ranks of the whole job, and of this node; 0 where the launcher does not say.
    pub size: u32,
    pub local_size: u32,
    pub ranks: BTreeMap<Rank, Pid>,
    pub notes: Vec<String>,
    /// The same on every node, where the launcher names its launches.
    pub name: String,
}

fn executable(pid: Pid) -> String {
    readable_thread(pid).and_then(Pid::executable).unwrap_or_default()
}

fn is_one_of(names: &[&str], pid: Pid) -> bool {
    names.contains(&file_name(&executable(pid)))
}

fn is_wrapper(pid: Pid) -> bool {
    is_shell(executable(pid).as_bytes()) || is_one_of(&WRAPPERS, pid)
}

fn is_agent(tree: &Tree, pid: Pid) -> bool {
    tree.name(pid) == "rankscope-agent"
}

fn has_mpi(pid: Pid) -> bool {
    let maps = readable_thread(pid).and_then(|thread| thread.read("maps")).unwrap_or_default();
    maps.lines().any(rankscope_record::libraries::is_mpi)
}

fn is_top(tree: &Tree, pid: Pid) -> bool {
    // A wrapper may have cleared the environment of some generations between.
    let inherited = || tree.line(pid).skip(1).find_map(|ancestor| tree.role(ancestor));
    tree.role(pid).is_some_and(|role| inherited() != Some(role))
}

/// The tops at and below `root`. One that has started a launch itself, as a daemon in a step of the
/// scheduler has, is no rank.
fn tops_below(tree: &Tree, root: Pid) -> Vec<Pid> {
    let tops: Vec<Pid> = tree.family(root).into_iter().filter(|&pid| is_top(tree, pid)).collect();
    let is_rank = |&top: &Pid| {
        let family = tree.family(top);
        let inner = family.iter().position(|it| *it != top && tops.contains(it));
        inner.is_none_or(|inner| family[..inner].iter().any(|&pid| has_mpi(pid)))
    };
    tops.iter().copied().filter(is_rank).collect()
}

/// What `srun` starts descends from slurmstepd, and is known only by the job's number.
fn tops_behind_slurm(tree: &Tree, root: Pid) -> Vec<Pid> {
    let job = |pid| variable(pid, "SLURM_JOB_ID");
    let Some(wanted) = tree.family(root).into_iter().filter(|&pid| tree.name(pid) == "srun").find_map(job)
    else {
        return Vec::new();
    };
    let all = tops_below(tree, tree.line(root).last().unwrap_or(root));
    all.into_iter()
        .filter(|&top| job(top).as_ref() == Some(&wanted) && !tree.line(root).any(|it| it == top))
        .collect()
}

/// The process that does the work: one with MPI, or else the user's first program, or else the latest
/// of the system's.
fn principal(tree: &Tree, top: Pid) -> Pid {
    if tree.children(top).is_empty() {
        return top;
    }
    let role = tree.role(top);
    let is_own = |pid: &Pid| !is_agent(tree, *pid) && tree.role(*pid).is_none_or(|it| Some(it) == role);
    let merit = |&(generation, pid): &(usize, Pid)| {
        // MPI_Init starts threads, which tells its caller from a wrapper that is merely linked to MPI.
        let mpi = has_mpi(pid).then(|| pid.threads().len() > 1);
        let program = executable(pid);
        let is_script = file_name(&program).starts_with("python");
        let is_users = !is_system_tool(program.as_bytes()) && !is_wrapper(pid) && !is_script;
        let is_candidate = mpi.is_some() || is_users || is_script;
        (mpi, is_users, is_script, !is_wrapper(pid), if is_candidate { !generation } else { generation })
    };
    tree.family(top).into_iter().filter(is_own).enumerate().max_by_key(merit).map_or(top, |(_, pid)| pid)
}

fn launcher_of(tree: &Tree, top: Pid) -> Pid {
    let Some(parent) = tree.parent(top) else { return top };
    let above =
        tree.parent(parent).filter(|&above| is_one_of(&DAEMONS, parent) && is_one_of(&LAUNCHERS, above));
    above.unwrap_or(parent)
}

fn is_same_job(a: &Role, b: &Role) -> bool {
    (a.placement.launcher, a.placement.size, &a.job) == (b.placement.launcher, b.placement.size, &b.job)
}

/// Orphans of any job become children of init or of a session's manager.
fn adopts_orphans(tree: &Tree, pid: Pid) -> bool {
    (pid == Pid(1) || tree.name(pid) == "systemd") && !is_one_of(&LAUNCHERS, pid) && !is_one_of(&DAEMONS, pid)
}

fn name_of(top: Pid) -> String {
    let names = ["OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE", "SLURM_STEP_ID"];
    names.into_iter().find_map(|name| variable(top, name)).unwrap_or_default()
}

/// Sorts tops into launches, the oldest first. Each comes with its tops.
fn group(tree: &Tree, mut tops: Vec<Pid>) -> Vec<(Launch, Vec<Pid>)> {
    tops.sort_by_key(|&top| (tree.stat(top).map(|stat| stat.start_time), top));
    let mut launchers = BTreeMap::new();
    let mut launches: Vec<(Launch, Vec<Pid>)> = Vec::new();
    for top in tops {
        let Some(role) = tree.role(top) else { continue };
        let (rank, parent) = (Rank(role.placement.rank), tree.parent(top));
        let find = || (launcher_of(tree, top), parent.is_none_or(|it| adopts_orphans(tree, it)));
        let (launcher, is_orphan) = *launchers.entry(parent.unwrap_or(top)).or_insert_with(find);
        let is_anonymous = is_orphan && role.job.iter().all(Option::is_none);
        let fits = |(launch, tops): &(Launch, Vec<Pid>)| {
            launch.launcher == Some(launcher)
                && !is_anonymous
                && !launch.ranks.contains_key(&rank)
                && tree.role(tops[0]).is_some_and(|first| is_same_job(first, role))
        };
        let index = launches.iter().rposition(fits).unwrap_or_else(|| {
            let (size, local_size) = (role.placement.size, role.placement.local_size);
            let launch = Launch {
                launcher: Some(launcher),
                size,
                local_size,
                ranks: BTreeMap::new(),
                notes: Vec::new(),
                name: name_of(top),
            };
            launches.push((launch, Vec::new()));
            launches.len() - 1
        });
        launches[index].0.ranks.insert(rank, principal(tree, top));
        launches[index].1.push(top);
    }
    launches
}

/// The launch that has `pid` among a rank's processes.
fn launch_around(tree: &Tree, pid: Pid) -> Option<Launch> {
    let top = tree.line(pid).find(|&it| is_top(tree, it))?;
    let launches = group(tree, tops_below(tree, launcher_of(tree, top)));
    let (mut launch, _) = launches.into_iter().find(|(_, tops)| tops.contains(&top))?;
    // In an interactive step, each program that the user starts has the role of the shell.
    let chosen = launch.ranks.get_mut(&Rank(tree.role(top)?.placement.rank))?;
    if !is_wrapper(pid) && !tree.line(pid).any(|it| it == *chosen) && (has_mpi(pid) || !has_mpi(*chosen)) {
        *chosen = if tree.line(*chosen).any(|it| it == pid) { *chosen } else { pid };
    }
    Some(launch)
}

fn plain_program(tree: &Tree, root: Pid) -> Result<Launch, Error> {
    let family: Vec<Pid> = tree.family(root).into_iter().filter(|&pid| !is_agent(tree, pid)).collect();
    let behind_wrappers = || family.iter().copied().filter(|&pid| pid == root || is_wrapper(root));
    if let Some(srun) = behind_wrappers().find(|&pid| is_one_of(&["srun"], pid)) {
        return Err(Error::BehindSlurm(srun.0));
    }
    if let Some(idle) = behind_wrappers().find(|&pid| is_one_of(&LAUNCHERS, pid) || is_one_of(&DAEMONS, pid))
    {
        return Err(Error::NoRanks(idle.0, tree.name(idle).to_owned()));
    }
    let program = if is_wrapper(root) { principal(tree, root) } else { root };
    readable_thread(program).ok_or_else(|| Error::unreadable(program))?;
    let others = family.iter().filter(|&&pid| !tree.line(program).any(|it| it == pid));
    let others: Vec<String> = others.map(|&pid| format!("{} ({})", pid.0, tree.name(pid))).collect();
    let note = format!("not shown, since no launcher made them ranks: {}", abridged(&others));
    let notes = Vec::from_iter((!others.is_empty()).then_some(note));
    Ok(Launch {
        launcher: None,
        size: 1,
        local_size: 1,
        ranks: [(Rank(0), program)].into(),
        notes,
        name: String::new(),
    })
}

/// The launches that `root` has started, or else the one that it is part of. There is at least one.
pub fn find(tree: &Tree, root: Pid) -> Result<Vec<Launch>, Error> {
    tree.stat(root).ok_or_else(|| Error::unreadable(root))?;
    let is_helper = is_agent(tree, root) || is_one_of(&DAEMONS, root);
    let is_in_charge = |&parent: &Pid| is_one_of(&LAUNCHERS, parent) || is_one_of(&["rankscope"], parent);
    let root = tree.parent(root).filter(|parent| is_helper && is_in_charge(parent)).unwrap_or(root);
    let mut tops = tops_below(tree, root);
    tops.extend(tops_behind_slurm(tree, root));
    tops.sort();
    tops.dedup();
    let is_rank = tops.contains(&root) || (tree.role(root).is_some() && (tops.is_empty() || has_mpi(root)));
    let is_launcher = is_one_of(&LAUNCHERS, root) || is_one_of(&["srun"], root);
    match (is_rank && !is_launcher).then(|| launch_around(tree, root)).flatten() {
        Some(launch) => Ok(vec![launch]),
        None if tops.is_empty() => Ok(vec![plain_program(tree, root)?]),
        None => Ok(group(tree, tops).into_iter().map(|(launch, _)| launch).collect()),
    }
}

/// The user may have given the id of a thread.
pub fn process_of(pid: i32) -> Result<Pid, Error> {
    let process = Pid(pid).process().ok_or(Error::Gone(pid))?.0;
    if process as u32 == std::process::id() { Err(Error::Ourselves(pid)) } else { Ok(Pid(process)) }
}

/// The oldest launch that a process or thread has started, or is part of.
pub fn ranks_around(pid: i32) -> Result<Launch, Error> {
    let process = process_of(pid)?;
    let mut launches = find(&Tree::read(), process)?.into_iter();
    let mut first = launches.next().ok_or(Error::Gone(pid))?;
    let others = launches.filter_map(|it| Some(it.ranks.values().next()?.0));
    first.notes.extend(others.map(|pid| format!("there is another launch, which has the process {pid}")));
    Ok(first)
}

/// Every launch of the user's that has ranks on this node, and whose tops `is_wanted` admits.
pub fn all(tree: &Tree, is_wanted: impl Fn(Pid) -> bool) -> Vec<Launch> {
    // A daemon whose ranks have not started looks like a task of the scheduler.
    let is_rank = |&top: &Pid| is_wanted(top) && !is_one_of(&DAEMONS, top) && !is_agent(tree, top);
    let tops = tree.roots().flat_map(|root| tops_below(tree, root)).filter(is_rank).collect();
    group(tree, tops).into_iter().map(|(launch, _)| launch).collect()
}

/// What a job script is running, if that is no launcher.
pub fn of_script(tree: &Tree, is_wanted: impl Fn(Pid) -> bool) -> Option<Launch> {
    let is_script = |&pid: &Pid| {
        tree.parent(pid).is_some_and(|it| tree.name(it) == "slurmstepd")
            && tree.role(pid).is_none()
            && is_wanted(pid)
    };
    let script = tree.roots().flat_map(|root| tree.family(root)).find(is_script)?;
    plain_program(tree, script).ok()
}
