//! A rank's breakpoints, watchpoints and tracepoints: where they are, and what a hit of them means.

use std::collections::BTreeMap;

use rankscope_control::Pid;
use rankscope_debug::*;
use rankscope_inquire::{Condition, Halted, Placement, merging};
use rankscope_inspect::{Target, names};
use rankscope_model::Location;

use crate::halted::users_entry;
use crate::position::Position;
use crate::process::Process;
use crate::space::{CATCH, THROW};
use crate::thread::Thread;
use crate::watch::{Armed, Watch};

const LONGEST_UNFOLDED: usize = 24;

struct Entry {
    spec: Breakpoint,
    hits: u64,
    places: Vec<Placement>,
    condition: Option<Condition>,
    watch: Option<Watch>,
}

#[derive(Default)]
pub struct Breakpoints {
    entries: BTreeMap<BreakpointId, Entry>,
    /// What every thread's debug registers are to hold.
    pub armed: Armed,
}

pub enum Hit {
    Passes,
    Stops(Cause),
    /// It would stop the rank, and has not been counted.
    Waits,
}

impl Entry {
    fn is_active(&self) -> bool {
        self.spec.is_enabled && !self.spec.visits.end_by(self.hits)
    }

    fn locations(&self) -> Vec<Location> {
        self.places.iter().map(|place| place.location.clone()).collect()
    }

    /// None if the hit does not count, and else why the condition could not be evaluated, if so.
    fn applies(&mut self, target: &Target, thread: &Thread) -> Option<Option<String>> {
        if !self.is_active() || self.spec.thread.is_some_and(|number| thread.number() != Some(number)) {
            return None;
        }
        let Some(condition) = &mut self.condition else { return Some(None) };
        // Few conditions need the vector registers, which take longer to fetch than all the rest.
        match condition
            .holds(target, &thread.general_state())
            .or_else(|_| condition.holds(target, &thread.state()))
        {
            Ok(holds) => holds.then_some(None),
            Err(why) => Some(Some(format!("its condition could not be evaluated: {why}"))),
        }
    }

    fn stops_at_next_hit(&self) -> bool {
        self.spec.effect == Effect::Stop && self.spec.visits.includes(self.hits + 1)
    }
}

impl Breakpoints {
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.entries.values().flat_map(|entry| {
            let places = entry.places.iter().filter(|_| entry.is_active()).map(|place| place.address);
            places.chain(entry.watch.as_ref().and_then(|watch| Some(watch.ends_at?.1)))
        })
    }

    pub fn hits(&self) -> Vec<(BreakpointId, u64)> {
        self.entries.iter().map(|(&id, entry)| (id, entry.hits)).collect()
    }

    fn rearm(&mut self) -> Result<(), Refusal> {
        let active = self.entries.iter().filter(|(_, entry)| entry.is_active());
        self.armed = Armed::of(active.filter_map(|(&id, entry)| Some((id, entry.watch.as_ref()?))))?;
        Ok(())
    }

    pub fn remove(&mut self, id: BreakpointId) {
        self.entries.remove(&id);
        let _ = self.rearm();
    }

    pub fn forget_watches(&mut self) {
        self.entries.retain(|_, entry| entry.watch.is_none());
        self.armed = Armed::default();
    }

    /// What the user has assigned is no change of the program's.
    pub fn reread_watches(&mut self, read: impl Fn(&Watch) -> Option<(Vec<u8>, String)>) {
        for watch in self.entries.values_mut().filter_map(|entry| entry.watch.as_mut()) {
            if let Some(now) = read(watch) {
                (watch.contents, watch.text) = now;
            }
        }
    }
}

impl Process {
    /// Stopping at each of MPI's many plug-ins is slow, and needless while all places are in the program.
    pub fn needs_libraries(&self) -> bool {
        let target = &self.space.target;
        let is_in_program =
            |place: &Placement| target.module_at(place.address).is_some_and(|it| it.path() == target.program);
        let mut entries =
            self.breakpoints.entries.values().filter(|entry| entry.is_active() && entry.watch.is_none());
        matches!(self.gpu.helper, crate::gpu::Helper::Wanted)
            || entries.any(|entry| entry.places.is_empty() || !entry.places.iter().all(is_in_program))
    }

