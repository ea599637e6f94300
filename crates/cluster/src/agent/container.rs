//! Turns the ids that a process in another PID namespace uses into ours.

use std::cell::RefCell;
use std::collections::HashMap;

use rankscope_control::{Pid, procfs};
use rankscope_record::message::{Header, Topic};

/// The program can write any ids into its record.
const MOST_THREADS: usize = 4096;

/// A process that knows itself by another id than we do.
#[derive(Clone)]
pub struct Contained {
    pub process: Pid,
    own_id: i32,
    /// Our ids of its threads, by its own. Those that have ended are kept, since the record names them.
    threads: RefCell<HashMap<i32, Pid>>,
}

impl Contained {
    /// `None` if the sender of `header` shares our namespace.
    pub fn of(process: Pid, header: &Header) -> Option<Self> {
        (header.pid != process.0).then(|| Self { process, own_id: header.pid, threads: RefCell::default() })
    }

    /// An id that no thread has had stays as it is.
    pub fn thread(&self, own_id: i32) -> i32 {
        if own_id <= 0 || own_id == self.own_id {
            return if own_id <= 0 { own_id } else { self.process.0 };
        }
        let mut threads = self.threads.borrow_mut();
        if threads.get(&own_id).is_none_or(|ours| !self.process.path(&format!("task/{}", ours.0)).exists()) {
            if threads.len() > MOST_THREADS {
                threads.clear();
            }
            threads.extend(self.process.threads().into_iter().map(|ours| (ours.own_id(), ours)));
        }
        threads.get(&own_id).map_or(own_id, |ours| ours.0)
    }

    /// A process in the same container. One that is gone becomes 0, as a sender from outside is.
    pub fn neighbour(&self, own_id: i32) -> i32 {
        if own_id <= 0 || own_id == self.own_id {
            return self.thread(own_id);
        }
        let namespace = |pid: Pid| std::fs::read_link(pid.path("ns/pid")).ok();
        let Some(shared) = namespace(self.process) else { return 0 };
        let is_it = |pid: &Pid| namespace(*pid).as_ref() == Some(&shared) && pid.own_id() == own_id;
        procfs::processes().find(is_it).map_or(0, |pid| pid.0)
    }

    /// The header as a process in our namespace would have sent it.
    pub fn translate(&self, topic: Topic, header: Header) -> Header {
        let other = match (topic, header.other) {
            (Topic::StopSignal, sender) => self.neighbour(sender),
            // To `kill`, 0 is the caller's group, and a negative number another. No process has the greatest id.
            (Topic::Kill, target) if target != 0 => {
                let ours =
                    Some(self.neighbour(target.saturating_abs())).filter(|&it| it != 0 && target != -1);
                ours.map_or(i32::MAX, |ours| ours * target.signum())
            }
            (_, other) => other,
        };
        let parent = self.process.stat().map_or(0, |stat| stat.parent.0);
        Header { pid: self.process.0, parent, other, ..header }
    }
}
