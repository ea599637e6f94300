//! What the engine and a rank's helper say to each other, as lines of JSON.

use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rankscope_debug::{Answer, Breakpoint, BreakpointId, Cause, Change, Motion, Query, Reply, Stop};
use rankscope_model::end::End;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub rank: u32,
    pub pid: i32,
    /// The path of the rank's `libcuda`, and where that starts in it.
    pub library: (String, u64),
    pub my_code: Vec<PathBuf>,
    pub job_started: Option<(i64, i64)>,
}

/// Each gets one answer, in their order.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Answered with `Bytes`: the address of the function that the rank must call before `Connect`, if any.
    Introduce(Setup),
    Connect,
    /// Answered as `Introduce` is. If there is a function, `Detach` follows its call.
    PrepareToDetach,
    Detach,
    /// Answered with `Placed`.
    Set(Breakpoint),
    Delete(BreakpointId),
    CountHits,
    /// Answered with `Bytes`.
    Read {
        address: u64,
        length: usize,
    },
    Write {
        address: u64,
        bytes: Vec<u8>,
    },
    /// Answered with the `State` of the thread in focus, if that is wanted and there is one.
    Halt {
        wants_thread: bool,
    },
    Resume {
        frame: Option<u32>,
        motion: Motion,
    },
    Ask {
        frame: Option<u32>,
        query: Query,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Answer(Answer),
    Change(Change),
    /// The GPUs are suspended, and the host is to stop too. There may be no GPU thread left to show.
    Stopped(Cause, Option<Stop>),
    /// Comes before the stop at a fault, for the verdict.
    Faulted(Box<End>),
    /// Attaching or detaching is through, so the driver's threads need not run any longer.
    Settled,
    /// The GPUs cannot be debugged, for this reason.
    Failed(String),
}

pub fn function_reply(address: Option<u64>) -> Reply {
    Reply::Bytes(address.iter().flat_map(|it| it.to_le_bytes()).collect())
}

pub struct Channel {
    pub socket: UnixStream,
    received: Vec<u8>,
    /// No line ends before this.
    searched: usize,
}

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, received: Vec::new(), searched: 0 }
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut rest = &line[..];
        while !rest.is_empty() {
            match rustix::net::send(&self.socket, rest, rustix::net::SendFlags::NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(rustix::io::Errno::INTR) => {}
                Err(why) => return Err(why.into()),
            }
        }
        Ok(())
    }

    pub fn has_more(&self) -> bool {
        self.received[self.searched..].contains(&b'\n')
    }

    /// None if nothing has come in time, and an error once the other side has gone.
    pub fn receive<T: DeserializeOwned>(&mut self, patience: Duration) -> io::Result<Option<T>> {
        let deadline = Instant::now() + patience;
        loop {
            if let Some(end) = self.received[self.searched..].iter().position(|&it| it == b'\n') {
                let line: Vec<u8> =
                    self.received.drain(..=std::mem::take(&mut self.searched) + end).collect();
                return Ok(Some(serde_json::from_slice(&line)?));
            }
            self.searched = self.received.len();
            let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
            match poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], left.as_ref()) {
                Ok(0) => return Ok(None),
                Ok(_) => {
                    let mut chunk = [0; 1 << 16];
                    match self.socket.read(&mut chunk)? {
                        0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                        count => self.received.extend(&chunk[..count]),
                    }
                }
                Err(rustix::io::Errno::INTR) => {}
                Err(why) => return Err(why.into()),
            }
        }
    }
}
