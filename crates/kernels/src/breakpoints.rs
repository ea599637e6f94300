//! Breakpoints and tracepoints in GPU code, and what a warp's arrival at one means.
//!
//! Thousands of warps arrive at once. A breakpoint without a condition stops once for all of them, one
//! with a condition stops for each warp in which it holds, and a tracepoint logs each thread.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use rankscope_debug::*;
use rankscope_model::Location;
use rankscope_model::gpu::Dim;

use crate::driver::Warp;
use crate::gpus::{Gpus, Trap};
use crate::places;
use crate::thread::Thread;
use crate::view::View;

/// A kernel may have a billion threads.
const MOST_VISITS: u64 = 10_000;
/// The probe launches this at exit.
const OWN_KERNEL: &str = "rankscope";

/// An instruction and a launch, with the block and the thread if the answer depends on them.
type Case = (Trap, u64, Option<Dim>, Option<Dim>);

struct Entry {
    spec: Breakpoint,
    hits: u64,
    logged: u64,
    traps: BTreeSet<Trap>,
    locations: Vec<Location>,
    /// It has had its hit among the warps that arrived together.
    is_spent: bool,
    /// The launches that have had their hit.
    launches: BTreeSet<(u32, u64)>,
    /// Saves evaluating a condition on `blockIdx` or `threadIdx` for each of 270,000 threads.
    truths: HashMap<Case, bool>,
}

#[derive(Default)]
pub struct Breakpoints(BTreeMap<BreakpointId, Entry>);

pub struct Hit {
    pub lane: u32,
    pub cause: Cause,
    /// So many inlined functions start there, inside the line that was asked for.
    pub hidden: usize,
}

impl Entry {
    fn is_active(&self) -> bool {
        self.spec.is_enabled && !self.spec.visits.end_by(self.hits) && self.logged < MOST_VISITS
    }

    fn place(&mut self, gpus: &Gpus) {
        self.traps.clear();
        for (device, module) in gpus.modules() {
            let cubin = &module.cubin;
            let addresses = match &self.spec.trigger {
                Trigger::At(spot) => places::find(&gpus.code, cubin, spot),
                _ => places::loaded_functions(cubin)
                    .filter(|it| it.is_kernel && !it.name.starts_with(OWN_KERNEL))
                    .map(|it| places::body(cubin, &it))
                    .collect(),
            };
            self.traps.extend(addresses.into_iter().map(|it| (device, it)));
        }
        let shown = self.traps.iter().filter(|_| self.spec.trigger != Trigger::Launch);
        let locations: BTreeSet<_> = shown.map(|&(_, pc)| self.frame_at(gpus, pc).1).collect();
        self.locations = locations.into_iter().collect();
    }

    /// The frame that the user has named, among those at `pc`.
    fn frame_at(&self, gpus: &Gpus, pc: u64) -> (usize, Location) {
        let mut all: Vec<_> = gpus.code.frames_at(pc).into_iter().map(|(it, _)| it.location).collect();
        let index = match &self.spec.trigger {
            Trigger::At(Spot::Line { line, .. }) => all.iter().position(|it| it.line == Some(*line)),
            Trigger::At(Spot::Function { name, .. }) => {
                all.iter().position(|it| it.function.as_ref() == Some(name))
            }
            _ => None,
        };
        (index.unwrap_or(0), all.swap_remove(index.unwrap_or(0)))
    }

    fn holds(&mut self, gpus: &Gpus, warp: &Rc<Warp>, lane: u32, hidden: usize) -> Result<bool, Refusal> {
        let Some(condition) = &self.spec.condition else { return Ok(true) };
        let id = warp.who(lane).id;
        let case = |on_block: bool, on_thread: bool| {
            (
                (warp.slot.device, warp.pc()),
                warp.grid,
                on_block.then_some(id.block),
                on_thread.then_some(id.thread),
            )
        };
        let cases = [case(false, false), case(true, false), case(false, true)];
        if let Some(&known) = cases.iter().find_map(|it| self.truths.get(it)) {
            return Ok(known);
        }
        let view = View::new(Thread::top(gpus, warp.clone(), lane), hidden);
        let holds = view.ask(&mut 0, None, &Query::Holds(condition.clone()))? == Reply::Truth(true);
        let dependence = view.thread.dependence.get();
        if !(dependence.on_block && dependence.on_thread) {
            self.truths.insert(case(dependence.on_block, dependence.on_thread), holds);
        }
        Ok(holds)
    }

