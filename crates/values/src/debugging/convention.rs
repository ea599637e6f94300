//! Where the System V convention of x86-64 puts an argument or a result of each type.

use gimli::{AttributeValue, constants as dw};
use rankscope_inspect::dwarf::{Die, Language};

use crate::types::{Class, MOST_NESTING, Scalar, Type};
use crate::value::Place;
use crate::{Absent, Result, Scope, Value};

const RAX: u16 = 0;
const RDX: u16 = 1;
const XMM0: u16 = 17;
const ST0: u16 = 33;
const MOST_VISITED: usize = 512;

/// The kind of register for eight bytes of a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Integer,
    Vector,
    /// All sixteen bytes, in one vector register.
    Wide,
}

pub(super) fn convention_of(die: Die) -> Option<gimli::DwCc> {
    match die.inherited(dw::DW_AT_calling_convention)?.1 {
        AttributeValue::CallingConvention(convention) => Some(convention),
        _ => None,
    }
}

/// Whether the class has a destructor or a copying constructor that the user wrote.
fn has_own_copying(class: Die) -> bool {
    let name = class.name().and_then(|name| name.split('<').next());
    let copies = |method: Die| {
        let parameters = method.children().into_iter().filter(|it| it.tag == dw::DW_TAG_formal_parameter);
        let types: Vec<Type> = parameters.skip(1).map(Type::of).collect();
        matches!(&types[..], [Type::Reference(to)] if matches!(**to, Type::Record(die) if die == class))
    };
    class.children().into_iter().filter(|it| it.tag == dw::DW_TAG_subprogram).any(|method| {
        !method.flag(dw::DW_AT_artificial)
            && method.number(dw::DW_AT_defaulted) != Some(1)
            && method.name().is_some_and(|it| it.starts_with('~') || (Some(it) == name && copies(method)))
    })
}

impl Scope<'_> {
    /// Whether a copy of its bytes is a copy of it.
    pub(super) fn is_plain_data(&self, ty: &Type) -> bool {
        let mut pending = vec![ty.clone()];
        for _ in 0..MOST_VISITED {
            match pending.pop() {
                None => return true,
                Some(Type::Dynamic(die)) if die.attribute(dw::DW_AT_allocated).is_some() => return false,
                Some(Type::Dynamic(die)) => pending.push(Type::of(die)),
                Some(Type::Record(die)) => match (self.record(die), convention_of(die)) {
                    (Err(_), _) | (_, Some(dw::DW_CC_pass_by_reference)) => return false,
                    (_, Some(dw::DW_CC_pass_by_value)) => {}
                    (Ok(record), _) if self.has_vtable(die) || has_own_copying(record.die) => return false,
                    (Ok(record), _) => pending.extend(record.fields.iter().map(|field| field.ty.clone())),
                },
                Some(_) => {}
            }
        }
        false
    }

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
                (offset % size.min(8) == 0 || ty.scalar().is_none()).then_some(())?;
                lanes
                    .get_mut((offset / 8) as usize..offset.checked_add(size)?.div_ceil(8) as usize)?
                    .fill(Lane::Integer);
            }
        }
        Some(())
    }

    /// None for a type that goes into memory.
    pub(super) fn lanes(&self, ty: &Type) -> Option<Vec<Lane>> {
        if let Type::Scalar(Scalar { class: Class::Float, size: 16 }) = ty {
            return Some(vec![Lane::Wide]);
        }
        let size = self.size_of(ty).ok().filter(|&size| size <= 16 && self.is_plain_data(ty))?;
        let mut lanes = vec![Lane::Vector; size.div_ceil(8) as usize];
        self.mark(ty, 0, 0, &mut lanes).map(|()| lanes)
    }

    pub(super) fn is_returned_in_memory(&self, ty: &Type) -> bool {
        matches!(ty, Type::Record(_) | Type::Complex(Scalar { class: Class::Float, .. }))
            && self.lanes(ty).is_none()
    }

    fn result_of(&self, ty: Type) -> Result<Value> {
        if let Some(device) = self.device {
            if ty.scalar().is_none() && !matches!(ty, Type::Pointer(_) | Type::Reference(_)) {
                return Err(Absent::Unknown("where a GPU's function leaves such a result"));
            }
            let [low, high] =
                ["r4", "r5"].map(|it| device.machine_register(0, it).ok_or(Absent::OptimisedOut)?);
            return self.object(ty, Place::holding([low?, high?].concat()));
        }
        let low = |number, size: usize| {
            Ok::<_, Absent>(self.register(number)?.into_iter().take(size).collect::<Vec<u8>>())
        };
        let bytes = match (&ty, self.lanes(&ty)) {
            (Type::Dynamic(_), _) => return Err(Absent::Unknown("where this function leaves its result")),
            _ if self.is_returned_in_memory(&ty) => {
                return self.object(ty, Place::Memory(self.word(&Place::holding(low(RAX, 8)?))?));
            }
            (_, None) => [low(ST0, 16)?, low(ST0 + 1, 16)?].concat(),
            (_, Some(lanes)) => {
                let (mut integers, mut vectors, mut bytes) = (RAX..=RDX, XMM0.., Vec::new());
                for lane in lanes {
                    let number = if lane == Lane::Integer { integers.next() } else { vectors.next() };
                    bytes.extend(low(number.unwrap_or(RAX), if lane == Lane::Wide { 16 } else { 8 })?);
                }
                bytes
            }
        };
        self.object(ty, Place::holding(bytes))
    }

    /// What `function` has just returned, if anything. Without its entry, the type is unknown.
    pub fn returned(&self, function: Option<Die>) -> Option<String> {
        let mut scope = self.in_frame(0);
        let Some(function) = function else {
            scope.keep(None, Err(Absent::Unknown("the type of the result")));
            let [whole, real] =
                [Scalar::LONG, Scalar::DOUBLE].map(|it| scope.text(scope.result_of(Type::Scalar(it))));
            return Some(format!("<of unknown type: {whole} if an integer, {real} if a double>"));
        };
        let ty = Some(Type::of(function)).filter(|ty| !matches!(ty, Type::Void))?;
        if function.unit.language() == Language::Fortran || scope.is_fortran() {
            scope.language = function.unit.language();
        }
        let result = match convention_of(function) {
            Some(dw::DW_CC_nocall) => Err(Absent::OptimisedOut),
            _ => scope.result_of(ty),
        };
        scope.keep(None, result.clone());
        Some(scope.text(result))
    }
}
