//! Starts and ends debugging the GPUs of a rank. If it uses them already, one of its threads has to call
//! the driver, and the driver's own threads have to run for a moment. The program's stay where they are
//! if they can: the driver crashes if they use it meanwhile.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_debug::{Cause, Change, Request};
use rankscope_inquire::Halted;
use rankscope_inspect::Stack;
use rankscope_inspect::stack::Entry;
use rankscope_kernels::Order;
use rankscope_model::{Owner, Rank};

use crate::Engine;
use crate::gpu::Helper;
use crate::process::{Phase, Process};
use crate::space::Known;

/// The argument that makes the driver's function attach. The one that detaches takes none.
const ATTACH: u64 = 2;
/// A thread that is in the driver for so long is waiting for a GPU, and has none of its locks.
const TIME_TO_LEAVE: Duration = Duration::from_millis(300);
/// Except in these, which take long and wait for no kernel.
const SLOW_CALLS: [&str; 5] = ["cuInit", "cuCtxCreate", "cuDevicePrimaryCtx", "cuModule", "cuLibrary"];
/// After so long, a lock that is needed must be one that a thread of the program has.
const TIME_ALONE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_micros(200);
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);
const MAY_ATTACH: Known = Known("cudbgAttachHandlerAvailable", &["libcuda.so"]);
const DEFERRED: &str = "GPU code can be debugged once the program has made a context, so a kernel that follows \
    at once may be missed; `run` starts with GPU debugging on";
/// Every thread starts in these.
const THREAD_LIBRARIES: [&str; 4] = ["libc.so", "libc-", "libpthread", "libstdc++"];

fn is_in_driver(entry: &Entry) -> bool {
    ["libcuda.so", "libcudadebugger"].iter().any(|it| entry.frame.module_name().starts_with(it))
}

/// A stack lacks the probe's frames, in which every thread starts too.
fn is_drivers_thread(stack: &Stack) -> bool {
    let is_start = |it: &Entry| THREAD_LIBRARIES.iter().any(|name| it.frame.module_name().starts_with(name));
    stack
        .entries
        .iter()
        .rfind(|it| it.frame.location.module.is_some() && !is_start(it))
        .is_some_and(is_in_driver)
}

/// The address to which a thread that is inside the driver will return from it. A guess must get no trap.
fn way_out(stack: &Stack) -> Option<u64> {
    let caller = stack.entries.get(stack.entries.iter().rposition(is_in_driver)? + 1)?;
    let frames = stack.backtrace.frames.get(..=caller.physical)?;
    let last = frames.last().filter(|it| it.is_caller && frames.iter().all(|it| !it.guessed))?;
    Some(last.registers.pc())
}

impl Process {
    /// The held threads that the driver has not started, each with its way out of it.
    fn program_threads(&self) -> BTreeMap<Pid, Option<u64>> {
        let describe = |thread: &crate::thread::Thread| {
            let stack = &self.thread(thread.number()?)?.stack;
            // Moving it would deliver the signal for which it has stopped.
            let way_out = way_out(stack).filter(|_| thread.signal.is_none());
            (thread.tid == self.pid || !is_drivers_thread(stack)).then_some((thread.tid, way_out))
        };
        self.own_threads().filter_map(describe).collect()
    }

    /// The driver serves no debugger once `exit` may have shut it down, or it has aborted after a dump.
    pub fn is_past_its_kernels(&self) -> bool {
        let is_aborted = matches!(&self.phase, Phase::Stopped(stop) if stop.cause == Cause::Signal(libc::SIGABRT)
            && self.thread(stop.thread).is_some_and(|it| is_drivers_thread(&it.stack)));
        is_aborted || self.has_frame(|it| it.frame.owner == Owner::Runtime && it.frame.function() == "exit")
    }

    /// The driver looks for a debugger only in `cuInit`, and lets one attach only once it has a context.
    /// One that announces itself in between makes the rank hang.
    fn has_started_driver(&self) -> bool {
        let files = std::fs::read_dir(self.pid.path("fd")).into_iter().flatten().flatten();
        let mut paths = files.filter_map(|it| std::fs::read_link(it.path()).ok());
        let mut threads = self.own_threads().filter(|it| it.tid != self.pid);
        !self.space.addresses_of(MAY_ATTACH).is_empty()
            && (threads.any(|it| {
                it.number().and_then(|it| self.thread(it)).is_some_and(|it| is_drivers_thread(&it.stack))
            }) || paths.any(|it| it.as_os_str() == "/dev/nvidiactl"))
    }

