//! The agent's part in `rankscope debug`: it gives its ranks to the engine, and serves a prompt.
//!
//! Meanwhile the agent does all that it does under `run`, but where it would let a failing rank die or
//! end a deadlocked job, it stops the ranks. Once the prompt is gone, it lets them go for good.

mod adoption;
mod choice;
mod failures;
mod link;
mod look;
mod outlets;
mod snapshots;
mod tracing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use link::{Heard, Link};
use outlets::{Lines, Outlets};
use rankscope_debug::{Action, Change, Motion, Place, Reply, Request, State as RankState};
use rankscope_engine::Engine;
use rankscope_model::units::Millis;
use rankscope_model::{Observation, Rank, RankSet};
use rankscope_observe::Observer;

use super::happening::Happening;
use super::processes::Id;
use super::{Agent, Form};
use crate::debugging::{Answer, Debugging, HEARTBEAT, News, Purpose, Question};

/// So many lines may be on their way to the prompt. Then the job waits, as it would for a terminal.
const MOST_UNSEEN_LINES: usize = 4096;
/// A prompt on another node that has said nothing for so long is taken to be dead.
const LONGEST_SILENCE: Duration = HEARTBEAT.saturating_mul(12);

/// A launcher may end before the ranks that it has had killed.
const LAST_DEATHS: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct State {
    /// The station's, or else that of the tracepoints.
    engine: Option<Engine>,
    station: Option<Station>,
    /// They outlive the station.
    outlets: Option<Outlets>,
    /// The prompt has come and gone, or has not come in time.
    is_spent: bool,
    /// Kept for a prompt that is yet to be called.
    verdict: Option<Vec<Observation>>,
    tracing: tracing::Tracing,
    snapshots: snapshots::Snapshots,
}

/// What exists while ranks are, or may come, under the debugger.
#[derive(Default)]
struct Station {
    link: Option<Link>,
    called_at: Option<Instant>,
    /// Since the prompt has chosen this job.
    heard_at: Option<Instant>,
    /// The user has got as far as a command.
    has_been_asked: bool,
    has_killed: bool,
    has_told_of_nodes: bool,
    news: Vec<News>,
    unseen_lines: usize,
    has_more_output: bool,
    /// The launch whose ranks are taken: the first that has a program of the user's.
    launch: Option<usize>,
    ranks: BTreeMap<Rank, Id>,
    /// The processes that have been offered terminals.
    presented: BTreeSet<Id>,
    /// The programs of which it has been said that they are not taken.
    passed_over: BTreeSet<String>,
    /// The signals for which ranks are stopped, and which would end them.
    faults: BTreeMap<Rank, Happening>,
    /// The number of each rank's last such signal.
    last_faults: BTreeMap<Rank, i32>,
    /// The ranks that were on their way out when they were taken.
    failed: RankSet,
}

impl Station {
    fn add_change(&mut self, rank: Rank, change: Change) {
        match self.news.last_mut() {
            Some(News::Changed(ranks, last)) if *last == change && !ranks.contains(rank) => {
                ranks.add(&rank.into())
            }
            _ => self.news.push(News::Changed(rank.into(), change)),
        }
    }

    fn add_lines(&mut self, lines: Lines) {
        let was_full = self.is_full();
        self.unseen_lines += lines.len();
        for ((launch, rank), stream, text) in lines {
            let is_ranks = self.launch.map_or(launch != 0, |taken| taken == launch);
            self.news.push(News::Line(is_ranks.then_some(rank), stream, text));
        }
        self.news.extend((self.is_full() && !was_full).then_some(News::Full));
    }

    fn tell_last_lines(&mut self, outlets: &mut Option<Outlets>) {
        let mut lines = Lines::new();
        outlets.iter_mut().for_each(|it| it.empty(|_| true, &mut lines));
        self.add_lines(lines);
        self.has_been_asked = true;
        self.send_news();
    }

    fn is_full(&self) -> bool {
        self.unseen_lines >= MOST_UNSEEN_LINES
    }

