//! The root's watch over all nodes of a launch, for progress and for deadlocks.
//!
//! Nothing is concluded from a round in which any rank's agent has not answered.

use std::collections::BTreeSet;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use rankscope_model::waits::{Shape, Standstill, Waits};
use rankscope_model::{Observation, RankSet};
use rankscope_tree::{Gathered, Nodes};
use rankscope_waits::{Analysis, Blame, Job, Rigour};

use super::GATHERING;
use super::protocol::{Answer, Depth, Progress, Question, Request, Trouble, Verdict};
use super::root::has_all;
use crate::Occasion;
use crate::agent::launch::Launch;
use crate::agent::standstill::judgement;
use crate::agent::vigil::shared::start_up_limit;
use crate::agent::{Agent, Form};

const BETWEEN_ROUNDS: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Watch {
    /// Of members, not yet acted on.
    pub trouble: Option<Trouble>,
    pub settled_at: Option<Instant>,
    /// The next round also brings what the members have seen, to be reported on this occasion.
    pub wanted: Option<Occasion>,
    pending: Option<(Receiver<Gathered<Answer>>, Option<Occasion>)>,
    asked_at: Option<Instant>,
    answered_at: Option<Instant>,
    /// All ranks are at rest, but no deadlock was proven: when to try again, and how long that pause is.
    retry: Option<(Instant, Duration)>,
    are_doors_closed: bool,
}

impl Watch {
    pub fn note_answer(&mut self) {
        self.answered_at = Some(Instant::now());
    }

    /// Whether any member still shows life.
    pub fn is_answered(&self) -> bool {
        self.answered_at.is_some_and(|at| at.elapsed() < GATHERING + 4 * BETWEEN_ROUNDS)
    }
}

fn is_whole(launch: &Launch, nodes: &Nodes) -> bool {
    has_all(launch)
        && launch.afar.roster.iter().all(|(node, it)| nodes.contains(node) || it.last_part.is_some())
}

