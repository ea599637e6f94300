//! Keeps watch over a running launch for progress and for deadlocks. Nothing is stopped for this.

pub mod shared;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rankscope_activity::Watcher;
use rankscope_control::Pid;
use rankscope_model::Rank;
use rankscope_model::end::MpiPhase;
use rankscope_mpi::raw::Pulse;
use rankscope_mpi::{function_of, is_inside, is_unchanged, phase_of};
use rankscope_waits::{Analysis, Job, Rigour, Stuck, View};

use super::processes::{Id, Process};
use super::{Agent, Form, gpu};

const ROUNDS_PER_THREAD_LOOK: u64 = 3;
/// A longer gap between two rounds means that we were suspended, and the job with us.
const LONGEST_ROUND: Duration = Duration::from_secs(2);
/// A call that has lasted so long is worth reading the record for.
const SLOW_CALL: Duration = Duration::from_millis(500);
/// Even a proof waits this long, in which a message that the record lacks would have arrived.
const CONFIRMATION: Duration = Duration::from_secs(1);
const CONFIRMING_WORK: Duration = Duration::from_millis(20);
/// Bytes in a second, far below what any transport or file system moves.
const SLOWEST_TRANSFER: f64 = 50e6;
const SLOWEST_COPY: f64 = 200e6;
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LEAST_START_UP: Duration = Duration::from_secs(20);
const START_UP_FACTOR: u32 = 5;

/// One rank over time.
pub struct Pace {
    pub id: Id,
    pub watcher: Watcher,
    /// Of the last round but one, and of the last.
    pub earlier_pulses: Vec<Pulse>,
    pulses: Vec<Pulse>,
    phase: MpiPhase,
    unchanged_since: Instant,
    /// When its record was read, with its processor time and its bytes of I/O then.
    baseline: Option<(Instant, Duration, u64)>,
    /// Its record, while it stays in one call, and its threads if they matter.
    view: View,
    wants_threads: bool,
}

#[derive(Default)]
pub struct Vigil {
    pub paces: BTreeMap<Rank, Pace>,
    rounds: u64,
    last_round: Option<Instant>,
    /// Changes with any progress.
    odometer: u64,
    pub quiet: Duration,
    /// What `quiet` was when sockets were last asked.
    quiet_at_last_ask: Duration,
    /// Something has changed since the graph was last built, or it was about to give a proof.
    is_stale: bool,
    /// A closer look has refuted a proof: when to try again, and how long that pause is.
    retry: Option<(Instant, Duration)>,
}

fn bytes_moved(pid: Pid) -> u64 {
    pid.transfers().unwrap_or_default().all
}

fn processor_time(pid: Pid) -> Duration {
    pid.stat().map_or(Duration::ZERO, |it| it.processor_time)
}

/// Whether the thread is in one of the system calls in which libraries sleep until there is news.
fn is_idle(thread: Pid) -> bool {
    use libc::*;
    use rankscope_control::old_calls::{SYS_epoll_wait, SYS_poll, SYS_select};
    let idle = [
        SYS_poll,
        SYS_ppoll,
        SYS_select,
        SYS_pselect6,
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_futex,
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_restart_syscall,
    ];
    let is_from_process = |descriptor: u64| {
        let name = thread.descriptor(descriptor as i32).unwrap_or_default();
        ["socket:", "pipe:"].iter().any(|kind| name.starts_with(kind))
    };
    thread.current_system_call().is_some_and(|call| {
        idle.contains(&call.number)
            || ([SYS_read, SYS_recvfrom, SYS_recvmsg].contains(&call.number)
                && is_from_process(call.arguments[0]))
    })
}

impl Pace {
    fn new(id: Id) -> Self {
        let (watcher, view) = (Watcher::default(), View::default());
        let (earlier_pulses, pulses, phase, unchanged_since) =
            (Vec::new(), Vec::new(), MpiPhase::Unused, Instant::now());
        Self {
            id,
            watcher,
            earlier_pulses,
            pulses,
            phase,
            unchanged_since,
            baseline: None,
            view,
            wants_threads: false,
        }
    }

    /// Returns whether its view has changed.
    fn update(&mut self, process: &Process, now: Instant) -> bool {
        let Some(source) = process.record.as_ref().map(super::record::RecordFile::mpi) else { return false };
        let (pulses, phase) = (source.pulses(), phase_of(&source.head()));
        let has_moved = !is_unchanged(&self.pulses, &pulses) || phase != self.phase;
        (self.earlier_pulses, self.phase) = (std::mem::replace(&mut self.pulses, pulses), phase);
        if has_moved {
            (self.unchanged_since, self.baseline, self.wants_threads) = (now, None, false);
            return std::mem::take(&mut self.view).record.is_some();
        }
        let is_at_rest = phase == MpiPhase::Finalized || self.pulses.iter().any(is_inside);
        let is_new = is_at_rest && self.baseline.is_none() && now - self.unchanged_since >= SLOW_CALL;
        if is_new {
            self.view.record = source.read();
            self.baseline =
                Some((now, processor_time(process.pid()), self.bytes_moved_in_mpi(process.pid())));
        }
        is_new
    }

