//! Finds debug info that is kept beside a binary, where GDB looks for it.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;

use super::image::{Image, hex};

pub fn by_build_id<'a>(
    id: &[u8],
    folders: &'a [PathBuf],
    suffix: &str,
) -> impl Iterator<Item = PathBuf> + use<'a> {
    let name = id.split_first().map(|(first, rest)| format!(".build-id/{first:02x}/{}{suffix}", hex(rest)));
    folders.iter().filter_map(move |folder| Some(folder.join(name.as_ref()?)))
}

pub fn separate(
    image: &Image,
    path: &Path,
    folders: &[PathBuf],
    problems: &RefCell<BTreeSet<String>>,
) -> Option<&'static Image> {
    let id = image.build_id();
    let link = image.elf.gnu_debuglink().ok().flatten();
    let mut candidates: Vec<PathBuf> = by_build_id(id.unwrap_or_default(), folders, ".debug").collect();
    if let (Some((name, _)), Some(home)) = (link, path.parent()) {
        let name = OsStr::from_bytes(name);
        candidates.extend([home.join(name), home.join(".debug").join(name)]);
        let below_root = home.strip_prefix("/").unwrap_or(home);
        candidates.extend(folders.iter().map(|folder| folder.join(below_root).join(name)));
    }
    candidates.iter().filter_map(|candidate| Image::open(candidate)).find(|found| {
        let belongs = match (id, found.build_id()) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => link.is_some_and(|(_, checksum)| crc32fast::hash(found.bytes) == checksum),
        };
        if !belongs {
            let (found, path) = (found.path.display(), path.display());
            problems
                .borrow_mut()
                .insert(format!("{found} is from another build of {path}, so it was not used"));
        }
        belongs
    })
}

/// The file into which `dwz` has moved what several binaries share.
pub fn supplement(image: &Image, folders: &[PathBuf]) -> Option<&'static Image> {
    let (name, id) = image.elf.gnu_debugaltlink().ok()??;
    let named = image.path.canonicalize().ok()?.parent()?.join(OsStr::from_bytes(name));
    let candidates = std::iter::once(named).chain(by_build_id(id, folders, ".debug"));
    candidates.filter_map(|path| Image::open(&path)).find(|found| found.build_id() == Some(id))
}
