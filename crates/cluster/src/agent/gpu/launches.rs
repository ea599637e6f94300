//! Finds, among the recorded launches, the one that a dump or an error speaks of.
//!
//! A dump has neither the launch's number nor its kernel's handle, so they are matched by name, sizes
//! and arguments.

use rankscope_inspect::Target;
use rankscope_model::gpu::{Kernel, Pointer};
use rankscope_model::gpu_host::{self, History, MOST_COUNTED};
use rankscope_record::gpu::{Head, Step, UNDER_WAY, name_hash, step};

use super::journal::JournalFile;
use super::steps;

const MOST_SITES: usize = 32;
const MOST_BEFORE: usize = 5;

pub struct Launches<'a> {
    journal: &'a JournalFile,
    head: Head,
    steps: Vec<Step>,
}

fn has_run(step: &Step) -> bool {
    step.status == 0 || step.status == UNDER_WAY
}

impl<'a> Launches<'a> {
    pub fn new(journal: &'a JournalFile) -> Self {
        Self { journal, head: journal.head(), steps: journal.steps() }
    }

    /// The oldest first. A kernel in a graph counts as launched with the last graph.
    fn all(&self) -> Vec<(u64, Step)> {
        // A launch that waits for its kernel returns that kernel's failure.
        let first_failed = self.steps.iter().find(|it| !has_run(it) && steps::refusal(it).is_none());
        let is_suspect = |it: &Step| {
            has_run(it)
                || (it.number == self.head.error.after
                    && first_failed.is_some_and(|first| first.number == it.number))
        };
        let of_kind = |kind| self.steps.iter().filter(move |it| it.kind == kind && is_suspect(it));
        let mut all: Vec<_> = of_kind(step::LAUNCH).map(|it| (it.number, *it)).collect();
        if let Some(graph) = of_kind(step::GRAPH).next_back() {
            all.extend(
                self.journal
                    .captured()
                    .into_iter()
                    .filter(|it| it.number < graph.number)
                    .map(|it| (graph.number, it)),
            );
        }
        all.sort_by_key(|(number, _)| *number);
        all
    }

    /// Those that the host had not waited for, or else the last. The driver can be late with a fault.
    fn unfinished(&self, launches: Vec<(u64, Step)>, is_late: bool) -> Vec<Step> {
        let after = launches.partition_point(|(number, _)| *number <= self.head.waited_through);
        let from = if after == launches.len() && is_late { 0 } else { after };
        launches[from..].iter().map(|(_, step)| *step).collect()
    }

    fn has_arguments(&self, launch: &Step, parameters: &[u8]) -> bool {
        let kept = (launch.argument_bytes as usize).min(launch.arguments.len()).min(parameters.len());
        let places = self.journal.kernel(launch).map(|kernel| kernel.arguments).into_iter().flatten();
        places
            .map(|[offset, size]| {
                usize::from(offset).min(kept)..(usize::from(offset) + usize::from(size)).min(kept)
            })
            .all(|range| launch.arguments[range.clone()] == parameters[range])
    }

    /// The arguments that have the size of a pointer.
    pub fn pointers(&self, launch: &Step) -> Vec<Pointer> {
        let places = self.journal.kernel(launch).map(|kernel| kernel.arguments).into_iter().flatten();
        let pointer = |([offset, size], number): ([u16; 2], u32)| {
            let bytes = launch.arguments.get(offset.into()..)?.first_chunk().filter(|_| size == 8)?;
            Some(Pointer { name: format!("argument {number}"), address: u64::from_le_bytes(*bytes) })
        };
        places.zip(1..).filter_map(pointer).collect()
    }

