//! `rankscope completions`, and the manual pages of a release. Both follow from the options themselves.

use std::io::Write;
use std::path::PathBuf;

/// Print the completions for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(rankscope completions bash)")]
pub struct Arguments {
    shell: clap_complete::Shell,
}

/// Write the manual pages into a folder
#[derive(clap::Args)]
#[command(hide = true)]
pub struct Pages {
    folder: PathBuf,
}

/// Generators for some shells list hidden commands too.
fn public(grammar: &clap::Command) -> clap::Command {
    let bare = clap::Command::new("rankscope").version(env!("CARGO_PKG_VERSION"));
    let commands = grammar.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    bare.about(grammar.get_about().cloned().unwrap_or_default()).subcommands(commands)
}

pub fn execute(arguments: Arguments, grammar: &clap::Command) -> crate::Outcome {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut public(grammar), "rankscope", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(0)
}

pub fn write_pages(Pages { folder }: Pages, grammar: &clap::Command) -> crate::Outcome {
    let written =
        std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(public(grammar), &folder));
    written.map_err(|error| format!("cannot write the pages into {}: {error}", folder.display()))?;
    Ok(0)
}
