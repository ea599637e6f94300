//! Questions about values. Each needs only a [`Scope`], which may be that of a thread on a GPU.

use rankscope_debug::{Answer, Elements, Refusal, Reply, Shown, Statistics, Which};
use rankscope_inspect::dwarf::Die;
use rankscope_values::debugging::{CallPlan, Write};
use rankscope_values::{Absent, Effort, Scope, Value};

use crate::Standpoint;
use crate::mistakes::refusal;

const FORMATS: &str = "xzotducafs";
const MOST_PARTS: u64 = 10_000;

/// What `read` makes of the text, unless that would take a call.
pub fn reading<T>(scope: &Scope, text: &str, read: impl FnOnce() -> Result<T, Absent>) -> Result<T, Refusal> {
    if scope.calls_program(text) {
        return Err(Refusal::NeedsCall);
    }
    read().map_err(|why| refusal(scope, text, why))
}

fn shown(scope: &Scope, expression: &str, value: Result<Value, Absent>, format: Option<char>) -> Shown {
    let (parts, is_array) = value.as_ref().map_or((0, false), |value| scope.count_parts(value));
    let (text, gist) = scope.shown(value, format);
    let (name, expression) = (expression.to_owned(), expression.to_owned());
    Shown { name, expression, text, gist, parts, is_array, ..Shown::default() }
}

fn described(scope: &Scope, expression: &str, value: Result<Value, Absent>, format: Option<char>) -> Shown {
    let note = scope.rests_on_unassigned(expression).map(|name| match name == expression {
        true => "not yet assigned".to_owned(),
        false => format!("{name} is not yet assigned"),
    });
    let type_name = scope.type_name(expression, value.as_ref().ok());
    Shown { note, type_name, ..shown(scope, expression, value, format) }
}

pub fn print(
    scope: &Scope,
    expression: &str,
    format: Option<char>,
    number: Option<u32>,
) -> Result<Shown, Refusal> {
    if let Some(letter) = format.filter(|letter| !FORMATS.contains(*letter)) {
        return Err(Refusal::because(format!(
            "`/{letter}` is not a format; use x, z, o, t, d, u, c, a, f or s"
        )));
    }
    // That a value is optimised out or unreadable is an answer, and no mistake of the user's.
    let value = reading(scope, expression, || match scope.evaluate(expression) {
        Err(why @ (Absent::NoSuchName(_) | Absent::Invalid(_))) => Err(why),
        value => Ok(value),
    })?;
    let shown = described(scope, expression.trim(), value.clone(), format);
    if number.is_some() {
        scope.keep(number, value);
    }
    Ok(shown)
}

pub fn holds(scope: &Scope, text: &str) -> Answer {
    reading(scope, text, || scope.holds(text)).map(Reply::Truth)
}

pub fn type_of(scope: &Scope, text: &str, expanded: bool) -> Answer {
    scope.describe_type(text, expanded).map(Reply::Text).map_err(|why| refusal(scope, text, why))
}

pub fn assign(here: &Standpoint, text: &str) -> Answer {
    let scope = here.scope();
    let assignment = scope.assignment(text).map_err(|why| refusal(&scope, text, why))?;
    for write in &assignment.writes {
        match write {
            Write::Device { frame, name, offset, bytes } => {
                here.process.write_device_register(*frame, name, *offset, bytes)?;
            }
            Write::Kept(name, value) => {
                here.process.kept().into_iter().for_each(|it| it.set(name, value.clone()))
            }
            Write::Memory(address, bytes) => here.process.write_memory(*address, bytes)?,
            Write::Register(number, bytes) => {
                here.process.write_register(here.cursor.thread, *number, bytes)?
            }
        }
    }
    // A new program counter or stack pointer may have taken the frame away.
    let after = Standpoint::new(here.process, here.cursor)
        .or_else(|_| Standpoint::new(here.process, crate::Cursor { frame: 0, ..here.cursor }))?;
    let scope = after.scope();
    let shown = described(&scope, &assignment.target, scope.evaluate(&assignment.target), None);
    Ok(Reply::Value(Shown { note: None, ..shown }))
}

