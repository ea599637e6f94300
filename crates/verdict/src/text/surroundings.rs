//! Where a job ran, and what built it.

use rankscope_model::report::{Job, Scheduler};

use super::printable;

fn scheduler(scheduler: &Scheduler) -> String {
    let Scheduler { name, id, array, index, step } = scheduler;
    let step = step.as_ref().map(|step| format!(", step {step}")).unwrap_or_default();
    let array = array.as_ref().map_or("an array".to_owned(), |array| format!("the array {array}"));
    let task = index.as_ref().map(|index| format!(", task {index} of {array}")).unwrap_or_default();
    format!("{name} job {id}{step}{task}")
}

pub fn render(job: &Job) -> Vec<String> {
    let modules = (!job.modules.is_empty()).then(|| format!("modules: {}", job.modules.join(" ")));
    let compilers = job.compilers.iter().map(|compiler| format!("built by: {compiler}"));
    job.scheduler.iter().map(scheduler).chain(modules).chain(compilers).map(|it| printable(&it)).collect()
}
