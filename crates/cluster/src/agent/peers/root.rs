//! The agent that has all nodes surveyed, and reports.

use std::collections::BTreeMap;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use rankscope_model::waits::Call;
use rankscope_model::{Rank, RankSet};
use rankscope_mpi::Locate;
use rankscope_mpi::raw::functions::{Action, FUNCTIONS, Flow};
use rankscope_tree::{Gathered, Node, Protocol, Root, RootEvent};
use rankscope_waits::{Analysis, Job, Reading, Rigour, Shown};

use super::afar::Peer;
use super::answers::ONE_TROUBLE;
use super::protocol::{Agents, Answer, Notice, Part, Question, Request, Trouble};
use super::{BREATH, GATHERING, MEETING, SHORT_MEETING};
use crate::Occasion;
use crate::agent::launch::Launch;
use crate::agent::{Agent, Form};

/// Whether some agent has each of the launch's ranks.
pub fn has_all(launch: &Launch) -> bool {
    launch.afar.ranks().len() + launch.seen.watched.len() >= launch.afar.size.max(launch.seen.size).into()
}

/// Whether a rank is blocked in a call that one which has ended has not come to. A launcher may allow an
/// exit without `MPI_Finalize`, but that cannot end well. A send may yet be buffered.
fn waits_for_ended_rank(launch: &Launch) -> bool {
    let seen = launch.observation();
    let ended: RankSet = seen.ends.iter().map(|end| &end.ranks).collect();
    let is_binding = |call: &Call| {
        let action = FUNCTIONS.iter().find(|it| it.name == call.function).map(|it| it.action);
        matches!(action, Some(Action::Receive | Action::Probe | Action::Collective(Flow::Everyone)))
    };
    seen.waits.waiters.iter().any(|it| {
        !(it.for_any || it.polling || it.worker || it.ranks.intersects(&ended))
            && it.waits_for.intersects(&ended)
            && is_binding(it.requests.first().unwrap_or(&it.call))
    })
}

