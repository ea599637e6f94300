//! A rank's view on its way to another node.

use rankscope_model::Rank;
use rankscope_model::activity::Activity;
use rankscope_mpi::{Source, Tape};
use serde::{Deserialize, Serialize};

use crate::View;

#[derive(Clone, Serialize, Deserialize)]
pub struct Shown {
    pub rank: Rank,
    pub tape: Option<Tape>,
    polling: Vec<bool>,
    pub threads: Vec<Activity>,
}

impl Shown {
    /// If the view has a record, that is read once more from `source`.
    pub fn new(rank: Rank, view: View, source: Option<Source>) -> Self {
        Self {
            rank,
            tape: source.filter(|_| view.record.is_some()).and_then(Tape::of),
            polling: view.record.iter().flat_map(|it| &it.threads).map(|it| it.is_polling).collect(),
            threads: view.threads,
        }
    }

    pub fn view(&self) -> View {
        let mut record = self.tape.as_ref().and_then(Tape::play);
        for (thread, &was_polling) in record.iter_mut().flat_map(|it| &mut it.threads).zip(&self.polling) {
            thread.is_polling = was_polling && !thread.polls.is_empty();
        }
        View { record, threads: self.threads.clone() }
    }
}
