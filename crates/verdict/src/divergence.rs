//! Finds where the traces of two runs part.

use std::collections::{BTreeMap, HashMap};

use rankscope_model::trace::{Point, Trace, Visit};
use rankscope_model::{Location, Rank, RankSet};

/// More ranks than any job has. A report is untrusted.
const MOST_PAIRS: u64 = 50_000_000;
const DEEPEST: u32 = 8;

#[derive(Clone, Copy)]
pub struct Tolerance {
    pub relative: f64,
    pub absolute: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    Value {
        expression: String,
        good: String,
        bad: String,
    },
    /// Only one of the runs has this visit. Each has so many in all.
    Visits {
        good: u64,
        bad: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Divergence {
    pub spec: String,
    pub hit: u64,
    pub location: Location,
    pub difference: Difference,
    /// In the bad run. A cause comes before its effects on other ranks.
    pub when: (u64, u64),
    /// Earlier visits of this rank were not kept, and may differ too.
    pub follows_gap: bool,
}

#[derive(Default)]
pub struct Comparison {
    /// Each rank's first.
    pub divergences: BTreeMap<Rank, Divergence>,
    pub shared_points: usize,
    pub values_compared: u64,
    /// One run or both could not read them, which is no difference.
    pub values_unknown: u64,
    pub has_gaps: bool,
}

#[derive(PartialEq)]
enum Token<'a> {
    Integer(&'a str),
    Real(f64),
    /// It changes from run to run for no reason.
    Address,
    Other(&'a str),
}

fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let is_separator = |it: char| it.is_whitespace() || ",;=(){}[]<>".contains(it);
    text.split(is_separator).filter(|word| !word.is_empty()).map(|word| {
        let address = word.strip_prefix("0x").and_then(|it| u64::from_str_radix(it, 16).ok());
        match word.parse() {
            _ if address.is_some_and(|it| it != 0) => Token::Address,
            Ok(_) if word.parse::<i128>().is_ok() => Token::Integer(word),
            Ok(number) => Token::Real(number),
            Err(_) => Token::Other(word),
        }
    })
}

impl Token<'_> {
    fn number(&self) -> Option<f64> {
        match self {
            Self::Integer(digits) => digits.parse().ok(),
            Self::Real(number) => Some(*number),
            _ => None,
        }
    }
}

impl Tolerance {
    fn admits(self, a: &Token, b: &Token) -> bool {
        match (a, b, a.number().zip(b.number())) {
            (Token::Integer(_), Token::Integer(_), _) | (.., None) => a == b,
            (.., Some((a, b))) if !a.is_finite() || !b.is_finite() => a == b || (a.is_nan() && b.is_nan()),
            (.., Some((a, b))) => (a - b).abs() <= self.absolute.max(self.relative * a.abs().max(b.abs())),
        }
    }

    /// Numbers within arrays and structures are compared one by one.
    pub fn agree(self, good: &str, bad: &str) -> bool {
        good == bad
            || (tokens(good).count() == tokens(bad).count()
                && tokens(good).zip(tokens(bad)).all(|(a, b)| self.admits(&a, &b)))
    }
}

/// Unlike an array that is not allocated, this says nothing of the program's state.
fn is_unknown(text: &str) -> bool {
    ["<optimised out>", "<not yet assigned>", "<unknown: ", "<no variable "]
        .iter()
        .any(|it| text.starts_with(it))
}

/// The names and values in `{a = 1, b = {2, 3}}`.
fn members(text: &str) -> Option<Vec<(&str, &str)>> {
    let inner = text.strip_prefix('{')?.strip_suffix('}')?;
    let (mut depth, mut quote, mut is_escaped) = (0_u32, None, false);
    let is_separator = |letter: char| {
        match (quote, letter) {
            _ if std::mem::take(&mut is_escaped) => {}
            (Some(_), '\\') => is_escaped = true,
            (Some(open), _) => quote = Some(open).filter(|&open| open != letter),
            (None, '"' | '\'') => quote = Some(letter),
            (None, '{' | '[' | '(' | '<') => depth += 1,
            (None, '}' | ']' | ')' | '>') => depth = depth.saturating_sub(1),
            (None, _) => return letter == ',' && depth == 0,
        }
        false
    };
    let is_name = |name: &str| name.chars().all(|it| it.is_alphanumeric() || it == '_');
    let parts = inner.split(is_separator).map(str::trim).filter(|part| *part != "...");
    parts.map(|part| part.split_once(" = ").filter(|(name, _)| is_name(name))).collect()
}

/// Pairs members by name, since another build may order a frame's variables differently, or lack some.
fn pairs<'a>(name: &str, good: &'a str, bad: &'a str, depth: u32) -> Vec<(String, &'a str, &'a str)> {
    let Some((mut expected, found)) = members(good).zip(members(bad)).filter(|_| depth < DEEPEST) else {
        return vec![(name.to_owned(), good, bad)];
    };
    let pair = |(member, bad): (&str, &'a str)| {
        let (_, good) = expected.remove(expected.iter().position(|(other, _)| *other == member)?);
        let path = if name.starts_with('$') { member.to_owned() } else { format!("{name}.{member}") };
        Some(pairs(&path, good, bad, depth + 1))
    };
    found.into_iter().filter_map(pair).flatten().collect()
}

