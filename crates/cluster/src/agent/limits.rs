//! The limits of memory that the job runs under, and the kernel's counts of its kills.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{env, fs};

use rankscope_model::memory::{Limit, LimitSource};

fn field(path: impl AsRef<Path>, name: &str) -> Option<u64> {
    let text = fs::read_to_string(path).ok()?;
    let value =
        text.lines().find_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with([' ', ':'])))?;
    value.trim_start_matches(':').split_ascii_whitespace().next()?.parse().ok()
}

/// The names that differ between the two versions of cgroups.
struct Files {
    limit: &'static str,
    events: &'static str,
    /// The lines of `memory.stat` that cannot be reclaimed. The page cache can.
    held: [&'static str; 2],
}

const V1: Files = Files {
    limit: "memory.limit_in_bytes",
    events: "memory.oom_control",
    held: ["total_rss", "total_shmem"],
};
const V2: Files = Files { limit: "memory.max", events: "memory.events", held: ["anon", "shmem"] };

struct Cgroup {
    files: &'static Files,
    /// Ours, and then its ancestors.
    folders: Vec<PathBuf>,
}

impl Cgroup {
    /// From the texts of `/proc/self/cgroup` and `/proc/self/mountinfo`.
    fn find(membership: &str, mounts: &str) -> Option<Self> {
        let group = |wanted: &str| {
            let mut lines = membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
            lines.find(|(controllers, _)| controllers.split(',').any(|it| it == wanted)).map(|(_, path)| path)
        };
        let (files, path) = group("memory").map(|path| (&V1, path)).or_else(|| Some((&V2, group("")?)))?;
        let is_ours = |line: &&str| match files.limit == V1.limit {
            true => {
                line.contains(" - cgroup ")
                    && line.rsplit(' ').next().is_some_and(|it| it.split(',').any(|it| it == "memory"))
            }
            false => line.contains(" - cgroup2 "),
        };
        let mut fields = mounts.lines().find(is_ours)?.split(' ').skip(3);
        let (root, mount) = (fields.next()?, Path::new(fields.next()?));
        let own = mount.join(Path::new(path).strip_prefix(root).ok()?);
        Some(Self {
            files,
            folders: own.ancestors().take_while(|it| it.starts_with(mount)).map(Path::to_owned).collect(),
        })
    }

    /// The tightest limit on the way up, and the folder that sets it.
    fn limit(&self) -> Option<(u64, &Path)> {
        let read = |folder: &Path| {
            fs::read_to_string(folder.join(self.files.limit)).ok()?.trim().parse::<u64>().ok()
        };
        self.folders
            .iter()
            .filter_map(|folder| Some((read(folder)?, folder.as_path())))
            .min()
            .filter(|it| it.0 < 1 << 60)
    }

