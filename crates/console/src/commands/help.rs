//! Help, made from the table of commands.

use super::{Command, TOPICS, Takes};
use crate::turn::{Done, Turn};

const INTRODUCTION: &str = "\
The commands are GDB's, and each acts on the ranks in focus. For example:
  break solver.c:120     run     next     print residual
  focus where n < 0      backtrace        compare        why
";

pub const COMMANDS: &[Command] = &[Command {
    names: &["help", "h"],
    takes: Takes::Command,
    usage: "[COMMAND | TOPIC]",
    help: "Explain a command, with examples\n  help break\n  help data",
    run: help,
}];

fn overview() -> String {
    let mut text = INTRODUCTION.to_owned();
    for (topic, tables) in TOPICS {
        let mut line = format!("\n{topic:12}");
        for command in tables.iter().copied().flatten() {
            if line.len() + command.names[0].len() > 78 {
                text += &std::mem::replace(&mut line, format!("\n{:12}", ""));
            }
            line += &format!(" {},", command.names[0]);
        }
        text += line.trim_end_matches(',');
    }
    text + "\n\n`help TOPIC` says what each does, and `help COMMAND` has examples. An empty line repeats a step."
}

fn summaries<'a>(commands: impl Iterator<Item = &'a Command>) -> String {
    let line = |it: &Command| format!("{:19} {}", it.names[0], it.help.lines().next().unwrap_or(""));
    commands.map(line).collect::<Vec<_>>().join("\n")
}

fn help(turn: &mut Turn, subject: &str) -> Done {
    let family =
        super::all().filter(|it| it.names[0].split_once(' ').is_some_and(|(first, _)| first == subject));
    let topic = TOPICS.iter().find(|(topic, _)| *topic == subject);
    turn.remark(match (topic, super::find(subject)) {
        _ if subject.is_empty() => overview(),
        (Some((_, tables)), _) => summaries(tables.iter().copied().flatten()),
        (_, Ok((command, _))) => {
            let (name, others) = (command.names[0], command.names[1..].join(", "));
            let also = if others.is_empty() { String::new() } else { format!("\nAlso written: {others}") };
            let (summary, rest) = command.help.split_once('\n').unwrap_or((command.help, ""));
            let text = format!("{name} {}", command.usage).trim_end().to_owned();
            format!("{text}\n{summary}.\n{rest}").trim_end().to_owned() + &also
        }
        _ if family.clone().next().is_some() => summaries(family),
        (_, Err(why)) => return Err(why),
    });
    Ok(())
}
