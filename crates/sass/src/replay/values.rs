//! Works out the values along a trail: forwards from parameters and indices, and from the registers that
//! the lane still has. Whatever is known twice must agree, which checks the trail and our arithmetic alike.

use super::Lane;
use super::arithmetic::{Inputs, is_copy};
use super::trail::{Step, Trail};
use crate::flow::Flow;
use crate::instruction::Instruction;
use crate::operand::Sign;
use crate::register::{Register, RegisterSet};

/// Each write makes a value of its own; only a plain copy passes one on.
pub(super) type Id = usize;

const MOST_PASSES: usize = 6;

/// The lane cannot have taken this trail.
pub(super) struct Contradiction;

#[derive(Clone, Copy, Default)]
struct Value {
    number: Option<u32>,
    /// The step that made it.
    origin: Option<usize>,
}

struct Output {
    register: Register,
    before: Id,
    after: Id,
}

#[derive(Default)]
struct Wiring {
    inputs: Vec<(Register, Id)>,
    outputs: Vec<Output>,
}

pub(super) struct Values<'a> {
    flow: &'a Flow<'a>,
    lane: &'a dyn Lane,
    trail: &'a Trail,
    values: Vec<Value>,
    wiring: Vec<Wiring>,
    has_learnt: bool,
    /// The steps whose result, other than zero, is both computed and found in a register.
    pub confirmed: Vec<usize>,
}

/// What the lane's registers can tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Witness {
    /// The lane is not at the trail's end.
    None,
    OwnRegisters,
    /// The whole warp is there, so the uniform registers are this lane's too.
    AllRegisters,
}

impl<'a> Values<'a> {
    /// `faulting` is the instruction whose results are not to be trusted.
    pub fn solve(
        flow: &'a Flow<'a>,
        trail: &'a Trail,
        lane: &'a dyn Lane,
        witness: Witness,
        faulting: usize,
    ) -> Result<Self, Contradiction> {
        let values = vec![Value::default(); Register::SLOTS];
        let mut this =
            Self { flow, lane, trail, values, wiring: Vec::new(), has_learnt: true, confirmed: Vec::new() };
        let (last, written_at) = this.wire();
        if witness != Witness::None {
            this.read_registers(&last, &written_at, witness)?;
        }
        let positions = || {
            (0..trail.steps.len()).filter(|&it| !matches!(trail.steps[it], Step::Ran(ran) if ran == faulting))
        };
        for pass in 0..MOST_PASSES {
            this.has_learnt = false;
            positions().try_for_each(|position| this.forwards(position, pass == 0))?;
            positions().rev().try_for_each(|position| this.backwards(position))?;
            if !this.has_learnt {
                break;
            }
        }
        Ok(this)
    }

