//! What an MPI operation needs of other ranks before it can complete.

use std::collections::{BTreeMap, HashMap};

use rankscope_model::Rank;
use rankscope_mpi::raw::functions::{Action, Delivery, Quorum};
use rankscope_mpi::raw::{Call, Object, flag};
use rankscope_mpi::{RankRecord, function_of, peers_of};

use crate::Job;
use crate::collectives::{Meeting, Recorded};
use crate::graph::{ALWAYS, Graph, NEVER, Node};
use crate::members::Directory;
use crate::traffic::{Traffic, is_send};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strength {
    /// The standard does not let it complete before others act.
    Hard,
    /// Others have not done their part, but a library may let it complete without.
    Soft,
    /// Others have done their part. The data may still be on its way, and need their help.
    Met,
}

#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub strength: Strength,
    /// While this is stuck, nothing that is under way gets any further.
    pub node: Node,
    /// Whom it waits for.
    pub shown: Node,
    pub is_for_any: bool,
}

impl Need {
    /// Of an operation that we know nothing about, or that needs no other rank.
    pub const NONE: Self = Self::on(Strength::Met, ALWAYS);

    pub const fn on(strength: Strength, node: Node) -> Self {
        Self { strength, node, shown: node, is_for_any: false }
    }

    pub fn is_unmet(&self) -> bool {
        self.strength != Strength::Met
    }
}

/// The node that is stuck if the rank can make no further MPI call.
pub fn node_of(rank: Rank) -> Node {
    2 + rank.0 as usize
}

pub struct Builder<'a> {
    pub job: &'a Job,
    pub graph: Graph,
    pub directory: Directory,
    pub traffic: Traffic,
    /// By object and number.
    pub meetings: BTreeMap<(u64, u64), Meeting<Recorded<'a>>>,
    /// By object and group: any member, and whether the counts of all can be trusted.
    anyone: HashMap<(u64, u64), (Node, bool)>,
    pub finalizers: Option<Node>,
    /// Stands for every operation's need, where only a rank's own threads are looked at.
    assumed: Option<Need>,
}

impl<'a> Builder<'a> {
    pub fn new(job: &'a Job) -> Self {
        let directory = Directory::of(job);
        let (graph, traffic) = (Graph::new(job.size as usize), Traffic::of(job, &directory));
        Self { graph, directory, traffic, assumed: None, ..Self::abandoned(job) }
    }

    /// As if no other rank would ever act. Ranks have no nodes in its graph.
    pub fn abandoned(job: &'a Job) -> Self {
        Self {
            job,
            graph: Graph::new(0),
            directory: Directory::default(),
            traffic: Traffic(BTreeMap::new()),
            meetings: BTreeMap::new(),
            anyone: HashMap::new(),
            finalizers: None,
            assumed: Some(Need::on(Strength::Hard, NEVER)),
        }
    }

    /// A rank's own view of an object, if its counts can be trusted.
    pub fn trusted(&self, rank: Rank, id: u64) -> Option<(&'a RankRecord, &'a Object)> {
        let record = self.job.record(rank).filter(|record| record.is_reliable)?;
        Some((record, record.objects.get(&id).filter(|object| object.has_gaps == 0)?))
    }

    fn any_peer(&mut self, record: &RankRecord, object: &Object) -> (Node, bool) {
        let key = (object.id, peers_of(object).hash);
        if let Some(known) = self.anyone.get(&key) {
            return *known;
        }
        let members = self.directory.members(record, object, peers_of(object));
        let is_trusted =
            members.iter().all(|it| it.is_some_and(|rank| self.trusted(rank, object.id).is_some()));
        let node = self.graph.any(members.into_iter().map(|it| it.map_or(ALWAYS, node_of)));
        *self.anyone.entry(key).or_insert((node, is_trusted))
    }

