//! Commands that move ranks, and stop them.

use std::time::Duration;

use rankscope_debug::{Breakpoint, Motion, Place, Query, Trigger, Visits};

use super::{Command, Takes, source, words};
use crate::debugger::accepted;
use crate::turn::{Done, Turn};
use crate::{Item, Origin, Pace};

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["run", "r"],
        takes: Takes::Other,
        usage: "[&]",
        help: "Let the whole job go from its start\n\
               A job that has moved is ended and launched again. Breakpoints are kept.",
        run,
    },
    Command {
        names: &["start"],
        takes: Takes::Nothing,
        usage: "",
        help: "As `run`, but stop at the first line of the main program",
        run: start,
    },
    Command {
        names: &["continue", "c", "cont", "fg"],
        takes: Takes::Other,
        usage: "[N] [&]",
        help: "Let the ranks go on\n\
               With N, each passes the breakpoint that it is at N - 1 more times. After `&`, as after any\n\
               motion with it, the next command is read at once.\n  continue\n  continue 10\n  continue &",
        run: proceed,
    },
    Command {
        names: &["next", "n"],
        takes: Takes::Other,
        usage: "[N]",
        help: "Run to the next line, over calls\n\
               A rank that cannot get there, since it waits in MPI, keeps trying while you go on.\n  next\n  next 3",
        run: |turn, arguments| repeat(turn, "next", Motion::Next, arguments),
    },
    Command {
        names: &["step", "s"],
        takes: Takes::Other,
        usage: "[N]",
        help: "Run to the next line, into calls\n  step\n  step 3",
        run: |turn, arguments| repeat(turn, "step", Motion::Step, arguments),
    },
    Command {
        names: &["finish", "fin"],
        takes: Takes::Other,
        usage: "[&]",
        help: "Run until the selected frame returns, and show its result",
        run: |turn, arguments| match in_background(turn, arguments) {
            "" => go(turn, Motion::Finish, 1).map(|()| turn.memory.repeat = "finish".to_owned()),
            _ => Err("`finish` takes no arguments".to_owned()),
        },
    },
    Command {
        names: &["until", "u"],
        takes: Takes::Location,
        usage: "[LOCATION]",
        help: "Run to a later line, out of a loop; or to a location in this frame\n  until\n  until 42",
        run: |turn, arguments| match in_background(turn, arguments) {
            "" => repeat(turn, "until", Motion::Until, ""),
            location => reach(turn, location, false),
        },
    },
    Command {
        names: &["advance"],
        takes: Takes::Location,
        usage: "LOCATION",
        help: "Run to a location, or until this frame returns\n  advance 42\n  advance exchange",
        run: |turn, arguments| {
            let location = in_background(turn, arguments);
            reach(turn, location, true)
        },
    },
    Command {
        names: &["stepi", "si"],
        takes: Takes::Other,
        usage: "[N]",
        help: "Run one instruction\n  stepi 5",
        run: |turn, arguments| repeat(turn, "stepi", Motion::StepInstruction, arguments),
    },
    Command {
        names: &["nexti", "ni"],
        takes: Takes::Other,
        usage: "[N]",
        help: "Run one instruction, over a call\n  nexti",
        run: |turn, arguments| repeat(turn, "nexti", Motion::NextInstruction, arguments),
    },
    Command {
        names: &["interrupt"],
        takes: Takes::Nothing,
        usage: "",
        help: "Stop the ranks in focus; Ctrl-C stops all",
        run: interrupt,
    },
    Command {
        names: &["wait"],
        takes: Takes::Other,
        usage: "[SECONDS]",
        help: "Wait until each rank has stopped, has ended, or waits for one that has\n  wait\n  wait 2.5",
        run: |turn, arguments| {
            let limit = if arguments.is_empty() { None } else { Some(seconds(arguments)?) };
            turn.wait(&turn.ranks.clone(), limit);
            Ok(())
        },
    },
    Command {
        names: &["detach"],
        takes: Takes::Nothing,
        usage: "",
        help: "Remove the breakpoints, and let the ranks run on without the debugger",
        run: detach,
    },
    Command {
        names: &["kill", "k"],
        takes: Takes::Nothing,
        usage: "",
        help: "Kill the ranks in focus; the launcher then ends the others",
        run: |turn, _| {
            let answers = turn.debugger.kill(&turn.live_ranks()?);
            turn.tell_refusals(&answers);
            turn.settle(&accepted(&answers));
            Ok(())
        },
    },
];

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| format!("`{text}` is not a number of seconds"))
}

/// Gives the arguments without a last `&`.
fn in_background<'a>(turn: &mut Turn, arguments: &'a str) -> &'a str {
    arguments.strip_suffix('&').inspect(|_| turn.pace = Pace::Immediate).unwrap_or(arguments).trim()
}

