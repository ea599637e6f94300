//! What becomes of the signals that ranks get.

use rankscope_debug::Motion;
use rankscope_model::Signal;

use super::{Command, Takes, motion};
use crate::turn::{Done, Turn};
use crate::{Item, nearest};

const LAST: i32 = 64;
const LAST_NAMED: i32 = 31;
const KEYWORDS: [&str; 8] = ["stop", "nostop", "print", "noprint", "pass", "nopass", "ignore", "noignore"];

pub const COMMANDS: &[Command] = &[
    Command {
        names: &["handle"],
        takes: Takes::Other,
        usage: "SIGNAL... [no]stop|[no]print|[no]pass...",
        help: "Say whether a signal stops a rank, is shown, and reaches the program\n\
               This holds for every rank.\n  handle SIGUSR1 stop\n  handle SIGSEGV nostop noprint pass",
        run: handle,
    },
    Command {
        names: &["signal"],
        takes: Takes::Other,
        usage: "SIGNAL",
        help: "Continue with this signal; with 0, without the one that stopped the rank\n  signal SIGUSR1\n  signal 0",
        run: |turn, name| motion::go(turn, Motion::Signal(if name == "0" { 0 } else { parse(name)? }), 1),
    },
    Command {
        names: &["info signals", "info handle"],
        takes: Takes::Other,
        usage: "[SIGNAL]",
        help: "Show what is done with each signal",
        run: |turn, name| {
            let signals = if name.is_empty() { (1..=LAST_NAMED).collect() } else { vec![parse(name)?] };
            tell(turn, &signals);
            Ok(())
        },
    },
];

fn parse(text: &str) -> Result<i32, String> {
    let upper = text.to_uppercase();
    let bare = upper.trim_start_matches("SIG");
    let name = format!("SIG{bare}");
    let names: Vec<String> = (1..=LAST_NAMED).map(|number| Signal(number).to_string()).collect();
    let by_name = || (1..).zip(&names).find(|(_, known)| **known == name).map(|(number, _)| number);
    bare.parse().ok().filter(|number| (1..=LAST).contains(number)).or_else(by_name).ok_or_else(|| {
        let hint =
            nearest::hint(text, KEYWORDS).or_else(|| nearest::hint(&name, names.iter().map(String::as_str)));
        format!("`{text}` is no signal{}", hint.unwrap_or("; `info signals` lists them".to_owned()))
    })
}

fn handle(turn: &mut Turn, arguments: &str) -> Done {
    let (keywords, names): (Vec<&str>, Vec<&str>) =
        arguments.split_whitespace().partition(|word| KEYWORDS.contains(word));
    let signals = names.into_iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    if signals.is_empty() {
        return Err("name a signal, as in `handle SIGUSR1 stop`".to_owned());
    }
    for &signal in &signals {
        let mut policy = turn.debugger.policy(signal);
        for keyword in &keywords {
            match *keyword {
                "stop" => (policy.stop, policy.print) = (true, true),
                "nostop" => policy.stop = false,
                "print" => policy.print = true,
                "noprint" => (policy.stop, policy.print) = (false, false),
                "pass" | "noignore" => policy.pass = true,
                _ => policy.pass = false,
            }
        }
        let answers = turn.debugger.handle(signal, policy);
        turn.tell_refusals(&answers);
    }
    tell(turn, &signals);
    Ok(())
}

fn tell(turn: &mut Turn, signals: &[i32]) {
    let row = |&signal: &i32| {
        let policy = turn.debugger.policy(signal);
        let words = [policy.stop, policy.print, policy.pass].map(|is_on| if is_on { "yes" } else { "no" });
        [Signal(signal).to_string()].into_iter().chain(words.map(String::from)).collect()
    };
    let headings = ["signal", "stop", "print", "pass"].map(String::from).to_vec();
    let rows = [headings].into_iter().chain(signals.iter().map(row)).collect();
    turn.say(Item::Table { rows });
}
