//! What can be told about a program before it runs.

use core::ffi::CStr;

use crate::channel::{Connection, Descriptor};
use crate::message::{EXEC_STATIC, Header};

/// Whether it is one of the system's own commands, whose failures scripts expect and handle.
pub fn is_system_tool(path: &[u8]) -> bool {
    let folders: [&[u8]; 5] = [b"/bin/", b"/usr/bin/", b"/sbin/", b"/usr/sbin/", b"/usr/libexec/"];
    folders.iter().any(|folder| path.starts_with(folder)) || is_shell(path)
}

pub fn is_shell(path: &[u8]) -> bool {
    let shells: [&[u8]; 8] = [b"sh", b"dash", b"bash", b"zsh", b"ksh", b"csh", b"tcsh", b"busybox"];
    shells.contains(&crate::file_name(path))
}

/// What starts a program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loader {
    /// glibc's, as far as can be told.
    Usual,
    /// It is static, and must be traced. One with privileges does not count: tracing would take them away.
    Absent,
    /// It must not be offered the probe: musl's would not start the program, and a 32-bit one would complain.
    Foreign,
}

fn loader_of(path: &CStr) -> Option<Loader> {
    let file = Descriptor::open(path)?;
    let mut start = [0_u8; 1024];
    // SAFETY: zeros are a valid `stat`, and both calls get buffers of the stated size.
    let (length, mode) = unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        libc::syscall(libc::SYS_fstat, file.raw(), &raw mut status);
        (libc::syscall(libc::SYS_pread64, file.raw(), start.as_mut_ptr(), start.len(), 0), status.st_mode)
    };
    if start.starts_with(b"\x7fELF\x01") {
        return Some(Loader::Foreign);
    }
    if length < 64 || !start.starts_with(b"\x7fELF\x02") || mode & (libc::S_ISUID | libc::S_ISGID) != 0 {
        return None;
    }
    let headers = bytemuck::pod_read_unaligned::<u64>(&start[32..40]) as usize;
    let count = usize::from(bytemuck::pod_read_unaligned::<u16>(&start[56..58]));
    let mut table = start.get(headers..)?.get(..count * 56)?.chunks_exact(56);
    let Some(header) = table.find(|header| header.starts_with(&libc::PT_INTERP.to_ne_bytes())) else {
        return Some(Loader::Absent);
    };
    let path = crate::until_nul(start.get(bytemuck::pod_read_unaligned::<u64>(&header[8..16]) as usize..)?);
    crate::file_name(path).starts_with(b"ld-musl").then_some(Loader::Foreign)
}

/// Finds the file that `execvp` would run, or gives the name back.
pub fn search<'a>(name: &'a CStr, folders: &[u8], buffer: &'a mut [u8]) -> &'a CStr {
    let file = name.to_bytes_with_nul();
    let is_found = |folder: &[u8]| {
        let folder: &[u8] = if folder.is_empty() { b"." } else { folder };
        let Some(path) = buffer.get_mut(..folder.len() + 1 + file.len()) else { return false };
        path[..folder.len()].copy_from_slice(folder);
        path[folder.len()] = b'/';
        path[folder.len() + 1..].copy_from_slice(file);
        // SAFETY: `path` ends with the NUL of `file`.
        unsafe { libc::access(path.as_ptr().cast(), libc::X_OK) == 0 }
    };
    if file.contains(&b'/') || !folders.split(|&byte| byte == b':').any(is_found) {
        return name;
    }
    CStr::from_bytes_until_nul(buffer).unwrap_or(name)
}

/// Tells the agent of an `exec`, so that a program which never loads the probe is still explained.
/// For a static one, this returns once the agent traces us.
pub fn announce_exec(agent: &[u8], mut header: Header, program: &CStr, library_path: &[u8]) -> Loader {
    let loader = loader_of(program).unwrap_or(Loader::Usual);
    let Some(connection) = Connection::open(agent) else { return loader };
    let mut folder = [0_u8; 1024];
    // SAFETY: the buffer has the stated size.
    unsafe { libc::syscall(libc::SYS_getcwd, folder.as_mut_ptr(), folder.len() - 1) };
    let is_static = !crate::checkers::is_valgrind_tool(program.to_bytes()) && loader == Loader::Absent;
    if is_static {
        header.number = EXEC_STATIC;
        connection.allow_tracing();
    }
    let texts = [program.to_bytes(), library_path, crate::until_nul(&folder)];
    if connection.send(&header, &texts, &[Descriptor::of_this_process().as_ref()]) && is_static {
        connection.wait();
        crate::debuggee::present(agent, header);
    }
    loader
}
