//! The settings in force, and where each comes from.

use std::collections::{BTreeMap, BTreeSet};

use clap::CommandFactory;

use super::{Answer, Grade};
use crate::settings::{self, Settings};

pub fn settings() -> Answer {
    let (mut grammar, files) = (crate::Arguments::command(), settings::files());
    grammar.build();
    let (mut users, mut problems) = (BTreeMap::<_, Vec<&str>>::new(), BTreeSet::new());
    for command in settings::commands(&grammar).filter(|it| it.get_name() != "doctor") {
        let mut found = Settings::of(&grammar, command, &files, |_, _| true);
        // Only the values are checked. What a job needs, such as a folder, depends on where it runs.
        let alone = command.clone().no_binary_name(true).mut_args(|it| it.required(false));
        let _ = found.sift(|words| match alone.clone().try_get_matches_from(words) {
            Err(error) if error.kind() != clap::error::ErrorKind::MissingRequiredArgument => {
                Err(error.into())
            }
            _ => Ok(()),
        });
        problems.extend(found.problems);
        for it in found.in_force {
            let value =
                if it.words.is_empty() { format!("--{} is off", it.name) } else { it.words.join(" ") };
            users.entry((value, it.origin.to_string())).or_default().push(command.get_name());
        }
    }
    let read = files.iter().filter_map(|file| {
        let state = if file.entries.as_ref().ok()?.is_some() { "read" } else { "there is no" };
        Some(format!("{state} {}", file.path.display()))
    });
    let in_force = users
        .iter()
        .map(|((value, origin), commands)| format!("{value} for {}, from {origin}", commands.join(", ")));
    let grade = if problems.is_empty() { Grade::Ok } else { Grade::Broken };
    let answer = grade.because(format!("{} in force", users.len())).and(read).and(in_force);
    answer.and(problems.into_iter().map(|problem| format!("fix: {problem}")))
}
