//! Waits, and the clues to their cause, in words.

use rankscope_model::units::ordinal;
use rankscope_model::waits::{Call, Clue, Difference, Waiters, Waits};
use rankscope_model::{Finding, Location, RankSet};

use crate::finding::relate;
use crate::mpi::error_name;

const MOST_GROUPS: usize = 6;
const MOST_NEAR_MISSES: usize = 2;

/// "rank 3", "any of ranks 0-2", "each other" or "itself".
pub fn awaited(waiters: &Waiters) -> String {
    match &waiters.waits_for {
        others if *others == waiters.ranks => others.agree("itself", "each other").to_owned(),
        others if waiters.for_any && others.len() > 1 => format!("any of {}", others.phrase()),
        others => others.phrase(),
    }
}

/// "ranks 0-2 wait for rank 3 in MPI_Allreduce (1 MPI_INT) at solver.c:26"
pub fn sentence(waiters: &Waiters) -> String {
    let Waiters { ranks, call, .. } = waiters;
    let who = if waiters.worker {
        format!("{} of {}", ranks.agree("a thread", "threads"), ranks.phrase())
    } else {
        ranks.phrase()
    };
    let first = ranks.first().map(|rank| format!("rank {rank}")).unwrap_or_default();
    let (shown, example) = match waiters.varied && call.peer.is_some() {
        true => (call.function.clone(), format!("; {first} is in {call}")),
        false => (call.to_string(), String::new()),
    };
    let place = call.at();
    let mut text = match (waiters.waits_for.is_empty(), waiters.polling) {
        (true, false) => format!("{who} {} in {shown}{place}", ranks.agree("is", "are")),
        (true, true) => format!("{who} {} calling {shown}{place}", ranks.agree("keeps", "keep")),
        (false, false) => {
            format!("{who} {} for {} in {shown}{place}", ranks.agree("waits", "wait"), awaited(waiters))
        }
        (false, true) => format!(
            "{who} {} for {}, polling with {shown}{place}",
            ranks.agree("waits", "wait"),
            awaited(waiters)
        ),
    } + &example;
    if let Some(request) = waiters.requests.first() {
        let whose = if ranks.len() > 1 { format!("{first}'s ") } else { String::new() };
        let more = if waiters.requests.len() > 1 { ", among others" } else { "" };
        text += &format!("; {whose}{request}{} is incomplete{more}", request.at());
    }
    text
}

fn relate_once(finding: &mut Finding, role: &str, location: &Option<Location>) {
    let known = finding.related.iter().map(|it| &it.location).chain(&finding.location);
    if location.as_ref().is_some_and(|new| known.clone().all(|it| !it.is_same_line(new))) {
        relate(finding, role, location.clone());
    }
}

/// "tag 71 from rank 1"
pub fn wanted(receive: &Call) -> String {
    let tag = receive.tag.filter(|&tag| tag >= 0).map_or("a message".to_owned(), |tag| format!("tag {tag}"));
    format!("{tag} {}", receive.peer.as_deref().unwrap_or("from another rank"))
}

fn communicator(call: &Call) -> &str {
    call.on.as_deref().unwrap_or("MPI_COMM_WORLD")
}

fn add_clue(finding: &mut Finding, clue: &Clue) {
    match clue {
        Clue::NearMiss { receiver, receive, sender, send, differs } => {
            let (tag, wanted) =
                (send.tag.map_or("another tag".to_owned(), |tag| format!("tag {tag}")), wanted(receive));
            let (wanted, found) = match differs {
                Difference::Tag => (wanted, format!("a message with {tag} from rank {sender} is unmatched")),
                Difference::Source => (wanted, format!("such a message from rank {sender} is unmatched")),
                Difference::Communicator => (
                    format!("{wanted} on {}", communicator(receive)),
                    format!("such a message is unmatched on {}", communicator(send)),
                ),
                Difference::Destination => (
                    wanted,
                    format!(
                        "such a message went {} instead, and is unmatched",
                        send.peer.as_deref().unwrap_or("elsewhere")
                    ),
                ),
            };
            let origin = send
                .location
                .as_ref()
                .map(|_| format!(" ({}{})", send.function, send.at()))
                .unwrap_or_default();
            finding.evidence.push(format!("rank {receiver} waits for {wanted}; {found}{origin}"));
            relate_once(finding, "receive", &receive.location);
            relate_once(finding, "unmatched send", &send.location);
        }
        Clue::Behind { receiver, ranks, sent, others_sent } => finding.evidence.push(format!(
            "of the messages that rank {receiver} has received there, {sent} came from {}{}, and {others_sent} from each of the others",
            ranks.agree("", "each of "), ranks.phrase()
        )),
        Clue::Disagreement { sides } => {
            let Some((_, first)) = sides.first() else { return };
            let side = |(ranks, call): &(RankSet, Call)| {
                format!("{}{} on {}", Call { on: None, ..call.clone() }, call.at(), ranks.phrase())
            };
            let sides_told: Vec<String> = sides.iter().map(side).collect();
            let nth = ordinal(first.number.unwrap_or(1));
            finding.evidence.push(format!(
                "the {nth} collective on {} is {}",
                communicator(first),
                sides_told.join(", but ")
            ));
            sides.iter().for_each(|(_, call)| relate_once(finding, "other collective", &call.location));
        }
        Clue::Error { ranks, call, library } => {
            let error = error_name(call.error.unwrap_or(0), *library);
            finding.evidence.push(format!(
                "before this, {call}{} returned an error on {}: {error}",
                call.at(),
                ranks.phrase()
            ));
            relate_once(finding, "returned an error", &call.location);
        }
        Clue::Departed(ranks) => finding.evidence.push(format!(
            "{} {} finished MPI_Finalize, and will take part in nothing more",
            ranks.phrase(),
            ranks.agree("has", "have")
        )),
    }
}

pub fn add_clues(finding: &mut Finding, waits: &Waits) {
    let (misses, others): (Vec<&Clue>, Vec<&Clue>) =
        waits.clues.iter().partition(|it| matches!(it, Clue::NearMiss { .. } | Clue::Behind { .. }));
    misses.into_iter().take(MOST_NEAR_MISSES).chain(others).for_each(|clue| add_clue(finding, clue));
}

/// A line for each group, those nearest to the blamed ranks first.
pub fn add_waiters(finding: &mut Finding, waits: &Waits) {
    let mut groups: Vec<&Waiters> = waits.waiters.iter().collect();
    groups.sort_by_key(|it| (!it.ranks.intersects(&finding.ranks), !it.waits_for.intersects(&finding.ranks)));
    for waiters in groups.iter().take(MOST_GROUPS) {
        finding.evidence.push(sentence(waiters));
        relate_once(finding, "waiting", &waiters.call.location);
        waiters
            .requests
            .iter()
            .take(1)
            .for_each(|it| relate_once(finding, "incomplete request", &it.location));
    }
    let rest: RankSet = groups.iter().skip(MOST_GROUPS).map(|it| &it.ranks).collect();
    if !rest.is_empty() {
        finding.evidence.push(format!(
            "{} {} in other MPI calls, which the full report lists",
            rest.phrase(),
            rest.agree("is", "are")
        ));
    }
}
