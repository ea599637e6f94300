//! From `name(arguments)` to the registers and the stack with which the function is entered.

use gimli::{Operation, constants as dw};
use rankscope_inspect::dwarf::{Die, Language};
use rankscope_inspect::names;

use super::convention::{Lane, convention_of};
use super::functions::declaration;
use crate::array::{Array, NO_EXTENT};
use crate::expression::{Expression, Node, Subscript};
use crate::location::only_operation;
use crate::spelling::is_hidden;
use crate::types::{Class, Scalar, Type};
use crate::value::{Place, invalid};
use crate::{Absent, Number, Result, Scope, Value};

const MOST_STACK: u64 = 1 << 18;

/// How to enter a function by the calling convention.
#[derive(Default)]
pub struct CallPlan {
    pub address: u64,
    /// For the general registers that take arguments, and for the vector registers, in their order.
    pub integers: Vec<u64>,
    pub vectors: Vec<[u8; 16]>,
    /// Goes at `stack_pointer`, which is a multiple of 16: arguments, then strings and other temporaries.
    pub stack: Vec<u8>,
    pub stack_pointer: u64,
    pub function: Option<Die>,
    /// The room for its result, where that is no ordinary argument.
    pub result_at: Option<u64>,
}

/// Until it is finished, its plan's stack has only the temporaries.
pub(super) struct Planner<'a> {
    scope: &'a Scope<'a>,
    pub(super) plan: CallPlan,
    pub(super) in_memory: Vec<u8>,
    /// That which `in_memory` needs.
    pub(super) stack_alignment: u64,
}

/// Those that a call writes: without `this`, and without Fortran's lengths of strings.
fn parameters(function: Die) -> Vec<Die> {
    let all = declaration(function).children().into_iter();
    all.filter(|it| it.tag == dw::DW_TAG_formal_parameter && !is_hidden(*it)).collect()
}

fn takes(function: Die, count: usize) -> bool {
    let is_variadic =
        || declaration(function).children().iter().any(|it| it.tag == dw::DW_TAG_unspecified_parameters);
    count == parameters(function).len() || (count > parameters(function).len() && is_variadic())
}

fn has_hidden_parameter_first(function: Die) -> bool {
    let first = declaration(function).children().into_iter().find(|it| it.tag == dw::DW_TAG_formal_parameter);
    first.is_some_and(is_hidden)
}

/// Fortran's `value` attribute shows only in that the parameter's location is not behind a pointer.
fn is_by_value(function: Die, parameter: Die) -> bool {
    let own = function.children().into_iter().find(|it| it.with_origins().any(|origin| origin == parameter));
    let operation = || {
        let (unit, location) = (own?.unit.reference(), own?.attribute(dw::DW_AT_location)?);
        let listed = || Some(unit.attr_locations(location).ok()??.next().ok()??.data);
        only_operation(own?, location.exprloc_value().or_else(listed)?)
    };
    matches!(operation(), Some(Operation::FrameOffset { .. } | Operation::Register { .. }))
        && !matches!(Type::of(parameter), Type::Dynamic(_) | Type::Reference(_))
}

/// How well an argument suits a parameter, for choosing among overloads.
fn likeness(given: &Type, wanted: &Type) -> u32 {
    match (given, wanted) {
        (_, Type::Reference(to)) => likeness(given, to),
        (Type::Scalar(a), Type::Scalar(b)) => 1 + u32::from(a.is_real() == b.is_real()) + u32::from(a == b),
        (Type::Record(a), Type::Record(b)) | (Type::Enum(a, _), Type::Enum(b, _)) => {
            3 * u32::from(a.name() == b.name())
        }
        (Type::Pointer(a), Type::Pointer(b)) => 1 + likeness(a, b),
        (Type::Array(a), Type::Pointer(b)) => 1 + likeness(&a.element, b),
        (Type::Text(_), Type::Pointer(b)) => 4 * u32::from(b.is_character()),
        _ => 0,
    }
}

