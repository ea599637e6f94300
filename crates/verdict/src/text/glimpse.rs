//! A look into a running job, as text.

use std::collections::{BTreeMap, BTreeSet};

use rankscope_model::glimpse::{Glimpse, Printed, Process, State};
use rankscope_model::stacks::Stack;
use rankscope_model::units::{Bytes, Millis, file_name};
use rankscope_model::{Frame, Owner, Rank, RankSet, Report, frame};

use super::style::printable;
use super::{Detail, Style, add, excerpt, stacks, waits};

const GROUPS_IN_FULL: usize = 4;
const GROUPS_LISTED: usize = 16;
const MOST_CALLERS: usize = 12;
const MOST_ROWS: usize = 12;
/// Sizes that differ by less than a quarter plus this count as equal.
const MEMORY_NOISE: u64 = 8 << 20;

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

fn cut(mut lines: Vec<String>, limit: usize, what: &str, style: Style) -> Vec<String> {
    if let Some(more @ 2..) = lines.len().checked_sub(limit) {
        lines.truncate(limit);
        lines.push(style.faint(&format!("and {more} more {what}; --full shows all")));
    }
    lines
}

/// Pads all columns but the last, and colours the first.
fn table(rows: Vec<Vec<String>>, style: Style) -> Vec<String> {
    let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<usize> = (0..).map_while(width).map(|width| width.min(40)).collect();
    let cell = |(column, text): (usize, &String)| {
        let padded = format!("{text:0$}  ", widths[column]);
        if column == 0 { style.ranks(&padded) } else { printable(&padded) }
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect()).collect()
}

fn ranks_of<'a>(processes: impl IntoIterator<Item = &'a Process>) -> RankSet {
    processes.into_iter().map(|process| Rank(process.rank)).collect()
}

fn state_name(state: State) -> &'static str {
    match state {
        State::Running => "running",
        State::Sleeping => "sleeping",
        State::Uninterruptible => "in uninterruptible I/O",
        State::Stopped => "stopped by a signal",
        State::Traced => "stopped by a debugger",
        State::Ended => "gone",
    }
}

fn is_halted(process: &Process) -> bool {
    matches!(process.state, State::Stopped | State::Traced | State::Uninterruptible)
}

/// The line of its caller says that a frame is inlined.
fn unmarked(frame: &Frame) -> Frame {
    Frame { inlined: false, ..frame.clone() }
}

/// A library's own thread has no frame of the user's.
fn leading(frames: &[Frame]) -> Option<usize> {
    let is_named_library = |it: &Frame| it.owner == Owner::Library && it.location.function.is_some();
    frame::leading_frame(frames).or_else(|| frames.iter().position(is_named_library))
}

/// "solver.c:26 in main, in MPI_Allreduce": the user's line, and what it has called.
fn place(frames: &[Frame]) -> String {
    let name = |frame: &Frame| frame.location.function.clone().unwrap_or_else(|| frame.location.to_string());
    match (leading(frames), frames.first()) {
        (Some(0), _) => stacks::frame(&unmarked(&frames[0]), Style::PLAIN),
        (Some(user), Some(inner)) => {
            format!("{}, in {}", stacks::frame(&unmarked(&frames[user]), Style::PLAIN), name(inner))
        }
        (None, Some(inner)) => stacks::frame(inner, Style::PLAIN),
        (_, None) => "no frames".to_owned(),
    }
}

struct View<'a> {
    report: &'a Report,
    glimpse: &'a Glimpse,
    detail: Detail,
    style: Style,
}

