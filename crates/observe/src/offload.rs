//! Names the variable that an offloading runtime speaks of by its address.

use rankscope_model::frame;
use rankscope_values::Effort;

use crate::{Subject, Thread, values};

/// The start of each array section in the lines, as `p[8]` for `p[8:n]`, and then each name.
fn expressions(lines: &[String]) -> Vec<String> {
    let is_apart = |letter: char| letter.is_whitespace() || ",()".contains(letter);
    let sections = lines.iter().flat_map(|line| line.split(is_apart)).filter_map(|word| {
        let (name, range) = word.split_once('[')?;
        let first = range.split_once(':')?.0;
        Some(format!("{}[{}]", name.rsplit(':').next()?, if first.is_empty() { "0" } else { first }))
    });
    let names =
        lines.iter().flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
    sections.chain(names.filter(|name| !name.is_empty()).map(str::to_owned)).collect()
}

/// The array, or the scalar, that has `address`. `lines` are those around the user's innermost line.
pub fn mapped_variable(subject: Subject, thread: &Thread, lines: &[String], address: u64) -> Option<String> {
    let scope = values::scope(subject, thread, frame::user_frame(&thread.stack.frames())?, Effort::Glance);
    let (written, locals) = (expressions(lines), scope.locals());
    // Each on its own, since the first that fits is the one that the construct names.
    let mut candidates = written.iter().map(String::as_str).chain(locals);
    let element = candidates.find_map(|expression| scope.name_at(address, [expression].into_iter()))?;
    let array = element.rfind(['[', '(']).filter(|&at| at > 0).map_or(&element[..], |at| &element[..at]);
    Some(array.trim_start_matches('*').to_owned())
}
