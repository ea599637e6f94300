//! Values as one line of text, in the frame's language and within a budget.

use std::fmt::Write;

use gimli::constants as dw;
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::names;

use crate::array::{Array, Pick};
use crate::containers::{Contents, Item};
use crate::letters::in_format;
use crate::location::constant;
use crate::number::beyond_double;
use crate::types::{Class, Scalar, Type};
use crate::value::Place;
use crate::{Absent, Effort, Number, Result, Scope, Value};

/// Of an array that is summarised, at least so many elements are shown.
const LEADING: u64 = 3;
const MOST_NESTING: usize = 12;
/// Values that add no text, such as empty base classes, still cost time.
const MOST_VALUES: usize = 4000;

struct Printer<'a> {
    scope: &'a Scope<'a>,
    text: String,
    /// No new part is started once the text is this long.
    width: usize,
    most_items: u64,
    /// How many more pointers may be followed on this path, and how many more elements summarised.
    hops: usize,
    elements: u64,
    depth: usize,
    values: usize,
    /// One of GDB's, for every number.
    letter: Option<char>,
    /// Counts the addresses in the text, unless they are left out.
    addresses: Option<usize>,
}

fn enumerator(die: Die, scalar: Scalar, bits: u128) -> Option<String> {
    let mask = u128::MAX >> (128 - 8 * scalar.size);
    let value =
        |die: Die| Some((die.name()?, constant(&die.attribute(dw::DW_AT_const_value)?)? as u128 & mask));
    let all: Vec<_> = die.children().into_iter().filter_map(value).collect();
    if let Some((name, _)) = all.iter().find(|(_, value)| *value == bits) {
        return Some((*name).to_owned());
    }
    let flags: Vec<_> = all.iter().filter(|(_, value)| value & bits != 0).collect();
    let is_set = all.iter().all(|(_, value)| value.count_ones() <= 1)
        && flags.iter().fold(0, |set, (_, value)| set | value) == bits;
    (is_set && bits != 0).then(|| flags.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" | "))
}

/// Escapes whatever could steer a terminal.
pub(crate) fn escaped(bytes: &[u8], quote: char) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                '"' | '\'' if letter != quote => text.push(letter),
                _ => text.extend(letter.escape_debug()),
            }
        }
        chunk.invalid().iter().for_each(|byte| text += &format!("\\x{byte:02x}"));
    }
    text
}

