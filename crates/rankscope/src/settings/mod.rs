//! Defaults for options, from variables, the user's file and the site's.
//!
//! A setting becomes words of the command line, so it is checked by the code that checks those. One that
//! cannot be used costs a warning and never the job. Its option then has the built-in default and not a
//! lower setting, because it may have been meant to keep that one from ending the job.

mod options;
mod sources;

use std::error::Error;
use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
pub use options::commands;
pub use sources::files;
use sources::{Entry, File, Origin};

const IGNORE_ALL: &str = "no-settings";
/// A file with more is probably another program's.
const MOST_MISFITS: usize = 10;

pub struct Setting {
    pub name: String,
    /// Empty where it turns the option off.
    pub words: Vec<String>,
    pub origin: Origin,
}

#[derive(Default)]
pub struct Settings {
    pub in_force: Vec<Setting>,
    pub problems: Vec<String>,
}

fn ignored(origin: &Origin, why: &str) -> String {
    format!("{origin} is ignored: {why}")
}

/// Without clap's usage, and on one line.
fn reason(error: &dyn Error) -> String {
    let text = error.to_string();
    let lines: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    lines.join(" ").trim_start_matches("error: ").replace(" help: ", "; ")
}

impl Settings {
    /// For those options of `command` that `is_open` admits.
    pub fn of(
        grammar: &Command,
        command: &Command,
        files: &[File],
        is_open: impl Fn(&str, &Arg) -> bool,
    ) -> Self {
        let (mut settings, mut written) = (Self::default(), Vec::new());
        for (index, file) in files.iter().enumerate() {
            match &file.entries {
                Ok(entries) => written.extend(entries.iter().flatten()),
                Err(why) => {
                    let has_more = files[index + 1..].iter().any(|it| matches!(it.entries, Ok(Some(_))));
                    let more = if has_more { ", and the site's file with it" } else { "" };
                    settings.problems.push(format!("{} is ignored{more}: {why}", file.path.display()));
                    break;
                }
            }
        }
        let misfits =
            written.iter().filter_map(|it| Some(ignored(&it.origin, &options::misfit(grammar, it)?)));
        settings.problems.extend(misfits.take(MOST_MISFITS));
        for (name, option) in options::of(command).filter(|(name, option)| is_open(name, option)) {
            let variables = [Some(command.get_name()), None].map(|command| sources::variable(command, name));
            let is_meant = |it: &&Entry| it.name == name && options::applies(it, command.get_name());
            let Some(entry) = variables.iter().flatten().chain(written.iter().copied()).find(is_meant) else {
                continue;
            };
            let origin = entry.origin.clone();
            match options::words(name, option, &entry.value) {
                Ok(words) => settings.in_force.push(Setting { name: name.to_owned(), words, origin }),
                Err(why) => settings.problems.push(ignored(&origin, why)),
            }
        }
        settings
    }

    /// Keeps the settings with which `attempt` succeeds, and gives its result. An error is the command
    /// line's own. `attempt` is called once if all is well.
    pub fn sift<T>(
        &mut self,
        attempt: impl Fn(Vec<OsString>) -> Result<T, Box<dyn Error>>,
    ) -> Result<T, Box<dyn Error>> {
        let with = |kept: &[Setting]| attempt(kept.iter().flat_map(|it| &it.words).map(Into::into).collect());
        let all = with(&self.in_force);
        if all.is_ok() || self.in_force.is_empty() {
            return all;
        }
        // One setting may need another, and the command line may need one, so the refused get a second try.
        let (mut best, mut waiting) = (with(&[]), std::mem::take(&mut self.in_force));
        for is_last_try in [false, true] {
            for setting in std::mem::take(&mut waiting) {
                self.in_force.push(setting);
                let error = match with(&self.in_force) {
                    Err(error) => error,
                    ready => {
                        best = ready;
                        continue;
                    }
                };
                let refused = self.in_force.pop();
                let has_lost_to_command_line = error
                    .downcast_ref()
                    .is_some_and(|it: &clap::Error| it.kind() == ErrorKind::ArgumentConflict);
                if !is_last_try {
                    waiting.extend(refused);
                } else if best.is_ok() && !has_lost_to_command_line {
                    self.problems.extend(refused.map(|it| ignored(&it.origin, &reason(&*error))));
                }
            }
        }
        best
    }
}

/// Adds the flags that set settings aside.
fn with_opposites(command: Command) -> Command {
    let is_free = |flag: &String| command.get_arguments().all(|it| it.get_long() != Some(flag));
    let opposites: Vec<String> = options::of(&command).map(|(name, _)| options::opposite(name)).collect();
    if opposites.is_empty() || command.is_hide_set() {
        return command;
    }
    let flag = |name: &'static str| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let flags: Vec<Arg> =
        opposites.into_iter().filter(is_free).map(|it| flag(it.leak()).hide(true)).collect();
    let help = "Take no defaults from settings files and variables; --no-OPTION does so for one option";
    command.args(flags).arg(flag(IGNORE_ALL).help(help))
}

/// Reads the command line with the settings, and has `prepare` check the two. As clap does, it ends the
/// process over a mistake in the command line.
pub fn prepare<T>(
    grammar: Command,
    prepare: impl Fn(&ArgMatches) -> Result<T, Box<dyn Error>>,
) -> Result<T, Box<dyn Error>> {
    let mut grammar = grammar.mut_subcommands(with_opposites);
    let typed = crate::habits::translate(&grammar, std::env::args_os().collect())?;
    let typed = crate::commands::debug::respell(&grammar, typed);
    let matches = grammar.try_get_matches_from_mut(&typed).unwrap_or_else(|error| error.exit());
    let chosen = matches.subcommand().and_then(|(name, given)| {
        let command = commands(&grammar).find(|it| it.get_name() == name)?;
        Some((command, given)).filter(|_| matches!(given.try_get_one(IGNORE_ALL), Ok(Some(&false))))
    });
    let Some((command, given)) = chosen else { return prepare(&matches) };
    let is_typed = |it: &Arg| given.value_source(it.get_id().as_str()) == Some(ValueSource::CommandLine);
    let is_open = |name: &str, option: &Arg| {
        let opposite = options::opposite(name);
        !is_typed(option)
            && !command.get_arguments().any(|it| it.get_long() == Some(&opposite) && is_typed(it))
    };
    let mut settings = Settings::of(&grammar, command, &files(), is_open);
    // No option comes before the command's name.
    let (start, rest) = typed.split_at(2);
    let ready = settings.sift(|words| match words.is_empty() {
        true => prepare(&matches),
        false => prepare(&grammar.clone().try_get_matches_from([start, &words, rest].concat())?),
    });
    // In the inside form every rank gets here.
    if rankscope_cluster::environment::placement().rank == 0 {
        let warnings =
            settings.problems.iter().map(|it| format!("rankscope: {}\n", crate::text::printable(it)));
        crate::text::tell(&warnings.collect::<String>());
    }
    ready
}
