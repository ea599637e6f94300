//! Copies the registers and stacks of many threads at once, and stops none of them.
//!
//! A blocked thread is read from `/proc`, and a running one is sampled. All samplers are armed before
//! any is waited for, so on a crowded node the whole takes one round of the scheduler.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rankscope_inspect::abi::RED_ZONE;
use rankscope_inspect::{Memory, Registers, ThreadState};

use crate::Pid;
use crate::procfs::{Activity, LiveMemory};
use crate::sample::Sampler;

const BLOCKED_STACK_BYTES: usize = 32 * 1024;
/// Leaves room below the usual limit of 1,024 descriptors.
const MOST_SAMPLERS: usize = 512;
const LONGEST_PAUSE: Duration = Duration::from_millis(8);
/// How long a thread that cannot be sampled gets to block.
const WAIT_FOR_BLOCKING: Duration = Duration::from_millis(20);

/// A thread at one moment.
pub struct Caught {
    pub state: ThreadState,
    /// Pieces of its memory at that moment, by address. The first is the top of its stack.
    pub memory: Vec<(u64, Vec<u8>)>,
    pub how: How,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum How {
    /// Only its program counter, its stack pointer and the call's arguments are known.
    Blocked(Mark),
    /// Its general registers are known, but not the red zone.
    Sampled,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missed {
    Gone,
    /// It runs, and perf events are not allowed.
    NoSampler,
    /// It is blocked, and `/proc` does not tell us where.
    Hidden,
    /// It was busy in the kernel, or without a core.
    NoTurn,
}

/// Changes whenever a thread runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mark(Option<u64>, Option<char>);

impl Mark {
    pub fn of(thread: Pid) -> Self {
        // Without the scheduler's statistics, a turn is counted only as it ends.
        let turns = thread.schedule().map(|it| it.running_ns.wrapping_add(it.turns));
        turns.map_or_else(|| Self(thread.turns(), thread.fields("status").state()), |it| Self(Some(it), None))
    }
}

impl Caught {
    /// From here on, its stack is not in the copy.
    pub fn stack_end(&self) -> u64 {
        self.memory.first().map_or(0, |(start, bytes)| start.saturating_add(bytes.len() as u64))
    }

    fn new(thread: Pid, registers: Registers, stack: (u64, Vec<u8>), how: How) -> Self {
        Self {
            state: ThreadState { tid: thread.0, registers, ..ThreadState::default() },
            memory: vec![stack],
            how,
        }
    }
}

/// `None` unless the thread stays blocked throughout.
fn copy_blocked(thread: Pid) -> Option<Caught> {
    let mark = Mark::of(thread);
    let call = thread.system_call()?;
    let registers = call.registers();
    let (start, mut stack) = (registers.sp().checked_sub(RED_ZONE)?, vec![0; BLOCKED_STACK_BYTES]);
    let length = LiveMemory(thread).read(start, &mut stack);
    stack.truncate(length);
    (Mark::of(thread) == mark).then(|| Caught::new(thread, registers, (start, stack), How::Blocked(mark)))
}

struct Pursuit {
    thread: Pid,
    sampler: Option<Sampler>,
    /// The outcome if time ran out now.
    missed: Missed,
}

impl Pursuit {
    fn sample(&self) -> Option<Caught> {
        let sample = self.sampler.as_ref()?.take()?;
        Some(Caught::new(self.thread, sample.registers, (sample.registers.sp(), sample.stack), How::Sampled))
    }

    fn try_proc(&mut self) -> Option<Caught> {
        let caught = copy_blocked(self.thread);
        if caught.is_none() {
            // Asking twice is cheaper than `stat`, which sums up the whole process.
            self.missed = match self.thread.activity() {
                Some(Activity::Running) => Missed::NoTurn,
                Some(Activity::Blocked(registers)) if registers.sp() != 0 => Missed::NoTurn,
                _ => match self.thread.stat().filter(|stat| !stat.is_exiting) {
                    Some(stat) if stat.state == 'R' => Missed::NoTurn,
                    Some(_) => Missed::Hidden,
                    None => Missed::Gone,
                },
            };
        }
        caught
    }
}

/// What a catch may settle for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    Anything,
    /// For the other registers of a thread that wakes often.
    Sample,
    /// For a thread that blocks now and then, and can be neither sampled nor stopped.
    Blocked,
}

/// Every thread is in the result.
pub fn catch(threads: &[Pid], wanted: Wanted, patience: Duration) -> HashMap<Pid, Result<Caught, Missed>> {
    let pursue = |&thread| Pursuit { thread, sampler: None, missed: Missed::NoTurn };
    let mut waiting: Vec<Pursuit> = threads.iter().map(pursue).collect();
    let (mut results, mut armed, mut is_sampling_possible) = (HashMap::new(), 0, false);
    let (started, mut pause) = (Instant::now(), Duration::from_micros(250));
    loop {
        // A refusal while other samplers exist may only mean that there is no room for more.
        let mut has_room = true;
        waiting.retain_mut(|it| {
            let caught = it.sample().or_else(|| (wanted != Wanted::Sample).then(|| it.try_proc())?);
            if caught.is_some() || it.missed == Missed::Gone {
                armed -= usize::from(it.sampler.is_some());
                results.insert(it.thread, caught.ok_or(Missed::Gone));
                return false;
            }
            let needs_sampler =
                wanted != Wanted::Blocked && it.sampler.is_none() && it.missed == Missed::NoTurn;
            if needs_sampler && has_room && armed < MOST_SAMPLERS {
                it.sampler = Sampler::start(it.thread);
                armed += usize::from(it.sampler.is_some());
                is_sampling_possible |= it.sampler.is_some();
                has_room = it.sampler.is_some() || armed == 0;
            }
            true
        });
        let has_hope = waiting.iter().any(|it| it.missed == Missed::NoTurn)
            && (armed > 0 || !has_room || wanted == Wanted::Blocked);
        if waiting.is_empty() || started.elapsed() > if has_hope { patience } else { WAIT_FOR_BLOCKING } {
            break;
        }
        std::thread::sleep(pause);
        pause = if wanted == Wanted::Blocked { pause } else { LONGEST_PAUSE.min(pause * 2) };
    }
    let missed = |it: &Pursuit| match it.missed {
        Missed::NoTurn if it.sampler.is_none() && (armed == 0 || !is_sampling_possible) => Missed::NoSampler,
        missed => missed,
    };
    results.extend(waiting.iter().map(|it| (it.thread, it.sample().ok_or(missed(it)))));
    results
}
