//! Takes the traps of a debugger that has died out of the program's way.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::ucontext_t;
use rankscope_record::traps::{self, ENTRY_WORDS};

use crate::arch;
use crate::process::KeepErrno;

const WORDS: usize = 1 + ENTRY_WORDS * traps::MOST;

/// The debugger writes it from outside.
#[unsafe(export_name = "rankscope_traps")]
static TABLE: [AtomicU64; WORDS] = [const { AtomicU64::new(0) }; WORDS];

#[unsafe(export_name = "rankscope_areas")]
static AREAS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// One below the program, and one among the libraries. The debugger could have a thread map them,
/// but a thread that it left halfway through that, by dying, would crash.
pub fn reserve_areas() {
    // SAFETY: no pointers.
    let program = unsafe { libc::getauxval(libc::AT_PHDR) } as usize & !(traps::AREA - 1);
    for (area, hint) in AREAS.iter().zip([program.saturating_sub(traps::AREA), 0]) {
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: without `MAP_FIXED` nothing is replaced.
        let start = unsafe { libc::syscall(libc::SYS_mmap, hint, traps::AREA, protection, flags, -1, 0) };
        area.store(start.max(0) as u64, Relaxed);
    }
}

/// Through this file, even code can be written.
fn restore(address: u64, bytes: traps::Bytes) -> bool {
    let _errno = KeepErrno::new();
    // SAFETY: plain system calls with valid pointers. The bytes are those that belong there.
    unsafe {
        let file = libc::syscall(
            libc::SYS_openat,
            libc::AT_FDCWD,
            c"/proc/self/mem".as_ptr(),
            libc::O_WRONLY | libc::O_CLOEXEC,
        );
        let is_written = libc::syscall(libc::SYS_pwrite64, file, bytes.as_ptr(), bytes.len(), address)
            == bytes.len() as i64;
        libc::syscall(libc::SYS_close, file);
        is_written
    }
}

/// True if a SIGTRAP with this code was the debugger's, and the thread may go on with `context`.
pub fn heal(code: c_int, context: &mut ucontext_t) -> bool {
    if TABLE[0].load(Relaxed) == 0 {
        return false;
    }
    let registers = arch::registers_in(context);
    if code != arch::FROM_TRAP_INSTRUCTION {
        return arch::end_debugging(code, registers);
    }
    let address = registers[arch::PC].wrapping_sub(arch::PAST_TRAP);
    let mut entries = TABLE[1..].as_chunks::<ENTRY_WORDS>().0.iter();
    match entries.find_map(|entry| traps::original(entry.each_ref().map(|word| word.load(Relaxed)), address))
    {
        Some(bytes) if restore(address, bytes) => {
            registers[arch::PC] = address;
            true
        }
        Some(_) => false,
        // The debugger had moved the thread on already, unless this is a trap of the program's own.
        // SAFETY: the thread has just run, or is about to run, code that follows these bytes on their page.
        None => address % 4096 == 4095 || !traps::is_trap(unsafe { *(address as *const traps::Bytes) }),
    }
}
