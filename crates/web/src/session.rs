//! The console's side: it answers calls, and publishes what the pages show.

use std::collections::HashMap;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use rankscope_console::{BreakpointRow, Console, Display, Item, Look, Origin, Pace, render};
use rankscope_debug::{Action, Merged, Place, Reply, State};
use rankscope_model::RankSet;
use serde::Serialize;
use tokio::sync::{oneshot, watch};

use crate::calls::{Call, SourceFile};
use crate::log::{Kind, Log};

/// How often the job's events are looked for, while ranks run and while none does.
const BUSY_PAUSE: Duration = Duration::from_millis(10);
const IDLE_PAUSE: Duration = Duration::from_millis(100);

/// A call, and where its answer goes, as JSON.
pub type Letter = (Call, oneshot::Sender<String>);

#[derive(Default, Serialize)]
pub struct Session {
    /// It grows whenever a rank may answer differently.
    epoch: u64,
    size: u32,
    program: String,
    origin: Option<Origin>,
    hosts: Merged<String>,
    focus: RankSet,
    groups: Vec<String>,
    states: Merged<State>,
    breakpoints: Vec<BreakpointRow>,
    watches: Vec<Display>,
}

#[derive(Default)]
pub struct Published {
    /// It grows with every change, in the logs too.
    pub revision: u64,
    pub session: Session,
    pub transcript: Log,
    pub output: Log,
}

pub struct Server<'a> {
    pub console: &'a mut Console,
    publisher: watch::Sender<Published>,
    echo: &'a mut dyn FnMut(&str),
    /// Only a stopped rank can read a file, so these are kept for while all run.
    pub sources: HashMap<String, SourceFile>,
}

impl<'a> Server<'a> {
    pub fn new(
        console: &'a mut Console,
        publisher: watch::Sender<Published>,
        echo: &'a mut dyn FnMut(&str),
    ) -> Self {
        let mut server = Self { console, publisher, echo, sources: HashMap::new() };
        let greeting = server.console.greeting();
        server.tell(greeting);
        server.identify();
        server.publish_session();
        server
    }

    pub fn begin(&mut self, commands: &[String]) {
        commands.iter().for_each(|command| self.execute(command, Pace::Prompt));
        // At its entry point, a program has no source to show.
        if !self.console.debugger.has_moved() && self.console.exit_status().is_none() {
            self.execute("start", Pace::Immediate);
        }
    }

    fn publish(&self, change: impl FnOnce(&mut Published)) {
        self.publisher.send_modify(|published| {
            change(published);
            published.revision += 1;
        });
    }

    fn identify(&mut self) {
        let all = self.console.debugger.all();
        let answers = self.console.debugger.ask(&all, Place::default(), Action::Identify);
        let processes = answers.filter_map(|answer| match answer {
            Ok(Reply::Process { host, program, .. }) => Some((host.clone(), program.clone())),
            _ => Some(Default::default()),
        });
        self.publish(|it| {
            it.session.hosts = processes.filter_map(|(host, _)| Some(host.clone()));
            let mut programs = processes.groups().into_iter().map(|(_, (_, program))| program);
            it.session.program = programs.find(|program| !program.is_empty()).cloned().unwrap_or_default();
        });
    }

    pub fn publish_session(&mut self) {
        let breakpoints = self.console.debugger.breakpoints();
        let debugger = &self.console.debugger;
        self.publish(|Published { session, .. }| {
            *session = Session {
                epoch: session.epoch + 1,
                size: debugger.size(),
                origin: Some(debugger.origin()),
                focus: debugger.focus().clone(),
                groups: debugger.groups().keys().cloned().collect(),
                states: debugger.states().clone(),
                breakpoints,
                watches: debugger.displays.clone(),
                ..std::mem::take(session)
            };
        });
    }

    pub fn note(&self, kind: Kind, text: &str) {
        self.publish(|it| it.transcript.add(kind, None, text));
    }

    pub fn tell(&mut self, items: Vec<Item>) {
        let look = Look { is_brief: true, ..Look::plain(self.console.debugger.size()) };
        let mut is_stop = false;
        for item in items {
            let follows_stop = std::mem::replace(&mut is_stop, matches!(item, Item::States { .. }));
            let text = render(&item, &look);
            match item {
                Item::Output { ranks, is_error, text: line } => {
                    (self.echo)(&text);
                    let (kind, ranks) =
                        (if is_error { Kind::Err } else { Kind::Out }, ranks.filter(|_| look.size > 1));
                    self.publish(|it| it.output.add(kind, ranks, &line));
                }
                // These are the displays, which have a pane of their own.
                Item::Variables { .. } if follows_stop => {}
                _ if text.is_empty() => {}
                Item::Error { .. } => self.note(Kind::Error, text.trim_end()),
                _ => self.note(Kind::Answer, text.trim_end()),
            }
        }
    }

    /// Answers a call if one comes soon, and passes on what the job has done.
    pub fn turn(&mut self, inbox: &Receiver<Letter>) {
        self.console.serve(if self.console.debugger.running().is_empty() { IDLE_PAUSE } else { BUSY_PAUSE });
        if let Ok((call, reply)) = inbox.try_recv() {
            // The page may be gone.
            let _ = reply.send(self.answer(call));
        }
        let news = self.console.news();
        let is_telling = news.iter().any(|item| !matches!(item, Item::Output { .. } | Item::Trace { .. }));
        self.tell(news);
        if is_telling || self.publisher.borrow().session.states != *self.console.debugger.states() {
            self.publish_session();
        }
    }
}
