//! Joins what several nodes saw of one job. No I/O.

use std::collections::BTreeMap;

use rankscope_model::glimpse::{Glimpse, Printed, Value};
use rankscope_model::report::Missing;
use rankscope_model::stacks::Stacks;
use rankscope_model::{Rank, RankSet, Report, frame};
use serde::{Deserialize, Serialize};

use crate::summary::{SKEW, in_order};
use crate::waits::Calls;

/// One node's look at one launch.
#[derive(Serialize, Deserialize)]
pub struct Part {
    /// As the launcher gives them, and so the same on every node.
    pub name: String,
    pub size: u32,
    pub report: Report,
    pub calls: Option<Calls>,
}

fn ranks_of(report: &Report) -> RankSet {
    report.glimpse.iter().flat_map(|glimpse| &glimpse.processes).map(|process| Rank(process.rank)).collect()
}

/// Notes that differ only in the ranks that they begin with become one.
fn notes(parts: &[Report]) -> Vec<String> {
    let mut merged: BTreeMap<&str, RankSet> = BTreeMap::new();
    for note in parts.iter().flat_map(|part| &part.notes) {
        let divided = note.split_once(": ").and_then(|(who, text)| {
            Some((who.strip_prefix("ranks ").or(who.strip_prefix("rank "))?.parse().ok()?, text))
        });
        let (ranks, text) = divided.unwrap_or((RankSet::default(), note));
        merged.entry(text).or_default().add(&ranks);
    }
    let note = |(text, ranks): (&str, RankSet)| match ranks.is_empty() {
        true => text.to_owned(),
        false => format!("{}: {text}", ranks.phrase()),
    };
    merged.into_iter().map(note).collect()
}

fn printed(name: &str, all: Vec<&Value>) -> Printed {
    let mut groups: BTreeMap<&str, BTreeMap<Option<&str>, RankSet>> = BTreeMap::new();
    for it in all {
        groups.entry(&it.value).or_default().entry(it.note.as_deref()).or_default().add(&it.ranks);
    }
    let value = |(value, notes): (&str, BTreeMap<Option<&str>, RankSet>)| {
        let told = notes.iter().filter_map(|(&note, ranks)| {
            let is_plain = notes.len() == 1 || note?.starts_with("rank");
            Some(if is_plain { note?.to_owned() } else { format!("{}: {}", ranks.phrase(), note?) })
        });
        let note = told.reduce(|first, second| format!("{first}; {second}"));
        Value { ranks: notes.values().collect(), value: value.to_owned(), note }
    };
    let mut values: Vec<Value> = groups.into_iter().map(value).collect();
    values.sort_by_key(|value| (value.ranks.len(), value.ranks.first()));
    Printed { name: name.to_owned(), values }
}

