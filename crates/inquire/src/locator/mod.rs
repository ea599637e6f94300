//! From a place as the user names it to the instructions at which a breakpoint belongs.

pub mod catalog;
mod functions;
mod lines;
mod work_sharing;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use rankscope_debug::{Refusal, Spot};
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::elf::Import;
use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::pattern::Pattern;
use rankscope_inspect::stack::PROBE_PREFIX;
use rankscope_inspect::target::{Loaded, Module};
use rankscope_inspect::{Binary, ElfAddr, Stack, Target, names};
use rankscope_model::Location;
use rankscope_model::units::file_name;
use rankscope_values::debugging::nearest;

use crate::after_prologue;
use crate::mistakes::hint;

/// One instruction at which a breakpoint belongs.
#[derive(Clone)]
pub struct Placement {
    pub address: u64,
    pub location: Location,
}

/// What one binary has for a spot.
#[derive(Default)]
struct Found {
    places: Vec<(ElfAddr, Location)>,
    /// The line that was taken for the one asked for.
    line: Option<u32>,
    /// Their code depends on the processor, and so on the process.
    indirect: Vec<rankscope_inspect::elf::Symbol>,
}

/// Where GDB would break, in every binary of the process. Remembers what it finds in each binary, so
/// that asking again for another rank, or after a library has been loaded, is cheap. Reads no thread.
#[derive(Default)]
pub struct Locator {
    known: HashMap<(*const Binary, Spot), Rc<Found>>,
}

thread_local! {
    static FOR_QUERIES: RefCell<Locator> = RefCell::default();
}

/// At least one place, or why there is none.
pub fn require(target: &Target, spot: &Spot) -> Result<Vec<Placement>, Refusal> {
    FOR_QUERIES.with_borrow_mut(|locator| match locator.find(target, spot) {
        places if places.is_empty() => Err(locator.explain_absence(target, spot)),
        places => Ok(places),
    })
}

/// `function` chooses among the frames of inlined calls; otherwise the innermost is meant.
pub fn location_at(target: &Target, address: u64, function: Option<Die>) -> Location {
    let entries = Stack::of_addresses(target, &[address]).entries;
    let entry = entries.iter().find(|it| function.is_some() && it.source.scopes.first().copied() == function);
    let location = entry.or(entries.first()).map(|it| it.frame.location.clone()).unwrap_or_default();
    Location { column: None, function_offset: location.function_offset.filter(|&it| it != 0), ..location }
}

fn is_probe(module: &Module) -> bool {
    file_name(module.path()).starts_with(PROBE_PREFIX)
}

fn placement(target: &Target, address: u64) -> Vec<Placement> {
    let is_allowed = target.maps.is_code(address) && !target.module_at(address).is_some_and(is_probe);
    is_allowed
        .then(|| Placement { address, location: location_at(target, address, None) })
        .into_iter()
        .collect()
}

/// The version that the loader has picked or, until it has, the stubs through which the user's code calls it.
fn of_indirect(target: &Target, loaded: Loaded, symbol: &rankscope_inspect::elf::Symbol) -> Vec<Placement> {
    let stubs = |user: Loaded| {
        let slots = user.binary.slots().into_iter().filter(|slot| slot.import == Import::Named(symbol.name));
        slots.filter_map(move |slot| Some(user.live(slot.stub?)))
    };
    let addresses = match target.code_of(loaded, symbol) {
        Some(address) => vec![address],
        None => catalog::own_binaries(target).flat_map(stubs).collect(),
    };
    let named = |address| {
        let location =
            Location { function: Some(symbol.name.to_owned()), ..location_at(target, address, None) };
        Placement { address, location }
    };
    addresses.into_iter().map(named).collect()
}

impl Locator {
    fn in_module(&mut self, target: &Target, module: &Module, spot: &Spot) -> Option<(Loaded, Rc<Found>)> {
        let is_runtime = is_runtime_library(module.path());
        if is_runtime && !matches!(spot, Spot::Function { file: None, .. }) {
            return None;
        }
        let loaded = target.load(module)?;
        let search = || match spot {
            Spot::Line { file, line } => lines::find(target, loaded, file, *line),
            Spot::Function { file, name } => {
                functions::find(target, loaded, file.as_deref(), name, is_runtime)
            }
            Spot::Address(_) | Spot::Offset { .. } => Found::default(),
        };
        Some((
            loaded,
            self.known.entry((loaded.binary, spot.clone())).or_insert_with(|| search().into()).clone(),
        ))
    }

    fn among(&mut self, target: &Target, spot: &Spot, admit: impl Fn(&Module) -> bool) -> Vec<Placement> {
        let mut modules: Vec<&Module> = target.modules().iter().filter(|module| admit(module)).collect();
        modules.sort_by_key(|module| (module.path() != target.program, module.path()));
        let found: Vec<_> =
            modules.into_iter().filter_map(|module| self.in_module(target, module, spot)).collect();
        let (line, mut all) = (found.iter().filter_map(|(_, found)| found.line).min(), Vec::new());
        for (loaded, found) in found.iter().filter(|(_, found)| found.line == line) {
            let place = |(address, location): &(ElfAddr, Location)| Placement {
                address: loaded.live(*address),
                location: location.clone(),
            };
            all.extend(found.places.iter().map(place));
            all.extend(found.indirect.iter().flat_map(|symbol| of_indirect(target, *loaded, symbol)));
        }
        let mut seen = std::collections::HashSet::new();
        all.retain(|place| seen.insert(place.address));
        all
    }

