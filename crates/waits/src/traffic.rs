//! Sets the messages that have been sent and not received against the receives that are open.
//!
//! Where wildcards leave it open which took which, every receive that might have a message has one.

use std::collections::{BTreeMap, HashMap, HashSet};

use rankscope_model::Rank;
use rankscope_mpi::raw::functions::Action;
use rankscope_mpi::raw::predefined::ANY_TAG;
use rankscope_mpi::raw::{Call, TALLIES, Tally, flag};
use rankscope_mpi::{RankRecord, function_of, peers_of};

use crate::members::Directory;
use crate::{Job, unmatched};

/// Messages from one sender with one tag, which the receiver has not counted.
pub struct Class {
    pub sender: Rank,
    /// The sender's number in the communicator.
    source: i32,
    /// Where it cannot be told, the index of its tally.
    pub tag: Result<i32, usize>,
    pub count: u32,
    /// At most so many are left for later receives.
    pub left: u32,
    /// So many open receives may have taken one.
    takers: u32,
}

#[derive(Default)]
pub struct Inbox {
    pub classes: Vec<Class>,
    /// The numbers of the open receives for which no message can be left.
    starved: HashSet<u64>,
}

/// By receiver and communicator.
pub struct Traffic(pub BTreeMap<(Rank, u64), Inbox>);

pub fn is_send(call: &Call) -> bool {
    let action = function_of(call).action;
    matches!(action, Action::Send(_)) || (action == Action::SendReceive && call.flags & flag::RECEIVING == 0)
}

/// Whether it takes a message, which a mere probe does not.
pub fn is_receive(call: &Call) -> bool {
    let function = function_of(call);
    function.action == Action::Receive
        || call.flags & flag::RECEIVING != 0
        || (function.action == Action::Probe && function.signature.has(b'm'))
}

/// In the order in which they were posted.
pub fn open_receives(record: &RankRecord) -> Vec<&Call> {
    let current = record.threads.iter().filter(|it| it.is_blocked()).flat_map(|it| &it.current);
    let mut receives: Vec<&Call> =
        record.requests.values().chain(current).filter(|it| is_receive(it)).collect();
    receives.sort_by_key(|call| call.number);
    receives
}

/// The recent and open sends that went into one tally, the latest first.
pub fn sends_in(record: &RankRecord, object: u64, peer: i32, tally: usize) -> Vec<&Call> {
    let is_in = |it: &&Call| it.object == object && it.peer == peer && it.number != 0 && it.error == 0;
    let mut sends: Vec<&Call> =
        record.calls().filter(is_in).filter(|it| is_send(it) && Tally::index_of(it.tag) == tally).collect();
    sends.sort_by_key(|call| std::cmp::Reverse(call.number));
    sends.dedup_by_key(|call| call.number);
    sends
}

impl Class {
    pub fn fits(&self, record: &RankRecord, receive: &Call) -> bool {
        (receive.peer == self.source || receive.peer == record.constants.any_source)
            && self.may_have(receive.tag)
    }

    fn may_have(&self, tag: i32) -> bool {
        tag == ANY_TAG || self.tag == Ok(tag) || self.tag == Err(Tally::index_of(tag))
    }
}

impl Inbox {
    fn offer(&mut self, record: &RankRecord, receives: &[&Call]) {
        let mut by_source: HashMap<i32, Vec<usize>> = HashMap::new();
        for (index, class) in self.classes.iter().enumerate() {
            by_source.entry(class.source).or_default().push(index);
            by_source.entry(record.constants.any_source).or_default().push(index);
        }
        // For each pattern, at most so many of the messages that fit it are left.
        let mut bounds: HashMap<(i32, i32), u64> = HashMap::new();
        for receive in receives {
            let from_there = by_source.get(&receive.peer).into_iter().flatten().copied();
            let fitting: Vec<usize> = from_there
                .filter(|&it| self.classes[it].left > 0 && self.classes[it].may_have(receive.tag))
                .collect();
            let bound = bounds.entry((receive.peer, receive.tag)).or_insert(u64::MAX);
            *bound = (*bound).min(fitting.iter().map(|&it| u64::from(self.classes[it].left)).sum());
            if *bound == 0 {
                self.starved.insert(receive.number);
                continue;
            }
            fitting.iter().for_each(|&it| self.classes[it].takers += 1);
            // A receive that may have been cancelled may also have left the message.
            if receive.flags & flag::CANCELLED != 0 || fitting.iter().any(|&it| self.classes[it].tag.is_err())
            {
                continue;
            }
            *bound -= 1;
            match fitting[..] {
                _ if *bound == 0 => fitting.iter().for_each(|&it| self.classes[it].left = 0),
                [only] => self.classes[only].left -= 1,
                _ => {}
            }
        }
    }
}

