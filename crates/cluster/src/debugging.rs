//! What a prompt and the agents of its job say to each other, and the line between them on one node.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use rankscope_debug::{Breakpoint, Change, Merged, Request, Stream};
use rankscope_model::end::End;
use rankscope_model::{Location, Observation, Rank, RankSet};
use rankscope_tree::{Protocol, wire};
use rankscope_waits::Shown;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A prompt says something this often to agents on other nodes, which cannot see it die.
pub const HEARTBEAT: Duration = Duration::from_secs(10);

/// How the agents come to a prompt.
#[derive(Clone, Debug)]
pub struct Debugging {
    pub purpose: Purpose,
    /// The abstract socket of a prompt on the first agent's own node.
    pub socket: Option<String>,
    /// Where the other agents find the prompt's card.
    pub folder: PathBuf,
    /// After so long without a prompt, ranks are let go.
    pub patience: Duration,
    /// The name of the executable to take, where the job runs several.
    pub program: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The prompt has started the job.
    Launch,
    /// A batch job waits for a prompt, before its ranks start or when one fails. The user is told to type `command`.
    Connect { on_fault: bool, command: String },
    /// The ranks were running without us. Their launch has this name on all nodes.
    Attach(String),
}

impl Purpose {
    pub fn is_on_fault(&self) -> bool {
        matches!(self, Self::Connect { on_fault: true, .. })
    }
}

/// Of `--trace-at` or `--break-at`. The breakpoint's id is its position among them.
#[derive(Clone, Debug)]
pub struct Tracepoint {
    pub spec: String,
    pub breakpoint: Breakpoint,
}

#[derive(Clone, Debug)]
pub struct Debuggers;

#[derive(Clone, Serialize, Deserialize)]
pub enum Question {
    /// The prompt has chosen this job.
    Begin,
    Ask(Request),
    /// Where all ranks are and how any are failing, with their values compared to this failure's.
    Look(Option<Box<End>>),
    Locate(Vec<(Rank, Vec<u64>)>),
    /// The output up to [`News::Full`] has been shown.
    GoOn,
    /// From now on, output also goes where it would have gone.
    PassOutputOn,
    Heartbeat,
    /// Let all ranks go.
    Leave,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Answer {
    pub answers: Merged<rankscope_debug::Answer>,
    pub seen: Observation,
    pub records: Vec<Shown>,
    pub places: Vec<((Rank, Vec<u64>), Location)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum News {
    /// This agent will tell when the launcher ends.
    HasLauncher,
    /// The launcher reaches for other nodes.
    GoesOut,
    /// A script takes the launcher's output, and may need that of the ranks.
    IsRedirected,
    /// `size` is 0 where the launcher does not say.
    Adopted {
        rank: Rank,
        size: u32,
    },
    /// Without a rank, it is the launcher's or a script's.
    Line(Option<Rank>, Stream, String),
    /// No more output is read until [`Question::GoOn`].
    Full,
    Changed(RankSet, Change),
    Remark(String),
    /// What `run` would have reported on.
    Verdict(Vec<Observation>),
    Over(i32),
}

impl Protocol for Debuggers {
    const VERSION: &'static str = concat!("rankscope debug ", env!("CARGO_PKG_VERSION"));
    type Question = Question;
    type Answer = Answer;
    type Notice = Vec<News>;

    fn merge(answer: &mut Answer, other: Answer) {
        answer.answers.merge(other.answers);
        answer.seen.merge(other.seen);
        answer.records.extend(other.records);
        answer.places.extend(other.places);
    }
}

/// Down the [`Line`]: a question, with its round if it is to be answered.
pub type Down = (Option<u64>, Question);

#[derive(Serialize, Deserialize)]
pub enum Up {
    Answer(u64, Box<Answer>),
    News(Vec<News>),
}

/// Between a prompt and an agent on its own node, which then opens no port. Dropping it hangs up.
pub struct Line(UnixStream);

fn read_message<T: DeserializeOwned>(from: &mut impl Read) -> Option<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length).ok()?;
    let length = Some(u32::from_le_bytes(length) as usize).filter(|&it| it <= wire::LARGEST_MESSAGE)?;
    let mut bytes = vec![0; length];
    from.read_exact(&mut bytes).ok()?;
    wire::decode(&bytes).ok()
}

impl Line {
    /// A thread hands each message to `deliver`, and at last `None`. Refuses another user's process.
    pub fn new<T: DeserializeOwned>(
        stream: UnixStream,
        deliver: impl Fn(Option<T>) + Send + 'static,
    ) -> io::Result<Self> {
        if rustix::net::sockopt::socket_peercred(&stream)?.uid != rustix::process::geteuid() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let mut incoming = BufReader::new(stream.try_clone()?);
        std::thread::Builder::new().spawn(move || {
            std::iter::from_fn(|| read_message(&mut incoming)).for_each(|it| deliver(Some(it)));
            deliver(None);
        })?;
        Ok(Self(stream))
    }

    /// Returns false if the message is too large. That the other end is gone is told by `deliver`.
    pub fn send(&self, message: &impl Serialize) -> bool {
        let Some(bytes) = wire::encode(message) else { return false };
        let _ = (&self.0).write_all(&[&(bytes.len() as u32).to_le_bytes()[..], &bytes].concat());
        true
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}
