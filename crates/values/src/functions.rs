//! The program's functions, by name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use rankscope_inspect::Binary;
use rankscope_inspect::elf::Symbol;
use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::pattern::Pattern;
use rankscope_inspect::stack::PROBE_PREFIX;

use crate::types::Type;
use crate::value::Place;
use crate::{Scope, Value};

type Found = HashMap<(*const Binary, String), Rc<[Symbol]>>;

thread_local! {
    static FOUND: RefCell<Found> = RefCell::default();
}

/// An optimiser's copy, such as `f.constprop.0`, takes other arguments than the source says.
fn is_copy(symbol: &Symbol) -> bool {
    symbol.name.split_once('.').is_some_and(|(_, rest)| rest.parse::<u32>().is_err())
}

impl Scope<'_> {
    /// Their addresses in the first binary that has any: the frame's, the user's others, then the runtimes.
    pub(crate) fn functions_named(&self, name: &str, with_runtimes: bool) -> Vec<u64> {
        let mut modules: Vec<_> =
            self.target.modules().iter().filter(|it| !it.path().contains(PROBE_PREFIX)).collect();
        let own =
            self.frame().ok().and_then(|frame| self.target.module_at(frame.address())).map(|it| it.start);
        modules.retain(|module| with_runtimes || !is_runtime_library(module.path()));
        modules.sort_by_key(|it| {
            (is_runtime_library(it.path()), Some(it.start) != own, it.path().contains("/ld-"))
        });
        let pattern = Pattern::new(name);
        let found = modules.into_iter().filter_map(|module| self.target.load(module)).map(|loaded| {
            let (key, find) = ((std::ptr::from_ref(loaded.binary), name.to_owned()), || {
                pattern.symbols_in(loaded.binary).into()
            });
            let symbols = FOUND.with_borrow_mut(|known| known.entry(key).or_insert_with(find).clone());
            let originals = symbols.iter().filter(|symbol| !is_copy(symbol));
            originals.filter_map(|symbol| self.target.code_of(loaded, symbol)).collect::<Vec<_>>()
        });
        found.into_iter().find(|addresses| !addresses.is_empty()).unwrap_or_default()
    }

    /// The runtimes' are left out: they have many names that a variable may have too.
    pub(crate) fn function_value(&self, name: &str) -> Option<Value> {
        let addresses = self.knows_functions.then(|| self.functions_named(name, false))?;
        Some(Value { ty: Type::Function, place: Place::Memory(*addresses.first()?) })
    }
}
