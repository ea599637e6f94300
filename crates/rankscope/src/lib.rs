//! The `rankscope` command: thin views over the engine's crates.

mod commands;
mod doctor;
mod output;
mod settings;
mod sources;
mod text;
mod verdict;

use std::io::Write;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// The status for a mistake in how we were called, as clap has it.
const USAGE: i32 = 2;

pub(crate) type Outcome = Result<i32, Box<dyn std::error::Error>>;
/// A command whose arguments are settled.
pub(crate) type Action = Box<dyn FnOnce() -> Outcome>;

/// A debugger for HPC programs: the first failing run names the rank, the line and the cause.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(commands::run::Arguments),
    Stacks(commands::stacks::Arguments),
    Jobs(commands::jobs::Arguments),
    Core(commands::core::Arguments),
    Report(commands::report::Arguments),
    Explain(commands::explain::Arguments),
    Doctor(commands::doctor::Arguments),
    Sanitized(commands::gpu_check::Arguments),
    UnderValgrind(commands::checkers::Arguments),
}

fn prepare(matches: &clap::ArgMatches) -> Result<Action, Box<dyn std::error::Error>> {
    Ok(match Arguments::from_arg_matches(matches)?.command {
        Command::Run(arguments) => commands::run::prepare(arguments)?,
        Command::Stacks(arguments) => Box::new(move || commands::stacks::execute(arguments)),
        Command::Jobs(_) => Box::new(commands::jobs::execute),
        Command::Core(arguments) => Box::new(move || commands::core::execute(arguments)),
        Command::Report(arguments) => Box::new(move || commands::report::execute(arguments)),
        Command::Explain(arguments) => Box::new(move || commands::explain::execute(arguments)),
        Command::Doctor(arguments) => Box::new(move || commands::doctor::execute(arguments)),
        Command::UnderValgrind(arguments) => Box::new(move || commands::checkers::execute(arguments)),
        Command::Sanitized(arguments) => Box::new(move || commands::gpu_check::execute(arguments)),
    })
}

pub fn main() -> i32 {
    let outcome = settings::prepare(Arguments::command(), prepare).and_then(|action| action());
    let _ = std::io::stdout().flush();
    outcome.unwrap_or_else(|error| {
        text::tell(&format!("rankscope: {error}\n"));
        USAGE
    })
}
