//! Puts threads into the graph, and finds those that are stuck.

use std::collections::HashMap;

use rankscope_model::activity::{Activity, Doing, Needs, Primitive};
use rankscope_model::{Owner, Rank, frame};
use rankscope_mpi::raw::functions::{Action, FUNCTIONS, Flow, Mode, Quorum};
use rankscope_mpi::raw::{Call, HISTORY};
use rankscope_mpi::{Awaited, RankRecord, ThreadRecord, function_of};

use crate::graph::{ALWAYS, NEVER, Node};
use crate::needs::{Builder, Need, Strength, is_sure, node_of, retain_polled, shown_of};
use crate::{Job, Rigour, View};

/// What is assumed of a datatype whose size is not known.
const UNKNOWN_ELEMENT_BYTES: u64 = 1024;
/// And of a call whose amount is not known at all.
const UNKNOWN_BYTES: u64 = 1 << 30;
/// An operation takes time even if it moves nothing.
const BYTES_PER_CALL: u64 = 1024;

/// A thread's wait in MPI.
pub(crate) struct InMpi<'a> {
    pub record: &'a RankRecord,
    pub thread: &'a ThreadRecord,
    pub call: &'a Call,
    pub is_polling: bool,
    pub quorum: Quorum,
    /// Each operation that the call waits for, where it is known.
    pub operations: Vec<(Option<&'a Call>, Need)>,
}

pub(crate) struct Thread<'a> {
    pub rank: Rank,
    pub tid: i32,
    pub node: Node,
    pub activity: Option<&'a Activity>,
    pub mpi: Option<InMpi<'a>>,
}

pub struct Analysis<'a> {
    pub(crate) builder: Builder<'a>,
    pub(crate) rigour: Rigour,
    pub(crate) threads: Vec<Thread<'a>>,
    /// The index in `threads` of each thread's node.
    pub(crate) thread_at: HashMap<Node, usize>,
    pub(crate) is_stuck: Vec<bool>,
}

/// A thread that can never go on, if it is where its record says.
#[derive(Clone, Copy, Debug)]
pub struct Stuck {
    pub rank: Rank,
    pub tid: i32,
    pub is_in_mpi: bool,
    /// So much may have to be moved before it is certain that the library will not let the call return.
    pub bytes_in_doubt: u64,
}

impl Thread<'_> {
    pub fn action(&self) -> Option<Action> {
        self.mpi.as_ref().map(|mpi| function_of(mpi.call).action)
    }

    pub fn is_helper(&self) -> bool {
        self.mpi.is_none() && self.activity.is_some_and(|it| it.needs == Needs::Helper)
    }

    pub fn is_halted(&self) -> bool {
        self.activity.is_some_and(|it| matches!(it.doing, Doing::Stopped { .. } | Doing::Frozen))
    }

    pub fn is_joining(&self) -> bool {
        self.activity.is_some_and(
            |it| matches!(&it.doing, Doing::Waiting(wait) if wait.primitive == Primitive::ThreadEnd),
        )
    }

    pub fn is_main(&self) -> bool {
        self.activity.is_none_or(|it| it.is_main)
    }

    /// It is in the library, whether or not we know what for.
    pub fn is_in_library(&self) -> bool {
        // A thread in a loop is caught in these by chance.
        let is_quick = |name: &str| {
            name == "MPI_Wtime" || FUNCTIONS.iter().any(|it| it.name == name && it.mode == Mode::Poll)
        };
        let has_call = |it: &Activity| {
            frame::mpi_call(&it.frames).is_some_and(|index| !is_quick(it.frames[index].function()))
                && !it.is_in_handler
        };
        !self.is_halted() && (self.mpi.is_some() || self.activity.is_some_and(has_call))
    }
}

