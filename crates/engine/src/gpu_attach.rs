//! Starts and ends debugging the GPUs of a rank. If it uses them already, one of its threads has to call
//! the driver, and the driver's own threads have to run for a moment. Nobody is told of either.

use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_debug::{Cause, Request};
use rankscope_kernels::Order;
use rankscope_model::Rank;

use crate::Engine;
use crate::gpu::Helper;
use crate::process::{Phase, Process};
use crate::thread::SYSTEM_CALL;

/// The argument that makes the driver's function attach. The one that detaches takes none.
const ATTACH: u64 = 2;
/// After so long, a lock that is needed may be one that another thread has.
const TIME_ALONE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10);

impl Engine {
    pub(crate) fn start_helpers(&mut self, request: &Request) {
        let asked = self.processes.values_mut().filter(|it| request.ranks.contains(it.rank));
        let ranks: Vec<Rank> =
            asked.filter_map(|it| it.needs_helper(&request.action).then_some(it.rank)).collect();
        for rank in ranks {
            let was_frozen = self.processes[&rank].is_frozen;
            self.freeze_where(|it| it.rank == rank);
            let Some(process) = self.processes.get_mut(&rank) else { continue };
            process.refresh();
            if process.needs_helper(&request.action) {
                process.want_helper();
            }
            if let Some(function) = process.start_helper() {
                self.call_driver(rank, function, Process::connect_helper);
            }
            let Some(process) = self.processes.get_mut(&rank) else { continue };
            process.is_frozen = was_frozen;
            process.go_all();
        }
    }

    /// Leaves the ranks held, for the caller to let go.
    pub(crate) fn detach_helpers(&mut self, is_chosen: impl Fn(&Process) -> bool) {
        let has_helper = |it: &&Process| is_chosen(it) && matches!(it.gpu.helper, Helper::On(_));
        for rank in self.processes.values().filter(has_helper).map(|it| it.rank).collect::<Vec<_>>() {
            self.freeze_where(|it| it.rank == rank);
            let Some(Helper::On(link)) = self.processes.get(&rank).map(|it| &it.gpu.helper) else { continue };
            let function = link.borrow_mut().ask_for_function(&Order::PrepareToDetach);
            if let Ok(Some(function)) = function {
                self.call_driver(rank, function, |process| {
                    process.hear_gpus();
                    process.gpu.is_unsettled = process.gpu.ask(&Order::Detach).is_some_and(|it| it.is_ok());
                });
            }
            self.processes.entry(rank).and_modify(Process::hear_gpus);
        }
    }

    /// Lets the rank's chosen threads run until `is_done`, and all if that takes long. Says whether they did.
    fn run_quietly(&mut self, rank: Rank, is_done: impl Fn(&mut Process) -> bool) -> bool {
        let (started, mut have_all_run) = (Instant::now(), false);
        while let Some(process) = self.processes.get_mut(&rank).filter(|it| !it.is_over()) {
            if is_done(process) || started.elapsed() > PATIENCE {
                break;
            }
            if started.elapsed() > TIME_ALONE && !std::mem::replace(&mut have_all_run, true) {
                process.release_others();
            }
            (process.phase, process.is_frozen) = (Phase::Running, false);
            process.go_all();
            if self.take_one().is_none() {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
        self.freeze_where(|it| it.rank == rank);
        have_all_run
    }

    /// `then` is what follows the call.
    fn call_driver(&mut self, rank: Rank, function: u64, then: fn(&mut Process)) -> Option<()> {
        let process = self.processes.get_mut(&rank)?;
        // One that waits for the kernel is the least likely to have a lock.
        let held = process.own_threads().filter(|it| it.is_held);
        let tid = held.min_by_key(|it| (it.words().0[SYSTEM_CALL] as i64) < 0)?.tid;
        if let Err(why) = process.begin_plain_call(tid, function, ATTACH) {
            process.give_up_on_gpus(why);
            return None;
        }
        let is_drivers =
            |tid: &Pid| *tid != process.pid && tid.read("comm").is_some_and(|it| it.starts_with("cuda"));
        let programs: Vec<Pid> = process.threads.keys().copied().filter(|it| !is_drivers(it)).collect();
        let before = std::mem::replace(&mut process.phase, Phase::Running);
        let has_returned =
            |it: &mut Process| matches!(it.phase, Phase::Stopping { cause: Cause::Returned(_), .. });
        let mut have_all_run = self.run_quietly(rank, has_returned);

        let process = self.processes.get_mut(&rank).filter(|it| !it.is_over())?;
        let is_through = has_returned(process);
        process.end_call(&if is_through { Cause::Returned(None) } else { Cause::Interrupted });
        (process.alone, process.others_wait_until) = (None, None);
        if is_through {
            then(process);
        } else {
            process.give_up_on_gpus("the driver did not answer");
        }
        process.threads.values_mut().for_each(|it| it.is_parked = programs.contains(&it.tid));
        have_all_run |= self.run_quietly(rank, |it| {
            it.hear_gpus();
            !it.gpu.is_unsettled
        });

        let process = self.processes.get_mut(&rank).filter(|it| !it.is_over())?;
        process.threads.values_mut().for_each(|it| it.is_parked = false);
        process.phase = before;
        process.replant();
        process.refresh();
        match process.phase {
            Phase::Stopped(_) if have_all_run => process.announce_stop(Cause::Interrupted, None, None),
            Phase::Stopped(_) => _ = process.gpu.ask(&Order::Halt { wants_thread: false }),
            _ => {}
        }
        Some(())
    }
}