impl Planner<'_> {
    pub(super) fn temporary(&mut self, mut bytes: Vec<u8>) -> u64 {
        bytes.resize(bytes.len().next_multiple_of(16), 0);
        self.plan.stack_pointer = self.plan.stack_pointer.wrapping_sub(bytes.len() as u64);
        self.plan.stack.splice(..0, bytes);
        self.plan.stack_pointer
    }

    pub(super) fn word(&mut self, word: u64) {
        self.place(Some(vec![Lane::Integer]), word.to_le_bytes().to_vec(), 8);
    }

    /// The value's own address if it is a `ty` in memory, and else that of a copy.
    fn reference(&mut self, value: &Value, ty: &Type) -> Result<u64> {
        match (value.address(), &value.ty, ty) {
            (Some(address), Type::Scalar(a), Type::Scalar(b))
            | (Some(address), Type::Complex(a), Type::Complex(b))
                if a == b =>
            {
                Ok(address)
            }
            (Some(address), given, _) if likeness(given, ty) > 0 && !matches!(given, Type::Scalar(_)) => {
                Ok(address)
            }
            _ => Ok(self.temporary(self.scope.converted(value, ty)?)),
        }
    }

    fn by_value(&mut self, value: &Value, ty: &Type) -> Result<()> {
        let scope = self.scope;
        let bytes = match (ty, &value.ty) {
            (Type::Reference(to), _) => self.reference(value, to)?.to_le_bytes().to_vec(),
            (Type::Pointer(_), Type::Text(length)) if value.address().is_none() => self
                .temporary([scope.bytes_of(&value.place, *length)?, vec![0]].concat())
                .to_le_bytes()
                .to_vec(),
            (Type::Record(_), _) => scope.converted(value, ty)?,
            // Clang's functions count on small integers being extended.
            (Type::Scalar(scalar) | Type::Enum(_, scalar), _) if !scalar.is_real() && scalar.size < 8 => {
                let bytes = scope.converted(&scope.plain(value.clone())?, ty)?;
                (Number::from_bytes(*scalar, &bytes).integer() as u64).to_le_bytes().to_vec()
            }
            _ => scope.converted(&scope.plain(value.clone())?, ty)?,
        };
        scope.check_passable(ty)?;
        self.place(scope.lanes(ty), bytes, scope.alignment_of(ty));
        Ok(())
    }

    /// With C's promotions, for a parameter that is not declared.
    fn undeclared(&mut self, value: &Value) -> Result<()> {
        let value = self.scope.plain(value.clone())?;
        let ty = match &value.ty {
            Type::Scalar(scalar) if scalar.is_real() && scalar.size < 8 => Type::Scalar(Scalar::DOUBLE),
            Type::Array(_) | Type::Text(_) | Type::Function => Type::Pointer(Type::Void.into()),
            other => other.clone(),
        };
        self.by_value(&value, &ty)
    }

    /// As gfortran has laid it out since version 8.
    fn descriptor(&mut self, array: &Array, start: u64) -> Result<u64> {
        let size = self.scope.size_of(&array.element)?.max(1) as i64;
        let class = match &array.element {
            Type::Scalar(scalar) if scalar.is_real() => 3,
            Type::Scalar(scalar) => 1 + i64::from(scalar.class == Class::Boolean),
            Type::Complex(_) => 4,
            _ => 5,
        };
        let mut words =
            vec![start as i64, 0, size, (array.dimensions.len() as i64) << 32 | class << 40, size];
        for dimension in &array.dimensions {
            if dimension.stride % size != 0 {
                return invalid("its elements are not evenly spaced");
            }
            words[1] = words[1].wrapping_sub(dimension.stride / size);
            words.extend([dimension.stride / size, 1, dimension.count.ok_or(NO_EXTENT)? as i64]);
        }
        Ok(self.temporary(words.iter().flat_map(|word| word.to_le_bytes()).collect()))
    }

    fn fortran_array(&mut self, value: &Value, dummy: Die) -> Result<u64> {
        let (scope, has) = (self.scope, |name| dummy.attribute(name).is_some());
        let element = if let Type::Array(array) = &value.ty { &array.element } else { &value.ty };
        let producer = dummy.unit.root().and_then(|root| root.text(dw::DW_AT_producer)).unwrap_or("");
        match (&value.ty, value.address()) {
            _ if scope.name_of_type(element) != scope.name_of_type(&Type::of(dummy)) => {
                invalid(format!("an array of {} is needed", scope.name_of_type(&Type::of(dummy))))
            }
            (_, None) => invalid("the array has to be one of the program's"),
            _ if has(dw::DW_AT_allocated) || has(dw::DW_AT_associated) || has(dw::DW_AT_rank) => {
                invalid("an allocatable, a pointer or an array of assumed rank cannot be passed")
            }
            (Type::Array(array), Some(start))
                if has(dw::DW_AT_data_location) && producer.starts_with("GNU") =>
            {
                match array.dimensions.len() == dummy.children().len() {
                    true => self.descriptor(array, start),
                    false => invalid(format!("an array of rank {} is needed", dummy.children().len())),
                }
            }
            _ if has(dw::DW_AT_data_location) => invalid("it cannot be passed as an array of assumed shape"),
            (Type::Array(array), _) if !scope.is_contiguous(array) => {
                invalid("its elements are not side by side")
            }
            (_, Some(start)) => Ok(start),
        }
    }

    /// Returns the length of a string, which is passed after all other arguments.
    fn by_reference(&mut self, value: &Value, dummy: Option<Type>) -> Result<Option<u64>> {
        let value = self.scope.target_of(value.clone())?;
        let dummy = dummy.map(|ty| if let Type::Reference(to) = ty { (*to).clone() } else { ty });
        let (address, length) = match (&dummy, &value.ty) {
            (Some(Type::Dynamic(die)), _) if die.tag == dw::DW_TAG_array_type => {
                if matches!(Type::of(*die), Type::Dynamic(_)) {
                    return invalid("an array of strings cannot be passed");
                }
                (self.fortran_array(&value, *die)?, None)
            }
            (None | Some(Type::Dynamic(_)), Type::Text(length)) => match value.address() {
                Some(address) => (address, Some(*length)),
                None => (self.temporary(self.scope.bytes_of(&value.place, *length)?), Some(*length)),
            },
            (Some(Type::Pointer(_)), _) => return invalid("a pointer or an allocatable cannot be passed"),
            (Some(ty), _) => (self.reference(&value, ty)?, None),
            (None, ty) => (value.address().map_or_else(|| self.reference(&value, ty), Ok)?, None),
        };
        self.word(address);
        Ok(length)
    }

    fn arguments(&mut self, values: &[Value], is_fortran: bool) -> Result<()> {
        let (function, mut lengths) = (self.plan.function, Vec::new());
        let parameters = function.map(parameters).unwrap_or_default();
        for (index, value) in values.iter().enumerate() {
            let passed = match (function.zip(parameters.get(index).copied()), is_fortran) {
                (Some((function, it)), _) if !is_fortran || is_by_value(function, it) => {
                    self.by_value(value, &Type::of(it))
                }
                (None, false) => self.undeclared(value),
                (dummy, _) => {
                    self.by_reference(value, dummy.map(|it| Type::of(it.1))).map(|it| lengths.extend(it))
                }
            };
            passed.or_else(|why| invalid(format!("argument {}: {why}", index + 1)))?;
        }
        lengths.into_iter().for_each(|length| self.word(length));
        Ok(())
    }
}

