//! The debugger's console at a terminal, in a pipe and in scripts.
//!
//! The console stays on the calling thread, which never waits for the user: lines come from another.

mod editor;
mod input;
mod printer;

use std::io::IsTerminal;
use std::sync::atomic::Ordering;
use std::time::Duration;

use input::{Input, Lines, Mode};
use printer::Printer;
use rankscope_console::{Console, Item, Origin, Pace};

const TICK: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Options {
    /// Run first, each whether or not the one before has failed.
    pub commands: Vec<String>,
    /// Run after those and in place of the prompt, as far as the first command that fails.
    pub script: Option<String>,
    pub is_json: bool,
}

/// Runs a session to its end, and gives our exit status.
pub fn converse(mut console: Console, options: &Options) -> std::io::Result<i32> {
    signal_hook::flag::register(signal_hook::consts::SIGINT, console.interruption())?;
    let mode = mode(options);
    let printer = Printer::new(options.is_json, console.debugger.size(), mode != Mode::Pipe);
    let is_obvious =
        options.script.is_some() && !options.is_json && console.debugger.origin() == Origin::Launched;
    console.greeting().iter().filter(|_| !is_obvious).for_each(|item| printer.event(item));
    let mut is_sound = true;
    for command in &options.commands {
        if console.exit_status().is_none() {
            is_sound &= printer.run(&mut console, command, Pace::Script);
        }
    }
    for line in options.script.iter().flat_map(|script| script.lines()).map(str::trim) {
        let is_command = !line.is_empty() && !line.starts_with('#');
        if console.exit_status().is_some() || (is_command && !printer.run(&mut console, line, Pace::Script)) {
            is_sound &= console.exit_status().is_some();
            break;
        }
    }
    if options.script.is_none() && console.exit_status().is_none() {
        is_sound = (read_commands(&mut console, &printer, mode) && is_sound) || mode != Mode::Pipe;
    }
    if console.drop_list() && is_sound {
        let text = "the input ends inside `commands`; close the list with `end`".to_owned();
        printer.event(&Item::Error { ranks: None, text });
        is_sound = false;
    }
    if console.exit_status().is_none() && mode == Mode::Pipe {
        console.await_lent_ranks();
    }
    leave(&mut console, &printer);
    let asked = console.exit_status().filter(|&status| status != 0);
    Ok(asked.unwrap_or(i32::from(!is_sound)))
}

fn mode(options: &Options) -> Mode {
    let is_dumb = std::env::var_os("TERM").is_none_or(|name| name == "dumb" || name.is_empty());
    let shows_all = std::io::stdout().is_terminal() && std::io::stderr().is_terminal();
    match std::io::stdin().is_terminal() && !options.is_json && options.script.is_none() {
        false => Mode::Pipe,
        true if is_dumb || !shows_all => Mode::Plain,
        true => Mode::Editor,
    }
}

/// False if a command has failed.
fn read_commands(console: &mut Console, printer: &Printer, mode: Mode) -> bool {
    let lines = Lines::start(mode, console.handle());
    let pace = if mode == Mode::Pipe { Pace::Script } else { Pace::Prompt };
    let mut is_sound = true;
    while console.exit_status().is_none() {
        let (focus, all) = (console.debugger.focus(), console.debugger.all());
        let ranks = if *focus == all { String::new() } else { format!(" {}", focus.phrase()) };
        let prompt = format!("(rankscope{}) ", ranks.replace(" ranks", "").replace(" rank", ""));
        lines.ask(if console.is_taking_list() { "> ".to_owned() } else { prompt });
        match await_input(console, printer, &lines) {
            Input::Line(line) => is_sound &= printer.run(console, &line, pace),
            Input::Interrupt if console.drop_list() => {}
            Input::Interrupt if console.debugger.running().is_empty() => {
                console.debugger.interrupt(&Default::default());
            }
            Input::Interrupt => drop(printer.run(console, "on all interrupt", pace)),
            Input::End => break,
        }
    }
    is_sound
}

/// Meanwhile tells what the job does.
fn await_input(console: &mut Console, printer: &Printer, lines: &Lines) -> Input {
    loop {
        if let Some(input) = lines.take() {
            return input;
        }
        console.serve(TICK);
        if console.interruption().swap(false, Ordering::Relaxed) {
            console.debugger.interrupt(&console.debugger.all());
        }
        match lines.mode() {
            Mode::Pipe => console.news().iter().for_each(|item| printer.event(item)),
            _ if lines.is_behind() => {}
            _ => lines.tell(console.news().iter().map(|item| printer.text(item)).collect()),
        }
    }
}

fn leave(console: &mut Console, printer: &Printer) {
    console.news().iter().for_each(|item| printer.event(item));
    let runs_on = console.debugger.leave();
    // The job's output comes through us.
    while runs_on && !console.debugger.is_over() && !console.interruption().load(Ordering::Relaxed) {
        console.debugger.pump(TICK);
        console.news().iter().for_each(|item| printer.event(item));
    }
}
