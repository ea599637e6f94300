//! Signal 9: out of memory, or not?

use rankscope_model::end::{End, Ending, Sender};
use rankscope_model::memory::{Growth, Holder, Limit, LimitSource, NodeMemory, RankMemory, Sample};
use rankscope_model::units::{Bytes, Millis};
use rankscope_model::{Confidence, Finding, Kind, Observation, RankSet, frame};

use crate::finding::{at_end, relate, sent_by, subject, user_location};

/// The share of a limit, in percent, from which a kill is put down to it. Samples are a moment old,
/// and schedulers count shared pages that we leave out.
const NEAR: u64 = 85;

/// The ranks that stand out by their size, or else none.
fn hogs(node: &NodeMemory) -> Vec<&RankMemory> {
    let mut sizes: Vec<u64> = node.ranks.iter().map(|rank| rank.last().bytes).collect();
    sizes.sort();
    let (usual, largest) = (sizes.get(sizes.len().saturating_sub(1) / 2).copied(), sizes.last().copied());
    let stands_out =
        |rank: &&RankMemory| rank.last().bytes > (2 * usual.unwrap_or(0)).max(largest.unwrap_or(0) / 2);
    node.ranks.iter().filter(stands_out).collect()
}

pub fn median_of(ranks: &[&RankMemory]) -> Option<Growth> {
    let mut by_size = ranks.to_vec();
    by_size.sort_by_key(|rank| (rank.last().bytes, rank.rank));
    let samples = by_size.get(by_size.len() / 2)?.history.clone();
    Some(Growth { ranks: ranks.iter().map(|rank| rank.rank).collect(), samples })
}

/// The memory over time of the ranks that stand out, and of the others.
pub fn growth(node: &NodeMemory) -> Vec<Growth> {
    let hogs = hogs(node);
    let others: Vec<&RankMemory> =
        node.ranks.iter().filter(|rank| !hogs.iter().any(|hog| hog.rank == rank.rank)).collect();
    [median_of(&hogs), median_of(&others)]
        .into_iter()
        .flatten()
        .filter(|line| !line.samples.is_empty())
        .collect()
}

/// What the node's ranks may have gained since their last sample: twice what they did just before it.
fn unseen_growth(node: &NodeMemory) -> u64 {
    let gain = |history: &[Sample]| {
        history.windows(2).rev().take(2).map(|it| it[1].bytes.saturating_sub(it[0].bytes)).max()
    };
    2 * node.ranks.iter().filter_map(|rank| gain(&rank.history)).sum::<u64>()
}

fn percent(limit: &Limit, extra: u64) -> u64 {
    (u128::from(limit.used.saturating_add(extra)) * 100 / u128::from(limit.bytes.max(1))) as u64
}

fn describe(limit: &Limit) -> String {
    let source = match &limit.source {
        LimitSource::Cgroup(file) => file,
        LimitSource::Scheduler(variable) => variable,
        LimitSource::Node => "the node's memory",
    };
    format!(
        "{} were in use at the last sample; the limit is {} ({source})",
        Bytes(limit.used),
        Bytes(limit.bytes)
    )
}

/// One entry for each line of the user's, the largest first.
fn by_line(holders: &[Holder]) -> Vec<Holder> {
    fn place(holder: &Holder) -> impl PartialEq {
        frame::line_key(frame::responsible(&holder.frames))
    }
    let mut lines: Vec<Holder> = Vec::new();
    for holder in holders {
        match lines.iter_mut().find(|known| place(known) == place(holder)) {
            Some(known) => known.bytes = known.bytes.saturating_add(holder.bytes),
            None => lines.push(holder.clone()),
        }
    }
    lines.sort_by_key(|holder| std::cmp::Reverse(holder.bytes));
    lines
}

fn name_holders(finding: &mut Finding, rank: &RankMemory) {
    let resident = rank.last().bytes;
    let lines = by_line(&rank.holders);
    let is_notable = |holder: &&Holder| holder.bytes >= resident / 10 && holder.bytes >= lines[0].bytes / 10;
    for (place, holder) in lines.iter().filter(is_notable).take(4).enumerate() {
        let location = user_location(&holder.frames);
        let by = frame::responsible(&holder.frames)
            .map_or("inside a runtime".to_owned(), |location| format!("at {location}"));
        finding.evidence.push(format!("about {} were allocated {by} and not freed", Bytes(holder.bytes)));
        if place == 0 {
            (finding.location, finding.frames, finding.source) =
                (location, holder.frames.clone(), holder.source.clone());
        } else {
            relate(finding, "allocated", frame::responsible(&holder.frames).cloned());
        }
    }
    if lines.iter().map(|holder| holder.bytes).sum::<u64>() < resident / 2 {
        let rest = "most of it was not seen to come from malloc, new or allocate: static arrays, stacks and mmap do not";
        finding.evidence.push(rest.to_owned());
    }
}

