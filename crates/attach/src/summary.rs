//! Merges what was read of one launch's ranks into a report.

use std::collections::BTreeMap;
use std::time::Duration;

use rankscope_control::Pid;
use rankscope_control::catch::Missed;
use rankscope_control::hold::Refusal;
use rankscope_control::stop::AttachError;
use rankscope_model::glimpse::{Glimpse, Printed, Process, Source, State, Value};
use rankscope_model::report::{FORMAT, Job, Missing};
use rankscope_model::stacks::{Stack, Stacks};
use rankscope_model::{Rank, RankSet, Report, frame};
use rankscope_observe::Observer;

use crate::doing;
use crate::error::ptrace_advice;
use crate::launch::Launch;
use crate::reading::{Doubt, Member, Reading, Strand};
use crate::tree::readable_thread;

const MOST_SOURCES: usize = 32;
pub const SKEW: &str =
    "the ranks were read at different moments, which alone can make a changing value differ";

/// Ranks, by a text that holds for them.
#[derive(Default)]
struct Groups(BTreeMap<String, RankSet>);

impl Groups {
    fn add(&mut self, text: impl Into<String>, ranks: impl Into<RankSet>) {
        self.0.entry(text.into()).or_default().add(&ranks.into());
    }
}

/// A process as `/proc` describes it, and the debugger that traces it.
pub struct Status {
    pub process: Process,
    tracer: Option<String>,
}

impl Status {
    pub fn read(rank: Rank, pid: Pid) -> Self {
        let thread = readable_thread(pid).unwrap_or(pid);
        let status = thread.fields("status");
        let number =
            |key| status.get(key).and_then(|it| it.trim_end_matches(" kB").parse::<u64>().ok()).unwrap_or(0);
        let state = match status.state() {
            Some('R') => State::Running,
            Some('S' | 'I' | 'P') => State::Sleeping,
            Some('D') => State::Uninterruptible,
            Some('T') => State::Stopped,
            Some('t') => State::Traced,
            _ => State::Ended,
        };
        let tracer = Some(Pid(number("TracerPid") as i32)).filter(|it| it.0 != 0);
        Self {
            tracer: tracer.and_then(|it| Some(format!("{} (process {})", it.stat()?.name, it.0))),
            process: Process {
                rank: rank.0,
                pid: pid.0,
                program: thread.executable().or(status.get("Name").map(str::to_owned)).unwrap_or_default(),
                state,
                threads: number("Threads") as u32,
                resident_bytes: number("VmRSS") << 10,
                peak_bytes: number("VmHWM") << 10,
                swapped_bytes: number("VmSwap") << 10,
                ..Process::default()
            },
        }
    }
}

fn why_missed(strand: &Strand, missed: Missed) -> String {
    let waits_in = || strand.tid.read("wchan").filter(|name| name.len() > 1);
    match (missed, &strand.refusal) {
        (Missed::Gone, _) | (_, Some(Refusal::Attach(AttachError::Gone))) => AttachError::Gone.to_string(),
        (Missed::Hidden, _) => {
            let place = waits_in().map(|name| format!(" in the kernel's {name}")).unwrap_or_default();
            format!("blocked{place}; without ptrace, only a running thread shows its stack")
        }
        (Missed::NoTurn, _) => "busy in the kernel, or without a core".to_owned(),
        (Missed::NoSampler, Some(Refusal::Attach(AttachError::Forbidden)) | None) => {
            "running, and neither perf events nor ptrace are allowed here".to_owned()
        }
        (Missed::NoSampler, Some(why)) => {
            format!("perf events are not allowed here, and a stop was not possible: {why}")
        }
    }
}

/// Why the launch's other ranks are not here.
fn why_absent(launch: &Launch) -> &'static str {
    match launch.local_size {
        here if here == launch.size => "ended already, or not yet started",
        here if here as usize == launch.ranks.len() => {
            "on other nodes; run rankscope there, with the pid of one of them"
        }
        _ => "on other nodes, or ended",
    }
}

