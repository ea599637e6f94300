//! Where control can go within a listing. It has every way that a lane can take, and perhaps more.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::instruction::Instruction;
use crate::listing::Listing;
use crate::register::{Register, RegisterSet};

/// Beyond this, a listing is taken for damaged, and nothing is concluded from it.
const MOST_EDGES: usize = 4_000_000;

pub(crate) struct Flow<'a> {
    pub listing: &'a Listing,
    next: Vec<Vec<usize>>,
    previous: Vec<Vec<usize>>,
    /// What the calls write that are stepped over.
    callees_write: BTreeMap<usize, RegisterSet>,
    with_many_writers: RegisterSet,
    /// Those that some instruction names.
    pub in_use: Vec<Register>,
}

/// Those instructions that `starts` lead to, themselves included.
fn search<'a>(
    starts: &[usize],
    edges: impl Fn(usize) -> &'a [usize],
    is_open: impl Fn(usize) -> bool,
) -> BTreeSet<usize> {
    let (mut seen, mut waiting) = (BTreeSet::new(), starts.to_vec());
    while let Some(index) = waiting.pop() {
        if is_open(index) && seen.insert(index) {
            waiting.extend(edges(index));
        }
    }
    seen
}

impl Listing {
    fn target_of(&self, instruction: &Instruction) -> Option<usize> {
        self.index_of(instruction.operands.last()?.integer()? as u64).filter(|_| !instruction.is_patched)
    }

    /// The functions in this listing that a call may enter. `None` if it may leave the listing.
    fn callees(&self, call: &Instruction) -> Option<Vec<usize>> {
        if call.operands.iter().any(|it| it.register().is_some() && !it.is_predicate()) {
            // A kernel cannot be called.
            let callable = self.functions.iter().copied().filter(|&entry| entry != 0).collect::<Vec<_>>();
            return Some(callable).filter(|all| call.has("REL") && !all.is_empty());
        }
        self.target_of(call).filter(|_| call.has("REL")).map(|target| vec![target])
    }

    /// With each call taken as if it returned at once.
    fn successors(&self, index: usize) -> Vec<usize> {
        let instruction = &self.instructions[index];
        let anywhere = || (0..self.instructions.len()).collect::<Vec<_>>();
        let is_conditional =
            instruction.guard.is_some() || instruction.operands.iter().any(|it| it.is_predicate());
        let (mut targets, goes_on) = match instruction.opcode.as_str() {
            "EXIT" | "KILL" | "RET" => (Vec::new(), is_conditional),
            "BRA" | "JMP" => {
                let targets = self.target_of(instruction).map_or_else(anywhere, |target| vec![target]);
                (targets, is_conditional || instruction.has("DIV") || instruction.has("CONV"))
            }
            "BRX" | "BRXU" | "JMX" | "JMXU" => {
                let table: Vec<_> = self.jumps.iter().filter(|it| it.0 == index).map(|it| it.1).collect();
                (if table.is_empty() { anywhere() } else { table }, is_conditional)
            }
            "WARPSYNC" if instruction.has("COLLECTIVE") => {
                (self.target_of(instruction).into_iter().collect(), true)
            }
            _ => (Vec::new(), true),
        };
        targets.extend(Some(index + 1).filter(|&next| goes_on && next < self.instructions.len()));
        targets
    }
}

impl<'a> Flow<'a> {
    /// Calls are followed if the function holds one of the places `of_interest`, and otherwise stepped over.
    pub fn new(listing: &'a Listing, of_interest: &[usize]) -> Self {
        let count = listing.instructions.len();
        let empty = || vec![Vec::new(); count];
        let mut flow = Self {
            listing,
            next: empty(),
            previous: empty(),
            callees_write: BTreeMap::new(),
            with_many_writers: RegisterSet::default(),
            in_use: Vec::new(),
        };
        if flow.connect(of_interest).is_none() {
            flow.next = empty();
        }
        for (index, targets) in flow.next.iter().enumerate() {
            targets.iter().for_each(|&target| flow.previous[target].push(index));
        }
        let mut written = RegisterSet::default();
        for &register in listing.instructions.iter().flat_map(|instruction| &instruction.writes) {
            flow.with_many_writers.set(register, written.contains(register));
            written.set(register, true);
        }
        flow.callees_write.values().for_each(|written| flow.with_many_writers.add(written));
        let named = listing.instructions.iter().flat_map(|it| it.reads.iter().chain(&it.writes));
        let named: RegisterSet = named.copied().collect();
        flow.in_use = named.iter().collect();
        flow
    }

    fn connect(&mut self, of_interest: &[usize]) -> Option<()> {
        let (listing, mut budget) = (self.listing, MOST_EDGES);
        let instructions = &listing.instructions;
        let mut calls: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
        let mut entering = Vec::new();
        for (index, instruction) in instructions.iter().enumerate() {
            self.next[index] = listing.successors(index);
            entering.push(self.next[index].clone());
            match (instruction.opcode == "CALL").then(|| listing.callees(instruction)) {
                Some(Some(entries)) => {
                    entering[index].extend(&entries);
                    calls.entry(entries).or_default().push(index);
                }
                Some(None) => _ = self.callees_write.insert(index, Register::all().collect()),
                None => {}
            }
            budget = budget.checked_sub(entering[index].len())?;
        }
        let mut followed = Vec::new();
        for (entries, sites) in &calls {
            let body = search(entries, |index| &entering[index], |_| true);
            budget = budget.checked_sub(body.len())?;
            if of_interest.iter().any(|place| body.contains(place)) {
                let own = search(entries, |index| &self.next[index], |_| true).into_iter();
                let returns: Vec<_> = own.filter(|&index| instructions[index].opcode == "RET").collect();
                budget = budget.checked_sub(returns.len().saturating_mul(sites.len()))?;
                followed.push((entries, sites, returns));
            } else {
                let written = self.written_by(&body);
                self.callees_write.extend(sites.iter().map(|&site| (site, written)));
            }
        }
        for (entries, sites, returns) in followed {
            for &site in sites {
                let call = &instructions[site];
                let after = std::mem::replace(&mut self.next[site], entries.clone());
                if call.guard.is_some() || call.operands.iter().any(|it| it.is_predicate()) {
                    self.next[site].extend(&after);
                }
                returns.iter().for_each(|&index| self.next[index].extend(&after));
            }
        }
        Some(())
    }

