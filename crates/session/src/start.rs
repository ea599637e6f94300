//! Starts the agents or waits for them, and then for the ranks.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rankscope_debug::{Change, State};
use rankscope_model::{Observation, RankSet, Report, report};
use rustix::fs::{FlockOperation, MemfdFlags};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::Session;
use crate::agents::Agents;

/// Once some ranks are there, the prompt appears when no other has come for so long.
const STRAGGLERS: Duration = Duration::from_secs(30);
/// The same where the launcher does not say how many there are.
const UNANNOUNCED: Duration = Duration::from_secs(1);
/// For a launcher to leave, after its ranks have been killed.
pub const LAUNCHER_LEAVES: Duration = Duration::from_secs(10);
const GLANCE: Duration = Duration::from_millis(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "there is no folder for the debugger's files ({0})\nhelp: set RANKSCOPE_CACHE to a folder of yours"
    )]
    NoFolder(String),
    #[error("cannot start the debugger: {0}")]
    Io(#[from] io::Error),
    #[error("the debugger's agent ended before it had any rank{0}")]
    NoAgent(String),
    #[error(
        "another prompt of yours is listening already\nhelp: give this one a name with --listen=NAME, and its job --connect=NAME"
    )]
    Occupied,
    /// The report says why, if it has findings.
    #[error(
        "the job ended before a program to debug had reached its entry point\nhelp: if it is one of the system's \
         own, or has no debug info and runs behind a script, name it with --program"
    )]
    Ended(Box<Report>),
    #[error("no rank could be taken: {0}")]
    Refused(String),
}

/// Where agents find the prompt: the first by the socket, if it is on this node, and others by the folder.
pub struct Rendezvous {
    pub socket: String,
    pub folder: PathBuf,
}

/// Makes the command that starts the first agent, or all of them.
pub type Starter = Arc<dyn Fn(&Rendezvous) -> io::Result<Command> + Send + Sync>;

#[derive(Clone)]
pub enum Origin {
    Launch(Starter),
    /// To these ranks, which are on this node.
    Attach(Starter, RankSet),
    /// The command is a step of the scheduler's job.
    Step(Starter),
    /// For a batch job that calls the prompt of this name.
    Listen(String),
}

#[derive(Clone)]
pub struct Plan {
    pub origin: Origin,
    pub job: report::Job,
    pub report: fn(&[Observation], report::Job) -> Report,
    /// Shows a line of the launcher's, while there is no prompt yet.
    pub show: fn(&str),
}

/// Beside the probe's file, which all nodes share.
fn folder_named(name: &str) -> Result<PathBuf, Error> {
    Ok(rankscope_cluster::probe_file::install().map_err(Error::NoFolder)?.with_file_name("jobs").join(name))
}

pub fn folder_of_prompt(name: &str) -> Result<PathBuf, Error> {
    folder_named(&format!("prompt-{name}"))
}

/// What a session has started, or holds.
pub enum Helper {
    /// In a session of its own, so that no signal from the terminal reaches it.
    Process { child: Child, owns_launcher: bool, is_ending: bool, complaints: Option<File> },
    /// Keeps other prompts from listening under the same name.
    Lock { _file: File },
}

impl Helper {
    fn spawn(mut command: Command, owns_launcher: bool, complaints: Option<File>) -> io::Result<Self> {
        // SAFETY: the call is safe between `fork` and `exec`.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        Ok(Self::Process { child: command.spawn()?, owns_launcher, is_ending: false, complaints })
    }

    fn has_ended(&mut self) -> bool {
        matches!(self, Self::Process { .. }) && self.living().is_none()
    }

    /// Until we reap it, its pid and its group are not another's.
    fn living(&mut self) -> Option<Pid> {
        let Self::Process { child, .. } = self else { return None };
        matches!(child.try_wait(), Ok(None)).then(|| Pid::from_child(child))
    }

    fn complaint(&mut self) -> String {
        let mut text = String::new();
        if let Self::Process { complaints: Some(file), .. } = self {
            let _ = file.rewind().and_then(|()| file.take(1 << 16).read_to_string(&mut text));
        }
        text.lines().next().map(|line| format!(": {line}")).unwrap_or_default()
    }

    /// A script around the launcher must not go on to its next step either.
    pub fn end_launcher(&mut self) {
        if let (Some(group), Self::Process { owns_launcher: true, is_ending: is_ending @ false, .. }) =
            (self.living(), self)
        {
            *is_ending = true;
            let _ = kill_process_group(group, Signal::TERM);
        }
    }

