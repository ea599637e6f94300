//! The words that a prefix may become.

use std::collections::BTreeSet;

use rankscope_debug::Reply;
use rankscope_inspect::Target;
use rankscope_inspect::pattern::Pattern;
use rankscope_values::Scope;

use crate::locator::catalog;

const MOST_NAMES: usize = 500;

/// What stands before the name that is being written, and that name's beginning.
pub fn split(prefix: &str) -> (&str, &str) {
    let head = prefix.trim_end_matches(|letter: char| letter.is_alphanumeric() || "_:".contains(letter));
    (head, &prefix[head.len()..])
}

pub fn words(head: &str, start: &str, ignores_case: bool, names: impl Iterator<Item = String>) -> Reply {
    let rest = |name: String| {
        let (own, rest) = name.split_at_checked(start.len())?;
        (own == start || (ignores_case && own.eq_ignore_ascii_case(start)))
            .then(|| format!("{head}{start}{rest}"))
    };
    Reply::Names(names.filter_map(rest).collect::<BTreeSet<_>>().into_iter().take(MOST_NAMES).collect())
}

pub fn expressions(scope: &Scope, prefix: &str) -> Reply {
    let ((head, start), target) = (split(prefix), scope.target());
    let operators: &[&str] = if scope.is_fortran() { &["%"] } else { &[".", "->"] };
    let names: Vec<String> = match operators.iter().find_map(|operator| head.strip_suffix(operator)) {
        // The word may start with an operator or a bracket that belongs to more than its last operand.
        Some(base) => {
            let value = base.char_indices().take(64).find_map(|(at, _)| {
                let is_start = !base[..at].ends_with(|it: char| it.is_alphanumeric() || "_.>%".contains(it));
                let names = is_start
                    .then(|| scope.evaluate(&base[at..]).ok())
                    .flatten()
                    .map(|it| scope.member_names(&it));
                names.filter(|names| !names.is_empty())
            });
            value.unwrap_or_default().into_iter().map(Into::into).collect()
        }
        None if head.ends_with('$') => rankscope_inspect::registers::NAMES
            .iter()
            .chain(&["pc", "sp", "fp"])
            .map(|it| (*it).to_owned())
            .collect(),
        None if start.is_empty() => scope.visible_names(),
        None => {
            let functions = catalog::functions(target, start.rsplit(':').next().unwrap_or(start));
            scope.visible_names().into_iter().chain(catalog::variables(target)).chain(functions).collect()
        }
    };
    words(head, start, scope.is_fortran(), names.into_iter())
}

pub fn locations(target: &Target, prefix: &str) -> Reply {
    let file = prefix.split_once(':').filter(|(file, rest)| file.contains('.') && !rest.starts_with(':'));
    let (head, start) = prefix.split_at(file.map_or(0, |(file, _)| file.len() + 1));
    let functions = catalog::functions(target, start.rsplit(':').next().unwrap_or(start));
    let spellings = functions.flat_map(|name| [Pattern::new(&name).stem().to_owned(), name]);
    let others =
        file.is_none().then(|| catalog::files(target).map(str::to_owned).chain(catalog::imports(target)));
    words(head, start, false, spellings.chain(others.into_iter().flatten()))
}
