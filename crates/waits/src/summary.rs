//! The waits and the message queues, merged for people to read.

use std::collections::{BTreeMap, HashMap};

use rankscope_model::waits::{self, Queued, Waiters, Waits};
use rankscope_model::{Location, Rank, RankSet, frame};
use rankscope_mpi::raw::functions::{Action, Quorum};
use rankscope_mpi::raw::{Call, Tally};
use rankscope_mpi::{Locate, RankRecord, peers_of};

use crate::analysis::{Analysis, InMpi, Thread};
use crate::graph::Node;
use crate::needs::node_of;
use crate::traffic::{Class, open_receives, sends_in};

const MOST_QUEUED: usize = 200;
const MOST_REQUESTS: usize = 8;
const MOST_HISTORY: usize = 8;
const MOST_GROUPS: usize = 256;

/// What threads share that wait at one place: the function, the file and line, the kind of thread, and
/// a collective's communicator if that has all ranks. Smaller ones would make a group each.
pub(crate) type Place = (u16, Option<(String, u32)>, bool, u64);

impl Thread<'_> {
    /// The user's line. Only the stack has it where MPI is called from a library or from Python.
    pub(crate) fn location(&self, locate: Locate) -> Option<Location> {
        let is_polling = self.mpi.as_ref().is_some_and(|mpi| mpi.is_polling);
        let frames = self.activity.map_or(&[][..], |it| &it.frames);
        let in_stack = || frame::leading_location(frames).cloned();
        let in_record = || locate(self.rank, &[self.mpi.as_ref()?.call.site]);
        let is_guessed = frame::user_frame(frames).is_some_and(|index| frames[index].guessed);
        if is_polling || is_guessed { in_record().or_else(in_stack) } else { in_stack().or_else(in_record) }
    }

    pub(crate) fn place(&self, locate: Locate) -> Place {
        let whole =
            self.mpi.as_ref().filter(|_| matches!(self.action(), Some(Action::Collective(_)))).and_then(
                |mpi| {
                    mpi.record.objects.get(&mpi.call.object).filter(|it| it.members.size == mpi.record.size)
                },
            );
        let line = self.location(locate).and_then(|it| it.file.zip(it.line));
        (
            self.mpi.as_ref().map_or(u16::MAX, |mpi| mpi.call.function),
            line,
            self.is_main(),
            whole.map_or(0, |it| it.id),
        )
    }
}

impl<'a> Analysis<'a> {
    /// The ranks that a node stands for. Each node that ranks share is expanded once.
    pub(crate) fn ranks_at(&self, node: Node, known: &mut HashMap<Node, RankSet>) -> RankSet {
        let as_rank =
            |node: Node| node.checked_sub(node_of(Rank(0))).filter(|&it| it < self.builder.job.size as usize);
        if let Some(ranks) =
            as_rank(node).map(|rank| Rank(rank as u32).into()).or_else(|| known.get(&node).cloned())
        {
            return ranks;
        }
        let parts: Vec<RankSet> =
            self.builder.graph.shown(node).iter().map(|&it| self.ranks_at(it, known)).collect();
        known.entry(node).or_insert(parts.iter().collect()).clone()
    }

    pub(crate) fn waiters_of(&self, thread: &Thread, mpi: &InMpi, locate: Locate) -> Waiters {
        let describe = |call: &Call| mpi.record.describe(call, locate);
        let unmet = || mpi.operations.iter().filter(|(_, need)| need.is_unmet());
        let own = unmet().filter_map(|(call, _)| *call).find(|call| call.function == mpi.call.function);
        let requests =
            unmet().filter_map(|(call, _)| *call).filter(|call| call.function != mpi.call.function);
        let earlier =
            mpi.thread.history.iter().skip(if mpi.is_polling { 0 } else { mpi.thread.current.len() });
        Waiters {
            ranks: RankSet::default(),
            call: waits::Call { location: thread.location(locate), ..describe(own.unwrap_or(mpi.call)) },
            polling: mpi.is_polling,
            worker: !thread.is_main(),
            requests: requests.take(MOST_REQUESTS).map(describe).collect(),
            waits_for: RankSet::default(),
            for_any: unmet().any(|(_, need)| need.is_for_any)
                || (mpi.quorum != Quorum::All && unmet().count() > 1),
            varied: false,
            history: earlier.take(MOST_HISTORY).map(describe).collect(),
        }
    }

