//! Looks at one job, once or again and again, with the same debug info.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use rankscope_control::Pid;
use rankscope_model::frame::{self, Site};
use rankscope_model::report::Job;
use rankscope_model::{Rank, Report};
use rankscope_observe::Observer;

use crate::Error;
use crate::launch::{self, Launch};
use crate::reading::{self, Member};
use crate::summary::{self, Status};
use crate::tree::{Tree, own_user, readable_thread, user_of};
use crate::waits::{Calls, Records};

/// A process, told apart from a later one with its pid.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    pid: Pid,
    start_time: u64,
}

impl Identity {
    fn of(pid: Pid) -> Option<Self> {
        let stat = pid.stat().filter(|stat| !stat.is_exiting || readable_thread(pid).is_some())?;
        Some(Self { pid, start_time: stat.start_time })
    }

    fn is_alive(&self) -> bool {
        Self::of(self.pid) == Some(*self)
    }
}

/// How long ago a process started. `/proc` counts in hundredths of a second.
fn age(start_time: u64) -> Option<Duration> {
    let uptime: f64 = std::fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Duration::try_from_secs_f64(uptime - start_time as f64 / 100.0).ok()
}

fn job(observer: &mut Observer, host: &str, tree: &Tree, launch: &Launch) -> Job {
    const CLOCK_ERROR: Duration = Duration::from_millis(50);
    let first = launch.ranks.values().filter_map(|&pid| Some((tree.stat(pid)?.start_time, pid))).min();
    let elapsed = first.and_then(|(start_time, _)| age(start_time)).unwrap_or_default();
    let started = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(elapsed);
    let latest = started + CLOCK_ERROR;
    observer.job_started = Some((latest.as_secs() as i64, latest.subsec_nanos().into()));
    let line = launch.launcher.or(first.map(|(_, pid)| pid)).and_then(|pid| pid.read("cmdline"));
    Job {
        command: line.unwrap_or_default().split_terminator('\0').map(str::to_owned).collect(),
        host: host.to_owned(),
        size: launch.size.max(launch.ranks.keys().last().map_or(0, |rank| rank.0.saturating_add(1))),
        started: started.as_secs(),
        elapsed_ms: elapsed.as_millis() as u64,
        ..rankscope_model::surroundings::job(|name| crate::tree::variable(first?.1, name))
    }
}

/// The process that calls this must have no other thread.
pub(crate) fn look_at(
    observer: &mut Observer,
    host: &str,
    tree: &Tree,
    launch: &Launch,
) -> (Report, Option<Calls>) {
    let job = job(observer, host, tree, launch);
    let observer = &*observer;
    let read = || {
        let statuses: Vec<_> = launch.ranks.iter().map(|(&rank, &pid)| Status::read(rank, pid)).collect();
        let member = |(&rank, &pid)| Member::new(observer, rank, pid);
        let mut members: Vec<Member> = launch.ranks.iter().filter_map(member).collect();
        let records = Records::watch(&members);
        reading::read(observer, &mut members);
        (statuses, members, records)
    };
    let is_current = |(_, members, _): &(_, Vec<Member>, _)| !members.iter().any(Member::is_outdated);
    let (statuses, members, records) =
        std::iter::repeat_with(read).take(2).find(is_current).unwrap_or_else(read);
    let mut report = summary::report(observer, launch, &members, statuses, job);
    let calls = records.read(&report, &members);
    report.heap = crate::heap::profile(&members);
    (report, calls)
}

/// A launch that has ranks on this node.
pub struct LocalJob {
    /// What to give to `Session::open`.
    pub pid: i32,
    pub program: String,
    pub ranks_here: usize,
    pub age: Duration,
}

/// The user's own, the oldest first.
pub fn local_jobs() -> Vec<LocalJob> {
    let tree = Tree::read();
    let own = own_user();
    let job = |launch: Launch| {
        let first = *launch.ranks.values().next()?;
        Some(LocalJob {
            pid: first.0,
            program: tree.name(first).to_owned(),
            ranks_here: launch.ranks.len(),
            age: age(tree.stat(first)?.start_time).unwrap_or_default(),
        })
    };
    launch::all(&tree, |top| user_of(top).as_ref() == Some(&own)).into_iter().filter_map(job).collect()
}

pub struct Session {
    observer: Observer,
    host: String,
    root: Identity,
    /// Those of the last look. They stand in for a root that ends before they do.
    ranks: Vec<Identity>,
    /// Where each process was, and since when.
    places: HashMap<Pid, (Vec<Site>, Instant)>,
}

impl Session {
    /// `pid` may also be that of a thread.
    pub fn open(pid: i32, observer: Observer, host: String) -> Result<Self, Error> {
        let process = launch::process_of(pid)?;
        let root = Identity::of(process).ok_or_else(|| Error::unreadable(process))?;
        Ok(Self { observer, host, root, ranks: Vec::new(), places: HashMap::new() })
    }

    fn anchor(&self) -> Option<Pid> {
        std::iter::once(&self.root).chain(&self.ranks).find(|it| it.is_alive()).map(|it| it.pid)
    }

    pub fn has_ended(&self) -> bool {
        self.anchor().is_none()
    }

    fn note_places(&mut self, report: &mut Report, before: &HashMap<Pid, (Vec<Site>, Instant)>) {
        let now = Instant::now();
        for process in report.glimpse.iter_mut().flat_map(|glimpse| &mut glimpse.processes) {
            let is_own = |stack: &&rankscope_model::stacks::Stack| {
                !stack.worker && stack.ranks.contains(Rank(process.rank))
            };
            let Some(sites) = report.stacks.iter().find(is_own).map(|stack| frame::sites(&stack.frames))
            else {
                continue;
            };
            let since = before.get(&Pid(process.pid)).filter(|(old, _)| *old == sites).map_or(now, |it| it.1);
            process.unmoved_ms = (now - since).as_millis() as u64;
            self.places.insert(Pid(process.pid), (sites, since));
        }
    }

    /// Finds the ranks anew. The report is about the oldest launch, and has the others inside it.
    /// The process that calls this must have no other thread.
    pub fn look(&mut self) -> Result<Report, Error> {
        let anchor = self.anchor().ok_or(Error::Gone(self.root.pid.0))?;
        let tree = Tree::read();
        let launches = launch::find(&tree, anchor)?;
        let identity = |&pid| Some(Identity { pid, start_time: tree.stat(pid)?.start_time });
        self.ranks = launches.iter().flat_map(|launch| launch.ranks.values()).filter_map(identity).collect();
        let look = |launch| {
            let (mut report, calls) = look_at(&mut self.observer, &self.host, &tree, launch);
            calls.into_iter().for_each(|calls| calls.add_to(&mut report));
            report
        };
        let mut reports: Vec<Report> = launches.iter().map(look).collect();
        let before = std::mem::take(&mut self.places);
        reports.iter_mut().for_each(|report| self.note_places(report, &before));
        let mut reports = reports.into_iter();
        let mut first = reports.next().ok_or(Error::Gone(anchor.0))?;
        first.glimpse.get_or_insert_default().further = reports.collect();
        Ok(first)
    }
}
