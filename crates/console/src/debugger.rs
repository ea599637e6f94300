//! What is known of a job: where each rank is, and what the user has set.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rankscope_debug::{
    Action, Answer, BreakpointId, Cause, Change, Event, Job, Merged, Motion, Place, Query, Refusal, Reply,
    Request, SignalPolicy, State, Stop,
};
use rankscope_model::{Rank, RankSet, Report};
use serde::Serialize;

use crate::breakpoints::Entry;

/// A job that floods us with output must not keep a command waiting.
const MOST_EVENTS_AT_ONCE: usize = 2000;
/// For a view that never reads the news.
const MOST_UNTOLD: usize = 20_000;
const TIME_TO_END: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Launched,
    Attached,
    Cores,
}

/// An expression that is shown at each stop.
#[derive(Clone, Debug, Serialize)]
pub struct Display {
    pub id: u32,
    pub expression: String,
    pub format: Option<char>,
}

impl Display {
    pub(crate) fn query(&self) -> Query {
        let expression = self.expression.clone();
        match self.format {
            Some('i') => Query::Examine { expression, count: 1, format: 'i', size: None },
            format => Query::print(&expression, format),
        }
    }
}

pub struct Debugger {
    job: Box<dyn Job>,
    origin: Origin,
    pub(crate) states: Merged<State>,
    /// How often ranks that wait for another debugger have been called back.
    pub(crate) recalls: u64,
    /// The launcher's status, once it has ended.
    over: Option<Option<i32>>,
    has_moved: bool,
    has_detached: bool,
    /// Ranks that make a motion so many more times.
    repeats: Vec<(RankSet, Motion, u32)>,
    policies: BTreeMap<i32, SignalPolicy>,
    /// `cuda on` has been given.
    pub(crate) wants_gpus: bool,
    pub(crate) focus: RankSet,
    pub(crate) groups: BTreeMap<String, RankSet>,
    pub(crate) breakpoints: BTreeMap<BreakpointId, Entry>,
    pub(crate) last_breakpoint: BreakpointId,
    /// Of the ranks that have ended or been let go.
    pub(crate) last_hits: Merged<Answer>,
    /// Asked to stop, and not told to move since.
    pub(crate) interrupted: RankSet,
    pub displays: Vec<Display>,
    /// Events other than changes of state.
    pub(crate) untold: VecDeque<Event>,
    /// How many more of those there were.
    pub(crate) dropped: u64,
    /// Ranks that have come to rest since the user was last told, and when the first of them did.
    pub(crate) changed: RankSet,
    pub(crate) changed_at: Instant,
}

pub(crate) fn among<T: Ord + Clone>(merged: &Merged<T>, ranks: &RankSet) -> Merged<T> {
    merged.groups().into_iter().map(|(them, value)| (them.among(ranks), value.clone())).collect()
}

/// Gives `ranks` this value in place of the ones that they had.
pub(crate) fn assign<T: Ord + Clone>(merged: &mut Merged<T>, ranks: &RankSet, value: T) {
    *merged = among(merged, &merged.ranks().without(ranks));
    merged.add(ranks.clone(), value);
}

pub(crate) fn accepted(answers: &Merged<Answer>) -> RankSet {
    answers.filter_map(|answer| answer.as_ref().ok().map(|_| ())).ranks()
}

impl Debugger {
    pub fn new(job: Box<dyn Job>, origin: Origin) -> Self {
        let mut debugger = Self {
            focus: RankSet::below(job.size()),
            job,
            origin,
            states: Merged::default(),
            over: None,
            has_moved: origin != Origin::Launched,
            has_detached: false,
            repeats: Vec::new(),
            policies: BTreeMap::new(),
            wants_gpus: false,
            groups: BTreeMap::new(),
            breakpoints: BTreeMap::new(),
            last_breakpoint: 0,
            last_hits: Merged::default(),
            interrupted: RankSet::default(),
            recalls: 0,
            displays: Vec::new(),
            untold: VecDeque::new(),
            dropped: 0,
            changed: RankSet::default(),
            changed_at: Instant::now(),
        };
        debugger.read_states();
        debugger
    }

