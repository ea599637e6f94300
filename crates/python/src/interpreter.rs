//! Finds the interpreter in a process, and makes sure that we know its layout.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use rankscope_inspect::abi::{self, PTHREAD_TID};
use rankscope_inspect::target::{Loaded, Module};
use rankscope_inspect::{Binary, Target, ThreadState};
use rankscope_model::units::file_name;

use crate::layout::{self, Layout, OBJECT_TYPE, Offset};
use crate::object::{Kind, Object};

const MOST_INTERPRETERS: usize = 256;
const MOST_THREADS: usize = 16 * 1024;
const DEBUG_OFFSETS_SIZE: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("Python {0} is unknown to this rankscope, which reads 3.9 to 3.15")]
    Version(String),
    #[error("this rankscope cannot read the free-threaded build of Python {0}")]
    FreeThreaded(String),
    #[error("the memory of Python {0} is missing, or laid out unlike that of a standard build")]
    Layout(String),
}

pub struct Interpreter<'a> {
    pub(crate) target: &'a Target,
    pub(crate) minor: u8,
    pub(crate) is_free_threaded: bool,
    pub(crate) layout: &'static Layout,
    pub(crate) loaded: Loaded,
    runtime: u64,
    debug_offsets: Vec<u8>,
    /// By the address of a class.
    pub(crate) kinds: RefCell<HashMap<u64, Kind>>,
    has_numpy_1: OnceCell<bool>,
}

/// Searching a symbol table by name is linear, and this is asked for every thread of every rank.
fn has_runtime(binary: &'static Binary) -> bool {
    thread_local! {
        static KNOWN: RefCell<HashMap<*const Binary, bool>> = RefCell::default();
    }
    let search = || binary.symbol_named("Py_IsInitialized").is_some();
    KNOWN.with_borrow_mut(|known| *known.entry(binary).or_insert_with(search))
}

/// The executable or library that holds a CPython.
pub fn find_runtime(target: &Target) -> Option<&Module> {
    let may_hold = |path: &str| path == target.program || file_name(path).starts_with("libpython");
    let mut candidates = target.modules().iter().filter(|module| may_hold(module.path()));
    candidates.find(|module| target.load(module).is_some_and(|loaded| has_runtime(loaded.binary)))
}

/// As `PY_VERSION_HEX` has it.
fn version(target: &Target, loaded: Loaded) -> Option<u32> {
    let exports = |name| loaded.binary.symbol_named(name).is_some();
    match loaded.binary.symbol_named("Py_Version") {
        // It is a constant, which a core leaves out.
        Some(symbol) => {
            Some(u32::from_le_bytes(target.code(loaded.live(symbol.address), 4).try_into().ok()?))
        }
        // Each of these functions joined the stable ABI in that version, and `Py_Version` in the next.
        None if exports("Py_NewRef") => Some(0x030a_00f0),
        None if exports("PyCMethod_New") => Some(0x0309_00f0),
        None => None,
    }
}

impl<'a> Interpreter<'a> {
    /// `module` comes from [`find_runtime`].
    pub fn new(target: &'a Target, module: &Module) -> Result<Self, Unreadable> {
        let older = || Unreadable::Version("before 3.9".to_owned());
        let loaded = target.load(module).ok_or_else(older)?;
        let runtime = loaded.live(loaded.binary.symbol_named("_PyRuntime").ok_or_else(older)?.address);
        let [major, minor, _, level] = version(target, loaded).ok_or_else(older)?.to_be_bytes();
        // Structures change until the first release candidate.
        let is_early = level < 0xc0;
        let name = format!("{major}.{minor}{}", if is_early { " (alpha or beta)" } else { "" });
        if major != 3 || is_early || layout::of_version(minor, false).is_none() {
            return Err(Unreadable::Version(name));
        }
        let mut debug_offsets = Vec::new();
        if minor >= 13 {
            debug_offsets = target.memory.some_bytes(runtime, DEBUG_OFFSETS_SIZE);
            if !debug_offsets.starts_with(b"xdebugpy") {
                return Err(Unreadable::Layout(name));
            }
        }
        let is_free_threaded = debug_offsets.get(16) == Some(&1);
        let Some(layout) = layout::of_version(minor, is_free_threaded) else {
            return Err(Unreadable::FreeThreaded(name));
        };
        let python = Self {
            target,
            minor,
            is_free_threaded,
            layout,
            loaded,
            runtime,
            debug_offsets,
            kinds: RefCell::default(),
            has_numpy_1: OnceCell::new(),
        };
        python.has_standard_objects().then_some(python).ok_or(Unreadable::Layout(name))
    }

