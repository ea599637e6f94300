//! A live job under the debugger, as its prompt sees it: launched, attached to, or calling from a batch job.
//!
//! Nothing here touches a rank. Each node's agent does, so if this process dies, they still clean up.

mod agents;
mod digest;
mod explain;
mod start;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use agents::{Agents, Arrival, Source};
use digest::{Digest, Entry};
use rankscope_cluster::debugging::{News, Question};
use rankscope_debug::{Action, Answer, Change, Event, Job, Merged, Refusal, Reply, Request, State};
use rankscope_model::{Observation, Rank, RankSet, Report, report};
pub use start::{Error, Origin, Plan, Rendezvous, folder_of_prompt};

pub struct Session {
    plan: Plan,
    helper: Option<start::Helper>,
    agents: Agents,
    digest: Digest,
    size: u32,
    /// Some launcher has not said how many ranks there are.
    is_size_open: bool,
    states: BTreeMap<Rank, State>,
    running: BTreeSet<Rank>,
    ranks_by_source: HashMap<Source, RankSet>,
    /// The agent that will tell when the launcher ends.
    head: Option<Source>,
    /// What the agents would have reported on under `run`.
    verdict: Vec<Observation>,
    /// With the launcher's status, if that is known.
    over: Option<Option<i32>>,
    /// The user has killed all ranks, so what the launcher says of that is no news.
    is_killed: bool,
    last_progress: Instant,
    started: Instant,
}

fn is_alive(state: &State) -> bool {
    matches!(state, State::Running | State::Stopped(_))
}

impl Session {
    fn new(plan: Plan, agents: Agents, helper: Option<start::Helper>) -> Self {
        Self {
            plan,
            helper,
            agents,
            digest: Digest::default(),
            size: 0,
            is_size_open: false,
            states: BTreeMap::new(),
            running: BTreeSet::new(),
            ranks_by_source: HashMap::new(),
            head: None,
            verdict: Vec::new(),
            over: None,
            is_killed: false,
            last_progress: Instant::now(),
            started: Instant::now(),
        }
    }

    fn set_state(&mut self, rank: Rank, state: State) {
        match state {
            State::Running => self.running.insert(rank),
            _ => self.running.remove(&rank),
        };
        self.states.insert(rank, state);
        self.last_progress = Instant::now();
    }

    fn change(&mut self, ranks: &RankSet, change: Change) {
        for rank in ranks.iter() {
            if let Change::Became(state) = &change {
                self.set_state(rank, state.clone());
            }
            self.digest.add(rank, Entry::Change(change.clone()));
        }
    }

    fn living(&self) -> RankSet {
        self.states.iter().filter(|(_, state)| is_alive(state)).map(|(rank, _)| *rank).collect()
    }

    fn end(&mut self, status: Option<i32>) {
        if self.over.is_none() {
            self.over = Some(status);
            self.digest.add_last(Event::Over(status));
        }
    }

    fn take_news(&mut self, source: Source, news: News) {
        match news {
            News::HasLauncher => self.head = Some(source),
            News::GoesOut => {
                if let Err(error) = self.agents.open_tree() {
                    self.digest
                        .add_last(Event::Notice(format!("ranks on other nodes cannot be reached: {error}")));
                }
            }
            News::IsRedirected => self.agents.pass_output_on(),
            News::Adopted { rank, size } => {
                self.size = self.size.max(size).max(rank.0.saturating_add(1));
                self.is_size_open |= size == 0;
                self.ranks_by_source.entry(source).or_default().add(&rank.into());
                self.set_state(rank, State::Running);
            }
            News::Line(Some(rank), stream, text) => self.digest.add(rank, Entry::Line(stream, text)),
            News::Line(None, ..) if self.is_killed => {}
            News::Line(None, _, text) | News::Remark(text) => self.digest.add_last(Event::Notice(text)),
            News::Full => self.digest.is_holding_job_up = true,
            News::Changed(ranks, change) => self.change(&ranks, change),
            News::Verdict(_) if self.is_killed => {}
            News::Verdict(launches) => self.verdict = launches,
            News::Over(status) => self.end(Some(status)),
        }
    }

    fn take(&mut self, arrivals: Vec<Arrival>) {
        for arrival in arrivals {
            match arrival {
                Arrival::News(source, news) => news.into_iter().for_each(|news| self.take_news(source, news)),
                Arrival::Gone(source, host) => {
                    let ranks = self.ranks_by_source.remove(&source).unwrap_or_default();
                    let lost = ranks.among(&self.living());
                    let state = match self.is_killed {
                        true => State::Killed(rankscope_model::Signal::KILL.0),
                        false => State::Lost(format!("the agent on {host} is gone")),
                    };
                    self.change(&lost, Change::Became(state));
                    self.head.take_if(|head| *head == source);
                }
            }
        }
        let is_complete = self.size > 0 && self.states.len() >= self.size as usize;
        let is_gone = |state: &State| !is_alive(state) && *state != State::Detached;
        if self.head.is_none() && is_complete && self.states.values().all(is_gone) {
            self.end(None);
        }
    }

