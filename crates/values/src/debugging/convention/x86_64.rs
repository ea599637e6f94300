//! The System V convention of x86-64.

use gimli::constants as dw;

use crate::debugging::call::Planner;
use crate::types::{Class, MOST_NESTING, Scalar, Type};
use crate::value::Place;
use crate::{Absent, Result, Scope, Value};

const RAX: u16 = 0;
const RDX: u16 = 1;
const XMM0: u16 = 17;
const ST0: u16 = 33;
const INTEGER_REGISTERS: usize = 6;
const VECTOR_REGISTERS: usize = 8;
const UNCLASSIFIED: Absent = Absent::Unknown("where the compiler puts a value of this type for a call");

/// The class of eight bytes of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::debugging) enum Lane {
    /// Only padding, which takes no register.
    Empty,
    Integer,
    Vector,
    /// The upper half of the register that the lane before it has.
    VectorUpper,
    X87,
    X87Upper,
    Memory,
}

impl Lane {
    fn merged(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Empty, it) | (it, Self::Empty) => it,
            (Self::Memory, _) | (_, Self::Memory) => Self::Memory,
            (Self::Integer, _) | (_, Self::Integer) => Self::Integer,
            (Self::X87 | Self::X87Upper, _) | (_, Self::X87 | Self::X87Upper) => Self::Memory,
            _ => Self::Vector,
        }
    }
}

/// Merges in a member, which has one class in its first lane and one in its second.
fn cover(lanes: &mut [Lane], offset: u64, size: u64, classes: [Lane; 2]) -> Result<()> {
    let covered = lanes.get_mut((offset / 8) as usize..offset.saturating_add(size).div_ceil(8) as usize);
    covered.ok_or(UNCLASSIFIED)?.iter_mut().zip(classes).for_each(|(lane, class)| *lane = lane.merged(class));
    Ok(())
}

fn is_vector(ty: &Type) -> bool {
    matches!(ty, Type::Dynamic(die) if die.flag(dw::DW_AT_GNU_vector))
}

