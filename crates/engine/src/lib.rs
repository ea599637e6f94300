//! Runs, stops and steps the ranks of one node.
//!
//! A rank stops as a whole, and runs as a whole: holding some threads while another steps would
//! deadlock a barrier. Traps are never lifted for a thread to pass, so no other thread misses one.
//! Any ptrace call may find its thread killed, and the thread's end is then the next that we hear.

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
mod arch;
mod breakpoints;
mod call;
mod code;
mod detour;
mod events;
mod gpu;
mod gpu_attach;
mod halted;
mod loan;
mod position;
mod process;
mod requests;
mod space;
mod step;
mod thread;
mod watch;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use process::{Phase, Process, STOP_PATIENCE};
use rankscope_control::Pid;
use rankscope_control::ptrace::{self, Status};
use rankscope_debug::{Action, Answer, Cause, Change, Merged, Refusal, Request, State};
use rankscope_inquire::{Halted, Locator};
use rankscope_model::Rank;
use rankscope_observe::Observer;

/// A thread that has passed a breakpoint is often back sooner than we could sleep and be woken.
const LINGER: Duration = Duration::from_micros(60);
/// Then the caller gets a turn, however busy the ranks keep us.
const LONGEST_POLL: Duration = Duration::from_millis(5);
/// An agent that is busy for much longer is taken to be stuck, and is killed.
const LONGEST_QUESTION: Duration = Duration::from_secs(30);

/// What a rank does once it is ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// Stops where it is.
    Here,
    /// Runs to the user's entry point, and stops there.
    AtMain,
    /// The same in the program that it is about to start.
    AtMainAfterExec,
    /// Runs on.
    Running,
}

/// What the ranks have in common.
struct Shared {
    observer: Observer,
    host: String,
    locator: RefCell<Locator>,
    foresight: RefCell<rankscope_kernels::Foresight>,
    symbols: Rc<space::Symbols>,
    changes: RefCell<Vec<(Rank, Change)>>,
}

/// One thread makes all calls. Dropping the engine detaches from every rank.
pub struct Engine {
    shared: Rc<Shared>,
    processes: BTreeMap<Rank, Process>,
    /// Which rank a thread was last found in.
    owners: HashMap<Pid, Rank>,
    /// Children that have stopped before their parents have told us of them.
    strangers: HashMap<Pid, Status>,
    has_more: bool,
}

impl Engine {
    pub fn new(observer: Observer, host: String) -> Self {
        let (locator, foresight, symbols, changes) = Default::default();
        let shared = Rc::new(Shared { observer, host, locator, foresight, symbols, changes });
        Self {
            shared,
            processes: BTreeMap::new(),
            owners: HashMap::new(),
            strangers: HashMap::new(),
            has_more: false,
        }
    }

    /// Traces all threads of a process, and follows it through `exec`. Does not wait for it to stop.
    pub fn adopt(&mut self, rank: Rank, pid: Pid, start: Start) -> Result<(), Refusal> {
        self.detach(|process| process.rank == rank);
        self.processes.insert(rank, Process::adopt(&self.shared, rank, pid, start)?);
        Ok(())
    }

    /// Answers for those of the request's ranks that are, or were, ours.
    pub fn ask(&mut self, request: &Request) -> Merged<Answer> {
        let is_asked = |process: &Process| request.ranks.contains(process.rank);
        if request.action == Action::Detach {
            self.abandon_calls(is_asked);
            self.detach_helpers(is_asked);
        }
        self.start_helpers(request);
        let asked = self.processes.values_mut().filter(|process| is_asked(process));
        let started = Instant::now();
        let answer = |process: &mut Process| match request.action {
            Action::Ask(_) if started.elapsed() > LONGEST_QUESTION => Err(Refusal::because(
                "the other ranks of its node took too long; ask fewer ranks, or for less",
            )),
            _ => process.answer(&request.place, &request.action),
        };
        let answers = asked.map(|process| (process.rank, answer(process))).collect();
        if request.action == Action::Detach {
            self.wait_until_still(is_asked);
        }
        answers
    }

    /// Handles what the ranks have done, and gives their changes in order. Call it on SIGCHLD, after `ask`
    /// and `adopt`, and when [`Engine::patience`] is over. It waits only for this thread's tracees.
    pub fn poll(&mut self) -> Vec<(Rank, Change)> {
        let started = Instant::now();
        let mut expects_until = started;
        loop {
            let is_back_soon = self.take_one();
            let now = Instant::now();
            self.has_more = now - started > LONGEST_POLL;
            match is_back_soon {
                _ if self.has_more => break,
                Some(true) => expects_until = now + LINGER,
                Some(false) => {}
                None if now < expects_until => std::thread::yield_now(),
                None => break,
            }
        }
        let now = Instant::now();
        self.processes.values_mut().for_each(|process| process.settle(now));
        self.start_deferred_helpers();
        self.shared.changes.take()
    }

    pub fn patience(&self) -> Option<Duration> {
        let has_notices = self.processes.values().any(|process| process.gpu.has_notices());
        if self.has_more || has_notices || !self.shared.changes.borrow().is_empty() {
            return Some(Duration::ZERO);
        }
        self.processes
            .values()
            .filter_map(Process::deadline)
            .chain(self.next_look_at_drivers())
            .min()
            .map(|it| it.saturating_duration_since(Instant::now()))
    }

    /// Stops a rank for a reason that the caller knows, and that wins over one for which it is stopping.
    /// `thread` is selected, if it is given.
    pub fn stop(&mut self, rank: Rank, thread: Option<Pid>, cause: Cause) {
        let Some(process) = self.processes.get_mut(&rank) else { return };
        match &mut process.phase {
            Phase::Running => process.stop(cause, thread),
            Phase::Stopping { cause: old_cause, thread: old_thread, .. } => {
                (*old_cause, *old_thread) = (cause, thread)
            }
            Phase::Stopped(_) => process.announce_stop(cause, thread, None),
            Phase::Over(_) => {}
        }
    }

