//! Runs and stops one rank's GPUs, as the engine orders and as the driver reports.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rankscope_cuda::cubin::INSTRUCTION_SIZE;
use rankscope_debug::*;

use crate::breakpoints::{Breakpoints, Hit};
use crate::connection::Connection;
use crate::driver::{Event, Space, Warp};
use crate::fault::{self, Fault};
use crate::gpus::{Gpus, Who};
use crate::messages::{Notice, Order, function_reply};
use crate::places;
use crate::step::{Goal, Move, Stride};
use crate::thread::Thread;
use crate::view::{NO_KERNEL, View};

/// Then orders get a turn.
const LONGEST_WORK: Duration = Duration::from_millis(20);
/// `BPT`, as `__trap()` and `__brkpt()` give it.
const TRAP_INSTRUCTION: [u16; 1] = [0x15c];

#[derive(Clone, Copy)]
pub struct Focus {
    pub who: Who,
    /// So many inlined functions that start where it is are not entered yet.
    pub hidden: usize,
    pub frame: u32,
}

pub struct Debugger {
    pub gpus: Gpus,
    pub attaching_function: Option<u64>,
    connection: Connection,
    pub notices: Vec<Notice>,
    breakpoints: Breakpoints,
    /// The rank is meant to be running. Its GPUs may be suspended meanwhile, for us to work.
    is_running: bool,
    /// Warps at breakpoints that are yet to be judged. Those left at a stop are judged before any moves on.
    arrivals: VecDeque<Rc<Warp>>,
    stride: Option<Stride>,
    has_run_together: bool,
    pub focus: Option<Focus>,
    has_failed: bool,
}

impl Debugger {
    pub fn new(gpus: Gpus) -> Self {
        Self {
            attaching_function: gpus.program.attaching_function(),
            gpus,
            connection: Connection::None,
            notices: Vec::new(),
            breakpoints: Breakpoints::default(),
            is_running: true,
            arrivals: VecDeque::new(),
            stride: None,
            has_run_together: false,
            focus: None,
            has_failed: false,
        }
    }

    fn remark(&mut self, text: impl Into<String>) {
        self.notices.push(Notice::Change(Change::Remark(text.into())));
    }

    /// Tells the engine when the driver's threads need not run any longer.
    fn change_connection(&mut self, next: Result<Connection, Refusal>) {
        let old = std::mem::replace(&mut self.connection, *next.as_ref().unwrap_or(&Connection::None));
        match next {
            Err(why) => self.notices.push(Notice::Failed(why.to_string())),
            Ok(next @ (Connection::Made | Connection::None)) if next != old => {
                self.notices.push(Notice::Settled)
            }
            Ok(_) => {}
        }
    }

    /// How long until there is something to do, unless the driver or the engine speaks.
    pub fn patience(&self) -> Duration {
        match self.connection.is_timed() {
            _ if self.is_busy() => Duration::ZERO,
            true => Duration::from_millis(1),
            false => Duration::from_millis(200),
        }
    }

    pub fn obey(&mut self, order: Order) -> Answer {
        match order {
            Order::Set(spec) => {
                let places = self.breakpoints.set(&mut self.gpus, spec);
                self.plant_if_running();
                return Ok(Reply::Placed(places));
            }
            Order::Delete(id) => {
                self.breakpoints.remove(id);
                self.plant_if_running();
            }
            Order::CountHits => return Ok(Reply::Hits(self.breakpoints.hits())),
            Order::Halt { wants_thread } => return Ok(self.halt(wants_thread)),
            Order::Resume { frame, motion } => self.resume(frame, motion)?,
            Order::Ask { frame, query } => return self.answer(frame, &query),
            Order::Read { .. } | Order::Write { .. } if !self.gpus.is_suspended => {
                return Err(Refusal::Running);
            }
            Order::Read { address, length } => {
                let mut bytes = vec![0; length];
                self.gpus.read(Space::Global, address, &mut bytes).map_err(Refusal::because)?;
                return Ok(Reply::Bytes(bytes));
            }
            Order::Write { address, bytes } => {
                self.gpus.write(Space::Global, address, &bytes).map_err(Refusal::because)?
            }
            Order::Connect => {
                let begun = Connection::begin(&self.gpus, self.attaching_function.is_some())?;
                self.change_connection(Ok(begun));
            }
            Order::PrepareToDetach => return Ok(function_reply(self.prepare_to_detach())),
            Order::Detach => {
                let ending = Connection::end(&mut self.gpus);
                self.change_connection(Ok(ending));
            }
            Order::Introduce(_) => {}
        }
        Ok(Reply::Done)
    }