impl Scope<'_> {
    /// The object of a method, and the functions that the callee may mean.
    fn callees(&self, callee: &Expression) -> Result<(Option<Value>, Vec<u64>)> {
        match (&callee.node, self.value_of(callee)) {
            (_, Ok(pointer @ Value { ty: Type::Pointer(_), .. })) => {
                Ok((None, vec![self.word(&pointer.place)?]))
            }
            (Node::Member(object, name), _) => match self.methods(object, name)? {
                (_, found) if found.is_empty() => {
                    invalid(format!("it has no method `{name}` with code of its own"))
                }
                (object, found) => Ok((Some(object), found)),
            },
            (Node::Name(name), _) => {
                let this = Expression { node: Node::Name("this".to_owned()), span: 0..0 };
                match self.methods(&this, name) {
                    Ok((object, found)) if !found.is_empty() => Ok((Some(object), found)),
                    _ => Some((None, self.functions_named(name, true)))
                        .filter(|(_, found)| !found.is_empty())
                        .ok_or_else(|| Absent::NoSuchName(name.clone())),
                }
            }
            (_, Ok(Value { ty: Type::Function, place: Place::Memory(address) })) => Ok((None, vec![address])),
            (_, value) => value.and(invalid("it is not a function")),
        }
    }

    /// A compiler may describe a library's function in the unit that calls it.
    fn prototype(&self, callee: &Expression) -> Option<Die> {
        let Node::Name(name) = &callee.node else { return None };
        let is_it = |it: &&Die| {
            it.tag == dw::DW_TAG_subprogram && it.name() == Some(name) && it.flag(dw::DW_AT_prototyped)
        };
        self.blocks().first()?.unit.top_level().iter().find(is_it).copied()
    }

    fn choose(&self, callee: &Expression, addresses: &[u64], values: &[Value]) -> Result<(u64, Option<Die>)> {
        let entry =
            |&address: &u64| (address, self.function_entry(address).or_else(|| self.prototype(callee)));
        let all: Vec<(u64, Option<Die>)> = addresses.iter().map(entry).collect();
        let merit = |function: Option<Die>| {
            let types = function.map(parameters).unwrap_or_default().into_iter().map(Type::of);
            values.iter().zip(types).map(|(value, ty)| likeness(&value.ty, &ty)).sum::<u32>()
        };
        let mut fitting: Vec<_> =
            all.iter().filter(|it| it.1.is_none_or(|it| takes(it, values.len()))).collect();
        fitting.sort_by_key(|it| std::cmp::Reverse(merit(it.1)));
        match (&fitting[..], &all[..]) {
            ([], [(_, Some(only))]) => {
                invalid(format!("it takes {} arguments, not {}", parameters(*only).len(), values.len()))
            }
            ([], _) => invalid(format!("no function of this name takes {} arguments", values.len())),
            ([best, next, ..], _)
                if merit(best.1) == merit(next.1)
                    && best.1.is_some()
                    && !self.differ_in_const(best.1, next.1) =>
            {
                invalid("several functions fit; write the scope before the name, or cast the arguments")
            }
            ([best, ..], _) => Ok(**best),
        }
    }

    /// Such methods do the same, as far as a debugger is concerned.
    fn differ_in_const(&self, a: Option<Die>, b: Option<Die>) -> bool {
        let plain = |function: Option<Die>| Some(function?.linkage_name()?.replacen("_ZNK", "_ZN", 1));
        plain(a).is_some() && plain(a) == plain(b)
    }

    /// The stack below `free_below` may be used.
    pub fn plan_call(&self, text: &str, free_below: u64) -> Result<CallPlan> {
        let expression = self.parse(text)?;
        let (callee, subscripts) = match &expression.node {
            Node::Call(callee, subscripts) => (&**callee, &subscripts[..]),
            Node::Name(_) if self.is_fortran() => (&expression, &[][..]),
            _ => return invalid("a call has to stand alone, as `name(arguments)`"),
        };
        let argument = |subscript: &Subscript| match subscript {
            Subscript::One(it) if self.calls_program(&text[it.span.clone()]) => {
                invalid("an argument cannot be a call")
            }
            Subscript::One(it) => self.value_of(it),
            Subscript::Range(_) => invalid("a range can only be a subscript"),
        };
        let (object, addresses) = self.callees(callee)?;
        let values = subscripts.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let (address, function) = self.choose(callee, &addresses, &values)?;
        let by_symbol = || {
            let (binary, address) = self.target.binary_at(address)?;
            binary
                .function_at(address)
                .map(|symbol| symbol.name.ends_with('_') || names::in_fortran(symbol.name).is_some())
        };
        let is_fortran =
            function.map_or(by_symbol() == Some(true), |it| it.unit.language() == Language::Fortran);
        let (top, has_hidden) = (free_below & !15, function.is_some_and(has_hidden_parameter_first));
        match function {
            _ if !self.target.maps.is_code(address) => {
                return invalid(format!("there is no code at {address:#x}"));
            }
            Some(it) if convention_of(it) == Some(dw::DW_CC_nocall) => {
                return invalid("the optimiser has changed how it is called");
            }
            Some(it) if it.attribute(dw::DW_AT_static_link).is_some() => {
                return invalid("it needs its host's variables");
            }
            _ if has_hidden && is_fortran => {
                return invalid("a function that returns an array or a string cannot be called");
            }
            _ if has_hidden && object.is_none() => {
                return invalid("it is a method; write its object before it");
            }
            _ => {}
        }
        let plan = CallPlan { address, function, stack_pointer: top, ..CallPlan::default() };
        let mut planner = Planner { scope: self, plan, in_memory: Vec::new(), stack_alignment: 16 };
        function.map_or(Ok(()), |it| self.check_passable(&Type::of(it)))?;
        if let Some(result) = function.map(Type::of).filter(|ty| self.is_returned_in_memory(ty)) {
            let room = planner.temporary(vec![0; self.size_of(&result)?.min(MOST_STACK) as usize]);
            planner.pass_room(room);
        }
        if let Some(object) = object.filter(|_| has_hidden || function.is_none()) {
            planner.word(object.address().ok_or(Absent::OptimisedOut)?);
        }
        planner.arguments(&values, is_fortran)?;
        let mut in_memory = std::mem::take(&mut planner.in_memory);
        let padding =
            planner.plan.stack_pointer.wrapping_sub(in_memory.len() as u64) % planner.stack_alignment;
        in_memory.resize(in_memory.len() + padding as usize, 0);
        match top.wrapping_sub(planner.temporary(in_memory)) {
            MOST_STACK.. => invalid("the arguments and the result are too large for the stack"),
            _ => Ok(planner.plan),
        }
    }
}
