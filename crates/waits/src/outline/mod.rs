//! The wait-for graph of a job whose records are too many to bring to one place.
//!
//! Each node makes a [`Digest`] of its ranks, and digests merge. The [`Outline`] has one node for each
//! rank, and follows the rules of an `Analysis` where it has what they need. It finds who is stuck and
//! who is to blame. The words for that come from the full records of a few ranks, its *focus*.

mod communicator;
mod digest;
mod explain;

use std::collections::{BTreeMap, HashMap};

use communicator::Communicator;
use digest::{Chair, Freedom, Operation, Seat, Stance, Wait};
pub use digest::{Digest, doubts};
pub use explain::Reading;
use rankscope_model::{Rank, RankSet};
use rankscope_mpi::raw::functions::{Action, FUNCTIONS, Quorum};
use serde::{Deserialize, Serialize};

use crate::Rigour;
use crate::collectives::Role;
use crate::graph::{ALWAYS, Graph, NEVER, Node};
use crate::needs::{Need, Strength, is_sure, node_of, retain_polled, shown_of};

/// The ranks that can never go on, if they are where their records say.
#[derive(Clone, Serialize, Deserialize)]
pub struct Proof {
    pub stuck: RankSet,
    /// Those whose library is free to let a call return.
    pub in_doubt: RankSet,
}

/// What the graph says of one rank.
#[derive(Clone, Copy, Default)]
struct Standing<'a> {
    stance: Option<&'a Stance>,
    /// The node of its first wait. The others follow.
    first_wait: Node,
    is_in_doubt: bool,
    is_up_to_library: bool,
    /// It waits for a collective, for `MPI_Finalize`, or for any rank.
    is_for_many: bool,
}

pub struct Outline<'a> {
    rigour: Rigour,
    graph: Graph,
    ranks: Vec<Standing<'a>>,
    /// By their ids. Only those on which somebody waits.
    communicators: BTreeMap<u64, Communicator<'a>>,
    finalizers: Option<Node>,
    is_stuck: Vec<bool>,
}

impl Operation {
    fn chair(&self) -> Option<Chair> {
        match *self {
            Self::Receive(chair, ..)
            | Self::Send(chair, ..)
            | Self::BufferedSend(chair, _)
            | Self::Collective(chair, ..) => Some(chair),
            Self::Unknown | Self::Done | Self::Finalize => None,
        }
    }
}

impl Wait {
    fn action(&self) -> Option<Action> {
        Some(FUNCTIONS.get(usize::from(self.function))?.action)
    }
}

impl<'a> Standing<'a> {
    fn waits(&self) -> impl Iterator<Item = (Node, &'a Wait)> + use<'a> {
        (self.first_wait..).zip(self.stance.into_iter().flat_map(|it| &it.waits))
    }

    fn has(&self, freedom: Freedom) -> bool {
        self.stance.is_some_and(|it| it.freedom == freedom)
    }
}

impl<'a> Outline<'a> {
    pub fn of(digest: &'a Digest, size: u32, rigour: Rigour) -> Self {
        let mut ranks = vec![Standing::default(); size as usize];
        for (stance, its) in &digest.stances {
            its.iter()
                .take_while(|rank| rank.0 < size)
                .for_each(|rank| ranks[rank.0 as usize].stance = Some(stance));
        }
        // A rank's only wait, if that holds it, is the rank's own node.
        let mut count = ranks.len();
        for (rank, standing) in (0..).map(Rank).zip(&mut ranks) {
            standing.first_wait = node_of(rank);
            if let Some(stance) =
                standing.stance.filter(|it| it.waits.len() != 1 || it.freedom != Freedom::Held)
            {
                standing.first_wait = node_of(Rank(0)) + count;
                count += stance.waits.len();
            }
        }
        let mut seats = HashMap::<u64, Vec<(&Seat, &RankSet)>>::new();
        digest.seats.iter().for_each(|it| seats.entry(it.0.chair.0).or_default().push(it));
        let operations = digest.stances.keys().flat_map(|it| &it.waits).flat_map(|it| &it.operations);
        let awaited = operations.filter_map(|it| seats.remove_entry(&it.chair()?.0));
        let communicators = awaited.map(|(id, seats)| (id, Communicator::new(&seats, size))).collect();
        let mut outline = Self {
            rigour,
            graph: Graph::new(count),
            ranks,
            communicators,
            finalizers: None,
            is_stuck: Vec::new(),
        };
        let mut needs = Vec::new();
        (0..size).for_each(|rank| outline.connect(Rank(rank), &mut needs));
        outline.is_stuck = outline.graph.stuck();
        outline
    }

