//! What one-sided synchronisation needs of other ranks.

use rankscope_model::Rank;
use rankscope_mpi::raw::functions::{Action, Epoch};
use rankscope_mpi::raw::{ABSENT, COMPLETE_TAG, Call, Group, Object, POST_TAG, Tally, lock};
use rankscope_mpi::{RankRecord, function_of};

use crate::needs::{Builder, Need, Strength, node_of};

impl Builder<'_> {
    /// The ranks of `group`, and those of them whose signal has not been sent.
    fn signallers(
        &self,
        record: &RankRecord,
        window: &Object,
        group: &Group,
        tag: i32,
    ) -> Option<(Vec<Rank>, Vec<Rank>)> {
        let tallies = |record: &RankRecord, peer: Rank| {
            let channel = record.channels.get(&(window.id, peer.0 as i32, true));
            channel.map_or((0, 0), |it| {
                (it.sent[Tally::index_of(tag)].count, it.received[Tally::index_of(tag)].count)
            })
        };
        let (all, mut silent): (Vec<Rank>, _) = (record.members(group)?.collect(), Vec::new());
        for &rank in &all {
            let (theirs, _) = self.trusted(rank, window.id)?;
            if tallies(theirs, record.rank).0 == tallies(record, rank).1 {
                silent.push(rank);
            }
        }
        Some((all, silent))
    }

    /// The targets of a lock, and the other ranks whose locks on them are in its way.
    fn lock_holders(
        &self,
        record: &RankRecord,
        window: &Object,
        call: &Call,
        step: Epoch,
    ) -> Option<(Vec<Rank>, Vec<Rank>)> {
        let members: Vec<Rank> =
            self.directory.members(record, window, &window.members).into_iter().collect::<Option<_>>()?;
        let locks = |record: &RankRecord| -> Vec<(i32, u32)> {
            let channels = record.channels.range((window.id, 0, false)..=(window.id, i32::MAX, false));
            channels.filter(|(_, it)| it.lock != 0).map(|(_, it)| (it.peer, it.lock)).collect()
        };
        let is_about = |target: i32| call.peer == ABSENT || call.peer == target;
        let is_exclusive = match step {
            Epoch::Lock => call.detail == record.constants.lock_exclusive.into(),
            _ => locks(record).into_iter().any(|(target, held)| is_about(target) && held == lock::EXCLUSIVE),
        };
        // Where locks are taken late, two seem to have one, and either may be the one that moves its data.
        let is_at_work = |record: &RankRecord, target: i32| {
            record.threads.iter().flat_map(|it| &it.current).any(|it| {
                let is_moving = matches!(function_of(it).action, Action::Epoch(Epoch::Unlock | Epoch::Flush));
                is_moving
                    && it.object == window.id
                    && (it.peer == target || it.peer == ABSENT || target == ABSENT)
            })
        };
        let is_in_way = |rank: &Rank| {
            self.trusted(*rank, window.id).filter(|_| *rank != record.rank).is_some_and(|(theirs, view)| {
                (is_exclusive && view.locks_all != 0 && !is_at_work(theirs, call.peer))
                    || locks(theirs).into_iter().any(|(target, held)| {
                        is_about(target)
                            && (is_exclusive || held == lock::EXCLUSIVE)
                            && !is_at_work(theirs, target)
                    })
            })
        };
        let targets =
            members.iter().zip(0..).filter(|(_, number)| is_about(*number)).map(|(rank, _)| *rank).collect();
        Some((targets, members.iter().copied().filter(is_in_way).collect()))
    }

    pub fn epoch(&mut self, record: &RankRecord, window: &Object, call: &Call, step: Epoch) -> Option<Need> {
        self.trusted(record.rank, window.id)?;
        let (mut partners, awaited) = match step {
            Epoch::Post => return None,
            Epoch::Start | Epoch::Complete => self.signallers(record, window, &window.targets, POST_TAG)?,
            Epoch::Wait => self.signallers(record, window, &window.origins, COMPLETE_TAG)?,
            Epoch::Lock | Epoch::Unlock | Epoch::Flush => self.lock_holders(record, window, call, step)?,
        };
        partners.extend(&awaited);
        let is_met = awaited.is_empty();
        let (any, shown) = (
            self.graph.any(partners.into_iter().map(node_of)),
            self.graph.all(awaited.into_iter().map(node_of)),
        );
        Some(match step {
            _ if is_met => Need::on(Strength::Met, any),
            Epoch::Wait => Need::on(Strength::Hard, shown),
            // A library may put off the waiting until the data moves, and take locks as late as that.
            _ => Need { shown, ..Need::on(Strength::Soft, any) },
        })
    }
}
