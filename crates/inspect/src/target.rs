//! One process, stopped or dead, and the binaries in it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use crate::compilers::Compilers;
use crate::elf::{Binaries, Binary, ElfAddr, Wanted, build_id_in_headers};
use crate::maps::{Mapping, Maps};
use crate::memory::{CachedMemory, Memory, NoMemory, PAGE};
use crate::ownership::UserCode;

const VDSO: &str = "[vdso]";

/// What all targets of one job share.
pub struct Context {
    pub binaries: Binaries,
    pub my_code: Vec<PathBuf>,
    /// Of the user's frames in all stacks so far.
    pub compilers: Compilers,
    user_code: RefCell<HashMap<(String, bool), Rc<UserCode>>>,
    unavailable: RefCell<BTreeSet<String>>,
}

impl Context {
    /// `my_code` says which sources are the user's; if it is empty, the program's entry point does.
    pub fn new(my_code: &[PathBuf], debug_folders: &[PathBuf]) -> Rc<Self> {
        Self::with_binaries(my_code, Binaries::new(debug_folders))
    }

    pub fn with_binaries(my_code: &[PathBuf], binaries: Binaries) -> Rc<Self> {
        Rc::new(Self {
            binaries,
            my_code: my_code.to_vec(),
            compilers: Compilers::default(),
            user_code: RefCell::default(),
            unavailable: RefCell::default(),
        })
    }

    /// While it is frugal, no debug info is read: frames have only their symbols, build ids and offsets,
    /// and `Stack::reread` can complete them elsewhere. Returns what it was before.
    pub fn set_frugal(&self, is_frugal: bool) -> bool {
        self.binaries.is_frugal.replace(is_frugal)
    }

    pub fn is_frugal(&self) -> bool {
        self.binaries.is_frugal.get()
    }

    /// What kept us from reading binaries that were needed.
    pub fn problems(&self) -> BTreeSet<String> {
        self.unavailable.borrow().iter().cloned().chain(self.binaries.problems()).collect()
    }
}

/// A binary as one process has loaded it.
pub struct Module {
    pub start: u64,
    pub end: u64,
    pub wanted: Wanted,
    binary: OnceCell<Option<&'static Binary>>,
}

impl Module {
    /// `start` is where the first page of its first segment is.
    pub fn new(start: u64, end: u64, wanted: Wanted) -> Self {
        Self { start: start - start % PAGE, end, wanted, binary: OnceCell::new() }
    }

    pub fn path(&self) -> &str {
        &self.wanted.path
    }
}

/// A module whose binary has been found.
#[derive(Clone, Copy)]
pub struct Loaded {
    pub binary: &'static Binary,
    bias: u64,
}

impl Loaded {
    pub fn live(&self, address: ElfAddr) -> u64 {
        address.0.wrapping_add(self.bias)
    }

    pub fn in_file(&self, address: u64) -> ElfAddr {
        ElfAddr(address.wrapping_sub(self.bias))
    }
}

pub struct Target {
    pub memory: CachedMemory,
    pub maps: Maps,
    /// The path of the executable.
    pub program: String,
    /// Sorted by address.
    modules: Vec<Module>,
    pub(crate) context: Rc<Context>,
}

fn modules_in(maps: &Maps, root: Option<PathBuf>) -> Vec<Module> {
    let named: Vec<&Mapping> = maps.all().iter().filter(|it| it.is_file() || it.path == VDSO).collect();
    let module = |mappings: &[&Mapping]| {
        // A process that prints its own backtrace also maps the whole file, perhaps just below.
        let code = mappings.iter().find(|mapping| mapping.executable)?;
        let is_whole_file =
            |it: &Mapping| !it.executable && it.size() > code.offset.saturating_add(code.size());
        let first = mappings.iter().find(|mapping| mapping.offset == 0 && !is_whole_file(mapping))?;
        let Mapping { path, inode, deleted, .. } = (*first).clone();
        let wanted = Wanted {
            path,
            build_id: None,
            inode: Some(inode).filter(|&it| it != 0),
            deleted,
            root: root.clone(),
        };
        Some(Module::new(first.start, mappings.last()?.end, wanted))
    };
    let files = named.chunk_by(|a, b| a.path == b.path);
    files.filter_map(module).collect()
}

