//! A Python object in the target, and the layouts of the built-in types.

use crate::interpreter::Interpreter;
use crate::layout::{
    FREE_THREADED_GROWTH, LIST_ITEMS, OBJECT_BODY, OBJECT_TYPE, SET_MASK, SET_TABLE, SET_USED, STRING_STATE,
    TYPE_BASE, TYPE_FLAGS, TYPE_NAME,
};

const LONGEST_NAME: usize = 4096;
const DEEPEST_INHERITANCE: usize = 64;
const MOST_SET_SLOTS: u64 = 1 << 20;
/// A length above this is garbage: it exceeds the address space.
const LARGEST_LENGTH: u64 = 1 << 47;
const HEAP_TYPE: u64 = 1 << 9;

#[derive(Clone, Copy)]
pub struct Object<'a> {
    pub python: &'a Interpreter<'a>,
    pub address: u64,
}

/// The built-in type whose layout an object has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    None,
    Bool,
    Int,
    Float,
    Complex,
    Str,
    Bytes,
    ByteArray,
    List,
    Tuple,
    Dict,
    Set,
    Range,
    Cell,
    Code,
    Traceback,
    Exception,
    Type,
    Module,
    Function,
    Array,
    /// A NumPy scalar, with the letter of its type.
    Scalar(u8),
    Other,
}

fn kind_named(name: &str) -> Option<Kind> {
    Some(match name {
        "NoneType" => Kind::None,
        "bool" => Kind::Bool,
        "int" => Kind::Int,
        "float" => Kind::Float,
        "complex" => Kind::Complex,
        "str" => Kind::Str,
        "bytes" => Kind::Bytes,
        "bytearray" => Kind::ByteArray,
        "list" => Kind::List,
        "tuple" => Kind::Tuple,
        "dict" => Kind::Dict,
        "set" | "frozenset" => Kind::Set,
        "range" => Kind::Range,
        "cell" => Kind::Cell,
        "code" => Kind::Code,
        "traceback" => Kind::Traceback,
        "BaseException" => Kind::Exception,
        "type" => Kind::Type,
        "module" => Kind::Module,
        "function" | "builtin_function_or_method" | "method" | "numpy.ufunc" => Kind::Function,
        "numpy.ndarray" => Kind::Array,
        _ => Kind::Scalar(crate::array::letter_of(name.strip_prefix("numpy.")?)?),
    })
}

impl<'a> Object<'a> {
    /// `offset` is as in a build with the GIL.
    pub fn at(self, offset: u64) -> u64 {
        self.address.wrapping_add(offset).wrapping_add(if self.python.is_free_threaded {
            FREE_THREADED_GROWTH
        } else {
            0
        })
    }

    pub fn word(self, offset: u64) -> Option<u64> {
        self.python.word(self.at(offset))
    }

