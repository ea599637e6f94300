//! Replays the calls as a library may run them: no send is buffered, and every collective waits for all.
//!
//! Each rank has a queue of the waits that it has got through. One is replayed once the other side has
//! been posted in the replay. A cycle among the rest is a deadlock, unless the program could have gone
//! another way there: by polling, or through a wildcard that would have taken another message.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use rankscope_model::misuse::Flaw;
use rankscope_model::{Rank, RankSet};
use rankscope_record::check::ANY;
use rankscope_record::mpi::functions::{Action, Delivery, Mode};

use crate::found::{Found, Origin};

const MOST_STEPS: usize = 1 << 19;
const MOST_RANKS: u32 = 1 << 16;

/// A rank, and the number of one of its operations.
type Posting = (Rank, u64);

#[derive(Clone, Copy)]
pub struct Envelope {
    pub object: u64,
    /// `None` for any source.
    pub peer: Option<Rank>,
    pub tag: i32,
    pub is_receive: bool,
    /// How many other ranks could send to this one.
    pub senders: usize,
}

impl Envelope {
    fn takes(&self, source: Rank, send: &Envelope) -> bool {
        self.is_receive
            && self.object == send.object
            && self.peer.is_none_or(|it| it == source)
            && (self.tag == ANY || self.tag == send.tag)
    }
}

/// The members' parts in one collective.
pub struct Gathering {
    size: usize,
    members: RefCell<Vec<Posting>>,
    /// How many of the first members are known to have been posted.
    arrived: Cell<usize>,
    is_disbanded: Cell<bool>,
}

impl Gathering {
    pub fn new(size: usize) -> Rc<Self> {
        Rc::new(Self {
            size,
            members: RefCell::default(),
            arrived: Cell::new(0),
            is_disbanded: Cell::new(false),
        })
    }

    /// It holds nobody any more.
    pub fn disband(&self) {
        self.is_disbanded.set(true);
    }
}

enum Need {
    /// With its other side, once that is known.
    Message(Envelope, Option<Posting>),
    Collective(Rc<Gathering>),
}

struct Operation {
    origin: Origin,
    need: Need,
}

impl Operation {
    fn action(&self) -> Option<Action> {
        self.origin.function().map(|it| it.action)
    }

    fn is_standard_send(&self) -> bool {
        matches!(self.need, Need::Message(Envelope { is_receive: false, .. }, _))
            && self.action() != Some(Action::Send(Delivery::Synchronous))
    }

    fn is_loose_collective(&self) -> bool {
        matches!(self.need, Need::Collective(_)) && !self.origin.name().ends_with("arrier")
    }
}

struct Step {
    origin: Origin,
    operation: u64,
    /// The rank's last operation before it.
    posted: u64,
    /// The rank had nothing else to do meanwhile.
    is_firm: bool,
    /// It does not wait at all.
    is_free: bool,
}

#[derive(Default)]
struct Lane {
    operations: BTreeMap<u64, Operation>,
    steps: VecDeque<Step>,
    latest: u64,
    /// Several threads call MPI, so one's wait does not hold the rank.
    is_exempt: bool,
    /// It probes, and so may have entered a receive only because the message was there.
    is_opportunist: bool,
}

impl Lane {
    /// Its last operation that has been posted in the replay.
    fn reached(&self) -> u64 {
        self.steps.front().map_or(self.latest, |step| step.posted)
    }

    fn front(&self) -> Option<(&Step, &Operation)> {
        let step = self.steps.front()?;
        Some((step, self.operations.get(&step.operation)?))
    }
}

pub struct Replay {
    /// Empty unless all ranks are watched.
    lanes: Vec<Lane>,
    threaded: RankSet,
    /// The program might have gone another way since all ranks last met, so a cycle proves nothing.
    has_diverged: bool,
}

impl Replay {
    pub fn new(size: u32) -> Self {
        let lanes = (0..if size <= MOST_RANKS { size } else { 0 }).map(|_| Lane::default()).collect();
        Self { lanes, threaded: RankSet::default(), has_diverged: false }
    }

    fn lane(&mut self, rank: Rank) -> Option<&mut Lane> {
        self.lanes.get_mut(rank.0 as usize)
    }

    pub fn exempt(&mut self, rank: Rank) {
        self.threaded.add(&rank.into());
        if let Some(lane) = self.lane(rank) {
            *lane = Lane { latest: lane.latest, is_exempt: true, ..Lane::default() };
        }
    }

    pub fn is_exempt(&self, rank: Rank) -> bool {
        self.threaded.contains(rank)
    }

    pub fn exempted(&self) -> RankSet {
        self.threaded.clone()
    }

    pub fn note_opportunist(&mut self, rank: Rank) {
        self.lane(rank).into_iter().for_each(|lane| lane.is_opportunist = true);
    }

