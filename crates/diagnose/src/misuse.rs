//! What `--check mpi` has found, and how that stands with the job's failure.

use rankscope_model::end::MpiPhase;
use rankscope_model::misuse::{Call, Flaw, Misuse, Place};
use rankscope_model::units::Bytes;
use rankscope_model::{Confidence, Finding, Kind, Location, Observation, Owner, frame};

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

fn is_same_line(a: &Location, b: &Location) -> bool {
    a.to_string() == b.to_string()
}

fn ordinal(number: u64) -> String {
    let suffix = match (number % 100, number % 10) {
        (11..=13, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        _ => "rd",
    };
    format!("{number}{suffix}")
}

fn side(is_written: bool) -> &'static str {
    if is_written { "receive" } else { "send" }
}

/// A finding's words. The predicate follows the ranks.
struct Words {
    predicate: String,
    facts: Vec<String>,
    advice: &'static str,
}

fn words(predicate: String, facts: impl IntoIterator<Item = Option<String>>, advice: &'static str) -> Words {
    Words { predicate, facts: facts.into_iter().flatten().collect(), advice }
}

/// Of the flaws that lie between ranks.
fn mismatch(misuse: &Misuse, own: &Call) -> Option<Words> {
    let (name, other) = (&own.function, misuse.calls.last()?);
    let peer = other.ranks.phrase();
    // Where no side is the odd one, the subject is both.
    let is_tie = misuse.ranks.intersects(&other.ranks) && own.ranks != other.ranks;
    Some(match &misuse.flaw {
        Flaw::Types { element, own, other, is_collective } => words(
            match (is_collective, is_tie) {
                (false, _) => format!("received as {own} what was sent as {other}"),
                (_, true) => format!("gave {name} different types, {own} and {other}"),
                _ => format!("gave {name} {own} where {peer} gave {other}"),
            },
            [(*element > 0)
                .then(|| format!("the types first differ in the {} element", ordinal(element + 1)))],
            "MPI converts nothing, so the bytes are misread: give both sides the same basic types",
        ),
        Flaw::Truncated { sent, room } => words(
            format!(
                "received a message of {} with a count that holds {}, which truncates it",
                Bytes(*sent),
                Bytes(*room)
            ),
            [],
            "make the receiver's count at least the sender's; MPI_Probe and MPI_Get_count tell a message's size",
        ),
        Flaw::Counts { own, other } => words(
            match is_tie {
                true => format!("gave {name} different counts, of {} and of {}", Bytes(*own), Bytes(*other)),
                false => format!(
                    "gave {name} a count of {} where {peer} gave one of {}",
                    Bytes(*own),
                    Bytes(*other)
                ),
            },
            [],
            "in a collective, exactly as much must be sent as is expected; a count is for one rank, not for all",
        ),
        Flaw::Roots { own, other } => words(
            match is_tie {
                true => format!("gave {name} different roots, {own} and {other}"),
                false => format!("gave {name} root {own} where {peer} gave root {other}"),
            },
            [],
            "all members must name the same root, by its rank in that communicator",
        ),
        Flaw::Reductions { own, other } => words(
            match is_tie {
                true => format!("gave {name} different operations, {own} and {other}"),
                false => format!("gave {name} the operation {own} where {peer} gave {other}"),
            },
            [],
            "all members must give the same operation, or the result depends on the library's algorithm",
        ),
        Flaw::ReductionFunctions => words(
            match is_tie {
                true => format!("gave {name} user-defined operations with different functions"),
                false => {
                    format!("gave {name} a user-defined operation with another function than {peer} gave")
                }
            },
            [],
            "all members must give the same operation: compare what each has passed to MPI_Op_create",
        ),
        Flaw::Collectives { number, communicator } => words(
            match is_tie {
                true => format!("called different collectives, {name} and {}", other.function),
                false => format!("called {name} where {peer} called {}", other.function),
            },
            [Some(format!("for each it is the {} collective on {communicator}", ordinal(*number)))],
            "all members must call the same collectives in the same order: look for one under a condition",
        ),
        Flaw::Skipped { number, communicator } => words(
            match (is_tie, misuse.ranks.intersects(&own.ranks)) {
                (true, true) => format!("disagreed on a collective: {peer} never called {name}"),
                (_, true) => format!("called {name}, a collective that {peer} never called"),
                _ => format!("never called the collective {name} that {} called", own.ranks.phrase()),
            },
            [Some(format!("it is the {} collective on {communicator}", ordinal(*number)))],
            "every member must call a collective, also those that have nothing to give or to get",
        ),
        _ => return None,
    })
}

