//! Which of the program's functions a call means.

use gimli::constants as dw;
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::ownership::is_runtime_library;

use crate::expression::{Expression, Node, is_built_in};
use crate::types::Type;
use crate::{Absent, Scope, Value};

/// The entry that lists all parameters in their order, which an optimised instance need not.
pub(super) fn declaration(function: Die) -> Die {
    function.with_origins().find(|it| it.attribute(dw::DW_AT_abstract_origin).is_none()).unwrap_or(function)
}

impl Scope<'_> {
    /// The entry of the function that starts at `address`.
    pub(super) fn function_entry(&self, address: u64) -> Option<Die> {
        let module = self.target.module_at(address).filter(|module| !is_runtime_library(module.path()))?;
        let loaded = self.target.load(module)?;
        crate::scope::function_at(loaded, loaded.in_file(address))
    }

    fn is_program_call(&self, expression: &Expression) -> bool {
        let Node::Call(callee, _) = &expression.node else { return false };
        let is_pointer =
            |value: Value| matches!(value.ty, Type::Pointer(to) if matches!(*to, Type::Function));
        match &callee.node {
            Node::Name(name) => match self.lookup(name) {
                Err(Absent::NoSuchName(_)) if is_built_in(name) => {
                    let whole = if self.is_fortran() { name.clone() } else { format!("::{name}") };
                    let is_described = |address: u64| self.function_entry(address).is_some();
                    !name.starts_with("std::")
                        && self.functions_named(&whole, false).into_iter().any(is_described)
                }
                Err(Absent::NoSuchName(_)) => !self.functions_named(name, true).is_empty(),
                variable => variable.is_ok_and(is_pointer),
            },
            Node::Member(object, name) if !self.is_fortran() => {
                self.value_of(expression).is_err()
                    && (self.value_of(callee).is_ok_and(is_pointer)
                        || self.methods(object, name).is_ok_and(|(_, found)| !found.is_empty()))
            }
            _ => self
                .value_of(callee)
                .is_ok_and(|value| matches!(value.ty, Type::Function) || is_pointer(value)),
        }
    }

    pub fn calls_program(&self, text: &str) -> bool {
        let mut pending: Vec<Expression> = self.parse(text).into_iter().collect();
        while let Some(mut expression) = pending.pop() {
            if self.is_program_call(&expression) {
                return true;
            }
            pending.extend(expression.parts_mut().into_iter().map(|part| part.clone()));
        }
        false
    }

    /// The object that `object.name(...)` passes as `this`, and the functions that it may mean.
    pub(super) fn methods(&self, object: &Expression, name: &str) -> crate::Result<(Value, Vec<u64>)> {
        let object = self.value_of(object)?;
        let is_pointer = self.plain(object.clone()).is_ok_and(|it| matches!(it.ty, Type::Pointer(_)));
        let object = if is_pointer { self.followed(object)? } else { self.most_derived(object) };
        let mut pending = std::collections::VecDeque::from([object.clone()]);
        for _ in 0..4 * crate::types::MOST_NESTING {
            let Some(Value { ty: Type::Record(die), place }) = pending.pop_front() else { break };
            let record = self.record(die)?;
            let declared: Vec<Die> =
                record.die.children().into_iter().filter(|it| it.tag == dw::DW_TAG_subprogram).collect();
            let symbols =
                declared.iter().filter(|it| it.name() == Some(name)).filter_map(|it| it.linkage_name());
            if symbols.clone().next().is_some() {
                let found = symbols.flat_map(|symbol| self.functions_named(symbol, true)).collect();
                return Ok((Value { ty: Type::Record(die), place }, found));
            }
            let bases = record.fields.iter().filter(|field| field.is_base);
            pending.extend(bases.filter_map(|base| self.field(&record, &place, base).ok()));
        }
        Ok((object, Vec::new()))
    }
}
