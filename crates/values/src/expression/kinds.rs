//! The kinds of Fortran's real constants, as in `0.1_sp`.

use super::{Expression, Node};
use crate::types::Scalar;
use crate::value::invalid;
use crate::{Absent, Number, Result, Scope, Value};

/// The intrinsic modules are in no debug info.
fn intrinsic(name: &str) -> Option<i64> {
    match name {
        "real32" | "c_float" => Some(4),
        "real64" | "c_double" => Some(8),
        "real128" | "c_float128" | "c_long_double" => Some(16),
        _ => None,
    }
}

impl Scope<'_> {
    fn kind_named(&self, name: &str) -> Option<i64> {
        match self.lookup(name) {
            Ok(value) => self.integer(&value).ok(),
            Err(Absent::NoSuchName(_)) => intrinsic(name).or_else(|| self.constant_of_modules(name)),
            Err(_) => None,
        }
    }

    pub(super) fn real_of_kind(&self, number: f64, kind: &str) -> Result<Value> {
        Ok(Number::Real(number).value(match kind.parse().ok().or_else(|| self.kind_named(kind)) {
            Some(4) => Scalar::FLOAT,
            Some(8 | 10 | 16) => Scalar::DOUBLE,
            Some(other) => return invalid(format!("constants of the real kind {other} are not supported")),
            None => {
                return invalid(format!(
                    "the debug info does not say which kind `{kind}` is; write `_4` or `_8`"
                ));
            }
        }))
    }

    /// Replaces the constants that have a kind by their values.
    pub(crate) fn settle_kinds(&self, expression: &mut Expression) -> Result<()> {
        if let Node::SuffixedReal(number, kind) = &expression.node {
            expression.node = Node::Literal(self.real_of_kind(*number, kind)?);
        }
        expression.parts_mut().into_iter().try_for_each(|part| self.settle_kinds(part))
    }
}
