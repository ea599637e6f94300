//! Puts values into the history and into convenience variables.

use crate::types::Type;
use crate::value::Place;
use crate::{Result, Scope, Value};

const LARGEST_COPY: u64 = 64 << 10;

impl Scope<'_> {
    /// Plain data as it is now. An object that its bytes do not make up, or a large one, stays the program's.
    pub fn copy_of(&self, value: Value) -> Result<Value> {
        let value = self.detached(self.target_of(value)?)?;
        let is_plain = match &value.ty {
            Type::Function => false,
            Type::Array(array) => self.is_contiguous(array) && self.is_plain_data(&array.element),
            other => self.is_plain_data(other),
        };
        let size = self.size_of(&value.ty).ok().filter(|&size| is_plain && size <= LARGEST_COPY);
        let place = match (&value.place, size) {
            (Place::Memory(_), Some(size)) => Place::holding(self.bytes_of(&value.place, size)?),
            (Place::Memory(_), None) => value.place,
            // An assignment to the copy must not reach the register that it came from.
            (Place::Held(held, start), _) => Place::Held(held.without_home().into(), *start),
        };
        Ok(Value { ty: value.ty, place })
    }

    /// Adds to the history, if the scope has one.
    pub fn keep(&self, number: Option<u32>, value: Result<Value>) {
        self.kept.inspect(|kept| kept.add(number, value.and_then(|it| self.copy_of(it))));
    }

    /// The name of the convenience variable that `text` is, or would be once it is set.
    pub(super) fn convenience_name(&self, text: &str) -> Option<String> {
        let name = text.strip_prefix('$').filter(|_| self.kept.is_some())?.to_ascii_lowercase();
        let is_word = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
            && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
        let is_free = matches!(self.with_kept(None).evaluate(text), Err(crate::Absent::Invalid(_)));
        (is_word && is_free).then_some(name)
    }
}
