//! The agent that asks. It gives each member its place, and knows who has not answered.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};
use std::{fs, io};

use mio::Waker;

use crate::card::{self, Card};
use crate::mail::{self, Mailbox};
use crate::message::Message;
use crate::switch::{Peer, Switch};
use crate::{Node, Nodes, Protocol, parent_of, wall_clock};

const IDLE: Duration = Duration::from_secs(5);

pub enum RootEvent<P: Protocol> {
    Joined { node: Node, group: String, host: String },
    Notice(Node, P::Notice),
    Left(Node),
}

#[derive(Default)]
pub struct Gathered<A> {
    pub answer: A,
    pub nodes: Nodes,
    /// Those that were asked, and have left or stayed silent.
    pub missing: Nodes,
}

enum Command<P: Protocol> {
    Ask { group: String, question: P::Question, patience: Duration, result: Sender<Gathered<P::Answer>> },
    Tell { group: String, question: P::Question },
    StopMail,
}

/// Dropping it removes the job's folder.
pub struct Root<P: Protocol> {
    folder: PathBuf,
    commands: Sender<Command<P>>,
    waker: Arc<Waker>,
    pub events: Receiver<RootEvent<P>>,
}

impl<P: Protocol> Root<P> {
    /// Makes the job's key, and leaves it in `folder`. `wake` is called after each event.
    pub fn open(folder: &Path, wake: impl Fn() + Send + 'static) -> io::Result<Self> {
        let _ = fs::remove_dir_all(folder);
        card::make_folder(folder)?;
        let (mut switch, waker) = Switch::<P>::new()?;
        (switch.key, switch.mailbox) = (card::random()?, Some(Mailbox::open(folder, mail::ROOT)?));
        let addresses = switch.listen().unwrap_or_default();
        Card { version: P::VERSION.to_owned(), key: switch.key, addresses }.write(folder)?;
        let ((commands, inbox), (outbox, events)) = (mpsc::channel(), mpsc::channel());
        let emit = Box::new(move |event| outbox.send(event).map_or((), |()| wake()));
        let (seats, by_peer, lines, rounds) = Default::default();
        let hub = Hub { switch, emit, seats, by_peer, lines, rounds, last_node: 0, last_round: 0 };
        std::thread::Builder::new().spawn(move || hub.run(&inbox))?;
        Ok(Self { folder: folder.to_owned(), commands, waker, events })
    }

    fn command(&self, command: Command<P>) {
        let _ = (self.commands.send(command), self.waker.wake());
    }

    /// The result comes after `patience` at the latest. A member that has let one round pass is
    /// still asked, but is not waited for until it is heard again.
    pub fn ask(
        &self,
        group: &str,
        question: P::Question,
        patience: Duration,
    ) -> Receiver<Gathered<P::Answer>> {
        let (result, receiver) = mpsc::channel();
        self.command(Command::Ask { group: group.to_owned(), question, patience, result });
        receiver
    }

    pub fn tell(&self, group: &str, question: P::Question) {
        self.command(Command::Tell { group: group.to_owned(), question });
    }

    /// No more members are expected. If none needs the folder, it is removed now, key and all.
    pub fn close_doors(&self) {
        self.command(Command::StopMail);
    }
}

impl<P: Protocol> Drop for Root<P> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
        self.commands = mpsc::channel().0;
        let _ = self.waker.wake();
    }
}

struct Seat {
    peer: Peer,
    group: String,
    /// Where it listens; `None` until it has been asked to, and has said so.
    addresses: Option<Vec<SocketAddr>>,
    /// The children that wait for those addresses.
    waiting: Vec<Peer>,
    /// Once that has confirmed it.
    parent: Option<Node>,
    is_silent: bool,
}

struct Round<P: Protocol> {
    question: P::Question,
    gathered: Gathered<P::Answer>,
    /// Those whose merged answers are still to come.
    heads: Nodes,
    /// When all who are missing are asked directly, unless that has been done.
    bypass_at: Option<Instant>,
    deadline: Instant,
    result: Sender<Gathered<P::Answer>>,
}

struct Hub<P: Protocol> {
    switch: Switch<P>,
    emit: Box<dyn Fn(RootEvent<P>) + Send>,
    seats: BTreeMap<Node, Seat>,
    by_peer: BTreeMap<Peer, Node>,
    /// Each group's members with TCP, in the order of their joining.
    lines: HashMap<String, Vec<Node>>,
    rounds: BTreeMap<u64, Round<P>>,
    last_node: Node,
    last_round: u64,
}