    /// A call passes through the user's own wrapper, the probe and the library; the first of them counts.
    /// The probe also calls the library for itself. Fortran's bindings call the name with a `P`.
    fn of_mpi(&mut self, target: &Target, name: &str) -> Vec<Placement> {
        let [plain, profiling] =
            ["", "P"].map(|prefix| Spot::Function { file: None, name: format!("{prefix}{name}") });
        let mut places = self.among(target, &plain, |module| !is_runtime_library(module.path()));
        if places.is_empty() {
            let location = Location { function: Some(name.to_owned()), ..Location::default() };
            let in_probe =
                [&plain, &profiling].into_iter().flat_map(|spot| self.among(target, spot, is_probe));
            places = in_probe.map(|place| Placement { location: location.clone(), ..place }).collect();
        }
        if places.is_empty() {
            places = self.among(target, &plain, |module| {
                !file_name(module.path()).contains("fort") && !module.path().contains("mpif")
            });
        }
        places
    }

    pub fn find(&mut self, target: &Target, spot: &Spot) -> Vec<Placement> {
        match spot {
            Spot::Address(address) => placement(target, *address),
            Spot::Offset { module, offset } => {
                let modules = target.modules().iter().filter(|it| lines::is_tail(it.path(), module));
                let loaded = modules.filter_map(|module| target.load(module));
                loaded.flat_map(|loaded| placement(target, loaded.live(ElfAddr(*offset)))).collect()
            }
            Spot::Line { .. } | Spot::Function { file: Some(_), .. } => self.among(target, spot, |_| true),
            Spot::Function { file: None, name } => {
                // The loader has its own copies of some of the C library's functions.
                let is_loader = |module: &Module| file_name(module.path()).starts_with("ld-");
                let in_standard = names::mpi_function(name).filter(|_| !name.starts_with(['P', 'p', 'o']));
                let mut places = in_standard.map(|name| self.of_mpi(target, &name)).unwrap_or_default();
                if places.is_empty() {
                    places = self.among(target, spot, |module| !is_probe(module) && !is_loader(module));
                }
                if places.is_empty() { self.among(target, spot, is_loader) } else { places }
            }
        }
    }

    /// For a spot that `find` has nothing for: `NoSuchSpot`, with the nearest match.
    pub fn explain_absence(&mut self, target: &Target, spot: &Spot) -> Refusal {
        let has_file = |file: &str| !catalog::files_named(target, file).is_empty();
        Refusal::NoSuchSpot(match spot {
            Spot::Line { file, .. } | Spot::Function { file: Some(file), .. } if !has_file(file) => {
                catalog::explain_file(target, file)
            }
            Spot::Line { file, line } => format!("{file} has no code on line {line} or after it"),
            Spot::Function { file, name } => {
                let pattern = Pattern::new(name);
                let stem = Spot::Function { file: None, name: pattern.stem().to_owned() };
                match self.find(target, &stem).first().filter(|_| stem != *spot) {
                    Some(other) => format!("there is no `{spot}`; the nearest is {}", other.location),
                    None => {
                        let all = catalog::functions(target, "").chain(catalog::imports(target));
                        let own_names = all.map(|name| Pattern::new(&name).stem().to_owned());
                        let place = file.as_ref().map(|file| format!(" in {file}")).unwrap_or_default();
                        format!(
                            "no function{place} is called `{name}`{}",
                            hint(nearest(pattern.stem(), own_names))
                        )
                    }
                }
            }
            Spot::Offset { module, .. }
                if !target.modules().iter().any(|it| lines::is_tail(it.path(), module)) =>
            {
                let near = nearest(file_name(module), target.modules().iter().map(|it| file_name(it.path())));
                format!("no binary that is loaded is called `{module}`{}", hint(near))
            }
            Spot::Address(_) | Spot::Offset { .. } => format!("the program has no code at {spot}"),
        })
    }

    /// The user's entry point, after its prologue: `main`, or a Fortran program's.
    pub fn entry_point(&mut self, target: &Target) -> Option<u64> {
        let loaded = target.executable()?;
        let names = ["MAIN__", "_QQmain", "MAIN_", "main"];
        let start = names.iter().find_map(|name| loaded.binary.symbol_named(name))?.address;
        let start = after_prologue(target, loaded, start);
        // An optimiser may have put a Fortran program into the `main` that starts its runtime.
        let unit = loaded.binary.debug_info().and_then(|info| info.unit_at(start));
        let is_program =
            |die: &Die| die.flag(gimli::DW_AT_main_subprogram) && die.tag == gimli::DW_TAG_inlined_subroutine;
        let inlined = unit.into_iter().flat_map(|unit| unit.instances()).find(is_program);
        Some(loaded.live(inlined.and_then(functions::entry_of).unwrap_or(start)))
    }
}
