//! Commands that set and change breakpoints, watchpoints and tracepoints.

use rankscope_debug::{Access, Breakpoint, BreakpointId, Effect, Query, Refusal, Reply, Trigger, Visits};

use super::{Command, Takes, source, words};
use crate::Item;
use crate::debugger::accepted;
use crate::turn::{Done, Turn};

const ONCE: Visits = Visits { times: Some(1), ..Visits::ALL };

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["break", "b", "br", "bre", "hbreak"],
        takes: Takes::Location,
        usage: "[-pending] [LOCATION] [thread N] [if CONDITION]",
        help: "Stop the ranks in focus at a line or function\n\
               With -pending it may be in a library that is not loaded yet.\n  break solver.c:120\n  break 12\n  \
               break Grid::exchange if step > 90\n  break -pending plugin_init",
        run: |turn, arguments| at(turn, arguments, Visits::ALL),
    },
    Command {
        names: &["tbreak", "tb"],
        takes: Takes::Location,
        usage: "[-pending] [LOCATION] [thread N] [if CONDITION]",
        help: "As `break`, but each rank stops there only once\n  tbreak solver.c:120",
        run: |turn, arguments| at(turn, arguments, ONCE),
    },
    Command {
        names: &["trace"],
        takes: Takes::Location,
        usage: "[-pending] LOCATION[, EXPR]... [if CONDITION]",
        help: "Log values at a location, without stopping\n  trace solver.f90:120, iter, residual if iter > 90",
        run: trace,
    },
    Command {
        names: &["watch", "wa"],
        takes: Takes::Expression,
        usage: "EXPR [thread N] [if CONDITION]",
        help: "Stop when any thread changes this memory\n\
               The processor watches the bytes that the expression names now, as with GDB's `watch -l`.\n  \
               watch total\n  watch u[17] if u[17] < 0",
        run: |turn, arguments| watch(turn, arguments, Access::Change),
    },
    Command {
        names: &["rwatch", "rw"],
        takes: Takes::Expression,
        usage: "EXPR [thread N] [if CONDITION]",
        help: "Stop when any thread reads this memory\n  rwatch grid->n",
        run: |turn, arguments| watch(turn, arguments, Access::Read),
    },
    Command {
        names: &["awatch", "aw"],
        takes: Takes::Expression,
        usage: "EXPR [thread N] [if CONDITION]",
        help: "Stop when any thread reads or writes this memory\n  awatch flag",
        run: |turn, arguments| watch(turn, arguments, Access::Any),
    },
    Command {
        names: &["catch throw"],
        takes: Takes::Other,
        usage: "[if CONDITION]",
        help: "Stop where a C++ exception is thrown",
        run: |turn, arguments| catch(turn, arguments, Trigger::Throw),
    },
    Command {
        names: &["catch catch"],
        takes: Takes::Other,
        usage: "[if CONDITION]",
        help: "Stop where a C++ exception is caught",
        run: |turn, arguments| catch(turn, arguments, Trigger::Catch),
    },
    Command {
        names: &["condition", "cond"],
        takes: Takes::Expression,
        usage: "NUMBER [CONDITION]",
        help: "Give a breakpoint a condition, or take it away\n  condition 2 i == n - 1\n  condition 2",
        run: condition,
    },
    Command {
        names: &["ignore"],
        takes: Takes::Other,
        usage: "NUMBER COUNT",
        help: "Let each rank in focus pass a breakpoint so many times\n  ignore 1 99",
        run: ignore,
    },
    Command {
        names: &["enable", "en"],
        takes: Takes::Other,
        usage: "[NUMBER]...",
        help: "Turn breakpoints on again; without numbers, all\n  enable 1 3-4",
        run: |turn, arguments| switch(turn, arguments, true),
    },
    Command {
        names: &["disable", "dis", "disa"],
        takes: Takes::Other,
        usage: "[NUMBER]...",
        help: "Turn breakpoints off; without numbers, all\n  disable 2",
        run: |turn, arguments| switch(turn, arguments, false),
    },
    Command {
        names: &["delete", "d", "del"],
        takes: Takes::Other,
        usage: "[NUMBER]...",
        help: "Delete breakpoints, on all ranks; without numbers, all\n  delete 2\n  delete",
        run: |turn, arguments| {
            let ids = chosen(turn, arguments)?;
            delete(turn, &ids)
        },
    },
    Command {
        names: &["clear"],
        takes: Takes::Location,
        usage: "[LOCATION]",
        help: "Delete the breakpoints at a location\n  clear solver.c:120",
        run: clear,
    },
    Command {
        names: &["info breakpoints", "info b", "info watchpoints"],
        takes: Takes::Other,
        usage: "[NUMBER]...",
        help: "List the breakpoints, with each rank's hits",
        run: |turn, arguments| {
            let ids = chosen(turn, arguments)?;
            let mut breakpoints = turn.debugger.breakpoints();
            breakpoints.retain(|row| ids.contains(&row.id));
            breakpoints.iter_mut().for_each(|row| row.commands = turn.memory.lists.of(row.id).to_vec());
            turn.say(Item::Breakpoints { breakpoints });
            Ok(())
        },
    },
];

