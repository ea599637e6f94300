//! The tracer. It stops threads for a look, and keeps static programs traced, which cannot load the
//! probe and would otherwise end unseen.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use rankscope_inspect::ThreadState;

use crate::Pid;
use crate::ptrace::{self, Status};
use crate::stop::AttachError;

/// A followed thread has stopped. It waits for [`Tracer::resume`].
#[derive(Debug)]
pub struct Halt {
    pub process: Pid,
    pub thread: ThreadState,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// `detail` is the address of a fault, or has the sender's pid in its low half.
    Signal {
        number: i32,
        code: i32,
        detail: u64,
    },
    /// The thread is ending with this wait status; its memory is still there.
    Exit(i32),
    Exec,
}

#[derive(Default)]
pub struct Tracer {
    /// The process of each thread that stays traced.
    pub(crate) followed: HashMap<Pid, Pid>,
    /// Changes that were seen while waiting for something else.
    pub(crate) deferred: VecDeque<(Pid, Status)>,
}

impl Tracer {
    /// Traces a process of one thread, and the threads that it starts, until it ends.
    pub fn follow(&mut self, process: Pid) -> Result<(), AttachError> {
        if let Entry::Vacant(entry) = self.followed.entry(process) {
            let options = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACEEXIT;
            ptrace::seize(process, options).map_err(|error| AttachError::explain(process, error))?;
            entry.insert(process);
        }
        Ok(())
    }

    /// Lets go at its next stop, for a process that turns out to load the probe after all.
    pub fn unfollow(&mut self, process: Pid) {
        if self.followed.remove(&process).is_some() {
            let _ = ptrace::interrupt(process);
        }
    }

    /// Handles what needs no decision, and returns the next stop that does. Call it on SIGCHLD.
    pub fn next_halt(&mut self) -> Option<Halt> {
        while let Some((thread, status)) = self.deferred.pop_front().or_else(|| ptrace::poll(None)) {
            let reason = match (status, self.process_of(thread)) {
                (Status::Gone(_), _) => {
                    self.followed.remove(&thread);
                    continue;
                }
                // A thread that was too slow for a look, as one in uninterruptible I/O is.
                (_, None) => {
                    crate::stop::let_go(thread, status, false);
                    continue;
                }
                (Status::Signal(number), _) => {
                    let (code, detail) = ptrace::signal_info(thread).unwrap_or_default();
                    Reason::Signal { number, code, detail }
                }
                (Status::Event(libc::PTRACE_EVENT_EXIT), _) => {
                    Reason::Exit(ptrace::event_message(thread).unwrap_or(0) as i32)
                }
                (Status::Event(libc::PTRACE_EVENT_EXEC), _) => {
                    // The caller takes the main thread's id, and the end of its former one is never told.
                    let former = ptrace::event_message(thread).map(|id| Pid(id as i32));
                    self.followed.retain(|id, _| *id == thread || Some(*id) != former);
                    Reason::Exec
                }
                _ => {
                    crate::stop::let_go(thread, status, true);
                    continue;
                }
            };
            if let (Some(state), Some(process)) = (ptrace::state(thread), self.process_of(thread)) {
                return Some(Halt { process, thread: state, reason });
            }
        }
        None
    }

    /// A new thread may stop before its creator tells us of it.
    pub(crate) fn process_of(&mut self, thread: Pid) -> Option<Pid> {
        if !self.followed.contains_key(&thread) && !self.followed.is_empty() {
            let process = thread.process()?;
            if self.followed.contains_key(&process) {
                self.followed.insert(thread, process);
            }
        }
        self.followed.get(&thread).copied()
    }

    pub fn resume(&mut self, halt: Halt) {
        let signal = if let Reason::Signal { number, .. } = halt.reason { number } else { 0 };
        // Even an ignored signal wakes a thread that is traced.
        if signal != 0 {
            ptrace::hide_interruption(Pid(halt.thread.tid));
        }
        ptrace::resume(Pid(halt.thread.tid), signal);
    }
}
