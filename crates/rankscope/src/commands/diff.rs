//! `rankscope diff`

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use rankscope_model::{RankSet, Report};

use crate::divergence::{Comparison, Difference, Divergence, Tolerance};
use crate::text::{Style, printable};

const DIFFERENT: i32 = 1;
const MOST_LINES: usize = 8;

/// Name the first traced value that differs between two runs
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rankscope run -o good.json --trace-at solver.c:40,residual -- mpirun ./old\n  \
    rankscope run -o bad.json --trace-at solver.c:40,residual -- mpirun ./new\n  rankscope diff good.json bad.json"
)]
pub struct Arguments {
    /// The report of a run with --trace-at
    good: PathBuf,

    /// That of another run, with the same tracepoints
    bad: PathBuf,

    /// Reals agree if they differ by no more than this part of the larger
    #[arg(long, value_name = "NUMBER", default_value = "1e-9", value_parser = bound)]
    tolerance: f64,

    /// They also agree if they differ by no more than this
    #[arg(long, value_name = "NUMBER", default_value = "0", value_parser = bound)]
    absolute_tolerance: f64,
}

fn bound(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 0.0)
        .ok_or("give a number from 0 up, such as 1e-6")
}

fn read(path: &Path) -> Result<Report, Box<dyn std::error::Error>> {
    let report = super::report::read(path)?;
    match report.trace.visits.is_empty() && report.trace.points.iter().all(|it| it.counts.is_empty()) {
        true => {
            Err(format!("{} has no traced values\nhelp: run the job with --trace-at", path.display()).into())
        }
        false => Ok(report),
    }
}

/// The ranks that first differ at one visit in one thing, with what each has there.
struct Group<'a> {
    first: &'a Divergence,
    ranks: RankSet,
    differences: BTreeMap<&'a Difference, RankSet>,
}

fn subject(difference: &Difference) -> String {
    match difference {
        Difference::Value { expression, .. } => format!("`{expression}`"),
        Difference::Visits { .. } => "the number of visits".to_owned(),
    }
}

/// The earliest first.
fn groups(comparison: &Comparison) -> Vec<Group<'_>> {
    let mut groups = BTreeMap::new();
    for (&rank, it) in &comparison.divergences {
        let new = || Group { first: it, ranks: RankSet::default(), differences: BTreeMap::new() };
        let group = groups.entry((&it.spec, it.hit, subject(&it.difference))).or_insert_with(new);
        group.first = if it.when < group.first.when { it } else { group.first };
        group.ranks.add(&rank.into());
        group.differences.entry(&it.difference).or_default().add(&rank.into());
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_key(|it| it.first.when);
    groups
}

fn sentence(Group { first, ranks, .. }: &Group) -> String {
    format!(
        "{} on {} at visit {} of {}",
        subject(&first.difference),
        ranks.phrase(),
        first.hit,
        first.location
    )
}

fn contrast(difference: &Difference) -> String {
    match difference {
        Difference::Visits { good, bad } => format!("good: {good}, bad: {bad}"),
        Difference::Value { good, bad, .. } => {
            let reals = good
                .parse::<f64>()
                .ok()
                .zip(bad.parse::<f64>().ok())
                .filter(|_| bad.parse::<i128>().is_err());
            let part = reals.map(|(a, b)| (a - b).abs() / a.abs().max(b.abs())).filter(|it| it.is_finite());
            let part = part.map(|it| format!(" (a relative difference of {it:.1e})")).unwrap_or_default();
            format!("good: {good}, bad: {bad}{part}")
        }
    }
}

fn render(comparison: &Comparison, sizes: [u32; 2], style: Style) -> String {
    let (groups, mut lines) = (groups(comparison), Vec::new());
    let headline = match groups.split_first() {
        None => format!("the runs agree in all {} values that were compared", comparison.values_compared),
        Some((group, later)) => {
            let mut differences: Vec<_> = group.differences.iter().collect();
            differences.sort_by_key(|(_, ranks)| ranks.first());
            lines.extend(
                differences.iter().take(MOST_LINES).map(|(it, ranks)| format!("[{ranks}] {}", contrast(it))),
            );
            lines.extend((differences.len() > MOST_LINES).then(|| "...".to_owned()));
            lines.extend(later.iter().take(MOST_LINES).map(|it| format!("then {}", sentence(it))));
            let agreeing = RankSet::below(sizes[0].min(sizes[1]))
                .without(&comparison.divergences.keys().copied().collect());
            lines.extend((!agreeing.is_empty()).then(|| format!("nothing differs on {}", agreeing.phrase())));
            format!("the first difference: {}", sentence(group))
        }
    };
    if groups.first().map_or(comparison.has_gaps, |it| it.first.follows_gap) {
        lines.push(
            "note: visits that were not kept may differ too; choose fewer with N:M:P or a condition"
                .to_owned(),
        );
    }
    if let count @ 1.. = comparison.values_unknown {
        lines.push(format!(
            "note: {count} values are left out, since a run could not read them or had not assigned them"
        ));
    }
    if sizes[0] != sizes[1] {
        lines.push(format!(
            "note: the runs have {} and {} ranks, and ranks are compared by number",
            sizes[0], sizes[1]
        ));
    }
    let gap = if lines.is_empty() { "" } else { "\n" };
    let lines: String = lines.iter().map(|line| format!("  {}\n", printable(line))).collect();
    format!("{} {}\n{gap}{lines}", style.strong("rankscope:"), style.strong(&headline))
}

pub fn execute(arguments: Arguments) -> crate::Outcome {
    let (good, bad) = (read(&arguments.good)?, read(&arguments.bad)?);
    let tolerance = Tolerance { relative: arguments.tolerance, absolute: arguments.absolute_tolerance };
    let comparison =
        Comparison::of(&good.trace, &bad.trace, tolerance).ok_or("the traces are too large to compare")?;
    if comparison.shared_points == 0 {
        return Err("the runs have no tracepoint in common\nhelp: give both the same --trace-at".into());
    }
    if comparison.divergences.is_empty() && comparison.values_compared == 0 && comparison.values_unknown > 0 {
        return Err(
            "no value was read in both runs\nhelp: `rankscope report` shows why; try another line, or -Og"
                .into(),
        );
    }
    let shown = render(&comparison, [good.job.size, bad.job.size], Style::of(&std::io::stdout()));
    std::io::stdout().write_all(shown.as_bytes())?;
    Ok(if comparison.divergences.is_empty() { 0 } else { DIFFERENT })
}
