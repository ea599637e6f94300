//! What `--check mpi` has found, and how that stands with the job's failure.

mod words;

use rankscope_model::end::MpiPhase;
use rankscope_model::frame::comma_at;
use rankscope_model::misuse::{Call, Flaw, Misuse, Place};
use rankscope_model::{Confidence, Finding, Kind, Location, Observation, Owner, frame};

use self::words::{buffer, mismatch, protocol};
use crate::finding::{relate, subject, user_location};

const MOST_CALLS_TOLD: usize = 8;

fn location(place: &Place) -> Option<Location> {
    user_location(&place.frames).or_else(|| Some(place.frames.first()?.location.clone()))
}

/// The user's line that called the user's function around the call, which may be a mere wrapper.
fn caller(place: &Place) -> Option<Location> {
    let outer = &place.frames[frame::user_frame(&place.frames)? + 1..];
    Some(outer.iter().find(|it| it.owner == Owner::User && it.location.line.is_some())?.location.clone())
}

/// " at solver.c:13 in exchange", or nothing.
fn at(call: &Call) -> String {
    let own = location(&call.place);
    match call.place.library_frame().map(|it| &it.location) {
        Some(library) if own.as_ref().is_none_or(|it| it.line.is_none()) => format!(" at {library}"),
        Some(library) => own.map(|own| format!(" at {own} (through {library})")).unwrap_or_default(),
        None => own.map(|own| format!(" at {own}")).unwrap_or_default(),
    }
}

fn explain(misuse: &Misuse, seen: &Observation) -> Option<Finding> {
    let own = misuse.calls.first()?;
    let (kind, words) = match (mismatch(misuse, own), &misuse.flaw) {
        (Some(words), _) => (Kind::MpiMismatch, words),
        (_, Flaw::ReliesOnBuffering | Flaw::ReliesOnLooseCollective) => {
            (Kind::Deadlock, protocol(misuse, own)?)
        }
        _ => (Kind::MpiMisuse, buffer(misuse, own).or_else(|| protocol(misuse, own))?),
    };
    let is_certain = !matches!(misuse.flaw, Flaw::LostRequest { is_certain: false } | Flaw::Temporary { .. });
    let mut finding = Finding {
        kind,
        ranks: misuse.ranks.clone(),
        summary: format!("{} {}", subject(&misuse.ranks, seen), words.predicate),
        confidence: if is_certain { Confidence::Proven } else { Confidence::Likely },
        location: location(&own.place),
        frames: own.place.frames.clone(),
        source: own.place.source.clone(),
        advice: Some(words.advice.to_owned()).filter(|it| !it.is_empty()).into_iter().collect(),
        ..Finding::default()
    };
    relate(&mut finding, "in library", own.place.library_frame().map(|it| it.location.clone()));
    let own_caller = caller(&own.place);
    let other_caller = |call: &Call| {
        caller(&call.place).filter(|it| own_caller.as_ref().is_none_or(|own| !it.is_same_line(own)))
    };
    let told: Vec<&Call> = misuse.calls.iter().filter(|it| !it.deed.is_empty()).collect();
    for (index, call) in told.iter().enumerate() {
        if index + 2 < MOST_CALLS_TOLD || index + 2 >= told.len() {
            let from = other_caller(call).and_then(|it| it.file_and_line());
            let from = from.map(|it| format!(" (called from {it})")).unwrap_or_default();
            finding.evidence.push(format!(
                "on {}, {}{}{from} {}",
                call.ranks.phrase(),
                call.function,
                at(call),
                call.deed
            ));
        } else if index + 2 == MOST_CALLS_TOLD {
            finding.evidence.push(format!("and so on, through {} more calls", told.len() - MOST_CALLS_TOLD));
        }
    }
    finding.evidence.extend(words.facts);
    if misuse.times > misuse.ranks.len() {
        finding.evidence.push(format!("it happened {} times", misuse.times));
    }
    for call in &misuse.calls[1..] {
        let places = [(call.role, location(&call.place)), ("called from", other_caller(call))];
        for (role, place) in places.into_iter().take(if call.deed.is_empty() { 1 } else { 2 }) {
            let is_new = |place: &Location| !finding.related.iter().any(|it| it.location.is_same_line(place));
            let place = place.filter(is_new);
            relate(&mut finding, role, place);
        }
    }
    Some(finding)
}

