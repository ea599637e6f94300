//! DWARF, read one compilation unit at a time and only where an address asks for it.

mod data;
mod die;
mod file;
mod functions;
mod lines;
mod ranges;
mod search;
mod split;
mod unit;

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub use die::Die;
use file::DwarfFile;
pub use functions::SourceFrame;
pub use lines::{Line, Row, SourceFile, normalize, normalize_path};
use ranges::RangeMap;
pub use unit::{Language, Unit};

use crate::elf::ElfAddr;
use crate::elf::image::Image;

pub struct DebugInfo {
    file: &'static DwarfFile,
    binary_path: PathBuf,
    is_cubin: bool,
    /// Unit offsets by address, from `.debug_aranges`.
    indexed: OnceCell<RangeMap<usize>>,
    /// The same from the units themselves, for those that the index leaves out, as Clang's are.
    scanned: OnceCell<RangeMap<usize>>,
    package: OnceCell<Option<gimli::DwarfPackage<crate::Reader>>>,
    problems: &'static RefCell<BTreeSet<String>>,
}

impl DebugInfo {
    pub(crate) fn load(
        image: &Image,
        supplement: Option<&Image>,
        binary_path: &Path,
        problems: &'static RefCell<BTreeSet<String>>,
    ) -> &'static Self {
        crate::leak(Self {
            file: DwarfFile::load(image, supplement),
            binary_path: binary_path.to_owned(),
            is_cubin: image.is_cubin(),
            indexed: OnceCell::new(),
            scanned: OnceCell::new(),
            package: OnceCell::new(),
            problems,
        })
    }

    fn indexed(&self) -> &RangeMap<usize> {
        self.indexed.get_or_init(|| {
            let mut ranges = Vec::new();
            let mut headers = self.file.dwarf.debug_aranges.headers();
            while let Ok(Some(header)) = headers.next() {
                let mut entries = header.entries();
                while let Ok(Some(entry)) = entries.next() {
                    ranges.push((entry.range(), header.debug_info_offset().0));
                }
            }
            RangeMap::new(ranges)
        })
    }

    /// In a cubin only the functions have ranges.
    fn ranges_of_unit(&self, offset: usize) -> Vec<gimli::Range> {
        if !self.is_cubin {
            return self.file.ranges_of_unit(offset);
        }
        self.file.unit(offset).map(|unit| unit.functions().ranges().collect()).unwrap_or_default()
    }

    fn scanned(&self) -> &RangeMap<usize> {
        self.scanned.get_or_init(|| {
            let indexed: BTreeSet<usize> = self.indexed().values().copied().collect();
            let offsets = self.file.unit_offsets().iter().filter(|offset| !indexed.contains(offset));
            let ranges =
                offsets.flat_map(|&at| self.ranges_of_unit(at).into_iter().map(move |range| (range, at)));
            RangeMap::new(ranges.collect())
        })
    }

    /// Where a unit's entries are in a split file, this gives that one.
    fn full_unit(&self, offset: usize) -> Option<&'static Unit> {
        let unit = self.file.unit(offset)?;
        Some(unit.split.get_or_init(|| split::load(self, unit)).unwrap_or(unit))
    }

    pub fn unit_at(&self, address: ElfAddr) -> Option<&'static Unit> {
        self.full_unit(*self.indexed().at(address.0).or_else(|| self.scanned().at(address.0))?)
    }

    /// The code from the compilers that `admit` accepts, in order. Only padding lies within a span.
    pub fn spans_from(&self, admit: impl Fn(&str) -> bool) -> Vec<std::ops::Range<u64>> {
        const LONGEST_PADDING: u64 = 15;
        let is_admitted = |offset| Some(admit(self.full_unit(offset)?.root()?.text(gimli::DW_AT_producer)?));
        let ranges = self.indexed().ranges().zip(self.indexed().values());
        let mut spans: Vec<std::ops::Range<u64>> = Vec::new();
        for (range, _) in ranges.filter(|(_, offset)| is_admitted(**offset) == Some(true)) {
            match spans.last_mut().filter(|last| range.begin <= last.end.saturating_add(LONGEST_PADDING)) {
                Some(last) => last.end = last.end.max(range.end),
                None => spans.push(range.begin..range.end),
            }
        }
        spans
    }

    /// Every unit, parsed as the iterator reaches it.
    pub fn units(&self) -> impl Iterator<Item = &'static Unit> {
        self.file.unit_offsets().iter().filter_map(|&offset| self.full_unit(offset))
    }

    pub(crate) fn frames_at(&self, address: ElfAddr) -> Vec<SourceFrame> {
        self.unit_at(address).map(|unit| functions::frames_at(unit, address)).unwrap_or_default()
    }
}
