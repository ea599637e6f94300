//! Reads compute-sanitizer's log. Unlike its XML, that is usable while it is being written.
//!
//! A record is a line that starts right after the prefix, and the indented lines below it.

use rankscope_model::Frame;
use rankscope_model::gpu::{Dim, ThreadId, Verb};
use rankscope_model::sanitizer::{Error, Example, Flaw};

use super::frames::{self, hexadecimal};

pub const PREFIX: &str = "=========";
const MOST_ERRORS: usize = 100;
const MOST_FRAMES: usize = 64;
const MOST_REMARKS: usize = 3;
const LONGEST_LINE: usize = 16 << 10;

/// What is said of how the program ended. The agent knows that better.
const OF_THE_END: [&str; 5] = [
    "process didn't terminate successfully",
    "Target application returned an error",
    "Target application terminated before first instrumented API call",
    "No attachable process found",
    "Tracking kernels launched by child processes",
];

/// These appear only on request, or are failures that a program may handle.
const NO_ERRORS: [&str; 5] = ["Program hit", "CUDA API", "Leaked", "Unused", "Malloc/Free Warning"];

#[derive(Default)]
pub struct Contents {
    pub errors: Vec<Error>,
    /// Why errors may have gone unnoticed.
    pub problems: Vec<String>,
    /// It is written only for a program that has used CUDA.
    pub has_summary: bool,
}

fn after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    Some(text.split_once(marker)?.1)
}

fn word_after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    after(text, marker)?.split(' ').next()
}

fn number_after(text: &str, marker: &str) -> Option<u64> {
    word_after(text, marker)?.replace(',', "").parse().ok()
}

fn dim_after(text: &str, marker: &str) -> Option<Dim> {
    let numbers = after(text, marker)?.strip_prefix('(')?.split_once(')')?.0.split(',');
    Some(Dim(numbers.map(|it| it.trim().parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()?))
}

fn verb_in(text: &str) -> Verb {
    let verbs = [("atomic", Verb::Atomic), ("write", Verb::Write), ("read", Verb::Read)];
    let is_there = |verb: &str| text.split(' ').any(|word| word.eq_ignore_ascii_case(verb));
    verbs.into_iter().find(|(verb, _)| is_there(verb)).map_or(Verb::Unknown, |it| it.1)
}

/// As a clause of ours.
fn clause(text: &str) -> String {
    let mut letters = text.trim_end_matches(['.', ' ', ':']).chars().take(300);
    letters.next().into_iter().flat_map(char::to_lowercase).chain(letters).collect()
}

fn flaw(head: &str, lines: &[&str]) -> Flaw {
    let space = head.split("__").nth(1).unwrap_or("global").to_owned();
    let bytes = number_after(head, "of size ");
    if head.starts_with("Invalid __") {
        let is_misaligned = lines.iter().any(|line| line.contains("is misaligned"));
        Flaw::Access { verb: verb_in(head), space, bytes, is_misaligned }
    } else if [head].iter().chain(lines.first()).any(|line| line.starts_with("Uninitialized")) {
        Flaw::Unset { space, bytes }
    } else if head == "Warp assert" {
        Flaw::Assertion
    } else if head == "Trace/breakpoint trap" {
        Flaw::Other("it ran a trap".to_owned())
    } else if let Some((_, words)) = head.split_once(" encountered : ") {
        Flaw::Other(clause(words))
    } else if let Some(words) = head.strip_prefix("Barrier error detected. ") {
        Flaw::Barrier(clause(words))
    } else {
        // What differs from one report to the next must not be in it.
        let varying = [" at 0x", " to 0x", " called by thread", " by thread"]
            .iter()
            .filter_map(|it| head.find(it))
            .min();
        Flaw::Other(clause(&head[..varying.unwrap_or(head.len())]))
    }
}

/// The stacks, the thread and the address below a record's first line.
fn details(head: &str, lines: &[&str]) -> Error {
    let mut error = Error { reports: 1, ..Error::default() };
    let mut is_launch_stack = true;
    error.example.address = word_after(head, " to ").and_then(hexadecimal);
    for line in lines {
        let Error { frames, host_frames, example, .. } = &mut error;
        if let Some(place) = line.strip_prefix("Host Frame:") {
            host_frames.extend(is_launch_stack.then(|| frames::parse(place)));
        } else if let Some(place) = line.strip_prefix("Device Frame:").or(line.strip_prefix("at ")) {
            frames.push(frames::parse(place));
        } else if let Some(module) = line.strip_prefix("in ") {
            host_frames
                .last_mut()
                .into_iter()
                .for_each(|it| _ = it.location.module.get_or_insert(module.into()));
        } else if line.starts_with("Saved host backtrace") {
            is_launch_stack = host_frames.is_empty();
        } else if line.starts_with("by thread") {
            let id = dim_after(line, "thread ").zip(dim_after(line, "block "));
            example.thread = id.map(|(thread, block)| ThreadId { block, thread });
        } else if let Some(start) = word_after(line, "nearest allocation at ").and_then(hexadecimal) {
            example.allocation = number_after(line, "of size ").map(|size| start..start.saturating_add(size));
        } else if let Some(address) = ["Address ", "Access to ", "access to ", "access at "]
            .iter()
            .find_map(|it| hexadecimal(word_after(line, it)?))
        {
            example.address = Some(address);
            let is_usual =
                ["out of bounds", "misaligned", "cudaMemcpy source"].iter().any(|it| line.ends_with(it))
                    || line.split(' ').count() == 2;
            example.remarks.extend((!is_usual).then(|| clause(line)));
        } else if !line.contains(" Thread (") && !line.starts_with("Current Value") {
            example.remarks.push(clause(line));
        }
    }
    error.frames.truncate(MOST_FRAMES);
    error.host_frames.truncate(MOST_FRAMES);
    error.example.remarks.truncate(MOST_REMARKS);
    error.last_thread = error.example.thread;
    error
}

/// One of a race's accesses: `Write access at PLACE [8 hazards]`, or `Read Thread (1,0,0) at PLACE`.
fn racer(line: &str) -> Option<(Verb, Frame, Option<Dim>)> {
    let (what, place) = line
        .split_once(" at ")
        .filter(|(what, _)| what.ends_with(" access") || what.contains(" Thread ("))?;
    let place = place.rsplit_once(" [").filter(|(_, rest)| rest.contains("hazard")).map_or(place, |it| it.0);
    Some((verb_in(what), frames::parse(place), dim_after(what, "Thread ")))
}

/// A single hazard has threads and a launch. The analysis that sums them up has their number.
fn races(head: &str, lines: &[&str]) -> Vec<Error> {
    let mut accesses =
        [head].into_iter().chain(lines.iter().copied()).filter_map(|line| Some((racer(line)?, line)));
    let Some(((verb, frame, thread), _)) = accesses.next() else { return Vec::new() };
    let id = |thread: Option<Dim>| Some(ThreadId { block: dim_after(head, "in block ")?, thread: thread? });
    let host_frames = details(head, lines).host_frames;
    let race = |((other_verb, other, other_thread), line): ((Verb, Frame, Option<Dim>), &str)| Error {
        flaw: Flaw::Race {
            verb,
            other_verb,
            other: other.location,
            is_within_warp: head.to_ascii_lowercase().starts_with("warning"),
        },
        frames: vec![frame.clone()],
        host_frames: host_frames.clone(),
        example: Example {
            thread: id(thread),
            other_thread: id(other_thread),
            address: word_after(head, "__shared__ ").and_then(hexadecimal),
            ..Example::default()
        },
        reports: line
            .rsplit_once(" [")
            .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok())
            .unwrap_or(0),
        ..Error::default()
    };
    accesses.map(race).collect()
}

