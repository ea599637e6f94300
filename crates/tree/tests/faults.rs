//! Real roots and members, in a network namespace that has only loopback.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rankscope_tree::wire::{self, Session};
use rankscope_tree::{Card, FAN_OUT, Gathered, Member, MemberEvent, Protocol, Root, RootEvent};

/// Only a bound for a test that has gone wrong.
const DEADLINE: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(8);
/// The first member leaves when it is asked this.
const FATAL: &str = "fatal";

#[derive(Clone, Debug)]
struct Census;

#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
struct Count {
    members: Vec<usize>,
    /// The most members that came in one message to whoever merged last.
    largest_part: usize,
}

impl Protocol for Census {
    const VERSION: &'static str = "1";
    type Question = String;
    type Answer = Count;
    type Notice = ();

    fn merge(count: &mut Count, other: Count) {
        count.largest_part = count.largest_part.max(other.members.len());
        count.members.extend(other.members);
        count.members.sort();
    }
}

struct Job {
    root: Root<Census>,
    folder: PathBuf,
    /// Stops the first member's thread of I/O.
    is_frozen: Arc<AtomicBool>,
    _scratch: tempfile::TempDir,
}

impl Job {
    /// `None` where namespaces cannot be made.
    fn start(members: usize, has_network: bool) -> Option<Self> {
        // SAFETY: no pointers. It moves only this thread, and what that starts.
        if unsafe { libc::unshare(libc::CLONE_NEWNET) } != 0 {
            eprintln!("skipped: no network namespace can be made");
            return None;
        }
        assert!(
            !has_network || Command::new("ip").args(["link", "set", "lo", "up"]).status().unwrap().success()
        );
        let scratch = tempfile::tempdir().unwrap();
        let folder = scratch.path().join("job");
        let root = Root::open(&folder, || {}).unwrap();
        let job = Self { root, folder, is_frozen: Arc::default(), _scratch: scratch };
        (0..members).for_each(|number| job.add(number));
        Some(job)
    }

    fn add(&self, number: usize) {
        let is_frozen = self.is_frozen.clone();
        let wake = move || {
            while number == 0 && is_frozen.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(10));
            }
        };
        let member = Member::<Census>::join(&self.folder, "all", "host", wake).unwrap();
        std::thread::spawn(move || {
            for event in &member.events {
                match event {
                    MemberEvent::Asked { question, .. } if number == 0 && question == FATAL => return,
                    MemberEvent::Asked { round, .. } => {
                        member.answer(round, Count { members: vec![number], largest_part: 0 })
                    }
                    _ => {}
                }
            }
        });
        assert!(matches!(self.root.events.recv_timeout(DEADLINE), Ok(RootEvent::Joined { .. })));
    }

    fn ask(&self, question: &str) -> Gathered<Count> {
        self.root.ask("all", question.to_owned(), PATIENCE).recv_timeout(DEADLINE).unwrap()
    }

    /// With five children below the first member.
    fn with_two_levels() -> Option<Self> {
        let (job, started) = (Self::start(FAN_OUT + 5, true)?, Instant::now());
        while job.ask("").answer.largest_part != 6 {
            assert!(started.elapsed() < DEADLINE, "the first member never merged its children's answers");
        }
        Some(job)
    }

    /// Says `bytes` to the root, which must hang up.
    fn is_refused(&self, bytes: impl FnOnce(&mut TcpStream, &Card) -> Vec<u8>) {
        let card = Card::read(&self.folder).unwrap();
        assert!(card.addresses[0].ip().is_loopback());
        let mut stream = TcpStream::connect(card.addresses[0]).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let bytes = bytes(&mut stream, &card);
        let _ = stream.write_all(&bytes);
        let reply = stream.read(&mut [0; 64]).map_err(|error| error.kind());
        assert!(matches!(reply, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{reply:?}");
    }
}

fn greet(stream: &mut TcpStream, card: &Card) -> Session {
    let (mut session, mut reply) = (Session::new(&card.key, Census::VERSION, true).unwrap(), [0; 50]);
    stream.write_all(&std::mem::take(&mut session.outgoing)).unwrap();
    stream.read_exact(&mut reply).unwrap();
    session.receive(&reply).unwrap();
    session
}

#[test]
fn an_inner_member_that_dies_costs_only_its_own_answer() {
    let Some(job) = Job::with_two_levels() else { return };
    assert_eq!(job.ask("").answer.members, Vec::from_iter(0..FAN_OUT + 5));
    let gathered = job.ask(FATAL);
    assert_eq!((gathered.answer.members, gathered.missing), (Vec::from_iter(1..FAN_OUT + 5), [1].into()));
    assert_eq!(job.ask("").answer.members, Vec::from_iter(1..FAN_OUT + 5));
}

#[test]
fn an_inner_member_that_is_frozen_costs_only_its_own_answer() {
    let Some(job) = Job::with_two_levels() else { return };
    job.is_frozen.store(true, SeqCst);
    for _ in 0..2 {
        let gathered = job.ask("");
        assert_eq!((gathered.answer.members, gathered.missing), (Vec::from_iter(1..FAN_OUT + 5), [1].into()));
    }
    job.is_frozen.store(false, SeqCst);
    let started = Instant::now();
    while job.ask("").answer.members != Vec::from_iter(0..FAN_OUT + 5) {
        assert!(started.elapsed() < DEADLINE, "it never came back");
    }
}

#[test]
fn a_stranger_costs_only_its_own_connection() {
    let Some(job) = Job::start(2, true) else { return };
    job.is_refused(|_, _| b"GET / HTTP/1.1\r\n\r\n".to_vec());
    job.is_refused(|_, _| Session::new(&[7; 32], Census::VERSION, true).unwrap().outgoing);
    job.is_refused(|_, card| Session::new(&card.key, "2", true).unwrap().outgoing);
    job.is_refused(|stream, card| {
        greet(stream, card);
        [&[0, 40][..], &[1; 40]].concat()
    });
    let claims_4_gigabytes = vec![0xff; 16];
    for message in [b"\x04\0\0\0\x40junk".to_vec(), claims_4_gigabytes, vec![0; wire::LARGEST_MESSAGE + 1]] {
        job.is_refused(|stream, card| {
            let mut session = greet(stream, card);
            session.send(&message).unwrap();
            // The oversized one is refused by its first frame.
            session.outgoing.into_iter().take(1 << 17).collect()
        });
    }
    job.add(2);
    assert_eq!(job.ask("").answer.members, [0, 1, 2]);
}

#[test]
fn without_a_network_answers_come_through_the_folder() {
    let Some(job) = Job::start(3, false) else { return };
    assert_eq!(job.ask("").answer.members, [0, 1, 2]);
}

#[test]
fn the_key_is_private_and_goes_with_the_root() {
    let Some(job) = Job::start(0, true) else { return };
    let mode = |path: &PathBuf| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&job.folder), mode(&job.folder.join("card"))), (0o700, 0o600));
    drop(job.root);
    assert!(!job.folder.exists());
}
