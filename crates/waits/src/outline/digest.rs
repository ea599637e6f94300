//! What a node says of its ranks' waits when their records are too many to travel.
//!
//! Peers are given as distances, so ranks that do the same to their neighbours share one description.
//! Whatever is left out counts as unknown, and so as able to go on.

use std::collections::BTreeMap;

use rankscope_model::end::MpiPhase;
use rankscope_model::{Rank, RankSet};
use rankscope_mpi::raw::functions::{Action, Delivery, Quorum};
use rankscope_mpi::raw::{Call, Object, Tally, flag};
use rankscope_mpi::{RankRecord, function_of};
use serde::{Deserialize, Serialize};

use crate::analysis::{Analysis, InMpi, Thread};
use crate::collectives::{Terms, is_binding, terms};
use crate::graph::NEVER;
use crate::needs::Builder;
use crate::traffic::{is_receive, is_send, open_receives};
use crate::{Job, Rigour, View};

/// Of a whole job. Beyond their node's share, the ranks with the most peers go without.
const MOST_TALLIES: u64 = 32 << 20;
/// A rank that has gone on from a collective is seldom further than this, if the others have not.
const RECENT_COLLECTIVES: usize = 4;

/// A [`Tally`], without the names of its fields.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sums(u32, u32, u64);

impl Sums {
    fn of(tally: Tally) -> Self {
        Self(tally.count, tally.tags, tally.hashes)
    }

    pub fn tally(self) -> Tally {
        Tally { count: self.0, tags: self.1, hashes: self.2 }
    }
}

/// The distance to a peer, the index of a tally, and what has been sent and received.
pub type Row = (i32, u8, Sums, Sums);

/// A communicator's id, and `first` and `stride` such that `rank = first + number * stride`. Those two
/// need not be true of any other member, but mostly are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Chair(pub u64, i64, u32);

impl Chair {
    fn of(record: &RankRecord, object: &Object) -> Self {
        let member = |number| record.member(&object.members, number);
        let known = member(1).zip(member(0)).and_then(|(second, first)| second.0.checked_sub(first.0));
        let even = Some(record.size / object.members.size.max(1))
            .filter(|&it| it > 0 && record.rank.0 / it == object.rank);
        let stride = known.or(even).unwrap_or(1).clamp(1, record.size.max(1));
        Self(object.id, i64::from(record.rank.0) - i64::from(object.rank) * i64::from(stride), stride)
    }

    pub fn number(self, rank: Rank) -> Option<usize> {
        let distance = u64::try_from(i64::from(rank.0).checked_sub(self.1)?).ok()?;
        Some(if self.2 == 1 { distance } else { distance.checked_div(self.2.into())? } as usize)
    }
}

/// What a rank has done on one communicator.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Seat {
    pub chair: Chair,
    pub size: u32,
    pub collectives: u64,
    pub recent: Vec<(u64, Terms)>,
    /// Sorted. `None` where the counts cannot be trusted.
    pub rows: Option<Vec<Row>>,
    /// The open ones: the distance to their source unless that is any, and their tag.
    pub receives: Vec<(Option<i32>, i32)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    Unknown,
    Done,
    /// The distance to its source, its tag, and how many receives for the same come before it.
    Receive(Chair, Option<i32>, i32, u32),
    /// The distance to its destination, its tag, how many later sends share its tally, and whether it is synchronous.
    Send(Chair, i32, i32, u32, bool),
    /// To that distance. It needs nobody, unless the library has yet to move the data.
    BufferedSend(Chair, i32),
    /// Its number, its terms, and whether it is binding.
    Collective(Chair, u64, Terms, bool),
    Finalize,
}

/// A thread's wait in MPI.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Wait {
    pub function: u16,
    pub site: u64,
    pub is_main: bool,
    pub is_polling: bool,
    pub needs_all: bool,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Freedom {
    Free,
    /// It can make no further MPI call until one of its waits ends.
    Held,
    /// It is in `MPI_Finalize`, or past it.
    Finalizing,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stance {
    pub freedom: Freedom,
    pub is_in_library: bool,
    pub is_halted: bool,
    pub waits: Vec<Wait>,
}

/// Its size grows with the number of distinct behaviours, and with the gaps in their sets of ranks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Digest {
    pub(super) stances: BTreeMap<Stance, RankSet>,
    pub(super) seats: BTreeMap<Seat, RankSet>,
}

