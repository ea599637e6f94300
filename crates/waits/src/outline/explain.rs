//! Whom an outline blames, and the words for it from the records of a few ranks.

use std::collections::BTreeMap;

use rankscope_model::waits::{Clue, Shape, Waiters, Waits};
use rankscope_model::{Rank, RankSet, frame};
use rankscope_mpi::Locate;
use rankscope_mpi::raw::functions::Action;

use super::digest::{Freedom, Operation, Wait};
use super::{Outline, Standing};
use crate::Rigour;
use crate::analysis::{Analysis, Thread};
use crate::blame::{Blame, ids};
use crate::graph::Node;
use crate::needs::node_of;

/// Of the blamed ranks, of a knot's, and of the places at which ranks wait.
const MOST_IN_FOCUS: usize = 64;
/// With their peers.
const MOST_RECORDS: usize = 4096;

/// The function, its site, whether the thread is the main one, a collective's communicator if that has
/// all ranks, and whether anybody is waited for.
type Place = (u16, u64, bool, u64, bool);

/// Ranks, and the nodes of their waits.
type Waiting = (Vec<Rank>, Vec<Node>);

struct Group {
    place: Place,
    first: Rank,
    ranks: RankSet,
    waits_for: RankSet,
    varied: bool,
}

/// All that an outline says by itself.
pub struct Reading {
    pub blamed: RankSet,
    /// The ranks whose records `explain` needs.
    pub focus: RankSet,
    /// Those of them whose peers are all among them too.
    pub centres: RankSet,
    shape: Shape,
    groups: Vec<Group>,
    awaited: RankSet,
    departed: RankSet,
    /// The sides of the collectives about which the ranks of a knot disagree.
    sides: Vec<RankSet>,
}

