//! Types as the source writes them: GDB's `whatis` and `ptype`.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use gimli::constants as dw;
use rankscope_inspect::dwarf::{Die, Language};

use crate::expression::{Expression, Node, Subscript};
use crate::location::constant;
use crate::types::{Class, MOST_NESTING, Scalar, Type, type_entry};
use crate::value::{Place, invalid};
use crate::{Absent, Result, Scope, Value};

const MOST_LINES: usize = 400;
const MOST_ENTRIES: usize = 20_000;

thread_local! {
    static QUALIFIED: RefCell<HashMap<Die, Option<String>>> = RefCell::default();
}

fn keyword(die: Die) -> Option<&'static str> {
    Some(match die.tag {
        dw::DW_TAG_structure_type => "struct",
        dw::DW_TAG_class_type => "class",
        dw::DW_TAG_union_type => "union",
        dw::DW_TAG_enumeration_type => "enum",
        _ => return None,
    })
}

/// Without the standard library's inner namespaces and default arguments.
fn as_written(name: String) -> String {
    const DEFAULTS: [&str; 6] = ["allocator", "char_traits", "less", "hash", "equal_to", "default_delete"];
    let mut name = name.replace("__cxx11::", "").replace("std::__1::", "std::");
    for default in DEFAULTS.map(|default| format!(", std::{default}<")) {
        while let Some(start) = name.find(&default).filter(|_| name.starts_with("std::")) {
            let mut depth = 0;
            let closes = |letter| {
                depth += i32::from(letter == '<') - i32::from(letter == '>');
                letter == '>' && depth == 0
            };
            let Some(length) = name[start..].find(closes) else { break };
            name.replace_range(start..=start + length, "");
        }
    }
    name.replace(" >", ">").replace("basic_string<char>", "string")
}

/// GCC puts the words of C's integer types in an order that nobody writes.
fn base_name(name: &str) -> String {
    match name.strip_suffix(" int").filter(|it| it.starts_with("long") || it.starts_with("short")) {
        Some(size) => {
            size.strip_suffix(" unsigned").map_or(size.to_owned(), |size| format!("unsigned {size}"))
        }
        None => name.to_owned(),
    }
}

fn qualified(die: Die) -> Option<String> {
    let name = || die.qualified_name().map(as_written);
    match die.unit.language() {
        Language::Cpp if die.tag != dw::DW_TAG_base_type => {
            QUALIFIED.with_borrow_mut(|known| known.entry(die).or_insert_with(name).clone())
        }
        _ => die.name().map(base_name),
    }
}

/// Without typedefs, qualifiers and references.
fn bare(die: Die) -> Option<Die> {
    let is_wrapper = |die: &Die| {
        let tags =
            [dw::DW_TAG_typedef, dw::DW_TAG_const_type, dw::DW_TAG_volatile_type, dw::DW_TAG_restrict_type];
        tags.contains(&die.tag)
            || matches!(die.tag, dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type)
    };
    std::iter::successors(Some(die), |die| type_entry(*die)).take(MOST_NESTING).find(|die| !is_wrapper(die))
}

fn joined(base: &str, declarator: &str) -> String {
    format!("{base} {}", declarator.trim_start()).trim_end().to_owned()
}

fn scalar_name(scalar: Scalar, is_fortran: bool) -> String {
    let integer = match scalar.size {
        1 => "char",
        2 => "short",
        4 => "int",
        8 => "long",
        _ => "__int128",
    };
    match (scalar.class, scalar.size) {
        (Class::Extended, _) if is_fortran => "real(kind=10)".to_owned(),
        (Class::Character { .. }, _) if is_fortran => "character".to_owned(),
        (Class::Boolean, size) if is_fortran => format!("logical(kind={size})"),
        (_, size) if is_fortran => {
            format!("{}(kind={size})", if scalar.is_real() { "real" } else { "integer" })
        }
        (Class::Boolean, _) => "bool".to_owned(),
        (Class::Extended, _) => "long double".to_owned(),
        (Class::BrainFloat, _) => "__bf16".to_owned(),
        (Class::Float, 4) => "float".to_owned(),
        (Class::Float, 8) => "double".to_owned(),
        (Class::Float, size) => format!("_Float{}", 8 * size),
        _ => format!("{}{integer}", if scalar.is_signed() { "" } else { "unsigned " }),
    }
}

