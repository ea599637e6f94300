//! From a variable's name in the source to its symbol.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use rankscope_inspect::elf::{Import, Symbol};
use rankscope_inspect::{Binary, ElfAddr, names};

/// The variables whose symbols are not simply their names.
#[derive(Default)]
struct Mangled {
    /// By name, each with its module.
    fortran: HashMap<&'static str, Vec<(&'static str, Symbol)>>,
    cpp: Vec<Symbol>,
}

type Slots = HashMap<&'static str, ElfAddr>;

thread_local! {
    static SLOTS: RefCell<HashMap<*const Binary, Slots>> = RefCell::default();
    static MANGLED: RefCell<HashMap<*const Binary, Rc<Mangled>>> = RefCell::default();
}

/// The module and the name. flang's capitals mark what belongs to a procedure.
fn module_variable(symbol: &str) -> Option<(&str, &str)> {
    names::in_fortran(symbol).filter(|(module, _)| !module.contains(char::is_uppercase))
}

impl Mangled {
    fn read(binary: &'static Binary) -> Self {
        let before = |symbol: &&Symbol| binary.variable_below(ElfAddr(symbol.address.0.checked_sub(1)?));
        let mut all = Self::default();
        for symbol in std::iter::successors(binary.variable_below(ElfAddr(u64::MAX)), before) {
            match module_variable(symbol.name) {
                Some((module, name)) => all.fortran.entry(name).or_default().push((module, *symbol)),
                // `_ZT` starts the names of vtables and of type information.
                None if symbol.name.starts_with("_Z") && !symbol.name.starts_with("_ZT") => {
                    all.cpp.push(*symbol)
                }
                None => {}
            }
        }
        all
    }
}

fn mangled(binary: &'static Binary) -> Rc<Mangled> {
    MANGLED
        .with_borrow_mut(|known| known.entry(binary).or_insert_with(|| Mangled::read(binary).into()).clone())
}

/// The names of a Fortran module's variables, sorted.
pub fn in_module(binary: &'static Binary, module: &str) -> Vec<&'static str> {
    let mangled = mangled(binary);
    let own = mangled.fortran.iter().filter(|(_, all)| all.iter().any(|(owner, _)| *owner == module));
    let mut names: Vec<_> = own.map(|(name, _)| *name).collect();
    names.sort_unstable();
    names
}

/// A variable or a thread-local with exactly this symbol.
pub fn exact(binary: &'static Binary, name: &str) -> Option<Symbol> {
    let is_function =
        |symbol: &Symbol| binary.function_at(symbol.address).is_some_and(|it| it.name == symbol.name);
    binary.symbol_named(name).filter(|symbol| !is_function(symbol)).copied()
}

/// `name` has its namespaces, or may have its module, before `::`.
pub fn of_variable(binary: &'static Binary, name: &str) -> Option<Symbol> {
    let mangled = mangled(binary);
    let (outer, last) = name.rsplit_once("::").map_or((None, name), |(outer, last)| (Some(outer), last));
    let in_module = || {
        let found =
            mangled.fortran.get(last)?.iter().find(|(module, _)| outer.is_none_or(|outer| outer == *module));
        found.map(|(_, symbol)| *symbol)
    };
    let is_it = |symbol: &&Symbol| {
        symbol.name.contains(last) && names::demangle_cpp(symbol.name).is_some_and(|it| it == name)
    };
    let plain = outer.is_none().then(|| exact(binary, name)).flatten();
    plain.or_else(in_module).or_else(|| mangled.cpp.iter().find(is_it).copied())
}

/// Where the loader writes the address that it has found for a symbol which the binary uses.
pub fn slot_of(binary: &'static Binary, symbol: &str) -> Option<ElfAddr> {
    let read = || {
        let named = binary.slots().into_iter().filter_map(|slot| match slot.import {
            Import::Named(name) => Some((name, slot.address)),
            Import::Picked(_) => None,
        });
        named.collect()
    };
    SLOTS.with_borrow_mut(|known| known.entry(binary).or_insert_with(read).get(symbol).copied())
}
