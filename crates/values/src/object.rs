//! From a type and a place to a value: follows references, and reads descriptors as the DWARF says.

use gimli::{AttributeValue, constants as dw};
use rankscope_inspect::dwarf::{Die, Language};

use crate::array::{Array, Dimension, MOST_DIMENSIONS, NO_EXTENT};
use crate::location::Inputs;
use crate::scope::NOT_RUNNING;
use crate::types::{MOST_NESTING, Type};
use crate::value::{Place, invalid};
use crate::{Absent, Result, Scope, Value};

const NO_SIZE: Absent = Absent::Unknown("the size of its type");
const NO_LENGTH: Absent = Absent::Unknown("the debug info does not give the string's length");
const UNDESCRIBED: Absent = Absent::Unknown("the debug info does not describe the array's descriptor");

impl Scope<'_> {
    pub(crate) fn object(&self, ty: Type, place: Place) -> Result<Value> {
        match ty {
            ty if self.found.is_some() => Ok(Value { ty, place }),
            Type::Reference(to) => self.object((*to).clone(), self.pointee(&place)?),
            Type::Dynamic(die) => {
                let is_false =
                    |name| Ok::<_, Absent>(self.property(die, name, Some(&place).into())? == Some(0));
                if is_false(dw::DW_AT_allocated)? {
                    return Err(Absent::NotAllocated);
                } else if is_false(dw::DW_AT_associated)? {
                    return Err(Absent::NotAssociated);
                }
                let data = self.property(die, dw::DW_AT_data_location, Some(&place).into())?;
                let ty = self.settled(die, Some(&place), 0)?;
                Ok(Value { ty, place: data.map_or(place, |address| Place::Memory(address as u64)) })
            }
            ty => Ok(Value { ty, place }),
        }
    }

    pub(crate) fn variable(&self, variable: Die) -> Result<Value> {
        self.object(Type::of(variable), self.place_of(variable)?)
    }

    /// For use in another frame: the extent of what a pointer leads to may be a local of this one.
    pub(crate) fn detached(&self, value: Value) -> Result<Value> {
        match &value.ty {
            Type::Pointer(to) => match **to {
                Type::Dynamic(die) if die.attribute(dw::DW_AT_data_location).is_none() => {
                    Ok(Value { ty: Type::Pointer(self.settled(die, None, 0)?.into()), ..value })
                }
                _ => Ok(value),
            },
            _ => Ok(value),
        }
    }

    /// What a pointer of any kind leads to, as its dynamic type.
    pub(crate) fn dereference(&self, pointer: &Value) -> Result<Value> {
        match &pointer.ty {
            Type::Pointer(to) if matches!(**to, Type::Void) => {
                invalid("cast the `void *` to another pointer first")
            }
            Type::Pointer(to) => {
                Ok(self.most_derived(self.object((**to).clone(), self.pointee(&pointer.place)?)?))
            }
            _ => invalid("only a pointer can be followed"),
        }
    }

    pub(crate) fn is_fortran_type(&self, die: Die) -> bool {
        die.unit.stated_language().unwrap_or(self.language) == Language::Fortran
    }

    fn text_length(&self, die: Die, object: Option<&Place>) -> Result<u64> {
        let Some(length) = die.attribute(dw::DW_AT_string_length) else {
            return Ok(self.property(die, dw::DW_AT_byte_size, object.into())?.ok_or(NO_LENGTH)? as u64);
        };
        if let Some(variable) = die.resolve(length) {
            return Ok(self.integer_in(variable)? as u64);
        }
        let place = self.locate(die, self.expression(die, length)?, object.into())?;
        // From DWARF 5 on, the plain size is always that of the string itself.
        let older = die.number(dw::DW_AT_byte_size).filter(|_| die.unit.reference().encoding().version < 5);
        let size = die.number(dw::DW_AT_string_length_byte_size).or(older);
        Ok(self.unsigned(&place, size.unwrap_or(8))? as u64)
    }

    fn dimension(&self, range: Die, inputs: Inputs, is_fortran: bool) -> Result<(Dimension, Option<i64>)> {
        let property = |name| self.property(range, name, inputs);
        let lower = property(dw::DW_AT_lower_bound)?.unwrap_or(is_fortran.into());
        // Elements can still be found without the upper bound.
        let optional = |name| {
            property(name).or_else(|why| {
                if why == Absent::OptimisedOut || why == NOT_RUNNING { Ok(None) } else { Err(why) }
            })
        };
        let upper =
            optional(dw::DW_AT_upper_bound)?.map(|upper| upper.saturating_sub(lower).saturating_add(1));
        let count = upper.or(optional(dw::DW_AT_count)?);
        // In C, a length of 0 is how old code writes a flexible member. flang has -1 for an assumed size.
        let count =
            count.filter(|&count| if is_fortran { upper.is_some() || count != -1 } else { count > 0 });
        let dimension = Dimension { lower, count: count.map(|count| count.max(0) as u64), stride: 0 };
        Ok((dimension, property(dw::DW_AT_byte_stride)?))
    }

    /// The entry of each dimension. An array of assumed rank has one for all, which takes the dimension's number.
    fn ranges(&self, array: Die, object: Option<&Place>) -> Result<Vec<(Die, Option<u64>)>> {
        let ranges = array.children();
        let is_plain = ranges.iter().all(|range| range.tag == dw::DW_TAG_subrange_type);
        match (self.property(array, dw::DW_AT_rank, object.into())?, &ranges[..]) {
            (Some(rank), &[each])
                if each.tag == dw::DW_TAG_generic_subrange && rank as usize <= MOST_DIMENSIONS =>
            {
                Ok((0..rank as u64).map(|number| (each, Some(number))).collect())
            }
            (None, _) if is_plain && (1..=MOST_DIMENSIONS).contains(&ranges.len()) => {
                Ok(ranges.into_iter().map(|range| (range, None)).collect())
            }
            _ => Err(UNDESCRIBED),
        }
    }

    fn settled(&self, die: Die, object: Option<&Place>, depth: usize) -> Result<Type> {
        if die.tag == dw::DW_TAG_string_type {
            return Ok(Type::Text(self.text_length(die, object)?));
        }
        let is_fortran = self.is_fortran_type(die);
        let ranges = self
            .ranges(die, object)
            .and_then(|ranges| (depth <= MOST_NESTING).then_some(ranges).ok_or(UNDESCRIBED))?;
        let column_major = match die.attribute(dw::DW_AT_ordering) {
            Some(AttributeValue::Ordering(order)) => order == dw::DW_ORD_col_major,
            _ => is_fortran,
        };
        let element = match Type::of(die) {
            Type::Dynamic(inner) if inner.attribute(dw::DW_AT_data_location).is_none() => {
                self.settled(inner, object, depth + 1)?
            }
            other => other,
        };
        if ranges.is_empty() {
            return if let Type::Dynamic(_) = element { Err(UNDESCRIBED) } else { Ok(element) };
        }
        let mut dimensions = ranges
            .into_iter()
            .map(|(range, pushed)| self.dimension(range, Inputs { object, pushed }, is_fortran))
            .collect::<Result<Vec<_>>>()?;
        // Of the arrays with a descriptor, only allocatable ones are sure to be contiguous.
        let has = |name| die.attribute(name).is_some();
        let has_strides = has(dw::DW_AT_byte_stride) || dimensions.iter().any(|(_, stride)| stride.is_some());
        if has(dw::DW_AT_data_location) && !has(dw::DW_AT_allocated) && !has_strides && is_fortran {
            return Err(Absent::Unknown("the debug info does not give the array's strides"));
        }
        if !column_major {
            dimensions.reverse();
        }
        let size = self.size_within(&element, depth + 1);
        let mut next =
            self.property(die, dw::DW_AT_byte_stride, object.into())?.map_or(size.map(|it| it as i64), Ok);
        for (dimension, stride) in &mut dimensions {
            dimension.stride = stride.map_or(next, Ok)?;
            next = dimension
                .count
                .map(|count| dimension.stride.wrapping_mul(count as i64))
                .ok_or(Absent::OptimisedOut);
        }
        let mut dimensions: Vec<Dimension> = dimensions.into_iter().map(|(dimension, _)| dimension).collect();
        if !column_major {
            dimensions.reverse();
        }
        Ok(Type::Array(Array { element, dimensions, column_major }.into()))
    }

    pub(crate) fn size_of(&self, ty: &Type) -> Result<u64> {
        self.size_within(ty, 0)
    }

    fn size_within(&self, ty: &Type, depth: usize) -> Result<u64> {
        match ty {
            Type::Scalar(scalar) | Type::Enum(_, scalar) => Ok(scalar.size),
            Type::Complex(part) => Ok(part.size.saturating_mul(2)),
            Type::Pointer(_) | Type::Reference(_) => Ok(8),
            Type::Text(length) => Ok(*length),
            Type::Record(die) => self.record_size(*die).ok_or(NO_SIZE),
            Type::Dynamic(die) => self.size_within(&self.settled(*die, None, depth + 1)?, depth + 1),
            Type::Array(array) => Ok(array
                .count()
                .ok_or(NO_EXTENT)?
                .saturating_mul(self.size_within(&array.element, depth + 1)?)),
            Type::Void | Type::Function | Type::Unknown => Err(NO_SIZE),
        }
    }
}
