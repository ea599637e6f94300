//! Waits, message queues and verdicts as text.

use rankscope_model::frame::comma_at;
use rankscope_model::waits::Queued;
use rankscope_model::{Finding, RankSet};
use rankscope_text::{Style, printable};

use super::Look;
use crate::Wait;

pub fn waits(waiters: &[Wait], running: &RankSet, look: &Look) -> Vec<String> {
    let mut lines: Vec<String> = waiters.iter().map(|wait| printable(&wait.sentence)).collect();
    let stopped: RankSet = waiters.iter().map(|wait| &wait.stopped).collect();
    let stopped = stopped.without(&waiters.iter().map(|wait| &wait.waiters.ranks).collect());
    if let Some(last) = lines.last_mut().filter(|_| !stopped.is_empty()) {
        *last += &format!("; {} {} stopped", stopped.phrase(), stopped.agree("is", "are"));
    }
    lines.extend((!running.is_empty()).then(|| format!("{}running", look.label(running))));
    lines
}

pub fn queues(sends: &[Queued], receives: &[Queued], omitted: u64, look: &Look) -> Vec<String> {
    let mut lines = Vec::new();
    for (title, queue) in
        [("sent, and not received:", sends), ("receives for which nothing has been sent:", receives)]
    {
        lines.extend((!queue.is_empty()).then(|| title.to_owned()));
        lines.extend(queue.iter().map(|it| {
            let times = if it.times > 1 { format!(", {} times", it.times) } else { String::new() };
            format!(
                "  {}{}",
                look.label(&it.rank.into()),
                printable(&format!("{}{}{times}", it.call, it.call.at()))
            )
        }));
    }
    lines.extend((omitted > 0).then(|| format!("{omitted} more entries, of any rank, are left out")));
    if lines.is_empty() {
        lines.push("no message of these ranks is unmatched".to_owned());
    }
    lines
}

pub fn finding(finding: &Finding, style: Style) -> Vec<String> {
    let place = printable(&comma_at(finding.location.as_ref()));
    let variables = finding.variables.iter().map(|it| {
        let note = it.note.as_ref().map(|note| format!("    {note}")).unwrap_or_default();
        format!("  {} = {}{note}", it.name, it.value)
    });
    let evidence = finding.evidence.iter().map(|text| format!("  - {text}"));
    let advice = finding.advice.iter().map(|text| format!("  help: {text}"));
    let rest = variables.chain(evidence).chain(advice).map(|line| printable(&line));
    [style.alarm(&finding.summary) + &place].into_iter().chain(rest).collect()
}
