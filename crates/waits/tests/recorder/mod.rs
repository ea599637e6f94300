//! Writes the record of a simulated rank as the probe would.

use bytemuck::Zeroable;
use rankscope_model::Rank;
use rankscope_mpi::raw::functions::Id;
use rankscope_mpi::raw::{ABSENT, Call, Channel, Pulse, Tally, WORLD};
use rankscope_mpi::{Awaited, RankRecord, ThreadRecord};
use rankscope_waits::View;

pub struct Recorder {
    record: RankRecord,
    history: Vec<Call>,
    posted: u64,
}

/// Each function is called from one site.
pub fn call(function: Id, peer: i32, tag: i32) -> Call {
    Call { function: function as u16, object: WORLD, site: 1 + function as u64, peer, tag, ..Call::zeroed() }
}

impl Recorder {
    pub fn new(rank: u32, size: u32) -> Self {
        Self { record: RankRecord::initial(Rank(rank), size), history: Vec::new(), posted: 0 }
    }

    fn channel(&mut self, peer: i32) -> &mut Channel {
        self.record.channels.entry((WORLD, peer, false)).or_insert(Channel::zeroed())
    }

    fn note(&mut self, call: Call) -> Call {
        self.history.insert(0, call);
        call
    }

    /// The last of `count` sends.
    pub fn send(&mut self, function: Id, to: i32, tag: i32, count: i32) -> Call {
        let tally = &mut self.channel(to).sent[Tally::index_of(tag)];
        tally.add(tag, count);
        let number = tally.count.into();
        self.note(Call { number, ..call(function, to, tag) })
    }

    pub fn post(&mut self, function: Id, from: i32, tag: i32) -> Call {
        self.posted += 1;
        self.note(Call { number: self.posted, ..call(function, from, tag) })
    }

    pub fn received(&mut self, from: i32, tag: i32, count: i32) {
        self.channel(from).received[Tally::index_of(tag)].add(tag, count);
    }

    pub fn collective(&mut self, function: Id) -> Call {
        let world = self.record.objects.get_mut(&WORLD).unwrap();
        world.collectives += 1;
        let number = world.collectives;
        self.note(Call { number, ..call(function, ABSENT, ABSENT) })
    }

    /// With its one thread in `current`, which waits for `requests`.
    pub fn finish(mut self, current: Option<Call>, requests: &[Call]) -> View {
        self.record.requests = (1..).zip(requests.iter().copied()).collect();
        self.record.threads.push(ThreadRecord {
            pulse: Pulse { tid: 1, current: current.is_some().into(), ..Pulse::default() },
            current: current.into_iter().collect(),
            history: self.history,
            polls: Vec::new(),
            is_polling: false,
            last_error: None,
            awaited: requests.iter().copied().map(Awaited::Known).collect(),
        });
        View { record: Some(self.record), threads: Vec::new() }
    }
}
