//! What can be compared between ranks. Addresses differ in every process, so a pointer counts by
//! where it leads, and an array by its shape.

use rankscope_model::values::Gist;

use crate::containers::Contents;
use crate::types::Type;
use crate::{Absent, Result, Scope, Value};

const MOST_PARTS: usize = 24;

impl Scope<'_> {
    fn pointer_gist(&self, address: u64) -> Gist {
        let region = match self.target.maps.at(address) {
            _ if address == 0 => return Gist::Equals("NULL".to_owned()),
            None => "points to no memory",
            // Large blocks and threads' stacks are mappings of their own, so regions cannot be told apart.
            Some(_) => "points to valid memory",
        };
        Gist::Described(region.to_owned())
    }

    /// None for what has no short description, or none that is known.
    pub fn gist(&self, value: Result<Value>) -> Option<Gist> {
        let described = |text: String| Some(Gist::Described(text));
        let value = match value.and_then(|value| Ok((self.stands_for_target(&value), self.plain(value)?))) {
            Ok((true, Value { ty: Type::Record(_), .. })) => return described("is associated".to_owned()),
            Ok((_, value)) => value,
            Err(why @ (Absent::NotAllocated | Absent::NotAssociated)) => {
                return described(format!("is {why}"));
            }
            Err(_) => return None,
        };
        let elements =
            |count: u64| described(format!("has {count} element{}", if count == 1 { "" } else { "s" }));
        match &value.ty {
            Type::Pointer(_) => Some(self.pointer_gist(self.word(&value.place).ok()?)),
            Type::Array(array) if array.column_major => {
                described(format!("has the bounds {}", array.shape()))
            }
            Type::Array(array) => elements(array.count()?),
            Type::Record(_) => match self.contents(&value, 0)?.ok()? {
                Contents::Items { count, .. } => elements(count?),
                _ => None,
            },
            _ => Some(self.text(Ok(value))).filter(|text| !text.starts_with('<')).map(Gist::Equals),
        }
    }

    /// Where the data of a pointer, an array or a reference is. A container keeps that in its first word.
    pub fn leads_to(&self, expression: &str) -> Option<u64> {
        let value = self.evaluate(expression).and_then(|value| self.plain(value)).ok()?;
        match value.ty {
            Type::Pointer(_) => self.word(&value.place).ok(),
            Type::Record(_) if self.contents(&value, 0).is_some() => self.word(&value.place).ok(),
            _ => value.address(),
        }
    }

    /// What two names of one object share. A structure has its first member's address, but not its size.
    pub fn identity(&self, value: &Value) -> Option<(u64, u64, bool)> {
        Some((value.address()?, self.size_of(&value.ty).ok()?, value.ty.scalar().is_some()))
    }

    /// The expression itself, and if it is a structure or points to one, its members.
    pub fn parts(&self, expression: &str) -> Vec<String> {
        let members = || {
            let value = self.evaluate(expression).and_then(|value| self.plain(value)).ok()?;
            let (separator, value) = match value.ty {
                Type::Pointer(_) => ("->", self.dereference(&value).ok()?),
                _ => (if self.is_fortran() { "%" } else { "." }, value),
            };
            let Type::Record(die) = value.ty else { return None };
            let record = self.record(die).ok()?;
            let names =
                record.fields.iter().filter_map(|field| field.name).filter(|name| !name.starts_with('_'));
            Some(
                names
                    .take(MOST_PARTS)
                    .map(|name| format!("{expression}{separator}{name}"))
                    .collect::<Vec<_>>(),
            )
        };
        std::iter::once(expression.to_owned()).chain(members().unwrap_or_default()).collect()
    }
}
