//! One debugged job: which request goes where, and what the client is told of the job.

use rankscope_console::{Console, Item, Look, Origin, Pace, render};
use rankscope_debug::{Motion, Place};
use rankscope_model::{Rank, RankSet};
use serde_json::json;

use crate::breakpoints::Table;
use crate::threads::{Scope, Threads};
use crate::variables::Container;
use crate::wire::{Client, Request};
use crate::{Response, arguments};

/// Numbers for what the client refers to later. They are never used twice, so a stale one is refused.
pub struct Handles<T> {
    retired: usize,
    items: Vec<T>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { retired: 0, items: Vec::new() }
    }
}

impl<T: Clone> Handles<T> {
    pub fn add(&mut self, item: T) -> usize {
        self.items.push(item);
        self.retired + self.items.len()
    }

    pub fn get(&self, number: usize) -> Result<T, String> {
        let item = number.checked_sub(self.retired + 1).and_then(|index| self.items.get(index));
        item.cloned().ok_or_else(|| "the ranks have moved since then".to_owned())
    }

    pub fn clear(&mut self) {
        self.retired += std::mem::take(&mut self.items).len();
    }
}

pub struct Adapter {
    pub console: Console,
    pub client: Client,
    pub threads: Threads,
    pub table: Table,
    pub frames: Handles<Scope>,
    pub containers: Handles<Container>,
    /// Addresses are those of the rank whose frame the user looked at last.
    pub rank_in_view: Rank,
    pub stops_on_entry: bool,
}

impl Adapter {
    pub fn new(console: Console, client: Client, stops_on_entry: bool) -> Self {
        let (threads, table, frames, containers, rank_in_view) = Default::default();
        Self { console, client, threads, table, frames, containers, rank_in_view, stops_on_entry }
    }

    pub fn answer(&mut self, request: &Request) -> Response {
        let by_instruction = request.arguments["granularity"] == "instruction";
        let either = |line, instruction| if by_instruction { instruction } else { line };
        match request.command.as_str() {
            "configurationDone" => self.begin(),
            "threads" => Ok(self.list_threads()),
            "stackTrace" => self.stack(arguments(request)?),
            "continue" => self.go(arguments(request)?, Motion::Continue),
            "next" => self.go(arguments(request)?, either(Motion::Next, Motion::NextInstruction)),
            "stepIn" => self.go(arguments(request)?, either(Motion::Step, Motion::StepInstruction)),
            "stepOut" => self.go(arguments(request)?, Motion::Finish),
            "pause" => {
                self.console.debugger.interrupt(&self.console.debugger.all());
                Ok(json!({}))
            }
            "exceptionInfo" => self.exception(arguments(request)?),
            "setBreakpoints"
            | "setFunctionBreakpoints"
            | "setInstructionBreakpoints"
            | "setDataBreakpoints"
            | "setExceptionBreakpoints" => Ok(self.set_breakpoints(&request.command, arguments(request)?)),
            "dataBreakpointInfo" => self.offer_watchpoint(arguments(request)?),
            "scopes" => self.scopes(arguments(request)?),
            "variables" => self.variables(arguments(request)?),
            "evaluate" => self.evaluate(arguments(request)?),
            "setVariable" | "setExpression" => self.assign(arguments(request)?),
            "completions" => Ok(self.complete(arguments(request)?)),
            "readMemory" => self.read_memory(arguments(request)?),
            "writeMemory" => self.write_memory(arguments(request)?),
            "disassemble" => self.disassemble(arguments(request)?),
            "source" => Err("the source file is not on this machine".to_owned()),
            "launch" | "attach" => Err("this session has a job already".to_owned()),
            other => Err(format!("rankscope does not support `{other}`")),
        }
    }

    fn begin(&mut self) -> Response {
        let debugger = &mut self.console.debugger;
        match (debugger.origin(), self.stops_on_entry) {
            (Origin::Launched, true) => {
                // A program without `main` stays at its entry point.
                if !self.console.execute("start", Pace::Immediate).ok {
                    self.announce_stops(&self.console.debugger.all());
                }
            }
            (Origin::Launched, false) => {
                drop(debugger.resume(&debugger.all(), Place::default(), Motion::Continue, 1))
            }
            _ => self.announce_stops(&self.console.debugger.all()),
        }
        self.regroup();
        Ok(json!({}))
    }

    pub fn text(&self, item: &Item) -> String {
        render(item, &Look::plain(self.console.debugger.size()))
    }

    pub fn tell_news(&mut self) {
        let items = self.console.news();
        let text = self.tell(items);
        if !text.is_empty() {
            self.client.event("output", json!({ "category": "console", "output": text }));
        }
        self.tell_new_places();
    }

    /// Sends the items that are events of the protocol, and gives the others as text.
    pub fn tell(&mut self, items: Vec<Item>) -> String {
        let mut text = String::new();
        for item in items {
            match &item {
                Item::Output { is_error, .. } => {
                    let category = if *is_error { "stderr" } else { "stdout" };
                    self.client.event("output", json!({ "category": category, "output": self.text(&item) }));
                }
                Item::Trace { .. } => text += &self.log_message(&item).unwrap_or_else(|| self.text(&item)),
                Item::States { groups } => {
                    self.announce_stops(&groups.iter().map(|it| &it.ranks).collect::<RankSet>());
                    // The editor shows the rest.
                    if groups.len() > 1 || groups.iter().any(|it| it.value.is_some() || it.location.is_none())
                    {
                        text += &self.text(&item);
                    }
                }
                Item::Over { status } => {
                    status
                        .iter()
                        .for_each(|status| self.client.event("exited", json!({ "exitCode": status })));
                    self.client.event("terminated", json!({}));
                }
                _ => text += &self.text(&item),
            }
        }
        text
    }

    /// Unless the client says, a job ends if we launched it.
    pub fn leave(mut self, ends_job: Option<bool>) {
        let debugger = &mut self.console.debugger;
        match (ends_job, debugger.origin()) {
            (Some(false), _) => drop(debugger.detach(&debugger.all())),
            (Some(true), Origin::Attached) => drop(debugger.kill(&debugger.all())),
            _ => drop(debugger.leave()),
        }
    }
}
