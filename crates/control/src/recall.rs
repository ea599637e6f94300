//! Stands in for `/proc/PID/syscall` where Yama refuses it, for threads that wait for locks.

use std::time::Duration;

use rankscope_inspect::Memory;

use crate::Pid;
use crate::follow::Tracer;
use crate::partner::Partner;
use crate::procfs::{LiveMemory, SystemCall};
use crate::summon::is_untimed_wait;

const PAUSE: Duration = Duration::from_millis(10);
const MOST_PAUSES: usize = 30;

fn is_asleep(thread: Pid) -> bool {
    thread.fields("status").state() == Some('S')
}

/// The wait that the thread told us of, if it has not run since and the lock has not changed.
pub(crate) fn wait_of(thread: Pid) -> Option<SystemCall> {
    let (call, turns) = *Partner::of(thread)?.waits.borrow().get(&thread)?;
    let mut word = [0; 4];
    let is_read = LiveMemory(thread).read(call.arguments[0], &mut word) == 4;
    let is_unchanged = is_read && u32::from_le_bytes(word) == call.arguments[2] as u32;
    (is_unchanged && thread.turns() == Some(turns)).then_some(call)
}

impl Tracer {
    /// Has the threads of these processes tell their waits, where nothing else tells them.
    /// That stops them, and falls short of a proof, so it is only for a job that is to be ended.
    pub fn learn_waits(&mut self, processes: &[Pid], patience: Duration) {
        let is_hidden = |pid: &&Pid| Partner::of(**pid).is_some() && pid.read("syscall").is_none();
        // One that seems to run may be on its way back from our last stop.
        let threads: Vec<Pid> = processes.iter().filter(is_hidden).flat_map(|pid| pid.threads()).collect();
        let stopped = self.stop(&threads, patience);
        let wait = |&thread: &Pid| {
            let call = SystemCall::interrupted(&LiveMemory(thread), &stopped.state(thread).ok()?.registers)?;
            is_untimed_wait(&call).then_some((thread, call))
        };
        let mut returning: Vec<_> = threads.iter().filter_map(wait).collect();
        drop(stopped);
        for _ in 0..MOST_PAUSES {
            if returning.is_empty() {
                break;
            }
            std::thread::sleep(PAUSE);
            for (thread, call) in returning.extract_if(.., |(thread, _)| is_asleep(*thread)) {
                if let Some((partner, turns)) = Partner::of(thread).zip(thread.turns()) {
                    partner.waits.borrow_mut().insert(thread, (call, turns));
                }
            }
        }
    }
}
