//! Asks the servers in `DEBUGINFOD_URLS` for files, through elfutils' own client and its cache.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::image::hex;

const CLIENT: &str = "debuginfod-find";

/// `kind` is `executable` or `debuginfo`. The caller checks the build id of what comes back.
pub fn fetch(kind: &str, build_id: &[u8], problems: &RefCell<BTreeSet<String>>) -> Option<PathBuf> {
    std::env::var_os("DEBUGINFOD_URLS").filter(|urls| !urls.as_bytes().trim_ascii().is_empty())?;
    match Command::new(CLIENT).arg(kind).arg(hex(build_id)).stdin(Stdio::null()).output() {
        Ok(output) => output.status.success().then(|| OsStr::from_bytes(output.stdout.trim_ascii()).into()),
        Err(error) => {
            let problem = format!(
                "DEBUGINFOD_URLS is set, but no server was asked: {CLIENT}, of elfutils, cannot be run ({error})"
            );
            problems.borrow_mut().insert(problem);
            None
        }
    }
}
