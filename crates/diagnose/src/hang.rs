//! Deadlocks, and jobs that make no progress.

use rankscope_model::activity::{Activity, Needs};
use rankscope_model::end::{End, Ending};
use rankscope_model::units::Millis;
use rankscope_model::waits::{Call, Clue, Difference, Shape, Standstill, ThreadWait, Waiters, at};
use rankscope_model::{Confidence, Finding, Kind, Location, Observation, Rank, RankSet, frame};

use crate::finding::{at_end, relate, subject, user_location};
use crate::{activity, values, waits};

const LONGEST_CYCLE_SHOWN: usize = 12;

/// "rank 3", "thread 812 of rank 3", "the main thread".
fn who(ranks: &RankSet, activity: &Activity, seen: &Observation) -> String {
    match (activity.is_main, seen.size <= 1) {
        (true, true) => "the main thread".to_owned(),
        (false, true) => format!("thread {}", activity.tid),
        (true, false) => ranks.first().map(|rank| format!("rank {rank}")).unwrap_or_default(),
        (false, false) => {
            format!("thread {} of {}", activity.tid, RankSet::from_iter(ranks.first()).phrase())
        }
    }
}

/// A subject in the singular: "rank 3 of 8", "every rank" or "each of ranks 0-2".
fn each(ranks: &RankSet, seen: &Observation) -> String {
    match ranks.len() {
        1 => subject(ranks, seen),
        count if count == seen.size.into() => "every rank".to_owned(),
        _ => format!("each of {}", ranks.phrase()),
    }
}

/// A line for each thread, and one for all of a pool that do the same.
fn add_threads(finding: &mut Finding, threads: &[(RankSet, Activity)], seen: &Observation) {
    let essence = |(ranks, it): &(RankSet, Activity)| {
        (ranks.clone(), activity::predicate(it), at(&user_location(&it.frames)))
    };
    let essences: Vec<_> = threads.iter().map(essence).collect();
    for (index, thread) in
        threads.iter().enumerate().filter(|(index, _)| !essences[..*index].contains(&essences[*index]))
    {
        add_thread(
            finding,
            thread,
            essences[index + 1..].iter().filter(|it| **it == essences[index]).count(),
            seen,
        );
    }
}

fn add_thread(
    finding: &mut Finding,
    (ranks, activity): &(RankSet, Activity),
    twins: usize,
    seen: &Observation,
) {
    let location = user_location(&activity.frames);
    let likewise = ranks.first().map(|first| ranks.without(&first.into())).filter(|rest| !rest.is_empty());
    let likewise = likewise.map(|rest| format!("; likewise {}", rest.phrase())).unwrap_or_default();
    let likewise = match twins {
        0 => likewise,
        1 => format!("; so does another thread{likewise}"),
        _ => format!("; so do {twins} more threads{likewise}"),
    };
    let place =
        Some(at(&location)).filter(|it| !it.is_empty()).map(|it| format!(",{it}")).unwrap_or_default();
    finding.evidence.push(format!(
        "{} {}{place}{likewise}",
        who(ranks, activity, seen),
        activity::predicate(activity)
    ));
    if location != finding.location {
        relate(finding, "waiting", location);
    }
}

fn thread_waits(standstill: &Standstill) -> Vec<ThreadWait> {
    let describe = |(ranks, it): &(RankSet, Activity)| ThreadWait {
        ranks: ranks.clone(),
        thread: it.tid,
        main: it.is_main,
        predicate: activity::predicate(it),
        waits_for: if let Needs::Thread(other) = it.needs { Some(other) } else { None },
        location: user_location(&it.frames),
    };
    standstill.activities.iter().map(describe).collect()
}

fn blamed_waiters<'a>(standstill: &Standstill, seen: &'a Observation) -> Option<&'a Waiters> {
    let first = standstill.blamed.first()?;
    let is_it = |it: &&Waiters| it.ranks.contains(first);
    seen.waits.waiters.iter().filter(is_it).max_by_key(|it| (!it.waits_for.is_empty(), !it.worker))
}

/// A finding at the line where the first blamed rank waits in MPI.
fn at_scene(kind: Kind, standstill: &Standstill, seen: &Observation) -> Finding {
    let mut end = End { ranks: standstill.blamed.clone(), ..standstill.scene.clone().unwrap_or_default() };
    let call = blamed_waiters(standstill, seen).and_then(|it| it.call.location.clone());
    let line = |it: &Location| (it.file.clone(), it.line);
    // The record is exact, whereas a stack may be guessed, and a thread that polls moves about its loop.
    if let Some(call) = call {
        if user_location(&end.frames).is_none_or(|it| line(&it) != line(&call)) {
            return Finding { kind, ranks: end.ranks, location: Some(call), ..Finding::default() };
        }
        end.frames.iter_mut().for_each(|frame| frame.guessed = false);
    }
    let mut finding = at_end(kind, &end, seen, "");
    values::explain(&mut finding, &end, &seen.comparisons);
    finding
}

