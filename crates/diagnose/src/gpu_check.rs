//! What compute-sanitizer has found under `--check gpu`, merged over the ranks.

use rankscope_model::gpu::Verb;
use rankscope_model::sanitizer::{Error, Example, Flaw};
use rankscope_model::units::Bytes;
use rankscope_model::{Confidence, Finding, Kind, Observation, Rank, RankSet};

use crate::finding::{relate, subject, user_location};

/// Linux maps nothing below this.
const NULL_BYTES: u64 = 64 << 10;
/// An allocation that is farther from the address than this has probably nothing to do with it.
const NEAR_BYTES: u64 = 1 << 20;

struct Merged<'a> {
    /// That of the lowest rank.
    error: &'a Error,
    rank: Rank,
    ranks: RankSet,
    reports: u64,
    is_capped: bool,
}

fn merged(seen: &Observation) -> Vec<Merged<'_>> {
    let mut all: Vec<Merged> = Vec::new();
    for (&(rank, _), error) in
        seen.sanitized.logs.iter().flat_map(|(key, log)| log.iter().map(move |it| (key, it)))
    {
        let index = all.iter().position(|known| known.error.is_like(error)).unwrap_or_else(|| {
            all.push(Merged { error, rank, ranks: RankSet::default(), reports: 0, is_capped: false });
            all.len() - 1
        });
        let known = &mut all[index];
        known.ranks.add(&rank.into());
        known.reports = known.reports.saturating_add(error.reports);
        known.is_capped |= error.is_capped;
    }
    all
}

fn noun(verb: Verb) -> &'static str {
    match verb {
        Verb::Read => "read",
        Verb::Write => "write",
        Verb::Atomic => "atomic operation",
        Verb::Unknown => "access",
    }
}

fn sized(bytes: Option<u64>, noun: &str) -> String {
    bytes.map_or(noun.to_owned(), |bytes| format!("{bytes}-byte {noun}"))
}

/// "0 bytes past the end of the 1000-byte allocation at 0x…"
fn whereabouts(example: &Example) -> Option<String> {
    let (address, allocation) = (example.address?, example.allocation.as_ref()?);
    let distance =
        |bytes: u64| if bytes < 10_000 { format!("{bytes} bytes") } else { Bytes(bytes).to_string() };
    let relation = match address {
        _ if address < allocation.start => format!("{} before", distance(allocation.start - address)),
        _ if address == allocation.end => "just past the end of".to_owned(),
        _ if address > allocation.end => format!("{} past the end of", distance(address - allocation.end)),
        _ => format!("{} into", distance(address - allocation.start)),
    };
    let size = distance(allocation.end - allocation.start);
    Some(format!("{relation} the nearest allocation, which has {size} at {:#x}", allocation.start))
}

fn bad_access(verb: Verb, space: &str, bytes: Option<u64>, example: &Example) -> String {
    let what = sized(bytes, noun(verb));
    let near = example.address.zip(example.allocation.as_ref());
    match (space, near) {
        ("shared", _) => format!("{what} outside the block's shared memory"),
        ("local", _) => format!("{what} outside the thread's local memory"),
        _ if example.address.is_some_and(|address| address < NULL_BYTES) => {
            format!("{what} through a null pointer")
        }
        (_, Some((address, it))) if it.contains(&address) => {
            format!("{what} that runs over the end of an allocation")
        }
        // The next allocation may be as near as the one that was meant, so only a short distance tells.
        (_, Some((address, it))) if address.checked_sub(it.end).is_some_and(|it| it < 128) => {
            format!("{what} past the end of an allocation")
        }
        _ => format!("{what} outside any allocation"),
    }
}

