//! The `rankscope` command: thin views over the engine's crates.

mod commands;
mod doctor;
mod habits;
mod output;
mod settings;

use std::io::Write;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use rankscope_cluster::{sanitizer, valgrind};
use rankscope_verdict::{self as verdict, divergence, sources, text};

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
    Debug(commands::debug::Arguments),
    Dap(commands::dap::Arguments),
    Jobs(commands::jobs::Arguments),
    Core(commands::core::Arguments),
    Report(commands::report::Arguments),
    Diff(commands::diff::Arguments),
    Explain(commands::explain::Arguments),
    Doctor(commands::doctor::Arguments),
    Completions(commands::completions::Arguments),
    ManPages(commands::completions::Pages),
    Sanitized(commands::wrappers::Arguments),
    DebugAgent(commands::debug_agent::Arguments),
    UnderValgrind(commands::wrappers::Arguments),
}

fn prepare(matches: &clap::ArgMatches) -> Result<Action, Box<dyn std::error::Error>> {
    Ok(match Arguments::from_arg_matches(matches)?.command {
        Command::Run(arguments) => commands::run::prepare(arguments)?,
        Command::Stacks(arguments) => Box::new(move || commands::stacks::execute(arguments)),
        Command::Debug(arguments) => Box::new(move || commands::debug::execute(arguments)),
        Command::Dap(_) => Box::new(commands::dap::execute),
        Command::Jobs(_) => Box::new(commands::jobs::execute),
        Command::Core(arguments) => Box::new(move || commands::core::execute(arguments)),
        Command::Report(arguments) => Box::new(move || commands::report::execute(arguments)),
        Command::Diff(arguments) => Box::new(move || commands::diff::execute(arguments)),
        Command::DebugAgent(arguments) => Box::new(move || commands::debug_agent::execute(arguments)),
        Command::Explain(arguments) => Box::new(move || commands::explain::execute(arguments)),
        Command::Doctor(arguments) => Box::new(move || commands::doctor::execute(arguments)),
        Command::UnderValgrind(arguments) => {
            Box::new(move || commands::wrappers::execute(arguments, valgrind::start))
        }
        Command::Completions(arguments) => {
            Box::new(move || commands::completions::execute(arguments, &Arguments::command()))
        }
        Command::ManPages(pages) => {
            Box::new(move || commands::completions::write_pages(pages, &Arguments::command()))
        }
        Command::Sanitized(arguments) => {
            Box::new(move || commands::wrappers::execute(arguments, sanitizer::wrap))
        }
    })
}

pub fn main() -> i32 {
    if std::env::args_os().nth(1).is_some_and(|word| word == rankscope_kernels::HELPER_COMMAND) {
        return rankscope_kernels::helper::main();
    }
    let outcome = settings::prepare(Arguments::command(), prepare).and_then(|action| action());
    let _ = std::io::stdout().flush();
    outcome.unwrap_or_else(|error| {
        text::tell(&format!("rankscope: {error}\n"));
        USAGE
    })
}
