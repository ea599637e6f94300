//! Follows the threads of one process from call to call, and decides when a closer look is worth it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use rankscope_control::Pid;
use rankscope_control::procfs::{LiveMemory, SystemCall};
use rankscope_control::sample::Sampler;
use rankscope_inspect::ownership::is_python_executable;
use rankscope_inspect::unwind::unwind;
use rankscope_model::activity::{Activity, Needs};
use rankscope_model::units::file_name;
use rankscope_observe::Observer;

use crate::callers::Callers;
use crate::futex::Futex;
use crate::gil::GilWait;
use crate::look::{self, Depth};
use crate::spin::{self, LockCall, Spin};

/// A thread whose stack could not be had so many times is taken for the program's.
const MOST_ATTEMPTS: u8 = 8;
/// Where locks may spin, one thread is sampled at every so many calls.
const CALLS_PER_SAMPLE: u32 = 4;

/// What is kept of a thread between calls.
#[derive(Default)]
pub(crate) struct Memo {
    pub turns: Option<u64>,
    /// It has not run since the call before.
    pub is_still: bool,
    /// Only of a thread that is still.
    pub call: Option<SystemCall>,
    pub gil: Option<GilWait>,
    pub spin: Option<Spin>,
    /// Whether a communication library started it for its own ends.
    pub is_helper: Option<bool>,
    pub attempts: u8,
    own_id: Option<i32>,
}

impl Memo {
    /// The wait without a timeout in which it has been since the call before.
    pub fn sleep(&self) -> Option<Futex> {
        Futex::of(&self.call?).filter(|futex| !futex.is_timed)
    }

    pub fn may_be_helper(&self) -> bool {
        self.is_helper.unwrap_or(self.attempts < MOST_ATTEMPTS)
    }

    pub fn own_id(&mut self, thread: Pid) -> i32 {
        *self.own_id.get_or_insert_with(|| thread.own_id())
    }
}

pub(crate) type Memos = BTreeMap<Pid, Memo>;
/// Of each thread, all that the outcome of a look depends on.
type Circumstances = Vec<(Pid, Option<u64>, bool)>;

#[derive(Clone, Copy)]
struct Runtimes {
    /// How many threads there were when we looked. A runtime that is loaded later starts more.
    threads: usize,
    has_python: bool,
    may_spin: bool,
}

/// Follows one process over time, and never stops it.
#[derive(Default)]
pub struct Watcher {
    threads: Memos,
    runtimes: Option<Runtimes>,
    calls: u32,
    /// It is started by one call and read by the next, so that nothing waits for it.
    sampler: Option<(Pid, Sampler)>,
    /// The threads that waited at the last call, and the turns of those that slept.
    waiters: Vec<(Pid, Option<u64>)>,
    /// With whether all threads might have been asleep, and then its outcome.
    last_look: Option<(Circumstances, bool, bool)>,
}

/// Whether following the edges leads round through two threads or more.
fn has_cycle(mut edges: HashMap<i32, Vec<i32>>) -> bool {
    loop {
        let leads_on =
            |(from, to): (&i32, &Vec<i32>)| to.iter().any(|it| it != from && edges.contains_key(it));
        let ends: Vec<i32> = edges.iter().filter(|&edge| !leads_on(edge)).map(|(&from, _)| from).collect();
        if ends.is_empty() {
            return !edges.is_empty();
        }
        ends.iter().for_each(|end| drop(edges.remove(end)));
    }
}

fn is_deadlock(threads: &[Activity]) -> bool {
    let edge =
        |it: &Activity| if let Needs::Thread(other) = it.needs { Some((it.tid, vec![other])) } else { None };
    has_cycle(threads.iter().filter_map(edge).collect())
        || (threads.iter().all(|it| it.needs != Needs::Nobody)
            && threads.iter().any(|it| it.needs != Needs::Helper))
}