fn missing(launch: &Launch, members: &[Member]) -> Vec<Missing> {
    let mut groups = Groups::default();
    for (&rank, &pid) in &launch.ranks {
        match members.iter().find(|member| member.rank == rank).and_then(|it| Some((it, it.strands.first()?)))
        {
            Some((_, Strand { reading: Ok(_), .. })) => {}
            Some((member, _))
                if member.readings().count() > 0 && pid.stat().is_some_and(|it| it.is_exiting) =>
            {
                groups.add("the main thread has ended", rank);
            }
            Some((_, main @ Strand { reading: Err(missed), .. })) => {
                groups.add(why_missed(main, *missed), rank)
            }
            None if pid.stat().is_some_and(|stat| !stat.is_exiting) => {
                groups.add("closed to us by the kernel", rank)
            }
            None => groups.add(AttachError::Gone.to_string(), rank),
        }
    }
    let absent = RankSet::below(launch.size).without(&launch.ranks.keys().copied().collect());
    groups.add(why_absent(launch), absent);
    let groups = groups.0.into_iter().filter(|(_, ranks)| !ranks.is_empty());
    groups.map(|(reason, ranks)| Missing { ranks, reason }).collect()
}

fn caveat(strand: &Strand) -> Option<String> {
    let what = match strand.doubt()? {
        Doubt::Torn => "read while it ran, so outer frames may be from a later moment than inner ones",
        Doubt::Script => {
            "read while it ran, so the script's lines may be from a later moment than the native frames"
        }
        Doubt::Frames => "some frames are guessed, since most registers are unknown without a stop",
        Doubt::Values => "a value may be missing or from a later moment, since it was read without a stop",
        Doubt::Biased => {
            "shown where it next blocked, since perf events are not allowed and it was not stopped"
        }
    };
    Some(strand.refusal.as_ref().map_or(what.to_owned(), |why| format!("{what} ({why})")))
}

fn notes(members: &[Member], statuses: &[Status]) -> Vec<String> {
    let mut groups = Groups::default();
    let mut is_forbidden = false;
    for member in members {
        if !member.is_readable && member.pid.stat().is_some_and(|stat| !stat.is_exiting) {
            is_forbidden = true;
            groups.add(
                "memory may not be read, so there are only samples of running threads, without values",
                member.rank,
            );
        }
        for strand in &member.strands {
            is_forbidden |= strand.refusal == Some(AttachError::Forbidden.into());
            caveat(strand)
                .filter(|_| member.is_readable)
                .into_iter()
                .for_each(|text| groups.add(text, member.rank));
            if let Err(missed @ (Missed::NoSampler | Missed::NoTurn)) = strand.reading
                && strand.tid != member.pid
            {
                groups
                    .add(format!("another thread is not shown: {}", why_missed(strand, missed)), member.rank);
            }
        }
    }
    for Status { process, tracer } in statuses {
        if let Some(tracer) = tracer.as_ref().filter(|it| !it.starts_with("rankscope")) {
            groups.add(
                format!("already traced by {tracer}; detach that if frames or values are missing"),
                Rank(process.rank),
            );
        }
    }
    let notes = groups.0.into_iter().map(|(text, ranks)| format!("{}: {text}", ranks.phrase()));
    notes.chain(is_forbidden.then(ptrace_advice)).collect()
}

fn printed(members: &[Member], question: usize, name: &str) -> Printed {
    let mut groups: BTreeMap<&str, (RankSet, Groups)> = BTreeMap::new();
    for member in members.iter().filter(|member| member.is_readable) {
        let answers = || member.readings().filter_map(|it| Some((it, it.answers.get(question)?.as_ref()?)));
        let Some((reading, answer)) = answers().find(|(_, it)| it.is_known).or_else(|| answers().next())
        else {
            continue;
        };
        let (ranks, notes) = groups.entry(&answer.variable.value).or_default();
        ranks.add(&member.rank.into());
        let thread = (!reading.thread.is_main && answer.is_known).then_some("in another thread");
        answer
            .variable
            .note
            .as_deref()
            .into_iter()
            .chain(thread)
            .for_each(|note| notes.add(note, member.rank));
    }
    let value = |(value, (ranks, notes)): (&str, (RankSet, Groups))| {
        let told = |(note, some): (String, RankSet)| {
            if some == ranks { note } else { format!("{}: {note}", some.phrase()) }
        };
        let note = notes.0.into_iter().map(told).reduce(|first, second| format!("{first}; {second}"));
        Value { ranks, value: value.to_owned(), note }
    };
    let mut values: Vec<Value> = groups.into_iter().map(value).collect();
    values.sort_by_key(|value| (value.ranks.len(), value.ranks.first()));
    Printed { name: name.to_owned(), values }
}

