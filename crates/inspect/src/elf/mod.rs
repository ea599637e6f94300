//! Executables and libraries.

mod catalog;
pub(crate) mod debug_files;
mod debuginfod;
pub(crate) mod image;
mod linkage;
mod places;
mod symbols;
mod thread_local;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use catalog::{Binaries, Unavailable, Wanted};
use image::Image;
pub use image::{build_id_in_headers, build_id_of_file, hex, open_regular};
pub use linkage::{Import, Slot};
pub use places::Places;
pub use symbols::Symbol;
use symbols::Symbols;
pub use thread_local::ThreadBlock;

use crate::dwarf::{DebugInfo, SourceFrame};
use crate::unwind::cfi::CallFrames;

/// An address as an ELF file states it. With the build id, it means the same on every rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ElfAddr(pub u64);

pub struct Binary {
    pub path: PathBuf,
    pub(crate) image: &'static Image,
    debug_folders: Rc<[PathBuf]>,
    may_download: bool,
    /// While this is set, it seems to have no debug info.
    is_frugal: Rc<Cell<bool>>,
    /// Those in the file itself.
    own_symbols: OnceCell<Symbols>,
    separate: OnceCell<Option<&'static Image>>,
    symbols: OnceCell<Symbols>,
    call_frames: OnceCell<CallFrames>,
    debug_info: OnceCell<Option<&'static DebugInfo>>,
    source_frames: RefCell<HashMap<ElfAddr, Rc<[SourceFrame]>>>,
    /// What kept us from reading parts of it, for the user to hear.
    problems: &'static RefCell<BTreeSet<String>>,
}

impl Binary {
    fn new(
        path: &Path,
        image: &'static Image,
        debug_folders: Rc<[PathBuf]>,
        may_download: bool,
        is_frugal: Rc<Cell<bool>>,
    ) -> &'static Self {
        crate::leak(Self {
            path: path.to_owned(),
            image,
            debug_folders,
            may_download,
            is_frugal,
            own_symbols: OnceCell::new(),
            separate: OnceCell::new(),
            symbols: OnceCell::new(),
            call_frames: OnceCell::new(),
            debug_info: OnceCell::new(),
            source_frames: RefCell::default(),
            problems: crate::leak(RefCell::default()),
        })
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        self.image.build_id()
    }

    /// When it was last written, in seconds and nanoseconds since 1970.
    pub fn modified(&self) -> Option<(i64, i64)> {
        self.image.modified
    }

    /// The addresses of the GPU code that it carries.
    pub fn gpu_code(&self) -> Option<std::ops::Range<u64>> {
        let (start, bytes) = self.image.section(".nv_fatbin")?;
        Some(start..start.saturating_add(bytes.len() as u64))
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.borrow().iter().cloned().collect()
    }

    /// From its first page to the end of its zeroed variables.
    pub fn size_in_memory(&self) -> u64 {
        let span = self.image.span();
        span.end.saturating_sub(span.start)
    }

    /// Code and constants, which no process changes and so cores leave out, up to their segment's end.
    pub fn constant_bytes(&self, distance_from_start: u64) -> Option<&'static [u8]> {
        self.image.constant_bytes_at(self.image.span().start.checked_add(distance_from_start)?)
    }

    fn download_debug_image(&self) -> Option<&'static Image> {
        let id = self.build_id().filter(|_| self.may_download)?;
        Image::open(&debuginfod::fetch("debuginfo", id, self.problems)?)
            .filter(|it| it.build_id() == Some(id))
    }

    /// The file that has the debug info: this one, or one that it names.
    fn debug_image(&self) -> &'static Image {
        let find = || {
            debug_files::separate(self.image, &self.path, &self.debug_folders, self.problems)
                .or_else(|| self.download_debug_image())
        };
        self.separate.get_or_init(|| (!self.image.has_dwarf()).then(find).flatten()).unwrap_or(self.image)
    }

    fn symbols(&self) -> &Symbols {
        if self.is_frugal.get() {
            return self.own_symbols.get_or_init(|| Symbols::read(self.image, self.image));
        }
        self.symbols.get_or_init(|| Symbols::read(self.image, self.debug_image()))
    }

    /// Sorted by address.
    pub fn functions(&self) -> &[Symbol] {
        &self.symbols().functions
    }

    pub fn variables(&self) -> &[Symbol] {
        &self.symbols().variables
    }

    pub fn function_at(&self, address: ElfAddr) -> Option<&Symbol> {
        self.symbols().function_at(address)
    }

    /// The last variable that starts at or below `address`.
    pub fn variable_below(&self, address: ElfAddr) -> Option<&Symbol> {
        self.symbols().variable_below(address)
    }

    pub fn symbol_named(&self, name: &str) -> Option<&Symbol> {
        self.symbols().named(name)
    }

    pub fn thread_local_named(&self, name: &str) -> Option<&Symbol> {
        self.symbols().thread_local(name)
    }

    pub(crate) fn call_frames(&self) -> &CallFrames {
        self.call_frames.get_or_init(|| CallFrames::read(self.image))
    }

    pub fn debug_info(&self) -> Option<&'static DebugInfo> {
        if self.is_frugal.get() {
            return None;
        }
        *self.debug_info.get_or_init(|| {
            let image = Some(self.debug_image()).filter(|image| image.has_dwarf())?;
            let shared = debug_files::supplement(image, &self.debug_folders);
            Some(DebugInfo::load(image, shared, &self.path, self.problems))
        })
    }

    /// The source's functions and lines at `address`, from the innermost inlined one outwards.
    pub fn source_frames(&self, address: ElfAddr) -> Rc<[SourceFrame]> {
        if self.is_frugal.get() {
            return Rc::default();
        }
        let read = || self.debug_info().map(|info| info.frames_at(address)).unwrap_or_default().into();
        self.source_frames.borrow_mut().entry(address).or_insert_with(read).clone()
    }
}
