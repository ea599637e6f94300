//! A close look at a process that is about to be ended. It stops threads, some of them many times.

use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_control::follow::Tracer;
use rankscope_control::procfs::{LiveMemory, SystemCall};
use rankscope_control::sample::Sampler;
use rankscope_control::stop::AttachError;
use rankscope_inspect::{Target, ThreadState};
use rankscope_model::activity::{Activity, Doing, Needs, Primitive, Wait};
use rankscope_model::report::Variable;
use rankscope_model::{Rank, frame};
use rankscope_observe::{Observer, Subject, Thread};

use crate::callers::Callers;
use crate::channels::{self, Channels};
use crate::loops::{self, Tracker};
use crate::watcher::Watcher;
use crate::{blocked, locks};

/// Between two samples, the thread runs for at least this long.
const LEAST_RUN: Duration = Duration::from_millis(10);
const WATCHED: Duration = Duration::from_millis(360);
/// A thread that sleeps for no longer than this is watched until it has woken.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const ROUNDS: u32 = 12;
/// On a crowded node rounds take long, and fewer must do.
const MOST_OVERRUN: Duration = Duration::from_millis(800);
const PATIENCE: Duration = Duration::from_millis(600);
const MOST_FOLLOWED: usize = 8;
const MOST_DESCRIBED: usize = 16;

struct Examination<'a> {
    observer: &'a Observer,
    rank: Rank,
    pid: Pid,
}

/// A thread that has run while we watched.
#[derive(Default)]
struct Mover {
    tracker: Tracker,
    /// For each sample, what it was spinning on.
    spins: Vec<Option<Primitive>>,
    /// It did not stop, and is not waited for again.
    is_given_up: bool,
}

fn brief_pause(activity: &Activity) -> Option<Duration> {
    let Doing::Sleeping(Some(ms)) = activity.doing else { return None };
    Some(Duration::from_millis(ms)).filter(|&it| it <= LONGEST_PAUSE)
}

/// Without ptrace: from `/proc` if it is blocked, and else from the profiler.
fn unstopped(observer: &Observer, thread: Pid) -> Option<(ThreadState, Target)> {
    let state = |registers| ThreadState { tid: thread.own_id(), registers, ..ThreadState::default() };
    let (started, mut sampler) = (Instant::now(), None);
    while started.elapsed() < PATIENCE {
        if let Some(sample) = sampler.as_ref().and_then(Sampler::take) {
            return Some((state(sample.registers), thread.target_with(&observer.context, sample)?));
        }
        if let Some(call) = thread.system_call() {
            return Some((state(call.registers()), thread.target(&observer.context)?));
        }
        sampler = Some(sampler.or_else(|| Sampler::start(thread))?);
        std::thread::sleep(Duration::from_millis(1));
    }
    None
}

