//! Merges a thread's script frames with its native ones, by their places on the stack.

use rankscope_inspect::stack::Entry;
use rankscope_inspect::unwind::{Backtrace, PhysicalFrame};
use rankscope_inspect::{Stack, Target};
use rankscope_model::frame::{Frame, Owner};
use rankscope_python::ScriptFrame;

use super::is_scripted;
use super::owners::Owners;

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";

/// Deep recursion may end in a frame that is not linked yet, so only a shortfall below this is told.
const MOST_COUNTED: usize = 16;

/// Describes the frames with recursion folded, each with its index.
pub fn fold(frames: &[ScriptFrame], owners: &Owners) -> Vec<(usize, Frame)> {
    let instructions: Vec<u64> = frames.iter().map(ScriptFrame::instruction_key).collect();
    let folded = Backtrace::from_addresses(&instructions).frames;
    let mut next = 0;
    // The rounds of a cycle after the first, which come once its last frame is past.
    let mut rounds = (0, 0);
    let describe = |(position, kept): (usize, &PhysicalFrame)| {
        let index = next;
        if let Some(repeat) = kept.repeat {
            rounds =
                (position + repeat.frames as usize - 1, repeat.frames as usize * (repeat.times as usize - 1));
        }
        next += 1 + kept.omitted as usize + if position == rounds.0 { rounds.1 } else { 0 };
        // Where the middle is left out, it may have begun inside a cycle, so the count is checked.
        let index = (index..frames.len())
            .chain((0..index.min(frames.len())).rev())
            .find(|&it| instructions[it] == kept.address())?;
        Some((index, Frame { repeat: kept.repeat, omitted: kept.omitted, ..owners.describe(&frames[index]) }))
    };
    folded.iter().enumerate().filter_map(describe).collect()
}

/// The calls of the evaluator, with those of a folded cycle many times. In 3.9 each runs one script frame.
fn evaluators(target: &Target, backtrace: &Backtrace) -> Vec<usize> {
    let is_evaluator = |index: &usize| {
        let function = backtrace.frames.get(*index).and_then(|frame| {
            let (binary, address) = target.binary_at(frame.address())?;
            binary.function_at(address)
        });
        function.is_some_and(|function| function.name.starts_with(EVALUATOR))
    };
    let mut found = Vec::new();
    for (index, frame) in backtrace.frames.iter().enumerate() {
        found.extend(Some(index).filter(is_evaluator));
        if let Some(repeat) = frame.repeat {
            let cycle: Vec<usize> = (index..index + repeat.frames as usize).filter(is_evaluator).collect();
            let more = cycle.len() * (repeat.times as usize - 1);
            found.extend(cycle.first().into_iter().flat_map(|&first| std::iter::repeat_n(first, more)));
        }
    }
    found
}

/// Each call of the evaluator runs at least one script frame, once the innermost has set itself up.
pub fn lacks_script_frames(target: &Target, backtrace: &Backtrace, frames: &[ScriptFrame]) -> bool {
    let is_sure = |index: &&usize| **index > 0 && !backtrace.frames[**index].guessed;
    frames.len() < evaluators(target, backtrace).iter().filter(is_sure).count().min(MOST_COUNTED)
}

/// The index of the native frame that holds `address`, or of the nearest inner one that was kept.
fn frame_around(backtrace: &Backtrace, address: u64) -> Option<usize> {
    let below =
        backtrace.frames.iter().enumerate().filter(|(_, it)| (1..=address).contains(&it.registers.sp()));
    below.max_by_key(|(_, frame)| frame.registers.sp()).map(|(index, _)| index)
}

/// A cycle of native frames that passes through the interpreter is told by the script's frames instead.
fn unfold_callbacks(entries: &mut [Entry], owners: &Owners) {
    for index in 0..entries.len() {
        let Some(repeat) = entries[index].frame.repeat else { continue };
        if entries[index..].iter().take(repeat.frames as usize).any(|it| owners.is_interpreter(&it.frame)) {
            entries[index].frame.repeat = None;
        }
    }
}

/// How many frames are left without those that only start the user's, as `runpy` and `mpi4py.run` do.
pub fn without_start_up<'a>(frames: impl Iterator<Item = &'a Frame>) -> usize {
    let frames: Vec<&Frame> = frames.collect();
    let has_user_code = frames.iter().any(|frame| frame.owner == Owner::User);
    let matters = |frame: &&Frame| match frame.owner {
        Owner::User => true,
        Owner::Library => !(has_user_code && is_scripted(frame)),
        Owner::Runtime => false,
    };
    frames.iter().rposition(matters).map_or(frames.len(), |outermost| outermost + 1)
}

pub fn weave(target: &Target, stack: &mut Stack, frames: &[ScriptFrame], owners: &Owners) {
    let backtrace = &stack.backtrace;
    let needs_symbols = frames.first().is_some_and(|frame| frame.stack_address.is_none());
    let evaluators = if needs_symbols { evaluators(target, backtrace) } else { Vec::new() };
    let first_inside = stack.entries.iter().find(|entry| owners.is_interpreter(&entry.frame));
    let mut physical = first_inside.map_or(backtrace.frames.len().saturating_sub(1), |entry| entry.physical);
    let mut scripted = Vec::new();
    for (index, frame) in fold(frames, owners) {
        let by_address = frames[index].stack_address.and_then(|address| frame_around(backtrace, address));
        let found = by_address.or(evaluators.get(index).copied()).unwrap_or(physical);
        physical = if scripted.is_empty() { found } else { physical.max(found) };
        scripted.push(Entry { frame, physical, source: Default::default() });
    }

    let mut native = std::mem::take(&mut stack.entries);
    unfold_callbacks(&mut native, owners);
    // What the interpreter was doing for the innermost line stays, in case the fault is there.
    let innermost = scripted.first().map_or(usize::MAX, |entry| entry.physical);
    let is_inside = |entry: &&Entry| owners.is_interpreter(&entry.frame) && entry.physical < innermost;
    let before = native.iter().take_while(|it| it.frame.owner == Owner::Runtime && !is_inside(it)).count();
    let kept = before + native[before..].iter().take_while(is_inside).count();
    let is_shown = |(index, entry): &(usize, Entry)| {
        !owners.is_interpreter(&entry.frame) || (*index < kept && entry.physical < innermost)
    };
    let mut entries: Vec<Entry> = native.into_iter().enumerate().filter(is_shown).map(|(_, it)| it).collect();
    entries.extend(scripted);
    entries.sort_by_key(|entry| entry.physical);

    // A script's cycle was counted without the native frames that now lie inside it.
    for index in 0..entries.len() {
        if let Some(mut repeat) = entries[index].frame.repeat.filter(|_| is_scripted(&entries[index].frame)) {
            let members = entries[index..].iter().zip(1..).filter(|(entry, _)| is_scripted(&entry.frame));
            repeat.frames = members.take(repeat.frames as usize).last().map_or(1, |(_, count)| count);
            entries[index].frame.repeat = Some(repeat);
        }
    }
    entries.truncate(without_start_up(entries.iter().map(|entry| &entry.frame)));
    stack.entries = entries;
}
