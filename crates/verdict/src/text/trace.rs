//! What tracepoints and snapshots have logged, as text.

use rankscope_model::trace::{Point, Snapshot, Trace, Visit};
use rankscope_model::units::{Millis, counted};
use rankscope_model::{Owner, RankSet};

use super::{Detail, Style, add, printable, stacks};

/// In brief, so many of a point's first and last lines are shown.
const ENDS: (usize, usize) = (30, 10);

fn title(point: &Point) -> String {
    let ranks: RankSet = point.counts.iter().filter(|it| it.visits > 0).map(|it| &it.ranks).collect();
    let what = match &point.problem {
        _ if point.hits > 0 => format!("{} by {}", counted(point.hits, "visit"), ranks.phrase()),
        _ if !point.counts.is_empty() => "no visit was logged".to_owned(),
        Some(problem) => format!("never set: {problem}"),
        None => "never set: no program of the job has this location".to_owned(),
    };
    let dropped = (point.dropped > 0)
        .then(|| format!("; each rank's first and last are kept, and {} are not", point.dropped));
    format!("`{}`: {what}{}", point.spec, dropped.unwrap_or_default())
}

fn visit(point: &Point, visit: &Visit, earlier: Option<&Visit>, width: usize, style: Style) -> Vec<String> {
    let is_new = visit.remark.is_none() && earlier.is_none_or(|it| it.hit != visit.hit);
    let label = if is_new { format!("visit {}", visit.hit) } else { String::new() };
    let values = point.expressions.iter().zip(&visit.values).map(|(name, value)| format!("{name} = {value}"));
    let remark = visit.remark.iter().map(|why| format!("({why})"));
    let thread = visit.gpu.map(|it| format!("GPU block {} thread {}: ", it.block, it.thread));
    let said = thread.unwrap_or_default() + &printable(&values.chain(remark).collect::<Vec<_>>().join(", "));
    let place = earlier.is_none_or(|it| it.location.to_string() != visit.location.to_string());
    let place = place.then(|| style.strong(&visit.location.to_string()));
    let line = format!("{label:width$}  {} {said}", style.ranks(&format!("[{}]", visit.ranks)));
    let callers = visit.frames.iter().skip(1).filter(|it| it.owner != Owner::Runtime);
    let callers = callers
        .map(|it| format!("{:width$}    {} {}", "", style.faint("called from"), stacks::frame(it, style)));
    place.into_iter().chain([line]).chain(callers).collect()
}

pub fn points(trace: &Trace, detail: Detail, style: Style) -> String {
    let mut text = String::new();
    for (index, point) in trace.points.iter().enumerate() {
        text += &format!("\n{} {}\n", style.strong("rankscope:"), printable(&title(point)));
        let mut visits: Vec<&Visit> = trace.visits.iter().filter(|it| it.point == index).collect();
        visits.sort_by_key(|it| (it.hit, it.ranks.first()));
        let width = visits.last().map_or(0, |it| format!("visit {}", it.hit).len());
        let (first, last) = if point.with_stack { (ENDS.0 / 3, ENDS.1 / 3) } else { ENDS };
        let left_out = visits.len().saturating_sub(detail.limit(first + last));
        let parts =
            if left_out == 0 { [&visits[..], &[]] } else { [&visits[..first], &visits[first + left_out..]] };
        let [mut lines, rest] = parts.map(|part| {
            let earlier = [None].into_iter().chain(part.iter().copied().map(Some));
            part.iter()
                .zip(earlier)
                .flat_map(|(it, earlier)| visit(point, it, earlier, width, style))
                .collect::<Vec<_>>()
        });
        lines.extend(
            (left_out > 0).then(|| style.faint(&format!("... {left_out} more are in the report ..."))),
        );
        lines.extend(rest);
        add(&mut text, lines);
    }
    text
}

pub fn snapshot(snapshot: &Snapshot, detail: Detail, style: Style) -> String {
    let mut text = format!("\n{} the stacks after {}\n", style.strong("rankscope:"), Millis(snapshot.ms));
    let (workers, mains): (Vec<_>, Vec<_>) = snapshot.stacks.iter().cloned().partition(|it| it.worker);
    let mut lines = stacks::tree(&mains, style);
    if !workers.is_empty() {
        lines.push("their other threads:".to_owned());
        lines.extend(stacks::tree(&workers, style));
    }
    if lines.len() > detail.limit(40) {
        lines.splice(40.., ["...".to_owned()]);
    }
    lines.extend(
        snapshot
            .missing
            .iter()
            .map(|it| format!("{}: {}", style.ranks(&it.ranks.phrase()), printable(&it.reason))),
    );
    add(&mut text, lines);
    text
}

pub fn render(trace: &Trace, style: Style) -> String {
    let snapshots = trace.snapshots.iter().map(|it| snapshot(it, Detail::Full, style));
    [points(trace, Detail::Full, style)].into_iter().chain(snapshots).collect()
}
