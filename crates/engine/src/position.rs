//! Where an address is in the source, as stepping sees it.

use rankscope_inspect::dwarf::{Die, Line, Row, Unit};
use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::stack::PROBE_PREFIX;
use rankscope_inspect::target::{Loaded, Module};
use rankscope_inspect::{ElfAddr, Target, names};
use rankscope_model::Owner;
use rankscope_model::units::file_name;

/// A function, or a call that is inlined into the level before it.
#[derive(Clone, Copy)]
pub struct Level {
    pub function: Die,
    pub line: Option<Line>,
    /// Its source is a system header, such as those of the C++ library.
    pub is_foreign: bool,
}

#[derive(Clone)]
pub struct Position {
    /// From the outermost inwards; never empty.
    pub levels: Vec<Level>,
    /// So many of the innermost levels start at this address, which is thus still their caller's call.
    pub fresh: usize,
    pub starts_row: bool,
    pub is_statement: bool,
    /// Up to here, the next addresses are in the middle of the same row.
    pub row_end: u64,
}

pub fn is_same_line(a: Option<Line>, b: Option<Line>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a.line == b.line && a.file.path == b.file.path)
}

/// Code that a C++ compiler puts before a virtual function, to adjust `this`.
pub fn is_thunk(target: &Target, address: u64) -> bool {
    let symbol = target.binary_at(address).and_then(|(binary, address)| binary.function_at(address));
    symbol.is_some_and(|symbol| ["_ZTh", "_ZTv", "_ZTc"].iter().any(|it| symbol.name.starts_with(it)))
}

fn described(target: &Target, address: u64) -> Option<(&Module, Loaded, &'static Unit)> {
    let is_ours = |module: &&Module| file_name(module.path()).starts_with(PROBE_PREFIX);
    let module = target.module_at(address).filter(|it| !is_runtime_library(it.path()) && !is_ours(it))?;
    let loaded = target.load(module)?;
    Some((module, loaded, loaded.binary.debug_info()?.unit_at(loaded.in_file(address))?))
}

/// As GDB reads a line table, so that both stop at the same places: rows of line 0 do not count, nor
/// do those that only start another block of one line, and a statement wins among rows of one address.
fn row_at(rows: &[Row], address: ElfAddr, counts: impl Fn(&Row) -> bool) -> Option<(Row, u64)> {
    let after = rows.partition_point(|row| row.address <= address.0);
    let end = rows.get(after).map_or(address.0 + 1, |row| row.address);
    let mut earlier = rows[..after].iter().rev().filter(|row| row.line != 0 && counts(row)).peekable();
    let last = **earlier.peek()?;
    let run: Vec<&Row> =
        earlier.clone().take(256).take_while(|row| (row.file, row.line) == (last.file, last.line)).collect();
    let last = match run.iter().rposition(|row| row.discriminator != 0) {
        Some(first_block) => *run[(first_block + 1).min(run.len() - 1)],
        None => last,
    };
    let mut alike =
        earlier.skip_while(|row| row.address > last.address).take_while(|row| row.address == last.address);
    Some((alike.find(|row| row.is_statement).copied().unwrap_or(last), end))
}

impl Position {
    /// None in code without lines, and in runtime libraries.
    pub fn of(target: &Target, address: u64) -> Option<Self> {
        let (module, loaded, unit) = described(target, address)?;
        let here = loaded.in_file(address);
        let (frames, code) = (loaded.binary.source_frames(here), target.user_code());
        let is_runtimes = |file, function| code.owner(module.path(), file, function) == Owner::Runtime;
        let mut levels = Vec::new();
        for frame in frames.iter().rev() {
            let (function, line) = (*frame.scopes.first()?, frame.line);
            // At an inlined call's edges the row may still be the caller's, so the declaration decides.
            // A region's body has none, and is no header's just because one of its rows is.
            let is_body = || loaded.binary.function_at(here).is_some_and(|it| names::is_outlined(it.name));
            let own = function.declared_at().or_else(|| line.filter(|_| !levels.is_empty() || !is_body()));
            let is_foreign = is_runtimes(own.map(|it| it.file.path.as_str()), frame.function.as_deref())
                || (levels.is_empty() && is_thunk(target, address));
            levels.push(Level { function, line, is_foreign });
        }
        // An optimiser leaves rows of a header's inlined calls outside those calls.
        let (innermost, rows) = (levels.last_mut()?, unit.line_table().sequence_at(here));
        let counts = |row: &Row| {
            innermost.is_foreign
                || unit.file(row.file.into()).is_none_or(|it| !is_runtimes(Some(it.path.as_str()), None))
        };
        let (row, end) = row_at(rows, here, counts).or_else(|| row_at(rows, here, |_| true))?;
        innermost.line =
            unit.file(row.file.into()).map(|file| Line { file, line: row.line, column: row.column });
        let before = ElfAddr(here.0.wrapping_sub(1));
        // Nobody wants to stand before the call that a header makes to the user's code.
        let is_fresh =
            |pair: &&[Level]| !pair[1].function.covers(before) && (pair[1].is_foreign || !pair[0].is_foreign);
        let fresh = levels.windows(2).rev().take_while(is_fresh).count();
        let (starts_row, row_end) = (row.address == here.0, loaded.live(ElfAddr(end)));
        Some(Self { levels, fresh, starts_row, is_statement: row.is_statement, row_end })
    }

    /// The levels that a backtrace shows.
    pub fn visible(&self) -> &[Level] {
        &self.levels[..self.levels.len() - self.fresh]
    }

    pub fn line(&self) -> Option<Line> {
        self.levels.last()?.line
    }

    pub fn is_foreign(&self) -> bool {
        self.levels.iter().all(|level| level.is_foreign)
    }
}
