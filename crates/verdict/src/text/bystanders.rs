//! Where the ranks were that have no finding of their own.

use super::{Detail, Style, printable, waits};
use rankscope_model::stacks::Stack;
use rankscope_model::{Finding, Kind, RankSet, Report};
use rankscope_text::stacks;

/// A sentence for each place if they are few, and else a tree.
pub fn bystanders(report: &Report, detail: Detail, style: Style) -> Vec<String> {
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
