//! Puts back the user's functions that an optimiser has left by a jump instead of a call.
//!
//! Without them, a fault in `memcpy` would be put down to the line that called the function that
//! called it. Such a function is known from the call instruction in its caller.

use rankscope_model::Owner;

use super::PhysicalFrame;
use crate::elf::Symbol;
use crate::instruction::{self, FlowControl, Instruction};
use crate::ownership::is_runtime_library;
use crate::target::Target;

const LONGEST_CHAIN: usize = 3;
const LARGEST_FUNCTION: u64 = 256 * 1024;
const MOST_EXITS: usize = 16;

pub(super) fn function_at(target: &Target, address: u64) -> Option<Symbol> {
    let (binary, address) = target.binary_at(address)?;
    binary.function_at(address).copied()
}

/// Counts `f.cold` and `f.part.0` as `f`.
fn is_same_function(target: &Target, a: u64, b: u64) -> bool {
    let stem = |address| function_at(target, address).and_then(|symbol| symbol.name.split('.').next());
    stem(a).is_some() && stem(a) == stem(b)
}

/// Where a call or jump with a fixed destination ends up, past the linker's stub if there is one.
pub(super) fn destination(target: &Target, branch: &Instruction) -> Option<u64> {
    match branch.near_branch_target() {
        0 => target.memory.word(instruction::slot_of(branch)?),
        direct if function_at(target, direct).is_some() => Some(direct),
        direct => instruction::past_stub(target, direct),
    }
}

/// The function that was called from just before `return_address`. It may have jumped to another since.
pub fn callee(target: &Target, return_address: u64) -> Option<Symbol> {
    function_at(target, destination(target, &instruction::call_before(target, return_address)?)?)
}

/// The jumps by which the function at `start` may leave, and where each leads if that is fixed.
pub(super) fn exits(target: &Target, start: u64, size: u64) -> Vec<(u64, Option<u64>)> {
    let code = target.code(start, size.min(LARGEST_FUNCTION) as usize);
    let leaves = |it: &Instruction| match it.flow_control() {
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            it.near_branch_target().wrapping_sub(start) >= size
                && !is_same_function(target, it.near_branch_target(), start)
        }
        flow => flow == FlowControl::IndirectBranch,
    };
    let jumps = instruction::decode(&code, start).filter(leaves);
    jumps.take(MOST_EXITS).map(|jump| (jump.ip(), destination(target, &jump))).collect()
}

/// Whether a call leads to a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Certain,
    /// It goes through a pointer, or to a function that may jump on.
    Possible,
    Impossible,
}

/// How the call before `return_address` relates to the function that has the address `inside`.
pub fn link(target: &Target, return_address: u64, inside: u64) -> Link {
    let Some(call) = instruction::call_before(target, return_address) else { return Link::Impossible };
    let Some(called) = destination(target, &call) else { return Link::Possible };
    match function_at(target, called) {
        _ if called == inside || is_same_function(target, called, inside) => Link::Certain,
        Some(symbol) if symbol.size > 0 && exits(target, called, symbol.size).is_empty() => Link::Impossible,
        _ => Link::Possible,
    }
}

/// The size of the function at `start`, if it is the user's.
fn size_if_users(target: &Target, start: u64) -> Option<u64> {
    let module = target.module_at(start).filter(|module| !is_runtime_library(module.path()))?;
    let (binary, address) = target.binary_at(start)?;
    let symbol = binary.function_at(address)?;
    let file = match target.context.is_frugal() {
        true => None,
        false => Some(binary.source_frames(address).last()?.line?.file.path.as_str()),
    };
    (target.user_code().owner(module.path(), file, Some(symbol.name)) == Owner::User).then_some(symbol.size)
}

/// Every chain of jumps from the function at `start` that is known to reach `goal`, the last jump first.
fn chains(target: &Target, start: u64, goal: u64, depth: usize) -> Vec<Vec<u64>> {
    let Some(size) = size_if_users(target, start).filter(|_| depth < LONGEST_CHAIN) else {
        return Vec::new();
    };
    let through = |(jump, next): (u64, Option<u64>)| match next {
        Some(next) if is_same_function(target, next, goal) => vec![vec![jump]],
        Some(next) => chains(target, next, goal, depth + 1)
            .into_iter()
            .map(|chain| [chain, vec![jump]].concat())
            .collect(),
        None => Vec::new(),
    };
    exits(target, start, size).into_iter().flat_map(through).collect()
}

/// The frames between `inner` and the call that `outer` is in, from the innermost outwards.
fn between(target: &Target, inner: &PhysicalFrame, outer: &PhysicalFrame) -> Option<Vec<PhysicalFrame>> {
    target.module_at(outer.address()).filter(|module| !is_runtime_library(module.path()))?;
    let called = destination(target, &instruction::call_before(target, outer.address().checked_add(1)?)?)?;
    if is_same_function(target, called, inner.address()) {
        return None;
    }
    let exits = exits(target, called, size_if_users(target, called)?);
    let mut found = chains(target, called, inner.address(), 0);
    if found.is_empty() {
        // A library may have jumped on in its turn, or the jump went through a pointer.
        let is_possible = |next: &Option<u64>| next.is_none_or(|next| size_if_users(target, next).is_none());
        found = exits.iter().filter(|(_, next)| is_possible(next)).map(|(jump, _)| vec![*jump]).collect();
    }
    let guessed = found.len() > 1;
    Some(found.first()?.iter().map(|&jump| PhysicalFrame { guessed, ..PhysicalFrame::at(jump) }).collect())
}

/// The frames that are put back have no registers: their variables are gone.
pub fn restore(target: &Target, frames: Vec<PhysicalFrame>) -> Vec<PhysicalFrame> {
    let (mut restored, mut cycle_end) = (Vec::with_capacity(frames.len()), 0);
    for (index, inner) in frames.iter().enumerate() {
        restored.push(*inner);
        cycle_end = inner.repeat.map_or(cycle_end, |repeat| index + repeat.frames as usize);
        let is_whole = index >= cycle_end && inner.omitted == 0 && !inner.guessed;
        let outer = frames.get(index + 1).filter(|outer| is_whole && !outer.interrupted && !outer.guessed);
        restored.extend(outer.and_then(|outer| between(target, inner, outer)).unwrap_or_default());
    }
    restored
}
