//! From an address to the variable, member or element that lies there.

use std::collections::VecDeque;

use crate::types::{MOST_NESTING, Type};
use crate::{Scope, Value};

const MOST_VISITED: usize = 600;
const MOST_POINTERS: usize = 3;
/// Of an array that does not hold the address itself, so many elements may lead to it.
const MOST_ELEMENTS: u64 = 16;

#[derive(Clone)]
struct Named {
    /// If `is_pointee`, this names the pointer.
    name: String,
    is_pointee: bool,
    pointers: usize,
    value: Value,
}

impl Named {
    fn whole(&self) -> String {
        if self.is_pointee { format!("*{}", self.name) } else { self.name.clone() }
    }

    fn part(&self, name: String, value: Value) -> Self {
        Self { name, is_pointee: false, pointers: self.pointers, value }
    }
}

impl Scope<'_> {
    fn covers(&self, value: &Value, address: u64) -> bool {
        let distance = value.address().and_then(|start| address.checked_sub(start));
        distance.zip(self.size_of(&value.ty).ok()).is_some_and(|(distance, size)| distance < size)
    }

    /// The members that the user has named, and the elements that may matter for `address`.
    fn named_parts(&self, whole: &Named, address: u64) -> Vec<Named> {
        let Ok(value) = self.plain(whole.value.clone()) else { return Vec::new() };
        match &value.ty {
            Type::Record(die) => {
                let Ok(record) = self.record(*die) else { return Vec::new() };
                let separator = match whole.is_pointee {
                    _ if self.is_fortran() => "%",
                    true => "->",
                    false => ".",
                };
                let part = |field: &crate::record::Field| {
                    let inner = self.field(&record, &value.place, field).ok()?;
                    match field.name.filter(|_| !field.is_base) {
                        None => Some(Named { value: inner, ..whole.clone() }),
                        Some(name) if is_reserved(name) => None,
                        Some(name) => Some(whole.part(format!("{}{separator}{name}", whole.name), inner)),
                    }
                };
                record.fields.iter().filter_map(part).collect()
            }
            Type::Array(array) => {
                let (size, count) = (self.size_of(&array.element).unwrap_or(0), array.count().unwrap_or(0));
                let distance = value.address().and_then(|start| address.checked_sub(start));
                let holding = distance.and_then(|it| it.checked_div(size)).filter(|&it| it < count);
                let name = if whole.is_pointee { format!("({})", whole.whole()) } else { whole.name.clone() };
                let element = |position| {
                    let place = value.place.offset(array.distance_to(position));
                    let inner = self.object(array.element.clone(), place).ok()?;
                    Some(whole.part(format!("{name}{}", array.subscript(position)), inner))
                };
                let may_lead = matches!(array.element, Type::Record(_) | Type::Pointer(_));
                let others = 0..if may_lead { count.min(MOST_ELEMENTS) } else { 0 };
                holding.map_or(others, |it| it..it + 1).filter_map(element).collect()
            }
            Type::Pointer(_) if whole.pointers < MOST_POINTERS && !whole.is_pointee => {
                let (name, pointers, is_pointee) =
                    (whole.name.clone(), whole.pointers + 1, !self.is_fortran());
                let pointee = self.dereference(&value).ok();
                pointee.map(|value| Named { name, is_pointee, pointers, value }).into_iter().collect()
            }
            _ => Vec::new(),
        }
    }

    /// The innermost thing with a name of the user's, such as `self->queue.lock` or `locks[3]`, that
    /// holds `address` and can be reached from one of the expressions.
    pub fn name_at<'e>(&self, address: u64, expressions: impl Iterator<Item = &'e str>) -> Option<String> {
        let root = |name: &str| {
            let value = self.evaluate(name).ok()?;
            Some(Named { name: name.to_owned(), is_pointee: false, pointers: 0, value })
        };
        let holds = |it: &Named| self.plain(it.value.clone()).is_ok_and(|value| self.covers(&value, address));
        let mut pending: VecDeque<Named> = expressions.filter_map(root).collect();
        for _ in 0..MOST_VISITED {
            let next = pending.pop_front()?;
            if holds(&next) {
                let inner = |it: &Named| self.named_parts(it, address).into_iter().find(holds);
                return std::iter::successors(Some(next), inner)
                    .take(MOST_NESTING)
                    .last()
                    .map(|it| it.whole());
            }
            let room = MOST_VISITED.saturating_sub(pending.len());
            pending.extend(self.named_parts(&next, address).into_iter().take(room));
        }
        None
    }
}

/// A library's own members. Users write `_lock` too, but not `__lock` or `_M_lock`.
fn is_reserved(name: &str) -> bool {
    name.strip_prefix('_').is_some_and(|rest| {
        rest.starts_with(|letter: char| letter == '_' || letter.is_ascii_uppercase())
            || matches!(rest, "x" | "lk")
    })
}
