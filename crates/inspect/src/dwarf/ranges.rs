//! Looks addresses up among ranges that may overlap or nest.

pub struct RangeMap<T> {
    /// Sorted by start. The middle field is the greatest end so far, which tells a search when to stop.
    entries: Vec<(gimli::Range, u64, T)>,
}

impl<T> RangeMap<T> {
    pub fn new(mut ranges: Vec<(gimli::Range, T)>) -> Self {
        // Linkers move the ranges of discarded functions to address 0.
        ranges.retain(|(range, _)| 0 < range.begin && range.begin < range.end);
        // Of equal ranges, as merged inline functions have, the first is the one that the linker kept.
        ranges.reverse();
        ranges.sort_by_key(|(range, _)| range.begin);
        let mut reach = 0;
        let entries = ranges.into_iter().map(|(range, value)| {
            reach = range.end.max(reach);
            (range, reach, value)
        });
        Self { entries: entries.collect() }
    }

    /// The value of the covering range that starts last.
    pub fn at(&self, address: u64) -> Option<&T> {
        let started = &self.entries[..self.entries.partition_point(|(range, ..)| range.begin <= address)];
        let candidates = started.iter().rev().take_while(|(_, reach, _)| address < *reach);
        candidates.into_iter().find(|(range, ..)| address < range.end).map(|(.., value)| value)
    }

    pub fn ranges(&self) -> impl Iterator<Item = gimli::Range> {
        self.entries.iter().map(|(range, ..)| *range)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(.., value)| value)
    }
}