/// Takes `-pending`, `thread N` and `if CONDITION` from the arguments. The trigger is still to be set.
fn qualifiers<'a>(turn: &Turn, arguments: &'a str) -> Result<(Breakpoint, &'a str), String> {
    let (rest, condition) = words::around(arguments, "if");
    if condition == Some("") {
        return Err("a condition must follow `if`".to_owned());
    }
    let (rest, thread) = match words::around(rest, "thread") {
        (before, Some(number)) if number.starts_with(|it: char| it.is_ascii_digit()) => {
            (before, Some(words::number(number, "a thread's number")?))
        }
        _ => (rest, None),
    };
    let (rest, may_wait) = match words::split(rest) {
        ("-pending" | "-p" | "-f", rest) => (rest, true),
        _ => (rest, turn.memory.breakpoints_may_wait),
    };
    let condition = condition.map(String::from);
    Ok((Breakpoint { condition, thread, may_wait, ..Breakpoint::new(0, Trigger::Throw) }, rest))
}

fn add(turn: &mut Turn, breakpoint: Breakpoint) -> Done {
    let ranks = match breakpoint.trigger {
        Trigger::Watch { .. } => turn.stopped_ranks()?,
        _ => turn.ranks.clone(),
    };
    let (id, answers) = turn.debugger.add_breakpoint(&ranks, turn.place.clone(), breakpoint).map_err(
        |refusal| match refusal {
            Refusal::NoSuchSpot(why) if !why.contains('?') => {
                format!(
                    "{why}\nIf it is in a library that is loaded later, write `-pending` before the location."
                )
            }
            refusal => refusal.to_string(),
        },
    )?;
    tell(turn, id);
    turn.tell_refusals(&answers);
    Ok(())
}

fn tell(turn: &mut Turn, id: BreakpointId) {
    if let Some(row) = turn.debugger.breakpoint_row(id) {
        turn.say(Item::Breakpoint(row));
    }
}

fn at(turn: &mut Turn, arguments: &str, visits: Visits) -> Done {
    let (breakpoint, location) = qualifiers(turn, arguments)?;
    let trigger = Trigger::At(source::spot(turn, location)?);
    add(turn, Breakpoint { trigger, visits, ..breakpoint })
}

fn trace(turn: &mut Turn, arguments: &str) -> Done {
    let (breakpoint, rest) = qualifiers(turn, arguments)?;
    let parts = words::list(rest);
    let trigger = Trigger::At(source::spot(turn, parts[0])?);
    let expressions = parts[1..].iter().filter(|it| !it.is_empty()).map(|&it| it.to_owned()).collect();
    add(turn, Breakpoint { trigger, effect: Effect::Log { expressions, with_stack: false }, ..breakpoint })
}

