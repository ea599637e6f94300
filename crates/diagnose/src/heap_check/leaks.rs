//! Blocks to which nothing pointed at the exit.

use super::at_place;
use crate::finding::{relate, subject};
use rankscope_model::heap_check::Leak;
use rankscope_model::units::{Bytes, counted};
use rankscope_model::{Confidence, Finding, Kind, Observation, frame};

const MOST_LEAKS: usize = 20;

fn leaked(leak: &Leak, seen: &Observation) -> Finding {
    let mut finding = at_place(Kind::Leak, &leak.allocated);
    let name = leak.allocated.assignee().map(|name| format!(" of `{name}`")).unwrap_or_default();
    let (who, count) = (subject(&leak.ranks, seen), leak.ranks.len().max(1));
    finding.ranks = leak.ranks.clone();
    let (size, all) =
        (leak.bytes.saturating_add(leak.indirect_bytes), leak.blocks.saturating_add(leak.indirect_blocks));
    finding.summary = format!("{who} leaked {} in {}{name}", Bytes(size), counted(all, "block"));
    let each = (count > 1).then(|| format!(": on average {} on each rank", Bytes(size / count)));
    finding.evidence.push(format!(
        "this line allocated that, and at the exit no variable led to it any more{}",
        each.unwrap_or_default()
    ));
    if leak.indirect_blocks > 0 {
        finding.evidence.push(format!("{} of the blocks hung on other lost ones", leak.indirect_blocks));
    }
    let innermost =
        frame::user_frame(&leak.allocated.frames).map(|index| leak.allocated.frames[index].function());
    if innermost == Some("main") && leak.blocks == count {
        finding.evidence.push("main allocates it only once, so it does not pile up".to_owned());
    }
    if leak.is_doubtful {
        finding.confidence = Confidence::Likely;
        finding
            .evidence
            .push("a thread was still running, and may have had a pointer in a register".to_owned());
    }
    finding
        .advice
        .push("free it before the last pointer to it is overwritten or goes out of scope".to_owned());
    finding
}

pub fn leaks(seen: &Observation) -> Vec<Finding> {
    let (direct, indirect): (Vec<&Leak>, Vec<&Leak>) =
        seen.heap_check.leaks.iter().partition(|it| it.blocks > 0);
    let mut findings: Vec<Finding> = direct.iter().take(MOST_LEAKS).map(|leak| leaked(leak, seen)).collect();
    let whose = if direct.len() > 1 { "blocks of this or another leak" } else { "these blocks" };
    if let Some(first) = findings.first_mut() {
        for (leak, location) in indirect.iter().filter_map(|it| Some((it, it.allocated.location()?))).take(4)
        {
            let (size, count) = (Bytes(leak.indirect_bytes), counted(leak.indirect_blocks, "block"));
            first
                .evidence
                .push(format!("{size} in {count} from {location} hung on {whose}, and are lost too"));
            relate(first, "lost with it", Some(location.clone()));
        }
    }
    if let Some(last) = findings.last_mut().filter(|_| direct.len() > MOST_LEAKS) {
        last.evidence.push(format!("{} more lines have leaked less", direct.len() - MOST_LEAKS));
    }
    findings
}
