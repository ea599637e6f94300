//! Under `--check gpu`, starts a program anew behind compute-sanitizer, before its `main`.
//!
//! Doing it here needs no knowledge of a launcher's options, and finds the program behind any wrapper.

use core::ffi::{CStr, c_char, c_int};
use core::ptr::null_mut;

use rankscope_record::{SANITIZER_COMMAND, SANITIZER_VARIABLE, program, until_nul};

use crate::next::Strings;
use crate::process::{self, KeepErrno};

/// Launchers, their daemons and the dynamic loader, by the start of their names.
const PASSED_OVER: &str = "mpirun mpiexec orterun orted prterun prted prte hydra_ srun slurmstepd aprun jsrun \
    lrun ibrun palsd ld- rankscope";
/// These may load CUDA at any time.
const INTERPRETERS: &str = "python julia";
const CUDA_FUNCTIONS: [&CStr; 4] = [c"cuInit", c"cudaMalloc", c"GOMP_target_ext", c"__tgt_target_kernel"];

/// glibc gives constructors the arguments of `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, Strings, Strings) = restart;

fn may_use_gpu(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let is_among =
        |names: &str| names.split_ascii_whitespace().any(|start| name.starts_with(start.as_bytes()));
    // SAFETY: the name is a C string.
    let has = |name: &&CStr| !unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.is_null();
    !is_among(PASSED_OVER)
        && (!program::is_system_tool(path) || is_among(INTERPRETERS) || CUDA_FUNCTIONS.iter().any(has))
}

extern "C" fn restart(count: c_int, arguments: Strings, environment: Strings) {
    // The value is a whole C string, since it ends its entry.
    let Some(rankscope) = process::own_variable(SANITIZER_VARIABLE.to_bytes()) else { return };
    let (_errno, mut path) = (KeepErrno::new(), [0_u8; 4096]);
    // SAFETY: the buffer has more than the stated size.
    unsafe { libc::readlink(c"/proc/self/exe".as_ptr(), path.as_mut_ptr().cast(), path.len() - 1) };
    if count < 1 || path[0] == 0 || until_nul(&path) == rankscope || !may_use_gpu(until_nul(&path)) {
        return;
    }
    let front: [*const c_char; 4] =
        [rankscope.as_ptr().cast(), SANITIZER_COMMAND.as_ptr(), c"--".as_ptr(), path.as_ptr().cast()];
    let size = (front.len() + count as usize + 1) * size_of::<*const c_char>();
    // SAFETY: the mapping is new, filled with null pointers, and has room for both lists and one more.
    unsafe {
        let all = libc::mmap(
            null_mut(),
            size,
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        if all != libc::MAP_FAILED {
            let words = all.cast::<*const c_char>();
            words.copy_from(front.as_ptr(), front.len());
            words.add(front.len()).copy_from(arguments, count as usize);
            libc::syscall(libc::SYS_execve, front[0], words, environment);
            libc::munmap(all, size);
        }
    }
}
