//! What an agent knows of the part of a launch that runs on other nodes.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use rankscope_inspect::ThreadState;
use rankscope_model::end::End;
use rankscope_model::waits::{Mishap, Waits};
use rankscope_model::{Observation, Rank, RankSet};
use rankscope_tree::{Node, Nodes};
use rankscope_waits::{Digest, Job, Shown};

use super::member::Uplink;
use super::protocol::{Part, merge_seen};
use super::readers::Unread;
use super::watch::Watch;
use crate::agent::checks::across::{Backlog, Comparison};
use crate::agent::launch::{self, is_clean, is_kill};

pub struct Peer {
    pub host: String,
    pub ranks: RankSet,
    pub is_connected: bool,
    /// What it said as it left.
    pub last_part: Option<Part>,
    pub departed: Vec<Shown>,
}

#[derive(Default)]
pub struct Afar {
    /// Since when it is known that this agent is not alone with the launch.
    pub since: Option<Instant>,
    /// What its agents call it, if the launcher lets them tell.
    pub name: Option<String>,
    pub surveyed_at: Option<Instant>,
    /// Of a rank on another node.
    pub failure: Option<End>,
    /// This node's ranks as they were last shown to the root.
    pub shown: Job,
    pub states: HashMap<i32, ThreadState>,
    /// Of a member.
    pub uplink: Option<Uplink>,
    /// The root has reported the launch's trouble, so that this member need not.
    pub is_told: bool,
    pub is_reader: bool,
    pub backlog: Backlog,
    /// Stacks that a frugal member has in place of those in its observation.
    pub unread: Unread,

    /// The rest is the root's.
    pub roster: BTreeMap<Node, Peer>,
    pub size: u32,
    pub watch: Watch,
    pub comparison: Comparison,
    /// Of the nodes that have finished.
    pub departed: Digest,
    /// The ranks whose binaries are not on this node.
    pub unreadable: RankSet,
    /// Worked out from all ranks' records.
    pub waits: Option<(Waits, BTreeMap<Rank, Mishap>)>,
    gathered: Part,
    gathered_from: Nodes,
    is_survey: bool,
    has_failure: bool,
    has_finding: bool,
}

fn is_over(part: &Part) -> bool {
    let seen = &part.seen;
    !(seen.ends.is_empty() && part.kills.is_empty() && seen.stop.is_none() && seen.standstill.is_none())
}

fn has_finding(Part { seen, .. }: &Part) -> bool {
    launch::has_finding(seen) || !seen.alone.is_empty()
}

impl Afar {
    pub fn has_members(&self) -> bool {
        self.roster.values().any(|peer| peer.is_connected)
    }

    pub fn is_linked(&self) -> bool {
        self.uplink.is_some() || self.has_members()
    }

    pub fn is_over(&self) -> bool {
        self.has_failure
    }

    pub fn has_finding(&self) -> bool {
        self.has_finding || self.comparison.is_troubled()
    }

    pub fn ranks(&self) -> RankSet {
        self.roster.values().map(|peer| &peer.ranks).collect()
    }

    /// For a launch that the debugger lets go on.
    pub fn forget_standstill(&mut self) {
        (self.gathered, self.gathered_from, self.is_survey, self.has_failure) = Default::default();
        (self.surveyed_at, self.watch.settled_at, self.waits) = (None, None, None);
    }

    pub fn has_standstill(&self) -> bool {
        self.gathered.seen.standstill.is_some()
    }

    /// A survey is kept, since the nodes that it came from may be gone the next moment.
    pub fn take_in(&mut self, mut part: Part, nodes: Nodes, is_survey: bool) {
        if !self.is_survey || (is_survey && self.gathered_from.is_subset(&nodes)) {
            (self.gathered, self.gathered_from, self.is_survey) = (part, nodes, is_survey);
        } else if is_survey {
            let seen = &mut part.seen;
            (seen.stacks, seen.missing, seen.misuse, seen.memory) = Default::default();
            (seen.heap, seen.heap_check.leaks, seen.heap_check.coverage) = Default::default();
            self.gathered.merge(part);
        }
        self.has_failure |= is_over(&self.gathered);
        self.has_finding |= has_finding(&self.gathered);
    }

    pub fn take_leave(&mut self, node: Node, part: Part) {
        if !self.is_survey {
            (self.gathered, self.gathered_from) = Default::default();
        }
        self.has_failure |= is_over(&part);
        self.has_finding |= has_finding(&part);
        self.roster.get_mut(&node).into_iter().for_each(|peer| peer.last_part = Some(part.clone()));
    }

    /// As `Launch::forgive`. Returns the ranks that have left without `MPI_Finalize`.
    pub fn forgive(&mut self, stop_took_effect: bool, had_casualty: bool) -> RankSet {
        let last_parts = self.roster.values_mut().filter_map(|peer| peer.last_part.as_mut());
        let mut parts: Vec<&mut Part> = last_parts.chain([&mut self.gathered]).collect();
        let mut left = RankSet::default();
        for seen in parts.iter_mut().map(|part| &mut part.seen) {
            seen.stop.take_if(|_| !stop_took_effect);
            if !had_casualty && seen.ends.iter().all(is_clean) {
                seen.ends.drain(..).for_each(|end| left.add(&end.ranks));
            }
        }
        self.has_failure = parts.iter().any(|part| is_over(part));
        if !self.has_failure && !had_casualty {
            for seen in parts.iter_mut().map(|part| &mut part.seen) {
                (seen.stacks, seen.missing) = Default::default();
            }
            (self.is_survey, self.waits) = (false, None);
        }
        left
    }

    /// Makes this node's observation that of the whole launch.
    pub fn complete(&self, seen: &mut Observation) {
        if self.since.is_none() {
            return;
        }
        if !seen.watched.is_empty() {
            seen.hosts.insert(crate::host_name(), seen.watched.clone());
        }
        // A signal for all of a node's ranks is taken to be for the job.
        if let Some(stop) = seen.stop.as_mut().filter(|it| it.by_launcher || it.ranks == seen.watched) {
            stop.ranks = RankSet::default();
        }
        if self.roster.is_empty() {
            return;
        }
        let mut others = self.gathered.clone();
        for (node, peer) in &self.roster {
            seen.hosts.entry(peer.host.clone()).or_default().add(&peer.ranks);
            match &peer.last_part {
                _ if self.gathered_from.contains(node) => {}
                Some(part) => others.merge(part.clone()),
                None if self.is_survey && !peer.ranks.is_empty() => {
                    let why = format!("no answer from the agent on {}", peer.host);
                    seen.missing.entry(why).or_default().add(&peer.ranks);
                }
                None => {}
            }
        }
        seen.watched.add(&self.ranks());
        seen.size = seen.size.max(self.size);
        others.seen.waits.clues = others.clues;
        let known_since = seen.known_since.into_iter().chain(others.seen.known_since).min();
        let is_cause = |end: &End| !is_kill(end) || known_since.is_none_or(|known| end.at <= known);
        seen.ends.retain(is_cause);
        if seen.standstill.is_none() {
            seen.waits = Waits::default();
        }
        merge_seen(seen, others.seen);
        self.comparison.complete(seen);
        others.kills.into_iter().filter(is_cause).for_each(|end| seen.add_end(end));
        if let Some((waits, mishaps)) = self.waits.clone() {
            if seen.waits == Waits::default() {
                seen.waits = waits;
            }
            seen.mishaps.extend(mishaps);
        }
    }
}
