//! The procedure call standard of aarch64.

use gimli::constants as dw;
use rankscope_inspect::registers::V0;

use crate::debugging::call::Planner;
use crate::types::{MOST_NESTING, Type};
use crate::value::Place;
use crate::{Absent, Result, Scope, Value};

/// Of each kind.
const REGISTERS: usize = 8;
const MOST_REALS: usize = 4;

/// The kind of register for a part of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::debugging) enum Lane {
    Integer,
    /// So many bytes, in a vector register of their own.
    Real(u64),
}

impl Lane {
    fn bytes(self) -> usize {
        if let Self::Real(size) = self { size as usize } else { 8 }
    }
}

impl Scope<'_> {
    /// Adds the size of each real in `ty`. None if it has anything else, or too many.
    fn reals(&self, ty: &Type, depth: usize, sizes: &mut Vec<u64>) -> Option<()> {
        match ty {
            _ if depth > MOST_NESTING / 2 => return None,
            Type::Scalar(part) if part.is_real() => sizes.push(part.size),
            Type::Complex(part) if part.is_real() => sizes.extend([part.size; 2]),
            Type::Record(die) => {
                let record = self.record(*die).ok()?;
                record
                    .fields
                    .iter()
                    .take(128)
                    .try_for_each(|field| self.reals(&field.ty, depth + 1, sizes))?;
            }
            Type::Dynamic(die) if die.flag(dw::DW_AT_GNU_vector) => sizes.push(self.size_of(ty).ok()?),
            Type::Dynamic(die) if die.tag == dw::DW_TAG_array_type => {
                let element = Type::of(*die);
                let count = self.size_of(ty).ok()?.checked_div(self.size_of(&element).ok()?)?;
                (0..count.min(MOST_REALS as u64 + 1))
                    .try_for_each(|_| self.reals(&element, depth + 1, sizes))?;
            }
            _ => return None,
        }
        (sizes.len() <= MOST_REALS).then_some(())
    }

    /// None for a type that is passed as the address of a copy.
    pub(in crate::debugging) fn lanes(&self, ty: &Type) -> Option<Vec<Lane>> {
        let (size, mut sizes) = (self.size_of(ty).ok().filter(|_| self.is_plain_data(ty))?, Vec::new());
        let is_homogeneous = self.reals(ty, 0, &mut sizes).is_some()
            && sizes
                .first()
                .is_some_and(|first| (1..=16).contains(first) && sizes.iter().all(|it| it == first));
        match is_homogeneous {
            // The members of a union lie on top of each other.
            true if size <= sizes.iter().sum() => {
                Some(vec![Lane::Real(sizes[0]); (size / sizes[0]) as usize])
            }
            _ => (size <= 16).then(|| vec![Lane::Integer; size.div_ceil(8) as usize]),
        }
    }

    /// No option of the compiler changes the place of a type here.
    pub(in crate::debugging) fn check_passable(&self, _: &Type) -> Result<()> {
        Ok(())
    }

    pub(in crate::debugging) fn is_returned_in_memory(&self, ty: &Type) -> bool {
        matches!(ty, Type::Record(_)) && self.lanes(ty).is_none()
    }

    pub(super) fn result_on_host(&self, ty: Type) -> Result<Value> {
        // The caller has named the place in x8, which the function need not preserve.
        let lanes = self.lanes(&ty).ok_or(Absent::Unknown("where this function has left its result"))?;
        let part = |(index, lane): (u16, Lane)| {
            self.low_bytes(if lane == Lane::Integer { index } else { V0 + index }, lane.bytes())
        };
        self.object(ty, Place::holding((0..).zip(lanes).map(part).collect::<Result<Vec<_>>>()?.concat()))
    }
}

impl Planner<'_> {
    pub(in crate::debugging) fn place(
        &mut self,
        lanes: Option<Vec<Lane>>,
        mut bytes: Vec<u8>,
        alignment: u64,
    ) {
        let Some(lanes) = lanes else {
            let copy = self.temporary(bytes);
            return self.word(copy);
        };
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let (integers, vectors) = (&mut self.plan.integers, &mut self.plan.vectors);
        let parts =
            lanes.iter().zip(bytes.chunks(lanes.first().map_or(8, |lane| lane.bytes()))).map(|(_, part)| {
                let mut register = [0; 16];
                register[..part.len()].copy_from_slice(part);
                register
            });
        // Once an argument has not fitted, no later one takes a register of that kind.
        if lanes.contains(&Lane::Integer) {
            integers.resize(integers.len().next_multiple_of(if alignment >= 16 { 2 } else { 1 }), 0);
            if integers.len() + lanes.len() <= REGISTERS {
                return integers.extend(parts.map(|part| u128::from_le_bytes(part) as u64));
            }
            integers.resize(REGISTERS, 0);
        } else if vectors.len() + lanes.len() <= REGISTERS {
            return vectors.extend(parts);
        } else {
            vectors.resize(REGISTERS, [0; 16]);
        }
        self.in_memory.resize(self.in_memory.len().next_multiple_of(alignment.clamp(8, 16) as usize), 0);
        self.in_memory.extend(bytes);
    }

    /// The address of the room for a result has a register of its own.
    pub(in crate::debugging) fn pass_room(&mut self, room: u64) {
        self.plan.result_at = Some(room);
    }
}
