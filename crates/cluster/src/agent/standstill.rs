//! Looks closely at a launch that has stopped moving, and gives the verdict.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Duration;

use rankscope_control::Pid;
use rankscope_inspect::{Stack, Target, ThreadState};
use rankscope_model::activity::{Activity, Doing, Needs, Primitive};
use rankscope_model::end::{End, Ending};
use rankscope_model::waits::{Shape, Standstill, Waits};
use rankscope_model::{Frame, Location, Observation, Rank, RankSet, frame};
use rankscope_observe::{Observer, Subject, Thread};
use rankscope_record::layout::handler;
use rankscope_waits::{Analysis, Blame, Job, Rigour, View};

use super::Agent;
use super::happening::{Examination, Happening, What};
use super::launch::Launch;
use super::processes::Process;
use super::survey::PATIENCE;
use super::vigil::Vigil;
use crate::Occasion;

/// Each takes up to a second.
const MOST_EXAMINED: usize = 3;
/// Between the two looks that tell which threads have not run.
const STILLNESS: Duration = Duration::from_millis(100);

/// Names the sites in ranks' records.
pub(super) struct Sites<'a> {
    observer: &'a Observer,
    launch: Option<&'a Launch>,
    processes: BTreeMap<Rank, &'a Process>,
    targets: RefCell<HashMap<Rank, Option<Target>>>,
}

impl<'a> Sites<'a> {
    pub(super) fn new(agent: &'a Agent, index: usize) -> Self {
        let ranks = agent.processes.ranks(index).into_iter();
        let processes = ranks.filter_map(|(rank, id)| Some((rank, agent.processes.get(id)?))).collect();
        Self {
            observer: &agent.observer,
            launch: agent.launches.get(&index),
            processes,
            targets: RefCell::default(),
        }
    }

    fn target(&self, rank: Rank) -> Option<Target> {
        match self.processes.get(&rank) {
            Some(process) => Some(Examination::new(self.observer, process, true).target),
            None => {
                let departed = self.launch?.departed.get(&rank)?;
                Some(departed.record.remains(&self.observer.context, &departed.program, &departed.folder))
            }
        }
    }

    fn with_target<T>(&self, rank: Rank, work: impl FnOnce(&Target) -> Option<T>) -> Option<T> {
        work(self.targets.borrow_mut().entry(rank).or_insert_with(|| self.target(rank)).as_ref()?)
    }

    pub(super) fn locate(&self, rank: Rank, addresses: &[u64]) -> Option<Location> {
        self.with_target(rank, |target| rankscope_mpi::location_in(target, addresses))
    }

    /// With the rank's program.
    pub(super) fn frames(&self, rank: Rank, addresses: &[u64]) -> Option<(String, Vec<Frame>)> {
        self.with_target(rank, |target| {
            Some((target.program.clone(), Stack::of_addresses(target, addresses).frames()))
        })
    }

    /// A number for an address that is the same in all ranks with that code.
    pub(super) fn offset(&self, rank: Rank, address: u64) -> u64 {
        let number = self.with_target(rank, |target| {
            let module = target.module_at(address)?;
            Some(BuildHasherDefault::<DefaultHasher>::new().hash_one((module.path(), address - module.start)))
        });
        number.unwrap_or(0)
    }
}

/// The clues move from the blame to the waits, which carry them to the report.
pub(super) fn judgement(analysis: &Analysis, locate: rankscope_mpi::Locate) -> (Blame, Waits) {
    let mut blame = analysis.blame(locate);
    let waits = Waits { clues: std::mem::take(&mut blame.clues), ..analysis.waits(locate) };
    (blame, waits)
}