    fn read_states(&mut self) {
        self.pump(Duration::ZERO);
        self.states = self.ask(&self.all(), Place::default(), Action::State).filter_map(|answer| {
            Some(match answer {
                Ok(Reply::State(state)) => state.clone(),
                Ok(_) => return None,
                Err(refusal) => State::Lost(refusal.to_string()),
            })
        });
        self.pump(Duration::ZERO);
        self.changed = RankSet::default();
    }

    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn size(&self) -> u32 {
        self.job.size()
    }

    pub fn all(&self) -> RankSet {
        RankSet::below(self.size())
    }

    pub fn states(&self) -> &Merged<State> {
        &self.states
    }

    pub fn stop_of(&self, rank: Rank) -> Option<&Stop> {
        match self.states.of(rank)? {
            State::Stopped(stop) => Some(stop),
            _ => None,
        }
    }

    pub(crate) fn ranks_that(&self, fits: impl Fn(&State) -> bool) -> RankSet {
        self.states.filter_map(|state| fits(state).then_some(())).ranks()
    }

    pub fn stopped(&self) -> RankSet {
        self.ranks_that(|state| matches!(state, State::Stopped(_)))
    }

    pub fn running(&self) -> RankSet {
        self.ranks_that(|state| *state == State::Running)
    }

    /// Those that are still under the debugger.
    pub fn alive(&self) -> RankSet {
        self.ranks_that(|state| matches!(state, State::Running | State::Stopped(_)))
    }

    /// False while a launched job is still held at its entry point.
    pub fn has_moved(&self) -> bool {
        self.has_moved
    }

    pub fn is_over(&self) -> bool {
        self.over.is_some()
    }

    pub fn ask(&mut self, ranks: &RankSet, place: Place, action: Action) -> Merged<Answer> {
        match ranks.is_empty() {
            true => Merged::default(),
            false => self.job.ask(Request { ranks: ranks.clone(), place, action }),
        }
    }

    pub fn query(&mut self, ranks: &RankSet, place: Place, query: Query) -> Merged<Answer> {
        self.ask(ranks, place, Action::Ask(query))
    }

    pub fn query_one(&mut self, rank: Rank, place: Place, query: Query) -> Answer {
        self.query(&rank.into(), place, query).of(rank).cloned().unwrap_or(Err(Refusal::Ended))
    }

    pub fn explain(&mut self) -> Report {
        self.job.explain()
    }

    /// Each rank makes the motion `times` times, unless something else stops it. Does not wait.
    pub fn resume(&mut self, ranks: &RankSet, place: Place, motion: Motion, times: u32) -> Merged<Answer> {
        let answers = self.ask(ranks, place, Action::Resume(motion.clone()));
        let moved = accepted(&answers);
        self.has_moved |= !moved.is_empty();
        self.changed = self.changed.without(&moved);
        self.interrupted = self.interrupted.without(&moved);
        assign(&mut self.states, &moved, State::Running);
        if times > 1 {
            self.repeats.push((moved, motion, times - 1));
        }
        answers
    }

    /// Does not wait for the stops.
    pub fn interrupt(&mut self, ranks: &RankSet) -> Merged<Answer> {
        self.recalls += 1;
        self.interrupted.add(ranks);
        self.take_repeats(ranks);
        self.ask(&ranks.among(&self.running()), Place::default(), Action::Interrupt)
    }

    pub fn detach(&mut self, ranks: &RankSet) -> Merged<Answer> {
        let answers = self.ask(&ranks.among(&self.alive()), Place::default(), Action::Detach);
        self.take_repeats(ranks);
        self.has_detached |= !accepted(&answers).is_empty();
        assign(&mut self.states, &accepted(&answers), State::Detached);
        answers
    }

    pub fn kill(&mut self, ranks: &RankSet) -> Merged<Answer> {
        let answers = self.ask(&ranks.among(&self.alive()), Place::default(), Action::Kill);
        assign(&mut self.states, &accepted(&answers), State::Running);
        answers
    }

    pub fn policy(&self, signal: i32) -> SignalPolicy {
        self.policies.get(&signal).copied().unwrap_or(SignalPolicy::default_for(signal))
    }