impl Watcher {
    fn refresh(&mut self, pid: Pid) {
        let mut before = std::mem::take(&mut self.threads);
        for thread in pid.threads() {
            let (mut memo, turns) = (before.remove(&thread).unwrap_or_default(), thread.turns());
            (memo.is_still, memo.turns) = (turns.is_some() && turns == memo.turns, turns);
            memo.call = memo.is_still.then(|| memo.call.or_else(|| thread.system_call())).flatten();
            memo.spin = memo.spin.filter(Spin::goes_on);
            self.threads.insert(thread, memo);
        }
        let waits =
            |memo: &Memo| memo.sleep().is_some() || memo.spin.as_ref().is_some_and(|it| it.is_confirmed);
        let waiters = self.threads.iter().filter(|(_, memo)| waits(memo));
        let waiters = waiters.map(|(&thread, memo)| (thread, memo.sleep().and(memo.turns))).collect();
        if self.waiters != waiters {
            self.waiters = waiters;
            for (&thread, memo) in &mut self.threads {
                memo.spin.iter_mut().for_each(|spin| spin.start_afresh(thread));
            }
        }
    }

    /// After a stop, or on a crowded node, threads take a while to come back to their waits.
    pub(crate) fn settle(&mut self, pid: Pid) {
        const PAUSE: Duration = Duration::from_millis(20);
        const MOST_PAUSES: usize = 10;
        let is_on_its_way = |(&thread, memo): (&Pid, &Memo)| match memo.is_still {
            true => memo.call.is_none() && thread.stat().is_some_and(|it| it.state == 'R'),
            false => thread.system_call().and_then(|call| Futex::of(&call)).is_some_and(|it| !it.is_timed),
        };
        self.refresh(pid);
        for _ in 0..MOST_PAUSES {
            std::thread::sleep(PAUSE);
            self.refresh(pid);
            if !self.threads.iter().any(is_on_its_way) {
                break;
            }
        }
    }

    fn follow_gil(&mut self) {
        for (&thread, memo) in &mut self.threads {
            let memory = LiveMemory(thread);
            let begin = || GilWait::of(&memory, memo.call.or_else(|| thread.system_call())?);
            memo.gil = memo.gil.filter(|wait| wait.goes_on(&memory)).or_else(begin);
        }
    }

    fn runtimes(&mut self) -> Option<Runtimes> {
        let threads = self.threads.len();
        if self.runtimes.is_none_or(|it| it.threads < threads) {
            // The main thread may have ended, and then has no memory.
            let mut all = self.threads.keys().take(2).map(|&it| (it, it.maps()));
            let (thread, maps) = all.find(|(_, maps)| !maps.all().is_empty())?;
            let is_python =
                |path: &str| is_python_executable(path) || file_name(path).starts_with("libpython");
            let has_python = maps.all().iter().any(|it| is_python(&it.path));
            self.runtimes =
                Some(Runtimes { threads, has_python, may_spin: spin::is_possible(thread, &maps) });
        }
        self.runtimes
    }

    /// A deadlock of spinning threads takes all of them, so one that runs can rule it out.
    fn may_all_spin(&mut self, observer: &Observer, pid: Pid) -> bool {
        let is_busy = |(thread, memo): &(&Pid, &Memo)| {
            memo.sleep().is_none() && memo.spin.is_none() && (**thread == pid || memo.is_helper != Some(true))
        };
        let busy = self.threads.iter().filter(is_busy).filter(|(_, memo)| memo.call.is_none());
        let next = busy.min_by_key(|(thread, _)| **thread != pid).map(|(&thread, _)| thread);
        let is_in_lock = self.sampler.take().and_then(|(thread, sampler)| {
            let sample = sampler.take()?;
            let (registers, target) = (sample.registers, thread.target_with(&observer.context, sample)?);
            LockCall::of(&Callers::new(&target, &unwind(&target, registers)))
        });
        let has_spins = self.threads.values().any(|memo| memo.spin.is_some());
        if self.calls.is_multiple_of(CALLS_PER_SAMPLE) || has_spins {
            self.sampler = next.and_then(|thread| Some((thread, Sampler::start(thread)?)));
        }
        self.calls = self.calls.wrapping_add(1);
        is_in_lock.is_some() || (has_spins && next.is_none())
    }

