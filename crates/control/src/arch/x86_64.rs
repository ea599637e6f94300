//! What the kernel does in its own way on x86-64.

use rankscope_inspect::{Memory, Registers};

use crate::Pid;
use crate::procfs::LiveMemory;

/// System calls that later architectures lack.
pub mod old_calls {
    pub use libc::{
        SYS_access, SYS_creat, SYS_epoll_wait, SYS_lstat, SYS_mkdir, SYS_open, SYS_pause, SYS_poll,
        SYS_readlink, SYS_rename, SYS_rmdir, SYS_select, SYS_stat, SYS_unlink, SYS_vfork,
    };
}

/// The XSAVE area, among the sets of registers.
pub const VECTORS: usize = 0x202;
/// The DWARF numbers of the registers that `SAMPLED_MASK` selects, in the kernel's order.
pub const SAMPLED_REGISTERS: [u16; 17] = [0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15];
pub const SAMPLED_MASK: u64 = 0xff_01ff;
/// What the profiler wants as the length of a breakpoint.
pub const BREAKPOINT_LENGTH: u64 = 8;
/// Whether the probe can make a wait again that its signal has ended.
pub const PROBE_REPEATS_WAITS: bool = true;

/// The number of the call that a signal has interrupted, and the address after it.
pub fn interrupted_call(memory: &LiveMemory, registers: &Registers) -> Option<(i64, u64)> {
    let (pc, result) = (registers.pc(), registers.get(0)? as i64);
    let mut code = [0; 9];
    memory.read(pc.checked_sub(7)?, &mut code);
    Some(match code {
        // The kernel has stepped back, to make the call again.
        [.., 0x0f, 0x05] if registers.get(2) == pc.checked_add(2) => (result, pc.checked_add(2)?),
        [0xb8, low, high, 0, 0, 0x0f, 0x05, ..] if result == -i64::from(libc::EINTR) => {
            (u16::from_le_bytes([low, high]).into(), pc)
        }
        _ => return None,
    })
}

pub fn before_interrupt(_: Pid) {}

pub mod requests {
    use std::io;

    use libc::c_void;
    use rankscope_inspect::registers::{SYSTEM_CALL, UserRegs};

    use crate::Pid;
    use crate::ptrace::request;

    const RESULT: usize = 10;

    pub fn user_regs(thread: Pid) -> Option<UserRegs> {
        let mut words = [0_u64; 27];
        // SAFETY: the request writes a `user_regs_struct` of 27 words.
        unsafe { request(libc::PTRACE_GETREGS, thread, 0, words.as_mut_ptr().cast()) }.ok().map(|()| words)
    }

    pub fn set_user_regs(thread: Pid, mut words: UserRegs) {
        // SAFETY: the request reads a `user_regs_struct` of 27 words.
        let _ = unsafe { request(libc::PTRACE_SETREGS, thread, 0, words.as_mut_ptr().cast()) };
    }

    const fn debug_register(number: usize) -> usize {
        std::mem::offset_of!(libc::user, u_debugreg) + 8 * number
    }

    pub fn set_debug_register(thread: Pid, number: usize, value: u64) -> io::Result<()> {
        // SAFETY: the request takes a number.
        unsafe { request(libc::PTRACE_POKEUSER, thread, debug_register(number), value as *mut c_void) }
    }

    pub fn read_debug_register(thread: Pid, number: usize) -> u64 {
        let mut value = 0_u64;
        // SAFETY: unlike glibc's function, the system call writes one word through its last argument.
        unsafe {
            libc::syscall(
                libc::SYS_ptrace,
                libc::PTRACE_PEEKUSER,
                thread.0,
                debug_register(number),
                &raw mut value,
            )
        };
        value
    }

    /// A few system calls, such as `epoll_wait`, fail with EINTR after a mere stop. This has the kernel
    /// restart them as it does the others, unless a handler is about to run.
    pub fn hide_interruption(thread: Pid) {
        const ERESTARTNOHAND: i64 = 514;
        let Some(mut words) = user_regs(thread) else { return };
        let call = words[SYSTEM_CALL] as i64;
        if words[RESULT] as i64 == -i64::from(libc::EINTR)
            && (call == libc::SYS_epoll_wait || crate::ptrace::FAIL_AFTER_STOP.contains(&call))
        {
            words[RESULT] = -ERESTARTNOHAND as u64;
            set_user_regs(thread, words);
        }
    }

    /// A step over a system call ends with an ordinary trap.
    pub fn ends_stepped_call(_code: i32, _sender: i32) -> bool {
        false
    }
}