impl Traffic {
    pub fn of(job: &Job, directory: &Directory) -> Self {
        let mut inboxes: BTreeMap<(Rank, u64), Inbox> = BTreeMap::new();
        for sender in job.records() {
            for (&(id, peer, _), channel) in
                sender.channels.iter().filter(|((.., is_for_epochs), _)| !is_for_epochs)
            {
                let Some(object) = sender.objects.get(&id) else { continue };
                let receiver =
                    directory.member(sender, object, peers_of(object), peer).and_then(|it| job.record(it));
                let Some(receiver) = receiver else { continue };
                let (source, counted) =
                    (object.rank as i32, receiver.channels.get(&(id, object.rank as i32, false)));
                for index in 0..TALLIES {
                    let difference =
                        channel.sent[index].less(counted.map(|it| it.received[index]).unwrap_or_default());
                    let recent = || sends_in(sender, id, peer, index).iter().map(|it| it.tag).collect();
                    let classes = match unmatched::tags(difference, recent) {
                        Some(tags) => tags.into_iter().map(|(tag, count)| (Ok(tag), count)).collect(),
                        None => vec![(Err(index), (difference.count as i32).max(1) as u32)],
                    };
                    for (tag, count) in classes {
                        let class = Class { sender: sender.rank, source, tag, count, left: count, takers: 0 };
                        inboxes.entry((receiver.rank, id)).or_default().classes.push(class);
                    }
                }
            }
        }
        for receiver in job.records() {
            let mut by_object: BTreeMap<u64, Vec<&Call>> = BTreeMap::new();
            open_receives(receiver)
                .into_iter()
                .for_each(|call| by_object.entry(call.object).or_default().push(call));
            for (id, receives) in by_object {
                inboxes.entry((receiver.rank, id)).or_default().offer(receiver, &receives);
            }
        }
        Self(inboxes)
    }

    pub fn classes(&self, receiver: Rank, object: u64) -> &[Class] {
        self.0.get(&(receiver, object)).map_or(&[], |inbox| &inbox.classes)
    }

    /// Whether no message that has been sent so far can satisfy this receive or probe.
    pub fn is_starved(&self, record: &RankRecord, call: &Call, is_open: bool) -> bool {
        match self.0.get(&(record.rank, call.object)) {
            Some(inbox) if is_open && is_receive(call) => inbox.starved.contains(&call.number),
            _ => {
                !self.classes(record.rank, call.object).iter().any(|it| it.left > 0 && it.fits(record, call))
            }
        }
    }

    /// Whether no receive that has been posted so far can have taken this send's message.
    pub fn is_unwanted(&self, sender: &RankRecord, receiver: Rank, send: &Call) -> bool {
        let index = Tally::index_of(send.tag);
        let Some(channel) = sender.channels.get(&(send.object, send.peer, false)) else { return false };
        let is_its = |it: &&Class| it.sender == sender.rank && it.may_have(send.tag);
        let Some(class) = self.classes(receiver, send.object).iter().find(is_its) else { return false };
        if class.tag.is_err() {
            // With none received at all, this one has not been either.
            return class.takers == 0 && class.count == channel.sent[index].count;
        }
        // Messages with one tag are taken in their order, so its place among the unmatched ones decides.
        let is_later_other = |it: &&Call| it.number > send.number && it.tag != send.tag;
        let others =
            sends_in(sender, send.object, send.peer, index).into_iter().filter(is_later_other).count();
        let later = channel.sent[index].count.wrapping_sub(send.number as u32).saturating_sub(others as u32);
        class.count.saturating_sub(later) > class.takers
    }
}
