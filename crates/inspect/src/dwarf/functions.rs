//! From an address to the functions that the source has there, inlined ones included.

use gimli::{UnitOffset, constants as dw};

use super::die::MOST_DEPTH;
use super::ranges::RangeMap;
use super::{Die, Language, Line, Unit};
use crate::elf::ElfAddr;
use crate::names;

#[derive(Clone, Default)]
pub struct SourceFrame {
    pub function: Option<String>,
    pub line: Option<Line>,
    /// It is the body of an OpenMP construct, which the compiler has moved out of `function`.
    pub openmp: bool,
    /// The function's entry, and then the blocks within it that cover the address.
    pub scopes: Vec<Die>,
}

pub(super) fn with_code(unit: &'static Unit, tags: &[gimli::DwTag]) -> Vec<Die> {
    let mut found = Vec::new();
    let mut scan = || -> gimli::Result<()> {
        let mut entries = unit.raw.entries_raw(None)?;
        while !entries.is_empty() {
            let offset = entries.next_offset();
            let Some(form) = entries.read_abbreviation()? else { continue };
            let is_range =
                |it: &gimli::AttributeSpecification| matches!(it.name(), dw::DW_AT_low_pc | dw::DW_AT_ranges);
            if tags.contains(&form.tag()) && form.attributes().iter().any(is_range) {
                found.push(Die { unit, offset, tag: form.tag() });
            }
            entries.skip_attributes(form.attributes())?;
        }
        Ok(())
    };
    // What was read before a damaged entry is still good.
    let _ = scan();
    found
}

pub(super) fn index(unit: &'static Unit) -> RangeMap<UnitOffset> {
    let functions = with_code(unit, &[dw::DW_TAG_subprogram]).into_iter();
    RangeMap::new(functions.flat_map(|die| die.ranges().map(move |range| (range, die.offset))).collect())
}

/// The blocks and inlined calls below `scope` that lead to `address`.
fn descend(scope: Die, address: ElfAddr, depth: usize) -> Option<Vec<Die>> {
    let is_scope = |die: &Die| matches!(die.tag, dw::DW_TAG_lexical_block | dw::DW_TAG_inlined_subroutine);
    let paths =
        scope.children().into_iter().filter(is_scope).filter(|_| depth < MOST_DEPTH).filter_map(|child| {
            let mut path = if child.covers(address) {
                descend(child, address, depth + 1).unwrap_or_default()
            } else if child.tag == dw::DW_TAG_lexical_block {
                // GCC gives some blocks no range, or a smaller one than that of a call inlined into them.
                descend(child, address, depth + 1)?
            } else {
                return None;
            };
            path.insert(0, child);
            Some(path)
        });
    // Blocks may overlap, and then only one of them has the inlined call.
    paths.min_by_key(|path| path.iter().all(|scope| scope.tag == dw::DW_TAG_lexical_block))
}

fn plain_name(function: Die, language: Language) -> Option<String> {
    match (language, function.linkage_name().and_then(names::demangle_cpp)) {
        (Language::Cpp, Some(name)) => Some(name),
        (Language::Cpp, None) => {
            Some(function.qualified_name()?.replace("{unnamed}::operator()", "{lambda}"))
        }
        _ => function.name().or(function.linkage_name()).map(str::to_owned),
    }
}

/// The function in whose text an outlined body stands. GCC nests the entries; for Clang it is the
/// last one that starts above the body.
fn host_of(body: Die, unit: &'static Unit) -> Option<Die> {
    let is_written =
        |die: &Die| die.tag == dw::DW_TAG_subprogram && !die.name().is_some_and(names::is_outlined);
    if let Some(parent) = body.with_origins().last()?.parents().into_iter().rfind(is_written) {
        return Some(parent);
    }
    let start = body.declared_at()?;
    let is_inline = |die: &Die| die.attribute(dw::DW_AT_inline).is_some();
    let with_code = unit.functions().values().filter_map(|&offset| Die::at(unit, offset));
    let functions = with_code.chain(unit.top_level().iter().copied().filter(is_inline)).filter(is_written);
    let above = |die: Die| {
        let place = die.declared_at()?;
        (place.file.path == start.file.path && place.line <= start.line).then_some((place.line, die))
    };
    functions.filter_map(above).max_by_key(|(line, _)| *line).map(|(_, die)| die)
}

fn name_of(function: Die, unit: &'static Unit) -> (Option<String>, bool) {
    let Some(outlined) = function.name().or(function.linkage_name()).filter(|name| names::is_outlined(name))
    else {
        return (plain_name(function, unit.language()), false);
    };
    let host = host_of(function, unit).and_then(|host| plain_name(host, unit.language()));
    (host.or_else(|| Some(names::of_symbol(outlined))), true)
}

pub(super) fn frames_at(unit: &'static Unit, address: ElfAddr) -> Vec<SourceFrame> {
    let mut line = unit.line_at(address);
    let Some(function) = unit.function_at(address) else {
        return vec![SourceFrame { line, ..SourceFrame::default() }];
    };
    let mut scopes = vec![function];
    scopes.extend(descend(function, address, 0).unwrap_or_default());
    let mut frames = Vec::new();
    while let Some(start) = scopes.iter().rposition(|scope| scope.tag != dw::DW_TAG_lexical_block) {
        let scopes = scopes.split_off(start);
        let (function, openmp) = name_of(scopes[0], unit);
        let caller_line = scopes[0].called_at();
        frames.push(SourceFrame { function, line, openmp, scopes });
        line = caller_line;
    }
    frames
}
