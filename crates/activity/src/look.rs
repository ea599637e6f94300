//! One look at all threads of a process, which stops none of them.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_control::procfs::{LiveMemory, SystemCall};
use rankscope_control::sample::{Sample, Sampler};
use rankscope_inspect::unwind::unwind;
use rankscope_inspect::{Registers, Target, ThreadState};
use rankscope_model::activity::{Activity, Doing, Holder, Needs, Primitive, Wait};
use rankscope_model::units::file_name;
use rankscope_observe::{Observer, Thread};

use crate::callers::Callers;
use crate::channels::{self, Channels};
use crate::futex::Futex;
use crate::script::Script;
use crate::spin::{LockCall, Spin};
use crate::watcher::{Memo, Memos};
use crate::{blocked, locks, signals};

const SAMPLING_PATIENCE: Duration = Duration::from_millis(20);
const MOST_SAMPLED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Needs,
    Frames,
    /// Also searches all processes for the other ends of pipes.
    Peers,
}

struct Look<'a> {
    observer: &'a Observer,
    pid: Pid,
    /// Any thread that has not ended; the main one may have.
    living: Pid,
    target: &'a Target,
    depth: Depth,
    seeks_spins: bool,
    /// From the ids that the process knows to ours, for threads that have not ended.
    ids: HashMap<i32, Pid>,
    still: Vec<i32>,
    script: OnceCell<Option<Script<'a>>>,
    has_handler: OnceCell<bool>,
    shared: OnceCell<Option<Vec<Range<u64>>>>,
    /// Of the blocked threads, by our ids.
    stacks: RefCell<HashMap<i32, Thread>>,
    names: RefCell<HashMap<Waiter, (Primitive, Option<String>)>>,
}

/// What is waited on, and the calls that led there.
type Waiter = (Option<u64>, Vec<u64>);

/// What the thread's state alone says.
fn by_state(thread: Pid, pid: Pid) -> Activity {
    let state = thread.stat().map_or('Z', |it| it.state);
    let is_frozen = || {
        thread
            .read("wchan")
            .is_some_and(|it| ["freez", "refrigerator", "get_signal"].iter().any(|part| it.contains(part)))
    };
    let doing = match state {
        'Z' | 'X' => Doing::Ended,
        'R' => Doing::Running,
        'T' | 't' => {
            let tracer = thread.tracer().filter(|&it| state == 't' && it != Pid::own());
            Doing::Stopped { debugger: tracer.and_then(channels::process) }
        }
        _ if is_frozen() => Doing::Frozen,
        _ => Doing::Unknown,
    };
    let needs = if doing == Doing::Ended && thread == pid { Needs::Helper } else { Needs::Nobody };
    let is_uninterruptible = state == 'D' && doing == Doing::Unknown;
    Activity {
        tid: thread.0,
        is_main: thread == pid,
        pid: pid.0,
        needs,
        doing,
        is_uninterruptible,
        ..Activity::default()
    }
}

