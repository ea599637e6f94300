//! Pairs each receive with its send, as the library did.
//!
//! Messages with one source and tag do not overtake each other, so the Nth such send belongs to the
//! Nth receive that took such a message, in the order in which the receives were posted. A receive
//! with a wildcard holds up the later ones that it covers, until its status says what it took.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::Rc;

use rankscope_model::Rank;
use rankscope_model::misuse::Flaw;
use rankscope_record::check::{ANY, Data, Done, Transfer, UNKNOWN, outcome};

use crate::Shared;
use crate::communicator::Communicator;
use crate::found::{Found, Origin};
use crate::replay::Envelope;
use crate::signature::{Match, Signatures};

/// Of sends and receives that wait for their other side.
const MOST_PENDING: usize = 1 << 18;

#[derive(Clone, Copy)]
struct End {
    origin: Origin,
    operation: u64,
    thread: u64,
    data: Data,
    /// Of a receive: it can no longer be cancelled.
    is_done: bool,
}

/// A source and a tag.
type Label = (Rank, i32);

#[derive(Default)]
struct Channel {
    sends: VecDeque<End>,
    receives: BTreeMap<u64, End>,
    /// Two threads have used one of its ends at once, so the order is unknown.
    is_contested: bool,
}

/// All that is addressed to one rank on one communicator.
struct Inbox {
    communicator: Rc<Communicator>,
    channels: HashMap<Label, Channel>,
    wildcards: BTreeMap<u64, (Option<Rank>, i32, End)>,
    /// The channels that a wildcard holds up.
    stalled: BTreeSet<Label>,
    pending: usize,
}

#[derive(Default)]
pub struct Messages {
    inboxes: HashMap<(u64, Rank), Inbox>,
    /// By rank and operation: the communicator, and the label unless it has a wildcard.
    open_receives: HashMap<(Rank, u64), (u64, Option<Label>)>,
    pending: usize,
}

fn covers(source: Option<Rank>, tag: i32, label: Label) -> bool {
    source.is_none_or(|it| it == label.0) && (tag == ANY || tag == label.1)
}

fn judge(signatures: &Signatures, on: &Communicator, tag: i32, send: &End, receive: &End, found: &mut Found) {
    let (sent, room) = (send.data.bytes, receive.data.bytes);
    let flaw = match signatures.compare(&receive.data, &send.data) {
        Match::Different { element, types: (own, other) } => {
            Flaw::Types { element, own: own.name(), other: other.name(), is_collective: false }
        }
        _ if sent > room && sent != UNKNOWN => Flaw::Truncated { sent, room },
        Match::Tolerable(a, b) => {
            return found.tolerate((a.name(), b.name()), (receive.origin.site, send.origin.site));
        }
        Match::Same => return,
    };
    let (to, [ours, theirs]) =
        (receive.origin.rank(), [receive, send].map(|it| signatures.describe(&it.data)));
    let calls = vec![
        receive.origin.call("received", format!("expects {ours}")),
        send.origin.call("sent", format!("sends {theirs} to rank {to}, with tag {tag} on {}", on.name())),
    ];
    found.add(flaw, to.into(), calls);
}

impl Inbox {
    fn add_receive(&mut self, label: Label, end: End) {
        let channel = self.channels.entry(label).or_default();
        channel.is_contested |= channel.receives.values().next().is_some_and(|it| it.thread != end.thread);
        channel.receives.insert(end.operation, end);
    }

