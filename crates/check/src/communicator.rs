//! Communicators and windows, by the id on which their members agree.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use rankscope_model::{Rank, RankSet};
use rankscope_record::check::Object;
use rankscope_record::until_nul;

use crate::Shared;

/// Of all communicators together, with some more for each.
const MOST_MEMBERS: usize = 1 << 23;
const OVERHEAD: usize = 64;
/// Freed ones stay a while, since their persistent requests may still be started.
const RETIRED: usize = 1024;

pub struct Communicator {
    pub id: u64,
    name: RefCell<String>,
    /// The second is empty, but in an intercommunicator.
    groups: [Vec<Rank>; 2],
    first_group: RankSet,
    pub members: RankSet,
    /// How many of its members' events will come.
    pub watched: usize,
    pub checks_messages: Cell<bool>,
    pub checks_collectives: Cell<bool>,
}

impl Communicator {
    pub fn name(&self) -> String {
        match self.name.borrow().as_str() {
            "" => format!("the communicator of {}", self.members.phrase()),
            name => name.to_owned(),
        }
    }

    pub fn is_inter(&self) -> bool {
        !self.groups[1].is_empty()
    }

    /// The ranks of the world that `rank` addresses, in their order.
    pub fn peers_of(&self, rank: Rank) -> &[Rank] {
        &self.groups[usize::from(self.is_inter() && self.first_group.contains(rank))]
    }

    pub fn peer_of(&self, rank: Rank, number: i32) -> Option<Rank> {
        self.peers_of(rank).get(usize::try_from(number).ok()?).copied()
    }

    fn weight(&self) -> usize {
        OVERHEAD + self.groups[0].len() + self.groups[1].len()
    }
}

#[derive(Default)]
pub struct Communicators {
    all: HashMap<u64, Rc<Communicator>>,
    retired: VecDeque<u64>,
    weight: usize,
    /// For good: one that came in later would lack the events of the members that announced it first.
    is_full: bool,
}

fn group(runs: &[[u32; 4]]) -> Option<Vec<Rank>> {
    let size: u64 = runs.iter().map(|run| u64::from(run[2])).sum();
    let members = |&[first, stride, count, _]: &[u32; 4]| {
        (0..count).map(move |at| Rank(first.wrapping_add(at.wrapping_mul(stride))))
    };
    (size <= MOST_MEMBERS as u64).then(|| runs.iter().flat_map(members).collect())
}

impl Communicators {
    pub fn find(&self, id: u64) -> Option<Rc<Communicator>> {
        self.all.get(&id).cloned()
    }

    /// `None` if the event is damaged.
    pub fn add(&mut self, object: &Object, runs: &[u64], shared: &mut Shared) -> Option<()> {
        let name = String::from_utf8_lossy(until_nul(&object.name)).into_owned();
        if let Some(known) = self.all.get(&object.id) {
            known.name.replace_with(|old| if name.is_empty() { std::mem::take(old) } else { name });
            return Some(());
        }
        self.is_full |= self.weight > MOST_MEMBERS;
        if self.is_full {
            shared
                .found
                .note("--check mpi left out some communicators, since so many were never freed".to_owned());
            return Some(());
        }
        let (own, remote) = bytemuck::try_cast_slice(runs).ok()?.split_at_checked(object.runs[0] as usize)?;
        let groups = [group(own)?, group(remote)?];
        let members: RankSet = groups.iter().flatten().copied().collect();
        let communicator = Communicator {
            id: object.id,
            name: name.into(),
            first_group: groups[0].iter().copied().collect(),
            groups,
            watched: (members.len() - members.without(&shared.watched).len()) as usize,
            members,
            checks_messages: true.into(),
            checks_collectives: true.into(),
        };
        self.weight += communicator.weight();
        self.all.insert(object.id, communicator.into());
        Some(())
    }

    /// All its members have freed it.
    pub fn retire(&mut self, id: u64) {
        self.retired.push_back(id);
        if self.retired.len() > RETIRED
            && let Some(oldest) = self.retired.pop_front().and_then(|id| self.all.remove(&id))
        {
            self.weight -= oldest.weight();
        }
    }
}
