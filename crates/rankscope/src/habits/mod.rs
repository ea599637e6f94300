//! Turns the command lines of DDT and padb into ours, so that job scripts and fingers carry over.

mod ddt;
mod padb;

use std::collections::VecDeque;
use std::ffi::OsString;

/// What is left of the command line.
struct Words(VecDeque<OsString>);

/// An option, with the value that follows its `=`.
struct Flag {
    name: String,
    attached: Option<String>,
    typed: OsString,
}

impl Words {
    /// None at the first word that is no option.
    fn next_flag(&mut self) -> Option<Flag> {
        let text = self.0.front()?.to_string_lossy().into_owned();
        if !text.starts_with('-') || text == "--" {
            return None;
        }
        let (name, attached) =
            text.split_once('=').map_or((&*text, None), |(name, value)| (name, Some(value)));
        Some(Flag {
            name: name.to_owned(),
            attached: attached.map(str::to_owned),
            typed: self.0.pop_front()?,
        })
    }

    fn value_of(&mut self, flag: &Flag) -> Result<String, String> {
        let next = || Some(self.0.pop_front()?.to_string_lossy().into_owned());
        flag.attached.clone().or_else(next).ok_or_else(|| format!("{} needs a value", flag.name))
    }

    /// One of our own options, with its value if that is a word of its own. None if `command` lacks it.
    fn own(&mut self, command: &clap::Command, flag: &Flag) -> Option<Vec<OsString>> {
        let is_named = |it: &&clap::Arg| {
            it.get_long().is_some_and(|long| flag.name.strip_prefix("--") == Some(long))
                || it.get_short().is_some_and(|short| flag.name.starts_with(&format!("-{short}")))
        };
        let option = command.get_arguments().find(is_named)?;
        let is_bare = flag.attached.is_none() && (flag.name.starts_with("--") || flag.name.len() == 2);
        let has_value = is_bare && option.get_action().takes_values() && !option.is_require_equals_set();
        Some(
            [flag.typed.clone()].into_iter().chain(has_value.then(|| self.0.pop_front()).flatten()).collect(),
        )
    }
}

/// An error is the answer to an option that we have another way for.
pub fn translate(grammar: &clap::Command, words: Vec<OsString>) -> Result<Vec<OsString>, String> {
    let Some((program, rest)) = words.split_first() else { return Ok(words) };
    let first = rest.first().and_then(|word| word.to_str()).unwrap_or_default();
    let has = |flag: &str| rest.iter().any(|word| word == flag);
    let from = |start: usize| Words(rest[start..].iter().cloned().collect());
    let Some((run, stacks)) = grammar.find_subcommand("run").zip(grammar.find_subcommand("stacks")) else {
        return Ok(words);
    };
    let translated = match first {
        "run" => ddt::translate(run, from(1))?,
        "stacks" => padb::translate(stacks, from(1))?,
        "-h" | "--help" | "-V" | "--version" => return Ok(words),
        "--connect" => [OsString::from("debug")].into_iter().chain(rest.iter().cloned()).collect(),
        _ if first.starts_with('-') && has("--offline") => ddt::translate(run, from(0))?,
        _ if padb::is_flag(first) => padb::translate(stacks, from(0))?,
        _ => return Ok(words),
    };
    Ok([program.clone()].into_iter().chain(translated).collect())
}
