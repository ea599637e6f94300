//! The system call that a thread is in.

use rankscope_inspect::Registers;
use rankscope_inspect::registers::SYSTEM_CALL_ARGUMENTS;

use super::{LiveMemory, Pid};

/// Where a thread that is not running has entered the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SystemCall {
    /// Negative after a fault or an interrupt, and then there are no arguments.
    pub number: i64,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

impl SystemCall {
    /// After a stop such a call returns what it has done so far, and the program goes on.
    pub fn may_be_cut_short(&self) -> bool {
        use libc::*;
        let single = [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_recvfrom, SYS_recvmsg];
        let others = [SYS_sendfile, SYS_splice, SYS_vmsplice, SYS_pwritev2, SYS_sendmmsg, SYS_recvmmsg];
        single.contains(&self.number) || others.contains(&self.number)
    }

    /// The call that a signal has interrupted, from the registers that its handler got.
    pub fn interrupted(memory: &LiveMemory, registers: &Registers) -> Option<Self> {
        let (number, pc) = crate::arch::interrupted_call(memory, registers)?;
        Some(Self {
            number,
            arguments: SYSTEM_CALL_ARGUMENTS.map(|it| registers.get(it).unwrap_or(0)),
            sp: registers.sp(),
            pc,
        })
    }

    pub fn registers(&self) -> Registers {
        let mut registers = Registers::from_pc_and_sp(self.pc, self.sp);
        // `vfork` keeps its return address in one of these.
        for (number, value) in
            SYSTEM_CALL_ARGUMENTS.into_iter().zip(self.arguments).filter(|_| self.number >= 0)
        {
            registers.set(number, Some(value));
        }
        registers
    }
}

impl Pid {
    /// `None` while the thread runs or waits for a core, and where we may not know.
    pub fn system_call(self) -> Option<SystemCall> {
        self.read("syscall")
            .map_or_else(|| crate::recall::wait_of(self), |text| Self::parse_system_call(&text))
    }

    /// As `system_call`, but only on the kernel's present word.
    pub fn current_system_call(self) -> Option<SystemCall> {
        Self::parse_system_call(&self.read("syscall")?)
    }

    fn parse_system_call(text: &str) -> Option<SystemCall> {
        let mut words = text.split_ascii_whitespace();
        let number = words.next()?.parse().ok()?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let numbers: Vec<u64> = words.map(hex).collect::<Option<_>>()?;
        let (arguments, &[sp, pc]) = numbers.split_last_chunk()?;
        (pc != 0).then(|| SystemCall { number, arguments: arguments.try_into().unwrap_or_default(), sp, pc })
    }
}
