//! MPI has the kernel copy large messages between processes. The kernel stops at a guard page without a
//! signal, and some libraries do not notice. So we repeat the access that it has refused.

use core::ffi::{c_int, c_ulong};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use libc::iovec;
use rankscope_record::heap::RED;

use super::IS_ON;
use super::incident::meant_by;
use crate::next;

/// The first byte of this process's that a call has not reached, if it is in one of our closed pages.
unsafe fn refused(parts: *const iovec, count: c_ulong, result: isize) -> Option<&'static AtomicU8> {
    // SAFETY: the location is this thread's own, and always valid.
    let has_stopped = result >= 0 || unsafe { *libc::__errno_location() } == libc::EFAULT;
    (IS_ON.load(Relaxed) && has_stopped && !parts.is_null()).then_some(())?;
    let mut done = result.max(0) as usize;
    // SAFETY: the caller has passed so many parts.
    let part = unsafe { core::slice::from_raw_parts(parts, count as usize) }.iter().find(|part| {
        let is_whole = part.iov_len <= done;
        done -= if is_whole { part.iov_len } else { 0 };
        !is_whole
    })?;
    let address = part.iov_base as usize + done;
    // SAFETY: the page is ours, and a fault there goes to our handler.
    meant_by(address).map(|_| unsafe { AtomicU8::from_ptr(address as *mut u8) })
}

/// The remote parts may be shorter than the local ones, and then the kernel has refused nothing.
unsafe fn is_short(remote: *const iovec, count: c_ulong, result: isize) -> bool {
    // SAFETY: the caller has passed so many parts, which the kernel has read unless it has failed.
    let length =
        || unsafe { core::slice::from_raw_parts(remote, count as usize) }.iter().map(|it| it.iov_len).sum();
    result < 0 || (result > 0 && (result as usize) < length())
}

macro_rules! export {
    ($name:ident, $access:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(
            pid: c_int,
            local: *const iovec,
            local_count: c_ulong,
            remote: *const iovec,
            remote_count: c_ulong,
            flags: c_ulong,
        ) -> isize {
            // SAFETY: passed on unchanged.
            unsafe {
                let result = next::$name(pid, local, local_count, remote, remote_count, flags);
                refused(local, local_count, result)
                    .filter(|_| is_short(remote, remote_count, result))
                    .map($access);
                result
            }
        }
    };
}

export!(process_vm_readv, |byte| byte.swap(RED, Relaxed));
export!(process_vm_writev, |byte| byte.as_ptr().read_volatile());
