//! A unit's table of source lines.

use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use super::Unit;
use super::ranges::RangeMap;
use crate::elf::ElfAddr;

#[derive(Debug)]
pub struct SourceFile {
    pub path: String,
    /// Of the text that was compiled, where the compiler recorded it.
    pub md5: Option<[u8; 16]>,
}

/// A place in the source. A line or column of 0 is unknown.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub file: &'static SourceFile,
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub address: u64,
    pub file: u32,
    pub line: u32,
    pub column: u32,
    /// A good place for a breakpoint on its line.
    pub is_statement: bool,
    pub ends_prologue: bool,
    /// Tells apart the blocks of one line; 0 if it has only one.
    pub discriminator: u16,
}

pub struct LineTable {
    rows: Vec<Row>,
    sequences: RangeMap<Range<usize>>,
}

impl LineTable {
    pub(super) fn read(unit: &Unit) -> Self {
        let (mut rows, mut sequences, mut first) = (Vec::<Row>::new(), Vec::new(), 0);
        let mut program = unit.raw.line_program.clone().map(|program| program.rows());
        while let Some((_, row)) = program.as_mut().and_then(|program| program.next_row().ok()?) {
            if !row.end_sequence() {
                let column =
                    if let gimli::ColumnType::Column(column) = row.column() { column.get() } else { 0 };
                let line = row.line().map_or(0, |line| line.get() as u32);
                rows.push(Row {
                    address: row.address(),
                    file: row.file_index() as u32,
                    line,
                    column: column as u32,
                    is_statement: row.is_stmt(),
                    ends_prologue: row.prologue_end(),
                    discriminator: row.discriminator() as u16,
                });
            } else if let Some(start) = rows.get(first) {
                sequences
                    .push((gimli::Range { begin: start.address, end: row.address() }, first..rows.len()));
                first = rows.len();
            }
        }
        Self { rows, sequences: RangeMap::new(sequences) }
    }

    /// Every row, in the order of the line program.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The rows of each stretch of code that the linker has kept.
    pub fn sequences(&self) -> impl Iterator<Item = &[Row]> {
        self.sequences.values().map(|rows| &self.rows[rows.clone()])
    }

    /// The rows of the stretch of code that has `address`, by address.
    pub fn sequence_at(&self, address: ElfAddr) -> &[Row] {
        self.sequences.at(address.0).map_or(&[], |rows| &self.rows[rows.clone()])
    }

    /// Of several rows for one address, the last describes the instruction there.
    pub fn row_at(&self, address: ElfAddr) -> Option<&Row> {
        let rows = self.sequence_at(address);
        rows[..rows.partition_point(|row| row.address <= address.0)].last()
    }
}

pub(super) fn files(unit: &'static Unit) -> Vec<Option<SourceFile>> {
    let Some(header) = unit.raw.line_program.as_ref().map(|program| program.header()) else {
        return Vec::new();
    };
    let text = |value| Some(unit.reference().attr_string(value).ok()?.to_string_lossy().into_owned());
    let folder = unit.folder();
    // DWARF 5 counts files from 0, and earlier versions from 1.
    let file = |index| {
        let file = header.file(index)?;
        let directory = file.directory(header).filter(|_| file.directory_index() != 0).and_then(text);
        let path = join(&join(&folder, &directory.unwrap_or_default()), &text(file.path_name())?);
        Some(SourceFile { path, md5: Some(*file.md5()).filter(|sum| *sum != [0; 16]) })
    };
    (0..=header.file_names().len() as u64).map(file).collect()
}

pub(super) fn join(folder: &str, path: &str) -> String {
    normalize(&if path.starts_with('/') || folder.is_empty() {
        path.to_owned()
    } else {
        format!("{folder}/{path}")
    })
}

/// Resolves `.` and `..` in the text alone, since the files may be on another machine.
pub fn normalize_path(path: &Path) -> PathBuf {
    let mut plain = PathBuf::with_capacity(path.as_os_str().len());
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if plain.has_root() || plain.file_name().is_some() => _ = plain.pop(),
            _ => plain.push(part),
        }
    }
    plain
}

pub fn normalize(path: &str) -> String {
    normalize_path(Path::new(path)).to_string_lossy().into_owned()
}
