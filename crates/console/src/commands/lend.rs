//! `gdb RANK`: another debugger has one rank for a while, and the prompt keeps the rest.

use std::time::Duration;

use rankscope_debug::{Action, Answer, Change, Event, Place, Refusal, Reply, State};
use rankscope_model::Rank;
use rankscope_remote::{Door, Lender};

use super::{Command, Takes};
use crate::debugger::assign;
use crate::turn::{Done, Turn};
use crate::{Debugger, Handle, Origin};

const LOOK_AT_DOOR: Duration = Duration::from_millis(20);

pub const COMMANDS: &[Command] = &[Command {
    names: &["gdb", "lldb"],
    takes: Takes::Other,
    usage: "RANK [PORT]",
    help: "Serve a rank to GDB, LLDB or Eclipse, until that one detaches\n\
        It listens on a private socket, or on this port of 127.0.0.1. Ctrl-C takes back a rank that nobody has come for.\n  gdb 3\n  gdb 3 2345",
    run: lend,
}];

struct Loan(Handle, Rank);

impl Lender for Loan {
    fn ask(&self, place: Place, action: Action) -> Answer {
        let rank = self.1;
        let answer =
            self.0.with(move |console| console.debugger.ask(&rank.into(), place, action).of(rank).cloned());
        answer.flatten().unwrap_or(Err(Refusal::Ended))
    }
}

impl Debugger {
    pub fn is_lending(&self) -> bool {
        !self.ranks_that(|state| *state == State::Lent).is_empty()
    }

    fn take_back(&mut self, rank: Rank, remark: String) {
        // What the rank did for the other debugger is no news.
        while self.pump(Duration::ZERO) {}
        if let Some(Ok(Reply::State(state))) =
            self.ask(&rank.into(), Place::default(), Action::State).of(rank)
        {
            assign(&mut self.states, &rank.into(), state.clone());
            self.changed.add(&rank.into());
        }
        self.untold.push_back(Event::Ranks([(rank, Change::Remark(remark))].into_iter().collect()));
    }
}

fn serve(door: Door, handle: Handle, rank: Rank, recalls: u64) {
    let is_wanted = || handle.with(move |console| console.debugger.recalls == recalls) == Some(true);
    let mut socket = None;
    while socket.is_none() && is_wanted() {
        std::thread::sleep(LOOK_AT_DOOR);
        socket = door.admit();
    }
    drop(door);
    let remark =
        match socket.map(|socket| rankscope_remote::serve(Box::new(Loan(handle.clone(), rank)), socket)) {
            None => "is no longer served".to_owned(),
            Some(Ok(())) => "is back from the other debugger".to_owned(),
            Some(Err(why)) => format!("is back, since the exchange with the other debugger failed: {why}"),
        };
    handle.with(move |console| console.debugger.take_back(rank, remark));
}

fn lend(turn: &mut Turn, arguments: &str) -> Done {
    let (which, port) =
        arguments.split_once(' ').map_or((arguments, None), |(which, port)| (which, Some(port.trim())));
    let port = port
        .map(|it| it.parse().map_err(|_| format!("`{it}` is not a port; give a number up to 65535")))
        .transpose()?;
    if turn.debugger.origin() == Origin::Cores {
        return Err("GDB opens a core by itself: gdb PROGRAM CORE".to_owned());
    }
    if !which.is_empty() {
        turn.ranks = turn.debugger.parse_ranks(which)?;
    }
    if turn.ranks.len() != 1 {
        return Err("name one rank, as in `gdb 0`".to_owned());
    }
    let rank = turn.lead()?;
    let program = match turn.debugger.ask(&rank.into(), Place::default(), Action::Identify).of(rank) {
        Some(Ok(Reply::Process { program, .. })) => program.clone(),
        _ => return Err(format!("rank {rank} does not answer")),
    };
    let opened = Door::open(port).and_then(|door| Ok((door.addresses()?, door)));
    let ((for_gdb, for_lldb), door) = opened.map_err(|error| format!("cannot listen: {error}"))?;
    assign(&mut turn.debugger.states, &rank.into(), State::Lent);
    let (handle, recalls) = (turn.handle.clone(), turn.debugger.recalls);
    std::thread::spawn(move || serve(door, handle, rank, recalls));
    turn.remark(format!(
        "rank {rank} is served until the other debugger detaches. In another terminal of this machine:\n  \
         gdb {program} -ex 'target remote {for_gdb}'\n  lldb {program} -o 'process connect -p gdb-remote {for_lldb}'"
    ));
    Ok(())
}