    fn has_context(&self) -> bool {
        let mut flags =
            self.space.addresses_of(MAY_ATTACH).into_iter().filter_map(|it| self.space.code.word(it));
        flags.any(|it| it as u32 != 0)
    }

    /// Of the threads that are held.
    fn has_frame(&self, is_it: impl Fn(&Entry) -> bool) -> bool {
        let mut threads = self.own_threads().filter_map(|it| self.thread(it.number()?));
        threads.any(|it| it.stack.entries.iter().any(&is_it))
    }

    fn park(&mut self, is_parked: impl Fn(Pid) -> bool) {
        self.threads.values_mut().for_each(|it| it.is_parked = is_parked(it.tid) || it.queued.is_some());
    }

    /// A thread that has met a breakpoint or a signal meanwhile stays there, and is reported afterwards.
    fn put_off_stop(&mut self) {
        if let Phase::Stopping { cause, thread, .. } = std::mem::replace(&mut self.phase, Phase::Running)
            && let Some(thread) = thread.and_then(|it| self.threads.get_mut(&it))
        {
            thread.queued = Some(cause);
        }
        self.threads.values_mut().for_each(|it| it.is_parked |= it.queued.is_some());
    }

    /// A stopped rank reports them when it is told to go on.
    fn make_up_for_stops(&mut self) {
        if self.is_running() {
            let of_host = self.threads.values_mut().find_map(|it| Some((it.queued.take()?, Some(it.tid))));
            if let Some((cause, thread)) = of_host.or_else(|| Some((self.gpu.cause_due()?, None))) {
                self.stop(cause, thread);
            }
        }
    }
}

impl Engine {
    pub(crate) fn start_helpers(&mut self, request: &Request) {
        let asked = self.processes.values_mut().filter(|it| request.ranks.contains(it.rank));
        let ranks: Vec<Rank> =
            asked.filter_map(|it| it.needs_helper(&request.action).then_some(it.rank)).collect();
        self.start_helpers_of(ranks);
    }

    /// The driver starts threads as it makes a context, which gives us time to be there before a launch.
    pub(crate) fn start_deferred_helpers(&mut self) {
        let is_due = |it: &&Process| match (&it.gpu.helper, &it.phase) {
            (Helper::Deferred(threads), Phase::Running) => *threads < it.threads.len() || it.has_context(),
            _ => false,
        };
        self.start_helpers_of(self.processes.values().filter(is_due).map(|it| it.rank).collect());
    }

    /// When to look for their contexts again.
    pub(crate) fn next_look_at_drivers(&self) -> Option<Instant> {
        let is_waiting = |it: &Process| it.is_running() && matches!(it.gpu.helper, Helper::Deferred(_));
        self.processes.values().any(is_waiting).then(|| Instant::now() + BETWEEN_LOOKS)
    }

    fn start_helpers_of(&mut self, ranks: Vec<Rank>) {
        for rank in ranks {
            let was_frozen = self.processes[&rank].is_frozen;
            self.freeze_where(|it| it.rank == rank);
            let Some(process) = self.alive(rank) else { continue };
            process.refresh();
            if !process.is_past_its_kernels() {
                self.start_helper(rank);
            } else if matches!(process.gpu.helper, Helper::Deferred(_)) {
                process.gpu.helper = Helper::Off;
            }
            let Some(process) = self.alive(rank) else { continue };
            process.is_frozen = was_frozen;
            process.go_all();
        }
    }

