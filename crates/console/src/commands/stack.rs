//! Commands that show and select threads and frames.

use rankscope_debug::{Answer, Merged, Place, Query, Reply, Selection, Which};
use rankscope_model::{Owner, RankSet, frame};

use super::{Command, Takes, words};
use crate::turn::{Done, Turn};
use crate::{Group, Item, Numbered, Pace, Row, Values};

/// Each takes a question to the ranks.
const FRAMES_WITH_ARGUMENTS: usize = 24;
const OUTER_FRAMES: usize = 12;
const LONGEST_ARGUMENT: usize = 24;

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["backtrace", "bt", "where", "info stack"],
        takes: Takes::Other,
        usage: "[N | -N] [full] [all]",
        help: "Show the stacks; where they differ, as one tree from the main program inwards\n\
               N keeps the innermost frames and -N the outermost. `full` adds the variables, and `all` the\n\
               frames inside MPI and in the middle of a deep stack.\n  backtrace\n  bt 3 full\n  on 7 bt",
        run: backtrace,
    },
    Command {
        names: &["frame", "f", "info frame"],
        takes: Takes::Location,
        usage: "[N | FUNCTION]",
        help: "Select a frame, or show the selected one\n\
               A function's name also serves where the ranks' stacks differ in depth.\n  frame 2\n  frame main",
        run: |turn, arguments| {
            let name =
                arguments.strip_prefix("function ").or(arguments.strip_prefix("level ")).unwrap_or(arguments);
            let by_name = || Selection::Function(name.trim().to_owned());
            let selection = name.trim().parse().map_or_else(|_| by_name(), Selection::Frame);
            select(turn, if name.is_empty() { Selection::Unchanged } else { selection })
        },
    },
    Command {
        names: &["up"],
        takes: Takes::Other,
        usage: "[N]",
        help: "Select the caller's frame",
        run: |turn, arguments| climb(turn, "up", arguments, 1),
    },
    Command {
        names: &["down", "do"],
        takes: Takes::Other,
        usage: "[N]",
        help: "Select the frame that this one has called",
        run: |turn, arguments| climb(turn, "down", arguments, -1),
    },
    Command {
        names: &["thread", "t"],
        takes: Takes::Other,
        usage: "[N]",
        help: "Select a thread in each rank, or show the selected one\n  thread 2",
        run: thread,
    },
    Command {
        names: &["thread apply"],
        takes: Takes::Other,
        usage: "all|N... COMMAND",
        help: "Give a command for each thread\n  thread apply all bt\n  thread apply 2-4 print i",
        run: apply,
    },
    Command {
        names: &["info threads"],
        takes: Takes::Nothing,
        usage: "",
        help: "List the threads, and where each is",
        run: |turn, _| {
            let answers = turn.query(Query::Threads)?;
            turn.answer(&answers, threads_of, |turn, threads| {
                turn.say(Item::Threads { groups: Group::all(&threads) })
            });
            Ok(())
        },
    },
];

/// Leaves out the place within a line, which would keep ranks apart.
fn by_line(mut frame: frame::Frame) -> frame::Frame {
    let location = &mut frame.location;
    if location.line.is_some() || location.function.is_some() {
        (location.offset, location.column, location.function_offset) = (None, None, None);
    }
    frame
}

fn threads_of(reply: &Reply) -> Option<Vec<crate::Thread>> {
    let Reply::Threads(threads) = reply else { return None };
    Some(threads.iter().cloned().map(|it| crate::Thread { frame: it.frame.map(by_line), ..it }).collect())
}

/// Leaves out the middle of a stack that is longer than a screen.
fn shorten(frames: &mut Vec<Numbered>) {
    let start = frames.iter().position(|it| it.selected).unwrap_or(0) + FRAMES_WITH_ARGUMENTS;
    if let Some(end) = frames.len().checked_sub(OUTER_FRAMES).filter(|end| *end > start + OUTER_FRAMES) {
        let weight =
            |it: Numbered| 1 + it.frame.omitted + it.frame.repeat.map_or(0, |it| it.frames * (it.times - 1));
        let omitted: u32 = frames.drain(start..end).map(weight).sum();
        frames[start - 1].frame.omitted += omitted;
    }
}

fn backtrace(turn: &mut Turn, arguments: &str) -> Done {
    let (mut limit, mut is_full, mut is_whole) = (0_i32, false, false);
    for word in arguments.split_whitespace() {
        match word {
            "full" | "-full" => is_full = true,
            "all" | "-all" => is_whole = true,
            _ => limit = words::number(word, "a number of frames, `full` or `all`")?,
        }
    }
    let is_brief = turn.pace != Pace::Script;
    let stack = |reply: &Reply| {
        let Reply::Stack { frames, selected } = reply else { return None };
        let inside = frame::mpi_call(frames).filter(|_| !is_whole).unwrap_or(0).min(*selected as usize);
        let mut frames = Numbered::all(frames, *selected).split_off(inside);
        frames.iter_mut().for_each(|it| it.frame = by_line(std::mem::take(&mut it.frame)));
        match limit.unsigned_abs() as usize {
            0 if is_brief && !is_whole => shorten(&mut frames),
            0 => {}
            count if limit > 0 => frames.truncate(count),
            count => drop(frames.drain(..frames.len().saturating_sub(count))),
        }
        Some(frames)
    };
    let answers = turn.query(Query::Backtrace)?;
    turn.answer(&answers, stack, |turn, stacks| match is_full {
        true => with_variables(turn, &stacks),
        false => {
            let mut groups = Group::all(&stacks);
            if let [only] = &mut groups[..] {
                add_arguments(turn, only);
            }
            turn.say(Item::Stacks { groups });
        }
    });
    Ok(())
}

