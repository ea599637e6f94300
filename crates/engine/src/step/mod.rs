//! One thread's `next`, `step`, `finish` or `until`, as a series of legs.
//!
//! A leg is one instruction, or a free run to the first of some waypoints. After each, the step
//! looks where the thread is and in which frame, and decides anew. Other threads run all the while.

mod begin;
mod origin;
mod region;

use std::collections::BTreeSet;

use origin::{Origin, Verdict};
use rankscope_control::Pid;
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::{Target, instruction, unwind};

use crate::arch::long_jump_target;
use crate::position::{Position, is_thunk};
use crate::space::{LONG_JUMPS, SET_LANDING_PAD, Space, is_loader};
use crate::thread::Words;

/// So many legs are spent in system headers and stubs, in search of the user's code that they call.
const FOREIGN_LEGS: u32 = 400;

/// What the thread is to do now.
pub enum Course {
    Run,
    OneInstruction,
    /// So many inlined calls that start here have not been entered yet.
    Stop {
        hidden: usize,
    },
    /// This function has returned.
    Returned(Option<Die>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Goal {
    Over,
    Into,
    /// Over, and past this address.
    Beyond(u64),
    /// Out of the origin, which is an inlined call.
    Out,
    /// The end of the first leg.
    Arrival,
}

/// Tells the frame that is meant from deeper ones of a recursion.
#[derive(Clone, Copy)]
enum Guard {
    Any,
    LeastStackPointer(u64),
    LeastFrame(u64),
}

#[derive(Clone, Copy)]
enum Then {
    Reassess,
    /// A signal's handler has returned to the instruction that was to be run.
    Repeat,
    Stop,
    Return(Option<Die>),
    /// An exception or a `longjmp` has arrived.
    Land,
    NoteLandingPad,
    NoteLongJump,
    /// The body of an OpenMP construct starts.
    Body,
}

#[derive(Clone, Copy)]
struct Waypoint {
    thread: Pid,
    address: u64,
    guard: Guard,
    then: Then,
}

pub struct Step {
    pub thread: Pid,
    goal: Goal,
    origin: Origin,
    waypoints: Vec<Waypoint>,
    bodies: BTreeSet<u64>,
    /// Where the thread that has started this OpenMP region goes on after it.
    join: Option<Waypoint>,
    foreign_legs: u32,
    /// The last leg was an instruction of a stub, so the loader may be resolving a function.
    is_in_stub: bool,
}

fn frame_of(target: &Target, words: Words) -> Option<u64> {
    unwind::frame_address(target, &words.registers())
}

impl Step {
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.waypoints.iter().map(|it| it.address)
    }

    fn head_for(&mut self, address: u64, guard: Guard, then: Then) {
        self.waypoints.push(Waypoint { thread: self.thread, address, guard, then });
    }

    /// For a leg in which other functions run, which may not return.
    fn run_through_calls(&mut self, space: &Space) -> Course {
        let jumps = LONG_JUMPS.into_iter().map(|known| (known, Then::NoteLongJump));
        for (known, then) in jumps.chain([(SET_LANDING_PAD, Then::NoteLandingPad)]) {
            space
                .addresses_of(known)
                .into_iter()
                .for_each(|address| self.head_for(address, Guard::Any, then));
        }
        self.bodies.clone().into_iter().for_each(|body| self.head_for(body, Guard::Any, Then::Body));
        Course::Run
    }

    fn expect_landing(&mut self, address: Option<u64>) -> Course {
        if let Some(address) = address {
            self.waypoints.retain(|it| !(matches!(it.then, Then::Land) && it.address == address));
            self.head_for(address, Guard::LeastFrame(self.origin.frame), Then::Land);
        }
        Course::Run
    }

    /// A signal comes between the thread and its next instruction.
    pub fn await_handler(&mut self, space: &Space, words: Words) {
        self.head_for(words.pc(), Guard::LeastStackPointer(words.sp()), Then::Repeat);
        self.run_through_calls(space);
    }

    pub fn is_waypoint(&self, thread: Pid, address: u64) -> bool {
        self.waypoints.iter().any(|it| (it.thread, it.address) == (thread, address))
    }

    /// A thread has come to a trap. None if that does not end the leg.
    pub fn arrive(&mut self, space: &Space, thread: Pid, words: Words) -> Option<Course> {
        let target = &space.target;
        let is_reached = |it: &&Waypoint| {
            (it.thread, it.address) == (thread, words.pc())
                && match it.guard {
                    Guard::Any => true,
                    Guard::LeastStackPointer(least) => words.sp() >= least,
                    Guard::LeastFrame(least) => frame_of(target, words).is_none_or(|frame| frame >= least),
                }
        };
        let then = self.waypoints.iter().find(is_reached)?.then;
        let position = Position::of(target, words.pc());
        let hidden = position.as_ref().map_or(0, |it| it.fresh);
        self.thread = thread;
        Some(match then {
            Then::Reassess => self.reassess(space, words),
            Then::Repeat => {
                self.waypoints.clear();
                Course::OneInstruction
            }
            Then::Stop => Course::Stop { hidden },
            Then::Return(function) => Course::Returned(function),
            Then::Land if position.as_ref().is_some_and(|it| !it.is_foreign()) => Course::Stop { hidden },
            Then::Land => return None,
            Then::NoteLandingPad => self.expect_landing(Some(words.argument(1))),
            Then::NoteLongJump => self.expect_landing(long_jump_target(space, words)),
            Then::Body => {
                self.bodies.clear();
                self.origin.move_into(frame_of(target, words).unwrap_or(words.sp()), position.as_ref());
                self.reassess(space, words)
            }
        })
    }

    /// A leg is over.
    pub fn reassess(&mut self, space: &Space, words: Words) -> Course {
        self.waypoints.clear();
        let (target, pc) = (&space.target, words.pc());
        let position = Position::of(target, pc);
        if self.goal == Goal::Arrival {
            return Course::Stop { hidden: position.as_ref().map_or(0, |it| it.fresh) };
        }
        let frame = frame_of(target, words).unwrap_or(self.origin.frame);
        let was_in_stub = std::mem::take(&mut self.is_in_stub);
        match position {
            Some(position) if self.origin.is_frame(frame, &position) => {
                self.go_on_in(space, words, frame, &position)
            }
            Some(position) if frame > self.origin.frame && !position.is_foreign() => {
                self.go_on_in(space, words, frame, &position)
            }
            _ if frame > self.origin.frame || self.goal != Goal::Into => self.run_out(space, words, true),
            Some(position) if !position.is_foreign() => self.enter(space, words, frame),
            position => self.search_callee(space, words, frame, position.is_some(), was_in_stub),
        }
    }

    fn go_on_in(&mut self, space: &Space, words: Words, frame: u64, position: &Position) -> Course {
        match self.origin.judge(self.goal, frame, words.pc(), position) {
            Verdict::Stop { hidden } => return Course::Stop { hidden },
            // The compiler has only moved an instruction of that line here, and its statement is still to come.
            Verdict::Adopt if position.starts_row && !position.is_statement => {
                self.origin.move_into(frame, Some(position))
            }
            Verdict::Adopt => self.origin = Origin::at(frame, position),
            Verdict::Stay => {}
        }
        self.leave_line(space, words)
    }

    /// The place where the thread stands is no reason to stop, whatever starts there.
    fn leave_line(&mut self, space: &Space, words: Words) -> Course {
        let (origin, goal, frame) = (self.origin.clone(), self.goal, self.origin.frame);
        let stays = |address, position: Option<&Position>| {
            position.is_some_and(|it| {
                origin.is_frame(frame, it) && origin.judge(goal, frame, address, it) == Verdict::Stay
            })
        };
        self.stride(space, words, frame, goal == Goal::Into, stays)
    }

    fn stride(
        &mut self,
        space: &Space,
        words: Words,
        frame: u64,
        enters_calls: bool,
        is_inside: impl Fn(u64, Option<&Position>) -> bool,
    ) -> Course {
        let region = region::explore(&space.target, words.pc(), enters_calls, is_inside);
        self.bodies.extend(region.bodies);
        if region.exits.contains(&words.pc()) {
            return Course::OneInstruction;
        }
        region
            .exits
            .into_iter()
            .for_each(|exit| self.head_for(exit, Guard::LeastFrame(frame), Then::Reassess));
        if region.has_calls { self.run_through_calls(space) } else { Course::Run }
    }

    /// The thread is in a function with lines that the step has called.
    fn enter(&mut self, space: &Space, words: Words, frame: u64) -> Course {
        let target = &space.target;
        let body = target.module_at(words.pc()).and_then(|module| target.load(module)).and_then(|loaded| {
            let start = loaded.binary.function_at(loaded.in_file(words.pc()))?.address;
            Some(loaded.live(rankscope_inquire::after_prologue(target, loaded, start)))
        });
        match body.filter(|&body| body > words.pc()) {
            Some(body) => {
                let then = if self.bodies.contains(&body) { Then::Body } else { Then::Stop };
                self.head_for(body, Guard::LeastFrame(frame), then);
                // An optimised function may return without passing there.
                self.run_out(space, words, false)
            }
            None => Course::Stop { hidden: Position::of(target, words.pc()).map_or(0, |it| it.fresh) },
        }
    }

    /// The step has called something that is not the user's, and that may lead to what is.
    fn search_callee(
        &mut self,
        space: &Space,
        words: Words,
        frame: u64,
        has_lines: bool,
        was_in_stub: bool,
    ) -> Course {
        let target = &space.target;
        self.foreign_legs += 1;
        if self.foreign_legs > FOREIGN_LEGS {
            return self.run_out(space, words, true);
        }
        if has_lines || is_thunk(target, words.pc()) {
            let is_foreign = |address, it: Option<&Position>| {
                it.map_or_else(|| is_thunk(target, address), Position::is_foreign)
            };
            return self.stride(space, words, frame, true, is_foreign);
        }
        self.is_in_stub = true;
        if was_in_stub && target.module_at(words.pc()).is_some_and(is_loader) {
            return self.stride(space, words, frame, false, |_, _| true);
        }
        if instruction::at(target, words.pc()).is_some_and(|it| instruction::is_stub_instruction(&it)) {
            return Course::OneInstruction;
        }
        self.is_in_stub = false;
        if LONG_JUMPS.into_iter().any(|known| space.addresses_of(known).contains(&words.pc())) {
            self.expect_landing(long_jump_target(space, words));
        }
        self.run_out(space, words, false)
    }

    /// Runs to the caller; with `to_user`, to the nearest that is the user's and not inside the origin.
    fn run_out(&mut self, space: &Space, words: Words, to_user: bool) -> Course {
        let target = &space.target;
        let frames = unwind::unwind(target, words.registers()).frames;
        let is_wanted = |it: &&unwind::PhysicalFrame| {
            let is_users =
                || Position::of(target, it.address()).is_some_and(|position| !position.is_foreign());
            let is_deeper = it.frame_address.is_some_and(|frame| frame < self.origin.frame);
            !to_user || it.frame_address == Some(self.origin.frame) || (!is_deeper && is_users())
        };
        match frames.iter().skip(1).take_while(|it| !it.guessed).find(is_wanted) {
            Some(caller) => {
                self.head_for(
                    caller.registers.pc(),
                    Guard::LeastStackPointer(caller.registers.sp()),
                    Then::Reassess,
                );
            }
            None => {
                if let Some(join) = self.join.take() {
                    self.origin.frame = 0;
                    self.waypoints.push(join);
                    return Course::Run;
                }
            }
        }
        self.run_through_calls(space)
    }
}
