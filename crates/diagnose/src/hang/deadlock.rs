//! Ranks and threads that wait for each other.

use super::{add_threads, at_scene, blamed_waiters, each, thread_waits};
use crate::finding::subject;
use crate::{activity, waits};
use rankscope_model::waits::{Call, Clue, Difference, Shape, Standstill, Waiters};
use rankscope_model::{Confidence, Finding, Kind, Observation, Rank, RankSet};

const LONGEST_CYCLE_SHOWN: usize = 12;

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
    let ranks = &if is_everyone { ranks.clone() } else { ranks.among(&waiters.ranks) };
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
            let theirs = waiters.waits_for.among(&other.ranks);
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

fn is_awaiting_a_sender(standstill: &Standstill, seen: &Observation) -> bool {
    let is_sending = |it: &Waiters| {
        it.requests.iter().chain([&it.call]).any(|call| call.function.to_lowercase().contains("send"))
    };
    let Some(blamed) = blamed_waiters(standstill, seen) else { return false };
    seen.waits.waiters.iter().any(|it| it.ranks.intersects(&blamed.waits_for) && is_sending(it))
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
            "MPI_Send" | "MPI_Isend" if is_up_to_library && is_awaiting_a_sender(standstill, seen) => {
                Some("a send this large returns only once it is being received, though a smaller one is buffered: use MPI_Sendrecv, or post the receives first with MPI_Irecv")
            }
            "MPI_Send" | "MPI_Isend" if is_up_to_library => {
                Some("a send may wait until it is being received, and its receiver has gone to another call: check that each send has a receive, and that it comes first")
            }
            "MPI_Recv" | "MPI_Ssend" if standstill.blamed.len() > 1 => Some("use MPI_Sendrecv, or post the receives with MPI_Irecv and wait for them after the sends"),
            _ => None,
        }
        .map(str::to_owned),
    );
}

pub fn deadlock(standstill: &Standstill, seen: &Observation) -> Option<Finding> {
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
