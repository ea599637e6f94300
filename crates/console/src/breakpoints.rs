//! The table of breakpoints, and on which ranks each is set.

use rankscope_debug::{
    Access, Action, Answer, Breakpoint, BreakpointId, Cause, Effect, Merged, Place, Refusal, Reply, Spot,
    Trigger, Visits,
};
use rankscope_model::{Location, RankSet};
use serde::Serialize;

use crate::debugger::{accepted, among, assign};
use crate::{Debugger, Group};

pub(crate) struct Entry {
    pub breakpoint: Breakpoint,
    /// The ranks that have it, by the first hit that counts. `ignore` makes them differ.
    firsts: Merged<u64>,
    places: Vec<Location>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BreakpointRow {
    pub id: BreakpointId,
    /// "breakpoint", "tracepoint", "watchpoint", "read watchpoint", "access watchpoint" or "catchpoint".
    pub noun: &'static str,
    /// As the user wrote it.
    pub what: String,
    pub ranks: RankSet,
    pub places: Vec<Location>,
    pub condition: Option<String>,
    pub thread: Option<u32>,
    pub enabled: bool,
    pub temporary: bool,
    /// It waits for a library.
    pub pending: bool,
    pub logs: Vec<String>,
    /// What is run at each stop.
    pub commands: Vec<String>,
    pub hits: Vec<Group<u64>>,
    /// How many more hits will be ignored.
    pub ignores: Vec<Group<u64>>,
}

fn no_such(id: BreakpointId) -> Refusal {
    Refusal::because(format!("there is no breakpoint {id}; `info breakpoints` lists them"))
}

impl Entry {
    fn note(&mut self, places: &[Location]) {
        for place in places {
            let is_same = |known: &Location| match place.line {
                Some(_) => known.to_string() == place.to_string() && known.file == place.file,
                None => known == place,
            };
            if !self.places.iter().any(is_same) {
                self.places.push(place.clone());
            }
        }
    }

    fn row(&self, hits: &Merged<u64>) -> BreakpointRow {
        let Breakpoint { id, trigger, condition, thread, visits, effect, is_enabled, .. } = &self.breakpoint;
        let (noun, what) = match trigger {
            Trigger::At(spot) if *effect == Effect::Stop => ("breakpoint", spot.to_string()),
            Trigger::At(spot) => ("tracepoint", spot.to_string()),
            Trigger::Watch { expression, access: Access::Change } => ("watchpoint", expression.clone()),
            Trigger::Watch { expression, access: Access::Read } => ("read watchpoint", expression.clone()),
            Trigger::Watch { expression, access: Access::Any } => ("access watchpoint", expression.clone()),
            Trigger::Throw => ("catchpoint", "throw".to_owned()),
            Trigger::Launch => ("catchpoint", "launch".to_owned()),
            Trigger::Catch => ("catchpoint", "catch".to_owned()),
        };
        let mut ignores = Merged::default();
        for (ranks, first) in self.firsts.groups() {
            let left = |hits: &u64| first.checked_sub(hits.saturating_add(1)).filter(|&left| left > 0);
            ignores.merge(among(hits, ranks).filter_map(left));
        }
        BreakpointRow {
            id: *id,
            noun,
            what,
            ranks: self.firsts.ranks(),
            places: self.places.clone(),
            condition: condition.clone(),
            thread: *thread,
            enabled: *is_enabled,
            temporary: visits.times == Some(1),
            pending: self.places.is_empty() && matches!(trigger, Trigger::At(_)),
            logs: if let Effect::Log { expressions, .. } = effect { expressions.clone() } else { Vec::new() },
            commands: Vec::new(),
            hits: Group::all(hits),
            ignores: Group::all(&ignores),
        }
    }
}

impl Debugger {
    /// Chooses the id. It is an error only if no rank takes the breakpoint; else the answers say which did.
    pub fn add_breakpoint(
        &mut self,
        ranks: &RankSet,
        place: Place,
        mut breakpoint: Breakpoint,
    ) -> Result<(BreakpointId, Merged<Answer>), Refusal> {
        let id = self.last_breakpoint + 1;
        breakpoint.id = id;
        let live = ranks.among(&self.alive());
        let answers = self.ask(&live, place, Action::Set(breakpoint.clone()));
        let is_for_next_run =
            live.is_empty() && self.origin() == crate::Origin::Launched && !is_watch(&breakpoint);
        let taken = if is_for_next_run { ranks.clone() } else { accepted(&answers) };
        if taken.is_empty() {
            let refusals = answers.groups().into_iter().filter_map(|(_, answer)| answer.clone().err());
            return Err(refusals.max().unwrap_or(Refusal::Ended));
        }
        let firsts = [(taken, breakpoint.visits.first)].into_iter().collect();
        self.breakpoints.insert(id, Entry { breakpoint, firsts, places: Vec::new() });
        self.last_breakpoint = id;
        self.note_answers(id, &answers);
        Ok((id, answers))
    }

    pub fn breakpoint(&self, id: BreakpointId) -> Result<&Breakpoint, Refusal> {
        self.breakpoints.get(&id).map(|entry| &entry.breakpoint).ok_or_else(|| no_such(id))
    }

    pub fn breakpoint_ids(&self) -> Vec<BreakpointId> {
        self.breakpoints.keys().copied().collect()
    }

