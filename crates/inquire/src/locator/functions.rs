//! Where each call of a function starts: in its own code, and wherever it has been inlined.

use gimli::constants as dw;
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::pattern::{Pattern, is_fragment};
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{ElfAddr, Target};

use super::lines::is_tail;
use super::{Found, location_at};
use crate::after_prologue;

/// The first instruction of a function or an inlined call. Linkers move discarded ones to address 0.
pub(super) fn entry_of(instance: Die) -> Option<ElfAddr> {
    let stated = instance
        .attribute(dw::DW_AT_entry_pc)
        .and_then(|it| instance.unit.reference().attr_address(it).ok()?);
    let first = instance.ranges().find(|range| range.begin < range.end).map(|range| ElfAddr(range.begin));
    let entry = stated.map(ElfAddr).filter(|it| instance.covers(*it)).or(first)?;
    instance.unit.function_at(entry).map(|_| entry)
}

/// GCC may split the tail off a function and inline it again, which is no second call.
fn is_own_tail(instance: Die) -> bool {
    let place =
        |line: Option<rankscope_inspect::dwarf::Line>| line.map(|it| (&it.file.path, it.line, it.column));
    place(instance.called_at()).is_some_and(|it| it.2 != 0 && Some(it) == place(instance.declared_at()))
}

pub(super) fn find(
    target: &Target,
    loaded: Loaded,
    file: Option<&str>,
    name: &str,
    is_runtime: bool,
) -> Found {
    // The user's `size` is not meant to be that of every class of a runtime's too.
    let (pattern, binary) =
        (Pattern::new(&if is_runtime { format!("::{name}") } else { name.to_owned() }), loaded.binary);
    let (indirect, symbols): (Vec<_>, Vec<_>) =
        pattern.symbols_in(binary).into_iter().partition(|it| it.is_indirect);
    let info = (!is_runtime && !pattern.stem().is_empty()).then(|| binary.debug_info()).flatten();
    let units = info.map(|info| info.units_with_function(pattern.stem())).unwrap_or_default();
    let instances =
        units.into_iter().flat_map(|unit| unit.instances()).filter(|it| pattern.matches_entry(*it));
    let described = instances.filter(|it| !is_own_tail(*it)).filter_map(|it| Some((entry_of(it)?, Some(it))));
    let by_symbol = symbols
        .iter()
        .map(|it| (it.address, info.and_then(|info| info.unit_at(it.address)?.function_at(it.address))));
    let is_in_file = |(_, function): &(ElfAddr, Option<Die>)| {
        file.is_none_or(|file| {
            function.and_then(Die::declared_at).is_some_and(|it| is_tail(&it.file.path, file))
        })
    };
    let place = |(start, function): (ElfAddr, Option<Die>)| {
        let is_inlined = function.is_some_and(|it| it.tag == dw::DW_TAG_inlined_subroutine);
        if !is_inlined && binary.function_at(start).is_some_and(|it| is_fragment(it.name) && it.name != name)
        {
            return None;
        }
        let address = if is_inlined { start } else { after_prologue(target, loaded, start) };
        Some((address, location_at(target, loaded.live(address), function)))
    };
    let mut places: Vec<_> = described.chain(by_symbol).filter(is_in_file).filter_map(place).collect();
    places.sort_by_key(|(address, _)| *address);
    places.dedup_by_key(|(address, _)| *address);
    Found { places, line: None, indirect: if file.is_none() { indirect } else { Vec::new() } }
}