impl Printer<'_> {
    fn is_spent(&self) -> bool {
        self.text.len() >= self.width || self.values > MOST_VALUES
    }

    fn show(&mut self, value: Result<Value>) {
        let start = self.text.len();
        (self.depth, self.values) = (self.depth + 1, self.values + 1);
        if self.depth > MOST_NESTING {
            self.text += "...";
        } else if let Err(why) = value.and_then(|value| self.value(value)) {
            self.text.truncate(start);
            let _ = write!(self.text, "<{why}>");
        }
        self.depth -= 1;
    }

    fn number(&mut self, scalar: Scalar, place: &Place) -> Result<()> {
        let bits = self.scope.unsigned(place, scalar.size)?;
        if let Some(text) = self.letter.and_then(|letter| in_format(self.scope.target, letter, scalar, bits))
        {
            self.text += &text;
            return Ok(());
        }
        let number = Number::from_bits(scalar, bits);
        self.text += &match (scalar.class, bits) {
            (Class::Boolean, _) if self.scope.is_fortran() => format!(".{}.", bits != 0),
            (Class::Boolean, 0 | 1) => (bits == 1).to_string(),
            (Class::Character { .. }, 32..127) => format!("{bits} '{}'", escaped(&[bits as u8], '\'')),
            _ => beyond_double(scalar, bits).unwrap_or_else(|| number.text(scalar)),
        };
        Ok(())
    }

    fn quoted(&mut self, bytes: &[u8], is_whole: bool) {
        let quote = if self.scope.is_fortran() { '\'' } else { '"' };
        let _ =
            write!(self.text, "{quote}{}{quote}{}", escaped(bytes, quote), if is_whole { "" } else { "..." });
    }

    fn string(&mut self, place: &Place, length: u64) -> Result<()> {
        const LONGEST_PADDING: u64 = 4096;
        let mut bytes = vec![0; length.min(self.width as u64 + LONGEST_PADDING) as usize];
        self.scope.read(place, &mut bytes)?;
        let is_padded =
            self.scope.is_fortran() && bytes.len() as u64 == length && bytes.ends_with(&[b' '; 8]);
        let text = if is_padded { bytes.trim_ascii_end() } else { &bytes };
        let shown = &text[..text.len().min(self.width)];
        self.quoted(shown, shown.len() == text.len());
        if shown.len() as u64 != length {
            let _ = write!(self.text, " (length {length})");
        }
        Ok(())
    }

    fn behind(&mut self, target: Result<Value>) {
        self.hops -= 1;
        self.show(target);
        self.hops += 1;
    }

    fn pointer(&mut self, pointer: &Value, to: &Type, is_followed: bool) -> Result<()> {
        let (scope, place) = (self.scope, self.scope.pointee(&pointer.place)?);
        if place.address() == Some(0) {
            self.text += "NULL";
            return Ok(());
        }
        if let Some(Ok((bytes, is_whole))) = to.is_character().then(|| scope.terminated(&place, self.width)) {
            self.quoted(&bytes, is_whole);
            return Ok(());
        }
        self.text += &match (place.address(), &mut self.addresses) {
            (None, _) => "<synthetic pointer>".to_owned(),
            (Some(address), None) if scope.target.maps.at(address).is_some() => "<valid pointer>".to_owned(),
            (Some(_), None) => "<pointer to no memory>".to_owned(),
            (Some(address), Some(count)) => {
                *count += 1;
                format!("{address:#x}")
            }
        };
        if let Type::Function = to {
            let binary = place.address().and_then(|address| scope.target.binary_at(address));
            if let Some(symbol) = binary.and_then(|(binary, address)| binary.function_at(address)) {
                let _ = write!(self.text, " <{}>", names::of_symbol(symbol.name));
            }
        } else if (is_followed || place.address().is_none()) && self.hops > 0 && !matches!(to, Type::Void) {
            self.text += " -> ";
            self.behind(scope.dereference(pointer));
        }
        Ok(())
    }

    /// `is_whole` says that there are no further parts.
    fn list<T>(
        &mut self,
        parts: impl IntoIterator<Item = T>,
        is_whole: bool,
        mut show: impl FnMut(&mut Self, T),
    ) {
        let mut separator = "";
        for part in parts {
            self.text += std::mem::replace(&mut separator, ", ");
            if self.is_spent() {
                self.text += "...";
                return;
            }
            show(self, part);
        }
        if !is_whole {
            let _ = write!(self.text, "{separator}...");
        }
    }

    fn array(&mut self, array: &Array, place: &Place) -> Result<()> {
        let (scope, count) = (self.scope, array.count());
        if let ([row], true) = (&array.dimensions[..], array.element.is_character())
            && row.stride == 1
            && self.letter.is_none()
        {
            let limit = count.unwrap_or(u64::MAX).min(self.width as u64);
            let (bytes, has_end) = scope.terminated(place, limit as usize)?;
            // Arrays of bytes have the same type as strings. Only in a plain `char` is there no data after a NUL.
            let hides_data = matches!(array.element, Type::Scalar(it) if it != Scalar::CHAR)
                && (bytes.len() as i64..limit as i64)
                    .any(|at| scope.unsigned(&place.offset(at), 1).is_ok_and(|it| it != 0));
            if !bytes.is_empty()
                && !hides_data
                && str::from_utf8(&bytes)
                    .is_ok_and(|it| !it.contains(|c: char| c.is_control() && !c.is_whitespace()))
            {
                self.quoted(&bytes, has_end || Some(limit) == count);
                return Ok(());
            }
        }
        let is_whole = count.is_some_and(|count| count <= self.most_items);
        let shown = count.map_or(1, |count| if is_whole { count } else { LEADING.max(self.most_items / 16) });
        self.text += if array.column_major { "[" } else { "{" };
        if is_whole && !array.column_major && array.dimensions.len() > 1 {
            let rows = 0..array.dimensions[0].count.unwrap_or(0) as i64;
            self.list(rows, true, |this, row| this.show(scope.pick(array, place, &[Pick::One(row)])));
        } else {
            let element =
                |position| scope.object(array.element.clone(), place.offset(array.distance_to(position)));
            self.list(0..shown, is_whole, |this, position| this.show(element(position)));
        }
        self.text += if array.column_major { "]" } else { "}" };
        let is_simple = array.dimensions.len() == 1 && array.dimensions[0].lower == 1;
        let mut facts = Vec::new();
        if array.column_major && !(is_whole && is_simple) {
            facts.push(format!("bounds {}", array.shape().trim_matches(['(', ')'])));
        } else if !is_whole {
            facts.push(match (count, array.dimensions.len()) {
                (None, _) => "size unknown".to_owned(),
                (Some(count), 1) => format!("{count} elements"),
                _ => format!("shape {}", array.shape()),
            });
        }
        if let (Type::Scalar(scalar), false, Some(count)) = (&array.element, is_whole, count) {
            facts.extend(scope.summary(array, place, *scalar, self.elements));
            self.elements = self.elements.saturating_sub(count);
        }
        if !facts.is_empty() {
            let _ = write!(self.text, " ({})", facts.join("; "));
        }
        Ok(())
    }

    fn contents(&mut self, contents: Contents) -> Result<()> {
        match contents {
            Contents::Plain(value) => match &value.ty {
                Type::Pointer(to) => self.pointer(&value, to, true)?,
                _ => self.show(Ok(value)),
            },
            Contents::Maybe(Some(value)) => self.show(Ok(value)),
            Contents::Maybe(None) => self.text += "<no value>",
            Contents::Items { items, count, damage } => {
                let is_whole = count == Some(items.len() as u64);
                self.text += "{";
                self.list(items, is_whole, |this, Item { key, value }| {
                    if let Some(key) = key {
                        this.text += "[";
                        this.show(Ok(key));
                        this.text += "] = ";
                    }
                    this.show(value);
                });
                self.text += &match (damage, count) {
                    (Some(why), _) => format!("}} <{why}>"),
                    (None, Some(count)) if !is_whole => format!("}} ({count} elements)"),
                    _ => "}".to_owned(),
                };
            }
        }
        Ok(())
    }

    /// The fields of `value` with those of its bases among them.
    fn fields(
        &mut self,
        value: &Value,
        depth: usize,
        into: &mut Vec<(Option<&'static str>, Result<Value>)>,
    ) -> Result<()> {
        let Type::Record(die) = value.ty else { return Ok(()) };
        let (scope, record) = (self.scope, self.scope.record(die)?);
        let is_hidden =
            |name: &str| name.starts_with("_vptr") || (scope.is_fortran() && name.starts_with('_'));
        for field in record.fields.iter().filter(|field| !field.name.is_some_and(is_hidden)) {
            self.values += 1;
            let part = scope.field(&record, &value.place, field);
            let is_known = |base: &Value| scope.contents(base, 0).is_some();
            match part {
                Ok(base) if field.is_base && depth < MOST_NESTING && !self.is_spent() && !is_known(&base) => {
                    if let Err(why) = self.fields(&base, depth + 1, into) {
                        into.push((None, Err(why)));
                    }
                }
                // GCC names a lambda's capture of `x` `__x`.
                part if die.name().is_none() => {
                    into.push((field.name.map(|it| it.trim_start_matches("__")), part))
                }
                part => into.push((field.name, part)),
            }
        }
        Ok(())
    }

    fn record(&mut self, value: &Value, die: Die) -> Result<()> {
        if let Some(contents) = self.scope.contents(value, self.most_items) {
            return self.contents(contents?);
        }
        if let Some((name, Some(message))) = self.scope.undescribed(value) {
            let _ = write!(self.text, "{name} {{message = ");
            self.quoted(message.as_bytes(), true);
            self.text += "}";
            return Ok(());
        }
        let mut fields = Vec::new();
        self.fields(value, 0, &mut fields)?;
        if let Some(address) = value.address().filter(|_| !fields.is_empty()) {
            self.scope.read(&Place::Memory(address), &mut [0])?;
        }
        let is_fortran = self.scope.is_fortran();
        if is_fortran {
            let _ = write!(self.text, "{}(", die.name().unwrap_or(""));
        } else if let Some(name) = die.name().filter(|_| self.scope.has_vtable(die)) {
            let _ = write!(self.text, "{name} {{");
        } else {
            self.text += "{";
        }
        self.list(fields, true, |this, (name, part)| {
            if let Some(name) = name {
                let _ = write!(this.text, "{name} = ");
            }
            this.show(part);
        });
        self.text += if is_fortran { ")" } else { "}" };
        Ok(())
    }

    fn value(&mut self, value: Value) -> Result<()> {
        let scope = self.scope;
        if scope.stands_for_target(&value) {
            let target = scope.target_of(value)?;
            match self.hops {
                0 if matches!(target.ty, Type::Record(_)) => self.text += "(...)",
                0 => self.show(Ok(target)),
                _ => self.behind(Ok(target)),
            }
            return Ok(());
        }
        match &value.ty {
            Type::Enum(_, scalar) if self.letter.is_some() => self.number(*scalar, &value.place)?,
            Type::Pointer(_) if self.letter.is_some() => self.number(Scalar::SIZE, &value.place)?,
            Type::Scalar(scalar) => self.number(*scalar, &value.place)?,
            Type::Complex(part) => {
                self.text += "(";
                self.number(*part, &value.place)?;
                self.text += ", ";
                self.number(*part, &value.place.offset(part.size as i64))?;
                self.text += ")";
            }
            Type::Enum(die, scalar) => {
                match enumerator(*die, *scalar, scope.unsigned(&value.place, scalar.size)?) {
                    Some(name) => self.text += &name,
                    None => self.number(*scalar, &value.place)?,
                }
            }
            Type::Pointer(to) => self.pointer(&value, to, false)?,
            Type::Text(length) => self.string(&value.place, *length)?,
            Type::Array(array) => self.array(array, &value.place)?,
            Type::Record(die) => self.record(&value, *die)?,
            Type::Function => {
                self.pointer(&Value::pointer(Type::Function, value.address().unwrap_or(0)), &value.ty, false)?
            }
            _ => return Err(Absent::Unknown("its type is not understood")),
        }
        Ok(())
    }
}

