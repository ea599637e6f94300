//! Puts the embedded probe where the dynamic loader can find it.

use std::fs::{self, DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rankscope_inspect::stack::PROBE_PREFIX;
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::process::{Resource, geteuid, getpid, getrlimit};

static PROBE: &[u8] = include_bytes!(env!("RANKSCOPE_PROBE"));
static ANNOTATIONS: &[u8] = include_bytes!(env!("RANKSCOPE_ANNOTATIONS"));

/// The home directory comes early because other nodes see it too, and launchers pass `LD_PRELOAD` on.
pub fn folders() -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let caches = [variable("XDG_CACHE_HOME"), variable("HOME").map(|home| home.join(".cache"))];
    let scratch = [variable("TMPDIR"), Some("/tmp".into()), Some("/var/tmp".into()), Some("/dev/shm".into())];
    let private = format!("rankscope-{}", geteuid().as_raw());
    let caches = caches.into_iter().flatten().map(|cache| cache.join("rankscope"));
    variable("RANKSCOPE_CACHE")
        .into_iter()
        .chain(caches)
        .chain(scratch.into_iter().flatten().map(move |it| it.join(&private)))
}

pub fn install_in(folder: &Path, name: &str) -> io::Result<PathBuf> {
    place(folder, name, PROBE)
}

fn place(folder: &Path, name: &str, library: &[u8]) -> io::Result<PathBuf> {
    let separates_paths = |byte: &u8| matches!(byte, b':' | b' ' | b'$');
    if folder.is_relative() || folder.as_os_str().as_encoded_bytes().iter().any(separates_paths) {
        return Err(io::Error::other("LD_PRELOAD cannot name it"));
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let status = fs::symlink_metadata(folder)?;
    if status.uid() != geteuid().as_raw() || status.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write to it"));
    }
    if statvfs(folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
        return Err(io::Error::other("mounted noexec"));
    }
    let path = folder.join(name);
    if fs::read(&path).is_ok_and(|bytes| bytes == library) {
        return Ok(path);
    }
    // Writing beyond the limit would end this process, which is to become the job.
    if getrlimit(Resource::Fsize).current.is_some_and(|most| most < library.len() as u64) {
        return Err(io::Error::other("`ulimit -f` is too low"));
    }
    // Many ranks on many nodes may get here at once. None may replace a file that another has loaded.
    let draft = folder.join(format!(".{name}.{}.{}", crate::host_name(), getpid().as_raw_nonzero()));
    // Whatever the umask is, nobody else may change code that the job will load.
    let created = File::options().write(true).create(true).truncate(true).mode(0o644).open(&draft);
    let written = created.and_then(|mut file| file.write_all(library));
    let is_in_place =
        || fs::hard_link(&draft, &path).is_ok() || fs::read(&path).is_ok_and(|bytes| bytes == library);
    let placed = written.and_then(|()| if is_in_place() { Ok(()) } else { fs::rename(&draft, &path) });
    let _ = fs::remove_file(&draft);
    placed.map(|()| path)
}

/// The file stays after the job, for processes that outlive it. On failure: what was tried.
pub fn install() -> Result<PathBuf, String> {
    let mut hasher = DefaultHasher::new();
    (PROBE, ANNOTATIONS).hash(&mut hasher);
    let name = format!("{PROBE_PREFIX}{:016x}.so", hasher.finish());
    let mut failures = Vec::new();
    for folder in folders() {
        match install_in(&folder, &name) {
            Ok(path) => return Ok(path),
            Err(error) => failures.push(format!("{}: {error}", folder.display())),
        }
    }
    Err(failures.join("; "))
}

/// Puts the library that tells race checkers about OpenMP beside the probe.
pub fn install_annotations() -> Result<PathBuf, String> {
    let probe = install()?;
    let name = format!(
        "{}{}",
        probe.file_name().unwrap_or_default().display(),
        rankscope_record::checkers::OPENMP_SUFFIX
    );
    place(probe.parent().unwrap_or(&probe), &name, ANNOTATIONS)
        .map_err(|error| format!("cannot write {name}: {error}"))
}