pub fn variables(scope: &Scope, which: Which) -> Answer {
    if !scope.is_described() {
        return Err(Refusal::because("this frame has no debug info; `up` leads to its callers"));
    }
    let (scope, mut names): (_, Vec<String>) = match which {
        Which::Arguments => (scope.clone(), scope.arguments().into_iter().map(Into::into).collect()),
        Which::Locals => (scope.clone(), scope.own_variables().into_iter().map(Into::into).collect()),
        _ => {
            let used = scope.used_variables().into_iter().map(Into::into);
            (scope.without_locals(), scope.file_variables().into_iter().chain(used).collect())
        }
    };
    let (mut seen, brief) = (std::collections::HashSet::new(), scope.with_effort(Effort::Glance));
    names.retain(|name| seen.insert(name.clone()));
    Ok(Reply::Values(names.iter().map(|name| described(&brief, name, scope.evaluate(name), None)).collect()))
}

pub fn parts(scope: &Scope, text: &str, skip: u64, most: u64) -> Answer {
    let parts =
        reading(scope, text, || scope.parts_of(text, skip..skip.saturating_add(most.min(MOST_PARTS))))?;
    let brief = scope.with_effort(Effort::Glance);
    let parts = parts.into_iter().map(|part| Shown {
        name: part.name,
        type_name: part.type_name,
        ..shown(&brief, &part.expression, part.value, None)
    });
    Ok(Reply::Values(parts.collect()))
}

pub fn statistics(scope: &Scope, text: &str, skip: u64, most: u64) -> Answer {
    let found = reading(scope, text, || scope.statistics(scope.evaluate(text)?, skip, most))?;
    let rankscope_values::debugging::Statistics { count, nans, infinities, zeros, finite, first_bad } = found;
    let [least, greatest, mean, deviation] = finite.map(|texts| texts.map(Some)).unwrap_or_default();
    Ok(Reply::Statistics(Statistics {
        count,
        nans,
        infinities,
        zeros,
        least,
        greatest,
        mean,
        deviation,
        first_bad,
    }))
}

pub fn elements(scope: &Scope, text: &str, skip: u64, most: u64) -> Answer {
    let found = reading(scope, text, || scope.elements(scope.evaluate(text)?, skip, most))?;
    let rankscope_values::debugging::Elements { dtype, dimensions, is_column_major, bytes } = found;
    Ok(Reply::Array(Elements { dtype, dimensions, is_column_major, bytes }))
}

/// A value as a tracepoint logs it: reals read back exactly, what is absent stands in `<>`, and a pointer
/// says only whether it leads to memory, since addresses differ between runs.
pub fn logged(scope: &Scope, expression: &str) -> String {
    const MOST_LOCALS: usize = 32;
    if expression == rankscope_debug::LOCALS {
        let brief = scope.with_effort(Effort::Glance);
        let mut names: Vec<String> = scope.arguments().into_iter().map(Into::into).collect();
        names.extend(scope.own_variables().into_iter().map(Into::into));
        let mut seen = std::collections::HashSet::new();
        names.retain(|name| seen.insert(name.clone()));
        let pair = |name: &String| match brief.is_unassigned(name) {
            true => format!("{name} = <not yet assigned>"),
            false => format!("{name} = {}", brief.text_without_addresses(brief.evaluate(name))),
        };
        let more = (names.len() > MOST_LOCALS).then(|| "...".to_owned());
        return format!(
            "{{{}}}",
            names.iter().take(MOST_LOCALS).map(pair).chain(more).collect::<Vec<_>>().join(", ")
        );
    }
    match scope.calls_program(expression) {
        true => "<a tracepoint cannot call the program's functions>".to_owned(),
        false => scope.text_without_addresses(scope.evaluate(expression)),
    }
}

/// The value that a watchpoint looks at, its address and its size.
pub fn watched(scope: &Scope, expression: &str) -> Result<(Value, u64, u64), Refusal> {
    scope
        .evaluate(expression)
        .and_then(|it| scope.in_memory(it))
        .map_err(|why| refusal(scope, expression, why))
}

/// The stack below `free_below` may be used.
pub fn plan_call(scope: &Scope, text: &str, free_below: u64) -> Result<CallPlan, Refusal> {
    scope.with_functions().plan_call(text, free_below).map_err(|why| refusal(scope, text, why))
}

/// What `function` has just returned, from the registers of the scope's thread. None if it returns nothing.
pub fn returned(scope: &Scope, function: Option<Die>) -> Option<String> {
    scope.returned(function, None)
}