/// Each rank's visits of one point, by their numbers.
fn by_rank(trace: &Trace, point: usize) -> BTreeMap<Rank, BTreeMap<u64, &Visit>> {
    let mut ranks: BTreeMap<Rank, BTreeMap<u64, &Visit>> = BTreeMap::new();
    for visit in trace.visits.iter().filter(|it| it.point == point && it.remark.is_none()) {
        visit.ranks.iter().for_each(|rank| _ = ranks.entry(rank).or_default().insert(visit.hit, visit));
    }
    ranks
}

/// One rank at one point, in one run.
struct Side<'a> {
    point: &'a Point,
    visits: BTreeMap<u64, &'a Visit>,
    count: u64,
}

impl Side<'_> {
    /// Whether visits before this one were dropped. Those that are kept have evenly spaced numbers up to the gap.
    fn has_gap_before(&self, hit: u64) -> bool {
        let hits: Vec<u64> = self.visits.range(..=hit).map(|(hit, _)| *hit).collect();
        self.count > self.visits.len() as u64 && hits.windows(3).any(|it| it[1] - it[0] != it[2] - it[1])
    }
}

impl Comparison {
    fn first_difference(&mut self, good: &Side, bad: &Side, tolerance: Tolerance) -> Option<Divergence> {
        let divergence = |visit: &Visit, difference, when| Divergence {
            spec: bad.point.spec.clone(),
            hit: visit.hit,
            location: visit.location.clone(),
            difference,
            when,
            follows_gap: good.has_gap_before(visit.hit) || bad.has_gap_before(visit.hit),
        };
        for (expected, found) in
            bad.visits.iter().filter_map(|(hit, found)| Some((good.visits.get(hit)?, found)))
        {
            let values = bad.point.expressions.iter().zip(expected.values.iter().zip(&found.values));
            for (expression, a, b) in values.flat_map(|(name, (a, b))| pairs(name, a, b, 0)) {
                if is_unknown(a) || is_unknown(b) {
                    self.values_unknown += 1;
                    continue;
                }
                self.values_compared += 1;
                if !tolerance.agree(a, b) {
                    let difference = Difference::Value { expression, good: a.to_owned(), bad: b.to_owned() };
                    return Some(divergence(found, difference, (found.ms, found.order)));
                }
            }
        }
        let (shorter, longer) = if good.count < bad.count { (good, bad) } else { (bad, good) };
        let end = shorter.visits.keys().last().map_or(0, |hit| hit.saturating_add(1));
        let (_, extra) = longer.visits.range(end..).next().filter(|_| good.count != bad.count)?;
        // Nothing tells when a visit was missed, so what has been seen to differ comes first.
        let when = if good.count < bad.count { (extra.ms, extra.order) } else { (u64::MAX, extra.order) };
        Some(divergence(extra, Difference::Visits { good: good.count, bad: bad.count }, when))
    }

    /// Points are the same if they have the same text, or else the same expressions: an edit moves lines.
    /// `None` for traces that are too large to be real.
    pub fn of(good: &Trace, bad: &Trace, tolerance: Tolerance) -> Option<Self> {
        let count =
            good.visits.iter().chain(&bad.visits).map(|it| it.ranks.len()).fold(0, u64::saturating_add);
        (count <= MOST_PAIRS).then_some(())?;
        let mut comparison = Self::default();
        let by_spec: HashMap<&str, usize> =
            good.points.iter().enumerate().map(|(at, it)| (&*it.spec, at)).collect();
        for (index, point) in bad.points.iter().enumerate() {
            let has_moved = |it: &Point| {
                it.expressions == point.expressions && !bad.points.iter().any(|own| own.spec == it.spec)
            };
            let moved = || good.points.get(index).is_some_and(has_moved).then_some(index);
            let Some(other) = by_spec.get(&*point.spec).copied().or_else(moved) else { continue };
            comparison.shared_points += 1;
            comparison.has_gaps |= point.dropped > 0 || good.points[other].dropped > 0;
            let (mut expected, mut found) = (by_rank(good, other), by_rank(bad, index));
            for rank in expected.keys().chain(found.keys()).copied().collect::<RankSet>().iter() {
                let [good, bad] =
                    [(&good.points[other], &mut expected), (point, &mut found)].map(|(point, all)| Side {
                        point,
                        visits: all.remove(&rank).unwrap_or_default(),
                        count: point.count_of(rank).unwrap_or(0),
                    });
                let first = comparison.first_difference(&good, &bad, tolerance);
                let is_earlier =
                    |new: &Divergence| comparison.divergences.get(&rank).is_none_or(|it| new.when < it.when);
                let first = first.filter(is_earlier);
                comparison.divergences.extend(first.map(|it| (rank, it)));
            }
        }
        Some(comparison)
    }
}

#[cfg(test)]
mod tests {
    use super::Tolerance;

    #[test]
    fn reals_agree_within_the_tolerance_and_integers_only_exactly() {
        let tolerance = Tolerance { relative: 1e-3, absolute: 1e-12 };
        let agreeing = [("1", "1.0001"), ("{x = 1e-20, p = 0x7f10}", "{x = 0, p = 0x5510}"), ("nan", "-nan")];
        assert!(agreeing.iter().all(|(a, b)| tolerance.agree(a, b)));
        let differing = [
            ("100000", "100001"),
            ("1.5", "nan"),
            ("1e308", "inf"),
            ("0x7f10", "NULL"),
            ("{1, 2}", "{1, 2, 3}"),
        ];
        assert!(!differing.iter().any(|(a, b)| tolerance.agree(a, b)));
    }
}
