//! What the kernel says of a traced thread, and what follows from it.

use std::time::{Duration, Instant};

use rankscope_control::Pid;
use rankscope_control::ptrace::{self, Status};
use rankscope_debug::{Cause, Change, State};
use rankscope_inspect::registers::SYSTEM_CALL;

use crate::Start;
use crate::arch::{self, FROM_TRAP_INSTRUCTION, PAST_TRAP};
use crate::breakpoints::Hit;
use crate::process::Process;
use crate::space::{LOADER_HOOK, Space};
use crate::step::Course;
use crate::thread::*;
use crate::watch::Touch;

/// A step that takes longer may be waiting for a thread that stands at a breakpoint.
const PARKING_TIME: Duration = Duration::from_millis(500);

fn ending(status: i32) -> State {
    if libc::WIFEXITED(status) {
        State::Exited(libc::WEXITSTATUS(status))
    } else {
        State::Killed(libc::WTERMSIG(status))
    }
}

impl Process {
    pub fn handle(&mut self, tid: Pid, status: Status) {
        let was_crossing = self.crossing.take_if(|(crosser, _)| *crosser == tid);
        if was_crossing.is_some() {
            self.replant();
        }
        match status {
            Status::Gone(status) => self.bury(tid, status, true),
            Status::Event(event) => self.take_event(tid, event),
            // The trap comes next, and the thread must not be left with it.
            Status::Interrupted | Status::GroupStop if ptrace::has_trap_pending(tid) => {
                self.crossing = self.crossing.or(was_crossing);
                self.threads.entry(tid).and_modify(|thread| thread.is_held = false);
                ptrace::resume(tid, 0);
            }
            _ => self.take_stop(tid, status, was_crossing.map(|(_, address)| address)),
        }
        if was_crossing.is_some() {
            self.go_all();
        }
    }

