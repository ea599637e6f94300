//! Dynamic types: of C++ objects with a vtable, and of gfortran's polymorphic variables.

use gimli::constants as dw;
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::names;

use crate::array::Array;
use crate::globals::type_in;
use crate::scope::function_at;
use crate::types::{Class, MOST_NESTING, Scalar, Type};
use crate::value::Place;
use crate::{Absent, Result, Scope, Value};

const SLOTS_TRIED: i64 = 16;

/// From the end of a name such as `__vtab_REAL_8_`, for `class(*)`.
fn intrinsic(name: &str) -> Option<Type> {
    let (class, kind) = name.trim_matches('_').split_once('_')?;
    let size = kind.parse().ok().filter(|size| matches!(size, 1 | 2 | 4 | 8 | 16))?;
    Some(match class {
        "INTEGER" => Type::Scalar(Scalar { class: Class::Signed, size }),
        "LOGICAL" => Type::Scalar(Scalar { class: Class::Boolean, size }),
        "REAL" => Type::Scalar(Scalar { class: Class::Float, size }),
        "COMPLEX" => Type::Complex(Scalar { class: Class::Float, size }),
        _ => return None,
    })
}

impl Scope<'_> {
    pub(crate) fn has_vtable(&self, mut die: Die) -> bool {
        for _ in 0..MOST_NESTING {
            let Ok(record) = self.record(die) else { return false };
            let is_vtable = |name: &str| name.starts_with("_vptr.") || name.starts_with("_vptr$");
            if record.die.attribute(dw::DW_AT_containing_type).is_some()
                || record.fields.iter().any(|field| field.name.is_some_and(is_vtable))
            {
                return true;
            }
            match record.fields.first() {
                Some(field) if field.is_base => match field.ty {
                    Type::Record(base) => die = base,
                    _ => return false,
                },
                _ => return false,
            }
        }
        false
    }

    /// The name in the `std::type_info` at this address.
    pub(crate) fn type_info_name(&self, info: u64) -> Option<String> {
        let (bytes, _) = self.terminated(&Place::Memory(self.word_at(info, 8).ok()?), 1024).ok()?;
        Some(names::of_type_info(std::str::from_utf8(&bytes).ok()?))
    }

    /// A virtual function of the class leads to its entry without a search.
    fn class_with_vtable(&self, table: u64, name: &str) -> Option<Die> {
        let by_slot = |slot: i64| {
            let address = self.word_at(table, 8 * slot).ok()?;
            let loaded = self.target.load(self.target.module_at(address)?)?;
            let symbol = names::demangle_cpp(loaded.binary.function_at(loaded.in_file(address))?.name)?;
            symbol.strip_prefix(name)?.strip_prefix("::").filter(|rest| !rest.contains("::"))?;
            let class =
                function_at(loaded, loaded.in_file(address))?.with_origins().last()?.parents().pop()?;
            // The linker may have merged the function with an equal one of another class.
            let stem = class.name()?.split('<').next()?;
            name.contains(stem).then_some(class)
        };
        (0..SLOTS_TRIED).find_map(by_slot)
    }

    /// The whole object of which `value` is a base, where that can be told; else `value`.
    pub(crate) fn most_derived(&self, value: Value) -> Value {
        let find = || {
            let (Type::Record(die), Some(address)) = (&value.ty, value.address()) else { return None };
            let table = self.has_vtable(*die).then(|| self.word_at(address, 0).ok())??;
            let name = self.type_info_name(self.word_at(table, -8).ok()?)?;
            let start = address.wrapping_add(self.word_at(table, -16).ok()?);
            if start == address && Some(name.as_str()) == die.name() {
                return None;
            }
            let class = self.class_with_vtable(self.word_at(start, 0).ok()?, &name);
            let class = class.or_else(|| self.type_named(&name))?;
            Some(Value { ty: Type::described_by(class), place: Place::Memory(start) })
        };
        find().unwrap_or(value)
    }

    /// The address of `object` itself, or of its base class, by the name of the class.
    fn base_in(&self, object: Value, class: &str) -> Option<u64> {
        let mut pending = vec![object];
        for _ in 0..16 * MOST_NESTING {
            let Value { ty: Type::Record(die), place } = pending.pop()? else { continue };
            if die.name() == Some(class) {
                return place.address();
            }
            let Ok(record) = self.record(die) else { continue };
            let bases = record.fields.iter().filter(|field| field.is_base);
            pending.extend(bases.filter_map(|base| self.field(&record, &place, base).ok()));
        }
        None
    }

    /// C++ moves a pointer that is converted to a base class, or from one. Other values stay as they are.
    pub(crate) fn within_object(&self, pointer: Value, to: &Type) -> Value {
        let moved = || {
            let (Type::Pointer(from), Type::Pointer(to)) = (&pointer.ty, to) else { return None };
            let (&Type::Record(from), &Type::Record(to)) = (&**from, &**to) else { return None };
            let address = self.word(&pointer.place).ok().filter(|&it| it != 0)?;
            let at = |class, address| Value { ty: Type::Record(class), place: Place::Memory(address) };
            let moved = (self.base_in(at(from, address), to.name()?))
                .or_else(|| Some(address.wrapping_sub(self.base_in(at(to, 0), from.name()?)?)))
                // Only the whole object knows where a virtual base is.
                .or_else(|| self.base_in(self.most_derived(at(from, address)), to.name()?))?;
            Some(Value::pointer(Type::Record(to), moved))
        };
        moved().unwrap_or(pointer)
    }

    /// gfortran names the table of type `disc` in module `shapes` `__shapes_MOD___vtab_shapes_Disc`.
    fn type_with_vtab(&self, table: u64) -> Option<Type> {
        let loaded = self.target.load(self.target.module_below(table)?)?;
        let symbol = loaded
            .binary
            .variable_below(loaded.in_file(table))
            .filter(|it| loaded.live(it.address) == table)?;
        let name = symbol.name.split_once("__vtab_")?.1.split('.').next()?;
        intrinsic(name).or_else(|| {
            let name = name[name.rfind(|letter: char| letter.is_ascii_uppercase())?..].to_ascii_lowercase();
            let mut units = loaded.binary.debug_info()?.units_with_data(symbol.address);
            let die = units.find_map(|unit| type_in(unit, &name)).or_else(|| self.type_named(&name));
            die.map(Type::described_by)
        })
    }

    fn polymorphic(&self, container: &Value) -> Result<Value> {
        let data = self.inner(container, &["_data"])?;
        if matches!(data.ty, Type::Pointer(_)) && self.word(&data.place) == Ok(0) {
            return Err(Absent::NotAssociated);
        }
        let table = self.word(&self.inner(container, &["_vptr"])?.place)?;
        let dynamic = self.type_with_vtab(table);
        match &data.ty {
            Type::Pointer(declared) => {
                self.object(dynamic.unwrap_or((**declared).clone()), self.pointee(&data.place)?)
            }
            Type::Array(array) => {
                let array = Array { element: dynamic.unwrap_or(array.element.clone()), ..(**array).clone() };
                // Older versions describe the strides in elements of the declared type. The table has the true size.
                let size = self.word_at(table, 8)?.max(1);
                match array.dimensions.iter().all(|it| it.stride.unsigned_abs() % size == 0) {
                    true => Ok(array.at(data.place)),
                    false => {
                        Err(Absent::Unknown("the strides in the debug info do not fit the dynamic type"))
                    }
                }
            }
            _ => Ok(data),
        }
    }

    /// In Fortran a pointer, an allocatable scalar and a polymorphic variable stand for their targets.
    pub(crate) fn stands_for_target(&self, value: &Value) -> bool {
        self.is_fortran()
            && match &value.ty {
                Type::Pointer(to) => !matches!(**to, Type::Void | Type::Function),
                Type::Record(die) => die.name().is_some_and(|name| name.starts_with("__class_")),
                _ => false,
            }
    }

    pub(crate) fn target_of(&self, value: Value) -> Result<Value> {
        match &value.ty {
            _ if !self.stands_for_target(&value) => Ok(value),
            Type::Pointer(to) => match self.pointee(&value.place)? {
                Place::Memory(0) => Err(Absent::NotAssociated),
                place => self.target_of(self.object((**to).clone(), place)?),
            },
            _ => self.polymorphic(&value),
        }
    }
}
