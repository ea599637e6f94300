//! One node's answers. The root gives them for its own ranks too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rankscope_model::{Rank, RankSet};
use rankscope_waits::{Blame, Job, View};

use super::protocol::{Answer, Depth, Question, Shown, Tape, Trouble, Verdict};
use crate::agent::Agent;
use crate::agent::standstill::Sites;
use crate::agent::vigil::Vigil;

/// Within this time, more trouble is part of the same, and the first survey is the one to keep.
pub const ONE_TROUBLE: Duration = Duration::from_secs(30);

impl Agent<'_> {
    pub(super) fn answer(&mut self, index: usize, question: &Question) -> Answer {
        let mut vigil = std::mem::take(&mut self.launch_mut(index).vigil);
        let mut answer = Answer::default();
        match question {
            Question::Progress { with_part } => {
                answer.progress = self.progress(index, &vigil);
                answer.part = if *with_part { self.part(index) } else { Default::default() };
            }
            Question::Survey { trouble, with_records } => {
                self.survey_for_root(index, trouble);
                if *with_records {
                    answer.views = self.show(index, self.job_of(index, self.views(index)));
                }
                self.settle_checks();
                answer.part = self.part(index);
            }
            Question::Records(depth) => {
                let job = match depth {
                    Depth::Blocked => self.job_of(index, vigil.views_at_rest()),
                    Depth::Threads => self.whole_job(index, &mut vigil),
                };
                answer.views = self.show(index, job);
            }
            Question::Confirm(threads) => answer.is_refuted = !self.confirm(index, &mut vigil, threads),
            Question::Stacks(ranks) => answer = self.show_stacks(index, &mut vigil, ranks),
            Question::Locate(traces) => {
                let sites = Sites::new(self, index);
                let place = |it: &(Rank, Vec<u64>)| Some((it.clone(), sites.locate(it.0, &it.1)?));
                answer.places = traces.iter().filter_map(place).collect();
            }
            Question::Pronounce(verdict) => self.take_verdict(index, &vigil, verdict),
            Question::Terminate if self.launch_mut(index).termination.is_none() => self.terminate(index),
            Question::Terminate | Question::Release => {}
        }
        self.launch_mut(index).vigil = vigil;
        answer
    }

    fn survey_for_root(&mut self, index: usize, trouble: &Trouble) {
        self.sweep();
        let now = self.now();
        let launch = self.launch_mut(index);
        let is_recent = launch.afar.surveyed_at.is_some_and(|at| at.elapsed() < ONE_TROUBLE);
        let is_due = !is_recent && launch.seen.known_since.is_none() && launch.seen.stop.is_none();
        if trouble.is_known {
            launch.seen.known_since.get_or_insert(now);
        }
        if is_due {
            launch.afar.surveyed_at = Some(Instant::now());
            launch.afar.failure = trouble.failure.as_deref().cloned();
            self.survey(index);
        }
    }

    /// Reads the records of `job` once more, to be sent, and remembers what they said.
    pub(super) fn show(&mut self, index: usize, job: Job) -> Vec<Shown> {
        let (living, launch) = (self.processes.ranks(index), self.launches.get(&index));
        let show = |(rank, view): (Rank, View)| {
            let own = living.get(&rank).and_then(|&id| self.processes.get(id)?.record.as_ref());
            let record = own.or_else(|| Some(&launch?.departed.get(&rank)?.record));
            Shown {
                rank,
                tape: record.filter(|_| view.record.is_some()).and_then(|it| Tape::of(it.mpi())),
                polling: view.record.iter().flat_map(|it| &it.threads).map(|it| it.is_polling).collect(),
                threads: view.threads,
                failed_thread: own.map(|it| it.head().end.tid).filter(|&tid| tid != 0),
            }
        };
        let views: Vec<Shown> = job.ranks.into_iter().map(show).collect();
        let ranks = views.iter().map(|it| (it.rank, it.view())).collect();
        self.afar(index).shown = Job { size: job.size, ranks };
        views
    }

    fn show_stacks(&mut self, index: usize, vigil: &mut Vigil, ranks: &RankSet) -> Answer {
        let mut job = std::mem::take(&mut self.afar(index).shown);
        job.ranks.retain(|rank, _| ranks.contains(*rank));
        self.afar(index).states = self.add_stacks(vigil, &mut job);
        let now = self.views(index);
        let pulses =
            |view: &View| Some(view.record.as_ref()?.threads.iter().map(|it| it.pulse).collect::<Vec<_>>());
        let has_moved = |(rank, view): (&Rank, &View)| {
            let both = pulses(view).zip(now.get(rank).and_then(pulses));
            both.is_some_and(|(then, now)| !rankscope_mpi::is_unchanged(&then, &now))
        };
        let is_refuted = job.ranks.iter().any(has_moved);
        let show = |(rank, view): (Rank, View)| Shown {
            rank,
            tape: None,
            polling: Vec::new(),
            threads: view.threads,
            failed_thread: None,
        };
        Answer { is_refuted, views: job.ranks.into_iter().map(show).collect(), ..Answer::default() }
    }

    fn take_verdict(&mut self, index: usize, vigil: &Vigil, verdict: &Verdict) {
        let Verdict { standstill, threads, accomplices, activities } = verdict.clone();
        let mut ranks: BTreeMap<Rank, View> =
            vigil.paces.keys().map(|&rank| (rank, View::default())).collect();
        ranks.extend(activities.into_iter().map(|(rank, threads)| (rank, View { record: None, threads })));
        let blame = Blame { shape: standstill.shape.clone(), threads, accomplices, clues: Vec::new() };
        let states = std::mem::take(&mut self.afar(index).states);
        let job = Job { size: self.launch_mut(index).seen.size, ranks };
        self.record_standstill(index, vigil, &job, &states, standstill, (blame, Default::default()));
    }
}
