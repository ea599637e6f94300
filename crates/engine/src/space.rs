//! One address space: its memory, its binaries, and the functions in it that we have to know of.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rankscope_control::Pid;
use rankscope_inspect::stack::PROBE_PREFIX;
use rankscope_inspect::target::Module;
use rankscope_inspect::{Binary, Context, ElfAddr, Target};
use rankscope_model::units::file_name;

use crate::code::{Code, Unpatched};
use crate::detour::Detours;

/// A function or variable of a runtime, with the names of the libraries that may have it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Known(pub &'static str, pub &'static [&'static str]);

pub const LOADERS: &[&str] = &["ld-"];
const C: &[&str] = &["libc.so", "libc-2"];
const CPP: &[&str] = &["libstdc++", "libc++abi"];
/// The loader calls it before and after each change to its list.
pub const LOADER_HOOK: Known = Known("_dl_debug_state", LOADERS);
const LOADER_STATE: Known = Known("_r_debug", LOADERS);
/// An exception's way is known when this gets its landing pad.
pub const SET_LANDING_PAD: Known = Known("_Unwind_SetIP", &["libgcc_s", "libunwind"]);
pub const LONG_JUMPS: [Known; 2] = [Known("siglongjmp", C), Known("__longjmp_chk", C)];
pub const THROW: Known = Known("__cxa_throw", CPP);
pub const CATCH: Known = Known("__cxa_begin_catch", CPP);
const TRAP_TABLE: Known = Known(rankscope_record::traps::SYMBOL, &[PROBE_PREFIX]);
const PROBES_AREAS: Known = Known(rankscope_record::traps::AREAS_SYMBOL, &[PROBE_PREFIX]);

/// Shared by all ranks, since a search by name goes through a whole symbol table.
#[derive(Default)]
pub struct Symbols(RefCell<HashMap<(*const Binary, Known), Option<ElfAddr>>>);

pub struct Space {
    pub code: Rc<Code>,
    pub target: Target,
    pub detours: Detours,
    context: Rc<Context>,
    symbols: Rc<Symbols>,
    /// Where the probe lists the areas that it has reserved for detours.
    area_list: Option<u64>,
    /// The sizes in `statm` are a cheap sign that mappings have changed.
    sizes: (Option<File>, Vec<u8>),
}

fn sizes_in(file: Option<&File>) -> Vec<u8> {
    let mut text = [0; 128];
    let length = file.and_then(|file| file.read_at(&mut text, 0).ok()).unwrap_or(0);
    // The whole, and the writable part.
    text[..length].split(|&byte| byte == b' ').step_by(5).flatten().copied().collect()
}

pub fn is_loader(module: &Module) -> bool {
    LOADERS.iter().any(|name| file_name(module.path()).starts_with(name))
}

impl Space {
    pub fn open(thread: Pid, context: &Rc<Context>, symbols: &Rc<Symbols>) -> Option<Self> {
        let code = Code::open(thread).ok()?;
        let file = File::open(thread.path("statm")).ok();
        let sizes = sizes_in(file.as_ref());
        let target = thread.target_with(context, Unpatched(code.clone()))?;
        let (context, symbols) = (context.clone(), symbols.clone());
        let (detours, sizes) = (Detours::default(), (file, sizes));
        let mut space = Self { code, target, detours, context, symbols, area_list: None, sizes };
        space.find_probe();
        Some(space)
    }

    fn find_probe(&mut self) {
        self.area_list = self.addresses_of(PROBES_AREAS).first().copied();
        if let Some(&table) = self.addresses_of(TRAP_TABLE).first().filter(|_| !self.code.has_table()) {
            self.code.use_table(table);
        }
    }

    /// The probe has none until it has started.
    pub fn adopt_areas(&mut self) {
        let Some(list) = self.area_list.filter(|_| !self.detours.has_areas()) else { return };
        let starts = [list, list + 8]
            .into_iter()
            .filter_map(|at| self.code.word(at))
            .filter(|&start| start != 0 && start < 1 << 63);
        starts.for_each(|start| self.detours.add_area(start));
    }

    pub fn read_through(&mut self, thread: Pid) {
        self.code.reader.set(thread);
        self.sizes.0 = File::open(thread.path("statm")).ok();
    }

    /// Forgets what was read while the process was elsewhere. True if binaries have come or gone.
    pub fn refresh(&mut self) -> bool {
        self.target.memory.forget();
        sizes_in(self.sizes.0.as_ref()) != self.sizes.1 && self.reload()
    }

    pub fn reload(&mut self) -> bool {
        self.sizes.1 = sizes_in(self.sizes.0.as_ref());
        let Some(new) = self.code.reader.get().target_with(&self.context, Unpatched(self.code.clone()))
        else {
            return false;
        };
        let is_same = |a: &Module, b: &Module| (a.start, a.path()) == (b.start, b.path());
        let (before, after) = (self.target.modules(), new.modules());
        if before.len() == after.len() && before.iter().zip(after).all(|(a, b)| is_same(a, b)) {
            self.target.maps = new.maps;
            return false;
        }
        let gone: Vec<&Module> =
            before.iter().filter(|old| !after.iter().any(|it| is_same(it, old))).collect();
        let is_gone = |address| gone.iter().any(|module| (module.start..module.end).contains(&address));
        self.code.forget(is_gone);
        self.detours.forget(is_gone);
        self.target = new;
        self.find_probe();
        true
    }

    /// In its libraries, and in a program that has them linked in.
    pub fn addresses_of(&self, known: Known) -> Vec<u64> {
        let Known(name, libraries) = known;
        let may_have = |module: &&Module| {
            module.path() == self.target.program
                || libraries.iter().any(|it| file_name(module.path()).starts_with(it))
        };
        let binaries =
            self.target.modules().iter().filter(may_have).filter_map(|module| self.target.load(module));
        let mut found = self.symbols.0.borrow_mut();
        binaries
            .filter_map(|loaded| {
                let find = || loaded.binary.symbol_named(name).map(|symbol| symbol.address);
                Some(loaded.live((*found.entry((loaded.binary, known)).or_insert_with(find))?))
            })
            .collect()
    }

    /// At the loader's hook: whether the change is still to come.
    pub fn is_loader_busy(&self) -> bool {
        const STATE: u64 = 24;
        let states = self.addresses_of(LOADER_STATE).into_iter().filter_map(|at| self.code.word(at + STATE));
        states.map(|state| state as u32).any(|state| state != 0)
    }
}
