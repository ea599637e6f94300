//! From a stopped process to observations. Live processes and cores share this path; it does not
//! know which it has.

pub mod checks;
pub mod heap;
mod live;
mod offload;
pub mod printing;
mod python;
mod values;

use std::rc::Rc;

use rankscope_inspect::fault::{self, Raised, Surroundings};
use rankscope_inspect::source::{self, Ages};
use rankscope_inspect::stack::is_scripted;
use rankscope_inspect::{Context, Stack, Target, ThreadState, runtime};
use rankscope_model::end::{End, Ending};
use rankscope_model::report::Excerpt;
use rankscope_model::{Observation, Rank, Signal, frame, stacks};

pub use live::symbol_at;
pub use offload::mapped_variable;
pub use python::recorded::{add_recorded_script, script_recipe};
pub use python::{uncaught_exception, with_frame as with_script_frame};

pub struct Observer {
    pub context: Rc<Context>,
    /// The expressions of `--print`.
    pub prints: Vec<String>,
    /// In seconds and nanoseconds since 1970. Sources that are newer than this are not shown.
    pub job_started: Option<(i64, i64)>,
}

/// One rank's process.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub rank: Rank,
    pub target: &'a Target,
}

/// One thread of it, unwound.
pub struct Thread {
    pub state: ThreadState,
    pub is_main: bool,
    pub stack: Stack,
}

impl Thread {
    pub fn new(target: &Target, state: ThreadState, is_main: bool) -> Self {
        let mut thread =
            Self { stack: Stack::of_thread(target, state.unwound_registers(), is_main), state, is_main };
        python::weave(target, &mut thread);
        thread
    }

    /// For a debugger, whose user wants to go to each level of a recursion.
    pub fn unfolded(self, target: &Target) -> Self {
        const KEPT: usize = 256;
        if !self.stack.backtrace.frames.iter().any(|it| it.repeat.is_some() || it.omitted > 0) {
            return self;
        }
        let backtrace =
            rankscope_inspect::unwind::unwind_keeping(target, self.state.unwound_registers(), KEPT);
        let mut thread = Self { stack: Stack::new(target, backtrace, self.is_main), ..self };
        python::weave(target, &mut thread);
        thread
    }
}

impl Observer {
    pub fn ages(&self, target: &Target, stack: &Stack, entry: usize) -> Ages {
        let address = stack.backtrace.frames.get(stack.entries[entry].physical).map(|frame| frame.address());
        let binary =
            address.and_then(|address| target.binary_at(address)).and_then(|(binary, _)| binary.modified());
        Ages { binary, job: self.job_started }
    }

    /// The source around the innermost frame of the user's.
    pub fn excerpt(&self, target: &Target, stack: &Stack) -> Option<Excerpt> {
        let entry = frame::user_frame(&stack.frames())?;
        let Some(line) = stack.entries[entry].source.line else {
            return python::excerpt(self, &stack.entries[entry]);
        };
        source::excerpt(line, self.ages(target, stack, entry))
    }

    /// `thread` is as it was at the faulting instruction.
    pub fn fault(&self, subject: Subject, thread: &Thread, raised: Raised, around: &Surroundings) -> End {
        let fault = fault::examine(subject.target, raised, &thread.state.registers, &thread.stack, around);
        self.end(subject, thread, Ending::Fault(fault))
    }

    pub fn end(&self, subject: Subject, thread: &Thread, ending: Ending) -> End {
        let has_aborted = ending.signal() == Some(Signal::ABRT);
        let mut end = End {
            ranks: subject.rank.into(),
            ending,
            program: subject.target.program.clone(),
            frames: thread.stack.frames(),
            thread: thread.stack.thread,
            source: self.excerpt(subject.target, &thread.stack),
            abort_message: has_aborted.then(|| runtime::abort_message(subject.target)).flatten(),
            ..End::default()
        };
        if !python::read_values(self, subject, thread, &mut end) {
            values::read_at_end(self, subject, thread, &mut end);
        }
        end
    }

    /// Adds where a rank is. If it has not failed itself, it is compared with the first that has.
    pub fn survey(
        &self,
        subject: Subject,
        threads: &[Thread],
        failure: Option<&End>,
        into: &mut Observation,
    ) {
        for thread in threads.iter().filter(|thread| thread.is_main || thread.stack.has_user_code()) {
            into.stacks.add(stacks::Stack {
                ranks: subject.rank.into(),
                frames: thread.stack.outline(),
                worker: !thread.is_main,
            });
        }
        if let Some(failure) = failure {
            match frame::user_frame(&failure.frames).is_some_and(|index| is_scripted(&failure.frames[index]))
            {
                true => _ = python::compare(subject, threads, failure, &mut into.comparisons),
                false => values::compare(subject, threads, failure, &mut into.comparisons),
            }
        }
    }
}