    /// The rank is held.
    fn start_helper(&mut self, rank: Rank) {
        let was_deferred = self.alive(rank).is_some_and(|it| matches!(it.gpu.helper, Helper::Deferred(_)));
        let has_moved = self.quietly(rank, |engine| {
            let has_left = engine.leave_driver(rank)?;
            let process = engine.alive(rank)?;
            process.refresh();
            if process.has_started_driver() && !process.has_context() {
                process.gpu.helper = Helper::Deferred(process.threads.len());
                if !was_deferred {
                    process.tell(Change::Remark(DEFERRED.to_owned()));
                }
                return Some(has_left);
            }
            process.want_helper();
            let call =
                process.start_helper().and_then(|it| engine.call_driver(rank, it, Process::connect_helper));
            Some(has_left || call == Some(true))
        });
        let Some(process) = self.alive(rank) else { return };
        if was_deferred && process.is_running() {
            // As at a stop, since a driver that is attaching may not have taken the traps.
            process.gpu.ask(&Order::Halt { wants_thread: false });
            process.hand_over_breakpoints();
            process.hear_gpus();
            if process.gpu.cause_due().is_none() {
                process.let_gpus_run();
            }
        }
        match process.phase {
            Phase::Stopped(_) if has_moved => process.announce_stop(Cause::Interrupted, None, None),
            Phase::Stopped(_) => _ = process.gpu.ask(&Order::Halt { wants_thread: false }),
            _ => process.make_up_for_stops(),
        }
    }

    /// Leaves the ranks held, for the caller to let go.
    pub(crate) fn detach_helpers(&mut self, is_chosen: impl Fn(&Process) -> bool) {
        let has_helper = |it: &&Process| is_chosen(it) && matches!(it.gpu.helper, Helper::On(_));
        for rank in self.processes.values().filter(has_helper).map(|it| it.rank).collect::<Vec<_>>() {
            self.freeze_where(|it| it.rank == rank);
            self.quietly(rank, |engine| {
                // Then the helper stays, and lets everything pass.
                engine.alive(rank)?.refresh();
                engine.alive(rank).filter(|it| !it.is_past_its_kernels())?;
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
        process.replant();
        let has_moved = work(self).unwrap_or(false);
        let Some(process) = self.alive(rank) else { return false };
        process.put_off_stop();
        process.threads.values_mut().for_each(|it| it.is_parked = false);
        process.gpu.ways_out.clear();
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
                process.release_others();
            }
            process.put_off_stop();
            process.is_frozen = false;
            process.go_all();
            if self.take_one().is_none() {
                std::thread::sleep(PAUSE);
            }
        }
        self.freeze_where(|it| it.rank == rank);
        have_all_run
    }

    /// Lets the threads that are inside the driver go on until they have returned from it. Says whether the
    /// selected one was among them.
    fn leave_driver(&mut self, rank: Rank) -> Option<bool> {
        let process = self.alive(rank)?;
        process.refresh();
        let threads = process.program_threads();
        let is_leaving = |tid: Pid| threads.get(&tid).is_some_and(Option::is_some);
        let has_moved = process.numbered(process.cursor.thread).is_some_and(|it| is_leaving(it.tid));
        let is_setting_up = process.has_frame(|it| {
            is_in_driver(it) && SLOW_CALLS.iter().any(|name| it.frame.function().starts_with(name))
        });
        process.gpu.ways_out = threads.values().flatten().copied().collect();
        process.replant();
        process.park(|tid| threads.get(&tid) == Some(&None));
        let deadline =
            Instant::now() + if is_setting_up { TIME_ALONE - TIME_TO_LEAVE } else { TIME_TO_LEAVE };
        self.run_until(rank, |process| {
            Instant::now() > deadline || process.own_threads().all(|it| it.is_parked || !is_leaving(it.tid))
        });
        self.alive(rank)?.put_off_stop();
        Some(has_moved)
    }

    /// `then` is what follows the call. Says whether the program's threads had to run.
    fn call_driver(&mut self, rank: Rank, function: u64, then: fn(&mut Process)) -> Option<bool> {
        let process = self.alive(rank)?;
        process.refresh();
        let programs: Vec<Pid> = process.program_threads().into_keys().collect();
        // One that waits for the kernel is the least likely to have a lock.
        let held = process.own_threads().filter(|it| it.is_held);
        let tid = held.min_by_key(|it| !it.words().is_in_system_call(&process.space.code))?.tid;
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
            process.phase = Phase::Running;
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
