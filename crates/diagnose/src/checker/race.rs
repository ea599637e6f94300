//! The two sides of a data race, and what would order them.

use super::noun;
use crate::finding::{is_same_line, user_location};
use rankscope_model::Finding;
use rankscope_model::checker::{Checker, Error, Role};
use rankscope_model::units::Bytes;

/// The variable that a statement such as `t = …` or `sum += …` assigns to, and whether it updates it.
fn assigned(statement: &str) -> Option<(&str, bool)> {
    let is_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let mut statement = statement.split("//").next()?.trim();
    // A loop or a condition may stand in front of it.
    while ["for", "if", "while"].contains(&statement.split('(').next()?.trim()) {
        let mut depth = 0;
        let end = statement.find(|letter| {
            depth += i32::from(letter == '(') - i32::from(letter == ')');
            letter == ')' && depth == 0
        })?;
        statement = statement[end + 1..].trim();
    }
    let (left, right) = statement.split_once('=').or(statement.split_once("++"))?;
    let name = left.trim_end_matches(['+', '-', '*', '/', '|', '&', '^']).trim();
    let is_update = !statement.contains('=')
        || left.ends_with(['+', '-', '*', '/', '|', '&', '^'])
        || right.split(|it| !is_name(it)).any(|word| word == name);
    (!name.is_empty() && name.chars().all(is_name) && !right.starts_with('=')).then_some((name, is_update))
}

pub fn explain_race(finding: &mut Finding, error: &Error) {
    let line = finding.location.as_ref().and_then(|it| it.line);
    let own = error.source.as_ref().zip(line).and_then(|(source, line)| source.line(line));
    let other = error.others.iter().find_map(|(role, frames)| match role {
        Role::OtherAccess(access) => Some((*access, user_location(frames))),
        _ => None,
    });
    if let Some((access, (other, place))) = error.access.zip(other.clone()) {
        let is_here = is_same_line(place.as_ref(), finding.location.as_ref());
        let statement = error.other_statement.as_ref().map(|it| format!(" (`{it}`)")).unwrap_or_default();
        let place = match place {
            _ if is_here => " at the same line".to_owned(),
            Some(place) => format!(" at {place}{statement}"),
            None => String::new(),
        };
        finding.evidence.push(format!(
            "nothing orders this {} of {} and another thread's {}{place}",
            noun(access),
            Bytes(access.bytes),
            noun(other)
        ));
    }
    let writes = [(error.access, own), (other.map(|it| it.0), error.other_statement.as_deref())];
    let written =
        writes.into_iter().find_map(|(access, statement)| access?.is_write.then(|| assigned(statement?))?);
    let is_named = |name: &str| {
        error.object.as_ref().and_then(|it| it.name.as_deref()).is_none_or(|it| it.eq_ignore_ascii_case(name))
    };
    finding.advice.push(
        match (error.frames.iter().any(|it| it.openmp), written.filter(|(name, _)| is_named(name))) {
            (true, Some((name, true))) => {
                format!("make `{name}` a reduction, or update it under `omp atomic`")
            }
            (true, Some((name, false))) => {
                format!("if each thread needs its own `{name}`, add private({name})")
            }
            (true, None) => {
                "give each thread its own part, or order the two with a barrier or `omp critical`".to_owned()
            }
            (false, _) => "take one lock around both accesses, or make the variable atomic".to_owned(),
        },
    );
    if error.checker == Checker::Helgrind {
        finding
            .evidence
            .push("helgrind does not see synchronisation that a program builds from atomics".to_owned());
    }
}
