//! One rank: whether its threads may run, and how they come to a stop together.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rankscope_control::stop::AttachError;
use rankscope_control::{Pid, ptrace};
use rankscope_debug::{Cause, Change, Refusal, SignalPolicy, State};
use rankscope_inquire::{Cursor, Kept};
use rankscope_model::Rank;

use crate::breakpoints::Breakpoints;
use crate::call::Call;
use crate::detour::Passage;
use crate::space::{LOADER_HOOK, Space};
use crate::step::Step;
use crate::thread::{Gait, PC_WORD, Role, Thread};
use crate::{Shared, Start};

/// A thread in uninterruptible I/O is not waited for any longer.
pub const STOP_PATIENCE: Duration = Duration::from_secs(2);

pub enum Phase {
    Running,
    Stopping {
        cause: Cause,
        thread: Option<Pid>,
        deadline: Instant,
    },
    Stopped(rankscope_debug::Stop),
    /// Threads that are still traced are let go as they stop.
    Over(State),
}

pub struct Process {
    pub rank: Rank,
    pub pid: Pid,
    pub shared: Rc<Shared>,
    pub space: Space,
    pub threads: BTreeMap<Pid, Thread>,
    numbers_given: u32,
    /// False if the main thread had ended before we came.
    pub is_leader_traced: bool,
    pub phase: Phase,
    /// No thread is let go, but nobody is told.
    pub is_frozen: bool,
    /// The only thread that is let go.
    pub alone: Option<Pid>,
    pub breakpoints: Breakpoints,
    pub policies: HashMap<i32, SignalPolicy>,
    pub deposit: Option<crate::loan::Deposit>,
    pub step: Option<Step>,
    pub call: Option<Call>,
    pub gpu: crate::gpu::Gpu,
    /// When threads that wait for a step or a call get their turn.
    pub others_wait_until: Option<Instant>,
    /// The step has been given its time, and other threads' breakpoints may now end it.
    pub step_yields: bool,
    /// A trap that is lifted for this thread's next instruction, since there is no detour round it.
    pub crossing: Option<(Pid, u64)>,
    pub start: Option<Start>,
    pub entry_point: Option<u64>,
    pub loader_hooks: Vec<u64>,
    pub cursor: Cursor,
    pub kept: Rc<Kept>,
    /// A thread that stands before so many inlined calls, which its stack is not to show.
    pub hidden: Option<(Pid, u64, usize)>,
    pub shows_instructions: bool,
    pub has_written: Cell<bool>,
    pub unwound: RefCell<HashMap<u32, Rc<rankscope_observe::Thread>>>,
}

const OPTIONS: i32 = libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT;

/// Threads that a seized one starts are ours by themselves; only the others can add to the list.
fn seize_all(pid: Pid) -> Result<Vec<Pid>, AttachError> {
    let (mut tried, mut seized, mut failure) = (BTreeSet::new(), Vec::new(), AttachError::Gone);
    loop {
        let (before, mut has_missed) = (seized.len(), false);
        for thread in pid.threads().into_iter().filter(|&it| tried.insert(it)) {
            match ptrace::seize(thread, OPTIONS) {
                Ok(()) => seized.push(thread),
                Err(error) if seized.is_empty() => failure = AttachError::explain(thread, error),
                // It may have started another before it ended.
                Err(error) => has_missed |= error.raw_os_error() == Some(libc::ESRCH),
            }
        }
        if seized.len() == before && (!has_missed || tried.len() > 1 << 16) {
            return if seized.is_empty() { Err(failure) } else { Ok(seized) };
        }
    }
}

