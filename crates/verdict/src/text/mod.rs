//! A report as text.

mod chart;
mod glimpse;
mod gpu;
mod heap;
mod profile;
mod surroundings;
pub mod trace;
mod waits;

use std::io::Write;

use rankscope_model::report::Excerpt;
use rankscope_model::stacks::Stack;
use rankscope_model::units::Millis;
use rankscope_model::{Finding, Kind, Location, Owner, RankSet, Report, frame};
pub use rankscope_text::{Style, printable};
use rankscope_text::{stacks, style};
pub use waits::notice;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// What fits a screen.
    Brief,
    Full,
}

impl Detail {
    fn limit(self, brief: usize) -> usize {
        if self == Detail::Brief { brief } else { usize::MAX }
    }
}

/// Writes to standard error in one piece, so that the job's own lines do not cut into it.
pub fn tell(text: &str) {
    // Nobody may be reading any more, and there is nowhere else to say so.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// The first sentence of what [`render`] gave without colour.
pub fn title(text: &str) -> &str {
    text.trim_start().lines().next().unwrap_or("").trim_start_matches("rankscope: ")
}

/// The place to lead with, and its frame.
fn lead(finding: &Finding) -> (Option<&Location>, Option<usize>) {
    match frame::leading_frame(&finding.frames).filter(|_| finding.location.is_some()) {
        Some(index) if finding.frames[index].owner != Owner::User => {
            (Some(&finding.frames[index].location), Some(index))
        }
        user => (finding.location.as_ref(), user),
    }
}

/// The summary and its place, on one line.
pub fn headline(finding: &Finding, style: Style) -> String {
    let place = lead(finding).0.map(|location| format!(", at {location}")).unwrap_or_default();
    format!("{} {}{}\n", style.alarm("rankscope:"), style.strong(&finding.summary), printable(&place))
}

fn excerpt(source: &Excerpt, marked: Option<u32>, style: Style) -> Vec<String> {
    let numbered = (u64::from(source.first_line)..).zip(&source.lines);
    let shown = numbered.map(|(number, text)| match Some(number) == marked.map(u64::from) {
        true => style.strong(&format!("> {number:>4} | {text}")),
        false => style.faint(format!("  {number:>4} | {text}").trim_end()),
    });
    shown.chain(source.warning.iter().map(|warning| printable(&format!("({warning})")))).collect()
}

/// The user's line with its source, and how the program came there.
fn place(finding: &Finding, detail: Detail, style: Style) -> Vec<String> {
    let (location, user) = lead(finding);
    let mut lines = Vec::new();
    if let Some(location) = location {
        let region =
            if user.is_some_and(|index| finding.frames[index].openmp) { " (OpenMP region)" } else { "" };
        lines.push(style.strong(&format!("{location}{region}")));
        lines.extend(finding.source.iter().flat_map(|source| excerpt(source, location.line, style)));
    }
    if let Some(user) = user.filter(|_| detail == Detail::Brief) {
        let callers = finding.frames[user..].windows(2).filter(|pair| pair[1].owner != Owner::Runtime);
        let callers: Vec<_> = callers.collect();
        for pair in callers.iter().take(6) {
            let how = if pair[0].inlined { "inlined into" } else { "called from" };
            lines.push(format!(
                "{} {}",
                style.faint(how),
                stacks::frame(&pair[1], style).replace(" (inlined)", "")
            ));
        }
        lines.extend(
            (callers.len() > 6).then(|| style.faint(&format!("and {} more callers", callers.len() - 6))),
        );
    } else if !finding.frames.is_empty() {
        lines.extend(finding.location.is_some().then(String::new));
        lines.push("stack, from the innermost frame:".to_owned());
        lines.extend(
            finding.frames.iter().take(detail.limit(10)).map(|it| format!("  {}", stacks::frame(it, style))),
        );
    }
    lines
}

fn variables(finding: &Finding, style: Style) -> Vec<String> {
    let width =
        finding.variables.iter().map(|variable| variable.name.chars().count()).max().unwrap_or(0).min(28);
    let line = |it: &rankscope_model::report::Variable| {
        let note = it.note.as_ref().map(|note| format!("    {}", style.faint(note))).unwrap_or_default();
        format!("{:width$} = {}{note}", printable(&it.name), style.strong(&it.value))
    };
    finding.variables.iter().map(line).collect()
}

fn reasons(finding: &Finding, style: Style) -> Vec<String> {
    let is_told = |place: &Location| {
        let place = place.file_and_line().unwrap_or_else(|| place.to_string());
        let ends_there = |rest: &str| !rest.starts_with(|letter: char| letter.is_ascii_digit());
        finding.evidence.iter().any(|evidence| evidence.split(&place).skip(1).any(ends_there))
    };
    let leads = |place| Some(place) == lead(finding).0 && Some(place) != finding.location.as_ref();
    let related = finding.related.iter().filter(|it| !is_told(&it.location) && !leads(&it.location));
    let related = related.map(|related| format!("{}: {}", related.role, related.location));
    let facts = finding.evidence.iter().cloned().chain(related).map(|text| format!("- {}", printable(&text)));
    facts
        .chain(finding.advice.iter().map(|advice| format!("{} {}", style.strong("help:"), printable(advice))))
        .collect()
}

/// Where the ranks were that have no finding of their own: a sentence each if few, and else a tree.
fn bystanders(report: &Report, detail: Detail, style: Style) -> Vec<String> {
    let is_about_all = |it: &&Finding| {
        matches!(it.kind, Kind::TimeLimit | Kind::Killed) && it.ranks.len() >= report.job.size.into()
    };
    let blamed: RankSet =
        report.findings.iter().filter(|it| !is_about_all(it)).map(|finding| &finding.ranks).collect();
    let blamed = [&blamed, &waits::told(report, detail)].into_iter().collect();
    let apart = |stack: &Stack| Stack { ranks: stack.ranks.without(&blamed), ..stack.clone() };
    let stacks =
        report.stacks.iter().map(apart).filter(|stack| !stack.ranks.is_empty() && !stack.frames.is_empty());
    let (workers, mains): (Vec<Stack>, Vec<Stack>) = stacks.partition(|stack| stack.worker);
    // Stacks may differ in what a sentence leaves out.
    let mut places: Vec<(String, RankSet)> = Vec::new();
    for stack in mains.iter().filter(|_| detail == Detail::Brief).take(64) {
        let doing = if stack.frames[0].is_mpi_call() { "waiting " } else { "" };
        let place = format!("{doing}{}", printable(&stacks::place(stack)));
        match places.iter_mut().find(|it| it.0 == place) {
            Some((_, ranks)) => ranks.add(&stack.ranks),
            None => places.push((place, stack.ranks.clone())),
        }
    }
    let sentence = |(place, ranks): &(String, RankSet)| {
        format!("{} {} {place}", style.ranks(&ranks.phrase()), ranks.agree("was", "were"))
    };
    let mut lines = Vec::new();
    if detail == Detail::Brief && places.len() <= 4 && mains.len() <= 64 {
        lines.extend(places.iter().filter(|_| report.job.size > 1).map(sentence));
    } else {
        let groups = [("where the ranks were, from main inwards:", mains), ("their other threads:", workers)];
        for (title, stacks) in groups.iter().take(detail.limit(1)).filter(|(_, stacks)| !stacks.is_empty()) {
            let tree = stacks::tree(stacks, style);
            lines.push((*title).to_owned());
            lines.extend(tree.iter().take(detail.limit(30)).map(|line| format!("  {line}")));
            lines.extend((tree.len() > detail.limit(30)).then(|| "  ...".to_owned()));
        }
    }
    let missing = report
        .missing
        .iter()
        .map(|it| (it.ranks.without(&blamed), &it.reason))
        .filter(|(ranks, _)| !ranks.is_empty());
    lines.extend(
        missing.map(|(ranks, reason)| format!("{}: {}", style.ranks(&ranks.phrase()), printable(reason))),
    );
    lines.extend(report.notes.iter().map(|note| format!("note: {}", printable(note))));
    lines
}

fn job(report: &Report) -> Vec<String> {
    let job = &report.job;
    let state = match (job.finished, job.status) {
        (true, Some(status)) => format!("ended with status {status} after"),
        (true, None) => "ended after".to_owned(),
        (false, _) => "was still running when this was written, after".to_owned(),
    };
    let line = format!("`{}` on {} {state} {}", job.command.join(" "), job.host, Millis(job.elapsed_ms));
    (!job.command.is_empty()).then(|| printable(&line)).into_iter().collect()
}

fn add(text: &mut String, paragraph: Vec<String>) {
    if !paragraph.is_empty() {
        text.push('\n');
        paragraph.iter().for_each(|line| *text += &format!("{}\n", format!("  {line}").trim_end()));
    }
}

pub fn profiles(report: &Report, detail: Detail, style: Style) -> String {
    let mut text = String::new();
    for lines in report.profiles.iter().map(|it| profile::render(it, detail, style)) {
        text += &format!("\n{} {}\n", style.strong("rankscope:"), lines[0]);
        add(&mut text, lines[1..].to_vec());
    }
    add(&mut text, profile::files(&report.profiles));
    text
}

pub fn render(report: &Report, detail: Detail, style: Style) -> String {
    if let Some(glimpse) = &report.glimpse {
        return glimpse::render(report, glimpse, detail, style);
    }
    let mut text = String::new();
    if report.findings.is_empty() {
        let so_far = if report.job.finished { "" } else { " so far" };
        text += &format!("{} nothing was found{so_far}\n", style.strong("rankscope:"));
    }
    for (index, finding) in report.findings.iter().enumerate() {
        let gap = if index > 0 || detail == Detail::Brief { "\n" } else { "" };
        let also = if index > 0 { "also, " } else { "" };
        let place_alone = finding.location.as_ref().filter(|_| index >= detail.limit(3));
        let at = place_alone.map(|location| format!(", at {location}")).unwrap_or_default();
        text += &format!(
            "{gap}{} {}\n",
            style.alarm("rankscope:"),
            style.strong(&format!("{also}{}{at}", finding.summary))
        );
        if index < detail.limit(3) {
            add(&mut text, place(finding, detail, style));
            add(&mut text, variables(finding, style));
            add(&mut text, gpu::render(finding, detail, style));
            add(&mut text, chart::render(&finding.memory));
            add(&mut text, reasons(finding, style));
            for other in finding.stacks.iter().filter(|_| detail == Detail::Full) {
                let frames = other.frames.iter().map(|it| format!("  {}", stacks::frame(it, style)));
                add(&mut text, [printable(&format!("{}:", other.role))].into_iter().chain(frames).collect());
            }
            let original =
                finding.original.iter().filter(|_| detail == Detail::Full).flat_map(|it| it.lines());
            add(&mut text, original.map(|line| style.faint(line)).collect());
        }
    }
    add(&mut text, bystanders(report, detail, style));
    text += &profiles(report, detail, style);
    if detail == Detail::Full {
        add(&mut text, waits::render(&report.mpi, detail, style));
        add(&mut text, chart::render(&report.job.memory));
        add(&mut text, heap::render(&report.heap, detail, style));
        add(&mut text, [job(report), surroundings::render(&report.job)].concat());
        text += &trace::render(&report.trace, style);
    }
    text
}
