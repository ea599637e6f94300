//! From a name to the units that may have it, without parsing the others: the name, or its offset among
//! the strings, stands literally in the unit or in one of its tables.

use std::collections::BTreeSet;

use gimli::{Section, UnitType};
use memchr::memmem;

use super::{DebugInfo, Unit};
use crate::Reader;

/// Up to so many units, reading them all is as quick.
const FEW_UNITS: usize = 8;

/// Where the table of some kind that belongs to a unit starts.
type TableStart = fn(&gimli::Unit<Reader>) -> Option<usize>;

/// Where `text` stands with one of `ends` after it. Linkers let strings share their tails.
fn occurrences(section: &[u8], text: &str, ends: &[u8]) -> Vec<usize> {
    let has_end = |at: &usize| section.get(at + text.len()).is_some_and(|next| ends.contains(next));
    memmem::find_iter(section, text).filter(has_end).collect()
}

/// Where one of the sorted `offsets` stands as four bytes.
fn references(section: &[u8], offsets: &[usize]) -> Vec<usize> {
    match offsets {
        [] => return Vec::new(),
        [only] => return memmem::find_iter(section, &(*only as u32).to_le_bytes()).collect(),
        _ => {}
    }
    let mut may_start = vec![false; 1 << 16];
    offsets.iter().for_each(|offset| may_start[offset & 0xffff] = true);
    let is_one = |bytes: &[u8]| {
        let word = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]) as usize;
        may_start[word & 0xffff] && offsets.binary_search(&word).is_ok()
    };
    section.windows(4).enumerate().filter(|(_, bytes)| is_one(bytes)).map(|(at, _)| at).collect()
}

impl DebugInfo {
    /// Split units and `dwz` keep their strings in other files.
    fn is_searchable(&self) -> bool {
        let offsets = self.file.unit_offsets();
        let is_split = |&offset: &usize| self.file.parse_unit(offset).is_some_and(|it| it.dwo_id.is_some());
        offsets.len() > FEW_UNITS
            && self.file.supplement.is_none()
            && !offsets.iter().step_by(offsets.len() / FEW_UNITS).any(is_split)
    }

    /// Adds those of `units` whose tables hold `positions`. Linkers keep tables in the order of their units.
    fn owners(&self, units: &[usize], positions: &[usize], start: TableStart, into: &mut BTreeSet<usize>) {
        if positions.is_empty() || units.len() <= 1 {
            return into.extend(units.first().filter(|_| !positions.is_empty()));
        }
        let table = |index: usize| {
            let unit = self.file.parse_unit(units[index])?;
            Some((index, start(&unit).filter(|_| unit.header.type_() == UnitType::Compilation)?))
        };
        let Some((middle, table)) = (units.len() / 2..units.len()).find_map(table) else {
            return self.owners(&units[..units.len() / 2], positions, start, into);
        };
        let (below, above) = positions.split_at(positions.partition_point(|&at| at < table));
        self.owners(&units[..units.len() / 2], below, start, into);
        self.owners(&units[middle..], above, start, into);
    }

    fn add_units_with_string(&self, text: &str, ends: &[u8], into: &mut BTreeSet<usize>) {
        let (dwarf, units) = (&self.file.dwarf, self.file.unit_offsets());
        let entries = dwarf.debug_info.reader().slice();
        let strings = occurrences(dwarf.debug_str.reader().slice(), text, ends);
        for position in [occurrences(entries, text, ends), references(entries, &strings)].concat() {
            into.extend(units[..units.partition_point(|&start| start <= position)].last());
        }
        let in_tables = references(dwarf.debug_str_offsets.reader().slice(), &strings);
        self.owners(units, &in_tables, |unit| Some(unit.str_offsets_base.0).filter(|&it| it != 0), into);
    }

    /// The units that may have an entry with this name.
    pub fn units_with_name(&self, name: &str) -> Vec<&'static Unit> {
        if !self.is_searchable() {
            return self.units().collect();
        }
        let mut found = BTreeSet::new();
        self.add_units_with_string(name, b"\0", &mut found);
        found.into_iter().filter_map(|offset| self.full_unit(offset)).collect()
    }

    /// The units that may have code of a function with this name, which is without scopes and arguments.
    pub fn units_with_function(&self, name: &str) -> Vec<&'static Unit> {
        if !self.is_searchable() {
            return self.units().collect();
        }
        let mut found = BTreeSet::new();
        for spelling in BTreeSet::from([name.to_owned(), name.to_ascii_lowercase()]) {
            self.add_units_with_string(&spelling, b"\0<", &mut found);
        }
        // After link-time optimisation, the code is in units that name nothing themselves.
        if !found.is_empty() {
            found.extend(self.linker_units());
        }
        found.into_iter().filter_map(|offset| self.full_unit(offset)).collect()
    }

    fn linker_units(&self) -> BTreeSet<usize> {
        const NAME: &str = "<artificial>";
        let (dwarf, mut found) = (&self.file.dwarf, BTreeSet::new());
        if memmem::find(dwarf.debug_str.reader().slice(), NAME.as_bytes()).is_some() {
            self.add_units_with_string(NAME, b"\0", &mut found);
        }
        self.add_units_with_file(NAME, &mut found);
        found
    }

    fn add_units_with_file(&self, name: &str, into: &mut BTreeSet<usize>) {
        let dwarf = &self.file.dwarf;
        let (tables, strings) = (dwarf.debug_line.reader().slice(), dwarf.debug_line_str.reader().slice());
        // A file's name may have folders before it, and the string may start at any of their letters.
        let starts = |&at: &usize| memchr::memrchr(0, &strings[..at]).map_or(0, |end| end + 1)..=at;
        let offsets: BTreeSet<usize> = occurrences(strings, name, b"\0").iter().flat_map(starts).collect();
        let mut positions = references(tables, &Vec::from_iter(offsets));
        positions.extend(occurrences(tables, name, b"\0"));
        positions.sort_unstable();
        let start: TableStart = |unit| Some(unit.line_program.as_ref()?.header().offset().0);
        self.owners(self.file.unit_offsets(), &positions, start, into);
    }

    /// The units that may have code from a file with this name, which is without folders.
    pub fn units_with_file(&self, name: &str) -> Vec<&'static Unit> {
        if !self.is_searchable() {
            return self.units().collect();
        }
        let mut found = BTreeSet::new();
        self.add_units_with_file(name, &mut found);
        found.into_iter().filter_map(|offset| self.full_unit(offset)).collect()
    }
}
