//! The terminals to which a debugged job writes. Without a prompt, all goes where it would have gone.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use mio::unix::SourceFd;
use mio::{Interest, Registry};
use rankscope_debug::Stream;
use rankscope_model::Rank;
use rustix::event::{Timespec, epoll};

use crate::agent::NEWS;

const LONGEST_LINE: usize = 16 << 10;
/// A line without an end is shown after this time.
const UNFINISHED: Duration = Duration::from_millis(300);
/// A terminal holds no more than so many reads give.
const READS_TO_EMPTY: usize = 32;
/// For the last output to get out, after the job has ended.
const FAREWELL: Duration = Duration::from_secs(2);

/// A launch's index, and a rank in it.
pub type Writer = (usize, Rank);
pub type Lines = Vec<(Writer, Stream, String)>;

struct Outlet {
    writer: Writer,
    stream: Stream,
    terminal: File,
    /// Until `relay` has it.
    original: Option<File>,
    /// A thread writes to the original, since a launcher may itself be waiting for us to read.
    relay: Option<Sender<Vec<u8>>>,
    unfinished: Vec<u8>,
    last_read: Instant,
}

pub struct Outlets {
    readable: OwnedFd,
    all: BTreeMap<u64, Outlet>,
    last_key: u64,
    relays: Vec<JoinHandle<()>>,
    pub passes_on: bool,
    /// The first process's originals are the prompt's own, which must not get its lines twice.
    is_launched: bool,
}

/// Keeps the terminal from turning `\n` into `\r\n`.
fn make_plain(terminal: &File) {
    // SAFETY: zeros are a valid `termios`, which outlives both calls.
    unsafe {
        let mut modes: libc::termios = std::mem::zeroed();
        if libc::tcgetattr(terminal.as_raw_fd(), &mut modes) == 0 {
            modes.c_oflag &= !libc::OPOST;
            libc::tcsetattr(terminal.as_raw_fd(), libc::TCSANOW, &modes);
        }
    }
}

/// The original may be shared with a process that has made it non-blocking. Without a reader, output is dropped.
fn write_patiently(to: &mut File, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match to.write(bytes) {
            Ok(length @ 1..) => bytes = &bytes[length..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(5))
            }
            _ => return,
        }
    }
}

impl Outlet {
    /// The thread writes what it is sent. When the sender is dropped, it reads the terminal itself.
    fn start_relay(&mut self) -> Option<JoinHandle<()>> {
        let (mut original, mut terminal) = (self.original.take()?, self.terminal.try_clone().ok()?);
        let (sender, chunks) = mpsc::channel::<Vec<u8>>();
        self.relay = Some(sender);
        let relay = move || {
            chunks.into_iter().for_each(|chunk| write_patiently(&mut original, &chunk));
            let (_, mut bytes) = (rustix::io::ioctl_fionbio(&terminal, false), [0; 4096]);
            while let Ok(length @ 1..) = terminal.read(&mut bytes) {
                write_patiently(&mut original, &bytes[..length]);
            }
        };
        std::thread::Builder::new().stack_size(64 << 10).spawn(relay).ok()
    }

    fn end_line(&mut self, lines: &mut Lines) {
        lines.push((self.writer, self.stream, String::from_utf8_lossy(&self.unfinished).into_owned()));
        self.unfinished.clear();
    }

    fn finish_line(&mut self, lines: &mut Lines) {
        if !self.unfinished.is_empty() {
            self.end_line(lines);
        }
    }

    fn take(&mut self, bytes: &[u8], lines: &mut Lines) {
        self.last_read = Instant::now();
        self.relay.iter().for_each(|relay| _ = relay.send(bytes.to_vec()));
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend(piece);
            if self.unfinished.pop_if(|last| *last == b'\n').is_some()
                || self.unfinished.len() >= LONGEST_LINE
            {
                self.end_line(lines);
            }
        }
    }
}