    /// Returns how many sends and receives no longer wait.
    fn pair(&mut self, shared: &mut Shared, label: Label) -> usize {
        let (Some(channel), mut count) = (self.channels.get_mut(&label), 0) else { return 0 };
        while let Some((send, first)) = channel.sends.front().zip(channel.receives.first_entry())
            && first.get().is_done
        {
            let covering = || self.wildcards.values().filter(|it| covers(it.0, it.1, label)).map(|it| &it.2);
            if covering().next().is_some_and(|it| it.operation < *first.key()) {
                self.stalled.insert(label);
                break;
            }
            let receive = first.remove();
            channel.is_contested |= shared.replay.is_exempt(receive.origin.rank())
                && covering().any(|it| it.thread != receive.thread);
            if !channel.is_contested {
                judge(&shared.signatures, &self.communicator, label.1, send, &receive, &mut shared.found);
            }
            shared.replay.pair((label.0, send.operation), (receive.origin.rank(), receive.operation));
            channel.sends.pop_front();
            count += 2;
        }
        if channel.sends.is_empty() && channel.receives.is_empty() {
            self.channels.remove(&label);
        }
        count
    }
}

impl Messages {
    fn settle(&mut self, key: (u64, Rank), count: usize) {
        let Some(inbox) = self.inboxes.get_mut(&key) else { return };
        (inbox.pending, self.pending) =
            (inbox.pending.saturating_sub(count), self.pending.saturating_sub(count));
        // The world's is kept, to save making it again for each message.
        if inbox.pending == 0 && key.0 != rankscope_record::mpi::WORLD {
            self.inboxes.remove(&key);
        }
    }

    pub fn post(
        &mut self,
        shared: &mut Shared,
        origin: Origin,
        communicator: Option<Rc<Communicator>>,
        transfer: &Transfer,
        is_receive: bool,
    ) {
        let (rank, &Transfer { operation, object, tag, thread, data, .. }) = (origin.rank(), transfer);
        let peer = communicator.as_ref().and_then(|it| it.peer_of(rank, transfer.peer));
        let is_followed =
            peer.map_or(is_receive && transfer.peer == ANY, |peer| shared.watched.contains(peer));
        let Some(communicator) = communicator.filter(|it| is_followed && it.checks_messages.get()) else {
            return shared.replay.skip(rank, operation);
        };
        let senders = communicator.peers_of(rank).len().saturating_sub(usize::from(!communicator.is_inter()));
        shared.replay.post(origin, operation, Envelope { object, peer, tag, is_receive, senders });
        let key = (object, if is_receive { rank } else { peer.unwrap_or(rank) });
        let (channels, wildcards, stalled) = Default::default();
        let inbox = self.inboxes.entry(key).or_insert(Inbox {
            communicator,
            channels,
            wildcards,
            stalled,
            pending: 0,
        });
        let end = End { origin, operation, thread, data, is_done: false };
        (inbox.pending, self.pending) = (inbox.pending + 1, self.pending + 1);
        if is_receive {
            let label = peer.filter(|_| tag != ANY).map(|peer| (peer, tag));
            self.open_receives.insert((rank, operation), (object, label));
            match label {
                Some(label) => inbox.add_receive(label, end),
                None => _ = inbox.wildcards.insert(operation, (peer, tag, end)),
            }
        } else {
            let channel = inbox.channels.entry((rank, tag)).or_default();
            channel.is_contested |= channel.sends.back().is_some_and(|it| it.thread != thread);
            channel.sends.push_back(end);
            let count = inbox.pair(shared, (rank, tag));
            self.settle(key, count);
        }
        if self.pending > MOST_PENDING
            && let Some(fullest) = self.inboxes.values().max_by_key(|it| it.pending)
        {
            self.give_up(shared, &fullest.communicator.clone(), "too many of them were unmatched at once");
        }
    }

    /// The receive of a message that a probe has taken.
    pub fn take(&mut self, origin: Origin, transfer: &Transfer) {
        let (rank, operation) = (origin.rank(), transfer.operation);
        if let Some(&(object, Some(label))) = self.open_receives.get(&(rank, operation))
            && let Some(channel) =
                self.inboxes.get_mut(&(object, rank)).and_then(|it| it.channels.get_mut(&label))
            && let Some(end) = channel.receives.get_mut(&operation)
        {
            (end.origin, end.data) = (origin, transfer.data);
        }
    }