/// The bounds that are constants, as each dimension's lower bound and length.
fn bounds(array: Die, first: i128) -> Vec<(i128, Option<i128>)> {
    let dimension = |range: Die| {
        let number = |name| range.attribute(name).as_ref().and_then(constant);
        let lower = number(dw::DW_AT_lower_bound).unwrap_or(first);
        (lower, number(dw::DW_AT_count).or(number(dw::DW_AT_upper_bound).map(|upper| upper - lower + 1)))
    };
    array.children().into_iter().map(dimension).collect()
}

struct Writer<'a> {
    scope: &'a Scope<'a>,
    /// Function types branch, so a bound on depth alone would not do.
    entries: Cell<usize>,
}

impl Writer<'_> {
    fn is_spent(&self, depth: usize) -> bool {
        self.entries.replace(self.entries.get() + 1) > MOST_ENTRIES || depth > 2 * MOST_NESTING
    }

    /// With `expands`, typedefs give way to their meaning, and the type at the bottom shows its members.
    fn c(&self, ty: Option<Die>, inner: &str, expands: bool, depth: usize) -> String {
        let Some(die) = ty.map(|die| die.follow(dw::DW_AT_signature).unwrap_or(die)) else {
            return joined("void", inner);
        };
        let below = |inner: &str| self.c(type_entry(die), inner, expands, depth + 1);
        let is_pointer = type_entry(die).is_some_and(|it| it.tag == dw::DW_TAG_pointer_type);
        let qualify = |word: &str| match is_pointer {
            true => below(&format!(" {}", joined(word, inner))),
            false => format!("{word} {}", below(inner).trim_start_matches(&format!("{word} "))),
        };
        let tight = if inner.starts_with(['*', '&']) { format!("({inner})") } else { inner.to_owned() };
        match die.tag {
            _ if self.is_spent(depth) => "...".to_owned(),
            dw::DW_TAG_pointer_type => below(&format!("*{inner}")),
            dw::DW_TAG_reference_type => below(&format!("&{inner}")),
            dw::DW_TAG_rvalue_reference_type => below(&format!("&&{inner}")),
            dw::DW_TAG_const_type => qualify("const"),
            dw::DW_TAG_volatile_type => qualify("volatile"),
            dw::DW_TAG_restrict_type => qualify("restrict"),
            dw::DW_TAG_atomic_type => qualify("_Atomic"),
            dw::DW_TAG_typedef if expands => below(inner),
            dw::DW_TAG_array_type => {
                let count =
                    |(_, count): (_, Option<i128>)| count.map_or("[]".to_owned(), |it| format!("[{it}]"));
                below(&(tight + &bounds(die, 0).into_iter().map(count).collect::<String>()))
            }
            dw::DW_TAG_subroutine_type | dw::DW_TAG_subprogram => {
                let parameter = |it: Die| match it.tag {
                    dw::DW_TAG_formal_parameter if !it.flag(dw::DW_AT_artificial) => {
                        Some(self.c(type_entry(it), "", false, depth + 1))
                    }
                    dw::DW_TAG_unspecified_parameters => Some("...".to_owned()),
                    _ => None,
                };
                let all: Vec<String> =
                    super::functions::declaration(die).children().into_iter().filter_map(parameter).collect();
                below(&format!(
                    "{tight}({})",
                    if all.is_empty() { "void".to_owned() } else { all.join(", ") }
                ))
            }
            _ => joined(&self.c_named(die, expands, depth), inner),
        }
    }

    fn c_named(&self, die: Die, expands: bool, depth: usize) -> String {
        let (name, Some(keyword)) = (qualified(die), keyword(die)) else {
            return qualified(die).unwrap_or("?".to_owned());
        };
        let head = joined(keyword, name.as_deref().unwrap_or(""));
        match name {
            _ if expands && die.tag == dw::DW_TAG_enumeration_type => {
                format!("{head} {{{}}}", enumerators(die))
            }
            _ if expands => self.c_body(die, head, depth),
            None => format!("{head} {{...}}"),
            Some(name) if die.unit.language() == Language::Cpp => name,
            Some(_) => head,
        }
    }

    fn c_body(&self, die: Die, head: String, depth: usize) -> String {
        let Ok(record) = self.scope.record(die) else {
            return format!("{head} {{\n    <incomplete type>\n}}");
        };
        let declared =
            |die: Die| self.c(type_entry(die), die.name().unwrap_or(""), die.name().is_none(), depth + 1);
        let bases = record
            .fields
            .iter()
            .filter(|it| it.is_base)
            .map(|it| self.c(type_entry(it.die), "", false, depth + 1));
        let bases = bases
            .reduce(|all, next| format!("{all}, {next}"))
            .map_or(String::new(), |all| format!(" : {all}"));
        let members = record.fields.iter().filter(|it| !it.is_base && !it.die.flag(dw::DW_AT_artificial));
        let members = members.map(|field| match field.die.number(dw::DW_AT_bit_size) {
            Some(width) => format!("{} : {width}", declared(field.die)),
            None => declared(field.die),
        });
        let statics = record.statics.iter().map(|it| format!("static {}", declared(*it)));
        let is_method = |it: &Die| it.tag == dw::DW_TAG_subprogram && !it.flag(dw::DW_AT_artificial);
        let methods =
            record.die.children().into_iter().filter(|it| is_method(it) && !head.contains(" std::"));
        let methods = methods.map(|method| {
            let name = method.name().unwrap_or("");
            let text = self.c(Some(method), name, false, depth + 1);
            let is_special =
                die.name().and_then(|it| it.split('<').next()) == Some(name.trim_start_matches('~'));
            let prefix = if method.attribute(dw::DW_AT_virtuality).is_some() { "virtual " } else { "" };
            format!("{prefix}{}", if is_special { text.trim_start_matches("void ") } else { &text })
        });
        let lines = members.chain(statics).chain(methods).take(MOST_LINES);
        let lines: String = lines.map(|line| format!("    {};\n", line.replace('\n', "\n    "))).collect();
        format!("{head}{bases} {{\n{lines}}}")
    }

    /// The type with its attributes, and the dimensions, which stand after a name.
    fn fortran(&self, ty: Option<Die>, depth: usize) -> (String, String) {
        let Some(die) = ty.and_then(bare).filter(|_| !self.is_spent(depth)) else {
            return ("type(*)".to_owned(), String::new());
        };
        let has = |name| die.attribute(name).is_some();
        let (below, shape) = match die.tag {
            dw::DW_TAG_array_type | dw::DW_TAG_pointer_type => self.fortran(type_entry(die), depth + 1),
            _ => Default::default(),
        };
        let plain = |text: String| (text, String::new());
        match (die.tag, die.name()) {
            (dw::DW_TAG_array_type, _) => {
                let dimension = |(lower, count): (i128, Option<i128>)| {
                    count.map_or(":".to_owned(), |count| format!("{lower}:{}", lower + count - 1))
                };
                let dimensions: Vec<String> = bounds(die, 1).into_iter().map(dimension).collect();
                let attributes =
                    [(dw::DW_AT_allocated, ", allocatable"), (dw::DW_AT_associated, ", pointer")];
                let attribute = attributes.iter().find(|(name, _)| has(*name)).map_or("", |it| it.1);
                (below + attribute, format!("({})", dimensions.join(",")))
            }
            (dw::DW_TAG_pointer_type, _) => (below + ", pointer", shape),
            (dw::DW_TAG_string_type, _) => {
                let length = die.number(dw::DW_AT_byte_size).filter(|_| !has(dw::DW_AT_string_length));
                plain(format!("character(len={})", length.map_or("*".to_owned(), |it| it.to_string())))
            }
            (dw::DW_TAG_structure_type, Some(name)) if name.starts_with("__class_") => {
                let (data, shape) =
                    self.fortran(die.children().first().copied().and_then(type_entry), depth + 1);
                (data.replacen("type(", "class(", 1).replace(", pointer", ""), shape)
            }
            (dw::DW_TAG_structure_type, name) => plain(format!("type({})", name.unwrap_or(""))),
            (dw::DW_TAG_subroutine_type | dw::DW_TAG_subprogram, _) => {
                let names = die.children().into_iter().filter(|it| it.tag == dw::DW_TAG_formal_parameter);
                let names: Vec<_> = names.filter_map(Die::name).filter(|it| !it.starts_with('_')).collect();
                let result =
                    type_entry(die).map(|result| self.fortran(Some(result), depth + 1).0 + " function");
                (result.unwrap_or("subroutine".to_owned()), format!("({})", names.join(", ")))
            }
            (_, name) => plain(name.unwrap_or("?").to_owned()),
        }
    }

    fn fortran_body(&self, ty: &Type) -> Option<String> {
        let die = match ty {
            Type::Record(die) => *die,
            Type::Array(array) => return self.fortran_body(&array.element),
            _ => return None,
        };
        let (record, name) = (self.scope.record(die).ok()?, die.name()?);
        let parent = record.fields.first().filter(|it| it.is_base).and_then(|it| it.name);
        let line = |field: &crate::record::Field| {
            let name = field.name.filter(|name| !field.is_base && !name.starts_with('_'))?;
            let (ty, shape) = self.fortran(type_entry(field.die), 0);
            Some(format!("    {ty} :: {name}{shape}\n"))
        };
        let lines: String = record.fields.iter().filter_map(line).take(MOST_LINES).collect();
        let extends = parent.map_or(String::new(), |parent| format!(", extends({parent})"));
        Some(format!("type{extends} :: {name}\n{lines}end type {name}"))
    }
}

