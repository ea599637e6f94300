//! Commands about the session itself.

use std::path::Path;

use super::{Command, Takes, data, motion, words};
use crate::turn::{Done, Turn};
use crate::{Pace, nearest};

pub const SETTINGS: [&str; 2] = ["breakpoint", "timeout"];
/// At the top of most scripts for GDB. We never page or ask, so they have nothing to change.
const NEEDLESS: [&str; 4] = ["pagination", "confirm", "height", "width"];

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["set"],
        takes: Takes::Expression,
        usage: "breakpoint pending on|off | timeout SECONDS|off",
        help: "Change a setting\n\
               `breakpoint pending on` lets every location wait for a library. `timeout` limits how long a\n\
               script waits for a motion; the ranks then run on.\n  set breakpoint pending on\n  set timeout 30",
        run: set,
    },
    Command {
        names: &["source"],
        takes: Takes::File,
        usage: "FILE",
        help: "Run the commands in a file, as far as the first that fails\nIts motions wait, as in any script.",
        run: source,
    },
    Command {
        names: &["echo"],
        takes: Takes::Other,
        usage: "[TEXT]",
        help: "Write a line",
        run: |turn, text| {
            turn.remark(text.strip_suffix("\\n").unwrap_or(text).replace("\\n", "\n"));
            Ok(())
        },
    },
    Command {
        names: &["quit", "q", "exit"],
        takes: Takes::Other,
        usage: "[STATUS]",
        help: "Leave: a job that we launched is ended, and any other runs on\n\
               After `detach`, we stay until a launched job has ended, to pass its output on.",
        run: |turn, status| {
            let status: u8 = if status.is_empty() { 0 } else { words::number(status, "an exit status")? };
            turn.memory.exit_status = Some(status.into());
            Ok(())
        },
    },
];

fn set(turn: &mut Turn, arguments: &str) -> Done {
    match arguments.split_whitespace().collect::<Vec<_>>()[..] {
        _ if arguments.contains('=') => return data::assign_to(turn, arguments),
        ["breakpoint", "pending", state @ ("on" | "off" | "auto")] => {
            turn.memory.breakpoints_may_wait = state == "on"
        }
        ["timeout", "off" | "unlimited"] => turn.memory.timeout = None,
        ["timeout", seconds] => turn.memory.timeout = Some(motion::seconds(seconds)?),
        [name, ..] if NEEDLESS.contains(&name) => {}
        ["print" | "style", _, ..] => turn.remark(format!("`set {arguments}` has no effect here")),
        ref words => {
            let hint =
                words.first().filter(|it| !SETTINGS.contains(it)).and_then(|it| nearest::hint(it, SETTINGS));
            let hint = hint.unwrap_or("; `help set` lists them".to_owned());
            return Err(format!("there is no setting `{arguments}`{hint}"));
        }
    }
    Ok(())
}

/// Commands as any editor may have saved them. Bytes that are no text spoil only their own line.
pub fn read_script(file: &Path) -> Result<String, String> {
    let bytes = std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match &bytes[..] {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0x7f, b'E', b'L', b'F', ..] => {
            return Err(format!(
                "{} is a program, and no file of commands; GDB's -batch has one dash",
                file.display()
            ));
        }
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn source(turn: &mut Turn, file: &str) -> Done {
    let text = read_script(Path::new(file.trim_matches('"')))?;
    let pace = if turn.pace == Pace::Immediate { Pace::Prompt } else { Pace::Script };
    for (number, line) in (1..).zip(text.lines()) {
        turn.check_interruption()?;
        (turn.ranks, turn.pace, turn.place) = (turn.debugger.focus().clone(), pace, Default::default());
        turn.perform(line);
        if turn.has_failed {
            turn.memory.lists.drop_draft();
            return match std::mem::replace(&mut turn.has_placed_failure, true) {
                false => Err(format!("{file} was run as far as its line {number}")),
                true => Ok(()),
            };
        }
        if turn.memory.exit_status.is_some() {
            break;
        }
    }
    turn.memory.repeat.clear();
    match turn.memory.lists.drop_draft() {
        true => Err(format!("{file} ends inside `commands`; close the list with `end`")),
        false => Ok(()),
    }
}
