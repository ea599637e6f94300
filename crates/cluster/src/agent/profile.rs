//! Keeps each rank's heap profile, from the samples in its record, which outlive it.

use std::collections::BTreeMap;

use rankscope_model::Rank;
use rankscope_model::heap::{Profile, RankHeap, Sample};
use rankscope_observe::heap::{LEAST_NAMED, Names, Samples};

use super::Agent;
use super::happening::Examination;
use super::processes::{Id, Process};

const KEPT_SAMPLES: usize = 64;
/// A younger job that ends well leaves a report only if one was asked for.
const ALWAYS_NAMED_AFTER_MS: u64 = 10_000;

/// A process's whole life in a fixed space. Of the samples in each stretch of time, the largest is kept.
#[derive(Default)]
pub struct Timeline {
    samples: Vec<Sample>,
    stretch_ms: u64,
    last: Sample,
}

impl Timeline {
    fn add(&mut self, sample: Sample) {
        let stretch = |it: &Sample| it.ms / self.stretch_ms.max(1);
        match self.samples.last_mut().filter(|last| stretch(last) == stretch(&sample)) {
            Some(last) if (sample.bytes, sample.resident) > (last.bytes, last.resident) => *last = sample,
            Some(_) => {}
            None => self.samples.push(sample),
        }
        if self.samples.len() > KEPT_SAMPLES {
            self.stretch_ms = 2 * self.stretch_ms.max(100);
            std::mem::take(&mut self.samples).into_iter().for_each(|it| self.add(it));
        }
        self.last = sample;
    }
}

/// The profiles of the processes that have ended: for each rank, that of its largest.
pub type Past = BTreeMap<Rank, Profile>;

fn samples(process: &Process) -> Option<Samples<'_>> {
    Some(Samples { memory: process.record.as_ref()?, address: 0 })
}

fn keep_larger(past: &mut Past, rank: Rank, profile: Profile) {
    let peak = |it: &Profile| it.ranks.first().map(|it| it.peak_bytes);
    if past.get(&rank).is_none_or(|known| peak(known) <= peak(&profile)) {
        past.insert(rank, profile);
    }
}

impl Agent<'_> {
    pub(super) fn sample_heaps(&mut self, ms: u64) {
        for process in self.processes.iter_mut().filter(|it| !it.is_launcher) {
            if let Some(bytes) = samples(process).map(|it| it.totals().live_bytes) {
                process.heap.add(Sample { ms, bytes, resident: process.memory.bytes() });
            }
        }
    }

    fn profile_of(&self, process: &Process, names: &mut Names) -> Option<Profile> {
        let (source, timeline) = (samples(process)?, &process.heap);
        let totals = Some(source.totals()).filter(|it| it.peak_bytes > 0)?;
        let last = Some(timeline.last).filter(|it| timeline.samples.last().is_some_and(|kept| kept != it));
        let samples: Vec<Sample> = timeline.samples.iter().copied().chain(last).collect();
        let heap = RankHeap {
            rank: process.rank(),
            peak_bytes: totals.peak_bytes,
            peak_ms: self.moment(totals.peak_ns).0 / 1000,
            last_bytes: totals.live_bytes,
            resident_peak_bytes: samples.iter().map(|it| it.resident).max().unwrap_or(0),
            samples,
        };
        // Naming lines takes the debug info, which a job that leaves no report should not wait for.
        let is_wanted = self.options.has_outputs
            || self.now().0 / 1000 > ALWAYS_NAMED_AFTER_MS
            || !process.is_leaving()
            || self.launches.get(&process.launch).is_some_and(|it| it.has_news());
        // Nor may all nodes of a large job read it.
        let others = self.processes.iter().filter(|(_, it)| it.is_top && it.launch == process.launch);
        let least = others.filter_map(|(_, it)| it.heap.samples.iter().map(|it| it.bytes).max()).min();
        let past = self.launches.get(&process.launch).into_iter().flat_map(|it| it.past_heaps.values());
        let least =
            past.flat_map(|it| &it.ranks).map(|it| it.peak_bytes).chain(least.filter(|&it| it > 0)).min();
        let may_read = !self.is_frugal(process.launch) || least.is_some_and(|it| totals.peak_bytes > 2 * it);
        let lines = (is_wanted && may_read && totals.peak_bytes >= LEAST_NAMED).then(|| {
            source.lines(&Examination::new(&self.observer, process, false).target, process.rank(), names)
        });
        Some(Profile { ranks: vec![heap], lines: lines.unwrap_or_default() })
    }

    /// The process is dead, and about to leave the table.
    pub(super) fn close_profile_of(&mut self, id: Id) {
        let Some(process) = self.processes.get(id).filter(|it| !it.is_launcher) else { return };
        if self.processes.is_principal(id) || !(process.is_system_tool() || self.processes.is_helper(id)) {
            let (mut names, index, rank) =
                (std::mem::take(&mut self.heap_names), process.launch, process.rank());
            if let Some(profile) = self.profile_of(process, &mut names) {
                keep_larger(&mut self.launches.entry(index).or_default().past_heaps, rank, profile);
            }
            self.heap_names = names;
        }
    }

    /// Brings a launch's profile up to date.
    pub(super) fn update_profile(&mut self, index: usize) {
        let Some(mut all) = self.launches.get(&index).map(|it| it.past_heaps.clone()) else { return };
        let mut names = std::mem::take(&mut self.heap_names);
        let is_read = self.options.has_outputs
            || self.now().0 / 1000 > ALWAYS_NAMED_AFTER_MS
            || self.launches[&index].has_news();
        for (rank, id) in self.processes.ranks(index).into_iter().filter(|_| is_read) {
            let process = self.processes.get(id).filter(|it| !it.is_launcher);
            if let Some(profile) = process.and_then(|it| self.profile_of(it, &mut names)) {
                keep_larger(&mut all, rank, profile);
            }
        }
        self.heap_names = names;
        let mut whole = Profile::default();
        whole.extend(all.into_values());
        self.launches.entry(index).or_default().seen.heap = whole;
    }

    /// The line that holds the most in a living process.
    pub(super) fn largest_holder(&self, process: &Process) -> Option<rankscope_model::heap::Line> {
        let target = Examination::new(&self.observer, process, false).target;
        let lines = samples(process)?.lines(&target, process.rank(), &mut Names::default());
        lines.into_iter().max_by_key(|line| line.last.total)
    }
}
