//! The names that the user's binaries have, for completion and for the nearest match. In a huge binary a
//! list ends when its time is up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rankscope_inspect::dwarf::SourceFile;
use rankscope_inspect::elf::{Import, Symbol};
use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{Target, names};
use rankscope_model::units::file_name;
use rankscope_values::debugging::nearest;

use super::lines::is_tail;
use crate::mistakes::hint;

const PATIENCE: Duration = Duration::from_millis(700);
const ALWAYS_TAKEN: usize = 64;

fn in_time<T>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let started = Instant::now();
    let items =
        items.enumerate().take_while(move |(count, _)| *count < ALWAYS_TAKEN || started.elapsed() < PATIENCE);
    items.map(|(_, item)| item)
}

/// The executable first.
pub fn own_binaries(target: &Target) -> impl Iterator<Item = Loaded> {
    let mut modules: Vec<_> = target.modules().iter().filter(|it| !is_runtime_library(it.path())).collect();
    modules.sort_by_key(|module| module.path() != target.program);
    modules.into_iter().filter_map(|module| target.load(module))
}

fn written<'a>(symbols: impl Iterator<Item = &'a Symbol>) -> impl Iterator<Item = String> {
    let is_written = |name: &String| {
        !name.starts_with(['_', '{']) && !name.starts_with("std::") && !name.contains(" for ")
    };
    in_time(symbols).map(|symbol| names::of_symbol(symbol.name)).filter(is_written)
}

/// Those whose symbols have `part` in them.
pub fn functions(target: &Target, part: &str) -> impl Iterator<Item = String> {
    let symbols = own_binaries(target).flat_map(|loaded| loaded.binary.functions());
    // Fortran's external procedures have one more letter as symbols.
    written(symbols.filter(move |symbol| symbol.name.contains(part)))
        .map(|name| name.trim_end_matches('_').to_owned())
}

pub fn variables(target: &Target) -> impl Iterator<Item = String> {
    written(
        own_binaries(target).flat_map(|loaded| loaded.binary.variables()).filter(|it| !it.name.contains('.')),
    )
}

/// What the program calls in libraries, such as MPI's functions.
pub fn imports(target: &Target) -> impl Iterator<Item = String> {
    let slots = target.executable().into_iter().flat_map(|loaded| loaded.binary.slots());
    let symbols =
        slots.filter_map(|slot| if let Import::Named(name) = slot.import { Some(name) } else { None });
    let names = symbols.map(|symbol| names::mpi_function(symbol).unwrap_or_else(|| names::of_symbol(symbol)));
    names.filter(|name| !name.starts_with('_'))
}

/// The names of the source files, without their folders and without the system's headers.
pub fn files(target: &Target) -> impl Iterator<Item = &'static str> {
    let units =
        own_binaries(target).filter_map(|loaded| loaded.binary.debug_info()).flat_map(|info| info.units());
    let paths = in_time(units).flat_map(|unit| unit.files().iter().flatten()).map(|file| file.path.as_str());
    let is_systems =
        |path: &str| rankscope_inspect::ownership::SYSTEM_HEADERS.iter().any(|it| path.contains(it));
    paths.filter(move |path| !is_systems(path)).map(file_name).filter(|name| !name.starts_with('<'))
}

/// The source files whose paths end so, each with a binary that has it.
pub fn files_named(target: &Target, tail: &str) -> Vec<(&'static SourceFile, Loaded)> {
    let mut found = BTreeMap::new();
    for loaded in own_binaries(target) {
        let units =
            loaded.binary.debug_info().map(|info| info.units_with_file(file_name(tail))).unwrap_or_default();
        for file in units
            .into_iter()
            .flat_map(|unit| unit.files().iter().flatten())
            .filter(|it| is_tail(&it.path, tail))
        {
            found.entry(&file.path).or_insert((file, loaded));
        }
    }
    found.into_values().collect()
}

/// Why no source file has this name.
pub fn explain_file(target: &Target, file: &str) -> String {
    let name = file_name(file);
    let in_other_folder = || files_named(target, name).first().map(|(file, _)| file.path.as_str());
    let with_ending =
        || files(target).find(|known| known.rsplit_once('.').is_some_and(|(stem, _)| stem == name));
    match in_other_folder().or_else(|| nearest(name, files(target))).or_else(with_ending) {
        None if target.executable().is_some_and(|it| it.binary.debug_info().is_none()) => {
            format!("no source file is called `{file}`; the program has no debug info, so compile it with -g")
        }
        near => format!("no source file is called `{file}`{}", hint(near)),
    }
}