/// Whether `effect` is only what `cause` leads to.
fn follows_from(effect: &Misuse, cause: &Misuse) -> bool {
    let Some(origin) = cause.calls.first().map(|call| call.place.key()) else { return false };
    let is_there = |call: &Call| call.place.key() == origin && call.role != "allocated";
    let is_at_origin = effect.calls.first().is_some_and(is_there);
    effect.ranks.intersects(&cause.ranks)
        && match (&cause.flaw, &effect.flaw) {
            (Flaw::Overrun { .. }, Flaw::Overlap { .. } | Flaw::Aliased { .. }) => {
                effect.calls.iter().any(is_there)
            }
            (
                Flaw::LostRequest { .. } | Flaw::Temporary { .. } | Flaw::Returned { .. },
                Flaw::Overlap { .. },
            ) => effect.calls.get(1).is_some_and(is_there),
            (Flaw::LostRequest { .. }, Flaw::Freed { .. } | Flaw::Returned { .. })
            | (Flaw::Temporary { .. }, Flaw::Returned { .. }) => is_at_origin,
            (
                Flaw::Overrun { .. }
                | Flaw::LostRequest { .. }
                | Flaw::Temporary { .. }
                | Flaw::Returned { .. },
                Flaw::Changed { .. } | Flaw::Written { .. },
            ) => is_at_origin,
            (Flaw::Error { .. }, _) => false,
            (_, Flaw::Error { .. }) => is_at_origin,
            _ => false,
        }
}

/// How a misuse bears on a failure of the job.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bearing {
    None,
    MayCause,
    /// The job has failed in one of its very calls.
    Explains,
}

fn bearing(misuse: &Misuse, failure: &Finding, seen: &Observation) -> Bearing {
    let is_stuck = matches!(failure.kind, Kind::Deadlock | Kind::Hang);
    let is_crash =
        matches!(failure.kind, Kind::Segfault | Kind::BusError | Kind::Abort | Kind::IllegalInstruction);
    let is_error = failure.kind == Kind::MpiError;
    let is_own = misuse.ranks.intersects(&failure.ranks);
    let is_possible = match misuse.flaw {
        Flaw::Collectives { .. } | Flaw::Roots { .. } | Flaw::Counts { .. } | Flaw::Skipped { .. } => {
            is_stuck || is_error || is_crash
        }
        Flaw::Types { is_collective, .. } => is_error || (is_stuck && is_collective),
        Flaw::Truncated { .. } if is_error && is_own => return Bearing::Explains,
        Flaw::Argument(_) | Flaw::Restarted | Flaw::ThreadLevel { .. } => {
            is_stuck || (is_own && (is_error || is_crash))
        }
        Flaw::Aliased { .. } => is_own && is_error,
        Flaw::Overrun { .. } | Flaw::Freed { .. } | Flaw::Returned { .. } | Flaw::Temporary { .. } => {
            is_own && (is_crash || is_error)
        }
        _ => false,
    };
    let calls = misuse.calls.iter().filter(|it| !it.function.is_empty()).filter_map(|it| location(&it.place));
    // Reading where one should not harms no later call.
    let only_reads = matches!(
        misuse.flaw,
        Flaw::Overrun { is_written: false, .. }
            | Flaw::Returned { is_written: false, .. }
            | Flaw::Temporary { is_written: false }
    );
    let mut places: Vec<Location> = failure.location.iter().cloned().collect();
    if is_stuck {
        places.extend(seen.stacks.to_vec().iter().filter_map(|stack| user_location(&stack.frames)));
    }
    match calls.into_iter().any(|call| places.iter().any(|it| it.is_same_line(&call))) {
        _ if !is_possible => Bearing::None,
        true => Bearing::Explains,
        false if only_reads => Bearing::None,
        false => Bearing::MayCause,
    }
}

