//! Containers whose elements lie side by side, in one block or in several.

use super::{Contents, Item};
use crate::array::Array;
use crate::record::UNFAMILIAR;
use crate::types::{Scalar, Type};
use crate::value::Place;
use crate::{Absent, Number, Result, Scope, Value};

fn pointed_type(pointer: &Value) -> Result<Type> {
    if let Type::Pointer(to) = &pointer.ty { Ok((**to).clone()) } else { Err(UNFAMILIAR) }
}

impl Scope<'_> {
    fn row_at(&self, pointer: &Value, count: u64) -> Result<Contents> {
        let element = pointed_type(pointer)?;
        let (start, size) = (self.pointee(&pointer.place)?, self.size_of(&element)?);
        start.address().map_or(Ok(()), |start| self.check_length(start, count, size))?;
        Ok(Contents::Plain(Array::row(element, count, size).at(start)))
    }

    pub(super) fn vector(&self, value: &Value) -> Result<Contents> {
        let pointer = self.inner(value, &["_M_start", "__begin_"])?;
        let (start, size) = (self.word(&pointer.place)?, self.size_of(&pointed_type(&pointer)?)?.max(1));
        let end = self.inner_word(value, &["_M_finish", "__end_"])?;
        let capacity = self.inner_word(value, &["_M_end_of_storage", "__end_cap_", "__cap_"]).unwrap_or(end);
        if end < start || capacity < end || (end - start) % size != 0 {
            let length = (i128::from(end) - i128::from(start)) / i128::from(size);
            return Err(Absent::Damaged(format!("it claims a length of {length} at {start:#x}")));
        }
        self.row_at(&pointer, (end - start) / size)
    }

    pub(super) fn view(&self, value: &Value, template: &str) -> Result<Contents> {
        let pointers = ["_M_ptr", "_M_str", "_M_array", "_M_data", "__data_", "__data", "__begin_"];
        let pointer = self.inner(value, &pointers)?;
        let count =
            match self.inner_word(value, &["_M_extent_value", "_M_len", "_M_size", "__size_", "__size"]) {
                Err(why) if why == UNFAMILIAR && template == "valarray" => return self.vector(value),
                // A span of a fixed extent has that in its type alone.
                Err(why) if why == UNFAMILIAR => self.integer(&self.inner(value, &["extent"])?)? as u64,
                count => count?,
            };
        match template == "basic_string_view" && pointed_type(&pointer)?.is_character() {
            true => self.text_at(self.word(&pointer.place)?, count),
            false => self.row_at(&pointer, count),
        }
    }

    /// `vector<bool>`
    pub(super) fn bits(&self, value: &Value, limit: u64) -> Result<Contents> {
        let start = self.inner_word(value, &["_M_start", "__begin_"])?;
        let count = match self.inner(value, &["_M_finish"]) {
            Ok(end) => {
                let spare = self.integer(&self.inner(&end, &["_M_offset"])?)? as u64;
                self.word(&end.place)?.wrapping_sub(start).wrapping_mul(8).wrapping_add(spare)
            }
            Err(_) => self.inner_word(value, &["__size_"])?,
        };
        self.check_length(start, count.div_ceil(8), 1)?;
        let bit = |index: u64| {
            let byte = self.unsigned(&Place::Memory(start + index / 8), 1)?;
            Ok(Number::Integer((byte >> (index % 8) & 1) as i128).value(Scalar::BOOL))
        };
        let items = (0..count.min(limit)).map(|index| Item::from(bit(index))).collect();
        Ok(Contents::Items { items, count: Some(count), damage: None })
    }

    pub(super) fn deque(&self, value: &Value, limit: u64) -> Result<Contents> {
        let ends = self.inner(value, &["_M_start", "__map_"])?;
        let element = self.argument(value, 0)?;
        let size = self.size_of(&element)?.max(1);
        // The table of blocks, the elements in a block, and the position of the first element.
        let (blocks, per_block, first, count) = match self.inner(value, &["_M_finish"]) {
            Ok(finish) => {
                let per_block = (512 / size).max(1);
                let position = |end: &Value| {
                    let distance =
                        self.inner_word(end, &["_M_cur"])?.wrapping_sub(self.inner_word(end, &["_M_first"])?);
                    Ok::<_, Absent>((self.inner_word(end, &["_M_node"])?, distance / size))
                };
                let ((blocks, first), (last_block, last)) = (position(&ends)?, position(&finish)?);
                let whole = (last_block.wrapping_sub(blocks) / 8).wrapping_mul(per_block);
                (blocks, per_block, first, whole.wrapping_add(last).wrapping_sub(first))
            }
            Err(_) => (
                self.inner_word(&ends, &["__begin_"])?,
                if size < 256 { 4096 / size } else { 16 },
                self.inner_word(value, &["__start_"])?,
                self.inner_word(value, &["__size_"])?,
            ),
        };
        self.check_length(blocks, first.saturating_add(count) / per_block, 8)?;
        let item = |index: u64| {
            let position = first.wrapping_add(index);
            let block = self.word_at(blocks, (position / per_block).wrapping_mul(8) as i64)?;
            self.object(
                element.clone(),
                Place::Memory(block.wrapping_add((position % per_block).wrapping_mul(size))),
            )
        };
        let items = (0..count.min(limit)).map(|index| Item::from(item(index))).collect();
        Ok(Contents::Items { items, count: Some(count), damage: None })
    }
}
