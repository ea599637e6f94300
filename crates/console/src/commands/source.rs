//! Locations as the user writes them, and the commands that show source and instructions.

use rankscope_debug::{Query, Reply, Selection, Spot};
use rankscope_model::Location;

use super::{Command, Takes, words};
use crate::turn::{Done, Turn};
use crate::{Group, Item, Listing};

const LINES_LISTED: u32 = 10;
const MOST_INSTRUCTIONS: u64 = 2000;

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["list", "l"],
        takes: Takes::Location,
        usage: "[LOCATION[,LAST] | - | .]",
        help: "Show the source around the selected frame or a location, and then further lines\n  list\n  \
               list exchange\n  list solver.c:10,40\n  list -",
        run: list,
    },
    Command {
        names: &["disassemble", "disas"],
        takes: Takes::Location,
        usage: "[LOCATION | ADDRESS,END | ADDRESS,+LENGTH]",
        help: "Show a function's instructions, as the first rank in focus has them\n  disassemble\n  \
               disassemble exchange\n  disassemble $pc,+32",
        run: disassemble,
    },
    Command {
        names: &["info line"],
        takes: Takes::Location,
        usage: "[LOCATION]",
        help: "Show where a breakpoint at this location would go",
        run: |turn, location| {
            let spot = spot(turn, location)?;
            let answers = turn.query(Query::Locate(spot))?;
            let text = |reply: &Reply| match reply {
                Reply::Placed(places) => Some(places.iter().map(with_offset).collect::<Vec<_>>().join("\n")),
                _ => None,
            };
            turn.tell_texts(&answers, text);
            Ok(())
        },
    },
];

fn with_offset(place: &Location) -> String {
    match (&place.module, place.offset) {
        (Some(module), Some(offset)) => {
            format!("{place}, at {}+{offset:#x}", rankscope_model::units::file_name(module))
        }
        _ => place.to_string(),
    }
}

/// Fortran's first, since its `main` is the runtime's.
pub fn main_programs() -> [Spot; 3] {
    ["MAIN__", "_QQmain", "main"].map(|name| Spot::Function { file: None, name: name.to_owned() })
}

pub fn selected_location(turn: &mut Turn) -> Result<Location, String> {
    match turn.ask_lead(Query::Select(Selection::Unchanged))? {
        Reply::Frame { frame, .. } => Ok(frame.location),
        _ => Ok(Location::default()),
    }
}

/// The line that the first rank is at; before the start, that of the main program.
fn current_line(turn: &mut Turn) -> Result<(String, u32), String> {
    if let Some(line) = turn.memory.last_line.clone().filter(|_| turn.lead().is_err()) {
        return Ok(line);
    }
    let of = |location: Location| location.file.zip(location.line);
    let selected = of(selected_location(turn)?).filter(|_| turn.debugger.has_moved());
    let of_main = |spot| match turn.ask_lead(Query::Locate(spot)) {
        Ok(Reply::Placed(places)) => places.into_iter().find_map(of),
        _ => None,
    };
    let line = selected.or_else(|| main_programs().into_iter().find_map(of_main));
    line.ok_or_else(|| "there is no current source file; write FILE:LINE, and compile with -g".to_owned())
}

/// An address that an expression gives on the first rank.
fn address(turn: &mut Turn, expression: &str) -> Result<u64, String> {
    let hex = |text: &str| {
        let digits = text.split_once("0x")?.1;
        u64::from_str_radix(digits.split(|it: char| !it.is_ascii_hexdigit()).next()?, 16).ok()
    };
    match turn.ask_lead(Query::print(expression, Some('x')))? {
        Reply::Value(shown) => hex(&shown.text),
        _ => None,
    }
    .ok_or_else(|| format!("`{expression}` is not an address"))
}

/// The first rank's instruction at this address, which other ranks and later runs have elsewhere.
fn in_every_rank(turn: &mut Turn, address: u64) -> Spot {
    let location = match turn.ask_lead(Query::InstructionsAt { address, skip: 0, count: 1 }) {
        Ok(Reply::Instructions(mut found)) => found.pop().unwrap_or_default().location,
        _ => Location::default(),
    };
    let in_module = location.module.zip(location.offset);
    in_module.map_or(Spot::Address(address), |(module, offset)| Spot::Offset { module, offset })
}