    /// What other threads read and write says nothing of a call, unless they are the C library's and
    /// work for it, as with a file.
    fn bytes_moved_in_mpi(&self, pid: Pid) -> u64 {
        let calls =
            self.view.record.iter().flat_map(|it| &it.threads).flat_map(|it| it.history.iter().take(2));
        if calls.map(function_of).any(|it| it.signature.has(b'f') || it.signature.has(b'F')) {
            return bytes_moved(pid);
        }
        let threads = self.pulses.iter().filter(|it| is_inside(it));
        threads.filter_map(|it| Some(Pid(it.tid).own_transfers()?.all)).fold(0, u64::wrapping_add)
    }

    /// Whether the library has had its chance to let the call return, and has only been waiting.
    fn confirms(&mut self, pid: Pid, stuck: &Stuck, now: Instant) -> bool {
        let Some((since, worked, moved)) = self.baseline else { return false };
        let thread = Pid(stuck.tid);
        let is_held_up = thread.stat().is_some_and(|it| matches!(it.state, 'D' | 'T' | 't'));
        if is_held_up || self.bytes_moved_in_mpi(pid) != moved {
            self.baseline = Some((now, processor_time(pid), self.bytes_moved_in_mpi(pid)));
            return false;
        }
        let seconds = |rate: f64| Duration::from_secs_f64((stuck.bytes_in_doubt as f64 / rate).min(1e9));
        now - since + SLOW_CALL >= CONFIRMATION + seconds(SLOWEST_TRANSFER)
            && (processor_time(pid).saturating_sub(worked) >= CONFIRMING_WORK + seconds(SLOWEST_COPY)
                || is_idle(thread))
    }
}

