//! Follows the threads of one process from call to call, and decides when a closer look is worth it.

use std::collections::{BTreeMap, HashMap};

use rankscope_control::Pid;
use rankscope_control::procfs::{LiveMemory, SystemCall};
use rankscope_inspect::ownership::is_python_executable;
use rankscope_model::activity::{Activity, Needs};
use rankscope_model::units::file_name;
use rankscope_observe::Observer;

use crate::futex::Futex;
use crate::gil::GilWait;
use crate::look::{self, Depth};

/// A thread whose stack could not be had so many times is taken for the program's.
const MOST_ATTEMPTS: u8 = 8;

/// What is kept of a thread between calls.
#[derive(Default)]
pub(crate) struct Memo {
    pub turns: Option<u64>,
    /// It has not run since the call before.
    pub is_still: bool,
    /// Only of a thread that is still.
    pub call: Option<SystemCall>,
    pub gil: Option<GilWait>,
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

/// Follows one process over time, and never stops it.
#[derive(Default)]
pub struct Watcher {
    threads: Memos,
    is_python: Option<bool>,
    last_look: Option<(Circumstances, bool)>,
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
            self.threads.insert(thread, memo);
        }
    }

    fn follow_gil(&mut self) {
        for (&thread, memo) in &mut self.threads {
            let memory = LiveMemory(thread);
            let begin = || GilWait::of(&memory, memo.call.or_else(|| thread.system_call())?);
            memo.gil = memo.gil.filter(|wait| wait.goes_on(&memory)).or_else(begin);
        }
    }

    fn is_python(&mut self, thread: Pid) -> bool {
        let is_it = |path: &str| is_python_executable(path) || file_name(path).starts_with("libpython");
        *self.is_python.get_or_insert_with(|| thread.maps().all().iter().any(|it| is_it(&it.path)))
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
        let sleepers: Vec<Pid> =
            self.threads.iter().filter(|(_, memo)| memo.sleep().is_some()).map(|(&it, _)| it).collect();
        let Some(&sleeper) = sleepers.first() else { return false };
        let is_python = self.is_python(sleeper);
        if is_python {
            self.follow_gil();
        }
        let circumstances = self.circumstances();
        let is_open = |(thread, memo): (&Pid, &Memo)| {
            *thread != pid && memo.sleep().is_none() && memo.is_helper.is_none() && memo.may_be_helper()
        };
        let may_all_be_asleep = self.may_all_be_asleep(pid);
        if let Some((known, outcome)) = &self.last_look
            && *known == circumstances
            && !(may_all_be_asleep && self.threads.iter().any(is_open))
        {
            return *outcome;
        }
        // A script's locks do not show their holders in memory.
        let waiters = circumstances.iter().filter(|(_, wait, _)| wait.is_some()).count();
        let is_worth_it = may_all_be_asleep || (waiters > 1 && (is_python || self.hints_at_cycle()));
        let outcome = is_worth_it && is_deadlock(&look::at(observer, pid, &mut self.threads, Depth::Needs));
        self.last_look = Some((circumstances, outcome));
        outcome
    }

    fn look(&mut self, observer: &Observer, pid: Pid, depth: Depth) -> Vec<Activity> {
        self.refresh(pid);
        self.follow_gil();
        look::at(observer, pid, &mut self.threads, depth)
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
