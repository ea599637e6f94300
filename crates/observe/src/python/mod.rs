//! What a Python script adds to observations: its frames, its values and its uncaught exception.

mod comparing;
mod folding;
mod owners;
pub mod printing;
pub mod recorded;
mod weaving;

use rankscope_inspect::Target;
use rankscope_inspect::ownership::is_python_executable;
use rankscope_inspect::source::{self, Ages};
use rankscope_inspect::stack::{Entry, is_scripted};
use rankscope_model::end::{End, Ending, Thrown};
use rankscope_model::frame::{self, Frame, Location, Owner};
use rankscope_model::report::{Excerpt, Variable};
use rankscope_python::{Interpreter, ScriptFrame, find_runtime};

use crate::{Observer, Subject, Thread};
pub use comparing::compare;
use owners::Owners;

const MOST_CALLERS: usize = 64;

/// Puts the script's frames in place of the interpreter's.
pub fn weave(target: &Target, thread: &mut Thread) {
    let Some(runtime) = find_runtime(target) else { return };
    let python = Interpreter::new(target, runtime).ok();
    let frames = python.as_ref().map(|python| python.frames(&thread.state)).unwrap_or_default();
    let owners = Owners::new(target, runtime, python.as_ref(), &frames);
    for entry in &mut thread.stack.entries {
        entry.frame.owner = owners.of_native(&entry.frame);
    }
    if python.is_some() {
        weaving::weave(target, &mut thread.stack, &frames, &owners);
    }
}

/// The lines of a frame's file, and the index of its own.
pub fn source_lines(
    observer: &Observer,
    location: &Location,
) -> Option<(Result<Vec<String>, String>, usize)> {
    // Other names, such as `<string>`, are no files, or are relative to a folder that we do not know.
    let path = location.file.as_deref().filter(|path| path.starts_with('/'))?;
    let text = source::read(path, None, Ages { binary: None, job: observer.job_started });
    Some((text.map(|text| text.lines), (location.line? as usize).checked_sub(1)?))
}

fn excerpt_at(observer: &Observer, location: &Location) -> Option<Excerpt> {
    let (lines, index) = source_lines(observer, location)?;
    let first = index.saturating_sub(source::LINES_BEFORE as usize);
    let warning = lines.as_ref().err().cloned();
    let lines = lines
        .unwrap_or_default()
        .into_iter()
        .take(index + 1 + source::LINES_AFTER as usize)
        .skip(first)
        .collect();
    Some(Excerpt { first_line: first as u32 + 1, lines, warning })
}

pub fn excerpt(observer: &Observer, entry: &Entry) -> Option<Excerpt> {
    excerpt_at(observer, &Some(&entry.frame).filter(|frame| is_scripted(frame))?.location)
}

/// The variables of the line that `frame` is on, and then what `--print` asks for.
fn variables(
    observer: &Observer,
    frame: &ScriptFrame,
    callers: &[ScriptFrame],
    location: &Location,
) -> Vec<Variable> {
    let mut variables = match source_lines(observer, location) {
        Some((Ok(lines), index)) if index < lines.len() => {
            rankscope_python::statement_variables(frame, callers, &lines[index..])
        }
        _ => rankscope_python::all_variables(frame),
    };
    variables.retain(|variable| !observer.prints.contains(&variable.name));
    variables.extend(
        observer.prints.iter().map(|expression| rankscope_python::printed(frame, callers, expression)),
    );
    variables
}

/// The innermost of the user's frames, of which `end.frames` has only the description.
fn read_user_frame(
    observer: &Observer,
    frames: &[ScriptFrame],
    owners: &Owners,
    end: &mut End,
) -> Option<()> {
    let wanted = frame::user_location(&end.frames)?;
    let index = frames.iter().position(|frame| owners.describe(frame).location == *wanted)?;
    let callers = frames[index + 1..].iter().take(MOST_CALLERS).copied();
    let callers: Vec<_> = callers.filter(|frame| owners.describe(frame).owner == Owner::User).collect();
    end.readings.variables = variables(observer, &frames[index], &callers, wanted);
    end.readings.samples =
        comparing::samples(&[&frames[index..=index], &callers].concat(), &end.readings.variables);
    Some(())
}

