//! From a motion and the selected frame to a step's first leg.

use std::collections::BTreeSet;
use std::rc::Rc;

use rankscope_control::Pid;
use rankscope_debug::{Motion, Refusal};
use rankscope_inquire::{Cursor, Halted};
use rankscope_inspect::stack::{Entry, is_scripted};
use rankscope_inspect::unwind::PhysicalFrame;
use rankscope_inspect::{Stack, instruction};
use rankscope_model::end::Thread as Kind;
use rankscope_model::{Owner, frame};
use rankscope_observe::Thread;

use super::origin::Origin;
use super::{Course, Goal, Guard, Step, Then, Waypoint};
use crate::position::Position;
use crate::space::Space;
use crate::thread::Words;

/// The processor's frame that runs an entry. One that a tail call has left is run by its caller.
fn physical(stack: &Stack, entry: usize) -> Option<(usize, &PhysicalFrame)> {
    let frames = stack.backtrace.frames.iter().enumerate().skip(stack.entries.get(entry)?.physical);
    frames.take_while(|(_, it)| !it.guessed).find(|(_, it)| it.registers.sp() != 0)
}

fn caller(stack: &Stack, index: usize) -> Option<&PhysicalFrame> {
    let outer = stack.backtrace.frames.iter().skip(index + 1).take_while(|it| !it.guessed);
    outer.into_iter().find(|it| it.registers.sp() != 0 && !it.is_signal_frame)
}

/// Whether the frame that follows it in the backtrace is from further out in a very deep stack.
fn lacks_caller(stack: &Stack, index: usize) -> bool {
    let ends_cycle =
        |(at, it): (usize, &PhysicalFrame)| it.repeat.is_some_and(|it| at + it.frames as usize == index + 1);
    stack.backtrace.frames[index].omitted > 0 || stack.backtrace.frames.iter().enumerate().any(ends_cycle)
}

/// A worker has nothing to return to after a region, and the thread that started it waits for the worker.
fn join(halted: &dyn Halted, worker: &Stack) -> Option<Waypoint> {
    let host = worker.entries.iter().rfind(|it| it.frame.openmp).filter(|_| worker.thread == Kind::OpenMp)?;
    halted.threads().into_iter().find_map(|(number, _)| {
        let thread = halted.thread(number)?;
        let is_host = |it: &Entry| !it.frame.openmp && it.frame.function() == host.frame.function();
        let (_, frame) = physical(&thread.stack, thread.stack.entries.iter().position(is_host)?)?;
        let guard = Guard::LeastStackPointer(frame.registers.sp());
        Some(Waypoint {
            thread: Pid(thread.state.tid),
            address: frame.registers.pc(),
            guard,
            then: Then::Reassess,
        })
    })
}

/// The thread that has started the OpenMP region of `entry`, and the index of its frame that did.
fn host_of(halted: &dyn Halted, own: &Rc<Thread>, entry: usize) -> Option<(Rc<Thread>, usize)> {
    let mut outer = own.stack.entries.iter().skip(entry);
    let region = &outer.find(|it| it.frame.openmp || !it.frame.inlined).filter(|it| it.frame.openmp)?.frame;
    let find = |thread: Rc<Thread>, from: usize| {
        let is_host = |it: &Entry| !it.frame.openmp && it.frame.function() == region.function();
        let host = from + thread.stack.entries.iter().skip(from).position(is_host)?;
        let (index, _) = physical(&thread.stack, host)?;
        Some((thread, index))
    };
    find(own.clone(), entry)
        .or_else(|| halted.threads().into_iter().find_map(|(it, _)| find(halted.thread(it)?, 0)))
}

impl Step {
    fn new(thread: Pid, goal: Goal, origin: Origin) -> Self {
        let (waypoints, bodies) = (Vec::new(), BTreeSet::new());
        Self { thread, goal, origin, waypoints, bodies, join: None, foreign_legs: 0, is_in_stub: false }
    }

    fn return_to(&mut self, space: &Space, frame: &PhysicalFrame, then: Then) -> Course {
        self.head_for(frame.registers.pc(), Guard::LeastStackPointer(frame.registers.sp()), then);
        self.run_through_calls(space)
    }

    pub fn of_instruction(space: &Space, thread: Pid, words: Words, passes_calls: bool) -> (Self, Course) {
        let mut step = Self::new(thread, Goal::Arrival, Origin { frame: words.sp(), ..Origin::default() });
        let call = instruction::at(&space.target, words.pc()).filter(instruction::is_call);
        let course = call.filter(|_| passes_calls).map_or(Course::OneInstruction, |call| {
            step.head_for(call.next_ip(), Guard::LeastStackPointer(words.sp()), Then::Stop);
            step.run_through_calls(space)
        });
        (step, course)
    }

