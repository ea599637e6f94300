//! Follows the waits to the threads that are the cause.

use std::collections::{BTreeMap, HashMap};

use rankscope_model::activity::Needs;
use rankscope_model::waits::{Clue, Difference, Shape};
use rankscope_model::{Rank, RankSet, frame};
use rankscope_mpi::Locate;
use rankscope_mpi::raw::functions::Action;

use crate::Rigour;
use crate::analysis::{Analysis, InMpi, Thread};
use crate::graph::{ALWAYS, Node};
use crate::needs::Strength;
use crate::summary::Place;

pub struct Blame {
    pub shape: Shape,
    /// Ranks and thread ids. The first is the one to show.
    pub threads: Vec<(Rank, i32)>,
    /// The other threads outside MPI that are in the cycle, or that wait for the first.
    pub accomplices: Vec<(Rank, i32)>,
    pub clues: Vec<Clue>,
}

pub(crate) fn ids(threads: &[&Thread]) -> Vec<(Rank, i32)> {
    threads.iter().map(|it| (it.rank, it.tid)).collect()
}

impl<'a> Analysis<'a> {
    pub(crate) fn waits_for_others(&self, thread: &Thread) -> bool {
        !self.builder.graph.shown(thread.node).is_empty()
    }

    /// The threads outside MPI that wait for no other, and for which some do.
    pub(crate) fn awaited(&self) -> Vec<&Thread<'a>> {
        let is_start = |it: &&Thread| self.waits_for_others(it) && (it.mpi.is_some() || it.is_main());
        let mut starts: Vec<Node> = self.threads.iter().filter(is_start).map(|it| it.node).collect();
        // A transfer may stand still until its other end calls MPI again.
        let met =
            self.threads.iter().filter(|it| !self.waits_for_others(it)).filter_map(|it| it.mpi.as_ref());
        starts.extend(met.flat_map(|mpi| &mpi.operations).map(|(_, need)| need.node));
        let reached = self.builder.graph.search(&starts, |_| true);
        let is_end = |it: &&Thread| !self.waits_for_others(it) && !it.is_in_library() && !it.is_helper();
        self.threads.iter().filter(|it| reached[it.node].is_some()).filter(is_end).collect()
    }

    /// The ranks on a shortest way from a thread back to itself.
    fn cycle(&self, start: &Thread) -> Vec<Rank> {
        let way = self.builder.graph.cycle(start.node, |node| self.may_be_in_knot(node)).into_iter();
        let mut ranks: Vec<Rank> = way.filter_map(|node| self.thread(node)).map(|it| it.rank).collect();
        ranks.dedup();
        ranks
    }

    fn may_be_in_knot(&self, node: Node) -> bool {
        self.thread(node).is_none_or(|it| self.is_stuck[node] || it.action() == Some(Action::Finalize))
    }

    /// Of a knot's threads, those that are the odd ones out.
    fn single_out<'b>(&self, knot: &[&'b Thread<'a>], clues: &[Clue], locate: Locate) -> Vec<&'b Thread<'a>> {
        let among = |ranks: RankSet| -> Vec<&Thread> {
            knot.iter().copied().filter(|it| ranks.contains(it.rank) && it.mpi.is_some()).collect()
        };
        let is_strong = |differs: &Difference| matches!(differs, Difference::Tag | Difference::Communicator);
        let missed = clues.iter().filter_map(|clue| match clue {
            Clue::NearMiss { receiver, differs, .. } if is_strong(differs) => Some(*receiver),
            _ => None,
        });
        let dissenters = clues.iter().find_map(|clue| match clue {
            Clue::Disagreement { sides } => {
                let largest = sides.last()?.0.len();
                Some(sides.iter().map(|(ranks, _)| ranks).filter(|it| it.len() < largest).collect())
            }
            _ => None,
        });
        // A thread at a barrier or in a join merely waits for the one that is in MPI.
        let is_on_lock = |it: &Thread| {
            it.activity.is_some_and(|it| matches!(it.needs, Needs::Thread(_))) && !it.is_joining()
        };
        let has_mpi = knot.iter().any(|it| it.mpi.is_some());
        let on_locks: Vec<&Thread> =
            knot.iter().copied().filter(|it| it.mpi.is_none() && (!has_mpi || is_on_lock(it))).collect();
        let on_own_locks = on_locks
            .iter()
            .copied()
            .filter(|it| it.activity.is_some_and(|it| matches!(it.needs, Needs::Thread(_)) && !it.is_main));
        let found = [
            among(dissenters.unwrap_or_default()),
            among(missed.collect()),
            on_own_locks.collect(),
            on_locks.clone(),
        ];
        if let Some(found) = found.into_iter().find(|it| !it.is_empty()) {
            return found;
        }
        let knot: Vec<&Thread> = knot.iter().copied().filter(|it| it.mpi.is_some()).collect();
        // In a ring of messages, each is as guilty as the next.
        let is_for_many = |it: &Thread| {
            matches!(it.action(), Some(Action::Collective(_) | Action::Finalize))
                || it.mpi.iter().flat_map(|mpi| &mpi.operations).any(|(call, need)| {
                    need.is_for_any
                        || call.is_some_and(|it| {
                            matches!(rankscope_mpi::function_of(it).action, Action::Collective(_))
                        })
                })
        };
        if !knot.iter().any(|it| is_for_many(it)) {
            return knot;
        }
        let mut sizes: BTreeMap<Place, usize> = BTreeMap::new();
        self.threads
            .iter()
            .filter(|it| it.mpi.is_some())
            .for_each(|it| *sizes.entry(it.place(locate)).or_default() += 1);
        // Of equally few, the one is at fault that has left a collective out, or that waits for one who is done.
        let has_collective = knot.iter().any(|it| matches!(it.action(), Some(Action::Collective(_))));
        let oddness = |it: &Thread| {
            let is_polling = it.mpi.as_ref().is_some_and(|mpi| mpi.is_polling);
            (
                sizes.get(&it.place(locate)).copied(),
                !is_polling,
                (it.action() == Some(Action::Finalize)) != has_collective,
            )
        };
        let oddest = knot.iter().map(|it| oddness(it)).min();
        knot.iter().copied().filter(|it| Some(oddness(it)) == oddest).collect()
    }

    fn deadlock(&self, locate: Locate) -> Option<Blame> {
        let fatal: Vec<Node> = self.threads.iter().filter(|it| self.is_fatal(it)).map(|it| it.node).collect();
        let reached = self.builder.graph.search(&fatal, |node| self.may_be_in_knot(node));
        let is_involved =
            |node: Node| reached[node].is_some() || self.thread(node).is_some_and(|it| self.is_fatal(it));
        // A pool's idle threads wait for whichever thread is stuck.
        let is_idle = |it: &Thread| {
            it.mpi.is_none()
                && !it.is_main()
                && it.activity.is_some_and(|it| {
                    frame::user_frame(&it.frames).is_none() && !matches!(it.needs, Needs::Thread(_))
                })
        };
        let knots =
            self.builder.graph.knots(is_involved, |node| self.thread(node).is_some_and(|it| !is_idle(it)));
        let knot: Vec<&Thread> = knots.iter().flatten().filter_map(|&node| self.thread(node)).collect();
        let (mut known, mut awaited) = (HashMap::new(), Vec::new());
        knot.iter()
            .filter(|it| it.mpi.is_some())
            .for_each(|it| awaited.extend(self.builder.graph.shown(it.node)));
        awaited.sort();
        awaited.dedup();
        let awaited: Vec<RankSet> = awaited.into_iter().map(|node| self.ranks_at(node, &mut known)).collect();
        let clues = self.clues(&knot, &awaited.iter().collect(), locate);
        let blamed = self.single_out(&knot, &clues, locate);
        let needs =
            || knot.iter().filter_map(|it| it.mpi.as_ref().filter(|_| it.action() != Some(Action::Finalize)));
        let shape = Shape::Deadlock {
            core: knot.iter().map(|it| it.rank).collect(),
            cycle: self.cycle(blamed.first()?),
            is_proven: self.rigour == Rigour::Proof,
            is_up_to_library: needs()
                .any(|mpi| mpi.operations.iter().all(|(_, need)| need.strength != Strength::Hard)),
        };
        let others: Vec<&Thread> = knot
            .iter()
            .copied()
            .filter(|it| it.mpi.is_none() && !blamed.iter().any(|other| other.node == it.node))
            .collect();
        Some(Blame { shape, threads: ids(&blamed), accomplices: ids(&others), clues })
    }

    fn straggler(&self, locate: Locate) -> Blame {
        let outside =
            || self.threads.iter().filter(|it| !it.is_in_library() && !it.is_helper() && it.is_main());
        let halted: Vec<&Thread> = self.threads.iter().filter(|it| it.is_halted() && it.is_main()).collect();
        let candidates = [halted, self.awaited(), outside().collect()];
        let mut threads = candidates.into_iter().find(|it| !it.is_empty()).unwrap_or_default();
        let is_inside = threads.is_empty();
        if threads.is_empty() {
            threads =
                self.threads.iter().filter(|it| it.is_in_library() && !self.waits_for_others(it)).collect();
        }
        if threads.is_empty() {
            threads = self.threads.iter().filter(|it| it.is_in_library()).collect();
        }
        let is_met = |mpi: &InMpi| {
            !mpi.operations.is_empty()
                && mpi.operations.iter().all(|(_, it)| !it.is_unmet() && it.node != ALWAYS)
        };
        let is_understood =
            !threads.is_empty() && threads.iter().all(|it| it.mpi.as_ref().is_some_and(is_met));
        let shape = if is_inside { Shape::InsideLibrary { is_understood } } else { Shape::Straggler };
        threads.sort_by_key(|it| {
            (it.activity.is_none_or(|it| frame::user_frame(&it.frames).is_none()), it.rank, !it.is_main())
        });
        // A message that would fit but for its tag is mostly just early, while its sender is still at work.
        let ranks = threads.iter().map(|it| it.rank).collect();
        let mut clues = self.clues(&self.threads.iter().collect::<Vec<_>>(), &ranks, locate);
        clues.retain(|clue| {
            !matches!(clue, Clue::NearMiss { differs: Difference::Source | Difference::Destination, .. })
        });
        let is_held_up = |it: &&Thread| {
            let holder =
                it.activity.and_then(|it| if let Needs::Thread(tid) = it.needs { Some(tid) } else { None });
            it.mpi.is_none() && holder.is_some() && threads.first().is_some_and(|first| first.rank == it.rank)
        };
        let accomplices: Vec<&Thread> = self.threads.iter().filter(is_held_up).collect();
        Blame { shape, threads: ids(&threads), accomplices: ids(&accomplices), clues }
    }

    /// The deadlock if there is one, and otherwise the threads that all waits lead to.
    pub fn blame(&self, locate: Locate) -> Blame {
        self.deadlock(locate).unwrap_or_else(|| self.straggler(locate))
    }
}