impl Examination<'_> {
    /// Calls `read` for each thread that can be had, and tells the others why not.
    fn with_each(
        &self,
        tracer: &mut Tracer,
        threads: &mut [&mut Activity],
        mut read: impl FnMut(&mut Activity, &Target, &Thread),
    ) -> Vec<i32> {
        let can_stop = |it: &Activity| !it.is_uninterruptible && it.doing != Doing::Frozen;
        let is_delicate = |thread: &Pid| thread.system_call().is_some_and(|call| call.may_be_cut_short());
        let tids = threads.iter().filter(|it| can_stop(it)).map(|it| Pid(it.tid));
        let tids: Vec<Pid> = tids.filter(|it| !is_delicate(it)).collect();
        let stopped = tracer.stop(&tids, PATIENCE);
        let shared = tids
            .iter()
            .find(|&&it| stopped.state(it).is_ok())
            .and_then(|it| it.target(&self.observer.context));
        let mut missed = Vec::new();
        for activity in threads {
            let (tid, is_main) = (Pid(activity.tid), activity.tid == self.pid.0);
            let state = if can_stop(activity) { stopped.state(tid) } else { Err(AttachError::TooSlow) };
            match (state, &shared) {
                (Ok(state), Some(target)) => read(activity, target, &Thread::new(target, state, is_main)),
                (state, _) => {
                    let why = state.err().unwrap_or(AttachError::Gone);
                    match unstopped(self.observer, tid) {
                        Some((state, target)) => {
                            read(activity, &target, &Thread::new(&target, state, is_main))
                        }
                        None if activity.caveats.is_empty() => {
                            activity.caveats.push(format!("the thread could not be read: {why}"));
                            missed.push(tid.0);
                        }
                        None => missed.push(tid.0),
                    }
                    missed.extend((why == AttachError::TooSlow).then_some(tid.0));
                }
            }
        }
        missed
    }

    /// Samples the threads that run, or are about to.
    fn follow(&self, tracer: &mut Tracer, activities: &mut [Activity]) -> Vec<(i32, Mover)> {
        let mut threads: Vec<&mut Activity> = activities.iter_mut().filter(|it| may_loop(it)).collect();
        let turns: Vec<_> = threads.iter().map(|it| (it.tid, Pid(it.tid).turns())).collect();
        let watched = WATCHED + threads.iter().filter_map(|it| brief_pause(it)).max().unwrap_or_default();
        let (started, mut movers) = (Instant::now(), Vec::<(i32, Mover)>::new());
        for round in
            (0..ROUNDS).take_while(|_| !turns.is_empty() && started.elapsed() < watched + MOST_OVERRUN)
        {
            // Uneven pauses do not fall into step with a loop's.
            let due =
                watched * round / (ROUNDS - 1) + Duration::from_micros(u64::from(round * round * 137 % 2000));
            std::thread::sleep(due.saturating_sub(started.elapsed()).max(LEAST_RUN * round.min(1)));
            for (activity, &(tid, before)) in threads.iter().zip(&turns) {
                let moves = activity.doing == Doing::Running
                    || brief_pause(activity).is_some()
                    || Pid(tid).turns() != before;
                if moves && movers.len() < MOST_FOLLOWED && movers.iter().all(|(it, _)| *it != tid) {
                    movers.push((tid, Mover::default()));
                }
            }
            let is_followed = |tid: i32| movers.iter().any(|(it, mover)| *it == tid && !mover.is_given_up);
            let mut followed: Vec<_> =
                threads.iter_mut().filter(|it| is_followed(it.tid)).map(|it| &mut **it).collect();
            let missed = self.with_each(tracer, &mut followed, |activity, target, thread| {
                let Some((_, mover)) = movers.iter_mut().find(|(tid, _)| *tid == activity.tid) else {
                    return;
                };
                let is_pausing =
                    brief_pause(activity).is_some() || matches!(activity.doing, Doing::Polling { .. });
                mover.tracker.add(self.observer, target, thread, Pid(activity.tid), is_pausing);
                mover.tracker.update();
                mover.spins.push(locks::spun_on(&Callers::new(target, &thread.stack.backtrace)));
            });
            movers.iter_mut().for_each(|(tid, mover)| mover.is_given_up |= missed.contains(tid));
        }
        movers
    }

    fn describe(
        &self,
        activity: &mut Activity,
        target: &Target,
        thread: &Thread,
        found: Option<&loops::Found>,
    ) {
        let callers = Callers::new(target, &thread.stack.backtrace);
        (activity.frames, activity.is_in_handler) = (thread.stack.frames(), callers.is_in_handler);
        // Under Yama, only the thread itself can tell which call it is blocked in.
        if activity.doing == Doing::Unknown
            && let Some(call) =
                SystemCall::interrupted(&LiveMemory(Pid(activity.tid)), &thread.state.registers)
        {
            let (thread, pid) = (Pid(activity.tid), self.pid);
            let may_touch_files = !activity.is_uninterruptible && channels::may_wait_for_pipe(thread);
            let channels = Channels { thread, pid, may_touch_files, finds_peers: true };
            activity.doing = blocked::doing(&channels, &call, &callers);
        }
        if let Doing::Waiting(wait) = &mut activity.doing {
            if wait.primitive == Primitive::SpinLock && wait.address.is_none() {
                *wait = locks::spinning(&thread.state.registers, wait.primitive);
            }
            locks::name(self.observer, target, thread, wait);
        }
        let in_loop = found.and_then(|it| Some((*loops::user_entries(thread).get(it.depth)?, it)));
        let in_loop = in_loop.filter(|(entry, it)| activity.frames[*entry].location.function == it.function);
        let Some(entry) = in_loop.map(|it| it.0).or(frame::user_frame(&activity.frames)) else { return };
        let line = in_loop.and_then(|it| it.1.line);
        if let Some((_, found)) = in_loop {
            activity.frames.drain(..entry);
            let own = &mut activity.frames[0].location;
            (own.line, own.column) = (line.or(own.line), None);
            activity.looping = Some(found.looping.clone());
        }
        if in_loop.is_none() && matches!(activity.doing, Doing::Sleeping(_)) {
            activity.pauses_in_loop = loops::written_around(self.observer, target, thread);
        }
        let subject = Subject { rank: self.rank, target };
        // The loop may be in code without lines, and then the line that calls it is shown.
        let entry = match thread.stack.entries[entry].frame.location.line {
            Some(_) => entry,
            None => frame::user_frame(&thread.stack.frames()).unwrap_or(entry),
        };
        (activity.source, activity.variables) = self.observer.read_line(subject, thread, entry, line);
        // The insides of a lock say nothing that has not been said better.
        let is_opaque = |it: &Variable| {
            ["__lock =", "__wseq =", "__readers =", "_M_device =", "align =", "{_x =", "{_lk ="]
                .iter()
                .any(|part| it.value.contains(part))
        };
        activity.variables.retain(|it| !is_opaque(it) || self.observer.prints.contains(&it.name));
    }
}

