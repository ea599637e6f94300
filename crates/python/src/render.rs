//! Writes values much as `repr` does, within a few lines however large or cyclic they are.

use std::cmp::Ordering;

use crate::array::{Array, spell_shape};
use crate::number::Number;
use crate::object::{Kind, Object};
use crate::value::Value;

const MOST_ITEMS: usize = 10;
const DEEPEST: usize = 3;
/// No further item is begun once the text is this long.
const FULL_LENGTH: usize = 200;
const LONGEST_TEXT: usize = 120;
const LARGEST_SHOWN_ARRAY: u64 = 12;
/// In digits of 30 bits.
const LARGEST_SHOWN_INT: u64 = 12;
const UNREADABLE: &str = "<unreadable>";

pub fn full(value: &Value) -> String {
    let mut writer = Writer::default();
    writer.value(value);
    writer.text
}

/// A tuple's items, as the arguments of a call.
pub fn listed(tuple: Object) -> String {
    let mut writer = Writer::default();
    writer.items(["(", ")"], None, tuple.items(), Writer::item);
    writer.text
}

/// What a script has stored in the object, as keyword arguments.
pub fn attributes(object: Object) -> String {
    let mut writer = Writer::default();
    writer.items(["(", ")"], None, object.attributes(), Writer::named);
    writer.text
}

#[derive(Default)]
struct Writer {
    text: String,
    depth: usize,
    /// The objects that are being written, from the outermost.
    open: Vec<u64>,
}

/// `letters` are the first of `length`.
fn quoted(prefix: &str, letters: &str, length: u64) -> String {
    let quote = if letters.contains('\'') && !letters.contains('"') { '"' } else { '\'' };
    let mut text = format!("{prefix}{quote}");
    for letter in letters.chars().take(LONGEST_TEXT) {
        match letter {
            '\n' | '\r' | '\t' | '\\' => text.extend(letter.escape_default()),
            _ if letter == quote => text.extend(['\\', letter]),
            _ if letter.is_control() || (prefix == "b" && !letter.is_ascii()) => {
                text += &format!("\\x{:02x}", u32::from(letter));
            }
            _ => text.push(letter),
        }
    }
    text.push(quote);
    if length > LONGEST_TEXT as u64 { format!("{text}... (length {length})") } else { text }
}

fn quoted_bytes(bytes: &[u8], length: u64) -> String {
    quoted("b", &bytes.iter().take(LONGEST_TEXT).map(|&byte| char::from(byte)).collect::<String>(), length)
}

fn large_int(object: Object) -> Option<String> {
    const BILLION: u64 = 1_000_000_000;
    let (is_negative, count) = object.sign_and_digits()?;
    if count > LARGEST_SHOWN_INT {
        return Some(format!("<int of about {} digits>", (count as f64 * 30.0 * 2_f64.log10()) as u64));
    }
    let (mut digits, mut decimal) = (object.digits(count)?, String::new());
    while digits.iter().any(|&digit| digit != 0) {
        let mut rest = 0;
        for digit in &mut digits {
            let both = rest << 30 | u64::from(*digit);
            (*digit, rest) = ((both / BILLION) as u32, both % BILLION);
        }
        decimal.insert_str(0, &format!("{rest:09}"));
    }
    Some(format!("{}{}", if is_negative { "-" } else { "" }, decimal.trim_start_matches('0')))
}

/// How many elements are of some sort, and the position of the first.
#[derive(Default)]
struct Tally {
    count: u64,
    first: Option<u64>,
}

impl Tally {
    fn add(&mut self, position: u64) {
        self.count += 1;
        self.first = Some(self.first.map_or(position, |first| first.min(position)));
    }

    fn describe(&self, sort: &str, array: &Array) -> Option<String> {
        let indices: Vec<String> = array.indices(self.first?).iter().map(u64::to_string).collect();
        Some(format!("{} {sort} (first at [{}])", self.count, indices.join(", ")))
    }
}

