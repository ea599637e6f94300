//! The command interpreter, and the way to it from other threads.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use rankscope_debug::{Action, Merged, Place, Reply};
use serde::Serialize;

use crate::turn::Turn;
use crate::{Debugger, Item, Origin, Pace};

const BYTE_ORDER_MARK: char = '\u{feff}';

type Task = Box<dyn FnOnce(&mut Console) + Send>;

/// What commands leave for later ones.
#[derive(Default)]
pub(crate) struct Memory {
    /// What an empty line stands for.
    pub repeat: String,
    /// The file that was listed last, and the first and last of those lines.
    pub listed: Option<(String, u32, u32)>,
    /// The line of the last stop, for when no rank is stopped.
    pub last_line: Option<(String, u32)>,
    /// Lines of source that were shown, by file and number.
    pub lines: HashMap<(String, u32), String>,
    /// The expressions for which ranks are running a function.
    pub calls: Merged<String>,
    pub last_display: u32,
    /// The number of the history's last value.
    pub last_value: u32,
    pub lists: crate::commands::Lists,
    pub breakpoints_may_wait: bool,
    pub timeout: Option<Duration>,
    pub exit_status: Option<i32>,
}

pub struct Console {
    pub debugger: Debugger,
    pub(crate) memory: Memory,
    pub(crate) interruption: Arc<AtomicBool>,
    tasks: (Sender<Task>, Receiver<Task>),
}

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub command: String,
    pub ok: bool,
    pub items: Vec<Item>,
}

/// Lets other threads use a console, whose own thread must keep calling [`Console::serve`].
#[derive(Clone)]
pub struct Handle(Sender<Task>);

impl Handle {
    /// `None` once the console is gone.
    pub fn with<R: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Console) -> R + Send + 'static,
    ) -> Option<R> {
        let (sender, receiver) = mpsc::channel();
        self.0.send(Box::new(move |console| drop(sender.send(task(console))))).ok()?;
        receiver.recv().ok()
    }
}

impl Console {
    pub fn new(debugger: Debugger) -> Self {
        Self { debugger, memory: Memory::default(), interruption: Arc::default(), tasks: mpsc::channel() }
    }

    pub fn handle(&self) -> Handle {
        Handle(self.tasks.0.clone())
    }

    /// Setting this flag ends the wait of a command, and stops the ranks.
    pub fn interruption(&self) -> Arc<AtomicBool> {
        self.interruption.clone()
    }

    /// Runs what came through a [`Handle`], waiting no longer than `patience`, and takes in the job's events.
    pub fn serve(&mut self, patience: Duration) {
        let is_busy = self.debugger.pump(Duration::ZERO);
        if let Ok(task) = self.tasks.1.recv_timeout(if is_busy { Duration::ZERO } else { patience }) {
            task(self);
        }
    }

    /// What to say first.
    pub fn greeting(&mut self) -> Vec<Item> {
        let (origin, size) = (self.debugger.origin(), self.debugger.size());
        let first = self.debugger.alive().first().map(Into::into).unwrap_or_default();
        let answers = self.debugger.ask(&first, Place::default(), Action::Identify);
        let program = answers.groups().into_iter().find_map(|(_, answer)| match answer {
            Ok(Reply::Process { program, .. }) => Some(program.clone()),
            _ => None,
        });
        let mut items = vec![Item::Opened { origin, size, program }];
        if origin != Origin::Launched {
            self.debugger.changed = self.debugger.all();
            Turn::new(self, Pace::Immediate, &mut |item| items.push(item)).tell_stops();
        }
        items
    }

    /// Gives each item to `listener` as soon as it is known. False if the command has failed.
    pub fn run(&mut self, line: &str, pace: Pace, listener: &mut dyn FnMut(Item)) -> bool {
        let line = match line.trim_start_matches(BYTE_ORDER_MARK).trim() {
            "" if pace == Pace::Script => String::new(),
            "" => self.memory.repeat.clone(),
            line => line.to_owned(),
        };
        self.memory.repeat.clear();
        if pace == Pace::Script {
            self.await_lent_ranks();
        }
        let mut turn = Turn::new(self, pace, listener);
        turn.tell_news();
        turn.perform(&line);
        !turn.has_failed
    }

    /// A script goes on only when other debuggers are done.
    pub fn await_lent_ranks(&mut self) {
        while self.debugger.is_lending() {
            if self.interruption.swap(false, std::sync::atomic::Ordering::Relaxed) {
                self.debugger.recalls += 1;
            }
            self.serve(Duration::from_millis(20));
        }
    }

    pub fn execute(&mut self, line: &str, pace: Pace) -> Outcome {
        let mut items = Vec::new();
        let ok = self.run(line, pace, &mut |item| items.push(item));
        Outcome { command: line.trim().to_owned(), ok, items }
    }

    pub fn is_command(&self, line: &str) -> bool {
        line.trim().is_empty() || self.is_taking_list() || crate::commands::find(line).is_ok()
    }

    /// Whether lines go into the list that `commands` has begun.
    pub fn is_taking_list(&self) -> bool {
        self.memory.lists.is_being_typed()
    }

    /// Gives up the list that is being typed. False if there is none.
    pub fn drop_list(&mut self) -> bool {
        self.memory.lists.drop_draft()
    }

    /// What has happened since the last command or call.
    pub fn news(&mut self) -> Vec<Item> {
        let mut items = Vec::new();
        Turn::new(self, Pace::Immediate, &mut |item| items.push(item)).tell_news_when_ripe();
        items
    }

    /// The status that `quit` has asked for.
    pub fn exit_status(&self) -> Option<i32> {
        self.memory.exit_status
    }
}
