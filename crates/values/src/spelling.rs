//! Names as a user writes them, and the one that a slip has meant.

use gimli::constants as dw;
use rankscope_inspect::dwarf::{Die, Language};

use crate::lookup::RESULT_PREFIX;
use crate::types::Type;
use crate::{Scope, Value};

pub(crate) const MOST_NAMES: usize = 4096;

/// The candidate that `name` is likeliest to be a slip for.
pub fn nearest<T: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let (wanted, most) = (name.to_lowercase(), (name.len() + 1) / 3);
    let scored = candidates.into_iter().filter_map(|candidate| {
        let text =
            Some(candidate.as_ref()).filter(|it| *it != name && it.len().abs_diff(name.len()) <= most)?;
        let distance = strsim::osa_distance(&wanted, &text.to_lowercase());
        (distance <= most).then_some((distance, candidate))
    });
    scored.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// Whether the compiler has added it. gfortran says so of every array of assumed shape too.
pub(crate) fn is_hidden(die: Die) -> bool {
    let is_fortrans = |name: &str| !name.starts_with('_') && !name.contains('.');
    die.flag(dw::DW_AT_artificial)
        && !(die.tag == dw::DW_TAG_formal_parameter
            && die.name().is_some_and(is_fortrans)
            && die.with_origins().any(|it| it.unit.language() == Language::Fortran))
}

pub(crate) fn written_name(die: Die) -> Option<&'static str> {
    let name = die.name()?;
    let is_compilers = is_hidden(die) || name.starts_with("__") || name.contains(['.', '#', '$']);
    name.strip_prefix(RESULT_PREFIX).or((name == "this" || !is_compilers).then_some(name))
}

impl Scope<'_> {
    /// What may follow `.`, `->` or `%` after this value.
    pub fn member_names(&self, value: &Value) -> Vec<&'static str> {
        let ty = match self.plain(value.clone()).unwrap_or(value.clone()).ty {
            Type::Pointer(to) => (*to).clone(),
            Type::Array(array) if self.is_fortran() => array.element.clone(),
            other => other,
        };
        let (mut names, mut pending) = (Vec::new(), vec![ty]);
        for _ in 0..MOST_NAMES {
            let Some(Type::Record(die)) = pending.pop() else { break };
            for field in self.record(die).iter().flat_map(|record| &record.fields) {
                match field.name.filter(|_| !field.is_base) {
                    Some(_) => names.extend(written_name(field.die)),
                    None if matches!(field.ty, Type::Record(_)) => pending.push(field.ty.clone()),
                    None => {}
                }
            }
        }
        names
    }
}