/// Whether a thread that its record puts in `call` is really doing something else: it is stopped, runs
/// a callback or a handler, or has been thrown out of the call.
fn is_elsewhere(activity: &Activity, call: &Call) -> bool {
    let frames = &activity.frames;
    let signature = &function_of(call).signature;
    let has_attributes =
        function_of(call).action == Action::Finalize || signature.has(b'C') || signature.has(b'=');
    let is_in_callback = match frame::mpi_call(frames) {
        Some(outer) => has_attributes && frames[..outer].iter().any(|it| it.owner == Owner::Library),
        None => frames.iter().any(|it| it.owner == Owner::User && !it.guessed),
    };
    is_in_callback
        || activity.is_in_handler
        || matches!(activity.doing, Doing::Stopped { .. } | Doing::Frozen)
}

impl<'a> Builder<'a> {
    fn awaited(&mut self, record: &'a RankRecord, thread: &'a ThreadRecord) -> Vec<(Option<&'a Call>, Need)> {
        let need = |awaited: &'a Awaited| match awaited {
            Awaited::Known(call) => (Some(call), self.need(record, call, true)),
            Awaited::Complete => (None, Need::on(Strength::Met, NEVER)),
            Awaited::Unknown => (None, Need::NONE),
        };
        thread.awaited.iter().map(need).collect()
    }

    fn blocked(&mut self, record: &'a RankRecord, thread: &'a ThreadRecord) -> Option<InMpi<'a>> {
        let call = thread.current.last().filter(|_| thread.is_blocked())?;
        let (quorum, operations) = match function_of(call).action {
            Action::Complete(quorum) => (quorum, self.awaited(record, thread)),
            _ => (
                Quorum::All,
                thread.current.iter().map(|it| (Some(it), self.need(record, it, true))).collect(),
            ),
        };
        Some(InMpi { record, thread, call, is_polling: false, quorum, operations })
    }

    /// A loop of polls is taken to end when any of them succeeds.
    fn polling(&mut self, record: &'a RankRecord, thread: &'a ThreadRecord) -> Option<InMpi<'a>> {
        let call = thread.polls.iter().min_by_key(|it| it.site).filter(|_| thread.is_polling)?;
        let mut operations = Vec::new();
        for poll in &thread.polls {
            match function_of(poll).action {
                Action::Complete(_) if thread.pulse.awaited > 1 => {
                    operations.extend(self.awaited(record, thread))
                }
                // It may be testing one request after another.
                Action::Complete(_) | Action::Peek => operations
                    .extend(record.requests.values().map(|it| (Some(it), self.need(record, it, true)))),
                _ => operations.push((Some(poll), self.need(record, poll, false))),
            }
        }
        retain_polled(&mut operations, |(_, need)| need);
        let is_waiting = !operations.is_empty();
        is_waiting.then_some(InMpi {
            record,
            thread,
            call,
            is_polling: true,
            quorum: Quorum::Any,
            operations,
        })
    }

    pub fn threads_of(&mut self, rank: Rank, view: &'a View, rigour: Rigour) -> Vec<Thread<'a>> {
        let mut threads: Vec<Thread> = Vec::new();
        let mut add = |builder: &mut Self, tid, activity, mpi| {
            threads.push(Thread { rank, tid, node: builder.graph.all(Vec::new()), activity, mpi })
        };
        let record = self.job.record(rank).filter(|it| it.is_reliable || rigour == Rigour::Suspicion);
        let mut in_mpi = Vec::new();
        for (record, thread) in
            record.into_iter().flat_map(|it| it.threads.iter().map(move |thread| (it, thread)))
        {
            let activity = view.threads.iter().find(|it| it.tid == thread.pulse.tid);
            let mpi = match self.blocked(record, thread) {
                Some(mpi) => Some(mpi).filter(|mpi| activity.is_none_or(|it| !is_elsewhere(it, mpi.call))),
                None if rigour == Rigour::Suspicion => self.polling(record, thread),
                None => None,
            };
            if mpi.is_some() {
                in_mpi.push(thread.pulse.tid);
                add(self, thread.pulse.tid, activity, mpi);
            }
        }
        view.threads
            .iter()
            .filter(|it| !in_mpi.contains(&it.tid))
            .for_each(|it| add(self, it.tid, Some(it), None));
        threads
    }

    fn connect_mpi(&mut self, node: Node, mpi: &InMpi, any_thread: Node) {
        let needs: Vec<Need> = mpi.operations.iter().map(|(_, need)| *need).collect();
        let mut proof = self.graph.combine(&needs, mpi.quorum);
        // Another thread may cancel a request.
        if mpi.record.is_concurrent && matches!(function_of(mpi.call).action, Action::Complete(_)) {
            proof = self.graph.any(vec![proof, any_thread]);
        }
        self.graph.define(node, proof, shown_of(&needs, mpi.quorum));
    }

    /// `own` is the node for the rank as a whole.
    pub fn connect(&mut self, rank: Rank, own: Node, threads: &[Thread], rigour: Rigour) {
        // A thread's own node among these changes nothing: it cannot be what frees itself.
        let workers: Vec<Node> = threads.iter().filter(|it| !it.is_helper()).map(|it| it.node).collect();
        let any_thread = if workers.is_empty() { ALWAYS } else { self.graph.any(workers) };
        let is_joining = |tid: i32| threads.iter().any(|it| it.tid == tid && it.is_joining());
        for thread in threads {
            let other =
                |tid| threads.iter().find(|it| it.tid == tid && it.node != thread.node).map(|it| it.node);
            let needed = match (&thread.mpi, thread.activity.map(|it| &it.needs)) {
                (Some(mpi), _) => {
                    self.connect_mpi(thread.node, mpi, any_thread);
                    continue;
                }
                _ if thread.is_halted() => continue,
                // Programs do use a mutex as a gate, which one thread locks and another unlocks.
                (_, Some(Needs::Thread(tid)))
                    if rigour == Rigour::Proof && is_joining(*tid) && !thread.is_joining() =>
                {
                    let shown = other(*tid).unwrap_or(any_thread);
                    self.graph.define(thread.node, any_thread, vec![shown]);
                    continue;
                }
                (_, Some(Needs::Thread(tid))) => other(*tid).unwrap_or(any_thread),
                (_, Some(Needs::AnyThread)) => any_thread,
                (_, Some(Needs::AnyThreadOrSignal)) if rigour == Rigour::Suspicion => any_thread,
                _ => continue,
            };
            self.graph.define(thread.node, needed, vec![needed]);
        }
        let (record, in_mpi) = (self.job.record(rank), threads.iter().filter(|it| it.mpi.is_some()));
        let finalizer = threads.iter().find(|it| it.action() == Some(Action::Finalize));
        let (needs, shown) = match (record, finalizer, in_mpi.map(|it| it.node).next()) {
            (_, Some(finalizer), _) => (NEVER, finalizer.node),
            (Some(record), ..) if record.phase == rankscope_model::end::MpiPhase::Finalized => (NEVER, NEVER),
            // Without `MPI_THREAD_MULTIPLE`, no other thread may call MPI while one is in it.
            (Some(record), _, Some(caller)) if !record.is_concurrent => (caller, caller),
            _ => (any_thread, any_thread),
        };
        self.graph.define(own, needs, vec![shown]);
    }
}

