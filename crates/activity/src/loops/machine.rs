//! The loops around an instruction, from the jumps in its function.

use std::collections::{BTreeSet, HashMap};

use rankscope_inspect::Target;
use rankscope_inspect::instruction::{self, FlowControl};

const LARGEST_FUNCTION: u64 = 512 * 1024;
const DEEPEST: usize = 12;
const MOST_CASES: usize = 256;

pub struct MachineLoop {
    /// Every round passes this instruction.
    pub head: u64,
    /// The jumps that repeat or leave it.
    pub jumps: Vec<u64>,
    pub instructions: BTreeSet<u64>,
}

type Edges = HashMap<u64, Vec<u64>>;

/// From each instruction of the function to those that may follow it.
fn successors(target: &Target, address: u64) -> Option<Edges> {
    let loaded = target.load(target.module_at(address)?)?;
    let symbol =
        loaded.binary.function_at(loaded.in_file(address)).filter(|it| it.size <= LARGEST_FUNCTION)?;
    let start = loaded.live(symbol.address);
    let code = target.code(start, symbol.size as usize);
    let (mut edges, mut switches, mut after_jumps) = (Edges::new(), Vec::new(), BTreeSet::new());
    let all: Vec<_> = instruction::decode(&code, start).collect();
    let jumped_to: BTreeSet<u64> = all.iter().map(|it| it.near_branch_target()).collect();
    let mut is_after_jump = false;
    for it in all {
        // Padding runs into what follows it, but nothing runs into padding.
        if is_after_jump && !jumped_to.contains(&it.ip()) && instruction::is_padding(&it) {
            continue;
        }
        after_jumps.extend(is_after_jump.then_some(it.ip()));
        let next = match it.flow_control() {
            FlowControl::ConditionalBranch => vec![it.next_ip(), it.near_branch_target()],
            FlowControl::UnconditionalBranch => vec![it.near_branch_target()],
            FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => Vec::new(),
            _ => vec![it.next_ip()],
        };
        switches.extend((it.flow_control() == FlowControl::IndirectBranch).then_some(it.ip()));
        is_after_jump = !next.contains(&it.next_ip());
        edges.insert(it.ip(), next);
    }
    // What nothing else leads to is taken for the cases of the switch before it.
    edges.values().flatten().for_each(|reached| _ = after_jumps.remove(reached));
    for case in after_jumps.into_iter().take(MOST_CASES) {
        let switch = switches.iter().rfind(|&&it| it < case);
        switch.and_then(|it| edges.get_mut(it)).into_iter().for_each(|next| next.push(case));
    }
    Some(edges)
}

/// What can be reached from `start` in one step or more.
fn reach(edges: &Edges, start: u64, is_allowed: impl Fn(u64) -> bool) -> BTreeSet<u64> {
    let (mut reached, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(from) = pending.pop() {
        let next = edges.get(&from).into_iter().flatten();
        pending.extend(next.filter(|&&to| is_allowed(to) && reached.insert(to)));
    }
    reached
}

/// The outermost comes first. Each is what can reach the instruction and be reached from it, without
/// passing the head of a loop further out.
pub fn around(target: &Target, address: u64) -> Vec<MachineLoop> {
    let forward = successors(target, address).unwrap_or_default();
    let mut backward = Edges::new();
    forward
        .iter()
        .for_each(|(&from, next)| next.iter().for_each(|&to| backward.entry(to).or_default().push(from)));
    let (mut loops, here) =
        (Vec::<MachineLoop>::new(), forward.keys().copied().filter(|&it| it <= address).max());
    while let Some(here) = here.filter(|_| loops.len() < DEEPEST) {
        let is_allowed =
            |it| loops.last().is_none_or(|outer| it != outer.head && outer.instructions.contains(&it));
        let instructions = &reach(&forward, here, is_allowed) & &reach(&backward, here, is_allowed);
        let crosses = |edges: &Edges, it: &u64| {
            edges.get(it).into_iter().flatten().any(|it| !instructions.contains(it))
        };
        let is_entry = |it: &&u64| crosses(&backward, it);
        let Some(&head) = instructions.iter().find(is_entry).or(instructions.first()) else { break };
        let is_jump =
            |it: &u64| crosses(&forward, it) || forward.get(it).is_some_and(|next| next.contains(&head));
        let jumps = instructions.iter().copied().filter(is_jump).collect();
        loops.push(MachineLoop { head, jumps, instructions });
    }
    loops
}
