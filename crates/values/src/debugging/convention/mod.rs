//! Where the calling convention puts an argument or a result of each type.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

pub(super) use arch::Lane;
use gimli::{AttributeValue, constants as dw};
use rankscope_inspect::dwarf::{Die, Language};

use crate::types::{Scalar, Type};
use crate::value::Place;
use crate::{Absent, Result, Scope, Value};

const MOST_VISITED: usize = 512;

pub(super) fn convention_of(die: Die) -> Option<gimli::DwCc> {
    match die.inherited(dw::DW_AT_calling_convention)?.1 {
        AttributeValue::CallingConvention(convention) => Some(convention),
        _ => None,
    }
}

/// Whether the class has a destructor or a copying constructor that the user wrote, or can be neither
/// copied nor moved.
fn has_own_copying(class: Die) -> bool {
    let name = class.name().and_then(|name| name.split('<').next());
    let copies = |method: Die| {
        let parameters = method.children().into_iter().filter(|it| it.tag == dw::DW_TAG_formal_parameter);
        let types: Vec<Type> = parameters.skip(1).map(Type::of).collect();
        matches!(&types[..], [Type::Reference(to)] if matches!(**to, Type::Record(die) if die == class))
    };
    let methods = class.children().into_iter().filter(|it| it.tag == dw::DW_TAG_subprogram);
    let destructors = methods.clone().filter(|it| it.name().is_some_and(|it| it.starts_with('~')));
    let copiers: Vec<Die> = methods.filter(|it| name.is_some() && it.name() == name && copies(*it)).collect();
    let is_deleted = |method: &Die| method.flag(dw::DW_AT_deleted);
    let is_written = |method: Die| {
        !method.flag(dw::DW_AT_artificial)
            && !is_deleted(&method)
            && method.number(dw::DW_AT_defaulted) != Some(1)
    };
    (!copiers.is_empty() && copiers.iter().all(is_deleted)) || destructors.chain(copiers).any(is_written)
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

    fn result_of(&self, ty: Type) -> Result<Value> {
        if let Some(device) = self.device {
            if ty.scalar().is_none() && !matches!(ty, Type::Pointer(_) | Type::Reference(_)) {
                return Err(Absent::Unknown("where a GPU's function leaves such a result"));
            }
            let [low, high] =
                ["r4", "r5"].map(|it| device.machine_register(0, it).ok_or(Absent::OptimisedOut)?);
            return self.object(ty, Place::holding([low?, high?].concat()));
        }
        match ty {
            Type::Dynamic(_) => Err(Absent::Unknown("where this function leaves its result")),
            ty => self.result_on_host(ty),
        }
    }

    fn low_bytes(&self, register: u16, size: usize) -> Result<Vec<u8>> {
        Ok(self.register(register)?.into_iter().take(size).collect())
    }

    /// What `function` has just returned, if anything. Without its entry, the type is unknown.
    /// `result_at` is the room that a [`CallPlan`](super::CallPlan) has made for it.
    pub fn returned(&self, function: Option<Die>, result_at: Option<u64>) -> Option<String> {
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
        let result = match (convention_of(function), result_at) {
            (Some(dw::DW_CC_nocall), _) => Err(Absent::OptimisedOut),
            (_, Some(address)) => scope.object(ty, Place::Memory(address)),
            _ => scope.result_of(ty),
        };
        scope.keep(None, result.clone());
        Some(scope.text(result))
    }
}
