//! Starts and ends debugging the GPUs of a rank. If it uses them already, one of its threads has to call
//! the driver, and the driver's own threads have to run for a moment. The program's stay where they are
//! if they can: the driver crashes if they use it meanwhile.

use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_debug::{Cause, Request};
use rankscope_inquire::Halted;
use rankscope_kernels::Order;
use rankscope_model::Rank;
use rankscope_model::units::file_name;

use crate::Engine;
use crate::gpu::Helper;
use crate::process::{Phase, Process};
use crate::thread::SYSTEM_CALL;

/// The argument that makes the driver's function attach. The one that detaches takes none.
const ATTACH: u64 = 2;
/// A thread that is in the driver for so long is waiting for a GPU, and has none of its locks.
const TIME_TO_LEAVE: Duration = Duration::from_millis(300);
/// After so long, a lock that is needed must be one that a thread of the program has.
const TIME_ALONE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_micros(200);
/// Every thread starts in these.
const THREAD_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "libstdc++"];

impl Process {
    /// The held threads that the driver has not started, and whether each is inside it.
    fn program_threads(&self) -> Vec<(Pid, bool)> {
        let describe = |thread: &crate::thread::Thread| {
            let unwound = self.thread(thread.number()?)?;
            let modules = unwound
                .stack
                .backtrace
                .frames
                .iter()
                .filter_map(|it| self.space.target.module_at(it.address()));
            let names = modules.map(|it| file_name(it.path()));
            let names = names.filter(|name| !THREAD_LIBRARIES.iter().any(|it| name.starts_with(it)));
            let is_drivers =
                |name: &str| name.starts_with("libcuda.so") || name.starts_with("libcudadebugger");
            let in_driver: Vec<bool> = names.map(is_drivers).collect();
            let is_programs = thread.tid == self.pid || in_driver.last() != Some(&true);
            is_programs.then(|| (thread.tid, in_driver.contains(&true)))
        };
        self.own_threads().filter_map(describe).collect()
    }

    fn park(&mut self, is_parked: impl Fn(Pid) -> bool) {
        self.threads.values_mut().for_each(|it| it.is_parked = is_parked(it.tid));
    }
}

impl Engine {
    pub(crate) fn start_helpers(&mut self, request: &Request) {
        let asked = self.processes.values_mut().filter(|it| request.ranks.contains(it.rank));
        let ranks: Vec<Rank> =
            asked.filter_map(|it| it.needs_helper(&request.action).then_some(it.rank)).collect();
        for rank in ranks {
            let was_frozen = self.processes[&rank].is_frozen;
            self.freeze_where(|it| it.rank == rank);
            let Some(process) = self.alive(rank) else { continue };
            process.refresh();
            process.want_helper();
            if let Some(function) = process.start_helper() {
                let has_moved = self.quietly(rank, |engine| {
                    let has_left = engine.leave_driver(rank)?;
                    Some(engine.call_driver(rank, function, Process::connect_helper)? || has_left)
                });
                match self.alive(rank).filter(|it| matches!(it.phase, Phase::Stopped(_))) {
                    Some(process) if has_moved => process.announce_stop(Cause::Interrupted, None, None),
                    Some(process) => _ = process.gpu.ask(&Order::Halt { wants_thread: false }),
                    None => {}
                }
            }
            let Some(process) = self.alive(rank) else { continue };
            process.is_frozen = was_frozen;
            process.go_all();
        }
    }

    /// Leaves the ranks held, for the caller to let go.
    pub(crate) fn detach_helpers(&mut self, is_chosen: impl Fn(&Process) -> bool) {
        let has_helper = |it: &&Process| is_chosen(it) && matches!(it.gpu.helper, Helper::On(_));
        for rank in self.processes.values().filter(has_helper).map(|it| it.rank).collect::<Vec<_>>() {
            self.freeze_where(|it| it.rank == rank);
            self.quietly(rank, |engine| {
                engine.leave_driver(rank)?;
                let Helper::On(link) = &engine.alive(rank)?.gpu.helper else { return None };
                let function = link.borrow_mut().ask_for_function(&Order::PrepareToDetach).ok()??;
                engine.call_driver(rank, function, |process| {
                    process.hear_gpus();
                    process.gpu.is_unsettled = process.gpu.ask(&Order::Detach).is_some_and(|it| it.is_ok());
                })
            });
            self.processes.entry(rank).and_modify(Process::hear_gpus);
        }
    }

