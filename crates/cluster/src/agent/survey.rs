//! Looks at where every rank is.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_control::procfs::Activity;
use rankscope_control::sample::Sampler;
use rankscope_control::stop::AttachError;
use rankscope_inspect::ThreadState;
use rankscope_inspect::elf::Wanted;
use rankscope_model::stacks::Stack;
use rankscope_model::{Observation, RankSet, frame};
use rankscope_observe::{Subject, Thread};

use super::happening::{Examination, What};
use super::peers::Unread;
use super::{Agent, cores};

pub const PATIENCE: Duration = Duration::from_secs(2);
const SAMPLING_PATIENCE: Duration = Duration::from_millis(300);
const MOST_CORES: usize = 16;

impl Agent<'_> {
    /// Stops all threads of all ranks. Only for a job that is failing or has been told to end.
    pub(super) fn survey(&mut self, index: usize) {
        self.frugally(index, |agent| {
            agent.with_engine_frozen(|agent| agent.take_stacks(index));
            agent.add_waits(index);
        });
    }

    pub(super) fn take_stacks(&mut self, index: usize) {
        let ranks = self.processes.ranks(index);
        let Some(launch) = self.launches.get_mut(&index) else { return };
        let (mut seen, mut unread) = (Observation::default(), Unread::default());
        let mut failed = RankSet::default();
        for end in launch.ends.iter().filter(|end| !end.frames.is_empty()) {
            let from = frame::mpi_call(&end.frames).or(frame::user_frame(&end.frames)).unwrap_or(0);
            let worker = end.thread != rankscope_model::end::Thread::Main;
            seen.stacks.add(Stack { ranks: end.ranks.clone(), frames: end.frames[from..].to_vec(), worker });
            failed.add(&end.ranks);
        }
        let failure =
            launch.ends.first().filter(|end| !end.frames.is_empty()).or(launch.afar.failure.as_ref());
        let folder = self.options.save_cores.as_deref().filter(|_| !launch.ends.is_empty());
        let living = ranks.iter().filter_map(|(&rank, &id)| Some((rank, id, self.processes.get(id)?)));
        let living: Vec<_> =
            living.map(|(rank, id, process)| (rank, id, process, process.pid().threads())).collect();
        let all: Vec<Pid> = living.iter().flat_map(|(.., threads)| threads.iter().copied()).collect();
        let stopped = self.tracer.stop(&all, PATIENCE);
        seen.notes.extend(stopped.caveat());
        let mut groups = HashSet::new();
        for (rank, id, process, tids) in living {
            let has_failed = failed.contains(rank);
            if has_failed && (folder.is_none() || failure.is_none_or(|first| !first.ranks.contains(rank))) {
                continue;
            }
            let pid = process.pid();
            let reader = pid.living_thread();
            let target = stopped
                .state(reader)
                .and_then(|_| reader.target(&self.observer.context).ok_or(AttachError::Gone));
            let target = match target {
                Ok(target) => target,
                Err(_) if has_failed => continue,
                Err(why) => {
                    seen.missing.entry(why.to_string()).or_default().add(&rank.into());
                    continue;
                }
            };
            // Where the main thread has left, another stands for the rank.
            let thread = |&tid: &Pid| {
                Some(Thread {
                    is_main: tid == reader,
                    ..Thread::new(&target, stopped.state(tid).ok()?, tid == pid)
                })
            };
            let mut threads: Vec<Thread> = tids.iter().filter_map(thread).collect();
            let subject = Subject { rank, target: &target };
            let mut raised = None;
            if let Some(cause) =
                launch.holds.iter().find(|hold| hold.process == id && has_failed).map(|hold| &hold.cause)
            {
                let examination = Examination::new(&self.observer, process, true);
                let cause = examination.origin(cause);
                threads.retain(|thread| thread.state.tid != cause.state.tid);
                threads.insert(0, examination.thread(&cause));
                raised = match cause.what {
                    What::Fault(raised) => Some(raised),
                    What::Sent { signal, .. } => {
                        Some(rankscope_inspect::fault::Raised { signal, code: libc::SI_TKILL, address: 0 })
                    }
                    _ => None,
                };
            }
            if self.observer.context.is_frugal() {
                unread.add(subject, &threads);
            } else if !has_failed {
                self.observer.survey(subject, &threads, failure, &mut seen);
            }
            if let Some((folder, first)) = folder.zip(threads.first())
                && groups.len() < MOST_CORES
                && groups.insert(format!("{has_failed} {:?}", frame::sites(&first.stack.outline())))
            {
                seen.notes.extend(cores::save(folder, pid, subject, &threads, raised));
            }
        }
        let with_stacks: RankSet =
            seen.stacks.to_vec().iter().map(|stack| &stack.ranks).chain(seen.missing.values()).collect();
        let ended: RankSet = launch.ends.iter().map(|end| &end.ranks).chain([&with_stacks]).collect();
        let gone = launch.seen.watched.without(&ended).without(&unread.ranks());
        if !gone.is_empty() {
            seen.missing.entry(AttachError::Gone.to_string()).or_default().add(&gone);
        }
        (launch.seen.stacks, launch.seen.missing) = (seen.stacks, seen.missing);
        (launch.seen.comparisons, launch.afar.unread) = (seen.comparisons, unread);
        launch.seen.notes.extend(seen.notes);
    }

    /// Notes where each main thread of a healthy job is, in case everything is killed at once.
    /// Nothing is stopped for this.
    pub(super) fn glance(&mut self, index: usize) {
        let ranks = self.processes.ranks(index);
        let living = ranks.into_iter().filter_map(|(rank, id)| Some((rank, self.processes.get(id)?.pid())));
        let mut waiting: Vec<_> = living.map(|(rank, pid)| (rank, pid, None)).collect();
        let (context, mut seen) = (&self.observer.context, Observation::default());
        // The processor's registers are Valgrind's, and not the program's.
        for (rank, ..) in waiting.extract_if(.., |(_, pid, _)| pid.is_valgrind()) {
            seen.missing.entry("running under Valgrind".to_owned()).or_default().add(&rank.into());
        }
        let (deadline, mut unread) = (Instant::now() + SAMPLING_PATIENCE, Unread::default());
        while !waiting.is_empty() && Instant::now() < deadline {
            waiting.retain_mut(|(rank, pid, sampler)| {
                let caught = match (sampler.as_ref().and_then(Sampler::take), pid.activity()) {
                    (Some(sample), _) => Some(sample.registers).zip(pid.target_with(context, sample)),
                    (None, Some(Activity::Blocked(registers))) => Some(registers).zip(pid.target(context)),
                    (None, _) => {
                        *sampler = sampler.take().or_else(|| Sampler::start(*pid));
                        return true;
                    }
                };
                if let Some((registers, target)) = caught {
                    let thread = Thread::new(
                        &target,
                        ThreadState { tid: pid.0, registers, ..Default::default() },
                        true,
                    );
                    let subject = Subject { rank: *rank, target: &target };
                    match context.is_frugal() {
                        true => unread.add(subject, &[thread]),
                        false => self.observer.survey(subject, &[thread], None, &mut seen),
                    }
                }
                false
            });
            if waiting.iter().all(|(.., sampler)| sampler.is_none()) {
                break;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        for (rank, _, sampler) in waiting {
            let why = if sampler.is_some() {
                "busy in the kernel, or without a core"
            } else {
                "running, and perf events are not allowed here"
            };
            seen.missing.entry(why.to_owned()).or_default().add(&rank.into());
        }
        if let Some(launch) = self.launches.get_mut(&index) {
            (launch.seen.stacks, launch.seen.missing, launch.afar.unread) =
                (seen.stacks, seen.missing, unread);
        }
    }

    /// Opens the user's libraries now, so that a rebuild during the job does not take them from us.
    pub(super) fn hold_libraries(&mut self, pid: Pid) {
        let binaries = &self.observer.context.binaries;
        for mapping in pid.maps().all().iter().filter(|it| it.executable && it.is_file() && !it.deleted) {
            let is_system = ["/usr/lib", "/lib"].iter().any(|folder| mapping.path.starts_with(folder));
            if !is_system
                && !binaries.holds(&mapping.path, mapping.inode)
                && let Ok(file) = std::fs::File::open(pid.path("root").join(&mapping.path[1..]))
            {
                binaries.hold(&mapping.path, file);
                self.held_libraries.push(Wanted {
                    path: mapping.path.clone(),
                    inode: Some(mapping.inode),
                    ..Wanted::default()
                });
            }
        }
    }
}
