//! Samples each rank's memory, because nothing of it can be read after a SIGKILL.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rankscope_control::Pid;
use rankscope_inspect::Stack;
use rankscope_model::memory::{Holder, NodeMemory, RankMemory, Sample};

use super::Agent;
use super::happening::Examination;
use super::processes::Process;

const KEPT_SAMPLES: usize = 48;
const NAMED_SITES: usize = 64;
/// So many of the largest ranks have their allocations named.
const NAMED_RANKS: usize = 2;

/// The whole life of a process in a fixed space: older samples thin out, and the last two are exact.
#[derive(Default)]
pub struct History {
    statm: Option<File>,
    samples: Vec<Sample>,
    spacing_ms: u64,
    recent: [Option<Sample>; 2],
}

impl History {
    /// Private pages only: shared ones would count once for each rank.
    fn measure(&mut self, pid: Pid) -> Option<u64> {
        if self.statm.is_none() {
            self.statm = File::open(pid.path("statm")).ok();
        }
        let mut text = [0; 128];
        let length = self.statm.as_ref()?.read_at(&mut text, 0).ok()?;
        let mut pages =
            std::str::from_utf8(&text[..length]).ok()?.split(' ').skip(1).map(|it| it.parse::<u64>().ok());
        // A dying process shows zeros.
        Some(pages.next()??.checked_sub(pages.next()??)? * rankscope_control::procfs::page_size())
            .filter(|&bytes| bytes > 0)
    }

    pub fn sample(&mut self, pid: Pid, ms: u64) {
        let Some(bytes) = self.measure(pid) else { return };
        let is_due = |it: &Sample| self.samples.last().is_none_or(|last| it.ms >= last.ms + self.spacing_ms);
        self.samples.extend(self.recent[0].filter(is_due));
        self.recent = [self.recent[1], Some(Sample { ms, bytes })];
        if self.samples.len() >= KEPT_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.spacing_ms = (ms - self.samples[0].ms) / self.samples.len() as u64;
        }
    }

    pub fn bytes(&self) -> u64 {
        self.recent[1].map_or(0, |sample| sample.bytes)
    }

    fn to_vec(&self) -> Vec<Sample> {
        self.samples.iter().chain(self.recent.iter().flatten()).copied().collect()
    }
}

impl Agent<'_> {
    fn holders(&self, process: &Process) -> Vec<Holder> {
        let mut sites = process.record.as_ref().map(|record| record.sites()).unwrap_or_default();
        sites.retain(|site| site.live_bytes > 0 && site.live_bytes < 1 << 60);
        sites.sort_by_key(|site| std::cmp::Reverse(site.live_bytes));
        let target = Examination::new(&self.observer, process, false).target;
        let holder = |site: &rankscope_record::layout::Site| {
            let stack = Stack::of_addresses(&target, site.trace.addresses());
            Holder {
                bytes: site.live_bytes,
                frames: stack.frames(),
                source: self.observer.excerpt(&target, &stack),
            }
        };
        sites.iter().take(NAMED_SITES).map(holder).collect()
    }

    /// With a `victim`, which has just been killed, this also says who holds the memory.
    pub(super) fn node_memory(&self, launch: usize, victim: Option<&Process>) -> NodeMemory {
        let living = self.processes.ranks(launch).into_values().filter_map(|id| self.processes.get(id));
        let mut ranks: Vec<&Process> =
            living.filter(|it| victim.is_none_or(|victim| victim.rank() != it.rank())).collect();
        ranks.extend(victim);
        ranks.sort_by_key(|process| std::cmp::Reverse(process.memory.bytes()));
        let held =
            self.processes.iter().map(|(_, it)| it).chain(victim).map(|process| process.memory.bytes()).sum();
        let describe = |(place, process): (usize, &&Process)| {
            let is_named = victim.is_some_and(|victim| place < NAMED_RANKS || victim.pid == process.pid);
            let holders = if is_named { self.holders(process) } else { Vec::new() };
            RankMemory { rank: process.rank(), history: process.memory.to_vec(), holders }
        };
        let (cgroup_oom_kills, node_oom_kills) =
            victim.map(|_| self.limits.recent_kills()).unwrap_or_default();
        NodeMemory {
            host: crate::host_name(),
            ranks: ranks.iter().enumerate().map(describe).collect(),
            limits: self.limits.with_ranks_at(held),
            cgroup_oom_kills,
            node_oom_kills,
        }
    }
}
