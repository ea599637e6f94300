//! Reads the memory of a live process, through its partner where the kernel refuses.

use rankscope_inspect::Memory;

use super::Pid;
use crate::partner::Partner;
use crate::restriction;

pub struct LiveMemory(pub Pid);

/// `None` if we are not allowed to.
pub(crate) fn read_directly(thread: Pid, address: u64, buffer: &mut [u8]) -> Option<usize> {
    if restriction::is_filtered(libc::SYS_process_vm_readv) {
        return None;
    }
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: `local` spans exactly `buffer`; the kernel checks `remote` against the target.
    let length = unsafe { libc::process_vm_readv(thread.0, &local, 1, &remote, 1, 0) };
    let error = std::io::Error::last_os_error().raw_os_error();
    (length >= 0 || !matches!(error, Some(libc::EPERM | libc::EACCES | libc::ENOSYS)))
        .then_some(length.max(0) as usize)
}

impl Memory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let length = read_directly(self.0, address, buffer);
        length.or_else(|| Some(Partner::of(self.0)?.read(address, buffer))).unwrap_or(0)
    }
}
