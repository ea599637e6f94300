//! The state of some ranks, flat, as scripts and views get it.

use rankscope_debug::{BreakpointId, Cause, State};
use rankscope_model::{Location, RankSet, Signal};
use serde::Serialize;

use crate::Debugger;
use crate::debugger::among;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Start,
    Interrupt,
    Step,
    Breakpoint,
    Watchpoint,
    OutOfScope,
    Return,
    Signal,
    Failure,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub ranks: RankSet,
    /// "running", "stopped", "exited", "killed", "detached", "lent" or "lost".
    pub state: &'static str,
    pub reason: Option<Reason>,
    /// Such as "breakpoint 1" or "exited with status 3". Empty after a step.
    pub summary: String,
    pub breakpoints: Vec<BreakpointId>,
    pub thread: Option<u32>,
    /// Which one it is, if the thread is a GPU's.
    pub gpu: Option<rankscope_debug::GpuThread>,
    pub location: Option<Location>,
    /// The function outside the user's code that `location` has called.
    pub inside: Option<String>,
    /// What was returned, or is now in the watched memory.
    pub value: Option<String>,
    pub old_value: Option<String>,
    pub signal: Option<String>,
    pub exit_status: Option<i32>,
    /// The text of the line.
    pub source: Option<String>,
}

impl Status {
    pub fn of(ranks: &RankSet, state: &State) -> Self {
        let plain = |state, summary: String| Self { ranks: ranks.clone(), state, summary, ..Self::default() };
        let stop = match state {
            State::Stopped(stop) => stop,
            State::Running => return plain("running", "running".to_owned()),
            State::Lent => return plain("lent", "with another debugger".to_owned()),
            State::Detached => return plain("detached", "detached".to_owned()),
            State::Lost(why) => return plain("lost", format!("lost: {why}")),
            State::Exited(status) => {
                let summary = format!("exited with status {status}");
                return Self { exit_status: Some(*status), ..plain("exited", summary) };
            }
            State::Killed(signal) => {
                let name = Signal(*signal).to_string();
                return Self { signal: Some(name.clone()), ..plain("killed", format!("killed by {name}")) };
            }
        };
        let because = |reason, summary: String| Self {
            reason: Some(reason),
            thread: Some(stop.thread),
            gpu: stop.gpu,
            location: Some(stop.frame.location.clone()),
            inside: stop.inside.clone(),
            ..plain("stopped", summary)
        };
        match &stop.cause {
            Cause::Start => because(Reason::Start, "stopped".to_owned()),
            Cause::Interrupted => because(Reason::Interrupt, "interrupted".to_owned()),
            Cause::Stepped => because(Reason::Step, String::new()),
            Cause::Breakpoint { ids, remark } => {
                let numbers = ids.iter().map(u32::to_string).collect::<Vec<_>>().join(" and ");
                let remark = remark.as_ref().map(|remark| format!(" ({remark})")).unwrap_or_default();
                let summary = format!("breakpoint {numbers}{remark}");
                Self { breakpoints: ids.clone(), ..because(Reason::Breakpoint, summary) }
            }
            Cause::Watchpoint { id, old, new } => {
                let summary = match old {
                    Some(old) if old != new => format!("watchpoint {id}: {old} became {new}"),
                    _ => format!("watchpoint {id}: the value is {new}"),
                };
                let (value, old_value) = (Some(new.clone()), old.clone());
                Self { breakpoints: vec![*id], value, old_value, ..because(Reason::Watchpoint, summary) }
            }
            Cause::OutOfScope(id) => {
                let summary = format!("watchpoint {id} has ended with its frame");
                Self { breakpoints: vec![*id], ..because(Reason::OutOfScope, summary) }
            }
            Cause::Returned(value) => {
                let summary = value.as_ref().map_or("returned".to_owned(), |it| format!("returned {it}"));
                Self { value: value.clone(), ..because(Reason::Return, summary) }
            }
            Cause::Signal(signal) => {
                let name = Signal(*signal).to_string();
                Self { signal: Some(name.clone()), ..because(Reason::Signal, name) }
            }
            Cause::Failure(sentence) => because(Reason::Failure, sentence.clone()),
        }
    }
}

impl Debugger {
    /// Ranks whose stops read the same are one group. Source lines are left out.
    pub fn statuses(&self, ranks: &RankSet) -> Vec<Status> {
        let mut statuses: Vec<Status> = Vec::new();
        let mut known = std::collections::BTreeMap::new();
        for (ranks, state) in among(self.states(), ranks).groups() {
            let status = Status::of(ranks, state);
            let place = status.location.as_ref().map(|it| (it.file.clone(), it.to_string(), it.offset));
            let key = (status.summary.clone(), status.thread, status.gpu, status.inside.clone(), place);
            match *known.entry(key).or_insert(statuses.len()) {
                index if index < statuses.len() => statuses[index].ranks.add(ranks),
                _ => statuses.push(status),
            }
        }
        statuses
    }
}