/// Whether its sender waits for this send, and so may have another with the right tag yet to come.
fn is_blocked_in(send: &Call, seen: &Observation) -> bool {
    seen.waits.waiters.iter().any(|it| {
        it.requests.contains(send) || (it.call.function == send.function && it.call.peer == send.peer)
    })
}

fn deadlock_in_mpi(standstill: &Standstill, core: &RankSet, seen: &Observation) -> String {
    let (ranks, who) = (&standstill.blamed, subject(&standstill.blamed, seen));
    let from_clue = seen.waits.clues.iter().find_map(|clue| match clue {
        Clue::Disagreement { sides } => {
            let ((odd, own), (_, theirs)) = (sides.first()?, sides.last()?);
            let (who, calls) = (subject(odd, seen), odd.agree("calls", "call"));
            let others = if sides.len() == 2 && sides[1].0.len() > 1 {
                "the others call".to_owned()
            } else {
                format!("{} {}", sides.last()?.0.phrase(), sides.last()?.0.agree("calls", "call"))
            };
            Some(match own.function == theirs.function {
                true if own.peer != theirs.peer => format!(
                    "{who} {calls} {} {} where {others} it {}",
                    own.function,
                    own.peer.as_ref()?,
                    theirs.peer.as_ref()?
                ),
                true => format!(
                    "{who} {calls} {} for {} where {others} it for {}",
                    own.function,
                    own.amount()?,
                    theirs.amount()?
                ),
                false => format!("{who} {calls} {} where {others} {}", own.function, theirs.function),
            })
        }
        Clue::NearMiss { receiver, receive, send, differs, .. } if ranks.contains(*receiver) => {
            let (who, wanted) = (subject(&(*receiver).into(), seen), waits::wanted(receive));
            match differs {
                Difference::Tag if is_blocked_in(send, seen) => Some(format!(
                    "{who} waits for {wanted}, while that rank is blocked sending tag {}",
                    send.tag?
                )),
                Difference::Tag => Some(format!("{who} waits for {wanted}, but tag {} was sent", send.tag?)),
                Difference::Communicator => {
                    Some(format!("{who} waits for {wanted}, but that was sent on another communicator"))
                }
                _ => None,
            }
        }
        _ => None,
    });
    let Some(waiters) = blamed_waiters(standstill, seen).filter(|_| from_clue.is_none()) else {
        return from_clue.unwrap_or(format!("{who} cannot go on"));
    };
    // Blamed ranks may wait at several places, and the sentence is about the first.
    let are_deserted = seen.waits.clues.iter().any(|it| matches!(it, Clue::Departed(_)))
        && !waiters.waits_for.intersects(ranks);
    let is_everyone = ranks == core && ranks.len() > 1 && !are_deserted;
    let ranks = &if is_everyone { ranks.clone() } else { ranks.without(&ranks.without(&waiters.ranks)) };
    let who = subject(ranks, seen);
    let (function, wait) = (&waiters.call.function, ranks.agree("waits", "wait"));
    let other = seen
        .waits
        .waiters
        .iter()
        .filter(|it| it.ranks.intersects(&waiters.waits_for) && !it.ranks.intersects(ranks))
        .max_by_key(|it| it.ranks.len());
    match other {
        _ if is_everyone => {
            let is_alike = seen
                .waits
                .waiters
                .iter()
                .filter(|it| it.ranks.intersects(ranks))
                .all(|it| it.call.function == *function);
            format!(
                "{who} wait for each other{}",
                if is_alike { format!(", in {function}") } else { String::new() }
            )
        }
        Some(other) if function == "MPI_Finalize" => format!(
            "{who} {} gone on to MPI_Finalize, while {} {} for {} in {}",
            ranks.agree("has", "have"),
            other.ranks.phrase(),
            other.ranks.agree("waits", "wait"),
            ranks.agree("it", "them"),
            other.call.function
        ),
        Some(other) => {
            let theirs = waiters.waits_for.without(&waiters.waits_for.without(&other.ranks));
            let whom = if theirs == waiters.waits_for {
                "which".to_owned()
            } else {
                format!("and {}", theirs.phrase())
            };
            format!(
                "{who} {wait} in {function} for {}, {whom} {} in {}",
                waits::awaited(waiters),
                theirs.agree("is", "are"),
                other.call.function
            ) + if other.call.function == *function && other.call.number.is_some() {
                " on another communicator"
            } else {
                ""
            }
        }
        None => format!("{who} {wait} in {function} for {}", waits::awaited(waiters)),
    }
}

