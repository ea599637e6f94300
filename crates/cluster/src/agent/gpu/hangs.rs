//! Tells whether kernels finish, and where those are that do not.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use rankscope_model::Signal;
use rankscope_model::end::{End, Ending, Sender};
use rankscope_model::gpu::Event;

use super::{Watched, account, files};
use crate::agent::Agent;
use crate::agent::happening::Examination;
use crate::agent::processes::{Id, Process};
use crate::agent::record::text;

/// A GPU that is full of threads takes some 10 s.
const DUMP_PATIENCE: Duration = Duration::from_secs(40);
/// A driver that has not begun by then is not going to.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// Ranks that hang alike tell the same, and each dump may be large.
const MOST_DUMPS: usize = 8;

/// Changes whenever the process's GPU work is seen to have finished. Where the GPU cannot tell us, a
/// launch counts: the driver's queue is short, so they cannot go on for long unless kernels end.
pub fn progress(process: &Process) -> u64 {
    let Some(Watched { journal, .. }) = &process.gpu else { return 0 };
    let head = journal.head();
    journal.marks(&head).into_iter().fold(head.unmarked, |sum, (_, reached)| sum.wrapping_add(reached.into()))
}

impl Watched {
    fn is_busy(&self) -> bool {
        self.journal.marks(&self.journal.head()).into_iter().any(|(awaited, reached)| awaited != reached)
    }

    fn may_be_busy(&self) -> bool {
        let head = self.journal.head();
        self.is_busy() || (head.unmarked != 0 && head.waited_through < head.steps)
    }

    /// The driver then writes a dump, and aborts.
    fn ask_for_dump(&self) -> Option<()> {
        self.is_asked_for_dump.set(true);
        let path = files::find(&text(&self.journal.head().dump_pipe), &self.working_folder, self.own_pid)?;
        let mut pipe = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        pipe.metadata().ok()?.file_type().is_fifo().then(|| pipe.write_all(b"1").ok())?
    }
}

impl Agent<'_> {
    fn is_still_dumping(&self, id: Id, waited: Duration) -> bool {
        let Some(process) = self.processes.get(id).filter(|it| it.is_alive() && !it.is_leaving()) else {
            return false;
        };
        let has_begun = process.gpu.as_ref().and_then(Watched::dump).is_some();
        waited < if has_begun { DUMP_PATIENCE } else { START_PATIENCE }
    }

    fn stuck_kernel(&self, id: Id, was_busy: bool) -> Option<End> {
        let process = self.processes.get(id)?;
        let examination = Examination::new(&self.observer, process, true);
        let account = account(&self.observer, process, &examination.target)?;
        let ending = Ending::Signalled { signal: Signal::ABRT, sender: Sender::Itself };
        let end = match account.read_dump() {
            Some(Ok(end)) => end,
            Some(Err(rankscope_cuda::DumpError::Idle)) => return None,
            other => was_busy.then(|| {
                account.without_dump(Event::Running, other.and_then(Result::err).as_ref(), ending)
            })?,
        };
        Some(End { at: self.now(), ..account.watched.fault.get_or_init(|| end).clone() })
    }

    /// Where the kernels are that these processes wait for, if they do. Only for a job that is to be
    /// ended, because looking ends the kernel, and with it the process.
    pub(in crate::agent) fn stuck_kernels(&mut self, ids: &[Id]) -> Vec<End> {
        let watched = |id: Id| self.processes.get(id)?.gpu.as_ref().filter(|it| it.may_be_busy());
        let busy: Vec<(Id, bool)> = ids.iter().filter_map(|&id| Some((id, watched(id)?.is_busy()))).collect();
        let asked = busy
            .iter()
            .map(|&(id, _)| id)
            .filter(|&id| watched(id).and_then(Watched::ask_for_dump).is_some());
        let (asked, started): (Vec<Id>, _) = (asked.take(MOST_DUMPS).collect(), Instant::now());
        while asked.iter().any(|&id| self.is_still_dumping(id, started.elapsed())) {
            std::thread::sleep(Duration::from_millis(10));
            // Those that are done wait for us only if they hear that we are alive.
            self.read_news();
        }
        self.read_news();
        busy.into_iter().filter_map(|(id, was_busy)| self.stuck_kernel(id, was_busy)).collect()
    }
}
