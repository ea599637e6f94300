//! From samples of a thread to the loop that it does not leave, and the variables that still change.

mod machine;
mod trips;

use std::collections::HashMap;
use std::rc::Rc;

use rankscope_control::Pid;
use rankscope_inspect::Target;
use rankscope_inspect::stack::is_scripted;
use rankscope_model::activity::{Change, Loop};
use rankscope_model::report::Variable;
use rankscope_model::{Location, Owner};
use rankscope_observe::{Observer, Thread};

use crate::syntax::{self, SourceLoop};
use trips::Trips;

const MOST_FRAMES: usize = 12;
const MOST_NESTS: usize = 10;
const MOST_SHOWN: usize = 8;
const LONGEST_COMPARED: usize = 60;

/// One call of a function of the user's: the places from the outermost down to it, and its name.
type Call = (Vec<Location>, Option<String>);

/// A loop that a sample is inside of. Where none is known, it stands for the whole function.
struct Nest {
    call: Call,
    source: Option<SourceLoop>,
    entry: usize,
    is_scripted: bool,
    values: Vec<Variable>,
}

struct Sample {
    /// From the innermost outwards.
    nests: Vec<Nest>,
    /// The user's innermost line.
    place: Option<Location>,
    /// It was running the user's code, or pausing in it.
    is_at_home: bool,
}

/// The loop, and its place in the stack.
pub struct Found {
    pub looping: Loop,
    /// So many of the user's frames lie outside the one that has the loop.
    pub depth: usize,
    pub function: Option<String>,
    pub line: Option<u32>,
}

#[derive(Default)]
pub struct Tracker {
    samples: Vec<Sample>,
    trips: Option<Trips>,
    /// The entries of the first sample that are the user's.
    first_entries: Vec<usize>,
    sources: HashMap<String, Option<Rc<[String]>>>,
    loops: HashMap<(String, u32), Vec<SourceLoop>>,
}

/// From the outermost inwards.
pub fn user_entries(thread: &Thread) -> Vec<usize> {
    let entries = thread.stack.entries.iter().enumerate().rev();
    entries.filter(|(_, it)| it.frame.owner == Owner::User).map(|(index, _)| index).collect()
}

/// The own line of the innermost loop that the user's innermost line is written in.
pub fn written_around(observer: &Observer, target: &Target, thread: &Thread) -> Option<Location> {
    let entry = *user_entries(thread).last()?;
    let (place, text) =
        (line_of(&thread.stack.entries[entry].frame.location), observer.source_of(target, thread, entry)?);
    let around = syntax::loops_around(place.file.as_deref()?, &text, place.line?).pop()?;
    Some(Location { line: Some(around.own_line), ..place })
}

fn line_of(location: &Location) -> Location {
    let Location { file, line, function, module, .. } = location.clone();
    Location { file, line, function, module, ..Location::default() }
}

/// Each variable that all samples have, with its values in their order.
fn histories<'a>(nests: &[&'a Nest]) -> Vec<(&'a str, Vec<&'a str>)> {
    let mut histories: Vec<(&str, Vec<&str>)> = Vec::new();
    for variable in nests.iter().flat_map(|nest| &nest.values) {
        match histories.iter_mut().find(|(name, _)| *name == variable.name) {
            Some((_, values)) => values.push(&variable.value),
            None => histories.push((&variable.name, vec![&variable.value])),
        }
    }
    histories.retain(|(_, values)| values.len() > 1);
    histories
}

fn changes(values: &[&str]) -> bool {
    values.iter().any(|it| *it != values[0])
}

/// Whether a loop's counter was seen to go both up and down, so that the loop has ended and begun again.
fn restarts(nests: &[&Nest]) -> bool {
    let numbers =
        |(_, values): (_, Vec<&str>)| values.iter().map(|it| it.parse().ok()).collect::<Option<Vec<i64>>>();
    let counter = histories(nests).into_iter().filter(|(_, values)| changes(values)).find_map(numbers);
    nests[0].source.as_ref().is_some_and(|it| it.is_counted)
        && counter.is_some_and(|it| !it.is_sorted() && !it.iter().rev().is_sorted())
}

