//! What is known so far of one run of a launcher.

use std::time::Instant;

use rankscope_control::follow::Halt;
use rankscope_model::end::{End, Ending, MpiPhase};
use rankscope_model::{Observation, RankSet};
use rankscope_record::message::Answer;

use super::happening::Happening;
use super::processes::Id;
use crate::socket::Caller;

pub enum Holding {
    Probe(Caller, Option<Answer>),
    Traced(Box<Halt>),
    /// A static program with tracepoints.
    Engine(Id),
}

/// A process that waits for us before it ends.
pub struct Hold {
    pub process: Id,
    pub cause: Happening,
    pub holding: Holding,
}

/// One run of a launcher.
#[derive(Default)]
pub struct Launch {
    /// All but the ends, which stay apart until they are reported.
    pub seen: Observation,
    pub ends: Vec<End>,
    /// The pid of the process that started the ranks, or 0.
    pub launcher: i32,
    pub local_size: u32,
    pub mpi_ranks: RankSet,
    pub holds: Vec<Hold>,
    pub survey_at: Option<Instant>,
    pub report_at: Option<Instant>,
    /// The first rank that ended with status 0 and without MPI, while others went on.
    pub first_to_leave: Option<End>,
    /// A rank outside MPI that is gone for an unknown reason. It may just have made the `exit` system
    /// call itself, so it counts only if the job fails.
    pub vanished: Option<End>,
    /// A signal that asked the job to stop has ended a rank.
    pub stop_took_effect: bool,
    /// Some rank was killed, or ended with another status than 0.
    pub had_casualty: bool,
    pub afar: super::peers::Afar,
    pub vigil: super::vigil::Vigil,
    pub past_heaps: super::profile::Past,
    /// The ranks that have finalized and ended, for which others may still wait.
    pub departed: std::collections::BTreeMap<rankscope_model::Rank, Departed>,
    pub termination: Option<super::termination::Termination>,
}

pub struct Departed {
    pub record: super::record::RecordFile,
    pub program: String,
    pub folder: String,
}

pub fn is_failure(end: &End) -> bool {
    !is_clean(end) || matches!(end.mpi, MpiPhase::Starting | MpiPhase::Running)
}

pub fn is_clean(end: &End) -> bool {
    end.ending == Ending::Exit { status: 0 }
}

/// Whether another's signal has ended it.
pub fn is_kill(end: &End) -> bool {
    matches!(end.ending, Ending::Signalled { .. } | Ending::Vanished) && !end.ending.is_crash()
}

/// Whether a check has found something.
pub fn has_finding(seen: &Observation) -> bool {
    seen.misuse.is_troubled()
        || seen.heap_check.is_troubled()
        || seen.gpu.is_troubled()
        || seen.sanitized.is_troubled()
        || seen.checkers.has_news()
}

impl Launch {
    /// Whether the launcher has started all of this node's ranks, as far as it says how many there are.
    pub fn is_complete(&self) -> bool {
        self.local_size > 0 && self.seen.watched.len() >= self.local_size.into()
    }

    /// Whether a rank has failed, or something has begun to end them all.
    pub fn is_over(&self) -> bool {
        !self.ends.is_empty()
            || self.seen.stop.is_some()
            || self.seen.standstill.is_some()
            || self.afar.is_over()
    }

    pub fn troubled_since(&self) -> Option<rankscope_model::end::Moment> {
        let (stop, standstill) = (self.seen.stop.as_ref(), self.seen.standstill.as_ref());
        self.ends
            .first()
            .map(|it| it.at)
            .into_iter()
            .chain(stop.map(|it| it.at))
            .chain(standstill.map(|it| it.at))
            .min()
    }

    pub fn is_troubled(&self) -> bool {
        self.is_over() || !self.seen.alone.is_empty()
    }

    /// Whether it has failed, or a check has found something in it.
    pub fn has_news(&self) -> bool {
        self.is_troubled() || has_finding(&self.seen) || self.afar.has_finding()
    }

    pub fn observation(&self) -> Observation {
        let mut seen = self.seen.clone();
        self.ends.iter().for_each(|end| seen.add_end(end.clone()));
        self.afar.complete(&mut seen);
        let unwatched = RankSet::below(seen.size).without(&seen.watched);
        if !unwatched.is_empty() && self.is_troubled() {
            seen.missing.insert("not watched: on another node, or never started".to_owned(), unwatched);
        }
        seen
    }

    /// Takes back what looked like trouble, for a job that has ended well.
    pub fn forgive(&mut self) {
        // Only the root knows how the other nodes have fared.
        if self.afar.uplink.as_ref().is_some_and(|it| it.has_joined()) {
            return;
        }
        let mut ranks = self.afar.forgive(self.stop_took_effect, self.had_casualty);
        if !self.stop_took_effect {
            self.seen.stop = None;
        }
        if !self.had_casualty && self.ends.iter().all(is_clean) {
            self.ends.drain(..).for_each(|end| ranks.add(&end.ranks));
        }
        if !ranks.is_empty() {
            self.seen.notes.insert(format!(
                "{} ended without calling MPI_Finalize, which the launcher allowed",
                ranks.phrase()
            ));
        }
    }
}
