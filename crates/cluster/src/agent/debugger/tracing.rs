//! `--trace-at` and `--break-at`. A rank may run several programs, so the engine knows processes by their ids.

use std::collections::{BTreeMap, HashMap, VecDeque};

use rankscope_debug::{
    Action, Breakpoint, Change, Effect, Motion, Reply, SignalPolicy, State as RankState, Stop,
};
use rankscope_engine::{Engine, Start};
use rankscope_model::Rank;
use rankscope_model::gpu::ThreadId;
use rankscope_model::trace::{Count, Point, Trace, Visit};

use super::{choice, failures, request, wait_status};
use crate::agent::Agent;
use crate::agent::happening::What;
use crate::agent::launch::Holding;
use crate::agent::processes::Id;
use crate::debugging::Tracepoint;

/// The visits of one point that all ranks keep together, and the bounds of one rank's share.
const VISITS_PER_POINT: usize = 20_000;
const SHARE: (usize, usize) = (20, 10_000);
/// A visit with a stack counts as so many.
const STACK_WEIGHT: usize = 10;

/// One rank's visits of one point: the first ones, where runs begin to differ, and those before a failure.
#[derive(Default)]
struct Log {
    first: Vec<Visit>,
    last: VecDeque<Visit>,
    count: u64,
    has_remark: bool,
    /// The process that has logged last, its latest hit, and the hits of those before it.
    latest: (Id, u64, u64),
}

#[derive(Default)]
pub struct Tracing {
    /// Each process's rank, and the size of its launch.
    ranks: HashMap<Id, (Rank, u32)>,
    logs: BTreeMap<(usize, Rank), Log>,
    orders: HashMap<Rank, u64>,
    problems: HashMap<usize, String>,
}

impl Tracing {
    fn log(&mut self, id: Id, visit: rankscope_debug::Visit, ms: u64) {
        let Some(&(rank, size)) = self.ranks.get(&id) else { return };
        let rankscope_debug::Visit { breakpoint, hit, location, values, frames, remark, gpu, .. } = visit;
        let gpu = gpu.map(|it| ThreadId { block: it.block, thread: it.thread });
        let (point, order) = (breakpoint as usize, self.orders.entry(rank).or_default());
        let log = self.logs.entry((point, rank)).or_default();
        // A condition that cannot be evaluated would say so at every pass.
        if remark.is_some() && std::mem::replace(&mut log.has_remark, true) {
            return;
        }
        let (latest, latest_hit, earlier) = log.latest;
        log.latest = (id, hit, if latest == id { earlier } else { earlier + latest_hit });
        (*order, log.count) = (*order + 1, log.count + 1);
        let weight = if frames.is_empty() { 1 } else { STACK_WEIGHT };
        let share = (VISITS_PER_POINT / weight / size.max(1) as usize).clamp(SHARE.0, SHARE.1);
        let (hit, ranks) = (hit + log.latest.2, rank.into());
        let visit = Visit { point, hit, ranks, ms, location, values, frames, remark, gpu, order: *order };
        if log.first.len() < share - share / 4 {
            return log.first.push(visit);
        }
        log.last.push_back(visit);
        if log.last.len() > share / 4 {
            log.last.pop_front();
        }
    }

    fn point(&self, index: usize, Tracepoint { spec, breakpoint }: &Tracepoint) -> Point {
        let logs = self.logs.iter().filter(|((point, _), _)| *point == index);
        let mut point = Point {
            spec: spec.clone(),
            counts: logs.map(|((_, rank), log)| Count { ranks: (*rank).into(), visits: log.count }).collect(),
            problem: self.problems.get(&index).cloned(),
            ..Point::default()
        };
        if let Effect::Log { expressions, with_stack } = &breakpoint.effect {
            (point.expressions, point.with_stack) = (expressions.clone(), *with_stack);
        }
        point
    }
}

fn ask(engine: &mut Engine, id: Id, action: Action) -> Option<rankscope_debug::Answer> {
    let key = Rank(id as u32);
    engine.ask(&request(key, action)).of(key).cloned()
}

