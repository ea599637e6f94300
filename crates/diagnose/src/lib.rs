//! Pure functions from merged observations to findings, with a file for each family of faults.
//!
//! A summary states only what was observed, unless the finding's confidence says that it is likely.

mod abort;
mod activity;
mod checker;
mod complaint;
mod exit;
mod fault;
mod finding;
mod gpu;
mod gpu_check;
mod gpu_host;
mod hang;
mod heap_check;
mod launch;
mod memory;
mod misuse;
mod mpi;
mod nodes;
mod stop;
mod usage;
mod values;
mod waits;

pub use activity::{explain as explain_activity, predicate};
pub use heap_check::notes as heap_notes;
pub use memory::growth;
use rankscope_model::end::{End, Ending};
use rankscope_model::{Finding, Kind, Observation, Signal};
pub use usage::usage;
pub use waits::{add_clues, sentence};

/// The ends that no other end can have caused, in the order in which to tell them.
fn causes(seen: &Observation) -> Vec<&End> {
    let is_independent = |end: &&End| seen.known_since.is_none_or(|known| end.at <= known);
    let mut causes: Vec<&End> = seen.ends.iter().filter(is_independent).collect();
    let all = causes.clone();
    causes.retain(|end| !all.iter().any(|other| mpi::has_followed(end, other)));
    // A large process takes long to die, and its peers may complain of it before we hear.
    if causes.iter().any(|end| end.ending.is_sudden()) {
        causes.retain(|end| !mpi::is_library_error(end));
        causes.sort_by_key(|end| !end.ending.is_sudden());
    }
    // A program that is told to stop may exit with any status, and is killed if it takes too long.
    if let Some(stop) = &seen.stop {
        causes.retain(|end| {
            end.at < stop.at
                || end.ending.is_crash()
                || matches!(end.ending, Ending::Uncaught | Ending::MpiAbort { .. })
        });
    }
    causes
}

fn explain_on_host(end: &End, seen: &Observation) -> Finding {
    match &end.ending {
        Ending::Fault(fault) => fault::explain(end, fault, seen),
        Ending::Signalled { signal: Signal::ABRT, sender } => abort::explain(end, sender, seen),
        Ending::Uncaught => abort::uncaught_in_script(end, seen),
        Ending::Signalled { signal: Signal::KILL, .. } | Ending::Vanished => memory::explain_kill(end, seen),
        Ending::Signalled { signal, sender } => stop::explain_signal(end, *signal, sender, seen),
        Ending::Exit { status } => exit::explain(end, *status, seen),
        Ending::MpiAbort { code, library } => mpi::explain(end, *code, *library, seen),
        Ending::NotStarted(failure) => launch::explain(end, failure, seen),
    }
}

fn explain(end: &End, seen: &Observation) -> Finding {
    let mut finding = match &end.gpu {
        Some(fault) => gpu::explain(end, fault, seen),
        None => explain_on_host(end, seen),
    };
    if matches!(finding.kind, Kind::Exit | Kind::MpiAbort) {
        complaint::add(&mut finding, end);
    }
    finding::add_circumstances(&mut finding, end);
    values::explain(&mut finding, end, &seen.comparisons);
    mpi::add_mishap(&mut finding, end, seen);
    if let Some(standstill) = &seen.standstill {
        hang::add_aftermath(&mut finding, end, standstill, seen);
    }
    gpu_host::add_to(&mut finding, end, seen);
    finding
}

/// What our checks, Valgrind or a sanitizer finds is no failure: it leaves the job's status alone.
pub fn has_failed(seen: &Observation) -> bool {
    !diagnose(&Observation {
        misuse: Default::default(),
        checkers: Default::default(),
        heap_check: Default::default(),
        ..seen.clone()
    })
    .is_empty()
}

/// The root cause comes first. Ranks that only waited, or were killed afterwards, are left out.
pub fn diagnose(seen: &Observation) -> Vec<Finding> {
    let causes = causes(seen);
    let stop = seen.stop.as_ref().filter(|stop| causes.first().is_none_or(|first| stop.at <= first.at));
    let mismatches = seen.alone.iter().map(|(mismatch, ranks)| launch::explain_mismatch(mismatch, ranks));
    let ends = causes.iter().map(|end| explain(end, seen));
    let mut findings: Vec<Finding> =
        mismatches.chain(stop.map(|stop| stop::explain(stop, seen))).chain(ends).collect();
    findings.extend(seen.standstill.iter().filter(|_| causes.is_empty()).map(|it| hang::explain(it, seen)));
    heap_check::add_to(&mut findings, seen);
    misuse::add_to(&mut findings, seen);
    findings.extend(gpu_host::explain(seen));
    gpu_check::add_to(&mut findings, seen);
    checker::add_to(&mut findings, seen);
    nodes::add_to(&mut findings, seen);
    findings.iter_mut().for_each(finding::advise_debug_info);
    findings
}
