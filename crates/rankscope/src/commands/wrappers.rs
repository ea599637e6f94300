//! The hidden commands by which the probe replaces a program, to run it under a checker.

use std::ffi::OsString;

#[derive(clap::Args)]
#[command(hide = true)]
pub struct Arguments {
    #[arg(last = true)]
    words: Vec<OsString>,
}

/// Like `start`, it returns only if the program cannot be run.
pub fn execute(arguments: Arguments, start: fn(&[OsString]) -> std::io::Error) -> crate::Outcome {
    let program = arguments.words.first().map(|it| it.display().to_string()).unwrap_or_default();
    Err(format!("cannot run {program}: {}", start(&arguments.words)).into())
}
