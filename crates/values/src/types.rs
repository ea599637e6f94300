//! Types, without their typedefs and qualifiers. Records stay in the debug info until they are needed.

use std::rc::Rc;

use gimli::{AttributeValue, constants as dw};
use rankscope_inspect::abi;
use rankscope_inspect::dwarf::{Die, Language};

use crate::array::Array;

/// Bounds every descent through types, which damaged files can make endless.
pub const MOST_NESTING: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Signed,
    Unsigned,
    Boolean,
    Character {
        signed: bool,
    },
    Float,
    /// The x87's 80 bits.
    Extended,
    /// The upper half of a `float`.
    BrainFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    pub class: Class,
    pub size: u64,
}

impl Scalar {
    pub const BOOL: Self = Self { class: Class::Boolean, size: 1 };
    pub const CHAR: Self = Self { class: Class::Character { signed: abi::IS_CHAR_SIGNED }, size: 1 };
    pub const INT: Self = Self { class: Class::Signed, size: 4 };
    pub const LONG: Self = Self { class: Class::Signed, size: 8 };
    pub const SIZE: Self = Self { class: Class::Unsigned, size: 8 };
    pub const FLOAT: Self = Self { class: Class::Float, size: 4 };
    pub const DOUBLE: Self = Self { class: Class::Float, size: 8 };
    pub const LONG_DOUBLE: Self =
        Self { class: if abi::HAS_X87 { Class::Extended } else { Class::Float }, size: 16 };

    pub fn is_real(self) -> bool {
        matches!(self.class, Class::Float | Class::Extended | Class::BrainFloat)
    }

    pub fn is_signed(self) -> bool {
        matches!(self.class, Class::Signed | Class::Character { signed: true })
    }
}

#[derive(Clone)]
pub enum Type {
    Void,
    Scalar(Scalar),
    /// Two of these.
    Complex(Scalar),
    Enum(Die, Scalar),
    Pointer(Rc<Type>),
    Reference(Rc<Type>),
    Record(Die),
    Function,
    /// An array or a Fortran string, whose extent is a fact of each object. No value has this type.
    Dynamic(Die),
    Array(Rc<Array>),
    /// A string of so many bytes.
    Text(u64),
    Unknown,
}

fn base(die: Die) -> Option<Type> {
    let AttributeValue::Encoding(encoding) = die.attribute(dw::DW_AT_encoding)? else { return None };
    let (size, name) = (die.number(dw::DW_AT_byte_size)?, die.name().unwrap_or(""));
    let is_long_double = || {
        // Clang calls every complex type `complex`. So does flang, whose wide parts are quadruple.
        (name == "complex" && die.unit.language() != Language::Fortran)
            || ["long double", "=10", "64x", "80"].iter().any(|it| name.contains(it))
    };
    let real = |size| match size {
        // flang leaves the padding out of the size.
        10 => Some(Scalar::LONG_DOUBLE),
        11..=16 if is_long_double() => Some(Scalar { size, ..Scalar::LONG_DOUBLE }),
        2 if name.contains("bf16") => Some(Scalar { class: Class::BrainFloat, size }),
        1..=16 => Some(Scalar { class: Class::Float, size }),
        _ => None,
    };
    let class = match encoding {
        dw::DW_ATE_complex_float => return real(size / 2).map(Type::Complex),
        dw::DW_ATE_float => return real(size).map(Type::Scalar),
        dw::DW_ATE_boolean => Class::Boolean,
        dw::DW_ATE_signed => Class::Signed,
        dw::DW_ATE_unsigned | dw::DW_ATE_UTF | dw::DW_ATE_address => Class::Unsigned,
        dw::DW_ATE_signed_char => Class::Character { signed: true },
        dw::DW_ATE_unsigned_char | dw::DW_ATE_ASCII => Class::Character { signed: false },
        _ => return None,
    };
    (1..=16).contains(&size).then_some(Type::Scalar(Scalar { class, size }))
}

pub fn type_entry(owner: Die) -> Option<Die> {
    let own = owner.inherited(dw::DW_AT_type).and_then(|(owner, reference)| owner.resolve(reference))?;
    // At link time GCC describes a Fortran array again, as if it were C's. The compiler's entry has the bounds.
    let compiled = || {
        let origin =
            owner.follow(dw::DW_AT_abstract_origin).filter(|it| !std::ptr::eq(it.unit, owner.unit))?;
        origin
            .follow(dw::DW_AT_type)
            .filter(|it| it.tag == own.tag && it.unit.language() == Language::Fortran)
    };
    Some((own.tag == dw::DW_TAG_array_type).then(compiled).flatten().unwrap_or(own))
}

impl Type {
    /// The type of a variable, a member, or whatever else has one.
    pub fn of(owner: Die) -> Self {
        Self::below(owner, 0)
    }

    pub fn described_by(die: Die) -> Self {
        Self::read(die, 0)
    }

    fn below(owner: Die, depth: usize) -> Self {
        type_entry(owner).map_or(Self::Void, |die| Self::read(die, depth + 1))
    }

    fn read(die: Die, depth: usize) -> Self {
        let die = die.follow(dw::DW_AT_signature).unwrap_or(die);
        match die.tag {
            _ if depth > 4 * MOST_NESTING => Self::Unknown,
            dw::DW_TAG_base_type => base(die).unwrap_or(Self::Unknown),
            dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type
            | dw::DW_TAG_atomic_type => Self::below(die, depth),
            dw::DW_TAG_pointer_type => Self::Pointer(Rc::new(Self::below(die, depth))),
            dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type => {
                Self::Reference(Rc::new(Self::below(die, depth)))
            }
            dw::DW_TAG_unspecified_type if die.name() == Some("decltype(nullptr)") => {
                Self::Pointer(Rc::new(Self::Void))
            }
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => Self::Record(die),
            dw::DW_TAG_enumeration_type => match Self::below(die, depth) {
                Self::Scalar(scalar) => Self::Enum(die, scalar),
                _ => {
                    let size = die.number(dw::DW_AT_byte_size).unwrap_or(4).clamp(1, 16);
                    Self::Enum(die, Scalar { class: Class::Signed, size })
                }
            },
            dw::DW_TAG_array_type | dw::DW_TAG_string_type => Self::Dynamic(die),
            dw::DW_TAG_subroutine_type => Self::Function,
            _ => Self::Unknown,
        }
    }

    /// How to read it as one number.
    pub fn scalar(&self) -> Option<Scalar> {
        match self {
            Self::Scalar(scalar) | Self::Enum(_, scalar) => Some(*scalar),
            Self::Pointer(_) => Some(Scalar::SIZE),
            _ => None,
        }
    }

    /// The entry of the array or string that it is, or leads to.
    pub fn extent(&self) -> Option<Die> {
        match self {
            Self::Dynamic(die) => Some(*die),
            Self::Pointer(to) | Self::Reference(to) => to.extent(),
            _ => None,
        }
    }

    pub fn is_character(&self) -> bool {
        matches!(self, Self::Scalar(Scalar { class: Class::Character { .. }, size: 1 }))
    }
}
