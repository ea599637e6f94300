//! What has been found, with each fault once for each set of sites.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::{Discriminant, discriminant};

use rankscope_model::misuse::{Call, Flaw, Misuse};
use rankscope_model::{Rank, RankSet};
use rankscope_record::mpi::functions::{FUNCTIONS, Function};

use crate::Verdict;

const MOST_KEPT: usize = 1 << 14;
const MOST_NOTES: usize = 8;

/// A stack in a rank's record. Number 0 is an unknown one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub rank: Rank,
    pub number: u16,
}

/// A call of the program's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub site: Site,
    pub(crate) function: u16,
}

impl Origin {
    pub(crate) fn rank(&self) -> Rank {
        self.site.rank
    }

    pub(crate) fn function(&self) -> Option<&'static Function> {
        FUNCTIONS.get(usize::from(self.function))
    }

    pub(crate) fn name(&self) -> &'static str {
        self.function().map_or("", |it| it.name)
    }

    pub(crate) fn call(&self, role: &'static str, deed: String) -> Call<Site> {
        Call { ranks: self.rank().into(), function: self.name().to_owned(), place: self.site, role, deed }
    }
}

#[derive(Clone, Default)]
pub struct Found {
    misuses: HashMap<(Discriminant<Flaw>, Vec<Site>), Misuse<Site>>,
    notes: BTreeSet<String>,
    tolerated: BTreeMap<(&'static str, &'static str), (Site, Site)>,
}

impl Found {
    pub fn add(&mut self, flaw: Flaw, ranks: RankSet, calls: Vec<Call<Site>>) {
        let key = (discriminant(&flaw), calls.iter().map(|call| call.place).collect());
        let order = self.misuses.len() as u64;
        if let Some(known) = self.misuses.get_mut(&key) {
            known.times += 1;
            known.ranks.add(&ranks);
        } else if self.misuses.len() < MOST_KEPT {
            self.misuses.insert(key, Misuse { flaw, ranks, times: 1, order, calls });
        }
    }

    /// A fault within one rank. Places that are unknown are left out.
    pub fn add_own(&mut self, flaw: Flaw, origin: Origin, others: &[(Origin, &'static str)]) {
        let others = others.iter().copied().filter(|(other, _)| other.site.number != 0);
        let calls =
            [(origin, "called")].into_iter().chain(others).map(|(it, role)| it.call(role, String::new()));
        self.add(flaw, origin.rank().into(), calls.collect());
    }

    pub fn count(&self) -> usize {
        self.misuses.len() + self.notes.len()
    }

    pub fn note(&mut self, note: String) {
        if self.notes.len() < MOST_NOTES {
            self.notes.insert(note);
        }
    }

    pub fn tolerate(&mut self, types: (&'static str, &'static str), sites: (Site, Site)) {
        if self.tolerated.len() < MOST_NOTES && !self.tolerated.contains_key(&(types.1, types.0)) {
            self.tolerated.entry(types).or_insert(sites);
        }
    }

    /// Another thread of one of the `threaded` ranks might break a cycle.
    pub fn into_verdict(self, threaded: &RankSet) -> Verdict {
        let is_void = |it: &Misuse<Site>| {
            matches!(it.flaw, Flaw::ReliesOnBuffering | Flaw::ReliesOnLooseCollective)
                && it.ranks.intersects(threaded)
        };
        let mut misuses: Vec<_> = self.misuses.into_values().filter(|it| !is_void(it)).collect();
        misuses.sort_by_key(|it| it.order);
        let tolerated = self.tolerated.into_iter().map(|((a, b), (at, other))| (a, b, at, other)).collect();
        Verdict { misuses, notes: self.notes.into_iter().collect(), tolerated }
    }
}