/// Messages and collectives between two groups, or within one rank, are not followed.
fn is_followed(record: &RankRecord, object: &Object) -> bool {
    object.remote.size == 0
        && (2..=record.size).contains(&object.members.size)
        && object.rank < object.members.size
}

fn distance(object: &Object, peer: i32) -> i32 {
    peer.wrapping_sub(object.rank as i32)
}

fn source(record: &RankRecord, object: &Object, receive: &Call) -> Option<i32> {
    (receive.peer != record.constants.any_source).then(|| distance(object, receive.peer))
}

fn seat(record: &RankRecord, object: &Object, receives: &[&Call]) -> Seat {
    let mut rows = Vec::new();
    for (&(_, peer, is_for_epochs), channel) in
        record.channels.range((object.id, 0, false)..=(object.id, i32::MAX, true))
    {
        let tallies = (0..).zip(channel.sent.into_iter().zip(channel.received));
        let used = tallies.filter(|(_, both)| !is_for_epochs && *both != Default::default());
        rows.extend(used.map(|(index, (sent, received))| {
            (distance(object, peer), index, Sums::of(sent), Sums::of(received))
        }));
    }
    let is_collective =
        |it: &&Call| it.object == object.id && matches!(function_of(it).action, Action::Collective(_));
    let mut recent: Vec<_> =
        record.calls().filter(is_collective).map(|it| (it.number, terms(record, object, it))).collect();
    let is_open = |number| record.requests.values().filter(is_collective).any(|it| it.number == number);
    recent.retain(|&(number, _)| {
        object.collectives.saturating_sub(number) < RECENT_COLLECTIVES as u64 || is_open(number)
    });
    recent.sort();
    recent.dedup();
    let own = receives.iter().filter(|it| it.object == object.id && it.peer != record.constants.proc_null);
    Seat {
        chair: Chair::of(record, object),
        size: object.members.size,
        collectives: object.collectives,
        recent,
        rows: (object.has_gaps == 0).then_some(rows),
        receives: own.map(|it| (source(record, object, it), it.tag)).collect(),
    }
}

fn operation(mpi: &InMpi, call: &Call, receives: &[&Call]) -> Option<Operation> {
    let (record, action) = (mpi.record, function_of(call).action);
    if action == Action::Finalize {
        return Some(Operation::Finalize);
    }
    let object = record.objects.get(&call.object).filter(|it| is_followed(record, it))?;
    let chair = Chair::of(record, object);
    Some(match action {
        Action::Collective(_) => Operation::Collective(
            chair,
            call.number,
            terms(record, object, call),
            is_binding(record, object, call),
        ),
        Action::Send(_) | Action::Receive | Action::SendReceive | Action::Probe => match action {
            _ if call.peer == record.constants.proc_null => Operation::Done,
            _ if call.flags & flag::CANCELLED != 0 => return None,
            Action::Send(Delivery::Buffered) => Operation::BufferedSend(chair, distance(object, call.peer)),
            _ if is_send(call) => {
                let sent =
                    record.channels.get(&(call.object, call.peer, false))?.sent[Tally::index_of(call.tag)];
                let (later, is_synchronous) = (
                    sent.count.wrapping_sub(call.number as u32),
                    action == Action::Send(Delivery::Synchronous),
                );
                Operation::Send(chair, distance(object, call.peer), call.tag, later, is_synchronous)
            }
            _ => {
                let is_open =
                    is_receive(call) && !mpi.thread.polls.iter().any(|poll| std::ptr::eq(poll, call));
                let comes_first = |it: &&&Call| {
                    (it.object, it.peer, it.tag) == (call.object, call.peer, call.tag)
                        && it.flags & flag::CANCELLED == 0
                        && (!is_open || it.number < call.number)
                };
                let earlier = receives.iter().filter(comes_first).count() as u32;
                Operation::Receive(chair, source(record, object, call), call.tag, earlier)
            }
        },
        _ => return None,
    })
}

