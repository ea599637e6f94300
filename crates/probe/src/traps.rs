//! Takes the traps of a debugger that has died out of the program's way.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{REG_EFL, REG_RIP, ucontext_t};
use rankscope_record::traps;

use crate::process::KeepErrno;

const TRAP_FLAG: i64 = 1 << 8;

/// The debugger writes it from outside.
#[unsafe(export_name = "rankscope_traps")]
static TABLE: [AtomicU64; 1 + traps::MOST] = [const { AtomicU64::new(0) }; 1 + traps::MOST];

/// Through this file, even code can be written.
fn restore(address: u64, byte: u8) -> bool {
    let _errno = KeepErrno::new();
    // SAFETY: plain system calls with valid pointers. The byte is the one that belongs there.
    unsafe {
        let file = libc::syscall(
            libc::SYS_openat,
            libc::AT_FDCWD,
            c"/proc/self/mem".as_ptr(),
            libc::O_WRONLY | libc::O_CLOEXEC,
        );
        let is_written = libc::syscall(libc::SYS_pwrite64, file, &raw const byte, 1_usize, address) == 1;
        libc::syscall(libc::SYS_close, file);
        is_written
    }
}

/// True if a SIGTRAP with this code was the debugger's, and the thread may go on with `context`.
pub fn heal(code: c_int, context: &mut ucontext_t) -> bool {
    if TABLE[0].load(Relaxed) == 0 {
        return false;
    }
    let registers = &mut context.uc_mcontext.gregs;
    if code != libc::SI_KERNEL {
        registers[REG_EFL as usize] &= !TRAP_FLAG;
        return true;
    }
    let address = (registers[REG_RIP as usize] as u64).wrapping_sub(1);
    match TABLE[1..].iter().find_map(|entry| traps::original(entry.load(Relaxed), address)) {
        Some(byte) if restore(address, byte) => {
            registers[REG_RIP as usize] -= 1;
            true
        }
        Some(_) => false,
        // The debugger had moved the thread on already, unless this is a trap of the program's own.
        // SAFETY: the thread has just run, or is about to run, code that follows this byte on its page.
        None => address % 4096 == 4095 || unsafe { *(address as *const u8) } != traps::INSTRUCTION,
    }
}
