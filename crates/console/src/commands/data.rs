//! Commands that show and change values.

use rankscope_debug::{Motion, Query, Refusal, Reply, Shown, Which};

use super::{Command, Takes, source, words};
use crate::debugger::{accepted, among, assign};
use crate::turn::{Done, Turn};
use crate::{Display, Item, Pace, Row, Values};

const FORMATS: &str = "xduotacfsz";
const SIZES: &str = "bhwg";

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["print", "p", "inspect", "output"],
        takes: Takes::Expression,
        usage: "[EXPR]",
        help: "Show a value; ranks that agree share a line\n\
               It is written in the frame's language, and may assign or call. After `/` comes a format: x, d, u,\n\
               o, t (binary), a (address), c, f, s or z (padded hex). `$` is the last value that was shown or\n\
               returned, `$$` the one before it, and `$3` the third.\n  print grid->n\n  print/x flags\n  print *$.next\n  \
               print u[0]@8\n  print a(1:3,2)\n  print steps = 3\n  print norm(u, n)",
        run: print,
    },
    Command {
        names: &["call"],
        takes: Takes::Expression,
        usage: "FUNCTION(ARGUMENTS)",
        help: "Run a function of the program on each rank, and show its result\n  call dump_grid(grid)",
        run: print,
    },
    Command {
        names: &["set variable", "set var"],
        takes: Takes::Expression,
        usage: "NAME = EXPR",
        help: "Change a variable on each rank\n\
               One whose name starts with `$` is the debugger's, and takes any type.\n  set var dt = dt / 2\n  set $old = cell->next",
        run: assign_to,
    },
    Command {
        names: &["display"],
        takes: Takes::Expression,
        usage: "[EXPR]",
        help: "Show a value at each stop\n  display residual\n  display/x mask\n  display/i $pc",
        run: display,
    },
    Command {
        names: &["undisplay", "delete display"],
        takes: Takes::Other,
        usage: "[NUMBER]...",
        help: "Stop showing values; without numbers, all",
        run: undisplay,
    },
    Command {
        names: &["info display"],
        takes: Takes::Nothing,
        usage: "",
        help: "List what is shown at each stop",
        run: |turn, _| {
            let rows = turn.debugger.displays.iter().map(|it| vec![it.id.to_string(), it.expression.clone()]);
            let rows = [vec!["number".to_owned(), "expression".to_owned()]].into_iter().chain(rows).collect();
            turn.say(Item::Table { rows });
            Ok(())
        },
    },
    Command {
        names: &["ptype", "pt"],
        takes: Takes::Expression,
        usage: "EXPR|TYPE",
        help: "Show a type with its members\n  ptype grid",
        run: |turn, text| texts(turn, Query::TypeOf { expression: text.to_owned(), expanded: true }),
    },
    Command {
        names: &["whatis"],
        takes: Takes::Expression,
        usage: "EXPR|TYPE",
        help: "Name a value's type\n  whatis grid->cells",
        run: |turn, text| texts(turn, Query::TypeOf { expression: text.to_owned(), expanded: false }),
    },
    Command {
        names: &["x"],
        takes: Takes::Expression,
        usage: "ADDRESS",
        help: "Show memory\n\
               After `/` come a count, a format of `print` or i (instructions), and a size: b, h, w or g.\n  \
               x/8gf u\n  x/s name\n  x/4i $pc",
        run: examine,
    },
    Command {
        names: &["info locals"],
        takes: Takes::Nothing,
        usage: "",
        help: "Show the frame's local variables",
        run: |turn, _| variables(turn, Which::Locals, "", "there are no local variables"),
    },
    Command {
        names: &["info args"],
        takes: Takes::Nothing,
        usage: "",
        help: "Show the frame's arguments",
        run: |turn, _| variables(turn, Which::Arguments, "", "there are no arguments"),
    },
    Command {
        names: &["info globals", "info variables"],
        takes: Takes::Other,
        usage: "[NAME]...",
        help: "Show the global variables of the frame's file, and of the modules that it uses",
        run: |turn, names| variables(turn, Which::Globals, names, "there are no such global variables"),
    },
    Command {
        names: &["info registers", "info r"],
        takes: Takes::Other,
        usage: "[NAME]...",
        help: "Show the general registers, or the named ones\n  info registers rip rsp",
        run: |turn, names| {
            let which = if names.is_empty() { Which::Registers } else { Which::AllRegisters };
            variables(turn, which, names, "there is no such register")
        },
    },
    Command {
        names: &["info all-registers"],
        takes: Takes::Nothing,
        usage: "",
        help: "Show the vector registers too",
        run: |turn, _| variables(turn, Which::AllRegisters, "", "there are no registers"),
    },
];

