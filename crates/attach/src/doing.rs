//! Says what the blocked threads of a few ranks wait for: which lock and its holder, which file or pipe.

use std::collections::BTreeSet;

use rankscope_activity::Watcher;
use rankscope_model::activity::{self, Activity, Holder};
use rankscope_model::glimpse::Doing;
use rankscope_model::stacks::Stack;
use rankscope_model::{Frame, Location, Rank, frame};
use rankscope_observe::Observer;

use crate::reading::Member;

const MOST_RANKS: usize = 8;
/// Of a larger group, the first rank speaks for all.
const SMALL_GROUP: u64 = 3;

fn place(frames: &[Frame]) -> Option<Location> {
    frame::user_location(frames).cloned()
}

/// The ranks that are worth the closer look. `stacks` have the odd ones first.
pub fn chosen(members: &[Member], stacks: &[Stack]) -> BTreeSet<Rank> {
    let has_blocked =
        |member: &&Member| member.is_readable && member.shown().any(|reading| reading.is_blocked);
    let mut chosen = BTreeSet::new();
    for stack in stacks {
        let blocked = members.iter().filter(|member| stack.ranks.contains(member.rank)).filter(has_blocked);
        let wanted = if stack.ranks.len() <= SMALL_GROUP { MOST_RANKS } else { 1 };
        chosen.extend(blocked.take(wanted.min(MOST_RANKS - chosen.len())).map(|member| member.rank));
    }
    chosen
}

fn holder(activity: &Activity) -> Option<i32> {
    match &activity.doing {
        activity::Doing::Waiting(activity::Wait { holder: Holder::Thread(thread), .. }) => Some(*thread),
        _ => None,
    }
}

fn is_telling(doing: &activity::Doing, is_in_mpi: bool) -> bool {
    use activity::Doing::*;
    match doing {
        Running | Unknown | Ended => false,
        // That is only how MPI waits.
        Sleeping(_) | Polling { .. } if is_in_mpi => false,
        Sleeping(milliseconds) => *milliseconds >= Some(1000),
        _ => true,
    }
}

pub fn of(observer: &Observer, member: &Member) -> Vec<Doing> {
    let activities = Watcher::default().glance_with_peers(observer, member.pid);
    let told = |activity: &Activity| {
        let reading = member.shown().find(|reading| reading.tid.0 == activity.tid)?;
        let frames = reading.thread.stack.frames();
        let is_silent = !is_telling(&activity.doing, frame::mpi_call(&frames).is_some());
        // This is a second look, and a thread that has gone on since the first would be misdescribed.
        let line = |frames| place(frames).map(|it| (it.function, it.line));
        let is_same = reading.is_blocked && !is_silent && line(&frames) == line(&activity.frames);
        let is_holder = activities.iter().any(|other| holder(other) == Some(activity.tid));
        let predicate = match is_same {
            true => rankscope_diagnose::predicate(activity),
            false => is_holder.then(|| "is here".to_owned())?,
        };
        Some(Doing { thread: activity.tid, predicate, location: place(&frames) })
    };
    activities.iter().filter_map(told).collect()
}