    /// `type` is its own type. Builds with a larger object header, such as `--with-trace-refs`, fail this.
    fn has_standard_objects(&self) -> bool {
        // An executable that embeds Python may hold the copy of the variable that is in use.
        let own = self.loaded.binary.symbol_named("PyType_Type").map(|it| self.loaded.live(it.address));
        let found = own.and_then(|own| self.object(own)?.class());
        found.is_some_and(|it| it.word(OBJECT_TYPE) == Some(it.address))
    }

    pub(crate) fn word(&self, address: u64) -> Option<u64> {
        self.target.memory.word(address)
    }

    pub(crate) fn number(&self, address: u64, size: usize) -> Option<u64> {
        self.target.memory.number(address, size)
    }

    /// The address of a member of the structure at `base`.
    pub(crate) fn member(&self, base: u64, offset: Offset) -> Option<u64> {
        base.checked_add(match offset {
            Offset::Absent => return None,
            Offset::Fixed(offset) => offset.into(),
            Offset::Published(place) => {
                u64::from_le_bytes(*self.debug_offsets.get(usize::from(place)..)?.first_chunk()?)
            }
        })
    }

    /// A member that is a pointer, unless it is null.
    pub(crate) fn pointer(&self, base: u64, offset: Offset) -> Option<u64> {
        self.word(self.member(base, offset)?).filter(|&it| it != 0)
    }

    pub(crate) fn int(&self, base: u64, offset: Offset) -> Option<i32> {
        Some(self.number(self.member(base, offset)?, 4)? as i32)
    }

    pub(crate) fn object(&self, address: u64) -> Option<Object<'_>> {
        (address != 0 && address.is_multiple_of(8)).then_some(Object { python: self, address })
    }

    pub(crate) fn object_at(&self, place: u64) -> Option<Object<'_>> {
        self.object(self.word(place)?)
    }

    pub(crate) fn object_in(&self, base: u64, offset: Offset) -> Option<Object<'_>> {
        self.object(self.pointer(base, offset)?)
    }

    /// A frame's reference, whose lowest bit says from 3.14 on that it is borrowed.
    pub(crate) fn reference_at(&self, place: u64) -> Option<Object<'_>> {
        self.object(self.word(place)? & !u64::from(self.minor >= 14))
    }

    pub(crate) fn list(&self, head: Option<u64>, next: Offset) -> impl Iterator<Item = u64> {
        std::iter::successors(head, move |&node| self.pointer(node, next))
    }

    fn interpreters(&self) -> impl Iterator<Item = u64> {
        let head = self.pointer(self.runtime, self.layout.runtime_interpreters);
        self.list(head, self.layout.interpreter_next).take(MOST_INTERPRETERS)
    }

    /// The `PyThreadState`s of a thread: one for each interpreter that it has entered, the newest first.
    pub(crate) fn thread_states(&self, thread: &ThreadState) -> Vec<u64> {
        let is_it = |pthread: u64| match thread.thread_pointer {
            Some(pointer) => abi::is_thread_pointer_of(pointer, pthread),
            None => self.number(pthread.wrapping_add(PTHREAD_TID), 4) == Some(thread.tid as u64),
        };
        let all = self.all_thread_states();
        all.filter(|&state| self.pointer(state, self.layout.thread_id).is_some_and(is_it)).collect()
    }

    pub(crate) fn all_thread_states(&self) -> impl Iterator<Item = u64> {
        let layout = self.layout;
        let of = move |it| self.list(self.pointer(it, layout.interpreter_threads), layout.thread_next);
        self.interpreters().flat_map(of).take(MOST_THREADS)
    }

    /// A variable of the main interpreter's `sys`.
    pub(crate) fn sys(&self, name: &str) -> Option<Object<'_>> {
        self.object_in(self.interpreters().last()?, self.layout.interpreter_sys)?.get(name)
    }

    pub(crate) fn has_numpy_1(&self) -> bool {
        let version = || self.sys("modules")?.get("numpy")?.own_dict()?.get("__version__")?.name();
        *self.has_numpy_1.get_or_init(|| version().is_some_and(|it| it.starts_with("1.")))
    }

    pub(crate) fn main_globals(&self) -> Option<Object<'_>> {
        self.sys("modules")?.get("__main__")?.own_dict()
    }

    /// The file of the module `__main__`.
    pub fn main_file(&self) -> Option<String> {
        self.main_globals()?.get("__file__")?.name()
    }

    /// `sys.path[0]`: the folder of the script, or the working directory under `python -m`.
    pub fn first_search_folder(&self) -> Option<String> {
        self.sys("path")?.item(0)?.name().filter(|it| it.starts_with('/'))
    }

    /// The folder of the standard library's sources.
    pub fn standard_library(&self) -> Option<String> {
        let file = self.sys("modules")?.get("encodings")?.own_dict()?.get("__file__")?.name()?;
        Some(file.rsplit_once("/encodings/")?.0.to_owned())
    }
}
