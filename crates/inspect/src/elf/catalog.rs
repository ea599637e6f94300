//! Finds the very file that a process runs, although it may have been rebuilt since, and reads each
//! one once.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::image::{Image, build_id_of_file, hex, open_regular};
use super::{Binary, Places, debug_files, debuginfod};
use crate::ownership::is_runtime_library;

/// What a process tells of one of its binaries.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    pub path: String,
    pub build_id: Option<Vec<u8>>,
    pub inode: Option<u64>,
    /// The process's file has been unlinked, so whatever is at `path` is another.
    pub deleted: bool,
    /// Where the process's root directory is, seen from here.
    pub root: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("{0} was rebuilt after the program loaded it, so its frames have no names or lines")]
    Rebuilt(String),
    #[error("{0} was overwritten in place while the job ran, which changes the code under the running ranks")]
    Overwritten(String),
    #[error("{0} cannot be read ({1}), so its frames have no names or lines")]
    Unreadable(String, String),
    #[error(
        "{path} was not used: its build id is {found}, and the core needs {wanted}. Its frames have no names \
         or lines; name the right file with --binary or --sysroot"
    )]
    AnotherBuild { path: String, found: String, wanted: String },
    #[error(
        "{0} was not found, so its frames have no names or lines; say where it is with --binary or --sysroot"
    )]
    NotFound(String),
}

/// An open file, which stays what it is when its path is given to another.
struct Held {
    file: File,
    /// Where it is now, if that is not where the process had it.
    moved_to: Option<PathBuf>,
    inode: u64,
    modified: (i64, i64),
    build_id: Option<Vec<u8>>,
    binary: OnceCell<Option<&'static Binary>>,
}

impl Held {
    fn new(file: File) -> Option<Self> {
        let status = file.metadata().ok()?;
        let (inode, modified) = (status.ino(), (status.mtime(), status.mtime_nsec()));
        Some(Self {
            build_id: build_id_of_file(&file),
            file,
            moved_to: None,
            inode,
            modified,
            binary: OnceCell::new(),
        })
    }

    fn is_overwritten(&self) -> bool {
        let touched = self.file.metadata().is_ok_and(|now| (now.mtime(), now.mtime_nsec()) != self.modified);
        touched && (self.build_id.is_none() || build_id_of_file(&self.file) != self.build_id)
    }

    fn is(&self, wanted: &Wanted) -> bool {
        match &wanted.build_id {
            Some(id) => self.build_id.as_ref() == Some(id),
            None => wanted.inode.is_none_or(|inode| inode == self.inode),
        }
    }
}

pub struct Binaries {
    pub(crate) is_frugal: Rc<Cell<bool>>,
    debug_folders: Rc<[PathBuf]>,
    held: RefCell<HashMap<String, Vec<Held>>>,
    in_memory: RefCell<HashMap<Vec<u8>, Option<&'static Binary>>>,
    /// By the names that we gave them.
    cubins: RefCell<HashMap<String, &'static Binary>>,
    /// Set for cores.
    places: Option<Places>,
    /// The searches of `places` that failed, so that hundreds of cores do not repeat them.
    absent: RefCell<HashMap<(String, Vec<u8>), Unavailable>>,
    problems: RefCell<BTreeSet<String>>,
}

impl Binaries {
    /// Separate debug files are looked for in `debug_folders` and in the system's.
    pub fn new(debug_folders: &[PathBuf]) -> Self {
        let debug_folders = debug_folders.iter().cloned().chain(["/usr/lib/debug".into()]).collect();
        Self {
            is_frugal: Rc::default(),
            debug_folders,
            held: RefCell::default(),
            in_memory: RefCell::default(),
            cubins: RefCell::default(),
            places: None,
            absent: RefCell::default(),
            problems: RefCell::default(),
        }
    }

    /// For cores, whose binaries may have moved.
    pub fn in_places(debug_folders: &[PathBuf], places: Places) -> Self {
        let in_sysroot = places.sysroot.iter().map(|root| root.join("usr/lib/debug"));
        let debug_folders: Vec<PathBuf> = debug_folders.iter().cloned().chain(in_sysroot).collect();
        Self { places: Some(places), ..Self::new(&debug_folders) }
    }

    /// Keeps the file of a process that has just started. Nothing but its first page is read yet.
    pub fn hold(&self, path: &str, file: File) {
        let Ok(status) = file.metadata() else { return };
        let mut held = self.held.borrow_mut();
        let versions = held.entry(path.to_owned()).or_default();
        versions.retain(|known| known.inode != status.ino() || !known.is_overwritten());
        if !versions.iter().any(|known| known.inode == status.ino()) {
            versions.extend(Held::new(file));
        }
    }

    pub fn holds(&self, path: &str, inode: u64) -> bool {
        self.held.borrow().get(path).is_some_and(|versions| versions.iter().any(|known| known.inode == inode))
    }

