//! Our own calls of the driver, which go past our entries.

use core::ffi::{CStr, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};

use crate::next;

pub const NOT_INITIALIZED: u32 = 3;
pub const NOT_READY: u32 = 600;
/// What we get from a function that this driver lacks.
const NOT_FOUND: u32 = 500;

pub type Words = [usize; 11];

static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());
static BASE: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());

/// Whether `address` is in the driver's library, which from then on stays loaded.
pub fn claim(address: usize) -> bool {
    let Some(binary) = next::binary_at(address) else { return false };
    // SAFETY: the loader's name is a C string.
    let path = unsafe { CStr::from_ptr(binary.dli_fname) }.to_bytes();
    let is_driver = rankscope_record::file_name(path).starts_with(b"libcuda.so");
    if is_driver && BASE.load(Acquire).is_null() {
        // SAFETY: as above. The handle is never closed.
        LIBRARY
            .store(unsafe { libc::dlopen(binary.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD) }, Release);
        BASE.store(binary.dli_fbase, Release);
    }
    BASE.load(Acquire) == binary.dli_fbase
}

pub fn function(symbol: &CStr) -> Option<usize> {
    let library = LIBRARY.load(Acquire);
    if library.is_null() { None } else { super::lookup::plainly(library, symbol) }
}

/// `target` is one of the driver's functions, and `words` start with its arguments.
pub unsafe fn invoke(target: usize, words: &Words) -> u32 {
    type Function = unsafe extern "C" fn(
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
        usize,
    ) -> u32;
    let [a, b, c, d, e, f, g, h, i, j, k] = *words;
    // SAFETY: none of them takes more words, or anything in a vector register.
    unsafe { transmute::<usize, Function>(target)(a, b, c, d, e, f, g, h, i, j, k) }
}

#[inline(never)]
unsafe fn call(known: &AtomicUsize, symbol: &CStr, arguments: &[usize]) -> Result<(), u32> {
    const MISSING: usize = 1;
    if known.load(Relaxed) == 0 {
        known.store(function(symbol).unwrap_or(MISSING), Relaxed);
    }
    let mut words = [0; 11];
    words[..arguments.len()].copy_from_slice(arguments);
    match known.load(Relaxed) {
        MISSING => Err(NOT_FOUND),
        // SAFETY: passed on to the caller.
        target => match unsafe { invoke(target, &words) } {
            0 => Ok(()),
            status => Err(status),
        },
    }
}

/// Calls a function of the driver's with arguments that fit it.
macro_rules! cu {
    ($symbol:ident($($argument:expr),*)) => {{
        static KNOWN: AtomicUsize = AtomicUsize::new(0);
        // SAFETY: the arguments are as `cuda.h` declares them. Pointers are to locals or to the journal,
        // and handles are the program's, or ours and checked for being alive.
        unsafe { call(&KNOWN, c_name!(stringify!($symbol)), &[$($argument as usize),*]) }
    }};
}