    /// A GPU that runs is suspended for this; a suspended one gets its traps when it goes on.
    fn plant_if_running(&mut self) {
        if !self.gpus.is_suspended && self.gpus.traps != self.breakpoints.traps() {
            self.suspend();
        }
    }

    fn suspend(&mut self) {
        if !self.gpus.is_suspended {
            self.gpus.suspend();
            self.take_stock();
        }
    }

    /// The GPUs have all run, and are suspended now.
    fn take_stock(&mut self) {
        if self.has_failed || self.gpus.warps().is_empty() && fault::find(&self.gpus).is_none() {
            return;
        }
        self.gpus.read_modules(|_| true);
        if let Some(fault) = fault::find(&self.gpus) {
            return self.fail(fault);
        }
        // The driver takes every warp past a trap at which it stands, whether or not that has sprung yet.
        let is_at_trap = |warp: &&Rc<Warp>| self.gpus.traps.contains(&(warp.slot.device, warp.pc()));
        self.arrivals = self.gpus.warps().iter().filter(is_at_trap).cloned().collect();
        self.breakpoints.renew();
        if let Some(warp) = self.gpus.warps().iter().find(|it| self.has_trapped(it)).cloned() {
            self.trapped(&warp);
        }
    }

    fn has_trapped(&self, warp: &Warp) -> bool {
        let before = warp.pc().wrapping_sub(INSTRUCTION_SIZE);
        self.gpus.code.has_opcode(before, &TRAP_INSTRUCTION)
            && self.gpus.driver.is_broken(warp.slot)
            && !self.gpus.traps.contains(&(warp.slot.device, warp.pc()))
    }

    fn trapped(&mut self, warp: &Rc<Warp>) {
        // The instruction is the same for both, but only `__trap` is meant to end the kernel.
        if self.gpus.code.function_at(warp.pc()).is_some_and(|it| it.name == "__brkpt") {
            return self.stop(warp.who(warp.leader()), 0, Cause::Signal(libc::SIGTRAP));
        }
        self.fail(Fault::trap(warp));
    }

    fn fail(&mut self, fault: Fault) {
        self.has_failed = true;
        let (fault, end) = fault.examine(&self.gpus);
        self.notices.push(Notice::Faulted(Box::new(end)));
        fault.values.into_iter().for_each(|it| self.remark(it));
        match fault.thread {
            Some((warp, lane)) => self.stop(warp.who(lane), 0, Cause::Failure(fault.sentence)),
            None => self.stop_without_thread(Cause::Failure(fault.sentence)),
        }
    }

    fn stop_without_thread(&mut self, cause: Cause) {
        (self.is_running, self.stride, self.focus) = (false, None, None);
        self.notices.push(Notice::Stopped(cause, None));
    }

    fn stop(&mut self, who: Who, hidden: usize, cause: Cause) {
        let is_exact = self.stride.take().is_some_and(|it| matches!(it.goal, Goal::Instruction { .. }));
        (self.is_running, self.focus) = (false, Some(Focus { who, hidden, frame: 0 }));
        let stop = self.describe(cause.clone(), is_exact);
        self.notices.push(Notice::Stopped(cause, stop));
    }

    fn describe(&mut self, cause: Cause, is_exact: bool) -> Option<Stop> {
        let stop = self.view().ok()?.stop(cause, is_exact);
        self.focus.as_mut()?.frame = stop.depth;
        Some(stop)
    }

