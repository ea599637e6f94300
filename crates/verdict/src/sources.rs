//! Adds the source around a report's places, so that a reader elsewhere can follow its stacks.
//!
//! Only for a report that is being made: a saved one must never make us read the files that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;

use rankscope_inspect::source::{self, Ages};
use rankscope_model::report::{Excerpt, Passage};
use rankscope_model::{Frame, Location, Owner, Report};

const AROUND: u32 = 7;
const MOST_PLACES: usize = 64;
const MOST_FILES: usize = 16;

/// The most telling first.
fn places(report: &Report) -> impl Iterator<Item = &Location> {
    fn own(frames: &[Frame]) -> impl Iterator<Item = &Location> {
        frames.iter().filter(|frame| frame.owner == Owner::User).map(|frame| &frame.location)
    }
    let findings = || report.findings.iter();
    let related = findings().flat_map(|finding| &finding.related).map(|related| &related.location);
    (findings().flat_map(|finding| &finding.location))
        .chain(report.stacks.iter().flat_map(|stack| own(&stack.frames).take(1)))
        .chain(related)
        .chain(report.profiles.iter().flat_map(|it| it.lines.iter().take(10)).map(|line| &line.location))
        .chain(report.heap.lines.iter().take(10).flat_map(|line| &line.location))
        .chain(findings().flat_map(|finding| own(&finding.frames)))
        .chain(report.trace.snapshots.iter().flat_map(|it| &it.stacks).flat_map(|it| own(&it.frames).take(1)))
        .chain(report.stacks.iter().flat_map(|stack| own(&stack.frames)))
}

/// The lines of a file, unless they may not be the ones that were compiled.
fn trusted_lines(report: &Report, path: &str, module: Option<&str>) -> Option<Vec<String>> {
    let is_here =
        |location: &Option<Location>| location.as_ref().and_then(|it| it.file.as_deref()) == Some(path);
    // These were read with the debug info at hand, which may have a checksum.
    let of_findings = report.findings.iter().filter(|it| is_here(&it.location)).flat_map(|it| &it.source);
    let of_stacks = report.glimpse.iter().flat_map(|it| &it.sources).filter(|it| it.file == path);
    let known: Vec<&Excerpt> = of_findings.chain(of_stacks.map(|it| &it.excerpt)).collect();
    let built = module.and_then(|it| std::fs::metadata(it).ok()).map(|it| (it.mtime(), it.mtime_nsec()));
    if known.iter().any(|it| it.warning.is_some()) || (known.is_empty() && built.is_none()) {
        return None;
    }
    // The start is known to the second only.
    let started = i64::try_from(report.job.started).ok().filter(|&it| it > 0).map(|it| (it, 999_999_999));
    let ages = Ages { binary: built.filter(|_| known.is_empty()), job: started };
    let lines = source::read(path, None, ages).ok().filter(|text| text.doubt.is_none())?.lines;
    let agrees = |it: &&Excerpt| {
        lines
            .get((it.first_line as usize).saturating_sub(1)..)
            .is_some_and(|rest| rest.starts_with(&it.lines))
    };
    known.iter().all(agrees).then_some(lines)
}

pub fn add(report: &mut Report) {
    let mut files: BTreeMap<&str, (Option<&str>, BTreeSet<u32>)> = BTreeMap::new();
    let mut count = 0;
    for place in places(report) {
        let Some((file, line)) = place.file.as_deref().zip(place.line) else { continue };
        if count < MOST_PLACES && (files.len() < MOST_FILES || files.contains_key(file)) {
            let (_, lines) = files.entry(file).or_insert((place.module.as_deref(), BTreeSet::new()));
            count += usize::from(lines.insert(line));
        }
    }
    let mut passages = Vec::new();
    for (file, (module, wanted)) in files {
        let Some(lines) = trusted_lines(report, file, module) else { continue };
        let around = |&line: &u32| line.saturating_sub(AROUND).max(1)..=line.saturating_add(AROUND);
        let numbers = Vec::from_iter(BTreeSet::from_iter(wanted.iter().flat_map(around)));
        for run in numbers.chunk_by(|a, b| *a + 1 == *b) {
            let lines: Vec<_> = run.iter().filter_map(|&it| lines.get(it as usize - 1)).cloned().collect();
            passages.extend((!lines.is_empty()).then(|| Passage {
                file: file.into(),
                first_line: run[0],
                lines,
            }));
        }
    }
    report.sources = passages;
}