    fn hints_at_cycle(&mut self) -> bool {
        let sleepers = self.threads.iter_mut().filter(|(_, memo)| memo.sleep().is_some());
        let edge = |(&thread, memo): (&Pid, &mut Memo)| {
            let hints = Some(memo.sleep()?.hints(&LiveMemory(thread))).filter(|it| !it.is_empty())?;
            Some((memo.own_id(thread), hints))
        };
        has_cycle(sleepers.filter_map(edge).collect())
    }

    fn may_all_be_asleep(&self, pid: Pid) -> bool {
        let has_ended = || pid.stat().is_some_and(|stat| stat.state == 'Z');
        self.threads.iter().all(|(&thread, memo)| match thread == pid {
            _ if memo.sleep().is_some() => true,
            true => memo.is_still && memo.call.is_none() && has_ended(),
            false => memo.may_be_helper(),
        })
    }

    fn circumstances(&self) -> Circumstances {
        let of = |(&thread, memo): (&Pid, &Memo)| {
            let gil = memo.gil.filter(GilWait::has_stalled).map(|it| it.switches);
            (thread, memo.sleep().and(memo.turns).or(gil), memo.is_helper == Some(true))
        };
        self.threads.iter().map(of).collect()
    }

    /// Cheap enough for every second of a healthy job. Returns whether some threads have been waiting
    /// for each other ever since the last call, or all of them for one that cannot come.
    pub fn suspects_deadlock(&mut self, observer: &Observer, pid: Pid) -> bool {
        self.refresh(pid);
        let Some(Runtimes { has_python, may_spin, .. }) = self.runtimes() else { return false };
        if may_spin && self.may_all_spin(observer, pid) {
            return is_deadlock(&look::at(observer, pid, &mut self.threads, Depth::Needs, true));
        }
        if self.threads.values().all(|memo| memo.sleep().is_none()) {
            return false;
        }
        if has_python {
            self.follow_gil();
        }
        let circumstances = self.circumstances();
        let is_open = |(thread, memo): (&Pid, &Memo)| {
            *thread != pid && memo.sleep().is_none() && memo.is_helper.is_none() && memo.may_be_helper()
        };
        let may_all_be_asleep = self.may_all_be_asleep(pid);
        if let Some((known, were_asleep, outcome)) = &self.last_look
            && (known, *were_asleep) == (&circumstances, may_all_be_asleep)
            && !(may_all_be_asleep && self.threads.iter().any(is_open))
        {
            return *outcome;
        }
        // A script's locks do not show their holders in memory.
        let waiters = circumstances.iter().filter(|(_, wait, _)| wait.is_some()).count();
        let is_worth_it = may_all_be_asleep || (waiters > 1 && (has_python || self.hints_at_cycle()));
        let outcome =
            is_worth_it && is_deadlock(&look::at(observer, pid, &mut self.threads, Depth::Needs, false));
        self.last_look = Some((circumstances, may_all_be_asleep, outcome));
        outcome
    }

    fn look(&mut self, observer: &Observer, pid: Pid, depth: Depth) -> Vec<Activity> {
        self.refresh(pid);
        let runtimes = self.runtimes();
        if runtimes.is_some_and(|it| it.has_python) {
            self.follow_gil();
        }
        look::at(observer, pid, &mut self.threads, depth, runtimes.is_some_and(|it| it.may_spin))
    }

    /// All threads, the main one first. A thread needs others only if it has not run since the last call.
    pub fn glance(&mut self, observer: &Observer, pid: Pid) -> Vec<Activity> {
        self.look(observer, pid, Depth::Frames)
    }

    /// The same, and searches all processes for the other ends of pipes and sockets.
    pub fn glance_with_peers(&mut self, observer: &Observer, pid: Pid) -> Vec<Activity> {
        self.look(observer, pid, Depth::Peers)
    }

    /// The same without frames and names. It reads no debug info, and does not wait for a running main thread.
    pub fn needs(&mut self, observer: &Observer, pid: Pid) -> Vec<Activity> {
        self.look(observer, pid, Depth::Needs)
    }
}
