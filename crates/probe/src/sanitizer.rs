//! Under `--check gpu`, starts a program anew behind compute-sanitizer, before its `main`.
//!
//! Doing it here needs no knowledge of a launcher's options, and finds the program behind any wrapper.

use core::ffi::{CStr, c_char, c_int};
use core::ptr::null_mut;

use rankscope_record::{SANITIZER_COMMAND, SANITIZER_VARIABLE, file_name, program};

use crate::next::Strings;
use crate::process::{self, KeepErrno};

/// Launchers, their daemons and the dynamic loader, by the start of their names.
const PASSED_OVER: &str = "mpirun mpiexec orterun orted prterun prted prte hydra_ srun slurmstepd aprun jsrun \
    lrun ibrun palsd ld- rankscope";
/// These may load what is to be checked at any time.
const INTERPRETERS: &str = "python julia";
const CUDA_FUNCTIONS: [&CStr; 4] = [c"cuInit", c"cudaMalloc", c"GOMP_target_ext", c"__tgt_target_kernel"];

/// glibc gives constructors the arguments of `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn(c_int, Strings, Strings) = restart;

fn may_use_gpu(_: &[u8]) -> bool {
    // SAFETY: the name is a C string.
    CUDA_FUNCTIONS.iter().any(|name| !unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.is_null())
}

fn is_among(names: &str, path: &[u8]) -> bool {
    let name = file_name(path);
    names.split_ascii_whitespace().any(|start| name.starts_with(start.as_bytes()))
}

pub fn is_launcher(path: &[u8]) -> bool {
    is_among(PASSED_OVER, path)
}

fn is_to_be_checked(path: &[u8], is_of_interest: fn(&[u8]) -> bool) -> bool {
    !is_launcher(path)
        && (!program::is_system_tool(path) || is_among(INTERPRETERS, path) || is_of_interest(path))
}

extern "C" fn restart(count: c_int, arguments: Strings, environment: Strings) {
    if let Some(rankscope) = process::own_variable(SANITIZER_VARIABLE.to_bytes()) {
        restart_behind(rankscope, SANITIZER_COMMAND, may_use_gpu, (count, arguments, environment));
    }
}

/// Becomes `rankscope COMMAND -- EXECUTABLE ARGUMENTS`, unless this is a launcher, or a program of the
/// system's that is of no interest. `rankscope` is the value of a variable, and so a whole C string.
pub fn restart_behind(
    rankscope: &[u8],
    command: &CStr,
    is_of_interest: fn(&[u8]) -> bool,
    (count, arguments, environment): (c_int, Strings, Strings),
) {
    let (_errno, mut buffer) = (KeepErrno::new(), [0_u8; 4096]);
    // A NUL stays after it.
    let path = process::executable(&mut buffer[..4095]);
    if count < 1 || path.is_empty() || path == rankscope || !is_to_be_checked(path, is_of_interest) {
        return;
    }
    let front: [*const c_char; 4] =
        [rankscope.as_ptr().cast(), command.as_ptr(), c"--".as_ptr(), buffer.as_ptr().cast()];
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
