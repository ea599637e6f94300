//! Finds the text of an assertion among a cubin's string literals. The driver prints it, and leaves
//! it out of the dump.

use std::collections::BTreeSet;

use super::{Cubin, RELOCATIONS, Symbol};
use crate::elf::Section;

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect()
}

impl Cubin<'_> {
    /// The driver moves each literal to a place of its own, so only their sizes lead back to them.
    fn literals(&self) -> Vec<&str> {
        let (entries, decode) = self.symbol_entries();
        let is_literal = |it: &Symbol| it.name.starts_with("$str");
        let sizes: BTreeSet<u64> =
            entries.map(decode).filter(is_literal).map(|it| it.range.end - it.range.start).collect();
        let pieces = self.named(".nv.global.init").split(|&byte| byte == 0);
        let texts = pieces.filter(|it| sizes.contains(&(it.len() as u64 + 1))).flat_map(str::from_utf8);
        texts.filter(|text| !text.is_empty() && !text.contains(char::is_control)).collect()
    }

    /// The sizes of the literals whose addresses the code takes before `pc`, the nearest first.
    fn literals_before(&self, pc: u64) -> Vec<u64> {
        let Some(function) = self.functions_at(pc).pop() else { return Vec::new() };
        let tables =
            self.table.all().filter(|it| RELOCATIONS.contains(&it.kind) && it.info == function.section);
        let mut uses: Vec<_> =
            tables.flat_map(|it| it.rows(self.bytes)).map(|it| (it.u64(0), it.u32(12))).collect();
        // Some drivers add the function's address to the offsets.
        let offset = |at: u64| at.checked_sub(function.range.start).unwrap_or(at);
        uses.retain(|(at, _)| offset(*at) < pc - function.range.start);
        uses.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
        let (entries, decode) = self.symbol_entries();
        let entries: Vec<_> = entries.collect();
        // An assertion has three, each in two halves, and the call has its own.
        let symbols =
            uses.iter().take(16).filter_map(|(_, index)| entries.get(*index as usize).copied().map(&decode));
        symbols.filter(|it| it.name.starts_with("$str")).map(|it| it.range.end - it.range.start).collect()
    }

    /// The literals whose addresses are at these offsets in constant bank 4. Empty if one is in doubt.
    pub fn literals_in_slots(&self, slots: &[u64]) -> Vec<&str> {
        let is_table =
            |it: &Section| RELOCATIONS.contains(&it.kind) && self.name_of(it).ends_with(".nv.constant4");
        let relocations = self.table.all().filter(is_table).flat_map(|it| it.rows(self.bytes));
        let indices: BTreeSet<usize> =
            relocations.filter(|it| slots.contains(&it.u64(0))).map(|it| it.u32(12) as usize).collect();
        let ((entries, decode), literals) = (self.symbol_entries(), self.literals());
        let symbols =
            entries.enumerate().filter(|(index, _)| indices.contains(index)).map(|(_, it)| decode(it));
        let text = |symbol: Symbol| {
            let size = symbol.range.end - symbol.range.start;
            let sized: BTreeSet<&str> =
                literals.iter().copied().filter(|it| it.len() as u64 + 1 == size).collect();
            sized.first().copied().filter(|_| sized.len() == 1)
        };
        symbols.filter(|it| it.name.starts_with("$str")).map(text).collect::<Option<_>>().unwrap_or_default()
    }

    /// `pc` is the call that reports the failure, and `source` the statement there, if it can be read.
    pub fn assertion(&self, pc: u64, source: Option<&str>) -> Option<String> {
        let literals = self.literals();
        let conditions: Vec<&str> =
            literals.iter().copied().filter(|it| !self.lines().names_a_file(it)).collect();
        let in_source = || {
            // Projects have macros of their own, such as `KERNEL_ASSERT`.
            let source = squeezed(source?).replace("ASSERT(", "assert(");
            conditions.iter().copied().find(|text| source.contains(&format!("assert({})", squeezed(text))))
        };
        let by_size = || {
            let sized =
                |size| literals.iter().copied().filter(|it| it.len() as u64 + 1 == size).collect::<Vec<_>>();
            let mut nearest = self.literals_before(pc).into_iter().map(sized);
            match nearest.find(|texts| texts.is_empty() || texts.iter().any(|it| conditions.contains(it)))?[..]
            {
                [text] => Some(text),
                _ => None,
            }
        };
        let only = || match conditions[..] {
            [text] if !self.imports("vprintf") => Some(text),
            _ => None,
        };
        in_source().or_else(by_size).or_else(only).map(str::to_owned)
    }
}
