//! Who has come to a collective, and with which call.

use std::collections::BTreeMap;

use rankscope_model::Rank;
use rankscope_mpi::raw::functions::{Action, FUNCTIONS, Flow};
use rankscope_mpi::raw::{Call, Object};
use rankscope_mpi::{RankRecord, function_of};
use serde::{Deserialize, Serialize};

use crate::graph::{ALWAYS, Graph, Node};
use crate::needs::{Builder, Need, Strength, node_of};

/// What calls must share to be the same collective.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Terms {
    function: u16,
    pub root: i32,
    bytes: Option<u64>,
    /// It returned an error, perhaps before it took part.
    pub has_failed: bool,
}

impl Terms {
    pub fn flow(&self) -> Option<Flow> {
        let Action::Collective(flow) = FUNCTIONS.get(usize::from(self.function))?.action else { return None };
        Some(flow)
    }
}

/// The ranks that agree, and the call of the first.
pub struct Side<C> {
    pub ranks: Vec<Rank>,
    pub first: C,
    /// All who are missing, or on another side.
    opponents: Node,
}

/// Where a member is, with regard to one collective.
pub enum Attendance<C> {
    Unknown,
    Missing,
    Came(Terms, C),
    /// So long ago that its call is no longer known.
    Passed,
}

/// One collective on one object.
pub struct Meeting<C> {
    /// Sorted.
    missing: Vec<Rank>,
    all_missing: Node,
    any_member: Node,
    pub sides: BTreeMap<Terms, Side<C>>,
}

/// One rank's part in a collective.
pub struct Role {
    pub rank: Rank,
    pub terms: Terms,
    pub flow: Flow,
    pub root: Option<Rank>,
    pub is_binding: bool,
}

pub fn terms(record: &RankRecord, object: &Object, call: &Call) -> Terms {
    // The two groups of an intercommunicator differ in root and size by design.
    let is_plain = object.remote.size == 0;
    let is_even = is_plain
        && !function_of(call).signature.has(b'v')
        && !matches!(function_of(call).action, Action::Collective(Flow::Loose | Flow::External));
    let root = if is_plain { call.peer } else { 0 };
    Terms {
        function: call.function,
        root,
        bytes: record.bytes(call).filter(|_| is_even),
        has_failed: call.error != 0,
    }
}

/// A library may skip a collective that moves nothing.
pub fn is_binding(record: &RankRecord, object: &Object, call: &Call) -> bool {
    object.remote.size == 0
        && (!function_of(call).signature.has(b't') || record.bytes(call).is_some_and(|bytes| bytes > 0))
}

impl<C> Meeting<C> {
    /// `None` stands for a member whose rank is not known.
    pub fn new(graph: &mut Graph, members: impl Iterator<Item = Option<(Rank, Attendance<C>)>>) -> Self {
        let (mut missing, mut unknown, mut sides) =
            (Vec::new(), Vec::new(), BTreeMap::<Terms, Side<C>>::new());
        let any_member = graph.any(members.map(|member| {
            let Some((rank, attendance)) = member else { return ALWAYS };
            match attendance {
                Attendance::Unknown => unknown.push(rank),
                Attendance::Missing => missing.push(rank),
                Attendance::Came(terms, first) => sides
                    .entry(terms)
                    .or_insert(Side { ranks: Vec::new(), first, opponents: ALWAYS })
                    .ranks
                    .push(rank),
                Attendance::Passed => {}
            }
            node_of(rank)
        }));
        missing.sort();
        let mut all = |ranks: &[Rank]| graph.all(ranks.iter().copied().map(node_of));
        let (all_missing, all_unknown) = (all(&missing), all(&unknown));
        let groups: Vec<(Terms, Node)> =
            sides.iter().map(|(terms, side)| (*terms, all(&side.ranks))).collect();
        for (terms, side) in &mut sides {
            // Where the size of a type is not known, the sizes may well be equal.
            let differs = |other: &Terms| match other.bytes.zip(terms.bytes) {
                Some(_) => other != terms,
                None => Terms { bytes: terms.bytes, ..*other } != *terms,
            };
            let others = groups.iter().filter(|(other, _)| differs(other)).map(|(_, node)| *node).take(64);
            let absent = [(&missing, all_missing), (&unknown, all_unknown)];
            let absent = absent.into_iter().filter(|(ranks, _)| !ranks.is_empty()).map(|(_, node)| node);
            side.opponents = graph.all(absent.chain(others));
        }
        Self { missing, all_missing, any_member, sides }
    }

    pub fn need(&self, graph: &Graph, Role { rank, terms, flow, root, is_binding }: Role) -> Need {
        let Some(side) = self.sides.get(&terms) else {
            return Need { node: ALWAYS, ..Need::on(Strength::Soft, self.all_missing) };
        };
        let missing_root = root.filter(|root| is_binding && self.missing.binary_search(root).is_ok());
        let (strength, node) = match (flow, missing_root) {
            _ if graph.shown(side.opponents).is_empty() => {
                return Need::on(
                    Strength::Met,
                    if flow == Flow::External { ALWAYS } else { self.any_member },
                );
            }
            (Flow::External, _) => (Strength::Soft, ALWAYS),
            (Flow::FromRoot, Some(root)) => return Need::on(Strength::Hard, node_of(root)),
            _ if !is_binding || self.missing.is_empty() => (Strength::Soft, self.any_member),
            (Flow::Everyone, _) => (Strength::Hard, self.all_missing),
            (Flow::ToRoot, _) if root == Some(rank) => (Strength::Hard, self.all_missing),
            // Any member may be the one that the library is waiting for, also one that has passed.
            _ => (Strength::Soft, self.any_member),
        };
        Need { strength, node, shown: side.opponents, is_for_any: false }
    }
}

/// A call, with the record that it is in.
pub type Recorded<'a> = (&'a RankRecord, &'a Call);

impl<'a> Builder<'a> {
    fn meeting(&mut self, record: &RankRecord, object: &Object, number: u64) -> Meeting<Recorded<'a>> {
        let (job, mut members) = (self.job, self.directory.members(record, object, &object.members));
        members.extend(self.directory.members(record, object, &object.remote));
        let is_it = |it: &&Call| {
            it.object == object.id
                && it.number == number
                && matches!(function_of(it).action, Action::Collective(_))
        };
        let attendance = |rank| {
            let theirs = job.record(rank).filter(|it| it.is_reliable);
            match theirs.and_then(|it| Some((it, it.objects.get(&object.id)?))) {
                None => Attendance::Unknown,
                Some((_, theirs)) if theirs.collectives < number => Attendance::Missing,
                Some((record, theirs)) => record.calls().find(is_it).map_or(Attendance::Passed, |call| {
                    Attendance::Came(terms(record, theirs, call), (record, call))
                }),
            }
        };
        Meeting::new(&mut self.graph, members.into_iter().map(|it| it.map(|rank| (rank, attendance(rank)))))
    }

    pub fn collective(&mut self, record: &RankRecord, object: &Object, call: &Call, flow: Flow) -> Need {
        let key = (object.id, call.number);
        if !self.meetings.contains_key(&key) {
            let meeting = self.meeting(record, object, call.number);
            self.meetings.insert(key, meeting);
        }
        let role = Role {
            rank: record.rank,
            terms: terms(record, object, call),
            flow,
            root: self.directory.member(record, object, &object.members, call.peer),
            is_binding: is_binding(record, object, call),
        };
        self.meetings[&key].need(&self.graph, role)
    }
}
