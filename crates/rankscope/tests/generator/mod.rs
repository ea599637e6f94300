//! Makes random communication programs whose outcome is known by construction.
//!
//! A program is one sequence of steps, and each rank does its parts of them in that order. Every step
//! completes once its ranks have finished the earlier ones, however much the library buffers, so the
//! whole does. A faulty program has one more step, which no order of events can complete.

use std::fmt::Write;

/// In `int`s. Both libraries send the last only when it is being received.
const COUNTS: [usize; 4] = [1, 16, 1500, LARGE];
const LARGE: usize = 100_000;
const ANY: i64 = -1;
/// Well past the time that a proof takes.
const PAUSE_MS: usize = 2500;

pub struct Program {
    pub size: usize,
    pub text: String,
    /// The fault's name, and the ranks that it stops first.
    pub fault: Option<(&'static str, Vec<usize>)>,
}

#[derive(Clone)]
struct Comm {
    slot: usize,
    members: Vec<usize>,
    /// Messages may lie unreceived on it for a while, so no receive on it takes any tag.
    has_deferred: bool,
}

#[derive(Clone)]
struct Message {
    comm: Comm,
    from: usize,
    to: usize,
    tag: i64,
    count: usize,
}

struct Generator {
    state: u64,
    size: usize,
    text: String,
    comms: Vec<Comm>,
    slots: usize,
    tags: i64,
    /// Messages that have been sent and are yet to be received, with their requests.
    deferred: Vec<(Message, usize)>,
    /// A rank that polls is never proven to be stuck.
    may_poll: bool,
}

impl Generator {
    fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 33) as usize % bound
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// So many different numbers of a communicator's members.
    fn some_of(&mut self, comm: &Comm, count: usize) -> Vec<usize> {
        let mut numbers: Vec<usize> = (0..comm.members.len()).collect();
        (0..count).map(|_| numbers.swap_remove(self.below(numbers.len()))).collect()
    }

    fn comm(&mut self, least: usize) -> Comm {
        let large: Vec<Comm> = self.comms.iter().filter(|it| it.members.len() >= least).cloned().collect();
        self.pick(&large)
    }

    fn slots(&mut self, count: usize) -> usize {
        self.slots += count;
        self.slots - count
    }

    /// One that nothing else uses.
    fn fresh_tag(&mut self) -> i64 {
        self.tags += 1 + self.below(90) as i64;
        self.tags
    }

    fn emit(
        &mut self,
        comm: &Comm,
        member: usize,
        word: &str,
        [peer, tag]: [i64; 2],
        count: usize,
        slot: usize,
    ) {
        writeln!(self.text, "{} {word} {} {peer} {tag} {count} {slot}", comm.members[member], comm.slot)
            .unwrap();
    }

    fn wait(&mut self, comm: &Comm, member: usize, first: usize, count: usize) {
        let ways = ["waitall", "waiteach", "waitany", "waitsome", "testall"];
        let way = self.pick(&ways[..if self.may_poll { 5 } else { 4 }]);
        self.emit(comm, member, way, [0, 0], count, first);
    }

    /// An operation, and the wait for it if it gives a request.
    fn whole(&mut self, comm: &Comm, member: usize, word: &str, envelope: [i64; 2], count: usize) {
        let slot = self.slots(1);
        self.emit(comm, member, word, envelope, count, slot);
        if word.starts_with('i') || ["psend", "precv"].contains(&word) {
            self.wait(comm, member, slot, 1);
        }
    }

    fn message(&mut self, comm: Comm) -> Message {
        let (pair, count) = (self.some_of(&comm, 2), self.pick(&COUNTS));
        let tag = if self.below(2) == 0 { self.below(3) as i64 } else { self.fresh_tag() };
        Message { comm, from: pair[0], to: pair[1], tag, count }
    }

    fn send(&mut self, it: &Message) {
        let word = self.pick(&["send", "ssend", "isend", "issend", "psend"]);
        self.whole(&it.comm, it.from, word, [it.to as i64, it.tag], it.count);
    }

    fn receive(&mut self, it: &Message, envelope: [i64; 2]) {
        let word = self.pick(&["recv", "irecv", "precv", "probe", "mprobe"]);
        self.whole(&it.comm, it.to, word, envelope, it.count);
    }

    fn pair(&mut self) {
        let comm = self.comm(2);
        let it = self.message(comm);
        self.send(&it);
        let envelope = match self.below(3) {
            0 if it.tag > 2 => [ANY, it.tag],
            1 if !it.comm.has_deferred => [it.from as i64, ANY],
            _ => [it.from as i64, it.tag],
        };
        self.receive(&it, envelope);
    }

