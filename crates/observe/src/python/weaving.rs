//! Merges a thread's script frames with its native ones, by their places on the stack.

use std::collections::HashMap;

use rankscope_inspect::stack::Entry;
use rankscope_inspect::unwind::Backtrace;
use rankscope_inspect::{Stack, Target};
use rankscope_model::frame::Owner;
use rankscope_python::ScriptFrame;

use super::folding;
use super::owners::Owners;

const EVALUATOR: &str = "_PyEval_EvalFrameDefault";
const MOST_CALLS: usize = 1 << 21;
/// Deep recursion may end in a frame that is not linked yet, so only a shortfall below this is told.
const MOST_COUNTED: usize = 16;

/// One native call. A frame of a folded cycle stands for many.
#[derive(Clone, Copy)]
struct Call {
    /// Its index in the backtrace.
    physical: usize,
    stack_pointer: u64,
}

#[derive(Clone, Copy)]
enum Strand<'a> {
    Native(&'a Entry),
    Script(&'a ScriptFrame<'a>),
}

/// For each frame of the backtrace, whether it is a call of the evaluator.
fn evaluators(target: &Target, backtrace: &Backtrace) -> Vec<bool> {
    let function_at =
        |address| target.binary_at(address).and_then(|(binary, address)| binary.function_at(address));
    let functions = backtrace.frames.iter().map(|frame| function_at(frame.address()));
    functions.map(|function| function.is_some_and(|it| it.name.starts_with(EVALUATOR))).collect()
}

/// Each call of the evaluator runs at least one script frame, once it has set itself up.
pub fn lacks_script_frames(target: &Target, backtrace: &Backtrace, frames: &[ScriptFrame]) -> bool {
    let outer = evaluators(target, backtrace).into_iter().zip(&backtrace.frames).skip(1);
    frames.len()
        < outer.filter(|(is_evaluator, frame)| *is_evaluator && !frame.guessed).count().min(MOST_COUNTED)
}

/// Unfolds each cycle that passes through the interpreter, since script frames belong inside its rounds.
fn unfold(target: &Target, stack: &mut Stack, owners: &Owners) -> Vec<Call> {
    let (frames, mut calls, mut start) = (&stack.backtrace.frames, Vec::new(), 0);
    while let Some(first) = frames.get(start) {
        let (length, times) = first.repeat.map_or((1, 1), |it| (it.frames as usize, it.times as usize));
        let round = start..(start + length.max(1)).min(frames.len());
        let is_inside = |index: usize| {
            target.module_at(frames[index].address()).is_some_and(|it| it.path() == owners.runtime.path())
        };
        let is_unfolded =
            times > 1 && calls.len() + length * times <= MOST_CALLS && round.clone().any(is_inside);
        if is_unfolded {
            let members = stack.entries.iter_mut().filter(|entry| round.contains(&entry.physical));
            members.for_each(|entry| entry.frame.repeat = None);
        }
        let size =
            frames[round.end - 1].frame_address.map_or(0, |end| end.saturating_sub(first.registers.sp()));
        for time in 0..if is_unfolded { times as u64 } else { 1 } {
            let stack_pointer =
                |index: usize| frames[index].registers.sp().saturating_add(time.saturating_mul(size));
            calls.extend(
                round.clone().map(|physical| Call { physical, stack_pointer: stack_pointer(physical) }),
            );
        }
        start = round.end;
    }
    calls
}

/// For each script frame, the index of the call that interprets it. One that cannot be placed follows
/// the frame before it.
fn places(
    target: &Target,
    stack: &Stack,
    calls: &[Call],
    frames: &[ScriptFrame],
    owners: &Owners,
) -> Vec<usize> {
    let mut by_address: Vec<(u64, usize)> = calls.iter().map(|call| call.stack_pointer).zip(0..).collect();
    by_address.retain(|&(stack_pointer, _)| stack_pointer != 0);
    by_address.sort_unstable();
    let around = |address| Some(by_address[..by_address.partition_point(|it| it.0 <= address)].last()?.1);
    // 3.9 records no addresses, but calls the evaluator once for each frame.
    let is_evaluator = evaluators(target, &stack.backtrace);
    let mut evaluating = (0..calls.len()).filter(|&index| is_evaluator[calls[index].physical]);
    let first_inside = stack.entries.iter().find(|entry| owners.is_interpreter(&entry.frame));
    let fallback =
        first_inside.and_then(|entry| calls.iter().position(|call| call.physical == entry.physical));
    let mut previous = None;
    let place = |frame: &ScriptFrame| {
        let found = frame.stack_address.map_or_else(|| evaluating.next(), around);
        previous = previous.max(found).or(fallback);
        previous.unwrap_or(calls.len())
    };
    frames.iter().map(place).collect()
}

/// The native entries that are shown, by their index in the backtrace. Of the interpreter's, only what it
/// was doing for the innermost line stays, in case the fault is there.
fn shown(entries: &[Entry], innermost: usize, owners: &Owners) -> HashMap<usize, Vec<Entry>> {
    let is_inside = |entry: &&Entry| owners.is_interpreter(&entry.frame) && entry.physical < innermost;
    let before = entries.iter().take_while(|it| it.frame.owner == Owner::Runtime && !is_inside(it)).count();
    let kept = before..before + entries[before..].iter().take_while(is_inside).count();
    let mut shown: HashMap<usize, Vec<Entry>> = HashMap::new();
    for (index, entry) in entries.iter().enumerate() {
        if kept.contains(&index) || !owners.is_interpreter(&entry.frame) {
            shown.entry(entry.physical).or_default().push(entry.clone());
        }
    }
    shown
}

pub fn weave(target: &Target, stack: &mut Stack, frames: &[ScriptFrame], owners: &Owners) {
    let calls = unfold(target, stack, owners);
    let places = places(target, stack, &calls, frames, owners);
    let innermost =
        places.first().and_then(|&place| calls.get(place)).map_or(usize::MAX, |call| call.physical);
    let native = shown(&stack.entries, innermost, owners);
    let mut scripted = frames.iter().zip(ScriptFrame::line_keys(frames)).zip(places).peekable();
    let (mut strands, mut keys) = (Vec::new(), Vec::new());
    for (index, call) in calls.iter().enumerate() {
        let address = stack.backtrace.frames[call.physical].address();
        for (entry, depth) in native.get(&call.physical).into_iter().flatten().zip(0_u64..) {
            // A cycle that is still folded must not become part of another.
            let key = if entry.frame.repeat.is_some() { !(keys.len() as u64) } else { address ^ depth << 48 };
            strands.push((call.physical, Strand::Native(entry)));
            keys.push(key);
        }
        while let Some(((frame, key), _)) =
            scripted.next_if(|&(_, place)| place == index || index + 1 == calls.len())
        {
            strands.push((call.physical, Strand::Script(frame)));
            keys.push(key);
        }
    }
    let entry = |kept: folding::Kept| {
        let mut entry = match strands[kept.index] {
            (_, Strand::Native(entry)) => entry.clone(),
            (physical, Strand::Script(frame)) => {
                Entry { frame: owners.describe(frame), physical, source: Default::default() }
            }
        };
        entry.frame = kept.mark(entry.frame);
        entry
    };
    let mut entries: Vec<Entry> = folding::fold(&keys).into_iter().map(entry).collect();
    entries.truncate(folding::without_start_up(entries.iter().map(|entry| &entry.frame)));
    stack.entries = entries;
}
