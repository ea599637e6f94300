//! Follows `exec`, so that the agent learns of programs that never get to load the probe, and so
//! that a wrapper which sets its own `LD_PRELOAD` does not lose it. This may run after `vfork`.

use core::ffi::{CStr, c_char, c_int};
use core::ptr::null;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use rankscope_record::message::{Header, Topic};
use rankscope_record::placement::Placement;
use rankscope_record::{AGENT_VARIABLE, program};

use crate::next::{self, Strings};
use crate::process::{self, KeepErrno, environ};

const PRELOAD: &[u8] = b"LD_PRELOAD";

static PROBE_PATH: AtomicPtr<c_char> = AtomicPtr::new(core::ptr::null_mut());

pub fn start() {
    if let Some(binary) = next::binary_at(start as *const () as usize) {
        PROBE_PATH.store(binary.dli_fname.cast_mut(), Relaxed);
    }
}

pub fn probe_path() -> Option<&'static [u8]> {
    let path = PROBE_PATH.load(Relaxed);
    // SAFETY: the loader keeps the name for as long as the probe is loaded.
    (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes())
}

/// Joins `parts` into a C string at the start of `buffer`, and leaves the rest of it there.
pub fn join(buffer: &mut &mut [u8], parts: &[&[u8]]) -> Option<*const c_char> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    let (text, rest) = core::mem::take(buffer).split_at_mut_checked(length + 1)?;
    text.iter_mut().zip(parts.iter().copied().flatten().chain(&[0])).for_each(|(slot, byte)| *slot = *byte);
    *buffer = rest;
    Some(text.as_ptr().cast())
}

/// Calls `exec` with a copy of `environment` that has our variables back, or else has lost the probe.
#[inline(never)]
unsafe fn with_preload(
    environment: Strings,
    agent: &[u8],
    probe: &[u8],
    is_wanted: bool,
    exec: &dyn Fn(Strings) -> c_int,
) -> Option<c_int> {
    let (mut pointers, mut text) = ([null(); 2048], [0; 4096]);
    let mut text = &mut text[..];
    // SAFETY: `environment` is the caller's, and stays as it is during the call.
    let (preload, named_agent, entries) = unsafe {
        let value = |name| process::variable(environment, name);
        (value(PRELOAD).unwrap_or_default(), value(AGENT_VARIABLE.to_bytes()), process::entries(environment))
    };
    let separator: &[u8] = if preload.is_empty() { b"" } else { b":" };
    let preload = match preload.windows(probe.len()).position(|part| part == probe) {
        _ if is_wanted => join(&mut text, &[PRELOAD, b"=", probe, separator, preload])?,
        at => join(&mut text, &[PRELOAD, b"=", preload.get(..at?)?, preload.get(at? + probe.len()..)?])?,
    };
    let agent = join(&mut text, &[AGENT_VARIABLE.to_bytes(), b"=", agent]).filter(|_| named_agent.is_none());
    let kept = entries.filter(|entry| !entry.to_bytes().starts_with(b"LD_PRELOAD=")).map(CStr::as_ptr);
    for (index, entry) in kept.chain([preload]).chain(agent).chain([null()]).enumerate() {
        *pointers.get_mut(index)? = entry;
    }
    Some(exec(pointers.as_ptr()))
}

unsafe fn follow(path: &CStr, environment: Strings, exec: &dyn Fn(Strings) -> c_int) -> c_int {
    let (Some(settings), Some(probe)) = (process::settings(), probe_path()) else { return exec(environment) };
    // SAFETY: `environment` is the caller's, and stays as it is during the call.
    let value = |name: &[u8]| unsafe { process::variable(environment, name) };
    let placement =
        Some(Placement::from_environment(|name| value(name.as_bytes()))).filter(Placement::is_rank);
    let _unavailable = crate::capture::Unavailable::begin();
    let header =
        Header { placement: placement.unwrap_or(settings.placement), ..process::header(Topic::Exec) };
    let loader =
        program::announce_exec(settings.agent(), header, path, value(b"LD_LIBRARY_PATH").unwrap_or_default());

    let is_preloaded = value(PRELOAD).is_some_and(|list| list.windows(probe.len()).any(|part| part == probe));
    // Those who clear the environment for a system's tool, such as `ssh` or `env`, mean it.
    let is_tool = program::is_system_tool(path.to_bytes()) && !program::is_shell(path.to_bytes());
    let is_wanted = loader != program::Loader::Foreign;
    let must_change = if is_wanted { !is_preloaded && !is_tool } else { is_preloaded };
    // SAFETY: as above.
    let changed =
        must_change.then(|| unsafe { with_preload(environment, settings.agent(), probe, is_wanted, exec) });
    let result = changed.flatten().unwrap_or_else(|| exec(environment));
    let errno = KeepErrno::new();
    process::tell(Topic::ExecFailed, errno.0, 0);
    result
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int {
    // SAFETY: passed on; `path` is a C string unless it is null.
    unsafe {
        let exec = |environment| next::execve(path, arguments, environment);
        if path.is_null() { exec(environment) } else { follow(CStr::from_ptr(path), environment, &exec) }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execvpe(name: *const c_char, arguments: Strings, environment: Strings) -> c_int {
    let folders = process::own_variable(b"PATH").unwrap_or(b"/bin:/usr/bin");
    let mut buffer = [0; 1024];
    // SAFETY: passed on; `name` is a C string.
    unsafe {
        let path = program::search(CStr::from_ptr(name), folders, &mut buffer);
        follow(path, environment, &|environment| next::execvpe(name, arguments, environment))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: that is how `execv` is defined.
    unsafe { execve(path, arguments, environ) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn execvp(name: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: that is how `execvp` is defined.
    unsafe { execvpe(name, arguments, environ) }
}