/// Adds the other nodes' ranks to the first's report.
fn joined(parts: &[Report]) -> Report {
    let mut whole = Report { notes: notes(parts), ..parts[0].clone() };
    whole.heap.extend(parts[1..].iter().map(|part| part.heap.clone()));
    let glimpses = || parts.iter().filter_map(|part| part.glimpse.as_ref());
    let (mut stacks, mut threads, mut sources) = (Stacks::default(), BTreeMap::new(), BTreeMap::new());
    for (part, glimpse) in parts.iter().filter_map(|part| Some((part, part.glimpse.as_ref()?))) {
        for (stack, &count) in part.stacks.iter().zip(&glimpse.threads) {
            let sum: &mut u32 = threads.entry((stack.worker, frame::sites(&stack.frames))).or_default();
            *sum = sum.saturating_add(count);
            stacks.add(stack.clone());
        }
        sources.extend(glimpse.sources.iter().map(|it| ((&it.file, it.line), it)));
        whole.job.hosts.insert(part.job.host.clone(), ranks_of(part));
        whole.job.size = whole.job.size.max(part.job.size);
    }
    whole.stacks = in_order(&stacks);
    let mut processes = Vec::from_iter(glimpses().flat_map(|glimpse| glimpse.processes.iter().cloned()));
    processes.sort_by_key(|process| process.rank);
    let answers = |question| {
        glimpses().filter_map(move |it| it.values.get(question)).flat_map(|it: &Printed| &it.values)
    };
    let questions = glimpses().take(1).flat_map(|first| first.values.iter().enumerate());
    let values: Vec<Printed> = questions.map(|(at, it)| printed(&it.name, answers(at).collect())).collect();
    if values.iter().any(|it| it.values.len() > 1) && !whole.notes.iter().any(|it| it == SKEW) {
        whole.notes.push(SKEW.to_owned());
    }
    let count =
        |it: &rankscope_model::stacks::Stack| threads.get(&(it.worker, frame::sites(&it.frames))).copied();
    whole.glimpse = Some(Glimpse {
        launcher: glimpses().find_map(|it| it.launcher),
        processes,
        threads: whole.stacks.iter().map(|it| count(it).unwrap_or(0)).collect(),
        values,
        sources: sources.into_values().cloned().collect(),
        held: glimpses().map(|it| &it.held).collect(),
        longest_hold_us: glimpses().map(|it| it.longest_hold_us).max().unwrap_or(0),
        ..Glimpse::default()
    });
    whole
}

fn launch(parts: &[Report], calls: Vec<Calls>, found: &RankSet, silence: Option<&str>) -> Report {
    let mut whole = if parts.len() == 1 { parts[0].clone() } else { joined(parts) };
    let mut missing: BTreeMap<String, RankSet> = BTreeMap::new();
    for part in parts {
        // A node counts all ranks of the others as missing.
        let own = ranks_of(part);
        for it in part.missing.iter().filter(|it| it.ranks.intersects(&own)) {
            missing.entry(it.reason.clone()).or_default().add(&it.ranks);
        }
    }
    let why_absent =
        silence.map_or("ended already, or not yet started".to_owned(), |it| format!("not found; {it}"));
    missing.insert(why_absent, RankSet::below(whole.job.size).without(found));
    let missing = missing.into_iter().filter(|(_, ranks)| !ranks.is_empty());
    whole.missing = missing.map(|(reason, ranks)| Missing { ranks, reason }).collect();
    if calls.len() > 1 {
        whole.notes.push("each node's MPI calls were read at a moment of its own".to_owned());
    }
    calls.into_iter().reduce(Calls::merge).into_iter().for_each(|calls| calls.add_to(&mut whole));
    whole
}

/// A report for each launch, the oldest first. `silence` names the nodes that did not answer.
pub fn launches(mut parts: Vec<Part>, silence: Option<&str>) -> Vec<Report> {
    // The node of the job script shows what that is doing only for want of ranks of its own.
    let has_ranks = |part: &Part| part.report.glimpse.as_ref().is_some_and(|it| it.launcher.is_some());
    if parts.iter().any(has_ranks) {
        parts.retain(has_ranks);
    }
    let mut groups: Vec<(_, RankSet, Vec<Report>, Vec<Calls>)> = Vec::new();
    for Part { name, size, report, calls } in parts {
        let (key, ranks) = ((name, size), ranks_of(&report));
        let index = groups.iter().position(|(its, taken, ..)| *its == key && !taken.intersects(&ranks));
        let index = index.unwrap_or_else(|| {
            groups.push((key, RankSet::default(), Vec::new(), Vec::new()));
            groups.len() - 1
        });
        groups[index].1.add(&ranks);
        groups[index].2.push(report);
        groups[index].3.extend(calls);
    }
    let mut reports = Vec::from_iter(
        groups.into_iter().map(|(_, found, parts, calls)| launch(&parts, calls, &found, silence)),
    );
    reports.sort_by_key(|report| std::cmp::Reverse(report.job.elapsed_ms));
    reports
}