/// Whether the samples show that the thread has been in `outer` but outside `inner`.
fn shows_repeat(outer: &[&Nest], inner: &[&Nest]) -> bool {
    let is_inners = |name: &str| inner.iter().flat_map(|it| &it.values).any(|it| it.name == name);
    // A callee may change the inside of an object, but not a number of its caller's.
    let is_own = |(name, values): &(&str, Vec<&str>)| {
        changes(values)
            && !is_inners(name)
            && !name.contains(['.', '[', '>', '%', '('])
            && values[0].parse::<f64>().is_ok()
    };
    outer[0].source.is_some() && (restarts(inner) || histories(outer).iter().any(is_own))
}

impl Tracker {
    fn nests_of(
        &mut self,
        observer: &Observer,
        target: &Target,
        thread: &Thread,
        entry: usize,
        call: Call,
    ) -> Vec<Nest> {
        let found = &thread.stack.entries[entry];
        let (location, is_scripted) = (&found.frame.location, is_scripted(&found.frame));
        let file = location.file.clone().unwrap_or_default();
        let read = || observer.source_of(target, thread, entry).map(Rc::from);
        let text = self.sources.entry(file.clone()).or_insert_with(read).clone().unwrap_or_default();
        let line = location.line.unwrap_or(0);
        let around = self
            .loops
            .entry((file.clone(), line))
            .or_insert_with(|| syntax::loops_around(&file, &text, line));
        // A lambda may be written inside a loop of another function.
        let start = found.source.scopes.first().and_then(|it| it.declared_at()).map_or(0, |it| it.line);
        let mut loops: Vec<_> =
            around.iter().rev().filter(|it| *it.lines.start() >= start).cloned().map(Some).collect();
        loops.truncate(MOST_NESTS);
        if loops.is_empty() {
            loops.push(None);
        }
        let nest = |source: Option<SourceLoop>| {
            let lines = source.as_ref().map(|it| (&text[..], it.lines.clone()));
            let values = observer.watch(target, thread, entry, lines);
            Nest { call: call.clone(), source, entry, is_scripted, values }
        };
        loops.into_iter().map(nest).collect()
    }

    /// The thread is stopped. `is_pausing` says that it was in a sleep or another wait with an end.
    pub fn add(&mut self, observer: &Observer, target: &Target, thread: &Thread, tid: Pid, is_pausing: bool) {
        let entries = user_entries(thread);
        let places: Vec<Location> =
            entries.iter().map(|&it| line_of(&thread.stack.entries[it].frame.location)).collect();
        let mut nests = Vec::new();
        for (depth, &entry) in entries.iter().enumerate().rev().take(MOST_FRAMES) {
            let call = (places[..depth].to_vec(), places[depth].function.clone());
            nests.extend(self.nests_of(observer, target, thread, entry, call));
        }
        let inner = &thread.stack.entries[..entries.last().copied().unwrap_or(0)];
        let is_interpreting =
            |it: &rankscope_inspect::stack::Entry| it.frame.module_name().contains("python");
        let is_in_mpi = inner.iter().any(|it| it.frame.is_mpi_call());
        let is_at_home =
            !is_in_mpi && (is_pausing || inner.iter().all(|it| it.frame.inlined || is_interpreting(it)));
        self.samples.push(Sample { nests, place: places.last().cloned(), is_at_home });
        if self.trips.is_none() {
            (self.trips, self.first_entries) = (Some(Trips::start(target, thread, tid)), entries);
        }
    }

    pub fn update(&mut self) {
        self.trips.iter_mut().for_each(Trips::update);
    }

    /// The same nest in every sample that has it.
    fn across_samples(&self, nest: &Nest) -> Vec<&Nest> {
        let is_same = |it: &&Nest| it.call == nest.call && it.source == nest.source;
        self.samples.iter().filter_map(|sample| sample.nests.iter().find(is_same)).collect()
    }