    fn alive(&mut self, rank: Rank) -> Option<&mut Process> {
        self.processes.get_mut(&rank).filter(|it| !it.is_over())
    }

    /// `work` may let threads run, and nobody is told. It says whether the selected one has moved.
    fn quietly(&mut self, rank: Rank, work: impl FnOnce(&mut Self) -> Option<bool>) -> bool {
        let Some(process) = self.alive(rank) else { return false };
        let before = std::mem::replace(&mut process.phase, Phase::Running);
        let has_moved = work(self).unwrap_or(false);
        let Some(process) = self.alive(rank) else { return false };
        process.park(|_| false);
        process.phase = before;
        process.replant();
        process.refresh();
        has_moved
    }

    /// Runs the threads that are not parked until `is_done`, and all if that takes long. Says whether it did.
    fn run_until(&mut self, rank: Rank, mut is_done: impl FnMut(&mut Process) -> bool) -> bool {
        let (started, mut have_all_run) = (Instant::now(), false);
        while let Some(process) = self.alive(rank) {
            if is_done(process) || started.elapsed() > PATIENCE {
                break;
            }
            if started.elapsed() > TIME_ALONE && !std::mem::replace(&mut have_all_run, true) {
                if std::env::var_os("XSAY").is_some() {
                    process.tell(rankscope_debug::Change::Remark(format!(
                        "all run; calling {}",
                        process.call.is_some()
                    )));
                }
                process.release_others();
            }
            (process.phase, process.is_frozen) = (Phase::Running, false);
            process.go_all();
            if self.take_one().is_none() {
                std::thread::sleep(PAUSE);
            }
        }
        self.freeze_where(|it| it.rank == rank);
        have_all_run
    }

    /// Lets the threads that are inside the driver go on, a little at a time, until they are not.
    /// Says whether the selected one was among them.
    fn leave_driver(&mut self, rank: Rank) -> Option<bool> {
        let (started, mut has_moved) = (Instant::now(), false);
        while started.elapsed() < TIME_TO_LEAVE {
            let process = self.alive(rank)?;
            process.refresh();
            let threads = process.program_threads();
            if !threads.iter().any(|(_, is_inside)| *is_inside) {
                break;
            }
            has_moved |=
                process.numbered(process.cursor.thread).is_some_and(|it| threads.contains(&(it.tid, true)));
            process.park(|tid| threads.contains(&(tid, false)));
            let mut has_run = false;
            self.run_until(rank, |_| std::mem::replace(&mut has_run, true));
        }
        Some(has_moved)
    }

    /// `then` is what follows the call. Says whether the program's threads had to run.
    fn call_driver(&mut self, rank: Rank, function: u64, then: fn(&mut Process)) -> Option<bool> {
        let process = self.alive(rank)?;
        process.refresh();
        let programs: Vec<Pid> = process.program_threads().into_iter().map(|(tid, _)| tid).collect();
        // One that waits for the kernel is the least likely to have a lock.
        let held = process.own_threads().filter(|it| it.is_held);
        let tid = held.min_by_key(|it| (it.words().0[SYSTEM_CALL] as i64) < 0)?.tid;
        if let Err(why) = process.begin_plain_call(tid, function, ATTACH) {
            process.give_up_on_gpus(why);
            return None;
        }
        process.alone = None;
        process.park(|it| it != tid && programs.contains(&it));
        let has_returned =
            |it: &mut Process| matches!(it.phase, Phase::Stopping { cause: Cause::Returned(_), .. });
        let have_all_run = self.run_until(rank, has_returned);

        let process = self.alive(rank)?;
        let is_through = has_returned(process);
        process.end_call(&if is_through { Cause::Returned(None) } else { Cause::Interrupted });
        process.others_wait_until = None;
        if is_through {
            then(process);
        } else {
            process.give_up_on_gpus("the driver did not answer");
        }
        process.park(|it| programs.contains(&it));
        let is_settled = |process: &mut Process| {
            process.hear_gpus();
            !process.gpu.is_unsettled
        };
        Some(self.run_until(rank, is_settled) || have_all_run)
    }
}