impl<'a> Analysis<'a> {
    pub fn of(job: &'a Job, rigour: Rigour) -> Self {
        let (mut builder, mut threads) = (Builder::new(job), Vec::new());
        for (&rank, view) in job.ranks.range(..Rank(job.size)) {
            let own = builder.threads_of(rank, view, rigour);
            builder.connect(rank, node_of(rank), &own, rigour);
            threads.extend(own);
        }
        let thread_at = threads.iter().enumerate().map(|(index, thread)| (thread.node, index)).collect();
        Self { is_stuck: builder.graph.stuck(), builder, rigour, threads, thread_at }
    }

    pub(crate) fn thread(&self, node: Node) -> Option<&Thread<'a>> {
        self.thread_at.get(&node).map(|&index| &self.threads[index])
    }

    /// Whether the thread is in a ring of two or more, each of which waits for what the next one holds.
    fn is_in_lock_cycle(&self, thread: &Thread) -> bool {
        let holder = |it: &&Thread| {
            self.thread(*self.builder.graph.shown(it.node).first()?).filter(|_| it.mpi.is_none())
        };
        std::iter::successors(holder(&thread), holder).take(1024).any(|it| it.node == thread.node)
    }

    /// Whether its being stuck means that the job cannot end well. A program may leave a thread
    /// waiting for a message or for work when it ends.
    pub(crate) fn is_fatal(&self, thread: &Thread) -> bool {
        let is_finalizing = self.builder.job.record(thread.rank).is_some_and(RankRecord::is_finalizing);
        self.is_stuck[thread.node]
            && match &thread.mpi {
                Some(_) => !is_finalizing && (thread.is_main() || self.is_stuck[node_of(thread.rank)]),
                None => thread.is_main() || self.is_in_lock_cycle(thread),
            }
    }

    /// What the library may have to move, if it is free to let the call return.
    pub(crate) fn bytes_in_doubt(mpi: &InMpi) -> u64 {
        let moved = |call: &Call| {
            let (function, members) =
                (function_of(call), mpi.record.objects.get(&call.object).map_or(1, |it| it.members.size));
            let is_varying = function.signature.has(b'v') || function.signature.has(b'V');
            let single = mpi
                .record
                .bytes(call)
                .unwrap_or(call.count.unsigned_abs().saturating_mul(UNKNOWN_ELEMENT_BYTES));
            match function.action {
                // An array of counts that was not summed may hold anything.
                _ if is_varying && call.detail < 0 => UNKNOWN_BYTES,
                _ if is_varying => call.detail.unsigned_abs().saturating_mul(16).saturating_add(single),
                Action::Collective(Flow::Everyone | Flow::FromRoot | Flow::ToRoot)
                    if function.signature.has(b'T') =>
                {
                    single.saturating_mul(members.into())
                }
                _ => single,
            }
        };
        // Synchronising a window moves what was put and got before.
        let is_access =
            |it: &&Call| function_of(it).action == Action::RemoteAccess && it.object == mpi.call.object;
        let calls = mpi
            .operations
            .iter()
            .filter_map(|(call, _)| *call)
            .chain(mpi.thread.history.iter().filter(is_access));
        // The call may also stand in line behind the rank's other sends.
        let backlog = mpi.record.requests.values().filter(|it| crate::traffic::is_send(it));
        let known = calls
            .chain(backlog)
            .map(|it| moved(it).saturating_add(BYTES_PER_CALL))
            .fold(0, u64::saturating_add);
        let mut latest = mpi.thread.history.iter().skip(1);
        let has_forgotten = mpi.thread.history.len() == HISTORY
            && latest.all(|it| function_of(it).action == Action::RemoteAccess);
        known.max(if has_forgotten { UNKNOWN_BYTES } else { 0 })
    }

    /// The threads that are stuck, if the job is deadlocked; otherwise none.
    pub fn stuck(&self) -> Vec<Stuck> {
        let is_deadlocked = self.threads.iter().any(|it| self.is_fatal(it));
        let stuck = self
            .threads
            .iter()
            .filter(|it| is_deadlocked && (self.is_stuck[it.node] || it.action() == Some(Action::Finalize)));
        stuck
            .map(|it| Stuck {
                rank: it.rank,
                tid: it.tid,
                is_in_mpi: it.mpi.is_some(),
                bytes_in_doubt: it
                    .mpi
                    .as_ref()
                    .filter(|mpi| !is_sure(mpi.operations.iter().map(|(_, need)| need), mpi.quorum))
                    .map_or(0, Self::bytes_in_doubt),
            })
            .collect()
    }
}
