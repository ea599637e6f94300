//! One node's answers. The root gives them for its own ranks too.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rankscope_model::{Rank, RankSet};
use rankscope_waits::{Blame, Digest, Job, Proof, Rigour, Shown, View, doubts};

use super::protocol::{Answer, Depth, Question, Trouble, Verdict};
use super::readers::Trace;
use crate::agent::Agent;
use crate::agent::standstill::Sites;
use crate::agent::vigil::Vigil;

/// Within this time, more trouble is part of the same, and the first survey is the one to keep.
pub const ONE_TROUBLE: Duration = Duration::from_secs(30);

/// This node's threads that a proof rests on, each with its bytes in doubt.
fn threads_in(job: &Job, proof: &Proof) -> Vec<(Rank, i32, u64)> {
    let threads = |&rank: &Rank| {
        let is_in_doubt = proof.in_doubt.contains(rank);
        doubts(job, rank)
            .into_iter()
            .map(move |(tid, bytes)| (rank, tid, if is_in_doubt { bytes } else { 0 }))
    };
    job.ranks.keys().filter(|&&rank| proof.stuck.contains(rank)).flat_map(threads).collect()
}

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
                    answer = self.frugally(index, |agent| agent.show_all(index, &mut vigil, Depth::Calls));
                }
                self.settle_checks();
                answer.part = self.part(index);
                let failure =
                    trouble.failure.as_deref().filter(|_| trouble.occasion == Some(crate::Occasion::Failure));
                failure.into_iter().for_each(|end| self.hold_for_prompt(index, Some(end)));
            }
            Question::Snapshot => answer.part.seen = self.snapshot_here(index),
            Question::Records(depth) => {
                answer = self.frugally(index, |agent| agent.show_all(index, &mut vigil, *depth))
            }
            Question::Digest(depth) => {
                self.afar(index).shown =
                    self.frugally(index, |agent| agent.job_at(index, &mut vigil, *depth));
                answer.digest = self.digest(index, *depth);
            }
            Question::Focus(ranks) => {
                let shown = self.afar(index).shown.ranks.iter().filter(|(rank, _)| ranks.contains(**rank));
                let views = shown.map(|(rank, view)| (*rank, view.clone())).collect();
                answer = self.frugally(index, |agent| agent.show(index, views));
            }
            Question::Confirm(threads) => answer.is_refuted = !self.confirm(index, &mut vigil, threads),
            Question::ConfirmRanks(proof) => {
                let threads = threads_in(&self.afar(index).shown, proof);
                answer.is_refuted = !self.confirm(index, &mut vigil, &threads);
            }
            Question::Stacks { ranks, as_digest } => {
                answer =
                    self.frugally(index, |agent| agent.show_stacks(index, &mut vigil, ranks, *as_digest));
            }
            Question::Locate(traces) => answer = self.frugally(index, |agent| agent.locate(index, traces)),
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

    fn job_at(&mut self, index: usize, vigil: &mut Vigil, depth: Depth) -> Job {
        match depth {
            Depth::Blocked => self.job_of(index, vigil.views_at_rest()),
            Depth::Calls => self.job_of(index, self.views(index)),
            Depth::Threads => self.whole_job(index, vigil),
            Depth::Ending => self.hung_job(index, vigil),
        }
    }

    /// Of the ranks as they were last looked at for the root.
    pub(super) fn digest(&self, index: usize, depth: Depth) -> Digest {
        let Some(launch) = self.launches.get(&index) else { return Digest::default() };
        let rigour = if matches!(depth, Depth::Blocked) { Rigour::Proof } else { Rigour::Suspicion };
        let sites = Sites::new(self, index);
        Digest::of(&launch.afar.shown, rigour, |rank, address| sites.offset(rank, address))
    }

    fn locate(&self, index: usize, traces: &[(Rank, Vec<u64>)]) -> Answer {
        let (sites, mut answer) = (Sites::new(self, index), Answer::default());
        for key in traces {
            if !self.observer.context.is_frugal() {
                answer.places.extend(sites.locate(key.0, &key.1).map(|place| (key.clone(), place)));
            } else if let Some((program, frames)) = sites.frames(key.0, &key.1) {
                answer.unread_places.push((key.clone(), Trace { program, frames }));
            }
        }
        answer
    }

    /// Reads the records of `views` once more, to be sent.
    pub(super) fn show(&self, index: usize, views: BTreeMap<Rank, View>) -> Answer {
        let (living, launch, mut answer) =
            (self.processes.ranks(index), self.launches.get(&index), Answer::default());
        for (rank, view) in views {
            let process = living.get(&rank).and_then(|&id| self.processes.get(id));
            let own = process.and_then(|it| it.record.as_ref());
            let record = own.or_else(|| Some(&launch?.departed.get(&rank)?.record));
            answer.failed_threads.extend(own.map(|it| (rank, it.head().end.tid)).filter(|it| it.1 != 0));
            let unread = process.filter(|_| self.observer.context.is_frugal() && !view.threads.is_empty());
            answer.unread_programs.extend(unread.and_then(|it| Some((rank, it.pid().executable()?))));
            answer.views.push(Shown::new(rank, view, record.map(|it| it.mpi())));
        }
        answer
    }

    /// Also remembers what the records said.
    fn show_all(&mut self, index: usize, vigil: &mut Vigil, depth: Depth) -> Answer {
        let Job { size, ranks } = self.job_at(index, vigil, depth);
        let answer = self.show(index, ranks);
        self.afar(index).shown =
            Job { size, ranks: answer.views.iter().map(|it| (it.rank, it.view())).collect() };
        answer
    }

    fn show_stacks(
        &mut self,
        index: usize,
        vigil: &mut Vigil,
        ranks: &RankSet,
        as_digest: Option<Depth>,
    ) -> Answer {
        let mut job = self.afar(index).shown.clone();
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
        let Some(depth) = as_digest else {
            job.ranks.values_mut().for_each(|view| view.record = None);
            return Answer { is_refuted, ..self.show(index, job.ranks) };
        };
        self.afar(index).shown.ranks.extend(job.ranks);
        Answer { is_refuted, digest: self.digest(index, depth), ..Answer::default() }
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
