//! Commands that choose ranks.

use rankscope_debug::{Action, Place, Query, Reply};
use rankscope_model::RankSet;

use super::{Command, Takes, words};
use crate::Item;
use crate::debugger::accepted;
use crate::turn::{Done, Turn};

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["focus", "rank"],
        takes: Takes::Ranks,
        usage: "[RANKS] [where CONDITION]",
        help: "Choose the ranks that commands act on\n\
               RANKS are numbers, ranges, groups, `all`, `stopped` and `running`, or `not` and those. A condition\n\
               is evaluated once, on all ranks or on those named.\n  focus 0-3,7\n  focus not 0\n  \
               focus where n < 0\n  focus workers where residual > 1\n  focus all",
        run: focus,
    },
    Command {
        names: &["on"],
        takes: Takes::Ranks,
        usage: "RANKS COMMAND",
        help: "Give one command to other ranks than those in focus\n  on 3 backtrace\n  on all continue",
        run: on,
    },
    Command {
        names: &["group"],
        takes: Takes::Ranks,
        usage: "NAME [RANKS] [where CONDITION]",
        help: "Name some ranks; by default those in focus\n  group workers not 0\n  group edge where left < 0",
        run: |turn, arguments| {
            let (name, ranks) = words::split(arguments);
            let ranks = ranks.trim_start_matches('=').trim();
            let ranks = if ranks.is_empty() { turn.ranks.clone() } else { choose(turn, ranks)? };
            turn.debugger.name_group(name, ranks.clone())?;
            turn.remark(format!("`{name}` is {}", ranks.phrase()));
            Ok(())
        },
    },
    Command {
        names: &["ungroup"],
        takes: Takes::Ranks,
        usage: "NAME",
        help: "Forget a group",
        run: |turn, name| turn.debugger.forget_group(name),
    },
    Command {
        names: &["info groups"],
        takes: Takes::Nothing,
        usage: "",
        help: "List the groups",
        run: |turn, _| {
            let debugger = &turn.debugger;
            let built_in = crate::focus::BUILT_IN
                .into_iter()
                .filter_map(|it| Some((it, debugger.parse_ranks(it).ok()?)));
            let named = debugger.groups().iter().map(|(name, ranks)| (name.as_str(), ranks.clone()));
            let rows = built_in.chain(named).map(|(name, ranks)| vec![name.to_owned(), ranks.to_string()]);
            let rows = [vec!["group".to_owned(), "ranks".to_owned()]].into_iter().chain(rows).collect();
            turn.say(Item::Table { rows });
            Ok(())
        },
    },
    Command {
        names: &["status", "info program"],
        takes: Takes::Nothing,
        usage: "",
        help: "Show where every rank is, in focus or not",
        run: |turn, _| {
            turn.tell_states(&turn.debugger.all());
            Ok(())
        },
    },
    Command {
        names: &["info ranks", "info inferiors"],
        takes: Takes::Nothing,
        usage: "",
        help: "List the ranks' hosts, process ids and programs",
        run: processes,
    },
];

/// There is at least one.
fn choose(turn: &mut Turn, text: &str) -> Result<RankSet, String> {
    let (named, condition) = words::around(text, "where");
    let ranks = if named.is_empty() { turn.debugger.all() } else { turn.debugger.parse_ranks(named)? };
    if ranks.is_empty() {
        return Err(format!("`{named}` has no ranks"));
    }
    let Some(condition) = condition else { return Ok(ranks) };
    let before = std::mem::replace(&mut turn.ranks, ranks);
    let answers = turn.query(Query::Holds(condition.to_owned()));
    turn.ranks = before;
    let answers = answers?;
    if accepted(&answers).is_empty() {
        let refusals = answers.groups().into_iter().filter_map(|(_, answer)| answer.clone().err());
        return Err(refusals.max().map(|refusal| refusal.to_string()).unwrap_or_default());
    }
    turn.tell_refusals(&answers);
    let fitting = answers.filter_map(|answer| (*answer == Ok(Reply::Truth(true))).then_some(())).ranks();
    Some(fitting).filter(|it| !it.is_empty()).ok_or_else(|| format!("`{condition}` holds on no rank"))
}

fn focus(turn: &mut Turn, arguments: &str) -> Done {
    if !arguments.is_empty() {
        let ranks = choose(turn, arguments)?;
        turn.debugger.set_focus(&ranks)?;
        (turn.ranks, turn.memory.listed) = (ranks, None);
    }
    turn.say(Item::Focus { ranks: turn.debugger.focus().clone() });
    Ok(())
}

fn on(turn: &mut Turn, arguments: &str) -> Done {
    let (named, command) = match words::split(arguments) {
        ("not", rest) => (format!("not {}", words::split(rest).0), words::split(rest).1),
        (named, command) => (named.to_owned(), command),
    };
    if command.is_empty() {
        return Err("write `on RANKS COMMAND`, as in `on 3 backtrace`".to_owned());
    }
    turn.ranks = choose(turn, &named)?;
    turn.perform(command);
    if !turn.memory.repeat.is_empty() {
        turn.memory.repeat.insert_str(0, &format!("on {named} "));
    }
    Ok(())
}

fn processes(turn: &mut Turn, _: &str) -> Done {
    let answers = turn.debugger.ask(&turn.live_ranks()?, Place::default(), Action::Identify);
    let mut rows = vec![["rank", "host", "pid", "program"].map(String::from).to_vec()];
    for (ranks, answer) in answers.groups() {
        if let Ok(Reply::Process { host, pid, program }) = answer {
            rows.push(vec![ranks.to_string(), host.clone(), pid.to_string(), program.clone()]);
        }
    }
    turn.say(Item::Table { rows });
    turn.tell_refusals(&answers);
    Ok(())
}