    fn exchange(&mut self) {
        let (comm, length) = (self.comm(2), 2 + self.below(10));
        let messages: Vec<Message> = (0..length).map(|_| self.message(comm.clone())).collect();
        for member in 0..comm.members.len() {
            let first = self.slots;
            for it in messages.iter().filter(|it| it.from == member || it.to == member) {
                let (words, peer) = if it.from == member {
                    (["isend", "issend", "psend"], it.to)
                } else {
                    (["irecv", "irecv", "precv"], it.from)
                };
                let (word, slot) = (self.pick(&words), self.slots(1));
                self.emit(&comm, member, word, [peer as i64, it.tag], it.count, slot);
            }
            self.wait(&comm, member, first, self.slots - first);
        }
    }

    /// One rank takes a message from each of the others in any order, and asks for `extra` more.
    fn collect(&mut self, extra: usize) -> usize {
        let (comm, tag) = (self.comm(2), self.fresh_tag());
        let to = self.below(comm.members.len());
        for from in (0..comm.members.len()).filter(|&it| it != to) {
            self.send(&Message { comm: comm.clone(), from, to, tag, count: 4 });
        }
        let (length, is_blocking) = (comm.members.len() - 1 + extra, self.below(2) == 0);
        let first = self.slots(length);
        (0..length).for_each(|it| {
            self.emit(&comm, to, if is_blocking { "recv" } else { "irecv" }, [ANY, tag], 4, first + it)
        });
        if !is_blocking {
            self.wait(&comm, to, first, length);
        }
        comm.members[to]
    }

    fn collective(&mut self) {
        let words = [
            "barrier",
            "bcast",
            "reduce",
            "allreduce",
            "gather",
            "scatter",
            "alltoall",
            "scan",
            "ibarrier",
            "iallreduce",
            "ibcast",
            "shift",
        ];
        let (comm, word, count) = (self.comm(1), self.pick(&words), self.pick(&COUNTS));
        let (root, tag) = (self.below(comm.members.len()), self.fresh_tag());
        for member in 0..comm.members.len() {
            self.whole(&comm, member, word, [if word == "shift" { member } else { root } as i64, tag], count);
        }
    }

    fn duplicate(&mut self, parent: &Comm) -> Comm {
        let comm = Comm { slot: self.comms.len(), ..parent.clone() };
        (0..parent.members.len()).for_each(|member| self.emit(parent, member, "dup", [0, 0], 0, comm.slot));
        self.comms.push(comm.clone());
        comm
    }

    fn split(&mut self) {
        let (parent, slot) = (self.comm(2), self.comms.len());
        let order = self.some_of(&parent, parent.members.len());
        let cut = 1 + self.below(order.len());
        for (colour, part) in
            [&order[..cut], &order[cut..]].into_iter().enumerate().filter(|(_, it)| !it.is_empty())
        {
            part.iter().zip(0..).for_each(|(&member, key)| {
                self.emit(&parent, member, "split", [colour as i64, key], 0, slot)
            });
            let (members, has_deferred) =
                (part.iter().map(|&it| parent.members[it]).collect(), self.below(2) == 0);
            self.comms.push(Comm { slot, members, has_deferred });
        }
    }

    fn defer(&mut self) {
        let comm = self.comm(2);
        if comm.has_deferred {
            let (it, slot) = (Message { tag: self.fresh_tag(), ..self.message(comm) }, self.slots(1));
            self.emit(&it.comm, it.from, "isend", [it.to as i64, it.tag], it.count, slot);
            self.deferred.push((it, slot));
        }
    }

    fn catch_up(&mut self) {
        let index = self.below(self.deferred.len());
        let (it, slot) = self.deferred.swap_remove(index);
        self.receive(&it, [it.from as i64, it.tag]);
        self.wait(&it.comm, it.from, slot, 1);
    }

    fn steps(&mut self, count: usize) {
        for _ in 0..count {
            match self.below(12) {
                0..=2 => self.pair(),
                3 | 4 => self.exchange(),
                5 => _ = self.collect(0),
                6 if self.comms.len() < 40 => self.split(),
                7 | 8 => self.defer(),
                9 if !self.deferred.is_empty() => self.catch_up(),
                _ => self.collective(),
            }
        }
    }

