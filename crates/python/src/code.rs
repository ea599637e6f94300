//! Code objects: their names, their variables, and the line of each instruction.

use crate::layout::Offset;
use crate::object::{Kind, Object};

const LARGEST_LINE_TABLE: usize = 16 << 20;
const MOST_SLOTS: usize = 4096;
const MOST_NAMES: usize = 1 << 16;
const OPTIMIZED: i32 = 1;
/// `CO_FAST_CELL | CO_FAST_FREE`
const IN_CELL: u8 = 0xc0;

#[derive(Clone, Copy)]
pub struct Code<'a>(pub Object<'a>);

/// A place for a variable in a frame.
pub struct Slot {
    pub name: String,
    /// A closure shares the variable, so the slot holds a cell.
    pub is_cell: bool,
}

impl<'a> Code<'a> {
    pub fn new(object: Object<'a>) -> Option<Self> {
        object.of_kind(Kind::Code).map(Self)
    }

    fn part(self, offset: Offset) -> Option<Object<'a>> {
        self.0.python.object_in(self.0.address, offset)
    }

    pub fn function(self) -> Option<String> {
        self.part(self.0.python.layout.code_function)?.name()
    }

    pub fn file(self) -> Option<String> {
        self.part(self.0.python.layout.code_file)?.name()
    }

    /// A function keeps its variables in slots; a module or class body keeps them in a dictionary.
    pub fn is_function(self) -> bool {
        let python = self.0.python;
        python.int(self.0.address, python.layout.code_flags).is_some_and(|flags| flags & OPTIMIZED != 0)
    }

    /// Whether it names a global or an attribute so.
    pub fn mentions(self, name: &str) -> bool {
        let names = self.part(self.0.python.layout.code_names).into_iter().flat_map(Object::items);
        names.take(MOST_NAMES).any(|it| it.is_text(name))
    }

    pub fn slots(self) -> Vec<Slot> {
        let layout = self.0.python.layout;
        let kinds = self.part(layout.code_slot_kinds).and_then(|it| it.bytes(MOST_SLOTS)).unwrap_or_default();
        let groups =
            [(layout.code_slot_names, false), (layout.code_cell_names, true), (layout.code_free_names, true)];
        let names = groups.into_iter().flat_map(|(group, is_cell)| {
            self.part(group).into_iter().flat_map(Object::items).map(move |name| (name, is_cell))
        });
        let slot = |(index, (name, is_cell)): (usize, (Object, bool))| Slot {
            name: name.name().unwrap_or_default(),
            is_cell: is_cell || kinds.get(index).is_some_and(|kind| kind & IN_CELL != 0),
        };
        names.take(MOST_SLOTS).enumerate().map(slot).collect()
    }

    /// `offset` is in bytes, and negative before the first instruction.
    pub fn line_at(self, offset: i64) -> Option<u32> {
        let python = self.0.python;
        let first = python.int(self.0.address, python.layout.code_first_line)?.into();
        let table = self.part(python.layout.code_lines)?.bytes(LARGEST_LINE_TABLE)?;
        let line = match python.minor {
            _ if offset < 0 => first,
            9 => line_in_increments(&table, first, offset),
            10 => line_in_ranges(&table, first, offset)?,
            _ => line_in_locations(&table, first, offset)?,
        };
        u32::try_from(line).ok().filter(|&line| line != 0)
    }
}

/// `co_lnotab`: pairs of steps in the offset and the line.
fn line_in_increments(table: &[u8], mut line: i64, offset: i64) -> i64 {
    let mut start = 0;
    for pair in table.chunks_exact(2) {
        start += i64::from(pair[0]);
        if start > offset {
            break;
        }
        line += i64::from(pair[1] as i8);
    }
    line
}

/// 3.10's `co_linetable`: pairs of a range's length and the step to its line, or -128 for none.
fn line_in_ranges(table: &[u8], mut line: i64, offset: i64) -> Option<i64> {
    let mut end = 0;
    for pair in table.chunks_exact(2) {
        let step = Some(pair[1] as i8).filter(|&step| step != i8::MIN);
        end += i64::from(pair[0]);
        line += i64::from(step.unwrap_or(0));
        if end > offset {
            return step.map(|_| line);
        }
    }
    None
}

/// From 3.11 on: each entry starts with the only one of its bytes that has the top bit set.
fn line_in_locations(table: &[u8], mut line: i64, offset: i64) -> Option<i64> {
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let form = entry[0] >> 3 & 15;
        end += 2 * (i64::from(entry[0] & 7) + 1);
        line += match form {
            10..=12 => i64::from(form - 10),
            13 | 14 => signed_varint(&entry[1..])?,
            _ => 0,
        };
        if end > offset {
            return (form != 15).then_some(line);
        }
    }
    None
}

fn signed_varint(bytes: &[u8]) -> Option<i64> {
    let last = bytes.iter().take(6).position(|byte| byte & 64 == 0)?;
    let value = bytes[..=last].iter().rev().fold(0, |high, byte| high << 6 | i64::from(byte & 63));
    Some(if value & 1 == 0 { value >> 1 } else { -(value >> 1) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn locations_step_backwards_and_leave_gaps() {
        // Two instructions 100 lines on, one without a line, and one 3 lines back.
        let table = [0x80 | 13 << 3 | 1, 64 | 8, 3, 0x80 | 15 << 3, 0x80 | 13 << 3, 7];
        let lines = [0, 2, 4, 6, 8].map(|offset| line_in_locations(&table, 1, offset));
        assert_eq!(lines, [Some(101), Some(101), None, Some(98), None]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn no_table_has_a_line_beyond_its_end(table: Vec<u8>, first: i32) {
            prop_assert_eq!(line_in_ranges(&table, first.into(), i64::MAX), None);
            prop_assert_eq!(line_in_locations(&table, first.into(), i64::MAX), None);
        }
    }
}