impl Scope<'_> {
    fn mark(&self, ty: &Type, offset: u64, depth: usize, lanes: &mut [Lane]) -> Result<()> {
        let size = self.size_of(ty).ok().filter(|&size| size <= 16 && depth <= MOST_NESTING / 2);
        let size = size.ok_or(UNCLASSIFIED)?;
        let classes = match ty {
            Type::Record(die) => {
                return self.record(*die)?.fields.iter().take(128).try_for_each(|field| {
                    let start =
                        self.field_place(&Place::Memory(offset), field)?.address().ok_or(UNCLASSIFIED)?;
                    let Some(width) = field.die.number(dw::DW_AT_bit_size) else {
                        return self.mark(&field.ty, start, depth + 1, lanes);
                    };
                    let first = start.wrapping_mul(8).wrapping_add_signed(field.first_bit(width));
                    cover(lanes, first / 8, width.saturating_add(first % 8).div_ceil(8), [Lane::Integer; 2])
                });
            }
            _ if is_vector(ty) && size >= 8 => [Lane::Vector, Lane::VectorUpper],
            Type::Dynamic(die) if die.tag == dw::DW_TAG_string_type => {
                return cover(lanes, offset, size, [Lane::Integer; 2]);
            }
            Type::Dynamic(die) => return self.mark_each(&Type::of(*die), offset, size, depth, lanes),
            Type::Complex(part) => return self.mark_each(&Type::Scalar(*part), offset, size, depth, lanes),
            Type::Scalar(Scalar { class: Class::Extended, .. }) => [Lane::X87, Lane::X87Upper],
            Type::Scalar(scalar) if scalar.is_real() => [Lane::Vector, Lane::VectorUpper],
            _ => [Lane::Integer; 2],
        };
        cover(lanes, offset, size, if offset.is_multiple_of(size) { classes } else { [Lane::Memory; 2] })
    }

    fn mark_each(
        &self,
        element: &Type,
        offset: u64,
        size: u64,
        depth: usize,
        lanes: &mut [Lane],
    ) -> Result<()> {
        let mut distances = (0..size).step_by(self.size_of(element)?.max(1) as usize);
        distances
            .try_for_each(|distance| self.mark(element, offset.saturating_add(distance), depth + 1, lanes))
    }

    /// It is a vector, or holds one that is all of it.
    fn is_one_vector(&self, ty: &Type, size: u64) -> bool {
        let whole_part = |ty: &Type| {
            let parts = match ty {
                Type::Record(die) => self.record(*die).ok()?.fields.iter().map(|it| it.ty.clone()).collect(),
                Type::Dynamic(die) => vec![Type::of(*die)],
                _ => return None,
            };
            parts.into_iter().find(|part| self.size_of(part) == Ok(size))
        };
        std::iter::successors(Some(ty.clone()), whole_part).take(MOST_NESTING).any(|it| is_vector(&it))
    }

    /// None for a type of the class MEMORY.
    fn classified(&self, ty: &Type) -> Result<Option<Vec<Lane>>> {
        let size = match self.size_of(ty).ok().filter(|_| self.is_plain_data(ty)) {
            Some(size @ ..=16) => size,
            // It is in a register only if its function was compiled for AVX.
            Some(size @ (32 | 64)) if self.is_one_vector(ty, size) => return Err(UNCLASSIFIED),
            _ => return Ok(None),
        };
        let mut lanes = vec![Lane::Empty; size.div_ceil(8) as usize];
        self.mark(ty, 0, 0, &mut lanes)?;
        Ok(match lanes[..] {
            _ if lanes.contains(&Lane::Memory) => None,
            [first, Lane::X87Upper] if first != Lane::X87 => None,
            [first, Lane::VectorUpper] if first != Lane::Vector => Some(vec![first, Lane::Vector]),
            _ => Some(lanes),
        })
    }

    /// Refuses a type whose place in a call does not follow from the debug info.
    pub(in crate::debugging) fn check_passable(&self, ty: &Type) -> Result<()> {
        self.classified(ty).map(drop)
    }

    /// None for an argument that goes into memory.
    pub(in crate::debugging) fn lanes(&self, ty: &Type) -> Option<Vec<Lane>> {
        self.classified(ty).ok()?.filter(|lanes| !lanes.contains(&Lane::X87))
    }

    pub(in crate::debugging) fn is_returned_in_memory(&self, ty: &Type) -> bool {
        matches!(ty, Type::Record(_) | Type::Complex(Scalar { class: Class::Float, .. }))
            && self.classified(ty) == Ok(None)
    }

    pub(super) fn result_on_host(&self, ty: Type) -> Result<Value> {
        self.check_passable(&ty)?;
        let bytes = match self.lanes(&ty) {
            _ if self.is_returned_in_memory(&ty) => {
                return self.object(ty, Place::Memory(self.word(&Place::holding(self.low_bytes(RAX, 8)?))?));
            }
            None => [self.low_bytes(ST0, 16)?, self.low_bytes(ST0 + 1, 16)?].concat(),
            Some(lanes) if lanes.contains(&Lane::VectorUpper) => self.low_bytes(XMM0, 16)?,
            Some(lanes) => {
                let (mut integers, mut vectors, mut bytes) = (RAX..=RDX, XMM0.., Vec::new());
                for lane in lanes {
                    let register = match lane {
                        Lane::Integer => integers.next(),
                        Lane::Vector => vectors.next(),
                        _ => None,
                    };
                    bytes.extend(register.map_or(Ok(vec![0; 8]), |number| self.low_bytes(number, 8))?);
                }
                bytes
            }
        };
        self.object(ty, Place::holding(bytes))
    }
}

impl Planner<'_> {
    pub(in crate::debugging) fn place(
        &mut self,
        lanes: Option<Vec<Lane>>,
        mut bytes: Vec<u8>,
        alignment: u64,
    ) {
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let has_room = |lanes: &Vec<Lane>| {
            let count = |class| lanes.iter().filter(|lane| **lane == class).count();
            self.plan.integers.len() + count(Lane::Integer) <= INTEGER_REGISTERS
                && self.plan.vectors.len() + count(Lane::Vector) <= VECTOR_REGISTERS
        };
        let Some(lanes) = lanes.filter(has_room) else {
            self.stack_alignment = self.stack_alignment.max(alignment);
            self.in_memory.resize(self.in_memory.len().next_multiple_of(alignment.max(8) as usize), 0);
            return self.in_memory.extend(bytes);
        };
        let width = if lanes.contains(&Lane::VectorUpper) { 16 } else { 8 };
        for (lane, part) in lanes.iter().zip(bytes.chunks(width)) {
            let mut register = [0; 16];
            register[..part.len()].copy_from_slice(part);
            match lane {
                Lane::Integer => self.plan.integers.push(u128::from_le_bytes(register) as u64),
                Lane::Vector => self.plan.vectors.push(register),
                _ => {}
            }
        }
    }

    /// The address of the room for a result is the first argument.
    pub(in crate::debugging) fn pass_room(&mut self, room: u64) {
        self.word(room);
    }
}
