//! Where a function has stored its arguments, so that they can be read. The rules give GDB's addresses.

use gimli::constants as dw;
use rankscope_inspect::dwarf::{Row, Unit};
use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::stack::PROBE_PREFIX;
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{ElfAddr, Target, instruction};

fn by_lines(unit: &'static Unit, start: ElfAddr, after_setup: u64) -> Option<u64> {
    let producer = unit.root()?.text(dw::DW_AT_producer).unwrap_or("");
    // GCC's lists of locations are right from the first instruction on.
    if producer.starts_with("GNU") && unit.has_location_lists() {
        return Some(start.0);
    }
    let end =
        unit.function_at(start)?.ranges().find(|range| range.begin <= start.0 && start.0 < range.end)?.end;
    let rows = unit.line_table().sequence_at(start);
    let rows = &rows[rows.partition_point(|row| row.address < start.0)..];
    let rows = &rows[..rows.partition_point(|row| row.address < end)];
    let is_after = |row: &&Row| row.address >= after_setup && row.is_statement && row.line != 0;
    match rows.iter().find(|row| row.ends_prologue) {
        // An end in code that is inlined from a header would show another function.
        Some(end) if end.file != rows[0].file && unit.has_location_lists() => Some(start.0),
        end => Some(end.or_else(|| rows.iter().find(is_after))?.address),
    }
}

/// Where `break` and `step` stop in the function that starts at `start`.
pub fn after_prologue(target: &Target, loaded: Loaded, start: ElfAddr) -> ElfAddr {
    let address = loaded.live(start);
    let path = target.module_at(address).map_or("", |module| module.path());
    if path.contains(PROBE_PREFIX) {
        return start;
    }
    let after_setup = start.0.saturating_add(instruction::frame_setup(&target.code(address, 8)));
    let unit = (!is_runtime_library(path)).then(|| loaded.binary.debug_info()?.unit_at(start)).flatten();
    ElfAddr(unit.and_then(|unit| by_lines(unit, start, after_setup)).unwrap_or(after_setup))
}