impl Process {
    pub fn adopt(shared: &Rc<Shared>, rank: Rank, pid: Pid, start: Start) -> Result<Self, Refusal> {
        let open = |thread| Space::open(thread, &shared.observer.context, &shared.symbols);
        let unreadable = || AttachError::explain(pid, std::io::ErrorKind::PermissionDenied.into());
        let space = pid.threads().into_iter().find_map(open).ok_or_else(|| Refusal::because(unreadable()))?;
        let seized = seize_all(pid).map_err(Refusal::because)?;
        let mut process = Self {
            rank,
            pid,
            shared: shared.clone(),
            space,
            threads: BTreeMap::new(),
            numbers_given: 0,
            is_leader_traced: seized.contains(&pid),
            phase: Phase::Running,
            is_frozen: false,
            alone: None,
            breakpoints: Breakpoints::default(),
            policies: HashMap::new(),
            deposit: None,
            step: None,
            call: None,
            gpu: Default::default(),
            others_wait_until: None,
            step_yields: false,
            crossing: None,
            start: Some(start),
            entry_point: None,
            loader_hooks: Vec::new(),
            cursor: Cursor { thread: 1, frame: 0 },
            kept: Rc::default(),
            hidden: None,
            shows_instructions: false,
            has_written: Cell::new(false),
            unwound: RefCell::default(),
        };
        seized.into_iter().for_each(|thread| process.add_thread(thread));
        // An `exec` may have come between the look and the seizure.
        if process.space.code.is_stale() {
            process.space = open(pid).unwrap_or(process.space);
        }
        process.loader_hooks = process.space.addresses_of(LOADER_HOOK);
        process.head_for_start();
        Ok(process)
    }

    pub fn head_for_start(&mut self) {
        if self.start == Some(Start::AtMain) {
            self.entry_point = self.shared.locator.borrow_mut().entry_point(&self.space.target);
        }
        match self.start {
            Some(Start::AtMain | Start::Here) if self.entry_point.is_none() => self.stop(Cause::Start, None),
            _ => self.replant(),
        }
    }

    pub fn add_thread(&mut self, tid: Pid) {
        if !self.threads.contains_key(&tid) {
            self.numbers_given += 1;
            self.threads.insert(tid, Thread::new(tid, Role::Own(self.numbers_given)));
        }
    }