    /// On every rank.
    pub fn handle(&mut self, signal: i32, policy: SignalPolicy) -> Merged<Answer> {
        self.policies.insert(signal, policy);
        self.ask(&self.alive(), Place::default(), Action::Handle { signal, policy })
    }

    /// Starts the job anew, held at its entry point. Gives the breakpoints that could not be carried over.
    pub fn restart(&mut self) -> Result<Vec<(BreakpointId, Refusal)>, Refusal> {
        self.job.restart()?;
        self.repeats.clear();
        (self.over, self.has_moved, self.has_detached) = (None, false, false);
        self.read_states();
        self.last_hits = Merged::default();
        if self.wants_gpus {
            self.query(&self.alive(), Place::default(), Query::Gpu(rankscope_debug::GpuQuery::TurnOn));
        }
        for (signal, policy) in self.policies.clone() {
            self.handle(signal, policy);
        }
        Ok(self.set_breakpoints_anew())
    }

    /// What becomes of the job when the user leaves: we end one that we launched, and let go of any other.
    /// True if it was launched, and runs on since the user has detached from it.
    pub fn leave(&mut self) -> bool {
        match self.origin {
            Origin::Launched if !self.has_detached => {
                self.kill(&self.all());
                let start = Instant::now();
                while !self.is_over() && start.elapsed() < TIME_TO_END {
                    self.pump(Duration::from_millis(50));
                }
            }
            Origin::Cores => {}
            _ => drop(self.detach(&self.all())),
        }
        self.origin == Origin::Launched && self.has_detached
    }

    /// Takes in what has happened, and waits no longer than `patience` for something to. True if it had.
    pub fn pump(&mut self, patience: Duration) -> bool {
        let Some(first) = self.job.next_event(patience) else { return false };
        self.take_in(first);
        for _ in 0..MOST_EVENTS_AT_ONCE {
            let Some(event) = self.job.next_event(Duration::ZERO) else { break };
            self.take_in(event);
        }
        true
    }

    fn take_in(&mut self, event: Event) {
        match event {
            Event::Ranks(changes) => {
                let mut rest = Merged::default();
                for (ranks, change) in Vec::from(changes) {
                    match change {
                        Change::Became(state) => self.enter_state(&ranks, &state),
                        Change::Counted(hits) => assign(&mut self.last_hits, &ranks, Ok(Reply::Hits(hits))),
                        Change::Placed { breakpoint, ref places } => {
                            self.note_places(breakpoint, places);
                            rest.add(ranks, change);
                        }
                        _ => rest.add(ranks, change),
                    }
                }
                self.untold.extend((!rest.is_empty()).then_some(Event::Ranks(rest)));
            }
            Event::Over(status) => {
                self.over = Some(status);
                self.untold.push_back(event);
            }
            _ => self.untold.push_back(event),
        }
        if self.untold.len() > MOST_UNTOLD {
            self.untold.pop_front();
            self.dropped += 1;
        }
    }

    fn enter_state(&mut self, ranks: &RankSet, state: &State) {
        let mut ranks = ranks.without(&self.ranks_that(|known| *known == State::Lent));
        if *state == State::Running {
            self.changed = self.changed.without(&ranks);
            return assign(&mut self.states, &ranks, State::Running);
        }
        let cause = if let State::Stopped(stop) = state { Some(&stop.cause) } else { None };
        for (them, motion, times) in self.take_repeats(&ranks) {
            if cause == Some(&Cause::Stepped) {
                ranks = ranks.without(&accepted(&self.resume(&them, Place::default(), motion, times)));
            }
        }
        if let Some(cause) = cause {
            self.retire_breakpoints(&ranks, cause);
        }
        let news = ranks.without(&self.ranks_that(|known| known == state));
        if self.changed.is_empty() {
            self.changed_at = Instant::now();
        }
        self.changed.add(&news);
        assign(&mut self.states, &ranks, state.clone());
    }

    fn take_repeats(&mut self, ranks: &RankSet) -> Vec<(RankSet, Motion, u32)> {
        let mut taken = Vec::new();
        self.repeats.retain_mut(|(them, motion, times)| {
            taken.push((them.among(ranks), motion.clone(), *times));
            *them = them.without(ranks);
            !them.is_empty()
        });
        taken
    }
}
