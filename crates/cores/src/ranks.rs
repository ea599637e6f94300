//! Decides which rank each core is of, and leaves out those that are not of the same job.

use std::collections::BTreeSet;
use std::time::SystemTime;

use rankscope_model::units::abridged;
use rankscope_model::{Rank, RankSet};
use rankscope_record::placement::Placement;

use crate::read::Core;

/// Whichever of these a launcher sets are the same in all ranks of one launch.
const JOB_VARIABLES: [&str; 6] = [
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PMI_KVSNAME",
    "PMI_JOBID",
    "SLURM_JOB_ID",
    "SLURM_STEP_ID",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Launched {
        rank: Rank,
        size: u32,
        job: Vec<Vec<u8>>,
    },
    /// No launcher started it.
    Alone,
    /// The core does not have the environment.
    Lost,
}

impl Origin {
    pub fn of(core: &Core) -> Self {
        let strings = core.start_strings();
        let variable = |name: &str| strings.as_ref()?.variable(name);
        let job = JOB_VARIABLES.iter().map(|name| variable(name).unwrap_or_default().to_vec()).collect();
        let placement = Placement::from_environment(variable);
        match &core.notes.remarks {
            Some(remarks) => {
                Self::Launched { rank: Rank(remarks.rank), size: placement.size.max(remarks.size), job }
            }
            None if placement.is_rank() => {
                Self::Launched { rank: Rank(placement.rank), size: placement.size, job }
            }
            None if strings.is_some() => Self::Alone,
            None => Self::Lost,
        }
    }

    fn job(&self) -> Option<(u32, &[Vec<u8>])> {
        match self {
            Self::Launched { size, job, .. } => Some((*size, job)),
            _ => None,
        }
    }
}

pub struct Claim {
    pub name: String,
    pub origin: Origin,
    pub modified: Option<SystemTime>,
    pub has_failed: bool,
}

#[derive(Default)]
pub struct Numbering {
    /// For each claim; `None` if its core is left out.
    pub ranks: Vec<Option<Rank>>,
    pub size: u32,
    pub notes: Vec<String>,
}

pub fn number(claims: &[Claim]) -> Numbering {
    let launched = claims.iter().filter(|claim| claim.origin.job().is_some());
    let job = launched.max_by_key(|claim| claim.modified).and_then(|claim| claim.origin.job());
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse((claims[index].has_failed, claims[index].modified)));
    let (mut ranks, mut taken) = (vec![None; claims.len()], BTreeSet::new());
    let (mut strangers, mut doubles, mut nameless) = (Vec::new(), Vec::new(), Vec::new());
    for index in order {
        let Claim { name, origin, .. } = &claims[index];
        match origin {
            Origin::Lost => nameless.push(index),
            _ if origin.job() != job => strangers.push(name.clone()),
            Origin::Alone => nameless.push(index),
            Origin::Launched { rank, .. } if taken.insert(*rank) => ranks[index] = Some(*rank),
            Origin::Launched { rank, .. } => doubles.push(format!("{name} (rank {rank})")),
        }
    }
    nameless.sort();
    let size = job.map_or(0, |(size, _)| size);
    let mut free = RankSet::below(u32::MAX).without(&taken.iter().copied().collect());
    // Unless there is just one place left for it, a core must not pass for a rank that it may not be.
    let is_forced = nameless.len() == 1 && taken.len() + 1 == size as usize;
    if !is_forced {
        free = free.without(&RankSet::below(size));
    }
    let mut numbered = Vec::new();
    for (&index, rank) in nameless.iter().zip(free.iter()) {
        ranks[index] = Some(rank);
        numbered.push(format!("{} is called rank {rank}", claims[index].name));
    }
    let why_numbered = match nameless.iter().any(|&index| claims[index].origin == Origin::Lost) {
        true if is_forced => "a core without its environment was given the only rank that had no core",
        true => "a core without its environment does not tell its rank, so these numbers are not MPI's",
        false => "no launcher gave these processes ranks, so they are numbered in the order of their files",
    };
    if matches!(claims, [Claim { origin: Origin::Alone, .. }]) {
        numbered.clear();
    }
    let notes = [
        (strangers, "left out, as not of the same launch as the newest core of a rank"),
        (doubles, "left out, as another core of the same rank is newer or shows a failure"),
        (numbered, why_numbered),
    ];
    let notes = notes.iter().filter(|(names, _)| !names.is_empty());
    let notes = notes.map(|(names, why)| format!("{why}: {}", abridged(names))).collect();
    let count = ranks.iter().flatten().map(|rank| rank.0.saturating_add(1)).max().unwrap_or(0);
    Numbering { ranks, size: if size > 0 { size } else { count }, notes }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn claim(origin: Origin, age: u64) -> Claim {
        let modified = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(100 - age));
        Claim { name: format!("core.{age}"), origin, modified, has_failed: false }
    }

    fn launched(job: u8, rank: u32, size: u32) -> Origin {
        Origin::Launched { rank: Rank(rank), size, job: vec![vec![job]] }
    }

    #[test]
    fn older_jobs_and_second_cores_of_a_rank_are_left_out() {
        let origins = [launched(1, 1, 2), launched(1, 1, 2), launched(2, 0, 2), Origin::Alone];
        let numbering =
            number(&origins.into_iter().zip(0..).map(|(it, age)| claim(it, age)).collect::<Vec<_>>());
        assert_eq!(numbering.ranks, [Some(Rank(1)), None, None, None]);
        assert_eq!(numbering.notes.len(), 2);
    }

    #[test]
    fn a_core_without_environment_takes_a_rank_only_if_no_other_is_free() {
        let with_size = |size| number(&[claim(launched(1, 0, size), 0), claim(Origin::Lost, 1)]).ranks[1];
        assert_eq!(with_size(2), Some(Rank(1)));
        assert_eq!(with_size(4), Some(Rank(4)));
    }
}
