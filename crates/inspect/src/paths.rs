//! Paths travel as text, in which bytes that are not UTF-8 have become U+FFFD.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

const MOST_ENTRIES: usize = 100_000;

/// The file that `path` is the text of, if only one is.
pub fn real(path: &Path) -> Cow<'_, Path> {
    let is_garbled = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
    if !path.to_str().is_some_and(is_garbled) || path.exists() {
        return path.into();
    }
    let step = |folder: PathBuf, part: &std::ffi::OsStr| {
        let Some(text) = part.to_str().filter(|it| is_garbled(it)) else { return Some(folder.join(part)) };
        let entries = Path::new(".").join(&folder).read_dir().ok()?.take(MOST_ENTRIES).flatten();
        let mut names = entries.map(|entry| entry.file_name()).filter(|name| name.to_string_lossy() == text);
        names.next().filter(|_| names.next().is_none()).map(|name| folder.join(name))
    };
    path.iter().try_fold(PathBuf::new(), step).map_or(path.into(), Cow::Owned)
}