fn enumerators(die: Die) -> String {
    let mut next = 0;
    let text = |it: Die| {
        let (name, value) = (it.name()?, constant(&it.attribute(dw::DW_AT_const_value)?)?);
        Some(if std::mem::replace(&mut next, value + 1) == value {
            name.to_owned()
        } else {
            format!("{name} = {value}")
        })
    };
    die.children().into_iter().filter_map(text).take(MOST_LINES).collect::<Vec<_>>().join(", ")
}

impl Scope<'_> {
    fn writer(&self) -> Writer<'_> {
        Writer { scope: self, entries: Cell::new(0) }
    }

    fn c_type(&self, ty: &Type, inner: &str, expands: bool) -> String {
        match ty {
            Type::Void => joined("void", inner),
            Type::Scalar(scalar) => joined(&scalar_name(*scalar, false), inner),
            Type::Complex(part) => joined(&format!("complex {}", scalar_name(*part, false)), inner),
            Type::Enum(die, _) | Type::Record(die) | Type::Dynamic(die) => {
                self.writer().c(Some(*die), inner, expands, 0)
            }
            Type::Pointer(to) => self.c_type(to, &format!("*{inner}"), expands),
            Type::Reference(to) => self.c_type(to, &format!("&{inner}"), expands),
            Type::Function => joined("function", inner),
            _ if inner.starts_with(['*', '&']) => self.c_type(ty, &format!("({inner})"), expands),
            Type::Array(array) => self.c_type(&array.element, &format!("{inner}{}", array.shape()), expands),
            Type::Text(length) => format!("char {inner}[{length}]"),
            Type::Unknown => joined("?", inner),
        }
    }

    fn fortran_type(&self, ty: &Type) -> (String, String) {
        let name = match ty {
            Type::Scalar(scalar) | Type::Enum(_, scalar) => scalar_name(*scalar, true),
            Type::Complex(part) => scalar_name(*part, true).replace("real", "complex"),
            Type::Text(length) => format!("character(len={length})"),
            Type::Array(array) => return (self.fortran_type(&array.element).0, array.shape()),
            Type::Record(die) | Type::Dynamic(die) => return self.writer().fortran(Some(*die), 0),
            Type::Pointer(to) | Type::Reference(to) => self.fortran_type(to).0 + ", pointer",
            Type::Function => "procedure".to_owned(),
            Type::Void | Type::Unknown => "type(*)".to_owned(),
        };
        (name, String::new())
    }

    pub(super) fn name_of_type(&self, ty: &Type) -> String {
        self.type_text(None, Some(&Value { ty: ty.clone(), place: Place::Memory(0) }), false)
    }

    /// The declared type has the names that the source uses, and the value has the bounds.
    pub(super) fn type_text(&self, declared: Option<Die>, value: Option<&Value>, expands: bool) -> String {
        let writer = self.writer();
        let function = value.filter(|it| matches!(it.ty, Type::Function)).and_then(Value::address);
        let declared = declared.or_else(|| self.function_entry(function?));
        if !self.is_fortran() {
            return match (declared, value.map(|it| &it.ty)) {
                (Some(die), Some(Type::Array(array)))
                    if die.tag == dw::DW_TAG_array_type && bounds(die, 0).len() == array.dimensions.len() =>
                {
                    writer.c(type_entry(die), &array.shape(), expands, 0)
                }
                (Some(die), _) => writer.c(Some(die), "", expands, 0),
                (None, ty) => ty.map(|ty| self.c_type(ty, "", expands)).unwrap_or_default(),
            };
        }
        let actual = value.and_then(|value| self.target_of(value.clone()).ok()).map(|value| value.ty);
        let (name, shape) = match (declared.map(|die| writer.fortran(Some(die), 0)), &actual) {
            (Some(declared), None | Some(Type::Function)) => declared,
            (Some((name, _)), Some(ty)) if !name.starts_with("character") => (name, self.fortran_type(ty).1),
            (_, Some(ty)) => self.fortran_type(ty),
            (None, None) => return String::new(),
        };
        let ty = actual.or(declared.map(Type::described_by)).filter(|_| expands);
        match ty.and_then(|ty| writer.fortran_body(&ty)) {
            Some(body) if shape.is_empty() && name.starts_with("type(") && !name.contains(',') => body,
            Some(body) => format!("{}\n{body}", joined(&name, &shape)),
            None => joined(&name, &shape),
        }
    }

    /// The entry of the type, for expressions that only name a variable or a part of one. Reads no memory.
    fn declared_type(&self, expression: &Expression) -> Option<Die> {
        let element = |base: &Expression| {
            let die = bare(self.declared_type(base)?)?;
            let is_row = die.tag == dw::DW_TAG_array_type && (self.is_fortran() || die.children().len() == 1);
            type_entry(die).filter(|_| is_row || die.tag == dw::DW_TAG_pointer_type)
        };
        let are_single = |all: &[Subscript]| all.iter().all(|it| matches!(it, Subscript::One(_)));
        let entry = Cell::new(None);
        // The search notes the entry even where the value cannot be had.
        match &expression.node {
            Node::Name(name) => _ = self.finding(&entry).lookup(name),
            Node::Member(base, name) => _ = self.finding(&entry).member(&self.declared_record(base)?, name),
            Node::Unary("*", base) => return element(base),
            Node::Index(base, subscripts) if are_single(subscripts) => return element(base),
            Node::Call(base, subscripts) if self.is_fortran() && are_single(subscripts) => {
                return element(base);
            }
            _ => return None,
        }
        let (Node::Name(name) | Node::Member(_, name)) = &expression.node else { return None };
        let is_it = |die: &Die| self.is_named(die.name(), name.rsplit("::").next().unwrap_or(name));
        type_entry(entry.get().filter(is_it)?)
    }

    /// An object without a place, of the structure that the expression is declared as or points to.
    fn declared_record(&self, expression: &Expression) -> Option<Value> {
        let ty = match Type::described_by(bare(self.declared_type(expression)?)?) {
            Type::Pointer(to) => (*to).clone(),
            other => other,
        };
        matches!(ty, Type::Record(_)).then(|| Value { ty, place: Place::holding(Vec::new()) })
    }

    /// Refuses a member that no object of the declared type can have.
    pub(super) fn check_members(&self, expression: &Expression) -> Result<()> {
        if let Node::Member(base, name) = &expression.node
            && let Some(record @ Value { ty: Type::Record(die), .. }) = self.declared_record(base)
            && !self.has_vtable(die)
            && die.name().is_none_or(|name| !name.contains('<') && !name.starts_with("__class_"))
            && matches!(self.member(&record, name), Ok(None))
        {
            return self.no_member(&record, name);
        }
        expression.clone().parts_mut().into_iter().try_for_each(|part| self.check_members(part))
    }

    /// The name of the type of `value`, which `text` has given.
    pub fn type_name(&self, text: &str, value: Option<&Value>) -> String {
        self.type_text(self.parse(text).ok().and_then(|it| self.declared_type(&it)), value, false)
    }

    fn named_type(&self, text: &str, expands: bool) -> Result<String> {
        let lower = text.to_ascii_lowercase();
        let name = match self.is_fortran() {
            true => lower.strip_prefix("type(").and_then(|it| it.strip_suffix(')')).unwrap_or(&lower),
            false => ["struct ", "class ", "union ", "enum "]
                .iter()
                .find_map(|it| text.strip_prefix(it))
                .unwrap_or(text),
        };
        let Some(die) = self.type_named(name.trim()) else {
            let cast = self.evaluate(&format!("({text}*)0")).map(|pointer| pointer.ty);
            if let Ok(Type::Pointer(to)) = cast {
                return Ok(self.c_type(&to, "", expands));
            }
            return match crate::spelling::nearest(name.trim(), self.type_names()) {
                Some(near) => {
                    invalid(format!("no variable or type is called `{name}`; did you mean `{near}`?"))
                }
                None if name != text => invalid(format!("no type is called `{name}`")),
                None => Err(Absent::NoSuchName(name.to_owned())),
            };
        };
        // As in GDB, `whatis` of a typedef goes one level down.
        let die = if die.tag == dw::DW_TAG_typedef { type_entry(die) } else { Some(die) };
        Ok(if die.is_some() { self.type_text(die, None, expands) } else { "void".to_owned() })
    }

    /// `ptype` if it `expands`, and else `whatis`. The text may be a type's name.
    pub fn describe_type(&self, text: &str, expands: bool) -> Result<String> {
        let text = text.trim();
        let parsed = self.parse(text);
        let declared = parsed.as_ref().ok().and_then(|it| self.declared_type(it));
        let is_name = parsed.as_ref().is_ok_and(|it| matches!(it.node, Node::Name(_)));
        let is_type = ["type(", "struct ", "class ", "union ", "enum "].iter().any(|it| text.starts_with(it));
        match parsed.and_then(|it| self.value_of(&it)) {
            Ok(function @ Value { ty: Type::Function, .. }) => {
                Ok(self.type_text(declared, Some(&function), false))
            }
            Ok(value) => Ok(self.type_text(declared, Some(&value), expands)),
            Err(_) if declared.is_some() => Ok(self.type_text(declared, None, expands)),
            Err(Absent::NoSuchName(_)) if is_name => self.named_type(text, expands),
            Err(_) if is_type => self.named_type(text, expands),
            Err(why) => self.named_type(text, expands).or(Err(why)),
        }
    }
}