    pub fn instruction(&self, position: usize) -> Option<&'a Instruction> {
        match self.trail.steps.get(position)? {
            Step::Ran(index) => Some(&self.flow.listing.instructions[*index]),
            Step::Gap { .. } => None,
        }
    }

    /// Returns the value that each register has at the end, and the step that put it there.
    fn wire(&mut self) -> (Vec<Id>, Vec<Option<usize>>) {
        let mut current: Vec<Id> = (0..Register::SLOTS).collect();
        let flow = self.flow;
        let in_use = |set: &RegisterSet| flow.in_use.iter().copied().filter(|&it| set.contains(it)).collect();
        let mut written_at = vec![None; Register::SLOTS];
        for (position, step) in self.trail.steps.iter().enumerate() {
            let instruction = self.instruction(position);
            let reads = instruction.map_or(&[][..], |it| &it.reads);
            let inputs: Vec<_> = reads.iter().map(|&register| (register, current[register.slot()])).collect();
            let copied = instruction.and_then(is_copy).map(|source| current[source.slot()]);
            let writes: Vec<_> = match step {
                _ if self.trail.is_last_pending && position + 1 == self.trail.steps.len() => Vec::new(),
                Step::Gap { region, .. } => in_use(&self.flow.written_by(region)),
                Step::Ran(index) => match self.flow.callee_writes(*index) {
                    Some(written) => in_use(written),
                    None => self.flow.listing.instructions[*index].writes.clone(),
                },
            };
            let mut outputs = Vec::new();
            for register in writes {
                let after = copied.unwrap_or_else(|| {
                    self.values.push(Value { number: None, origin: Some(position) });
                    self.values.len() - 1
                });
                outputs.push(Output {
                    register,
                    before: std::mem::replace(&mut current[register.slot()], after),
                    after,
                });
                written_at[register.slot()] = Some(position);
            }
            self.wiring.push(Wiring { inputs, outputs });
        }
        (current, written_at)
    }

    fn read_registers(
        &mut self,
        last: &[Id],
        written_at: &[Option<usize>],
        witness: Witness,
    ) -> Result<(), Contradiction> {
        // Lanes that went another way may have written uniform registers until they last joined this one.
        let is_parting = |step: &Step| match *step {
            Step::Ran(index) => self.flow.is_join(index) || self.flow.is_fork(index),
            Step::Gap { .. } => true,
        };
        let parted = self.trail.steps.iter().rposition(is_parting);
        let is_together = witness == Witness::AllRegisters && !self.flow.is_join(self.trail.end);
        for &register in &self.flow.in_use {
            let (id, written_at) = (last[register.slot()], written_at[register.slot()]);
            let is_own = !register.is_uniform()
                || written_at.is_some_and(|it| {
                    (is_together && Some(it) > parted) || !self.flow.has_many_writers(register)
                });
            let maker = self.values[id].origin.and_then(|position| self.instruction(position));
            let is_split_carry = register.is_predicate() && maker.is_some_and(Instruction::splits_its_carry);
            if is_own && !is_split_carry {
                let number = self.lane.register(register);
                self.learn(
                    id,
                    if register.is_predicate() { number.map(|it| (it != 0).into()) } else { number },
                )?;
            }
        }
        Ok(())
    }

    fn learn(&mut self, id: Id, number: Option<u32>) -> Result<(), Contradiction> {
        match (self.values[id].number, number) {
            (Some(known), Some(number)) if known != number => return Err(Contradiction),
            (None, Some(_)) => (self.values[id].number, self.has_learnt) = (number, true),
            _ => {}
        }
        Ok(())
    }

    pub fn id_before(&self, position: usize, register: Register) -> Option<Id> {
        self.wiring[position].inputs.iter().find(|it| it.0 == register).map(|it| it.1)
    }

    pub fn number(&self, id: Id) -> Option<u32> {
        self.values[id].number
    }

    /// The step that made a value, and the register that it went to.
    pub fn origin(&self, id: Id) -> Option<(usize, Register)> {
        let position = self.values[id].origin?;
        Some((position, self.wiring[position].outputs.iter().find(|it| it.after == id)?.register))
    }

    /// The value of a register that the step reads.
    pub fn before(&self, position: usize, register: Register) -> Option<u32> {
        register.fixed_value().or_else(|| self.number(self.id_before(position, register)?))
    }

    pub fn with_inputs<T>(&self, position: usize, work: impl FnOnce(&Inputs) -> Option<T>) -> Option<T> {
        self.supposing(position, None, work)
    }

    fn supposing<T>(
        &self,
        position: usize,
        guess: Option<(Register, u32)>,
        work: impl FnOnce(&Inputs) -> Option<T>,
    ) -> Option<T> {
        let register =
            |register| guess.filter(|it| it.0 == register).map(|it| it.1).or(self.before(position, register));
        let (instruction, architecture) = (self.instruction(position)?, self.flow.listing.architecture);
        work(&Inputs { instruction, register: &register, lane: self.lane, architecture })
    }

    pub fn guard_holds(&self, position: usize) -> Option<bool> {
        self.with_inputs(position, |inputs| {
            inputs.instruction.guard.as_ref().map_or(Some(true), |it| inputs.truth(it))
        })
    }

    fn forwards(&mut self, position: usize, is_first_pass: bool) -> Result<(), Contradiction> {
        let Some(instruction) = self.instruction(position) else { return Ok(()) };
        let is_known = |it: &Output| self.number(it.after).is_some();
        // A load after the fault may have been cut off, so memory only fills in what the registers lack.
        if instruction.opcode == "LDG" && self.wiring[position].outputs.iter().any(is_known) {
            return Ok(());
        }
        let runs = self.guard_holds(position);
        let results = self.with_inputs(position, |inputs| inputs.results()).unwrap_or_default();
        for output in 0..self.wiring[position].outputs.len() {
            let Output { register, before, after } = self.wiring[position].outputs[output];
            let (old, new) = (self.number(before), results.iter().find(|it| it.0 == register).map(|it| it.1));
            let number = match runs {
                Some(true) => new,
                Some(false) => old,
                None => new.filter(|_| new == old),
            };
            let is_telling = !register.is_predicate() && number.is_some_and(|it| it != 0);
            if is_first_pass
                && is_telling
                && self.values[after].origin == Some(position)
                && self.number(after).is_some()
            {
                self.confirmed.push(position);
            }
            self.learn(after, number)?;
        }
        Ok(())
    }

    fn backwards(&mut self, position: usize) -> Result<(), Contradiction> {
        let (Step::Ran(index), Some(instruction)) = (&self.trail.steps[position], self.instruction(position))
        else {
            return Ok(());
        };
        if let Some((taken, not_taken)) = self.flow.branch(*index) {
            // The next instruction shows what the guard was.
            let is_direct = !matches!(self.trail.steps.get(position + 1), Some(Step::Gap { .. }));
            let guard = instruction
                .guard
                .as_ref()
                .filter(|_| taken.is_none() || is_direct && taken != Some(not_taken));
            if let Some((guard, id)) =
                guard.and_then(|it| Some((it, self.id_before(position, it.register()?)?)))
            {
                let held = taken == Some(self.trail.instruction_from(position + 1));
                self.learn(id, Some((held != (guard.sign == Sign::Inverted)).into()))?;
            }
        }
        match self.guard_holds(position) {
            Some(false) => (0..self.wiring[position].outputs.len()).try_for_each(|output| {
                let Output { before, after, .. } = self.wiring[position].outputs[output];
                self.learn(before, self.number(after))
            }),
            Some(true) => {
                self.undo_sum(position, instruction).map_or(Ok(()), |(id, it)| self.learn(id, Some(it)))
            }
            None => Ok(()),
        }
    }

    /// The one unknown term of a known sum.
    fn undo_sum(&self, position: usize, instruction: &Instruction) -> Option<(Id, u32)> {
        let Wiring { inputs, outputs } = &self.wiring[position];
        let (result, sum) = outputs.first().and_then(|it| Some((it.register, self.number(it.after)?)))?;
        let mut unknown = inputs.iter().filter(|it| self.number(it.1).is_none());
        let &(register, id) =
            unknown.next().filter(|it| unknown.next().is_none() && instruction.is_linear_in(it.0))?;
        let with = |number| {
            let results = self.supposing(position, Some((register, number)), |inputs| inputs.results())?;
            results.into_iter().find(|it| it.0 == result).map(|it| it.1)
        };
        let (at_zero, at_one) = (with(0)?, with(1)?);
        let slope = Some(at_one.wrapping_sub(at_zero)).filter(|&slope| slope == 1 || slope == u32::MAX)?;
        Some((id, sum.wrapping_sub(at_zero).wrapping_mul(slope)))
    }
}