fn absorb(cause: &mut Finding, failure: Finding) {
    let place = comma_at(failure.location.as_ref());
    cause.evidence.push(format!("the job then failed: {}{place}", failure.summary));
    // Of ranks that disagree, the failure's own account would only tell the same calls again.
    if cause.kind == Kind::MpiMisuse && !matches!(failure.kind, Kind::Deadlock | Kind::Hang) {
        cause.evidence.extend(failure.evidence);
        cause.advice.extend(failure.advice);
        cause.related.extend(failure.related);
    }
    if failure.location.as_ref().zip(cause.location.as_ref()).is_some_and(|(a, b)| a.is_same_line(b)) {
        cause.variables = failure.variables;
    } else {
        relate(cause, "failed", failure.location);
    }
}

/// The library has refused a call before `MPI_Init` or after `MPI_Finalize`.
fn reclassify(failure: &mut Finding, seen: &Observation) {
    let Some(end) = seen.ends.iter().find(|end| end.ranks == failure.ranks) else { return };
    let is_early = end.mpi == MpiPhase::Unused && failure.summary.contains("before MPI_Init");
    let is_late = end.mpi == MpiPhase::Finalized && failure.summary.contains("after MPI_Finalize");
    if failure.kind == Kind::MpiError && (is_early || is_late) {
        failure.kind = Kind::MpiMisuse;
        let mut places = seen.misuse.finalizations.iter().filter(|it| end.ranks.contains(*it.0));
        relate(failure, "finalized", places.next().and_then(|it| location(it.1)));
    }
}

/// A misuse that explains a failure takes its place, one that may have caused it goes before it, and
/// the others go last.
pub fn add_to(findings: &mut Vec<Finding>, seen: &Observation) {
    if !seen.misuse.is_checked {
        return;
    }
    findings.iter_mut().for_each(|failure| reclassify(failure, seen));
    let (all, has_failed) = (&seen.misuse.misuses, !findings.is_empty());
    let mut explained = Vec::new();
    for misuse in all.iter().filter(|it| !all.iter().any(|cause| follows_from(it, cause))) {
        let Some(mut finding) =
            explain(misuse, seen).filter(|_| !has_failed || misuse.flaw != Flaw::NotFinalized)
        else {
            continue;
        };
        for effect in all.iter().filter(|it| follows_from(it, misuse)).filter_map(|it| explain(it, seen)) {
            let place = comma_at(effect.location.as_ref());
            finding.evidence.push(format!("as a result, {}{place}", effect.summary));
            let is_new = |it: &_| !finding.related.contains(it);
            let related: Vec<_> = effect.related.into_iter().filter(is_new).collect();
            finding.related.extend(related);
        }
        let count = findings.len();
        for failure in findings.extract_if(.., |it| bearing(misuse, it, seen) == Bearing::Explains) {
            absorb(&mut finding, failure);
        }
        finding.check = Some("mpi".to_owned());
        explained.push((misuse, finding, findings.len() < count));
    }
    explained.sort_by_key(|(.., has_absorbed)| !has_absorbed);
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for (misuse, mut finding, has_absorbed) in explained {
        let may_cause = findings.iter().any(|failure| bearing(misuse, failure, seen) == Bearing::MayCause);
        finding
            .evidence
            .extend(may_cause.then(|| "this may be the cause of the failure that follows".to_owned()));
        if has_absorbed || may_cause { &mut before } else { &mut after }.push(finding);
    }
    // A deadlock that has not happened matters less than data that is wrong already.
    after.sort_by_key(|finding| finding.kind == Kind::Deadlock);
    findings.splice(..0, before);
    findings.extend(after);
}