/// The same for a function whose first argument takes its result.
macro_rules! ask {
    ($type:ty, $symbol:ident($($argument:expr),*)) => {{
        let mut result: $type = 0;
        cu!($symbol(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}

pub fn version() -> u32 {
    ask!(u32, cuDriverGetVersion()).unwrap_or(0)
}

pub fn current_context() -> Result<usize, u32> {
    ask!(usize, cuCtxGetCurrent())
}

/// Unlike a context's handle, never used twice. 0 before CUDA 12, and for one that has ended.
pub fn context_id(context: usize) -> u64 {
    let mut id = 0_u64;
    cu!(cuCtxGetId(context, &raw mut id)).map_or(0, |()| id)
}

pub fn device() -> u32 {
    ask!(u32, cuCtxGetDevice()).unwrap_or(0)
}

pub fn has_primary_context(device: u32) -> bool {
    let (mut flags, mut is_active) = (0_u32, 0_u32);
    cu!(cuDevicePrimaryCtxGetState(device, &raw mut flags, &raw mut is_active)).is_ok() && is_active != 0
}

pub fn in_context<T>(context: usize, work: impl FnOnce() -> T) -> Option<T> {
    cu!(cuCtxPushCurrent_v2(context)).ok()?;
    let result = work();
    let _ = ask!(usize, cuCtxPopCurrent_v2());
    Some(result)
}

/// Keeps what we do from spoiling a graph that any thread is capturing.
pub fn beside_captures<T>(work: impl FnOnce() -> T) -> T {
    const RELAXED: u32 = 2;
    let mut mode = RELAXED;
    let is_changed = cu!(cuThreadExchangeStreamCaptureMode(&raw mut mode)).is_ok();
    let result = work();
    if is_changed {
        let _ = cu!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
    }
    result
}

pub fn is_capturing(stream: usize) -> bool {
    const LEGACY: usize = 1;
    let mut status = 0_u32;
    stream > LEGACY && cu!(cuStreamIsCapturing(stream, &raw mut status)).is_ok() && status != 0
}

pub mod dump_setting {
    pub const ON_FAULT: u32 = 1;
    pub const ON_DEMAND: u32 = 4;
    pub const FILE: u32 = 5;
    pub const PIPE: u32 = 6;
    pub const FLAGS: u32 = 7;
}

pub fn set_dump_setting(setting: u32, value: &mut [u8]) -> bool {
    let mut size = value.len();
    cu!(cuCoredumpSetAttributeGlobal(setting, value.as_mut_ptr(), &raw mut size)).is_ok()
}

/// A launch takes either a function or a kernel of a library, and only the driver can tell which.
pub fn kernel_name(handle: usize) -> Option<&'static CStr> {
    let name = ask!(usize, cuFuncGetName(handle)).or_else(|_| ask!(usize, cuKernelGetName(handle)));
    // SAFETY: the driver keeps the name for as long as the kernel, which the caller is launching.
    name.ok().filter(|&it| it != 0).map(|name| unsafe { CStr::from_ptr(name as *const _) })
}

/// The offset and the size of a kernel's argument.
pub fn argument(handle: usize, index: usize) -> Option<(usize, usize)> {
    let (mut offset, mut size) = (0_usize, 0_usize);
    let known = match ask!(usize, cuFuncGetName(handle)) {
        Ok(_) => cu!(cuFuncGetParamInfo(handle, index, &raw mut offset, &raw mut size)),
        Err(_) => cu!(cuKernelGetParamInfo(handle, index, &raw mut offset, &raw mut size)),
    };
    known.ok().map(|()| (offset, size))
}

pub fn local_bytes(handle: usize) -> u32 {
    const LOCAL_SIZE: u32 = 3;
    let of_kernel = |_| ask!(u32, cuKernelGetAttribute(LOCAL_SIZE, handle, device()));
    ask!(u32, cuFuncGetAttribute(LOCAL_SIZE, handle)).or_else(of_kernel).unwrap_or(0)
}

/// A kernel that does nothing, in the current context.
pub fn load_empty_kernel() -> Option<usize> {
    let text = c".version 6.0\n.target sm_50\n.address_size 64\n.entry rankscope_nothing() { ret; }\n";
    let module = ask!(usize, cuModuleLoadData(text.as_ptr())).ok()?;
    ask!(usize, cuModuleGetFunction(module, c"rankscope_nothing".as_ptr())).ok()
}

/// Runs `kernel` in a stream that waits for no other, and gives that stream to `wait`.
pub fn run_aside(kernel: usize, wait: impl FnOnce(usize) -> Result<(), u32>) -> Result<(), u32> {
    const NON_BLOCKING: u32 = 1;
    let stream = ask!(usize, cuStreamCreate(NON_BLOCKING))?;
    let result = cu!(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, 0, 0)).and_then(|()| wait(stream));
    let _ = cu!(cuStreamDestroy_v2(stream));
    result
}

pub fn query(stream: usize) -> Result<(), u32> {
    cu!(cuStreamQuery(stream))
}

/// Lets the current context write to a page of ours, and gives its address there.
pub fn share_page(page: usize) -> Option<u64> {
    const DEVICE_MAP: u32 = 2;
    cu!(cuMemHostRegister_v2(page, 4096, DEVICE_MAP)).ok()?;
    ask!(u64, cuMemHostGetDevicePointer_v2(page, 0)).ok()
}

/// Has the GPU write `value` when the stream gets to this point. CUDA 11 seldom allows that.
pub fn write_in_turn(stream: usize, address: u64, value: u32) -> bool {
    cu!(cuStreamWriteValue32_v2(stream, address, value, 0)).is_ok()
}

/// Has a thread of the driver's call `function` when the stream gets to this point, which stalls it.
pub fn call_in_turn(stream: usize, function: extern "C" fn(usize), argument: usize) -> bool {
    cu!(cuLaunchHostFunc(stream, function as *const (), argument)).is_ok()
}