/// The kind, what the ranks did, and the details after a colon.
fn headline(error: &Error) -> (Kind, &'static str, String) {
    match &error.flaw {
        Flaw::Access { verb, bytes, is_misaligned: true, .. } => {
            (Kind::GpuFault, "made a bad access", format!("misaligned {}", sized(*bytes, noun(*verb))))
        }
        Flaw::Access { verb, space, bytes, .. } => {
            (Kind::GpuFault, "made a bad access", bad_access(*verb, space, *bytes, &error.example))
        }
        Flaw::Unset { space, bytes } => {
            let what = sized(*bytes, if error.frames.is_empty() { "copy" } else { "read" });
            (
                Kind::Uninitialized,
                "used unset memory",
                format!("{what} of {space} memory that nothing has written"),
            )
        }
        Flaw::Race { verb, other_verb, other, .. } => {
            let place = other.brief();
            let words = format!(
                "{} in shared memory with no barrier between it and the {} at {place}",
                noun(*verb),
                noun(*other_verb)
            );
            (Kind::DataRace, "had a data race", words)
        }
        Flaw::Assertion => {
            (Kind::GpuAssert, "failed an assertion", "its text is on standard error".to_owned())
        }
        Flaw::Barrier(words) => (Kind::GpuFault, "misused a barrier", words.clone()),
        Flaw::Other(words) => (Kind::GpuFault, "had an error", words.clone()),
    }
}

fn advice(error: &Error) -> Option<&'static str> {
    let Example { address, allocation, .. } = &error.example;
    let is_null = address.is_some_and(|address| address < NULL_BYTES);
    let is_at_end = address
        .zip(allocation.as_ref())
        .is_some_and(|(address, it)| (it.start..it.end.saturating_add(128)).contains(&address));
    let is_far = address
        .zip(allocation.as_ref())
        .is_none_or(|(address, it)| address.abs_diff(it.start) > NEAR_BYTES + (it.end - it.start));
    Some(match &error.flaw {
        Flaw::Access { is_misaligned: false, space, .. } if space == "global" && !is_null => {
            match (is_at_end, is_far) {
                (true, _) => {
                    "check the index against the array's length: a grid is often rounded up beyond it"
                }
                (_, true) => {
                    "check the index, and that the pointer is to GPU memory which has not been freed"
                }
                _ => "check the index, and that the memory has not been freed",
            }
        }
        Flaw::Race { is_within_warp: true, .. } => {
            "a warp's lanes do not run in step: put __syncwarp() between the two"
        }
        Flaw::Race { .. } => "put __syncthreads() between the two accesses, or make them atomic",
        Flaw::Assertion => "run without --check gpu to see the assertion's line and values",
        Flaw::Unset { .. } => "cudaMalloc does not clear memory: write it first, or clear it with cudaMemset",
        _ => return None,
    })
}

fn evidence(merged: &Merged) -> Vec<String> {
    let Merged { error, ranks, reports, .. } = merged;
    let example = &error.example;
    let on_rank = if ranks.len() > 1 { format!("on rank {}, ", merged.rank.0) } else { String::new() };
    let who = match (example.thread, example.other_thread) {
        (Some(one), Some(other)) => Some(format!("it was {one}, against thread {}", other.thread)),
        (Some(one), None) => Some(format!("it was {one}")),
        _ => None,
    };
    let is_offset = match &error.flaw {
        Flaw::Access { space, .. } | Flaw::Unset { space, .. } => space != "global",
        flaw => matches!(flaw, Flaw::Race { .. }),
    };
    let address =
        example.address.map(|address| match whereabouts(example).filter(|_| address >= NULL_BYTES) {
            _ if is_offset => format!("the offset is {address:#x}"),
            Some(whereabouts) => format!("the address {address:#x} is {whereabouts}"),
            None => format!("the address is {address:#x}"),
        });
    let mut evidence: Vec<_> = who.into_iter().chain(address).collect();
    evidence.iter_mut().take(1).for_each(|first| first.insert_str(0, &on_rank));
    evidence.extend(example.remarks.iter().map(|remark| format!("compute-sanitizer adds: {remark}")));
    if *reports > 1 {
        let at_least = if merged.is_capped { "at least " } else { "" };
        let last = error.last_thread.filter(|last| {
            example.thread.is_some_and(|first| first != *last) && example.other_thread.is_none()
        });
        let last = last.map(|last| format!("; the last was {last}")).unwrap_or_default();
        evidence.push(format!("compute-sanitizer saw it {at_least}{reports} times{last}"));
    }
    evidence
}

