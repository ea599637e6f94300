//! The latest entries of the transcript, or of the job's output.

use std::collections::VecDeque;

use rankscope_model::RankSet;
use serde::Serialize;

const MOST_ENTRIES: usize = 2000;
const LONGEST_TEXT: usize = 16 << 10;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Command,
    Answer,
    Error,
    Out,
    Err,
}

#[derive(Clone, Serialize)]
struct Entry {
    kind: Kind,
    ranks: Option<RankSet>,
    text: String,
}

#[derive(Default, Serialize)]
pub struct Log {
    /// How many entries came before these.
    first: u64,
    entries: VecDeque<Entry>,
}

impl Log {
    pub fn add(&mut self, kind: Kind, ranks: Option<RankSet>, text: &str) {
        let text = match text.char_indices().nth(LONGEST_TEXT) {
            Some((end, _)) => format!("{}… (cut short)", &text[..end]),
            None => text.to_owned(),
        };
        if self.entries.len() == MOST_ENTRIES {
            self.entries.pop_front();
            self.first += 1;
        }
        self.entries.push_back(Entry { kind, ranks, text });
    }

    /// Without the first `seen` entries that it has ever had.
    pub fn since(&self, seen: u64) -> Self {
        let skipped = seen.saturating_sub(self.first).min(self.entries.len() as u64);
        Self {
            first: self.first + skipped,
            entries: self.entries.range(skipped as usize..).cloned().collect(),
        }
    }
}
