//! Waits in MPI and message queues, as text.

use rankscope_model::frame::comma_at;
use rankscope_model::waits::{Call, Queued, Waits};
use rankscope_model::{Finding, RankSet, Report};

use super::style::printable;
use super::{Detail, Style};

fn call(call: &Call) -> String {
    let error = call.error.map(|code| format!(", which returned error {code}")).unwrap_or_default();
    printable(&format!("{call}{}{error}", call.at()))
}

fn queue(title: &str, entries: &[Queued], detail: Detail, style: Style) -> Vec<String> {
    let line = |it: &Queued| {
        let times = if it.times > 1 { format!(", {} times", it.times) } else { String::new() };
        format!("  {}: {}{times}", style.ranks(&format!("rank {}", it.rank)), call(&it.call))
    };
    let mut lines: Vec<String> = entries.iter().take(detail.limit(8)).map(line).collect();
    lines
        .extend((entries.len() > lines.len()).then(|| format!("  and {} more", entries.len() - lines.len())));
    (!lines.is_empty()).then(|| title.to_owned()).into_iter().chain(lines).collect()
}

pub fn render(waits: &Waits, detail: Detail, style: Style) -> Vec<String> {
    let mut lines: Vec<String> =
        (!waits.waiters.is_empty()).then(|| "in MPI:".to_owned()).into_iter().collect();
    for waiters in waits.waiters.iter().take(detail.limit(8)) {
        lines.push(format!("  {}", printable(&rankscope_diagnose::sentence(waiters))));
        if let Some(rank) =
            waiters.ranks.first().filter(|_| detail == Detail::Full && !waiters.history.is_empty())
        {
            lines.push(style.faint(&format!("    rank {rank}'s calls before that, the latest first:")));
            lines.extend(waiters.history.iter().map(|it| style.faint(&format!("      {}", call(it)))));
        }
    }
    lines.extend(queue("sent, and not received:", &waits.sends, detail, style));
    lines.extend(queue("receives for which nothing has been sent:", &waits.receives, detail, style));
    lines.extend(
        (waits.omitted > 0).then(|| format!("{} more entries of these queues are left out", waits.omitted)),
    );
    lines
}

/// The ranks whose waits a finding has told already.
pub fn told(report: &Report, detail: Detail) -> RankSet {
    let is_told = |sentence: String| report.findings.iter().any(|it| it.evidence.contains(&sentence));
    let waiters = report.mpi.waiters.iter().filter(|it| detail == Detail::Brief && !it.worker);
    waiters.filter(|it| is_told(rankscope_diagnose::sentence(it))).map(|it| &it.ranks).collect()
}

/// For a job that stands still and is left alone. That need not be a fault.
pub fn notice(findings: &[Finding], style: Style) -> String {
    let mut text =
        format!("{} the job seems to stand still, and is left to run\n", style.strong("rankscope:"));
    for finding in findings {
        let place = comma_at(super::lead(finding).0);
        let summary = format!("{}{place}", finding.summary.trim_start_matches("hang: "));
        [&summary]
            .into_iter()
            .chain(&finding.evidence)
            .for_each(|line| text += &format!("  - {}\n", printable(line)));
    }
    text + &format!(
        "  {} with --hang-after SECS, such a job is ended with a full verdict\n",
        style.strong("help:")
    )
}