    fn hear(&mut self, patience: Duration) {
        let arrivals = self.agents.hear(patience);
        if !arrivals.is_empty() {
            self.take(arrivals);
        }
    }

    /// For a rank whose agent has said nothing of it.
    fn answer_for_absent(&self, rank: Rank, action: &Action) -> Answer {
        let state = self.states.get(&rank).cloned();
        match (state, action) {
            (None, _) if rank.0 >= self.size => Err(Refusal::because(format!("the job has no rank {rank}"))),
            (Some(state), _) if is_alive(&state) => {
                Err(Refusal::because("its agent has not answered in time"))
            }
            (Some(state), Action::State) => Ok(Reply::State(state)),
            (Some(State::Lost(why)), _) => Err(Refusal::Because(why)),
            _ => Err(Refusal::Ended),
        }
    }

    fn job(&self) -> report::Job {
        report::Job {
            elapsed_ms: self.started.elapsed().as_millis() as u64,
            finished: self.over.is_some(),
            status: self.over.flatten(),
            ..self.plan.job.clone()
        }
    }
}

impl Job for Session {
    fn size(&self) -> u32 {
        self.size
    }

    fn ask(&mut self, request: Request) -> Merged<Answer> {
        let kills_all = request.action == Action::Kill && self.living().is_within(&request.ranks);
        let spares_none = !self.states.values().any(|state| *state == State::Detached);
        let mut answers = self.agents.ask(Question::Ask(request.clone())).answers;
        if matches!(request.action, Action::Resume(_)) {
            let resumed = answers.filter_map(|answer| answer.is_ok().then_some(())).ranks();
            resumed.iter().for_each(|rank| self.set_state(rank, State::Running));
            // A deadlock that still holds is found again.
            self.verdict.retain(|launch| launch.standstill.is_none() || !launch.ends.is_empty());
        }
        if kills_all && spares_none {
            self.is_killed = true;
            self.helper.iter_mut().for_each(start::Helper::end_launcher);
        }
        self.hear(Duration::ZERO);
        for rank in request.ranks.without(&answers.ranks()).iter() {
            answers.add(rank, self.answer_for_absent(rank, &request.action));
        }
        answers
    }

    fn next_event(&mut self, patience: Duration) -> Option<Event> {
        let (started, mut wait) = (Instant::now(), Duration::ZERO);
        loop {
            if let Some(event) = self.digest.next_ready() {
                return Some(event);
            }
            if std::mem::take(&mut self.digest.is_holding_job_up) {
                self.agents.tell(Question::GoOn);
            }
            self.hear(wait);
            let due_in = self.digest.due_in(self.running.is_empty());
            let left = patience.saturating_sub(started.elapsed());
            match due_in {
                Some(Duration::ZERO) => self.digest.release(),
                _ if left.is_zero() => return None,
                _ => wait = due_in.map_or(left, |it| it.min(left)),
            }
        }
    }

    fn explain(&mut self) -> Report {
        let launches = self.observe();
        (self.plan.report)(&launches, self.job())
    }

    fn restart(&mut self) -> Result<(), Refusal> {
        if !matches!(self.plan.origin, Origin::Launch(_)) {
            return Err(Refusal::because("only a job that this prompt has launched can be started anew"));
        }
        self.ask(Request { ranks: self.living(), place: Default::default(), action: Action::Kill });
        self.leave();
        *self = Self::open(self.plan.clone()).map_err(Refusal::because)?;
        Ok(())
    }
}

impl Session {
    /// For when no prompt will.
    fn show_unseen_output(&mut self) {
        self.digest.release();
        while let Some(event) = self.digest.next_ready() {
            match event {
                Event::Output { lines, .. } => lines
                    .groups()
                    .iter()
                    .for_each(|(ranks, line)| (self.plan.show)(&format!("{ranks}| {line}"))),
                Event::Notice(line) => (self.plan.show)(&line),
                _ => {}
            }
        }
    }

    /// Returns when all breakpoints are out.
    fn leave(&mut self) {
        let started = Instant::now();
        // The agent swallows the launcher's complaints only for as long as we stay.
        while self.is_killed
            && self.head.is_some()
            && self.over.is_none()
            && started.elapsed() < start::LAUNCHER_LEAVES
        {
            self.hear(Duration::from_millis(50));
            self.agents.tell(Question::GoOn);
        }
        self.agents.leave();
        self.hear(Duration::ZERO);
        self.show_unseen_output();
        self.helper.take().into_iter().for_each(|helper| helper.finish(self.over.is_some()));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.leave();
    }
}