    /// An operation that needs nobody.
    pub fn skip(&mut self, rank: Rank, number: u64) {
        self.lane(rank).into_iter().for_each(|lane| lane.latest = number);
    }

    fn begin(&mut self, number: u64, operation: Operation) {
        self.skip(operation.origin.rank(), number);
        if let Some(lane) = self.lane(operation.origin.rank()).filter(|it| !it.is_exempt)
            && operation.action() != Some(Action::Send(Delivery::Buffered))
        {
            lane.operations.insert(number, operation);
        }
    }

    pub fn post(&mut self, origin: Origin, number: u64, envelope: Envelope) {
        self.begin(number, Operation { origin, need: Need::Message(envelope, None) });
    }

    pub fn join(&mut self, origin: Origin, number: u64, gathering: &Rc<Gathering>) {
        gathering.members.borrow_mut().push((origin.rank(), number));
        self.begin(number, Operation { origin, need: Need::Collective(gathering.clone()) });
    }

    pub fn pair(&mut self, send: Posting, receive: Posting) {
        for ((rank, number), other) in [(send, receive), (receive, send)] {
            if let Some(Operation { need: Need::Message(_, partner), .. }) =
                self.lane(rank).and_then(|lane| lane.operations.get_mut(&number))
            {
                *partner = Some(other);
            }
        }
    }

    pub fn wait(&mut self, origin: Origin, operation: u64, is_firm: bool, is_free: bool) {
        if let Some(lane) = self.lane(origin.rank()).filter(|it| it.operations.contains_key(&operation)) {
            lane.steps.push_back(Step { origin, operation, posted: lane.latest, is_firm, is_free });
        }
    }

    /// No more of the communicator's messages will be paired.
    pub fn forget_messages(&mut self, object: u64) {
        for lane in &mut self.lanes {
            lane.operations.retain(
                |_, it| !matches!(it.need, Need::Message(envelope, None) if envelope.object == object),
            );
        }
    }

    fn is_posted(&self, (rank, number): Posting) -> bool {
        self.lanes.get(rank.0 as usize).is_none_or(|lane| lane.reached() >= number)
    }

    fn is_met(&self, need: &Need) -> bool {
        match need {
            Need::Message(_, partner) => partner.is_some_and(|it| self.is_posted(it)),
            Need::Collective(gathering) => {
                let (members, known) = (gathering.members.borrow(), gathering.arrived.get());
                gathering
                    .arrived
                    .set(known + members[known..].iter().take_while(|it| self.is_posted(**it)).count());
                gathering.arrived.get() >= gathering.size || gathering.is_disbanded.get()
            }
        }
    }

    fn release(&mut self, index: usize) {
        let lane = &mut self.lanes[index];
        lane.steps.pop_front().and_then(|step| lane.operations.remove(&step.operation));
    }

    fn advance(&mut self) {
        let mut has_moved = true;
        while std::mem::take(&mut has_moved) {
            for index in 0..self.lanes.len() {
                while !self.lanes[index].steps.is_empty() {
                    match self.lanes[index].front().filter(|it| !it.0.is_free).map(|it| &it.1.need) {
                        Some(need) if !self.is_met(need) => break,
                        Some(Need::Collective(all)) if all.size == self.lanes.len() => {
                            self.has_diverged = false
                        }
                        _ => {}
                    }
                    self.release(index);
                    has_moved = true;
                }
            }
        }
    }

    /// The lanes that a stuck one is known to wait for.
    fn awaited(&self, index: usize) -> Vec<usize> {
        let postings = match self.lanes[index].front().map(|it| &it.1.need) {
            None => Vec::new(),
            Some(Need::Message(_, partner)) => partner.iter().copied().collect(),
            Some(Need::Collective(gathering)) => {
                gathering.members.borrow()[gathering.arrived.get()..].to_vec()
            }
        };
        postings.into_iter().filter(|it| !self.is_posted(*it)).map(|it| it.0.0 as usize).collect()
    }

    /// Lanes of which each waits for the next, and the last for the first.
    fn cycle(&self) -> Option<Vec<usize>> {
        let mut is_seen = vec![false; self.lanes.len()];
        for start in 0..self.lanes.len() {
            let (mut path, mut choices) = (Vec::new(), vec![vec![start]]);
            while let Some(rest) = choices.last_mut() {
                let Some(next) = rest.pop() else {
                    choices.pop();
                    path.pop();
                    continue;
                };
                if !std::mem::replace(&mut is_seen[next], true) {
                    path.push(next);
                    choices.push(self.awaited(next));
                } else if let Some(at) = path.iter().position(|it| *it == next) {
                    return Some(path.split_off(at));
                }
            }
        }
        None
    }

    /// A lane's sends and receives that are posted in the replay, and have not met their other side.
    fn unmatched(&self, index: usize) -> impl Iterator<Item = &Envelope> {
        let lane = self.lanes.get(index);
        let posted = lane.into_iter().flat_map(|lane| lane.operations.range(..=lane.reached()));
        posted.filter_map(|(_, it)| match &it.need {
            Need::Message(envelope, _) if !self.is_met(&it.need) => Some(envelope),
            _ => None,
        })
    }

