//! Where to look for the binaries of a process that ended long ago, or on another machine.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default)]
pub struct Places {
    /// A copy of the root directory that the process saw.
    pub sysroot: Option<PathBuf>,
    /// Binaries under any name. Only their build ids say which they are.
    pub files: Vec<PathBuf>,
    /// Folders that may have a binary under its own name.
    pub folders: Vec<PathBuf>,
    /// Whether to ask the debuginfod servers, if the user has named any.
    pub debuginfod: bool,
}

impl Places {
    /// What may be the file that a process knew as `path`, the likeliest first.
    pub(super) fn candidates(&self, path: &str, has_build_id: bool) -> Vec<PathBuf> {
        let name = Path::new(path).file_name().unwrap_or_default();
        let given = self.files.iter().filter(|file| has_build_id || file.file_name() == Some(name));
        let in_sysroot = self.sysroot.iter().map(|root| root.join(path.trim_start_matches('/')));
        let in_folders = self.folders.iter().map(|folder| folder.join(name));
        given.cloned().chain(in_sysroot).chain([path.into()]).chain(in_folders).collect()
    }
}