fn watch(turn: &mut Turn, arguments: &str, access: Access) -> Done {
    let (breakpoint, rest) = qualifiers(turn, arguments)?;
    let expression = match words::split(rest) {
        ("-l" | "-location", expression) => expression,
        _ => rest,
    };
    add(
        turn,
        Breakpoint { trigger: Trigger::Watch { expression: expression.to_owned(), access }, ..breakpoint },
    )
}

pub fn catch(turn: &mut Turn, arguments: &str, trigger: Trigger) -> Done {
    match qualifiers(turn, arguments)? {
        (breakpoint, "") => add(turn, Breakpoint { trigger, may_wait: true, ..breakpoint }),
        (_, rest) => Err(format!("`catch` takes no `{rest}`; it stops for exceptions of every type")),
    }
}

fn condition(turn: &mut Turn, arguments: &str) -> Done {
    let (id, condition) = words::split(arguments);
    let id = words::number(id, "a breakpoint's number")?;
    let condition = Some(condition.to_owned()).filter(|it| !it.is_empty());
    turn.debugger.change_breakpoint(id, |it| it.condition = condition).map_err(|it| it.to_string())?;
    tell(turn, id);
    Ok(())
}

fn ignore(turn: &mut Turn, arguments: &str) -> Done {
    let (id, count) = words::split(arguments);
    let id = words::number(id, "a breakpoint's number")?;
    let count: u64 = words::number(count, "a count; write `ignore NUMBER COUNT`")?;
    turn.debugger.ignore(id, &turn.ranks, count).map_err(|it| it.to_string())?;
    turn.remark(match count {
        0 => format!("the next hit of breakpoint {id} stops"),
        1 => format!("the next hit of breakpoint {id} is ignored"),
        _ => format!("the next {count} hits of breakpoint {id} are ignored"),
    });
    Ok(())
}

/// All of them exist.
fn chosen(turn: &Turn, arguments: &str) -> Result<Vec<BreakpointId>, String> {
    let numbers = arguments.trim_start_matches("breakpoints").trim();
    let ids = words::ids(numbers, &turn.debugger.breakpoint_ids())?;
    ids.iter().try_for_each(|&id| turn.debugger.breakpoint(id).map(drop)).map_err(|it| it.to_string())?;
    Ok(ids)
}

fn switch(turn: &mut Turn, arguments: &str, is_on: bool) -> Done {
    for id in chosen(turn, arguments)? {
        turn.debugger.change_breakpoint(id, |it| it.is_enabled = is_on).map_err(|it| it.to_string())?;
    }
    Ok(())
}

fn delete(turn: &mut Turn, ids: &[BreakpointId]) -> Done {
    ids.iter().try_for_each(|&id| turn.debugger.delete_breakpoint(id)).map_err(|it| it.to_string())
}

fn clear(turn: &mut Turn, location: &str) -> Done {
    let spot = source::spot(turn, location)?;
    let answers =
        turn.debugger.query(&turn.debugger.stopped(), turn.place.clone(), Query::Locate(spot.clone()));
    let places = match accepted(&answers).first().and_then(|rank| answers.of(rank)) {
        Some(Ok(Reply::Placed(places))) => places.clone(),
        _ => Vec::new(),
    };
    let is_there = |&id: &BreakpointId| {
        let is_named = turn.debugger.breakpoint(id).is_ok_and(|it| it.trigger == Trigger::At(spot.clone()));
        let own = turn.debugger.breakpoint_row(id).map(|row| row.places).unwrap_or_default();
        is_named || own.iter().any(|own| places.iter().any(|it| it.to_string() == own.to_string()))
    };
    let ids: Vec<_> = turn.debugger.breakpoint_ids().into_iter().filter(is_there).collect();
    if ids.is_empty() {
        return Err(format!("there is no breakpoint at {spot}; `info breakpoints` lists them"));
    }
    delete(turn, &ids)?;
    ids.iter().for_each(|id| turn.remark(format!("breakpoint {id} is deleted")));
    Ok(())
}
