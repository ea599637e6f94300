//! Finds the very file that a process runs, although it may have been rebuilt since, and reads each
//! one once.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::image::{Image, build_id_in_headers, open_regular};
use super::{Binary, debug_files};
use crate::memory::PAGE;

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
}

/// An open file, which stays what it is when its path is given to another.
struct Held {
    file: File,
    inode: u64,
    modified: (i64, i64),
    build_id: Option<Vec<u8>>,
    binary: OnceCell<Option<&'static Binary>>,
}

impl Held {
    fn new(file: File) -> Option<Self> {
        let status = file.metadata().ok()?;
        let (inode, modified) = (status.ino(), (status.mtime(), status.mtime_nsec()));
        Some(Self { build_id: read_build_id(&file), file, inode, modified, binary: OnceCell::new() })
    }

    fn is_overwritten(&self) -> bool {
        let touched = self.file.metadata().is_ok_and(|now| (now.mtime(), now.mtime_nsec()) != self.modified);
        touched && (self.build_id.is_none() || read_build_id(&self.file) != self.build_id)
    }

    fn is(&self, wanted: &Wanted) -> bool {
        match &wanted.build_id {
            Some(id) => self.build_id.as_ref() == Some(id),
            None => wanted.inode.is_none_or(|inode| inode == self.inode),
        }
    }
}

fn read_build_id(file: &File) -> Option<Vec<u8>> {
    let mut start = vec![0; PAGE as usize];
    let length = file.read_at(&mut start, 0).ok()?;
    build_id_in_headers(&start[..length])
}

pub struct Binaries {
    debug_folders: Rc<[PathBuf]>,
    held: RefCell<HashMap<String, Vec<Held>>>,
    in_memory: RefCell<HashMap<Vec<u8>, Option<&'static Binary>>>,
}

impl Binaries {
    /// Separate debug files are looked for in `debug_folders` and in the system's.
    pub fn new(debug_folders: &[PathBuf]) -> Self {
        let debug_folders = debug_folders.iter().cloned().chain(["/usr/lib/debug".into()]).collect();
        Self { debug_folders, held: RefCell::default(), in_memory: RefCell::default() }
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

    pub fn find(&self, wanted: &Wanted) -> Result<&'static Binary, Unavailable> {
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
                versions.push(self.search(wanted)?);
                versions.len() - 1
            }
        };
        let (found, path) = (&versions[index], Path::new(&wanted.path));
        let parse =
            || Some(Binary::new(path, Image::from_file(&found.file, path)?, self.debug_folders.clone()));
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

    /// For the vDSO, which has no file.
    pub fn from_memory(&self, name: &str, bytes: Vec<u8>) -> Option<&'static Binary> {
        *self.in_memory.borrow_mut().entry(bytes).or_insert_with_key(|bytes| {
            let image = Image::from_bytes(bytes.clone().leak(), Path::new(name), None)?;
            Some(Binary::new(Path::new(name), image, self.debug_folders.clone()))
        })
    }

    /// What kept us from reading parts of the binaries that were used.
    pub fn problems(&self) -> Vec<String> {
        let held = self.held.borrow();
        held.values().flatten().filter_map(|known| *known.binary.get()?).flat_map(Binary::problems).collect()
    }
}
