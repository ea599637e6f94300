//! One compilation unit.

use std::cell::OnceCell;

use gimli::{AttributeValue, UnitOffset, constants as dw};

use super::file::DwarfFile;
use super::lines::{self, Line, LineTable, SourceFile};
use super::ranges::RangeMap;
use super::{Die, functions};
use crate::Reader;
use crate::elf::ElfAddr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Language {
    #[default]
    C,
    Cpp,
    Fortran,
}

pub struct Unit {
    pub(super) file: &'static DwarfFile,
    pub(crate) raw: gimli::Unit<Reader>,
    /// Of a split unit: what was left in the binary, which has the line table.
    skeleton: Option<&'static Unit>,
    pub(super) split: OnceCell<Option<&'static Unit>>,
    files: OnceCell<Vec<Option<SourceFile>>>,
    lines: OnceCell<LineTable>,
    functions: OnceCell<RangeMap<UnitOffset>>,
    top_level: OnceCell<Vec<Die>>,
}

impl Unit {
    pub(super) fn new(
        file: &'static DwarfFile,
        raw: gimli::Unit<Reader>,
        skeleton: Option<&'static Unit>,
    ) -> &'static Self {
        crate::leak(Self {
            file,
            raw,
            skeleton,
            split: OnceCell::new(),
            files: OnceCell::new(),
            lines: OnceCell::new(),
            functions: OnceCell::new(),
            top_level: OnceCell::new(),
        })
    }

    pub fn reference(&'static self) -> gimli::UnitRef<'static, Reader> {
        self.raw.unit_ref(&self.file.dwarf)
    }

    pub fn root(&'static self) -> Option<Die> {
        Die::at(self, UnitOffset(self.raw.header.header_size()))
    }

    /// The children of the root.
    pub fn top_level(&'static self) -> &'static [Die] {
        self.top_level.get_or_init(|| self.root().map(Die::children).unwrap_or_default())
    }

    pub fn language(&'static self) -> Language {
        self.stated_language().unwrap_or_default()
    }

    /// A partial unit, as `dwz` makes them, states none: it has that of the unit which imports it.
    pub fn stated_language(&'static self) -> Option<Language> {
        let AttributeValue::Language(code) = self.root()?.attribute(dw::DW_AT_language)? else { return None };
        // The numbers are those that DWARF 6 adds: Fortran 2018 and 2023; C++17, 20 and 23, and HIP.
        Some(match (code.static_string().unwrap_or(""), code.0) {
            (name, _) if name.contains("Fortran") => Language::Fortran,
            (_, 0x2d | 0x3f) => Language::Fortran,
            (name, _) if name.contains("plus_plus") => Language::Cpp,
            (_, 0x2a | 0x2b | 0x3a | 0x30) => Language::Cpp,
            _ => Language::C,
        })
    }

    pub(crate) fn string(&self, value: AttributeValue<Reader>) -> Option<&'static str> {
        std::str::from_utf8(self.file.dwarf.attr_string(&self.raw, value).ok()?.slice()).ok()
    }

    /// Where the compiler ran.
    pub fn folder(&self) -> String {
        let folder = self.raw.comp_dir.or(self.skeleton.and_then(|skeleton| skeleton.raw.comp_dir));
        folder.map(|folder| folder.to_string_lossy().into_owned()).unwrap_or_default()
    }

    /// The file that was compiled. A unit from link-time optimisation has none.
    pub fn source(&self) -> Option<String> {
        let name = self.raw.name.filter(|name| name.slice() != b"<artificial>")?;
        Some(lines::join(&self.folder(), &name.to_string_lossy()))
    }

    fn with_lines(&'static self) -> &'static Unit {
        self.skeleton.unwrap_or(self)
    }

    /// By the numbers that rows and entries use.
    pub fn files(&'static self) -> &'static [Option<SourceFile>] {
        let unit = self.with_lines();
        unit.files.get_or_init(|| lines::files(unit))
    }

    pub fn file(&'static self, index: u64) -> Option<&'static SourceFile> {
        self.files().get(usize::try_from(index).ok()?)?.as_ref()
    }

    pub fn line_table(&'static self) -> &'static LineTable {
        let unit = self.with_lines();
        unit.lines.get_or_init(|| LineTable::read(unit))
    }

    pub fn line_at(&'static self, address: ElfAddr) -> Option<Line> {
        let row = self.line_table().row_at(address)?;
        Some(Line { file: self.file(row.file.into())?, line: row.line, column: row.column })
    }

    pub(super) fn functions(&'static self) -> &'static RangeMap<UnitOffset> {
        self.functions.get_or_init(|| functions::index(self))
    }

    /// The functions that have code, and the inlined calls.
    pub fn instances(&'static self) -> Vec<Die> {
        functions::with_code(self, &[dw::DW_TAG_subprogram, dw::DW_TAG_inlined_subroutine])
    }

    /// Whether some variable moves about, as it does only in optimised code.
    pub fn has_location_lists(&self) -> bool {
        let is_list = |it: &gimli::AttributeSpecification| {
            let forms = [dw::DW_FORM_sec_offset, dw::DW_FORM_loclistx, dw::DW_FORM_data4];
            it.name() == dw::DW_AT_location && forms.contains(&it.form())
        };
        (1..).map_while(|code| self.raw.abbreviations.get(code)).any(|it| it.attributes().iter().any(is_list))
    }

    pub fn function_at(&'static self, address: ElfAddr) -> Option<Die> {
        Die::at(self, *self.functions().at(address.0)?)
    }
}
