//! The heap profile as text.

use rankscope_model::heap::{Line, Profile, RankHeap};
use rankscope_model::memory::{Growth, Sample};
use rankscope_model::units::{Bytes, Millis};

use super::{Detail, Style, printable};

/// A smaller heap is not worth a paragraph.
const LEAST_SHOWN: u64 = 1 << 20;

fn peak(ranks: &[&RankHeap]) -> Option<String> {
    let (largest, usual) = (ranks.last()?, ranks[(ranks.len() - 1) / 2]);
    let when =
        if largest.peak_ms > 0 { format!(" after {}", Millis(largest.peak_ms)) } else { String::new() };
    let own = format!("{}{when}", Bytes(largest.peak_bytes));
    if ranks.len() == 1 {
        return Some(format!("the heap's peak was about {own}"));
    }
    let mean = ranks.iter().map(|it| it.peak_bytes as f64).sum::<f64>() / ranks.len() as f64;
    Some(format!(
        "rank {}'s heap had the highest peak: about {own}, or {:.1} times the mean (median {}, least {})",
        largest.rank,
        largest.peak_bytes as f64 / mean.max(1.0),
        Bytes(usual.peak_bytes),
        Bytes(ranks[0].peak_bytes)
    ))
}

/// The allocated bytes over time, of the largest rank and of the median one.
fn history(ranks: &[&RankHeap]) -> Vec<String> {
    let sampled: Vec<_> = ranks.iter().filter(|it| it.samples.len() > 1).collect();
    let median = sampled.len().checked_sub(2).map(|below| &sampled[below / 2]);
    let growth = |it: &&&RankHeap| Growth {
        ranks: it.rank.into(),
        samples: it.samples.iter().map(|sample| Sample { ms: sample.ms, bytes: sample.bytes }).collect(),
    };
    super::chart::render(&sampled.last().into_iter().chain(median).map(growth).collect::<Vec<_>>())
}

fn row(line: &Line, has_ranks: bool, style: Style) -> String {
    let place = line.location.as_ref().map_or("the runtimes".to_owned(), |it| it.to_string());
    let (peak, last) = (Bytes(line.peak.total).to_string(), Bytes(line.last.total).to_string());
    let count = line.ranks.len().max(1);
    let spread = match line.peak.most / 3 * 2 > line.peak.total / count {
        _ if !has_ranks => String::new(),
        true => format!(
            "  {}, with {} on rank {}",
            line.ranks.phrase(),
            Bytes(line.peak.most),
            line.peak.most_rank
        ),
        false => format!("  {}", line.ranks.phrase()),
    };
    format!("{peak:>10} {last:>10}  {}{}", printable(&place), style.faint(&spread))
}

pub fn render(profile: &Profile, detail: Detail, style: Style) -> Vec<String> {
    let mut ranks: Vec<&RankHeap> = profile.ranks.iter().collect();
    ranks.sort_by_key(|it| (it.peak_bytes, std::cmp::Reverse(it.rank)));
    if ranks.last().is_none_or(|it| it.peak_bytes < LEAST_SHOWN) {
        return Vec::new();
    }
    let sum = if ranks.len() > 1 { ", summed over the ranks" } else { "" };
    let head =
        (!profile.lines.is_empty()).then(|| format!("{:>10} {:>10}  allocated at{sum}", "at peak", "last"));
    let size = |line: &Line| line.peak.total.max(line.last.total);
    let notable = profile.lines.iter().filter(|it| size(it) >= profile.lines.first().map_or(0, size) / 100);
    let rows = notable.take(detail.limit(4).min(12)).map(|line| row(line, ranks.len() > 1, style));
    peak(&ranks).into_iter().chain(history(&ranks)).chain(head).chain(rows).collect()
}