impl Outline<'_> {
    fn rank_at(&self, node: Node) -> Option<Rank> {
        node.checked_sub(node_of(Rank(0))).filter(|&it| it < self.ranks.len()).map(|it| Rank(it as u32))
    }

    fn standing(&self, rank: Rank) -> &Standing<'_> {
        &self.ranks[rank.0 as usize]
    }

    /// The ranks that these waits are for. `seen` has a place for each node, and `mark` is in none yet.
    fn awaited_by(&self, waits: &[Node], seen: &mut [u32], mark: u32) -> RankSet {
        let (mut open, mut ranks) = (waits.to_vec(), Vec::new());
        while let Some(node) = open.pop() {
            for &next in
                self.graph.shown(node).iter().filter(|&&it| std::mem::replace(&mut seen[it], mark) != mark)
            {
                match self.rank_at(next) {
                    Some(rank) => ranks.push(rank.0),
                    None => open.push(next),
                }
            }
        }
        ranks.sort_unstable();
        ranks.into_iter().map(Rank).collect()
    }

    fn place(&self, node: Node, wait: &Wait) -> Place {
        let whole = match wait.operations[..] {
            [Operation::Collective(chair, ..)]
                if self.communicators.get(&chair.0).is_some_and(|it| it.size() == self.ranks.len()) =>
            {
                chair.0
            }
            _ => 0,
        };
        (wait.function, wait.site, wait.is_main, whole, self.graph.shown(node).is_empty())
    }

    /// The smallest first.
    fn groups(&self) -> Vec<Group> {
        let mut places = BTreeMap::<Place, Waiting>::new();
        for (rank, standing) in (0..).map(Rank).zip(&self.ranks) {
            for (node, wait) in standing.waits() {
                let (ranks, nodes) = places.entry(self.place(node, wait)).or_default();
                ranks.push(rank);
                nodes.push(node);
            }
        }
        let (mut places, mut seen) = (Vec::from_iter(places), vec![0; self.graph.len()]);
        places.sort_by_key(|(_, (ranks, _))| (ranks.len(), ranks[0]));
        // The largest stays, since it shows what the others should be doing.
        places.drain(places.len().min(MOST_IN_FOCUS).saturating_sub(1)..places.len().saturating_sub(1));
        let group = |((place, (ranks, nodes)), mark): ((Place, Waiting), u32)| {
            let waits_for = self.awaited_by(&nodes, &mut seen, 2 * mark);
            let is_shared = nodes.iter().all(|&it| self.graph.shown(it) == self.graph.shown(nodes[0]));
            let varied = !is_shared && self.awaited_by(&nodes[..1], &mut seen, 2 * mark + 1) != waits_for;
            Group { place, first: ranks[0], ranks: ranks.into_iter().collect(), waits_for, varied }
        };
        places.into_iter().zip(1..).map(group).collect()
    }

    fn operations(&self, rank: Rank) -> impl Iterator<Item = &Operation> {
        self.standing(rank).waits().flat_map(|(_, wait)| &wait.operations)
    }

    fn peers(&self, rank: Rank) -> impl Iterator<Item = Rank> {
        self.operations(rank).filter_map(move |operation| match *operation {
            Operation::Receive(chair, Some(distance), ..) | Operation::Send(chair, distance, ..) => {
                Some(self.communicators.get(&chair.0)?.member(chair.number(rank)?, distance)?.0)
            }
            _ => None,
        })
    }

    /// Whether a receive of the rank starves beside a message with another tag.
    fn misses_by_tag(&self, rank: Rank) -> bool {
        let misses = |operation: &Operation| {
            let Operation::Receive(chair, Some(distance), tag, earlier) = *operation else { return None };
            let (on, number) = (self.communicators.get(&chair.0)?, chair.number(rank)?);
            Some(on.receive(number, distance, tag, earlier)?.is_unmet() && on.has_stray(number, distance)?)
        };
        self.operations(rank).any(|it| misses(it) == Some(true))
    }

    /// Of the first collective in the knot that has several, the largest last.
    fn sides(&self, knot: &[Rank]) -> Vec<RankSet> {
        let disputed = |operation: &Operation| {
            let Operation::Collective(chair, number, ..) = *operation else { return None };
            let sides = &self.communicators.get(&chair.0)?.meetings.get(&number)?.sides;
            let sides = sides.iter().filter(|(terms, _)| !terms.has_failed).map(|(_, side)| side);
            sides.clone().nth(1).map(|_| sides.map(|it| it.ranks.iter().copied().collect()).collect())
        };
        let mut sides: Vec<RankSet> =
            knot.iter().flat_map(|&it| self.operations(it)).find_map(disputed).unwrap_or_default();
        sides.sort_by_key(|it| (it.len(), std::cmp::Reverse(it.first())));
        sides
    }

    /// As `Analysis::single_out`.
    fn single_out(&self, knot: &[Rank], sides: &[RankSet], groups: &[Group]) -> RankSet {
        let among = |is_meant: &dyn Fn(Rank) -> bool| -> Option<RankSet> {
            Some(knot.iter().copied().filter(|&it| is_meant(it)).collect::<RankSet>())
                .filter(|it| !it.is_empty())
        };
        let largest = sides.last().map_or(0, RankSet::len);
        let dissenters: RankSet = sides.iter().filter(|it| it.len() < largest).collect();
        let does = |rank, is_it: fn(Action) -> bool| {
            self.standing(rank).waits().any(|it| it.1.action().is_some_and(is_it))
        };
        let oddest = || {
            knot.iter().find(|&&it| self.standing(it).is_for_many)?;
            let has_collective =
                knot.iter().any(|&it| does(it, |action| matches!(action, Action::Collective(_))));
            let sizes: Vec<u64> = groups.iter().map(|it| it.ranks.len()).collect();
            let oddness = |rank: Rank| {
                let size =
                    groups.iter().position(|it| it.ranks.contains(rank)).map_or(u64::MAX, |at| sizes[at]);
                let is_polling = self.standing(rank).waits().any(|it| it.1.is_polling);
                (size, !is_polling, does(rank, |action| action == Action::Finalize) != has_collective)
            };
            let least = knot.iter().map(|&it| oddness(it)).min()?;
            among(&|rank| oddness(rank) == least)
        };
        among(&|rank| dissenters.contains(rank))
            .or_else(|| among(&|rank| self.misses_by_tag(rank)))
            .or_else(|| among(&|rank| self.standing(rank).waits().next().is_none()))
            .or_else(oddest)
            .unwrap_or_else(|| knot.iter().copied().collect())
    }

    fn may_be_in_knot(&self, node: Node) -> bool {
        self.rank_at(node).is_none() || self.is_stuck[node]
    }

    /// The ranks that wait for each other, or for one that has left. Empty unless the job is deadlocked.
    fn knot(&self) -> Vec<Rank> {
        let fatal: Vec<Node> = self.those(|rank, it| self.is_fatal(rank, it)).map(node_of).collect();
        let reached = self.graph.search(&fatal, |node| self.may_be_in_knot(node));
        let is_involved = |node: Node| {
            reached[node].is_some()
                || self.rank_at(node).is_some_and(|it| self.is_fatal(it, self.standing(it)))
        };
        let counts = |node| self.rank_at(node).is_some_and(|it| !self.has_departed(it));
        let mut knot: Vec<Rank> = self
            .graph
            .knots(is_involved, counts)
            .into_iter()
            .flatten()
            .filter_map(|it| self.rank_at(it))
            .collect();
        knot.sort();
        knot
    }

    fn has_departed(&self, rank: Rank) -> bool {
        self.standing(rank).has(Freedom::Finalizing) && self.standing(rank).waits().next().is_none()
    }

    fn is_outside(&self, rank: Rank) -> bool {
        self.standing(rank).stance.is_some_and(|it| !it.is_in_library) && !self.has_departed(rank)
    }

    /// As `Analysis::straggler`.
    fn stragglers(&self, awaited: &RankSet) -> (Shape, RankSet) {
        let those = |is_meant: &dyn Fn(Rank, &Standing) -> bool| {
            Some(self.those(is_meant).collect::<RankSet>()).filter(|it| !it.is_empty())
        };
        let is_inside = |it: &Standing| it.stance.is_some_and(|it| it.is_in_library);
        let outside = those(&|_, it| it.stance.is_some_and(|it| it.is_halted))
            .or_else(|| those(&|rank, _| awaited.contains(rank)))
            .or_else(|| those(&|rank, _| self.is_outside(rank)));
        let inside = || {
            those(&|_, it| is_inside(it) && it.waits().all(|(node, _)| self.graph.shown(node).is_empty()))
                .or_else(|| those(&|_, it| is_inside(it)))
        };
        outside.map_or_else(
            || (Shape::InsideLibrary { is_understood: false }, inside().unwrap_or_default()),
            |ranks| (Shape::Straggler, ranks),
        )
    }

    /// `wanted` are ranks that are to be in focus whatever they wait for.
    pub fn read(&self, wanted: &RankSet) -> Reading {
        let (knot, groups) = (self.knot(), self.groups());
        let all_awaited: RankSet = groups.iter().map(|it| &it.waits_for).collect();
        let awaited: RankSet = all_awaited.iter().filter(|&it| self.is_outside(it)).collect();
        let sides = self.sides(&knot);
        let (shape, blamed) = match knot.is_empty() {
            true => self.stragglers(&awaited),
            false => {
                let blamed = self.single_out(&knot, &sides, &groups);
                let way =
                    blamed.first().map(|it| self.graph.cycle(node_of(it), |node| self.may_be_in_knot(node)));
                let is_up_to_library = |it: &Standing| it.is_up_to_library && !it.has(Freedom::Finalizing);
                let shape = Shape::Deadlock {
                    core: knot.iter().copied().collect(),
                    cycle: way.into_iter().flatten().filter_map(|node| self.rank_at(node)).collect(),
                    is_proven: self.rigour == Rigour::Proof,
                    is_up_to_library: knot.iter().any(|&it| is_up_to_library(self.standing(it))),
                };
                (shape, blamed)
            }
        };
        let speakers = sides
            .iter()
            .take(MOST_IN_FOCUS)
            .filter_map(RankSet::first)
            .chain(groups.iter().map(|it| it.first));
        let wanted = wanted.iter().take(MOST_IN_FOCUS).filter(|it| (it.0 as usize) < self.ranks.len());
        let candidates = blamed
            .iter()
            .take(MOST_IN_FOCUS)
            .chain(wanted)
            .chain(speakers)
            .chain(knot.iter().copied().take(MOST_IN_FOCUS));
        let (mut focus, mut centres) = (Vec::new(), Vec::new());
        for rank in candidates {
            focus.push(rank);
            if focus.len() + self.peers(rank).count() <= MOST_RECORDS {
                focus.extend(self.peers(rank));
                centres.push(rank);
            }
        }
        Reading {
            departed: all_awaited.iter().filter(|&it| self.has_departed(it)).collect(),
            focus: focus.into_iter().collect(),
            centres: centres.into_iter().collect(),
            blamed,
            shape,
            groups,
            awaited,
            sides,
        }
    }
}

