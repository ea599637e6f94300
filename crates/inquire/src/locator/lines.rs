//! The instructions of a line: the first in each block that has any.

use std::collections::HashSet;

use gimli::constants as dw;
use rankscope_inspect::dwarf::{Die, Line, SourceFile, Unit, normalize};
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{ElfAddr, Target};
use rankscope_model::Location;
use rankscope_model::units::file_name;

use super::work_sharing::statement_after;
use super::{Found, location_at};
use crate::after_prologue;

/// Whether `tail` is the path, or its end from some folder on.
pub fn is_tail(path: &str, tail: &str) -> bool {
    let tail = normalize(tail);
    let start = path.strip_suffix(tail.trim_start_matches("../"));
    start.is_some_and(|start| start.is_empty() || (start.ends_with('/') && !tail.starts_with('/')))
}

struct Candidate {
    line: u32,
    address: ElfAddr,
    file: &'static SourceFile,
}

fn candidates(unit: &'static Unit, file: &str, line: u32) -> Vec<Candidate> {
    let files: Vec<_> =
        unit.files().iter().map(|it| it.as_ref().filter(|it| is_tail(&it.path, file))).collect();
    if files.iter().all(Option::is_none) {
        return Vec::new();
    }
    let rows = unit.line_table().sequences().flatten().filter(|row| row.is_statement && row.line >= line);
    rows.filter_map(|row| {
        Some(Candidate {
            line: row.line,
            address: ElfAddr(row.address),
            file: (*files.get(row.file as usize)?)?,
        })
    })
    .collect()
}

impl Candidate {
    /// The function and the blocks that have the line. A call that is inlined on it may start here too.
    fn scopes(&self, loaded: Loaded) -> Vec<Die> {
        let frames = loaded.binary.source_frames(self.address);
        let is_here = |line: Line| line.line == self.line && line.file.path == self.file.path;
        let is_above = |line: Line| line.line <= self.line && line.file.path == self.file.path;
        let around = || {
            frames.iter().find(|it| it.scopes.first().and_then(|it| it.declared_at()).is_some_and(is_above))
        };
        let frame = frames.iter().find(|it| it.line.is_some_and(is_here)).or_else(around).or(frames.first());
        frame.map(|frame| frame.scopes.clone()).unwrap_or_default()
    }

    /// One that declares nothing does not count. Without entries, the function's symbol has to do.
    fn block(&self, loaded: Loaded) -> Result<Die, Option<&'static str>> {
        let is_variable = |die: &Die| die.tag == dw::DW_TAG_variable;
        let counts =
            |die: &Die| die.tag != dw::DW_TAG_lexical_block || die.children().iter().any(is_variable);
        let symbol = || loaded.binary.function_at(self.address).map(|symbol| symbol.name);
        self.scopes(loaded).into_iter().rfind(counts).ok_or_else(symbol)
    }

    /// It is in the part of a function that is seldom run, which lies below the rest.
    fn is_cold(&self, loaded: Loaded) -> bool {
        loaded.binary.function_at(self.address).is_some_and(|symbol| symbol.name.contains(".cold"))
    }

    fn place(&self, target: &Target, loaded: Loaded) -> (ElfAddr, Location) {
        let function = loaded.binary.function_at(self.address).filter(|_| !self.is_cold(loaded));
        let body = function.map(|symbol| after_prologue(target, loaded, symbol.address));
        if let Some(body) = body.filter(|body| *body > self.address) {
            return (body, location_at(target, loaded.live(body), None));
        }
        let location = location_at(target, loaded.live(self.address), self.scopes(loaded).first().copied());
        (self.address, Location { file: Some(self.file.path.clone()), line: Some(self.line), ..location })
    }
}

/// Without code on `line`, it takes the next line that has some.
pub(super) fn find(target: &Target, loaded: Loaded, file: &str, line: u32) -> Found {
    let Some(info) = loaded.binary.debug_info() else { return Found::default() };
    let units = info.units_with_file(file_name(file));
    let mut all: Vec<Candidate> = units.into_iter().flat_map(|unit| candidates(unit, file, line)).collect();
    let line = all.iter().map(|it| it.line).min();
    all.retain(|it| Some(it.line) == line && target.maps.is_code(loaded.live(it.address)));
    all.sort_by_key(|it| (it.is_cold(loaded), it.address));
    #[allow(clippy::mutable_key_type, reason = "an entry's identity is not in its unit's caches")]
    let mut blocks = HashSet::new();
    all.retain(|it| blocks.insert(it.block(loaded)));
    for candidate in &mut all {
        candidate.address = statement_after(target, loaded, candidate.address).unwrap_or(candidate.address);
    }
    Found { places: all.iter().map(|it| it.place(target, loaded)).collect(), line, ..Found::default() }
}
