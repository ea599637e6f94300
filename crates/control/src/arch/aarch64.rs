//! What the kernel does in its own way on aarch64. There a system call's result replaces its first
//! argument, which a tracer cannot get back.

use std::cell::RefCell;
use std::collections::HashMap;

use rankscope_inspect::instruction::SYSTEM_CALL;
use rankscope_inspect::{Memory, Registers};

use crate::Pid;
use crate::procfs::{LiveMemory, SystemCall};

/// System calls that aarch64 lacks, under numbers that no call has.
#[allow(non_upper_case_globals, reason = "libc spells system calls so")]
pub mod old_calls {
    const NONE: i64 = 1 << 32;
    pub const SYS_access: i64 = NONE + 1;
    pub const SYS_creat: i64 = NONE + 2;
    pub const SYS_epoll_wait: i64 = NONE + 3;
    pub const SYS_lstat: i64 = NONE + 4;
    pub const SYS_mkdir: i64 = NONE + 5;
    pub const SYS_open: i64 = NONE + 6;
    pub const SYS_pause: i64 = NONE + 7;
    pub const SYS_poll: i64 = NONE + 8;
    pub const SYS_readlink: i64 = NONE + 9;
    pub const SYS_rename: i64 = NONE + 10;
    pub const SYS_rmdir: i64 = NONE + 11;
    pub const SYS_select: i64 = NONE + 12;
    pub const SYS_stat: i64 = NONE + 13;
    pub const SYS_unlink: i64 = NONE + 14;
    pub const SYS_vfork: i64 = NONE + 15;
}

/// `user_fpsimd_state`, among the sets of registers.
pub const VECTORS: usize = 2;
/// The DWARF numbers of the registers that `SAMPLED_MASK` selects, in the kernel's order.
pub const SAMPLED_REGISTERS: [u16; 33] = [
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28,
    29, 30, 31, 32,
];
pub const SAMPLED_MASK: u64 = (1 << 33) - 1;
/// What the profiler wants as the length of a breakpoint.
pub const BREAKPOINT_LENGTH: u64 = 4;
/// Whether the probe can make a wait again that its signal has ended.
pub const PROBE_REPEATS_WAITS: bool = false;

thread_local! {
    /// The calls that fail with EINTR after a mere stop, as they were before we asked for one.
    static ENDANGERED: RefCell<HashMap<Pid, SystemCall>> = RefCell::default();
}

/// The number of the call that a signal has interrupted, and the address after it. It is known only where the
/// kernel has stepped back, to make the call again.
pub fn interrupted_call(memory: &LiveMemory, registers: &Registers) -> Option<(i64, u64)> {
    let mut code = [0; 4];
    memory.read(registers.pc(), &mut code);
    (code == SYSTEM_CALL.to_le_bytes()).then_some((registers.get(8)? as i64, registers.pc().checked_add(4)?))
}

pub fn before_interrupt(thread: Pid) {
    if let Some(call) =
        thread.system_call().filter(|call| crate::ptrace::FAIL_AFTER_STOP.contains(&call.number))
    {
        ENDANGERED.with_borrow_mut(|calls| calls.insert(thread, call));
    }
}

pub mod requests {
    use rankscope_inspect::registers::{PC, SP, SYSTEM_CALL, THREAD_POINTER, USER_WORDS, UserRegs};

    use crate::Pid;
    use crate::ptrace::{register_set, set_register_set};

    const GENERAL: usize = 1;
    const THREAD_LOCALS: usize = 0x401;

    pub fn user_regs(thread: Pid) -> Option<UserRegs> {
        let bytes =
            [register_set(thread, GENERAL, 8 * THREAD_POINTER), register_set(thread, THREAD_LOCALS, 8)]
                .concat();
        (bytes.len() == 8 * USER_WORDS).then(|| bytemuck::pod_read_unaligned(&bytes))
    }

    pub fn set_user_regs(thread: Pid, words: UserRegs) {
        let _ = set_register_set(thread, GENERAL, bytemuck::cast_slice(&words[..THREAD_POINTER]));
    }

    /// A few system calls, such as `epoll_wait`, fail with EINTR after a mere stop. This puts the thread
    /// back before the call in which it was when we asked for the stop.
    pub fn hide_interruption(thread: Pid) {
        let Some(call) = super::ENDANGERED.with_borrow_mut(|calls| calls.remove(&thread)) else { return };
        let Some(mut words) = user_regs(thread) else { return };
        let (pc, sp) = (usize::from(PC), usize::from(SP));
        let is_same = (words[SYSTEM_CALL] as i64, words[pc], words[sp]) == (call.number, call.pc, call.sp)
            && words[1..6] == call.arguments[1..];
        if is_same && words[0] as i64 == -i64::from(libc::EINTR) {
            (words[0], words[pc]) = (call.arguments[0], call.pc.wrapping_sub(4));
            set_user_regs(thread, words);
        }
    }

    /// A step over a system call ends with a SIGTRAP that looks as if process 0 had sent it.
    pub fn ends_stepped_call(code: i32, sender: i32) -> bool {
        (code, sender) == (libc::SI_USER, 0)
    }
}
