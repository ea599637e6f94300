//! Finds variables and types outside the frame. The frame's own unit comes first; after that a
//! symbol leads to the unit, so that the rest of the debug info stays unread.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use gimli::constants as dw;
use rankscope_inspect::dwarf::{Die, Unit};
use rankscope_inspect::elf::Symbol;
use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{Binary, names};

use crate::location::constant;
use crate::lookup::is_variable;
use crate::types::Type;
use crate::value::Place;
use crate::{Absent, Effort, Number, Result, Scope, Value, symbols};

const MOST_IMPORTS: usize = 3;

type Definitions = HashMap<(*const Binary, String), Option<Die>>;

thread_local! {
    /// Every rank of a node asks for the same names.
    static CHILDREN: RefCell<HashMap<Die, Rc<[Die]>>> = RefCell::default();
    static SURROUNDINGS: RefCell<HashMap<Die, Vec<Die>>> = RefCell::default();
    static DEFINITIONS: RefCell<Definitions> = RefCell::default();
}

pub(crate) fn children(die: Die) -> Rc<[Die]> {
    CHILDREN.with_borrow_mut(|known| known.entry(die).or_insert_with(|| die.children().into()).clone())
}

fn is_class(die: &Die) -> bool {
    matches!(die.tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

pub(crate) fn is_type(die: &Die) -> bool {
    (is_class(die)
        || matches!(die.tag, dw::DW_TAG_typedef | dw::DW_TAG_enumeration_type | dw::DW_TAG_base_type))
        && die.attribute(dw::DW_AT_declaration).is_none()
}

fn has_value(die: &Die) -> bool {
    die.inherited(dw::DW_AT_location).or_else(|| die.inherited(dw::DW_AT_const_value)).is_some()
}

/// What `a::b::name` means among `entries`. Templates put `::` inside names, so it is not split first.
fn find(entries: &[Die], path: &str, wanted: &dyn Fn(&Die) -> bool, depth: usize) -> Option<Die> {
    let is_qualified = path.contains("::");
    let is_space = |die: &Die| {
        (is_class(die) && is_qualified)
            || matches!(die.tag, dw::DW_TAG_namespace | dw::DW_TAG_module | dw::DW_TAG_enumeration_type)
    };
    let own = entries.iter().filter(|die| wanted(die) && die.name() == Some(path));
    // A definition outside its namespace is not a member of the place where it stands.
    let own =
        own.filter(|die| die.attribute(dw::DW_AT_specification).is_none()).max_by_key(|die| has_value(die));
    own.copied().or_else(|| {
        entries.iter().filter(|die| is_space(die) && depth < 16).find_map(|space| {
            let name = space.name().unwrap_or("(anonymous namespace)");
            let is_open = match space.tag {
                dw::DW_TAG_namespace => space.name().is_none() || space.flag(dw::DW_AT_export_symbols),
                dw::DW_TAG_enumeration_type => !space.flag(dw::DW_AT_enum_class),
                _ => false,
            };
            let rest = path.strip_prefix(name).and_then(|rest| rest.strip_prefix("::"));
            find(&children(*space), rest.or(is_open.then_some(path))?, wanted, depth + 1)
        })
    })
}

fn modules(unit: &'static Unit) -> impl Iterator<Item = Die> {
    unit.top_level().iter().copied().filter(|die| die.tag == dw::DW_TAG_module)
}

pub(crate) fn type_in(unit: &'static Unit, name: &str) -> Option<Die> {
    let in_module = || modules(unit).find_map(|module| find(&children(module), name, &is_type, 0));
    find(unit.top_level(), name, &is_type, 0).or_else(in_module)
}

/// The entry that defines the variable with this symbol.
fn defining(unit: &'static Unit, symbol: &Symbol) -> Option<Die> {
    let mut pending = unit.top_level().to_vec();
    while let Some(die) = pending.pop() {
        if matches!(die.tag, dw::DW_TAG_namespace | dw::DW_TAG_module) {
            pending.extend(children(die).iter());
        } else if die.tag == dw::DW_TAG_variable && die.attribute(dw::DW_AT_location).is_some() {
            let is_local_one = || names::demangle_cpp(symbol.name) == die.qualified_name();
            match die.linkage_name() {
                Some(name) if name == symbol.name => return Some(die),
                None if die.name().is_some_and(|name| {
                    name == symbol.name || symbol.name.contains(name) && is_local_one()
                }) =>
                {
                    return Some(die);
                }
                _ => {}
            }
        }
    }
    None
}

impl Scope<'_> {
    /// The namespaces, classes, modules and functions around the frame's function, the outermost first.
    pub(crate) fn surroundings(&self) -> Vec<Die> {
        let Some(function) = self.blocks().first().and_then(|it| it.with_origins().last()) else {
            return Vec::new();
        };
        SURROUNDINGS
            .with_borrow_mut(|known| known.entry(function).or_insert_with(|| function.parents()).clone())
    }

    fn unit(&self) -> Option<&'static Unit> {
        Some(self.blocks().first()?.with_origins().last()?.unit)
    }

    /// The executable first, since its copy of a library's variable is the one in use.
    fn binaries(&self) -> impl Iterator<Item = Loaded> {
        let others = self
            .target
            .modules()
            .iter()
            .filter(|it| self.effort == Effort::Asked && !is_runtime_library(it.path()));
        let others = others.filter_map(|module| self.target.load(module));
        self.target.executable().into_iter().chain(self.loaded).chain(others)
    }

    /// Where a library's own code finds its variable. The loader may have bound the symbol to another
    /// binary's copy, as with a common block that both define.
    fn bound_address(&self, variable: Die) -> Option<u64> {
        let code = variable.attribute(dw::DW_AT_location)?.exprloc_value()?.0;
        matches!(gimli::DwOp(*code.first()?), dw::DW_OP_addr | dw::DW_OP_addrx | dw::DW_OP_GNU_addr_index)
            .then_some(())?;
        let loaded = self.loaded.filter(|_| self.device.is_none())?;
        let own = loaded.in_file(self.place_of(variable).ok()?.address()?);
        let symbol = loaded.binary.variable_below(own).filter(|it| it.is_global)?;
        let offset = own.0.checked_sub(symbol.address.0).filter(|&it| it < symbol.size)?;
        let slot = symbols::slot_of(loaded.binary, symbol.name)?;
        self.target.memory.word(loaded.live(slot)).filter(|&it| it != 0)?.checked_add(offset)
    }

    /// A variable that the entry may only declare.
    pub(crate) fn declared_variable(&self, die: Die) -> Result<Value> {
        self.note(die);
        let name = die.linkage_name().or(die.name()).unwrap_or("");
        let is_external = die.flag(dw::DW_AT_external);
        let in_executable = || {
            let executable = self.target.executable()?;
            let is_library = !std::ptr::eq(executable.binary, self.loaded?.binary);
            let symbol = (is_library && is_external).then(|| executable.binary.symbol_named(name))??;
            executable
                .binary
                .variable_below(symbol.address)
                .filter(|it| it.address == symbol.address && symbol.is_global)?;
            Some(executable.live(symbol.address))
        };
        if let Some(address) = self.bound_address(die).or_else(in_executable) {
            return self.object(Type::of(die), Place::Memory(address));
        }
        if let Some(definition) = self.linked_definition(die) {
            return self.variable(definition);
        }
        if has_value(&die) || die.attribute(dw::DW_AT_declaration).is_none() {
            return self.variable(die);
        }
        let is_definition =
            |it: &&Die| it.tag == dw::DW_TAG_variable && it.follow(dw::DW_AT_specification) == Some(die);
        if let Some(definition) = die.unit.top_level().iter().find(is_definition).filter(|it| has_value(it)) {
            return self.variable(*definition);
        }
        let libraries = self.target.modules().iter().filter_map(|module| self.target.load(module));
        let qualified = die.qualified_name().unwrap_or_default();
        let symbol_in =
            |binary| symbols::exact(binary, name).or_else(|| symbols::of_variable(binary, &qualified));
        let found = self
            .binaries()
            .chain(libraries)
            .find_map(|it| Some((it, symbol_in(it.binary).filter(|it| it.is_global)?)));
        let (loaded, symbol) = found.ok_or(Absent::OptimisedOut)?;
        let is_data =
            loaded.binary.variable_below(symbol.address).is_some_and(|it| it.address == symbol.address);
        let address = match is_data {
            true => loaded.live(symbol.address),
            false => self.outside_frames(loaded).thread_local(symbol.address.0)?,
        };
        self.object(Type::of(die), Place::Memory(address))
    }

    /// With link-time optimisation, a source file's unit has no addresses. They are in the linker's units.
    fn linked_definition(&self, die: Die) -> Option<Die> {
        let linked = self.blocks().first()?.unit;
        if has_value(&die) || die.tag != dw::DW_TAG_variable || std::ptr::eq(self.unit()?, linked) {
            return None;
        }
        let within = |unit: &'static Unit| {
            let in_modules = modules(unit).flat_map(|module| children(module).to_vec());
            let all = unit.top_level().iter().copied().chain(in_modules);
            all.filter(|it| it.tag == dw::DW_TAG_variable)
                .find(|it| it.with_origins().any(|origin| origin == die) && has_value(it))
        };
        within(linked).or_else(|| {
            let binary = self.loaded?.binary;
            let symbol = binary.symbol_named(die.linkage_name().or(die.name())?)?;
            binary.debug_info()?.units_with_data(symbol.address).find_map(within)
        })
    }

    fn by_symbol(&self, name: &str) -> Option<Result<Value>> {
        self.binaries().find_map(|loaded| {
            let (key, scope) = (
                (std::ptr::from_ref(loaded.binary), format!("{name} {:?}", self.effort)),
                self.outside_frames(loaded),
            );
            let known = DEFINITIONS.with_borrow(|known| known.get(&key).copied());
            let definition = known.unwrap_or_else(|| {
                let symbol = symbols::of_variable(loaded.binary, name);
                let symbol = symbol.filter(|symbol| symbol.is_global || self.effort == Effort::Asked)?;
                let mut units = loaded.binary.debug_info()?.units_with_data(symbol.address);
                let found = units.find_map(|unit| defining(unit, &symbol));
                found.or_else(|| scope.search_units(|unit| defining(unit, &symbol)))
            });
            DEFINITIONS.with_borrow_mut(|known| known.insert(key, definition));
            Some(scope.declared_variable(definition?))
        })
    }

    fn among(&self, entries: &[Die], name: &str) -> Option<Result<Value>> {
        let is_wanted = |die: &Die| {
            is_variable(die)
                || die.tag == dw::DW_TAG_enumerator
                || (die.tag == dw::DW_TAG_member && die.flag(dw::DW_AT_declaration))
        };
        let die = find(entries, name, &is_wanted, 0)?;
        if die.tag != dw::DW_TAG_enumerator {
            return Some(self.declared_variable(die));
        }
        let ty = Type::described_by(die.parents().pop()?);
        let number = Number::Integer(constant(&die.attribute(dw::DW_AT_const_value)?)?).value(ty.scalar()?);
        Some(Ok(Value { ty, ..number }))
    }

    /// Through `use` and `using`.
    pub(crate) fn imported(&self, entries: &[Die], name: &str, depth: usize) -> Option<Result<Value>> {
        let name = &if self.is_fortran() { name.to_ascii_lowercase() } else { name.to_owned() };
        entries.iter().filter(|_| depth < MOST_IMPORTS).find_map(|import| match import.tag {
            dw::DW_TAG_imported_declaration => {
                let original = import.follow(dw::DW_AT_import).filter(is_variable)?;
                self.is_named(import.name().or(original.name()), name)
                    .then(|| self.declared_variable(original))
            }
            dw::DW_TAG_imported_module => {
                let module = import.follow(dw::DW_AT_import)?;
                let members = children(module);
                let elsewhere = || {
                    let is_elsewhere = module.tag == dw::DW_TAG_module && module.flag(dw::DW_AT_declaration);
                    self.by_symbol(&format!("{}::{name}", module.name().filter(|_| is_elsewhere)?))
                };
                self.imported(&import.children(), name, depth + 1)
                    .or_else(|| self.among(&members, name))
                    .or_else(elsewhere)
                    .or_else(|| self.is_fortran().then(|| self.imported(&members, name, depth + 1))?)
            }
            dw::DW_TAG_enumeration_type => self.among(&[*import], name),
            _ => None,
        })
    }

    pub(crate) fn global(&self, around: &[Die], name: &str) -> Option<Result<Value>> {
        let name = &if self.is_fortran() { name.to_ascii_lowercase() } else { name.to_owned() };
        let (name, around) = name.strip_prefix("::").map_or((name.as_str(), around), |name| (name, &[]));
        let within = |entries: &[Die]| self.among(entries, name).or_else(|| self.imported(entries, name, 0));
        // A namespace can be opened many times, so its members are looked up by their full names.
        let prefixes = (1..=around.len()).rev().filter_map(|depth| {
            let is_namespace = around[..depth].iter().all(|die| die.tag == dw::DW_TAG_namespace);
            let names = around[..depth].iter().map(|die| die.name().unwrap_or("(anonymous namespace)"));
            is_namespace.then(|| names.chain([name]).collect::<Vec<_>>().join("::"))
        });
        let top_level = self.unit().map_or(&[][..], Unit::top_level);
        let in_any_module = || modules(self.unit()?).find_map(|module| self.among(&children(module), name));
        let found = around
            .iter()
            .rev()
            .filter(|it| it.tag != dw::DW_TAG_subprogram)
            .find_map(|it| within(&children(*it)));
        let hosts = around.iter().rev().filter(|it| it.tag == dw::DW_TAG_subprogram);
        found
            .or_else(|| hosts.into_iter().find_map(|host| self.imported(&children(*host), name, 0)))
            .or_else(|| prefixes.clone().find_map(|path| self.among(top_level, &path)))
            .or_else(|| within(top_level))
            .or_else(|| prefixes.clone().find_map(|path| self.by_symbol(&path)))
            .or_else(|| (self.effort == Effort::Asked).then(in_any_module)?)
            .or_else(|| self.by_symbol(name))
    }

    /// An integer parameter on which all modules that have one of this name agree. It has no symbol, and
    /// gfortran leaves it out of a unit that takes it from another file.
    pub(crate) fn constant_of_modules(&self, name: &str) -> Option<i64> {
        let binaries = self.binaries().filter(|_| self.effort == Effort::Asked);
        let units = binaries.filter_map(|it| it.binary.debug_info()).flat_map(|it| it.units_with_name(name));
        let is_it = |die: &Die| die.tag == dw::DW_TAG_constant && has_value(die);
        let constants = units.flat_map(modules).filter_map(|module| find(&children(module), name, &is_it, 0));
        let mut values = constants.map(|die| self.integer(&self.variable(die).ok()?).ok());
        let first = values.next()?;
        values.all(|other| other == first).then_some(first)?
    }

    /// The variables that the frame's own file defines outside functions, or in its modules.
    pub fn file_variables(&self) -> Vec<String> {
        let Some(unit) = self.unit() else { return Vec::new() };
        let mut all: Vec<Die> = unit.top_level().to_vec();
        modules(unit).for_each(|module| all.extend(children(module).iter()));
        let is_defined =
            |die: &Die| die.tag == dw::DW_TAG_variable && die.attribute(dw::DW_AT_location).is_some();
        let defined = all.into_iter().filter(is_defined).filter(|die| !die.flag(dw::DW_AT_artificial));
        let names = defined.filter(|die| die.name().is_some_and(|name| !name.starts_with('_')));
        names
            .take(256)
            .filter_map(|die| {
                if die.attribute(dw::DW_AT_specification).is_some() {
                    die.qualified_name()
                } else {
                    die.name().map(str::to_owned)
                }
            })
            .collect()
    }

    /// A type that the frame's own code can name.
    pub(crate) fn visible_type(&self, name: &str) -> Option<Die> {
        let around = self.surroundings();
        find(self.declared(), name, &is_type, 0)
            .or_else(|| around.iter().rev().find_map(|die| find(&children(*die), name, &is_type, 0)))
            .or_else(|| type_in(self.unit()?, name))
    }

    pub(crate) fn type_named(&self, name: &str) -> Option<Die> {
        self.visible_type(name).or_else(|| self.search_units(|unit| type_in(unit, name)))
    }

    pub(crate) fn definition_of(&self, declaration: Die) -> Option<Die> {
        let name = declaration.qualified_name()?;
        let wanted = |die: &Die| is_class(die) && is_type(die);
        self.search_units(|unit| find(unit.top_level(), &name, &wanted, 0))
    }
}
