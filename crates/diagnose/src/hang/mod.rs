//! Deadlocks, and jobs that make no progress.

mod deadlock;

use rankscope_model::activity::{Activity, Needs};
use rankscope_model::end::{End, Ending};
use rankscope_model::frame::at;
use rankscope_model::units::Millis;
use rankscope_model::waits::{Shape, Standstill, ThreadWait, Waiters};
use rankscope_model::{Confidence, Finding, Kind, Location, Observation, RankSet, frame};

use self::deadlock::deadlock;
use crate::finding::{at_end, relate, subject, user_location};
use crate::{activity, values, waits};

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

/// ", at solver.c:26", or nothing.
fn after_comma(location: &Option<Location>) -> String {
    location.as_ref().map(|it| format!(", at {}", it.brief())).unwrap_or_default()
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
    let place = after_comma(&location);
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
    // The record is exact, whereas a stack may be guessed, and a thread that polls moves about its loop.
    if let Some(call) = call {
        if user_location(&end.frames).is_none_or(|it| (it.file, it.line) != (call.file.clone(), call.line)) {
            return Finding { kind, ranks: end.ranks, location: Some(call), ..Finding::default() };
        }
        end.frames.iter_mut().for_each(|frame| frame.guessed = false);
    }
    let mut finding = at_end(kind, &end, seen, "");
    values::explain(&mut finding, &end, &seen.comparisons);
    finding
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
            activity::predicate(activity), after_comma(&location)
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
