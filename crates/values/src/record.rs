//! The members of structures, classes, unions and derived types.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use gimli::constants as dw;
use rankscope_inspect::dwarf::Die;

use crate::containers::StringAbi;
use crate::location::{Inputs, constant};
use crate::types::{MOST_NESTING, Type, type_entry};
use crate::value::{Home, Place};
use crate::{Absent, Number, Result, Scope, Value};

const MOST_VISITED: usize = 512;
pub const INCOMPLETE: Absent = Absent::Unknown("the debug info only declares its type");

#[derive(Clone)]
pub struct Field {
    pub die: Die,
    pub name: Option<&'static str>,
    pub ty: Type,
    /// A base class, or the parent of an extended type.
    pub is_base: bool,
}

impl Field {
    /// Of a bit field, counted from the member's place.
    pub fn first_bit(&self, width: u64) -> i64 {
        let offset = |name| self.die.attribute(name).as_ref().and_then(constant).map(|it| it as i64);
        // Before DWARF 4, the offset counts from the highest bit of a storage unit.
        let unit = self.die.number(dw::DW_AT_byte_size).or(self.ty.scalar().map(|it| it.size));
        let top = (8 * unit.unwrap_or(0).min(16) as i64).wrapping_sub(width as i64);
        let from_top = offset(dw::DW_AT_bit_offset).map(|distance| top.wrapping_sub(distance));
        offset(dw::DW_AT_data_bit_offset).or(from_top).unwrap_or(0)
    }
}

pub struct Record {
    pub die: Die,
    pub fields: Vec<Field>,
    pub statics: Vec<Die>,
    /// The template's type arguments.
    pub arguments: Vec<Type>,
}

thread_local! {
    /// Entries live as long as the process, and all ranks of a node share them.
    static RECORDS: RefCell<HashMap<Die, Option<Rc<Record>>>> = RefCell::default();
}

impl Record {
    fn read(die: Die, is_fortran: bool) -> Self {
        let mut record = Self { die, fields: Vec::new(), statics: Vec::new(), arguments: Vec::new() };
        for child in die.children() {
            match child.tag {
                dw::DW_TAG_variable => record.statics.push(child),
                dw::DW_TAG_member if child.flag(dw::DW_AT_declaration) => record.statics.push(child),
                dw::DW_TAG_member | dw::DW_TAG_inheritance => {
                    let name = child.name();
                    let is_parent = is_fortran
                        && record.fields.is_empty()
                        && name.is_some()
                        && type_entry(child).and_then(Die::name) == name;
                    let is_base = is_parent || child.tag == dw::DW_TAG_inheritance;
                    record.fields.push(Field { die: child, name, ty: Type::of(child), is_base });
                }
                dw::DW_TAG_template_type_parameter => record.arguments.push(Type::of(child)),
                _ => {}
            }
        }
        record
    }
}

