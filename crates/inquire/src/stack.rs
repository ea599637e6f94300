//! Threads and frames, and the choice of one.

use rankscope_debug::{Refusal, Reply, Selection, ThreadInfo};
use rankscope_inspect::Stack;
use rankscope_inspect::pattern::Pattern;
use rankscope_inspect::stack::PROBE_PREFIX;
use rankscope_model::end::Thread;
use rankscope_model::frame::{self, Frame, Location, Owner};
use rankscope_values::debugging::nearest;

use crate::mistakes::hint;
use crate::{Cursor, Standpoint};

/// Without what differs between ranks on one line, or in one function of a runtime's.
pub fn merging(mut frame: Frame) -> Frame {
    // The probe's frame stands for the MPI function that the program has called.
    if frame.module_name().starts_with(PROBE_PREFIX) {
        (frame.location.module, frame.build_id) = (None, None);
    }
    let location = &mut frame.location;
    if location.line.is_some() || (frame.owner == Owner::Runtime && location.function.is_some()) {
        (location.offset, location.column, location.function_offset) = (None, None, None);
    }
    frame
}

/// The function outside the user's code that the user's frame at `depth` has called.
pub fn inside(frames: &[Frame], depth: usize) -> Option<String> {
    frames.get(depth).filter(|frame| frame.owner == Owner::User && !frame.interrupted)?;
    let inner = frames[..depth].iter().rev().take_while(|frame| frame.owner != Owner::User);
    inner.into_iter().find_map(|frame| frame.location.function.clone())
}

pub fn backtrace(here: &Standpoint) -> Reply {
    Reply::Stack {
        frames: here.thread.stack.frames().into_iter().map(merging).collect(),
        selected: here.cursor.frame,
    }
}

/// For a thread without the user's code, where it is matters less than whose it is.
fn origin(stack: &Stack) -> Option<Frame> {
    let is_libc =
        |frame: &Frame| ["libc.", "libc-", "libpthread"].iter().any(|it| frame.module_name().starts_with(it));
    let started = stack
        .entries
        .iter()
        .rev()
        .map(|it| &it.frame)
        .find(|it| !is_libc(it) && it.location.module.is_some());
    let name = match stack.thread {
        Thread::Main => return None,
        Thread::OpenMp => "an idle OpenMP worker".to_owned(),
        _ => format!("a thread of {}", started.filter(|it| it.location.file.is_none())?.module_name()),
    };
    Some(Frame { location: Location { function: Some(name), ..Location::default() }, ..Frame::default() })
}

pub fn threads(here: &Standpoint) -> Reply {
    let describe = |(number, name)| {
        let thread = here.process.thread(number);
        let frames = thread.as_ref().map(|thread| thread.stack.frames()).unwrap_or_default();
        let depth = frame::user_frame(&frames).unwrap_or(0);
        let origin = thread.filter(|it| !it.stack.has_user_code()).and_then(|it| origin(&it.stack));
        let (frame, inside) = (origin.or(frames.get(depth).cloned().map(merging)), inside(&frames, depth));
        ThreadInfo { number, name, is_selected: number == here.cursor.thread, frame, inside }
    };
    Reply::Threads(here.process.threads().into_iter().map(describe).collect())
}

pub fn frame(here: &Standpoint) -> Reply {
    let frame = here.entry().map(|entry| merging(entry.frame.clone())).unwrap_or_default();
    Reply::Frame { thread: here.cursor.thread, depth: here.cursor.frame, frame }
}

pub fn select<'a>(here: Standpoint<'a>, selection: &Selection) -> Result<Standpoint<'a>, Refusal> {
    let (frames, Cursor { thread, frame: depth }) = (here.thread.stack.frames(), here.cursor);
    let frame = match selection {
        Selection::Unchanged | Selection::Up(0) => depth,
        Selection::Thread(number) if *number == thread => depth,
        Selection::Thread(number) => {
            let mut other = Standpoint::new(here.process, Cursor { thread: *number, frame: 0 })?;
            other.cursor.frame = frame::user_frame(&other.thread.stack.frames()).unwrap_or(0) as u32;
            return Ok(other);
        }
        Selection::Frame(number) => *number,
        Selection::Up(count) => {
            match depth.saturating_add_signed(*count).min(frames.len().saturating_sub(1) as u32) {
                same if same == depth && *count > 0 => {
                    return Err(Refusal::because("this is the outermost frame"));
                }
                same if same == depth => return Err(Refusal::because("this is the innermost frame")),
                other => other,
            }
        }
        Selection::Function(name) => {
            let pattern = Pattern::new(name);
            let is_it = |entry: &rankscope_inspect::stack::Entry| {
                entry.frame.function() == name
                    || entry.source.scopes.first().is_some_and(|function| pattern.matches_entry(*function))
            };
            let absent = || {
                let near = hint(nearest(name, frames.iter().map(Frame::function)));
                Refusal::because(format!("no frame of this thread is in `{name}`{near}"))
            };
            here.thread.stack.entries.iter().position(is_it).ok_or_else(absent)? as u32
        }
    };
    Standpoint::new(here.process, Cursor { thread, frame })
}
