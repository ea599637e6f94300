//! Near misses, and other things that may be why threads wait.

use std::collections::BTreeMap;

use rankscope_model::end::MpiPhase;
use rankscope_model::waits::{Clue, Difference};
use rankscope_model::{Rank, RankSet};
use rankscope_mpi::raw::Call;
use rankscope_mpi::raw::functions::Action;
use rankscope_mpi::raw::predefined::ANY_TAG;
use rankscope_mpi::{Locate, RankRecord, function_of, peers_of};

use crate::analysis::{Analysis, Thread};
use crate::collectives::{Recorded, Side};
use crate::needs::Strength;
use crate::traffic::{Class, is_send};

/// Each takes a look through all unmatched messages.
const MOST_NEAR_MISSES: usize = 64;

impl Analysis<'_> {
    /// How an unmatched message differs from what a receive asks for, if in one thing only.
    fn difference(
        &self,
        record: &RankRecord,
        receive: &Call,
        to: Rank,
        id: u64,
        class: &Class,
    ) -> Option<Difference> {
        let is_from_any = receive.peer == record.constants.any_source;
        let differences = [
            (Difference::Tag, receive.tag != ANY_TAG && class.tag.ok()? != receive.tag),
            (Difference::Communicator, id != receive.object),
            (Difference::Source, !is_from_any && self.peer_of(record, receive) != Some(class.sender)),
            (Difference::Destination, to != record.rank),
        ];
        let mut found = differences.into_iter().filter(|(_, differs)| *differs).map(|(what, _)| what);
        let first = found.next().filter(|_| found.next().is_none())?;
        // Most programs use one tag for all, and a message to another rank is mostly meant for that one.
        let is_abandoned = || self.builder.job.record(to).is_some_and(RankRecord::is_finalizing);
        (first != Difference::Destination || (!is_from_any && is_abandoned())).then_some(first)
    }

    fn near_miss(&self, record: &RankRecord, receive: &Call, locate: Locate) -> Option<Clue> {
        let inboxes = self.builder.traffic.0.iter();
        let classes =
            inboxes.flat_map(|(&(to, id), inbox)| inbox.classes.iter().map(move |class| (to, id, class)));
        let is_trusted = |to, id, class: &Class| {
            self.builder.trusted(to, id).and(self.builder.trusted(class.sender, id)).is_some()
        };
        let (differs, to, id, class) = classes
            .filter(|(to, id, class)| class.left > 0 && is_trusted(*to, *id, class))
            .filter_map(|(to, id, class)| {
                Some((self.difference(record, receive, to, id, class)?, to, id, class))
            })
            .min_by_key(|(differs, ..)| *differs)?;
        let send = self.send_of(self.builder.job.record(to)?, id, class, locate)?.into();
        let receive = record.describe(receive, locate).into();
        Some(Clue::NearMiss { receiver: record.rank, receive, sender: class.sender, send, differs })
    }

    fn behind(&self, record: &RankRecord, receive: &Call) -> Option<Clue> {
        let object =
            record.objects.get(&receive.object).filter(|_| receive.peer == record.constants.any_source)?;
        let members = self.builder.directory.members(record, object, peers_of(object));
        let mut by_count: BTreeMap<u32, Vec<Rank>> = BTreeMap::new();
        for (member, number) in members.into_iter().zip(0..).filter(|(it, _)| *it != Some(record.rank)) {
            let tallies =
                record.channels.get(&(object.id, number, false)).map(|it| it.received).unwrap_or_default();
            let count = tallies.iter().fold(0, |sum, it| it.count.wrapping_add(sum));
            by_count.entry(count).or_default().push(member?);
        }
        let [(sent, few), (others_sent, many)] = <[_; 2]>::try_from(Vec::from_iter(by_count)).ok()?;
        (few.len() < many.len()).then(|| Clue::Behind {
            receiver: record.rank,
            ranks: few.into_iter().collect(),
            sent,
            others_sent,
        })
    }

    fn disagreement(&self, key: (u64, u64), locate: Locate) -> Option<Clue> {
        let sides = self.builder.meetings.get(&key)?.sides.iter().filter(|(terms, _)| !terms.has_failed);
        let side = |(_, it): (_, &Side<Recorded>)| {
            let (record, call) = it.first;
            let is_in_it = |thread: &&Thread| {
                thread.rank == record.rank
                    && thread.mpi.as_ref().is_some_and(|mpi| (mpi.call.object, mpi.call.number) == key)
            };
            let mut call = record.describe(call, locate);
            call.location =
                self.threads.iter().find(is_in_it).and_then(|it| it.location(locate)).or(call.location);
            (it.ranks.iter().copied().collect(), call)
        };
        let mut sides: Vec<(RankSet, _)> = sides.take(8).map(side).collect();
        sides.sort_by_key(|(ranks, _)| (ranks.len(), std::cmp::Reverse(ranks.first())));
        (sides.len() > 1).then_some(Clue::Disagreement { sides })
    }

    /// Only errors that are still in a thread's history: an older one has been dealt with.
    fn errors(&self, ranks: &RankSet, locate: Locate) -> Vec<Clue> {
        let mut errors: BTreeMap<(u16, i32), (Vec<Rank>, &RankRecord, &Call)> = BTreeMap::new();
        for record in ranks.iter().filter_map(|rank| self.builder.job.record(rank)) {
            if let Some(call) =
                record.threads.iter().find_map(|it| it.history.iter().find(|call| call.error != 0))
            {
                let class = call.error & record.constants.error_class;
                errors
                    .entry((call.function, class))
                    .or_insert((Vec::new(), record, call))
                    .0
                    .push(record.rank);
            }
        }
        let clue = |(ranks, record, call): (Vec<Rank>, &RankRecord, _)| Clue::Error {
            ranks: ranks.into_iter().collect(),
            call: record.describe(call, locate).into(),
            library: record.library,
        };
        errors.into_values().take(3).map(clue).collect()
    }

    /// For the waits of `threads`, which are for `awaited`.
    pub(crate) fn clues(&self, threads: &[&Thread], awaited: &RankSet, locate: Locate) -> Vec<Clue> {
        let waits = || threads.iter().filter_map(|it| it.mpi.as_ref());
        let unmet = || {
            waits()
                .flat_map(|mpi| {
                    mpi.operations.iter().filter_map(move |(call, need)| Some((mpi.record, (*call)?, need)))
                })
                .filter(|(.., it)| it.is_unmet())
        };
        let is_message =
            |call| matches!(function_of(call).action, Action::Receive | Action::Probe | Action::SendReceive);
        let starved = unmet()
            .filter(|(_, call, need)| need.strength == Strength::Hard && is_message(call) && !is_send(call));
        let mut meetings: Vec<(u64, u64)> = unmet()
            .filter(|(_, call, _)| matches!(function_of(call).action, Action::Collective(_)))
            .map(|(_, call, _)| (call.object, call.number))
            .collect();
        meetings.sort();
        meetings.dedup();
        let mut clues: Vec<Clue> =
            meetings.into_iter().filter_map(|key| self.disagreement(key, locate)).take(2).collect();
        clues.extend(starved.take(MOST_NEAR_MISSES).filter_map(|(record, call, _)| {
            self.near_miss(record, call, locate).or_else(|| self.behind(record, call))
        }));
        clues.dedup();
        let own: RankSet = threads.iter().map(|it| it.rank).collect();
        clues.extend(self.errors(&[&own, awaited].into_iter().collect(), locate));
        let has_left =
            |rank: &Rank| self.builder.job.record(*rank).is_some_and(|it| it.phase == MpiPhase::Finalized);
        let departed: RankSet = awaited.iter().filter(has_left).collect();
        clues.extend((!departed.is_empty()).then_some(Clue::Departed(departed)));
        clues
    }
}
