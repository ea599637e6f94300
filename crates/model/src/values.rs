//! Values that were read at a failure, and the same ones on other ranks.

use crate::report::Variable;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readings {
    pub variables: Vec<Variable>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparisons {}

impl Comparisons {
    pub fn merge(&mut self, _: Comparisons) {}
}
