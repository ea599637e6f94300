//! A report as text.

mod bystanders;
mod chart;
mod finding;
mod glimpse;
mod gpu;
mod heap;
mod profile;
mod surroundings;
pub mod trace;
mod waits;

use std::io::Write;

use self::bystanders::bystanders;
use self::finding::{lead, place, reasons, variables};
use rankscope_model::frame::comma_at;
use rankscope_model::report::Excerpt;
use rankscope_model::units::Millis;
use rankscope_model::{Finding, Report};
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

/// The summary and its place, on one line.
pub fn headline(finding: &Finding, style: Style) -> String {
    let place = comma_at(lead(finding).0);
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
        let at = comma_at(place_alone);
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
