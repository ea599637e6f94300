//! Puts the nodes' looks together, and works out who waits for whom.

use std::time::Duration;

use rankscope_cluster::debugging::{Answer, Question};
use rankscope_model::waits::Waits;
use rankscope_model::{Observation, RankSet};
use rankscope_waits::{Analysis, Job, Rigour, Shown};

use crate::Session;

impl Session {
    fn waits(&mut self, records: Vec<Shown>) -> Waits {
        let job = Job { size: self.size, ranks: records.iter().map(|it| (it.rank, it.view())).collect() };
        let analysis = Analysis::of(&job, Rigour::Suspicion);
        let ask = |wanted| self.agents.ask(Question::Locate(wanted)).places;
        rankscope_waits::with_places(|locate| analysis.waits(locate), ask)
    }

    fn look(&mut self) -> Answer {
        let answer = self.agents.ask(Question::Look(None));
        match answer.seen.ends.first().filter(|_| answer.seen.hosts.len() > 1) {
            Some(failure) => self.agents.ask(Question::Look(Some(failure.clone().into()))),
            None => answer,
        }
    }

    /// The job as it is now, and then as it was when it failed, if it has.
    pub(crate) fn observe(&mut self) -> Vec<Observation> {
        let Answer { mut seen, records, .. } = self.look();
        self.hear(Duration::ZERO);
        if seen.stacks.to_vec().is_empty() && !self.verdict.is_empty() {
            return self.verdict.clone();
        }
        let judged: RankSet =
            self.verdict.iter().flat_map(|launch| &launch.ends).map(|end| &end.ranks).collect();
        seen.ends.retain(|end| !end.ranks.intersects(&judged));
        if seen.hosts.len() == 1 {
            seen.hosts.clear();
        }
        let standstill = self.verdict.iter().find(|launch| launch.standstill.is_some());
        seen.waits = match standstill {
            Some(launch) => launch.waits.clone(),
            None if records.is_empty() => Waits::default(),
            None => self.waits(records),
        };
        seen.size = self.size;
        [seen].into_iter().chain(self.verdict.iter().cloned()).collect()
    }
}
