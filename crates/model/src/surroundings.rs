//! What a report keeps of a job's environment: the variables that are named here, and no others.

use crate::report::{Job, Scheduler};

/// A scheduler, and its variables for the job, the array, the index in that, and the step.
const SCHEDULERS: [(&str, [&[&str]; 4]); 4] = [
    ("Slurm", [&["SLURM_JOB_ID"], &["SLURM_ARRAY_JOB_ID"], &["SLURM_ARRAY_TASK_ID"], &["SLURM_STEP_ID"]]),
    ("PBS", [&["PBS_JOBID"], &["PBS_ARRAY_ID"], &["PBS_ARRAY_INDEX", "PBS_ARRAYID"], &[]]),
    ("LSF", [&["LSB_JOBID"], &[], &["LSB_JOBINDEX"], &[]]),
    ("Flux", [&["FLUX_JOB_ID"], &[], &[], &[]]),
];
/// Slurm numbers its batch, extern and interactive steps from here.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

fn scheduler(variable: &impl Fn(&str) -> Option<String>) -> Option<Scheduler> {
    SCHEDULERS.iter().find_map(|&(name, variables)| {
        let [id, array, index, step] =
            variables.map(|names| names.iter().find_map(|name| variable(name).filter(|it| !it.is_empty())));
        Some(Scheduler {
            name: name.to_owned(),
            id: id?,
            array,
            // LSF gives 0 to a job that is in no array.
            index: index.filter(|index| name != "LSF" || index != "0"),
            step: step.filter(|step| step.parse().is_ok_and(|step: u32| step < FIRST_SPECIAL_STEP)),
        })
    })
}

/// A job with only its scheduler and modules.
pub fn job(variable: impl Fn(&str) -> Option<String>) -> Job {
    let loaded = variable("LOADEDMODULES").unwrap_or_default();
    let modules = loaded.split(':').filter(|it| !it.is_empty()).map(str::to_owned).collect();
    Job { scheduler: scheduler(&variable), modules, ..Job::default() }
}
