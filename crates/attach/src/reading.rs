//! Reads the threads of all ranks: first without stopping any, and then again where that left a doubt.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rankscope_control::Pid;
use rankscope_control::catch::{Caught, How, Mark, Missed, Wanted, catch};
use rankscope_control::hold::{Held, MOST_PAGES, Refusal, Request, hold};
use rankscope_control::procfs::LiveMemory;
use rankscope_control::steady::Unsteady;
use rankscope_inspect::elf::open_regular;
use rankscope_inspect::maps::{Mapping, Maps};
use rankscope_inspect::stack::is_scripted;
use rankscope_inspect::{Memory, Target, ThreadState};
use rankscope_model::Rank;
use rankscope_model::frame::{self, Site};
use rankscope_observe::printing::{self, Answer};
use rankscope_observe::{Observer, Subject, Thread};

use crate::snapshot::Snapshot;
use crate::tree::readable_thread;

const PATIENCE: Duration = Duration::from_secs(2);
const SHORT_PATIENCE: Duration = Duration::from_millis(300);
const MOST_RETRIES: usize = 4;

/// What may be wrong or missing in a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// The thread went on before we had read what lies outside the copy of its stack.
    Torn,
    /// A script's frames are on the heap, which was read a moment after the stack.
    Script,
    /// Frames were guessed, perhaps for want of a register.
    Frames,
    /// A value may be in a register, or below the stack pointer.
    Values,
    /// We waited for it to block, which may not be where it spends its time.
    Biased,
}

pub struct Reading {
    pub tid: Pid,
    /// Its state has the id by which the process knows it, which is another in a container.
    pub thread: Thread,
    /// For each expression. Other threads are asked only what the main one does not know.
    pub answers: Vec<Option<Answer>>,
    pub doubt: Option<Doubt>,
    pub is_blocked: bool,
    /// It was stopped as it ran, some time after the others were read.
    pub is_late: bool,
    /// The writable pages that it took from outside the copy.
    pages: Vec<u64>,
}

/// One thread of a rank.
pub struct Strand {
    pub tid: Pid,
    pub reading: Result<Reading, Missed>,
    /// Why it was not stopped, although that would have helped.
    pub refusal: Option<Refusal>,
}

/// A rank, while we look at it.
pub struct Member {
    pub rank: Rank,
    pub pid: Pid,
    pub target: Target,
    /// Without ptrace's rights, there are only the stacks that samples bring.
    pub is_readable: bool,
    /// The main thread comes first.
    pub strands: Vec<Strand>,
    pub longest_hold: Option<Duration>,
    /// It has a PID namespace other than ours.
    is_contained: bool,
    snapshot: Snapshot,
}

/// A program is often rebuilt while it hangs. `/proc` still has its old file, and for root its libraries too.
fn keep_deleted_binaries(observer: &Observer, thread: Pid, maps: &Maps, program: &str) {
    let binaries = &observer.context.binaries;
    let deleted =
        maps.all().iter().filter(|it| it.deleted && it.executable && !binaries.holds(&it.path, it.inode));
    for Mapping { path, start, end, .. } in deleted {
        let name = if path == program { "exe".to_owned() } else { format!("map_files/{start:x}-{end:x}") };
        if let Ok(file) = open_regular(&thread.path(&name)) {
            binaries.hold(path, file);
        }
    }
}

impl Member {
    /// `None` if it has ended, or is closed to us.
    pub fn new(observer: &Observer, rank: Rank, pid: Pid) -> Option<Self> {
        let thread = readable_thread(pid)?;
        let (maps, program, snapshot) = (thread.maps(), thread.executable()?, Snapshot::new(thread));
        let data = maps.all().iter().find(|mapping| mapping.readable && mapping.writable)?.start;
        keep_deleted_binaries(observer, thread, &maps, &program);
        let strand = |tid| Strand { tid, reading: Err(Missed::Gone), refusal: None };
        Some(Self {
            rank,
            pid,
            target: Target::new(
                &observer.context,
                Box::new(snapshot.clone()),
                maps,
                &program,
                Some(thread.path("root")),
            ),
            is_readable: LiveMemory(thread).read(data, &mut [0]) == 1,
            strands: pid.threads().into_iter().map(strand).collect(),
            longest_hold: None,
            is_contained: pid.own_id() != pid.0,
            snapshot,
        })
    }

    pub fn readings(&self) -> impl Iterator<Item = &Reading> {
        self.strands.iter().filter_map(|strand| strand.reading.as_ref().ok())
    }

    /// A runtime's own threads say nothing about the program.
    pub fn shown(&self) -> impl Iterator<Item = &Reading> {
        self.readings().filter(|it| it.thread.is_main || it.thread.stack.has_user_code())
    }

    /// Whether its stacks are spoilt because it has loaded code since we read its mappings.
    pub fn is_outdated(&self) -> bool {
        let maps = &self.target.maps;
        let mut frames = self.readings().flat_map(|reading| &reading.thread.stack.backtrace.frames);
        let is_new = |mapping: &Mapping| mapping.executable && !maps.is_code(mapping.start);
        frames.any(|frame| frame.guessed || !maps.is_code(frame.address()))
            && self.pid.maps().all().iter().any(is_new)
    }

