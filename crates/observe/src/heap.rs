//! Reads the heap profile from a process's record, and names the variable that holds a block.

use std::collections::HashMap;
use std::mem::offset_of;

use bytemuck::Pod;
use rankscope_inspect::{Memory, Stack, Target};
use rankscope_model::frame::{line_key, responsible};
use rankscope_model::heap::{Line, Spread};
use rankscope_model::{Frame, Rank};
use rankscope_record::layout::{HeapUse, Record, SITES, Site};
use rankscope_values::Effort;

use crate::values::{scope, statement, user_entries};
use crate::{Observer, Subject, Thread};

/// Less than this is within the error of a few samples, and not worth reading debug info for.
pub const LEAST_NAMED: u64 = 1 << 20;
const NAMED_SITES: usize = 48;
const MOST_NAMES_KEPT: usize = 4096;
const MOST_FRAMES_SEARCHED: usize = 8;
const MOST_VARIABLES: usize = 256;

/// A record, in its own file or in a process.
#[derive(Clone, Copy)]
pub struct Samples<'a> {
    pub memory: &'a dyn Memory,
    pub address: u64,
}

/// The frames of the stacks that have been named, by their addresses within their binaries.
#[derive(Default)]
pub struct Names(HashMap<Vec<(String, u64)>, Vec<Frame>>);

impl Names {
    fn of(&mut self, target: &Target, addresses: &[u64]) -> Vec<Frame> {
        let relative = |&address: &u64| match target.module_at(address) {
            Some(module) => (module.path().to_owned(), address - module.start),
            None => (String::new(), address),
        };
        if self.0.len() >= MOST_NAMES_KEPT {
            self.0.clear();
        }
        let entry = self.0.entry(addresses.iter().map(relative).collect());
        entry.or_insert_with(|| Stack::of_addresses(target, addresses).frames()).clone()
    }
}

impl Samples<'_> {
    fn read<T: Pod>(&self, offset: usize, count: usize) -> Vec<T> {
        let mut items = vec![T::zeroed(); count];
        self.memory.read(self.address + offset as u64, bytemuck::cast_slice_mut(&mut items));
        items
    }

    pub fn totals(&self) -> HeapUse {
        let totals: HeapUse = self.read(offset_of!(Record, head.heap), 1)[0];
        if totals.peak_bytes | totals.live_bytes < 1 << 50 { totals } else { bytemuck::Zeroable::zeroed() }
    }

    /// The lines that hold the most, now or at the peak.
    pub fn lines(&self, target: &Target, rank: Rank, names: &mut Names) -> Vec<Line> {
        let count = self.read::<u32>(offset_of!(Record, head.site_count), 1)[0] as usize;
        let mut sites: Vec<Site> = self.read(offset_of!(Record, sites), count.min(SITES));
        let (least, size) = (self.totals().peak_bytes / 500, |it: &Site| it.peak_bytes.max(it.live_bytes));
        sites.retain(|it| size(it) > least && size(it) < 1 << 50);
        sites.sort_by_key(|it| std::cmp::Reverse(size(it)));
        let mut lines: Vec<Line> = Vec::new();
        for site in sites.iter().take(NAMED_SITES) {
            let frames = names.of(target, site.trace.addresses());
            let location = responsible(&frames).cloned();
            let known =
                lines.iter().position(|it| line_key(it.location.as_ref()) == line_key(location.as_ref()));
            let index = known.unwrap_or_else(|| {
                lines.push(Line { location, frames, ranks: rank.into(), ..Line::default() });
                lines.len() - 1
            });
            let line = &mut lines[index];
            line.peak = Spread::of(rank, line.peak.total + site.peak_bytes);
            line.last = Spread::of(rank, line.last.total + site.live_bytes);
        }
        lines
    }
}

/// A variable of the thread's that points to `start`: one of its line's if there is one, or else the innermost.
pub fn holder(observer: &Observer, subject: Subject, thread: &Thread, start: u64) -> Option<String> {
    user_entries(thread).take(MOST_FRAMES_SEARCHED).enumerate().find_map(|(depth, (entry, function))| {
        let here = scope(subject, thread, entry, Effort::Glance);
        let locals = here.locals().into_iter().map(str::to_owned);
        let names = locals.chain((depth == 0).then(|| here.file_variables()).into_iter().flatten());
        let parts = names.take(MOST_VARIABLES).flat_map(|name| here.parts(&name));
        let holders: Vec<String> = parts.filter(|it| here.leads_to(it) == Some(start)).collect();
        let shown = statement(observer, subject.target, thread, entry, &here).shown;
        let is_shown = |name: &&String| {
            let goes_on =
                |rest: &str| rest.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_');
            shown.iter().any(|it| it.strip_prefix(name.as_str()).is_some_and(|rest| !goes_on(rest)))
        };
        let name = holders.iter().rfind(is_shown).or(holders.first())?;
        Some(if depth == 0 { format!("`{name}`") } else { format!("`{name}` of {function}") })
    })
}
