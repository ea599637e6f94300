//! Runs `--check mpi` on what the ranks' probes tell.

pub mod across;
mod stream;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use across::{Backlog, Batch};
use rankscope_check::{Checker, Errand, Site, Verdict};
use rankscope_model::end::{End, MpiPhase};
use rankscope_model::misuse::{Call, Misuse, Observed, Place};
use rankscope_model::{Rank, RankSet};
use rankscope_observe::Observer;
use rankscope_record::layout::{event, phase};
use stream::Stream;

use super::Agent;
use super::launch::Launch;
use super::processes::Id;
use crate::socket::{Caller, Message};

/// The report of a running job learns of new findings this often.
const TICKS_PER_VERDICT: u64 = 16;

/// The ranks of one `MPI_COMM_WORLD`.
struct World {
    launch: usize,
    size: u32,
    library: u32,
    watched: u64,
    checker: Checker,
    streams: BTreeMap<Rank, Stream>,
}

#[derive(Default)]
pub struct State {
    worlds: Vec<World>,
    /// The living processes that have a stream.
    known: HashSet<Id>,
    /// By launch, what was found in the worlds that have ended.
    past: BTreeMap<usize, Observed>,
    words: Vec<u64>,
    ticks: u64,
    /// How much had been found when the report last learnt of it.
    found_count: usize,
}

fn locate(
    verdict: Verdict,
    mut place_of: impl FnMut(Site) -> Place,
    notes: &mut BTreeSet<String>,
) -> Observed {
    let mut observed = Observed::default();
    for Misuse { flaw, ranks, times, order, calls } in verdict.misuses {
        let locate = |Call { ranks, function, place, role, deed }| Call {
            ranks,
            function,
            place: place_of(place),
            role,
            deed,
        };
        observed.add(Misuse { flaw, ranks, times, order, calls: calls.into_iter().map(locate).collect() });
    }
    notes.extend(verdict.notes);
    for (own, other, at, other_at) in verdict.tolerated {
        let [at, other_at] = [at, other_at].map(|site| place_of(site).key());
        notes.insert(format!(
            "{own} at {at} meets {other} at {other_at}: the standard forbids that, but it works on one kind of machine"
        ));
    }
    observed
}

impl World {
    /// `backlog` gets a copy, in a launch on several nodes.
    fn drain(&mut self, observer: &Observer, words: &mut Vec<u64>, mut backlog: Option<&mut Backlog>) {
        let mut errands = Vec::new();
        for (&rank, stream) in &mut self.streams {
            stream.drain(words);
            stream.is_cut |= !self.checker.feed(rank, words, &mut errands);
            for errand in errands.drain(..) {
                match errand {
                    Errand::ReadScript(site, held) => _ = stream.read_script(observer, site.number, &held),
                    Errand::Measure(origin, extent) => {
                        if let Some((variable, available)) = stream.measure(observer, &extent) {
                            self.checker.overrun(origin, &extent, variable, available);
                        } else if stream.is_temporary(observer, origin.site.number, &extent) {
                            self.checker.temporary(origin, &extent);
                        }
                    }
                }
            }
            if let Some((backlog, start)) = backlog.as_mut().zip(stream.copied).filter(|_| !words.is_empty())
            {
                let (size, library, places) = (self.size, self.library, stream.new_places(observer));
                let is_taken = backlog
                    .add(Batch { rank, size, library, start, words: words.clone(), places }, self.watched);
                stream.copied = is_taken.then_some(start + words.len() as u64);
            } else if !words.is_empty() {
                stream.copied = None;
            }
        }
        self.checker.catch_up();
    }

    fn place(&mut self, observer: &Observer, site: Site) -> Place {
        self.streams.get_mut(&site.rank).map(|it| it.place(observer, site.number)).unwrap_or_default()
    }

    fn observe(&mut self, observer: &Observer, launch: &mut Launch, is_stopping: bool) -> Observed {
        let verdict = self.checker.verdict(is_stopping);
        let mut observed = locate(verdict, |site| self.place(observer, site), &mut launch.seen.notes);
        let is_late = |end: &&End| end.mpi == MpiPhase::Finalized;
        for rank in launch.ends.iter().filter(is_late).filter_map(|end| end.ranks.first()) {
            let place = self.checker.finalized_at(rank).map(|site| self.place(observer, site));
            observed.finalizations.extend(place.map(|place| (rank, place)));
        }
        let notes = &mut launch.seen.notes;
        let those = |ranks: RankSet| Some(ranks).filter(|it| is_stopping && !it.is_empty());
        if let Some(ranks) = those(self.streams.iter().filter(|it| it.1.is_cut).map(|it| *it.0).collect()) {
            notes.insert(format!(
                "--check mpi ended early on {}, whose later calls are unchecked: the agent did not keep up, or a limit was reached",
                ranks.phrase()
            ));
        }
        if self.watched < self.size.into() {
            notes.insert(across::ONE_NODE_ONLY.to_owned());
        }
        observed
    }
}

