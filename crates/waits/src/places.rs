//! Only a rank's own node can name the places in its record, and which are needed shows only in the work.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use rankscope_model::{Location, Rank};
use rankscope_mpi::Locate;

/// An answer can lead the work to further places.
const MOST_ROUNDS: usize = 4;

/// A rank's addresses, from the innermost.
type Trace = (Rank, Vec<u64>);

/// Repeats `work` until `ask` has been asked for all the places that it wants.
pub fn with_places<T>(
    work: impl Fn(Locate) -> T,
    mut ask: impl FnMut(Vec<Trace>) -> Vec<(Trace, Location)>,
) -> T {
    let mut known: HashMap<Trace, Option<Location>> = HashMap::new();
    let mut rounds = 0..MOST_ROUNDS;
    loop {
        let wanted = RefCell::new(BTreeSet::new());
        let result = work(&|rank, addresses| {
            let trace = (rank, addresses.to_vec());
            known.get(&trace).cloned().unwrap_or_else(|| {
                wanted.borrow_mut().insert(trace);
                None
            })
        });
        let wanted = Vec::from_iter(wanted.into_inner());
        if wanted.is_empty() || rounds.next().is_none() {
            return result;
        }
        known.extend(wanted.iter().map(|trace| (trace.clone(), None)));
        known.extend(ask(wanted).into_iter().map(|(trace, place)| (trace, Some(place))));
    }
}
