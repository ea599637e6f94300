//! One finding's place, values and reasons, as text.

use super::{Detail, Style, excerpt, printable};
use rankscope_model::{Finding, Location, Owner, frame};
use rankscope_text::stacks;

/// The place to lead with, and its frame.
pub fn lead(finding: &Finding) -> (Option<&Location>, Option<usize>) {
    match frame::leading_frame(&finding.frames).filter(|_| finding.location.is_some()) {
        Some(index) if finding.frames[index].owner != Owner::User => {
            (Some(&finding.frames[index].location), Some(index))
        }
        user => (finding.location.as_ref(), user),
    }
}

/// The user's line with its source, and how the program came there.
pub fn place(finding: &Finding, detail: Detail, style: Style) -> Vec<String> {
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

pub fn variables(finding: &Finding, style: Style) -> Vec<String> {
    let width =
        finding.variables.iter().map(|variable| variable.name.chars().count()).max().unwrap_or(0).min(28);
    let line = |it: &rankscope_model::report::Variable| {
        let note = it.note.as_ref().map(|note| format!("    {}", style.faint(note))).unwrap_or_default();
        format!("{:width$} = {}{note}", printable(&it.name), style.strong(&it.value))
    };
    finding.variables.iter().map(line).collect()
}

pub fn reasons(finding: &Finding, style: Style) -> Vec<String> {
    let is_told = |place: &Location| {
        let place = place.brief();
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
