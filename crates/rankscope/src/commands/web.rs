//! `rankscope debug --web`

use std::io::{IsTerminal, Write};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rankscope_console::{Console, Look, Origin, render};
use rankscope_web::{Address, Listener};

use super::debuggee::Debuggee;
use crate::text::{printable, tell};

/// A single Ctrl-C may have been meant to copy the address.
const SECOND_INTERRUPT: Duration = Duration::from_secs(3);

/// How ssh reaches this machine: in a Slurm job, through the one that it was submitted from.
fn login() -> String {
    let host = rankscope_cluster::host_name();
    let user = std::env::var("USER").map(|user| format!("{user}@")).unwrap_or_default();
    let through = std::env::var("SLURM_SUBMIT_HOST").ok().filter(|other| *other != host);
    printable(&format!(
        "{}{user}{host}",
        through.map(|other| format!("-J {user}{other} ")).unwrap_or_default()
    ))
}

/// The page shows the job's output. In a terminal it would only push the address out of sight.
fn echo(text: &str) {
    let mut stdout = std::io::stdout();
    if !stdout.is_terminal() {
        let _ = stdout.write_all(text.as_bytes());
    }
}

pub fn execute(address: &Address, commands: &[String], debuggee: &Debuggee) -> crate::Outcome {
    // Only a trial, so that no job is started in vain and none inherits the socket.
    drop(Listener::bind(address)?);
    let mut console = Console::new(super::debug::open(debuggee)?);
    let interruption = console.interruption();
    signal_hook::flag::register(signal_hook::consts::SIGINT, interruption.clone())?;
    let ending = match console.debugger.origin() {
        Origin::Launched => "ends the debugger and the job",
        Origin::Attached => "ends the debugger, and lets the job run on",
        Origin::Cores => "ends the debugger",
    };
    let mut last: Option<Instant> = None;
    let mut is_told_to_end = || {
        if !interruption.swap(false, Ordering::Relaxed) {
            return false;
        }
        let is_second = last.replace(Instant::now()).is_some_and(|last| last.elapsed() < SECOND_INTERRUPT);
        tell(&if is_second { "\n".to_owned() } else { format!("\nrankscope: another Ctrl-C {ending}\n") });
        is_second
    };
    let served = Listener::bind(address).and_then(|listener| {
        let directions = listener.directions(&login());
        tell(&format!("rankscope: the debugger is ready for a browser\n{directions}  `quit` there, or Ctrl-C twice here, {ending}\n"));
        rankscope_web::serve(listener, &mut console, commands, &mut echo, &mut is_told_to_end)
    });
    let runs_on = console.debugger.leave();
    // The output of a job that the user has detached from still comes through us.
    while runs_on && !console.debugger.is_over() && !interruption.load(Ordering::Relaxed) {
        console.debugger.pump(Duration::from_millis(100));
        let look = Look::plain(console.debugger.size());
        console
            .news()
            .iter()
            .for_each(|item| drop(std::io::stdout().write_all(render(item, &look).as_bytes())));
    }
    served?;
    Ok(console.exit_status().unwrap_or(0))
}
