//! `rankscope debug`: one prompt for every rank.

use std::ffi::OsString;
use std::path::PathBuf;

use rankscope_console::{Console, Debugger, Origin};

use super::debuggee::Debuggee;
use crate::Outcome;

/// Stop, step and compare all ranks of a job from one prompt, with GDB's commands
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rankscope debug -- mpirun -n 8 ./app
  rankscope debug -batch -ex 'break solver.c:120' -ex run -ex compare -- srun ./app
  rankscope debug --web -- mpirun -n 8 ./app
  rankscope debug --attach 4711")]
pub struct Arguments {
    /// Run this command first; may be repeated. Also written -ex, and with -batch no prompt follows
    #[arg(long, value_name = "COMMAND")]
    ex: Vec<String>,

    /// Run the commands in this file, after those of -ex, and leave
    #[arg(long, value_name = "FILE")]
    batch: Option<PathBuf>,

    /// GDB's -batch
    #[arg(long, hide = true)]
    no_prompt: bool,

    /// Answer each command with one line of JSON
    #[arg(long)]
    json: bool,

    /// Debug in a browser, through this port of loopback, or a socket at this path [default: any free port]
    #[arg(long, value_name = "PORT|PATH", num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    #[arg(conflicts_with_all = ["batch", "no_prompt", "json"])]
    web: Option<rankscope_web::Address>,

    #[command(flatten)]
    debuggee: Debuggee,
}

/// Turns GDB's `-ex`, `-x` and `-batch` into what clap can read. The launch line is left as it is.
pub fn respell(grammar: &clap::Command, mut words: Vec<OsString>) -> Vec<OsString> {
    let Some(command) =
        grammar.find_subcommand("debug").filter(|_| words.get(1).is_some_and(|it| it == "debug"))
    else {
        return words;
    };
    let mut at = 2;
    while let Some(word) =
        words.get(at).and_then(|it| it.to_str()).filter(|&it| it.starts_with('-') && it != "--")
    {
        let has_no_operand = words.get(at + 1).is_none_or(|next| next.as_encoded_bytes().starts_with(b"-"));
        let word = match word {
            "-ex" => "--ex",
            "-batch" => "--no-prompt",
            "--batch" if has_no_operand => "--no-prompt",
            "-x" if !has_no_operand => {
                words[at + 1] = format!("source {}", words[at + 1].display()).into();
                "--ex"
            }
            other => other,
        };
        let word = word.strip_prefix("-ex=").map_or(word.to_owned(), |command| format!("--ex={command}"));
        let option =
            command.get_arguments().find(|it| it.get_long().is_some_and(|long| word == format!("--{long}")));
        words[at] = word.into();
        at += 1 + usize::from(
            option.is_some_and(|it| it.get_action().takes_values() && !it.is_require_equals_set()),
        );
        // The further values of an option such as --core.
        while option.and_then(clap::Arg::get_num_args).is_some_and(|it| it.max_values() > 1)
            && words.get(at).is_some_and(|next| !next.as_encoded_bytes().starts_with(b"-"))
        {
            at += 1;
        }
    }
    words
}

pub fn open(debuggee: &Debuggee) -> Result<Debugger, Box<dyn std::error::Error>> {
    let origin = match debuggee.is_launched() {
        true => Origin::Launched,
        false if debuggee.core.is_empty() => Origin::Attached,
        false => Origin::Cores,
    };
    Ok(Debugger::new(debuggee.open()?, origin))
}

pub fn execute(arguments: Arguments) -> Outcome {
    let Arguments { ex: commands, batch, no_prompt, json, web, debuggee } = arguments;
    if debuggee.connect.is_some() {
        return debuggee.call_prompt();
    }
    if let Some(address) = web {
        return super::web::execute(&address, &commands, &debuggee);
    }
    let script =
        batch.as_deref().map(rankscope_console::read_script).transpose()?.or(no_prompt.then(String::new));
    let options = rankscope_prompt::Options { commands, script, is_json: json };
    let console = Console::new(open(&debuggee)?);
    Ok(rankscope_prompt::converse(console, &options)?)
}