    pub fn done(&mut self, shared: &mut Shared, rank: Rank, done: &Done) {
        let Some((object, label)) = self.open_receives.remove(&(rank, done.operation)) else { return };
        let Some(inbox) = self.inboxes.get_mut(&(object, rank)) else { return };
        let (is_cancelled, mut count, mut labels) = (done.outcome == outcome::CANCELLED, 0, BTreeSet::new());
        if let Some(label) = label {
            let receives = &mut inbox.channels.entry(label).or_default().receives;
            receives.entry(done.operation).and_modify(|it| it.is_done = true);
            count += usize::from(is_cancelled && receives.remove(&done.operation).is_some());
            count += inbox.pair(shared, label);
        } else if let Some((.., end)) = inbox.wildcards.remove(&done.operation) {
            labels = std::mem::take(&mut inbox.stalled);
            match inbox.communicator.peer_of(rank, done.source).filter(|_| done.tag >= 0) {
                None if !is_cancelled => {
                    let communicator = inbox.communicator.clone();
                    return self.give_up(
                        shared,
                        &communicator,
                        "what a receive with a wildcard took is unknown",
                    );
                }
                Some(source) if !is_cancelled && shared.watched.contains(source) => {
                    inbox.add_receive((source, done.tag), End { is_done: true, ..end });
                    labels.insert((source, done.tag));
                }
                _ => count += 1,
            }
        }
        count += labels.into_iter().map(|label| inbox.pair(shared, label)).sum::<usize>();
        self.settle((object, rank), count);
    }

    pub fn give_up(&mut self, shared: &mut Shared, communicator: &Communicator, why: &str) {
        if communicator.checks_messages.replace(false) {
            self.inboxes.retain(|key, _| key.0 != communicator.id);
            self.open_receives.retain(|_, it| it.0 != communicator.id);
            self.pending = self.inboxes.values().map(|it| it.pending).sum();
            shared.replay.forget_messages(communicator.id);
            shared
                .found
                .note(format!("--check mpi stopped pairing the messages on {}: {why}", communicator.name()));
        }
    }

    /// Receives that have not returned, and messages that nobody will receive.
    pub fn judge_rest(&self, signatures: &Signatures, finalized: &BTreeMap<Rank, Origin>, found: &mut Found) {
        let inboxes: BTreeMap<_, _> = self.inboxes.iter().collect();
        for (&(_, rank), inbox) in inboxes {
            let (on, channels) = (&inbox.communicator, inbox.channels.iter().collect::<BTreeMap<_, _>>());
            let mut on_offer = Vec::new();
            for (&label, channel) in channels {
                let wildcard =
                    inbox.wildcards.iter().find(|(_, it)| covers(it.0, it.1, label)).map(|it| *it.0);
                let receives = channel.receives.range(..wildcard.unwrap_or(u64::MAX)).map(|it| it.1);
                for (send, receive) in
                    channel.sends.iter().zip(receives.clone()).filter(|_| !channel.is_contested)
                {
                    judge(signatures, on, label.1, send, receive, found);
                }
                let mut rest = channel.sends.iter().skip(receives.count());
                if let Some(wildcard) = wildcard {
                    on_offer.extend(rest.next().map(|send| (wildcard, label.1, send, channel.is_contested)));
                } else if let Some(end) = finalized.get(&rank).filter(|_| finalized.contains_key(&label.0)) {
                    for send in rest {
                        let what = signatures.describe(&send.data);
                        let deed =
                            format!("sends {what} to rank {rank}, with tag {} on {}", label.1, on.name());
                        let calls =
                            vec![send.origin.call("sent", deed), end.call("finalized", String::new())];
                        found.add(Flaw::NeverReceived { by: rank.into() }, label.0.into(), calls);
                    }
                }
            }
            // A fatal error has left the status unread. With one message to choose from, it is known anyway.
            if let [(wildcard, tag, send, false)] = on_offer[..]
                && inbox.wildcards.len() == 1
                && on.watched as u64 == on.members.len()
            {
                judge(signatures, on, tag, send, &inbox.wildcards[&wildcard].2, found);
            }
        }
    }
}
