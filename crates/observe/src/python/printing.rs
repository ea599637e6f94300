//! Evaluates `--print` in a script that has not failed.

use rankscope_inspect::Target;
use rankscope_model::Owner;
use rankscope_python::{Interpreter, find_runtime};

use super::{MOST_CALLERS, Owners};
use crate::Thread;
use crate::printing::Answer;

/// `None` unless the thread runs a script of the user's.
pub fn print(target: &Target, thread: &Thread, expression: &str) -> Option<Answer> {
    let runtime = find_runtime(target)?;
    let python = Interpreter::new(target, runtime).ok()?;
    let frames = python.frames(&thread.state);
    let owners = Owners::new(target, runtime, Some(&python), &frames);
    let own = frames.iter().filter(|frame| owners.describe(frame).owner == Owner::User);
    let own: Vec<_> = own.take(MOST_CALLERS).copied().collect();
    let (innermost, callers) = own.split_first()?;
    let variable = rankscope_python::printed(innermost, callers, expression);
    let is_known = own.iter().any(|frame| rankscope_python::knows_names(frame, expression));
    Some(Answer { variable, is_known, is_scripted: true, is_innermost: false })
}
