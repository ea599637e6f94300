//! Which rank of the world has which number in a communicator.

use std::collections::HashMap;

use rankscope_model::Rank;
use rankscope_mpi::RankRecord;
use rankscope_mpi::raw::{Group, Object};

use crate::Job;

/// For groups too large for the probe to ask about: what each member says of itself.
#[derive(Default)]
pub struct Directory(HashMap<(u64, u64, u32), Rank>);

impl Directory {
    pub fn of(job: &Job) -> Self {
        let unlisted = |record: &'_ RankRecord| -> Vec<_> {
            let objects = record.objects.values().filter(|object| object.members.length == 0);
            objects.map(|object| ((object.id, object.members.hash, object.rank), record.rank)).collect()
        };
        Self(job.records().flat_map(unlisted).collect())
    }

    pub fn member(&self, record: &RankRecord, object: &Object, group: &Group, number: i32) -> Option<Rank> {
        let by_own_word = || self.0.get(&(object.id, group.hash, number.try_into().ok()?)).copied();
        record.member(group, number).or_else(by_own_word).filter(|rank| rank.0 < record.size)
    }

    /// `None` stands for a member that is not known.
    pub fn members(&self, record: &RankRecord, object: &Object, group: &Group) -> Vec<Option<Rank>> {
        match record.members(group) {
            Some(members) => members.map(|rank| (rank.0 < record.size).then_some(rank)).collect(),
            None => (0..group.size.min(record.size) as i32)
                .map(|it| self.member(record, object, group, it))
                .collect(),
        }
    }
}
