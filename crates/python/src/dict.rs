//! Dictionaries, and the tables of keys that the instances of a class share.

use crate::interpreter::Interpreter;
use crate::layout::{DICT_KEYS, DICT_VALUES};
use crate::object::{Kind, Object};

/// The hash of a string differs from process to process, so a search goes through the entries.
pub const MOST_ENTRIES: u64 = 1 << 20;

/// The keys and values of a dictionary or an instance.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    python: &'a Interpreter<'a>,
    first_key: u64,
    entry_size: u64,
    count: u64,
    /// Where the keys are shared, the values lie in an array of their own.
    values: Option<u64>,
    /// For shared keys: the first of the bytes that list this owner's entries, and the step to the next.
    order: Option<(u64, i64)>,
}

impl<'a> Table<'a> {
    /// From a `PyDictKeysObject` and, if it is shared, a `PyDictValues`.
    pub fn new(python: &'a Interpreter<'a>, keys: u64, values: Option<u64>) -> Option<Self> {
        let at = |offset| keys.wrapping_add(offset);
        let (entries, has_hashes, mut count) = if python.minor >= 11 {
            let index_bytes = 1_u64.checked_shl(python.number(at(9), 1)? as u32)?;
            (at(32).checked_add(index_bytes)?, python.number(at(10), 1)? == 0, python.word(at(24))?)
        } else {
            let slots = python.word(at(8))?;
            let width = [1, 2, 4].into_iter().find(|width| slots >> (8 * width) == 0).unwrap_or(8);
            (at(40).checked_add(slots.checked_mul(width)?)?, true, python.word(at(32))?)
        };
        let (mut values, mut order) = (values, None);
        match (values, python.minor) {
            (Some(header), 13..) => {
                let (first, capacity) = (header.checked_add(8)?, python.number(header, 1)?);
                count = python.number(header + 1, 1)?;
                (values, order) = (Some(first), Some((first.checked_add(8 * capacity)?, 1)));
            }
            (Some(first), 11 | 12) => {
                count = python.number(first.checked_sub(2)?, 1)?;
                order = Some((first.checked_sub(3)?, -1));
            }
            _ => {}
        }
        let (first_key, entry_size) = if has_hashes { (entries.checked_add(8)?, 24) } else { (entries, 16) };
        Some(Self { python, first_key, entry_size, count, values, order })
    }

    /// Whether [`Self::entries`] gives all of them.
    pub fn is_searchable(self) -> bool {
        self.count <= MOST_ENTRIES
    }

    pub fn entries(self) -> impl Iterator<Item = (Object<'a>, Object<'a>)> {
        let python = self.python;
        let read = move |position: u64| {
            let index = match self.order {
                Some((first, step)) => python.number(first.wrapping_add_signed(step * position as i64), 1)?,
                None => position,
            };
            let key = self.first_key.wrapping_add(index * self.entry_size);
            let value = self.values.map_or(key.wrapping_add(8), |values| values.wrapping_add(8 * index));
            python.word(key).zip(python.word(value))
        };
        let pointers = (0..self.count.min(MOST_ENTRIES)).map_while(read);
        pointers.filter_map(move |(key, value)| python.object(key).zip(python.object(value)))
    }

    pub fn get(self, name: &str) -> Option<Object<'a>> {
        self.entries().find(|(key, _)| key.is_text(name)).map(|(_, value)| value)
    }
}

impl<'a> Object<'a> {
    pub fn table(self) -> Option<Table<'a>> {
        let values = self.of_kind(Kind::Dict)?.word(DICT_VALUES)?;
        Table::new(self.python, self.word(DICT_KEYS)?, (values != 0).then_some(values))
    }

    /// The value under a string, if the object is a dictionary.
    pub fn get(self, name: &str) -> Option<Object<'a>> {
        self.table()?.get(name)
    }
}