    pub fn places_of(&self, trigger: &Trigger) -> Vec<Placement> {
        let in_runtime = |known, name: &str| {
            let location = Location { function: Some(name.to_owned()), ..Location::default() };
            let addresses = self.space.addresses_of(known).into_iter();
            addresses.map(|address| Placement { address, location: location.clone() }).collect()
        };
        match trigger {
            Trigger::At(spot) => self.shared.locator.borrow_mut().find(&self.space.target, spot),
            Trigger::Throw => in_runtime(THROW, "__cxa_throw"),
            Trigger::Catch => in_runtime(CATCH, "__cxa_begin_catch"),
            Trigger::Watch { .. } | Trigger::Launch => Vec::new(),
        }
    }

    fn condition_of(&self, spec: &Breakpoint) -> Option<Condition> {
        spec.condition.as_deref().map(|text| Condition::new(text).with_kept(&self.kept))
    }

    /// Binaries have come or gone.
    pub fn relocate(&mut self) {
        if self.start_helper().is_some() {
            self.give_up_on_gpus("the program started the driver before we had seen it loaded");
        }
        let mut entries = std::mem::take(&mut self.breakpoints.entries);
        for (&breakpoint, entry) in &mut entries {
            let (before, places) = (entry.locations(), self.places_of(&entry.spec.trigger));
            entry.places = places;
            entry.condition = self.condition_of(&entry.spec);
            if entry.locations() != before {
                self.tell(Change::Placed { breakpoint, places: entry.locations() });
            }
        }
        self.breakpoints.entries = entries;
        self.replant();
    }

    fn new_watch(&self, expression: &str, access: Access, place: &Place) -> Result<Watch, Refusal> {
        let cursor = self.cursor.at(place);
        let thread = self.thread(cursor.thread).ok_or(Refusal::Running)?;
        let scope = self.scope(&thread, cursor.frame as usize);
        let (value, address, size) = rankscope_inquire::watched(&scope, expression)?;
        // A leaf function keeps its variables below its stack pointer.
        let frames = thread.stack.backtrace.frames.windows(2).filter(|_| {
            address >= thread.state.registers.sp().saturating_sub(rankscope_inspect::abi::RED_ZONE)
        });
        let caller = frames.map(|pair| &pair[1]).find(|it| it.registers.sp() > address && !it.guessed);
        // Another debugger sees to the scope of its own watchpoints.
        let ends_at = caller
            .filter(|_| self.deposit.is_none())
            .map(|it| (Pid(thread.state.tid), it.registers.pc(), it.registers.sp()));
        let bytes = address..address.saturating_add(size);
        let contents = self.space.target.memory.some_bytes(address, size.min(64) as usize);
        let watch = Watch { value, bytes, access, contents, text: String::new(), ends_at };
        // An array that is too large to watch may take long to read.
        Armed::of(std::iter::once((0, &watch)))?;
        Ok(Watch { text: scope.text(Ok(watch.value.clone())), ..watch })
    }

    fn new_entry(&self, spec: &Breakpoint, place: &Place) -> Result<Entry, Refusal> {
        let old = self.breakpoints.entries.get(&spec.id).filter(|old| old.spec.trigger == spec.trigger);
        let places = self.places_of(&spec.trigger);
        let watch = match &spec.trigger {
            Trigger::At(spot) if places.is_empty() && !spec.may_wait => {
                return Err(self.shared.locator.borrow_mut().explain_absence(&self.space.target, spot));
            }
            Trigger::Watch { .. } if self.is_running() => return Err(Refusal::Running),
            Trigger::Watch { expression, access } => match old.and_then(|old| old.watch.clone()) {
                Some(watch) => Some(watch),
                None => Some(self.new_watch(expression, *access, place)?),
            },
            _ => None,
        };
        // A place without a line logs from its caller's frame, whose names are not known yet.
        let is_checked = !spec.may_wait && places.iter().all(|place| place.location.line.is_some());
        let logged = match &spec.effect {
            Effect::Log { expressions, .. } if is_checked => &expressions[..],
            _ => &[],
        };
        for text in spec.condition.iter().chain(logged) {
            // An inlined or templated function need not have every name in each of its copies.
            let checks = places.iter().map(|place| Condition::check(&self.space.target, place.address, text));
            checks.reduce(Result::or).unwrap_or(Ok(()))?;
        }
        let (hits, condition) = (old.map_or(0, |old| old.hits), self.condition_of(spec));
        Ok(Entry { spec: spec.clone(), hits, places, condition, watch })
    }

