//! Finds the definition that one of our exports stands in front of.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::{transmute, zeroed};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{FILE, iovec, pthread_attr_t, pthread_t, sigset_t, stack_t};

pub type Strings = *const *const c_char;
pub type ThreadBody = unsafe extern "C" fn(*mut c_void) -> *mut c_void;

/// A string literal as a `&CStr`.
macro_rules! c_name {
    ($name:expr) => {
        const {
            match core::ffi::CStr::from_bytes_with_nul(concat!($name, "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => panic!(),
            }
        }
    };
}

#[cold]
fn in_later_library(name: &CStr) -> usize {
    // SAFETY: `name` ends with a NUL.
    unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) as usize }
}

#[cold]
fn resolve(address: &AtomicUsize, name: &CStr) {
    if address.load(Relaxed) == 0 {
        address.store(in_later_library(name), Relaxed);
    }
}

/// The C library's functions, or those of whichever library stands between it and us. Those in
/// brackets take any number of arguments, so we can only jump to them.
macro_rules! c_library {
    ([$($variadic:ident)*] $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        /// Each is 0 until `resolve_all` has run.
        #[allow(non_upper_case_globals)]
        pub mod address {
            $(pub static $variadic: super::AtomicUsize = super::AtomicUsize::new(0);)*
            $(pub static $name: super::AtomicUsize = super::AtomicUsize::new(0);)*
        }
        $(
            #[inline(always)]
            pub unsafe fn $name($($argument: $type),*) -> $result {
                let mut address = address::$name.load(Relaxed);
                if address == 0 {
                    // Another library's constructor calls us before ours has run.
                    if !resolve_all() {
                        // `dlsym` itself is calling. It copes with a failed `calloc`; a `free` is lost.
                        // SAFETY: zero is a valid pointer and a valid number.
                        return unsafe { zeroed() };
                    }
                    address = address::$name.load(Relaxed);
                }
                // SAFETY: every glibc defines the name with this signature; the caller keeps its contract.
                unsafe { transmute::<usize, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*) }
            }
        )*
        /// `dlsym` may not be called in a signal handler or after `vfork`, so look everything up early.
        /// Returns false if this thread is already doing so.
        #[cold]
        pub fn resolve_all() -> bool {
            let resolving = &crate::arch::local().resolving;
            if resolving.replace(true) {
                return false;
            }
            $(resolve(&address::$name, c_name!(stringify!($name)));)*
            $(resolve(&address::$variadic, c_name!(stringify!($variadic)));)*
            resolving.replace(false)
        }
    };
}