fn stacks(members: &[Member]) -> Vec<Stack> {
    let mut merged = Stacks::default();
    for member in members {
        for Reading { thread, .. } in member.shown() {
            merged.add(Stack {
                ranks: member.rank.into(),
                frames: thread.stack.outline(),
                worker: !thread.is_main,
            });
        }
    }
    in_order(&merged)
}

/// The odd ranks first; and of equally few, those that are not waiting in MPI.
pub fn in_order(merged: &Stacks) -> Vec<Stack> {
    let mut stacks = merged.to_vec();
    stacks.sort_by_key(|stack| (stack.worker, stack.ranks.len(), frame::mpi_call(&stack.frames).is_some()));
    stacks
}

fn thread_counts(members: &[Member], stacks: &[Stack]) -> Vec<u32> {
    let mut counts = BTreeMap::new();
    for Reading { thread, .. } in members.iter().flat_map(Member::shown) {
        *counts.entry((!thread.is_main, frame::sites(&thread.stack.outline()))).or_default() += 1;
    }
    stacks.iter().map(|it| counts.remove(&(it.worker, frame::sites(&it.frames))).unwrap_or(0)).collect()
}

fn sources(observer: &Observer, members: &[Member], stacks: &[Stack]) -> Vec<Source> {
    let place = |frames: &[frame::Frame]| {
        let location = frame::user_location(frames)?;
        location.file.clone().zip(location.line)
    };
    let mut sources: Vec<Source> = Vec::new();
    let source = |stack: &Stack, known: &[Source]| {
        let wanted =
            place(&stack.frames).filter(|at| !known.iter().any(|it| (&it.file, it.line) == (&at.0, at.1)))?;
        let member = members.iter().find(|member| stack.ranks.contains(member.rank))?;
        let reading = member.shown().find(|it| place(&it.thread.stack.frames()).as_ref() == Some(&wanted))?;
        Some(Source {
            excerpt: observer.excerpt(&member.target, &reading.thread.stack)?,
            file: wanted.0,
            line: wanted.1,
        })
    };
    for stack in stacks.iter().take(MOST_SOURCES) {
        sources.extend(source(stack, &sources));
    }
    sources
}

pub fn report(
    observer: &Observer,
    launch: &Launch,
    members: &[Member],
    statuses: Vec<Status>,
    job: Job,
) -> Report {
    let stacks = stacks(members);
    let notes =
        launch.notes.iter().cloned().chain(notes(members, &statuses)).chain(observer.context.problems());
    let mut notes: Vec<String> = notes.collect();
    let longest_hold =
        members.iter().filter_map(|member| member.longest_hold).max().unwrap_or(Duration::ZERO);
    let chosen = doing::chosen(members, &stacks);
    let process = |Status { process, .. }| {
        let member =
            members.iter().find(|member| member.rank.0 == process.rank && chosen.contains(&member.rank));
        Process { doing: member.map(|member| doing::of(observer, member)).unwrap_or_default(), ..process }
    };
    let glimpse = Glimpse {
        launcher: launch.launcher.map(|pid| pid.0),
        processes: statuses.into_iter().map(process).collect(),
        values: observer.prints.iter().enumerate().map(|(at, name)| printed(members, at, name)).collect(),
        sources: sources(observer, members, &stacks),
        threads: thread_counts(members, &stacks),
        held: members
            .iter()
            .filter(|member| member.longest_hold.is_some())
            .map(|member| member.rank)
            .collect(),
        longest_hold_us: longest_hold.as_micros() as u64,
        ..Glimpse::default()
    };
    let is_any_late = members.iter().flat_map(Member::readings).any(|reading| reading.is_late);
    if is_any_late && glimpse.values.iter().any(|printed| printed.values.len() > 1) {
        notes.push(SKEW.to_owned());
    }
    let missing = missing(launch, members);
    Report { format: FORMAT, stacks, missing, notes, job, glimpse: Some(glimpse), ..Report::default() }
}