    fn take_stop(&mut self, tid: Pid, status: Status, crossed: Option<u64>) {
        let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.read_words()) else { return };
        if thread.words().result() as i64 == -i64::from(libc::EINTR) {
            ptrace::hide_interruption(tid);
            thread.read_words();
        }
        (thread.is_held, thread.in_group_stop) = (true, status == Status::GroupStop);
        thread.in_signal_stop = matches!(status, Status::Signal(_));
        let words = thread.words();
        if let Some((address, is_before)) = self.space.detours.origin(words.pc()) {
            thread.assume_words(words.with(PC_WORD, address));
            thread.passed = is_before.then_some(address);
        } else if crossed == Some(words.pc()) {
            thread.passed = crossed;
        }
        match status {
            Status::Signal(libc::SIGTRAP) => self.take_trap(tid, words, crossed.is_some()),
            Status::Signal(number) => self.take_signal(tid, number),
            _ => {}
        }
        self.go(tid);
        self.threads.get(&tid).inspect(|thread| thread.flush());
        self.unflag(tid);
    }

    /// `words` are as the kernel had them.
    fn take_trap(&mut self, tid: Pid, words: Words, has_crossed: bool) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let (before, is_stepping) = (words.pc().wrapping_sub(PAST_TRAP), thread.gait == Gait::OneInstruction);
        let touch = thread.touch.take();
        let has_stepped = is_stepping || has_crossed || touch.as_ref().is_some_and(|it| it.ends.is_empty());
        let is_plain = !has_stepped && thread.armed.is_empty() && self.space.code.is_planted(before);
        let code = match is_plain {
            true => FROM_TRAP_INSTRUCTION,
            false => ptrace::signal_info(tid).map_or(0, |(code, sender)| {
                if has_stepped && ptrace::ends_stepped_call(code, sender as i32) {
                    libc::TRAP_TRACE
                } else {
                    code
                }
            }),
        };
        match code {
            FROM_TRAP_INSTRUCTION if self.space.code.was_ever_planted(before) => {
                thread.assume_words(words.with(PC_WORD, before));
                if is_stepping {
                    thread.passed = Some(before);
                }
                match touch {
                    Some(touch) if touch.ends.contains(&before) => {
                        self.take_watch_hits(tid, touch.hits);
                        self.replant();
                    }
                    touch => thread.touch = touch,
                }
                if !is_stepping {
                    self.arrive(tid, false);
                }
            }
            _ if has_stepped && arch::ends_step(code) => {
                thread.gait = Gait::Free;
                let hits = touch.map_or_else(|| arch::hits_of_step(&thread.armed, tid), |it| it.hits);
                if !self.take_watch_hits(tid, hits) && is_stepping {
                    self.arrive(tid, true);
                }
            }
            libc::TRAP_HWBKPT => {
                let hits = thread.armed.take_hits(tid);
                match arch::ends_of_access(&self.space.target, thread.words().pc()) {
                    None => _ = self.take_watch_hits(tid, hits),
                    Some(ends) => {
                        // A breakpoint here has had its turn.
                        thread.passed = Some(thread.words().pc());
                        thread.touch =
                            Some(Touch { hits, ends: if is_stepping { Vec::new() } else { ends } });
                        self.replant();
                    }
                }
            }
            // The program steps itself, as the probe does for `--trap-fp`.
            libc::TRAP_TRACE => thread.signal = Some(Pending { number: libc::SIGTRAP, info: None }),
            _ => self.take_signal(tid, libc::SIGTRAP),
        }
    }

    fn take_signal(&mut self, tid: Pid, number: i32) {
        if self.has_call_returned(tid, number) {
            return;
        }
        let (policy, is_over, pid) = (self.policy(number), self.is_over(), self.pid);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        // After the handler, the access is reported anew.
        thread.touch = None;
        // A handler that only takes note of a fault raises it again, with nothing left to catch it.
        let is_echo = thread.delivered == Some((number, thread.words().pc(), thread.words().sp()))
            && policy.stop
            && !pid.survives(number);
        let sent = thread.take_sent(number);
        let is_silent = is_echo || is_over || thread.number().is_none() || sent.is_some();
        if is_silent || policy.pass || policy.stop {
            let info = sent.and_then(|it| it.info).or_else(|| ptrace::whole_signal_info(tid));
            thread.signal = Some(Pending { number, info });
        }
        if !is_silent && policy.stop {
            self.stop(Cause::Signal(number), Some(tid));
        } else if !is_silent && policy.print {
            self.tell(Change::Signalled(number));
        }
    }

    /// A held thread has come to an address, by a trap or by an instruction step.
    ///
    /// If the rank is stopping, nothing counts: the thread will come to the same trap again.
    pub fn arrive(&mut self, tid: Pid, by_step: bool) {
        let is_running = self.is_running();
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let (words, is_own) = (thread.words(), thread.number().is_some());
        let owed = thread.owed.iter().position(|it| *it == (words.pc(), words.sp()));
        let is_news = owed.map(|index| thread.owed.remove(index)).is_none() && is_own;
        if is_news && !is_running {
            return;
        }
        if is_own && self.gpu.ways_out.contains(&words.pc()) {
            (thread.is_parked, thread.passed) = (true, None);
            return;
        }
        thread.passed = Some(words.pc());
        if is_own
            && self.loader_hooks.contains(&words.pc())
            && !self.space.is_loader_busy()
            && self.space.reload()
        {
            self.relocate();
        }
        if !is_own || !is_running || self.call.as_ref().is_some_and(|call| call.thread == tid) {
            return;
        }
        if self.entry_point == Some(words.pc()) {
            // The view has had no chance to set breakpoints, so one that it sets here is still to be hit.
            self.threads.entry(tid).and_modify(|thread| thread.passed = None);
            return self.stop(Cause::Start, Some(tid));
        }
        let is_others_turn = self.call.is_some()
            || (!self.step_yields
                && self.step.as_ref().is_some_and(|it| it.thread != tid && !it.is_waypoint(tid, words.pc())));
        match if is_news { self.take_hit(tid, is_others_turn) } else { Hit::Passes } {
            Hit::Stops(cause) => self.stop(cause, Some(tid)),
            Hit::Waits => {
                self.threads.entry(tid).and_modify(|thread| (thread.is_parked, thread.passed) = (true, None));
                if self.call.is_none() {
                    self.others_wait_until.get_or_insert(Instant::now() + PARKING_TIME);
                }
            }
            Hit::Passes
                if by_step || self.step.as_ref().is_some_and(|it| it.is_waypoint(tid, words.pc())) =>
            {
                self.refresh();
                let Some(step) = self.step.as_mut() else { return };
                let course = if by_step {
                    Some(step.reassess(&self.space, words))
                } else {
                    step.arrive(&self.space, tid, words)
                };
                course.into_iter().for_each(|course| self.follow(tid, course));
            }
            Hit::Passes => {}
        }
    }

    pub fn follow(&mut self, tid: Pid, course: Course) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        match course {
            Course::Run => thread.gait = Gait::Free,
            Course::OneInstruction => thread.gait = Gait::OneInstruction,
            Course::Stop { hidden } => {
                self.hidden = Some((tid, thread.words().pc(), hidden));
                self.stop(Cause::Stepped, Some(tid));
            }
            Course::Returned(function) => {
                let value = function.and_then(|function| self.returned(tid, Some(function), None));
                self.hidden = None;
                self.stop(Cause::Returned(value), Some(tid));
            }
        }
        self.replant();
    }

    fn take_event(&mut self, tid: Pid, event: i32) {
        let message = ptrace::event_message(tid).unwrap_or(0);
        match event {
            libc::PTRACE_EVENT_EXIT => {
                self.bury(tid, message as i32, false);
                return ptrace::resume(tid, 0);
            }
            libc::PTRACE_EVENT_EXEC if tid != self.pid => return self.let_go(tid),
            libc::PTRACE_EVENT_EXEC => self.start_anew(),
            _ => self.add_offspring(tid, Pid(message as i32)),
        }
        // Inside a system call a thread cannot be made to run anything else, so it is held only after it.
        let _ = ptrace::interrupt(tid);
        match self.threads.get(&tid).map(|thread| thread.gait) {
            Some(Gait::OneInstruction) => ptrace::step(tid, 0),
            _ => ptrace::resume(tid, 0),
        }
    }

    fn add_offspring(&mut self, parent: Pid, child: Pid) {
        const CLONE3: i64 = 435;
        let words = ptrace::user_regs(parent).map(Words).unwrap_or_default();
        let flags = match words.0[SYSTEM_CALL] as i64 {
            libc::SYS_clone => words.argument(0),
            CLONE3 => self.space.code.word(words.argument(0)).unwrap_or(0),
            rankscope_control::old_calls::SYS_vfork => libc::CLONE_VM as u64,
            _ => 0,
        } as i32;
        let is_parent_own = self.threads.get(&parent).is_some_and(|it| it.number().is_some());
        if flags & libc::CLONE_THREAD != 0 && is_parent_own {
            // It may have been seen first, and be gone by now.
            if child.tracer().is_some() && child.stat().is_some_and(|it| !it.is_exiting) {
                self.add_thread(child);
            }
            return;
        }
        let role = if flags & libc::CLONE_VM != 0 { Role::Borrower } else { Role::Leaver };
        if role == Role::Leaver {
            self.space.code.clean(child);
        }
        self.threads.insert(child, Thread::new(child, role));
    }

    /// After `exec` the main thread is the only one, and no address means what it did.
    fn start_anew(&mut self) {
        self.threads.retain(|_, thread| thread.number().is_none());
        self.threads.insert(self.pid, Thread::new(self.pid, Role::Own(1)));
        if self.is_over() {
            return;
        }
        let Some(space) = Space::open(self.pid, &self.shared.observer.context, &self.shared.symbols) else {
            return self.end(State::Lost("it has started a program that may not be inspected".to_owned()));
        };
        self.space.code.set_traps(&Default::default());
        self.space = space;
        (self.step, self.call, self.alone, self.entry_point, self.hidden) = (None, None, None, None, None);
        self.loader_hooks = self.space.addresses_of(LOADER_HOOK);
        self.breakpoints.forget_watches();
        self.leave_gpus();
        self.relocate();
        if matches!(self.start, Some(Start::AtMain | Start::AtMainAfterExec)) {
            self.start = Some(Start::AtMain);
            self.head_for_start();
        } else {
            self.tell(Change::Remark(format!("is now running {}", self.space.target.program)));
        }
    }

    /// The main thread is gone only when all are. It can end long before that, or before we attach.
    fn bury(&mut self, tid: Pid, status: i32, is_gone: bool) {
        self.threads.remove(&tid);
        let survivor = self.own_threads().next().map(|thread| thread.tid);
        if (is_gone && tid == self.pid) || (survivor.is_none() && !self.is_leader_traced) {
            self.threads.retain(|_, thread| thread.number().is_none());
            return self.end(ending(status));
        }
        if let Some(survivor) = survivor.filter(|_| self.space.code.reader.get() == tid) {
            self.space.read_through(survivor);
        }
        let was_moving = self.step.take_if(|it| it.thread == tid).is_some()
            | self.call.take_if(|it| it.thread == tid).is_some();
        if was_moving || self.alone == Some(tid) {
            self.replant();
            self.release_others();
        }
    }
}