fn may_loop(activity: &Activity) -> bool {
    activity.needs == Needs::Nobody
        && !activity.is_uninterruptible
        && !matches!(activity.doing, Doing::Ended | Doing::Stopped { .. } | Doing::Frozen)
}

/// Whether a communication library started the thread for its own ends.
pub fn is_helper(target: &Target, thread: &Thread) -> bool {
    !thread.is_main && Callers::new(target, &thread.stack.backtrace).is_helper() == Some(true)
}

/// All threads in detail, the main one first. It stops them, so it is only for a job that is to be ended.
pub fn examine(observer: &Observer, tracer: &mut Tracer, rank: Rank, pid: Pid) -> Vec<Activity> {
    let (examination, mut watcher) = (Examination { observer, rank, pid }, Watcher::default());
    tracer.learn_waits(&[pid], PATIENCE);
    watcher.settle(pid);
    let mut activities = watcher.glance_with_peers(observer, pid);
    let started = Instant::now();
    let mut found = Vec::new();
    for (tid, mut mover) in examination.follow(tracer, &mut activities) {
        let Some(activity) = activities.iter_mut().find(|it| it.tid == tid) else { continue };
        let spin = mover
            .spins
            .first()
            .copied()
            .flatten()
            .filter(|&it| mover.spins.iter().all(|&spin| spin == Some(it)));
        match (mover.tracker.finish(started.elapsed().as_millis() as u64), spin) {
            (Some(looping), _) => found.push((tid, looping)),
            (None, Some(spin)) if activity.doing == Doing::Running => {
                activity.doing = Doing::Waiting(Wait::on(spin))
            }
            (None, _) => {}
        }
    }
    let is_read = |it: &&mut Activity| it.needs != Needs::Helper && it.doing != Doing::Ended;
    let mut threads: Vec<&mut Activity> = activities.iter_mut().filter(is_read).collect();
    // The many threads of a pool all wait alike, and keep the frames that they have.
    threads.sort_by_key(|it| {
        !it.is_main
            && matches!(it.needs, Needs::AnyThread | Needs::AnyThreadOrSignal)
            && !matches!(&it.doing, Doing::Waiting(wait) if locks::is_lock(wait.primitive))
    });
    threads.truncate(MOST_DESCRIBED);
    examination.with_each(tracer, &mut threads, |activity, target, thread| {
        let found = found.iter().find(|(tid, _)| *tid == activity.tid).map(|it| &it.1);
        examination.describe(activity, target, thread, found);
    });
    activities
}