/// A rank's threads, and whether they can do nothing without another rank.
fn abandoned<'a>(job: &'a Job, rank: Rank, view: &'a View, rigour: Rigour) -> (Vec<Thread<'a>>, bool) {
    let mut builder = Builder::abandoned(job);
    let (own, threads) = (builder.graph.all([]), builder.threads_of(rank, view, rigour));
    builder.connect(rank, own, &threads, rigour);
    (threads, builder.graph.stuck()[own])
}

/// The threads of a rank that wait in MPI, each with the bytes that the library may have to move before
/// it lets the call return of its own accord.
pub fn doubts(job: &Job, rank: Rank) -> Vec<(i32, u64)> {
    let threads =
        job.ranks.get(&rank).map(|view| abandoned(job, rank, view, Rigour::Proof).0).unwrap_or_default();
    threads.iter().filter_map(|it| Some((it.tid, Analysis::bytes_in_doubt(it.mpi.as_ref()?)))).collect()
}

fn into_sets<T: Ord>(classes: BTreeMap<T, Vec<Rank>>) -> BTreeMap<T, RankSet> {
    classes.into_iter().map(|(class, ranks)| (class, ranks.into_iter().collect())).collect()
}

impl Digest {
    /// `site` gives a number for an address in a rank's code that is the same in all ranks.
    pub fn of(job: &Job, rigour: Rigour, site: impl Fn(Rank, u64) -> u64) -> Self {
        let (mut stances, mut own_seats) = (BTreeMap::<_, Vec<Rank>>::new(), Vec::new());
        for (&rank, view) in job.ranks.range(..Rank(job.size)) {
            let (record, (threads, is_held)) = (job.record(rank), abandoned(job, rank, view, rigour));
            let receives = record.map(open_receives).unwrap_or_default();
            let wait = |thread: &Thread| {
                let mpi = thread.mpi.as_ref()?;
                let operations = mpi.operations.iter().map(|(call, need)| match call {
                    Some(call) => operation(mpi, call, &receives).unwrap_or(Operation::Unknown),
                    None if need.node == NEVER => Operation::Done,
                    None => Operation::Unknown,
                });
                Some(Wait {
                    function: mpi.call.function,
                    site: site(rank, mpi.call.site),
                    is_main: thread.is_main(),
                    is_polling: mpi.is_polling,
                    needs_all: mpi.quorum == Quorum::All,
                    operations: operations.collect(),
                })
            };
            let has_left = record.is_some_and(|it| it.phase == MpiPhase::Finalized)
                || threads.iter().any(|it| it.action() == Some(Action::Finalize));
            let stance = Stance {
                freedom: match is_held {
                    _ if has_left => Freedom::Finalizing,
                    true => Freedom::Held,
                    false => Freedom::Free,
                },
                is_in_library: threads.iter().any(Thread::is_in_library),
                is_halted: threads.iter().any(|it| it.is_halted() && it.is_main()),
                waits: threads.iter().filter_map(wait).collect(),
            };
            stances.entry(stance).or_default().push(rank);
            if let Some(record) = record.filter(|it| it.is_reliable) {
                let objects = record.objects.values().filter(|it| is_followed(record, it));
                own_seats.extend(objects.map(|object| (seat(record, object, &receives), rank)));
            }
        }
        let length = |seat: &Seat| seat.rows.as_ref().map_or(0, Vec::len) as u64;
        own_seats.sort_by_key(|(seat, _)| length(seat));
        let mut room = MOST_TALLIES * job.ranks.len() as u64 / u64::from(job.size.max(1));
        let mut seats = BTreeMap::<_, Vec<Rank>>::new();
        for (mut seat, rank) in own_seats {
            match room.checked_sub(length(&seat)) {
                Some(left) => room = left,
                None => seat.rows = None,
            }
            seats.entry(seat).or_default().push(rank);
        }
        Self { stances: into_sets(stances), seats: into_sets(seats) }
    }

    pub fn merge(&mut self, other: Self) {
        other
            .stances
            .into_iter()
            .for_each(|(class, ranks)| self.stances.entry(class).or_default().add(&ranks));
        other.seats.into_iter().for_each(|(class, ranks)| self.seats.entry(class).or_default().add(&ranks));
    }

    /// Whether no rank has a record of MPI.
    pub fn is_without_mpi(&self) -> bool {
        self.seats.is_empty()
    }
}
