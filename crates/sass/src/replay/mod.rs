//! What one lane did at the faulting instruction.
//!
//! A warp runs on after a fault, so its registers are those of a later place. We lay out the trail from the
//! function's entry to that place, work out the values along it, let the branch conditions that become known
//! narrow the trail, and repeat. What is then known at the faulting instruction is what the lane had there.

mod arithmetic;
mod base;
mod trail;
mod values;

use std::cell::OnceCell;

pub use base::Base;
pub(crate) use base::looks_like_pointer;
use trail::{Step, Trail};
use values::{Contradiction, Values, Witness};

use crate::blame::Unknown;
use crate::effect::{Access, Effect, Space};
use crate::flow::Flow;
use crate::instruction::BYTES;
use crate::listing::Listing;
use crate::register::Register;

/// For each lane, the number of instructions that may be worked through in all rounds together.
const MOST_STEPS: usize = 400_000;

/// One thread of a stopped GPU.
pub trait Lane {
    /// The instruction that it would run next.
    fn pc(&self) -> u64;
    /// The position in the warp, from 0 to 31.
    fn number(&self) -> u32;
    /// A predicate is 0 or 1.
    fn register(&self, register: Register) -> Option<u32>;
    fn thread_index(&self) -> [u32; 3];
    fn block_index(&self) -> [u32; 3];
    /// The sizes of the block and of the grid.
    fn dimensions(&self) -> Option<([u32; 3], [u32; 3])>;
    /// Four bytes of a constant bank. The parameters are in bank 0, from the grid's offset on.
    fn constant(&self, bank: u32, offset: u32) -> Option<u32>;
    /// Four bytes of global memory, where the dump has them.
    fn global(&self, address: u64) -> Option<u32>;
}

/// Whether a lane ran the instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Execution {
    No,
    #[default]
    Perhaps,
    /// The condition that led there is lost, but the registers hold results from that stretch of code.
    Evidently,
    Yes,
}

/// Values are given only for a lane that ran the instruction, or evidently did.
#[derive(Clone, Debug, Default)]
pub struct Replay {
    pub execution: Execution,
    /// What it accessed or called. In shared, local and constant memory this is an offset.
    pub address: Option<u64>,
    pub base: Option<Base>,
    /// Those that the instruction read, as they were then.
    pub registers: Vec<(Register, Option<u32>)>,
    /// The lane may have run the instruction before. The values are those of the last time.
    pub repeats: bool,
    /// A failed load often overwrites just the low half of its address.
    pub(crate) high_half: Option<u32>,
    pub(crate) mask: Option<u32>,
    /// Lanes that ran the instruction together with this one may have exited since.
    pub(crate) may_have_parted: bool,
    /// What the values would be, for a lane that may have skipped the instruction.
    pub(crate) if_it_ran: Option<Box<Replay>>,
    /// Why the address is missing, if not because it was overwritten.
    pub(crate) obstacle: Option<Unknown>,
}

/// What is common to the lanes that stand at one place.
pub(crate) struct Replayer<'a> {
    flow: Flow<'a>,
    faulting: usize,
    trail: Option<Trail>,
    witness: Witness,
    feeds_itself: OnceCell<bool>,
}

impl<'a> Replayer<'a> {
    /// `is_together` is whether the whole warp is at `lane_pc`.
    pub fn new(listing: &'a Listing, faulting: usize, lane_pc: u64, is_together: bool) -> Self {
        let end = listing.index_of(lane_pc);
        let flow = Flow::new(listing, &[faulting, end.unwrap_or(faulting)]);
        let mut witness = if is_together { Witness::AllRegisters } else { Witness::OwnRegisters };
        let mut trail = end.and_then(|end| Trail::from_entry(&flow, end));
        if trail.is_none() {
            (trail, witness) = (Trail::from_entry(&flow, faulting), Witness::None);
        }
        Self { flow, faulting, trail, witness, feeds_itself: OnceCell::new() }
    }