impl Reading {
    /// `close` is of the records of the focus.
    pub fn waits(&self, close: &Analysis, locate: Locate) -> Waits {
        let waiters = |group: &Group| {
            let (function, _, is_main, ..) = group.place;
            let is_it = |it: &&Thread| {
                it.rank == group.first && it.mpi.as_ref().is_some_and(|it| it.call.function == function)
            };
            let thread = close.threads.iter().filter(is_it).min_by_key(|it| it.is_main() != is_main)?;
            let mpi = thread.mpi.as_ref()?;
            let mut waiters = close.waiters_of(thread, mpi, locate);
            // The ranks share the call's site, but perhaps not the stack that leads to it.
            if group.ranks.len() > 1 {
                waiters.call.location = locate(thread.rank, &[mpi.call.site]);
            }
            let is_for_others = waiters.for_any && group.ranks.len() == 1 && group.waits_for.len() > 1;
            let waits_for =
                if is_for_others { group.waits_for.without(&group.ranks) } else { group.waits_for.clone() };
            Some(Waiters { ranks: group.ranks.clone(), waits_for, varied: group.varied, ..waiters })
        };
        let mut waits = Waits { awaited: self.awaited.clone(), omitted: 0, ..close.queues(locate) };
        waits.waiters = self.groups.iter().filter_map(waiters).collect();
        waits.waiters.sort_by_key(|it| it.worker);
        waits.receives.retain(|it| self.centres.contains(it.rank));
        waits
    }

