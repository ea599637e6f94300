//! `commands`: what is done whenever ranks stop at a breakpoint.

use std::collections::{BTreeMap, VecDeque};

use rankscope_debug::{BreakpointId, Place};
use rankscope_model::RankSet;

use super::{Command, Takes, motion, words};
use crate::turn::{Done, Turn};
use crate::{Pace, Reason};

const END: &str = "end";
const SILENT: &str = "silent";

pub const COMMANDS: &[Command] = &[Command {
    names: &["commands"],
    takes: Takes::Other,
    usage: "[NUMBER]...",
    help: "Give a breakpoint commands, one a line, as far as `end`; without a number, the last one\n\
           They act on the ranks that stop there, as far as the first that moves them. `silent` as the first\n\
           line keeps the stop from being shown.\n  commands 2\n  print residual\n  continue\n  end",
    run: begin,
}];

#[derive(Default)]
pub struct Lists {
    /// They outlive their breakpoints, since a temporary one is gone when its commands run.
    by_breakpoint: BTreeMap<BreakpointId, Vec<String>>,
    draft: Option<(Vec<BreakpointId>, Vec<String>)>,
    /// A call in one list may see other ranks stop, whose lists then wait their turn.
    due: VecDeque<(BreakpointId, RankSet)>,
    pub is_running: bool,
    /// How many have been run.
    pub runs: u64,
}

impl Lists {
    pub fn is_being_typed(&self) -> bool {
        self.draft.is_some()
    }

    pub fn of(&self, id: BreakpointId) -> &[String] {
        self.by_breakpoint.get(&id).map_or(&[], Vec::as_slice)
    }

    /// False if none was being typed.
    pub fn drop_draft(&mut self) -> bool {
        self.draft.take().is_some()
    }

    /// Takes a line of the list that is being typed.
    pub fn take(&mut self, line: &str) -> Done {
        if line == END {
            let (ids, lines) = self.draft.take().unwrap_or_default();
            self.by_breakpoint.extend(ids.into_iter().map(|id| (id, lines.clone())));
            return Ok(());
        }
        let Some((_, lines)) = &mut self.draft else { return Ok(()) };
        match line {
            SILENT if !lines.is_empty() => return Err("`silent` must be the first line".to_owned()),
            SILENT => {}
            _ if super::find(line)?.0.names[0] == COMMANDS[0].names[0] => {
                return Err("finish this list with `end` first".to_owned());
            }
            _ => {}
        }
        lines.push(line.to_owned());
        Ok(())
    }
}

fn begin(turn: &mut Turn, arguments: &str) -> Done {
    let known = turn.debugger.breakpoint_ids();
    let ids = match arguments {
        "" => known.last().copied().into_iter().collect(),
        _ => words::ids(arguments, &known)?,
    };
    if ids.is_empty() {
        return Err("there is no such breakpoint; `break` sets one".to_owned());
    }
    ids.iter().try_for_each(|&id| turn.debugger.breakpoint(id).map(drop)).map_err(|it| it.to_string())?;
    turn.memory.lists.draft = Some((ids, Vec::new()));
    if turn.pace != Pace::Script {
        turn.remark("type one command a line, and then `end`");
    }
    Ok(())
}

fn moves(line: &str) -> bool {
    let Ok((command, arguments)) = super::find(line) else { return false };
    match command.names[0] {
        "on" => moves(words::split(arguments).1),
        name => name == "signal" || motion::COMMANDS.iter().any(|it| it.names[0] == name),
    }
}

impl Turn<'_> {
    /// Those of `ranks` that stand at a breakpoint with commands. After Ctrl-C they are to stay there.
    pub fn lists_for(&self, ranks: &RankSet) -> BTreeMap<BreakpointId, RankSet> {
        let (lists, mut found) = (&self.memory.lists, BTreeMap::<_, RankSet>::new());
        if lists.by_breakpoint.is_empty() {
            return found;
        }
        let statuses = self.debugger.statuses(&ranks.without(&self.debugger.interrupted));
        for status in statuses.iter().filter(|it| it.reason != Some(Reason::OutOfScope)) {
            for &id in status.breakpoints.iter().filter(|&&id| !lists.of(id).is_empty()) {
                found.entry(id).or_default().add(&status.ranks);
            }
        }
        found
    }

    pub fn silent_among(&self, due: &BTreeMap<BreakpointId, RankSet>) -> RankSet {
        let is_silent = |id| self.memory.lists.of(id).first().is_some_and(|line| line == SILENT);
        due.iter().filter(|(id, _)| is_silent(**id)).map(|(_, ranks)| ranks).collect()
    }

    pub fn run_lists(&mut self, due: BTreeMap<BreakpointId, RankSet>) {
        self.memory.lists.due.extend(due);
        if std::mem::replace(&mut self.memory.lists.is_running, true) {
            return;
        }
        let outer = (self.ranks.clone(), self.place.clone(), self.pace, self.memory.repeat.clone());
        let draft = self.memory.lists.draft.take();
        while let Some((id, ranks)) = self.memory.lists.due.pop_front() {
            self.memory.lists.runs += 1;
            self.run_list(id, &ranks, outer.2);
        }
        (self.ranks, self.place, self.pace, self.memory.repeat) = outer;
        (self.memory.lists.draft, self.memory.lists.is_running) = (draft, false);
    }

    fn run_list(&mut self, id: BreakpointId, ranks: &RankSet, pace: Pace) {
        let had_failed = std::mem::take(&mut self.has_failed);
        for line in self.memory.lists.of(id).to_owned().iter().filter(|line| *line != SILENT) {
            (self.ranks, self.place) = (ranks.among(&self.debugger.stopped()), Place::default());
            if self.ranks.is_empty() || self.has_failed {
                break;
            }
            // Whoever waits for the ranks goes on waiting, so that lists do not nest with each hit.
            self.pace = if moves(line) { Pace::Immediate } else { pace };
            self.perform(line);
        }
        self.has_failed |= had_failed;
    }
}