    pub fn open(&self, path: &Path) -> Result<&'static Binary, Unavailable> {
        self.find(&Wanted { path: path.to_string_lossy().into_owned(), ..Wanted::default() })
    }

    /// Takes in GPU code that has its run-time addresses. Returns the path under which it is found.
    pub fn add_cubin(&self, bytes: &[u8]) -> Option<String> {
        let path = format!("[cubin {}]", self.cubins.borrow().len());
        let image = Image::from_bytes(bytes.to_vec().leak(), Path::new(&path), None)?;
        let binary = Binary::new(Path::new(&path), image, Rc::default(), false, Rc::default());
        self.cubins.borrow_mut().insert(path.clone(), binary);
        Some(path)
    }

    pub fn find(&self, wanted: &Wanted) -> Result<&'static Binary, Unavailable> {
        if let Some(cubin) = self.cubins.borrow().get(&wanted.path) {
            return Ok(cubin);
        }
        let mut held = self.held.borrow_mut();
        let versions = held.entry(wanted.path.clone()).or_default();
        // The process's own pages change with the file, so even the build id in its memory is the new one.
        if versions
            .iter()
            .any(|known| (Some(known.inode) == wanted.inode || known.is(wanted)) && known.is_overwritten())
        {
            return Err(Unavailable::Overwritten(wanted.path.clone()));
        }
        let index = match versions.iter().rposition(|known| known.is(wanted)) {
            Some(index) => index,
            None => {
                versions.push(match &self.places {
                    Some(places) => self.search_once(places, wanted)?,
                    None => self.search(wanted)?,
                });
                versions.len() - 1
            }
        };
        let found = &versions[index];
        let path = found.moved_to.as_deref().unwrap_or(Path::new(&wanted.path));
        // A runtime's debug info is large, and we would not read it.
        let may_download =
            self.places.as_ref().is_some_and(|places| places.debuginfod) && !is_runtime_library(&wanted.path);
        let parse = || {
            Some(Binary::new(
                path,
                Image::from_file(&found.file, path)?,
                self.debug_folders.clone(),
                may_download,
                // A runtime is read only for its names, which are the same on every node.
                if is_runtime_library(&wanted.path) { Rc::default() } else { self.is_frugal.clone() },
            ))
        };
        let malformed = || Unavailable::Unreadable(wanted.path.clone(), "not a 64-bit ELF file".to_owned());
        found.binary.get_or_init(parse).ok_or_else(malformed)
    }

    fn search(&self, wanted: &Wanted) -> Result<Held, Unavailable> {
        let in_root = wanted.root.iter().map(|root| root.join(wanted.path.trim_start_matches('/')));
        let by_id =
            debug_files::by_build_id(wanted.build_id.as_deref().unwrap_or_default(), &self.debug_folders, "");
        let mut failure = None;
        for path in in_root.chain([wanted.path.clone().into()]).chain(by_id) {
            match open_regular(&path).map(Held::new) {
                // Overlay file systems show other inodes in `/proc` than in `stat`.
                Ok(Some(found)) if wanted.build_id.is_none() && !wanted.deleted => {
                    return Ok(Held { inode: wanted.inode.unwrap_or(found.inode), ..found });
                }
                Ok(Some(found)) if found.is(wanted) => return Ok(found),
                Ok(_) => failure = Some(Unavailable::Rebuilt(wanted.path.clone())),
                Err(error) => {
                    failure.get_or_insert(Unavailable::Unreadable(wanted.path.clone(), error.to_string()));
                }
            }
        }
        Err(failure.unwrap_or(Unavailable::Rebuilt(wanted.path.clone())))
    }

    fn search_once(&self, places: &Places, wanted: &Wanted) -> Result<Held, Unavailable> {
        let key = (wanted.path.clone(), wanted.build_id.clone().unwrap_or_default());
        if let Some(why) = self.absent.borrow().get(&key) {
            return Err(why.clone());
        }
        self.search_places(places, wanted)
            .inspect_err(|why| drop(self.absent.borrow_mut().insert(key, why.clone())))
    }

    fn search_places(&self, places: &Places, wanted: &Wanted) -> Result<Held, Unavailable> {
        let open = |path: PathBuf| {
            let held = Held::new(open_regular(&path).ok()?)?;
            Some(Held { moved_to: Some(path), ..held })
        };
        let candidates = places.candidates(&wanted.path, wanted.build_id.is_some());
        let Some(id) = &wanted.build_id else {
            let is_replacement = |path: &PathBuf| wanted.deleted && path == Path::new(&wanted.path);
            let found = candidates.into_iter().filter(|path| !is_replacement(path)).find_map(open);
            let found = found.ok_or_else(|| Unavailable::NotFound(wanted.path.clone()))?;
            self.problems.borrow_mut().insert(format!(
                "the core has no build id for {}, so the file was used unchecked; if it has been rebuilt, its \
                 names and lines are wrong",
                wanted.path
            ));
            return Ok(found);
        };
        let download = || debuginfod::fetch("executable", id, &self.problems);
        let candidates = candidates
            .into_iter()
            .chain(debug_files::by_build_id(id, &self.debug_folders, ""))
            .chain(std::iter::once_with(|| places.debuginfod.then(download).flatten()).flatten());
        let mut namesake = None;
        for found in candidates.filter_map(open) {
            if found.is(wanted) {
                return Ok(found);
            }
            let path = found.moved_to.filter(|path| path.file_name() == Path::new(&wanted.path).file_name());
            namesake = namesake.or(path.map(|path| Unavailable::AnotherBuild {
                path: path.display().to_string(),
                found: found.build_id.as_deref().map_or("missing".to_owned(), hex),
                wanted: hex(id),
            }));
        }
        Err(namesake.unwrap_or_else(|| Unavailable::NotFound(wanted.path.clone())))
    }

    /// For the vDSO, which has no file.
    pub fn from_memory(&self, name: &str, bytes: Vec<u8>) -> Option<&'static Binary> {
        *self.in_memory.borrow_mut().entry(bytes).or_insert_with_key(|bytes| {
            let image = Image::from_bytes(bytes.clone().leak(), Path::new(name), None)?;
            Some(Binary::new(Path::new(name), image, self.debug_folders.clone(), false, Rc::default()))
        })
    }

    /// What kept us from reading parts of the binaries that were used.
    pub fn problems(&self) -> Vec<String> {
        let held = self.held.borrow();
        let used = held.values().flatten().filter_map(|known| *known.binary.get()?);
        used.flat_map(Binary::problems).chain(self.problems.borrow().iter().cloned()).collect()
    }
}