fn add_arguments(turn: &mut Turn, stack: &mut Group<Vec<Numbered>>) {
    let brief = |row: &Row| match &Values::of(&row.0, &row.1).groups[..] {
        [only] if only.value.len() <= LONGEST_ARGUMENT => format!("{}={}", row.0, only.value),
        _ => format!("{}=...", row.0),
    };
    let own = stack.value.iter_mut().filter(|it| it.frame.owner == Owner::User);
    for frame in own.take(FRAMES_WITH_ARGUMENTS) {
        let place = Place { frame: Some(frame.number), ..turn.place.clone() };
        let answers = turn.debugger.query(&stack.ranks, place, Query::Variables(Which::Arguments));
        frame.arguments = crate::rows(&answers).iter().map(brief).collect();
    }
}

fn with_variables(turn: &mut Turn, stacks: &Merged<Vec<Numbered>>) {
    for (ranks, frames) in stacks.groups() {
        for frame in frames {
            turn.say(Item::Frames { groups: vec![Group { ranks: ranks.clone(), value: frame.clone() }] });
            if frame.frame.owner == Owner::User {
                let place = Place { frame: Some(frame.number), ..turn.place.clone() };
                let ask =
                    |which| crate::rows(&turn.debugger.query(ranks, place.clone(), Query::Variables(which)));
                let rows = [Which::Arguments, Which::Locals].map(ask).concat();
                turn.say(Item::Variables { variables: rows.iter().map(Values::by_gist).collect() });
            }
        }
    }
}

fn select(turn: &mut Turn, selection: Selection) -> Done {
    let answers = turn.query(Query::Select(selection))?;
    tell_frames(turn, &answers);
    Ok(())
}

pub fn tell_frames(turn: &mut Turn, answers: &Merged<Answer>) {
    let frame = |reply: &Reply| match reply.clone() {
        Reply::Frame { depth, frame, .. } => Some(Numbered {
            number: depth,
            selected: true,
            frame: by_line(frame),
            arguments: Vec::new(),
            source: None,
        }),
        _ => None,
    };
    turn.answer(answers, frame, |turn, frames| {
        let mut groups = Group::all(&frames);
        groups.iter_mut().for_each(|it| it.value.source = turn.line_at(&it.ranks, &it.value.frame.location));
        turn.memory.listed = None;
        turn.say(Item::Frames { groups });
    });
}

fn climb(turn: &mut Turn, name: &str, arguments: &str, direction: i32) -> Done {
    let count = i32::try_from(words::count(arguments)?).unwrap_or(i32::MAX);
    turn.memory.repeat = format!("{name} {arguments}");
    select(turn, Selection::Up(count * direction))
}

fn thread(turn: &mut Turn, arguments: &str) -> Done {
    if !arguments.is_empty() {
        return select(
            turn,
            Selection::Thread(words::number(arguments, "a thread's number; `info threads` lists them")?),
        );
    }
    let answers = turn.query(Query::Select(Selection::Unchanged))?;
    let text = |reply: &Reply| match reply {
        Reply::Frame { thread, frame, .. } => Some(format!("thread {thread}, at {}", frame.location)),
        _ => None,
    };
    turn.tell_texts(&answers, text);
    Ok(())
}

fn apply(turn: &mut Turn, arguments: &str) -> Done {
    let (named, command) = match words::split(arguments) {
        ("all", command) => ("", command),
        _ => arguments.split_at(arguments.find(char::is_alphabetic).unwrap_or(arguments.len())),
    };
    if command.is_empty() || (named.is_empty() && !arguments.starts_with("all")) {
        return Err("write `thread apply all COMMAND` or `thread apply 1 2 COMMAND`".to_owned());
    }
    super::find(command)?;
    let mut owners = std::collections::BTreeMap::<u32, RankSet>::new();
    for (ranks, threads) in
        turn.query(Query::Threads)?.filter_map(|it| threads_of(it.as_ref().ok()?)).groups()
    {
        threads.iter().for_each(|thread| owners.entry(thread.number).or_default().add(ranks));
    }
    for number in words::ids(named.trim(), &owners.keys().copied().collect::<Vec<_>>())? {
        turn.check_interruption()?;
        let ranks =
            owners.get(&number).ok_or(format!("there is no thread {number}; `info threads` lists them"))?;
        turn.remark(format!("thread {number}:"));
        (turn.ranks, turn.place.thread) = (ranks.clone(), Some(number));
        turn.perform(command);
    }
    turn.memory.repeat.clear();
    Ok(())
}
