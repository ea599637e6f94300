//! Waits, deadlocks and hangs of a launch whose records are too many to bring to the root.

use std::collections::BTreeMap;

use rankscope_model::waits::{Standstill, Waits};
use rankscope_model::{Rank, RankSet};
use rankscope_waits::{Analysis, Blame, Digest, Job, Outline, Reading, Rigour};

use super::protocol::{Depth, Question};
use crate::agent::Agent;

/// Up to so many ranks, all records are brought to the root.
const FULL_RECORDS: u32 = 4096;
const FULL_RECORDS_VARIABLE: &str = "RANKSCOPE_FULL_RECORDS";

/// What is known of the ranks in an outline's focus.
pub struct Focus {
    pub reading: Reading,
    pub job: Job,
    pub failed_threads: BTreeMap<Rank, i32>,
}

impl Agent<'_> {
    pub(super) fn needs_outline(&mut self, index: usize) -> bool {
        let limit = std::env::var(FULL_RECORDS_VARIABLE).ok().and_then(|it| it.parse().ok());
        self.size_of(index) > limit.unwrap_or(FULL_RECORDS)
    }

    fn with_departed(&mut self, index: usize, mut digest: Digest) -> Digest {
        digest.merge(self.afar(index).departed.clone());
        digest
    }

    fn focus(&mut self, index: usize, outline: &Outline, wanted: &RankSet) -> Focus {
        let reading = outline.read(wanted);
        let answer = self.ask_all(index, Question::Focus(reading.focus.clone())).answer;
        Focus { reading, job: self.job_from(index, &answer.views), failed_threads: answer.failed_threads }
    }

    pub(super) fn note_partial_queues(&mut self, index: usize, reading: &Reading) {
        let note = format!(
            "in a job of this size, unmatched messages are listed only for {}",
            reading.centres.phrase()
        );
        self.launch_mut(index).seen.notes.insert(note);
    }

    /// Around the `failed` ranks, which are held. `None` for a launch without MPI.
    pub(super) fn focus_on_failure(&mut self, index: usize, failed: &RankSet) -> Option<Focus> {
        let digest = self.ask_all(index, Question::Digest(Depth::Calls)).answer.digest;
        let (digest, size) = (self.with_departed(index, digest), self.size_of(index));
        (!digest.is_without_mpi())
            .then(|| self.focus(index, &Outline::of(&digest, size, Rigour::Suspicion), failed))
    }

    fn judge_in_focus(&mut self, index: usize, focus: &Focus, rigour: Rigour) -> (Blame, Waits) {
        let close = Analysis::of(&focus.job, rigour);
        self.with_places(index, |locate| {
            let mut blame = focus.reading.blame(&close, locate);
            let waits =
                Waits { clues: std::mem::take(&mut blame.clues), ..focus.reading.waits(&close, locate) };
            (blame, waits)
        })
    }

    fn pronounce_outline(
        &mut self,
        index: usize,
        outline: &Outline,
        rigour: Rigour,
        mut standstill: Standstill,
    ) {
        let focus = self.focus(index, outline, &RankSet::default());
        let judgement = self.judge_in_focus(index, &focus, rigour);
        // Where all are in focus, a closer look may narrow them down.
        if !focus.reading.blamed.is_within(&judgement.0.threads.iter().map(|it| it.0).collect()) {
            standstill.blamed = focus.reading.blamed.clone();
        }
        self.note_partial_queues(index, &focus.reading);
        self.pronounce_everywhere(index, &focus.job, judgement, standstill);
    }

    /// As `end_deadlock_everywhere`.
    pub(super) fn end_deadlock_in_outline(&mut self, index: usize) -> Option<()> {
        let digest = self.ask_everyone(index, Question::Digest(Depth::Blocked))?.digest;
        let (digest, size) = (self.with_departed(index, digest), self.size_of(index));
        let proof = Outline::of(&digest, size, Rigour::Proof).proof()?;
        let (ranks, depth) = (proof.stuck.clone(), Some(Depth::Blocked));
        self.ask_everyone(index, Question::ConfirmRanks(proof)).filter(|it| !it.is_refuted)?;
        let answer = self
            .ask_everyone(index, Question::Stacks { ranks, as_digest: depth })
            .filter(|it| !it.is_refuted)?;
        let digest = self.with_departed(index, answer.digest);
        let outline = Outline::of(&digest, size, Rigour::Proof);
        outline.proof().map(|_| self.pronounce_outline(index, &outline, Rigour::Proof, Standstill::default()))
    }

    pub(super) fn end_hang_in_outline(&mut self, index: usize, standstill: Standstill) -> Option<()> {
        let size = self.size_of(index);
        self.ask_everyone(index, Question::Digest(Depth::Ending))?;
        let question = Question::Stacks { ranks: RankSet::below(size), as_digest: Some(Depth::Ending) };
        let digest = self.ask_everyone(index, question)?.digest;
        let digest = self.with_departed(index, digest);
        self.pronounce_outline(
            index,
            &Outline::of(&digest, size, Rigour::Suspicion),
            Rigour::Suspicion,
            standstill,
        );
        Some(())
    }

    /// Also returns all blamed ranks.
    pub(super) fn judge_stall_in_outline(&mut self, index: usize) -> Option<((Blame, Waits), RankSet)> {
        let digest = self.ask_everyone(index, Question::Digest(Depth::Threads))?.digest;
        let (digest, size) = (self.with_departed(index, digest), self.size_of(index));
        let focus = self.focus(index, &Outline::of(&digest, size, Rigour::Suspicion), &RankSet::default());
        Some((self.judge_in_focus(index, &focus, Rigour::Suspicion), focus.reading.blamed))
    }
}
