//! The way to a job's agents: a line to the one on this node, and a tree for all others.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rankscope_cluster::debugging::{Answer, Debuggers, HEARTBEAT, Line, News, Question, Up};
use rankscope_tree::{Node, Protocol, Root, RootEvent};

/// Reading debug info from a busy shared file system can take this long.
const ANSWERING: Duration = Duration::from_secs(60);
const LEAVING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Near,
    Far(Node),
}

pub enum Arrival {
    News(Source, Vec<News>),
    /// With its host.
    Gone(Source, String),
}

enum Signal {
    Near(Option<Up>),
    /// The tree has events.
    Far,
}

struct Tree {
    root: Root<Debuggers>,
    /// The first that has called. Other jobs wait for the next prompt.
    job: Option<String>,
}

pub struct Agents {
    folder: PathBuf,
    signals: (Sender<Signal>, Receiver<Signal>),
    line: Option<Line>,
    tree: Option<Arc<Mutex<Tree>>>,
    hosts: HashMap<Node, String>,
    arrivals: Vec<Arrival>,
    round: u64,
    passes_output_on: bool,
}

impl Tree {
    fn tell(&self, question: Question) {
        self.job.iter().for_each(|job| self.root.tell(job, question.clone()));
    }
}

impl Agents {
    /// `folder` is where agents on other nodes will look for us.
    pub fn new(folder: PathBuf) -> Self {
        let (signals, hosts, arrivals) = (mpsc::channel(), HashMap::new(), Vec::new());
        Self { folder, signals, line: None, tree: None, hosts, arrivals, round: 0, passes_output_on: false }
    }

    pub fn connect(&mut self, stream: UnixStream) -> io::Result<()> {
        let sender = self.signals.0.clone();
        self.line = Some(Line::new(stream, move |it| _ = sender.send(Signal::Near(it)))?);
        self.tell(Question::Begin);
        Ok(())
    }

    pub fn open_tree(&mut self) -> io::Result<()> {
        if self.tree.is_some() {
            return Ok(());
        }
        let sender = self.signals.0.clone();
        let root = Root::open(&self.folder, move || _ = sender.send(Signal::Far))?;
        let tree = Arc::downgrade(self.tree.insert(Arc::new(Mutex::new(Tree { root, job: None }))));
        let beat = move || {
            std::thread::sleep(HEARTBEAT);
            tree.upgrade()?.lock().ok().map(|tree| tree.tell(Question::Heartbeat))
        };
        std::thread::Builder::new().spawn(move || while beat().is_some() {}).map(drop)
    }

    fn with_tree<T>(&self, work: impl FnOnce(&mut Tree) -> T) -> Option<T> {
        Some(work(&mut *self.tree.as_ref()?.lock().ok()?))
    }

    pub fn tell(&self, question: Question) {
        self.line.iter().for_each(|line| _ = line.send(&(None::<u64>, question.clone())));
        self.with_tree(|tree| tree.tell(question));
    }

    pub fn pass_output_on(&mut self) {
        self.passes_output_on = true;
        self.tell(Question::PassOutputOn);
    }

    fn read_tree(&mut self) {
        let mut has_grown = false;
        for event in
            self.with_tree(|tree| tree.root.events.try_iter().collect::<Vec<_>>()).unwrap_or_default()
        {
            match event {
                RootEvent::Joined { node, group, host } => {
                    if self.with_tree(|tree| *tree.job.get_or_insert(group.clone()) == group) == Some(true) {
                        self.hosts.insert(node, host);
                        has_grown = true;
                    }
                }
                RootEvent::Notice(node, news) => self.arrivals.push(Arrival::News(Source::Far(node), news)),
                RootEvent::Left(node) => {
                    self.arrivals
                        .extend(self.hosts.remove(&node).map(|host| Arrival::Gone(Source::Far(node), host)));
                }
            }
        }
        if has_grown {
            self.tell(if self.passes_output_on { Question::PassOutputOn } else { Question::Begin });
        }
    }

    /// Returns the answer to the present round, if the signal is that.
    fn sort(&mut self, signal: Signal) -> Option<Answer> {
        match signal {
            Signal::Near(Some(Up::Answer(round, answer))) => return (round == self.round).then_some(*answer),
            Signal::Near(Some(Up::News(news))) => self.arrivals.push(Arrival::News(Source::Near, news)),
            Signal::Near(None) => {
                self.line = None;
                self.arrivals.push(Arrival::Gone(Source::Near, rankscope_cluster::host_name()));
            }
            Signal::Far => {}
        }
        None
    }

    /// Waits no longer than `patience` for the first.
    pub fn hear(&mut self, patience: Duration) -> Vec<Arrival> {
        let mut patience = if self.arrivals.is_empty() { patience } else { Duration::ZERO };
        while let Ok(signal) = self.signals.1.recv_timeout(std::mem::take(&mut patience)) {
            self.sort(signal);
        }
        self.read_tree();
        std::mem::take(&mut self.arrivals)
    }

    /// The agent on this node has ended, but the thread that reads its line may lag behind.
    pub fn await_last_words(&mut self) {
        let deadline = Instant::now() + LEAVING;
        while self.line.is_some()
            && let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(signal) = self.signals.1.recv_timeout(left)
        {
            self.sort(signal);
        }
    }

    fn gather(&mut self, question: Question, patience: Duration) -> Answer {
        let deadline = Instant::now() + patience;
        let far = self
            .with_tree(|tree| Some(tree.root.ask(tree.job.as_ref()?, question.clone(), patience)))
            .flatten();
        self.round += 1;
        self.line.iter().for_each(|line| _ = line.send(&(Some(self.round), question.clone())));
        let mut answer = None;
        while answer.is_none()
            && self.line.is_some()
            && let Ok(signal) =
                self.signals.1.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            answer = self.sort(signal);
        }
        let mut answer = answer.unwrap_or_default();
        far.and_then(|it| it.recv().ok()).into_iter().for_each(|it| Debuggers::merge(&mut answer, it.answer));
        answer
    }

    /// What arrives meanwhile is kept for `hear`.
    pub fn ask(&mut self, question: Question) -> Answer {
        self.gather(question, ANSWERING)
    }

    pub fn leave(&mut self) {
        self.gather(Question::Leave, LEAVING);
        (self.line, self.tree) = (None, None);
    }
}