fn cycle_in_words(cycle: &[Rank]) -> String {
    let mut ranks: Vec<String> = cycle.iter().take(LONGEST_CYCLE_SHOWN).map(Rank::to_string).collect();
    ranks.extend((cycle.len() > LONGEST_CYCLE_SHOWN).then(|| format!("... ({} ranks)", cycle.len())));
    format!("the cycle, in which each rank waits for the next: {} -> {}", ranks.join(" -> "), cycle[0])
}

fn advise_on_deadlock(
    finding: &mut Finding,
    standstill: &Standstill,
    is_up_to_library: bool,
    seen: &Observation,
) {
    let function = blamed_waiters(standstill, seen)
        .map_or("", |it| it.requests.first().unwrap_or(&it.call).function.as_str());
    let has = |wanted: fn(&Clue) -> bool| seen.waits.clues.iter().any(wanted);
    let has_collective = seen
        .waits
        .waiters
        .iter()
        .any(|it| it.call.number.is_some() && it.waits_for.intersects(&standstill.blamed));
    finding.advice.extend(
        match function {
            _ if seen.waits.clues.iter().any(|it| matches!(it, Clue::NearMiss { send, differs: Difference::Tag, .. } if is_blocked_in(send, seen))) => {
                Some("if the tags are right, the order is wrong: a send that is not buffered lets no later one pass, so receive in the order of sending, or use MPI_Isend")
            }
            _ if has(|it| matches!(it, Clue::NearMiss { differs: Difference::Tag | Difference::Communicator, .. })) => None,
            _ if has(|it| matches!(it, Clue::Error { .. })) => Some("after an error on some ranks, all must take the same path: agree on it with a reduction, or call MPI_Abort"),
            _ if has(|it| matches!(it, Clue::Disagreement { .. })) || (has_collective && function == "MPI_Finalize") => {
                Some("all members of a communicator must call the same collectives in the same order")
            }
            "MPI_Send" | "MPI_Isend" if is_up_to_library => {
                Some("a send this large returns only once it is being received, though a smaller one is buffered: use MPI_Sendrecv, or post the receives first with MPI_Irecv")
            }
            "MPI_Recv" | "MPI_Ssend" if standstill.blamed.len() > 1 => Some("use MPI_Sendrecv, or post the receives with MPI_Irecv and wait for them after the sends"),
            _ => None,
        }
        .map(str::to_owned),
    );
}

fn deadlock(standstill: &Standstill, seen: &Observation) -> Option<Finding> {
    let Shape::Deadlock { core, cycle, is_proven, is_up_to_library } = &standstill.shape else { return None };
    let mut finding = at_scene(Kind::Deadlock, standstill, seen);
    let what = match standstill.activities.first().filter(|_| standstill.scene.is_none()) {
        Some((_, first)) => {
            activity::explain(&mut finding, first);
            let who = subject(&standstill.blamed, seen);
            match standstill.activities.len() {
                1 if first.is_main && standstill.blamed.len() == 1 => {
                    format!("{who} {}", activity::predicate(first))
                }
                1 => format!("a thread of {} {}", each(&standstill.blamed, seen), activity::predicate(first)),
                _ => format!("threads of {who} wait for each other"),
            }
        }
        None => deadlock_in_mpi(standstill, core, seen),
    };
    finding.summary = format!("{}deadlock: {what}", if *is_proven { "" } else { "probable " });
    if !is_proven {
        finding.confidence = Confidence::Likely;
    }
    waits::add_clues(&mut finding, &seen.waits);
    if standstill.activities.len() > 1 || standstill.scene.is_some() {
        add_threads(&mut finding, &standstill.activities, seen);
    }
    finding.cycle.clone_from(cycle);
    finding.threads = thread_waits(standstill);
    finding.evidence.extend((cycle.len() > 2).then(|| cycle_in_words(cycle)));
    waits::add_waiters(&mut finding, &seen.waits);
    advise_on_deadlock(&mut finding, standstill, *is_up_to_library, seen);
    Some(finding)
}

fn straggler(standstill: &Standstill, seen: &Observation) -> Finding {
    let ranks = &standstill.blamed;
    let mut finding = Finding { kind: Kind::Hang, ranks: ranks.clone(), ..Finding::default() };
    let (who, waiting): (_, RankSet) =
        (subject(ranks, seen), seen.waits.waiters.iter().map(|it| &it.ranks).collect());
    let what = match standstill.activities.first() {
        Some((_, first)) => {
            activity::explain(&mut finding, first);
            let who = match first.is_main {
                true => each(ranks, seen),
                false => format!("a thread of {}", each(ranks, seen)),
            };
            format!("{who} {}", activity::predicate(first))
        }
        None => format!("{who} {} not in MPI", ranks.agree("is", "are")),
    };
    let waiting = waiting.without(ranks);
    let is_awaited = seen.waits.awaited.intersects(ranks) && !waiting.is_empty();
    let others = if waiting.len() > 1 && waiting.len() + ranks.len() == seen.size.into() {
        "all others".to_owned()
    } else {
        waiting.phrase()
    };
    let tail = if is_awaited {
        format!(", and {others} {} for {}", waiting.agree("waits", "wait"), ranks.agree("it", "them"))
    } else {
        String::new()
    };
    finding.summary = format!("hang: {what}{tail}");
    finding.threads = thread_waits(standstill);
    add_threads(&mut finding, standstill.activities.get(1..).unwrap_or_default(), seen);
    waits::add_clues(&mut finding, &seen.waits);
    waits::add_waiters(&mut finding, &seen.waits);
    finding
}

