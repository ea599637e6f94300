//! Tells what the job has done: its output, its tracepoints and its stops.

use std::time::Duration;

use rankscope_debug::{Change, Effect, Event, Merged, Place, Query, Reply, Shown, Spot, Stream};
use rankscope_model::{Location, RankSet, Signal};

use crate::debugger::among;
use crate::turn::Turn;
use crate::waiting::Glance;
use crate::{Item, Reason, Status, Values};

/// Stops that come this close together are told as one.
const GATHERING: Duration = Duration::from_millis(400);
const GATHERING_FOR_LISTS: Duration = Duration::from_millis(20);

impl Turn<'_> {
    pub fn tell_news(&mut self) {
        self.debugger.pump(Duration::ZERO);
        self.tell_events();
        self.tell_stops();
        if let Some(Event::Over(status)) =
            self.debugger.untold.iter().find(|it| matches!(it, Event::Over(_))).cloned()
        {
            self.debugger.untold.retain(|it| !matches!(it, Event::Over(_)));
            self.say(Item::Over { status });
        }
    }

    /// Gives ranks that are still running a moment to stop too, and then says whom the rest waits for.
    pub fn tell_news_when_ripe(&mut self) {
        self.debugger.pump(Duration::ZERO);
        let (changed, running) = (self.debugger.changed.clone(), self.debugger.running());
        if !running.is_empty()
            && self.debugger.changed_at.elapsed() < GATHERING
            && !self.has_ripe_lists(&running)
        {
            return self.tell_events();
        }
        self.tell_news();
        let running = self.debugger.running();
        if changed.intersects(&self.debugger.stopped()) && !running.is_empty() {
            let item = Glance::at(self.debugger).item(&running);
            self.say(item);
        }
    }

    /// A breakpoint's commands may let ranks go on that others wait for, so they hardly wait for `running`.
    pub fn has_ripe_lists(&self, running: &RankSet) -> bool {
        (running.is_empty() || self.debugger.changed_at.elapsed() >= GATHERING_FOR_LISTS)
            && !self.lists_for(&self.debugger.changed).is_empty()
    }

    /// All but the stops and the job's end, which come last.
    pub fn tell_events(&mut self) {
        if let dropped @ 1.. = std::mem::take(&mut self.debugger.dropped) {
            self.remark(format!("{dropped} lines came faster than they could be shown, and are left out"));
        }
        for event in std::mem::take(&mut self.debugger.untold) {
            match event {
                Event::Output { stream, lines } => {
                    for (ranks, text) in Vec::from(lines) {
                        self.say(Item::Output {
                            ranks: Some(ranks),
                            is_error: stream == Stream::Error,
                            text,
                        });
                    }
                }
                Event::Notice(text) => self.say(Item::Output { ranks: None, is_error: true, text }),
                Event::Ranks(changes) => {
                    Vec::from(changes)
                        .into_iter()
                        .for_each(|(ranks, change)| self.tell_change(ranks, change));
                }
                Event::Over(_) => self.debugger.untold.push_back(event),
            }
        }
    }

    fn tell_change(&mut self, ranks: RankSet, change: Change) {
        let text = match change {
            Change::Became(_) | Change::Counted(_) => return,
            Change::Logged(visit) => {
                let names = match self.debugger.breakpoint(visit.breakpoint).map(|it| &it.effect) {
                    Ok(Effect::Log { expressions, .. }) => expressions.clone(),
                    _ => Vec::new(),
                };
                return self.say(Item::Trace {
                    ranks,
                    breakpoint: visit.breakpoint,
                    hit: visit.hit,
                    location: visit.location,
                    values: names.into_iter().zip(visit.values).collect(),
                    remark: visit.remark,
                    gpu: visit.gpu,
                });
            }
            Change::Placed { breakpoint, places } => match places.first() {
                Some(place) => format!("breakpoint {breakpoint} is now at {place}"),
                None => return,
            },
            Change::Signalled(signal) => format!("got {}", Signal(signal)),
            Change::Remark(text) => text,
        };
        self.say(Item::Remark { ranks, text });
    }

    pub fn tell_stops(&mut self) {
        let changed = std::mem::take(&mut self.debugger.changed);
        if changed.is_empty() {
            return;
        }
        let calls = among(&self.memory.calls, &changed);
        self.memory.calls = among(&self.memory.calls, &self.debugger.running());
        let mut moved = changed;
        for (ranks, expression) in calls.groups() {
            let returned =
                self.debugger.statuses(ranks).into_iter().filter(|it| it.reason == Some(Reason::Return));
            let result = |it: Status| {
                (it.ranks, Shown { text: it.value.unwrap_or("(no value)".to_owned()), ..Shown::default() })
            };
            let results: Merged<Shown> = returned.map(result).collect();
            if !results.is_empty() {
                moved = moved.without(&results.ranks());
                self.say(Item::Values(Values::of(expression, &results)));
            }
        }
        let due = self.lists_for(&moved);
        let moved = moved.without(&self.silent_among(&due));
        if !moved.is_empty() {
            self.memory.listed = None;
            self.tell_states(&moved);
            self.tell_displays(&moved.among(&self.debugger.stopped()), 0);
        }
        self.run_lists(due);
    }

    pub fn tell_states(&mut self, ranks: &RankSet) {
        let mut groups = self.debugger.statuses(ranks);
        for status in &mut groups {
            status.source = status.location.as_ref().and_then(|at| self.line_at(&status.ranks, at));
        }
        let line = groups.iter().filter_map(|it| it.location.clone()).find_map(|at| at.file.zip(at.line));
        self.memory.last_line = line.or(self.memory.last_line.take());
        self.say(Item::States { groups });
    }

    /// The text of a line, which one of `ranks` can read.
    pub fn line_at(&mut self, ranks: &RankSet, location: &Location) -> Option<String> {
        let key = (location.file.clone()?, location.line?);
        if !self.memory.lines.contains_key(&key) {
            // The next steps will want the next lines.
            let spot = Some(Spot::Line { file: key.0.clone(), line: key.1 });
            let query = Query::Source { spot, before: 0, after: 40 };
            if let Ok(Reply::Source { first_line, lines, .. }) =
                self.debugger.query_one(ranks.first()?, Place::default(), query)
            {
                let numbered = (first_line..u32::MAX).zip(lines);
                self.memory.lines.extend(numbered.map(|(line, text)| ((key.0.clone(), line), text)));
            }
        }
        self.memory.lines.get(&key).cloned()
    }

    /// Those from the id `first` on. One that means nothing here is passed over.
    pub fn tell_displays(&mut self, ranks: &RankSet, first: u32) {
        let mut variables = Vec::new();
        for display in self.debugger.displays.clone().into_iter().filter(|it| it.id >= first) {
            let values =
                self.debugger.query(ranks, Place::default(), display.query()).filter_map(
                    |answer| match answer {
                        Ok(Reply::Value(shown)) => Some(shown.clone()),
                        // Without the address, which differs between ranks.
                        Ok(Reply::Text(line)) => {
                            let text =
                                line.find('<').map_or(line.as_str(), |at| &line[at..]).trim().to_owned();
                            Some(Shown { text, ..Shown::default() })
                        }
                        _ => None,
                    },
                );
            variables.extend((!values.is_empty()).then(|| Values::of(&display.expression, &values)));
        }
        if !variables.is_empty() {
            self.say(Item::Variables { variables });
        }
    }
}