/// Threads that do the same, each group with its ranks and one of its threads. The smallest comes first.
fn alike(job: &Job, threads: &[(Rank, i32)]) -> Vec<(RankSet, Rank, i32)> {
    let mut groups: Vec<(String, Vec<Rank>, i32)> = Vec::new();
    for &(rank, tid) in threads {
        let activity = job.ranks.get(&rank).and_then(|view| view.threads.iter().find(|it| it.tid == tid));
        let place = activity.and_then(|it| frame::user_location(&it.frames));
        let is_running = activity.is_some_and(|it| it.doing == Default::default());
        let key = format!("{:?}", place.map(|it| (&it.function, it.line.filter(|_| !is_running))));
        match groups.iter_mut().find(|(known, ranks, _)| *known == key && ranks.last() != Some(&rank)) {
            Some((_, ranks, _)) => ranks.push(rank),
            None => groups.push((key, vec![rank], tid)),
        }
    }
    groups.sort_by_key(|(_, ranks, _)| ranks.len());
    groups.into_iter().map(|(_, ranks, tid)| (ranks.iter().copied().collect(), ranks[0], tid)).collect()
}

/// A thread that waits for the GIL wakes all the time, so one short look can miss what a long watch has seen.
fn keep_wait_for_gil(job: &Job, ranks: &RankSet, examined: &mut Activity) {
    let threads = ranks.first().and_then(|rank| job.ranks.get(&rank)).map_or(&[][..], |view| &view.threads);
    let is_for_gil =
        |it: &&Activity| matches!(&it.doing, Doing::Waiting(wait) if wait.primitive == Primitive::Gil);
    if let Some(watched) =
        threads.iter().filter(is_for_gil).find(|it| it.tid == examined.tid && it.needs != Needs::Nobody)
    {
        (examined.doing, examined.needs) = (watched.doing.clone(), watched.needs.clone());
    }
}