/// Of a buffer that was taken away or touched too early.
fn buffer(misuse: &Misuse, own: &Call) -> Option<Words> {
    let (name, with) = (&own.function, |role: &str| misuse.calls.iter().find(|it| it.role == role));
    let allocated = with("allocated").map(|it| format!("the buffer was allocated{}", at(it)));
    let is_at_call =
        |it: &Call| location(&it.place).zip(location(&own.place)).is_some_and(|(a, b)| is_same_line(&a, &b));
    let is_fortran = location(&own.place)
        .and_then(|it| it.file)
        .is_some_and(|file| file.rsplit_once('.').is_some_and(|(_, suffix)| suffix.starts_with(['f', 'F'])));
    Some(match &misuse.flaw {
        Flaw::Changed { from, to, size } => words(
            format!("changed the buffer of {name} while it was in flight"),
            [
                with("completed").map(|it| format!("it changed before {}{} gave it back", it.function, at(it))),
                Some(format!("the first change is within bytes {from} to {} of the {size} that are sent", to.saturating_sub(1))),
                allocated,
            ],
            "MPI may read the buffer until then, so the receiver gets old or new values by chance: wait first, or send a copy",
        ),
        Flaw::Freed { is_written } if is_fortran && with("freed").is_some_and(is_at_call) => words(
            format!("gave {name} an array temporary, which was freed while the {} was in flight", side(*is_written)),
            [Some("the compiler copies a section that is not contiguous, or an expression, and frees the copy as the call returns".to_owned())],
            "pass a contiguous array, or the section's first element with a derived datatype",
        ),
        Flaw::Freed { is_written } => words(
            format!("freed the {} buffer of {name} while it was in flight", side(*is_written)),
            [with("freed").map(|it| format!("it was freed{}", at(it))), allocated],
            "keep the buffer until MPI_Wait, or a test that succeeds, has completed the request",
        ),
        Flaw::Temporary { is_written } | Flaw::Returned { is_written, is_frame_gone: false } if is_fortran => words(
            format!("seemingly gave {name} an array temporary, which was gone while the {} was in flight", side(*is_written)),
            [Some("the buffer is on the stack but in no variable: the compiler copies a section that is not contiguous, or an expression, for the time of the call".to_owned())],
            "pass a contiguous array, or the section's first element with a derived datatype",
        ),
        Flaw::Returned { is_written, is_frame_gone: false } => words(
            format!("gave {name} a {} buffer on the stack, whose block ended while it was in flight", side(*is_written)),
            [with("noticed").map(|it| format!("the array was gone by {}{}", it.function, at(it)))],
            "complete the request inside the block that declares the array",
        ),
        Flaw::Written { byte } => words(
            format!("changed the receive buffer of {name} while it was in flight"),
            [
                with("noticed").map(|it| format!("by {}{}, its byte {byte} had changed twice, and MPI writes it once", it.function, at(it))),
                allocated,
            ],
            "the message may arrive at any moment, so which value stays is chance: fill the buffer before the call, or after the wait",
        ),
        Flaw::Returned { is_written, .. } => words(
            format!("gave {name} a {} buffer on the stack, whose function returned while it was in flight", side(*is_written)),
            [with("noticed").map(|it| format!("the frame was gone by {}{}", it.function, at(it)))],
            "complete the request before the function returns, or use a buffer that outlives it",
        ),
        Flaw::Overlap { is_written, other_is_written } => words(
            format!("gave {name} a {} buffer that overlaps that of a {} in flight", side(*is_written), side(*other_is_written)),
            [with("in flight").map(|it| format!("the other is that of {}{}, which had not been completed", it.function, at(it)))],
            "only sends may share bytes: complete the earlier request first, or give each its own buffer",
        ),
        Flaw::Aliased { are_both_received: true } => words(
            format!("gave {name} displacements at which the parts of its receive buffer overlap"),
            [],
            "no byte may be received twice: compare each displacement with the count before it",
        ),
        Flaw::Aliased { .. } => words(
            format!("gave {name} send and receive buffers that overlap"),
            [],
            if name.contains("endrecv") {
                "aliased buffers are not allowed: use MPI_Sendrecv_replace, or two buffers"
            } else {
                "aliased buffers are not allowed: use MPI_IN_PLACE, or two buffers"
            },
        ),
        Flaw::Overrun { is_written, needed, available, variable } => words(
            format!("gave {name} a {} buffer that is smaller than its count", side(*is_written)),
            [
                Some(format!(
                    "the count and datatype span {needed} bytes, but {} ends after {available}",
                    variable.as_ref().map_or("its heap block".to_owned(), |name| format!("`{name}`"))
                )),
                allocated,
            ],
            "a count is in elements of the datatype, not in bytes: check both against the buffer's own type and length",
        ),
        _ => return None,
    })
}

