//! Scans arrays a piece at a time, so that Ctrl-C is heard and no agent is busy for long.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use rankscope_debug::{Answer, Merged, Query, Reply};
use rankscope_model::{Rank, RankSet};

use crate::Summary;
use crate::turn::Turn;

const ELEMENTS_AT_ONCE: u64 = 1 << 22;

fn real(text: &Option<String>) -> Option<f64> {
    text.as_deref()?.parse().ok()
}

/// Large integers may differ where their nearest reals do not.
fn order(one: &&String, other: &&String) -> Ordering {
    let number = |text: &str| (text.parse::<f64>().ok(), text.parse::<i128>().ok());
    number(one).partial_cmp(&number(other)).unwrap_or(Ordering::Equal)
}

/// The mean and the deviation, from those of the two.
fn moments(first: &Summary, second: &Summary) -> Option<(f64, f64)> {
    let finite = |it: &Summary| it.count.saturating_sub(it.nans).saturating_sub(it.infinities) as f64;
    let (shares, means) = ([first, second].map(finite), [real(&first.mean)?, real(&second.mean)?]);
    let [a, b] = shares.map(|share| share / (shares[0] + shares[1]));
    let [spread_a, spread_b] = [real(&first.deviation)?, real(&second.deviation)?];
    let mean = if means[0] == means[1] { means[0] } else { a * means[0] + b * means[1] };
    let variance = a * spread_a.powi(2) + b * spread_b.powi(2) + a * b * (means[1] - means[0]).powi(2);
    Some((mean, variance.sqrt()))
}

/// Of the elements of `first`, followed by those of `second`.
fn joined(first: &Summary, second: &Summary) -> Summary {
    let either = |part: fn(&Summary) -> &Option<String>| part(first).clone().or(part(second).clone());
    let text = |number: f64| format!("{number:?}");
    let (mean, deviation) = moments(first, second).unzip();
    Summary {
        count: first.count.saturating_add(second.count),
        nans: first.nans.saturating_add(second.nans),
        infinities: first.infinities.saturating_add(second.infinities),
        zeros: first.zeros.saturating_add(second.zeros),
        least: first.least.iter().chain(&second.least).min_by(order).cloned(),
        greatest: first.greatest.iter().chain(&second.greatest).max_by(order).cloned(),
        mean: mean.map(text).or_else(|| either(|it| &it.mean)),
        deviation: deviation.map(text).or_else(|| either(|it| &it.deviation)),
        first_bad: either(|it| &it.first_bad),
    }
}

/// Over the elements of all ranks.
pub fn total(summaries: &Merged<Summary>) -> Summary {
    let of_group = |(ranks, one): (&RankSet, &Summary)| {
        let [count, nans, infinities, zeros] =
            [one.count, one.nans, one.infinities, one.zeros].map(|it| it.saturating_mul(ranks.len()));
        Summary { count, nans, infinities, zeros, ..one.clone() }
    };
    let groups = summaries.groups().into_iter().map(of_group);
    let all = groups.fold(Summary::default(), |sum, group| joined(&sum, &group));
    Summary { deviation: None, first_bad: None, ..all }
}

impl Turn<'_> {
    /// What [`Query::Statistics`] would answer. It fails only by Ctrl-C.
    pub fn statistics(&mut self, ranks: &RankSet, expression: &str) -> Result<Merged<Answer>, String> {
        let (mut finished, mut begun) = (Merged::default(), BTreeMap::<Rank, Summary>::new());
        let (mut left, mut skip) = (ranks.clone(), 0);
        while !left.is_empty() {
            self.check_interruption()?;
            let query =
                Query::StatisticsOfPart { expression: expression.to_owned(), skip, most: ELEMENTS_AT_ONCE };
            let mut before = std::mem::take(&mut begun);
            for (ranks, answer) in Vec::from(self.debugger.query(&left, self.place.clone(), query)) {
                match answer {
                    Ok(Reply::Statistics(part)) if skip > 0 || part.count == ELEMENTS_AT_ONCE => {
                        for rank in ranks.iter() {
                            let so_far = joined(&before.remove(&rank).unwrap_or_default(), &part);
                            match part.count {
                                ELEMENTS_AT_ONCE => drop(begun.insert(rank, so_far)),
                                _ => finished.add(rank, Ok(Reply::Statistics(so_far))),
                            }
                        }
                    }
                    whole => finished.add(ranks, whole),
                }
            }
            (left, skip) = (begun.keys().copied().collect(), skip + ELEMENTS_AT_ONCE);
        }
        Ok(finished)
    }
}