impl Scope<'_> {
    pub(crate) fn record(&self, die: Die) -> Result<Rc<Record>> {
        if let Some(known) = RECORDS.with_borrow(|records| records.get(&die).cloned()) {
            return known.ok_or(INCOMPLETE);
        }
        let is_declaration = die.attribute(dw::DW_AT_declaration).is_some();
        let definition = if is_declaration { self.definition_of(die) } else { Some(die) };
        let record = definition.map(|die| Rc::new(Record::read(die, self.is_fortran_type(die))));
        // A search that ran out of time may do better when the user asks.
        if record.is_some() || !self.patience.get().is_zero() {
            RECORDS.with_borrow_mut(|records| records.insert(die, record.clone()));
        }
        record.ok_or(INCOMPLETE)
    }

    pub(crate) fn record_size(&self, die: Die) -> Option<u64> {
        let size = |die: Die| die.number(dw::DW_AT_byte_size);
        size(die)
            .or_else(|| StringAbi::of(die).map(StringAbi::size))
            .or_else(|| size(self.record(die).ok()?.die))
    }

    pub(crate) fn alignment_of(&self, ty: &Type) -> u64 {
        let (mut pending, mut alignment) = (vec![ty.clone()], 1);
        for _ in 0..MOST_VISITED {
            let Some(ty) = pending.pop() else { break };
            let own = match ty {
                Type::Scalar(part) | Type::Enum(_, part) | Type::Complex(part) => part.size,
                Type::Dynamic(die) if die.flag(dw::DW_AT_GNU_vector) => self.size_of(&ty).unwrap_or(1),
                Type::Dynamic(die) => {
                    pending.push(Type::of(die));
                    1
                }
                Type::Record(die) if StringAbi::of(die).is_none() => self.record(die).map_or(8, |record| {
                    pending.extend(record.fields.iter().map(|field| field.ty.clone()));
                    // Clang states an `alignas` only where it is written.
                    let entries = record.fields.iter().map(|field| field.die).chain([record.die]);
                    entries.filter_map(|die| die.number(dw::DW_AT_alignment)).max().unwrap_or(1)
                }),
                _ => 8,
            };
            alignment = alignment.max(own);
        }
        alignment.min(4096)
    }

    pub(crate) fn field_place(&self, object: &Place, field: &Field) -> Result<Place> {
        let Some(location) = field.die.attribute(dw::DW_AT_data_member_location) else {
            return Ok(object.clone());
        };
        if let Some(offset) = constant(&location) {
            return Ok(object.offset(offset as i64));
        }
        let inputs =
            Inputs { object: Some(object), pushed: Some(object.address().ok_or(Absent::OptimisedOut)?) };
        self.locate(field.die, self.expression(field.die, location)?, inputs)
    }

    fn bit_field(&self, place: &Place, field: &Field, width: u64) -> Result<Value> {
        const ODD: Absent = Absent::Unknown("the layout of the bit field");
        let scalar = field.ty.scalar().filter(|_| (1..=120).contains(&width)).ok_or(ODD)?;
        let first = field.first_bit(width);
        let skipped = first.rem_euclid(8) as u64;
        let start = place.offset(first.div_euclid(8));
        let bits = self.unsigned(&start, (skipped + width).div_ceil(8))?;
        let top = bits >> skipped << (128 - width);
        let number =
            if scalar.is_signed() { top as i128 >> (128 - width) } else { (top >> (128 - width)) as i128 };
        let home = start.address().map(|address| Home::Bits { address, skipped, width });
        let bytes = Number::Integer(number).to_bits(scalar.computed()).to_le_bytes().to_vec();
        Ok(Value { ty: field.ty.clone(), place: Place::copy_of(home, bytes) })
    }

    pub(crate) fn field(&self, record: &Record, object: &Place, field: &Field) -> Result<Value> {
        self.note(field.die);
        let place = self.field_place(object, field)?;
        if let Some(width) = field.die.number(dw::DW_AT_bit_size) {
            return self.bit_field(&place, field, width);
        }
        // gfortran keeps the length of a deferred-length component in a hidden one.
        if let (true, Type::Pointer(_), Some(name)) = (self.is_fortran(), &field.ty, field.name)
            && let Some(length) = record.fields.iter().find(|it| it.name == Some(&format!("_{name}_length")))
        {
            let length =
                self.integer(&Value { ty: length.ty.clone(), place: self.field_place(object, length)? })?;
            return Ok(Value { ty: Type::Pointer(Type::Text(length as u64).into()), place });
        }
        self.object(field.ty.clone(), place)
    }

    /// Goes through the fields, the nearest first, and into those that `enter` accepts.
    fn search_fields(&self, value: &Value, name: &str, enter: fn(&Field) -> bool) -> Result<Option<Value>> {
        let mut pending = std::collections::VecDeque::from([(value.clone(), 0)]);
        for _ in 0..MOST_VISITED {
            let Some((Value { ty: Type::Record(die), place }, depth)) = pending.pop_front() else { break };
            let record = match self.record(die) {
                Err(_) if depth > 0 => continue,
                record => record?,
            };
            if let Some(field) = record.fields.iter().find(|field| self.is_named(field.name, name)) {
                return self.field(&record, &place, field).map(Some);
            }
            if let Some(variable) = record.statics.iter().find(|it| self.is_named(it.name(), name)) {
                return self.declared_variable(*variable).map(Some);
            }
            let is_entered =
                |field: &&Field| matches!(field.ty, Type::Record(_)) && enter(field) && depth < MOST_NESTING;
            let inner = record.fields.iter().filter(is_entered);
            pending.extend(
                inner.filter_map(|field| Some((self.field(&record, &place, field).ok()?, depth + 1))),
            );
        }
        Ok(None)
    }

    /// The member that the language finds by this name.
    pub(crate) fn member(&self, value: &Value, name: &str) -> Result<Option<Value>> {
        self.search_fields(value, name, |field| field.is_base || field.name.is_none())
    }

    /// A member at any depth, by the first of the names that exists: libraries rearrange their insides.
    pub(crate) fn inner(&self, value: &Value, names: &[&str]) -> Result<Value> {
        let found = names.iter().find_map(|name| self.search_fields(value, name, |_| true).transpose());
        found.unwrap_or(Err(UNFAMILIAR))
    }
}

pub const UNFAMILIAR: Absent = Absent::Unknown("the layout of this library type");
