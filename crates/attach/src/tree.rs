//! The node's processes, and what their environments say of their place in a job.

use std::cell::OnceCell;
use std::collections::HashMap;

use rankscope_control::Pid;
use rankscope_control::procfs::Stat;
use rankscope_record::placement::Placement;

/// Launchers tell their jobs apart by these.
const JOB_VARIABLES: [&str; 5] =
    ["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_PORT", "SLURM_JOB_ID", "SLURM_STEP_ID"];

/// The place that a process was given, or has inherited.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Role {
    pub placement: Placement,
    /// Hydra gives its jobs no name.
    pub job: Vec<Option<Vec<u8>>>,
}

struct Node {
    stat: Stat,
    children: Vec<Pid>,
    role: OnceCell<Option<Role>>,
}

/// As they were at one moment, without ourselves and without those that have ended.
pub struct Tree(HashMap<Pid, Node>);

/// A thread through which a process can be read. Its main thread may have ended before the others.
pub fn readable_thread(process: Pid) -> Option<Pid> {
    let has_memory = |thread: &Pid| thread.executable().is_some();
    Some(process).filter(has_memory).or_else(|| process.threads().into_iter().find(has_memory))
}

/// The real user's id, as `/proc` and Slurm write it.
pub fn user_of(process: Pid) -> Option<String> {
    Some(process.status("Uid")?.split_ascii_whitespace().next()?.to_owned())
}

pub fn own_user() -> String {
    // SAFETY: no preconditions.
    unsafe { libc::getuid() }.to_string()
}

pub fn variable(process: Pid, name: &str) -> Option<String> {
    process.environment()?.get(name).map(str::to_owned)
}

fn read_role(process: Pid) -> Option<Role> {
    let read = |thread: Pid| std::fs::read(thread.path("environ")).ok().filter(|bytes| !bytes.is_empty());
    let environment = read(process).or_else(|| read(readable_thread(process)?))?;
    let entries: Vec<&[u8]> = environment.split(|&byte| byte == 0).collect();
    let variable =
        |name: &str| entries.iter().find_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
    let placement = Some(Placement::from_environment(variable)).filter(Placement::is_rank)?;
    Some(Role {
        placement,
        job: JOB_VARIABLES.iter().map(|name| variable(name).map(<[u8]>::to_vec)).collect(),
    })
}

impl Tree {
    pub fn read() -> Self {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| Some(Pid(entry.file_name().to_str()?.parse().ok()?)));
        let node = |pid: Pid| {
            let stat = pid.stat().filter(|stat| !stat.is_exiting || readable_thread(pid).is_some())?;
            Some((pid, Node { stat, children: Vec::new(), role: OnceCell::new() }))
        };
        let mut nodes: HashMap<Pid, Node> =
            pids.filter(|pid| pid.0 as u32 != std::process::id()).filter_map(node).collect();
        let mut by_age: Vec<_> =
            nodes.iter().map(|(&pid, it)| (it.stat.start_time, pid, it.stat.parent)).collect();
        by_age.sort();
        for (born, pid, parent) in by_age {
            // A parent that is younger has taken over the pid while we were reading.
            if let Some(parent) = nodes.get_mut(&parent).filter(|it| it.stat.start_time <= born) {
                parent.children.push(pid);
            }
        }
        Self(nodes)
    }

    pub fn stat(&self, pid: Pid) -> Option<&Stat> {
        self.0.get(&pid).map(|node| &node.stat)
    }

    pub fn name(&self, pid: Pid) -> &str {
        self.stat(pid).map_or("", |stat| &stat.name)
    }

    pub fn parent(&self, pid: Pid) -> Option<Pid> {
        Some(self.stat(pid)?.parent).filter(|&parent| self.children(parent).contains(&pid))
    }

    /// Init, and those whose parents are hidden from us.
    pub fn roots(&self) -> impl Iterator<Item = Pid> {
        self.0.keys().copied().filter(|&pid| self.parent(pid).is_none())
    }

    /// The process and its ancestors.
    pub fn line(&self, pid: Pid) -> impl Iterator<Item = Pid> {
        std::iter::successors(Some(pid), |&pid| self.parent(pid)).take(self.0.len())
    }

    /// The oldest first.
    pub fn children(&self, pid: Pid) -> &[Pid] {
        self.0.get(&pid).map_or(&[], |node| &node.children)
    }

    /// The process and its descendants, generation by generation.
    pub fn family(&self, pid: Pid) -> Vec<Pid> {
        let (mut family, mut next) = (vec![pid], 0);
        while let Some(&member) = family.get(next).filter(|_| next < self.0.len()) {
            family.extend(self.children(member));
            next += 1;
        }
        family
    }

    /// `None` outside any job, and for another user's process.
    pub fn role(&self, pid: Pid) -> Option<&Role> {
        self.0.get(&pid)?.role.get_or_init(|| read_role(pid)).as_ref()
    }
}
