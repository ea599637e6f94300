//! The agent: one process for all ranks of a node, with a second thread only if there are other nodes.
//!
//! It sleeps until a probe speaks, a process dies or it is time to sample memory. Nothing in the job
//! depends on it: whoever waits for it does so with a deadline, and goes on at once if it dies.

mod allocatables;
mod blame;
pub mod checkers;
mod checks;
mod container;
mod cores;
mod deaths;
mod debugger;
pub mod gpu;
mod growth;
mod happening;
pub mod heap_check;
mod launch;
mod launch_line;
mod limits;
mod memory;
mod news;
mod peers;
mod processes;
mod profile;
mod record;
mod sanitizer;
mod standstill;
mod start_failure;
mod stops;
mod survey;
mod termination;
mod vigil;
mod watchdog;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime};

use launch::Launch;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use processes::{Id, Processes};
use rankscope_control::Pid;
use rankscope_control::follow::Tracer;
use rankscope_inspect::Context;
use rankscope_inspect::elf::{Unavailable, Wanted};
use rankscope_model::end::{End, Moment};
use rankscope_observe::Observer;
use rankscope_record::message::{Answer, Topic};
use rankscope_record::now_ns;
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::socket::{self, Caller, Message, Received};
use crate::{JobState, Occasion, Options, Reporter};

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_LIMIT_SAMPLE: u64 = 10;
const TICKS_PER_VIGIL: u64 = 3;
/// The report of a healthy job is renewed after this time, and then at doubling intervals.
const FIRST_GLANCE: Duration = Duration::from_secs(2);
const LONGEST_BETWEEN_GLANCES: Duration = Duration::from_secs(60);
/// In the inside form, how long to wait for ranks that the launcher has yet to start.
const LATECOMERS: Duration = Duration::from_secs(1);
/// Every other token is the id of a process that has died.
const NEWS: Token = Token(0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Outer { waiter: Pid },
    Inside,
}

struct Agent<'a> {
    form: Form,
    options: &'a Options,
    reporter: &'a mut dyn Reporter,
    observer: Observer,
    tracer: Tracer,
    limits: limits::Limits,
    poll: Poll,
    listener: OwnedFd,
    /// Connections whose message has not come yet, in the order of their arrival.
    silent: Vec<Caller>,
    /// Messages that were read while we were busy with another.
    inbox: VecDeque<(Caller, Message)>,
    processes: Processes,
    launches: BTreeMap<usize, Launch>,
    /// In the inside form: the wrappers between the launcher and us, with their start times.
    outer_wrappers: HashMap<Pid, u64>,
    launcher_pids: HashSet<i32>,
    /// How the job's first process failed, if it was a launcher or ran one.
    launcher_end: Option<End>,
    /// The waiter, and the launcher's wait status.
    job_ended: Option<(Caller, i32)>,
    held_libraries: Vec<Wanted>,
    last_passed_on_ns: u64,
    started_ns: u64,
    has_noticed_stall: bool,
    /// We have ended a launch that was deadlocked or hung.
    has_ended_job: bool,
    checkers: checkers::State,
    checks: checks::State,
    debugger: debugger::State,
    gpu: gpu::State,
    sanitizer: sanitizer::State,
    peers: peers::State,
    heap_names: rankscope_observe::heap::Names,
    fortran_spans: heap_check::fortran::Spans,
    trend: growth::Trend,
}

fn wall_clock() -> (i64, i64) {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    (time.as_secs() as i64, time.subsec_nanos().into())
}

