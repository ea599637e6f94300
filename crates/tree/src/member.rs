//! An agent that answers, for itself and for its children.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use mio::Waker;

use crate::card::{self, Card};
use crate::mail::{self, Mailbox};
use crate::message::Message;
use crate::switch::{Peer, Switch};
use crate::{Node, Nodes, Protocol, wall_clock};

const IDLE: Duration = Duration::from_secs(5);
/// The pauses between looks for the card grow up to this, and the search ends after the second.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_SEARCH: Duration = Duration::from_secs(600);
const FAREWELL: Duration = Duration::from_secs(1);
const KEPT_ROUNDS: usize = 4;

pub enum MemberEvent<P: Protocol> {
    /// The root's wall clock shows so many microseconds more than ours, at least.
    Joined {
        skew: i64,
    },
    Asked {
        round: u64,
        question: P::Question,
    },
    Told(P::Question),
    /// The root is gone, or was never found. Nothing follows.
    Alone,
}

enum Command<P: Protocol> {
    Answer(u64, P::Answer),
    Notice(P::Notice),
    Leave(Sender<()>),
}

pub struct Member<P: Protocol> {
    commands: Sender<Command<P>>,
    waker: Arc<Waker>,
    is_connected: Arc<AtomicBool>,
    pub events: Receiver<MemberEvent<P>>,
}

impl<P: Protocol> Member<P> {
    /// Returns at once, and looks for the root's card in `folder`. `wake` is called after each event.
    pub fn join(
        folder: &Path,
        group: &str,
        host: &str,
        wake: impl Fn() + Send + 'static,
    ) -> io::Result<Self> {
        let (switch, waker) = Switch::<P>::new()?;
        let ((commands, inbox), (outbox, events)) = (mpsc::channel(), mpsc::channel());
        let is_connected = Arc::<AtomicBool>::default();
        let mut relay = Relay {
            is_connected: is_connected.clone(),
            switch,
            emit: Box::new(move |event| outbox.send(event).map_or((), |()| wake())),
            folder: folder.to_owned(),
            root: Peer::Mail(mail::ROOT),
            node: 0,
            children: BTreeSet::new(),
            rounds: BTreeMap::new(),
        };
        let (join, is_wanted) =
            (Message::Join { group: group.into(), host: host.into() }, Arc::downgrade(&waker));
        std::thread::Builder::new().spawn(move || {
            if relay.find_root(&join, || is_wanted.strong_count() > 0) {
                relay.run(&inbox);
            }
            (relay.emit)(MemberEvent::Alone);
        })?;
        Ok(Self { commands, waker, is_connected, events })
    }

    /// Once it has joined: whether it did so over TCP, and not through the folder.
    pub fn is_connected(&self) -> bool {
        self.is_connected.load(Ordering::Relaxed)
    }

    fn command(&self, command: Command<P>) {
        let _ = (self.commands.send(command), self.waker.wake());
    }

    pub fn answer(&self, round: u64, answer: P::Answer) {
        self.command(Command::Answer(round, answer));
    }

    pub fn notify(&self, notice: P::Notice) {
        self.command(Command::Notice(notice));
    }

    /// Waits a moment until all that has been said is on its way.
    pub fn leave(self) {
        let (done, receiver) = mpsc::channel();
        self.command(Command::Leave(done));
        let _ = receiver.recv_timeout(FAREWELL);
    }
}

/// The answers of this member and its children, on their way to whoever asked.
struct Merger<P: Protocol> {
    asker: Peer,
    answer: P::Answer,
    nodes: Nodes,
    awaited: BTreeSet<Peer>,
    deadline: Instant,
}

struct Round<P: Protocol> {
    /// Kept, because the root may ask again.
    own: Option<P::Answer>,
    merger: Option<Merger<P>>,
    /// Those who want only our own answer.
    direct: Vec<Peer>,
}

struct Relay<P: Protocol> {
    switch: Switch<P>,
    emit: Box<dyn Fn(MemberEvent<P>) + Send>,
    folder: PathBuf,
    root: Peer,
    is_connected: Arc<AtomicBool>,
    node: Node,
    children: BTreeSet<Peer>,
    rounds: BTreeMap<u64, Round<P>>,
}

impl<P: Protocol> Relay<P> {
    fn knock(&mut self, card: &Card, join: &Message<P>) {
        self.switch.key = card.key;
        self.root = self.switch.dial(&card.addresses).unwrap_or(Peer::Mail(mail::ROOT));
        self.is_connected.store(matches!(self.root, Peer::Tcp(_)), Ordering::Relaxed);
        let own = card::random().ok().map(u64::from_le_bytes).filter(|_| self.root == Peer::Mail(mail::ROOT));
        self.switch.mailbox = own.and_then(|own| Mailbox::open(&self.folder, own).ok());
        self.switch.send([self.root], join);
    }

