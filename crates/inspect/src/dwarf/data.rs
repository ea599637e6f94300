//! From the address of a variable to its unit. Compilers index only code, but the address stands
//! literally in the unit or in the unit's table of addresses, and searching bytes is far cheaper
//! than parsing them.

use gimli::{Section, constants as dw};
use memchr::memmem;

use super::{DebugInfo, Unit};
use crate::elf::ElfAddr;

const MOST_CANDIDATES: usize = 16;

impl DebugInfo {
    /// The units that may define a variable at `address`, or at that offset in the thread-local block.
    pub fn units_with_data(&self, address: ElfAddr) -> impl Iterator<Item = &'static Unit> {
        let bytes = address.0.to_le_bytes();
        let table = self.file.dwarf.debug_addr.reader().slice();
        let in_tables = memmem::find_iter(table, &bytes).take(MOST_CANDIDATES).collect::<Vec<_>>();
        let in_tables = in_tables.into_iter().filter_map(|position| self.unit_with_table_at(position));
        let in_entries = [dw::DW_OP_addr, dw::DW_OP_const8u].into_iter().flat_map(move |operation| {
            let pattern = [&[operation.0][..], &bytes].concat();
            let entries = self.file.dwarf.debug_info.reader().slice();
            memmem::find_iter(entries, &pattern).into_owned().take(MOST_CANDIDATES).filter_map(|position| {
                let offsets = self.file.unit_offsets();
                offsets[..offsets.partition_point(|&start| start <= position)].last().copied()
            })
        });
        in_tables.chain(in_entries).filter_map(|offset| self.full_unit(offset))
    }

    /// Linkers keep the tables in the order of their units. Not every unit has one.
    fn unit_with_table_at(&self, position: usize) -> Option<usize> {
        let table = |offset: &usize| {
            Some((*offset, self.file.parse_unit(*offset)?.addr_base.0)).filter(|&(_, start)| start != 0)
        };
        let (mut rest, mut found) = (self.file.unit_offsets(), None);
        while !rest.is_empty() {
            let (below, above) = rest.split_at(rest.len() / 2);
            rest = match above.iter().find_map(table) {
                Some((offset, start)) if start <= position => {
                    found = Some(offset);
                    &above[above.partition_point(|&it| it <= offset)..]
                }
                _ => below,
            };
        }
        found
    }
}