    /// `is_open` is false for a poll, which has posted nothing.
    fn message(&mut self, record: &RankRecord, object: &Object, call: &Call, is_open: bool) -> Option<Need> {
        if call.peer == record.constants.proc_null {
            return Some(Need::on(Strength::Met, NEVER));
        }
        let is_for_any = !is_send(call) && call.peer == record.constants.any_source;
        let peer = self.directory.member(record, object, peers_of(object), call.peer);
        let (node, is_trusted) = match peer {
            _ if is_for_any => self.any_peer(record, object),
            peer => (node_of(peer?), self.trusted(peer?, object.id).is_some()),
        };
        let strength = match function_of(call).action {
            _ if call.flags & flag::CANCELLED != 0 => return None,
            Action::Send(Delivery::Buffered) => Strength::Met,
            _ if !is_trusted || self.trusted(record.rank, object.id).is_none() => {
                // It surely waits for that rank, but nothing can be proven.
                return Some(Need { strength: Strength::Soft, node: ALWAYS, shown: node, is_for_any });
            }
            _ if !is_send(call) && self.traffic.is_starved(record, call, is_open) => Strength::Hard,
            _ if !is_send(call) || !self.traffic.is_unwanted(record, peer?, call) => Strength::Met,
            Action::Send(Delivery::Synchronous) => Strength::Hard,
            _ => Strength::Soft,
        };
        Some(Need { is_for_any, ..Need::on(strength, node) })
    }

    pub fn need(&mut self, record: &'a RankRecord, call: &Call, is_open: bool) -> Need {
        if let Some(assumed) = self.assumed {
            return assumed;
        }
        let object = record.objects.get(&call.object);
        let need = match (function_of(call).action, object) {
            (Action::Finalize, _) => Some(self.finalize()),
            (_, None) => None,
            (Action::Send(_) | Action::Receive | Action::SendReceive | Action::Probe, Some(object)) => {
                self.message(record, object, call, is_open)
            }
            (Action::Collective(flow), Some(object)) => Some(self.collective(record, object, call, flow)),
            (Action::Epoch(step), Some(object)) => self.epoch(record, object, call, step),
            _ => None,
        };
        need.unwrap_or(Need::NONE)
    }

    fn finalize(&mut self) -> Need {
        let job = self.job;
        let node = *self.finalizers.get_or_insert_with(|| {
            let is_missing = |rank: &Rank| job.record(*rank).is_none_or(|it| !it.is_finalizing());
            self.graph.all((0..job.size).map(Rank).filter(is_missing).map(node_of))
        });
        Need::on(if self.graph.shown(node).is_empty() { Strength::Met } else { Strength::Soft }, node)
    }
}

/// What a loop of polls waits for. A send that nobody has asked for is mostly complete, and has just
/// not been tested.
pub fn retain_polled<T>(operations: &mut Vec<T>, need: impl Fn(&T) -> &Need) {
    let has_hard = operations.iter().any(|it| need(it).strength == Strength::Hard);
    operations.retain(|it| need(it).strength == Strength::Hard || (need(it).is_unmet() && !has_hard));
}

/// Whether the standard forbids a call with these operations to return.
pub fn is_sure<'a>(mut needs: impl Iterator<Item = &'a Need>, quorum: Quorum) -> bool {
    let is_hard = |it: &Need| it.strength == Strength::Hard;
    if quorum == Quorum::All { needs.any(is_hard) } else { needs.all(is_hard) }
}

/// Whom a person would say that a call with these operations waits for.
pub fn shown_of(needs: &[Need], quorum: Quorum) -> impl Iterator<Item = Node> {
    let can_return = quorum != Quorum::All && !needs.iter().all(Need::is_unmet);
    let has_hard = needs.iter().any(|it| it.strength == Strength::Hard);
    let is_shown = move |it: &&Need| match it.strength {
        Strength::Hard => !can_return,
        Strength::Soft => !can_return && (quorum != Quorum::All || !has_hard),
        Strength::Met => false,
    };
    needs.iter().filter(is_shown).map(|it| it.shown)
}

impl Graph {
    /// The node that is stuck if a call with these operations can never return.
    pub fn combine(&mut self, needs: &[Need], quorum: Quorum) -> Node {
        let hard = needs.iter().filter(|it| it.strength == Strength::Hard).map(|it| it.node);
        match (quorum, needs) {
            _ if !needs.iter().any(Need::is_unmet) => ALWAYS,
            (_, [only]) => only.node,
            (Quorum::All, _) if hard.clone().next().is_some() => self.all(hard),
            // The soft ones may have completed, and the call be waiting for any of the others.
            (Quorum::All, _) => self.any(needs.iter().map(|it| it.node)),
            _ if needs.iter().all(Need::is_unmet) => self.any(needs.iter().map(|it| it.node)),
            _ => ALWAYS,
        }
    }
}
