//! Where a variable is at the frame's instruction, and the attributes that are computed like it.

mod entry_value;
mod machine;

use std::cell::OnceCell;

use gimli::{AttributeValue, DwAt, Expression, Operation, constants as dw};
use rankscope_inspect::dwarf::Die;

use crate::types::Type;
use crate::value::Place;
use crate::{Absent, Reader, Result, Scope, Value};
pub(crate) use machine::Inputs;

pub(crate) fn constant(value: &AttributeValue<Reader>) -> Option<i128> {
    match value {
        AttributeValue::Sdata(number) => Some((*number).into()),
        other => other.udata_value().map(i128::from),
    }
}

/// The operation that is all of an expression of `owner`.
pub(crate) fn only_operation(owner: Die, mut code: Expression<Reader>) -> Option<Operation<Reader>> {
    let operation = Operation::parse(&mut code.0, owner.unit.reference().encoding()).ok()?;
    code.0.is_empty().then_some(operation)
}

impl Scope<'_> {
    /// The expression that holds at this instruction, from a single one or from a list.
    pub(crate) fn expression(&self, owner: Die, value: AttributeValue<Reader>) -> Result<Expression<Reader>> {
        if let Some(expression) = value.exprloc_value() {
            return Ok(expression);
        }
        let address = self.address()?.0;
        let mut list = owner.unit.reference().attr_locations(value).ok().flatten();
        let mut entries = std::iter::from_fn(|| list.as_mut()?.next().ok()?);
        let entry = entries.find(|entry| (entry.range.begin..entry.range.end).contains(&address));
        entry.map(|entry| entry.data).ok_or(Absent::OptimisedOut)
    }

    pub(crate) fn place_of(&self, variable: Die) -> Result<Place> {
        if let Some((owner, location)) = variable.inherited(dw::DW_AT_location) {
            let place = (self.expression(owner, location))
                .and_then(|it| self.locate(owner, it, Inputs::default()))
                .or_else(|why| self.other_version(variable, why))?;
            return Ok(self.in_its_space(variable, place));
        }
        if let Some(offset) = self.offset_by_symbol(variable) {
            return self.thread_local(offset).map(Place::Memory);
        }
        let (owner, value) = variable.inherited(dw::DW_AT_const_value).ok_or(Absent::OptimisedOut)?;
        let bytes = match (constant(&value), value) {
            (Some(number), _) => number.to_le_bytes().to_vec(),
            (_, AttributeValue::Block(bytes)) => bytes.to_vec(),
            (_, text) => {
                let text = owner.unit.reference().attr_string(text).map_err(|_| Absent::OptimisedOut)?;
                [text.slice(), &[0]].concat()
            }
        };
        Ok(Place::holding(bytes))
    }

    /// Of a thread-local that the compiler has given no location.
    fn offset_by_symbol(&self, variable: Die) -> Option<u64> {
        if rankscope_inspect::abi::LOCATES_THREAD_LOCALS || self.device.is_some() {
            return None;
        }
        let outside_functions = || variable.name().filter(|_| variable.unit.top_level().contains(&variable));
        let name = variable.linkage_name().or_else(outside_functions)?;
        let symbol = self.loaded().ok()?.binary.thread_local_named(name)?;
        self.size_of(&Type::of(variable))
            .ok()
            .is_none_or(|size| size == symbol.size)
            .then_some(symbol.address.0)
    }

    /// Types and expressions may name the abstract entry of a variable, which has no location.
    pub(crate) fn instance_of(&self, variable: Die) -> Die {
        if variable.attribute(dw::DW_AT_location).is_some() {
            return variable;
        }
        let physical = self.stack.entries.get(self.entry).map(|entry| entry.physical);
        let entries =
            self.stack.entries.iter().skip(self.entry).take_while(|it| Some(it.physical) == physical);
        let mut all = entries.flat_map(|entry| &entry.source.scopes).flat_map(|block| block.children());
        all.find(|die| die.with_origins().any(|origin| origin == variable)).unwrap_or(variable)
    }

    /// The scope of the innermost call of `function` at or above this frame; one without a frame if there is none.
    pub(crate) fn running(&self, function: Die) -> Self {
        let is_it = |die: &Die| die.with_origins().any(|origin| origin == function);
        let mut outer =
            self.stack.entries.iter().enumerate().skip(self.entry).filter(|_| self.physical.is_some());
        match outer.find(|(_, entry)| entry.source.scopes.first().is_some_and(is_it)) {
            Some((entry, found)) => {
                Self { entry, declared: OnceCell::new(), ..self.in_frame(found.physical) }
            }
            None => Self { physical: None, ..self.clone() },
        }
    }

    pub(crate) fn integer_in(&self, variable: Die) -> Result<i64> {
        self.nested(|| {
            let variable = self.instance_of(variable);
            // In the body of an OpenMP construct, a bound may be a local of the function around it.
            let owner = variable.parents().into_iter().rfind(|die| die.tag == dw::DW_TAG_subprogram);
            let scope = match owner.filter(|owner| self.physical_function().ok() != Some(*owner)) {
                Some(owner) => self.running(owner),
                None => self.clone(),
            };
            let (ty, place) = (Type::of(variable), scope.place_of(variable));
            self.steps.set(scope.steps.get());
            match ty {
                Type::Reference(to) => {
                    self.integer(&Value { ty: (*to).clone(), place: scope.pointee(&place?)? })
                }
                ty => self.integer(&Value { ty, place: place? }),
            }
        })
    }

    /// A bound, a stride or the like: a constant, an expression on the object, or a variable.
    pub(crate) fn property(&self, owner: Die, name: DwAt, inputs: Inputs) -> Result<Option<i64>> {
        let Some(value) = owner.attribute(name) else { return Ok(None) };
        Ok(Some(match (constant(&value), owner.resolve(value)) {
            (Some(number), _) => number as i64,
            (_, Some(variable)) => self.integer_in(variable)?,
            _ => self.compute(owner, self.expression(owner, value)?, inputs)? as i64,
        }))
    }

    /// Where the pointer or reference at `place` leads.
    pub(crate) fn pointee(&self, place: &Place) -> Result<Place> {
        match place.implicit_pointer() {
            Some((target, offset)) => Ok(self.place_of(self.instance_of(target))?.offset(offset)),
            None => Ok(Place::Memory(self.word(place)?)),
        }
    }

    /// Bounds locations that refer to each other.
    fn nested<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        const MOST_DEPTH: usize = 24;
        let depth = self.depth.get();
        if depth == 0 {
            self.steps.set(0);
        } else if depth > MOST_DEPTH {
            return Err(Absent::OptimisedOut);
        }
        self.depth.set(depth + 1);
        let result = work();
        self.depth.set(depth);
        result
    }
}
