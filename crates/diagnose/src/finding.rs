//! What findings of all kinds share.

use rankscope_model::end::{End, Ending, Sender, Thread};
use rankscope_model::report::Related;
use rankscope_model::units::{Bytes, file_name};
use rankscope_model::{Confidence, Finding, Frame, Kind, Location, Observation, Owner, RankSet, frame};

/// "rank 11 of 16", or "the program" where there is only one.
pub fn subject(ranks: &RankSet, seen: &Observation) -> String {
    match u64::from(seen.size) {
        0 | 1 if ranks.len() <= 1 && ranks.first().is_none_or(|rank| rank.0 == 0) => "the program".to_owned(),
        2 if ranks.len() == 2 => "both ranks".to_owned(),
        size if size == ranks.len() => format!("all {size} ranks"),
        size if size > ranks.len() => format!("{} of {size}", ranks.phrase()),
        _ => ranks.phrase(),
    }
}

pub fn user_location(frames: &[Frame]) -> Option<Location> {
    frame::user_location(frames).cloned()
}

pub fn is_same_line(a: Option<&Location>, b: Option<&Location>) -> bool {
    frame::line_key(a) == frame::line_key(b)
}

/// " at solver.c:13 in main", or nothing.
pub fn at_full(location: Option<&Location>) -> String {
    location.map(|location| format!(" at {location}")).unwrap_or_default()
}

pub fn relate(finding: &mut Finding, role: &str, location: Option<Location>) {
    finding.related.extend(location.map(|location| Related { role: role.to_owned(), location }));
}

/// A finding at the user's innermost line. `predicate` follows the ranks in the summary.
pub fn at_end(kind: Kind, end: &End, seen: &Observation, predicate: &str) -> Finding {
    let mut finding = Finding {
        kind,
        ranks: end.ranks.clone(),
        summary: format!("{} {predicate}", subject(&end.ranks, seen)),
        location: user_location(&end.frames),
        frames: end.frames.clone(),
        source: end.source.clone(),
        ..Finding::default()
    };
    let inner = &end.frames[..frame::user_frame(&end.frames).unwrap_or(end.frames.len())];
    // A bare address in a binding, such as mpi4py, adds nothing to the name of the MPI call.
    let is_telling = |it: &&Frame| it.location.function.is_some() || frame::mpi_call(inner).is_none();
    if let Some(library) = inner.iter().find(|frame| frame.owner != Owner::Runtime).filter(is_telling) {
        let role = if library.owner == Owner::Library { "in library" } else { "without debug info" };
        relate(&mut finding, role, Some(library.location.clone()));
    }
    if end.frames.get(inner.len()).is_some_and(|frame| frame.guessed) {
        finding.confidence = Confidence::Likely;
        finding.evidence.push(
            "this line is inferred from a stack that is damaged or incomplete, so it is not certain"
                .to_owned(),
        );
    }
    finding
}

/// The function outside the user's code that their line called.
pub fn callee(frames: &[Frame]) -> Option<&Frame> {
    let inner = &frames[..frame::leading_frame(frames)?];
    let is_intrinsic = inner.iter().all(|frame| frame.inlined && frame.function().starts_with('_'));
    inner.iter().rev().find(|frame| frame.location.function.is_some() && !is_intrinsic)
}

/// " by mpirun (pid 12)", or nothing.
pub fn sent_by(sender: &Sender) -> String {
    match sender {
        Sender::Process { pid, name: Some(name) } => format!(" by `{name}` (pid {pid})"),
        Sender::Process { pid, name: None } => format!(" by process {pid}"),
        Sender::Itself => " that it sent itself".to_owned(),
        Sender::Unknown | Sender::Kernel => String::new(),
    }
}

/// The rest of the last line of `text` that has `marker`.
pub fn after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    Some(text.rsplit_once(marker)?.1.lines().next().unwrap_or("").trim())
}

pub fn add_circumstances(finding: &mut Finding, end: &End) {
    match end.thread {
        Thread::Main => {}
        Thread::OpenMp => finding.evidence.push("it happened in an OpenMP worker thread".to_owned()),
        Thread::Other => finding.evidence.push("it happened in a thread other than the main one".to_owned()),
    }
    if let Some(outcome) = &end.after_handler {
        let then = match **outcome {
            Ending::Exit { status } => format!("exited with status {status}"),
            Ending::MpiAbort { code, .. } => format!("called MPI_Abort with code {code}"),
            _ => {
                outcome.signal().map_or("ended the process".to_owned(), |signal| format!("died of {signal}"))
            }
        };
        finding.evidence.push(format!(
            "a signal handler took it and then {then}, which hides the cause from the launcher"
        ));
    }
    if let Some((signal, frames)) = &end.earlier_fault {
        let location = user_location(frames);
        let place = at_full(location.as_ref());
        finding.evidence.push(format!("earlier, a handler of the program's took a {signal}{place}"));
        relate(finding, "earlier fault", location);
    }
    if let Some(failure) = &end.failed_allocation {
        let location = user_location(&failure.frames);
        let place = at_full(location.as_ref());
        finding
            .evidence
            .push(format!("just before, an allocation of {} failed{place}", Bytes(failure.bytes)));
        if failure.bytes >= 1 << 62 {
            finding
                .advice
                .push("no allocation can be that large: look for a negative or overflowed size".to_owned());
        }
        relate(finding, "failed allocation", location);
    }
    let own_status = if let Ending::Exit { status } = end.ending { Some(status) } else { None };
    if let Some(status) = end.wrapper_status.filter(|status| Some(*status) != own_status) {
        finding.evidence.push(format!(
            "the wrapper around {} turned this into exit status {status}",
            file_name(&end.program)
        ));
    }
    finding.evidence.extend(end.caveats.iter().cloned());
}

pub fn advise_debug_info(finding: &mut Finding) {
    let lacks_lines =
        finding.location.as_ref().filter(|location| location.file.is_none() && location.offset.is_some());
    if let Some(module) = lacks_lines.and_then(|location| location.module.as_deref()) {
        let name = file_name(module);
        let is_packaged = module.starts_with("/usr/") && !module.starts_with("/usr/local/");
        finding.advice.push(match is_packaged {
            true => format!("to see files and lines, install the debug symbols of {name}'s package, or set DEBUGINFOD_URLS"),
            false => format!("compile {name} with -g to see files and lines; it does not slow the program"),
        });
    }
}