    fn knows_before(&self, strand: usize, question: usize) -> bool {
        let earlier = self.strands[..strand].iter().filter_map(|strand| strand.reading.as_ref().ok());
        earlier.filter_map(|reading| reading.answers.get(question)?.as_ref()).any(|answer| answer.is_known)
    }
}

/// The indices of a member and of one of its strands.
type Index = (usize, usize);

struct Reader<'a> {
    observer: &'a Observer,
    members: &'a mut [Member],
    /// Searching a large program for a name that it lacks is slow, so it is done once for each stack.
    unknown: BTreeMap<(usize, Vec<Site>), Answer>,
}

fn lacks_part(value: &str) -> bool {
    value.contains("<optimised out") || value.contains("<unknown")
}

fn doubt(
    member: &Member,
    tid: Pid,
    thread: &Thread,
    answers: &[Option<Answer>],
    how: &How,
    copied_to: u64,
) -> Option<Doubt> {
    let entries = &thread.stack.entries;
    let is_script = entries.iter().any(|entry| is_scripted(&entry.frame));
    let has_moved = match how {
        How::Blocked(mark) => *mark != Mark::of(tid),
        How::Sampled => member.is_readable,
        How::Stopped => return None,
    };
    let mut native = answers.iter().flatten().filter(|answer| answer.is_known && !answer.is_scripted);
    match how {
        How::Sampled if is_script => Some(Doubt::Script),
        _ if has_moved && is_script => Some(Doubt::Torn),
        _ if has_moved && !thread.stack.backtrace.is_coherent_above(&member.target, copied_to) => {
            Some(Doubt::Torn)
        }
        How::Blocked(_) if entries.iter().any(|entry| entry.frame.guessed) => Some(Doubt::Frames),
        How::Sampled if native.clone().any(|answer| answer.is_innermost) => Some(Doubt::Values),
        // A sample has all the registers that callers' variables can be in.
        How::Sampled => native.any(|it| it.variable.value.contains("thread-local")).then_some(Doubt::Values),
        _ => native.any(|it| lacks_part(&it.variable.value)).then_some(Doubt::Values),
    }
}

/// A script frees a value when it assigns the next, so one that is read as it runs may be another object by
/// then. Only a value that two fresh readings agree on is shown.
fn confirm(member: &Member, thread: &Thread, answer: &mut Answer) {
    let (subject, expression) =
        (Subject { rank: member.rank, target: &member.target }, answer.variable.name.clone());
    member.snapshot.replace(Vec::new());
    let mut before = None;
    for _ in 0..2 * MOST_RETRIES {
        member.target.memory.forget();
        *answer = printing::print(subject, thread, &expression);
        if before.replace(answer.variable.value.clone()).as_ref() == Some(&answer.variable.value) {
            return;
        }
    }
    "<changes faster than it can be read>".clone_into(&mut answer.variable.value);
}