    pub fn field(self, offset: u64) -> Option<Object<'a>> {
        self.python.object_at(self.at(offset))
    }

    pub fn class(self) -> Option<Object<'a>> {
        self.field(OBJECT_TYPE)
    }

    /// Of a type.
    pub fn type_name(self) -> Option<String> {
        // The names of built-in types are constants, which a core leaves out.
        let bytes = self.python.target.code(self.word(TYPE_NAME)?, 128);
        let name = bytes.split(|&byte| byte == 0).next().filter(|it| !it.is_empty())?;
        String::from_utf8(name.to_vec()).ok().filter(|name| !name.contains(char::is_control))
    }

    pub fn class_name(self) -> String {
        self.class().and_then(Object::type_name).unwrap_or_else(|| "unreadable".to_owned())
    }

    /// Of a type: whether it was made at run time, as every class in a script is.
    pub fn is_heap_type(self) -> bool {
        self.word(TYPE_FLAGS).is_some_and(|flags| flags & HEAP_TYPE != 0)
    }

    /// The object's class, and those from which it inherits its layout.
    pub fn lineage(self) -> impl Iterator<Item = Object<'a>> {
        std::iter::successors(self.class(), |class| class.field(TYPE_BASE)).take(DEEPEST_INHERITANCE)
    }

    pub fn kind(self) -> Kind {
        // A script may call its own class `list`, but cannot put a dot into the name by accident.
        let of = |class: Object| {
            kind_named(&class.type_name().filter(|name| !class.is_heap_type() || name.contains('.'))?)
        };
        let Some(class) = self.class() else { return Kind::Other };
        let find = || self.lineage().find_map(of).unwrap_or(Kind::Other);
        *self.python.kinds.borrow_mut().entry(class.address).or_insert_with(find)
    }

    pub fn of_kind(self, kind: Kind) -> Option<Self> {
        (self.kind() == kind).then_some(self)
    }

    /// Of a built-in container or string.
    pub fn length(self) -> Option<u64> {
        let place = match self.kind() {
            Kind::Str | Kind::Bytes | Kind::ByteArray | Kind::List | Kind::Tuple | Kind::Dict => OBJECT_BODY,
            Kind::Set => SET_USED,
            _ => return None,
        };
        self.word(place).filter(|&length| length < LARGEST_LENGTH)
    }

    /// Of a list or tuple: where its pointers are.
    pub fn items_address(self) -> Option<u64> {
        match self.kind() {
            Kind::List => self.word(LIST_ITEMS),
            Kind::Tuple => self.python.member(self.address, self.python.layout.tuple_items),
            _ => None,
        }
    }

    pub fn item(self, index: u64) -> Option<Object<'a>> {
        let items = self.items_address().filter(|_| Some(index) < self.length())?;
        self.python.object_at(items.wrapping_add(8 * index))
    }

    /// The items of a list or tuple, up to the first that cannot be read. The caller bounds their number.
    pub fn items(self) -> impl Iterator<Item = Object<'a>> {
        let (items, length) = self.items_address().zip(self.length()).unwrap_or_default();
        (0..length).map_while(move |index| self.python.object_at(items.wrapping_add(8 * index)))
    }

    pub fn set_members(self) -> impl Iterator<Item = Object<'a>> {
        let (table, mask) = self.word(SET_TABLE).zip(self.word(SET_MASK)).unwrap_or_default();
        let entries = (0..=mask.min(MOST_SET_SLOTS)).map(move |index| table.wrapping_add(16 * index));
        // A removed member leaves a placeholder with the hash -1.
        let in_use = entries.filter(move |entry| self.python.word(entry.wrapping_add(8)) != Some(u64::MAX));
        in_use.filter_map(move |entry| self.python.object_at(entry))
    }

    /// Of an int: whether it is negative, and how many digits of 30 bits it has.
    pub fn sign_and_digits(self) -> Option<(bool, u64)> {
        let size = self.word(OBJECT_BODY)?;
        Some(match self.python.minor {
            ..=11 => ((size as i64) < 0, (size as i64).unsigned_abs()),
            _ => (size & 3 == 2, size >> 3),
        })
    }

    /// Of an int: its digits, from the most significant.
    pub fn digits(self, count: u64) -> Option<Vec<u32>> {
        (0..count).rev().map(|index| Some(self.python.number(self.at(24 + 4 * index), 4)? as u32)).collect()
    }

    /// Of an int that has at most 120 bits.
    pub fn integer(self) -> Option<i128> {
        let (is_negative, count) = self.sign_and_digits().filter(|&(_, count)| count <= 4)?;
        let size = self.digits(count)?.into_iter().fold(0, |high, digit| high << 30 | i128::from(digit));
        Some(if is_negative { -size } else { size })
    }

    /// Of a string: its first `limit` characters.
    pub fn text(self, limit: usize) -> Option<String> {
        let (python, layout) = (self.python, self.python.layout);
        let length = self.word(OBJECT_BODY)?.min(limit as u64) as usize;
        // The first bit field, of two bits, has a whole byte in a free-threaded build.
        let state = python.number(self.at(STRING_STATE), 2)? >> if python.is_free_threaded { 6 } else { 0 };
        let (width, is_compact, is_ascii) = ((state >> 2 & 7) as usize, state & 32 != 0, state & 64 != 0);
        let data = match (is_compact, is_ascii) {
            (true, true) => python.member(self.address, layout.ascii_data),
            (true, false) => python.member(self.address, layout.unicode_data),
            (false, _) => python.pointer(self.address, layout.unicode_data),
        };
        let bytes = python.target.memory.some_bytes(data?, length * width);
        let letter = |unit: &[u8]| {
            let code = unit.iter().rev().fold(0, |high, &byte| high << 8 | u32::from(byte));
            char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let is_whole = matches!(width, 1 | 2 | 4) && bytes.len() == length * width;
        is_whole.then(|| bytes.chunks(width).map(letter).collect())
    }

    /// An identifier or a path, if the object is a string.
    pub fn name(self) -> Option<String> {
        self.of_kind(Kind::Str)?.text(LONGEST_NAME)
    }

    pub fn is_text(self, text: &str) -> bool {
        let length = text.chars().count();
        self.word(OBJECT_BODY) == Some(length as u64)
            && self.text(length).as_deref() == Some(text)
            && self.kind() == Kind::Str
    }

    /// Of bytes or a bytearray: the first `limit`.
    pub fn bytes(self, limit: usize) -> Option<Vec<u8>> {
        let (python, length) = (self.python, self.length()?.min(limit as u64) as usize);
        let data = match self.kind() {
            _ if length == 0 => return Some(Vec::new()),
            Kind::Bytes => python.member(self.address, python.layout.bytes_data)?,
            Kind::ByteArray => python.pointer(self.address, python.layout.bytearray_data)?,
            _ => return None,
        };
        Some(python.target.memory.some_bytes(data, length)).filter(|bytes| bytes.len() == length)
    }
}
