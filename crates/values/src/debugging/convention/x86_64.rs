//! The System V convention of x86-64.

use gimli::constants as dw;

use crate::debugging::call::Planner;
use crate::types::{Class, MOST_NESTING, Scalar, Type};
use crate::value::Place;
use crate::{Result, Scope, Value};

const RAX: u16 = 0;
const RDX: u16 = 1;
const XMM0: u16 = 17;
const ST0: u16 = 33;
const INTEGER_REGISTERS: usize = 6;
const VECTOR_REGISTERS: usize = 8;

/// The kind of register for eight bytes of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::debugging) enum Lane {
    Integer,
    Vector,
    /// All sixteen bytes, in one vector register.
    Wide,
}

impl Scope<'_> {
    /// Marks the lanes in which `ty` has integers. None if it has to be in memory.
    fn mark(&self, ty: &Type, offset: u64, depth: usize, lanes: &mut [Lane]) -> Option<()> {
        match ty {
            _ if depth > MOST_NESTING / 2 => return None,
            Type::Record(die) => {
                for field in self.record(*die).ok()?.fields.iter().take(128) {
                    let start = self.field_place(&Place::Memory(offset), field).ok()?.address()?;
                    match field.die.number(dw::DW_AT_bit_size) {
                        Some(_) => {
                            let bytes = field.die.number(dw::DW_AT_data_bit_offset).unwrap_or(0) / 8;
                            *lanes.get_mut((start.checked_add(bytes)? / 8) as usize)? = Lane::Integer;
                        }
                        None => self.mark(&field.ty, start, depth + 1, lanes)?,
                    }
                }
            }
            Type::Dynamic(die) if die.tag == dw::DW_TAG_array_type => {
                let (element, size) = (Type::of(*die), self.size_of(ty).ok()?.min(16));
                for distance in (0..size).step_by(self.size_of(&element).ok()?.max(1) as usize) {
                    self.mark(&element, offset.checked_add(distance)?, depth + 1, lanes)?;
                }
            }
            Type::Scalar(part) | Type::Complex(part) if part.is_real() => (part.size <= 8).then_some(())?,
            _ => {
                let size = self.size_of(ty).ok()?.max(1);
                (offset.is_multiple_of(size.min(8)) || ty.scalar().is_none()).then_some(())?;
                lanes
                    .get_mut((offset / 8) as usize..offset.checked_add(size)?.div_ceil(8) as usize)?
                    .fill(Lane::Integer);
            }
        }
        Some(())
    }

    /// A plain structure of sixteen bytes with only one member travels as that member does.
    fn unwrapped(&self, ty: &Type) -> Type {
        let only_member = |ty: &Type| {
            let &Type::Record(die) = ty else { return None };
            (self.size_of(ty) == Ok(16) && self.is_plain_data(ty)).then_some(())?;
            let record = self.record(die).ok()?;
            let [field] = &record.fields[..] else { return None };
            Some(field.ty.clone())
        };
        std::iter::successors(only_member(ty), only_member).take(MOST_NESTING).last().unwrap_or(ty.clone())
    }

    /// None for a type that goes into memory.
    pub(in crate::debugging) fn lanes(&self, ty: &Type) -> Option<Vec<Lane>> {
        let is_wide = match self.unwrapped(ty) {
            Type::Scalar(scalar) => scalar == Scalar { class: Class::Float, size: 16 },
            vector @ Type::Dynamic(die) => die.flag(dw::DW_AT_GNU_vector) && self.size_of(&vector) == Ok(16),
            _ => false,
        };
        if is_wide {
            return Some(vec![Lane::Wide]);
        }
        let size = self.size_of(ty).ok().filter(|&size| size <= 16 && self.is_plain_data(ty))?;
        let mut lanes = vec![Lane::Vector; size.div_ceil(8) as usize];
        self.mark(ty, 0, 0, &mut lanes).map(|()| lanes)
    }

    pub(in crate::debugging) fn is_returned_in_memory(&self, ty: &Type) -> bool {
        matches!(ty, Type::Record(_) | Type::Complex(Scalar { class: Class::Float, .. }))
            && self.lanes(ty).is_none()
            && !matches!(self.unwrapped(ty), Type::Scalar(Scalar::LONG_DOUBLE))
    }

    pub(super) fn result_on_host(&self, ty: Type) -> Result<Value> {
        let bytes = match self.lanes(&ty) {
            _ if self.is_returned_in_memory(&ty) => {
                return self.object(ty, Place::Memory(self.word(&Place::holding(self.low_bytes(RAX, 8)?))?));
            }
            None => [self.low_bytes(ST0, 16)?, self.low_bytes(ST0 + 1, 16)?].concat(),
            Some(lanes) => {
                let (mut integers, mut vectors, mut bytes) = (RAX..=RDX, XMM0.., Vec::new());
                for lane in lanes {
                    let number = if lane == Lane::Integer { integers.next() } else { vectors.next() };
                    bytes.extend(
                        self.low_bytes(number.unwrap_or(RAX), if lane == Lane::Wide { 16 } else { 8 })?,
                    );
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
            let integers = lanes.iter().filter(|lane| **lane == Lane::Integer).count();
            self.plan.integers.len() + integers <= INTEGER_REGISTERS
                && self.plan.vectors.len() + lanes.len() - integers <= VECTOR_REGISTERS
        };
        let Some(lanes) = lanes.filter(has_room) else {
            self.in_memory.resize(self.in_memory.len().next_multiple_of(alignment.clamp(8, 16) as usize), 0);
            return self.in_memory.extend(bytes);
        };
        for (lane, part) in lanes.iter().zip(bytes.chunks(if lanes == [Lane::Wide] { 16 } else { 8 })) {
            let mut register = [0; 16];
            register[..part.len()].copy_from_slice(part);
            match lane {
                Lane::Integer => self.plan.integers.push(u128::from_le_bytes(register) as u64),
                _ => self.plan.vectors.push(register),
            }
        }
    }

    /// The address of the room for a result is the first argument.
    pub(in crate::debugging) fn pass_room(&mut self, room: u64) {
        self.word(room);
    }
}