    pub fn own_threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.values().filter(|thread| thread.number().is_some())
    }

    pub fn numbered(&self, number: u32) -> Option<&Thread> {
        self.threads.values().find(|thread| thread.number() == Some(number))
    }

    pub fn tell(&self, change: Change) {
        self.shared.changes.borrow_mut().push((self.rank, change));
    }

    pub fn state(&self) -> State {
        match &self.phase {
            Phase::Running | Phase::Stopping { .. } => State::Running,
            Phase::Stopped(stop) => State::Stopped(stop.clone()),
            Phase::Over(state) => state.clone(),
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running)
    }

    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Over(_))
    }

    /// Forgets what was read before the process last ran.
    pub fn refresh(&mut self) {
        self.unwound.get_mut().clear();
        if self.space.refresh() {
            self.relocate();
        }
    }

    /// A stopped process has no traps, so that it comes to no harm if we are killed at the prompt.
    pub fn replant(&mut self) {
        let mut wanted = BTreeSet::new();
        match self.phase {
            Phase::Stopping { .. } => return,
            Phase::Stopped(_) | Phase::Over(_) => {}
            Phase::Running => {
                wanted.extend(self.breakpoints.addresses().chain(self.entry_point));
                wanted.extend(&self.gpu.ways_out);
                wanted.extend(self.step.iter().flat_map(Step::addresses));
                wanted.extend(self.threads.values().flat_map(|it| &it.touch).flat_map(|it| &it.ends));
                wanted.extend(self.loader_hooks.iter().filter(|_| self.needs_libraries()));
                self.threads
                    .values_mut()
                    .for_each(|thread| thread.owed.retain(|(at, _)| wanted.contains(at)));
                self.crossing.inspect(|(_, address)| _ = wanted.remove(address));
            }
        }
        self.space.code.set_traps(&wanted);
    }

    /// The debug registers would outlive us too. Each thread gets them back as it goes on.
    pub fn disarm(&mut self) {
        for thread in self.threads.values_mut().filter(|thread| thread.is_held) {
            let _ = thread.armed.change_to(&Default::default(), thread.tid);
        }
    }

    /// So would the flag of a single step, which only letting the thread go clears. It stops again at once.
    pub fn unflag(&mut self, tid: Pid) {
        let is_stopping = matches!(self.phase, Phase::Stopping { .. }) && self.deposit.is_none();
        let can_go =
            |it: &&mut Thread| it.is_held && it.is_flagged && it.signal.is_none() && !it.in_group_stop;
        if let Some(thread) = self.threads.get_mut(&tid).filter(can_go)
            && is_stopping
            && ptrace::interrupt(tid).is_ok()
        {
            (thread.is_held, thread.is_flagged) = (false, false);
            ptrace::resume(tid, 0);
        }
    }

    pub fn interrupt_all(&self) {
        self.threads
            .values()
            .filter(|thread| !thread.is_held)
            .for_each(|thread| _ = ptrace::interrupt(thread.tid));
    }

    /// Whether no thread is still on its way to a stop.
    pub fn is_still(&self) -> bool {
        if self.is_over() { self.threads.is_empty() } else { self.own_threads().all(|thread| thread.is_held) }
    }

    /// A second cause that belongs to a thread is reported when the rank is next told to go on.
    pub fn stop(&mut self, cause: Cause, thread: Option<Pid>) {
        if self.is_running() {
            self.phase = Phase::Stopping { cause, thread, deadline: Instant::now() + STOP_PATIENCE };
            self.interrupt_all();
        } else if let Some(thread) = thread.and_then(|it| self.threads.get_mut(&it)) {
            thread.queued = Some(cause);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Stopping { deadline, .. } => Some(deadline),
            Phase::Running => self.others_wait_until,
            _ => None,
        }
    }

    /// Does what is due because threads have stopped, or because time has passed.
    pub fn settle(&mut self, now: Instant) {
        self.hear_gpus();
        let is_due = self.deadline().is_some_and(|deadline| deadline <= now);
        match &self.phase {
            // A process that has no thread left is about to be reported as ended.
            Phase::Stopping { cause, thread, .. }
                if is_due || (self.is_still() && self.own_threads().next().is_some()) =>
            {
                self.complete_stop(cause.clone(), *thread);
            }
            Phase::Running if is_due => self.release_others(),
            _ => {}
        }
    }

    pub fn release_others(&mut self) {
        (self.others_wait_until, self.alone, self.step_yields) = (None, None, true);
        self.threads.values_mut().for_each(|thread| thread.is_parked = false);
        self.go_all();
    }

    fn complete_stop(&mut self, cause: Cause, thread: Option<Pid>) {
        (self.step, self.alone, self.others_wait_until, self.step_yields) = (None, None, None, false);
        (self.start, self.entry_point) = (None, None);
        self.threads.values_mut().for_each(|thread| (thread.is_parked, thread.touch) = (false, None));
        let caller = self.end_call(&cause);
        self.space.code.set_traps(&BTreeSet::new());
        self.disarm();
        self.refresh();
        self.announce_stop(cause, thread, caller);
    }

    pub fn go_all(&mut self) {
        let mut held: Vec<Pid> = self.threads.values().filter(|it| it.is_held).map(|it| it.tid).collect();
        // The one that steps goes last, so that even a short step gives the others a turn.
        held.sort_by_key(|&tid| self.step.as_ref().is_some_and(|step| step.thread == tid));
        held.into_iter().for_each(|thread| self.go(thread));
    }

    fn may_run(&self, thread: &Thread) -> bool {
        let is_chosen = !thread.is_parked && self.alone.is_none_or(|it| it == thread.tid);
        thread.role == Role::Borrower || (self.is_running() && !self.is_frozen && is_chosen)
    }

    /// Lets a held thread go on, unless there is a reason to keep it.
    pub fn go(&mut self, tid: Pid) {
        let Some(thread) = self.threads.get(&tid).filter(|thread| thread.is_held) else { return };
        if self.is_over() || thread.role == Role::Leaver {
            return self.let_go(tid);
        }
        if !self.may_run(thread) {
            return;
        }
        let words = thread.words();
        let is_on_trap = thread.passed == Some(words.pc())
            && self.space.code.is_planted(words.pc())
            && !words.will_restart_system_call();
        if thread.signal.is_some() {
            self.make_way_for_handler(tid, is_on_trap);
        } else if is_on_trap && !self.pass_trap(tid) {
            return;
        }
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if thread.number().is_some() {
            let wanted = if thread.touch.is_some() { &Default::default() } else { &self.breakpoints.armed };
            let _ = thread.armed.change_to(wanted, tid);
        }
        let gait = match &thread.touch {
            Some(touch) if touch.ends.is_empty() => Gait::OneInstruction,
            _ => thread.gait,
        };
        thread.flush();
        (thread.is_held, thread.passed, thread.is_flagged) = (false, None, false);
        match (gait, thread.take_signal()) {
            _ if thread.in_group_stop => ptrace::listen(tid),
            (Gait::Free, signal) if self.crossing.is_none_or(|(crosser, _)| crosser != tid) => {
                ptrace::resume(tid, signal)
            }
            (_, signal) => {
                thread.is_flagged = true;
                ptrace::step(tid, signal)
            }
        }
    }

    /// The handler runs first, and returns to a trap that then is no new hit.
    fn make_way_for_handler(&mut self, tid: Pid, is_on_trap: bool) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let (words, is_stepping) = (thread.words(), std::mem::take(&mut thread.gait) == Gait::OneInstruction);
        if is_on_trap || is_stepping {
            thread.owed.push((words.pc(), words.sp()));
        }
        if let Some(step) = self.step.as_mut().filter(|_| is_stepping) {
            step.await_handler(&self.space, words);
            self.replant();
        }
    }

    /// False if the thread has been dealt with in another way than by letting it go.
    fn pass_trap(&mut self, tid: Pid) -> bool {
        let Some(thread) = self.threads.get_mut(&tid) else { return false };
        self.space.adopt_areas();
        let Space { detours, code, target, .. } = &mut self.space;
        match detours.passage(thread, code, target) {
            Passage::Through(slot) => thread.assume_words(thread.words().with(PC_WORD, slot)),
            Passage::Done(words) => {
                thread.assume_words(words);
                thread.passed = None;
                if std::mem::take(&mut thread.gait) == Gait::OneInstruction {
                    thread.flush();
                    self.arrive(tid, true);
                    self.go(tid);
                    return false;
                }
            }
            // Another thread may slip through here, but this takes an instruction that compilers avoid.
            Passage::Blocked if self.crossing.is_none() => {
                self.crossing = Some((tid, thread.words().pc()));
                self.replant();
            }
            Passage::Blocked => return false,
            Passage::Overtaken(status) => {
                self.handle(tid, status);
                return false;
            }
        }
        true
    }

    pub fn let_go(&mut self, tid: Pid) {
        let Some(mut thread) = self.threads.remove(&tid) else { return };
        let _ = thread.armed.change_to(&Default::default(), tid);
        thread.flush();
        ptrace::detach(tid, thread.take_signal());
    }

    /// Takes everything of ours out of the process, and lets its threads go as they stop.
    pub fn end(&mut self, state: State) {
        if self.is_over() {
            return;
        }
        self.drop_unwanted_signals();
        self.phase = Phase::Over(state.clone());
        self.leave_gpus();
        self.step = None;
        self.replant();
        self.interrupt_all();
        self.go_all();
        let hits = self.breakpoints.hits();
        if hits.iter().any(|(_, count)| *count > 0) {
            self.tell(Change::Counted(hits));
        }
        self.tell(Change::Became(state));
    }

    pub fn policy(&self, signal: i32) -> SignalPolicy {
        self.policies.get(&signal).copied().unwrap_or_else(|| SignalPolicy::default_for(signal))
    }

    /// The policy may have changed since the thread stopped.
    pub fn drop_unwanted_signals(&mut self) {
        let unwanted = self
            .threads
            .values()
            .filter(|it| it.signal.is_some_and(|signal| !self.policy(signal.number).pass));
        for tid in unwanted.map(|thread| thread.tid).collect::<Vec<_>>() {
            self.threads.entry(tid).and_modify(|thread| thread.signal = None);
        }
    }
}
