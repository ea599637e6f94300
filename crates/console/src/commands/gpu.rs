//! Commands for the threads of a GPU, in cuda-gdb's words where it has any.

use rankscope_debug::{Coordinates, Extent, GPU_THREAD, GpuList, GpuQuery, Query, Reply, Trigger};
use rankscope_model::gpu::Dim;

use super::{Command, Takes, breakpoints, data, stack, words};
use crate::turn::{Done, Turn};
use crate::{Group, Item, Origin, nearest};

const LISTS: [(&str, GpuList); 6] = [
    ("devices", GpuList::Devices),
    ("kernels", GpuList::Kernels),
    ("blocks", GpuList::Blocks),
    ("warps", GpuList::Warps),
    ("lanes", GpuList::Lanes),
    ("threads", GpuList::Threads),
];
const COORDINATES: [&str; 7] = ["device", "kernel", "grid", "block", "thread", "warp", "lane"];

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["cuda"],
        takes: Takes::Other,
        usage: "[device N] [kernel N] [block X,Y,Z] [thread X,Y,Z] [warp N] [lane N]",
        help: "Select a GPU thread, or show the selected one\n\
               What is left out stays as it is, if it can. `thread 1` goes back to the host.\n  \
               cuda thread 37\n  cuda block (2,1) thread (0,4)\n  cuda lane 5",
        run: focus,
    },
    Command {
        names: &["cuda on"],
        takes: Takes::Nothing,
        usage: "",
        help: "Debug GPU code from now on, so that a fault or an interruption stops in the kernel\n\
               A breakpoint in GPU code does this by itself. Each launch then takes about 0.1 ms.",
        run: |turn, _| {
            let is_for_next_run =
                turn.debugger.origin() == Origin::Launched && turn.debugger.alive().is_empty();
            turn.debugger.wants_gpus = true;
            if is_for_next_run {
                turn.remark("GPU code is debugged from the next `run` on");
                return Ok(());
            }
            let answers =
                turn.debugger.query(&turn.live_ranks()?, turn.place.clone(), Query::Gpu(GpuQuery::TurnOn));
            turn.tell_texts(&answers, data::text_of);
            Ok(())
        },
    },
    Command {
        names: &["catch launch"],
        takes: Takes::Other,
        usage: "[if CONDITION]",
        help: "Stop at the start of every kernel on a GPU\n  catch launch\n  catch launch if gridDim.x > 100",
        run: |turn, arguments| breakpoints::catch(turn, arguments, Trigger::Launch),
    },
    Command {
        names: &["info cuda"],
        takes: Takes::Other,
        usage: "devices|kernels|blocks|warps|lanes|threads",
        help: "List what is on the GPUs\n\
               Warps are those of the selected block, and lanes those of the selected warp.\n  info cuda threads",
        run: |turn, word| match LISTS.iter().find(|(name, _)| name.starts_with(word)) {
            Some((_, what)) => tables(turn, GpuQuery::List(*what)),
            None => Err(mistaken(word, LISTS.map(|it| it.0).into())),
        },
    },
    Command {
        names: &["across"],
        takes: Takes::Expression,
        usage: "[warp | block] EXPR",
        help: "Show a value in every GPU thread of the selected warp or block, with equal ones merged\n  \
               across sum\n  across block u[i] > 0",
        run: |turn, arguments| {
            let (extent, expression) = match words::split(arguments) {
                ("", _) => return Err("write `across warp EXPR` or `across block EXPR`".to_owned()),
                ("block", rest) if !rest.is_empty() => (Extent::Block, rest),
                ("warp", rest) if !rest.is_empty() => (Extent::Warp, rest),
                _ => (Extent::Warp, arguments),
            };
            tables(turn, GpuQuery::Across { expression: expression.to_owned(), extent })
        },
    },
];

fn mistaken(word: &str, known: Vec<&'static str>) -> String {
    format!("`{word}` is not one of {}{}", known.join(", "), nearest::hint(word, known).unwrap_or_default())
}

fn tables(turn: &mut Turn, query: GpuQuery) -> Done {
    let answers = turn.query(Query::Gpu(query))?;
    let table = |reply: &Reply| if let Reply::Table(table) = reply { Some(table.clone()) } else { None };
    turn.answer(&answers, table, |turn, tables| turn.say(Item::Tables { groups: Group::all(&tables) }));
    Ok(())
}

/// `5`, `5,1` or `(5,1,0)`
fn index(text: &str) -> Result<Dim, String> {
    let parts: Vec<&str> = text.trim_matches(['(', ')', ' ']).split(',').collect();
    let mut index = [0; 3];
    if parts.len() > index.len() {
        return Err(format!("`{text}` has more than three dimensions"));
    }
    for (own, part) in index.iter_mut().zip(parts) {
        *own = words::number(part, "an index, such as 5 or (5,1,0)")?;
    }
    Ok(Dim(index))
}

fn coordinates(mut rest: &str) -> Result<Coordinates, String> {
    let mut wanted = Coordinates::default();
    while !rest.is_empty() {
        let (name, after) = rest.split_at(rest.find(|it: char| !it.is_alphabetic()).unwrap_or(rest.len()));
        if !COORDINATES.contains(&name) {
            return Err(mistaken(words::split(rest).0, [&COORDINATES[..], &["on"]].concat()));
        }
        let (value, after) = after.split_at(after.find(char::is_alphabetic).unwrap_or(after.len()));
        match (name, value.trim()) {
            (_, "") => {}
            ("device", value) => wanted.device = Some(words::number(value, "a device's number")?),
            ("kernel" | "grid", value) => wanted.kernel = Some(words::number(value, "a kernel's number")?),
            ("block", value) => wanted.block = Some(index(value)?),
            ("thread", value) => wanted.thread = Some(index(value)?),
            ("warp", value) => wanted.warp = Some(words::number(value, "a warp's number")?),
            (_, value) => wanted.lane = Some(words::number(value, "a lane's number")?),
        }
        rest = after;
    }
    Ok(wanted)
}

fn focus(turn: &mut Turn, arguments: &str) -> Done {
    let answers = turn.query(Query::Gpu(GpuQuery::Focus(coordinates(arguments)?)))?;
    let name = |reply: &Reply| match reply {
        Reply::Threads(all) => all.iter().find(|it| it.number == GPU_THREAD).map(|it| it.name.clone()),
        _ => None,
    };
    let moved = crate::debugger::accepted(&answers);
    let names = turn
        .debugger
        .query(&moved, turn.place.clone(), Query::Threads)
        .filter_map(|it| name(it.as_ref().ok()?));
    if !names.is_empty() {
        turn.say(Item::Texts { groups: Group::all(&names) });
    }
    stack::tell_frames(turn, &answers);
    Ok(())
}
