//! What this process's own environment says.

use std::env;
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rankscope_record::placement::Placement;

/// Our place in a launch, if a launcher has started us.
pub fn placement() -> Placement {
    Placement::from_environment(|name| env::var(name).ok())
}

/// The name of a variable that the probe reads too.
pub(crate) fn name(variable: &'static CStr) -> &'static OsStr {
    OsStr::from_bytes(variable.to_bytes())
}

/// The file that `execvp` would run.
pub fn on_path(program: impl AsRef<Path>) -> Option<PathBuf> {
    let program = program.as_ref();
    if program.as_os_str().as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    env::split_paths(&env::var_os("PATH")?)
        .map(|it| it.join(program))
        .find(|it| rankscope_sass::is_program(it))
}
