//! What a page can ask. Its buttons send the prompt's own commands, so the transcript has every change.

use std::time::{Duration, Instant};

use rankscope_console::{Item, Pace};
use rankscope_debug::{Place, Query, Refusal, Reply};
use rankscope_model::{Rank, RankSet};
use serde::{Deserialize, Serialize};

use crate::log::Kind;
use crate::session::Server;

/// A step that takes no longer than this is never shown as running, and a key that is held down loses none.
const SETTLING: Duration = Duration::from_millis(200);
const MOST_SOURCES: usize = 64;
const MOST_LINES: u32 = 200_000;

#[derive(Deserialize)]
pub enum Call {
    /// A line for the prompt.
    Execute(String),
    Complete(String),
    /// Questions that change nothing. Each is answered by rank.
    Ask {
        ranks: RankSet,
        queries: Vec<Query>,
    },
    /// Picks a thread or a frame.
    Select {
        ranks: RankSet,
        query: Query,
    },
    /// The whole file that has this place, as `rank` or any other stopped one sees it.
    Source {
        spot: String,
        rank: Option<Rank>,
    },
    Explain,
}

#[derive(Clone, Serialize)]
pub struct SourceFile {
    file: String,
    lines: Vec<String>,
    marked: Option<u32>,
}

fn json(answer: &impl Serialize) -> String {
    serde_json::to_string(answer).unwrap_or_default()
}

impl Server<'_> {
    pub fn execute(&mut self, line: &str, pace: Pace) {
        if !line.trim().is_empty() {
            self.note(Kind::Command, line.trim());
        }
        let running = self.console.debugger.running();
        let mut outcome = self.console.execute(line, pace);
        outcome
            .items
            .retain(|item| !(line.starts_with("display ") && matches!(item, Item::Variables { .. })));
        self.tell(outcome.items);
        let (debugger, start) = (&mut self.console.debugger, Instant::now());
        let moved = debugger.running().without(&running);
        while debugger.running().intersects(&moved) && start.elapsed() < SETTLING {
            debugger.pump(SETTLING / 20);
        }
        self.publish_session();
    }

    fn select(&mut self, ranks: &RankSet, query: Query) {
        let answers = self.console.debugger.query(ranks, Place::default(), query);
        for (ranks, why) in answers.filter_map(|answer| answer.clone().err()).groups() {
            self.note(Kind::Error, &format!("[{ranks}] {why}"));
        }
        self.publish_session();
    }

    fn source(&mut self, spot: String, rank: Option<Rank>) -> Result<SourceFile, String> {
        let query = Query::Source { spot: Some(spot.parse()?), before: MOST_LINES, after: MOST_LINES };
        let debugger = &mut self.console.debugger;
        let stopped = debugger.stopped();
        let rank = rank.filter(|&rank| stopped.contains(rank)).or(stopped.first());
        match rank.map_or(Err(Refusal::Running), |rank| debugger.query_one(rank, Place::default(), query)) {
            Ok(Reply::Source { file, first_line: 1, lines, marked }) => {
                if self.sources.len() >= MOST_SOURCES {
                    self.sources.clear();
                }
                Ok(self.sources.entry(spot).insert_entry(SourceFile { file, lines, marked }).get().clone())
            }
            Ok(_) => Err(format!("the file of {spot} is too long to be shown; `list` shows parts of it")),
            Err(Refusal::Running | Refusal::Ended) => self
                .sources
                .get(&spot)
                .cloned()
                .ok_or("a file can be opened only while a rank is stopped".to_owned()),
            Err(why) => Err(why.to_string()),
        }
    }

    pub fn answer(&mut self, call: Call) -> String {
        let all = self.console.debugger.all();
        let real = |ranks: RankSet| ranks.among(&all);
        match call {
            Call::Execute(line) => json(&self.execute(&line, Pace::Immediate)),
            Call::Complete(line) => {
                let found = self.console.complete(&line);
                json(&(line.get(..found.start), found.candidates))
            }
            Call::Ask { ranks, queries } => {
                let ranks = real(ranks);
                let ask = |query| self.console.debugger.query(&ranks, Place::default(), query);
                json(&Vec::from_iter(queries.into_iter().map(ask)))
            }
            Call::Select { ranks, query } => json(&self.select(&real(ranks), query)),
            Call::Source { spot, rank } => json(&self.source(spot, rank)),
            Call::Explain => json(&self.console.debugger.explain()),
        }
    }
}