fn finding(merged: &Merged, seen: &Observation) -> Finding {
    let error = merged.error;
    let (kind, deed, details) = headline(error);
    // A race is reported without the stack, so its function need not be the kernel. Within the driver's
    // functions the stack ends early.
    let sort = if matches!(error.flaw, Flaw::Race { .. }) { "" } else { "kernel " };
    let inside = error
        .frames
        .last()
        .map(|it| it.function())
        .filter(|name| !name.is_empty() && !name.starts_with("__"));
    let inside = inside.map(|name| format!(" in {sort}{name}")).unwrap_or_default();
    let is_potential = matches!(error.flaw, Flaw::Race { is_within_warp: true, .. })
        || matches!(&error.flaw, Flaw::Other(words) if words.starts_with("potential"));
    let mut finding = Finding {
        kind,
        ranks: merged.ranks.clone(),
        summary: format!("{} {deed} on the GPU{inside}: {details}", subject(&merged.ranks, seen)),
        confidence: if is_potential { Confidence::Likely } else { Confidence::Proven },
        evidence: evidence(merged),
        advice: advice(error).map(String::from).into_iter().collect(),
        location: user_location(error.stack()),
        frames: error.stack().to_vec(),
        source: error.source.clone(),
        ..Finding::default()
    };
    if merged.is_capped {
        let all = match kind {
            Kind::DataRace => "--racecheck-report=analysis lists all races, without threads",
            _ => "--print-limit=N raises the limit",
        };
        finding.advice.push(format!(
            "compute-sanitizer's log was full, so it may hide other errors; --gpu-tool-option={all}"
        ));
    }
    let innermost = error.frames.first().map(|frame| frame.location.clone());
    if let Flaw::Race { other, other_verb, .. } = &error.flaw {
        relate(&mut finding, &format!("other {}", noun(*other_verb)), Some(other.clone()));
    }
    if error.frames.is_empty() {
        return finding;
    }
    relate(&mut finding, "launched", user_location(&error.host_frames));
    match &finding.location {
        None => {
            let launch = user_location(&error.host_frames);
            finding.evidence.extend(
                launch.as_ref().map(|_| {
                    "the GPU's stack shows none of your code, so this line is the launch".to_owned()
                }),
            );
            finding.location = launch.or(innermost.clone());
        }
        Some(location) if location.file.is_none() => {
            finding.advice.push(
                "compile with nvcc -lineinfo to see lines in kernels; it does not slow them".to_owned(),
            );
        }
        Some(_) => {}
    }
    if error.frames[0].owner == rankscope_model::Owner::Library {
        relate(&mut finding, "in library", innermost);
    }
    finding
}

/// A bad access ends the kernel, and the program gets an error for it. So it is the cause of whatever
/// the program then does about that error, and comes first.
pub fn add_to(findings: &mut Vec<Finding>, seen: &Observation) {
    let (mut faults, others): (Vec<_>, Vec<_>) = merged(seen)
        .iter()
        .map(|it| Finding { check: Some("gpu".to_owned()), ..finding(it, seen) })
        .partition(|it| matches!(it.kind, Kind::GpuFault | Kind::GpuAssert));
    let faulted: RankSet = faults.iter().map(|fault| &fault.ranks).collect();
    findings.retain(|it| {
        let is_reaction = matches!(
            it.kind,
            Kind::Exit | Kind::MpiAbort | Kind::Abort | Kind::Exception | Kind::RuntimeError
        ) && it.ranks.is_within(&faulted);
        let cause =
            faults.iter_mut().find(|fault| it.ranks.first().is_some_and(|rank| fault.ranks.contains(rank)));
        if let Some(cause) = cause.filter(|_| is_reaction) {
            cause.evidence.push(format!("afterwards, {}", it.summary));
        }
        !is_reaction
    });
    findings.splice(0..0, faults);
    findings.extend(others);
}
