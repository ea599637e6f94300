//! One command's use of the console: whom it asks, and how it answers and waits.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rankscope_debug::{Answer, Merged, Place, Query, Refusal, Reply};
use rankscope_model::{Rank, RankSet};

use crate::console::Memory;
use crate::debugger::accepted;
use crate::waiting::Glance;
use crate::{Console, Debugger, Group, Item, Origin, commands};

/// How long a motion keeps the prompt from the user.
const AT_THE_PROMPT: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(20);
/// Looks at waiting ranks start this far apart, and get rarer, since each costs the job something.
const FIRST_LOOK: Duration = Duration::from_millis(100);
const RAREST_LOOK: Duration = Duration::from_secs(2);
/// A library may need a stopped rank for a call of which the record says that it can complete.
const STUCK_IN_MPI: Duration = Duration::from_secs(10);
const TIME_TO_STOP: Duration = Duration::from_secs(10);
const DEEPEST_NESTING: u32 = 20;

/// How long a command that moves ranks waits for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Immediate,
    /// For a moment.
    Prompt,
    /// Until each has stopped, has ended, or waits for one that has.
    Script,
}

/// An error is a sentence for the user.
pub(crate) type Done = Result<(), String>;

pub(crate) struct Turn<'a> {
    pub debugger: &'a mut Debugger,
    pub memory: &'a mut Memory,
    /// The ranks that the command acts on.
    pub ranks: RankSet,
    pub place: Place,
    pub pace: Pace,
    pub has_failed: bool,
    /// The file and line of the failed command have been given.
    pub has_placed_failure: bool,
    pub handle: crate::Handle,
    interruption: &'a std::sync::atomic::AtomicBool,
    listener: &'a mut dyn FnMut(Item),
    nesting: u32,
}

impl<'a> Turn<'a> {
    pub fn new(console: &'a mut Console, pace: Pace, listener: &'a mut dyn FnMut(Item)) -> Self {
        let handle = console.handle();
        let Console { debugger, memory, interruption, .. } = console;
        let (ranks, place) = (debugger.focus().clone(), Place::default());
        Self {
            debugger,
            memory,
            ranks,
            place,
            pace,
            has_failed: false,
            has_placed_failure: false,
            handle,
            interruption,
            listener,
            nesting: 0,
        }
    }

    pub fn perform(&mut self, line: &str) {
        self.nesting += 1;
        let done = match self.nesting > DEEPEST_NESTING {
            true => Err("commands are nested too deeply; does a file `source` itself?".to_owned()),
            false => commands::dispatch(self, line),
        };
        self.nesting -= 1;
        if let Err(text) = done {
            self.say(Item::Error { ranks: None, text });
        }
    }

    pub fn say(&mut self, item: Item) {
        self.has_failed |= matches!(item, Item::Error { .. });
        (self.listener)(item);
    }

    pub fn remark(&mut self, text: impl Into<String>) {
        self.say(Item::Message { text: text.into() });
    }

    /// Those of the command's ranks that are still under the debugger. There is at least one.
    pub fn live_ranks(&self) -> Result<RankSet, String> {
        let (ranks, alive) = (&self.ranks, self.debugger.alive());
        match ranks.among(&alive) {
            live if !live.is_empty() => Ok(live),
            _ if !alive.is_empty() => Err(format!(
                "{} {} no longer under the debugger; `focus all` chooses the others",
                ranks.phrase(),
                ranks.agree("is", "are")
            )),
            _ if self.debugger.origin() == Origin::Launched => {
                Err("no rank is under the debugger any more; `run` starts the job again".to_owned())
            }
            _ => Err("no rank is under the debugger any more".to_owned()),
        }
    }

    /// Those of the command's ranks that are stopped. There is at least one.
    pub fn stopped_ranks(&self) -> Result<RankSet, String> {
        let live = self.live_ranks()?;
        Some(live.among(&self.debugger.stopped())).filter(|ranks| !ranks.is_empty()).ok_or_else(|| {
            let (is, it) = (live.agree("is", "are"), live.agree("it", "them"));
            format!("{} {is} running; `interrupt` or Ctrl-C stops {it}", live.phrase())
        })
    }

    /// The rank that speaks for all, where one has to.
    pub fn lead(&self) -> Result<Rank, String> {
        Ok(self.stopped_ranks()?.first().unwrap_or_default())
    }

    pub fn ask_lead(&mut self, query: Query) -> Result<Reply, String> {
        self.debugger.query_one(self.lead()?, self.place.clone(), query).map_err(|it| it.to_string())
    }

    /// Asks the stopped ranks, and answers for the running ones.
    pub fn query(&mut self, query: Query) -> Result<Merged<Answer>, String> {
        let answers = self.debugger.query(&self.stopped_ranks()?, self.place.clone(), query);
        Ok(self.with_running(answers))
    }

    pub fn with_running(&self, mut answers: Merged<Answer>) -> Merged<Answer> {
        answers.add(self.ranks.among(&self.debugger.running()), Err(Refusal::Running));
        answers
    }

    /// Says what `show` makes of the replies, and then why other ranks gave none.
    pub fn answer<T: Ord + Clone>(
        &mut self,
        answers: &Merged<Answer>,
        pick: impl Fn(&Reply) -> Option<T>,
        show: impl FnOnce(&mut Self, Merged<T>),
    ) {
        let picked = answers.filter_map(|answer| pick(answer.as_ref().ok()?));
        if !picked.is_empty() {
            show(self, picked);
        }
        self.tell_refusals(answers);
    }