/// Besides what a [`Spot`] reads: nothing, `12`, `+3`, `-3` and `*EXPR`.
pub fn spot(turn: &mut Turn, text: &str) -> Result<Spot, String> {
    let Ok(number) = (if text.is_empty() { "+0" } else { text }).parse::<i64>() else {
        return match (text.parse(), text.strip_prefix('*')) {
            (Err(_), Some(expression)) => address(turn, expression).map(|at| in_every_rank(turn, at)),
            (Ok(Spot::Address(at)), _) => Ok(in_every_rank(turn, at)),
            (parsed, _) => parsed,
        };
    };
    let is_absolute = text.starts_with(|letter: char| letter.is_ascii_digit());
    let (file, from) = match turn.memory.listed.clone() {
        Some((file, ..)) if is_absolute => (file, 0),
        _ => current_line(turn).map(|(file, line)| (file, if is_absolute { 0 } else { line }))?,
    };
    match u32::try_from(number.saturating_add(from.into())) {
        Ok(line @ 1..) => Ok(Spot::Line { file, line }),
        _ => Err(format!("there is no line {text}")),
    }
}

fn list(turn: &mut Turn, arguments: &str) -> Done {
    let from = |file, line, count: u32| Query::Source {
        spot: Some(Spot::Line { file, line }),
        before: 0,
        after: count.saturating_sub(1),
    };
    let around = |spot| Query::Source { spot, before: LINES_LISTED / 2, after: LINES_LISTED / 2 - 1 };
    let query = match (&words::list(arguments)[..], turn.memory.listed.clone()) {
        (["" | "+"], Some((file, _, last))) => from(file, last.saturating_add(1), LINES_LISTED),
        (["-"], Some((file, 1, _))) => return Err(format!("this is the start of {file}")),
        (["-"], Some((file, first, _))) => {
            let line = first.saturating_sub(LINES_LISTED).max(1);
            from(file, line, first - line)
        }
        (["" | "." | "+" | "-"], _) if turn.debugger.has_moved() => around(None),
        (["" | "." | "+" | "-"], _) => around(Some(spot(turn, "")?)),
        ([location], _) => around(Some(spot(turn, location)?)),
        ([first, last], _) => match spot(turn, first)? {
            Spot::Line { file, line } if last.is_empty() => from(file, line, LINES_LISTED),
            Spot::Line { file, line } => {
                let last: u32 = words::number(last, "a line's number")?;
                from(
                    file,
                    line,
                    last.checked_sub(line).ok_or("the last line is before the first")?.saturating_add(1),
                )
            }
            _ => return Err("a range starts at a line, as in `list solver.c:10,40`".to_owned()),
        },
        _ => return Err("write `list LOCATION` or `list FIRST,LAST`".to_owned()),
    };
    let is_same_everywhere = matches!(query, Query::Source { spot: Some(_), .. });
    let mut answers = turn.query(query)?;
    if let Some(rank) = crate::debugger::accepted(&answers).first().filter(|_| is_same_everywhere) {
        answers = answers.of(rank).map(|answer| (turn.debugger.all(), answer.clone())).into_iter().collect();
    }
    let listing = |reply: &Reply| match reply.clone() {
        Reply::Source { file, first_line, lines, marked } => {
            Some(Listing { file, first_line, lines, marked })
        }
        _ => None,
    };
    turn.answer(&answers, listing, |turn, listings| {
        let groups = Group::all(&listings);
        let Listing { file, first_line, lines, .. } = &groups[0].value;
        let last = first_line.saturating_add(lines.len() as u32).saturating_sub(1);
        turn.memory.listed = Some((file.clone(), *first_line, last));
        turn.memory.repeat = if arguments == "-" { "list -" } else { "list" }.to_owned();
        turn.say(Item::Source { groups });
    });
    Ok(())
}

fn disassemble(turn: &mut Turn, arguments: &str) -> Done {
    // Source lines are always named, so GDB's /m and /s change nothing.
    let (query, end) = match words::list(words::modifiers(arguments).1)[..] {
        [""] => (Query::Disassemble(None), u64::MAX),
        [place] if place.starts_with('$') || place.starts_with("0x") => {
            (Query::Disassemble(Some(Spot::Address(address(turn, place)?))), u64::MAX)
        }
        [location] => (Query::Disassemble(Some(spot(turn, location)?)), u64::MAX),
        [first, last] => {
            let start = address(turn, first)?;
            let end = match last.strip_prefix('+') {
                Some(length) => start.saturating_add(address(turn, length)?),
                None => address(turn, last)?,
            };
            let count = end.saturating_sub(start).min(MOST_INSTRUCTIONS) as u32;
            (Query::InstructionsAt { address: start, skip: 0, count }, end)
        }
        _ => return Err("write `disassemble LOCATION` or `disassemble ADDRESS,+LENGTH`".to_owned()),
    };
    if let Reply::Instructions(mut instructions) = turn.ask_lead(query)? {
        instructions.retain(|it| it.address < end);
        turn.say(Item::Instructions { ranks: turn.lead()?.into(), instructions });
    }
    Ok(())
}