impl Agent<'_> {
    pub(super) fn keep_watch(&mut self, index: usize) {
        let readers = self.readers(index);
        let (Some(root), Some(launch)) = (&self.peers.root, self.launches.get_mut(&index)) else { return };
        if !launch.afar.has_members() || launch.termination.is_some() {
            return;
        }
        let Some((pending, occasion)) = &launch.afar.watch.pending else {
            if launch.afar.watch.asked_at.is_none_or(|at| at.elapsed() >= BETWEEN_ROUNDS) {
                // The outer form may yet run another launcher.
                if self.form == Form::Inside && !launch.afar.watch.are_doors_closed && has_all(launch) {
                    launch.afar.watch.are_doors_closed = true;
                    root.close_doors();
                }
                let (name, watch) = (launch.afar.name.as_deref().unwrap_or_default(), &mut launch.afar.watch);
                let question = Question::Progress { with_part: watch.wanted.is_some() };
                watch.pending =
                    Some((root.ask(name, Request { readers, question }, GATHERING), watch.wanted.take()));
                watch.asked_at = Some(Instant::now());
            }
            return;
        };
        let (Ok(Gathered { mut answer, nodes, .. }), occasion) = (pending.try_recv(), *occasion) else {
            return;
        };
        launch.afar.watch.pending = None;
        if !nodes.is_empty() {
            launch.afar.watch.note_answer();
        }
        // An answer that has long lain here, or waited for others, no longer tells how things stand.
        let is_fresh = launch.afar.watch.asked_at.is_some_and(|at| at.elapsed() < GATHERING / 2);
        let may_judge =
            is_fresh && is_whole(launch, &nodes) && launch.holds.is_empty() && launch.survey_at.is_none();
        if let Some(occasion) = occasion.filter(|_| !self.launches.values().any(Launch::is_over)) {
            if !self.read_answer(index, &mut answer) {
                self.afar(index).watch.wanted.get_or_insert(occasion);
            }
            let part = self.localized(index, answer.part);
            self.afar(index).take_in(part, nodes, false);
            // A failure that has only just happened is reported with its survey, which is about to follow.
            if !self.launch_mut(index).is_over() {
                self.write_report(occasion);
            }
        }
        answer.progress.merge(self.answer(index, &Question::Progress { with_part: false }).progress);
        if may_judge {
            self.weigh(index, &answer.progress);
        }
    }

    fn weigh(&mut self, index: usize, &Progress { quiet, is_starting, is_moving }: &Progress) {
        let Some(quiet) = quiet else { return };
        let retry = &mut self.afar(index).watch.retry;
        if is_moving {
            *retry = None;
        } else if retry.is_none_or(|(at, _)| at <= Instant::now()) {
            let pause = retry.map_or(BETWEEN_ROUNDS, |(_, pause)| (pause * 2).min(LONGEST_PAUSE));
            *retry = Some((Instant::now() + pause, pause));
            if self.end_deadlock_everywhere(index).is_some() {
                return;
            }
        }
        let standstill =
            Standstill { quiet_ms: Some(quiet.as_millis() as u64), is_starting, ..Standstill::default() };
        match self.options.hang_after {
            Some(limit) if quiet >= if is_starting { start_up_limit(limit) } else { limit } => {
                self.end_hang_everywhere(index, standstill);
            }
            None if quiet >= self.options.notice_after && !self.has_noticed_stall => {
                self.notice_stall_everywhere(index, standstill);
            }
            _ => {}
        }
    }

    pub(super) fn ask_everyone(&mut self, index: usize, question: Question) -> Option<Answer> {
        let gathered = self.ask_all(index, question);
        is_whole(self.launch_mut(index), &gathered.nodes).then_some(gathered.answer)
    }

    fn gather_job(&mut self, index: usize, depth: Depth) -> Option<Job> {
        let views = self.ask_everyone(index, Question::Records(depth))?.views;
        Some(self.job_from(index, &views))
    }

    /// Returns whether none of the ranks has moved since its record was read.
    fn gather_stacks(&mut self, index: usize, job: &mut Job, ranks: RankSet) -> Option<bool> {
        let answer = self.ask_everyone(index, Question::Stacks { ranks, as_digest: None })?;
        for shown in answer.views {
            job.ranks.entry(shown.rank).or_default().threads = shown.threads;
        }
        Some(!answer.is_refuted)
    }

    /// All records are read before any is found unchanged, so there was a moment at which all held.
    fn end_deadlock_everywhere(&mut self, index: usize) -> Option<()> {
        if self.needs_outline(index) {
            return self.end_deadlock_in_outline(index);
        }
        let mut job = self.gather_job(index, Depth::Blocked)?;
        let stuck = Some(Analysis::of(&job, Rigour::Proof).stuck()).filter(|it| !it.is_empty())?;
        let in_mpi = stuck.iter().filter(|it| it.is_in_mpi).map(|it| (it.rank, it.tid, it.bytes_in_doubt));
        self.ask_everyone(index, Question::Confirm(in_mpi.collect())).filter(|it| !it.is_refuted)?;
        let ranks: RankSet = stuck.iter().map(|it| it.rank).collect();
        let is_steady = self.gather_stacks(index, &mut job, ranks)?;
        (is_steady && !Analysis::of(&job, Rigour::Proof).stuck().is_empty()).then(|| {
            let judgement = self.judge_everywhere(index, &job, Rigour::Proof);
            self.pronounce_everywhere(index, &job, judgement, Standstill::default());
        })
    }

    fn end_hang_everywhere(&mut self, index: usize, standstill: Standstill) -> Option<()> {
        if self.needs_outline(index) {
            return self.end_hang_in_outline(index, standstill);
        }
        let mut job = self.gather_job(index, Depth::Ending)?;
        let all = RankSet::below(job.size);
        self.gather_stacks(index, &mut job, all)?;
        let judgement = self.judge_everywhere(index, &job, Rigour::Suspicion);
        self.pronounce_everywhere(index, &job, judgement, standstill);
        Some(())
    }

    fn notice_stall_everywhere(&mut self, index: usize, standstill: Standstill) -> Option<()> {
        self.has_noticed_stall = true;
        let ((blame, waits), blamed) = if self.needs_outline(index) {
            self.judge_stall_in_outline(index)?
        } else {
            let job = self.gather_job(index, Depth::Threads)?;
            let judgement = self.judge_everywhere(index, &job, Rigour::Suspicion);
            let blamed = judgement.0.threads.iter().map(|(rank, _)| *rank).collect();
            (judgement, blamed)
        };
        let size = self.size_of(index);
        let standstill = Some(Standstill { at: self.now(), blamed, shape: blame.shape, ..standstill });
        self.reporter.notice(&Observation { size, standstill, waits, ..Observation::default() });
        Some(())
    }

    fn judge_everywhere(&mut self, index: usize, job: &Job, rigour: Rigour) -> (Blame, Waits) {
        let analysis = Analysis::of(job, rigour);
        self.with_places(index, |locate| judgement(&analysis, locate))
    }

    pub(super) fn pronounce_everywhere(
        &mut self,
        index: usize,
        job: &Job,
        (blame, waits): (Blame, Waits),
        standstill: Standstill,
    ) {
        let Blame { shape: whole_shape, threads, accomplices, .. } = blame;
        let mut shape = whole_shape.clone();
        // It may have all ranks, and only the root needs it.
        if let Shape::Deadlock { cycle, .. } = &mut shape {
            cycle.clear();
        }
        let involved: BTreeSet<_> = threads.iter().chain(&accomplices).map(|(rank, _)| *rank).collect();
        let activities =
            involved.into_iter().filter_map(|it| Some((it, job.ranks.get(&it)?.threads.clone()))).collect();
        let verdict =
            Verdict { standstill: Standstill { shape, ..standstill }, threads, accomplices, activities };
        self.ask_all(index, Question::Pronounce(Box::new(verdict)));
        let seen = &mut self.launch_mut(index).seen;
        seen.waits = waits;
        if let Some(standstill) = &mut seen.standstill {
            standstill.shape = whole_shape;
        }
        self.settle(index, Trouble { occasion: Some(Occasion::Failure), is_known: true, failure: None });
    }
}