fn summary(array: &Array) -> Vec<String> {
    let (mut nan, mut infinite, mut true_ones) = <(Tally, Tally, Tally)>::default();
    let mut range: Option<(Number, Number)> = None;
    let scanned = array.scan(|position, number| match (number, &mut range) {
        // Nearly all elements of most arrays.
        (Number::Float(it, _), Some((Number::Float(least, _), Number::Float(most, _))))
            if (*least..=*most).contains(&it) => {}
        (Number::Bool(true), _) => true_ones.add(position),
        _ if number.is_nan() => nan.add(position),
        _ if number.is_infinite() => infinite.add(position),
        (Number::Complex(..), _) => {}
        (_, Some((least, _))) if number.compare(*least) == Some(Ordering::Less) => *least = number,
        (_, Some((_, most))) if number.compare(*most) == Some(Ordering::Greater) => *most = number,
        (_, Some(_)) => {}
        (_, None) => range = Some((number, number)),
    });
    let Ok(scanned) = scanned else { return vec!["elements unreadable".to_owned()] };
    let extent = match range {
        Some((Number::Bool(_), _)) => (true_ones.count == 0).then(|| "all False".to_owned()),
        range => range.map(|(least, most)| format!("range {least} to {most}")),
    };
    let limit = (scanned < array.size()).then(|| format!("in the first {scanned} elements in memory"));
    let tallies = [(true_ones, "True"), (nan, "NaN"), (infinite, "infinite")];
    extent
        .into_iter()
        .chain(tallies.iter().filter_map(|(tally, sort)| tally.describe(sort, array)))
        .chain(limit)
        .collect()
}

/// `numbers` is not empty.
fn nested(shape: &[u64], numbers: &[Number]) -> String {
    let Some((&extent, inner)) = shape.split_first() else { return numbers[0].to_string() };
    let rows: Vec<String> =
        numbers.chunks(numbers.len() / extent as usize).map(|row| nested(inner, row)).collect();
    format!("[{}]", rows.join(", "))
}

impl Writer {
    fn value(&mut self, value: &Value) {
        match value {
            Value::None => self.text += "None",
            Value::Number(number) => self.text += &number.to_string(),
            Value::Text(text) => self.text += &quoted("", text, text.chars().count() as u64),
            Value::Bytes(bytes) => self.text += &quoted_bytes(bytes, bytes.len() as u64),
            Value::List(items) => self.items(["[", "]"], Some(items.len() as u64), items.iter(), Self::value),
            Value::Tuple(items) => {
                let end = if items.len() == 1 { ",)" } else { ")" };
                self.items(["(", end], Some(items.len() as u64), items.iter(), Self::value);
            }
            Value::Slice(_) => self.text += "<slice>",
            Value::Array(array) => self.array(array),
            Value::Object(object) if self.open.contains(&object.address) => self.text += "...",
            Value::Object(object) => {
                self.open.push(object.address);
                if self.object(*object).is_none() {
                    self.text += UNREADABLE;
                }
                self.open.pop();
            }
        }
    }

    fn items<T>(
        &mut self,
        [start, end]: [&str; 2],
        length: Option<u64>,
        items: impl Iterator<Item = T>,
        write: impl Fn(&mut Self, T),
    ) {
        self.text += start;
        self.depth += 1;
        let (mut items, mut written) = (items.peekable(), 0);
        while written < MOST_ITEMS && self.depth <= DEEPEST && self.text.len() < FULL_LENGTH {
            let Some(item) = items.next() else { break };
            self.text += if written > 0 { ", " } else { "" };
            write(self, item);
            written += 1;
        }
        let is_cut = items.peek().is_some() || length > Some(written as u64);
        if is_cut {
            self.text += if written > 0 { ", ..." } else { "..." };
        }
        self.depth -= 1;
        self.text += end;
        if let Some(length) = length.filter(|_| is_cut && self.depth == 0) {
            self.text += &format!(" (length {length})");
        }
    }

    fn item(&mut self, object: Object) {
        self.value(&Value::of(object));
    }