    /// Holds a rank for as long as `look` takes, if it is running, and tells nobody.
    pub fn look<T>(&mut self, rank: Rank, look: impl FnOnce(&Observer, &dyn Halted) -> T) -> Option<T> {
        let was_frozen = self.processes.get(&rank)?.is_frozen;
        self.freeze_where(|process| process.rank == rank);
        let process = self.processes.get_mut(&rank)?;
        process.refresh();
        let seen = (!process.is_over()).then(|| look(&self.shared.observer, process));
        process.is_frozen = was_frozen;
        process.go_all();
        seen
    }

    /// Holds every thread of every rank until [`Engine::thaw`], and tells nobody.
    pub fn freeze(&mut self) {
        self.freeze_where(|_| true);
    }

    pub fn thaw(&mut self) {
        for process in self.processes.values_mut() {
            process.is_frozen = false;
            process.go_all();
        }
    }

    /// The rank that a process is, if it is traced.
    pub fn rank_of(&self, pid: Pid) -> Option<Rank> {
        self.processes
            .values()
            .find(|process| process.pid == pid && !process.is_over())
            .map(|process| process.rank)
    }

    fn freeze_where(&mut self, is_chosen: impl Fn(&Process) -> bool) {
        for process in self.processes.values_mut().filter(|process| is_chosen(process)) {
            process.is_frozen = true;
            process.interrupt_all();
        }
        self.wait_until_still(is_chosen);
    }

    fn wait_until_still(&mut self, is_chosen: impl Fn(&Process) -> bool) {
        let deadline = Instant::now() + STOP_PATIENCE;
        while self.processes.values().any(|it| is_chosen(it) && !it.is_still()) && Instant::now() < deadline {
            if self.take_one().is_none() {
                std::thread::sleep(Duration::from_micros(50));
            }
        }
    }

    /// A call returns to an address that only we understand.
    fn abandon_calls(&mut self, is_chosen: impl Fn(&Process) -> bool) {
        let is_calling = |process: &Process| is_chosen(process) && process.call.is_some();
        self.freeze_where(is_calling);
        for process in self.processes.values_mut().filter(|process| is_calling(process)) {
            process.end_call(&Cause::Interrupted);
        }
    }

    fn detach(&mut self, is_chosen: impl Fn(&Process) -> bool + Copy) {
        self.abandon_calls(is_chosen);
        self.detach_helpers(is_chosen);
        self.processes
            .values_mut()
            .filter(|process| is_chosen(process))
            .for_each(|it| it.end(State::Detached));
        self.wait_until_still(is_chosen);
    }

    fn owner_of(&mut self, tid: Pid, status: Status) -> Option<&mut Process> {
        let has = |process: &&Process| process.threads.contains_key(&tid) || process.pid == tid;
        let known = self.owners.get(&tid).and_then(|rank| self.processes.get(rank)).filter(has);
        let rank = match known.or_else(|| self.processes.values().find(has)) {
            Some(process) => process.rank,
            None if matches!(status, Status::Gone(_)) => return None,
            None => {
                let leader = tid.process()?;
                let process = self.processes.values_mut().find(|process| process.pid == leader)?;
                process.add_thread(tid);
                process.rank
            }
        };
        self.owners.insert(tid, rank);
        self.processes.get_mut(&rank)
    }

    /// Handles one change of one thread, if there is one. True if that thread is on its way again.
    fn take_one(&mut self) -> Option<bool> {
        let (tid, status) = ptrace::peek_own()?;
        let is_running = self.dispatch(tid, status);
        let strangers = std::mem::take(&mut self.strangers);
        strangers.into_iter().for_each(|(tid, status)| _ = self.dispatch(tid, status));
        Some(is_running && status == Status::Signal(libc::SIGTRAP))
    }

    fn dispatch(&mut self, tid: Pid, status: Status) -> bool {
        let stays = match self.owner_of(tid, status) {
            Some(process) => {
                process.handle(tid, status);
                process.threads.get(&tid).is_some_and(|thread| thread.is_held)
            }
            None => self.keep_stranger(tid, status),
        };
        if matches!(status, Status::Gone(_)) {
            self.owners.remove(&tid);
            self.strangers.remove(&tid);
        }
        // Only now, with its registers put right, may the kernel forget why the thread has stopped.
        if let Some((_, later)) =
            stays.then(|| ptrace::poll(Some(tid))).flatten().filter(|(_, later)| *later != status)
        {
            self.strangers.remove(&tid);
            self.dispatch(tid, later);
        }
        !stays
    }

    /// False if no parent is going to tell us of it: that one has been killed in the middle of `fork`.
    fn keep_stranger(&mut self, tid: Pid, status: Status) -> bool {
        let parent = tid.stat().map(|stat| stat.parent);
        let is_parent = |it: &Process| {
            !it.threads.is_empty() && parent.is_some_and(|pid| pid == it.pid || it.threads.contains_key(&pid))
        };
        let is_expected = status == Status::Interrupted && self.processes.values().any(is_parent);
        if is_expected {
            self.strangers.insert(tid, status);
        } else if !matches!(status, Status::Gone(_)) {
            self.processes
                .values()
                .filter(|it| it.is_over())
                .for_each(|process| process.space.code.clean(tid));
            ptrace::detach(tid, if let Status::Signal(number) = status { number } else { 0 });
        }
        is_expected
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.detach(|_| true);
    }
}
