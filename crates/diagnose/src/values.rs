//! What the values at a failure add to its finding.

use rankscope_model::Finding;
use rankscope_model::end::End;
use rankscope_model::values::Comparisons;

pub fn explain(finding: &mut Finding, end: &End, _: &Comparisons) {
    finding.variables.clone_from(&end.readings.variables);
}