    fn named(&mut self, (name, object): (String, Object)) {
        self.text.extend(name.chars().take(LONGEST_TEXT).filter(|it| !it.is_control()).chain(['=']));
        self.item(object);
    }

    /// Writes nothing where it fails.
    fn object(&mut self, object: Object) -> Option<()> {
        let (class, kind, length) = (object.class()?.type_name()?, object.kind(), object.length());
        let call = format!("{class}(");
        let is_derived = !["list", "tuple", "dict", "set"].contains(&class.as_str());
        let wrapped = |start: &str, end: &str| match is_derived {
            true => [format!("{call}{start}"), format!("{end})")],
            false => [start.to_owned(), end.to_owned()],
        };
        match kind {
            Kind::Int => self.text += &large_int(object)?,
            Kind::Str => self.text += &quoted("", &object.text(LONGEST_TEXT)?, length?),
            Kind::Bytes => self.text += &quoted_bytes(&object.bytes(LONGEST_TEXT)?, length?),
            Kind::ByteArray => {
                self.text += &format!("{call}{})", quoted_bytes(&object.bytes(LONGEST_TEXT)?, length?))
            }
            Kind::Tuple if is_derived && object.tuple_fields().is_some() => {
                self.items(
                    [&call, ")"],
                    length,
                    object.tuple_fields()?.into_iter().zip(object.items()),
                    Self::named,
                );
            }
            Kind::List | Kind::Tuple => {
                let [start, end] = match (kind, length?) {
                    (Kind::List, _) => wrapped("[", "]"),
                    (_, 1) => wrapped("(", ",)"),
                    _ => wrapped("(", ")"),
                };
                self.items([&start, &end], length, object.items(), Self::item);
            }
            Kind::Set if length? == 0 => self.text += &format!("{call})"),
            Kind::Set => {
                let [start, end] = wrapped("{", "}");
                self.items([&start, &end], length, object.set_members(), Self::item);
            }
            Kind::Dict => {
                let [start, end] = wrapped("{", "}");
                self.items([&start, &end], length, object.table()?.entries(), |writer, (key, value)| {
                    writer.item(key);
                    writer.text += ": ";
                    writer.item(value);
                });
            }
            Kind::Range => {
                let is_usual_step = |(name, it): &(String, Object)| name == "step" && it.integer() == Some(1);
                let bounds = object.members().filter(|it| !is_usual_step(it)).map(|(_, bound)| bound);
                self.items([&call, ")"], None, bounds, Self::item);
            }
            Kind::Exception => {
                let arguments =
                    object.python.object_in(object.address, object.python.layout.exception_arguments)?;
                self.items([&call, ")"], None, arguments.items(), Self::item);
            }
            Kind::Type => self.text += &format!("<class '{}'>", object.type_name()?),
            Kind::Module => {
                let name = object.own_dict()?.get("__name__")?.name()?;
                self.text += &format!("<module {}>", quoted("", &name, 0));
            }
            Kind::Other if object.attributes().next().is_some() => {
                self.items([&call, ")"], None, object.attributes(), Self::named);
            }
            _ => self.text += &format!("<{class}>"),
        }
        Some(())
    }

    fn array(&mut self, array: &Array) {
        let is_small = (1..=LARGEST_SHOWN_ARRAY).contains(&array.size());
        let first = match is_small.then(|| array.numbers().ok()).flatten() {
            Some(numbers) => nested(&array.shape(), &numbers),
            None => format!("shape={}", spell_shape(&array.shape())),
        };
        let is_shown = !first.starts_with("shape");
        let mut parts = vec![first];
        parts.extend(array.type_name.iter().map(|name| format!("dtype={name}")));
        // A container may hold many arrays, and a summary reads all of one.
        if !is_shown && self.depth == 0 && array.is_numeric() {
            parts.extend(summary(array));
        }
        self.text += &format!("{}({})", array.subclass().as_deref().unwrap_or("array"), parts.join(", "));
    }
}
