//! The DWARF sections of one file, and the units that have been read from them.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use gimli::{
    DebugInfoOffset, DebugTypeSignature, Dwarf, LittleEndian, SectionId, UnitHeader, UnitOffset, UnitType,
};

use super::{Die, Unit};
use crate::Reader;
use crate::elf::image::Image;

pub struct DwarfFile {
    pub dwarf: Arc<Dwarf<Reader>>,
    pub supplement: Option<&'static DwarfFile>,
    offsets: OnceCell<Vec<usize>>,
    units: RefCell<HashMap<usize, Option<&'static Unit>>>,
    type_units: OnceCell<HashMap<DebugTypeSignature, TypeUnit>>,
}

struct TypeUnit {
    header: UnitHeader<Reader>,
    entry: UnitOffset,
    unit: OnceCell<Option<&'static Unit>>,
}

pub fn section(image: &Image, name: Option<&str>) -> Reader {
    let mut parts = name.map(|name| image.sections_named(name)).unwrap_or_default();
    // In a `.dwo` file GCC gives each type unit a section. The compilation unit's comes last, and must keep
    // its offsets.
    parts.reverse();
    Reader::new(if let [only] = parts[..] { only } else { parts.concat().leak() }, LittleEndian)
}

pub fn sections(image: &Image, name: impl Fn(SectionId) -> Option<&'static str>) -> Dwarf<Reader> {
    // Macros can be large, and we never read them.
    let name = |id| name(id).filter(|_| !matches!(id, SectionId::DebugMacro | SectionId::DebugMacinfo));
    let Ok(dwarf) = Dwarf::load(|id| Ok::<_, Infallible>(section(image, name(id))));
    dwarf
}

impl DwarfFile {
    pub fn new(dwarf: Dwarf<Reader>, supplement: Option<&'static DwarfFile>) -> &'static Self {
        let (offsets, type_units) = (OnceCell::new(), OnceCell::new());
        crate::leak(Self {
            dwarf: Arc::new(dwarf),
            supplement,
            offsets,
            units: RefCell::default(),
            type_units,
        })
    }

    pub fn load(image: &Image, supplement: Option<&Image>) -> &'static Self {
        let mut dwarf = sections(image, |id| Some(id.name()));
        let supplement = supplement.map(|image| Self::load(image, None));
        dwarf.sup = supplement.map(|file| file.dwarf.clone());
        Self::new(dwarf, supplement)
    }

    fn headers(&self) -> impl Iterator<Item = UnitHeader<Reader>> {
        let mut headers = self.dwarf.units();
        std::iter::from_fn(move || headers.next().ok()?)
    }

    pub fn unit_offsets(&self) -> &[usize] {
        let offset = |header: UnitHeader<Reader>| Some(header.offset().as_debug_info_offset()?.0);
        self.offsets.get_or_init(|| self.headers().filter_map(offset).collect())
    }

    pub fn parse_unit(&self, offset: usize) -> Option<gimli::Unit<Reader>> {
        self.dwarf.unit(self.dwarf.debug_info.header_from_offset(DebugInfoOffset(offset)).ok()?).ok()
    }

    /// Does not keep the unit, since this is asked of all of them.
    pub fn ranges_of_unit(&self, offset: usize) -> Vec<gimli::Range> {
        let mut ranges = self.parse_unit(offset).and_then(|unit| {
            let root = unit.entry(UnitOffset(unit.header.header_size())).ok()?;
            super::die::ranges_of(unit.unit_ref(&self.dwarf), &root)
        });
        std::iter::from_fn(|| ranges.as_mut()?.next().ok()?).collect()
    }

    pub fn unit(&'static self, offset: usize) -> Option<&'static Unit> {
        let parse = || Some(Unit::new(self, self.parse_unit(offset)?, None));
        *self.units.borrow_mut().entry(offset).or_insert_with(parse)
    }

    pub fn entry(&'static self, offset: DebugInfoOffset) -> Option<Die> {
        let offsets = self.unit_offsets();
        let unit = self.unit(*offsets[..offsets.partition_point(|&start| start <= offset.0)].last()?)?;
        Die::at(unit, offset.to_unit_offset(&unit.raw.header)?)
    }

    /// A type that `-fdebug-types-section` has moved to a unit of its own.
    pub fn type_with_signature(&'static self, signature: DebugTypeSignature) -> Option<Die> {
        let type_units = self.type_units.get_or_init(|| {
            let mut in_own_section = self.dwarf.type_units();
            let headers = self.headers().chain(std::iter::from_fn(|| in_own_section.next().ok()?));
            let described = |header: UnitHeader<Reader>| match header.type_() {
                UnitType::Type { type_signature, type_offset }
                | UnitType::SplitType { type_signature, type_offset } => {
                    Some((type_signature, TypeUnit { header, entry: type_offset, unit: OnceCell::new() }))
                }
                _ => None,
            };
            headers.filter_map(described).collect()
        });
        let found = type_units.get(&signature)?;
        let parse = || Some(Unit::new(self, self.dwarf.unit(found.header).ok()?, None));
        Die::at((*found.unit.get_or_init(parse))?, found.entry)
    }
}
