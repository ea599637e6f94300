//! Holds back for a moment what ranks write and do, so that what they do alike is told once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rankscope_debug::{Change, Event, Merged, Stream};
use rankscope_model::Rank;

const QUIET: Duration = Duration::from_millis(25);
const LONGEST_DELAY: Duration = Duration::from_millis(200);
/// A line waits for an equal one that is at most so far behind in another rank.
const LOOKAHEAD: usize = 8;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
#[allow(clippy::large_enum_variant, reason = "entries are few and short-lived")]
pub enum Entry {
    Line(Stream, String),
    Change(Change),
}

/// Each rank's entries keep their order.
#[derive(Default)]
pub struct Digest {
    queues: BTreeMap<Rank, VecDeque<Entry>>,
    /// They follow the ranks' entries.
    last: Vec<Event>,
    /// When the first and the latest of all that is held back came.
    times: Option<(Instant, Instant)>,
    has_changes: bool,
    ready: VecDeque<Event>,
    /// Some agent reads no more output until this has been shown.
    pub is_holding_job_up: bool,
}

impl Digest {
    fn note_time(&mut self) {
        let now = Instant::now();
        self.times.get_or_insert((now, now)).1 = now;
    }

    pub fn add(&mut self, rank: Rank, entry: Entry) {
        self.note_time();
        self.has_changes |= matches!(entry, Entry::Change(_));
        self.queues.entry(rank).or_default().push_back(entry);
    }

    pub fn add_last(&mut self, event: Event) {
        self.note_time();
        self.last.push(event);
    }

    /// Takes the notices out, to be shown before there is a prompt.
    pub fn take_notices(&mut self) -> Vec<String> {
        let notices = self.last.extract_if(.., |it| matches!(it, Event::Notice(_)));
        notices.filter_map(|it| if let Event::Notice(text) = it { Some(text) } else { None }).collect()
    }

    /// `None` if nothing is held back.
    pub fn due_in(&self, is_job_at_rest: bool) -> Option<Duration> {
        let (first, latest) = self.times?;
        let left = QUIET.saturating_sub(latest.elapsed()).min(LONGEST_DELAY.saturating_sub(first.elapsed()));
        Some(if self.is_holding_job_up || (is_job_at_rest && self.has_changes) {
            Duration::ZERO
        } else {
            left
        })
    }

    /// The ranks whose first entries are told next: lines before changes, and lines that others will repeat last.
    fn next_ranks(&self) -> Vec<Rank> {
        let is_line = |entry: &&Entry| matches!(entry, Entry::Line(..));
        let lines: Vec<(Rank, &Entry)> = self
            .queues
            .iter()
            .filter_map(|(rank, queue)| Some((*rank, queue.front().filter(is_line)?)))
            .collect();
        if lines.is_empty() {
            return self.queues.keys().copied().collect();
        }
        let later =
            self.queues.values().flat_map(|queue| queue.iter().take(LOOKAHEAD).filter(|it| **it != queue[0]));
        let later: BTreeSet<&Entry> = later.filter(is_line).collect();
        let has_free = lines.iter().any(|(_, line)| !later.contains(line));
        lines
            .into_iter()
            .filter(|(_, line)| !has_free || !later.contains(line))
            .map(|(rank, _)| rank)
            .collect()
    }

    pub fn release(&mut self) {
        while !self.queues.is_empty() {
            let (mut lines, mut changes) = (BTreeMap::<Stream, Merged<String>>::new(), Merged::default());
            for rank in self.next_ranks() {
                match self.queues.get_mut(&rank).and_then(VecDeque::pop_front) {
                    Some(Entry::Line(stream, text)) => lines.entry(stream).or_default().add(rank, text),
                    Some(Entry::Change(change)) => changes.add(rank, change),
                    None => {}
                }
            }
            self.queues.retain(|_, queue| !queue.is_empty());
            self.ready.extend(lines.into_iter().map(|(stream, lines)| Event::Output { stream, lines }));
            self.ready.extend((!changes.is_empty()).then_some(Event::Ranks(changes)));
        }
        self.ready.extend(self.last.drain(..));
        (self.times, self.has_changes) = (None, false);
    }

    pub fn next_ready(&mut self) -> Option<Event> {
        self.ready.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(ranks: &[&[&str]]) -> Vec<String> {
        let mut digest = Digest::default();
        for (rank, lines) in (0..).zip(ranks) {
            lines.iter().for_each(|line| digest.add(Rank(rank), Entry::Line(Stream::Out, line.to_string())));
        }
        digest.release();
        let show = |event| match event {
            Event::Output { lines, .. } => {
                lines.groups().iter().map(|(ranks, it)| format!("{ranks} {it}")).collect()
            }
            _ => Vec::new(),
        };
        std::iter::from_fn(|| digest.next_ready()).flat_map(show).collect()
    }

    #[test]
    fn a_line_that_only_one_rank_writes_does_not_keep_the_others_apart() {
        let lines = folded(&[&["banner", "a", "b"], &["a", "b"], &["a", "odd", "b"]]);
        assert_eq!(lines, ["0 banner", "0-2 a", "2 odd", "0-2 b"]);
    }

    #[test]
    fn lines_in_opposite_orders_and_repeated_lines_are_all_told() {
        assert_eq!(folded(&[&["a", "b"], &["b", "a"]]), ["0 a", "1 b", "0 b", "1 a"]);
        assert_eq!(folded(&[&["a", "a"], &["a"]]), ["0-1 a", "0 a"]);
    }
}