    /// On every rank that has it. If one refuses, it stays as it was.
    pub fn change_breakpoint(
        &mut self,
        id: BreakpointId,
        change: impl FnOnce(&mut Breakpoint),
    ) -> Result<(), Refusal> {
        let entry = self.breakpoints.get_mut(&id).ok_or_else(|| no_such(id))?;
        let before = entry.breakpoint.clone();
        change(&mut entry.breakpoint);
        self.send_breakpoint(id).inspect_err(|_| {
            self.breakpoints.entry(id).and_modify(|entry| entry.breakpoint = before);
            let _ = self.send_breakpoint(id);
        })
    }

    /// Each of `ranks` passes it so many more times before it stops there.
    pub fn ignore(&mut self, id: BreakpointId, ranks: &RankSet, count: u64) -> Result<(), Refusal> {
        let hits = hits_of(&self.count_hits(), id);
        let entry = self.breakpoints.get_mut(&id).ok_or_else(|| no_such(id))?;
        for (them, hits) in among(&hits, &ranks.among(&entry.firsts.ranks())).groups() {
            assign(&mut entry.firsts, them, hits.saturating_add(count).saturating_add(1));
        }
        self.send_breakpoint(id)
    }

    pub fn delete_breakpoint(&mut self, id: BreakpointId) -> Result<(), Refusal> {
        let entry = self.breakpoints.remove(&id).ok_or_else(|| no_such(id))?;
        self.ask(&entry.firsts.ranks().among(&self.alive()), Place::default(), Action::Delete(id));
        Ok(())
    }

    /// Without asking the ranks for their hits.
    pub fn breakpoint_row(&self, id: BreakpointId) -> Option<BreakpointRow> {
        Some(self.breakpoints.get(&id)?.row(&Merged::default()))
    }

    pub fn breakpoints(&mut self) -> Vec<BreakpointRow> {
        let mut counts = self.count_hits();
        counts.merge(among(&self.last_hits, &self.all().without(&self.alive())));
        let row = |(&id, entry): (_, &Entry)| entry.row(&among(&hits_of(&counts, id), &entry.firsts.ranks()));
        self.breakpoints.iter().map(row).collect()
    }

    fn count_hits(&mut self) -> Merged<Answer> {
        self.ask(&self.alive(), Place::default(), Action::CountHits)
    }

    fn send_breakpoint(&mut self, id: BreakpointId) -> Result<(), Refusal> {
        let entry = self.breakpoints.get(&id).ok_or_else(|| no_such(id))?;
        let (breakpoint, mut answers) = (entry.breakpoint.clone(), Merged::default());
        for (ranks, &first) in among(&entry.firsts, &self.alive()).groups() {
            let theirs = Breakpoint { visits: Visits { first, ..breakpoint.visits }, ..breakpoint.clone() };
            answers.merge(self.ask(ranks, Place::default(), Action::Set(theirs)));
        }
        self.note_answers(id, &answers);
        let mut refusals = answers.groups().into_iter().filter_map(|(_, answer)| answer.clone().err());
        refusals.find(|refusal| *refusal != Refusal::Ended).map_or(Ok(()), Err)
    }

    fn note_answers(&mut self, id: BreakpointId, answers: &Merged<Answer>) {
        for (_, answer) in answers.groups() {
            if let Ok(Reply::Placed(places)) = answer {
                self.note_places(id, places);
            }
        }
    }

    pub(crate) fn note_places(&mut self, id: BreakpointId, places: &[Location]) {
        self.breakpoints.entry(id).and_modify(|entry| entry.note(places));
    }

    /// Takes from these ranks what their stop has used up.
    pub(crate) fn retire_breakpoints(&mut self, ranks: &RankSet, cause: &Cause) {
        let ids = match cause {
            Cause::Breakpoint { ids, .. } => ids.clone(),
            Cause::Watchpoint { id, .. } | Cause::OutOfScope(id) => vec![*id],
            _ => return,
        };
        for id in ids {
            let Some(entry) = self.breakpoints.get_mut(&id) else { continue };
            if entry.breakpoint.visits.times == Some(1) || matches!(cause, Cause::OutOfScope(_)) {
                entry.firsts = among(&entry.firsts, &entry.firsts.ranks().without(ranks));
                if entry.firsts.is_empty() {
                    self.breakpoints.remove(&id);
                }
                self.ask(ranks, Place::default(), Action::Delete(id));
            }
        }
    }

    /// Gives those that are dropped, with the reason.
    pub(crate) fn set_breakpoints_anew(&mut self) -> Vec<(BreakpointId, Refusal)> {
        let mut dropped = Vec::new();
        for id in self.breakpoint_ids() {
            let Some(entry) = self.breakpoints.get_mut(&id) else { continue };
            entry.firsts = entry.firsts.filter_map(|_| Some(entry.breakpoint.visits.first));
            // It may be in a library that the program loads later.
            entry.breakpoint.may_wait |= !std::mem::take(&mut entry.places).is_empty();
            let is_stale = is_watch(&entry.breakpoint)
                || matches!(entry.breakpoint.trigger, Trigger::At(Spot::Address(_)));
            let sent = match is_stale {
                true => Err(Refusal::because("its address was one of the last run")),
                false => self.send_breakpoint(id),
            };
            if let Err(why) = sent {
                let _ = self.delete_breakpoint(id);
                dropped.push((id, why));
            }
        }
        dropped
    }
}

fn is_watch(breakpoint: &Breakpoint) -> bool {
    matches!(breakpoint.trigger, Trigger::Watch { .. })
}

fn hits_of(counts: &Merged<Answer>, id: BreakpointId) -> Merged<u64> {
    counts.filter_map(|answer| match answer {
        Ok(Reply::Hits(hits)) => Some(hits.iter().find(|(of, _)| *of == id).map_or(0, |(_, hits)| *hits)),
        _ => None,
    })
}
