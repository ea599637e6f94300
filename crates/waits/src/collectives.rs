//! Who has come to a collective, and with which call.

use std::collections::BTreeMap;

use rankscope_model::Rank;
use rankscope_mpi::raw::functions::{Action, Flow};
use rankscope_mpi::raw::{Call, Object};
use rankscope_mpi::{RankRecord, function_of};

use crate::graph::{ALWAYS, Node};
use crate::needs::{Builder, Need, Strength, node_of};

/// What calls must share to be the same collective.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Terms {
    function: u16,
    root: i32,
    bytes: Option<u64>,
    /// It returned an error, perhaps before it took part.
    pub has_failed: bool,
}

/// The ranks that agree, and the call of the first.
pub struct Side<'a> {
    pub ranks: Vec<Rank>,
    pub record: &'a RankRecord,
    pub call: &'a Call,
    /// All who are missing, or on another side.
    opponents: Node,
}

/// One collective on one object.
pub struct Meeting<'a> {
    /// Sorted.
    missing: Vec<Rank>,
    all_missing: Node,
    any_member: Node,
    pub sides: BTreeMap<Terms, Side<'a>>,
}

fn terms(record: &RankRecord, object: &Object, call: &Call) -> Terms {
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

impl<'a> Builder<'a> {
    fn meeting(&mut self, record: &RankRecord, object: &Object, number: u64) -> Meeting<'a> {
        let mut members = self.directory.members(record, object, &object.members);
        members.extend(self.directory.members(record, object, &object.remote));
        let (mut missing, mut unknown, mut sides) = (Vec::new(), Vec::new(), BTreeMap::<Terms, Side>::new());
        for &rank in members.iter().flatten() {
            let theirs = self.job.record(rank).filter(|it| it.is_reliable);
            let Some((record, theirs)) = theirs.and_then(|it| Some((it, it.objects.get(&object.id)?))) else {
                unknown.push(rank);
                continue;
            };
            let is_it = |it: &&Call| {
                it.object == object.id
                    && it.number == number
                    && matches!(function_of(it).action, Action::Collective(_))
            };
            if theirs.collectives < number {
                missing.push(rank);
            } else if let Some(call) = record.calls().find(is_it) {
                let side = Side { ranks: Vec::new(), record, call, opponents: ALWAYS };
                sides.entry(terms(record, theirs, call)).or_insert(side).ranks.push(rank);
            }
        }
        missing.sort();
        let nodes = |ranks: &[Rank]| ranks.iter().copied().map(node_of).collect();
        let (all_missing, all_unknown) = (self.graph.all(nodes(&missing)), self.graph.all(nodes(&unknown)));
        let groups: Vec<(Terms, Node)> =
            sides.iter().map(|(terms, side)| (*terms, self.graph.all(nodes(&side.ranks)))).collect();
        for (terms, side) in &mut sides {
            // Where the size of a type is not known, the sizes may well be equal.
            let differs = |other: &Terms| match other.bytes.zip(terms.bytes) {
                Some(_) => other != terms,
                None => Terms { bytes: terms.bytes, ..*other } != *terms,
            };
            let others = groups.iter().filter(|(other, _)| differs(other)).map(|(_, node)| *node).take(64);
            let absent = [(&missing, all_missing), (&unknown, all_unknown)];
            let absent = absent.into_iter().filter(|(ranks, _)| !ranks.is_empty()).map(|(_, node)| node);
            side.opponents = self.graph.all(absent.chain(others).collect());
        }
        let any_member = self.graph.any(members.into_iter().map(|it| it.map_or(ALWAYS, node_of)).collect());
        Meeting { missing, all_missing, any_member, sides }
    }

    pub fn collective(
        &mut self,
        record: &RankRecord,
        object: &Object,
        call: &Call,
        flow: Flow,
    ) -> Option<Need> {
        let key = (object.id, call.number);
        if !self.meetings.contains_key(&key) {
            let meeting = self.meeting(record, object, call.number);
            self.meetings.insert(key, meeting);
        }
        let meeting = &self.meetings[&key];
        let Some(side) = meeting.sides.get(&terms(record, object, call)) else {
            return Some(Need { node: ALWAYS, ..Need::on(Strength::Soft, meeting.all_missing) });
        };
        // A library may skip a collective that moves nothing.
        let is_binding = object.remote.size == 0
            && (!function_of(call).signature.has(b't') || record.bytes(call).is_some_and(|bytes| bytes > 0));
        let root = self.directory.member(record, object, &object.members, call.peer);
        let (strength, node) = match flow {
            _ if self.graph.shown(side.opponents).is_empty() => {
                let node = if flow == Flow::External { ALWAYS } else { meeting.any_member };
                return Some(Need::on(Strength::Met, node));
            }
            Flow::External => (Strength::Soft, ALWAYS),
            Flow::FromRoot
                if is_binding && root.is_some_and(|root| meeting.missing.binary_search(&root).is_ok()) =>
            {
                return root.map(|root| Need::on(Strength::Hard, node_of(root)));
            }
            _ if !is_binding || meeting.missing.is_empty() => (Strength::Soft, meeting.any_member),
            Flow::Everyone => (Strength::Hard, meeting.all_missing),
            Flow::ToRoot if root == Some(record.rank) => (Strength::Hard, meeting.all_missing),
            // Any member may be the one that the library is waiting for, also one that has passed.
            _ => (Strength::Soft, meeting.any_member),
        };
        Some(Need { strength, node, shown: side.opponents, is_for_any: false })
    }
}
