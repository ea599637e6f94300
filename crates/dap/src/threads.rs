//! Groups of ranks as the protocol's threads: their stops, stacks and motions.

use std::collections::BTreeMap;

use rankscope_console::{Reason, Status};
use rankscope_debug::{Answer, Merged, Motion, Place, Query, Reply};
use rankscope_model::{Frame, Location, Owner, Rank, RankSet, frame, units};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Response;
use crate::adapter::Adapter;

/// One frame in several ranks, in which it may lie at different depths.
#[derive(Clone, Default)]
pub struct Scope(pub Vec<(RankSet, Place)>);

impl Scope {
    pub fn lead(&self) -> (Rank, Place) {
        let (ranks, place) = self.0.first().cloned().unwrap_or_default();
        (ranks.first().unwrap_or_default(), place)
    }
}

#[derive(Clone)]
struct Thread {
    id: u64,
    name: String,
    ranks: RankSet,
    /// None for the thread that has stopped each rank.
    number: Option<u32>,
}

#[derive(Default)]
pub struct Threads {
    list: Vec<Thread>,
    /// For a rank's further threads. A group's id is its lowest rank's number and one.
    ids: BTreeMap<(Rank, u32), u64>,
    /// The ranks that the client knows to be stopped.
    pub stopped: RankSet,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OfThread {
    thread_id: u64,
    #[serde(default)]
    single_thread: bool,
    #[serde(default)]
    start_frame: usize,
    #[serde(default)]
    levels: usize,
}

pub fn source(location: &Location) -> Option<Value> {
    location.file.as_ref().map(|path| json!({ "name": units::file_name(path), "path": path }))
}

/// From the user's call outwards: ranks that differ only inside a library are at one place.
fn outer_part(frames: &[Frame]) -> Vec<(String, Option<u32>)> {
    let outer = frames.iter().skip(frame::user_frame(frames).unwrap_or(0));
    outer.map(|it| (it.function().to_owned(), it.location.line)).collect()
}

fn stack_of(answer: &Answer) -> Option<&[Frame]> {
    if let Ok(Reply::Stack { frames, .. }) = answer { Some(frames) } else { None }
}

impl Adapter {
    fn thread(&self, id: u64) -> Result<Thread, String> {
        let thread = self.threads.list.iter().find(|thread| thread.id == id);
        thread.cloned().ok_or_else(|| format!("there is no thread {id} any more"))
    }

    fn status_of(&self, ranks: &RankSet) -> Status {
        let statuses = self.console.debugger.statuses(ranks).into_iter();
        statuses.min_by_key(urgency).unwrap_or_default()
    }

    /// Ranks are one thread if they are at one place, and on one side of the focus.
    pub fn regroup(&mut self) {
        let debugger = &mut self.console.debugger;
        let stopped = debugger.stopped();
        let stacks = debugger.query(&stopped, Place::default(), Query::Backtrace);
        let mut places = stacks.filter_map(|answer| Some(stack_of(answer).map(outer_part)));
        places.add(debugger.running(), Some(Vec::new()));
        let focus = debugger.focus();
        let groups =
            places.groups().into_iter().flat_map(|(ranks, _)| [ranks.among(focus), ranks.without(focus)]);
        let mut groups: Vec<RankSet> = groups.filter(|ranks| !ranks.is_empty()).collect();
        groups.sort();
        let mut list = Vec::new();
        for ranks in groups {
            let (status, lead) = (self.status_of(&ranks), ranks.first().unwrap_or_default());
            let place = status.location.as_ref().map_or(status.summary.clone(), Location::to_string);
            let gpu = status.gpu.map(|it| format!(", {it}")).unwrap_or_default();
            let name = format!("{}: {place}{gpu}", ranks.phrase());
            list.push(Thread { id: u64::from(lead.0) + 1, name, ranks, number: None });
            list.extend(status.thread.map(|own| self.further_threads(lead, own)).unwrap_or_default());
        }
        let old = std::mem::replace(&mut self.threads.list, list);
        for (these, those, reason) in
            [(&old, &self.threads.list, "exited"), (&self.threads.list, &old, "started")]
        {
            let only_here = these.iter().filter(|it| those.iter().all(|other| other.id != it.id));
            only_here
                .for_each(|it| self.client.event("thread", json!({ "reason": reason, "threadId": it.id })));
        }
    }

    /// Those of a group's first rank that run the user's code. MPI's own would only crowd the list.
    fn further_threads(&mut self, rank: Rank, own: u32) -> Vec<Thread> {
        let Ok(Reply::Threads(threads)) =
            self.console.debugger.query_one(rank, Place::default(), Query::Threads)
        else {
            return Vec::new();
        };
        let size = u64::from(self.console.debugger.size());
        let thread = |it: rankscope_debug::ThreadInfo| {
            let frame = it.frame.filter(|frame| frame.owner == Owner::User && it.number != own)?;
            let fresh = size + 1 + self.threads.ids.len() as u64;
            let id = *self.threads.ids.entry((rank, it.number)).or_insert(fresh);
            let name = format!("rank {rank}, thread {}: {}", it.number, frame.location);
            Some(Thread { id, name, ranks: rank.into(), number: Some(it.number) })
        };
        threads.into_iter().filter_map(thread).collect()
    }

    pub fn list_threads(&mut self) -> Value {
        if self.threads.list.is_empty() {
            self.regroup();
        }
        let threads: Vec<_> =
            self.threads.list.iter().map(|it| json!({ "id": it.id, "name": it.name })).collect();
        json!({ "threads": threads })
    }