impl Contents {
    fn add(&mut self, error: Error) {
        let has_room = self.errors.len() < MOST_ERRORS;
        let Some(known) = self.errors.iter_mut().find(|known| known.is_like(&error)) else {
            return self.errors.extend(has_room.then_some(error));
        };
        let (reports, last_thread) =
            (known.reports.saturating_add(error.reports), known.last_thread.max(error.last_thread));
        // Blocks report in any order, and the lowest thread shows best where an overrun begins.
        let rank = |it: &Error| {
            let order = it.example.thread.map(|id| {
                (
                    id.block.0.into_iter().rev().collect::<Vec<_>>(),
                    id.thread.0.into_iter().rev().collect::<Vec<_>>(),
                )
            });
            (matches!(it.flaw, Flaw::Race { is_within_warp: true, .. }), order.is_none(), order)
        };
        if rank(&error) < rank(known)
            && (known.host_frames.is_empty() || known.host_frames == error.host_frames)
        {
            *known = error;
        }
        (known.reports, known.last_thread) = (reports, last_thread);
    }

    fn add_record(&mut self, head: &str, lines: &[&str]) {
        let is_race = head.contains("Race reported between") || head.contains(" hazard detected");
        let has_place = lines.iter().any(|line| line.starts_with("at ") || line.starts_with("Host Frame:"));
        let is_warning = head.to_ascii_lowercase().starts_with("warning");
        if NO_ERRORS.iter().any(|start| head.starts_with(start)) {
            return;
        }
        if head.contains(" SUMMARY: ") {
            self.has_summary = true;
            let all = number_after(head, "displayed (")
                .zip(number_after(head, "s, "))
                .map(|(a, b)| a.saturating_add(b));
            if head.contains("not printed") || all > number_after(head, "SUMMARY: ") {
                self.errors.iter_mut().for_each(|error| error.is_capped = true);
            }
        } else if is_race {
            races(head, lines).into_iter().for_each(|error| self.add(error));
        } else if has_place && !is_warning && !head.starts_with("Internal Sanitizer Error") {
            self.add(Error { flaw: flaw(head, lines), ..details(head, lines) });
        } else if head != "COMPUTE-SANITIZER" && !OF_THE_END.iter().any(|words| head.contains(words)) {
            let problem: String = head.chars().take(300).collect();
            if !self.problems.contains(&problem) && self.problems.len() < MOST_REMARKS {
                self.problems.push(problem);
            }
        }
    }
}

pub fn read(log: &str) -> Contents {
    // A line that is still being written may name the wrong line of source.
    let whole = log.rsplit_once('\n').map_or("", |(whole, _)| whole);
    let lines =
        whole.lines().filter(|line| line.len() < LONGEST_LINE).filter_map(|line| line.strip_prefix(PREFIX));
    let mut lines = lines.filter(|line| !line.trim().is_empty()).peekable();
    let mut contents = Contents::default();
    while let Some(head) = lines.next() {
        let below: Vec<_> =
            std::iter::from_fn(|| lines.next_if(|line| line.starts_with("   ")).map(str::trim)).collect();
        contents.add_record(head.trim(), &below);
    }
    contents
}