    fn arm_held_threads(&mut self) -> Result<(), Refusal> {
        self.breakpoints.rearm()?;
        for thread in self.threads.values_mut().filter(|thread| thread.is_held && thread.number().is_some()) {
            let armed = thread.armed.change_to(&self.breakpoints.armed, thread.tid);
            armed.map_err(|error| {
                Refusal::because(format!("the kernel gives no hardware watchpoint here: {error}"))
            })?;
        }
        Ok(())
    }

    pub fn set_breakpoint(&mut self, spec: &Breakpoint, place: &Place) -> Answer {
        if self.is_running() {
            self.refresh();
        }
        let entry = self.new_entry(spec, place)?;
        let locations = entry.locations();
        let old = self.breakpoints.entries.insert(spec.id, entry);
        let tried = self.arm_held_threads();
        self.disarm();
        if let Err(refusal) = tried {
            self.breakpoints.entries.remove(&spec.id);
            self.breakpoints.entries.extend(old.map(|old| (spec.id, old)));
            let _ = self.breakpoints.rearm();
            return Err(refusal);
        }
        self.replant();
        Ok(Reply::Placed(locations))
    }

    /// Counts a hit that applies. True if it stops the rank.
    fn count(&mut self, id: BreakpointId, tid: Pid, remark: Option<String>) -> bool {
        let Some(entry) = self.breakpoints.entries.get_mut(&id) else { return false };
        entry.hits += u64::from(remark.is_none());
        let (hit, is_spent) = (entry.hits, !entry.is_active());
        let effect = (remark.is_some() || entry.spec.visits.includes(hit)).then(|| entry.spec.effect.clone());
        if is_spent {
            let _ = self.breakpoints.rearm();
            self.replant();
        }
        let Some(Effect::Log { expressions, with_stack }) = effect else { return effect.is_some() };
        self.refresh();
        let Some(number) = self.threads.get(&tid).and_then(Thread::number) else { return false };
        let Some(thread) = self.thread(number) else { return false };
        let entry = users_entry(&thread.stack, false);
        let scope = self.scope(&thread, entry);
        // A log is read and not walked, so there a recursion is better folded.
        let folded = (with_stack && thread.stack.entries.len() > LONGEST_UNFOLDED).then(|| {
            rankscope_observe::Thread::new(&self.space.target, thread.state.clone(), thread.is_main)
        });
        let frames =
            folded.as_ref().unwrap_or(&thread).stack.entries.iter().map(|it| merging(it.frame.clone()));
        let location =
            thread.stack.entries.get(entry).map(|it| merging(it.frame.clone())).unwrap_or_default().location;
        self.tell(Change::Logged(Visit {
            breakpoint: id,
            hit,
            thread: number,
            location,
            values: expressions.iter().map(|it| rankscope_inquire::logged(&scope, it)).collect(),
            frames: if with_stack { frames.collect() } else { Vec::new() },
            remark,
            gpu: None,
        }));
        false
    }

    /// A breakpoint on a line that starts with an inlined call stops before that call.
    fn hide_calls_at(&mut self, tid: Pid, id: BreakpointId, pc: u64) {
        let places = self.breakpoints.entries.get(&id).map_or(&[][..], |entry| &entry.places);
        let line = places.iter().find(|place| place.address == pc).and_then(|place| place.location.line);
        let hidden = Position::of(&self.space.target, pc).and_then(|position| {
            let mut levels = position.levels.iter().rev().take(position.fresh + 1);
            levels.position(|level| level.line.map(|it| it.line) == line)
        });
        self.hidden = Some((tid, pc, hidden.unwrap_or(0)));
    }

