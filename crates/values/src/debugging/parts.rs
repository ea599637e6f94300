//! A value as a tree of members and elements.

use std::ops::Range;

use rankscope_inspect::dwarf::Die;

use crate::array::{Array, Pick};
use crate::containers::{Contents, MOST_ITEMS};
use crate::expression::Node;
use crate::record::Field;
use crate::types::{Type, type_entry};
use crate::value::Place;
use crate::{Result, Scope, Value};

const MOST_FIELDS: usize = 4096;
const MOST_RECORDS: usize = 256;

pub struct Part {
    pub name: String,
    /// Names it from the same frame.
    pub expression: String,
    pub value: Result<Value>,
    pub type_name: String,
}

enum Inside {
    Nothing,
    /// With the operator that leads to them.
    Members(&'static str, Vec<(Field, Result<Value>)>),
    Elements(Array, Place),
    Items(Value, u64),
    Target(Result<Value>),
}

/// C's rows are its elements. Fortran's sections would lose their bounds, so there each element is a part.
fn element_count(array: &Array) -> u64 {
    if array.column_major { array.count() } else { array.dimensions.first().and_then(|it| it.count) }
        .unwrap_or(0)
}

impl Scope<'_> {
    /// With those of bases and of nameless unions among them.
    fn add_members(&self, value: &Value, records: &mut usize, into: &mut Vec<(Field, Result<Value>)>) {
        let Type::Record(die) = value.ty else { return };
        let Ok(record) = self.record(die) else { return };
        for field in record.fields.iter().take(MOST_FIELDS.saturating_sub(into.len())) {
            match (field.name.filter(|_| !field.is_base), self.field(&record, &value.place, field)) {
                (Some(name), _)
                    if name.starts_with("_vptr") || (self.is_fortran() && name.starts_with('_')) => {}
                (Some(_), member) => into.push((field.clone(), member)),
                (None, Ok(inner)) if *records < MOST_RECORDS => {
                    *records += 1;
                    self.add_members(&inner, records, into);
                }
                (None, _) => {}
            }
        }
    }

    fn inside(&self, value: &Value) -> Inside {
        let Ok(value) = self.plain(value.clone()) else { return Inside::Nothing };
        let members = |operator, value: &Value| {
            let mut members = Vec::new();
            self.add_members(value, &mut 0, &mut members);
            Inside::Members(operator, members)
        };
        match (&value.ty, self.contents(&value, 0)) {
            (_, Some(Ok(Contents::Items { count: Some(count), .. }))) => Inside::Items(value, count),
            (_, Some(Ok(Contents::Items { .. }))) => match self.contents(&value, MOST_FIELDS as u64) {
                Some(Ok(Contents::Items { items, .. })) => Inside::Items(value, items.len() as u64),
                _ => Inside::Nothing,
            },
            (_, Some(Ok(Contents::Maybe(Some(held))))) => Inside::Target(Ok(held)),
            (_, Some(_)) => Inside::Nothing,
            (Type::Record(_), _) => {
                members(if self.is_fortran() { "%" } else { "." }, &self.most_derived(value))
            }
            (Type::Array(array), _) => Inside::Elements((**array).clone(), value.place.clone()),
            (Type::Pointer(to), _) if matches!(**to, Type::Void | Type::Function) || to.is_character() => {
                Inside::Nothing
            }
            (Type::Pointer(_), _) if self.word(&value.place) != Ok(0) => match self.dereference(&value) {
                Ok(record @ Value { ty: Type::Record(_), .. }) if self.contents(&record, 0).is_none() => {
                    members("->", &record)
                }
                target => Inside::Target(target),
            },
            _ => Inside::Nothing,
        }
    }

    /// The number of its parts, and whether they are elements.
    pub fn count_parts(&self, value: &Value) -> (u64, bool) {
        match self.inside(value) {
            Inside::Nothing => (0, false),
            Inside::Members(_, members) => (members.len() as u64, false),
            Inside::Elements(array, _) => (element_count(&array), true),
            Inside::Items(_, count) => (count, true),
            Inside::Target(_) => (1, false),
        }
    }

    /// The caller bounds `range`.
    pub fn parts_of(&self, text: &str, range: Range<u64>) -> Result<Vec<Part>> {
        let expression = self.parse(text)?;
        let is_tight =
            matches!(expression.node, Node::Name(_) | Node::Member(..) | Node::Index(..) | Node::Call(..));
        let base = if is_tight { text.trim().to_owned() } else { format!("({})", text.trim()) };
        let part = |name: &str, expression: String, value: Result<Value>, declared: Option<Die>| {
            let type_name = self.type_text(declared, value.as_ref().ok(), false);
            Part { name: name.to_owned(), expression, value, type_name }
        };
        let element = |name: String, value| part(&name, format!("{base}{name}"), value, None);
        let (skip, most) = (range.start as usize, range.end.saturating_sub(range.start) as usize);
        Ok(match self.inside(&self.value_of(&expression)?) {
            Inside::Nothing => Vec::new(),
            Inside::Members(operator, members) => {
                let member = |(field, value): (Field, _)| {
                    let name = field.name.unwrap_or("");
                    part(name, format!("{base}{operator}{name}"), value, type_entry(field.die))
                };
                members.into_iter().skip(skip).take(most).map(member).collect()
            }
            Inside::Elements(array, place) => {
                let at = |position: u64| match array.column_major {
                    true => {
                        let value =
                            self.object(array.element.clone(), place.offset(array.distance_to(position)));
                        element(array.subscript(position), value)
                    }
                    false => element(
                        format!("[{position}]"),
                        self.pick(&array, &place, &[Pick::One(position as i64)]),
                    ),
                };
                (range.start..range.end.min(element_count(&array))).map(at).collect()
            }
            Inside::Items(container, _) => match self.contents(&container, range.end.min(MOST_ITEMS)) {
                Some(Ok(Contents::Items { items, .. })) => {
                    let item = |(position, item): (usize, crate::containers::Item)| {
                        let key = item.key.map_or(position.to_string(), |key| self.text(Ok(key)));
                        element(format!("[{key}]"), item.value)
                    };
                    items.into_iter().enumerate().skip(skip).take(most).map(item).collect()
                }
                _ => Vec::new(),
            },
            Inside::Target(target) if range.contains(&0) => {
                vec![part(&format!("*{base}"), format!("*{base}"), target, None)]
            }
            Inside::Target(_) => Vec::new(),
        })
    }
}