pub fn value_of(reply: &Reply) -> Option<Shown> {
    if let Reply::Value(shown) = reply { Some(shown.clone()) } else { None }
}

pub fn text_of(reply: &Reply) -> Option<String> {
    if let Reply::Text(text) = reply { Some(text.clone()) } else { None }
}

fn formatted(arguments: &str) -> Result<(Option<char>, &str), String> {
    match words::modifiers(arguments) {
        ("", expression) => Ok((None, expression)),
        (_, "") => Err("an expression must follow the format".to_owned()),
        (letter, expression) if letter.len() == 1 && FORMATS.contains(letter) => {
            Ok((letter.chars().next(), expression))
        }
        (letters, _) => {
            Err(format!("`/{letters}` is no format; write one of x, d, u, o, t, a, c, f, s and z"))
        }
    }
}

/// The text before the sign, if the expression assigns.
fn assigned(expression: &str) -> Option<&str> {
    let assigns = |&at: &usize| {
        let (before, after) = expression.split_at(at);
        let compares =
            before.ends_with(['=', '!', '<', '>']) && !before.ends_with("<<") && !before.ends_with(">>");
        after.starts_with('=') && !after.starts_with("==") && !compares
    };
    words::outer_positions(expression).into_iter().find(assigns).map(|at| &expression[..at])
}

fn is_in_fortran(turn: &mut Turn) -> Result<bool, String> {
    Ok(source::selected_location(turn)?.file.is_some_and(|file| rankscope_model::units::is_fortran(&file)))
}

fn print(turn: &mut Turn, arguments: &str) -> Done {
    let completed = match words::modifiers(arguments) {
        (_, "") if turn.memory.last_value == 0 => {
            return Err("write `print EXPR`; `help print` has examples".to_owned());
        }
        (_, "") => format!("{arguments} $"),
        _ => arguments.to_owned(),
    };
    let (format, expression) = formatted(completed.trim())?;
    // Fortran's `/=` compares, and C's divides.
    if let Some(target) = assigned(expression)
        && !(target.ends_with('/') && is_in_fortran(turn)?)
    {
        return change(turn, expression, false);
    }
    let next = turn.memory.last_value.saturating_add(1);
    let number = Some(next);
    let answers = turn.query(Query::Print { expression: expression.to_owned(), format, number })?;
    let callers = answers.filter_map(|answer| (*answer == Err(Refusal::NeedsCall)).then_some(())).ranks();
    let others = among(&answers, &answers.ranks().without(&callers));
    if callers.is_empty() || !accepted(&others).is_empty() {
        turn.answer(&others, value_of, |turn, values| {
            turn.memory.last_value = next;
            turn.say(Item::Values(Values { number, ..Values::of(expression, &values) }))
        });
    }
    if !callers.is_empty() {
        let answers =
            turn.debugger.resume(&callers, turn.place.clone(), Motion::Call(expression.to_owned()), 1);
        turn.tell_refusals(&answers);
        assign(&mut turn.memory.calls, &accepted(&answers), expression.to_owned());
        // Even a view that does not wait for motions wants a value as its answer.
        turn.pace = if turn.pace == Pace::Immediate { Pace::Prompt } else { turn.pace };
        turn.settle(&accepted(&answers));
    }
    Ok(())
}

/// A breakpoint's commands may count at each of very many hits, so there nothing is shown.
pub fn assign_to(turn: &mut Turn, assignment: &str) -> Done {
    change(turn, assignment, turn.memory.lists.is_running)
}