fn inside_library(standstill: &Standstill, is_understood: bool, seen: &Observation) -> Finding {
    let mut finding = at_scene(Kind::Hang, standstill, seen);
    let function = blamed_waiters(standstill, seen).map(|it| it.call.function.as_str());
    let in_stack = frame::mpi_call(&finding.frames).map(|index| finding.frames[index].function());
    let (who, are) = (subject(&standstill.blamed, seen), standstill.blamed.agree("is", "are"));
    finding.summary = format!("hang: {who} {are} inside {}", function.or(in_stack).unwrap_or("MPI"));
    finding.confidence = Confidence::Likely;
    waits::add_clues(&mut finding, &seen.waits);
    waits::add_waiters(&mut finding, &seen.waits);
    let elsewhere = RankSet::below(seen.size).without(&seen.watched);
    if !elsewhere.is_empty() && !seen.watched.is_empty() {
        finding.evidence.push(format!(
            "the cause may be with {}, which {} not watched",
            elsewhere.phrase(),
            elsewhere.agree("is", "are")
        ));
    } else if seen.waits.waiters.is_empty() && !standstill.is_starting {
        finding
            .evidence
            .push("this MPI's calls are not recorded, so it is unknown who waits for whom".to_owned());
    } else if is_understood && seen.waits.clues.is_empty() {
        finding.summary += ": suspect the MPI library or the network";
        finding.evidence.push(
            "every rank that this call needs has done its part, so the line is probably not at fault"
                .to_owned(),
        );
        finding.advice.push("try another transport or another MPI, and tell the site's staff; if the call moves very much data, it may just need a longer --hang-after".to_owned());
    } else if seen.waits.clues.is_empty() && !standstill.is_starting {
        finding.evidence.push("it is unknown what the call waits for".to_owned());
    }
    finding
}

fn quiet(standstill: &Standstill) -> Option<String> {
    let during = if standstill.is_starting { ", while the job was still starting" } else { "" };
    Some(format!(
        "for {}, no MPI operation or kernel completed and no byte was read or written{during}",
        Millis(standstill.quiet_ms?)
    ))
}

pub fn explain(standstill: &Standstill, seen: &Observation) -> Finding {
    let mut finding = deadlock(standstill, seen).unwrap_or_else(|| match standstill.shape {
        Shape::InsideLibrary { is_understood } => inside_library(standstill, is_understood, seen),
        _ => straggler(standstill, seen),
    });
    finding.evidence.extend(quiet(standstill));
    finding
}

/// The job stood still because of an earlier end, which stays the cause.
pub fn add_aftermath(finding: &mut Finding, end: &End, standstill: &Standstill, seen: &Observation) {
    let handler = standstill.activities.iter().find(|(ranks, _)| ranks.intersects(&end.ranks));
    if let Some((_, activity)) =
        handler.filter(|_| matches!(end.ending, Ending::Fault(_)) && end.after_handler.is_none())
    {
        let location = user_location(&activity.frames);
        finding.evidence.push(format!(
            "the program's signal handler took the fault and never returned, so the crash looked like a hang: it {}{}",
            activity::predicate(activity), Some(at(&location)).filter(|it| !it.is_empty()).map(|it| format!(",{it}")).unwrap_or_default()
        ));
        relate(finding, "stuck in the handler", location);
        finding.advice.push("a handler may call only async-signal-safe functions: no locks, no allocation, no stdio and no MPI".to_owned());
    }
    let is_finalizing = |it: &Waiters| it.ranks.intersects(&end.ranks) && it.call.function == "MPI_Finalize";
    if seen.waits.waiters.iter().any(is_finalizing) {
        finding.evidence.push(
            "it then went into MPI_Finalize while the others still waited for it, so the job would have hung"
                .to_owned(),
        );
        if end.ending == Ending::Uncaught {
            finding.advice.push(
                "start the script with `python -m mpi4py`, which aborts the job on an uncaught exception"
                    .to_owned(),
            );
        }
    }
    finding.evidence.extend(quiet(standstill));
}