    /// Follows the branches whose conditions are known, until no more become so.
    fn narrow(&self, trail: &mut Trail, lane: &dyn Lane, witness: Witness) -> Result<(), Contradiction> {
        let mut budget = MOST_STEPS;
        while let Some(left) = budget.checked_sub(trail.size() + 1) {
            let values = Values::solve(&self.flow, trail, lane, witness, self.faulting)?;
            let decided = |(position, pair): (usize, &[Step])| {
                let [Step::Ran(index), Step::Gap { is_settled: false, .. }] = pair else { return None };
                let (taken, not_taken) = self.flow.branch(*index)?;
                Some((position + 1, if values.guard_holds(position)? { taken? } else { not_taken }))
            };
            let entries: Vec<_> = trail.steps.windows(2).enumerate().filter_map(decided).collect();
            budget = if entries.is_empty() { 0 } else { left };
            for (position, first) in entries.into_iter().rev() {
                trail.enter_gap(&self.flow, position, first).ok_or(Contradiction)?;
            }
        }
        Ok(())
    }

    pub fn replay(&self, lane: &dyn Lane) -> Replay {
        let hindered = |obstacle| Replay { obstacle: Some(obstacle), ..Replay::default() };
        let Some(mut trail) = self.trail.clone() else { return hindered(Unknown::Untraceable) };
        let skipped = |repeats| Replay { execution: Execution::No, repeats, ..Replay::default() };
        if self.narrow(&mut trail, lane, self.witness).is_err() {
            return if self.witness == Witness::None {
                skipped(false)
            } else {
                hindered(Unknown::Inconsistent)
            };
        }
        if self.witness == Witness::None {
            return self.just_called(trail, lane).unwrap_or_else(|| hindered(Unknown::LeftFunction));
        }
        let Some(position) = trail.last_with(self.faulting, trail.steps.len()) else {
            // Some faults stop a warp before the instruction. Others find a lane still waiting to run it.
            return match (trail.end == self.faulting, self.witness) {
                (true, Witness::AllRegisters) => self.about_to_run(trail, lane, self.witness),
                (true, _) => hindered(Unknown::MayHaveSkipped),
                (false, _) => skipped(false),
            };
        };
        if let Step::Ran(_) = trail.steps[position] {
            return self
                .read_off(&trail, lane, self.witness, position, None)
                .unwrap_or_else(|_| hindered(Unknown::Inconsistent));
        }
        let repeats = trail.last_with(self.faulting, position).is_some();
        let after = trail.steps.len() - position - 1;
        if trail.suppose(&self.flow, position, self.faulting).is_none() {
            return hindered(Unknown::Untraceable);
        }
        // Narrowing would move the steps, and the supposed ones must stay told apart.
        let supposed = position..trail.steps.len() - after;
        let position = trail.last_with(self.faulting, trail.steps.len()).unwrap_or(position);
        let fits = self.narrow(&mut trail.clone(), lane, self.witness);
        fits.and_then(|()| self.read_off(&trail, lane, self.witness, position, Some(supposed)))
            .unwrap_or_else(|_| skipped(repeats))
    }

    /// A lane that stands at the very place which it called has written nothing since.
    fn just_called(&self, trail: Trail, lane: &dyn Lane) -> Option<Replay> {
        let is_call = matches!(self.flow.listing.instructions[self.faulting].effect(), Effect::Call { .. });
        let replay = is_call.then(|| self.about_to_run(trail, lane, Witness::OwnRegisters))?;
        (lane.pc().checked_sub(replay.address?)? <= BYTES).then_some(replay)
    }

    fn about_to_run(&self, mut trail: Trail, lane: &dyn Lane, witness: Witness) -> Replay {
        trail.steps.push(Step::Ran(self.faulting));
        trail.is_last_pending = true;
        match self.read_off(&trail, lane, witness, trail.steps.len() - 1, None) {
            Ok(replay) => Replay { execution: replay.execution.min(Execution::Evidently), ..replay },
            Err(Contradiction) => Replay { obstacle: Some(Unknown::Inconsistent), ..Replay::default() },
        }
    }