impl Scope<'_> {
    /// The bytes before a NUL, or the first `limit`, and whether the NUL was found.
    pub(crate) fn terminated(&self, place: &Place, limit: usize) -> Result<(Vec<u8>, bool)> {
        let mut bytes = Vec::new();
        while bytes.len() < limit {
            match self.unsigned(&place.offset(bytes.len() as i64), 1) {
                Ok(0) => return Ok((bytes, true)),
                Ok(byte) => bytes.push(byte as u8),
                Err(why) if bytes.is_empty() => return Err(why),
                Err(_) => break,
            }
        }
        Ok((bytes, false))
    }

    fn printer(&self) -> Printer<'_> {
        let (width, most_items, hops) =
            if self.effort == Effort::Asked { (1000, 32, 3) } else { (100, 8, 1) };
        let elements = self.effort.most_elements();
        Printer {
            scope: self,
            text: String::new(),
            width,
            most_items,
            hops,
            elements,
            depth: 0,
            values: 0,
            letter: None,
            addresses: Some(0),
        }
    }

    /// The value, or in angle brackets why there is none.
    pub fn text(&self, value: Result<Value>) -> String {
        let mut printer = self.printer();
        printer.show(value.map(|value| self.most_derived(value)));
        printer.text
    }

    pub fn text_without_addresses(&self, value: Result<Value>) -> String {
        let mut printer = Printer { addresses: None, ..self.printer() };
        printer.show(value.map(|value| self.most_derived(value)));
        printer.text
    }

    /// For a debugger: with more of what was asked for, and its numbers in GDB's format `letter`. If the
    /// text has addresses, which differ between ranks, a second one leaves them out.
    pub fn shown(&self, value: Result<Value>, letter: Option<char>) -> (String, Option<String>) {
        let (value, letter) = (value.map(|value| self.most_derived(value)), letter.filter(|it| *it != 's'));
        let print = |addresses| {
            let mut printer = Printer { letter, addresses, ..self.printer() };
            (printer.width, printer.most_items) =
                if self.effort == Effort::Asked { (6000, 200) } else { (200, 16) };
            printer.show(value.clone());
            (printer.text, printer.addresses)
        };
        let (text, addresses) = print(Some(0));
        (text, (addresses != Some(0)).then(|| print(None).0))
    }
}
