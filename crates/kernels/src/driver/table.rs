//! Loads the driver's Debugger API, which is a table of functions, and records the calls if asked to.

use std::ffi::{CStr, CString, c_void};
use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::Write as _;

/// The first with events for a stopped device.
const OLDEST: [u32; 2] = [12, 5];
/// The one whose layout we know. Later drivers only add to the table.
const NEWEST: [u32; 3] = [13, 1, 167];
const INCOMPATIBLE: u32 = 0x13;
const MOST_ARGUMENTS: usize = 8;

/// A `CUDBGResult` other than success.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u32);

impl Status {
    pub const NOT_ON_DEVICE: Self = Self(0x1e);
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let words = match self.0 {
            0x08 | 0x09 | 0x12 => "no memory at that address",
            0x0a => "an internal error",
            0x13 | 0x20 => "its parts are of different versions",
            0x14 => "it could not start; libcudadebugger.so.1 must be installed beside libcuda.so.1",
            0x17 | 0x18 => "the GPU drives a display, and so cannot be stopped",
            0x1c => "its connection to the program is lost",
            0x25 | 0x26 => "it could not start its own process, or write to /tmp",
            0x27 => "no GPU allows debugging",
            0x28 => "it cannot attach to this program",
            0x2e => "this GPU or its mode does not allow debugging",
            _ => return write!(f, "error {:#x} of the CUDA Debugger API", self.0),
        };
        write!(f, "{words} (error {:#x} of the CUDA Debugger API)", self.0)
    }
}

pub enum Argument<'a> {
    Number(u64),
    /// These two are not recorded, since they differ between runs.
    Callback(extern "C" fn(*mut c_void)),
    Path(&'a CStr),
    In(&'a [u8]),
    Out(&'a mut [u8]),
}

pub struct Library {
    handle: *mut c_void,
}

impl Library {
    pub fn open(path: &str) -> Result<Self, String> {
        let name = CString::new(path).map_err(|why| why.to_string())?;
        // SAFETY: the name is a C string. The library is the one that the user's program has loaded.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY) };
        if handle.is_null() {
            return Err(format!("the CUDA driver {path} cannot be loaded"));
        }
        Ok(Self { handle })
    }

    fn symbol(&self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the handle is never closed, and the name is a C string.
        Some(unsafe { libc::dlsym(self.handle, name.as_ptr()) }).filter(|it| !it.is_null())
    }

    /// The distance of a symbol from the library's start.
    pub fn offset_of(&self, name: &CStr) -> Option<u64> {
        let symbol = self.symbol(name)?;
        // SAFETY: the structure holds only pointers, for which null is valid, and `dladdr` fills it in.
        let start = unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(symbol, &mut found) != 0).then_some(found.dli_fbase)?
        };
        (symbol as u64).checked_sub(start as u64)
    }

    /// Sets our own copy of one of the driver's variables.
    pub fn set(&self, name: &CStr, value: u32) {
        if let Some(symbol) = self.symbol(name) {
            // SAFETY: `cudadebugger.h` declares these as writable `uint32_t`s.
            unsafe { symbol.cast::<u32>().write_volatile(value) };
        }
    }

    /// The version that both sides know.
    pub fn version(&self) -> Result<[u32; 3], String> {
        let Some(symbol) = self.symbol(c"cudbgGetAPIVersion") else {
            return Err("this libcuda has no Debugger API: it may be the toolkit's stub, on a machine \
                without a GPU"
                .into());
        };
        let [mut major, mut minor, mut revision] = [0; 3];
        // SAFETY: this is the function's type, and the three numbers outlive the call.
        unsafe {
            let ask: extern "C" fn(*mut u32, *mut u32, *mut u32) -> u32 = std::mem::transmute(symbol);
            ask(&mut major, &mut minor, &mut revision);
        }
        if [major, minor] < OLDEST {
            let [wanted, part] = OLDEST;
            return Err(format!(
                "the driver is too old: it is for CUDA {major}.{minor}, and that for CUDA {wanted}.{part} or \
                 later is needed; cuda-gdb can debug with it"
            ));
        }
        Ok([major, minor, revision].min(NEWEST))
    }

    pub fn table(&self, [major, minor, revision]: [u32; 3], log: Option<File>) -> Result<Table, String> {
        let symbol = self.symbol(c"cudbgGetAPI").ok_or("this libcuda has no Debugger API")?;
        let mut functions = std::ptr::null();
        // SAFETY: this is the function's type, and the pointer outlives the call.
        let status = unsafe {
            let ask: extern "C" fn(u32, u32, u32, *mut *const Option<Function>) -> u32 =
                std::mem::transmute(symbol);
            ask(major, minor, revision, &mut functions)
        };
        match status {
            0 if !functions.is_null() => Ok(Table { functions, log }),
            INCOMPATIBLE if [major, minor, revision] == NEWEST => Err(format!(
                "the driver is too new: it no longer serves version {major}.{minor} of the Debugger API; \
                 use a later rankscope"
            )),
            _ => Err(format!("the driver refuses: {}", Status(status))),
        }
    }
}

/// Every function takes only integers and pointers, and the caller cleans up, so one type serves for all.
type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

pub struct Table {
    functions: *const Option<Function>,
    log: Option<File>,
}

impl Table {
    /// # Safety
    /// The function at `index` takes these arguments, and stays within their buffers.
    pub unsafe fn call(&self, index: usize, arguments: &mut [Argument]) -> Result<(), Status> {
        let mut words = [0; MOST_ARGUMENTS];
        for (word, argument) in words.iter_mut().zip(arguments.iter_mut()) {
            *word = match argument {
                Argument::Number(number) => *number,
                Argument::Callback(function) => *function as usize as u64,
                Argument::Path(path) => path.as_ptr() as u64,
                Argument::In(bytes) => bytes.as_ptr() as u64,
                Argument::Out(bytes) => bytes.as_mut_ptr() as u64,
            };
        }
        let [a, b, c, d, e, f, g, h] = words;
        let started = microseconds();
        // SAFETY: the table has every function that the oldest version has, and the caller vouches for the rest.
        let status = unsafe { self.functions.add(index).read().map_or(1, |it| it(a, b, c, d, e, f, g, h)) };
        if let Some(mut log) = self.log.as_ref() {
            let taken = microseconds() - started;
            let text = format!("{} # {started} {taken}\n", line(index, status, arguments));
            let _ = log.write_all(text.as_bytes());
        }
        if status == 0 { Ok(()) } else { Err(Status(status)) }
    }
}

/// On the clock that all processes share.
fn microseconds() -> i64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec * 1_000_000 + now.tv_nsec / 1000
}

/// The function, its result, and its arguments in hexadecimal: `<` marks what it read and `>` what it wrote.
fn line(index: usize, status: u32, arguments: &[Argument]) -> String {
    let mut text = format!("{index} {status}");
    for argument in arguments {
        let (mark, bytes) = match argument {
            Argument::Number(number) => (format!("{number:x}"), &[][..]),
            Argument::Callback(_) | Argument::Path(_) => ("&".into(), &[][..]),
            Argument::In(bytes) => ("<".into(), *bytes),
            Argument::Out(bytes) => (">".into(), if status == 0 { &**bytes } else { &[] }),
        };
        let _ = write!(text, " {mark}");
        bytes.iter().for_each(|byte| _ = write!(text, "{byte:02x}"));
    }
    text
}