    /// Version 2 counts the kills below a group too, as in Slurm's group for each task. Version 1 does not.
    fn kills(&self, limited: Option<&Path>) -> Option<u64> {
        let folders = self.folders.first().map(PathBuf::as_path).into_iter().chain(limited);
        folders.filter_map(|folder| field(folder.join(self.files.events), "oom_kill")).max()
    }
}

fn scheduler_limit() -> Option<(String, u64)> {
    let number = |name| env::var(name).ok()?.parse::<u64>().ok().filter(|&number| number > 0);
    let per_cpu = || {
        Some(("SLURM_MEM_PER_CPU", number("SLURM_MEM_PER_CPU")?.checked_mul(number("SLURM_CPUS_ON_NODE")?)?))
    };
    let (name, megabytes) =
        number("SLURM_MEM_PER_NODE").map(|it| ("SLURM_MEM_PER_NODE", it)).or_else(per_cpu)?;
    Some((name.to_owned(), megabytes.checked_mul(1 << 20)?))
}

/// The kills in the job's cgroup and on the node.
type Kills = (Option<u64>, Option<u64>);

pub struct Limits {
    cgroup: Option<Cgroup>,
    cgroup_limit: Option<(u64, PathBuf)>,
    /// As last sampled, each with what the ranks held at that time.
    sampled: Vec<Limit>,
    ranks_held: u64,
    /// The counts over the last few samples, so that an old kill is not taken for a new one.
    kills: VecDeque<Kills>,
}

impl Limits {
    pub fn find() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self::with(Cgroup::find(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo")))
    }

    fn with(cgroup: Option<Cgroup>) -> Self {
        let cgroup_limit =
            cgroup.as_ref().and_then(Cgroup::limit).map(|(bytes, folder)| (bytes, folder.to_owned()));
        let mut limits =
            Self { cgroup, cgroup_limit, sampled: Vec::new(), ranks_held: 0, kills: VecDeque::new() };
        limits.sample(0);
        limits
    }

    fn count_kills(&self) -> Kills {
        let limited = self.cgroup_limit.as_ref().map(|(_, folder)| folder.as_path());
        (self.cgroup.as_ref().and_then(|it| it.kills(limited)), field("/proc/vmstat", "oom_kill"))
    }

    /// Call it about once a second.
    pub fn sample(&mut self, ranks_held: u64) {
        let in_cgroup =
            self.cgroup.as_ref().zip(self.cgroup_limit.as_ref()).map(|(cgroup, (bytes, folder))| Limit {
                source: LimitSource::Cgroup(folder.join(cgroup.files.limit).display().to_string()),
                bytes: *bytes,
                used: cgroup
                    .files
                    .held
                    .iter()
                    .filter_map(|name| field(folder.join("memory.stat"), name))
                    .sum(),
            });
        let in_scheduler = scheduler_limit().map(|(name, bytes)| Limit {
            source: LimitSource::Scheduler(name),
            bytes,
            used: ranks_held,
        });
        let node = field("/proc/meminfo", "MemTotal").zip(field("/proc/meminfo", "MemAvailable"));
        let on_node = node.map(|(total, free)| Limit {
            source: LimitSource::Node,
            bytes: total << 10,
            used: total.saturating_sub(free) << 10,
        });
        self.sampled = [in_scheduler, in_cgroup, on_node].into_iter().flatten().collect();
        self.ranks_held = ranks_held;
        self.kills.push_back(self.count_kills());
        // A large process takes many seconds to die.
        if self.kills.len() > 30 {
            self.kills.pop_front();
        }
    }

    /// The limits, brought up to date with what the ranks hold now.
    pub fn with_ranks_at(&self, ranks_held: u64) -> Vec<Limit> {
        let used = |limit: &Limit| (limit.used + ranks_held.saturating_sub(self.ranks_held)).max(ranks_held);
        self.sampled.iter().map(|limit| Limit { used: used(limit), ..limit.clone() }).collect()
    }

    pub fn recent_kills(&self) -> Kills {
        let (before, now) = (self.kills.front().copied().unwrap_or_default(), self.count_kills());
        let since = |now: Option<u64>, before: Option<u64>| now?.checked_sub(before?);
        (since(now.0, before.0), since(now.1, before.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_give_the_tightest_limit_and_the_new_kills() {
        for (files, membership, kind) in [
            (&V1, "4:cpu,memory:/job/step\n0::/", "cgroup x rw,memory"),
            (&V2, "0::/job/step", "cgroup2 x rw"),
        ] {
            let mount = tempfile::tempdir().unwrap();
            let write = |name: String, text: &str| fs::write(mount.path().join(name), text).unwrap();
            fs::create_dir_all(mount.path().join("job/step")).unwrap();
            write(format!("job/{}", files.limit), "1000\n");
            write(format!("job/step/{}", files.limit), "max\n");
            write(
                "job/memory.stat".into(),
                &format!("file 5000\n{} 900\n{} 50\n", files.held[0], files.held[1]),
            );
            write(format!("job/step/{}", files.events), "oom_kill_disable 0\noom_kill 2\n");
            let mounts = format!("30 20 0:26 / {} rw - {kind}", mount.path().display());
            let limits = Limits::with(Cgroup::find(membership, &mounts));
            write(format!("job/step/{}", files.events), "oom_kill_disable 0\noom_kill 3\n");

            let found = limits
                .with_ranks_at(0)
                .into_iter()
                .find(|it| matches!(it.source, LimitSource::Cgroup(_)))
                .unwrap();
            assert_eq!((found.bytes, found.used, limits.recent_kills().0), (1000, 950, Some(1)));
        }
    }
}
