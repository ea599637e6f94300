//! The engine's end of a rank's helper.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_debug::{Answer, Refusal, Reply};
use rankscope_inspect::Target;
use rankscope_model::Rank;
use rankscope_model::units::file_name;
use rankscope_observe::Observer;

use crate::messages::{Channel, Notice, Order, Setup};

/// The first argument with which our own program becomes a helper.
pub const HELPER_COMMAND: &str = "gpu-helper";
/// The engine serves other ranks too.
const PATIENCE: Duration = Duration::from_secs(15);
const F_SETSIG: i32 = 10;

/// Dropping it makes the helper let the GPUs run.
pub struct Link {
    channel: Channel,
    notices: VecDeque<Notice>,
    /// So many answers will come that nobody waits for any more.
    late_answers: usize,
    pub is_lost: bool,
}

/// The path of the driver in a process, and its start.
pub fn driver_in(target: &Target) -> Option<(String, u64)> {
    let found = target.modules().iter().find(|it| file_name(it.path()).starts_with("libcuda.so"))?;
    Some((found.path().to_owned(), found.start))
}

fn spawn(pid: Pid) -> std::io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    // Only a tracer is sure to be allowed to open this.
    let memory = File::options().read(true).write(true).open(pid.path("mem"))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("rankscope").arg(HELPER_COMMAND).env_remove("LD_PRELOAD").process_group(0);
    command.stdin(OwnedFd::from(theirs)).stdout(memory).stderr(Stdio::null());
    // The driver's client numbers devices as the rank does only with the rank's settings.
    let environment = std::fs::read(pid.path("environ")).unwrap_or_default();
    let settings = environment.split(|&it| it == 0).filter_map(|it| str::from_utf8(it).ok()?.split_once('='));
    command.envs(
        settings.filter(|(name, _)| {
            ["CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH"].contains(name)
        }),
    );
    // On a thread of its own, since the engine's waits for all its children.
    let (sender, outcome) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let child = command.spawn();
        drop(command);
        match child {
            Ok(mut child) => _ = (sender.send(Ok(())), child.wait()),
            Err(why) => _ = sender.send(Err(why)),
        }
    })?;
    outcome.recv().map_err(std::io::Error::other)??;
    let socket = ours.as_raw_fd();
    // SAFETY: plain system calls on our own descriptor. They make each notice wake us as a tracee does.
    unsafe {
        libc::fcntl(socket, libc::F_SETOWN, libc::getpid());
        libc::fcntl(socket, F_SETSIG, libc::SIGCHLD);
        libc::fcntl(socket, libc::F_SETFL, libc::O_ASYNC);
    }
    Ok(ours)
}

impl Link {
    /// Also gives the function that the rank must call with the argument 2 before [`Order::Connect`], if it
    /// has started the driver already. `library` is from [`driver_in`].
    pub fn start(
        observer: &Observer,
        rank: Rank,
        pid: Pid,
        library: (String, u64),
    ) -> Result<(Self, Option<u64>), Refusal> {
        let socket = spawn(pid).map_err(|why| Refusal::because(format!("its helper cannot start: {why}")))?;
        let mut link =
            Self { channel: Channel::new(socket), notices: VecDeque::new(), late_answers: 0, is_lost: false };
        let (my_code, job_started) = (observer.context.my_code.clone(), observer.job_started);
        let setup = Setup { rank: rank.0, pid: pid.0, library, my_code, job_started };
        let function = link.ask_for_function(&Order::Introduce(setup))?;
        Ok((link, function))
    }

    pub fn ask_for_function(&mut self, order: &Order) -> Result<Option<u64>, Refusal> {
        Ok(match self.ask(order)? {
            Reply::Bytes(bytes) => bytes.try_into().ok().map(u64::from_le_bytes),
            _ => None,
        })
    }

    fn receive(&mut self, patience: Duration) -> Option<Notice> {
        loop {
            match self.channel.receive(patience).inspect_err(|_| self.is_lost = true).ok()?? {
                Notice::Answer(_) if self.late_answers > 0 => self.late_answers -= 1,
                notice => return Some(notice),
            }
        }
    }

    pub fn ask(&mut self, order: &Order) -> Answer {
        // A helper that is stuck in the driver is waited for only once.
        let patience = if self.late_answers == 0 { PATIENCE } else { PATIENCE / 30 };
        let deadline = Instant::now() + patience;
        self.is_lost |= self.channel.send(order).is_err();
        while let Some(notice) = self.receive(deadline.saturating_duration_since(Instant::now())) {
            match notice {
                Notice::Answer(answer) => return answer,
                other => self.notices.push_back(other),
            }
        }
        self.late_answers += 1;
        Err(Refusal::because(if self.is_lost {
            "the GPU's debugger has ended"
        } else {
            "the GPU does not answer"
        }))
    }

    /// Global memory, while the GPUs are suspended. Gives the number of bytes.
    pub fn read(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        match self.ask(&Order::Read { address, length: buffer.len().min(1 << 20) }) {
            Ok(Reply::Bytes(bytes)) => buffer.iter_mut().zip(bytes).map(|(own, byte)| *own = byte).count(),
            _ => 0,
        }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Refusal> {
        self.ask(&Order::Write { address, bytes: bytes.to_vec() }).map(drop)
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front().or_else(|| self.receive(Duration::ZERO))
    }

    /// Whether some have come already, which no signal will announce.
    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty() || self.channel.has_more()
    }
}