    /// Whether a lane of the cycle could go on, though not as it did.
    fn has_way_out(&self, index: usize, cycle: &[usize]) -> bool {
        let (lane, rank) = (&self.lanes[index], Rank(index as u32));
        let Some((_, operation)) = lane.front().filter(|it| it.0.is_firm) else { return true };
        let Need::Message(envelope, _) = &operation.need else { return false };
        match envelope.peer {
            Some(peer) if !envelope.is_receive => {
                self.unmatched(peer.0 as usize).any(|it| it.takes(rank, envelope))
            }
            _ if lane.is_opportunist => true,
            Some(_) => false,
            // Any rank that is not stuck may yet send something.
            None => {
                let offers = |other: &usize| {
                    let mut sends =
                        self.unmatched(*other).filter(|it| !it.is_receive && it.peer == Some(rank));
                    sends.any(|it| envelope.takes(Rank(*other as u32), it))
                };
                let are_all_stuck = cycle.len() == self.lanes.len() || envelope.senders <= 1;
                !are_all_stuck || cycle.iter().any(offers)
            }
        }
    }

    fn report(&self, cycle: &[usize], found: &mut Found) -> Option<()> {
        let fronts: Vec<_> = cycle.iter().filter_map(|&index| self.lanes[index].front()).collect();
        let send = fronts.iter().position(|it| it.1.is_standard_send());
        let first = send.or_else(|| fronts.iter().position(|it| it.1.is_loose_collective()))?;
        let mut calls = Vec::new();
        for at in (first..first + fronts.len()).map(|at| at % fronts.len()) {
            let ((step, operation), next) = (fronts[at], cycle[(at + 1) % cycle.len()]);
            let deed = match &operation.need {
                Need::Collective(_) => format!("would wait for rank {next} to join it"),
                Need::Message(Envelope { is_receive: true, .. }, _) => {
                    format!("would wait for rank {next} to send")
                }
                Need::Message(it, _) => format!("would wait for rank {next} to receive tag {}", it.tag),
            };
            calls.push(operation.origin.call("in the cycle", deed));
            if operation.origin.function().is_some_and(|it| it.mode != Mode::Blocking)
                && step.origin != operation.origin
            {
                calls.push(step.origin.call("waits", "is where it would wait".to_owned()));
            }
        }
        if let Need::Message(_, Some((rank, number))) = fronts[first].1.need
            && let Some(receive) = self.lanes.get(rank.0 as usize).and_then(|it| it.operations.get(&number))
        {
            calls.push(
                receive
                    .origin
                    .call("received", "would take the first message, but is not reached".to_owned()),
            );
        }
        let flaw = if send.is_some() { Flaw::ReliesOnBuffering } else { Flaw::ReliesOnLooseCollective };
        found.add(flaw, cycle.iter().map(|&index| Rank(index as u32)).collect(), calls);
        Some(())
    }

    /// Lets the cycle go on as the library did, so that later ones are found too.
    fn resolve(&mut self, cycle: &[usize], found: &mut Found) {
        if let Some(&index) = cycle.iter().find(|&&index| self.has_way_out(index, cycle)) {
            self.has_diverged = true;
            return self.release(index);
        }
        if !self.has_diverged {
            self.report(cycle, found);
        }
        let those = |test: fn(&Operation) -> bool| {
            let passes = |index: &usize| self.lanes[*index].front().is_some_and(|it| test(it.1));
            Some(cycle.iter().copied().filter(passes).collect::<Vec<_>>()).filter(|it| !it.is_empty())
        };
        let released = those(Operation::is_standard_send).or_else(|| those(Operation::is_loose_collective));
        for index in released.unwrap_or_else(|| cycle.to_vec()) {
            if let Some((_, Operation { need: Need::Collective(gathering), .. })) = self.lanes[index].front()
            {
                gathering.disband();
            }
            self.release(index);
        }
    }

    /// Goes as far as the events allow. Once the job `has_ended`, what is unmatched holds nobody.
    pub fn run(&mut self, found: &mut Found, has_ended: bool) {
        loop {
            self.advance();
            if let Some(cycle) = self.cycle() {
                self.resolve(&cycle, found);
                continue;
            }
            let steps: usize = self.lanes.iter().map(|lane| lane.steps.len()).sum();
            if steps <= if has_ended { 0 } else { MOST_STEPS } {
                return;
            }
            let is_root =
                |index: &usize| !self.lanes[*index].steps.is_empty() && self.awaited(*index).is_empty();
            let roots: Vec<usize> = (0..self.lanes.len()).filter(is_root).collect();
            if roots.is_empty() {
                return;
            }
            roots.into_iter().for_each(|index| self.release(index));
        }
    }
}
