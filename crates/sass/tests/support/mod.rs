#![allow(dead_code)]

pub mod dump;

use std::path::{Path, PathBuf};
use std::process::Command;

use rankscope_sass::Disassembler;

pub fn here(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn nvdisasm() -> PathBuf {
    std::env::var_os("RANKSCOPE_NVDISASM").map_or(here("../../target/cuda/bin/nvdisasm"), PathBuf::from)
}

pub fn disassembler() -> Disassembler {
    Disassembler::at(nvdisasm()).expect("run scripts/install-cuda-tools first")
}

/// A new folder with the files of an archive.
pub fn unpacked(archive: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    assert!(
        Command::new("tar")
            .arg("-xf")
            .arg(here(archive))
            .arg("-C")
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
    folder
}

pub fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    files.sort();
    assert!(!files.is_empty());
    files
}