/// Calls `read` with the script's frame that an entry of the stack describes, and the user's frames above it.
pub fn with_frame<T>(
    target: &Target,
    thread: &Thread,
    entry: usize,
    read: impl FnOnce(&ScriptFrame, &[ScriptFrame]) -> T,
) -> Option<T> {
    let runtime = find_runtime(target)?;
    let python = Interpreter::new(target, runtime).ok()?;
    let frames = python.frames(&thread.state);
    let owners = Owners::new(target, runtime, Some(&python), &frames);
    let wanted = &thread.stack.entries.get(entry)?.frame.location;
    // In a recursion, many frames are on one line.
    let inner = thread.stack.entries[..entry].iter().filter(|it| it.frame.location == *wanted).count();
    let index =
        (0..frames.len()).filter(|&at| owners.describe(&frames[at]).location == *wanted).nth(inner)?;
    let callers = frames[index + 1..].iter().take(MOST_CALLERS).copied();
    let callers: Vec<_> = callers.filter(|frame| owners.describe(frame).owner == Owner::User).collect();
    Some(read(&frames[index], &callers))
}

pub fn read_line(
    observer: &Observer,
    target: &Target,
    thread: &Thread,
    entry: usize,
    line: Option<u32>,
) -> Option<(Option<Excerpt>, Vec<Variable>)> {
    let mut location = thread.stack.entries.get(entry)?.frame.location.clone();
    location.line = line.or(location.line);
    let read = |frame: &ScriptFrame, callers: &[ScriptFrame]| variables(observer, frame, callers, &location);
    Some((excerpt_at(observer, &location), with_frame(target, thread, entry, read).unwrap_or_default()))
}

pub fn watch(
    target: &Target,
    thread: &Thread,
    entry: usize,
    text: &[String],
    lines: &[u32],
) -> Option<Vec<Variable>> {
    let lines = lines.iter().filter_map(|&line| Some(text.get((line as usize).checked_sub(1)?)?.as_str()));
    let lines: Vec<&str> = lines.collect();
    with_frame(target, thread, entry, |frame, _| match lines.is_empty() {
        true => rankscope_python::all_variables(frame),
        false => rankscope_python::variables_named(frame, &lines),
    })
}

/// Returns whether the user's innermost frame is a script's.
pub fn read_values(observer: &Observer, subject: Subject, thread: &Thread, end: &mut End) -> bool {
    let Some(runtime) = find_runtime(subject.target) else { return false };
    let python = match Interpreter::new(subject.target, runtime) {
        Ok(python) => python,
        Err(reason) => {
            end.caveats.push(format!("the script's frames and values are unknown: {reason}"));
            return false;
        }
    };
    let is_in_script = frame::user_frame(&end.frames).is_some_and(|index| is_scripted(&end.frames[index]));
    let frames = python.frames(&thread.state);
    if weaving::lacks_script_frames(subject.target, &thread.stack.backtrace, &frames) {
        end.caveats.push(
            "some of the script's frames are unknown: the memory that holds them is missing or damaged"
                .to_owned(),
        );
    }
    if is_in_script {
        read_user_frame(
            observer,
            &frames,
            &Owners::new(subject.target, runtime, Some(&python), &frames),
            end,
        );
    }
    is_in_script
}

/// The exception that has just ended the script, if the interpreter is reporting one.
pub fn uncaught_exception(observer: &Observer, subject: Subject, thread: &Thread) -> Option<End> {
    let target = subject.target;
    // A program that embeds Python goes on after a script has failed.
    let runtime = find_runtime(target).filter(|_| thread.is_main && is_python_executable(&target.program))?;
    let python = Interpreter::new(target, runtime).ok()?;
    let exception = python.uncaught_exception(&thread.state)?;
    let owners = Owners::new(target, runtime, Some(&python), &exception.frames);
    let keys = ScriptFrame::line_keys(&exception.frames);
    let describe = |kept: folding::Kept| kept.mark(owners.describe(&exception.frames[kept.index]));
    let mut frames: Vec<Frame> = folding::fold(&keys).into_iter().map(describe).collect();
    frames.truncate(folding::without_start_up(frames.iter()));
    let source = frame::user_frame(&frames).and_then(|index| excerpt_at(observer, &frames[index].location));
    let thrown = Thrown {
        type_name: exception.type_name,
        message: exception.message,
        source: source.clone(),
        frames: frames.clone(),
    };
    let mut end = End {
        ranks: subject.rank.into(),
        ending: Ending::Uncaught,
        program: target.program.clone(),
        frames,
        source,
        thrown: Some(thrown),
        ..End::default()
    };
    read_user_frame(observer, &exception.frames, &owners, &mut end);
    Some(end)
}
