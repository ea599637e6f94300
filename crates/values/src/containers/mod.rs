//! The contents of the C++ library's types, as libstdc++ and libc++ lay them out.
//!
//! A type counts as the library's if it has the library's reserved member names. Where two names
//! are given, the first is libstdc++'s.

mod nodes;
mod sequences;
mod wrappers;

use rankscope_inspect::dwarf::Die;

use crate::record::UNFAMILIAR;
use crate::types::Type;
use crate::value::Place;
use crate::{Absent, Result, Scope, Value};

/// How far a list or a map is walked for one of its elements.
pub const MOST_ITEMS: u64 = 1 << 20;

pub struct Item {
    pub key: Option<Value>,
    pub value: Result<Value>,
}

impl From<Result<Value>> for Item {
    fn from(value: Result<Value>) -> Self {
        Self { key: None, value }
    }
}

pub enum Contents {
    /// The container is as good as this array, string or pointer.
    Plain(Value),
    /// The first items, and how many there are, where the container says so.
    Items { items: Vec<Item>, count: Option<u64>, damage: Option<Absent> },
    /// An `optional` or a `variant`.
    Maybe(Option<Value>),
}

/// Clang leaves the members of `std::string` out of the debug info, so we go by the ABI.
#[derive(Clone, Copy)]
pub enum StringAbi {
    Gnu,
    Llvm,
}

impl StringAbi {
    pub fn of(die: Die) -> Option<Self> {
        thread_local! {
            static KNOWN: std::cell::RefCell<std::collections::HashMap<Die, Option<StringAbi>>> = Default::default();
        }
        die.name()
            .filter(|name| name.starts_with("basic_string<char,") && name.contains("::allocator<char>"))?;
        let read = || match die.qualified_name()?.split("::basic_string<").next()? {
            "std::__cxx11" => Some(Self::Gnu),
            "std::__1" => Some(Self::Llvm),
            _ => None,
        };
        KNOWN.with_borrow_mut(|known| *known.entry(die).or_insert_with(read))
    }

    pub fn size(self) -> u64 {
        match self {
            Self::Gnu => 32,
            Self::Llvm => 24,
        }
    }
}

impl Scope<'_> {
    fn argument(&self, container: &Value, index: usize) -> Result<Type> {
        let Type::Record(die) = container.ty else { return Err(UNFAMILIAR) };
        self.record(die)?.arguments.get(index).cloned().ok_or(UNFAMILIAR)
    }

    fn inner_word(&self, value: &Value, names: &[&str]) -> Result<u64> {
        self.word(&self.inner(value, names)?.place)
    }

    /// Whether the last of `count` things of `size` bytes is in memory at all.
    fn check_length(&self, start: u64, count: u64, size: u64) -> Result<()> {
        let end = count.checked_mul(size).and_then(|length| start.checked_add(length));
        let is_mapped = |address| self.target.maps.at(address).is_some();
        match end {
            Some(end) if end == start || (is_mapped(start) && is_mapped(end - 1)) => Ok(()),
            _ => Err(Absent::Damaged(format!("it claims a length of {count} at {start:#x}"))),
        }
    }

    fn text_at(&self, start: u64, length: u64) -> Result<Contents> {
        self.check_length(start, length, 1)?;
        Ok(Contents::Plain(Value { ty: Type::Text(length), place: Place::Memory(start) }))
    }

    fn string(&self, place: &Place, abi: StringAbi) -> Result<Contents> {
        let word = |offset| self.word(&place.offset(offset));
        match abi {
            StringAbi::Gnu => self.text_at(word(0)?, word(8)?),
            // The lowest bit says that the text is on the heap.
            StringAbi::Llvm => match self.unsigned(place, 1)? as u64 {
                first if first & 1 == 1 => self.text_at(word(16)?, word(8)?),
                first @ 0..=44 => {
                    Ok(Contents::Plain(Value { ty: Type::Text(first / 2), place: place.offset(1) }))
                }
                first => Err(Absent::Damaged(format!("it claims a length of {}", first / 2))),
            },
        }
    }

    /// None if `value` is no container that we know. At most `limit` items are visited.
    pub(crate) fn contents(&self, value: &Value, limit: u64) -> Option<Result<Contents>> {
        let Type::Record(die) = value.ty else { return None };
        if let Some(abi) = StringAbi::of(die) {
            return Some(self.string(&value.place, abi));
        }
        let (template, arguments) = die.name()?.split_once('<')?;
        let contents = match template {
            "vector" if arguments.starts_with("bool,") => self.bits(value, limit),
            "vector" => self.vector(value),
            "array" => self.inner(value, &["_M_elems", "__elems_"]).map(Contents::Plain),
            "span" | "basic_string_view" | "initializer_list" | "valarray" => self.view(value, template),
            "deque" => self.deque(value, limit),
            "list" | "forward_list" => self.list(value, template == "list", limit),
            "map" | "multimap" | "set" | "multiset" => self.tree(value, template.ends_with("map"), limit),
            "unordered_map" | "unordered_multimap" | "unordered_set" | "unordered_multiset" => {
                self.hash_table(value, template.ends_with("map"), limit)
            }
            "unique_ptr" => self.unique_pointer(value),
            "shared_ptr" => self.shared_pointer(value),
            "weak_ptr" => self.weak_pointer(value),
            "optional" => self.optional(value),
            "variant" => self.variant(value),
            "tuple" => self.tuple(value),
            "complex" => self.complex(value),
            "atomic" => self.inner(value, &["_M_i", "_M_p", "_M_fp", "__a_value"]).map(Contents::Plain),
            _ => return None,
        };
        Some(contents).filter(|contents| !matches!(contents, Err(why) if *why == UNFAMILIAR))
    }

    /// The array, string, pointer or number that `value` stands for, or else `value`.
    pub(crate) fn plain(&self, value: Value) -> Result<Value> {
        match self.contents(&value, 0) {
            Some(Ok(Contents::Plain(inner))) => Ok(inner),
            Some(Err(why)) => Err(why),
            _ => self.target_of(value),
        }
    }
}
