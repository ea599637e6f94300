//! Finds the ways out of the code that a step has no reason to stop in.
//!
//! With a trap at each, a line runs at full speed however long its loops are.

use std::collections::{BTreeSet, HashSet};

use rankscope_inspect::instruction::{FlowControl, Instruction, is_call};
use rankscope_inspect::{Target, instruction, names};

use crate::position::Position;

const MOST_INSTRUCTIONS: usize = 4096;

#[derive(Default)]
pub struct Region {
    pub exits: BTreeSet<u64>,
    pub has_calls: bool,
    /// The bodies of the OpenMP constructs that it starts, after their prologues.
    pub bodies: BTreeSet<u64>,
}

/// Whether where it leads is only known by running it.
fn needs_step(it: &Instruction, enters_calls: bool) -> bool {
    matches!(it.flow_control(), FlowControl::Return | FlowControl::IndirectBranch)
        || (enters_calls && is_call(it))
}

/// A runtime gets a construct's body as an address, so code that names one is about to run it.
fn body_named_by(target: &Target, it: &Instruction) -> Option<u64> {
    let address = instruction::named_address(target, it)?;
    let loaded = target.load(target.module_at(address).filter(|_| target.maps.is_code(address))?)?;
    let start = loaded.in_file(address);
    loaded.binary.function_at(start).filter(|it| it.address == start && names::is_outlined(it.name))?;
    Some(loaded.live(rankscope_inquire::after_prologue(target, loaded, start)))
}

/// The instruction at `start` needs no step.
pub fn explore(
    target: &Target,
    start: u64,
    enters_calls: bool,
    is_inside: impl Fn(u64, Option<&Position>) -> bool,
) -> Region {
    let (mut region, mut seen, mut pending) = (Region::default(), HashSet::new(), vec![start]);
    while let Some(mut address) = pending.pop() {
        // Nothing changes within a row.
        let mut settled = 0..0;
        while seen.insert(address) {
            let mut is_out = seen.len() > MOST_INSTRUCTIONS;
            if !settled.contains(&address) {
                let position = Position::of(target, address);
                is_out |= address != start && !is_inside(address, position.as_ref());
                settled = address..position.map_or(0, |it| it.row_end);
            }
            let next = instruction::at(target, address).filter(|it| !is_out && !needs_step(it, enters_calls));
            let Some(it) = next else {
                region.exits.insert(address);
                break;
            };
            region.has_calls |= is_call(&it);
            region.bodies.extend(body_named_by(target, &it));
            pending.extend(Some(it.near_branch_target()).filter(|&to| to != 0 && !is_call(&it)));
            if matches!(it.flow_control(), FlowControl::UnconditionalBranch | FlowControl::Exception) {
                break;
            }
            address = it.next_ip();
        }
    }
    region
}