    /// Its threads are only those of the blamed ranks that are in focus.
    pub fn blame(&self, close: &Analysis, locate: Locate) -> Blame {
        let (core, is_outside) = match &self.shape {
            Shape::Deadlock { core, .. } => (core, false),
            shape => (&self.blamed, *shape == Shape::Straggler),
        };
        let of = |ranks: &RankSet| -> Vec<&Thread> {
            let is_meant = |it: &&Thread| ranks.contains(it.rank) && self.centres.contains(it.rank);
            close.threads.iter().filter(is_meant).filter(|it| !it.is_helper()).collect()
        };
        let mut threads = of(&self.blamed);
        let has_mpi = threads.iter().any(|it| it.mpi.is_some());
        threads
            .retain(|it| if is_outside { !close.waits_for_others(it) } else { it.mpi.is_some() || !has_mpi });
        threads.sort_by_key(|it| {
            (it.activity.is_none_or(|it| frame::user_frame(&it.frames).is_none()), it.rank, !it.is_main())
        });
        let mut clues =
            if is_outside { Vec::new() } else { close.clues(&of(core), &RankSet::default(), locate) };
        // The focus knows only its own part of each side.
        clues.retain_mut(|clue| {
            let Clue::Disagreement { sides } = clue else { return true };
            let is_whole = sides.iter_mut().all(|(ranks, _)| {
                self.sides
                    .iter()
                    .find(|it| it.intersects(ranks))
                    .map(|whole| *ranks = whole.clone())
                    .is_some()
            });
            sides.sort_by_key(|(ranks, _)| (ranks.len(), std::cmp::Reverse(ranks.first())));
            is_whole && sides.windows(2).all(|pair| pair[0].0 != pair[1].0)
        });
        clues.extend((!self.departed.is_empty()).then(|| Clue::Departed(self.departed.clone())));
        Blame { shape: self.shape.clone(), threads: ids(&threads), accomplices: Vec::new(), clues }
    }
}