impl<'a> Look<'a> {
    fn script(&self) -> Option<&Script<'a>> {
        self.script.get_or_init(|| Script::find(self.observer, self.target, self.living)).as_ref()
    }

    fn has_handler(&self) -> bool {
        *self.has_handler.get_or_init(|| {
            let python = self.script().map(|it| (it.runtime, it.expects_interrupt(self.pid.own_id())));
            signals::has_handler(self.living, self.target, python)
        })
    }

    fn is_shared(&self, address: u64) -> bool {
        let shared = self.shared.get_or_init(|| self.living.shared_memory());
        shared.as_ref().is_none_or(|all| all.iter().any(|it| it.contains(&address)))
    }

    fn holder(&self, id: Option<i32>, is_shared: bool) -> Holder {
        let Some(id) = id else { return Holder::Unknown };
        // Across containers, the ids in shared memory may mean anything.
        let is_contained = self.ids.iter().any(|(&own, ours)| own != ours.0);
        match self.ids.get(&id) {
            _ if is_shared && is_contained => Holder::Unknown,
            Some(thread) => Holder::Thread(thread.0),
            None if is_shared => channels::process(Pid(id)).map_or(Holder::Gone(id), Holder::Process),
            None => Holder::Gone(id),
        }
    }

    fn wait(&self, own_id: i32, futex: &Futex, callers: &Callers) -> Wait {
        let (mut wait, mut holder) = locks::read(self.target, &LiveMemory(self.living), futex, callers);
        wait.is_shared = !futex.is_private && self.is_shared(futex.address);
        if wait.primitive == Primitive::Semaphore
            && !wait.is_shared
            && let Some(script) = self.script().filter(|it| file_name(it.runtime) == callers.client())
        {
            holder = script.explain(own_id, &mut wait, &self.still);
        }
        if matches!(wait.primitive, Primitive::OpenMpBarrier | Primitive::Condition | Primitive::Other)
            && callers.is_idle_in_pool()
        {
            wait.primitive = Primitive::Work;
        }
        Wait { holder: self.holder(holder, wait.is_shared), ..wait }
    }

    /// For a thread that has been in this wait, which has no timeout, since the last call.
    fn needs(&self, thread: Pid, wait: &Wait, callers: &Callers) -> Needs {
        // CUDA's threads run the program's callbacks when a kernel ends.
        let has_callbacks =
            || self.target.modules().iter().any(|it| file_name(it.path()).starts_with("libcuda."));
        // A script's handlers run in its main thread, and may raise an exception there.
        let is_interruptible = || {
            thread == self.pid
                && self.script().is_some_and(|it| file_name(it.runtime) == callers.client())
                && self.has_handler()
        };
        // A mutex that is locked twice may serve as a semaphore, which a handler may post.
        let may_be_posted = |holder: i32| {
            holder == thread.0
                && wait.primitive == Primitive::Mutex
                && !callers.is_in_handler
                && self.has_handler()
        };
        match wait.holder {
            _ if callers.is_communicating() => Needs::Nobody,
            _ if wait.primitive == Primitive::Work => Needs::Helper,
            Holder::Thread(holder) if wait.is_shared && holder == thread.0 => Needs::Nobody,
            Holder::Thread(holder) if is_interruptible() || may_be_posted(holder) => Needs::AnyThreadOrSignal,
            Holder::Thread(holder) => Needs::Thread(holder),
            _ if wait.is_shared => Needs::Nobody,
            // Inside a container, that id may be what we call another thread.
            Holder::Gone(id)
                if wait.primitive != Primitive::ThreadEnd && self.ids.values().all(|it| it.0 != id) =>
            {
                Needs::Thread(id)
            }
            _ if locks::is_lock(wait.primitive) => Needs::AnyThread,
            _ if has_callbacks() && wait.primitive != Primitive::ThreadEnd => Needs::Nobody,
            _ if self.has_handler() => Needs::AnyThreadOrSignal,
            _ => Needs::AnyThread,
        }
    }

    fn wait_for_gil(&self, memo: &Memo, callers: &Callers) -> Option<(Wait, Needs)> {
        let (gil, script) = (memo.gil?, self.script()?);
        let id = script.python.thread_with_state(gil.holder)?;
        (file_name(script.runtime) == callers.client()).then_some(())?;
        let holder = self.holder(Some(id), false);
        let needs = match holder {
            Holder::Thread(holder) if gil.has_stalled() || self.still.contains(&id) => Needs::Thread(holder),
            _ => Needs::Nobody,
        };
        Some((Wait { holder, ..Wait::on(Primitive::Gil) }, needs))
    }

    fn add_stack(&self, target: &Target, registers: Registers, own_id: i32, activity: &mut Activity) {
        if self.depth == Depth::Needs {
            return;
        }
        let state = ThreadState { tid: own_id, registers, ..ThreadState::default() };
        let thread = Thread::new(target, state, activity.is_main);
        if let Doing::Waiting(wait) = &mut activity.doing {
            let key =
                (wait.address, thread.stack.backtrace.frames.iter().map(|it| it.registers.pc()).collect());
            // Naming takes milliseconds, and a pool may have hundreds of threads in one wait.
            let name = || {
                locks::name(self.observer, target, &thread, wait);
                (wait.primitive, wait.name.clone())
            };
            (wait.primitive, wait.name) = self.names.borrow_mut().entry(key).or_insert_with(name).clone();
        }
        activity.frames = thread.stack.frames();
        if std::ptr::eq(target, self.target) {
            self.stacks.borrow_mut().insert(activity.tid, thread);
        }
    }

    /// A thread that was given only a bare pointer has no name for its lock, but the holder may have.
    fn name_through_holder(&self, activity: &mut Activity) -> Option<()> {
        let Doing::Waiting(Wait {
            primitive: Primitive::Mutex,
            name,
            address,
            holder: Holder::Thread(holder),
            ..
        }) = &mut activity.doing
        else {
            return None;
        };
        let is_telling = |name: &String| !name.starts_with('*');
        name.as_ref().is_none_or(|it| !is_telling(it)).then_some(())?;
        let found = self.observer.name_at(self.target, self.stacks.borrow().get(holder)?, (*address)?);
        *name = Some(found.filter(is_telling)?);
        Some(())
    }

    fn read_sample(&self, memo: &mut Memo, sample: Sample, activity: &mut Activity) {
        let (thread, registers) = (Pid(activity.tid), sample.registers);
        let Some(target) = thread.target_with(&self.observer.context, sample) else { return };
        let callers = Callers::new(&target, &unwind(&target, registers));
        memo.is_helper = callers.is_helper().or(memo.is_helper);
        activity.is_in_handler = callers.is_in_handler;
        let call = LockCall::of(&callers);
        memo.spin = Spin::follow(memo.spin.take(), thread, call);
        if let Some((call, spin)) = call.zip(memo.spin.as_ref().filter(|it| it.is_confirmed)) {
            let mut wait = locks::spinning(&registers, call.primitive);
            wait.is_shared = wait.address.is_some_and(|it| self.is_shared(it));
            if !wait.is_shared && spin.is_in_vain(thread) {
                activity.needs = Needs::AnyThread;
            }
            activity.doing = Doing::Waiting(wait);
        }
        self.add_stack(&target, registers, memo.own_id(thread), activity);
    }

    /// Returns false if the thread ran on while its stack was read.
    fn read_blocked(&self, memo: &mut Memo, call: SystemCall, activity: &mut Activity) -> bool {
        let (thread, registers) = (Pid(activity.tid), call.registers());
        let callers = Callers::new(self.target, &unwind(self.target, registers));
        if !memo.is_still && !callers.is_complete && thread.turns() != memo.turns {
            return false;
        }
        let own_id = memo.own_id(thread);
        memo.is_helper = callers.is_helper().or(memo.is_helper);
        activity.is_in_handler = callers.is_in_handler;
        let is_asleep = matches!(activity.doing, Doing::Unknown | Doing::Running);
        if let Some((wait, needs)) = self.wait_for_gil(memo, &callers).filter(|_| is_asleep) {
            (activity.doing, activity.needs) = (Doing::Waiting(wait), needs);
        } else if let Some(futex) = blocked::futex(&call, &callers).filter(|_| is_asleep) {
            let wait = self.wait(own_id, &futex, &callers);
            if memo.sleep().is_some() && activity.doing == Doing::Unknown && !activity.is_uninterruptible {
                activity.needs = self.needs(thread, &wait, &callers);
            }
            activity.doing = Doing::Waiting(wait);
        } else if is_asleep && self.depth > Depth::Needs {
            let may_touch_files = !activity.is_uninterruptible && channels::may_wait_for_pipe(thread);
            let channels =
                Channels { thread, pid: self.pid, may_touch_files, finds_peers: self.depth == Depth::Peers };
            activity.doing = blocked::doing(&channels, &call, &callers);
        }
        self.add_stack(self.target, registers, own_id, activity);
        true
    }

    fn read_running(&self, memos: &mut Memos, running: Vec<&mut Activity>) {
        let start = |it: &'_ Activity| Sampler::start(Pid(it.tid));
        let mut waiting: Vec<_> =
            running.into_iter().take(MOST_SAMPLED).filter_map(|it| Some((start(it)?, it))).collect();
        let deadline = Instant::now() + SAMPLING_PATIENCE;
        while !waiting.is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            waiting.retain_mut(|(sampler, activity)| {
                let Some(sample) = sampler.take() else { return true };
                if let Some(memo) = memos.get_mut(&Pid(activity.tid)) {
                    self.read_sample(memo, sample, activity);
                }
                false
            });
        }
    }

    fn read(&self, memos: &mut Memos, activities: &mut [Activity]) {
        let mut running = Vec::new();
        for activity in activities.iter_mut().filter(|it| it.doing != Doing::Ended) {
            let thread = Pid(activity.tid);
            let Some(memo) = memos.get_mut(&thread) else { continue };
            let is_open = (!activity.is_main && memo.is_helper.is_none() && memo.may_be_helper())
                || (self.seeks_spins && memo.is_helper != Some(true));
            memo.attempts = memo.attempts.saturating_add(1);
            if self.depth == Depth::Needs && !is_open && memo.sleep().is_none() && memo.gil.is_none() {
                continue;
            }
            let call = memo.gil.map(|it| it.call).or(memo.call).or_else(|| thread.system_call());
            if !call.is_some_and(|call| self.read_blocked(memo, call, activity))
                && (is_open || self.depth > Depth::Needs)
            {
                running.push(activity);
            }
        }
        self.read_running(memos, running);
        activities.iter_mut().for_each(|it| _ = self.name_through_holder(it));
    }
}

