//! Checks a job's MPI calls against each other, from the events that its ranks' probes write. No I/O.
//!
//! Each rank's events come in order, but the ranks in any order, and a stream may end at any point.
//! So nothing is concluded from an event's absence until the ranks in question have finalized. All that
//! waits for its other side is bounded: past the bound, a communicator's checks end, with a note.

mod collectives;
mod communicator;
mod faults;
mod found;
mod messages;
mod replay;
mod signature;

use std::collections::BTreeMap;

use bytemuck::Pod;
use rankscope_model::misuse::{Flaw, Misuse};
use rankscope_model::{Rank, RankSet};
use rankscope_record::check::{Collective, Data, Done, Extent, Head, Held, Transfer, kind, outcome};

use collectives::{Collectives, Part};
use communicator::Communicators;
use found::Found;
pub use found::{Origin, Site};
use messages::Messages;
use replay::Replay;
use signature::Signatures;

/// What only the process or its binaries can tell.
pub enum Errand {
    /// The answer, if any, is [`Checker::overrun`] or [`Checker::temporary`].
    Measure(Origin, Extent),
    /// The thread waits at a new site, for its script's frames to be read.
    ReadScript(Site, Box<Held>),
}

pub struct Verdict {
    pub misuses: Vec<Misuse<Site>>,
    pub notes: Vec<String>,
    /// Types that differ in name only, with the two calls.
    pub tolerated: Vec<(&'static str, &'static str, Site, Site)>,
}

/// What the checks of messages and of collectives both work with.
struct Shared {
    watched: RankSet,
    signatures: Signatures,
    replay: Replay,
    found: Found,
}

/// For the ranks of one `MPI_COMM_WORLD`.
pub struct Checker {
    shared: Shared,
    /// One of the `abi` constants.
    library: u32,
    communicators: Communicators,
    messages: Messages,
    collectives: Collectives,
    finalized: BTreeMap<Rank, Origin>,
}

fn take<T: Pod>(words: &mut &[u64]) -> Option<T> {
    let (value, rest) = words.split_at_checked(size_of::<T>() / 8)?;
    *words = rest;
    bytemuck::try_pod_read_unaligned(bytemuck::cast_slice(value)).ok()
}

impl Checker {
    /// `watched` are the ranks whose events will come, of a world of `size`.
    pub fn new(library: u32, size: u32, watched: RankSet) -> Self {
        let replay = Replay::new(if watched == RankSet::below(size) { size } else { 0 });
        Self {
            shared: Shared { watched, signatures: Signatures::default(), replay, found: Found::default() },
            library,
            communicators: Communicators::default(),
            messages: Messages::default(),
            collectives: Collectives::default(),
            finalized: BTreeMap::new(),
        }
    }

    /// Takes whole events. Returns false if they are damaged, after which no more of that rank's may come.
    pub fn feed(&mut self, rank: Rank, mut words: &[u64], errands: &mut Vec<Errand>) -> bool {
        while let Some(head) = take::<Head>(&mut words) {
            let Some((body, rest)) = words.split_at_checked(head.length.into()) else { return false };
            let origin = Origin { site: Site { rank, number: head.site }, function: head.function };
            if self.apply(head.kind, origin, body, errands).is_none() {
                return false;
            }
            words = rest;
        }
        true
    }

    fn apply(
        &mut self,
        what: u16,
        origin: Origin,
        mut body: &[u64],
        errands: &mut Vec<Errand>,
    ) -> Option<()> {
        let (body, shared, rank) = (&mut body, &mut self.shared, origin.rank());
        match what {
            kind::OBJECT => self.communicators.add(&take(body)?, body, shared)?,
            kind::PATTERN => shared.signatures.add(take(body)?, body),
            kind::SEND | kind::RECEIVE => {
                let transfer: Transfer = take(body)?;
                let communicator = self.communicators.find(transfer.object);
                self.messages.post(shared, origin, communicator, &transfer, what == kind::RECEIVE);
            }
            kind::TAKE => self.messages.take(origin, &take(body)?),
            kind::COLLECTIVE => {
                let call: Collective = take(body)?;
                let mut list = |length| (0..length).map(|_| take(body)).collect::<Option<Vec<Data>>>();
                let part = Part { origin, call, sent: list(call.sent)?, received: list(call.received)? };
                let communicator = self.communicators.find(call.object);
                if self.collectives.join(shared, communicator, part) {
                    self.communicators.retire(call.object);
                }
            }
            kind::DONE => {
                let done: Done = take(body)?;
                self.messages.done(shared, rank, &done);
                shared.replay.wait(
                    origin,
                    done.operation,
                    done.outcome == outcome::AWAITED,
                    done.outcome > outcome::NOTICED,
                );
            }
            kind::FAULT => faults::report(&mut shared.found, self.library, origin, &take(body)?),
            kind::EXTENT => errands.push(Errand::Measure(origin, take(body)?)),
            kind::SCRIPT_SITE => errands.push(Errand::ReadScript(origin.site, Box::new(take(body)?))),
            kind::LOST_TRACK => {
                if let Some(communicator) = self.communicators.find(take(body)?) {
                    self.messages.give_up(shared, &communicator, "a call failed, or a send was cancelled");
                }
            }
            kind::THREADED => shared.replay.exempt(rank),
            kind::OPPORTUNIST => shared.replay.note_opportunist(rank),
            kind::FINALIZED => _ = self.finalized.insert(rank, origin),
            _ => return None,
        }
        Some(())
    }

    /// To be called when all ranks have been fed what they had.
    pub fn catch_up(&mut self) {
        let has_ended = self.finalized.len() as u64 == self.shared.watched.len();
        self.shared.replay.run(&mut self.shared.found, has_ended);
    }

    /// The variable has `available` bytes from the buffer's start on.
    pub fn overrun(&mut self, origin: Origin, extent: &Extent, variable: String, available: u64) {
        let (is_written, needed) = (extent.is_written != 0, extent.end.saturating_sub(extent.start));
        let flaw = Flaw::Overrun { is_written, needed, available, variable: Some(variable) };
        self.shared.found.add_own(flaw, origin, &[]);
    }

    /// The buffer lies in the calling frame, but in none of its variables.
    pub fn temporary(&mut self, origin: Origin, extent: &Extent) {
        self.shared.found.add_own(Flaw::Temporary { is_written: extent.is_written != 0 }, origin, &[]);
    }

    /// The rank has exited with status 0.
    pub fn exited(&mut self, rank: Rank) {
        if !self.finalized.contains_key(&rank) {
            let nowhere = Origin { site: Site { rank, number: 0 }, function: u16::MAX };
            self.shared.found.add_own(Flaw::NotFinalized, nowhere, &[]);
        }
    }

    /// It grows whenever the verdict of a running job gains something.
    pub fn found_count(&self) -> usize {
        self.shared.found.count()
    }

    pub fn finalized_at(&self, rank: Rank) -> Option<Site> {
        self.finalized.get(&rank).map(|origin| origin.site)
    }

    /// All that is wrong so far. If the job `is_stopping`, also with the calls that have not returned.
    pub fn verdict(&self, is_stopping: bool) -> Verdict {
        let (mut found, signatures) = (self.shared.found.clone(), &self.shared.signatures);
        if is_stopping {
            self.collectives.judge_rest(signatures, &self.finalized, &mut found);
            self.messages.judge_rest(signatures, &self.finalized, &mut found);
        }
        found.into_verdict(&self.shared.replay.exempted())
    }
}
