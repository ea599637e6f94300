//! All links of one agent, over TCP or through the job's folder.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};

use crate::link::Link;
use crate::mail::{self, Mailbox};
use crate::message::Message;
use crate::wire::{self, Key, Refused, Session};
use crate::{Protocol, dial};

const WAKER: Token = Token(0);
const LISTENER: Token = Token(1);
const STRANGERS_STAY: Duration = Duration::from_secs(10);
const MOST_STRANGERS: usize = 1024;
/// Between looks into the mailbox while letters are coming, and while none are.
const MAIL_PACE: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];
const MAIL_QUIETS_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Tcp(usize),
    Mail(u64),
}

/// `None` when the link has closed.
pub type Arrival<P> = (Peer, Option<Message<P>>);

pub struct Switch<P: Protocol> {
    poll: Poll,
    pub key: Key,
    listener: Option<TcpListener>,
    links: BTreeMap<usize, Link>,
    last_token: usize,
    pub mailbox: Option<Mailbox>,
    last_look: Instant,
    last_letter: Option<Instant>,
    arrivals: Vec<Arrival<P>>,
}

impl<P: Protocol> Switch<P> {
    pub fn new() -> io::Result<(Self, Arc<Waker>)> {
        let poll = Poll::new()?;
        let waker = Arc::new(Waker::new(poll.registry(), WAKER)?);
        let switch = Self {
            poll,
            key: Key::default(),
            listener: None,
            links: BTreeMap::new(),
            last_token: LISTENER.0,
            mailbox: None,
            last_look: Instant::now(),
            last_letter: None,
            arrivals: Vec::new(),
        };
        Ok((switch, waker))
    }

    pub fn listen(&mut self) -> io::Result<Vec<SocketAddr>> {
        let (listener, addresses) = dial::listen()?;
        listener.set_nonblocking(true)?;
        let listener = self.listener.insert(TcpListener::from_std(listener));
        self.poll.registry().register(listener, LISTENER, Interest::READABLE)?;
        Ok(addresses)
    }

    fn add(&mut self, mut link: Link) -> Option<Peer> {
        self.last_token += 1;
        let _ = link.stream.set_nodelay(true);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut link.stream, Token(self.last_token), interest).ok()?;
        self.links.insert(self.last_token, link);
        Some(Peer::Tcp(self.last_token))
    }

    /// Blocks for a few seconds at most.
    pub fn dial(&mut self, addresses: &[SocketAddr]) -> Option<Peer> {
        let (stream, session) = dial::dial(addresses, self.key, P::VERSION)?;
        stream.set_nonblocking(true).ok()?;
        self.add(Link { stream: TcpStream::from_std(stream), session, unproven_since: None })
    }

    fn accept(&mut self) {
        while let Some(Ok((stream, _))) = self.listener.as_ref().map(TcpListener::accept) {
            if let Ok(session) = Session::new(&self.key, P::VERSION, false) {
                self.add(Link { stream, session, unproven_since: Some(Instant::now()) });
            }
            if self.last_token.is_multiple_of(64) {
                self.dismiss_strangers();
            }
        }
    }

    /// The oldest go first.
    fn dismiss_strangers(&mut self) {
        let strangers = self.links.iter().rev().filter_map(|(&token, it)| Some((token, it.unproven_since?)));
        let overdue = strangers
            .enumerate()
            .filter(|(younger, (_, since))| *younger >= MOST_STRANGERS || since.elapsed() > STRANGERS_STAY);
        for token in overdue.map(|(_, (token, _))| token).collect::<Vec<_>>() {
            self.links.remove(&token);
        }
    }

    pub fn close(&mut self, peer: Peer) {
        if let Peer::Tcp(token) = peer {
            self.links.remove(&token);
        }
        self.arrivals.push((peer, None));
    }

    /// A message that is too large is not sent, and so counts as missing.
    pub fn send(&mut self, peers: impl IntoIterator<Item = Peer>, message: &Message<P>) {
        let Some(bytes) = wire::encode(message) else { return };
        for peer in peers {
            let sent = match peer {
                Peer::Tcp(token) => {
                    let Some(link) = self.links.get_mut(&token) else { continue };
                    // What it said last is still to be read, and that will find the link closed.
                    let _ = link.session.send(&bytes).and_then(|()| link.flush());
                    link.session.outgoing.len() <= wire::LARGEST_MESSAGE
                }
                Peer::Mail(to) => {
                    self.last_letter = Some(Instant::now());
                    self.mailbox.as_mut().is_some_and(|mailbox| mailbox.send(to, &bytes).is_ok())
                }
            };
            if !sent {
                self.close(peer);
            }
        }
    }

    /// Says that nothing more will be sent. Returns whether the link is still there.
    pub fn hang_up(&mut self, peer: Peer) -> bool {
        let Peer::Tcp(token) = peer else { return false };
        self.links.get(&token).is_some_and(|link| link.stream.shutdown(std::net::Shutdown::Write).is_ok())
    }

    pub fn is_flushed(&self) -> bool {
        self.links.values().all(|link| link.session.outgoing.is_empty())
    }

    fn deliver(&mut self, peer: Peer, messages: Vec<Vec<u8>>) -> Result<(), Refused> {
        for bytes in messages {
            self.arrivals.push((peer, Some(wire::decode(&bytes)?)));
        }
        Ok(())
    }

    fn until_next_look(&self) -> Option<Duration> {
        let is_quiet = self.last_letter.is_none_or(|at| at.elapsed() > MAIL_QUIETS_AFTER);
        self.mailbox
            .as_ref()
            .map(|_| MAIL_PACE[usize::from(is_quiet)].saturating_sub(self.last_look.elapsed()))
    }

    fn read_mail(&mut self) {
        self.last_look = Instant::now();
        let Some(Ok(letters)) = self.mailbox.as_mut().map(Mailbox::collect) else {
            self.mailbox = None;
            return self.close(Peer::Mail(mail::ROOT));
        };
        for (sender, letter) in letters {
            self.last_letter = Some(Instant::now());
            if self.deliver(Peer::Mail(sender), vec![letter]).is_err() {
                self.close(Peer::Mail(sender));
            }
        }
    }

    /// Waits until something arrives, the waker is used, or `patience` is over.
    pub fn wait(&mut self, patience: Duration) -> Vec<Arrival<P>> {
        let mut events = Events::with_capacity(256);
        let patience = if self.arrivals.is_empty() { patience } else { Duration::ZERO };
        let _ = self.poll.poll(&mut events, Some(self.until_next_look().unwrap_or(patience).min(patience)));
        for token in events.iter().map(|event| event.token()) {
            if token == LISTENER {
                self.accept();
            } else if let Some(link) = self.links.get_mut(&token.0) {
                let mut messages = Vec::new();
                let read = link.read(&mut messages);
                if self.deliver(Peer::Tcp(token.0), messages).and(read).is_err() {
                    self.close(Peer::Tcp(token.0));
                }
            }
        }
        if events.is_empty() {
            self.dismiss_strangers();
        }
        if self.until_next_look() == Some(Duration::ZERO) {
            self.read_mail();
        }
        std::mem::take(&mut self.arrivals)
    }
}
