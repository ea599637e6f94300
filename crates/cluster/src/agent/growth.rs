//! Warns, once, of memory that grows steadily towards a limit.

use rankscope_model::memory::{LimitSource, Sample};
use rankscope_model::units::{Bytes, Millis};

use super::Agent;

const KEPT_SAMPLES: usize = 512;
/// The later half of the job's life is cut into so many parts, and each must lie above the one before.
const PARTS: usize = 5;
/// A job that has grown for less time than this may just be setting up, so it must be close to the limit.
const LONG_MS: u64 = 60_000;
/// Without a time limit, we look ahead by so many times the job's age.
const FORESIGHT: u64 = 10;

/// What the node's ranks have held together, since the last of them left `MPI_Init`.
#[derive(Default)]
pub struct Trend {
    samples: Vec<Sample>,
    spacing_ms: u64,
    has_warned: bool,
}

impl Trend {
    fn add(&mut self, sample: Sample) {
        if self.samples.last().is_none_or(|last| sample.ms >= last.ms + self.spacing_ms) {
            self.samples.push(sample);
        }
        if self.samples.len() > KEPT_SAMPLES {
            let lower = |pair: &[Sample]| pair.iter().copied().min_by_key(|it| it.bytes);
            self.samples = self.samples.chunks(2).filter_map(lower).collect();
            self.spacing_ms = self.age() / self.samples.len() as u64;
        }
    }

    fn age(&self) -> u64 {
        self.samples.first().zip(self.samples.last()).map_or(0, |(first, last)| last.ms - first.ms)
    }

    /// Bytes a second, if the growth is steady. Each part counts by its low point, past all temporaries.
    fn rate(&self) -> Option<u64> {
        let length = Some(self.samples.len() / 2 / PARTS).filter(|&it| it > 0)?;
        let parts = self.samples[self.samples.len() - PARTS * length..].chunks(length);
        let lows: Vec<Sample> = parts.filter_map(|it| it.iter().copied().min_by_key(|it| it.bytes)).collect();
        let (first, last) = (lows.first()?, lows.last()?);
        let gain = last.bytes.checked_sub(first.bytes)?;
        let is_steady = lows.windows(2).all(|it| it[1].bytes > it[0].bytes + gain / (3 * PARTS as u64));
        Some(gain.saturating_mul(1000) / (last.ms - first.ms).max(1)).filter(|&rate| is_steady && rate > 0)
    }

    /// The rate, and the milliseconds until the limit, if that is worth a warning.
    fn outlook(&self, limit: u64, used: u64, ms_left: Option<u64>) -> Option<(u64, u64)> {
        let (rate, age) = (self.rate()?, self.age());
        let until = limit.saturating_sub(used).saturating_mul(1000) / rate;
        // In a young job, one tooth of a saw fills all parts. It rises no higher than the one before.
        let (earlier, latest) = self.samples.split_at(self.samples.len().saturating_sub(PARTS));
        let is_highest = earlier.iter().all(|it| Some(it.bytes) < latest.last().map(|last| last.bytes));
        let is_near = used >= limit / 3 * 2 && until <= age && is_highest;
        let is_foreseen = age >= 2 * LONG_MS && until <= ms_left.unwrap_or(FORESIGHT * age);
        ((is_near || is_foreseen) && ms_left.is_none_or(|left| until < left)).then_some((rate, until))
    }
}

impl Agent<'_> {
    pub(super) fn watch_growth(&mut self, ms: u64) -> Option<()> {
        (!self.trend.has_warned).then_some(())?;
        // With many ranks, MPI grows steadily for minutes while it connects them.
        if self.launches.values().any(|launch| launch.vigil.has_rank_in_mpi_init()) {
            self.trend = Trend::default();
            return None;
        }
        let held = self.processes.iter().map(|(_, process)| process.memory.bytes()).sum();
        self.trend.add(Sample { ms, bytes: held });
        let limit =
            self.limits.with_ranks_at(held).into_iter().min_by_key(|it| it.bytes.saturating_sub(it.used))?;
        let ms_left = super::stops::scheduler().1.map(|seconds| (seconds.max(0) as u64).saturating_mul(1000));
        let (rate, until) = self.trend.outlook(limit.bytes, limit.used, ms_left)?;
        let ranks = self.processes.iter().filter(|(_, process)| !process.is_launcher);
        let (_, largest) = ranks.max_by_key(|(_, process)| process.memory.bytes())?;
        let source = match &limit.source {
            LimitSource::Cgroup(name) | LimitSource::Scheduler(name) => name,
            LimitSource::Node => "the node's memory",
        };
        let line = self.largest_holder(largest).filter(|line| line.last.total > largest.memory.bytes() / 10);
        let holder =
            line.and_then(|it| Some(format!(", about {} of it from {}", Bytes(it.last.total), it.location?)));
        let warning = format!(
            "memory on {} grows by {} a second, and at this rate reaches the limit of {} ({source}) in {}; rank {} has {}{}",
            crate::host_name(),
            Bytes(rate),
            Bytes(limit.bytes),
            Millis(until),
            largest.rank(),
            Bytes(largest.memory.bytes()),
            holder.unwrap_or_default()
        );
        let note = format!("after {}: {warning}", Millis(ms));
        self.launches.entry(largest.launch).or_default().seen.notes.insert(note);
        self.reporter.warn(&warning);
        self.trend.has_warned = true;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which a job with a limit of 1000 MB is first warned.
    fn warned_at(seconds: u64, ms_left: Option<u64>, megabytes: impl Fn(u64) -> u64) -> Option<u64> {
        let mut trend = Trend::default();
        (0..seconds).find(|&second| {
            let bytes = megabytes(second) << 20;
            trend.add(Sample { ms: 1000 * second, bytes });
            trend.outlook(1000 << 20, bytes, ms_left).is_some()
        })
    }

    #[test]
    fn only_steady_growth_that_will_arrive_is_warned_of() {
        let leak = |second| 100 + second / 2 + second % 3 * 50;
        assert!(warned_at(1500, None, leak).is_some_and(|second| second < 300));
        assert_eq!(warned_at(600, Some(60_000), leak), None);
        assert_eq!(warned_at(3000, None, |second| (60 * second).min(600)), None);
        // A set-up that comes within a second of the limit cannot be told from a leak.
        assert_eq!(warned_at(3000, None, |second| (100 * second).min(900)), Some(9));
        assert_eq!(warned_at(3000, None, |second| 700 + second % 7 * 40), None);
    }
}