    /// The index among the first sample's nests, and the lines that the machine code gives.
    fn by_trips(&self) -> Option<(usize, &[u32])> {
        let (found, nests) = (self.trips.as_ref()?.outermost()?, &self.samples.first()?.nests);
        let holds = |it: &Nest| {
            it.source.as_ref().is_some_and(|it| found.lines.iter().all(|line| it.lines.contains(line)))
        };
        let own = || nests.iter().enumerate().filter(|(_, it)| it.entry == found.entry);
        Some((own().find(|(_, it)| holds(it)).or(own().next_back())?.0, &found.lines))
    }

    /// Where there are no breakpoints, and in a script. `proven` is known to repeat.
    fn by_samples(&self, proven: Option<usize>) -> Option<usize> {
        let has_breakpoints = self.trips.as_ref().is_some_and(|it| it.works);
        let nests = &self.samples.first()?.nests;
        let all: Vec<Vec<&Nest>> = nests.iter().map(|it| self.across_samples(it)).collect();
        let is_open = |&index: &usize| {
            let nest = &nests[index];
            nest.source.is_some()
                && all[index].len() == self.samples.len()
                && (nest.is_scripted || !has_breakpoints)
        };
        let moves = |index: &usize| {
            self.samples.iter().any(|it| it.is_at_home || it.place != self.samples[0].place)
                || histories(&all[*index]).iter().any(|(_, values)| changes(values))
        };
        let mut found = proven.or_else(|| (0..nests.len()).find(is_open).filter(moves))?;
        let mut inner = found;
        for outer in (found + 1..nests.len()).filter(is_open) {
            if shows_repeat(&all[outer], &all[inner]) {
                found = outer;
            }
            inner = outer;
        }
        Some(found)
    }

    fn mostly_at(&self) -> Option<Location> {
        let places = || self.samples.iter().filter_map(|it| it.place.as_ref());
        let count = |place: &&Location| places().filter(|it| it == place).count();
        places().max_by_key(count).filter(|it| 2 * count(it) > self.samples.len()).cloned()
    }

    pub fn finish(&mut self, watched_ms: u64) -> Option<Found> {
        self.update();
        let tripped = self.by_trips();
        let index = self.by_samples(tripped.map(|it| it.0))?;
        let nest = &self.samples.first()?.nests[index];
        // A thread that has left the loop's function has got further.
        let has_call = |sample: &Sample| sample.nests.iter().any(|it| it.call == nest.call);
        self.samples.last().is_some_and(has_call).then_some(())?;
        let jumps = tripped.filter(|it| it.0 == index).map_or(&[][..], |it| it.1);
        let by_jumps =
            jumps.iter().min().zip(jumps.iter().max()).map(|(&first, &last)| (first..=last, first));
        let written = nest.source.as_ref().map(|it| (it.lines.clone(), it.own_line));
        let (lines, line) = written.or(by_jumps).unzip();
        let mostly_at = self.mostly_at().filter(|it| (it.line, &it.function) != (line, &nest.call.1));
        let samples = self.samples.len() as u32;
        let mut looping = Loop { lines, mostly_at, samples, watched_ms, ..Loop::default() };
        let is_abridged =
            |values: &[&str]| values.iter().any(|it| it.contains("...") || it.len() > LONGEST_COMPARED);
        for (name, values) in histories(&self.across_samples(nest)) {
            let (name, from) = (name.to_owned(), values[0].to_owned());
            match values.iter().rfind(|it| **it != from) {
                Some(to) => looping.changing.push(Change { name, from, to: (*to).to_owned() }),
                // Of a large object only the start was compared.
                None if is_abridged(&values) => {}
                None => looping.unchanged.push(Variable { name, value: from, note: None }),
            }
        }
        let members: Vec<String> =
            looping.changing.iter().filter_map(|it| Some(it.name.rsplit_once('.')?.0.to_owned())).collect();
        looping.changing.retain(|it| !members.contains(&it.name));
        looping.changing.truncate(MOST_SHOWN);
        looping.unchanged.truncate(MOST_SHOWN);
        Some(Found {
            looping,
            function: nest.call.1.clone(),
            depth: self.first_entries.iter().position(|&it| it == nest.entry)?,
            line,
        })
    }
}
