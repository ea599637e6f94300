//! Who waits for whom, in a job under `rankscope run`, whose ranks keep a record of their MPI calls.
//!
//! The records are read one after another. They fit together only for ranks that make no call meanwhile,
//! so the others count as unknown.

use std::time::{Duration, Instant};

use rankscope_control::procfs::LiveMemory;
use rankscope_model::activity::{Activity, Doing, Needs};
use rankscope_model::glimpse::State;
use rankscope_model::{Finding, Rank, RankSet, Report};
use rankscope_mpi::raw::Pulse;
use rankscope_mpi::{Source, address_in, is_unchanged, location_in};
use rankscope_waits::{Analysis, Job, Rigour, View};

use crate::reading::{Member, Reading};
use crate::tree::living_thread;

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
            let memory = LiveMemory(living_thread(member.pid)?);
            let earlier = Source { memory: &memory, address }.pulses();
            (!earlier.is_empty()).then_some(Record { rank: member.rank, memory, address, earlier })
        };
        Self { all: members.iter().filter_map(record).collect(), since: Instant::now() }
    }

    pub fn add_to(self, report: &mut Report, members: &[Member]) {
        let Some(glimpse) = report.glimpse.as_mut().filter(|_| !self.all.is_empty()) else { return };
        std::thread::sleep(SHORTEST_WATCH.saturating_sub(self.since.elapsed()));
        let member = |rank: Rank| members.iter().find(|member| member.rank == rank);
        let view = |it: &Record| {
            let mut record = it.source().read();
            record.iter_mut().for_each(|record| record.note_polling(&it.earlier));
            let state = glimpse.processes.iter().find(|process| process.rank == it.rank.0)?.state;
            let threads = activities(member(it.rank)?, matches!(state, State::Stopped | State::Traced));
            Some((it.rank, View { record, threads }))
        };
        let mut job = Job { size: report.job.size, ranks: self.all.iter().filter_map(view).collect() };
        let moving: RankSet = self.all.iter().filter(|it| it.has_moved()).map(|it| it.rank).collect();
        job.ranks.retain(|&rank, _| !moving.contains(rank));
        let analysis = Analysis::of(&job, Rigour::Suspicion);
        let locate = |rank, addresses: &[u64]| location_in(&member(rank)?.target, addresses);
        report.mpi = analysis.waits(&locate);
        // A rank that we have not read may itself be waiting.
        let unread = RankSet::below(job.size).without(&job.ranks.keys().copied().collect());
        report.mpi.awaited = report.mpi.awaited.without(&unread);
        if moving.is_empty() {
            let mut told = Finding::default();
            report.mpi.clues = analysis.blame(&locate).clues;
            rankscope_diagnose::add_clues(&mut told, &report.mpi);
            glimpse.clues = told.evidence;
        } else {
            let (who, its) = (moving.phrase(), moving.agree("its", "their"));
            report
                .notes
                .push(format!("{who} went on making MPI calls, so {its} waits and queues are left out"));
        }
    }
}