    /// A job that has been let go is not waited for.
    pub fn finish(mut self, is_over: bool) {
        let (started, is_ending) = (Instant::now(), matches!(self, Self::Process { is_ending: true, .. }));
        while (is_ending || is_over) && self.living().is_some() && started.elapsed() < LAUNCHER_LEAVES {
            std::thread::sleep(Duration::from_millis(2));
        }
        if let Some(group) = self.living().filter(|_| is_ending) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        if let Self::Process { mut child, .. } = self {
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}

fn rendezvous() -> Result<Rendezvous, Error> {
    let name = format!("debug-{}-{:x}", std::process::id(), rankscope_tree::wall_clock());
    Ok(Rendezvous { folder: folder_named(&name)?, socket: format!("rankscope-{name}") })
}

fn start_near(starter: &Starter, owns_launcher: bool) -> Result<(Agents, Helper), Error> {
    let place = rendezvous()?;
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&place.socket)?)?;
    listener.set_nonblocking(true)?;
    let mut helper = Helper::spawn(starter(&place)?, owns_launcher, None)?;
    let mut agents = Agents::new(place.folder);
    loop {
        // The agent of a short job may have called, and be gone.
        let has_ended = helper.has_ended();
        match listener.accept().and_then(|(stream, _)| agents.connect(stream)) {
            Ok(()) => return Ok((agents, helper)),
            Err(_) if has_ended => return Err(Error::NoAgent(String::new())),
            Err(_) => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

fn start_step(starter: &Starter) -> Result<(Agents, Helper), Error> {
    let place = rendezvous()?;
    let (mut command, mut agents) = (starter(&place)?, Agents::new(place.folder));
    agents.open_tree()?;
    // Not a pipe: the step must outlive us, to take the breakpoints out.
    let complaints =
        File::from(rustix::fs::memfd_create("complaints", MemfdFlags::CLOEXEC).map_err(io::Error::from)?);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(complaints.try_clone()?);
    Ok((agents, Helper::spawn(command, false, Some(complaints))?))
}

fn listen(name: &str) -> Result<(Agents, Helper), Error> {
    let folder = folder_of_prompt(name)?;
    let path = folder.with_file_name(format!("lock-{name}"));
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let file = File::create(path)?;
    // Some file systems have no locks, and we do without.
    if rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)
        == Err(rustix::io::Errno::WOULDBLOCK)
    {
        return Err(Error::Occupied);
    }
    let mut agents = Agents::new(folder);
    agents.open_tree()?;
    Ok((agents, Helper::Lock { _file: file }))
}

impl Session {
    /// Returns when the ranks stand still. The events that say so are yet to be taken.
    pub fn open(plan: Plan) -> Result<Self, Error> {
        let (agents, helper) = match &plan.origin {
            Origin::Launch(starter) => start_near(starter, true)?,
            Origin::Attach(starter, _) => start_near(starter, false)?,
            Origin::Step(starter) => start_step(starter)?,
            Origin::Listen(name) => listen(name)?,
        };
        let mut session = Self::new(plan, agents, Some(helper));
        while !session.is_ready()? {
            session.hear(GLANCE);
            session.digest.take_notices().iter().for_each(|line| (session.plan.show)(line));
            if std::mem::take(&mut session.digest.is_holding_job_up) {
                session.agents.tell(rankscope_cluster::debugging::Question::GoOn);
            }
        }
        let absent = RankSet::below(session.size).without(&session.states.keys().copied().collect());
        let why = match session.plan.origin {
            Origin::Attach(..) => "on another node, or ended; --job reaches all nodes of a Slurm job",
            _ => "it has not started a program to debug, or its node cannot be reached",
        };
        session.change(&absent, Change::Became(State::Lost(why.to_owned())));
        Ok(session)
    }

    fn failure_to_start(&mut self) -> Error {
        self.show_unseen_output();
        let reason = |state: &State| if let State::Lost(why) = state { Some(why.clone()) } else { None };
        match self.states.values().find_map(reason) {
            Some(why) => Error::Refused(why),
            None if self.over.is_some() => Error::Ended((self.plan.report)(&self.verdict, self.job()).into()),
            None => Error::NoAgent(self.helper.as_mut().map(Helper::complaint).unwrap_or_default()),
        }
    }

    fn is_ready(&mut self) -> Result<bool, Error> {
        let is_deserted = self.helper.as_mut().is_some_and(Helper::has_ended);
        if is_deserted {
            self.agents.await_last_words();
            self.hear(GLANCE);
        }
        let (quiet, present) = (self.last_progress.elapsed(), self.states.len() as u64);
        let is_complete = match &self.plan.origin {
            Origin::Attach(_, ranks) => present >= ranks.len(),
            _ => present >= self.size.into() && (!self.is_size_open || quiet > UNANNOUNCED),
        };
        let is_settled = present > 0 && ((is_complete && self.running.is_empty()) || quiet > STRAGGLERS);
        let is_all_lost = self.states.values().all(|state| matches!(state, State::Lost(_)));
        if is_deserted || self.over.is_some() || (is_settled && is_all_lost) {
            self.helper.iter_mut().for_each(Helper::end_launcher);
            return Err(self.failure_to_start());
        }
        Ok(is_settled)
    }
}
