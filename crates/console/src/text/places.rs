//! Stops, stacks, threads, source and instructions as text.

use rankscope_model::stacks::Stack;
use rankscope_model::{RankSet, units};
use rankscope_text::{Style, printable, stacks};

use super::Look;
use crate::{Code, Group, Listing, Numbered, Reason, Status, Thread};

fn source_line(number: Option<u32>, text: Option<&String>) -> Option<String> {
    Some(printable(&format!("{:>6} | {}", number?, text?)))
}

pub fn states(groups: &[Status], look: &Look) -> Vec<String> {
    let style = look.style;
    let mut lines = Vec::new();
    // Groups at one line are told together, with the line once.
    let line_of = |status: &Status| status.location.as_ref().map(|at| (at.file.clone(), at.line));
    let mut ordered: Vec<&Status> = groups.iter().collect();
    ordered.sort_by_cached_key(|status| groups.iter().position(|other| line_of(other) == line_of(status)));
    for (index, status) in ordered.iter().enumerate() {
        let is_bad = matches!(status.reason, Some(Reason::Signal | Reason::Failure))
            || matches!(status.state, "killed" | "lost")
            || status.exit_status.is_some_and(|status| status != 0);
        let summary = if is_bad { style.alarm(&status.summary) } else { printable(&status.summary) };
        let mut line = look.label(&status.ranks);
        // A rank that is about to exit has left the user's code, and is held at no place that matters.
        match status
            .location
            .as_ref()
            .filter(|at| at.line.is_some() || status.reason != Some(Reason::Failure))
        {
            None => line += &summary,
            Some(location) => {
                line += &style.strong(&location.to_string());
                line.extend(
                    location.offset.filter(|_| location.line.is_some()).map(|at| format!(" ({at:#x})")),
                );
                line.extend(status.inside.as_ref().map(|inside| printable(&format!(", inside {inside}"))));
                line.extend(status.thread.filter(|&thread| thread > 1).map(|it| format!(", thread {it}")));
                line.extend(status.gpu.map(|it| format!(", {it}")));
                line.extend((!status.summary.is_empty()).then(|| format!(": {summary}")));
            }
        }
        lines.push(line);
        if ordered.get(index + 1).is_none_or(|next| line_of(next) != line_of(status)) {
            lines
                .extend(source_line(status.location.as_ref().and_then(|at| at.line), status.source.as_ref()));
        }
    }
    lines
}

fn numbered(frame: &Numbered, style: Style) -> String {
    let arguments =
        (!frame.arguments.is_empty()).then(|| printable(&format!(" ({})", frame.arguments.join(", "))));
    format!("#{:<2} {}{}", frame.number, stacks::frame(&frame.frame, style), arguments.unwrap_or_default())
}

pub fn stacks(groups: &[Group<Vec<Numbered>>], look: &Look) -> Vec<String> {
    let stack = |group: &Group<Vec<Numbered>>| Stack {
        ranks: group.ranks.clone(),
        frames: group.value.iter().map(|it| it.frame.clone()).collect(),
        worker: false,
    };
    if groups.len() > 1 {
        let mut all: Vec<Stack> = groups.iter().map(stack).collect();
        all.sort_by_key(|stack| (stack.ranks.len(), stack.ranks.first()));
        return [vec![look.style.faint("from the outermost frame inwards:")], stacks::tree(&all, look.style)]
            .concat();
    }
    let line =
        |it: &Numbered| format!("{} {}", if it.selected { '>' } else { ' ' }, numbered(it, look.style));
    look.blocks(groups, |frames| frames.iter().map(line).collect())
}

pub fn frames(groups: &[Group<Numbered>], look: &Look) -> Vec<String> {
    let lines = |Group { ranks, value }: &Group<Numbered>| {
        let head = format!("{}{}", look.label(ranks), numbered(value, look.style));
        [head].into_iter().chain(source_line(value.frame.location.line, value.source.as_ref()))
    };
    groups.iter().flat_map(lines).collect()
}

pub fn threads(threads: &[Thread], style: Style) -> Vec<String> {
    let width = threads.iter().map(|thread| thread.name.chars().count()).max().unwrap_or(0).min(32);
    let line = |it: &Thread| {
        let place = it.frame.as_ref().map(|frame| stacks::frame(frame, style)).unwrap_or_default();
        let inside =
            it.inside.as_ref().map(|inside| printable(&format!(", inside {inside}"))).unwrap_or_default();
        let mark = if it.is_selected { '>' } else { ' ' };
        format!("{mark} {:<3} {:width$}  {place}{inside}", it.number, printable(&it.name))
    };
    threads.iter().map(line).collect()
}

pub fn listings(groups: &[Group<Listing>], look: &Look) -> Vec<String> {
    let mut lines = Vec::new();
    for Group { ranks, value: listing } in groups {
        if groups.len() > 1 {
            lines.push(format!("{}{}", look.label(ranks), printable(units::file_name(&listing.file))));
        }
        lines.extend((listing.first_line..u32::MAX).zip(&listing.lines).map(|(number, text)| {
            match listing.marked == Some(number) {
                true => look.style.strong(format!(">{number:>5} | {text}").trim_end()),
                false => printable(&format!("{number:>6} | {text}")),
            }
        }));
    }
    lines
}

pub fn instructions(ranks: &RankSet, instructions: &[Code], look: &Look) -> Vec<String> {
    let (mut lines, mut place) = (Vec::new(), None);
    for it in instructions {
        let own =
            it.location.file_and_line().map(|_| it.location.to_string()).or(it.location.function.clone());
        if own != place {
            let label = if lines.is_empty() { look.label(ranks) } else { String::new() };
            lines.extend(own.as_ref().map(|own| format!("{label}{}", look.style.faint(own))));
            place = own;
        }
        let line = format!("{} {:#x}  {}", if it.is_current { "=>" } else { "  " }, it.address, it.text);
        let note =
            it.explanation.as_ref().map(|note| look.style.faint(&format!("  ; {note}"))).unwrap_or_default();
        lines.push(if it.is_current { look.style.strong(&line) } else { printable(&line) } + &note);
    }
    lines
}
