//! One rank's answer to a request.

use rankscope_control::Pid;
use rankscope_debug::*;
use rankscope_inquire::Cursor;

use crate::process::{Phase, Process};
use crate::step::{Course, Step};
use crate::thread::{Gait, Pending};

impl Process {
    pub fn answer(&mut self, place: &Place, action: &Action) -> Answer {
        if let Some(answer) = self.answer_with_gpus(place, action) {
            return answer;
        }
        let is_stopped = matches!(self.phase, Phase::Stopped(_));
        match action {
            Action::State => return Ok(Reply::State(self.state())),
            Action::CountHits => return Ok(Reply::Hits(self.breakpoints.hits())),
            Action::Identify => {
                let (host, program) = (self.shared.host.clone(), self.space.target.program.clone());
                return Ok(Reply::Process { host, pid: self.pid.0, program });
            }
            _ if self.is_over() => return Err(Refusal::Ended),
            Action::Set(breakpoint) => return self.set_breakpoint(breakpoint, place),
            Action::Delete(id) => {
                self.breakpoints.remove(*id);
                self.replant();
            }
            Action::Handle { signal, policy } => _ = self.policies.insert(*signal, *policy),
            Action::Interrupt => self.stop(Cause::Interrupted, None),
            Action::Detach => self.end(State::Detached),
            Action::Lend(loan) => return self.lend(place, loan),
            Action::Kill => self.kill(),
            _ if !is_stopped => return Err(Refusal::Running),
            Action::Ask(query) => return self.inquire(place, query),
            Action::Resume(motion) => self.resume(self.cursor.at(place), motion)?,
        }
        Ok(Reply::Done)
    }

    fn kill(&mut self) {
        // SAFETY: a plain system call. The id is still that of our tracee, since we have not seen it end.
        unsafe { libc::kill(self.pid.0, libc::SIGKILL) };
        self.threads.values_mut().for_each(|thread| thread.is_held = false);
        self.phase = Phase::Running;
    }

    pub fn inquire(&mut self, place: &Place, query: &Query) -> Answer {
        let mut cursor = self.cursor;
        let answer = rankscope_inquire::answer(&self.shared.observer, self, &mut cursor, place, query);
        self.cursor = cursor;
        answer
    }

    /// Writes may have been to code, or to watched values.
    fn take_note_of_writes(&mut self) {
        if self.has_written.take() {
            self.space.detours.forget(|_| true);
        }
        let mut breakpoints = std::mem::take(&mut self.breakpoints);
        breakpoints.reread_watches(|watch| self.changed(watch, self.cursor.thread));
        self.breakpoints = breakpoints;
    }

    fn plan(&mut self, tid: Pid, cursor: Cursor, motion: &Motion) -> Result<Option<(Step, Course)>, Refusal> {
        let words = self.threads.get(&tid).ok_or(Refusal::Ended)?.words();
        let mut places = Vec::new();
        match motion {
            Motion::Continue | Motion::Alone { one_instruction: false } => return Ok(None),
            Motion::Signal(number) => return self.replace_signal(tid, *number).map(|()| None),
            Motion::Call(text) => return self.begin_call(tid, cursor, text).map(|()| None),
            Motion::StepInstruction | Motion::NextInstruction | Motion::Alone { .. } => {
                return Ok(Some(Step::of_instruction(
                    &self.space,
                    tid,
                    words,
                    *motion == Motion::NextInstruction,
                )));
            }
            Motion::Reach { spot, .. } => {
                places.extend(self.places_of(&Trigger::At(spot.clone())).iter().map(|place| place.address));
                if places.is_empty() {
                    return Err(self.shared.locator.borrow_mut().explain_absence(&self.space.target, spot));
                }
            }
            Motion::Next | Motion::Step | Motion::Finish | Motion::Until => {}
        }
        Step::begin(&self.space, self, cursor, (words, self.hidden_in(tid, words.pc())), motion, &places)
            .map(Some)
    }

    pub fn replace_signal(&mut self, tid: Pid, number: i32) -> Result<(), Refusal> {
        if !(0..=64).contains(&number) {
            return Err(Refusal::because(format!("there is no signal {number}")));
        }
        let thread = self.threads.get_mut(&tid).ok_or(Refusal::Ended)?;
        match thread.signal.take() {
            _ if number == 0 => {}
            Some(same @ Pending { number: old, .. }) if old == number => thread.signal = Some(same),
            _ => thread.send(Pending { number, info: None }),
        }
        Ok(())
    }

    pub fn resume(&mut self, cursor: Cursor, motion: &Motion) -> Result<(), Refusal> {
        let held = self.numbered(cursor.thread).filter(|thread| thread.is_held).map(|thread| thread.tid);
        let tid = match (held, motion) {
            (None, Motion::Continue) => self.pid,
            (held, _) => {
                held.ok_or_else(|| Refusal::because(format!("there is no stopped thread {}", cursor.thread)))?
            }
        };
        let takes_all = !matches!(motion, Motion::Call(_) | Motion::Alone { .. });
        let queued =
            self.threads.values_mut().filter(|_| takes_all).find_map(|it| Some((it.queued.take()?, it.tid)));
        if let Some((cause, thread)) = queued {
            self.tell(Change::Became(State::Running));
            self.announce_stop(cause, Some(thread), None);
            return Ok(());
        }
        if takes_all && self.has_reported_gpu_stop() {
            return Ok(());
        }
        self.take_note_of_writes();
        self.drop_unwanted_signals();
        let planned = if held.is_some() { self.plan(tid, cursor, motion)? } else { None };
        self.shows_instructions =
            matches!(motion, Motion::StepInstruction | Motion::NextInstruction | Motion::Alone { .. });
        if matches!(motion, Motion::Alone { .. }) {
            self.alone = Some(tid);
        }
        self.threads
            .values_mut()
            .for_each(|thread| (thread.gait, thread.in_group_stop) = (Gait::Free, false));
        self.phase = Phase::Running;
        self.tell(Change::Became(State::Running));
        if takes_all {
            self.let_gpus_run();
        }
        if let Some((step, course)) = planned {
            self.threads.entry(tid).and_modify(|thread| thread.passed = Some(thread.words().pc()));
            self.step = Some(step);
            self.follow(tid, course);
        }
        self.replant();
        self.go_all();
        Ok(())
    }
}
