//! One node's share in the vigil over a launch on several.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rankscope_model::Rank;
use rankscope_model::end::MpiPhase;
use rankscope_waits::{Stuck, View};

use super::{Agent, FIRST_RETRY, Pace, Vigil};
use crate::agent::peers::Progress;

/// The root sees all of a deadlock, and so gets the first word.
const ROOT_FIRST: Duration = Duration::from_secs(15);

fn is_at_rest(pace: &Pace) -> bool {
    pace.view.record.is_some() || !pace.view.threads.is_empty()
}

impl Vigil {
    pub fn has_rank_in_mpi_init(&self) -> bool {
        self.paces.values().any(|pace| pace.phase == MpiPhase::Starting)
    }

    pub fn views_at_rest(&self) -> BTreeMap<Rank, View> {
        self.paces
            .iter()
            .filter(|(_, it)| is_at_rest(it))
            .map(|(rank, it)| (*rank, it.view.clone()))
            .collect()
    }
}

impl Agent<'_> {
    /// Whether a deadlock among this node's ranks is left to the root for now.
    pub(super) fn leaves_to_root(&self, index: usize, vigil: &mut Vigil, now: Instant) -> bool {
        let is_first =
            vigil.retry.is_none() && self.launches.get(&index).is_some_and(|it| it.afar.is_linked());
        if is_first {
            vigil.retry = Some((now + ROOT_FIRST, FIRST_RETRY));
        }
        is_first
    }

    pub(in crate::agent) fn progress(&self, index: usize, vigil: &Vigil) -> Progress {
        let mut ranks = self.processes.ranks(index).into_values().filter_map(|id| self.processes.get(id));
        if ranks.all(|it| it.is_launcher) {
            return Progress::default();
        }
        let limit = self.options.hang_after.unwrap_or(self.options.notice_after);
        Progress {
            quiet: Some(vigil.quiet),
            is_starting: vigil.quiet >= limit && self.is_starting(index, vigil),
            is_moving: vigil.paces.is_empty() || !vigil.paces.values().all(is_at_rest),
        }
    }

    /// As `find_deadlock` does, for those of `threads` that are on this node.
    pub(in crate::agent) fn confirm(
        &self,
        index: usize,
        vigil: &mut Vigil,
        threads: &[(Rank, i32, u64)],
    ) -> bool {
        let Some(shown) = self.launches.get(&index).map(|it| &it.afar.shown) else { return false };
        let (now, mut is_confirmed) = (Instant::now(), true);
        for &(rank, tid, bytes_in_doubt) in threads {
            let Some((pace, view)) = vigil.paces.get_mut(&rank).zip(shown.ranks.get(&rank)) else { continue };
            let Some(process) = self.processes.get(pace.id) else { return false };
            vigil.is_stale |= pace.update(process, now);
            pace.wants_threads |= view.record.as_ref().is_some_and(|record| record.is_concurrent);
            is_confirmed &=
                pace.confirms(process.pid(), &Stuck { rank, tid, is_in_mpi: true, bytes_in_doubt }, now)
                    && !(pace.wants_threads && view.threads.is_empty());
        }
        is_confirmed
    }
}

/// For how long a launch may stand still while it starts.
pub fn start_up_limit(limit: Duration) -> Duration {
    limit.saturating_mul(super::START_UP_FACTOR).max(super::LEAST_START_UP)
}