impl Agent<'_> {
    pub(super) fn start_tracing(&mut self) {
        if !self.options.tracepoints.is_empty() {
            self.debugger.engine = Some(self.new_engine());
        }
    }

    /// Leaves the ranks to the tracer, for a close look at a job that is over.
    pub(in crate::agent) fn stop_tracing(&mut self) {
        if !self.is_debugging() {
            self.debugger.engine = None;
        }
    }

    /// The process waits for us, before its `main`.
    pub(super) fn trace(&mut self, id: Id) {
        let (Some(engine), Some(process)) = (&mut self.debugger.engine, self.processes.get(id)) else {
            return;
        };
        let (tracing, is_static) = (&mut self.debugger.tracing, choice::is_before_static(process));
        let rank = process.rank();
        // The engine follows an `exec` by itself.
        if tracing.ranks.insert(id, (rank, process.placement.size)).is_some() {
            return self.anticipate_exec(id);
        }
        if let Err(why) = engine.adopt(Rank(id as u32), process.pid(), Start::Running) {
            return tracing
                .problems
                .extend((0..self.options.tracepoints.len()).map(|it| (it, why.to_string())));
        }
        for signal in 1..=64 {
            // A static program has no probe to catch its end.
            let stop = is_static && SignalPolicy::default_for(signal).stop;
            ask(
                engine,
                id,
                Action::Handle { signal, policy: SignalPolicy { stop, print: false, pass: true } },
            );
        }
        for (index, point) in self.options.tracepoints.iter().enumerate() {
            let mut set =
                |may_wait| ask(engine, id, Action::Set(Breakpoint { may_wait, ..point.breakpoint.clone() }));
            // The refusal names the nearest match, in case no library brings the location either.
            let wants_reason = !is_static && !tracing.problems.contains_key(&index);
            for answer in [wants_reason.then(|| set(false)).flatten(), set(true)].into_iter().flatten() {
                match answer {
                    Ok(Reply::Placed(places)) if !places.is_empty() => {
                        _ = tracing.logs.entry((index, rank)).or_default()
                    }
                    Ok(_) => {}
                    Err(why) => _ = tracing.problems.insert(index, why.to_string()),
                }
            }
        }
        self.anticipate_exec(id);
    }

    fn on_traced_stop(&mut self, id: Id, stop: &Stop) {
        let key = Rank(id as u32);
        self.note_gpu_fault(id, key);
        let cause = self.debugger.engine.as_mut().and_then(|it| failures::signal_of(it, key, stop));
        let (Some(cause), Some(process)) = (cause, self.processes.get_mut(id)) else {
            return self.resume_traced(id);
        };
        let (What::Fault(rankscope_inspect::fault::Raised { signal, .. }) | What::Sent { signal, .. }) =
            cause.what
        else {
            return self.resume_traced(id);
        };
        if !process.pid().survives(signal.0) {
            return self.on_ending(id, cause, None, Holding::Engine(id));
        }
        if matches!(cause.what, What::Fault(_)) {
            process.handled_fault = Some(cause);
        }
        self.resume_traced(id);
    }

    /// Such as why a GPU cannot be debugged. What is said of a fault is in the verdict.
    fn on_traced_remark(&mut self, id: Id, text: &str) {
        self.note_gpu_fault(id, Rank(id as u32));
        if let Some(process) = self.processes.get(id).filter(|it| it.halted_gpu_fault.is_none()) {
            self.launches
                .entry(process.launch)
                .or_default()
                .seen
                .urgent_notes
                .insert(format!("tracing: {text}"));
        }
    }

    pub(in crate::agent) fn resume_traced(&mut self, id: Id) {
        if let Some(engine) = self.debugger.engine.as_mut().filter(|_| self.debugger.station.is_none()) {
            ask(engine, id, Action::Resume(Motion::Continue));
        }
    }

    pub(super) fn follow_tracepoints(&mut self) {
        for (key, change) in self.debugger.engine.as_mut().map(Engine::poll).unwrap_or_default() {
            let (id, ms) = (key.0 as Id, self.now().0 / 1000);
            let tracing = &mut self.debugger.tracing;
            match (wait_status(&change), change) {
                (Some(status), _) => {
                    tracing.ranks.remove(&id);
                    self.on_death(id, Some(status));
                }
                (_, Change::Logged(visit)) => tracing.log(id, visit, ms),
                (_, Change::Placed { breakpoint, .. }) => {
                    let rank = tracing.ranks.get(&id).map(|(rank, _)| *rank);
                    rank.into_iter()
                        .for_each(|rank| _ = tracing.logs.entry((breakpoint as usize, rank)).or_default());
                }
                (_, Change::Became(RankState::Stopped(stop))) => self.on_traced_stop(id, &stop),
                (_, Change::Remark(text)) => self.on_traced_remark(id, &text),
                _ => {}
            }
        }
    }

    /// All that this node has logged.
    pub(in crate::agent) fn logged(&self) -> Trace {
        let (tracing, mut merged) = (&self.debugger.tracing, Trace::default());
        merged.merge(Trace {
            points: self
                .options
                .tracepoints
                .iter()
                .enumerate()
                .map(|(index, it)| tracing.point(index, it))
                .collect(),
            visits: tracing
                .logs
                .values()
                .flat_map(|log| log.first.iter().chain(&log.last))
                .cloned()
                .collect(),
            snapshots: self.debugger.snapshots.taken.clone(),
        });
        merged
    }
}
