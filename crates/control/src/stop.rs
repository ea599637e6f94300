//! Stops threads for a look, and always lets them go again.

use std::collections::HashMap;
use std::io;
use std::time::{Duration, Instant};

use rankscope_inspect::ThreadState;

use crate::Pid;
use crate::follow::Tracer;
use crate::partner::Partner;
use crate::ptrace::{self, Status};
use crate::restriction;
use crate::summon::{Presence, summon};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AttachError {
    #[error("ended before we could look")]
    Gone,
    #[error("already traced by {0}")]
    Traced(String),
    #[error("ptrace is not allowed here: {}", restriction::reason())]
    Forbidden,
    #[error("protected from inspection: {0}")]
    Protected(&'static str),
    #[error("ptrace is not allowed here, and the probe could not be asked: {0}")]
    Deaf(&'static str),
    #[error("did not stop in time, as happens in uninterruptible I/O")]
    TooSlow,
}

impl AttachError {
    pub fn explain(thread: Pid, error: io::Error) -> Self {
        let tracer = thread.tracer().and_then(Pid::stat);
        match tracer {
            _ if error.raw_os_error() == Some(libc::ESRCH)
                || thread.stat().is_none_or(|it| it.is_exiting) =>
            {
                Self::Gone
            }
            Some(tracer) => Self::Traced(tracer.name),
            None => restriction::protection(thread).map_or(Self::Forbidden, Self::Protected),
        }
    }
}

pub(crate) fn let_go(thread: Pid, status: Status, stays_traced: bool) {
    if status == Status::Interrupted {
        ptrace::hide_interruption(thread);
    }
    match (status, stays_traced) {
        (Status::Gone(_), _) => {}
        (Status::Signal(signal), false) => ptrace::detach(thread, signal),
        (_, false) => ptrace::detach(thread, 0),
        (Status::GroupStop, true) => ptrace::listen(thread),
        (_, true) => ptrace::resume(thread, 0),
    }
}

/// Threads that stay stopped until this is dropped.
pub struct Stopped<'a> {
    tracer: &'a mut Tracer,
    threads: HashMap<Pid, Result<Option<Status>, AttachError>>,
    /// Those that we may not trace, and that have stopped by themselves.
    summoned: HashMap<Pid, Result<Presence, AttachError>>,
}

impl Tracer {
    /// Asks all before it waits for any: on a busy node, each needs a turn on a core in order to stop.
    pub fn stop(&mut self, threads: &[Pid], patience: Duration) -> Stopped<'_> {
        let (mut waiting, mut results) = (Vec::new(), HashMap::new());
        for &thread in threads {
            if Partner::of(thread).is_some_and(|it| it.process.is_valgrind()) {
                results.insert(thread, Err(AttachError::Forbidden));
                continue;
            }
            let is_followed = self.process_of(thread).is_some();
            // A followed thread may be stopped already, for a reason of its own.
            if is_followed && ptrace::state(thread).is_some() {
                self.deferred.extend(ptrace::poll(Some(thread)));
                results.insert(thread, Ok(None));
                continue;
            }
            // The debugger's engine, on this same thread, may be holding it.
            if !is_followed && ptrace::state(thread).is_some() {
                results.insert(thread, Ok(None));
                continue;
            }
            let seized = if is_followed { Ok(()) } else { ptrace::seize(thread, 0) };
            match seized.and_then(|()| ptrace::interrupt(thread)) {
                Ok(()) => waiting.push(thread),
                Err(error) => drop(results.insert(thread, Err(AttachError::explain(thread, error)))),
            }
        }
        let deadline = Instant::now() + patience;
        while !waiting.is_empty() && Instant::now() < deadline {
            waiting.retain(|&thread| {
                let Some((_, status)) = ptrace::poll(Some(thread)) else { return true };
                results.insert(thread, Ok(Some(status)));
                false
            });
            if !waiting.is_empty() {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        // `next_halt` lets these go when they do stop.
        results.extend(waiting.into_iter().map(|thread| (thread, Err(AttachError::TooSlow))));
        let refused = results.iter().filter(|(_, result)| **result == Err(AttachError::Forbidden));
        let partners = refused.filter_map(|(&thread, _)| Some((thread, Partner::of(thread)?))).collect();
        Stopped { tracer: self, summoned: summon(partners, patience), threads: results }
    }
}

impl Stopped<'_> {
    pub fn state(&self, thread: Pid) -> Result<ThreadState, AttachError> {
        if let Some(presence) = self.summoned.get(&thread) {
            return presence.as_ref().map_err(Clone::clone)?.state(thread);
        }
        self.threads.get(&thread).ok_or(AttachError::Gone)?.clone()?;
        ptrace::state(thread).ok_or(AttachError::Gone)
    }

    /// As `state`, or else the little that `/proc` tells of a blocked thread.
    pub fn state_or_wait(&self, thread: Pid) -> Result<ThreadState, AttachError> {
        self.state(thread).or_else(|why| {
            let registers = thread.system_call().ok_or(why)?.registers();
            Ok(ThreadState { tid: thread.0, registers, ..ThreadState::default() })
        })
    }

    /// What a report must say if ptrace was refused, and threads were asked instead.
    pub fn caveat(&self) -> Option<String> {
        let is_told = |thread: &Pid| thread.read("syscall").is_some();
        let mut lost = vec![match self.summoned.keys().any(is_told) {
            _ if self.summoned.keys().all(|thread| thread.is_valgrind()) => return None,
            true => "the values that a sleeping thread keeps in registers",
            false => "the proof of a deadlock among threads, which only --hang-after finds",
        }];
        if restriction::is_filtered(libc::SYS_perf_event_open) {
            lost.push("without perf events, the proof of a deadlock on spin locks");
        }
        Some(format!(
            "{}, so the ranks were read through the probe. Lost: {}",
            AttachError::Forbidden,
            lost.join("; ")
        ))
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        for (thread, result) in self.threads.drain() {
            let Ok(Some(status)) = result else { continue };
            if self.tracer.followed.contains_key(&thread)
                && !matches!(status, Status::Interrupted | Status::GroupStop)
            {
                self.tracer.deferred.push_back((thread, status));
            } else {
                let_go(thread, status, self.tracer.followed.contains_key(&thread));
            }
        }
    }
}
