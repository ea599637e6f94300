//! From a parsed expression to its value.

use rankscope_inspect::registers::{self, FP, NAMES, PC, SP};

use super::{Expression, Node, Subscript};
use crate::array::{Array, Dimension, Pick};
use crate::containers::{Contents, MOST_ITEMS};
use crate::types::{Scalar, Type};
use crate::value::{Home, Place, invalid};
use crate::{Absent, Number, Result, Scope, Value};

impl Scope<'_> {
    pub(crate) fn value_of(&self, expression: &Expression) -> Result<Value> {
        match &expression.node {
            Node::Literal(value) => Ok(value.clone()),
            Node::Name(name) => self.lookup(name).or_else(|why| match (name.as_str(), &why) {
                ("NULL" | "nullptr", Absent::NoSuchName(_)) => Ok(Value::pointer(Type::Void, 0)),
                ("true" | "false", Absent::NoSuchName(_)) => Ok(truth(name == "true")),
                (_, Absent::NoSuchName(_)) => {
                    self.built_in(name, None).or_else(|| self.function_value(name)).ok_or(why)
                }
                _ => Err(why),
            }),
            Node::SuffixedReal(number, kind) => self.real_of_kind(*number, kind),
            Node::Bound(bound) => self.bound_value(bound),
            Node::Register(name) => match self.device {
                Some(device) => self.machine_register(device, name),
                None => self.kept.and_then(|it| it.get(name)).unwrap_or_else(|| self.named_register(name)),
            },
            Node::Unary("&", operand) => {
                let value = self.target_of(self.value_of(operand)?)?;
                let Some(address) = value.address() else {
                    return invalid("it is not in memory, so it has no address");
                };
                // In Fortran, a pointer of any other type would stand for its target again.
                Ok(Value::pointer(if self.is_fortran() { Type::Void } else { value.ty }, address))
            }
            Node::Unary("*", operand) => self.followed(self.value_of(operand)?),
            Node::Unary("sizeof", operand) => {
                Ok(Number::Integer(self.size_of(&self.value_of(operand)?.ty)?.into()).value(Scalar::SIZE))
            }
            Node::Unary(operator, operand) => self.unary(operator, &self.operand(operand)?),
            Node::Binary("@", first, count) => self.repeated(self.value_of(first)?, &self.operand(count)?),
            Node::Binary(operator, left, right) => {
                let left = self.operand(left)?;
                match (*operator, self.number(&left).map(Number::is_true)) {
                    ("&&", Ok(decided @ false)) | ("||", Ok(decided @ true)) => Ok(truth(decided)),
                    _ => self.binary(operator, &left, &self.operand(right)?),
                }
            }
            Node::Conditional(parts) => {
                self.value_of(&parts[if self.number(&self.operand(&parts[0])?)?.is_true() { 1 } else { 2 }])
            }
            Node::Cast(ty, operand) => self.cast(ty, self.operand(operand)?),
            Node::Member(base, name) => self.member_of(base, name),
            Node::Index(base, subscripts) => self.index(self.value_of(base)?, subscripts),
            Node::Call(callee, arguments) => self.call(callee, arguments),
        }
    }

    pub(crate) fn operand(&self, expression: &Expression) -> Result<Value> {
        self.plain(self.value_of(expression)?)
    }

    fn member_of(&self, base: &Expression, name: &str) -> Result<Value> {
        if let Node::Name(own) = &base.node
            && let Some(value) = self.built_in(own, Some(name))
        {
            return Ok(value);
        }
        let Node::Unary("*", operand) = &base.node else { return self.select(self.value_of(base)?, name) };
        // `*p` has the dynamic type, whose member may hide the one that `p->name` means.
        let pointer = self.value_of(operand)?;
        match &pointer.ty {
            Type::Pointer(to) if matches!(**to, Type::Record(_)) => self.select(pointer, name),
            _ => self.select(self.followed(pointer)?, name),
        }
    }

    /// `first@count`
    fn repeated(&self, first: Value, count: &Value) -> Result<Value> {
        let (first, count) = (self.target_of(first)?, self.integer(count)?);
        if first.address().is_none() || count < 1 {
            return invalid("`@` takes a value in memory and a count above 0, as in `*p@10`");
        }
        let mut array = Array::row(first.ty.clone(), count as u64, self.size_of(&first.ty)?);
        (array.column_major, array.dimensions[0].lower) = (self.is_fortran(), self.is_fortran().into());
        Ok(array.at(first.place))
    }

    fn named_register(&self, name: &str) -> Result<Value> {
        let copy =
            |number| self.register(number).map(|bytes| Place::copy_of(Some(Home::Register(number)), bytes));
        if let Some((number, size, count)) = registers::vector_named(name) {
            let (ty, place) = (Type::Scalar(Scalar { size, ..Scalar::DOUBLE }), copy(number)?);
            return Ok(match count {
                Some(count) => Array::row(ty, count, size).at(place),
                None => Value { ty, place },
            });
        }
        if let Some(number) = registers::lower_half_named(name) {
            return Ok(Value { ty: Type::Scalar(Scalar::INT), place: copy(number)? });
        }
        let number = match name {
            "pc" => PC,
            "sp" => SP,
            "fp" => FP,
            _ => match NAMES.iter().position(|known| *known == name) {
                Some(number) => number as u16,
                None if self.kept.is_none() => return invalid(format!("there is no register ${name}")),
                None => {
                    return invalid(format!(
                        "there is no register ${name}, and no such variable has been set"
                    ));
                }
            },
        };
        let ty = match number {
            PC => Type::Pointer(Type::Function.into()),
            SP | FP => Type::Pointer(Type::Void.into()),
            _ => Type::Scalar(Scalar::LONG),
        };
        Ok(Value { ty, place: copy(number)? })
    }

    /// `*value`
    pub(crate) fn followed(&self, value: Value) -> Result<Value> {
        if let Some(Ok(Contents::Maybe(held))) = self.contents(&value, 0) {
            return held.map_or_else(|| invalid("it holds no value"), Ok);
        }
        let value = self.plain(value)?;
        match &value.ty {
            Type::Array(array) => self.pick(array, &value.place, &[Pick::One(0)]),
            _ => self.dereference(&value),
        }
    }

    /// An array as the pointer to its first element.
    pub(crate) fn decayed(&self, value: Value) -> Value {
        let (Type::Array(array), Some(address)) = (&value.ty, value.address()) else { return value };
        let dimensions = array.dimensions[1..].to_vec();
        let row = Array { dimensions, ..(**array).clone() };
        Value::pointer(if row.dimensions.is_empty() { row.element } else { Type::Array(row.into()) }, address)
    }

    fn cast(&self, ty: &Type, value: Value) -> Result<Value> {
        let Some(scalar) = ty.scalar() else {
            return invalid("only casts to numbers and pointers are possible");
        };
        let converted = self.number(&self.within_object(self.decayed(value), ty))?.value(scalar);
        Ok(if scalar.is_real() { converted } else { Value { ty: ty.clone(), ..converted } })
    }

    /// `base.name`, `base->name` or `base%name`.
    pub(crate) fn select(&self, base: Value, name: &str) -> Result<Value> {
        let base = self.target_of(base)?;
        let own = match &base.ty {
            Type::Record(_) => match self.member(&base, name)? {
                None => self.member(&self.most_derived(base.clone()), name)?,
                found => found,
            },
            Type::Complex(part) if self.is_fortran() => {
                ["re", "im"].iter().position(|it| name.eq_ignore_ascii_case(it)).map(|index| Value {
                    ty: Type::Scalar(*part),
                    place: base.place.offset(index as i64 * part.size as i64),
                })
            }
            // `cells(:)%mass` is an array with the same strides.
            Type::Array(array) if self.is_fortran() => {
                let first = self.select(self.object(array.element.clone(), base.place.clone())?, name)?;
                if !matches!(first.ty, Type::Scalar(_) | Type::Complex(_) | Type::Record(_) | Type::Text(_)) {
                    return invalid(format!("pick one element before `%{name}`"));
                }
                Some(Array { element: first.ty, ..(**array).clone() }.at(first.place))
            }
            _ => None,
        };
        let behind = || match base.ty {
            Type::Pointer(_) => self.member(&self.dereference(&base)?, name),
            _ if self.contents(&base, 0).is_some() => self.member(&self.followed(base.clone())?, name),
            _ => Ok(None),
        };
        // A member of the static type comes before one of the same name in the dynamic type.
        let declared = || match &base.ty {
            Type::Pointer(to) => self
                .member(&Value { ty: (**to).clone(), place: self.pointee(&base.place).ok()? }, name)
                .transpose(),
            _ => None,
        };
        let found = own.map(Ok).or_else(declared).or_else(|| behind().transpose());
        found.unwrap_or_else(|| self.no_member(&base, name))
    }

    pub(crate) fn no_member<T>(&self, base: &Value, name: &str) -> Result<T> {
        let near = crate::spelling::nearest(name, self.member_names(base));
        let hint = near.map(|near| format!("; did you mean `{near}`?")).unwrap_or_default();
        invalid(format!("it has no member `{name}`{hint}"))
    }

    pub(crate) fn picks(&self, subscripts: &[Subscript]) -> Result<Vec<Pick>> {
        let integer = |expression: &Expression| self.integer(&self.operand(expression)?);
        let pick = |subscript: &Subscript| match subscript {
            Subscript::One(index) => Ok(Pick::One(integer(index)?)),
            Subscript::Range(parts) => {
                let part = |index: usize| parts[index].as_ref().map(integer).transpose();
                let step = part(2)?.unwrap_or(1);
                // In C the end is left out, as in a loop.
                let last = part(1)?
                    .map(|end| if self.is_fortran() { end } else { end.saturating_sub(step.signum()) });
                Ok(Pick::Range { first: part(0)?, last, step })
            }
        };
        subscripts.iter().map(pick).collect()
    }

    fn item(&self, container: &Value, subscript: &Expression) -> Result<Value> {
        let wanted = self.operand(subscript)?;
        let walk = |limit| match self.contents(container, limit) {
            Some(Ok(Contents::Items { items, count, damage })) => Ok((items, count, damage)),
            Some(Err(why)) => Err(why),
            _ => invalid("it cannot be indexed"),
        };
        let is_keyed = walk(1)?.0.first().is_some_and(|item| item.key.is_some());
        let index = if is_keyed { None } else { self.integer(&wanted).ok().map(|index| index as u64) };
        let (items, count, damage) =
            walk(index.map_or(MOST_ITEMS, |it| it.saturating_add(1).min(MOST_ITEMS)))?;
        let is_cut = items.len() as u64 == MOST_ITEMS
            && count.is_none_or(|count| count > MOST_ITEMS && index.is_none_or(|index| index < count));
        for (item, position) in items.into_iter().zip(0..) {
            let is_it = match item.key {
                Some(key) => self.number(&self.binary("==", &self.plain(key)?, &wanted)?)?.is_true(),
                None => self.integer(&wanted)? == position,
            };
            if is_it {
                return item.value;
            }
        }
        match damage {
            Some(why) => Err(why),
            None if is_cut => invalid(format!("only the first {MOST_ITEMS} elements can be reached")),
            None => invalid("no such element was found"),
        }
    }

    /// A pointer, an array or a string, as an array.
    pub(crate) fn as_array(&self, value: &Value) -> Result<(Array, Place)> {
        let is_fortran = self.is_fortran();
        let row = |element, lower, count, stride| Array {
            element,
            dimensions: vec![Dimension { lower, count, stride }],
            column_major: is_fortran,
        };
        Ok(match &value.ty {
            Type::Array(array) => ((**array).clone(), value.place.clone()),
            Type::Text(length) => {
                (row(Type::Scalar(Scalar::CHAR), is_fortran.into(), Some(*length), 1), value.place.clone())
            }
            Type::Pointer(to) => {
                (row((**to).clone(), 0, None, self.size_of(to)? as i64), self.pointee(&value.place)?)
            }
            _ => return invalid("it is not an array"),
        })
    }

    pub(crate) fn index(&self, base: Value, subscripts: &[Subscript]) -> Result<Value> {
        let base = self.plain(base)?;
        if let (Type::Record(_), [Subscript::One(key)]) = (&base.ty, subscripts) {
            return self.item(&base, key);
        }
        let ((array, place), picks) = (self.as_array(&base)?, self.picks(subscripts)?);
        match (&base.ty, &picks[..]) {
            (_, []) => invalid("a subscript is missing"),
            (Type::Pointer(_), [Pick::One(index)]) => {
                self.object(array.element, place.offset(array.dimensions[0].distance_to(*index)))
            }
            (Type::Text(_), [Pick::Range { step: 1, .. }]) => {
                let part = self.pick(&array, &place, &picks)?;
                Ok(Value { ty: Type::Text(self.size_of(&part.ty)?), ..part })
            }
            _ => self.pick(&array, &place, &picks),
        }
    }
}

pub(crate) fn truth(value: bool) -> Value {
    Number::Integer(value.into()).value(Scalar::BOOL)
}
