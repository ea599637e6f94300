//! Asks NVIDIA's driver for its GPUs, as a program would.

use std::ffi::{CStr, c_int, c_void};

use super::{Answer, Grade};

const NO_DEVICE: c_int = 100;

struct Driver(*mut c_void);

impl Driver {
    fn open() -> Option<Self> {
        // SAFETY: the trial has one thread, and the name ends with a NUL. The library is never closed.
        let handle = unsafe {
            // Or else the driver makes a folder for its cache in the user's home.
            std::env::set_var("CUDA_CACHE_DISABLE", "1");
            libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW)
        };
        (!handle.is_null()).then_some(Self(handle))
    }

    /// The caller must name a function of the driver's that takes one `T` and gives a status.
    unsafe fn call<T>(&self, name: &CStr, argument: T) -> Result<(), (String, Option<c_int>)> {
        // SAFETY: the caller vouches for the type, and a missing symbol is a null pointer.
        let function: Option<extern "C" fn(T) -> c_int> =
            unsafe { std::mem::transmute(libc::dlsym(self.0, name.as_ptr())) };
        match function.map(|function| function(argument)) {
            Some(0) => Ok(()),
            status => Err((name.to_string_lossy().into_owned(), status)),
        }
    }
}

pub fn driver() -> Answer {
    const ELSEWHERE: &str = "if your jobs use GPUs, run `rankscope doctor` in a job that has one";
    let Some(driver) = Driver::open() else {
        return Grade::Absent.because("NVIDIA's driver, libcuda.so.1, does not load here").fix(ELSEWHERE);
    };
    let (mut version, mut count): (c_int, c_int) = (0, 0);
    // SAFETY: these are the types in cuda.h, and the pointers are to locals.
    let asked = unsafe {
        driver
            .call(c"cuInit", 0_u32)
            .and_then(|()| driver.call(c"cuDriverGetVersion", &raw mut version))
            .and_then(|()| driver.call(c"cuDeviceGetCount", &raw mut count))
    };
    match asked {
        Ok(()) if count > 0 => {
            let (major, minor, plural) =
                (version / 1000, version % 1000 / 10, if count == 1 { "" } else { "s" });
            Grade::Ok.because(format!("the driver, for CUDA {major}.{minor}, shows {count} GPU{plural}"))
        }
        Ok(()) | Err((_, Some(NO_DEVICE))) => Grade::Absent.because("the driver shows no GPU").fix(ELSEWHERE),
        Err((function, status)) => {
            let what = status.map_or("is missing".to_owned(), |status| format!("fails with error {status}"));
            Grade::Limited
                .because(format!("no GPU can be used: the driver's {function} {what}"))
                .fix(&format!("take a `stubs` folder off LD_LIBRARY_PATH; {ELSEWHERE}"))
                .ask(&format!(
                    "On {}, CUDA's {function} {what}. Please check the driver.",
                    rankscope_cluster::host_name()
                ))
        }
    }
}