impl Agent<'_> {
    fn process_of(&self, vigil: &Vigil, rank: Rank) -> Option<&Process> {
        self.processes.get(vigil.paces.get(&rank)?.id)
    }

    /// Stops the ranks for a moment, to give their threads exact stacks.
    pub(super) fn add_stacks(&mut self, vigil: &mut Vigil, job: &mut Job) -> HashMap<i32, ThreadState> {
        let mut living = Vec::new();
        for (rank, view) in &mut job.ranks {
            let Some(pace) = vigil.paces.get_mut(rank) else { continue };
            let Some(pid) = self.processes.get(pace.id).map(Process::pid) else { continue };
            if view.threads.is_empty() {
                view.threads = pace.watcher.needs(&self.observer, pid);
            }
            living.push((
                pid,
                view.threads.iter_mut().filter(|it| it.needs != Needs::Helper).collect::<Vec<_>>(),
            ));
        }
        let mut tids: Vec<Pid> =
            living.iter().flat_map(|(_, threads)| threads.iter().map(|it| Pid(it.tid))).collect();
        tids.retain(|thread| !thread.system_call().is_some_and(|call| call.may_be_cut_short()));
        self.freeze_engine();
        let (stopped, mut states) = (self.tracer.stop(&tids, PATIENCE), HashMap::new());
        for (pid, threads) in living {
            let Some(target) = pid.target(&self.observer.context) else { continue };
            let state_of = |tid| stopped.state_or_wait(Pid(tid)).ok();
            for (state, activity) in threads.into_iter().filter_map(|it| Some((state_of(it.tid)?, it))) {
                let thread = Thread::new(&target, state.clone(), activity.is_main);
                activity.frames = thread.stack.frames();
                // Under Yama, this is the first that we see of a blocked thread.
                if activity.doing == Doing::Unknown && rankscope_activity::is_helper(&target, &thread) {
                    activity.needs = Needs::Helper;
                }
                activity.is_in_handler |= activity.frames.iter().skip(1).any(|it| it.interrupted);
                states.insert(activity.tid, state);
            }
        }
        drop(stopped);
        self.thaw_engine();
        states
    }

    /// Every rank's record as it is now.
    pub(super) fn views(&self, index: usize) -> BTreeMap<Rank, View> {
        let view = |id| View {
            record: self.processes.get(id).and_then(|it| it.record.as_ref()?.mpi().read()),
            threads: Vec::new(),
        };
        self.processes.ranks(index).into_iter().map(|(rank, id)| (rank, view(id))).collect()
    }

    /// The same, with which threads poll and which wait for others.
    pub(super) fn whole_job(&mut self, index: usize, vigil: &mut Vigil) -> Job {
        let mut views = self.views(index);
        for is_first in [true, false] {
            for (pace, view) in vigil
                .paces
                .iter_mut()
                .filter_map(|(rank, pace)| Some((pace, views.remove_entry(rank)?)))
                .collect::<Vec<_>>()
            {
                let (rank, mut view) = view;
                view.threads = self
                    .processes
                    .get(pace.id)
                    .map_or(Vec::new(), |it| pace.watcher.needs(&self.observer, it.pid()));
                view.record.iter_mut().for_each(|record| record.note_polling(&pace.earlier_pulses));
                views.insert(rank, view);
            }
            std::thread::sleep(if is_first { STILLNESS } else { Duration::ZERO });
        }
        self.job_of(index, views)
    }

    fn judge(&self, index: usize, job: &Job, rigour: Rigour) -> (Blame, Waits) {
        let (analysis, sites) = (Analysis::of(job, rigour), Sites::new(self, index));
        judgement(&analysis, &|rank, addresses| sites.locate(rank, addresses))
    }

    /// Adds what the records say to a survey: the waits, and the calls in which ranks have failed.
    pub(super) fn add_waits(&mut self, index: usize) {
        let Some(launch) =
            self.launches.get(&index).filter(|it| !it.mpi_ranks.is_empty() && it.seen.standstill.is_none())
        else {
            return;
        };
        let job = self.job_of(index, self.views(index));
        let (analysis, sites) = (Analysis::of(&job, Rigour::Suspicion), Sites::new(self, index));
        let locate = |rank, addresses: &[u64]| sites.locate(rank, addresses);
        let mishap = |rank: Rank| {
            let thread = sites.processes.get(&rank).and_then(|it| Some(it.record.as_ref()?.head().end.tid));
            Some((rank, analysis.mishap(rank, thread.filter(|&tid| tid != 0), &locate)?))
        };
        let mishaps =
            launch.observation().ends.iter().filter_map(|end| end.ranks.iter().find_map(mishap)).collect();
        let waits = analysis.waits(&locate);
        let seen = &mut self.launches.entry(index).or_default().seen;
        (seen.waits, seen.mishaps) = (waits, mishaps);
    }

    /// The fault whose handler a rank is still in.
    fn unfinished_crash(&self, process: &Process, states: &HashMap<i32, ThreadState>) -> Option<(i32, End)> {
        let head = process.record.as_ref()?.head();
        let state = states.get(&head.fault.tid).filter(|_| head.handler == handler::RUNNING)?;
        let (examination, now) = (
            Examination::new(&self.observer, process, true),
            Happening::traced(What::Exit(0), state.clone()),
        );
        let end =
            matches!(examination.origin(&now).what, What::Fault(_)).then(|| examination.explain(&now))?;
        Some((state.tid, End { at: self.moment(head.fault.time_ns), after_handler: None, ..end }))
    }

    fn examine(&mut self, vigil: &Vigil, groups: Vec<(RankSet, Rank, i32)>) -> Vec<(RankSet, Activity)> {
        let mut examined: BTreeMap<Rank, Vec<Activity>> = BTreeMap::new();
        let mut found = Vec::new();
        for (ranks, rank, tid) in groups {
            let Some(pid) = self.process_of(vigil, rank).map(Process::pid) else { continue };
            if examined.len() < MOST_EXAMINED || examined.contains_key(&rank) {
                let threads = examined.entry(rank).or_insert_with(|| {
                    rankscope_activity::examine(&self.observer, &mut self.tracer, rank, pid)
                });
                found.extend(threads.iter().find(|it| it.tid == tid).map(|it| (ranks, it.clone())));
            }
        }
        found
    }

    /// The source and the values at a thread that waits in MPI, where its own frames stay as they are.
    fn scene(&self, process: &Process, state: &ThreadState) -> Option<End> {
        let target = process.pid().target(&self.observer.context)?;
        let thread = Thread::new(&target, state.clone(), state.tid == process.pid);
        Some(self.observer.end(Subject { rank: process.rank(), target: &target }, &thread, Ending::default()))
    }

    fn pronounce(
        &mut self,
        index: usize,
        vigil: &Vigil,
        job: &Job,
        states: &HashMap<i32, ThreadState>,
        standstill: Standstill,
    ) {
        let rigour = if standstill.quiet_ms.is_some() { Rigour::Suspicion } else { Rigour::Proof };
        self.record_standstill(index, vigil, job, states, standstill, self.judge(index, job, rigour));
        self.publish(Occasion::Failure);
        self.terminate(index);
    }

    /// Examines those of the blamed threads that are on this node, and surveys the others.
    pub(super) fn record_standstill(
        &mut self,
        index: usize,
        vigil: &Vigil,
        job: &Job,
        states: &HashMap<i32, ThreadState>,
        mut standstill: Standstill,
        (blame, waits): (Blame, Waits),
    ) {
        self.stop_tracing();
        let living = job.ranks.keys().filter_map(|&rank| self.process_of(vigil, rank));
        let crashes: Vec<(i32, End)> =
            living.filter_map(|process| self.unfinished_crash(process, states)).collect();
        let is_in_mpi = |&(rank, tid): &(Rank, i32)| {
            let activity = job.ranks.get(&rank).and_then(|view| view.threads.iter().find(|it| it.tid == tid));
            blame.shape != Shape::Straggler
                && activity
                    .is_none_or(|it| it.needs == Needs::Nobody || frame::mpi_call(&it.frames).is_some())
        };
        let (in_mpi, outside): (Vec<_>, Vec<_>) = blame.threads.iter().copied().partition(is_in_mpi);
        let mut groups = alike(job, &outside);
        standstill.blamed = match groups.first().filter(|_| blame.shape == Shape::Straggler) {
            // Those of an outline may be more than `blame` lists.
            _ if !standstill.blamed.is_empty() => standstill.blamed,
            Some((ranks, ..)) => ranks.clone(),
            None => blame.threads.iter().map(|(rank, _)| *rank).collect(),
        };
        groups.extend(alike(job, &blame.accomplices));
        if let Some((tid, crash)) = crashes.first() {
            groups = crash.ranks.first().map(|rank| (crash.ranks.clone(), rank, *tid)).into_iter().collect();
        }
        standstill.scene = in_mpi
            .first()
            .and_then(|(rank, tid)| self.scene(self.process_of(vigil, *rank)?, states.get(tid)?));
        standstill.activities = self.examine(vigil, groups);
        standstill.activities.iter_mut().for_each(|(ranks, it)| keep_wait_for_gil(job, ranks, it));
        (standstill.shape, standstill.at) = (blame.shape, self.now());
        let blamed: Vec<_> =
            standstill.blamed.iter().filter_map(|rank| Some(vigil.paces.get(&rank)?.id)).collect();
        let (at, may_be_kernel) = (standstill.at, standstill.shape == Shape::Straggler);
        let launch = self.launches.entry(index).or_default();
        launch.ends.extend(crashes.into_iter().map(|(_, end)| end));
        (launch.seen.standstill, launch.seen.waits) = (Some(standstill), waits);
        let known_since = *launch.seen.known_since.get_or_insert(at);
        self.survey(index);
        let kernels = if may_be_kernel { self.stuck_kernels(&blamed) } else { Vec::new() };
        self.launches
            .entry(index)
            .or_default()
            .ends
            .extend(kernels.into_iter().map(|end| End { at: known_since, ..end }));
    }

    /// Returns false if the stacks refute the proof, as when a rank is busy in a callback.
    pub(super) fn end_deadlock(&mut self, index: usize, vigil: &mut Vigil, mut job: Job) -> bool {
        let stuck: RankSet = Analysis::of(&job, Rigour::Proof).stuck().iter().map(|it| it.rank).collect();
        let others = job.ranks.keys().copied().filter(|&rank| !stuck.contains(rank)).collect::<Vec<_>>();
        let mut aside: BTreeMap<Rank, View> =
            others.into_iter().filter_map(|rank| job.ranks.remove_entry(&rank)).collect();
        let states = self.add_stacks(vigil, &mut job);
        job.ranks.append(&mut aside);
        let is_as_it_was = |(&rank, view): (&Rank, &View)| {
            let now = self.process_of(vigil, rank).and_then(|it| Some(it.record.as_ref()?.mpi().pulses()));
            let then = view
                .record
                .as_ref()
                .map(|record| record.threads.iter().map(|it| it.pulse).collect::<Vec<_>>());
            now.zip(then).is_none_or(|(now, then)| rankscope_mpi::is_unchanged(&then, &now))
        };
        let is_steady = job.ranks.iter().filter(|(rank, _)| stuck.contains(**rank)).all(is_as_it_was);
        let is_proven = is_steady && !Analysis::of(&job, Rigour::Proof).stuck().is_empty();
        if is_proven {
            self.pronounce(index, vigil, &job, &states, Standstill::default());
        }
        is_proven
    }

    /// As `whole_job`, of a launch that is to be ended.
    pub(super) fn hung_job(&mut self, index: usize, vigil: &mut Vigil) -> Job {
        let ranks = vigil.paces.values().filter_map(|pace| self.processes.get(pace.id));
        self.tracer.learn_waits(&ranks.map(Process::pid).collect::<Vec<_>>(), PATIENCE);
        self.whole_job(index, vigil)
    }

    pub(super) fn end_hang(&mut self, index: usize, vigil: &mut Vigil, is_starting: bool) {
        let mut job = self.hung_job(index, vigil);
        let states = self.add_stacks(vigil, &mut job);
        let quiet_ms = Some(vigil.quiet.as_millis() as u64);
        self.pronounce(
            index,
            vigil,
            &job,
            &states,
            Standstill { quiet_ms, is_starting, ..Standstill::default() },
        );
    }

    /// Says whom the job waits for, and leaves it alone.
    pub(super) fn notice_stall(&mut self, index: usize, vigil: &mut Vigil, is_starting: bool) {
        self.has_noticed_stall = true;
        let job = self.whole_job(index, vigil);
        let (blame, waits) = self.judge(index, &job, Rigour::Suspicion);
        let mut activities = Vec::new();
        for (ranks, rank, tid) in alike(&job, &blame.threads)
            .into_iter()
            .take(MOST_EXAMINED)
            .filter(|_| blame.shape == Shape::Straggler)
        {
            let Some((pace, process)) = vigil
                .paces
                .get_mut(&rank)
                .and_then(|it| self.processes.get(it.id).map(|process| (it, process)))
            else {
                continue;
            };
            let threads = pace.watcher.glance_with_peers(&self.observer, process.pid());
            activities.extend(threads.into_iter().find(|it| it.tid == tid).map(|it| (ranks, it)));
        }
        let standstill = Standstill {
            at: self.now(),
            quiet_ms: Some(vigil.quiet.as_millis() as u64),
            is_starting,
            blamed: activities.first().map_or_else(
                || blame.threads.iter().map(|(rank, _)| *rank).collect(),
                |(ranks, _)| ranks.clone(),
            ),
            shape: blame.shape,
            scene: None,
            activities,
        };
        self.reporter.notice(&Observation {
            size: job.size,
            standstill: Some(standstill),
            waits,
            ..Observation::default()
        });
    }
}