    pub fn view(&self) -> Result<View<'_>, Refusal> {
        let focus = self.focus.or_else(|| self.first_thread()).ok_or(Refusal::because(NO_KERNEL))?;
        let warp = self.gpus.warp_of(&focus.who).ok_or(Refusal::because("this GPU thread has ended"))?;
        Ok(View::new(Thread::new(&self.gpus, warp, focus.who.lane), focus.hidden))
    }

    pub fn first_thread(&self) -> Option<Focus> {
        self.gpus.warps().first().map(|warp| Focus { who: warp.who(warp.leader()), hidden: 0, frame: 0 })
    }

    fn halt(&mut self, wants_thread: bool) -> Reply {
        let was_running = self.is_running;
        if matches!(self.connection, Connection::None | Connection::Ending) {
            return Reply::Done;
        }
        self.suspend();
        (self.is_running, self.stride) = (false, None);
        let is_alive = |focus: &Focus| self.gpus.warp_of(&focus.who).is_some();
        if was_running {
            let kept = self.focus.filter(is_alive).map(|it| Focus { hidden: 0, frame: 0, ..it });
            self.focus = kept.or_else(|| self.first_thread());
        }
        let stop = wants_thread.then(|| self.describe(Cause::Interrupted, false)).flatten();
        stop.map_or(Reply::Done, |stop| Reply::State(State::Stopped(stop)))
    }

    fn goal(&self, view: &View, frame: usize, motion: Motion) -> Result<Goal, Refusal> {
        let pc = view.thread.path[0];
        Ok(match motion {
            Motion::Next => Goal::Line { enters_calls: false, after: None },
            Motion::Step => Goal::Line { enters_calls: true, after: None },
            Motion::Until => Goal::Line { enters_calls: false, after: Some(pc) },
            Motion::StepInstruction => Goal::Instruction { enters_calls: true },
            Motion::NextInstruction => Goal::Instruction { enters_calls: false },
            Motion::Finish => Goal::Return(view.function(frame)),
            Motion::Reach { spot, in_callees } => {
                let cubin = self.gpus.code.cubin_at(pc);
                let addresses = cubin.map(|it| places::find(&self.gpus.code, it, &spot)).unwrap_or_default();
                if addresses.is_empty() {
                    return Err(Refusal::because(format!("{spot} is not in this thread's GPU code")));
                }
                Goal::Reach { addresses, in_callees }
            }
            _ => return Err(Refusal::because("a GPU thread cannot do this; `thread 1` selects the host's")),
        })
    }

    fn resume(&mut self, frame: Option<u32>, motion: Motion) -> Result<(), Refusal> {
        if self.has_failed && motion == Motion::Continue {
            self.end_failed_rank();
            return Ok(());
        } else if self.has_failed {
            return Err(Refusal::because("the kernel has failed, and cannot go on"));
        }
        if motion != Motion::Continue {
            let (view, focus) = (self.view()?, self.focus.or_else(|| self.first_thread()));
            let (hidden, selected) =
                focus.map_or((0, 0), |it| (it.hidden, frame.unwrap_or(it.frame) as usize));
            let who = view.thread.warp.who(view.thread.lane);
            if motion == Motion::Step && hidden > 0 && selected == 0 {
                drop(view);
                self.stop(who, hidden - 1, Cause::Stepped);
                return Ok(());
            }
            let goal = self.goal(&view, selected, motion)?;
            let skipped = if matches!(goal, Goal::Instruction { .. }) { 0 } else { hidden + selected };
            let stride = Stride::new(&view.thread, goal, skipped);
            match stride.goal {
                Goal::Return(_) if stride.is_outermost() => {
                    return Err(Refusal::because("a kernel returns to no caller; use `continue`"));
                }
                Goal::Line { .. } if !stride.has_line() && stride.is_outermost() => {
                    return Err(Refusal::because(
                        "this kernel has no lines; compile it with `nvcc -g -G`, or use `stepi`",
                    ));
                }
                _ => {}
            }
            drop(view);
            (self.stride, self.has_run_together) = (Some(stride), false);
        }
        self.is_running = true;
        Ok(())
    }

    fn end_failed_rank(&mut self) {
        self.remark(
            "is killed: after a GPU fault under a debugger it would go on as if nothing had happened",
        );
        self.gpus.program.kill();
    }

    pub fn take_events(&mut self) {
        let (mut has_new_code, mut is_suspended, mut has_any) = (false, false, false);
        while let Some(event) = self.gpus.driver.next_event() {
            has_any = true;
            if matches!(self.connection, Connection::Early(_)) {
                self.change_connection(Ok(Connection::Made));
            }
            has_new_code |= matches!(
                event,
                Event::ModuleLoaded { .. } | Event::FunctionsLoaded { .. } | Event::ModuleUnloaded { .. }
            );
            match event {
                Event::ContextMade { device } => _ = self.gpus.devices.insert(device),
                Event::ModuleLoaded { device, module, handle, size } => {
                    self.gpus.module_loaded(module, device, handle, size)
                }
                Event::FunctionsLoaded { module } => self.gpus.functions_loaded(module),
                Event::ModuleUnloaded { module } => self.gpus.module_unloaded(module),
                Event::Suspended => is_suspended = true,
                Event::Attached => self.change_connection(Ok(Connection::made(&self.gpus))),
                Event::Detached => self.change_connection(Ok(Connection::ended(&self.gpus))),
                Event::Failed(status) => self.remark(format!("the GPU's driver cannot debug it: {status}")),
                Event::Other => {}
            }
        }
        if has_new_code && self.connection != Connection::Ending {
            let changes = self.breakpoints.relocate(&mut self.gpus);
            self.notices.extend(changes.into_iter().map(Notice::Change));
            if !self.gpus.is_suspended {
                // The program waits for us, so nothing runs the new code yet.
                let of_stride = self.gpus.traps.iter().filter(|_| self.stride.is_some()).copied();
                self.gpus.set_traps(self.breakpoints.traps().into_iter().chain(of_stride).collect());
            }
        }
        if has_any {
            self.gpus.driver.acknowledge();
        }
        if is_suspended && self.connection != Connection::Ending {
            // The event may be from before we last let them run.
            self.suspend();
        }
    }

    fn is_busy(&self) -> bool {
        self.is_running && self.gpus.is_suspended
    }

    /// Does a little of what must be done before the GPUs run again.
    pub fn work(&mut self) {
        self.change_connection(self.connection.advance(&self.gpus, self.attaching_function.is_some()));
        let started = Instant::now();
        while self.is_busy() && started.elapsed() < LONGEST_WORK {
            // A step that starts at a stop leaves the other warps' arrivals for later.
            let is_due = self.stride.is_none() || self.has_run_together;
            match is_due.then(|| self.arrivals.pop_front()).flatten() {
                Some(warp) => self.judge(&warp),
                None => match self.stride.take() {
                    Some(stride) => self.advance(stride),
                    None => self.let_run(BTreeSet::new()),
                },
            }
        }
    }

    fn let_run(&mut self, mut traps: BTreeSet<(u32, u64)>) {
        traps.extend(self.breakpoints.traps());
        self.gpus.set_traps(traps);
        self.gpus.resume();
    }

    fn judge(&mut self, warp: &Rc<Warp>) {
        let mut changes = Vec::new();
        let hit = self.breakpoints.judge(&self.gpus, warp, &mut changes);
        self.notices.extend(changes.into_iter().map(Notice::Change));
        if let Some(Hit { lane, cause, hidden }) = hit {
            self.stop(warp.who(lane), hidden, cause);
        }
    }

    /// Makes one move of a step.
    fn advance(&mut self, mut stride: Stride) {
        let Some(warp) = self.gpus.warp_of(&stride.who) else {
            self.remark(format!("{} has ended", stride.who.id));
            return match self.first_thread() {
                Some(focus) => self.stop(focus.who, 0, Cause::Stepped),
                None => self.stop_without_thread(Cause::Interrupted),
            };
        };
        let (slot, who) = (warp.slot, warp.who(stride.who.lane));
        let on_device = |addresses: BTreeSet<u64>| addresses.into_iter().map(|it| (slot.device, it));
        let next = stride.next(&Thread::new(&self.gpus, warp.clone(), who.lane));
        let cause = match (&next, &stride.goal) {
            (Move::Arrived { .. }, Goal::Return(function)) => {
                let view = View::new(Thread::new(&self.gpus, warp.clone(), who.lane), 0);
                Cause::Returned(function.and_then(|it| view.returned(it)))
            }
            _ => Cause::Stepped,
        };
        self.stride = Some(stride);
        // A warp cannot leave a trap that it may come back to, as it does in a recursion.
        let is_in_call = self.gpus.code.function_at(warp.pc()).is_some_and(|it| !it.is_kernel);
        let is_on_trap = |ends: &BTreeSet<u64>| {
            ends.contains(&warp.pc()) || self.breakpoints.traps().contains(&(slot.device, warp.pc()))
        };
        let next = match next {
            Move::Alone(ends) if is_in_call && is_on_trap(&ends) => Move::Single,
            other => other,
        };
        let outcome = match next {
            Move::Arrived { hidden } => return self.stop(who, hidden, cause),
            Move::Together(ends) => {
                if !std::mem::replace(&mut self.has_run_together, true) {
                    self.remark("this step is long, or waits for other warps, so all warps run");
                }
                if self.arrivals.is_empty() {
                    self.let_run(on_device(ends).collect());
                }
                return;
            }
            Move::Single => {
                // The driver takes twice as long from a trap.
                let others = self.gpus.traps.iter().copied().filter(|it| *it != (slot.device, warp.pc()));
                self.gpus.set_traps(others.collect());
                self.gpus.driver.step(slot, warp.leader())
            }
            Move::Barrier => {
                self.gpus.set_traps(BTreeSet::new());
                self.arrivals.retain(|it| !it.is_in_block_of(&who));
                self.gpus.driver.step(slot, warp.leader())
            }
            Move::Alone(mut ends) => {
                ends.remove(&warp.pc());
                // The driver sets and lifts this one itself.
                let until = ends.last().copied().unwrap_or(warp.pc() + INSTRUCTION_SIZE);
                let mut traps: BTreeSet<_> = on_device(ends).chain(self.breakpoints.traps()).collect();
                traps.retain(|it| ![(slot.device, warp.pc()), (slot.device, until)].contains(it));
                self.gpus.set_traps(traps);
                let driver = &self.gpus.driver;
                driver.run_until(slot, until).or_else(|_| driver.step(slot, warp.leader()))
            }
        };
        self.gpus.forget();
        self.arrivals.retain(|it| it.slot != slot);
        if let Err(status) = outcome {
            self.remark(format!("the GPU cannot step: {status}"));
            return self.stop(who, 0, Cause::Interrupted);
        }
        let Some(warp) = self.gpus.warp_of(&who) else { return };
        if let Some(fault) = fault::in_warp(&self.gpus, &warp) {
            self.fail(fault);
        } else if self.has_trapped(&warp) {
            self.trapped(&warp);
        } else {
            let spent = self.breakpoints.renew();
            self.judge(&warp);
            self.breakpoints.spend(&spent);
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection != Connection::None && self.gpus.program.is_alive()
    }

    /// Gives the function that the rank has to call before [`Order::Detach`], if any.
    fn prepare_to_detach(&mut self) -> Option<u64> {
        self.suspend();
        (self.is_running, self.stride, self.breakpoints) = (false, None, Breakpoints::default());
        if self.has_failed {
            self.end_failed_rank();
            return None;
        } else if !self.gpus.program.has_started() && self.gpus.program.attaching_function().is_none() {
            self.connection = Connection::ended(&self.gpus);
            return None;
        }
        // While the rank still waits for us in the driver, we can only stay.
        (!self.connection.is_timed() && !self.gpus.devices.is_empty()).then_some(())?;
        self.gpus.set_traps(BTreeSet::new());
        self.gpus.driver.prepare_to_detach().ok()?;
        self.gpus.program.detaching_function()
    }

    /// For when the engine has gone without detaching. The driver crashes if it is cleaned up while the
    /// program uses it, so we stay, and let everything pass.
    pub fn stand_by(&mut self) {
        self.notices.clear();
        (self.stride, self.breakpoints) = (None, Breakpoints::default());
        self.plant_if_running();
        if self.has_failed {
            self.end_failed_rank();
        }
        self.is_running = !self.has_failed;
    }
}
