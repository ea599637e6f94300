//! The private folder for a process's dump, and the files that the driver names by patterns.

use std::ffi::{CString, OsString};
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// A dump of a GPU that is full of threads has some 600 MB.
const ROOM_WANTED: u64 = 1 << 30;
/// Leaves room for a file's name in the probe's orders.
const LONGEST_PATH: usize = 200;

/// Only its owner can look into it, and it is removed on drop.
pub struct Folder(PathBuf);

impl Folder {
    pub fn new() -> Option<Self> {
        let usable = |path: &PathBuf| {
            let bytes = path.as_os_str().as_encoded_bytes();
            path.is_absolute() && bytes.len() < LONGEST_PATH && !bytes.contains(&b'%')
        };
        let given = std::env::var_os("TMPDIR").map(PathBuf::from).filter(usable);
        let mut places: Vec<PathBuf> =
            given.into_iter().chain(["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from)).collect();
        let room = |place: &PathBuf| {
            rustix::fs::statvfs(place).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize))
        };
        places.sort_by_key(|place| room(place) < ROOM_WANTED);
        places.iter().find_map(|place| Self::inside(place))
    }

    fn inside(place: &Path) -> Option<Self> {
        let pattern = CString::new(place.join("rankscope-gpu-XXXXXX").into_os_string().into_vec()).ok()?;
        let mut name = pattern.into_bytes_with_nul();
        // SAFETY: `name` ends with a NUL, and the call only replaces its last letters.
        let is_made = unsafe { !libc::mkdtemp(name.as_mut_ptr().cast()).is_null() };
        name.pop();
        is_made.then(|| Self(OsString::from_vec(name).into()))
    }

    pub fn dump(&self) -> PathBuf {
        self.0.join("dump")
    }

    pub fn pipe(&self) -> PathBuf {
        self.0.join("pipe")
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// The file that one of the driver's patterns means for a process. It may be a command, and then is none.
pub fn find(pattern: &str, folder: &Path, pid: i32) -> Option<PathBuf> {
    if pattern.is_empty() || pattern.starts_with('|') {
        return None;
    }
    let path = folder.join(pattern.replace("%p", &pid.to_string()).replace("%h", &crate::host_name()));
    let Some((before, after)) = path.file_name()?.to_str()?.split_once("%t") else {
        return path.exists().then_some(path);
    };
    let time_in = |name: &str| name.strip_prefix(before)?.strip_suffix(after)?.parse::<u64>().ok();
    let entries = fs::read_dir(path.parent()?).ok()?.flatten();
    entries
        .filter_map(|entry| Some((time_in(entry.file_name().to_str()?)?, entry.path())))
        .max()
        .map(|(_, path)| path)
}

/// Moves a dump out of our folder.
pub fn keep(dump: &Path, to: &Path) -> std::io::Result<u64> {
    fs::set_permissions(dump, fs::Permissions::from_mode(0o600))?;
    fs::rename(dump, to).or_else(|_| fs::copy(dump, to).map(drop))?;
    Ok(fs::metadata(to)?.len())
}
