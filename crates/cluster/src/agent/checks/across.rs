//! `--check mpi` across nodes. Each node still checks its own ranks, and also sends a copy of their events
//! to the root, which compares all of them.

use std::collections::{BTreeSet, HashMap};
use std::mem::discriminant;

use rankscope_check::{Checker, Site};
use rankscope_model::misuse::{Misuse, Observed, Place};
use rankscope_model::{Observation, Rank, RankSet};
use serde::{Deserialize, Serialize};

pub const ONE_NODE_ONLY: &str = "--check mpi compared only the ranks of one node with each other";
/// One agent cannot keep up with more.
pub const MOST_RANKS: u32 = 1024;
/// What may wait to be fetched by the root, in the whole job and on one node.
const MOST_WORDS: usize = 8 << 20;
const MOST_WORDS_OF_NODE: usize = 2 << 20;

/// The next events of one rank.
#[derive(Clone, Serialize, Deserialize)]
pub struct Batch {
    pub rank: Rank,
    pub size: u32,
    pub library: u32,
    /// How many words its stream has had before these.
    pub start: u64,
    pub words: Vec<u64>,
    /// Of the sites that are new.
    pub places: Vec<(u16, Place)>,
}

/// A node's batches, until the root asks.
#[derive(Default)]
pub struct Backlog {
    batches: Vec<Batch>,
    words: usize,
    /// The ranks of which a batch did not fit, so that later ones are of no use.
    dropped: RankSet,
}

impl Backlog {
    /// Returns false if no more of that rank's are wanted.
    pub fn add(&mut self, batch: Batch, ranks_here: u64) -> bool {
        let share = MOST_WORDS * ranks_here as usize / batch.size.max(1) as usize;
        let fits = self.words + batch.words.len() <= share.min(MOST_WORDS_OF_NODE);
        if fits {
            self.words += batch.words.len();
            self.batches.push(batch);
        } else {
            self.dropped.add(&batch.rank.into());
        }
        fits
    }

    pub fn take(&mut self) -> Option<Events> {
        let Self { batches, dropped, .. } = std::mem::take(self);
        (!batches.is_empty() || !dropped.is_empty()).then_some(Events { batches, dropped })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Events {
    batches: Vec<Batch>,
    dropped: RankSet,
}

struct Copy {
    /// `None` once a batch was missing or damaged.
    consumed: Option<u64>,
    places: HashMap<u16, Place>,
}

struct World {
    size: u32,
    checker: Checker,
    streams: HashMap<Rank, Copy>,
}

/// The root's check of all ranks of a launch.
#[derive(Default)]
pub struct Comparison {
    /// A rank's wrapper may run several programs, one after another.
    worlds: Vec<World>,
    cut: RankSet,
    found: Observed,
    notes: BTreeSet<String>,
}

fn involved(misuse: &Misuse) -> RankSet {
    misuse.calls.iter().map(|call| &call.ranks).chain([&misuse.ranks]).collect()
}

impl Comparison {
    fn stream_of(&mut self, batch: &Batch) -> Option<(&mut Checker, &mut Copy)> {
        let &Batch { rank, size, .. } = batch;
        if batch.start == 0 && rank.0 < size && size <= MOST_RANKS {
            let index = self.worlds.iter().position(|it| it.size == size && !it.streams.contains_key(&rank));
            let index = index.unwrap_or_else(|| {
                let checker = Checker::new(batch.library, size, RankSet::below(size));
                self.worlds.push(World { size, checker, streams: HashMap::new() });
                self.worlds.len() - 1
            });
            self.worlds[index].streams.insert(rank, Copy { consumed: Some(0), places: HashMap::new() });
        }
        let mut worlds = self.worlds.iter_mut().rev().filter(|it| it.size == size);
        worlds.find_map(|it| Some((&mut it.checker, it.streams.get_mut(&rank)?)))
    }

    pub fn take_in(&mut self, events: Events) {
        self.cut.add(&events.dropped);
        for batch in events.batches {
            let Some((checker, copy)) = self.stream_of(&batch) else { continue };
            // What only the process can tell has been seen to on its node.
            let is_good =
                copy.consumed == Some(batch.start) && checker.feed(batch.rank, &batch.words, &mut Vec::new());
            copy.consumed = is_good.then_some(batch.start.saturating_add(batch.words.len() as u64));
            copy.places.extend(batch.places);
            if !is_good {
                self.cut.add(&batch.rank.into());
            }
        }
        self.worlds.iter_mut().for_each(|world| world.checker.catch_up());
    }

    pub fn found_count(&self) -> usize {
        self.worlds.iter().map(|it| it.checker.found_count()).sum()
    }

    pub fn is_troubled(&self) -> bool {
        self.found.is_troubled()
    }

    pub fn update(&mut self, is_stopping: bool) {
        (self.found, self.notes) = Default::default();
        for World { checker, streams, .. } in &self.worlds {
            let place = |site: Site| {
                streams
                    .get(&site.rank)
                    .and_then(|it| it.places.get(&site.number))
                    .cloned()
                    .unwrap_or_default()
            };
            self.found.merge(super::locate(checker.verdict(is_stopping), place, &mut self.notes));
        }
        if !self.cut.is_empty() {
            let who = self.cut.phrase();
            self.notes.insert(format!("--check mpi compared the later calls of {who} only within a node: they came too fast for more"));
        }
    }

    /// Puts its findings in the place of what single nodes have seen of them.
    pub fn complete(&self, seen: &mut Observation) {
        let is_known = |part: &Misuse| {
            let is_it = |it: &Misuse| {
                discriminant(&it.flaw) == discriminant(&part.flaw) && involved(it).intersects(&involved(part))
            };
            self.found.misuses.iter().any(|it| {
                is_it(it)
                    && it
                        .calls
                        .iter()
                        .any(|it| part.calls.iter().any(|call| call.place.key() == it.place.key()))
            })
        };
        seen.misuse.misuses.retain(|it| !is_known(it));
        seen.misuse.merge(self.found.clone());
        seen.notes.extend(self.notes.iter().cloned());
        if !self.worlds.is_empty() && self.worlds.iter().all(|it| it.streams.len() == it.size as usize) {
            seen.notes.remove(ONE_NODE_ONLY);
        }
    }
}