    pub fn has_many_writers(&self, register: Register) -> bool {
        self.with_many_writers.contains(register)
    }

    pub fn is_join(&self, index: usize) -> bool {
        self.previous[index].len() > 1
    }

    pub fn is_fork(&self, index: usize) -> bool {
        self.next[index].len() > 1
    }

    pub fn callee_writes(&self, index: usize) -> Option<&RegisterSet> {
        self.callees_write.get(&index)
    }

    pub fn written_by(&self, region: &BTreeSet<usize>) -> RegisterSet {
        let own = region.iter().flat_map(|&index| &self.listing.instructions[index].writes);
        let mut written: RegisterSet = own.copied().collect();
        region.iter().filter_map(|&index| self.callee_writes(index)).for_each(|it| written.add(it));
        written
    }

    /// Where an instruction that depends on its guard alone leads when that holds, and when it does not.
    pub fn branch(&self, index: usize) -> Option<(Option<usize>, usize)> {
        let instruction = self.listing.instructions.get(index).filter(|it| it.guard.is_some())?;
        match (instruction.opcode.as_str(), instruction.operands.len(), instruction.modifiers.len()) {
            ("BRA", 1, 0) => Some((Some(self.listing.target_of(instruction)?), index + 1)),
            ("EXIT", 0, _) => Some((None, index + 1)),
            _ => None,
        }
    }

    pub fn reachable_from(&self, start: usize) -> Vec<bool> {
        let mut is_reached = vec![false; self.next.len()];
        search(&[start], |index| &self.next[index], |_| true)
            .into_iter()
            .for_each(|it| is_reached[it] = true);
        is_reached
    }

    /// The open instructions from which `end` is reached over open ones. It is among them only in a loop.
    pub fn leading_to(&self, end: usize, is_open: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        search(&self.previous[end], |index| &self.previous[index], is_open)
    }

    /// The open instructions that are reached after `start` over open ones.
    pub fn following(&self, start: usize, is_open: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        search(&self.next[start], |index| &self.next[index], is_open)
    }

    /// The instructions that every way from `start` to `end` within `region` passes, in order, with both ends.
    pub fn milestones(&self, start: usize, end: usize, region: &BTreeSet<usize>) -> Option<Vec<usize>> {
        let onward =
            |index: usize| self.next[index].iter().copied().filter(|it| *it == end || region.contains(it));
        let (mut came_from, mut waiting) = (BTreeMap::from([(start, start)]), VecDeque::from([start]));
        while !came_from.contains_key(&end) {
            let index = waiting.pop_front()?;
            for next in onward(index) {
                came_from.entry(next).or_insert_with(|| {
                    waiting.push_back(next);
                    index
                });
            }
        }
        let mut way: Vec<_> =
            std::iter::successors(Some(end), |it| (*it != start).then(|| came_from[it])).collect();
        way.reverse();
        // A place on one way is on all of them unless a detour from an earlier place rejoins beyond it.
        let position: BTreeMap<_, _> =
            way.iter().enumerate().map(|(position, &index)| (index, position)).collect();
        let (mut milestones, mut farthest, mut seen) = (Vec::new(), 0, BTreeSet::new());
        for (here, &index) in way.iter().enumerate() {
            if farthest <= here {
                milestones.push(index);
            }
            let mut waiting: Vec<_> = onward(index).collect();
            while let Some(next) = waiting.pop() {
                match position.get(&next) {
                    Some(&there) => farthest = farthest.max(there),
                    None if seen.insert(next) => waiting.extend(onward(next)),
                    None => {}
                }
            }
        }
        Some(milestones)
    }

    /// Whether what the instruction writes can find its way, round a loop, into what it reads.
    pub fn feeds_itself(&self, index: usize) -> bool {
        let instructions = &self.listing.instructions;
        let first: RegisterSet = instructions[index].writes.iter().copied().collect();
        let mut tainted_before = vec![RegisterSet::default(); instructions.len()];
        let mut waiting: Vec<_> = self.next[index].iter().map(|&next| (next, first)).collect();
        while let Some((at, arriving)) = waiting.pop() {
            let mut tainted = tainted_before[at];
            tainted.add(&arriving);
            if std::mem::replace(&mut tainted_before[at], tainted) == tainted {
                continue;
            }
            let instruction = &instructions[at];
            let reads_taint = instruction.reads.iter().any(|&register| tainted.contains(register));
            if reads_taint || instruction.guard.is_none() {
                instruction.writes.iter().for_each(|&register| tainted.set(register, reads_taint));
            }
            self.callee_writes(at).inspect(|written| tainted.add(written));
            waiting.extend(self.next[at].iter().map(|&next| (next, tainted)));
        }
        let place = instructions[index].place().map(|(operand, _)| instructions[index].registers_of(operand));
        place.into_iter().flatten().any(|register| tainted_before[index].contains(register))
    }
}