    fn finalize(&mut self) -> Need {
        let missing = (0..).zip(&self.ranks).filter(|(_, it)| !it.has(Freedom::Finalizing));
        let node = *self
            .finalizers
            .get_or_insert_with(|| self.graph.all(missing.map(|(rank, _)| node_of(Rank(rank)))));
        Need::on(if self.graph.shown(node).is_empty() { Strength::Met } else { Strength::Soft }, node)
    }

    fn need(&mut self, rank: Rank, operation: &Operation) -> Option<Need> {
        let chair = match operation {
            Operation::Done => return Some(Need::on(Strength::Met, NEVER)),
            Operation::Finalize => return Some(self.finalize()),
            _ => operation.chair()?,
        };
        let (on, number) = (self.communicators.get_mut(&chair.0)?, chair.number(rank)?);
        match *operation {
            Operation::Receive(_, Some(distance), tag, earlier) => on.receive(number, distance, tag, earlier),
            Operation::Receive(_, None, tag, earlier) => {
                Some(on.receive_from_any(&mut self.graph, number, tag, earlier))
            }
            Operation::Send(_, distance, tag, later, is_synchronous) => {
                on.send(number, distance, tag, later, is_synchronous)
            }
            Operation::BufferedSend(_, distance) => {
                Some(Need::on(Strength::Met, node_of(on.member(number, distance)?.0)))
            }
            Operation::Collective(_, which, terms, is_binding) => {
                let root = on.member(0, terms.root).map(|(root, _)| root);
                let role = Role { rank, terms, flow: terms.flow()?, root, is_binding };
                Some(on.meeting(&mut self.graph, which).need(&self.graph, role))
            }
            Operation::Unknown | Operation::Done | Operation::Finalize => None,
        }
    }

    fn connect(&mut self, rank: Rank, needs: &mut Vec<Need>) {
        let mut standing = self.ranks[rank.0 as usize];
        for (node, wait) in standing.waits() {
            needs.clear();
            let is_plain_send = |it: &&Operation| matches!(it, Operation::Send(.., false));
            let mut need = |it| self.need(rank, it).unwrap_or(Need::NONE);
            needs.extend(wait.operations.iter().filter(|it| !is_plain_send(it)).map(&mut need));
            // Those are half of the work in an exchange, and change nothing once the call cannot return.
            if !(wait.needs_all && is_sure(needs.iter(), Quorum::All)) {
                needs.extend(wait.operations.iter().filter(is_plain_send).map(need));
            }
            if wait.is_polling {
                retain_polled(needs, |need| need);
            }
            let quorum = if wait.needs_all { Quorum::All } else { Quorum::Any };
            let proof = self.graph.combine(needs, quorum);
            self.graph.define(node, proof, shown_of(needs, quorum));
            standing.is_in_doubt |= !is_sure(needs.iter(), quorum);
            standing.is_up_to_library |= needs.iter().all(|it| it.strength != Strength::Hard);
            standing.is_for_many |= needs.iter().any(|it| it.is_for_any)
                || wait
                    .operations
                    .iter()
                    .any(|it| matches!(it, Operation::Collective(..) | Operation::Finalize));
        }
        self.ranks[rank.0 as usize] = standing;
        let waits = || standing.waits().map(|(node, _)| node);
        let needed = match standing.stance.map(|it| it.freedom) {
            _ if standing.first_wait == node_of(rank) => return,
            Some(Freedom::Held) => self.graph.any(waits()),
            Some(Freedom::Finalizing) => NEVER,
            _ => ALWAYS,
        };
        self.graph.define(node_of(rank), needed, waits());
    }

    fn those(&self, is_meant: impl Fn(Rank, &Standing) -> bool) -> impl Iterator<Item = Rank> {
        (0..).map(Rank).zip(&self.ranks).filter(move |(rank, it)| is_meant(*rank, it)).map(|(rank, _)| rank)
    }

    /// Whether its being stuck means that the job cannot end well.
    fn is_fatal(&self, rank: Rank, standing: &Standing) -> bool {
        self.is_stuck[node_of(rank)] && standing.has(Freedom::Held) && standing.waits().next().is_some()
    }

    /// `None` unless the job is deadlocked.
    pub fn proof(&self) -> Option<Proof> {
        self.those(|rank, it| self.is_fatal(rank, it)).next()?;
        let is_stuck = |rank| self.is_stuck[node_of(rank)];
        Some(Proof {
            stuck: self.those(|rank, _| is_stuck(rank)).collect(),
            in_doubt: self.those(|rank, it| is_stuck(rank) && it.is_in_doubt).collect(),
        })
    }
}
