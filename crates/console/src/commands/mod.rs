//! The table of commands, and how a line finds its command.

mod arrays;
mod breakpoints;
mod compare;
mod data;
mod focus;
mod gpu;
mod help;
mod lend;
mod lists;
mod messages;
mod motion;
mod session;
mod signals;
mod source;
mod stack;
mod words;

pub(crate) use lists::Lists;
pub(crate) use session::SETTINGS;
pub use session::read_script;

use crate::nearest;
use crate::turn::{Done, Turn};

/// What completes a command's arguments.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Takes {
    Nothing,
    /// Numbers and the like, which nothing completes.
    Other,
    Expression,
    Location,
    Ranks,
    Command,
    File,
}

pub(crate) struct Command {
    /// The name, and then its short forms. A name may be of two words.
    pub names: &'static [&'static str],
    pub takes: Takes,
    pub usage: &'static str,
    /// A summary on the first line. Lines that start with two spaces are examples.
    pub help: &'static str,
    pub run: fn(&mut Turn, &str) -> Done,
}

pub(crate) const TOPICS: &[(&str, &[&[Command]])] = &[
    ("running", &[motion::COMMANDS, signals::COMMANDS]),
    ("breakpoints", &[breakpoints::COMMANDS, lists::COMMANDS]),
    ("ranks", &[focus::COMMANDS, compare::COMMANDS, messages::COMMANDS]),
    ("stack", &[stack::COMMANDS, source::COMMANDS]),
    ("data", &[data::COMMANDS, arrays::COMMANDS]),
    ("gpu", &[gpu::COMMANDS]),
    ("session", &[session::COMMANDS, lend::COMMANDS, help::COMMANDS]),
];

/// GDB's commands that we lack, with what to do instead.
const ABSENT: &[(&[&str], &str)] = &[
    (&["attach"], "start with `rankscope debug --attach PID`"),
    (&["file", "core", "core-file"], "name the program or the cores when you start `rankscope debug`"),
    (&["dprintf", "printf"], "`trace LOCATION, EXPR...` logs values, and `print` shows one"),
    (&["python", "define", "if", "while"], "the Python package `rankscope` drives these commands"),
    (&["layout", "tui"], "`rankscope debug --web` and `rankscope dap` show the source as you step"),
    (&["jump", "return"], "ranks only go where their code leads; `set var` can steer them"),
];

pub(crate) fn all() -> impl Iterator<Item = &'static Command> + Clone {
    TOPICS.iter().flat_map(|(_, tables)| tables.iter().copied().flatten())
}

/// Splits off a command's word, which `/x` or `&` may follow without a space.
fn first_word(line: &str) -> (&str, &str) {
    let line = line.trim_start();
    let end = line.find(|letter: char| !(letter.is_alphanumeric() || "-_".contains(letter)));
    let (word, rest) = line.split_at(end.unwrap_or(line.len()));
    (word, rest.trim())
}

/// The words that may follow `before`, which is empty or a first word such as `info`.
pub(crate) fn words_after(before: &str, with_short_forms: bool) -> Vec<&'static str> {
    let names = all().flat_map(|it| it.names.iter().take(if with_short_forms { usize::MAX } else { 1 }));
    let word = |name: &&'static str| match name.split_once(' ') {
        _ if before.is_empty() => name.split(' ').next(),
        Some((first, second)) if first == before => Some(second),
        _ => None,
    };
    let mut words: Vec<_> = names.filter_map(word).collect();
    words.sort_unstable();
    words.dedup();
    words
}

fn named(name: &str) -> Option<&'static Command> {
    all().find(|command| command.names.contains(&name))
}

/// The whole word, of which `typed` is a short form or the start.
fn expand(before: &str, typed: &str) -> Result<&'static str, String> {
    let lead = if before.is_empty() { String::new() } else { format!("{before} ") };
    if let Some(word) = words_after(before, true).into_iter().find(|word| *word == typed) {
        return Ok(word);
    }
    let words = words_after(before, false);
    match words.iter().copied().filter(|word| word.starts_with(typed)).collect::<Vec<_>>()[..] {
        [word] => Ok(word),
        _ if typed.is_empty() && !before.is_empty() => {
            Err(format!("`{before}` needs one of: {}", words.join(", ")))
        }
        [] => {
            let absent = ABSENT.iter().find(|(names, _)| before.is_empty() && names.contains(&typed));
            let hint = absent.map(|(_, instead)| format!("; {instead}"));
            let hint = hint
                .or_else(|| nearest::hint(typed, words))
                .map(|it| it.replace("mean `", &format!("mean `{lead}")));
            Err(format!(
                "there is no command `{lead}{typed}`{}",
                hint.unwrap_or("; `help` lists them".to_owned())
            ))
        }
        ref several => Err(format!("`{lead}{typed}` could be any of: {}", several.join(", "))),
    }
}

/// The command that a line starts with, and its arguments.
pub(crate) fn find(line: &str) -> Result<(&'static Command, &str), String> {
    let (typed, rest) = first_word(line);
    if typed.is_empty() {
        return Err(format!("`{line}` is no command; `print` shows a value, and `help` lists the commands"));
    }
    let first = if typed == "i" { "info" } else { expand("", typed)? };
    let (second, after) = first_word(rest);
    if let Some(command) = named(first) {
        let longer = named(&format!("{} {second}", command.names[0]));
        return Ok(longer.map_or((command, rest), |longer| (longer, after)));
    }
    let name = format!("{first} {}", expand(first, second)?);
    named(&name).map(|command| (command, after)).ok_or_else(|| format!("there is no command `{name}`"))
}

pub(crate) fn dispatch(turn: &mut Turn, line: &str) -> Done {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') {
        return Ok(());
    }
    if turn.memory.lists.is_being_typed() {
        return turn.memory.lists.take(line);
    }
    let found = find(line);
    if line.contains([char::REPLACEMENT_CHARACTER, '\0'])
        && !found.as_ref().is_ok_and(|it| it.0.names[0] == "echo")
    {
        return Err(format!("`{line}` has bytes that are not UTF-8; save the commands in that encoding"));
    }
    let (command, arguments) = found?;
    let name = command.names[0];
    if command.takes == Takes::Nothing && !arguments.is_empty() {
        return Err(format!("`{name}` takes no arguments"));
    }
    if arguments.is_empty() && !command.usage.is_empty() && !command.usage.starts_with('[') {
        return Err(format!("write `{name} {}`; `help {name}` has examples", command.usage));
    }
    (command.run)(turn, arguments)
}
