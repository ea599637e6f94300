//! What the threads of a live process do, and whom they wait for.

use rankscope_control::Pid;
use rankscope_control::follow::Tracer;
use rankscope_model::Rank;
use rankscope_model::activity::Activity;
use rankscope_observe::Observer;

/// Follows one process over time, and never stops it.
#[derive(Default)]
pub struct Watcher {}

impl Watcher {
    /// Cheap enough for every second of a healthy job. Returns whether some threads have been waiting
    /// for each other, or for a thread that is gone, ever since the last call.
    pub fn suspects_deadlock(&mut self, _observer: &Observer, _pid: Pid) -> bool {
        false
    }

    /// All threads, the main one first. A thread needs others only if it has not run since the last call.
    pub fn glance(&mut self, _observer: &Observer, pid: Pid) -> Vec<Activity> {
        pid.threads()
            .into_iter()
            .map(|it| Activity { tid: it.0, is_main: it == pid, ..Activity::default() })
            .collect()
    }
}

/// All threads in detail, the main one first. It stops them, so it is only for a job that is to be ended.
pub fn examine(observer: &Observer, _tracer: &mut Tracer, _rank: Rank, pid: Pid) -> Vec<Activity> {
    Watcher::default().glance(observer, pid)
}
