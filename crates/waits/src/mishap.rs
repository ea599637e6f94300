//! What the record says of a call in which a rank has failed.

use std::collections::HashMap;

use rankscope_model::Rank;
use rankscope_model::waits::{Mishap, Overflow};
use rankscope_mpi::raw::{Call, Object, Tally, flag};
use rankscope_mpi::{Awaited, Locate, RankRecord, function_of};

use crate::analysis::Analysis;
use crate::traffic::{is_receive, sends_in};

/// Programs that free their communicators hold far fewer, and no library allows fewer than 2048 in all.
const HOARD: u64 = 500;

/// The place that has made the most of the objects that a rank still holds.
fn hoard(record: &RankRecord, locate: Locate) -> Option<(u64, u64, rankscope_model::waits::Call)> {
    let mut by_origin: HashMap<&[u64], (u64, &Object)> = HashMap::new();
    let mut listed = 0;
    for object in record.objects.values().filter(|it| it.is_freed == 0) {
        by_origin.entry(&object.origin).or_insert((0, object)).0 += 1;
        listed += 1;
    }
    let (count, object) = by_origin.into_values().max_by_key(|(count, object)| (*count, object.origin))?;
    // Of those that did not fit into the record, we do not know where they were made.
    (listed >= HOARD).then(|| (record.live_objects, count, record.origin(object, locate)))
}

impl Analysis<'_> {
    /// The oldest unmatched message that fits the receive and is too long for it.
    fn overflow(&self, record: &RankRecord, receive: &Call, locate: Locate) -> Option<Overflow> {
        let (room, number) = (record.bytes(receive)?, record.objects.get(&receive.object)?.rank as i32);
        let classes = self.builder.traffic.classes(record.rank, receive.object).iter();
        classes.filter(|class| class.fits(record, receive)).find_map(|class| {
            let (sender, tag) = (self.builder.job.record(class.sender)?, class.tag.ok()?);
            let sends = sends_in(sender, receive.object, number, Tally::index_of(tag)).into_iter();
            let unmatched = sends.filter(|it| it.tag == tag).take(class.count as usize);
            let send = unmatched.filter(|it| sender.bytes(it).is_some_and(|bytes| bytes > room)).last()?;
            Some(Overflow {
                receive: record.describe(receive, locate),
                sender: sender.rank,
                send: sender.describe(send, locate),
            })
        })
    }

    /// The message too long for a collective is that of a rank which gave a larger count.
    fn collective_overflow(&self, record: &RankRecord, call: &Call, locate: Locate) -> Option<Overflow> {
        let room = record.bytes(call)?;
        let sides = self.builder.meetings.get(&(call.object, call.number))?.sides.values();
        let mut larger = sides.map(|it| it.first).filter(|(record, theirs)| {
            theirs.function == call.function && record.bytes(theirs).is_some_and(|bytes| bytes > room)
        });
        let (sender, theirs) = larger.next().filter(|_| !function_of(call).signature.has(b'f'))?;
        let (receive, send) = (record.describe(call, locate), sender.describe(theirs, locate));
        Some(Overflow { receive, sender: sender.rank, send })
    }

    /// `tid` is the thread that has failed, where that is known.
    pub fn mishap(&self, rank: Rank, tid: Option<i32>, locate: Locate) -> Option<Mishap> {
        let record = self.builder.job.record(rank)?;
        let is_its = |thread: &&rankscope_mpi::ThreadRecord| tid.is_none_or(|tid| thread.pulse.tid == tid);
        let thread = record.threads.iter().filter(is_its).max_by_key(|it| it.pulse.current != 0)?;
        // A poll that fails is not in the history yet.
        let call = thread.current.last().or(thread.polls.first().filter(|_| thread.pulse.current != 0));
        let awaited = thread
            .awaited
            .iter()
            .filter_map(|it| if let Awaited::Known(call) = it { Some(call) } else { None });
        let operations = thread.current.iter().chain(awaited);
        let overflow = |it: &Call| match is_receive(it) {
            true => self.overflow(record, it, locate),
            false => self.collective_overflow(record, it, locate),
        };
        // Of a send-and-receive, the half with the impossible count.
        let shown = thread.current.iter().find(|it| it.count < 0).or(call);
        Some(Mishap {
            call: shown.map(|it| record.describe(it, locate)),
            overflows: operations.filter_map(overflow).take(3).collect(),
            negative_entry: call.filter(|it| it.flags & flag::NEGATIVE_ENTRY != 0).map(|it| it.count),
            hoard: hoard(record, locate)
                .filter(|_| call.is_some_and(|it| function_of(it).signature.has(b'o'))),
            earlier_error: thread
                .last_error
                .filter(|_| thread.history.iter().any(|it| it.error != 0))
                .map(|it| record.describe(&it, locate)),
            library: record.library,
        })
    }
}