fn change(turn: &mut Turn, assignment: &str, is_quiet: bool) -> Done {
    let target = assigned(assignment).ok_or("write `set var NAME = EXPR`")?;
    let name = target.trim_end_matches(|letter| "+-*/%&|^<>".contains(letter)).trim();
    let answers = turn.query(Query::Assign(assignment.to_owned()))?;
    let shown = |reply: &Reply| value_of(reply).filter(|_| !is_quiet);
    turn.answer(&answers, shown, |turn, values| turn.say(Item::Values(Values::of(name, &values))));
    Ok(())
}

fn display(turn: &mut Turn, arguments: &str) -> Done {
    let (format, expression) = match words::modifiers(arguments) {
        ("i", address) if !address.is_empty() => (Some('i'), address),
        _ => formatted(arguments)?,
    };
    let mut first = 0;
    if !expression.is_empty() {
        first = turn.memory.last_display + 1;
        let display = Display { id: first, expression: expression.to_owned(), format };
        let answers = turn.query(display.query())?;
        if accepted(&answers).is_empty() {
            turn.tell_refusals(&answers);
            return Ok(());
        }
        turn.memory.last_display = first;
        turn.debugger.displays.push(display);
    }
    turn.tell_displays(&turn.ranks.among(&turn.debugger.stopped()), first);
    Ok(())
}

fn undisplay(turn: &mut Turn, arguments: &str) -> Done {
    let displays = &mut turn.debugger.displays;
    let known: Vec<u32> = displays.iter().map(|it| it.id).collect();
    let by_text = displays.iter().find(|it| it.expression == arguments).map(|it| Ok(vec![it.id]));
    let ids = by_text.unwrap_or_else(|| words::ids(arguments, &known))?;
    if let Some(id) = ids.iter().find(|id| !known.contains(id)) {
        return Err(format!("there is no display {id}; `info display` lists them"));
    }
    displays.retain(|it| !ids.contains(&it.id));
    Ok(())
}

fn texts(turn: &mut Turn, query: Query) -> Done {
    let answers = turn.query(query)?;
    turn.tell_texts(&answers, text_of);
    Ok(())
}

fn examine(turn: &mut Turn, arguments: &str) -> Done {
    let (modifiers, expression) = words::modifiers(arguments);
    if expression.is_empty() {
        return Err("an address must follow the format, as in `x/8gf u`".to_owned());
    }
    let (count, letters) = modifiers.split_at(modifiers.find(char::is_alphabetic).unwrap_or(modifiers.len()));
    let (mut format, mut size) = ('x', None);
    for letter in letters.chars() {
        match letter {
            _ if SIZES.contains(letter) => size = Some(letter),
            _ if FORMATS.contains(letter) || letter == 'i' => format = letter,
            _ => return Err(format!("`{letter}` is no format or size; `help x` lists them")),
        }
    }
    texts(
        turn,
        Query::Examine { expression: expression.to_owned(), count: words::count(count)?, format, size },
    )
}

fn variables(turn: &mut Turn, which: Which, names: &str, if_none: &str) -> Done {
    let answers = turn.query(Query::Variables(which))?;
    let names: Vec<&str> = names.split_whitespace().map(|name| name.trim_start_matches('$')).collect();
    let mut rows = crate::rows(&answers);
    let known = || rows.iter().map(|(name, _)| name.trim_start_matches('$'));
    if let Some(name) = names.iter().find(|name| !rows.is_empty() && !known().any(|known| known == **name)) {
        return Err(format!(
            "there is no `{name}`{}",
            crate::nearest::hint(name, known()).unwrap_or_default()
        ));
    }
    rows.retain(|(name, _)| names.is_empty() || names.contains(&name.trim_start_matches('$')));
    if !rows.is_empty() {
        let is_raw = matches!(which, Which::Registers | Which::AllRegisters);
        let show = |row: &Row| if is_raw { Values::of(&row.0, &row.1) } else { Values::by_gist(row) };
        turn.say(Item::Variables { variables: rows.iter().map(show).collect() });
    } else if !accepted(&answers).is_empty() {
        turn.remark(if_none);
    }
    turn.tell_refusals(&answers);
    Ok(())
}
