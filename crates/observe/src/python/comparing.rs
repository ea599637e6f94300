//! Compares a script's variables with those of other ranks, in the innermost frame that they share.

use std::collections::HashSet;

use rankscope_model::end::End;
use rankscope_model::report::Variable;
use rankscope_model::values::{Comparisons, Question, Sample};
use rankscope_python::{Interpreter, ScriptFrame, data_names, find_runtime, gist};

use crate::{Subject, Thread};

const MOST_FRAMES: usize = 6;
const MOST_QUESTIONS: usize = 64;

/// What to ask the other ranks. `frames` are the user's, from the failing one outwards.
pub fn samples(frames: &[ScriptFrame], shown: &[Variable]) -> Vec<Sample> {
    let mut functions = HashSet::new();
    let distinct = frames.iter().enumerate().filter(|(_, frame)| functions.insert(frame.function()));
    let mut samples = Vec::new();
    for (depth, frame) in distinct.take(MOST_FRAMES) {
        let mut names: Vec<String> = shown.iter().filter(|_| depth == 0).map(|it| it.name.clone()).collect();
        let others: Vec<String> =
            data_names(frame).filter(|name| !names.contains(name)).take(MOST_QUESTIONS).collect();
        names.extend(others);
        let sample = |expression: String| {
            let own = gist(frame, &expression)?;
            let is_shown = shown.iter().any(|it| it.name == expression)
                && gist(&frames[0], &expression).as_ref() == Some(&own);
            let shown_as = is_shown.then(|| expression.clone());
            Some(Sample {
                question: Question { function: Some(frame.function()?), expression },
                gist: own,
                shown_as,
            })
        };
        samples.extend(names.into_iter().filter_map(sample));
    }
    samples
}

pub fn compare(subject: Subject, threads: &[Thread], failure: &End, into: &mut Comparisons) -> Option<()> {
    let python = Interpreter::new(subject.target, find_runtime(subject.target)?).ok()?;
    let frames: Vec<ScriptFrame> = threads.iter().flat_map(|thread| python.frames(&thread.state)).collect();
    let questions = || failure.readings.samples.iter().map(|sample| &sample.question);
    let shared = questions().find_map(|question| {
        let theirs = failure.frames.iter().find(|frame| frame.location.function == question.function)?;
        // The script's own file may be named by a relative path in the interpreter.
        let is_same_file = |file: String| {
            theirs.location.file.as_ref().is_some_and(|it| it.ends_with(file.trim_start_matches("./")))
        };
        frames
            .iter()
            .find(|frame| frame.function() == question.function && frame.file().is_some_and(is_same_file))
    })?;
    for question in questions().filter(|question| question.function == shared.function()) {
        if let Some(gist) = gist(shared, &question.expression) {
            into.add(question.clone(), gist, subject.rank.into());
        }
    }
    Some(())
}
