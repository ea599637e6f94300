//! From the paths that a user gives to the files that may be cores.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Enough for a folder for each node, or for each rank.
const DEEPEST: usize = 2;

pub struct Candidate {
    pub path: PathBuf,
    /// The user named this very file, and not the folder that it is in.
    pub is_named: bool,
    pub modified: Option<SystemTime>,
}

/// Each file with whether it was named itself. `core.9` comes before `core.10`.
fn collect(path: &Path, depth: usize, into: &mut Vec<(PathBuf, bool)>) {
    let Ok(entries) = path.read_dir() else { return into.push((path.to_owned(), depth == 0)) };
    let mut inside: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    inside.retain(|path| !path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"."));
    inside.retain(|path| path.is_file() || (path.is_dir() && depth < DEEPEST));
    inside.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    inside.iter().for_each(|path| collect(path, depth + 1, into));
}

/// Each file comes once, under however many names it was given.
pub fn candidates(paths: &[PathBuf]) -> Vec<Candidate> {
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    paths.iter().for_each(|path| collect(path, 0, &mut files));
    let candidate = |(path, is_named): (PathBuf, bool)| {
        let status = path.metadata().ok();
        let is_new = status.as_ref().is_none_or(|status| seen.insert((status.dev(), status.ino())));
        is_new.then(|| Candidate { path, is_named, modified: status.and_then(|it| it.modified().ok()) })
    };
    files.into_iter().filter_map(candidate).collect()
}

impl Candidate {
    /// Whether the user would miss it, if it turns out unreadable.
    pub fn is_expected(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        self.is_named || name.split(['.', '-', '_']).any(|part| part == "core")
    }
}
