//! Tells the agent before one process of the job kills another. The victim of a SIGKILL cannot say
//! who sent it, and this is the last moment at which a launcher's victims can be looked at.

use core::ffi::c_int;

use rankscope_record::message::Topic;

use crate::{next, process};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn kill(pid: c_int, signal: c_int) -> c_int {
    if signal == libc::SIGKILL {
        process::ask(Topic::Kill, signal, pid);
    }
    // SAFETY: passed on unchanged.
    unsafe { next::kill(pid, signal) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn raise(signal: c_int) -> c_int {
    if signal == libc::SIGKILL {
        process::ask(Topic::Kill, signal, process::pid());
    }
    // SAFETY: passed on unchanged.
    unsafe { next::raise(signal) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn killpg(group: c_int, signal: c_int) -> c_int {
    // SAFETY: that is how glibc defines `killpg`; the location of `errno` is always valid.
    unsafe {
        if group < 0 {
            *libc::__errno_location() = libc::EINVAL;
            return -1;
        }
        kill(-group, signal)
    }
}
