//! A cubin's line table. `-lineinfo` gives nothing else, and records inlining in it by an opcode of
//! NVIDIA's own, which gimli's rows leave out.

use std::ops::Range;

use gimli::{DebugLine, DebugLineOffset, LineInstruction, LineProgramHeader, LineRow, Reader as _};
use rankscope_inspect::dwarf::{Line, SourceFile, normalize};
use rankscope_model::units::file_name;

use super::Reader;
use crate::elf::Fields;

const INLINED_CALL: gimli::DwLne = gimli::DwLne(0x90);
const DEEPEST_INLINING: usize = 128;

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    file: usize,
    line: u32,
    /// The row of the call, counted from 1 within the sequence; 0 if this one is not inlined.
    caller: usize,
    /// The offset of the inlined function's symbol among the strings.
    function: u64,
}

struct File {
    source: &'static SourceFile,
    /// When it was compiled, or 0.
    size: u64,
}

#[derive(Default)]
pub struct LineTable {
    files: Vec<File>,
    sequences: Vec<(Range<u64>, Vec<Row>)>,
    strings: Vec<u8>,
}

/// Where the code of a line starts, or starts again.
#[derive(Clone, Copy)]
pub struct LineStart {
    pub address: u64,
    pub file: &'static str,
    pub line: u32,
}

/// A line, and the symbol of its function if that was inlined.
pub type Place = (Option<Line>, Option<String>);

fn files(header: &LineProgramHeader<Reader>) -> impl Iterator<Item = File> {
    let text = |value| match value {
        gimli::AttributeValue::String(text) => Reader::to_string_lossy(&text).into_owned(),
        _ => String::new(),
    };
    header.file_names().iter().map(move |file| {
        let (folder, name) = (file.directory(header).map(text).unwrap_or_default(), text(file.path_name()));
        let path = if folder.is_empty() || name.starts_with('/') { name } else { format!("{folder}/{name}") };
        File {
            source: Box::leak(Box::new(SourceFile { path: normalize(&path), md5: None })),
            size: file.size(),
        }
    })
}

/// Where a program's names start among the strings. It is a word after the header's list of files.
fn names_base(header: &LineProgramHeader<Reader>, program: Reader) -> Option<u64> {
    let mut rest = program;
    rest.skip(4 + 2 + 4).ok()?;
    rest.truncate(header.header_length()).ok()?;
    rest.skip(4 + usize::from(header.opcode_base())).ok()?;
    while !rest.read_null_terminated_slice().ok()?.is_empty() {}
    while !rest.read_null_terminated_slice().ok()?.is_empty() {
        (0..3).try_for_each(|_| rest.skip_leb128()).ok()?;
    }
    rest.read_u32().ok().map(u64::from)
}

impl LineTable {
    pub fn read(section: Reader, strings: &[u8]) -> Self {
        let (mut table, mut offset) = (Self { strings: strings.to_vec(), ..Self::default() }, 0);
        while offset < section.len() {
            let Ok(program) = DebugLine::from(section).program(DebugLineOffset(offset), 8, None, None) else {
                break;
            };
            let header = program.header();
            let names = names_base(header, section.range_from(offset..)).unwrap_or(0);
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            // What was read before a damaged instruction is still good.
            let _ = table.run(program, names);
        }
        table
    }

    fn run(&mut self, mut program: gimli::IncompleteLineProgram<Reader>, names: u64) -> gimli::Result<()> {
        let header = program.header().clone();
        let first_file = self.files.len();
        self.files.extend(files(&header));
        let (mut instructions, mut state) = (header.instructions(), LineRow::new(&header));
        let (mut rows, mut call) = (Vec::<Row>::new(), (0, 0));
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                call = (operands.read_uleb128()? as usize, operands.read_uleb128()?.wrapping_add(names));
            }
            if !state.execute(instruction, &mut program)? {
                continue;
            }
            if !state.end_sequence() {
                let number = (state.file_index() as usize).wrapping_sub(1);
                let file = if number < header.file_names().len() { first_file + number } else { usize::MAX };
                let line = state.line().map_or(0, |line| line.get() as u32);
                rows.push(Row { address: state.address(), file, line, caller: call.0, function: call.1 });
            } else if let Some(first) = rows.first() {
                self.sequences.push((first.address..state.address(), std::mem::take(&mut rows)));
                call = (0, 0);
            }
            state.reset(&header);
        }
        Ok(())
    }

    /// From the innermost inlined function outwards.
    pub fn at(&self, pc: u64) -> Vec<Place> {
        let covering = self.sequences.iter().filter(|(range, _)| range.contains(&pc));
        let Some((_, rows)) = covering.max_by_key(|(range, _)| range.start) else { return Vec::new() };
        // Of several rows for one address, the last describes the instruction there.
        let innermost = rows[..rows.partition_point(|row| row.address <= pc)].last();
        let chain = std::iter::successors(innermost, |row| rows.get(row.caller.checked_sub(1)?));
        let place = |row: &Row| {
            let line = self.files.get(row.file).map(|it| Line { file: it.source, line: row.line, column: 0 });
            (line, (row.caller != 0).then(|| Fields(&self.strings).text(row.function).into_owned()))
        };
        chain.take(DEEPEST_INLINING).map(place).collect()
    }

    /// Each function's addresses and lines.
    pub fn functions(&self) -> impl Iterator<Item = (&Range<u64>, impl Iterator<Item = LineStart>)> {
        let start = |row: &Row| {
            let file = &self.files.get(row.file).filter(|_| row.line != 0)?.source.path;
            Some(LineStart { address: row.address, file, line: row.line })
        };
        self.sequences.iter().map(move |(range, rows)| (range, rows.iter().filter_map(start)))
    }

    pub fn names_a_file(&self, text: &str) -> bool {
        self.files.iter().any(|file| file_name(&file.source.path) == file_name(text))
    }

    /// The size that a source file had when it was compiled.
    pub fn size_of(&self, path: &str) -> Option<u64> {
        self.files.iter().find(|file| file.source.path == path && file.size != 0).map(|file| file.size)
    }
}