/// Blocks all signals, since schedulers send theirs to every process of a job, and returns a
/// descriptor that tells of SIGCHLD.
fn take_signals() -> io::Result<File> {
    // SAFETY: zeros are an empty set, and the descriptor is new.
    unsafe {
        let (mut all, mut child) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigaddset(&mut child, libc::SIGCHLD);
        match libc::signalfd(-1, &child, libc::SFD_NONBLOCK | libc::SFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

pub fn serve(
    listener: OwnedFd,
    form: Form,
    venue: crate::venue::Venue,
    options: &Options,
    mut reporter: impl Reporter,
) -> io::Result<()> {
    // First of all, since we already hold the job's standard error.
    let watchdog = watchdog::Watchdog::start();
    let children = take_signals()?;
    // Each process costs three descriptors.
    let descriptors = getrlimit(Resource::Nofile);
    let _ =
        setrlimit(Resource::Nofile, rustix::process::Rlimit { current: descriptors.maximum, ..descriptors });
    let poll = Poll::new()?;
    for descriptor in [listener.as_raw_fd(), children.as_raw_fd()] {
        poll.registry().register(&mut SourceFd(&descriptor), NEWS, Interest::READABLE)?;
    }
    let context = Context::new(&options.my_code, &options.debug_folders);
    let agent = Agent {
        form,
        options,
        reporter: &mut reporter,
        observer: Observer { context, prints: options.prints.clone(), job_started: Some(wall_clock()) },
        tracer: Tracer::default(),
        limits: limits::Limits::find(),
        poll,
        listener,
        silent: Vec::new(),
        inbox: VecDeque::new(),
        processes: Processes::default(),
        launches: BTreeMap::from([(0, Launch::default())]),
        outer_wrappers: HashMap::new(),
        launcher_pids: HashSet::new(),
        launcher_end: None,
        job_ended: None,
        held_libraries: Vec::new(),
        last_passed_on_ns: 0,
        started_ns: now_ns(),
        has_noticed_stall: false,
        has_ended_job: false,
        checkers: checkers::State::default(),
        checks: checks::State::default(),
        heap_names: Default::default(),
        fortran_spans: Default::default(),
        trend: growth::Trend::default(),
        debugger: debugger::State::default(),
        gpu: gpu::State::default(),
        sanitizer: sanitizer::State::default(),
        peers: peers::State::new(venue),
    };
    agent.run(children, watchdog)
}

impl Agent<'_> {
    fn run(mut self, mut children: File, watchdog: watchdog::Watchdog) -> io::Result<()> {
        let started = Instant::now();
        let mut events = Events::with_capacity(1024);
        let (mut next_tick, mut next_glance, mut last_busy, mut ticks) =
            (started, started + FIRST_GLANCE, started, 0);
        self.start_debugger();
        while !self.may_leave(last_busy) && !self.has_detached() {
            let alarms = self
                .launches
                .values()
                .flat_map(|launch| [launch.survey_at, launch.report_at])
                .chain([self.debugger_alarm()])
                .flatten();
            let wake = if self.inbox.is_empty() { alarms.fold(next_tick, Instant::min) } else { started };
            if self.form != Form::Inside
                && !self.has_engine()
                && !self.processes.iter().any(|(_, process)| process.is_traced)
            {
                watchdog.rest();
            }
            match self.poll.poll(&mut events, Some(wake.saturating_duration_since(Instant::now()))) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                // A prompt that the user has suspended may keep us waiting.
                _ if self.is_debugging() => watchdog.rest(),
                _ => watchdog.rewind(),
            }
            while children.read(&mut [0; 1024]).is_ok() {}
            // A process's last messages are older than its death, and the kernel lists deaths in order.
            self.read_news();
            for id in events.iter().map(|event| event.token().0) {
                let status = self.processes.get(id).and_then(processes::Process::wait_status);
                self.on_death(id, status);
            }
            while let Some((caller, message)) = self.inbox.pop_front() {
                self.on_message(caller, message);
                self.read_news();
            }
            while !self.has_engine()
                && let Some(halt) = self.tracer.next_halt()
            {
                self.on_halt(halt);
            }
            self.ring_alarms(Instant::now());
            self.hear_peers();
            self.serve_debugger();
            if self.has_ranks_alive() {
                last_busy = Instant::now();
            }
            if Instant::now() >= next_tick {
                ticks += 1;
                next_tick = Instant::now() + TICK * (1 + self.processes.iter().count() as u32 / 256);
                self.tick(ticks);
            }
            if Instant::now() >= next_glance {
                next_glance = Instant::now() + started.elapsed().min(LONGEST_BETWEEN_GLANCES);
                self.keep_report_current();
            }
        }
        self.finish();
        Ok(())
    }

    /// Takes in all messages. Those of processes that wait go to the inbox: acting on one can take
    /// long, and may itself call this.
    fn read_news(&mut self) {
        while let Some(caller) = socket::accept(&self.listener) {
            let _ = self.poll.registry().register(
                &mut SourceFd(&caller.socket.as_raw_fd()),
                NEWS,
                Interest::READABLE,
            );
            self.silent.push(caller);
        }
        for caller in std::mem::take(&mut self.silent) {
            match caller.receive() {
                Received::NotYet => self.silent.push(caller),
                Received::Nothing => {}
                Received::Message(message) => match message.topic {
                    Topic::Hello | Topic::Lifeline | Topic::Exec | Topic::ExecFailed | Topic::MpiStarted => {
                        self.on_message(caller, message)
                    }
                    _ => {
                        caller.answer(Answer::Wait);
                        self.inbox.push_back((caller, message));
                    }
                },
            }
        }
    }

    /// Without a pidfd, as before Linux 5.3, the next tick finds the death.
    fn watch_for_death(&mut self, id: Id, pidfd: Option<OwnedFd>) {
        let Some(process) = self.processes.get_mut(id).filter(|it| it.pidfd.is_none()) else { return };
        let registry = self.poll.registry();
        process.pidfd = pidfd.filter(|it| {
            registry.register(&mut SourceFd(&it.as_raw_fd()), Token(id), Interest::READABLE).is_ok()
        });
        if process.pidfd.is_none() {
            process.start_time = process.pid().stat().map(|stat| stat.start_time);
        }
    }

    fn ring_alarms(&mut self, now: Instant) {
        for index in self.launches.keys().copied().collect::<Vec<_>>() {
            // Ranks that have failed meanwhile are part of this verdict.
            if self.inbox.is_empty()
                && self.launches.get(&index).and_then(|it| it.survey_at).is_some_and(|at| at <= now)
            {
                self.conclude(index);
            }
            if self
                .launches
                .get_mut(&index)
                .is_some_and(|launch| launch.report_at.take_if(|at| *at <= now).is_some())
            {
                self.publish(Occasion::Failure);
            }
        }
    }

    fn tick(&mut self, ticks: u64) {
        if self.processes.iter().any(|(_, process)| process.pidfd.is_none()) {
            self.sweep();
        }
        let ms = self.now().0 / 1000;
        for process in self.processes.iter_mut() {
            process.memory.sample(Pid(process.pid), ms);
        }
        if ticks.is_multiple_of(TICKS_PER_LIMIT_SAMPLE) {
            self.limits.sample(self.processes.iter().map(|(_, process)| process.memory.bytes()).sum());
        }
        self.sample_heaps(ms);
        self.watch_growth(ms);
        if ticks.is_multiple_of(TICKS_PER_VIGIL) {
            self.keep_vigil();
        }
        self.tick_checks();
        self.tick_checkers();
        self.tick_gpu();
        // Programs without MPI have loaded their libraries by now. The early report replaces a stale one.
        if ticks == 3 && !self.launches.values().any(Launch::is_troubled) {
            self.hold_libraries_of_ranks();
            self.publish(Occasion::Routine);
        }
    }

    fn hold_libraries_of_ranks(&mut self) {
        let ranks =
            self.active_launches().into_iter().flat_map(|index| self.processes.ranks(index).into_values());
        let programs: HashMap<_, _> =
            ranks.filter_map(|id| self.processes.get(id)).map(|it| (it.program.clone(), it.pid())).collect();
        programs.into_values().for_each(|pid| self.hold_libraries(pid));
    }

    fn keep_report_current(&mut self) {
        if !self.is_debugging() && !self.launches.values().any(Launch::is_over) {
            self.hold_libraries_of_ranks();
            self.active_launches()
                .into_iter()
                .for_each(|index| self.frugally(index, |agent| agent.glance(index)));
            self.publish(Occasion::Routine);
        }
    }

    /// The launches with ranks that are alive. The job's own process counts only if there are none.
    fn active_launches(&self) -> Vec<usize> {
        let mut active: Vec<usize> = self
            .processes
            .iter()
            .filter(|(_, it)| it.is_top && it.launch != 0)
            .map(|(_, it)| it.launch)
            .chain(self.launches.iter().filter(|(_, it)| it.afar.has_members()).map(|(index, _)| *index))
            .collect();
        active.sort();
        active.dedup();
        if active.is_empty() { vec![0] } else { active }
    }

    fn has_ranks_alive(&self) -> bool {
        self.processes.iter().any(|(_, process)| process.is_top || process.uses_mpi)
    }

    /// A process may have called since we last looked, or before we first did.
    fn may_leave(&mut self, last_busy: Instant) -> bool {
        self.is_over(last_busy) && {
            self.read_news();
            self.is_over(last_busy)
        }
    }

    fn is_over(&self, last_busy: Instant) -> bool {
        match self.form {
            Form::Outer { waiter } => {
                let has_waiter =
                    rustix::process::getppid().is_some_and(|pid| pid.as_raw_nonzero().get() == waiter.0);
                self.job_ended.is_some() || !(has_waiter || self.has_ranks_alive())
            }
            Form::Inside => {
                let is_alive = |(pid, start): (&Pid, &u64)| {
                    pid.stat().is_some_and(|it| it.start_time == *start && !it.is_exiting)
                };
                !self.has_ranks_alive()
                    && !self.outer_wrappers.iter().any(is_alive)
                    && !self.is_needed_by_peers(last_busy.elapsed())
                    && (self.launches.values().any(Launch::is_complete) || last_busy.elapsed() > LATECOMERS)
            }
        }
    }

    fn finish(&mut self) {
        self.serve_debugger();
        self.await_members();
        let wait_status = self.job_ended.as_ref().map(|(_, status)| *status);
        let root = self.processes.iter().find(|(_, it)| it.is_top && it.launch == 0).map(|(id, _)| id);
        self.sweep();
        root.into_iter().for_each(|id| self.on_death(id, wait_status));
        self.finish_gpu();
        match self.status() {
            Some(status) if status != 0 => self.explain_status(status),
            Some(_) => {
                self.launches.values_mut().for_each(Launch::forgive);
                self.explain_swallowed_crash();
            }
            None => self.launches.values_mut().filter(|it| !it.had_casualty).for_each(Launch::forgive),
        }
        for launch in
            self.launches.values_mut().filter(|it| it.seen.known_since.is_none() || !it.is_troubled())
        {
            if launch.seen.stop.is_none() {
                (launch.seen.stacks, launch.seen.missing, launch.afar.unread) = Default::default();
            }
        }
        self.finish_sanitizer();
        self.finish_checkers();
        let has_failed = self.publish(Occasion::Finished);
        self.finish_debugger();
        self.stop_being_root();
        if let Some((waiter, _)) = self.job_ended.take() {
            waiter.answer(match (self.has_ended_job, has_failed) {
                (true, _) => Answer::Hung,
                _ if self.options.checkers.error_exitcode.is_some() && self.reporter.has_check_found() => {
                    Answer::Found
                }
                (_, true) => Answer::Die,
                _ => Answer::Resume,
            });
        }
    }

    fn status(&self) -> Option<i32> {
        let (_, status) = *self.job_ended.as_ref()?;
        Some(if libc::WIFEXITED(status) { libc::WEXITSTATUS(status) } else { 128 + libc::WTERMSIG(status) })
    }

    fn now(&self) -> Moment {
        self.moment(0)
    }

    /// A time from a record, or the present where the record has none.
    fn moment(&self, time_ns: u64) -> Moment {
        let now = now_ns();
        Moment(
            if (self.started_ns..now).contains(&time_ns) { time_ns } else { now }
                .saturating_sub(self.started_ns)
                / 1000,
        )
    }

    /// Returns whether the job has failed.
    fn write_report(&mut self, occasion: Occasion) -> bool {
        self.read_own_stacks();
        self.read_sanitizer_logs();
        self.read_checker_logs();
        if occasion != Occasion::Routine {
            self.settle_checks();
        }
        self.launches.keys().copied().collect::<Vec<_>>().into_iter().for_each(|it| self.update_profile(it));
        let latest = self.launches.keys().last().copied().unwrap_or(0);
        let told = self.launches.iter().filter(|(index, launch)| launch.has_news() || **index == latest);
        let mut told: Vec<&Launch> = told.map(|(_, launch)| launch).collect();
        told.sort_by_key(|launch| (!launch.is_troubled(), launch.troubled_since()));
        let mut launches: Vec<_> = told.iter().map(|launch| launch.observation()).collect();
        if let Some(first) = launches.first_mut().filter(|_| told[0].is_troubled()) {
            // An overwritten library breaks a program in places that have nothing to do with it.
            let context = &self.observer.context;
            let failures =
                self.held_libraries.iter().filter_map(|library| context.binaries.find(library).err());
            first.notes.extend(
                failures.filter(|it| matches!(it, Unavailable::Overwritten(_))).map(|it| it.to_string()),
            );
            first.notes.extend(context.problems());
        }
        launches.iter_mut().for_each(|it| it.compilers.extend(self.observer.context.compilers.names()));
        launches.iter_mut().take(1).for_each(|it| it.trace.merge(self.logged()));
        self.tell_verdict(occasion, &launches);
        let state = JobState {
            occasion,
            leads: self.leads(occasion, &launches),
            launches,
            memory: if occasion == Occasion::Routine {
                self.node_memory(latest, None)
            } else {
                Default::default()
            },
            elapsed_ms: self.now().0 / 1000,
            status: self.status(),
        };
        self.reporter.report(state)
    }
}
