//! Hands out our entries where a program looks up one of the driver's functions.

use core::ffi::{CStr, c_char, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::*};

use super::driver;
use super::functions::{self, COUNT, FUNCTIONS};
use crate::process::KeepErrno;
use crate::{arch, next};

/// A later version of CUDA may mean another function by a name than we do.
const FIRST_UNKNOWN_VERSION: u32 = 14000;
const PER_THREAD_STREAM: usize = 2;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;

static NEXT_DLSYM: AtomicUsize = AtomicUsize::new(0);
/// Where each entry leads: first those that are handed out, and then the exports.
static TARGETS: [AtomicUsize; 2 * COUNT] = [const { AtomicUsize::new(0) }; 2 * COUNT];
/// Set in a target that is not the driver's own function. Addresses have 47 bits.
const FOREIGN: usize = 1 << 63;

/// This runs before any constructor if a sanitizer starts, so it calls nothing but the loader.
fn next_dlsym() -> Dlsym {
    let mut address = NEXT_DLSYM.load(Relaxed);
    // SAFETY: the names end with a NUL, and every glibc has this version of `dlsym`.
    unsafe {
        if address == 0 {
            let own = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), arch::FIRST_GLIBC.as_ptr());
            // Another preloaded library may wrap it too, under no version.
            address = transmute::<*mut c_void, Dlsym>(own)(libc::RTLD_NEXT, c"dlsym".as_ptr());
            NEXT_DLSYM.store(address, Relaxed);
        }
        transmute::<usize, Dlsym>(address)
    }
}

/// `dlsym` without our entries. A failure is not left for the program's `dlerror`.
pub fn plainly(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: `handle` is the loader's, and the name ends with a NUL.
    unsafe {
        let found = next_dlsym()(handle, name.as_ptr());
        if found == 0 {
            libc::dlerror();
        }
        (found != 0).then_some(found)
    }
}

fn behind_export(symbol: &CStr) -> Option<usize> {
    plainly(libc::RTLD_NEXT, symbol)
        .or_else(|| driver::function(symbol))
        .or_else(|| next::in_any_library(symbol))
}

/// The function that an entry stands for, and whether it is the driver's own.
pub fn target(entry: usize) -> Option<(usize, bool)> {
    let mut target = TARGETS[entry].load(Acquire);
    if target == 0 {
        let _errno = KeepErrno::new();
        let found = behind_export(FUNCTIONS[entry % COUNT].symbol)?;
        target = if driver::claim(found) { found } else { found | FOREIGN };
        TARGETS[entry].store(target, Release);
    }
    Some((target & !FOREIGN, target & FOREIGN == 0))
}

fn stand_in_for(index: usize, found: usize) -> usize {
    let _errno = KeepErrno::new();
    let is_ours = driver::claim(found)
        && TARGETS[index].compare_exchange(0, found, AcqRel, Acquire).unwrap_or_else(|known| known ^ found)
            == 0;
    if is_ours { functions::handed_out(index) } else { found }
}

/// What `cuGetProcAddress` is to give in place of `found`.
pub fn by_version(name: &CStr, version: u32, flags: usize, found: usize) -> usize {
    let fitting =
        FUNCTIONS.iter().enumerate().filter(|(_, it)| it.since <= version && it.stem() == name.to_bytes());
    let wants_own_stream = flags & PER_THREAD_STREAM != 0;
    let meant = fitting.max_by_key(|(_, it)| (it.since, it.is_per_thread() == wants_own_stream));
    match meant {
        Some((index, it))
            if version < FIRST_UNKNOWN_VERSION || driver::function(it.symbol) == Some(found) =>
        {
            stand_in_for(index, found)
        }
        _ => found,
    }
}

unsafe fn index_of(name: *const c_char) -> Option<usize> {
    // SAFETY: `name` is a C string, so it has a second byte if its first is not the end.
    let is_candidate = unsafe { !name.is_null() && *name as u8 == b'c' && *name.add(1) as u8 == b'u' };
    // SAFETY: as above.
    let name = is_candidate.then(|| unsafe { CStr::from_ptr(name) })?;
    FUNCTIONS.iter().position(|it| it.symbol == name)
}

unsafe extern "C" fn in_library(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: passed on unchanged; the result depends on the handle and not on the caller.
    let (found, index) = unsafe { (next_dlsym()(handle, name), index_of(name)) };
    let base = |address| next::binary_at(address).map(|binary| binary.dli_fbase);
    match index.filter(|_| found != 0) {
        // SAFETY: as above.
        Some(_) if base(found) == base(in_library as *const () as usize) => unsafe {
            without_us(handle, name)
        },
        Some(index) => stand_in_for(index, found),
        None => found,
    }
}

/// The global scope as it would be without our exports, with the loader's own error.
unsafe extern "C" fn without_us(_: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: `name` is the caller's. This must be no tail call: the search starts after the caller.
    let (found, index) = unsafe { (next_dlsym()(libc::RTLD_NEXT, name), index_of(name)) };
    index.filter(|_| found != 0).map_or(found, |index| stand_in_for(index, found))
}

/// Chooses who answers a `dlsym`. The loader sees our caller as its own, as `RTLD_NEXT` needs.
unsafe extern "C" fn route(handle: *mut c_void, name: *const c_char) -> usize {
    let loader = next_dlsym() as usize;
    // SAFETY: `name` is the caller's.
    let Some(index) = (unsafe { index_of(name) }) else { return loader };
    if handle != libc::RTLD_DEFAULT && handle != libc::RTLD_NEXT {
        return in_library as *const () as usize;
    }
    // A program that asks whether there is a driver must not find our export in its place.
    let exists = behind_export(FUNCTIONS[index].symbol).is_some();
    if exists { loader } else { without_us as *const () as usize }
}

arch::export_with_detour!(dlsym => route);
