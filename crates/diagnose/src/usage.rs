//! A node's memory over time, cut down to what a chart can show.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rankscope_model::memory::{Growth, LimitSource, NodeMemory, RankMemory, Sample, Usage};

/// So many of the largest ranks have a line of their own.
const MOST_LINES: usize = 7;
const MOST_MOMENTS: usize = 48;

/// The sum over all ranks, each of which counts with its latest sample.
fn total(ranks: &[&RankMemory]) -> Vec<Sample> {
    let moments: BTreeSet<u64> = ranks.iter().flat_map(|rank| &rank.history).map(|it| it.ms).collect();
    let step = moments.len().div_ceil(MOST_MOMENTS).max(1);
    let sum_at = |&ms: &u64| {
        let latest = ranks.iter().filter_map(|rank| rank.history.iter().rfind(|it| it.ms <= ms));
        Sample { ms, bytes: latest.fold(0, |sum, it| it.bytes.saturating_add(sum)) }
    };
    moments.iter().rev().step_by(step).rev().map(sum_at).collect()
}

/// None where no rank has been sampled twice.
pub fn usage(node: &NodeMemory) -> Option<Usage> {
    let mut ranks: Vec<&RankMemory> = node.ranks.iter().filter(|rank| !rank.history.is_empty()).collect();
    ranks.iter().find(|rank| rank.history.len() > 1)?;
    ranks.sort_by_key(|rank| (Reverse(rank.last().bytes), rank.rank));
    let (largest, rest) = ranks.split_at(ranks.len().min(MOST_LINES));
    let own = largest.iter().map(|it| Growth { ranks: it.rank.into(), samples: it.history.clone() });
    let share = |bytes: u64, used: u64| (u128::from(used) << 20) / u128::from(bytes.max(1));
    let tightest = node.limits.iter().max_by_key(|limit| share(limit.bytes, limit.used));
    Some(Usage {
        host: node.host.clone(),
        lines: own.chain(crate::memory::median_of(rest)).collect(),
        total: total(&ranks),
        limit: tightest.map(|limit| limit.bytes),
        limit_from: tightest.and_then(|limit| match &limit.source {
            LimitSource::Cgroup(name) | LimitSource::Scheduler(name) => Some(name.clone()),
            LimitSource::Node => None,
        }),
    })
}