impl Agent<'_> {
    pub(super) fn become_root(&mut self, name: &str) {
        if self.peers.root.is_none() {
            self.peers.root = Root::open(&self.folder_of(name, self.peers.term), self.bell()).ok();
            self.offer_lead(name);
            let _ = self.peers.venue.invite();
            self.peers.venue.remove_forgotten();
        }
    }

    /// The root's events for `--check mpi` take the same way as its members'.
    pub(in crate::agent) fn compare_own_events(&mut self) {
        for Launch { afar, .. } in
            self.launches.values_mut().filter(|it| self.peers.root.is_some() && it.afar.uplink.is_none())
        {
            afar.backlog.take().into_iter().for_each(|events| afar.comparison.take_in(events));
        }
    }

    pub(super) fn size_of(&mut self, index: usize) -> u32 {
        let launch = self.launch_mut(index);
        launch.afar.size.max(launch.seen.size)
    }

    fn on_joined(&mut self, node: Node, name: String, host: String) {
        let next = self.launches.keys().last().map_or(1, |last| last + 1);
        let afar = self.afar(self.launch_named(&name).unwrap_or(next));
        afar.since.get_or_insert_with(Instant::now);
        afar.name = Some(name.clone());
        afar.roster.insert(
            node,
            Peer {
                host,
                ranks: RankSet::default(),
                is_connected: true,
                last_part: None,
                departed: Vec::new(),
            },
        );
        afar.watch.note_answer();
        self.peers.launch_names.insert(node, name);
        // With no rank on this node, nothing else tells that the wrappers around a launcher are no ranks.
        let launchers = self.processes.iter().filter(|(_, it)| it.launch == 0 && it.is_launcher);
        let above: Vec<_> =
            launchers.flat_map(|(id, _)| self.processes.ancestors(id).map(|it| it.0)).collect();
        for id in above {
            self.processes.get_mut(id).into_iter().for_each(|it| it.is_launcher = true);
        }
    }

    pub(super) fn localized(&mut self, index: usize, mut part: Part) -> Part {
        std::mem::take(&mut part.unread).read(&self.observer.context, &mut part.seen.stacks);
        let launch = self.launch_mut(index);
        launch.had_casualty |= part.had_casualty;
        launch.stop_took_effect |= part.stop_took_effect;
        part.shifted(-self.peers.epoch)
    }

    /// Takes in what members have said, and leaves their troubles with their launches.
    fn read_members(&mut self, mut patience: Duration) {
        while let Some(Ok(event)) = self.peers.root.as_ref().map(|root| root.events.recv_timeout(patience)) {
            patience = Duration::ZERO;
            let (node, notice) = match event {
                RootEvent::Joined { node, group, host } => {
                    self.on_joined(node, group, host);
                    continue;
                }
                RootEvent::Notice(node, notice) => (node, Some(notice)),
                RootEvent::Left(node) => (node, None),
            };
            let Some(index) = self.peers.launch_names.get(&node).and_then(|it| self.launch_named(it)) else {
                continue;
            };
            let afar = self.afar(index);
            let Some(peer) = afar.roster.get_mut(&node) else { continue };
            match notice {
                Some(Notice::Ranks { watched, size }) => {
                    (peer.ranks, afar.size) = (watched, size.max(afar.size))
                }
                Some(Notice::Trouble(new)) => {
                    let trouble = afar.watch.trouble.get_or_insert_default();
                    trouble.is_known |= new.is_known;
                    trouble.failure = trouble.failure.take().or(new.failure);
                    if trouble.occasion != Some(Occasion::Failure) {
                        trouble.occasion = new.occasion.or(trouble.occasion);
                    }
                }
                Some(Notice::Events(events)) => afar.comparison.take_in(events),
                Some(Notice::Finding) => afar.watch.wanted = Some(Occasion::Failure),
                Some(Notice::Finished(part, departed, digest)) => {
                    afar.departed.merge(digest);
                    (peer.is_connected, peer.departed) = (false, departed);
                    let part = self.localized(index, *part);
                    self.afar(index).take_leave(node, part);
                }
                None => {
                    peer.is_connected = false;
                    self.peers.launch_names.remove(&node);
                }
            }
        }
    }

    pub(super) fn hear_members(&mut self) {
        self.read_members(Duration::ZERO);
        for index in self.shared_launches() {
            if let Some(trouble) = self.afar(index).watch.trouble.take() {
                self.settle(index, trouble);
            }
        }
    }

    /// All nodes' answers, our own included.
    pub(super) fn ask_all(&mut self, index: usize, question: Question) -> Gathered<Answer> {
        let mut gathered = self.ask_once(index, question.clone());
        if !self.read_answer(index, &mut gathered.answer) {
            gathered = self.ask_once(index, question);
            self.read_answer(index, &mut gathered.answer);
        }
        gathered
    }

    fn tell_members(&self, name: &str, question: Question) {
        if let Some(root) = &self.peers.root {
            root.tell(name, Request { readers: RankSet::default(), question });
        }
    }

    fn ask_once(&mut self, index: usize, question: Question) -> Gathered<Answer> {
        let request = Request { readers: self.readers(index), question: question.clone() };
        let name = self.afar(index).name.clone().unwrap_or_default();
        let pending = self.peers.root.as_ref().map(|root| root.ask(&name, request, GATHERING));
        let own = self.answer(index, &question);
        let mut gathered = loop {
            match pending.as_ref().map(|it| it.recv_timeout(BREATH)) {
                Some(Ok(gathered)) => break gathered,
                Some(Err(RecvTimeoutError::Timeout)) => self.read_news(),
                _ => break Gathered::default(),
            }
        };
        Agents::merge(&mut gathered.answer, own);
        self.read_members(Duration::ZERO);
        gathered
    }

    pub(super) fn with_places<T>(&mut self, index: usize, work: impl Fn(Locate) -> T) -> T {
        rankscope_waits::with_places(work, |wanted| {
            self.ask_all(index, Question::Locate(wanted)).answer.places
        })
    }

    pub(super) fn job_from(&mut self, index: usize, views: &[Shown]) -> Job {
        let size = self.size_of(index);
        let departed = self.afar(index).roster.values().flat_map(|peer| &peer.departed);
        Job { size, ranks: departed.chain(views).map(|it| (it.rank, it.view())).collect() }
    }

    /// `job` has only the focus of `reading`, if there is one.
    fn add_all_waits(
        &mut self,
        index: usize,
        job: &Job,
        threads: &BTreeMap<Rank, i32>,
        reading: Option<&Reading>,
    ) {
        let (analysis, seen) = (Analysis::of(job, Rigour::Suspicion), self.launch_mut(index).observation());
        self.afar(index).waits = Some(self.with_places(index, |locate| {
            let mishap = |rank| Some((rank, analysis.mishap(rank, threads.get(&rank).copied(), locate)?));
            let mishaps = seen.ends.iter().filter_map(|end| end.ranks.iter().find_map(mishap)).collect();
            (reading.map_or_else(|| analysis.waits(locate), |it| it.waits(&analysis, locate)), mishaps)
        }));
    }

    /// Has all nodes surveyed, reports, and only then lets their failing ranks go.
    pub(super) fn settle(&mut self, index: usize, trouble: Trouble) {
        let afar = self.afar(index);
        let Some((name, since)) = afar.name.clone().zip(afar.since) else { return };
        let is_first = afar.watch.settled_at.is_none_or(|at| at.elapsed() > ONE_TROUBLE);
        while !has_all(self.launch_mut(index)) && since.elapsed() < MEETING {
            self.read_members(BREATH);
            self.read_news();
        }
        let wants_waits = is_first && !self.is_pronounced(index);
        let with_records = wants_waits && !self.needs_outline(index);
        let occasion = trouble.occasion;
        let Gathered { answer, nodes, .. } = self.ask_all(index, Question::Survey { trouble, with_records });
        let part = self.localized(index, answer.part);
        self.afar(index).take_in(part, nodes, true);
        if answer.views.iter().any(|it| it.tape.is_some()) {
            let job = self.job_from(index, &answer.views);
            self.add_all_waits(index, &job, &answer.failed_threads, None);
        } else if wants_waits && !with_records {
            let failed = self
                .launch_mut(index)
                .observation()
                .ends
                .iter()
                .filter_map(|end| end.ranks.first())
                .collect();
            if let Some(focus) = self.focus_on_failure(index, &failed) {
                self.note_partial_queues(index, &focus.reading);
                self.add_all_waits(index, &focus.job, &focus.failed_threads, Some(&focus.reading));
            }
        }
        self.afar(index).watch.settled_at = Some(Instant::now());
        // A launcher that is ending the job no longer passes on what its nodes write.
        let is_urgent = self.form == Form::Inside && waits_for_ended_rank(self.launch_mut(index));
        let occasion = occasion.or(is_urgent.then_some(Occasion::Failure));
        occasion.into_iter().for_each(|occasion| _ = self.write_report(occasion));
        self.tell_members(&name, Question::Release);
        if self.is_pronounced(index) {
            self.tell_members(&name, Question::Terminate);
            self.answer(index, &Question::Terminate);
        }
    }

    fn is_pronounced(&mut self, index: usize) -> bool {
        self.launch_mut(index).seen.standstill.is_some() || self.afar(index).has_standstill()
    }

    /// Returns whether the report has been written.
    pub(super) fn publish_as_root(&mut self, occasion: Occasion) -> bool {
        let mut is_written = false;
        self.read_members(Duration::ZERO);
        for index in self.shared_launches() {
            let launch = self.launch_mut(index);
            let is_open = launch.afar.has_members() || launch.afar.watch.settled_at.is_none();
            match occasion {
                Occasion::Routine => _ = launch.afar.watch.wanted.get_or_insert(occasion),
                Occasion::Failure | Occasion::StopRequested if launch.is_over() && is_open => {
                    let trouble = self.trouble_here(index, Some(occasion));
                    self.settle(index, trouble);
                    is_written = true;
                }
                _ => {}
            }
        }
        is_written
    }

    /// The launcher has ended, and the members' last words are on their way.
    pub(in crate::agent) fn await_members(&mut self) {
        let started = Instant::now();
        // Those of `--check mpi` are long, and the check is incomplete without them.
        let patience = if self.options.check_mpi { MEETING } else { SHORT_MEETING };
        self.hear_peers();
        while self.launches.values().any(|it| it.afar.has_members()) && started.elapsed() < patience {
            self.read_members(BREATH);
            self.hear_peers();
        }
    }

    /// Before anyone can learn that we are done, and kill us.
    pub(in crate::agent) fn stop_being_root(&mut self) {
        self.peers.root = None;
    }
}