    /// The lane for which it stops, and why its condition could not be evaluated.
    fn judge(
        &mut self,
        gpus: &Gpus,
        warp: &Rc<Warp>,
        changes: &mut Vec<Change>,
    ) -> Option<(u32, Option<String>)> {
        let (id, hidden) = (self.spec.id, self.frame_at(gpus, warp.pc()).0);
        let (is_launch, launch) = (self.spec.trigger == Trigger::Launch, (warp.slot.device, warp.grid));
        for lane in warp.active_lanes() {
            if self.is_spent || !self.is_active() || is_launch && self.launches.contains(&launch) {
                break;
            }
            let remark = match self.holds(gpus, warp, lane, hidden) {
                Ok(false) => continue,
                Ok(true) => None,
                Err(why) => Some(format!("its condition could not be evaluated: {why}")),
            };
            self.hits += u64::from(remark.is_none());
            self.is_spent = remark.is_some();
            self.launches.extend(is_launch.then_some(launch));
            let counts = remark.is_some() || self.spec.visits.includes(self.hits);
            let Effect::Log { expressions, with_stack } = &self.spec.effect else {
                self.is_spent |= self.spec.condition.is_none() && !is_launch;
                return counts.then_some((lane, remark));
            };
            if counts {
                let view = View::new(Thread::new(gpus, warp.clone(), lane), hidden);
                changes.push(Change::Logged(view.visit(id, self.hits, expressions, *with_stack, remark)));
                self.logged += 1;
            }
            if self.logged == MOST_VISITS {
                changes.push(Change::Remark(format!(
                    "tracepoint {id} ends after {MOST_VISITS} GPU threads; choose fewer with a condition"
                )));
            }
        }
        None
    }
}

impl Breakpoints {
    pub fn set(&mut self, gpus: &mut Gpus, spec: Breakpoint) -> Vec<Location> {
        let id = spec.id;
        let old = self.0.remove(&id).filter(|old| old.spec.trigger == spec.trigger);
        let (hits, launches) = old.map(|it| (it.hits, it.launches)).unwrap_or_default();
        let (traps, locations, truths) = Default::default();
        // Warps that have arrived before it was there have not hit it.
        let mut entry = Entry { spec, hits, logged: 0, traps, locations, is_spent: true, launches, truths };
        gpus.read_modules(|_| true);
        entry.place(gpus);
        self.0.entry(id).or_insert(entry).locations.clone()
    }

    pub fn remove(&mut self, id: BreakpointId) {
        self.0.remove(&id);
    }

    pub fn hits(&self) -> Vec<(BreakpointId, u64)> {
        self.0.iter().map(|(&id, entry)| (id, entry.hits)).collect()
    }

    /// Code has come or gone.
    pub fn relocate(&mut self, gpus: &mut Gpus) -> Vec<Change> {
        if self.0.is_empty() {
            return Vec::new();
        }
        gpus.read_modules(|module| {
            self.0.values().any(|entry| match &entry.spec.trigger {
                Trigger::At(spot) => places::may_have(&module.cubin, spot),
                _ => true,
            })
        });
        let moved = self.0.iter_mut().filter_map(|(&breakpoint, entry)| {
            let before = std::mem::take(&mut entry.locations);
            entry.place(gpus);
            let is_news = entry.locations != before && !entry.locations.is_empty();
            is_news.then(|| Change::Placed { breakpoint, places: entry.locations.clone() })
        });
        moved.collect()
    }

    pub fn traps(&self) -> BTreeSet<Trap> {
        self.0.values().filter(|it| it.is_active()).flat_map(|it| it.traps.iter().copied()).collect()
    }

    /// The warps that are judged from now on have arrived later than those before. Gives the breakpoints
    /// that those had spent.
    pub fn renew(&mut self) -> Vec<BreakpointId> {
        self.0.values_mut().for_each(|entry| entry.truths.clear());
        self.0.values_mut().filter_map(|it| std::mem::take(&mut it.is_spent).then_some(it.spec.id)).collect()
    }

    /// Goes back to the warps from before a renewal.
    pub fn spend(&mut self, ids: &[BreakpointId]) {
        self.0.values_mut().for_each(|entry| entry.is_spent = ids.contains(&entry.spec.id));
    }

    /// Counts and logs the arrival of a warp's active lanes where they are.
    pub fn judge(&mut self, gpus: &Gpus, warp: &Rc<Warp>, changes: &mut Vec<Change>) -> Option<Hit> {
        let here = self.0.values_mut().filter(|it| it.traps.contains(&(warp.slot.device, warp.pc())));
        let mut stops: Vec<_> = here.filter_map(|it| Some((it.judge(gpus, warp, changes)?, &*it))).collect();
        // A condition says better which thread is meant.
        stops.sort_by_key(|(_, entry)| entry.spec.condition.is_none());
        let ((lane, remark), first) = stops.first()?.clone();
        let cause = Cause::Breakpoint { ids: stops.iter().map(|(_, it)| it.spec.id).collect(), remark };
        Some(Hit { lane, cause, hidden: first.frame_at(gpus, warp.pc()).0 })
    }
}