    pub fn tell_texts(&mut self, answers: &Merged<Answer>, pick: impl Fn(&Reply) -> Option<String>) {
        self.answer(answers, pick, |turn, texts| turn.say(Item::Texts { groups: Group::all(&texts) }));
    }

    /// They are errors only if no rank has done as it was asked.
    pub fn tell_refusals(&mut self, answers: &Merged<Answer>) {
        let is_error = accepted(answers).is_empty();
        let refusals = answers.filter_map(|answer| answer.clone().err());
        let groups = refusals.groups();
        for &(ranks, refusal) in &groups {
            let (ranks, text) = (ranks.clone(), refusal.to_string());
            self.say(match is_error && (groups.len() == 1 || *refusal != Refusal::Running) {
                true => Item::Error { ranks: (groups.len() > 1).then_some(ranks), text },
                false => Item::Skipped { ranks, text },
            });
        }
    }

    /// Waits as the pace allows, and says where the ranks are then.
    pub fn settle(&mut self, ranks: &RankSet) {
        match self.pace {
            Pace::Immediate => {}
            Pace::Prompt => self.wait(ranks, Some(AT_THE_PROMPT)),
            Pace::Script => self.wait(ranks, self.memory.timeout),
        }
    }

    pub fn wait(&mut self, ranks: &RankSet, limit: Option<Duration>) {
        let start = Instant::now();
        while self.wait_once(ranks, start, limit) {}
    }

    /// True if it has to be done again, since at the last moment a breakpoint's commands have moved ranks.
    fn wait_once(&mut self, ranks: &RankSet, start: Instant, limit: Option<Duration>) -> bool {
        let is_late = || limit.is_some_and(|limit| start.elapsed() >= limit);
        let mut gap = FIRST_LOOK;
        let (mut next_look, mut alike_since) = (start + gap, start);
        let mut last: Option<Glance> = None;
        let mut running = ranks.among(&self.debugger.running());
        let verdict = loop {
            if self.interruption.swap(false, Ordering::Relaxed) {
                self.stop(&self.debugger.all());
                return false;
            }
            self.debugger.pump(if running.is_empty() { Duration::ZERO } else { TICK });
            self.tell_events();
            if self.has_ripe_lists(&ranks.among(&self.debugger.running())) {
                self.tell_stops();
                (gap, next_look, last) = (FIRST_LOOK, Instant::now() + FIRST_LOOK, None);
            }
            let before = std::mem::replace(&mut running, ranks.among(&self.debugger.running()));
            if running.is_empty() || self.debugger.is_over() {
                break None;
            }
            if is_late() {
                break Some(Glance::at(self.debugger));
            }
            if running != before {
                (gap, next_look, last) = (FIRST_LOOK, Instant::now() + FIRST_LOOK, None);
            }
            let has_stopped_ones = !self.debugger.stopped().is_empty();
            if Instant::now() < next_look || !(has_stopped_ones || start.elapsed() > STUCK_IN_MPI) {
                continue;
            }
            let glance = Glance::at(self.debugger);
            // A look is not of one instant, so only what two in a row agree on counts.
            let is_confirmed = last.as_ref().is_some_and(|last| last.is_like(&glance));
            alike_since = if is_confirmed { alike_since } else { Instant::now() };
            let is_blocked = running.is_within(&glance.blocked()) || glance.deadlock().is_some();
            let is_stuck = glance.looks_stuck() && alike_since.elapsed() >= STUCK_IN_MPI;
            if is_confirmed && (is_blocked || is_stuck) && !self.debugger.pump(Duration::ZERO) {
                break Some(glance);
            }
            gap = if has_stopped_ones { (gap * 2).min(RAREST_LOOK) } else { STUCK_IN_MPI };
            next_look = Instant::now() + if is_blocked { FIRST_LOOK } else { gap };
            last = Some(glance);
        };
        self.await_the_launcher();
        let runs = self.memory.lists.runs;
        self.tell_news();
        if self.memory.lists.runs != runs && !is_late() {
            return true;
        }
        if let Some(glance) = verdict.filter(|_| ranks.intersects(&self.debugger.running())) {
            let running = ranks.among(&self.debugger.running());
            self.say(glance.deadlock().unwrap_or_else(|| glance.item(&running)));
        }
        false
    }

    /// The ranks' last output comes through it.
    fn await_the_launcher(&mut self) {
        let start = Instant::now();
        let limit = if self.pace == Pace::Script { TIME_TO_STOP } else { AT_THE_PROMPT };
        while self.debugger.alive().is_empty() && !self.debugger.is_over() && start.elapsed() < limit {
            self.debugger.pump(TICK);
            self.tell_events();
        }
    }

    /// Interrupts the ranks, and says where they are.
    pub fn stop(&mut self, ranks: &RankSet) {
        let answers = self.debugger.interrupt(ranks);
        let (start, asked) = (Instant::now(), accepted(&answers));
        while asked.intersects(&self.debugger.running()) && start.elapsed() < TIME_TO_STOP {
            self.debugger.pump(TICK);
        }
        self.tell_news();
        let late = ranks.among(&self.debugger.running());
        if !late.is_empty() {
            self.say(Item::Skipped { ranks: late, text: "asked to stop, and not stopped yet".to_owned() });
        }
    }

    /// For commands that take long without moving ranks.
    pub fn check_interruption(&self) -> Done {
        match self.interruption.swap(false, Ordering::Relaxed) {
            true => Err("interrupted".to_owned()),
            false => Ok(()),
        }
    }
}
