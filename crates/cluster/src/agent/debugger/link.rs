//! An agent's way to the prompt: a line on its own node, or a tree of which the prompt is the root.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};

use mio::unix::SourceFd;
use mio::{Interest, Registry};
use rankscope_debug::Refusal;
use rankscope_tree::{Member, MemberEvent};
use rustix::event::{EventfdFlags, eventfd};

use crate::agent::NEWS;
use crate::debugging::{Answer, Debuggers, Down, Line, News, Up};

pub enum Link {
    Near(Line, Receiver<Option<Down>>),
    Far(Member<Debuggers>),
}

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Heard {
    Question(Down),
    Gone,
}

/// Wakes the agent's loop from another thread.
fn bell(registry: &Registry) -> io::Result<impl Fn() + Send + use<>> {
    let counter: Arc<OwnedFd> = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into();
    registry.register(&mut SourceFd(&counter.as_raw_fd()), NEWS, Interest::READABLE)?;
    Ok(move || _ = rustix::io::write(&*counter, &1_u64.to_ne_bytes()))
}

impl Link {
    pub fn near(socket: &str, registry: &Registry) -> io::Result<Self> {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket)?)?;
        let ((sender, questions), ring) = (mpsc::channel(), bell(registry)?);
        Ok(Self::Near(Line::new(stream, move |it| sender.send(it).map_or((), |()| ring()))?, questions))
    }

    pub fn far(folder: &Path, job: &str, registry: &Registry) -> io::Result<Self> {
        Member::join(folder, job, &crate::host_name(), bell(registry)?).map(Self::Far)
    }

    pub fn next(&self) -> Option<Heard> {
        match self {
            Self::Near(_, questions) => Some(questions.try_recv().ok()?.map_or(Heard::Gone, Heard::Question)),
            Self::Far(member) => loop {
                return Some(match member.events.try_recv() {
                    Ok(MemberEvent::Asked { round, question }) => Heard::Question((Some(round), question)),
                    Ok(MemberEvent::Told(question)) => Heard::Question((None, question)),
                    Ok(MemberEvent::Alone) | Err(TryRecvError::Disconnected) => Heard::Gone,
                    Ok(_) => continue,
                    Err(TryRecvError::Empty) => return None,
                });
            },
        }
    }

    pub fn answer(&self, round: u64, answer: Answer) {
        match self {
            Self::Far(member) => member.answer(round, answer),
            Self::Near(line, _) => {
                let ranks = answer.answers.ranks();
                if !line.send(&Up::Answer(round, answer.into())) {
                    let refusal =
                        Refusal::because("the answers are too large together; ask fewer ranks, or for less");
                    let answers = [(ranks, Err(refusal))].into_iter().collect();
                    line.send(&Up::Answer(round, Answer { answers, ..Answer::default() }.into()));
                }
            }
        }
    }

    pub fn tell(&self, news: Vec<News>) {
        match self {
            Self::Near(line, _) => _ = line.send(&Up::News(news)),
            Self::Far(member) => member.notify(news),
        }
    }

    /// Waits a moment until all that has been said is on its way.
    pub fn close(self) {
        if let Self::Far(member) = self {
            member.leave();
        }
    }
}