impl Outlets {
    pub fn new(registry: &Registry, is_launched: bool) -> io::Result<Self> {
        let readable = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        registry.register(&mut SourceFd(&readable.as_raw_fd()), NEWS, Interest::READABLE)?;
        Ok(Self {
            readable,
            all: BTreeMap::new(),
            last_key: 0,
            relays: Vec::new(),
            passes_on: !is_launched,
            is_launched,
        })
    }

    pub fn add(&mut self, writer: Writer, stream: Stream, terminal: File, original: File) -> io::Result<()> {
        self.last_key += 1;
        make_plain(&terminal);
        rustix::io::ioctl_fionbio(&terminal, true)?;
        epoll::add(
            &self.readable,
            &terminal,
            epoll::EventData::new_u64(self.last_key),
            epoll::EventFlags::IN,
        )?;
        let (original, unfinished, last_read) = (Some(original), Vec::new(), Instant::now());
        self.all.insert(
            self.last_key,
            Outlet { writer, stream, terminal, original, relay: None, unfinished, last_read },
        );
        Ok(())
    }

    /// Whether one of them has this name in `/dev`.
    pub fn has(&self, path: &str) -> bool {
        self.all.values().any(|outlet| {
            let mut number = 0_u32;
            // SAFETY: the request writes an `int`.
            let is_known =
                unsafe { libc::ioctl(outlet.terminal.as_raw_fd(), libc::TIOCGPTN, &raw mut number) } == 0;
            is_known && path == format!("/dev/pts/{number}")
        })
    }

    /// Returns whether there may be more.
    fn read_once(&mut self, key: u64, lines: &mut Lines) -> bool {
        let (Some(outlet), mut bytes) = (self.all.get_mut(&key), [0; 4096]) else { return false };
        if self.passes_on && !(self.is_launched && outlet.writer.0 == 0) {
            self.relays.extend(outlet.start_relay());
        }
        match outlet.terminal.read(&mut bytes) {
            Ok(length @ 1..) => {
                outlet.take(&bytes[..length], lines);
                return true;
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => {
                outlet.finish_line(lines);
                let _ = epoll::delete(&self.readable, &outlet.terminal);
                self.all.remove(&key);
            }
        }
        false
    }

    /// Reads a little from each that has something. Returns whether there may be more.
    pub fn read_some(&mut self, lines: &mut Lines) -> bool {
        let (mut events, at_once) = (Vec::with_capacity(64), Timespec::default());
        let _ = epoll::wait(&self.readable, rustix::buffer::spare_capacity(&mut events), Some(&at_once));
        events.iter().for_each(|event| _ = self.read_once({ event.data }.u64(), lines));
        let is_stale = |it: &&mut Outlet| !it.unfinished.is_empty() && it.last_read.elapsed() > UNFINISHED;
        self.all.values_mut().filter(is_stale).for_each(|outlet| outlet.finish_line(lines));
        !events.is_empty()
    }

    /// Reads all that these have written so far.
    pub fn empty(&mut self, is_meant: impl Fn(Writer) -> bool, lines: &mut Lines) {
        let keys: Vec<u64> =
            self.all.iter().filter(|(_, it)| is_meant(it.writer)).map(|(key, _)| *key).collect();
        for key in keys {
            (0..READS_TO_EMPTY).all(|_| self.read_once(key, lines));
            self.all.get_mut(&key).into_iter().for_each(|outlet| outlet.finish_line(lines));
        }
    }

    /// From now on, everything goes only where it would have gone.
    pub fn give_back(&mut self) {
        for mut outlet in std::mem::take(&mut self.all).into_values() {
            let _ = epoll::delete(&self.readable, &outlet.terminal);
            self.relays.extend(outlet.start_relay());
        }
    }

    pub fn await_relays(&mut self) {
        let started = Instant::now();
        while !self.relays.iter().all(JoinHandle::is_finished) && started.elapsed() < FAREWELL {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