    /// The likeliest first.
    pub fn of(&self, kernel: &Kernel) -> Vec<Step> {
        let hash = name_hash(kernel.symbol.as_bytes());
        let mut launches = self.all();
        launches.retain(|(_, it)| {
            it.name_hash == hash
                && kernel.grid.is_none_or(|grid| grid.0 == it.grid)
                && kernel.block.is_none_or(|block| block.0 == it.block)
        });
        // A graph's arguments can be changed after its capture.
        let is_exact = |launch: &Step| self.has_arguments(launch, &kernel.parameters);
        let has_exact = launches.iter().any(|(_, it)| is_exact(it));
        launches.retain(|(_, it)| is_exact(it) || (!has_exact && it.kind == step::CAPTURE));
        let is_late = launches.last().is_some_and(|(number, _)| *number <= self.head.waited_through);
        let mut found = self.unfinished(launches, true);
        if is_late {
            found.reverse();
        }
        found
    }

    /// Without a dump, any launch may have failed that the host had not waited for.
    pub fn suspects(&self) -> Vec<Step> {
        self.unfinished(self.all(), false)
    }

    /// The first launch behind each mark that the GPU has not reached.
    pub fn stuck(&self) -> Vec<Step> {
        let all = self.all();
        let first_behind = |(awaited, reached): (u32, u32)| {
            let stream = all.iter().find(|(number, _)| *number as u32 == awaited).map(|(_, it)| it.stream)?;
            let is_behind = |number: u64| (number as u32).wrapping_sub(reached) as i32 > 0;
            all.iter().find(|(number, it)| it.stream == stream && is_behind(*number)).map(|(_, it)| *it)
        };
        self.journal.marks(&self.head).into_iter().filter_map(first_behind).collect()
    }

    /// The step up to which the host's doings matter to `launch`.
    pub fn moment_of(&self, launch: Option<&Step>) -> u64 {
        let graph = || self.steps.iter().rfind(|it| it.kind == step::GRAPH);
        let launch = launch.and_then(|it| if it.kind == step::CAPTURE { graph() } else { Some(it) });
        launch.map_or(self.head.steps, |it| it.number)
    }

    fn before(&self, target: &Target, number: u64) -> Vec<gpu_host::Step> {
        let earlier = &self.steps[..self.steps.partition_point(|it| it.number < number)];
        let is_same = |a: &Step, b: &Step| {
            let gist = |it: &Step| (it.kind, it.name_hash, it.bytes, it.grid, it.block, it.status);
            gist(a) == gist(b) && a.site == b.site
        };
        let describe = |run: &[Step]| gpu_host::Step {
            times: run.len() as u64,
            ..steps::describe(self.journal, target, &run[0])
        };
        let runs = earlier
            .chunk_by(is_same)
            .rev()
            .filter(|run| ![step::ALLOCATE, step::CAPTURE].contains(&run[0].kind));
        // The ring may have lost the start of its oldest run.
        let is_whole = |run: &&[Step]| {
            run[0].number == 1 || run[0].number != earlier[0].number || run.len() as u64 > MOST_COUNTED
        };
        let mut before: Vec<_> = runs.filter(is_whole).take(MOST_BEFORE).map(describe).collect();
        before.reverse();
        before
    }

    pub fn tell(&self, target: &Target, found: &[Step], history: &mut History) {
        let mut distinct: Vec<&Step> = Vec::new();
        for launch in found {
            if distinct.len() < MOST_SITES
                && !distinct.iter().any(|it| (it.name_hash, it.site) == (launch.name_hash, launch.site))
            {
                distinct.push(launch);
            }
        }
        let mut lines = Vec::new();
        for launch in distinct {
            let described = steps::describe(self.journal, target, launch);
            let line = (launch.name_hash, described.location.as_ref().map(|it| it.to_string()));
            if !lines.contains(&line) {
                lines.push(line);
                history.launches.push(described);
            }
        }
        let Some(first) = found.first() else { return };
        let graph = self.steps.iter().rfind(|it| it.kind == step::GRAPH && first.kind == step::CAPTURE);
        history.graph = graph.map(|graph| steps::describe(self.journal, target, graph));
        if history.launches.len() == 1 {
            history.before = self.before(target, graph.unwrap_or(first).number);
        }
    }
}