    /// `supposed` are the steps that the lane may not have taken.
    fn read_off(
        &self,
        trail: &Trail,
        lane: &dyn Lane,
        witness: Witness,
        position: usize,
        supposed: Option<std::ops::Range<usize>>,
    ) -> Result<Replay, Contradiction> {
        let values = Values::solve(&self.flow, trail, lane, witness, self.faulting)?;
        let instruction = &self.flow.listing.instructions[self.faulting];
        let is_evident = |supposed: std::ops::Range<usize>| {
            // Only the stretch without a branch that leads to the instruction is evidence for it.
            let is_straight =
                |it: &usize| matches!(trail.steps[*it], Step::Ran(index) if !self.flow.is_fork(index));
            let mut stretch = (supposed.start..position).rev().take_while(is_straight);
            stretch.any(|it| values.confirmed.contains(&it))
        };
        // A load may have a second predicate, which says whether the lane touches memory.
        let switch =
            instruction.sources().last().filter(|it| it.is_predicate() && instruction.place().is_some());
        let is_on = switch.map_or(Some(true), |it| values.with_inputs(position, |inputs| inputs.truth(it)));
        let runs = match [values.guard_holds(position), is_on] {
            both if both.contains(&Some(false)) => Some(false),
            [guard, is_on] => guard.and(is_on),
        };
        let execution = match (runs, supposed.map(is_evident)) {
            (Some(false), _) => Execution::No,
            (None, _) | (_, Some(false)) => Execution::Perhaps,
            (Some(true), Some(true)) => Execution::Evidently,
            (Some(true), None) => Execution::Yes,
        };
        let is_parting = |step: &Step| match *step {
            Step::Ran(index) => self.flow.is_fork(index) || self.flow.branch(index).is_some(),
            Step::Gap { .. } => true,
        };
        let repeats = trail.last_with(self.faulting, position).is_some();
        let may_have_parted = trail.steps[position..].iter().any(is_parting);
        let mut replay = Replay { execution, repeats, may_have_parted, ..Replay::default() };
        let unproven = Replay { obstacle: Some(Unknown::MayHaveSkipped), ..replay.clone() };
        if execution == Execution::No {
            return Ok(unproven);
        }
        // A failed load gives zero, so a later pass may have used an address that the program never meant.
        if repeats && *self.feeds_itself.get_or_init(|| self.flow.feeds_itself(self.faulting)) {
            return Ok(Replay { obstacle: Some(Unknown::Spoilt), ..replay });
        }
        replay.registers = instruction.reads.iter().map(|&it| (it, values.before(position, it))).collect();
        let first = instruction.sources().iter().find(|operand| !operand.is_predicate());
        match (instruction.effect(), instruction.place()) {
            (Effect::Access(Access { bytes: Some(_), space, .. }), Some((index, place))) => {
                // A copy that fills with zeros keeps their number in the low bits of its address.
                let address = values.with_inputs(position, |inputs| inputs.sum(index, place));
                replay.address = address.filter(|_| !instruction.has("ZFILL"));
                let pairs = place.terms.iter().filter(|term| instruction.term_width(index, term) == 2);
                let pairs: Vec<_> = pairs.map(|term| term.register).collect();
                if let ([low], 1, Space::Generic | Space::Global) = (&pairs[..], place.terms.len(), space) {
                    replay.high_half = values.before(position, low.plus(1));
                }
                let is_low = replay
                    .address
                    .map(|it| (it >> 32) as u32)
                    .or(replay.high_half)
                    .is_some_and(|it| it < 256);
                replay.base = base::find(&values, position, &pairs, is_low);
            }
            (Effect::Call { through_pointer: true }, _) if instruction.has("ABS") => {
                replay.address = values.with_inputs(position, |inputs| inputs.pair(first?));
            }
            (Effect::WarpSync, _) if instruction.opcode == "WARPSYNC" && !instruction.has("ALL") => {
                replay.mask = values.with_inputs(position, |inputs| inputs.word(first?));
            }
            _ => {}
        }
        Ok(if execution == Execution::Perhaps {
            Replay { if_it_ran: Some(replay.into()), ..unproven }
        } else {
            replay
        })
    }
}
