//! GDB's `x`: memory as numbers, strings or instructions.

use rankscope_debug::{Answer, Refusal, Reply};
use rankscope_values::debugging::symbolic;
use rankscope_values::{Absent, Scope};

use crate::{Standpoint, code, values};

const MOST_UNITS: u32 = 1 << 16;

fn label(scope: &Scope, address: u64) -> String {
    symbolic(scope.target(), address)
        .map_or(format!("{address:#x}:"), |name| format!("{address:#x} <{name}>:"))
}

fn add_strings(scope: &Scope, mut address: u64, count: u32, lines: &mut Vec<String>) -> Result<(), Absent> {
    for _ in 0..count {
        let (text, length) = scope.string_at(address)?;
        lines.push(format!("{}\t{text}", label(scope, address)));
        address = address.wrapping_add(length);
    }
    Ok(())
}

fn add_numbers(
    scope: &Scope,
    start: u64,
    count: u32,
    (format, size): (char, u64),
    lines: &mut Vec<String>,
) -> Result<(), Absent> {
    let per_line = if format == 'a' { 2 } else { (16 / size).min(8) };
    for index in 0..u64::from(count) {
        let address = start.wrapping_add(index * size);
        let text = scope.unit_at(address, format, size)?;
        match lines.last_mut().filter(|_| index % per_line != 0) {
            Some(line) => *line += &format!("\t{text}"),
            None => lines.push(format!("{}\t{text}", label(scope, address))),
        }
    }
    Ok(())
}

pub fn examine(here: &Standpoint, expression: &str, count: u32, format: char, size: Option<char>) -> Answer {
    let size = match (size, format) {
        (_, 'a') | (Some('g'), _) | (None, 'f') => 8,
        (Some('b'), _) | (None, 'c') => 1,
        (Some('h'), _) => 2,
        (Some('w') | None, _) => 4,
        (Some(other), _) => {
            return Err(Refusal::because(format!("`{other}` is not a size; use b, h, w or g")));
        }
    };
    let (scope, count, mut lines) = (&here.scope(), count.clamp(1, MOST_UNITS), Vec::new());
    let address = values::reading(scope, expression, || scope.address_in(scope.evaluate(expression)?))?;
    let outcome = match format {
        's' => add_strings(scope, address, count, &mut lines),
        'i' => {
            let instructions = code::around(here, address, 0, count);
            let mark = |is_current| if is_current { "=>" } else { "  " };
            lines.extend(
                instructions
                    .iter()
                    .map(|it| format!("{} {}\t{}", mark(it.is_current), label(scope, it.address), it.text)),
            );
            if lines.is_empty() { Err(Absent::Unreadable(address)) } else { Ok(()) }
        }
        'x' | 'z' | 'o' | 't' | 'd' | 'u' | 'c' | 'a' | 'f' => {
            add_numbers(scope, address, count, (format, size), &mut lines)
        }
        _ => {
            return Err(Refusal::because(format!(
                "`/{format}` is not a format; use x, o, t, d, u, c, a, f, s or i"
            )));
        }
    };
    match outcome {
        Err(why) if lines.is_empty() => Err(Refusal::because(why)),
        outcome => {
            lines.extend(outcome.err().map(|why| format!("<{why}>")));
            Ok(Reply::Text(lines.join("\n")))
        }
    }
}