    fn waiters(&self, locate: Locate) -> Vec<Waiters> {
        let mut groups = BTreeMap::<_, (Vec<&Thread>, Vec<Node>)>::new();
        for thread in self.threads.iter().filter(|it| it.mpi.is_some()) {
            let shown = self.builder.graph.shown(thread.node);
            let (threads, awaited) = groups.entry((thread.place(locate), shown.is_empty())).or_default();
            threads.push(thread);
            awaited.extend(shown);
        }
        let mut known = HashMap::new();
        let mut waiters = Vec::new();
        for (threads, mut awaited) in groups.into_values().take(MOST_GROUPS) {
            awaited.sort();
            awaited.dedup();
            let (first, shown) = (threads[0], self.builder.graph.shown(threads[0].node));
            let parts: Vec<RankSet> = awaited.iter().map(|&node| self.ranks_at(node, &mut known)).collect();
            let firsts: Vec<RankSet> = shown.iter().map(|&node| self.ranks_at(node, &mut known)).collect();
            let (mut waits_for, firsts): (RankSet, RankSet) =
                (parts.iter().collect(), firsts.iter().collect());
            let varied = firsts != waits_for;
            let group = first.mpi.as_ref().map(|mpi| self.waiters_of(first, mpi, locate));
            if threads.len() == 1 && waits_for.len() > 1 && group.as_ref().is_some_and(|it| it.for_any) {
                waits_for = waits_for.without(&first.rank.into());
            }
            let ranks = threads.iter().map(|it| it.rank).collect();
            waiters.extend(group.map(|group| Waiters { ranks, waits_for, varied, ..group }));
        }
        waiters.sort_by_key(|it| (it.worker, it.ranks.len(), it.ranks.first()));
        waiters
    }

    /// The latest send of a class of unmatched messages, as far as the record still has it.
    pub(crate) fn send_of(
        &self,
        receiver: &RankRecord,
        id: u64,
        class: &Class,
        locate: Locate,
    ) -> Option<waits::Call> {
        let (sender, number) =
            (self.builder.job.record(class.sender)?, receiver.objects.get(&id)?.rank as i32);
        let index = class.tag.map_or_else(|index| index, Tally::index_of);
        let sends = sends_in(sender, id, number, index);
        if let Some(send) = sends.into_iter().find(|it| class.tag == Ok(it.tag)) {
            return Some(sender.describe(send, locate));
        }
        let (function, peer) = ("a send".to_owned(), Some(format!("to rank {}", receiver.rank)));
        Some(waits::Call { function, peer, tag: class.tag.ok(), ..Default::default() })
    }

    pub(crate) fn peer_of(&self, record: &RankRecord, call: &Call) -> Option<Rank> {
        let object = record.objects.get(&call.object)?;
        self.builder.directory.member(record, object, peers_of(object), call.peer)
    }

    pub fn waits(&self, locate: Locate) -> Waits {
        let awaited = self.awaited().iter().map(|it| it.rank).collect();
        Waits { waiters: self.waiters(locate), awaited, ..self.queues(locate) }
    }

    pub(crate) fn queues(&self, locate: Locate) -> Waits {
        let (job, traffic) = (self.builder.job, &self.builder.traffic);
        let is_steady = |record: &&RankRecord| record.is_reliable;
        let inboxes = traffic
            .0
            .iter()
            .filter_map(|(&(rank, id), inbox)| Some((self.builder.trusted(rank, id)?.0, id, inbox)));
        let classes =
            inboxes.flat_map(|(receiver, id, inbox)| inbox.classes.iter().map(move |it| (receiver, id, it)));
        let sends =
            classes.filter(|(_, id, it)| it.left > 0 && self.builder.trusted(it.sender, *id).is_some());
        let receives = job
            .records()
            .filter(is_steady)
            .flat_map(|it| open_receives(it).into_iter().map(move |call| (it, call)));
        let receives = receives.filter(|(record, call)| {
            call.peer != record.constants.proc_null && traffic.is_starved(record, call, true)
        });
        let counts = [sends.clone().count(), receives.clone().count()];
        let queued_send = |(receiver, id, class): (_, _, &Class)| {
            Some(Queued {
                rank: class.sender,
                call: self.send_of(receiver, id, class, locate)?,
                times: class.left,
            })
        };
        let queued_receive = |(record, call): (&RankRecord, _)| Queued {
            rank: record.rank,
            call: record.describe(call, locate),
            times: 1,
        };
        Waits {
            sends: sends.take(MOST_QUEUED).filter_map(queued_send).collect(),
            receives: receives.take(MOST_QUEUED).map(queued_receive).collect(),
            omitted: counts.iter().map(|count| count.saturating_sub(MOST_QUEUED) as u64).sum(),
            ..Waits::default()
        }
    }
}
