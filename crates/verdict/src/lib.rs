//! From observations to a report, and from a report to its text.

pub mod divergence;
pub mod sources;
pub mod text;

use rankscope_model::report::{FORMAT, Job, Missing};
use rankscope_model::{Observation, Report};

/// The stacks are those of the first launch, which is the one that failed first.
pub fn report(launches: &[Observation], job: Job) -> Report {
    let nothing = Observation::default();
    let first = launches.first().unwrap_or(&nothing);
    let missing =
        first.missing.iter().map(|(reason, ranks)| Missing { ranks: ranks.clone(), reason: reason.clone() });
    let findings: Vec<_> = launches.iter().flat_map(rankscope_diagnose::diagnose).collect();
    let compilers = first.compilers.iter().filter(|_| !findings.is_empty()).cloned().collect();
    let urgent_notes: Vec<_> = launches
        .iter()
        .flat_map(|launch| launch.urgent_notes.iter().cloned().chain(rankscope_diagnose::heap_notes(launch)))
        .collect();
    let mut report = Report {
        format: FORMAT,
        findings,
        stacks: first.stacks.to_vec(),
        missing: missing.collect(),
        mpi: first.waits.clone(),
        notes: launches.iter().flat_map(|launch| &launch.notes).chain(&urgent_notes).cloned().collect(),
        urgent_notes,
        heap: first.heap.clone(),
        job: Job { size: first.size, hosts: first.hosts.clone(), compilers, ..job },
        memory_usage: first.memory.iter().filter_map(rankscope_diagnose::usage).collect(),
        profiles: launches.iter().flat_map(|launch| launch.checkers.profiles.iter().cloned()).collect(),
        ..Report::default()
    };
    launches.iter().for_each(|launch| report.trace.merge(launch.trace.clone()));
    if report.job.finished || !report.findings.is_empty() {
        sources::add(&mut report);
    }
    report
}
