//! What the root leaves in the job's folder: the job's key, and where it listens.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::wire::{self, Key};

const NAME: &str = "card";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub version: String,
    pub key: Key,
    pub addresses: Vec<SocketAddr>,
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn is_private(path: &Path) -> bool {
    // SAFETY: no preconditions.
    let user = unsafe { libc::geteuid() };
    fs::symlink_metadata(path).is_ok_and(|it| it.uid() == user && it.mode() & 0o077 == 0)
}

/// With those above it, for its user alone.
pub fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    is_private(folder).then_some(()).ok_or(io::Error::other("others have access to the job's folder"))
}

/// A reader sees all of it or nothing.
pub fn write_file(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let draft = folder.join(format!(".{name}"));
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?.write_all(bytes)?;
    fs::rename(draft, folder.join(name))
}

pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(wire::LARGEST_MESSAGE as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl Card {
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        write_file(folder, NAME, &wire::encode(self).unwrap_or_default())
    }

    pub fn read(folder: &Path) -> Option<Self> {
        // Opening a folder makes NFS forget that it did not have a name before.
        folder.ancestors().take(3).for_each(|it| drop(File::open(it)));
        wire::decode(&read_file(&Some(folder).filter(|it| is_private(it))?.join(NAME)).ok()?).ok()
    }
}
