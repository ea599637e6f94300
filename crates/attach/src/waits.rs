//! Who waits for whom, in a job under `rankscope run`, whose ranks keep a record of their MPI calls.
//!
//! The records are read one after another. They fit together only for ranks that make no call meanwhile,
//! so the others count as unknown.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use rankscope_control::procfs::LiveMemory;
use rankscope_model::activity::{Activity, Doing, Needs};
use rankscope_model::glimpse::State;
use rankscope_model::{Finding, Location, Rank, RankSet, Report};
use rankscope_mpi::raw::Pulse;
use rankscope_mpi::{RankRecord, Source, address_in, is_unchanged, location_in};
use rankscope_waits::{Analysis, Job, Rigour, Shown, View};
use serde::{Deserialize, Serialize};

use crate::reading::{Member, Reading};
use crate::tree::readable_thread;

/// Long enough for a rank that polls to do so again.
const SHORTEST_WATCH: Duration = Duration::from_millis(100);

struct Record {
    rank: Rank,
    memory: LiveMemory,
    address: u64,
    earlier: Vec<Pulse>,
}

impl Record {
    fn source(&self) -> Source<'_> {
        Source { memory: &self.memory, address: self.address }
    }

    fn has_moved(&self) -> bool {
        !is_unchanged(&self.earlier, &self.source().pulses())
    }
}

/// The ranks' records, from before their stacks are read until after.
pub struct Records {
    all: Vec<Record>,
    since: Instant,
}

fn activities(member: &Member, is_stopped: bool) -> Vec<Activity> {
    let activity = |Reading { thread, .. }: &Reading| {
        let frames = thread.stack.frames();
        Activity {
            tid: thread.state.tid,
            is_main: thread.is_main,
            needs: if thread.is_main || thread.stack.has_user_code() { Needs::Nobody } else { Needs::Helper },
            doing: if is_stopped { Doing::Stopped { debugger: None } } else { Doing::Running },
            is_in_handler: frames.iter().skip(1).any(|frame| frame.interrupted),
            frames,
            ..Activity::default()
        }
    };
    member.readings().map(activity).collect()
}

impl Records {
    pub fn watch(members: &[Member]) -> Self {
        let record = |member: &Member| {
            let address = address_in(&member.target).filter(|_| member.is_readable)?;
            let memory = LiveMemory(readable_thread(member.pid)?);
            let earlier = Source { memory: &memory, address }.pulses();
            (!earlier.is_empty()).then_some(Record { rank: member.rank, memory, address, earlier })
        };
        Self { all: members.iter().filter_map(record).collect(), since: Instant::now() }
    }

    /// `None` for a job without records.
    pub fn read(self, report: &Report, members: &[Member]) -> Option<Calls> {
        let glimpse = report.glimpse.as_ref().filter(|_| !self.all.is_empty())?;
        std::thread::sleep(SHORTEST_WATCH.saturating_sub(self.since.elapsed()));
        let member = |rank: Rank| members.iter().find(|member| member.rank == rank);
        let show = |it: &Record| {
            let mut record = it.source().read();
            record.iter_mut().for_each(|record| record.note_polling(&it.earlier));
            let state = glimpse.processes.iter().find(|process| process.rank == it.rank.0)?.state;
            let threads = activities(member(it.rank)?, matches!(state, State::Stopped | State::Traced));
            Some(Shown::new(it.rank, View { record, threads }, Some(it.source())))
        };
        let mut views: Vec<Shown> = self.all.iter().filter_map(show).collect();
        let moving: RankSet = self.all.iter().filter(|it| it.has_moved()).map(|it| it.rank).collect();
        views.retain(|it| !moving.contains(it.rank));
        let mut places = Vec::new();
        for (record, member) in views.iter().filter_map(|it| it.view().record.zip(member(it.rank))) {
            let place = |trace: Vec<u64>| Some((location_in(&member.target, &trace)?, member.rank, trace));
            places.extend(traces(&record).into_iter().filter_map(place));
        }
        Some(Calls { views, moving, places })
    }
}

/// All that a description of the record may ask the place of.
fn traces(record: &RankRecord) -> BTreeSet<Vec<u64>> {
    let calls = || record.calls().chain(record.threads.iter().flat_map(|it| &it.polls));
    let objects = calls().filter_map(|call| record.objects.get(&call.object));
    let origins = objects.map(|it| it.origin.into_iter().take_while(|&address| address != 0).collect());
    calls().map(|call| vec![call.site]).chain(origins).collect()
}

/// What the records of some ranks say, in a form that can leave their node.
#[derive(Default, Serialize, Deserialize)]
pub struct Calls {
    views: Vec<Shown>,
    moving: RankSet,
    places: Vec<(Location, Rank, Vec<u64>)>,
}

impl Calls {
    pub fn merge(mut self, other: Self) -> Self {
        self.views.extend(other.views);
        self.moving.add(&other.moving);
        self.places.extend(other.places);
        self
    }

    pub fn add_to(self, report: &mut Report) {
        let Self { views, moving, places } = self;
        let job = Job { size: report.job.size, ranks: views.iter().map(|it| (it.rank, it.view())).collect() };
        let places: HashMap<_, _> =
            places.into_iter().map(|(place, rank, trace)| ((rank, trace), place)).collect();
        let locate = |rank, addresses: &[u64]| places.get(&(rank, addresses.to_vec())).cloned();
        let analysis = Analysis::of(&job, Rigour::Suspicion);
        report.mpi = analysis.waits(&locate);
        // A rank that we have not read may itself be waiting.
        let unread = RankSet::below(job.size).without(&job.ranks.keys().copied().collect());
        report.mpi.awaited = report.mpi.awaited.without(&unread);
        if moving.is_empty() {
            let mut told = Finding::default();
            report.mpi.clues = analysis.blame(&locate).clues;
            rankscope_diagnose::add_clues(&mut told, &report.mpi);
            report.glimpse.get_or_insert_default().clues = told.evidence;
        } else {
            let (who, its) = (moving.phrase(), moving.agree("its", "their"));
            report
                .notes
                .push(format!("{who} went on making MPI calls, so {its} waits and queues are left out"));
        }
    }
}
