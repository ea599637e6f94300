//! From observations to a report.

use rankscope_model::report::{FORMAT, Job, Missing};
use rankscope_model::{Observation, Report};

/// The stacks are those of the first launch, which is the one that failed first.
pub fn report(launches: &[Observation], job: Job) -> Report {
    let nothing = Observation::default();
    let first = launches.first().unwrap_or(&nothing);
    let missing =
        first.missing.iter().map(|(reason, ranks)| Missing { ranks: ranks.clone(), reason: reason.clone() });
    Report {
        format: FORMAT,
        findings: launches.iter().flat_map(rankscope_diagnose::diagnose).collect(),
        stacks: first.stacks.to_vec(),
        missing: missing.collect(),
        mpi: first.waits.clone(),
        notes: launches.iter().flat_map(|launch| launch.notes.iter().cloned()).collect(),
        job: Job { size: first.size, ..job },
        glimpse: None,
    }
}