/// Moves the stopped ranks. Those that are still making an earlier motion are waited for too.
pub fn go(turn: &mut Turn, motion: Motion, times: u32) -> Done {
    if turn.debugger.origin() == Origin::Cores {
        return Err("a core cannot run; `backtrace`, `print` and `compare` look into it".to_owned());
    }
    let ranks = turn.stopped_ranks()?;
    let answers = turn.debugger.resume(&ranks, turn.place.clone(), motion, times);
    turn.tell_refusals(&answers);
    if !accepted(&answers).is_empty() {
        turn.settle(&turn.ranks.clone());
    }
    Ok(())
}

fn repeat(turn: &mut Turn, name: &str, motion: Motion, arguments: &str) -> Done {
    let times = words::count(in_background(turn, arguments))?;
    if !turn.debugger.has_moved() && matches!(motion, Motion::Next | Motion::Step | Motion::Until) {
        return Err("the job has not started; `start` takes it to its first line".to_owned());
    }
    turn.memory.repeat = format!("{name} {arguments}");
    go(turn, motion, times)
}

fn reach(turn: &mut Turn, location: &str, in_callees: bool) -> Done {
    let spot = source::spot(turn, location)?;
    go(turn, Motion::Reach { spot, in_callees }, 1)
}

fn proceed(turn: &mut Turn, arguments: &str) -> Done {
    let passes = words::count(in_background(turn, arguments))? - 1;
    let live = turn.live_ranks()?;
    if passes > 0 {
        let statuses = turn.debugger.statuses(&live);
        let at_breakpoints: Vec<_> =
            statuses.iter().flat_map(|it| it.breakpoints.iter().map(|&id| (id, &it.ranks))).collect();
        if at_breakpoints.is_empty() {
            return Err("no rank is at a breakpoint, so there is nothing to pass".to_owned());
        }
        for (id, ranks) in at_breakpoints {
            turn.debugger.ignore(id, ranks, passes.into()).map_err(|it| it.to_string())?;
        }
    }
    turn.memory.repeat = format!("continue {arguments}");
    if !live.intersects(&turn.debugger.stopped()) {
        turn.settle(&live);
        return Ok(());
    }
    go(turn, Motion::Continue, 1)
}

/// Brings the job to its entry point, and makes the command one for all ranks.
fn rewind(turn: &mut Turn) -> Done {
    match turn.debugger.origin() {
        Origin::Launched => {}
        Origin::Attached => return Err("we did not launch this job; `continue` lets it go on".to_owned()),
        Origin::Cores => {
            return Err("a core cannot run; launch the job with `rankscope debug -- ...`".to_owned());
        }
    }
    if turn.debugger.has_moved() || turn.debugger.alive().is_empty() {
        turn.remark("starting the job again");
        let dropped = turn.debugger.restart().map_err(|it| it.to_string())?;
        turn.debugger.untold.retain(|event| !matches!(event, rankscope_debug::Event::Over(_)));
        // The program may have been rebuilt.
        turn.memory.lines.clear();
        turn.memory.calls = Default::default();
        dropped.iter().for_each(|(id, why)| turn.remark(format!("breakpoint {id} is deleted: {why}")));
    }
    (turn.ranks, turn.place) = (turn.debugger.all(), Place::default());
    Ok(())
}

fn run(turn: &mut Turn, arguments: &str) -> Done {
    if !in_background(turn, arguments).is_empty() {
        return Err(
            "the program's arguments go on the launch line, as in `rankscope debug -- ./app 100`".to_owned()
        );
    }
    rewind(turn)?;
    go(turn, Motion::Continue, 1)
}

fn start(turn: &mut Turn, _: &str) -> Done {
    rewind(turn)?;
    let mut left = turn.ranks.clone();
    for spot in source::main_programs() {
        let has_it = accepted(&turn.debugger.query(&left, Place::default(), Query::Locate(spot.clone())));
        let visits = Visits { times: Some(1), ..Visits::ALL };
        let breakpoint = Breakpoint { visits, ..Breakpoint::new(0, Trigger::At(spot)) };
        if !has_it.is_empty() && turn.debugger.add_breakpoint(&has_it, Place::default(), breakpoint).is_ok() {
            left = left.without(&has_it);
        }
    }
    if left == turn.ranks {
        return Err("the program has no symbol `main`; set a breakpoint, and `run`".to_owned());
    }
    go(turn, Motion::Continue, 1)
}

fn interrupt(turn: &mut Turn, _: &str) -> Done {
    match turn.live_ranks()?.among(&turn.debugger.running()) {
        running if running.is_empty() => turn.remark("no rank in focus is running"),
        running => turn.stop(&running),
    }
    Ok(())
}

fn detach(turn: &mut Turn, _: &str) -> Done {
    let answers = turn.debugger.detach(&turn.live_ranks()?);
    let groups = turn.debugger.statuses(&accepted(&answers));
    if !groups.is_empty() {
        turn.say(Item::States { groups });
    }
    turn.tell_refusals(&answers);
    Ok(())
}
