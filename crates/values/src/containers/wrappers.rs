//! Library types that hold one thing, or a fixed few.

use super::{Contents, Item};
use crate::record::UNFAMILIAR;
use crate::types::{MOST_NESTING, Type};
use crate::{Absent, Result, Scope, Value};

const MOST_ALTERNATIVES: i64 = 255;

impl Scope<'_> {
    pub(super) fn unique_pointer(&self, value: &Value) -> Result<Contents> {
        let holder = self.inner(value, &["_M_t", "__ptr_"])?;
        let target = match self.argument(value, 0)? {
            Type::Dynamic(array) => Type::of(array),
            single => single,
        };
        // libstdc++ puts a deleter with state before the pointer.
        let is_gnu = self.member(value, "_M_t")?.is_some();
        let offset = if is_gnu { self.size_of(&value.ty)?.saturating_sub(8) } else { 0 };
        Ok(Contents::Plain(Value {
            ty: Type::Pointer(target.into()),
            place: holder.place.offset(offset as i64),
        }))
    }

    pub(super) fn shared_pointer(&self, value: &Value) -> Result<Contents> {
        self.inner(value, &["_M_ptr", "__ptr_"]).map(Contents::Plain)
    }

    /// It keeps its address when the object is gone. The count of owners follows its block's vtable pointer.
    pub(super) fn weak_pointer(&self, value: &Value) -> Result<Contents> {
        // libc++ counts from -1.
        let (block, none) = match self.inner_word(value, &["_M_pi"]) {
            Err(why) if why == UNFAMILIAR => (self.inner_word(value, &["__cntrl_"])?, -1),
            block => (block?, 0),
        };
        if block != 0 && self.word_at(block, 8)? as i32 == none {
            return Err(Absent::Lost("expired"));
        }
        self.shared_pointer(value)
    }

    pub(super) fn optional(&self, value: &Value) -> Result<Contents> {
        match self.integer(&self.inner(value, &["_M_engaged", "__engaged_"])?)? {
            0 => Ok(Contents::Maybe(None)),
            1 => Ok(Contents::Maybe(Some(self.inner(value, &["_M_value", "__val_"])?))),
            flag => Err(Absent::Damaged(format!("its flag is {flag}"))),
        }
    }

    pub(super) fn variant(&self, value: &Value) -> Result<Contents> {
        let index = self.integer(&self.inner(value, &["_M_index", "__index"])?)?;
        if !(0..MOST_ALTERNATIVES).contains(&index) {
            return Ok(Contents::Maybe(None));
        }
        let mut rest = self.inner(value, &["_M_u", "__data"])?;
        let step = |rest: &Value, names: [&str; 2]| {
            let found = names.iter().find_map(|name| self.member(rest, name).ok()?);
            found.ok_or_else(|| Absent::Damaged(format!("it claims alternative {index}")))
        };
        for _ in 0..index {
            rest = step(&rest, ["_M_rest", "__tail"])?;
        }
        let holder = step(&rest, ["_M_first", "__head"])?;
        // libstdc++ keeps a type with a destructor as raw bytes.
        let held = match self.member(&holder, "__value")? {
            Some(held) => held,
            None => self.object(self.argument(&holder, 0)?, holder.place)?,
        };
        Ok(Contents::Maybe(Some(held)))
    }

    /// Each element is in a base class whose name starts with its position.
    pub(super) fn tuple(&self, value: &Value) -> Result<Contents> {
        let (mut found, mut pending) = (Vec::new(), vec![value.clone()]);
        for _ in 0..16 * MOST_NESTING {
            let Some(Value { ty: Type::Record(die), place }) = pending.pop() else { break };
            let (record, name) = (self.record(die)?, die.name().unwrap_or(""));
            let parts = record.fields.iter().map(|field| self.field(&record, &place, field));
            match name.strip_prefix("_Head_base<").or(name.strip_prefix("__tuple_leaf<")) {
                Some(rest) => {
                    let position = rest
                        .split(|it: char| !it.is_ascii_digit())
                        .next()
                        .and_then(|it| it.parse::<u32>().ok());
                    found.extend(parts.take(1).map(|part| (position, part)));
                }
                None => pending.extend(parts.flatten().filter(|part| matches!(part.ty, Type::Record(_)))),
            }
        }
        found.sort_by_key(|(position, _)| *position);
        let items: Vec<Item> = found.into_iter().map(|(_, value)| value.into()).collect();
        let count = Some(items.len() as u64).filter(|&count| count > 0).ok_or(UNFAMILIAR)?;
        Ok(Contents::Items { items, count: Some(count), damage: None })
    }

    pub(super) fn complex(&self, value: &Value) -> Result<Contents> {
        let first = self.inner(value, &["_M_value", "_M_real", "__re_"])?;
        let (Type::Complex(part) | Type::Scalar(part)) = first.ty else { return Err(UNFAMILIAR) };
        Ok(Contents::Plain(Value { ty: Type::Complex(part), place: first.place }))
    }
}