    fn send_news(&mut self) {
        // A prompt on this node has started us, and a short job may be over before its first word.
        let is_listening = |link: &&Link| matches!(link, Link::Near(..)) || self.heard_at.is_some();
        if let Some(link) = self.link.as_ref().filter(is_listening).filter(|_| !self.news.is_empty()) {
            link.tell(std::mem::take(&mut self.news));
        }
    }
}

fn request(rank: Rank, action: Action) -> Request {
    Request { ranks: rank.into(), place: Place::default(), action }
}

/// As `waitpid` gives it, for a rank that has ended.
fn wait_status(change: &Change) -> Option<i32> {
    match change {
        Change::Became(RankState::Exited(status)) => Some(status << 8),
        Change::Became(RankState::Killed(signal)) => Some(*signal),
        _ => None,
    }
}

impl<'a> Agent<'a> {
    fn settings(&self) -> Option<&'a Debugging> {
        self.options.debugging.as_ref()
    }

    fn purpose(&self) -> Option<&'a Purpose> {
        self.settings().map(|it| &it.purpose)
    }

    fn new_engine(&self) -> Engine {
        let Observer { context, job_started, .. } = &self.observer;
        Engine::new(
            Observer { context: context.clone(), prints: Vec::new(), job_started: *job_started },
            crate::host_name(),
        )
    }

    /// Whether this agent is the one that speaks to the user.
    fn is_leader(&self) -> bool {
        self.form != Form::Inside
            || (!self.is_guest() && self.launches.values().any(|it| it.seen.watched.contains(Rank(0))))
    }

    pub(super) fn is_debugging(&self) -> bool {
        self.debugger.station.is_some()
    }

    /// While the engine waits for this thread's tracees, the tracer must not.
    pub(super) fn has_engine(&self) -> bool {
        self.debugger.engine.is_some()
    }

    pub(super) fn debugs_only_host_of(&self, pid: rankscope_control::Pid) -> bool {
        self.debugger.engine.as_ref().is_some_and(|it| it.debugs_only_host_of(pid))
    }

    /// Whether this agent was started only to attach, and has done its work.
    pub(super) fn has_detached(&self) -> bool {
        self.debugger.is_spent && matches!(self.purpose(), Some(Purpose::Attach(_)))
    }

    /// Holds the engine's ranks still meanwhile, so that the tracer can read them.
    pub(super) fn with_engine_frozen<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.freeze_engine();
        let result = work(self);
        self.thaw_engine();
        result
    }

    pub(super) fn freeze_engine(&mut self) {
        self.debugger.engine.iter_mut().for_each(Engine::freeze);
    }

    pub(super) fn thaw_engine(&mut self) {
        self.debugger.engine.iter_mut().for_each(Engine::thaw);
    }

    fn open_station(&mut self) {
        self.stop_tracing();
        let mut station = Station::default();
        station.news.extend((self.form != Form::Inside).then_some(News::HasLauncher));
        station.news.extend(self.debugger.verdict.take().map(News::Verdict));
        (self.debugger.engine, self.debugger.station) = (Some(self.new_engine()), Some(station));
    }

    pub(super) fn start_debugger(&mut self) {
        self.start_tracing();
        match self.purpose() {
            None | Some(Purpose::Connect { on_fault: true, .. }) => return,
            Some(_) => self.open_station(),
        }
        let is_launched = self.purpose() == Some(&Purpose::Launch);
        self.debugger.outlets = Outlets::new(self.poll.registry(), is_launched).ok();
        self.adopt_running();
        if is_launched {
            self.call_prompt();
        }
    }

    /// The same on all nodes of the job.
    fn job_name(&self) -> String {
        let of_launch = || self.launches.values().find_map(|it| it.afar.name.clone());
        match self.purpose() {
            Some(Purpose::Attach(name)) => name.clone(),
            _ => (self.peers.outer_name().or_else(of_launch))
                .unwrap_or_else(|| format!("{} {}", crate::host_name(), std::process::id())),
        }
    }

    fn call_prompt(&mut self) {
        let (name, is_guest) = (self.job_name(), self.is_guest());
        let (Some(settings), Some(station)) = (self.settings(), &mut self.debugger.station) else { return };
        if station.link.is_some() {
            return;
        }
        let link = match settings.socket.as_ref().filter(|_| !is_guest) {
            Some(socket) => Link::near(socket, self.poll.registry()),
            None => Link::far(&settings.folder, &name, self.poll.registry()),
        };
        station.called_at.get_or_insert_with(Instant::now);
        match link {
            Ok(link) => station.link = Some(link),
            Err(_) => self.let_go(),
        }
    }

    /// Removes all breakpoints, and leaves the ranks to run on.
    fn let_go(&mut self) {
        self.debugger.engine = None;
        self.debugger.is_spent = true;
        self.debugger.outlets.iter_mut().for_each(Outlets::give_back);
        let Some(station) = self.debugger.station.take() else { return };
        station.link.into_iter().for_each(Link::close);
        // The user has given up before the job had started.
        if let (Form::Outer { waiter }, Some(Purpose::Launch), false) =
            (self.form, self.purpose(), station.has_been_asked)
            && let Some(parent) =
                rustix::process::getppid().filter(|it| it.as_raw_nonzero().get() == waiter.0)
        {
            let _ = rustix::process::kill_process_group(parent, rustix::process::Signal::TERM);
        }
    }

    fn answer_prompt(&mut self, question: Question) -> Answer {
        let mut answer = Answer::default();
        let State { station: Some(station), engine: Some(engine), outlets, .. } = &mut self.debugger else {
            return answer;
        };
        station.heard_at = Some(Instant::now());
        match question {
            Question::Ask(request) => {
                station.has_been_asked = true;
                station.has_killed |= request.action == Action::Kill;
                answer.answers = engine.ask(&request);
                if let Action::Resume(motion) = &request.action
                    && !matches!(motion, Motion::Call(_))
                {
                    station.faults.retain(|&rank, _| answer.answers.of(rank).is_none_or(Result::is_err));
                    self.forget_standstill();
                }
            }
            Question::Look(failure) => answer = self.look(failure.map(|it| *it)),
            Question::Locate(traces) => answer.places = self.name_places(traces),
            Question::GoOn => station.unseen_lines = 0,
            Question::PassOutputOn => outlets.iter_mut().for_each(|it| it.passes_on = true),
            Question::Leave => {
                station.tell_last_lines(outlets);
                self.debugger.engine = None;
            }
            Question::Begin | Question::Heartbeat => {}
        }
        answer
    }

    /// A prompt that is killed leaves it behind. Agents that talk to it through files then see that it is gone.
    fn clear_away_card(&self) {
        let is_near =
            self.debugger.station.as_ref().is_some_and(|it| matches!(it.link, Some(Link::Near(..))));
        if let Some(settings) = self.settings().filter(|_| is_near) {
            let _ = rankscope_tree::Card::read(&settings.folder)
                .map(|_| std::fs::remove_dir_all(&settings.folder));
        }
    }

    fn hear_prompt(&mut self) {
        while let Some(heard) = self.debugger.station.as_ref().and_then(|it| it.link.as_ref()?.next()) {
            let Heard::Question((round, question)) = heard else {
                self.clear_away_card();
                // A prompt that has served another job leaves this one to the next.
                let is_unserved =
                    |it: &&mut Station| it.heard_at.is_none() && matches!(it.link, Some(Link::Far(_)));
                let Some(station) = self.debugger.station.as_mut().filter(is_unserved) else {
                    return self.let_go();
                };
                station.link = None;
                return self.call_prompt();
            };
            let answer = self.answer_prompt(question);
            let link = self.debugger.station.as_ref().and_then(|it| it.link.as_ref());
            link.zip(round)
                .into_iter()
                .zip([answer])
                .for_each(|((link, round), answer)| link.answer(round, answer));
            if !self.has_engine() {
                return self.let_go();
            }
        }
    }

    fn mind_deadlines(&mut self) {
        let (Some(settings), Some(station)) = (self.settings(), &self.debugger.station) else { return };
        let is_far = matches!(station.link, Some(Link::Far(_)));
        if station.heard_at.is_some_and(|at| is_far && at.elapsed() > LONGEST_SILENCE) {
            self.let_go();
        } else if station.heard_at.is_none()
            && station.called_at.is_some_and(|at| at.elapsed() > settings.patience)
        {
            if self.is_leader() {
                let time = Millis(settings.patience.as_millis() as u64);
                self.reporter.say(&format!("no prompt has come in {time}, so the job goes on"));
            }
            self.let_go();
        }
    }

    fn follow_ranks(&mut self) {
        let changes = self.debugger.engine.as_mut().map(Engine::poll).unwrap_or_default();
        let changes: Vec<_> =
            changes.into_iter().filter(|(rank, change)| self.is_worth_telling(*rank, change)).collect();
        let State { station: Some(station), outlets, .. } = &mut self.debugger else { return };
        if let Some(outlets) = outlets {
            // What a rank has written comes before what has become of it.
            let is_halt =
                |change: &Change| matches!(change, Change::Became(state) if *state != RankState::Running);
            let halted: RankSet =
                changes.iter().filter(|(_, change)| is_halt(change)).map(|(rank, _)| *rank).collect();
            let mut lines = Lines::new();
            if !halted.is_empty() {
                outlets.empty(
                    |(launch, rank)| Some(launch) == station.launch && halted.contains(rank),
                    &mut lines,
                );
            }
            station.has_more_output = !station.is_full() && outlets.read_some(&mut lines);
            station.add_lines(lines);
        }
        let death = |(rank, change): &(Rank, Change)| Some((*station.ranks.get(rank)?, wait_status(change)?));
        let deaths: Vec<_> = changes.iter().filter_map(death).collect();
        changes.into_iter().for_each(|(rank, change)| station.add_change(rank, change));
        station.send_news();
        deaths.into_iter().for_each(|(id, status)| self.on_death(id, Some(status)));
    }

    /// Called in each round of the agent's loop.
    pub(super) fn serve_debugger(&mut self) {
        self.take_snapshot_if_due();
        let has_gone_out = self.form != Form::Inside && self.peers.has_gone_out();
        let Some(station) = &mut self.debugger.station else { return self.follow_tracepoints() };
        if has_gone_out && !std::mem::replace(&mut station.has_told_of_nodes, true) {
            station.news.push(News::GoesOut);
            self.invite_prompt();
        }
        self.hear_prompt();
        self.mind_deadlines();
        self.follow_ranks();
    }

    /// When `serve_debugger` has to be called again, whatever happens.
    pub(super) fn debugger_alarm(&self) -> Option<Instant> {
        let has_output = self.debugger.station.as_ref().is_some_and(|it| it.has_more_output);
        let patience =
            if has_output { Some(Duration::ZERO) } else { self.debugger.engine.as_ref()?.patience() };
        Some(Instant::now() + patience?)
    }

    fn living_ranks(&mut self) -> RankSet {
        let State { station: Some(station), engine: Some(engine), .. } = &mut self.debugger else {
            return RankSet::default();
        };
        let all = Request {
            ranks: station.ranks.keys().copied().collect(),
            place: Place::default(),
            action: Action::State,
        };
        let is_alive = |it: &_| matches!(it, Ok(Reply::State(RankState::Running | RankState::Stopped(_))));
        engine.ask(&all).filter_map(|it| is_alive(it).then_some(())).ranks()
    }

    /// The job is over, and its verdict has been given.
    pub(super) fn finish_debugger(&mut self) {
        let (status, started) = (self.status(), Instant::now());
        while !self.living_ranks().is_empty() && started.elapsed() < LAST_DEATHS {
            std::thread::sleep(Duration::from_millis(2));
            // A launcher's helper tells us of each kill, and waits.
            self.read_news();
            self.inbox.clear();
            self.follow_ranks();
        }
        let survivors = self.living_ranks();
        if let State { station: Some(station), outlets, .. } = &mut self.debugger {
            station.tell_last_lines(outlets);
            station.news.push(News::Changed(survivors, Change::Became(RankState::Detached)));
            station.news.extend(status.map(News::Over));
            station.send_news();
            self.let_go();
        }
        self.debugger.outlets.iter_mut().for_each(Outlets::await_relays);
    }
}
