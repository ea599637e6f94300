//! A debugging information entry, as a handle that is cheap to copy.

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset, constants as dw};

use super::{Line, Unit};
use crate::Reader;
use crate::elf::ElfAddr;

/// Bounds every chain of references and every descent, which damaged files can make endless.
pub const MOST_DEPTH: usize = 128;

#[derive(Clone, Copy)]
pub struct Die {
    pub unit: &'static Unit,
    pub offset: UnitOffset,
    pub tag: DwTag,
}

impl PartialEq for Die {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.unit, other.unit) && self.offset == other.offset
    }
}

impl Eq for Die {}

impl std::hash::Hash for Die {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (std::ptr::from_ref(self.unit), self.offset).hash(state);
    }
}

/// gimli adds a length to its start without a check.
pub(super) fn ranges_of(
    unit: gimli::UnitRef<Reader>,
    entry: &DebuggingInformationEntry<Reader>,
) -> Option<gimli::RangeIter<Reader>> {
    let (mut attributes, mut start, mut length) = (entry.attrs(), 0, 0);
    while let Some(attribute) = attributes.next().ok()? {
        match (attribute.name(), attribute.value()) {
            (dw::DW_AT_low_pc, value) => start = unit.attr_address(value).ok()??,
            (dw::DW_AT_high_pc, AttributeValue::Udata(size)) => length = size,
            _ => {}
        }
    }
    start.checked_add(length).and_then(|_| unit.die_ranges(entry).ok())
}

impl Die {
    pub fn at(unit: &'static Unit, offset: UnitOffset) -> Option<Self> {
        Some(Self { unit, offset, tag: unit.raw.entry(offset).ok()?.tag() })
    }

    fn entry(self) -> Option<DebuggingInformationEntry<'static, 'static, Reader>> {
        self.unit.raw.entry(self.offset).ok()
    }

    pub fn attribute(self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.entry()?.attr_value(name).ok()?
    }

    /// This entry, then those that it is an instance or the definition of.
    pub fn with_origins(self) -> impl Iterator<Item = Die> {
        let origin =
            |die: &Die| die.follow(dw::DW_AT_abstract_origin).or_else(|| die.follow(dw::DW_AT_specification));
        std::iter::successors(Some(self), origin).take(8)
    }

    /// The attribute, with the entry that has it: its meaning depends on that entry's unit.
    pub fn inherited(self, name: DwAt) -> Option<(Die, AttributeValue<Reader>)> {
        self.with_origins().find_map(|die| Some((die, die.attribute(name)?)))
    }

    pub fn resolve(self, reference: AttributeValue<Reader>) -> Option<Die> {
        match reference {
            AttributeValue::UnitRef(offset) => Die::at(self.unit, offset),
            AttributeValue::DebugInfoRef(offset) => self.unit.file.entry(offset),
            AttributeValue::DebugInfoRefSup(offset) => self.unit.file.supplement?.entry(offset),
            AttributeValue::DebugTypesRef(signature) => self.unit.file.type_with_signature(signature),
            _ => None,
        }
    }

    pub fn follow(self, name: DwAt) -> Option<Die> {
        self.resolve(self.attribute(name)?)
    }

    pub fn text(self, name: DwAt) -> Option<&'static str> {
        self.inherited(name).and_then(|(die, value)| die.unit.string(value))
    }

    /// That of its source. A unit from link-time optimisation states one language for code of several.
    pub fn language(self) -> super::Language {
        self.with_origins().filter_map(|die| die.unit.stated_language()).last().unwrap_or_default()
    }

    pub fn name(self) -> Option<&'static str> {
        self.text(dw::DW_AT_name)
    }

    pub fn linkage_name(self) -> Option<&'static str> {
        self.text(dw::DW_AT_linkage_name).or_else(|| self.text(dw::DW_AT_MIPS_linkage_name))
    }

    pub fn number(self, name: DwAt) -> Option<u64> {
        self.inherited(name)?.1.udata_value()
    }

    pub fn flag(self, name: DwAt) -> bool {
        matches!(self.inherited(name), Some((_, AttributeValue::Flag(true))))
    }

    fn place(self, file: DwAt, line: DwAt, column: DwAt) -> Option<Line> {
        let (owner, file) = self.inherited(file)?;
        let index = if let AttributeValue::FileIndex(index) = file { index } else { file.udata_value()? };
        let number = |name| self.number(name).unwrap_or(0) as u32;
        Some(Line { file: owner.unit.file(index)?, line: number(line), column: number(column) })
    }

    pub fn declared_at(self) -> Option<Line> {
        self.place(dw::DW_AT_decl_file, dw::DW_AT_decl_line, dw::DW_AT_decl_column)
    }

    pub fn called_at(self) -> Option<Line> {
        self.place(dw::DW_AT_call_file, dw::DW_AT_call_line, dw::DW_AT_call_column)
    }

    pub fn ranges(self) -> impl Iterator<Item = gimli::Range> {
        let mut ranges = self.entry().and_then(|entry| ranges_of(self.unit.reference(), &entry));
        std::iter::from_fn(move || ranges.as_mut()?.next().ok()?)
    }

    pub fn covers(self, address: ElfAddr) -> bool {
        self.ranges().any(|range| (range.begin..range.end).contains(&address.0))
    }

    pub fn children(self) -> Vec<Die> {
        let mut found = Vec::new();
        let Ok(mut tree) = self.unit.raw.entries_tree(Some(self.offset)) else { return found };
        let Ok(root) = tree.root() else { return found };
        let mut children = root.children();
        while let Ok(Some(child)) = children.next() {
            found.push(Die { unit: self.unit, offset: child.entry().offset(), tag: child.entry().tag() });
        }
        found
    }

    /// The entries that contain this one, from the outermost inwards, without the unit's root.
    pub fn parents(self) -> Vec<Die> {
        let around = |siblings: &[Die]| {
            siblings[..siblings.partition_point(|it| it.offset <= self.offset)].last().copied()
        };
        let path = std::iter::successors(around(self.unit.top_level()), |parent| around(&parent.children()));
        path.take_while(|die| *die != self).take(MOST_DEPTH).collect()
    }

    /// With the namespaces and classes around it, as C++ writes it.
    pub fn qualified_name(self) -> Option<String> {
        let mut name = String::new();
        for parent in self.with_origins().last()?.parents() {
            match parent.tag {
                dw::DW_TAG_namespace => name += parent.name().unwrap_or("(anonymous namespace)"),
                dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type => {
                    name += parent.name().unwrap_or("{unnamed}");
                }
                dw::DW_TAG_subprogram => name += parent.name().unwrap_or("{unnamed}"),
                _ => continue,
            }
            name += "::";
        }
        Some(name + self.name()?)
    }
}