impl<P: Protocol> Hub<P> {
    fn run(mut self, commands: &Receiver<Command<P>>) {
        loop {
            let next = self.rounds.values().map(|round| round.bypass_at.unwrap_or(round.deadline)).min();
            let patience = next.map_or(IDLE, |at| at.saturating_duration_since(Instant::now()));
            for (peer, message) in self.switch.wait(patience) {
                self.on_arrival(peer, message);
            }
            loop {
                match commands.try_recv() {
                    Ok(command) => self.obey(command),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            self.advance_rounds();
        }
    }

    fn admit(&mut self, peer: Peer, group: String, host: String) {
        self.last_node += 1;
        let node = self.last_node;
        self.switch.send([peer], &Message::Welcome { node, clock: wall_clock() });
        if matches!(peer, Peer::Tcp(_)) {
            let line = self.lines.entry(group.clone()).or_default();
            if let Some(parent) = parent_of(line.len()).and_then(|at| self.seats.get_mut(&line[at])) {
                match &parent.addresses {
                    Some(addresses) => self.switch.send([peer], &Message::Parent(addresses.clone())),
                    None if parent.waiting.is_empty() => self.switch.send([parent.peer], &Message::Listen),
                    None => {}
                }
                parent.waiting.push(peer);
            }
            line.push(node);
        }
        let seat = Seat {
            peer,
            group: group.clone(),
            addresses: None,
            waiting: Vec::new(),
            parent: None,
            is_silent: false,
        };
        self.seats.insert(node, seat);
        self.by_peer.insert(peer, node);
        (self.emit)(RootEvent::Joined { node, group, host });
    }

    fn on_arrival(&mut self, peer: Peer, message: Option<Message<P>>) {
        let Some((node, seat)) = self.by_peer.get(&peer).and_then(|&it| Some((it, self.seats.get_mut(&it)?)))
        else {
            return match message {
                Some(Message::Join { group, host }) => self.admit(peer, group, host),
                Some(_) => self.switch.close(peer),
                None => {}
            };
        };
        match message {
            Some(Message::Listening(addresses)) => {
                self.switch.send(seat.waiting.drain(..), &Message::Parent(addresses.clone()));
                seat.addresses = Some(addresses);
            }
            Some(Message::Child(child)) => {
                self.seats.get_mut(&child).into_iter().for_each(|it| it.parent = Some(node))
            }
            Some(Message::Answer { round, nodes, answer }) => self.on_answer(node, round, nodes, answer),
            Some(Message::Notice(notice)) => {
                seat.is_silent = false;
                (self.emit)(RootEvent::Notice(node, notice));
            }
            Some(_) => self.switch.close(peer),
            None => {
                self.seats.remove(&node);
                self.by_peer.remove(&peer);
                self.rounds.values_mut().for_each(|round| _ = round.heads.remove(&node));
                (self.emit)(RootEvent::Left(node));
            }
        }
    }

    fn on_answer(&mut self, from: Node, round: u64, nodes: Nodes, answer: P::Answer) {
        for node in &nodes {
            self.seats.get_mut(node).into_iter().for_each(|seat| seat.is_silent = false);
        }
        let Some(Round { gathered, heads, .. }) = self.rounds.get_mut(&round) else { return };
        heads.remove(&from);
        // Nobody may count twice. Those who are left out with it are asked directly.
        if nodes.is_disjoint(&gathered.nodes) {
            P::merge(&mut gathered.answer, answer);
            nodes.iter().for_each(|node| _ = gathered.missing.remove(node));
            gathered.nodes.extend(nodes);
        }
    }

    fn obey(&mut self, command: Command<P>) {
        match command {
            Command::Ask { group, question, patience, result } => {
                self.start_round(&group, question, patience, result)
            }
            Command::Tell { group, question } => {
                let peers = self.seats.values().filter(|seat| seat.group == group).map(|seat| seat.peer);
                self.switch.send(peers, &Message::Tell(question));
            }
            Command::StopMail if self.by_peer.keys().all(|peer| matches!(peer, Peer::Tcp(_))) => {
                self.switch.mailbox.take().into_iter().for_each(Mailbox::remove_folder)
            }
            Command::StopMail => {}
        }
    }

    fn start_round(
        &mut self,
        group: &str,
        question: P::Question,
        patience: Duration,
        result: Sender<Gathered<P::Answer>>,
    ) {
        let members = || self.seats.iter().filter(|(_, seat)| seat.group == group);
        let has_parent =
            |seat: &Seat| seat.parent.and_then(|it| self.seats.get(&it)).is_some_and(|it| !it.is_silent);
        let heads: Vec<_> = members().filter(|(_, seat)| !has_parent(seat)).collect();
        self.last_round += 1;
        let (round, now) = (self.last_round, Instant::now());
        for is_silent in [false, true] {
            let ask = Message::Ask {
                round,
                question: question.clone(),
                patience: (!is_silent).then_some(patience / 3),
            };
            self.switch.send(heads.iter().filter(|it| it.1.is_silent == is_silent).map(|it| it.1.peer), &ask);
        }
        let missing = members().map(|(node, _)| *node).collect();
        let state = Round {
            question,
            gathered: Gathered { answer: Default::default(), nodes: Nodes::new(), missing },
            heads: heads.iter().filter(|(_, seat)| !seat.is_silent).map(|(node, _)| **node).collect(),
            bypass_at: Some(now + patience / 2),
            deadline: now + patience,
            result,
        };
        self.rounds.insert(round, state);
    }

    fn advance_rounds(&mut self) {
        let now = Instant::now();
        for (round, mut state) in std::mem::take(&mut self.rounds) {
            let missing = || state.gathered.missing.iter().filter_map(|node| self.seats.get(node));
            if state.bypass_at.take_if(|at| *at <= now || state.heads.is_empty()).is_some() {
                let ask = Message::Ask { round, question: state.question.clone(), patience: None };
                self.switch.send(missing().map(|seat| seat.peer), &ask);
            }
            if now < state.deadline && missing().any(|seat| !seat.is_silent) {
                self.rounds.insert(round, state);
                continue;
            }
            for node in &state.gathered.missing {
                self.seats.get_mut(node).into_iter().for_each(|seat| seat.is_silent = true);
            }
            let _ = state.result.send(state.gathered);
        }
    }
}