    /// `places` are those of [`Motion::Reach`]. `hidden` inlined calls start here and have not been entered.
    pub fn begin(
        space: &Space,
        halted: &dyn Halted,
        cursor: Cursor,
        (words, hidden): (Words, usize),
        motion: &Motion,
        places: &[u64],
    ) -> Result<(Self, Course), Refusal> {
        let lost =
            || Refusal::because("this frame's place on the stack is not known; use `stepi`, or a breakpoint");
        let thread = halted.thread(cursor.thread).ok_or_else(lost)?;
        let (stack, tid) = (&thread.stack, Pid(thread.state.tid));
        let mut entry = cursor.frame as usize;
        let is_by_lines = matches!(motion, Motion::Next | Motion::Step | Motion::Until);
        if is_by_lines {
            let has_line = |it: &Entry| it.frame.location.line.is_some();
            entry += stack.entries.iter().skip(entry).position(has_line).unwrap_or(0);
        } else if *motion == Motion::Finish && frame::user_frame(&stack.frames()) == Some(entry) {
            // A stop selects the user's frame, but what is to be finished is the call that it waits for.
            entry = entry.saturating_sub(1);
        }
        let selected = stack.entries.get(entry).ok_or_else(lost)?;
        if is_scripted(&selected.frame) {
            return Err(Refusal::because(
                "Python's lines cannot be stepped; break in native code, or use `continue`",
            ));
        }
        let (index, frame) = physical(stack, entry).ok_or_else(lost)?;
        if !is_by_lines && lacks_caller(stack, index) {
            return Err(Refusal::because(
                "this frame's caller is among those that are folded; choose an inner frame",
            ));
        }
        let position = Position::of(&space.target, frame.address());
        let mut origin = Origin::default();
        origin.move_into(frame.frame_address.unwrap_or(frame.registers.sp()), None);
        if let Some((position, &function)) = position.as_ref().zip(selected.source.scopes.first()) {
            let depth = position.levels.iter().position(|level| level.function == function).unwrap_or(0);
            origin.functions = position.levels[..=depth].iter().map(|level| level.function).collect();
            origin.line = position.levels[depth].line;
        }
        let goal = match motion {
            _ if origin.is_unknown() => Goal::Arrival,
            Motion::Next => Goal::Over,
            Motion::Step => Goal::Into,
            Motion::Until => Goal::Beyond(frame.address()),
            Motion::Finish if origin.functions.len() > 1 => Goal::Out,
            _ => Goal::Arrival,
        };
        let mut step = Self::new(tid, goal, origin);
        step.join = join(halted, stack);
        let is_entered_by =
            |it: &Position| !it.levels.iter().rev().take(hidden).all(|level| level.is_foreign);
        let course = match (motion, goal) {
            (Motion::Reach { in_callees, .. }, _) => {
                let guard = if *in_callees { Guard::Any } else { Guard::LeastFrame(step.origin.frame) };
                places.iter().for_each(|&place| step.head_for(place, guard, Then::Stop));
                // To the user, a region is part of the function that has started it.
                let (host, index) = host_of(halted, &thread, entry).unwrap_or((thread.clone(), index));
                step.thread = Pid(host.state.tid);
                if step.thread != tid {
                    let frame = host.stack.backtrace.frames[index].frame_address;
                    let guard = frame.filter(|_| !in_callees).map_or(Guard::Any, Guard::LeastFrame);
                    places.iter().for_each(|&place| step.head_for(place, guard, Then::Stop));
                }
                let course = caller(&host.stack, index)
                    .map_or(Course::Run, |it| step.return_to(space, it, Then::Stop));
                step.thread = tid;
                course
            }
            (_, Goal::Arrival) => step.finish(space, stack, entry, index)?,
            (_, Goal::Into) if entry == 0 && position.as_ref().is_some_and(is_entered_by) => {
                Course::Stop { hidden: hidden - 1 }
            }
            _ if index == 0 => step.leave_line(space, words),
            _ => step.return_to(space, frame, Then::Reassess),
        };
        Ok((step, course))
    }

    fn finish(
        &mut self,
        space: &Space,
        stack: &Stack,
        entry: usize,
        index: usize,
    ) -> Result<Course, Refusal> {
        let selected = &stack.entries[entry];
        let outer = stack.entries.get(entry + 1).map(|it| it.frame.owner);
        if selected.frame.openmp && outer.is_none_or(|owner| owner == Owner::Runtime) {
            self.origin.frame = 0;
            if let Some(join) = self.join.take() {
                self.waypoints.push(join);
                return Ok(Course::Run);
            }
            let host =
                (entry + 1..stack.entries.len()).find(|&it| stack.entries[it].frame.owner != Owner::Runtime);
            if let Some((_, frame)) = host.and_then(|it| physical(stack, it)) {
                return Ok(self.return_to(space, frame, Then::Stop));
            }
        }
        // The probe's frames are in the backtrace, but not among the entries.
        let shown = physical(stack, entry + 1).filter(|(at, _)| *at > index).map(|(_, frame)| frame);
        let frame = shown.or_else(|| caller(stack, index).filter(|_| outer.is_some()));
        let frame = frame.ok_or_else(|| Refusal::because("this is the outermost frame; use `continue`"))?;
        Ok(self.return_to(space, frame, Then::Return(selected.source.scopes.first().copied())))
    }
}