c_library! {
    [printf fprintf __printf_chk __fprintf_chk]
    fn malloc(size: usize) -> *mut c_void;
    fn calloc(count: usize, size: usize) -> *mut c_void;
    fn realloc(block: *mut c_void, size: usize) -> *mut c_void;
    fn free(block: *mut c_void) -> ();
    fn memalign(alignment: usize, size: usize) -> *mut c_void;
    fn aligned_alloc(alignment: usize, size: usize) -> *mut c_void;
    fn posix_memalign(block: *mut *mut c_void, alignment: usize, size: usize) -> c_int;
    fn valloc(size: usize) -> *mut c_void;
    fn malloc_usable_size(block: *mut c_void) -> usize;
    fn sigaction(signal: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int;
    fn signal(signal: c_int, handler: usize) -> usize;
    fn sysv_signal(signal: c_int, handler: usize) -> usize;
    fn sigset(signal: c_int, handler: usize) -> usize;
    fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int;
    fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int;
    fn sigwait(set: *const sigset_t, signal: *mut c_int) -> c_int;
    fn sigtimedwait(set: *const sigset_t, info: *mut libc::siginfo_t, timeout: *const libc::timespec) -> c_int;
    fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int;
    fn pthread_create(thread: *mut pthread_t, attributes: *const pthread_attr_t, body: ThreadBody, argument: *mut c_void) -> c_int;
    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int;
    fn execvpe(name: *const c_char, arguments: Strings, environment: Strings) -> c_int;
    fn process_vm_readv(pid: c_int, local: *const iovec, local_count: u64, remote: *const iovec, remote_count: u64, flags: u64) -> isize;
    fn process_vm_writev(pid: c_int, local: *const iovec, local_count: u64, remote: *const iovec, remote_count: u64, flags: u64) -> isize;
    fn kill(pid: c_int, signal: c_int) -> c_int;
    fn raise(signal: c_int) -> c_int;
    fn _exit(status: c_int) -> ();
    fn quick_exit(status: c_int) -> ();
    fn write(descriptor: c_int, bytes: *const u8, length: usize) -> isize;
    fn writev(descriptor: c_int, parts: *const iovec, count: c_int) -> isize;
    fn puts(text: *const c_char) -> c_int;
    fn fputs(text: *const c_char, stream: *mut FILE) -> c_int;
    fn vfprintf(stream: *mut FILE, format: *const c_char, arguments: *mut crate::arch::Arguments) -> c_int;
    fn __vfprintf_chk(stream: *mut FILE, flag: c_int, format: *const c_char, arguments: *mut crate::arch::Arguments) -> c_int;
    fn fputc(letter: c_int, stream: *mut FILE) -> c_int;
    fn fwrite(bytes: *const u8, size: usize, count: usize, stream: *mut FILE) -> usize;
}

/// For callers that know `resolve_all` to have run.
pub mod known {
    use super::*;

    #[inline(always)]
    pub unsafe fn malloc(size: usize) -> *mut c_void {
        // SAFETY: passed on to the caller.
        unsafe {
            transmute::<usize, unsafe extern "C" fn(usize) -> *mut c_void>(address::malloc.load(Relaxed))(
                size,
            )
        }
    }

    #[inline(always)]
    pub unsafe fn free(block: *mut c_void) {
        // SAFETY: passed on to the caller.
        unsafe { transmute::<usize, unsafe extern "C" fn(*mut c_void)>(address::free.load(Relaxed))(block) }
    }
}

/// What the dynamic loader knows of the binary that contains `address`.
pub fn binary_at(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` does not dereference `address`.
    unsafe {
        let mut info: libc::Dl_info = zeroed();
        (libc::dladdr(address as *const c_void, &mut info) != 0 && !info.dli_fname.is_null()).then_some(info)
    }
}

/// Looks `name` up in the library that contains `address`, and in those that it needs.
pub fn seen_from(address: usize, name: &CStr) -> Option<usize> {
    let binary = binary_at(address)?;
    // SAFETY: both names end with a NUL, and the handle is closed only after its use.
    let found = unsafe {
        let handle = libc::dlopen(binary.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            libc::dlerror();
            return None;
        }
        let found = libc::dlsym(handle, name.as_ptr()) as usize;
        libc::dlclose(handle);
        found
    };
    let ours = binary_at(seen_from as *const () as usize)?.dli_fbase;
    (binary_at(found)?.dli_fbase != ours).then_some(found)
}

/// The next definition in the global scope, which every caller would have reached.
pub fn global(name: &CStr) -> Option<usize> {
    let address = in_later_library(name);
    if address == 0 {
        // SAFETY: no preconditions. The program must not find our failure in its own `dlerror`.
        unsafe { libc::dlerror() };
    }
    (address != 0).then_some(address)
}

/// For a caller that does not name the library it needs, or that is in none, as generated code.
pub fn in_any_library(name: &CStr) -> Option<usize> {
    /// Counts down to one binary, and leaves an address inside it.
    unsafe extern "C" fn pick(info: *mut libc::dl_phdr_info, _: usize, state: *mut c_void) -> c_int {
        // SAFETY: the loader describes a loaded binary, and `state` is the pair below.
        let (info, (to_skip, address)) = unsafe { (&*info, &mut *state.cast::<(usize, usize)>()) };
        if *to_skip == 0 {
            *address = info.dlpi_phdr as usize;
        }
        *to_skip = to_skip.wrapping_sub(1);
        (*address != 0).into()
    }
    // One at a time: `dlopen` may not be called under the lock of `dl_iterate_phdr`.
    let binaries = (0..).map_while(|index: usize| {
        let mut state = (index, 0_usize);
        // SAFETY: `pick` expects such a pair, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(pick), (&raw mut state).cast()) };
        (state.1 != 0).then_some(state.1)
    });
    binaries.into_iter().find_map(|address| seen_from(address, name))
}

/// What `caller` would have reached without us. `RTLD_NEXT` misses libraries that were loaded with
/// `RTLD_LOCAL`, as Python loads its modules.
pub fn for_caller(caller: usize, name: &CStr) -> Option<usize> {
    global(name).or_else(|| seen_from(caller, name))
}