/// Two threads in one function each call their lock `to.lock`.
fn tell_namesakes_apart(activities: &mut [Activity]) {
    let named = |it: &Activity| match &it.doing {
        Doing::Waiting(wait) => {
            wait.name.clone().zip(wait.address).filter(|_| matches!(wait.holder, Holder::Thread(_)))
        }
        _ => None,
    };
    let all: Vec<(String, u64)> = activities.iter().filter_map(named).collect();
    for activity in activities {
        if let (Some((name, address)), Doing::Waiting(wait)) = (named(activity), &mut activity.doing)
            && all.iter().any(|(other, place)| *other == name && *place != address)
        {
            wait.name = Some(format!("{name} (at {address:#x})"));
        }
    }
}

/// All was read at different moments. What held before the first and after the last held at all of them.
fn confirm(pid: Pid, memos: &Memos, activities: &mut Vec<Activity>) {
    let is_helper =
        |tid: i32| tid != pid.0 && memos.get(&Pid(tid)).is_some_and(|it| it.is_helper == Some(true));
    let idle: Vec<i32> = activities.iter().filter(|it| it.needs == Needs::Helper).map(|it| it.tid).collect();
    for activity in activities.iter_mut() {
        let thread = Pid(activity.tid);
        // Any thread is so for a moment now and then.
        activity.is_uninterruptible &= memos.get(&thread).is_some_and(|memo| memo.is_still);
        let goes_on = |memo: &Memo| match (&activity.doing, memo.gil) {
            (Doing::Ended, _) => true,
            (Doing::Waiting(Wait { primitive: Primitive::Gil, .. }), Some(gil)) => {
                gil.goes_on(&LiveMemory(thread))
            }
            _ if memo.sleep().is_none() => memo.spin.as_ref().is_some_and(Spin::goes_on),
            _ => thread.system_call() == memo.call && thread.turns() == memo.turns,
        };
        activity.needs = match activity.needs {
            _ if is_helper(activity.tid) => Needs::Helper,
            Needs::Nobody => continue,
            Needs::Thread(holder) if is_helper(holder) => Needs::Nobody,
            _ if !memos.get(&thread).is_some_and(goes_on) => Needs::Nobody,
            // Any thread could give it work, in which it would release the lock.
            Needs::Thread(holder) if idle.contains(&holder) => Needs::AnyThread,
            _ => continue,
        };
    }
    // A listing may miss a thread while another one ends.
    let missed = pid.threads().into_iter().filter(|thread| !memos.contains_key(thread));
    activities.extend(missed.map(|thread| Activity { tid: thread.0, pid: pid.0, ..Activity::default() }));
}