fn out_of_memory(end: &End, node: &NodeMemory, seen: &Observation, is_proven: bool) -> Finding {
    let hogs = hogs(node);
    let ranks: RankSet =
        if hogs.is_empty() { end.ranks.clone() } else { hogs.iter().map(|hog| hog.rank).collect() };
    let likely = if is_proven { "" } else { "most likely " };
    let mut finding = Finding {
        kind: Kind::OutOfMemory,
        summary: format!("{} {likely}ran out of memory", subject(&ranks, seen)),
        confidence: if is_proven { Confidence::Proven } else { Confidence::Likely },
        memory: growth(node),
        ranks,
        ..Finding::default()
    };
    match finding.ranks == end.ranks {
        true => finding.summary += &format!(" and {} killed (signal 9)", end.ranks.agree("was", "were")),
        false => {
            finding.summary += &format!(
                ", for which {} {} killed (signal 9)",
                end.ranks.phrase(),
                end.ranks.agree("was", "were")
            )
        }
    }
    let blamed = node
        .ranks
        .iter()
        .filter(|rank| finding.ranks.contains(rank.rank))
        .max_by_key(|rank| rank.last().bytes);
    if let Some((rank, first)) = blamed.and_then(|rank| Some((rank, rank.history.first()?))) {
        let (last, time) = (Bytes(rank.last().bytes), Millis(rank.last().ms.saturating_sub(first.ms)));
        finding.evidence.push(format!(
            "rank {} went from {} to {last} in {time}",
            rank.rank,
            Bytes(first.bytes)
        ));
        name_holders(&mut finding, rank);
    }
    finding.advice.push(match hogs.is_empty() && node.ranks.len() > 1 {
        true => "the ranks are of a size: ask for more memory, or put fewer ranks on each node".to_owned(),
        false => {
            "free what is no longer needed, or spread it over the ranks; if it is needed, ask for more memory"
                .to_owned()
        }
    });
    finding
}

pub fn explain_kill(end: &End, seen: &Observation) -> Finding {
    let is_home = |node: &&NodeMemory| node.ranks.iter().any(|rank| end.ranks.contains(rank.rank));
    let nothing = NodeMemory::default();
    let node = seen.memory.iter().find(is_home).unwrap_or(&nothing);
    let extra = unseen_growth(node);
    let tightest = node.limits.iter().max_by_key(|limit| percent(limit, extra));
    let is_near = tightest.is_some_and(|limit| percent(limit, extra) >= NEAR);
    let by = if let Ending::Signalled { sender, .. } = &end.ending { sent_by(sender) } else { String::new() };
    // A kill that a process of the job announced is not the kernel's, whatever the kernel did to others.
    let has_killed = |count: Option<u64>| by.is_empty() && count.is_some_and(|count| count > 0);
    let (in_cgroup, on_node) = (has_killed(node.cgroup_oom_kills), has_killed(node.node_oom_kills));
    if in_cgroup || on_node || is_near {
        let mut finding = out_of_memory(end, node, seen, in_cgroup);
        finding.evidence.extend(tightest.map(describe));
        finding.evidence.push(match () {
            () if in_cgroup => "proven: the kernel counts a kill for memory in the job's cgroup".to_owned(),
            () if on_node => "likely, not proven: the kernel counts a kill for memory on this node, but not whose".to_owned(),
            () if matches!(end.ending, Ending::Signalled { sender: Sender::Itself, .. }) => {
                "likely, not proven: it sent itself the signal, perhaps for the limit".to_owned()
            }
            () if !by.is_empty() => format!("likely, not proven: it was killed{by}, perhaps for the limit"),
            () => "likely, not proven: the kernel counts no kill of its own, as when a scheduler enforces the limit".to_owned(),
        });
        return finding;
    }
    let was = end.ranks.agree("was", "were");
    let mut finding = at_end(Kind::Killed, end, seen, &format!("{was} killed with SIGKILL (signal 9){by}"));
    if end.ending == Ending::Vanished {
        finding.summary =
            format!("{} vanished, most likely by SIGKILL (signal 9)", subject(&end.ranks, seen));
        finding.confidence = Confidence::Likely;
        finding.evidence.push(
            "it left by no exit and no signal that can be caught, and this kernel tells no more".to_owned(),
        );
    }
    finding
        .evidence
        .extend(tightest.map(|limit| format!("nothing points to a lack of memory: {}", describe(limit))));
    if node.node_oom_kills == Some(0) {
        finding.evidence.push("the kernel has killed nothing for memory on this node".to_owned());
    }
    if by.is_empty() {
        finding.advice.push(
            "the sender is probably outside the job: ask the scheduler's log or the administrators"
                .to_owned(),
        );
    }
    finding
}
