//! The `rankscope` command: thin views over the engine's crates.

mod commands;
mod output;
mod text;
mod verdict;

use std::io::Write;

use clap::{Parser, Subcommand};

/// The status for a mistake in how we were called, as clap has it.
const USAGE: i32 = 2;

pub(crate) type Outcome = Result<i32, Box<dyn std::error::Error>>;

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
    Core(commands::core::Arguments),
    Report(commands::report::Arguments),
    Explain(commands::explain::Arguments),
    Sanitized(commands::gpu_check::Arguments),
}

pub fn main() -> i32 {
    let outcome = match Arguments::parse().command {
        Command::Run(arguments) => commands::run::execute(arguments),
        Command::Stacks(arguments) => commands::stacks::execute(arguments),
        Command::Core(arguments) => commands::core::execute(arguments),
        Command::Report(arguments) => commands::report::execute(arguments),
        Command::Explain(arguments) => commands::explain::execute(arguments),
        Command::Sanitized(arguments) => commands::gpu_check::execute(arguments),
    };
    let _ = std::io::stdout().flush();
    outcome.unwrap_or_else(|error| {
        text::tell(&format!("rankscope: {error}\n"));
        USAGE
    })
}
