//! Evaluates `--print` in a thread that has not failed.

use rankscope_inspect::stack::is_scripted;
use rankscope_model::frame;
use rankscope_model::report::Variable;
use rankscope_values::Effort;

use crate::{Subject, Thread, python, values};

#[derive(Clone)]
pub struct Answer {
    pub variable: Variable,
    /// Some frame of the thread knows the expression's names.
    pub is_known: bool,
    /// It was read from a script, and so from the heap alone.
    pub is_scripted: bool,
    /// It takes variables of the function that the processor is in, which may lie below the stack pointer.
    pub is_innermost: bool,
}

fn in_native_frames(subject: Subject, thread: &Thread, innermost: usize, expression: &str) -> Answer {
    let entry = values::entry_for(subject, thread, innermost, expression);
    let scope = values::scope(subject, thread, entry, Effort::Asked);
    let caller = thread.stack.entries.get(entry).filter(|_| entry != innermost).map(|it| it.frame.function());
    let variable = values::variable(&scope, expression, caller);
    let is_innermost =
        thread.stack.entries.get(entry).is_some_and(|it| it.physical == 0) && !scope.is_global(expression);
    Answer { variable, is_known: !scope.misses_a_name(expression), is_scripted: false, is_innermost }
}

/// In the innermost frame of the user's, or else in the nearest caller that knows the names.
pub fn print(subject: Subject, thread: &Thread, expression: &str) -> Answer {
    let frames = thread.stack.frames();
    let innermost = frame::user_frame(&frames).unwrap_or(0);
    let native = || in_native_frames(subject, thread, innermost, expression);
    match python::printing::print(subject.target, thread, expression) {
        None => native(),
        Some(script) if script.is_known && frames.get(innermost).is_some_and(is_scripted) => script,
        Some(script) => Some(native()).filter(|it| it.is_known).unwrap_or(script),
    }
}