fn protocol(misuse: &Misuse, own: &Call) -> Option<Words> {
    let (name, other) = (&own.function, misuse.calls.get(1));
    let tell = |start: &str| other.map(|it| format!("{start} {}{}", it.function, at(it)));
    Some(match &misuse.flaw {
        Flaw::NeverReceived { by } => words(
            format!("sent a message that {} never received", by.phrase()),
            [],
            "every message must be received before MPI_Finalize: compare the tag, the destination and the number of receives",
        ),
        Flaw::ReliesOnBuffering => words(
            format!("would deadlock in {name} if the library did not buffer the message"),
            [],
            "larger messages, or another library, will hang here: use MPI_Sendrecv, or post the receives first with MPI_Irecv",
        ),
        Flaw::ReliesOnLooseCollective => words(
            format!("would deadlock in {name} if the library made it wait for all members"),
            [],
            "any collective may synchronise: give all ranks one order of collectives and blocking messages",
        ),
        Flaw::Argument(what) => words(format!("called {name} with an invalid argument: {what}"), [], ""),
        Flaw::Error { name: class, meaning } => words(
            format!("called {name} wrongly: it returned {class}, for {meaning}"),
            [Some("the error was returned to the program, and did not end it".to_owned())],
            "",
        ),
        Flaw::LostRequest { .. } if name.contains("probe") => words(
            format!("never received the message that {name} had taken"),
            [tell("it was still open at")],
            "receive it with MPI_Mrecv",
        ),
        Flaw::LostRequest { is_certain } => words(
            format!("never completed the request of {name}"),
            [
                tell("the request was lost, and still open at"),
                (!is_certain).then(|| {
                    "the library gave several requests one handle, so the lost one may be another of them"
                        .to_owned()
                }),
            ],
            "each request needs a wait, a test that succeeds, or MPI_Request_free: look for a handle that is overwritten",
        ),
        Flaw::ThreadLevel { level, is_concurrent: true } => words(
            format!("called MPI from two threads at once, but has only {level}"),
            [other.map(|it| format!("{name} began while another thread was in {}{}", it.function, at(it)))],
            "ask MPI_Init_thread for MPI_THREAD_MULTIPLE and check what it provides, or put the calls under one lock",
        ),
        Flaw::ThreadLevel { level, .. } => words(
            format!("called {name} from a thread other than the main one, at the thread level {level}"),
            [other.map(|it| format!("the main thread initialised MPI{}", at(it)))],
            "ask MPI_Init_thread for MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE, and check what it provides",
        ),
        Flaw::Restarted => words(
            format!("gave {name} a request that was still active"),
            [tell("the request is that of")],
            "only a persistent request can be started, and only once its last start has been completed",
        ),
        Flaw::NotFinalized => words(
            "ended without calling MPI_Finalize".to_owned(),
            [],
            "call it on every path to the end: other launchers take this for a failure, and messages may be lost",
        ),
        _ => return None,
    })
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
        caller(&call.place).filter(|it| own_caller.as_ref().is_none_or(|own| !is_same_line(it, own)))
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
            let is_new =
                |place: &Location| !finding.related.iter().any(|it| is_same_line(&it.location, place));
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
    match calls.into_iter().any(|call| places.iter().any(|it| is_same_line(it, &call))) {
        _ if !is_possible => Bearing::None,
        true => Bearing::Explains,
        false if only_reads => Bearing::None,
        false => Bearing::MayCause,
    }
}

fn absorb(cause: &mut Finding, failure: Finding) {
    let place = failure.location.as_ref().map(|it| format!(", at {it}")).unwrap_or_default();
    cause.evidence.push(format!("the job then failed: {}{place}", failure.summary));
    // Of ranks that disagree, the failure's own account would only tell the same calls again.
    if cause.kind == Kind::MpiMisuse && !matches!(failure.kind, Kind::Deadlock | Kind::Hang) {
        cause.evidence.extend(failure.evidence);
        cause.advice.extend(failure.advice);
        cause.related.extend(failure.related);
    }
    if failure.location.as_ref().zip(cause.location.as_ref()).is_some_and(|(a, b)| is_same_line(a, b)) {
        cause.variables = failure.variables;
    } else {
        relate(cause, "failed", failure.location);
    }
}

/// The library has refused a call before `MPI_Init` or after `MPI_Finalize`.
fn reclassify(failure: &mut Finding, seen: &Observation) {
    let Some(end) = seen.ends.iter().find(|end| end.ranks == failure.ranks) else { return };
    let is_early = end.mpi == MpiPhase::Unused && failure.summary.contains("before MPI_Init");
    if failure.kind == Kind::MpiError && (is_early || end.mpi == MpiPhase::Finalized) {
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
            let place = effect.location.as_ref().map(|it| format!(", at {it}")).unwrap_or_default();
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