/// All threads, the main one first.
pub fn at(
    observer: &Observer,
    pid: Pid,
    memos: &mut Memos,
    depth: Depth,
    seeks_spins: bool,
) -> Vec<Activity> {
    let mut activities: Vec<Activity> = memos.keys().map(|&thread| by_state(thread, pid)).collect();
    activities.sort_by_key(|it| !it.is_main);
    let living: Vec<Pid> =
        activities.iter().filter(|it| it.doing != Doing::Ended).map(|it| Pid(it.tid)).collect();
    let found = living.iter().take(2).find_map(|&thread| Some((thread, thread.target(&observer.context)?)));
    if let Some((reader, target)) = &found {
        let (mut ids, mut still) = (HashMap::new(), Vec::new());
        for (&thread, memo) in memos.iter_mut().filter(|(thread, _)| living.contains(thread)) {
            ids.insert(memo.own_id(thread), thread);
            still.extend(memo.call.map(|_| memo.own_id(thread)));
        }
        let (script, has_handler, shared, stacks, names) = Default::default();
        Look {
            observer,
            pid,
            living: *reader,
            target,
            depth,
            seeks_spins,
            ids,
            still,
            script,
            has_handler,
            shared,
            stacks,
            names,
        }
        .read(memos, &mut activities);
    }
    tell_namesakes_apart(&mut activities);
    confirm(pid, memos, &mut activities);
    activities
}
