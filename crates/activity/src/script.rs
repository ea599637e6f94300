//! What the threads of a Python script wait for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use rankscope_control::Pid;
use rankscope_inspect::source::{self, Ages};
use rankscope_inspect::{Target, ThreadState};
use rankscope_model::activity::{Primitive, Wait};
use rankscope_model::units::file_name;
use rankscope_observe::Observer;
use rankscope_python::{Interpreter, ScriptFrame, ScriptLock, find_runtime};

use crate::syntax::python;

const MOST_FRAMES: usize = 256;

pub struct Script<'a> {
    pub python: Interpreter<'a>,
    /// The path of the interpreter's file.
    pub runtime: &'a str,
    observer: &'a Observer,
    process: Pid,
    sources: RefCell<HashMap<String, Option<Rc<Source>>>>,
}

struct Source {
    lines: Vec<String>,
    statements: Vec<python::Statement>,
}

impl<'a> Script<'a> {
    pub fn find(observer: &'a Observer, target: &'a Target, process: Pid) -> Option<Self> {
        let runtime = find_runtime(target)?;
        let python = Interpreter::new(target, runtime).ok()?;
        Some(Self { python, runtime: runtime.path(), observer, process, sources: RefCell::default() })
    }

    /// Threads are given by the ids that the process itself knows.
    fn frames(&self, tid: i32) -> Vec<ScriptFrame<'_>> {
        self.python.frames(&ThreadState { tid, ..ThreadState::default() })
    }

    fn source(&self, frame: &ScriptFrame) -> Option<Rc<Source>> {
        let file = frame.file().filter(|file| !file.starts_with('<'))?;
        let read = || {
            let path = self.process.path("cwd").join(&file);
            let ages = Ages { binary: None, job: self.observer.job_started };
            let lines = source::read(&path.to_string_lossy(), None, ages).ok()?.lines;
            Some(Rc::new(Source { statements: python::statements(&lines), lines }))
        };
        self.sources.borrow_mut().entry(file.clone()).or_insert_with(read).clone()
    }

    fn awaited_lock(&self, frame: &ScriptFrame, semaphore: u64) -> Option<ScriptLock> {
        let source = self.source(frame)?;
        let mut locks = frame.locks_in(source.lines.get((frame.line()? as usize).checked_sub(1)?)?);
        locks.retain(|lock| lock.is_built_on(semaphore) || lock.is_marked_as_awaited());
        locks.dedup_by_key(|lock| lock.address);
        locks.pop().filter(|_| locks.is_empty())
    }

    /// Whether the thread is inside a `with` for the lock, and cannot have released it there.
    fn holds(&self, tid: i32, lock: &ScriptLock) -> bool {
        let frames = self.frames(tid);
        let may_release =
            |frame: &&ScriptFrame| ["release", "_release_save"].iter().any(|it| frame.mentions(it));
        let is_inside = |frame: &ScriptFrame| {
            let (source, line) = (self.source(frame)?, frame.line()?);
            let blocks = python::enclosing(&source.statements, line);
            let mut withs = blocks.iter().filter(|it| it.head.word == "with" && line > it.head.last);
            let text = |first: u32, last: u32| {
                source.lines.get(first as usize - 1..last as usize).unwrap_or_default()
            };
            Some(withs.any(|python::Block { head, last }| {
                let (heading, body) = (text(head.first, head.last).join(" "), text(head.last + 1, *last));
                let is_it = |it: &ScriptLock| {
                    it.address == lock.address
                        && python::is_entered(&heading, &it.name)
                        && !python::may_rebind(body, &it.name)
                };
                frame.locks_in(&heading).iter().any(is_it)
            }))
        };
        frames
            .iter()
            .take(MOST_FRAMES)
            .take_while(|it| !may_release(it))
            .any(|it| is_inside(it) == Some(true))
    }

    /// Says what a wait on one of the interpreter's semaphores is for, and returns who it is for.
    /// `still` are the threads that have not run for a while, and whose frames can be trusted.
    pub fn explain(&self, tid: i32, wait: &mut Wait, still: &[i32]) -> Option<i32> {
        let (frames, semaphore) = (self.frames(tid), wait.address.take()?);
        let is_in = |frame: &&ScriptFrame, file: &str| frame.file().is_some_and(|it| file_name(&it) == file);
        let is_called = |frame: &ScriptFrame, name: &str| {
            frame.function().is_some_and(|it| it.rsplit('.').next() == Some(name))
        };
        let threading: Vec<&ScriptFrame> = frames.iter().take_while(|it| is_in(it, "threading.py")).collect();
        wait.primitive = Primitive::ScriptLock;
        if let Some(join) = threading.iter().take(2).find(|frame| is_called(frame, "join")) {
            wait.primitive = Primitive::ThreadEnd;
            return join.integer("self._native_id").and_then(|it| it.try_into().ok());
        }
        match threading.first() {
            Some(frame) if is_called(frame, "_shutdown") => wait.primitive = Primitive::ThreadEnd,
            Some(frame) if is_called(frame, "wait") => wait.primitive = Primitive::Condition,
            _ => {}
        }
        let lock = self
            .awaited_lock(frames.first().filter(|_| wait.primitive == Primitive::ScriptLock)?, semaphore)?;
        (wait.name, wait.address) = (Some(lock.name.clone()), Some(lock.address));
        lock.holder.or_else(|| {
            let mut holders = still.iter().copied().filter(|&other| self.holds(other, &lock));
            holders.next().filter(|_| holders.next().is_none())
        })
    }

    /// Whether the script may do anything but end on a Ctrl-C.
    pub fn expects_interrupt(&self, main: i32) -> bool {
        let catches = |frame: &ScriptFrame| frame.mentions("KeyboardInterrupt");
        self.python.has_imported("signal") || self.frames(main).iter().take(MOST_FRAMES).any(catches)
    }
}
