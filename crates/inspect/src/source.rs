//! Reads source lines, and notices when they are no longer the ones that were compiled.

use std::cell::RefCell;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use md5::{Digest, Md5};
use rankscope_model::report::Excerpt;
use rankscope_model::units::file_name;

use crate::dwarf::Line;
use crate::elf::image::open_regular;

const LARGEST_FILE: u64 = 64 << 20;
const LONGEST_LINE: usize = 400;
pub const LINES_BEFORE: u32 = 2;
pub const LINES_AFTER: u32 = 1;

static MOVED_FOLDERS: OnceLock<Vec<(PathBuf, PathBuf)>> = OnceLock::new();

/// Says, once for our whole process, where folders of sources are now: pairs of the old and the new place.
pub fn set_moved_folders(folders: Vec<(PathBuf, PathBuf)>) {
    MOVED_FOLDERS.get_or_init(|| folders);
}

thread_local! {
    /// The root directories of the latest processes that do not share our view of the files.
    static ROOTS: RefCell<Vec<PathBuf>> = RefCell::default();
}

/// Has sources looked for in `root`, which is a process's link in `/proc`, if that is a container's.
pub fn add_root(root: PathBuf) {
    const MOST_ROOTS: usize = 256;
    let mounts = |process: &Path| std::fs::read_link(process.join("ns/mnt")).ok();
    if root.parent().and_then(mounts).is_some_and(|theirs| Some(theirs) != mounts(Path::new("/proc/self"))) {
        ROOTS.with_borrow_mut(|roots| {
            roots.insert(0, root);
            roots.truncate(MOST_ROOTS);
        });
    }
}

/// Where the file that a compiler knew as `path` is now.
pub fn locate(path: &str) -> PathBuf {
    let moved = |(old, new): &(PathBuf, PathBuf)| Some(new.join(Path::new(path).strip_prefix(old).ok()?));
    let mut places = MOVED_FOLDERS.get().into_iter().flatten().filter_map(moved);
    let in_root = |root: &PathBuf| Some(root.join(path.strip_prefix('/')?)).filter(|place| place.exists());
    let in_container = || ROOTS.with_borrow(|roots| roots.iter().find_map(in_root));
    places.find(|place| place.exists()).or_else(in_container).unwrap_or_else(|| path.into())
}

/// Times in seconds and nanoseconds since 1970, against which a source file's age is judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ages {
    pub binary: Option<(i64, i64)>,
    pub job: Option<(i64, i64)>,
}

pub struct SourceText {
    pub lines: Vec<String>,
    /// Why the lines may not be the ones that were compiled.
    pub doubt: Option<String>,
}

/// Gives the reason where the text is missing or known to be another.
pub fn read(path: &str, md5: Option<[u8; 16]>, ages: Ages) -> Result<SourceText, String> {
    let name = file_name(path);
    let unreadable = |error: std::io::Error| format!("{path} cannot be read: {error}");
    let file = open_regular(&locate(path)).map_err(unreadable)?;
    let modified = file.metadata().map(|status| (status.mtime(), status.mtime_nsec())).map_err(unreadable)?;
    let mut bytes = Vec::new();
    file.take(LARGEST_FILE).read_to_end(&mut bytes).map_err(unreadable)?;
    let is_newer = |time: Option<(i64, i64)>| time.is_some_and(|time| modified > time);
    let doubt = match md5 {
        Some(sum) if Md5::digest(&bytes)[..] == sum => None,
        _ if is_newer(ages.job) => {
            return Err(format!("{name} was edited after the job started, so its lines are not shown"));
        }
        Some(_) => {
            return Err(format!("{name} was edited after it was compiled, so its lines are not shown"));
        }
        None => is_newer(ages.binary)
            .then(|| format!("{name} is newer than the program, so these lines may have moved")),
    };
    let text = String::from_utf8_lossy(&bytes);
    let lines =
        text.trim_start_matches('\u{feff}').lines().map(|line| line.chars().take(LONGEST_LINE).collect());
    Ok(SourceText { lines: lines.collect(), doubt })
}

pub fn excerpt(place: Line, ages: Ages) -> Option<Excerpt> {
    excerpt_of(&place.file.path, place.file.md5, place.line, ages)
}

pub fn excerpt_of(path: &str, md5: Option<[u8; 16]>, line: u32, ages: Ages) -> Option<Excerpt> {
    let line = Some(line).filter(|&line| line != 0)?;
    let first_line = line.saturating_sub(LINES_BEFORE).max(1);
    Some(match read(path, md5, ages) {
        Ok(text) => {
            let lines = text.lines.into_iter().take(line.saturating_add(LINES_AFTER) as usize);
            Excerpt { first_line, lines: lines.skip(first_line as usize - 1).collect(), warning: text.doubt }
        }
        Err(reason) => Excerpt { first_line, lines: Vec::new(), warning: Some(reason) },
    })
}
