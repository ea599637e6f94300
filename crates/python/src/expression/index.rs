//! Indexing and slicing.

use super::operators;
use crate::array::Pick;
use crate::number::Number;
use crate::object::{Kind, Object};
use crate::render;
use crate::value::{MOST_ITEMS, Outcome, Problem, Value};

pub fn integer(value: &Value) -> Result<i128, Problem> {
    value.number().and_then(Number::integer).ok_or_else(|| Problem::unsupported("use as an index", &[value]))
}

fn pick(index: &Value, length: u64) -> Result<Pick, Problem> {
    let size = i128::from(length);
    let from_start = |index: i128| if index < 0 { index + size } else { index };
    let &Value::Slice([start, stop, step]) = index else {
        let index = integer(index)?;
        let within = u64::try_from(from_start(index)).ok().filter(|&it| it < length);
        return within.map(Pick::One).ok_or(Problem::OutOfRange { index, length });
    };
    let step = step.unwrap_or(1).clamp(-size - 1, size + 1);
    let (first, end) = match step {
        0 => return Err(Problem::Syntax("the step of a slice cannot be zero".to_owned())),
        1.. => (0, size),
        _ => (size - 1, -1),
    };
    let bound = |it: Option<i128>, default| {
        it.map_or(default, |it| from_start(it).clamp(first.min(end), first.max(end)))
    };
    let (start, stop) = (bound(start, first), bound(stop, end));
    Ok(Pick::Range { start, step, count: ((stop - start + step - step.signum()) / step).max(0) as u64 })
}

fn in_dict<'a>(dict: Object<'a>, key: &Value<'a>) -> Outcome<'a> {
    let (table, key) = (dict.table().ok_or(Problem::Unreadable)?, key.fetched()?);
    let mut doubt = (!table.is_searchable()).then_some(Problem::TooLarge);
    for (candidate, value) in table.entries() {
        match operators::equals(&key, &Value::of(candidate), None) {
            Ok(true) => return Ok(Value::of(value)),
            Ok(false) => {}
            Err(problem) => doubt = Some(problem),
        }
    }
    let is_read = table.entries().count() as u64 == dict.length().unwrap_or(0);
    Err(doubt.unwrap_or_else(|| {
        if is_read { Problem::NoSuchKey(render::full(&key)) } else { Problem::Unreadable }
    }))
}

/// Picks from a sequence. `collect` makes a slice's items into a value.
fn in_sequence<'a, T>(
    pick: Pick,
    item: impl Fn(usize) -> Option<T>,
    one: impl Fn(T) -> Value<'a>,
    collect: impl Fn(Vec<T>) -> Value<'a>,
) -> Outcome<'a> {
    match pick {
        Pick::One(index) => item(index as usize).map(one),
        Pick::Range { count, .. } if count > MOST_ITEMS as u64 => return Err(Problem::TooLarge),
        Pick::Range { start, step, count } => {
            let items = (0..count).map(|index| item((start + step * i128::from(index)) as usize));
            items.collect::<Option<_>>().map(collect)
        }
    }
    .ok_or(Problem::Unreadable)
}

pub fn index<'a>(base: &Value<'a>, index: &Value<'a>) -> Outcome<'a> {
    let picked = || pick(index, base.length()?);
    match base {
        Value::Object(object) if object.overrides("__getitem__") => {
            Err(Problem::NeedsCode(format!("{}.__getitem__", object.class_name())))
        }
        Value::Object(object) => match object.kind() {
            Kind::Dict => in_dict(*object, index),
            kind @ (Kind::List | Kind::Tuple) => {
                let collect = if kind == Kind::List { Value::List } else { Value::Tuple };
                in_sequence(picked()?, |at| object.item(at as u64).map(Value::of), |it| it, collect)
            }
            Kind::Str | Kind::Bytes | Kind::ByteArray => self::index(&base.fetched()?, index),
            _ => Err(Problem::unsupported("indexing", &[base])),
        },
        Value::List(items) => in_sequence(picked()?, |at| items.get(at).cloned(), |it| it, Value::List),
        Value::Tuple(items) => in_sequence(picked()?, |at| items.get(at).cloned(), |it| it, Value::Tuple),
        Value::Bytes(bytes) => in_sequence(picked()?, |at| bytes.get(at).copied(), Value::int, Value::Bytes),
        Value::Text(text) => {
            let letters: Vec<char> = text.chars().collect();
            let collect = |letters: Vec<char>| Value::Text(letters.into_iter().collect());
            in_sequence(picked()?, |at| letters.get(at).copied(), |it| Value::Text(it.into()), collect)
        }
        Value::Array(array) => {
            let indices = match index.fetched()? {
                Value::Tuple(indices) => indices,
                one => vec![one],
            };
            // To NumPy a truth value is a mask, not 0 or 1.
            let has_mask = indices.iter().any(|it| matches!(it, Value::Number(Number::Bool(_))));
            if has_mask || indices.len() > array.shape().len() {
                return Err(Problem::unsupported(&format!("the index {}", render::full(index)), &[base]));
            }
            let picks = indices.iter().zip(array.shape()).map(|(index, extent)| pick(index, extent));
            array.select(&picks.collect::<Result<Vec<_>, _>>()?)
        }
        _ => Err(Problem::unsupported("indexing", &[base])),
    }
}