    fn thrown_type(&self, tid: Pid) -> Option<String> {
        let name = self.space.code.word(self.threads.get(&tid)?.words().argument(1).wrapping_add(8))?;
        Some(format!("throws {}", names::of_type_info(&self.space.target.memory.c_string(name, 1024)?)))
    }

    /// A held thread is at an address that may have breakpoints.
    pub fn take_hit(&mut self, tid: Pid, must_wait: bool) -> Hit {
        let Some(thread) = self.threads.get(&tid) else { return Hit::Passes };
        let (pc, sp, mut due, mut would_stop) = (thread.words().pc(), thread.words().sp(), Vec::new(), false);
        self.space.target.memory.forget();
        for (&id, entry) in &mut self.breakpoints.entries {
            let ends_at = entry.watch.as_ref().and_then(|watch| watch.ends_at);
            if ends_at.is_some_and(|(owner, address, least)| (owner, address) == (tid, pc) && sp >= least) {
                self.breakpoints.remove(id);
                self.threads.entry(tid).and_modify(|thread| thread.passed = None);
                return Hit::Stops(Cause::OutOfScope(id));
            }
            if entry.places.iter().any(|place| place.address == pc)
                && let Some(remark) = entry.applies(&self.space.target, thread)
            {
                would_stop |=
                    entry.stops_at_next_hit() || (remark.is_some() && entry.spec.effect == Effect::Stop);
                due.push((id, remark, entry.spec.trigger == Trigger::Throw));
            }
        }
        if would_stop && must_wait {
            return Hit::Waits;
        }
        let (mut ids, mut first_remark) = (Vec::new(), None);
        for (id, remark, is_throw) in due {
            self.hide_calls_at(tid, id, pc);
            if self.count(id, tid, remark.clone()) {
                ids.push(id);
                first_remark = first_remark.or(remark).or_else(|| is_throw.then(|| self.thrown_type(tid))?);
            }
        }
        if ids.is_empty() { Hit::Passes } else { Hit::Stops(Cause::Breakpoint { ids, remark: first_remark }) }
    }

    /// A watched value's bytes and text, if they are not as last seen.
    pub fn changed(&self, watch: &Watch, number: u32) -> Option<(Vec<u8>, String)> {
        let contents = self.space.target.memory.some_bytes(watch.bytes.start, watch.contents.len());
        let thread = (contents != watch.contents).then(|| self.thread(number))??;
        let entry = users_entry(&thread.stack, true);
        let scope = self.scope(&thread, entry);
        Some((contents, scope.text(Ok(watch.value.clone()))))
    }

    /// True if the thread has touched a watched value in a way that stops the rank.
    pub fn take_watch_hits(&mut self, tid: Pid, ids: Vec<BreakpointId>) -> bool {
        let Some(number) = self.threads.get(&tid).and_then(Thread::number) else { return false };
        let mut stops = false;
        if ids.is_empty() || self.is_over() || self.call.as_ref().is_some_and(|call| call.thread == tid) {
            return false;
        }
        self.refresh();
        for id in ids {
            let Some(watch) = self.breakpoints.entries.get(&id).and_then(|entry| entry.watch.as_ref()) else {
                continue;
            };
            let (access, now) = (watch.access, self.changed(watch, number));
            let Some((entry, thread)) = self.breakpoints.entries.get_mut(&id).zip(self.threads.get(&tid))
            else {
                continue;
            };
            let Some(watch) = entry.watch.as_mut() else { continue };
            let old = now.map(|(contents, text)| {
                watch.contents = contents;
                std::mem::replace(&mut watch.text, text)
            });
            // The processor cannot watch reads alone, so a read is an access that changes nothing.
            let is_wanted = access == Access::Any || old.is_some() == (access == Access::Change);
            let new = watch.text.clone();
            let Some(remark) = is_wanted.then(|| entry.applies(&self.space.target, thread)).flatten() else {
                continue;
            };
            if self.count(id, tid, remark.clone()) && !std::mem::replace(&mut stops, true) {
                remark
                    .into_iter()
                    .for_each(|why| self.tell(Change::Remark(format!("watchpoint {id}: {why}"))));
                self.stop(Cause::Watchpoint { id, old, new }, Some(tid));
            }
        }
        stops
    }
}
