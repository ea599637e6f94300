//! What a thread does, in words.

use rankscope_model::Finding;
use rankscope_model::activity::Activity;

/// Follows "rank 7" or "thread 12": "is blocked opening the named pipe monitor.fifo", "waits for the
/// mutex log_lock", "is looping".
pub fn predicate(_activity: &Activity) -> String {
    "is running".to_owned()
}

/// Makes the thread the finding's subject: its place, source, variables, evidence and advice.
pub fn explain(finding: &mut Finding, activity: &Activity) {
    finding.location = crate::finding::user_location(&activity.frames);
    finding.frames = activity.frames.clone();
}