impl View<'_> {
    fn is_plain(&self) -> bool {
        self.glimpse.launcher.is_none()
    }

    fn groups(&self, worker: bool) -> Vec<&Stack> {
        let mut groups = Vec::from_iter(self.report.stacks.iter().filter(|stack| stack.worker == worker));
        groups.sort_by_key(|stack| !stack.ranks.intersects(&self.report.mpi.awaited));
        groups
    }

    fn members(&self, stack: &Stack) -> impl Iterator<Item = &Process> {
        self.glimpse.processes.iter().filter(|process| stack.ranks.contains(Rank(process.rank)))
    }

    /// " on node3", in a job of several nodes, if all these ranks are on that one.
    fn on_host(&self, ranks: &RankSet) -> String {
        let mut hosts = self.report.job.hosts.iter().filter(|(_, here)| here.intersects(ranks));
        hosts
            .next()
            .filter(|_| hosts.next().is_none())
            .map(|(host, _)| format!(" on {host}"))
            .unwrap_or_default()
    }

    fn headline(&self) -> String {
        let (job, processes) = (&self.report.job, &self.glimpse.processes);
        let programs: BTreeSet<&str> = processes.iter().map(|process| file_name(&process.program)).collect();
        let programs = Vec::from_iter(programs.into_iter().take(4)).join(", ");
        let subject = match (processes.len(), job.size as usize) {
            _ if self.is_plain() => {
                format!("{programs} (process {})", processes.first().map_or(0, |it| it.pid))
            }
            (1, 1) => format!("1 rank of {programs}"),
            (here, size) if here == size => format!("{size} ranks of {programs}"),
            (here, size) => format!("{here} of {size} ranks of {programs}"),
        };
        let hosts = if job.hosts.len() > 1 { format!("{} nodes", job.hosts.len()) } else { job.host.clone() };
        format!("{subject} on {hosts}, after {}{}", Millis(job.elapsed_ms), self.oddity().unwrap_or_default())
    }

    /// What one moment can show: who is halted, or apart from most.
    fn oddity(&self) -> Option<String> {
        let processes = &self.glimpse.processes;
        if let Some(state) = processes.iter().filter(|process| is_halted(process)).map(|it| it.state).max() {
            let ranks = ranks_of(processes.iter().filter(|process| process.state == state));
            let who = if self.is_plain() { "it".to_owned() } else { ranks.phrase() };
            return Some(format!(": {who} {} {}", ranks.agree("is", "are"), state_name(state)));
        }
        if !self.report.mpi.awaited.is_empty() {
            return Some(format!(": the waits end at {}", self.report.mpi.awaited.phrase()));
        }
        let groups = self.groups(false);
        let (largest, others) = groups.split_last().filter(|_| processes.len() > 1)?;
        let odd: RankSet = others.iter().map(|stack| &stack.ranks).collect();
        match odd.len() {
            0 if largest.ranks.len() == processes.len() as u64 => Some(": all are at one place".to_owned()),
            0 => None,
            few if few < largest.ranks.len() => {
                Some(format!(": {} {} out", odd.phrase(), odd.agree("stands", "stand")))
            }
            _ => Some(format!(": they are at {} places", groups.len())),
        }
    }

    fn title(&self, stack: &Stack) -> String {
        let unmoved =
            self.members(stack).map(|process| process.unmoved_ms).min().filter(|&it| it > 0 && !stack.worker);
        let unmoved = unmoved.map(|ms| self.style.faint(&format!("  (at every look for {})", Millis(ms))));
        let who = if self.is_plain() {
            String::new()
        } else {
            self.style.ranks(&format!("{}{}: ", stack.ranks.phrase(), self.on_host(&stack.ranks)))
        };
        let counted =
            self.report.stacks.iter().zip(&self.glimpse.threads).find(|it| std::ptr::eq(it.0, stack));
        let threads = counted.filter(|(_, count)| u64::from(**count) > stack.ranks.len());
        let threads = threads.map(|(_, count)| self.style.faint(&format!("  ({count} threads)")));
        format!(
            "{who}{}{}",
            self.style.strong(&place(&stack.frames)),
            threads.or(unmoved).unwrap_or_default()
        )
    }

    /// What the group's threads are blocked on, and which of its ranks are halted.
    fn remarks(&self, stack: &Stack) -> Vec<String> {
        let here = frame::user_location(&stack.frames).map(ToString::to_string);
        let mut remarks: BTreeMap<String, Vec<&Process>> = BTreeMap::new();
        for process in self.members(stack) {
            let doing = process.doing.iter().filter(|it| (it.thread != process.pid) == stack.worker);
            let doing =
                doing.filter(|it| !stack.worker || it.location.as_ref().map(ToString::to_string) == here);
            let told = doing.map(|it| match stack.worker {
                true => format!("thread {} {}", it.thread, it.predicate),
                false => format!("it {}", it.predicate),
            });
            let mut told: Vec<String> = told.collect();
            if told.is_empty() && is_halted(process) && !stack.worker {
                told.push(format!("it is {}", state_name(process.state)));
            }
            told.into_iter().for_each(|text| remarks.entry(text).or_default().push(process));
        }
        let line = |(text, processes): (String, Vec<&Process>)| match stack.ranks.len() {
            1 => printable(&text),
            _ => format!("{}: {}", self.style.ranks(&ranks_of(processes).phrase()), printable(&text)),
        };
        cut(remarks.into_iter().map(line).collect(), self.detail.limit(4), "like these", self.style)
    }

    fn group(&self, stack: &Stack, with_context: bool) -> Vec<String> {
        let (frames, style) = (&stack.frames, self.style);
        let user = leading(frames).unwrap_or(0);
        let mut lines = Vec::new();
        if let Some(location) = frames.get(user).map(|frame| &frame.location) {
            let mut sources = self.glimpse.sources.iter();
            let source =
                sources.find(|it| location.file.as_ref() == Some(&it.file) && location.line == Some(it.line));
            let mut source = source.map(|it| it.excerpt.clone()).unwrap_or_default();
            let own = location
                .line
                .and_then(|line| source.lines.get(line.checked_sub(source.first_line)? as usize));
            if let Some(own) = own.filter(|_| !with_context) {
                (source.lines, source.first_line) = (vec![own.clone()], location.line.unwrap_or(0));
            }
            lines.extend(excerpt(&source, location.line, style));
        }
        lines.extend(self.remarks(stack));
        // The title has the innermost frame, which says all unless there are more between.
        let is_telling = |(depth, frame): (usize, &Frame)| {
            frame.owner == Owner::Library
                && (frame.location.file.is_some() || (depth > 0 && frame.location.function.is_some()))
        };
        if frames[..user].iter().enumerate().any(is_telling) || (user > 1 && self.detail == Detail::Full) {
            let callees = frames[..user]
                .iter()
                .rev()
                .map(|it| format!("{} {}", style.faint("calls"), stacks::frame(it, style)));
            lines.extend(cut(callees.collect(), self.detail.limit(MOST_CALLERS), "frames", style));
        }
        let caller = |pair: &[Frame]| {
            let how = match pair {
                [_, outer] if outer.interrupted => "handling a signal that came at",
                [inner, _] if inner.inlined => "inlined into",
                _ => "called from",
            };
            format!(
                "{} {}",
                style.faint(how),
                stacks::frame(&Frame { interrupted: false, ..unmarked(&pair[1]) }, style)
            )
        };
        let callers = frames[user..].windows(2).map(caller).collect();
        lines.extend(cut(callers, self.detail.limit(MOST_CALLERS), "callers", style));
        std::iter::once(self.title(stack)).chain(indented(lines)).collect()
    }

    /// A paragraph for each of the oddest groups and for the largest, and a line for each of the rest.
    fn paragraphs(&self, worker: bool) -> Vec<Vec<String>> {
        let groups = self.groups(worker);
        let full = |(index, stack): (usize, &&Stack)| self.group(stack, index == 0 && !worker);
        if groups.len() <= self.detail.limit(GROUPS_IN_FULL + 1) {
            return groups.iter().enumerate().map(full).collect();
        }
        let (first, last) = (GROUPS_IN_FULL - 1, groups.len() - 1);
        let listed = groups[first..last].iter().map(|stack| self.title(stack)).collect();
        let mut paragraphs: Vec<_> = groups[..first].iter().enumerate().map(full).collect();
        paragraphs
            .extend([cut(listed, GROUPS_LISTED, "places", self.style), self.group(groups[last], false)]);
        paragraphs
    }

    fn printed(&self, printed: &Printed) -> Vec<String> {
        let style = self.style;
        let width = printed.values.iter().map(|it| it.value.chars().count()).max().unwrap_or(0).min(32);
        let line = |it: &rankscope_model::glimpse::Value| {
            let who = if self.is_plain() { String::new() } else { format!("  {}", it.ranks.phrase()) };
            let note = it.note.as_ref().map(|note| style.faint(&format!("  ({note})"))).unwrap_or_default();
            let value = style.strong(&format!("{:width$}", it.value));
            format!("{} = {value}{}{note}", printable(&printed.name), style.ranks(&who))
        };
        cut(printed.values.iter().map(line).collect(), self.detail.limit(MOST_ROWS), "values", style)
    }

    /// A row for each set of ranks that are alike in program, state and memory; the rarest first.
    fn processes(&self) -> Vec<String> {
        let mut sorted: Vec<&Process> = self.glimpse.processes.iter().collect();
        sorted.sort_by_key(|process| process.resident_bytes);
        let median =
            sorted.get(sorted.len().saturating_sub(1) / 2).map_or(0, |process| process.resident_bytes);
        let is_near = |low: u64, high: u64| high.saturating_sub(low) <= low / 4 + MEMORY_NOISE;
        let mut sets: Vec<Vec<&Process>> = Vec::new();
        for process in sorted {
            let is_like = |first: &Process| {
                (&first.program, first.state) == (&process.program, process.state)
                    && is_near(first.resident_bytes, process.resident_bytes)
            };
            match sets.iter_mut().find(|set| is_like(set[0])) {
                Some(set) => set.push(process),
                None => sets.push(vec![process]),
            }
        }
        sets.sort_by_key(|set| (set.len(), !is_halted(set[0]), !set[0].resident_bytes));
        let row = |set: &Vec<&Process>| {
            let span = |of: fn(&Process) -> u64, text: fn(u64) -> String| {
                let values = || set.iter().map(|process| of(process));
                let (low, high) = (values().min().unwrap_or(0), values().max().unwrap_or(0));
                if high - low <= high / 32 { text(high) } else { format!("{} to {}", text(low), text(high)) }
            };
            let largest = |of: fn(&Process) -> u64| set.iter().map(|process| of(process)).max().unwrap_or(0);
            let (first, peak, swapped) =
                (set[0], largest(|it| it.peak_bytes), largest(|it| it.swapped_bytes));
            let times = first.resident_bytes as f64 / median.max(1) as f64;
            let extras = [
                (set.len() == 1)
                    .then(|| format!("pid {}{}", first.pid, self.on_host(&Rank(first.rank).into()))),
                (times >= 1.5 && !is_near(median, first.resident_bytes))
                    .then(|| format!("{times:.1} times the median memory")),
                (!is_near(largest(|it| it.resident_bytes), peak)).then(|| format!("peak {}", Bytes(peak))),
                (swapped > MEMORY_NOISE).then(|| format!("{} swapped out", Bytes(swapped))),
            ];
            let threads = span(|it| it.threads.into(), |count| count.to_string());
            let cells = [
                file_name(&first.program).to_owned(),
                state_name(first.state).to_owned(),
                span(|it| it.resident_bytes, |bytes| Bytes(bytes).to_string()),
                format!("{threads} thread{}", if threads == "1" { "" } else { "s" }),
                Vec::from_iter(extras.into_iter().flatten()).join(", "),
            ];
            (!self.is_plain())
                .then(|| ranks_of(set.iter().copied()).phrase())
                .into_iter()
                .chain(cells)
                .collect()
        };
        cut(
            table(sets.iter().map(row).collect(), self.style),
            self.detail.limit(MOST_ROWS),
            "rows",
            self.style,
        )
    }

    fn closing(&self) -> Vec<String> {
        let missing = self.report.missing.iter();
        let missing =
            missing.map(|it| format!("{}: {}", self.style.ranks(&it.ranks.phrase()), printable(&it.reason)));
        missing.chain(self.report.notes.iter().map(|note| format!("note: {}", printable(note)))).collect()
    }
}

pub fn render(report: &Report, glimpse: &Glimpse, detail: Detail, style: Style) -> String {
    let view = View { report, glimpse, detail, style };
    let mut text = format!("{} {}\n", style.strong("rankscope:"), style.strong(&view.headline()));
    view.paragraphs(false).into_iter().for_each(|paragraph| add(&mut text, paragraph));
    add(&mut text, glimpse.values.iter().flat_map(|printed| view.printed(printed)).collect());
    for (index, paragraph) in view.paragraphs(true).into_iter().enumerate() {
        let title = (index == 0).then(|| "other threads:".to_owned());
        add(&mut text, title.into_iter().chain(indented(paragraph)).collect());
    }
    add(&mut text, waits::render(&report.mpi, detail, style));
    add(&mut text, glimpse.clues.iter().map(|clue| format!("- {}", printable(clue))).collect());
    add(&mut text, view.processes());
    add(&mut text, super::heap::render(&report.heap, detail, style));
    add(&mut text, view.closing());
    for further in &glimpse.further {
        text += &format!("\n{}", super::render(further, detail, style));
    }
    text
}