    /// A card may be left over from a job that was killed, so we watch for another until one works.
    fn find_root(&mut self, join: &Message<P>, is_wanted: impl Fn() -> bool) -> bool {
        let (started, mut tried, mut knocked_at) = (Instant::now(), None, 0);
        while is_wanted() && started.elapsed() < LONGEST_SEARCH {
            let card = Card::read(&self.folder).filter(|card| card.version == P::VERSION);
            if let Some(card) = card.filter(|card| tried.as_ref() != Some(card)) {
                knocked_at = wall_clock();
                self.knock(&card, join);
                tried = Some(card);
            }
            let pause = (started.elapsed() / 8).clamp(Duration::from_millis(10), LONGEST_PAUSE);
            for (peer, message) in self.switch.wait(pause) {
                match message {
                    Some(Message::Welcome { node, clock }) if peer == self.root => {
                        self.node = node;
                        // The root read its clock between our two readings.
                        let skew = clock.saturating_sub(clock.max(knocked_at).min(wall_clock()));
                        (self.emit)(MemberEvent::Joined { skew });
                    }
                    _ if self.node == 0 => {}
                    None if peer == self.root => return false,
                    message => _ = self.on_arrival(peer, message),
                }
            }
            if self.node != 0 {
                return true;
            }
        }
        false
    }

    fn run(&mut self, commands: &Receiver<Command<P>>) {
        loop {
            loop {
                match commands.try_recv() {
                    Ok(Command::Answer(round, answer)) => self.on_own_answer(round, answer),
                    Ok(Command::Notice(notice)) => self.switch.send([self.root], &Message::Notice(notice)),
                    Ok(Command::Leave(_done)) => return self.flush(),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            self.pass_answers_on();
            let next = self.rounds.values().filter_map(|round| Some(round.merger.as_ref()?.deadline)).min();
            let patience = next.map_or(IDLE, |at| at.saturating_duration_since(Instant::now()));
            if !self.switch.wait(patience).into_iter().all(|(peer, message)| self.on_arrival(peer, message)) {
                return;
            }
        }
    }

    fn flush(&mut self) {
        let started = Instant::now();
        // To close a connection with a question unread would reset it, and lose what has yet to arrive.
        while (!self.switch.is_flushed() || self.switch.hang_up(self.root)) && started.elapsed() < FAREWELL {
            self.switch.wait(FAREWELL / 10);
        }
    }

    /// Returns false when the root is gone.
    fn on_arrival(&mut self, peer: Peer, message: Option<Message<P>>) -> bool {
        match message {
            Some(Message::Listen) => {
                let addresses = self.switch.listen().unwrap_or_default();
                self.switch.send([self.root], &Message::Listening(addresses));
            }
            Some(Message::Parent(addresses)) => {
                let parent = self.switch.dial(&addresses);
                self.switch.send(parent, &Message::Child(self.node));
            }
            Some(Message::Child(child)) => {
                self.children.insert(peer);
                self.switch.send([self.root], &Message::Child(child));
            }
            Some(Message::Ask { round, question, patience }) => {
                self.on_question(peer, round, question, patience)
            }
            Some(Message::Answer { round, nodes, answer }) => {
                if let Some(merger) = self.rounds.get_mut(&round).and_then(|it| it.merger.as_mut())
                    && merger.awaited.remove(&peer)
                {
                    P::merge(&mut merger.answer, answer);
                    merger.nodes.extend(nodes);
                }
            }
            Some(Message::Tell(question)) => (self.emit)(MemberEvent::Told(question)),
            Some(_) => self.switch.close(peer),
            None => {
                self.children.remove(&peer);
                let mergers = self.rounds.values_mut().filter_map(|round| round.merger.as_mut());
                mergers.for_each(|merger| _ = merger.awaited.remove(&peer));
                return peer != self.root;
            }
        }
        true
    }

    fn on_question(&mut self, asker: Peer, round: u64, question: P::Question, patience: Option<Duration>) {
        if let Some(known) = self.rounds.get_mut(&round) {
            return known.direct.push(asker);
        }
        let mut state = Round { own: None, merger: None, direct: Vec::new() };
        match patience.filter(|_| !self.children.is_empty()).map(|it| it.min(LONGEST_SEARCH)) {
            Some(patience) => {
                let ask =
                    Message::Ask { round, question: question.clone(), patience: Some(patience * 2 / 3) };
                self.switch.send(self.children.iter().copied(), &ask);
                let (answer, nodes) = Default::default();
                let (awaited, deadline) = (self.children.clone(), Instant::now() + patience);
                state.merger = Some(Merger { asker, answer, nodes, awaited, deadline });
            }
            None => state.direct.push(asker),
        }
        if self.rounds.len() >= KEPT_ROUNDS {
            self.rounds.pop_first();
        }
        self.rounds.insert(round, state);
        (self.emit)(MemberEvent::Asked { round, question });
    }

    fn on_own_answer(&mut self, round: u64, answer: P::Answer) {
        let Some(state) = self.rounds.get_mut(&round) else { return };
        if let Some(merger) = &mut state.merger {
            P::merge(&mut merger.answer, answer.clone());
            merger.nodes.insert(self.node);
        }
        state.own = Some(answer);
    }

    fn pass_answers_on(&mut self) {
        for (&round, state) in &mut self.rounds {
            let is_due = |it: &mut Merger<P>| {
                (it.awaited.is_empty() && it.nodes.contains(&self.node)) || it.deadline <= Instant::now()
            };
            if let Some(Merger { asker, answer, nodes, .. }) = state.merger.take_if(is_due) {
                self.switch.send([asker], &Message::Answer { round, nodes, answer });
            }
            if let Some(answer) = state.own.as_ref().filter(|_| !state.direct.is_empty()).cloned() {
                let message = Message::Answer { round, nodes: [self.node].into(), answer };
                self.switch.send(state.direct.drain(..), &message);
            }
        }
    }
}
