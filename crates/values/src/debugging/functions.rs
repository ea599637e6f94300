//! The program's functions, by name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use gimli::constants as dw;
use rankscope_inspect::Binary;
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::elf::Symbol;
use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::pattern::Pattern;
use rankscope_inspect::stack::PROBE_PREFIX;

use crate::expression::{Expression, Node, is_built_in};
use crate::types::Type;
use crate::value::Place;
use crate::{Absent, Scope, Value};

type Found = HashMap<(*const Binary, String), Rc<[Symbol]>>;

thread_local! {
    static FOUND: RefCell<Found> = RefCell::default();
}

/// The entry that lists all parameters in their order, which an optimised instance need not.
pub(super) fn declaration(function: Die) -> Die {
    function.with_origins().find(|it| it.attribute(dw::DW_AT_abstract_origin).is_none()).unwrap_or(function)
}

/// An optimiser's copy, such as `f.constprop.0`, takes other arguments than the source says.
fn is_copy(symbol: &Symbol) -> bool {
    symbol.name.split_once('.').is_some_and(|(_, rest)| rest.parse::<u32>().is_err())
}

impl Scope<'_> {
    /// Their addresses in the first binary that has any: the frame's, the user's others, then the runtimes.
    pub(super) fn functions_named(&self, name: &str, with_runtimes: bool) -> Vec<u64> {
        let mut modules: Vec<_> =
            self.target.modules().iter().filter(|it| !it.path().contains(PROBE_PREFIX)).collect();
        let own =
            self.frame().ok().and_then(|frame| self.target.module_at(frame.address())).map(|it| it.start);
        modules.retain(|module| with_runtimes || !is_runtime_library(module.path()));
        modules.sort_by_key(|it| {
            (is_runtime_library(it.path()), Some(it.start) != own, it.path().contains("/ld-"))
        });
        let pattern = Pattern::new(name);
        let found = modules.into_iter().filter_map(|module| self.target.load(module)).map(|loaded| {
            let (key, find) = ((std::ptr::from_ref(loaded.binary), name.to_owned()), || {
                pattern.symbols_in(loaded.binary).into()
            });
            let symbols = FOUND.with_borrow_mut(|known| known.entry(key).or_insert_with(find).clone());
            let originals = symbols.iter().filter(|symbol| !is_copy(symbol));
            originals.filter_map(|symbol| self.target.code_of(loaded, symbol)).collect::<Vec<_>>()
        });
        found.into_iter().find(|addresses| !addresses.is_empty()).unwrap_or_default()
    }

    /// The entry of the function that starts at `address`.
    pub(super) fn function_entry(&self, address: u64) -> Option<Die> {
        let module = self.target.module_at(address).filter(|module| !is_runtime_library(module.path()))?;
        let loaded = self.target.load(module)?;
        crate::scope::function_at(loaded, loaded.in_file(address))
    }

    /// The runtimes' are left out: they have many names that a variable may have too.
    pub(crate) fn function_value(&self, name: &str) -> Option<Value> {
        let addresses = self.knows_functions.then(|| self.functions_named(name, false))?;
        Some(Value { ty: Type::Function, place: Place::Memory(*addresses.first()?) })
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
