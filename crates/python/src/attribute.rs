//! The attributes that an object stores, as opposed to those that code computes.

use crate::dict::Table;
use crate::layout::{
    OBJECT_BODY, TYPE_BASIC_SIZE, TYPE_DESCRIPTOR_GET, TYPE_DESCRIPTOR_SET, TYPE_DICT, TYPE_DICT_OFFSET,
    TYPE_FLAGS, TYPE_MEMBERS, TYPE_MRO,
};
use crate::object::{Kind, Object};
use crate::value::{Outcome, Problem, Value};

const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
const MOST_MEMBERS: u64 = 256;
const MOST_ANCESTORS: usize = 64;
const MEMBER_DEFINITION_SIZE: u64 = 40;
/// `T_OBJECT` and `T_OBJECT_EX`, the types of `PyMemberDef` that are pointers to objects.
const OBJECT_MEMBERS: [u64; 2] = [6, 16];

/// Where an instance keeps its attributes.
enum Storage<'a> {
    Dict(Object<'a>),
    /// An array, for the keys in the class.
    Values(u64),
}

impl<'a> Object<'a> {
    fn storage(self) -> Option<Storage<'a>> {
        let (python, class) = (self.python, self.class()?);
        let flags = class.word(TYPE_FLAGS)?;
        if python.minor < 11 || flags & MANAGED_DICT == 0 {
            let offset = class.word(TYPE_DICT_OFFSET)?;
            return match offset as i64 {
                0 => None,
                1.. => python.object_at(self.address.wrapping_add(offset)),
                // It counts from the end of an object of variable size.
                _ => {
                    let items = (self.word(OBJECT_BODY)? as i64).unsigned_abs();
                    let items = items.checked_mul(class.word(TYPE_BASIC_SIZE + 8)?)?;
                    let size =
                        class.word(TYPE_BASIC_SIZE)?.checked_add(items)?.checked_next_multiple_of(8)?;
                    python.object_at(self.address.wrapping_add(size).wrapping_add(offset))
                }
            }
            .map(Storage::Dict);
        }
        let before = |bytes: u64| python.word(self.address.wrapping_sub(bytes)).filter(|&it| it != 0);
        let dict = || python.object(before(if python.is_free_threaded { 8 } else { 24 })?).map(Storage::Dict);
        match python.minor {
            11 => before(32).map(Storage::Values).or_else(dict),
            12 => before(24)
                .filter(|it| it & 1 != 0)
                .map(|it| Storage::Values(it.wrapping_add(1)))
                .or_else(dict),
            _ => {
                let values = self.address.wrapping_add(class.word(TYPE_BASIC_SIZE)?);
                let is_valid = flags & INLINE_VALUES != 0 && python.number(values.wrapping_add(3), 1)? != 0;
                is_valid.then_some(Storage::Values(values)).or_else(dict)
            }
        }
    }

    pub fn own_dict(self) -> Option<Object<'a>> {
        match self.storage()? {
            Storage::Dict(dict) => Some(dict),
            Storage::Values(_) => None,
        }
    }

    fn own_table(self) -> Option<Table<'a>> {
        match self.storage()? {
            Storage::Dict(dict) => dict.table(),
            Storage::Values(values) => {
                let keys = self.python.pointer(self.class()?.address, self.python.layout.type_shared_keys)?;
                Table::new(self.python, keys, Some(values))
            }
        }
    }

    /// What `class` lays out in this object: its `__slots__`, or the members of a C structure.
    fn members_from(self, class: Object<'a>) -> impl Iterator<Item = (String, Option<Object<'a>>)> {
        let (python, first) = (self.python, class.word(TYPE_MEMBERS).unwrap_or(0));
        // An extension's table may be constant, and so missing from a core.
        let definitions = (0..MOST_MEMBERS).map_while(move |index| {
            let bytes = python.target.code(first.wrapping_add(index * MEMBER_DEFINITION_SIZE), 24);
            let word = |place: usize| Some(u64::from_le_bytes(*bytes.get(place..)?.first_chunk()?));
            Some((word(0).filter(|&name| name != 0)?, word(8)? & 0xffff_ffff, word(16)?))
        });
        definitions.filter(|(_, kind, _)| OBJECT_MEMBERS.contains(kind)).filter_map(
            move |(name, _, offset)| {
                let name = python.target.code(name, 128);
                let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next()?).into_owned();
                Some((name, python.object(python.word(self.address.wrapping_add(offset))?)))
            },
        )
    }

    pub fn members(self) -> impl Iterator<Item = (String, Object<'a>)> {
        self.lineage()
            .flat_map(move |class| self.members_from(class))
            .filter_map(|(name, it)| Some((name, it?)))
    }

    /// What a script has stored in the object.
    pub fn attributes(self) -> impl Iterator<Item = (String, Object<'a>)> {
        let slots = self.lineage().filter(|it| it.is_heap_type()).flat_map(move |it| self.members_from(it));
        let entries = self.own_table().into_iter().flat_map(Table::entries);
        let all = slots
            .filter_map(|(name, it)| Some((name, it?)))
            .chain(entries.filter_map(|(key, value)| Some((key.name()?, value))));
        all.filter(|(name, _)| !name.starts_with("__"))
    }

    /// Of a type: what it or an ancestor defines, and who does.
    pub fn inherited(self, name: &str) -> Option<(Object<'a>, Object<'a>)> {
        let mut ancestors = self.field(TYPE_MRO)?.items().take(MOST_ANCESTORS);
        ancestors.find_map(|class| Some((class.field(TYPE_DICT)?.get(name)?, class)))
    }

    /// Whether a class that was made at run time has its own version of a method.
    pub fn overrides(self, method: &str) -> bool {
        self.class().and_then(|class| class.inherited(method)).is_some_and(|(_, owner)| owner.is_heap_type())
    }

    fn has_slot(self, slot: u64) -> bool {
        self.class().and_then(|class| class.word(slot)).is_some_and(|function| function != 0)
    }

    pub fn attribute(self, name: &str) -> Outcome<'a> {
        let needs_code = || Problem::NeedsCode(format!("{}.{name}", self.class_name()));
        let is_type = self.kind() == Kind::Type;
        let class = if is_type { self } else { self.class().ok_or(Problem::Unreadable)? };
        let in_class = class.inherited(name).map(|(value, _)| value);
        let mut members = self.lineage().flat_map(|class| self.members_from(class));
        let is_replaced = in_class.is_some_and(|it| it.class_name() != "member_descriptor");
        if let Some((_, member)) = members.find(|(it, _)| it == name).filter(|_| !is_replaced) {
            return member.map(Value::of).ok_or(Problem::Unassigned);
        }
        // A property hides what the instance holds under the same name.
        let is_hidden = is_type || in_class.is_some_and(|it| it.has_slot(TYPE_DESCRIPTOR_SET));
        if let Some(own) = self.own_table().filter(|_| !is_hidden).and_then(|table| table.get(name)) {
            return Ok(Value::of(own));
        }
        match in_class {
            Some(it) if it.kind() == Kind::Function || !it.has_slot(TYPE_DESCRIPTOR_GET) => Ok(Value::of(it)),
            Some(_) if self.kind() != Kind::Tuple => Err(needs_code()),
            Some(_) => {
                let index = self.tuple_fields().and_then(|fields| fields.iter().position(|it| it == name));
                index.and_then(|index| self.item(index as u64)).map(Value::of).ok_or_else(needs_code)
            }
            None => Err(Problem::NotStored { class: self.class_name(), name: name.to_owned() }),
        }
    }

    /// The names in a named tuple.
    pub fn tuple_fields(self) -> Option<Vec<String>> {
        let (fields, _) = self.class()?.inherited("_fields")?;
        fields.items().take(MOST_MEMBERS as usize).map(Object::name).collect()
    }
}