    /// One rank is slow. Mostly, another waits for it in a way that looks like a cycle with a third.
    fn pause(&mut self) {
        let comm = self.comm(3);
        let [slow, hub, third] = self.some_of(&comm, 3)[..] else { unreachable!() };
        let ([first, second, answer], slot) = ([(); 3].map(|()| self.fresh_tag()), self.slots(2));
        let (slow_peer, hub_peer, third_peer) = (slow as i64, hub as i64, third as i64);
        self.emit(&comm, slow, "sleep", [0, 0], PAUSE_MS, 0);
        let (for_hub, for_third): (&[_], &[_]) = match self.below(6) {
            0 => (&[("recv", [ANY, first], 1, 0)], &[]),
            1 => (
                &[
                    ("irecv", [slow_peer, first], 1, slot),
                    ("irecv", [third_peer, second], 1, slot + 1),
                    ("waitone", [0, 0], 2, slot),
                ],
                &[("send", [hub_peer, second], 1, 0)],
            ),
            // The small send is complete long before it is received.
            2 => (
                &[
                    ("irecv", [slow_peer, first], 1, slot),
                    ("psend", [third_peer, second], 1, slot + 1),
                    ("waitall", [0, 0], 2, slot),
                ],
                &[("recv", [hub_peer, second], 1, 0)],
            ),
            _ => return,
        };
        self.emit(&comm, slow, "send", [hub_peer, first], 1, 0);
        for_hub
            .iter()
            .for_each(|&(word, envelope, count, slot)| self.emit(&comm, hub, word, envelope, count, slot));
        self.emit(&comm, hub, "send", [third_peer, answer], 1, 0);
        self.emit(&comm, third, "recv", [hub_peer, answer], 1, 0);
        for_third
            .iter()
            .for_each(|&(word, envelope, count, slot)| self.emit(&comm, third, word, envelope, count, slot));
        if for_hub.len() > 1 {
            self.wait(&comm, hub, slot, 2);
        }
    }

    /// Each of some ranks first does what needs the next one's second operation.
    fn ring(&mut self) -> Vec<usize> {
        let comm = self.comm(2);
        let length = 2 + self.below(comm.members.len() - 1);
        let (ring, tag, sends_first) = (self.some_of(&comm, length), self.fresh_tag(), self.below(2) == 0);
        for (at, &member) in ring.iter().enumerate() {
            let (next, before) = (ring[(at + 1) % length], ring[(at + length - 1) % length]);
            let out = Message { comm: comm.clone(), from: member, to: next, tag, count: LARGE };
            let inward = Message { from: before, to: member, ..out.clone() };
            if sends_first {
                self.send(&out);
            }
            self.receive(&inward, [before as i64, tag]);
            if !sends_first {
                self.send(&out);
            }
        }
        ring.iter().map(|&it| comm.members[it]).collect()
    }

    fn fault(&mut self) -> (&'static str, Vec<usize>) {
        let comm = self.comm(2);
        let it = Message { tag: self.fresh_tag(), ..self.message(comm.clone()) };
        let (from, pair) = (it.from as i64, vec![comm.members[it.to], comm.members[it.from]]);
        match self.below(9) {
            0 | 1 => return ("ring", self.ring()),
            2 => return ("a wildcard too many", vec![self.collect(1)]),
            3 => {
                let wrong = self.fresh_tag();
                self.send(&it);
                self.receive(&it, [from, wrong]);
                return ("wrong tag", pair);
            }
            4 => {
                let other = Message { comm: self.duplicate(&comm), ..it.clone() };
                self.comms.last_mut().unwrap().has_deferred = true;
                self.send(&other);
                self.receive(&it, [from, it.tag]);
                return ("wrong communicator", pair);
            }
            5 => {
                let source = self.pick(&[from, ANY]);
                self.receive(&it, [source, it.tag]);
                return ("no send", pair);
            }
            6 => {
                let (other, slot) = (self.fresh_tag(), self.slots(2));
                self.emit(&comm, it.to, "irecv", [from, it.tag], 1, slot);
                self.emit(&comm, it.to, "irecv", [ANY, other], 1, slot + 1);
                self.emit(&comm, it.to, "waitone", [0, 0], 2, slot);
                return ("none of several", pair);
            }
            7 => {
                let word = self.pick(&["barrier", "allreduce", "alltoall", "ibarrier", "iallreduce"]);
                self.receive(&it, [from, it.tag]);
                (0..comm.members.len()).for_each(|member| self.whole(&comm, member, word, [0, 0], it.count));
                self.send(&it);
            }
            _ => {
                let both = [self.duplicate(&comm), comm.clone()];
                for member in 0..comm.members.len() {
                    let first = usize::from(member == it.to);
                    [first, 1 - first]
                        .into_iter()
                        .for_each(|at| self.whole(&both[at], member, "barrier", [0, 0], 0));
                }
            }
        }
        ("collective out of order", comm.members)
    }
}

/// Odd seeds give a deadlock.
pub fn generate(seed: u64) -> Program {
    let is_faulty = seed % 2 == 1;
    let (text, comms, deferred) = Default::default();
    let mut it = Generator { state: seed, size: 0, text, comms, slots: 0, tags: 2, deferred, may_poll: true };
    it.size = 3 + it.below(4);
    let has_deferred = it.below(2) == 0;
    it.comms.push(Comm { slot: 0, members: (0..it.size).collect(), has_deferred });
    let (before, after) = (it.below(40), it.below(12));
    it.steps(before);
    it.may_poll = !is_faulty;
    let fault = is_faulty.then(|| it.fault());
    if !is_faulty {
        it.pause();
    }
    it.steps(after);
    while !it.deferred.is_empty() {
        it.catch_up();
    }
    Program { size: it.size, text: it.text, fault }
}