impl Reader<'_> {
    fn strand(&mut self, (member, strand): Index) -> &mut Strand {
        &mut self.members[member].strands[strand]
    }

    fn read(&mut self, index: Index, caught: Caught) {
        let (member, copied_to) = (&self.members[index.0], caught.stack_end());
        let (is_main, target) = (caught.state.tid == member.pid.0, &member.target);
        member.snapshot.replace(caught.memory);
        target.memory.forget();
        let tid = Pid(caught.state.tid);
        let own_id = if member.is_contained { tid.own_id() } else { tid.0 };
        let thread = Thread::new(target, ThreadState { tid: own_id, ..caught.state }, is_main);
        let is_shown = is_main || thread.stack.has_user_code();
        let mut answer = |question: usize, expression: &str| {
            let key = (question, frame::sites(&thread.stack.frames()));
            let print = || printing::print(Subject { rank: member.rank, target }, &thread, expression);
            let answer = self.unknown.get(&key).cloned().unwrap_or_else(print);
            if !answer.is_known && !answer.is_scripted {
                self.unknown.insert(key, answer.clone());
            }
            answer
        };
        let questions = self.observer.prints.iter().enumerate();
        let mut answers: Vec<_> = questions
            .map(|(at, text)| (is_shown && !member.knows_before(index.1, at)).then(|| answer(at, text)))
            .collect();
        let mut pages = member.snapshot.pages_read();
        pages.retain(|&page| target.maps.at(page).is_some_and(|mapping| mapping.writable));
        let is_script = thread.stack.entries.iter().any(|entry| is_scripted(&entry.frame));
        let doubt = match caught.how {
            How::Stopped => (is_script && !pages.is_empty()).then_some(Doubt::Script),
            _ => is_shown.then(|| doubt(member, tid, &thread, &answers, &caught.how, copied_to)).flatten(),
        };
        if caught.how != How::Stopped || doubt.is_some() {
            answers
                .iter_mut()
                .flatten()
                .filter(|it| it.is_scripted)
                .for_each(|it| confirm(member, &thread, it));
        }
        let is_blocked = matches!(caught.how, How::Blocked(_));
        let was_blocked = self.strand(index).reading.as_ref().is_ok_and(|earlier| earlier.is_blocked);
        let is_late = caught.how == How::Stopped && !was_blocked;
        self.strand(index).reading = Ok(Reading { tid, thread, answers, doubt, is_blocked, is_late, pages });
    }

    /// A thread that cannot be caught keeps its earlier reading.
    fn catch(&mut self, indices: &[Index], wanted: Wanted, patience: Duration) {
        let threads: Vec<Pid> = indices.iter().map(|&index| self.strand(index).tid).collect();
        let mut outcomes = catch(&threads, wanted, patience);
        for (&index, thread) in indices.iter().zip(&threads) {
            match outcomes.remove(thread).unwrap_or(Err(Missed::Gone)) {
                Ok(caught) => self.read(index, caught),
                Err(missed) if self.strand(index).reading.is_err() => {
                    self.strand(index).reading = Err(missed)
                }
                Err(_) => {}
            }
        }
    }

    /// Which pages of the heap a script needs shows only when it is read, and changes as it runs. So it is
    /// held again, with the pages that the copy lacked, until one copy has them all.
    fn hold(&mut self, indices: &[Index]) {
        let request = |strand: &mut Strand| Request {
            thread: strand.tid,
            pages: strand.reading.as_ref().map(|reading| reading.pages.clone()).unwrap_or_default(),
        };
        let requests: Vec<Request> = indices.iter().map(|&index| request(self.strand(index))).collect();
        let mut progress: HashMap<Pid, (Index, Vec<u64>, usize)> = requests
            .iter()
            .zip(indices)
            .map(|(it, &index)| (it.thread, (index, it.pages.clone(), 0)))
            .collect();
        let take = |held: Held| {
            let (index, pages, count) = progress.get_mut(&Pid(held.caught.state.tid))?;
            let longest = &mut self.members[index.0].longest_hold;
            (*longest, *count) = (Some(held.duration).max(*longest), *count + 1);
            self.read(*index, held.caught);
            let reading = self.strand(*index).reading.as_ref().ok().filter(|it| it.doubt.is_some())?;
            pages.splice(..0, reading.pages.iter().copied());
            (*count < MOST_RETRIES && reading.pages.len() <= MOST_PAGES).then(|| pages.clone())
        };
        for (thread, refusal) in hold(requests, take) {
            if let Some(&(index, ..)) = progress.get(&thread) {
                self.strand(index).refusal = Some(refusal);
            }
        }
    }

    fn select(&self, is_wanted: impl Fn(&Member, &Strand) -> bool) -> Vec<Index> {
        let members = self.members.iter().enumerate();
        let all = members.flat_map(|(at, member)| (0..member.strands.len()).map(move |strand| (at, strand)));
        all.filter(|&(at, strand)| is_wanted(&self.members[at], &self.members[at].strands[strand])).collect()
    }

    /// One thread at a time, so that little time passes between its copy and the rest.
    fn mend_torn(&mut self) {
        for index in self.select(|_, strand| strand.doubt() == Some(Doubt::Torn)) {
            for _ in 0..MOST_RETRIES {
                if self.strand(index).doubt() == Some(Doubt::Torn) {
                    self.catch(&[index], Wanted::Anything, SHORT_PATIENCE);
                }
            }
        }
    }
}

impl Strand {
    pub fn doubt(&self) -> Option<Doubt> {
        self.reading.as_ref().ok()?.doubt
    }

    fn is_worth_stopping(&self) -> bool {
        self.refusal.is_none() && (self.doubt().is_some() || matches!(self.reading, Err(Missed::NoSampler)))
    }

    fn is_restless(&self) -> bool {
        matches!(self.refusal, Some(Refusal::Unsteady(Unsteady::Restless | Unsteady::InFragileCall)))
    }
}

pub fn read(observer: &Observer, members: &mut [Member]) {
    let mut reader = Reader { observer, members, unknown: BTreeMap::new() };
    reader.catch(&reader.select(|_, _| true), Wanted::Anything, PATIENCE);
    reader.mend_torn();
    reader.hold(&reader.select(|member, strand| member.is_readable && strand.is_worth_stopping()));
    // A thread that blocks and wakes all the time can be caught in its other state.
    let lacks_registers = |strand: &Strand| {
        matches!(
            &strand.reading,
            Ok(Reading { is_blocked: true, doubt: Some(Doubt::Frames | Doubt::Values), .. })
        )
    };
    reader.catch(
        &reader.select(|_, it| it.is_restless() && lacks_registers(it)),
        Wanted::Sample,
        SHORT_PATIENCE,
    );
    let is_elusive = |strand: &Strand| {
        matches!(strand.reading, Err(Missed::NoSampler))
            && matches!(strand.refusal, Some(Refusal::Unsteady(_)))
    };
    let elusive = reader.select(|_, strand| is_elusive(strand));
    reader.catch(&elusive, Wanted::Blocked, SHORT_PATIENCE * 2);
    for index in elusive {
        if let Ok(reading) = &mut reader.strand(index).reading {
            reading.doubt.get_or_insert(Doubt::Biased);
        }
    }
}