impl Agent<'_> {
    fn update_paces(&mut self, index: usize, vigil: &mut Vigil, now: Instant) {
        let ranks = self.processes.ranks(index);
        let before = vigil.paces.len();
        vigil.paces.retain(|rank, pace| ranks.get(rank) == Some(&pace.id));
        vigil.is_stale |= vigil.paces.len() != before;
        for (rank, id) in ranks {
            let Some(process) = self.processes.get(id) else { continue };
            let pace = vigil.paces.entry(rank).or_insert_with(|| Pace::new(id));
            vigil.is_stale |= pace.update(process, now);
            if !vigil.rounds.is_multiple_of(ROUNDS_PER_THREAD_LOOK) || process.is_launcher {
                continue;
            }
            let is_wanted =
                pace.wants_threads || pace.watcher.suspects_deadlock(&self.observer, process.pid());
            let threads =
                if is_wanted { pace.watcher.needs(&self.observer, process.pid()) } else { Vec::new() };
            let essence = |it: &rankscope_model::activity::Activity| (it.tid, it.needs.clone());
            vigil.is_stale |= !threads.iter().map(essence).eq(pace.view.threads.iter().map(essence));
            pace.view.threads = threads;
        }
    }

    /// The user or a scheduler has put the whole job aside.
    fn is_suspended(&self, vigil: &Vigil) -> bool {
        let is_stopped = |pid: Pid| pid.stat().is_some_and(|it| matches!(it.state, 'T' | 't'));
        let mut ranks = vigil.paces.values().filter_map(|pace| self.processes.get(pace.id));
        self.is_debugging()
            || matches!(self.form, Form::Outer { waiter } if is_stopped(waiter))
            || (vigil.paces.len() > 1 && ranks.all(|it| is_stopped(it.pid())))
    }

    /// The launch's processes, and those that it may have spawned through its launcher.
    fn kin_of(&self, index: usize) -> impl Iterator<Item = (Id, &Process)> {
        let launcher_of = |index| self.launches.get(&index).map(|it| it.launcher);
        self.processes
            .iter()
            .filter(move |(_, it)| it.launch == index || launcher_of(it.launch) == launcher_of(index))
    }

    fn measure_progress(&self, index: usize, vigil: &mut Vigil, now: Instant) {
        let calls = vigil
            .paces
            .values()
            .flat_map(|pace| pace.pulses.iter().map(|it| it.completed).chain([pace.phase as u64]));
        let mut odometer = calls.fold(0, u64::wrapping_add);
        let gap = vigil.last_round.replace(now).map_or(Duration::ZERO, |last| now - last);
        for (id, process) in self.kin_of(index) {
            let is_paced =
                process.launch == index && vigil.paces.get(&process.rank()).is_some_and(|it| it.id == id);
            let pulses = process
                .record
                .iter()
                .filter(|_| process.uses_mpi && !is_paced)
                .flat_map(|it| it.mpi().pulses());
            odometer = pulses.map(|it| it.completed).fold(odometer, u64::wrapping_add);
            let own = [id as u64, bytes_moved(process.pid()), gpu::progress(process)];
            odometer = own.into_iter().fold(odometer, u64::wrapping_add);
        }
        if std::mem::replace(&mut vigil.odometer, odometer) != odometer
            || (gap > Duration::ZERO && self.is_suspended(vigil))
        {
            vigil.quiet = Duration::ZERO;
        } else {
            vigil.quiet += gap.min(LONGEST_ROUND);
        }
    }

    /// Until all ranks are there and past `MPI_Init`, in which a large job may spend minutes.
    pub(super) fn is_starting(&self, index: usize, vigil: &Vigil) -> bool {
        let links_mpi = |id| self.processes.get(id).is_some_and(Process::links_mpi);
        let is_early = |pace: &Pace| {
            pace.phase == MpiPhase::Starting || (pace.phase == MpiPhase::Unused && links_mpi(pace.id))
        };
        let is_awaited =
            self.launches.get(&index).is_some_and(|it| it.seen.watched.len() < it.local_size.into());
        is_awaited || vigil.paces.values().any(is_early) || (index == 0 && self.is_launcher_starting())
    }

    fn is_launcher_starting(&self) -> bool {
        self.processes
            .iter()
            .any(|(_, process)| process.is_launcher && super::launch_line::is_launcher(&process.program))
    }

    /// The launch as the views have it, with the ranks that have finalized and gone.
    pub(super) fn job_of(&self, index: usize, mut ranks: BTreeMap<Rank, View>) -> Job {
        let launch = self.launches.get(&index);
        for (&rank, departed) in launch.into_iter().flat_map(|launch| &launch.departed) {
            ranks
                .entry(rank)
                .or_insert_with(|| View { record: departed.record.mpi().read(), threads: Vec::new() });
        }
        Job { size: launch.map_or(0, |launch| launch.seen.size).max(1), ranks }
    }

    /// The job as it was seen, if it is deadlocked for all that can be told without stopping it.
    fn find_deadlock(&self, index: usize, vigil: &mut Vigil, now: Instant) -> Option<Job> {
        if vigil.retry.is_some_and(|(at, _)| now < at) || !std::mem::take(&mut vigil.is_stale) {
            return None;
        }
        let job = self.job_of(index, vigil.views_at_rest());
        let stuck = Analysis::of(&job, Rigour::Proof).stuck();
        let mut is_confirmed = !stuck.is_empty();
        for stuck in stuck.iter().filter(|it| it.is_in_mpi) {
            let Some((pace, process)) = vigil
                .paces
                .get_mut(&stuck.rank)
                .and_then(|it| self.processes.get(it.id).map(|process| (it, process)))
            else {
                continue;
            };
            // Its other threads may yet send.
            pace.wants_threads |= pace.view.record.as_ref().is_some_and(|record| record.is_concurrent);
            is_confirmed &= pace.confirms(process.pid(), stuck, now)
                && !(pace.wants_threads && pace.view.threads.is_empty());
        }
        vigil.is_stale = !stuck.is_empty();
        is_confirmed.then_some(job)
    }

    fn keep_vigil_over(&mut self, index: usize, vigil: &mut Vigil) {
        let now = Instant::now();
        vigil.rounds += 1;
        self.frugally(index, |agent| agent.update_paces(index, vigil, now));
        if let Some(job) = self.find_deadlock(index, vigil, now)
            && !self.leaves_to_root(index, vigil, now)
        {
            if self.end_deadlock(index, vigil, job) {
                return;
            }
            let pause = vigil.retry.map_or(FIRST_RETRY, |(_, pause)| pause.saturating_mul(2));
            vigil.retry = Some((now + pause, pause));
        }
        if self.options.hang_after.is_none() && !vigil.rounds.is_multiple_of(ROUNDS_PER_THREAD_LOOK) {
            return;
        }
        self.measure_progress(index, vigil, now);
        let Some(limit) =
            self.options.hang_after.or((!self.has_noticed_stall).then_some(self.options.notice_after))
        else {
            return;
        };
        // Several times on the way to the limit, since a socket may be closed by then.
        let quarters = |quiet: Duration| (4.0 * quiet.div_duration_f64(limit)) as u64;
        if quarters(vigil.quiet) > quarters(vigil.quiet_at_last_ask) || vigil.quiet_at_last_ask > vigil.quiet
        {
            let over_tcp = rankscope_control::tcp::quiet_time(self.kin_of(index).map(|(_, it)| it.pid()));
            vigil.quiet = vigil.quiet.min(over_tcp.unwrap_or(Duration::MAX));
            vigil.quiet_at_last_ask = vigil.quiet;
        }
        if vigil.quiet < limit || self.sees_only_part(index) {
            return;
        }
        let is_starting = self.is_starting(index, vigil);
        match self.options.hang_after {
            Some(_) if is_starting && vigil.quiet < shared::start_up_limit(limit) => {}
            Some(_) => self.end_hang(index, vigil, is_starting),
            None => self.notice_stall(index, vigil, is_starting),
        }
    }

    pub(super) fn keep_vigil(&mut self) {
        self.press_terminations();
        for index in self.active_launches() {
            let Some(launch) = self.launches.get_mut(&index) else { continue };
            // Ranks that we hold, or are about to look at, stand still because of us.
            if launch.termination.is_none() && launch.holds.is_empty() && launch.survey_at.is_none() {
                let mut vigil = std::mem::take(&mut launch.vigil);
                self.keep_vigil_over(index, &mut vigil);
                self.launches.entry(index).or_default().vigil = vigil;
            }
        }
    }
}
