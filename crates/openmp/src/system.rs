//! The C library, and the way to the functions that ours stand in front of.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::without_provenance_mut;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const RTLD_NEXT: *mut c_void = without_provenance_mut(usize::MAX);
const RTLD_LAZY_NOLOAD: c_int = 1 | 4;

/// The start of `struct dl_phdr_info`.
#[repr(C)]
struct Library {
    base: usize,
    name: *const c_char,
}

type Visit = unsafe extern "C" fn(*const Library, usize, *mut *const c_char) -> c_int;

unsafe extern "C" {
    pub safe fn abort() -> !;
    pub safe fn sched_yield() -> c_int;
    pub fn pthread_key_create(key: *mut u32, destructor: usize) -> c_int;
    pub safe fn pthread_getspecific(key: u32) -> usize;
    pub safe fn pthread_setspecific(key: u32, value: usize) -> c_int;
    fn dlsym(library: *mut c_void, name: *const c_char) -> usize;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dl_iterate_phdr(visit: Visit, found: *mut *const c_char) -> c_int;
}

/// Python loads its modules' libraries out of sight of `RTLD_NEXT`, and wheels rename them.
fn in_local_runtime(name: &CStr) -> usize {
    unsafe extern "C" fn visit(library: *const Library, _: usize, found: *mut *const c_char) -> c_int {
        // SAFETY: the loader describes a library, and `found` is the local below.
        unsafe {
            let file = CStr::from_ptr((*library).name).to_bytes().rsplit(|&byte| byte == b'/').next();
            let is_runtime =
                |file: &[u8]| [&b"libgomp"[..], b"libomp", b"libiomp"].iter().any(|it| file.starts_with(it));
            *found = (*library).name;
            file.is_some_and(is_runtime).into()
        }
    }
    let mut path = core::ptr::null();
    // SAFETY: the names are C strings, and the library stays loaded because we never close it.
    unsafe {
        if dl_iterate_phdr(visit, &raw mut path) == 0 {
            return 0;
        }
        let library = dlopen(path, RTLD_LAZY_NOLOAD);
        if library.is_null() { 0 } else { dlsym(library, name.as_ptr()) }
    }
}

/// All of the runtime's functions that we pass calls on to take whole numbers and pointers only.
pub type Words = [usize; 11];

/// `name` ends with a NUL. A function ignores the words that it does not have.
pub unsafe fn forward(known: &AtomicUsize, name: &str, [a, b, c, d, e, f, g, h, i, j, k]: Words) -> usize {
    type W = usize;
    if known.load(Relaxed) == 0 {
        let name = CStr::from_bytes_until_nul(name.as_bytes()).unwrap_or_default();
        // SAFETY: the name is a C string.
        let next = unsafe { dlsym(RTLD_NEXT, name.as_ptr()) };
        known.store(if next == 0 { in_local_runtime(name) } else { next }, Relaxed);
    }
    match known.load(Relaxed) {
        // Without us, the loader would have refused the program.
        0 => abort(),
        // SAFETY: the caller passes on what the function expects.
        address => unsafe {
            core::mem::transmute::<W, unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W) -> W>(address)(
                a, b, c, d, e, f, g, h, i, j, k,
            )
        },
    }
}

/// Exports each name as a function that calls `$how` with its arguments and with the runtime's function.
macro_rules! wrap {
    ($how:path: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, g: usize, h: usize, i: usize, j: usize, k: usize,
        ) -> usize {
            static KNOWN: core::sync::atomic::AtomicUsize = core::sync::atomic::AtomicUsize::new(0);
            // SAFETY: `$how` passes on the caller's arguments, or others of the same kind. Those that the
            // caller has not given are read from its own frame, and are ignored.
            let next = |words| unsafe { crate::system::forward(&KNOWN, concat!(stringify!($name), "\0"), words) };
            $how([a, b, c, d, e, f, g, h, i, j, k], &next)
        }
    )*};
}

pub type Next<'a> = &'a dyn Fn(Words) -> usize;