    pub fn announce_stops(&mut self, ranks: &RankSet) {
        self.regroup();
        let debugger = &self.console.debugger;
        self.threads.stopped = debugger.stopped();
        let is_new = |it: &&Thread| it.ranks.intersects(ranks) && it.ranks.intersects(&self.threads.stopped);
        let mut stops: Vec<_> =
            self.threads.list.iter().filter(is_new).map(|it| (it, self.status_of(&it.ranks))).collect();
        stops.sort_by_key(|(thread, status)| (thread.number.is_some(), urgency(status)));
        let are_all_stopped = debugger.running().is_empty();
        for (index, (thread, status)) in
            stops.iter().enumerate().take(if are_all_stopped { 1 } else { usize::MAX })
        {
            let kind = status.breakpoints.first().and_then(|&id| self.table.reason_for(id));
            let is_entry = std::mem::take(&mut self.stops_on_entry) && kind.is_none();
            let reason = match status.reason {
                Some(Reason::Signal | Reason::Failure) => "exception",
                _ if is_entry => "entry",
                Some(Reason::Breakpoint) => kind.unwrap_or("breakpoint"),
                Some(Reason::Watchpoint) => "data breakpoint",
                Some(Reason::Start | Reason::Interrupt) => "pause",
                _ => "step",
            };
            let text = Some(&status.summary).filter(|it| !it.is_empty());
            self.client.event(
                "stopped",
                json!({
                    "reason": reason, "threadId": thread.id, "description": text, "text": text,
                    "hitBreakpointIds": status.breakpoints, "allThreadsStopped": are_all_stopped,
                    "preserveFocusHint": index > 0,
                }),
            );
        }
    }

    /// After ranks were let go.
    pub fn announce_motion(&mut self) {
        let still = self.console.debugger.stopped();
        let moved = self.threads.stopped.without(&still);
        self.threads.stopped = self.threads.stopped.without(&moved);
        for thread in self.threads.list.iter().filter(|it| it.ranks.intersects(&moved)) {
            self.client.event(
                "continued",
                json!({ "threadId": thread.id, "allThreadsContinued": still.is_empty() }),
            );
        }
        if still.is_empty() {
            self.frames.clear();
            self.containers.clear();
        }
    }

    /// A step moves one group, and `continue` the whole job unless the client says otherwise.
    pub fn go(&mut self, of: OfThread, motion: Motion) -> Response {
        let thread = self.thread(of.thread_id)?;
        let debugger = &mut self.console.debugger;
        let (ranks, place) = match motion {
            Motion::Continue if !of.single_thread => (debugger.stopped(), Place::default()),
            _ => (thread.ranks, Place { thread: thread.number, frame: None }),
        };
        let answers = debugger.resume(&ranks, place, motion, 1);
        let groups = answers.groups();
        if let Some((_, Err(refusal))) = groups.first().filter(|_| groups.iter().all(|(_, it)| it.is_err())) {
            return Err(refusal.to_string());
        }
        self.announce_motion();
        Ok(json!({ "allThreadsContinued": self.console.debugger.stopped().is_empty() }))
    }

    pub fn stack(&mut self, of: OfThread) -> Response {
        let thread = self.thread(of.thread_id)?;
        let (lead, place) =
            (thread.ranks.first().unwrap_or_default(), Place { thread: thread.number, frame: None });
        let answers = self.console.debugger.query(&thread.ranks, place.clone(), Query::Backtrace);
        let frames = match answers.of(lead) {
            Some(Err(refusal)) => return Err(refusal.to_string()),
            answer => answer.and_then(stack_of).unwrap_or_default(),
        };
        let outer = outer_part(frames);
        let depths: Merged<usize> =
            answers.filter_map(|it| stack_of(it).filter(|it| outer_part(it) == outer).map(<[_]>::len));
        let at = |depth: usize| Place { frame: Some(depth as u32), ..place.clone() };
        let wanted = frames.iter().enumerate().skip(of.start_frame).take(if of.levels > 0 {
            of.levels
        } else {
            usize::MAX
        });
        let mut shown = Vec::new();
        for (index, frame) in wanted {
            let scope = Scope(match frames.len() - index {
                rest if rest > outer.len() => vec![(lead.into(), at(index))],
                rest => depths
                    .groups()
                    .into_iter()
                    .map(|(ranks, depth)| (ranks.clone(), at(depth - rest)))
                    .collect(),
            });
            let name = frame.location.function.clone().unwrap_or_else(|| frame.location.to_string());
            let (is_own, line) = (frame.owner == Owner::User, self.client.line(&frame.location));
            shown.push(json!({
                "instructionPointerReference": self.address_in(&scope, "$pc"),
                "id": self.frames.add(scope), "name": name,
                "source": source(&frame.location).filter(|_| frame.owner != Owner::Runtime),
                "line": line.unwrap_or(0), "column": line.map_or(0, |_| self.client.first_column),
                "presentationHint": if is_own { "normal" } else { "subtle" },
            }));
        }
        Ok(json!({ "stackFrames": shown, "totalFrames": frames.len() }))
    }

    pub fn exception(&mut self, of: OfThread) -> Response {
        let status = self.status_of(&self.thread(of.thread_id)?.ranks);
        let id = status.signal.unwrap_or_else(|| status.ranks.phrase());
        Ok(json!({ "exceptionId": id, "description": status.summary, "breakMode": "always" }))
    }
}

/// Lowest for the stop that the editor should show.
fn urgency(status: &Status) -> u8 {
    match status.reason {
        Some(Reason::Signal | Reason::Failure) => 0,
        Some(Reason::Breakpoint | Reason::Watchpoint) => 1,
        _ if status.inside.is_none() => 2,
        _ => 3,
    }
}