impl Agent<'_> {
    /// Once it has initialised MPI.
    fn open_stream(&mut self, id: Id) -> Option<()> {
        let process = self.processes.get(id).filter(|_| !self.checks.known.contains(&id))?;
        let (mpi, launch) = (process.record.as_ref()?.head().mpi, self.launches.get_mut(&process.launch)?);
        if mpi.abi == 0 && mpi.phase >= phase::RUNNING {
            launch
                .seen
                .notes
                .insert("--check mpi does not know this MPI library, and checked nothing".to_owned());
            self.checks.known.insert(id);
        }
        let (rank, stream) = (Rank(mpi.rank), (mpi.rank < mpi.size).then(|| Stream::new(id, process))??);
        let has_room = |it: &World| {
            (it.launch, it.size) == (process.launch, mpi.size) && !it.streams.contains_key(&rank)
        };
        let worlds = &mut self.checks.worlds;
        let index = worlds.iter().position(has_room).unwrap_or_else(|| {
            let all = RankSet::below(mpi.size);
            let watched = if mpi.size == 1 { all } else { all.among(&launch.seen.watched) };
            let (count, checker) = (watched.len(), Checker::new(mpi.abi, mpi.size, watched));
            let streams = BTreeMap::new();
            worlds.push(World {
                launch: process.launch,
                size: mpi.size,
                library: mpi.abi,
                watched: count,
                checker,
                streams,
            });
            worlds.len() - 1
        });
        worlds[index].streams.insert(rank, stream);
        self.checks.known.insert(id);
        Some(())
    }

    fn drain_checks(&mut self) {
        let users: Vec<Id> = self.processes.iter().filter(|(_, it)| it.uses_mpi).map(|(id, _)| id).collect();
        users.into_iter().for_each(|id| _ = self.open_stream(id));
        let State { worlds, words, .. } = &mut self.checks;
        for world in worlds {
            let is_spread = world.watched < world.size.into() && world.size <= across::MOST_RANKS;
            let afar = self
                .launches
                .get_mut(&world.launch)
                .map(|it| &mut it.afar)
                .filter(|it| is_spread && it.name.is_some());
            world.drain(&self.observer, words, afar.map(|it| &mut it.backlog));
        }
        self.compare_own_events();
    }

    fn update_misuses(&mut self, is_stopping: bool) {
        for (index, launch) in &mut self.launches {
            let mut all =
                Observed { is_checked: true, ..self.checks.past.get(index).cloned().unwrap_or_default() };
            for world in self.checks.worlds.iter_mut().filter(|it| it.launch == *index) {
                let is_stopping = is_stopping || launch.is_troubled();
                all.merge(world.observe(&self.observer, launch, is_stopping));
            }
            launch.seen.misuse = all;
            launch
                .afar
                .comparison
                .update(launch.is_troubled() || (is_stopping && !launch.afar.has_members()));
        }
    }

    pub(super) fn tick_checks(&mut self) {
        if self.options.check_mpi {
            self.drain_checks();
            self.checks.ticks += 1;
            let across = self.launches.values().map(|it| it.afar.comparison.found_count());
            let count = self.checks.worlds.iter().map(|it| it.checker.found_count()).chain(across).sum();
            if self.checks.ticks.is_multiple_of(TICKS_PER_VERDICT)
                && std::mem::replace(&mut self.checks.found_count, count) != count
            {
                self.update_misuses(false);
            }
        }
    }

    /// A ring is filling, or a script needs us. The caller may be waiting, and goes on when we return.
    pub(super) fn on_check_message(&mut self, id: Id, _caller: Caller, message: Message) {
        self.open_stream(id);
        let mut streams = self.checks.worlds.iter().flat_map(|world| world.streams.values());
        match streams.find(|it| it.process == Some(id)) {
            Some(stream) if message.header.number != 0 => _ = stream.tell_script_layout(&self.observer),
            _ => self.drain_checks(),
        }
    }

    /// The process is dead, and about to leave the table.
    pub(super) fn close_checks_of(&mut self, id: Id) {
        if !self.options.check_mpi || self.processes.get(id).is_none_or(|it| !it.uses_mpi) {
            return;
        }
        self.drain_checks();
        self.checks.known.remove(&id);
        for world in &mut self.checks.worlds {
            if let Some((&rank, stream)) = world.streams.iter_mut().find(|it| it.1.process == Some(id)) {
                let head = stream.record.head();
                stream.process = None;
                if (head.end.kind, head.end.number, head.mpi.phase) == (event::EXIT, 0, phase::RUNNING)
                    && !stream.is_cut
                {
                    world.checker.exited(rank);
                }
            }
        }
        // A script may run thousands of jobs, so only what was found in each is kept.
        let has_ended = |it: &mut World| {
            it.streams.len() as u64 >= it.watched
                && it.streams.values().all(|stream| stream.process.is_none())
        };
        for mut world in self.checks.worlds.extract_if(.., has_ended) {
            let Some(launch) = self.launches.get_mut(&world.launch) else { continue };
            let observed = world.observe(&self.observer, launch, true);
            if observed != Observed::default() {
                launch.seen.misuse.merge(observed.clone());
                self.checks.past.entry(world.launch).or_default().merge(observed);
            }
        }
    }

    /// A verdict is about to be given.
    pub(super) fn settle_checks(&mut self) {
        if self.options.check_mpi {
            self.drain_checks();
            self.update_misuses(self.job_ended.is_some() || !self.has_ranks_alive());
        }
    }
}