impl Target {
    /// `root` is where the process's root directory is, seen from here.
    pub fn new(
        context: &Rc<Context>,
        memory: Box<dyn Memory>,
        maps: Maps,
        program: &str,
        root: Option<PathBuf>,
    ) -> Self {
        let (modules, memory) = (modules_in(&maps, root), CachedMemory::new(memory));
        Self { memory, maps, program: program.to_owned(), modules, context: context.clone() }
    }

    /// A process that is gone, of which only the places of its binaries are known.
    pub fn without_memory(context: &Rc<Context>, mut modules: Vec<Module>, program: &str) -> Self {
        modules.sort_by_key(|module| module.start);
        Self { modules, ..Self::new(context, Box::new(NoMemory), Maps::default(), program, None) }
    }

    pub fn modules(&self) -> &[Module] {
        &self.modules
    }

    pub fn executable(&self) -> Option<Loaded> {
        self.load(self.modules.iter().find(|module| module.path() == self.program)?)
    }

    pub fn module_at(&self, address: u64) -> Option<&Module> {
        self.module_below(address).filter(|module| address < module.end)
    }

    /// Zeroed variables lie beyond the part of a module that is mapped from its file.
    pub fn module_below(&self, address: u64) -> Option<&Module> {
        self.modules[..self.modules.partition_point(|module| module.start <= address)].last()
    }

    pub fn load(&self, module: &Module) -> Option<Loaded> {
        let binary = (*module.binary.get_or_init(|| self.find_binary(module)))?;
        Some(Loaded { binary, bias: module.start.wrapping_sub(binary.image.span().start) })
    }

    fn find_binary(&self, module: &Module) -> Option<&'static Binary> {
        if module.path() == VDSO {
            let bytes = self
                .memory
                .some_bytes(module.start, module.end.saturating_sub(module.start).min(1 << 20) as usize);
            return self.context.binaries.from_memory(VDSO, bytes);
        }
        let in_memory = || build_id_in_headers(&self.memory.some_bytes(module.start, PAGE as usize));
        let wanted =
            Wanted { build_id: module.wanted.build_id.clone().or_else(in_memory), ..module.wanted.clone() };
        let found = self.context.binaries.find(&wanted);
        found.map_err(|why| self.context.unavailable.borrow_mut().insert(why.to_string())).ok()
    }

    pub fn binary_at(&self, address: u64) -> Option<(&'static Binary, ElfAddr)> {
        let loaded = self.load(self.module_at(address)?)?;
        Some((loaded.binary, loaded.in_file(address)))
    }

    /// Looks a variable or function up in the executable, and in the libraries that `admit` accepts.
    pub fn symbol(&self, name: &str, admit: impl Fn(&str) -> bool) -> Option<u64> {
        let libraries =
            self.modules.iter().filter(|module| admit(module.path())).filter_map(|module| self.load(module));
        let mut binaries = self.executable().into_iter().chain(libraries);
        binaries.find_map(|loaded| Some(loaded.live(loaded.binary.symbol_named(name)?.address)))
    }

    /// Instructions, from memory or else from the file: cores leave code out.
    pub fn code(&self, address: u64, length: usize) -> Vec<u8> {
        let bytes = self.memory.some_bytes(address, length);
        let in_file =
            || self.binary_at(address).and_then(|(binary, address)| binary.image.bytes_at(address.0));
        match bytes.is_empty().then(in_file).flatten() {
            Some(rest) => rest[..length.min(rest.len())].to_vec(),
            None => bytes,
        }
    }

    pub fn user_code(&self) -> Rc<UserCode> {
        let find = || {
            Rc::new(UserCode::find(
                &self.program,
                self.executable().map(|it| it.binary),
                &self.context.my_code,
            ))
        };
        let key = (self.program.clone(), self.context.is_frugal());
        self.context.user_code.borrow_mut().entry(key).or_insert_with(find).clone()
    }
}
