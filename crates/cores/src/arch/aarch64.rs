//! What a core of aarch64 has of a thread, and what its signal frames look like.

use object::elf::NT_ARM_TLS;
use rankscope_inspect::fault::Raised;
use rankscope_inspect::registers::{self, IN_SIGNAL_FRAME, Registers, UserRegs, VECTORS_IN_SIGNAL_FRAME};
use rankscope_inspect::{Target, ThreadState, abi, instruction};
use rankscope_model::Signal;

use crate::format::{SignalInfo, int, word, word_array};
use crate::signal_frame::SignalFrame;

/// The registers in a thread's status. The thread pointer has a note of its own.
pub const STATUS_WORDS: usize = 34;
pub const BASIC_VECTOR_STATE: usize = registers::VECTOR_STATE_BYTES;
pub const SP_IN_SIGNAL_FRAME: u64 = IN_SIGNAL_FRAME + 8 * registers::SP as u64;
const NT_ARM_SVE: u32 = 0x405;
const NT_ARM_PAC_MASK: u32 = 0x406;

pub struct Exception {
    /// The address that was refused, and whether it was mapped, if the interrupted instruction has faulted.
    abort: Option<(u64, bool)>,
}

pub fn blank_registers() -> UserRegs {
    [0; registers::USER_WORDS]
}

/// Where the processor has SVE, so do signal frames, and GDB 13 never gets past those unless the core says so.
/// The note has the kernel's form for a thread that uses only the basic registers.
fn sve_note(thread: &ThreadState) -> Option<Vec<u8>> {
    let text = std::fs::read_to_string("/proc/sys/abi/sve_default_vector_length").ok()?;
    let (length, size) = (text.trim().parse::<u32>().ok()?, 16 + BASIC_VECTOR_STATE as u32);
    let header = [size, size, length << 16 | length, 0].map(u32::to_le_bytes);
    Some([header.as_flattened(), thread.vector_state.get(..BASIC_VECTOR_STATE)?].concat())
}

/// With their owners and types. GDB needs the masks to unwind through signed return addresses.
pub fn further_notes(target: &Target, thread: &ThreadState) -> Vec<(&'static [u8], u32, Vec<u8>)> {
    let notes = [
        (NT_ARM_TLS, Some(thread.thread_pointer.unwrap_or(0).to_le_bytes().to_vec())),
        (NT_ARM_SVE, sve_note(thread)),
        (NT_ARM_PAC_MASK, Some(registers::signature_bits(target.maps.highest()).to_le_bytes().repeat(2))),
    ];
    notes.into_iter().filter_map(|(kind, contents)| Some((&b"LINUX"[..], kind, contents?))).collect()
}

/// Every frame has the syndrome and the address of the thread's last fault, so they must fit the instruction.
fn abort(target: &Target, frame: &[u8], registers: &Registers) -> Option<(u64, bool)> {
    const SYNDROME_MARK: i32 = 0x4553_5201;
    const FETCH: u64 = 0x20;
    const DATA: u64 = 0x24;
    let (record, refused) =
        (VECTORS_IN_SIGNAL_FRAME as usize + BASIC_VECTOR_STATE, word(frame, IN_SIGNAL_FRAME as usize - 8)?);
    let syndrome = word(frame, record + 8).filter(|_| int(frame, record) == Some(SYNDROME_MARK))?;
    let fits = match syndrome >> 26 & 0x3f {
        FETCH => abi::untagged(refused) == abi::untagged(registers.pc()),
        DATA => {
            let it = instruction::at(target, registers.pc())?;
            let covers =
                |it: &instruction::Operand| abi::untagged(refused.wrapping_sub(it.address)) < it.size;
            instruction::memory_operands(&it, registers).iter().any(covers)
                || instruction::kind_of_access(&it).is_some()
        }
        _ => false,
    };
    fits.then_some((refused, syndrome & 0x3c == 0x0c))
}

impl SignalFrame {
    pub fn at(target: &Target, start: u64) -> Option<Self> {
        let bytes =
            target.memory.some_bytes(start, VECTORS_IN_SIGNAL_FRAME as usize + BASIC_VECTOR_STATE + 16);
        let words = word_array(&bytes, IN_SIGNAL_FRAME as usize)?;
        Some(Self {
            registers: words,
            vector_state: registers::interrupted_vectors(&target.memory, start)?,
            exception: Exception { abort: abort(target, &bytes, &Registers::from_signal_context(&words)) },
            info: SignalInfo::parse(&bytes)?,
        })
    }

    /// No flag tells a fault from an interruption.
    pub fn has_flags_of(&self, _: &ThreadState) -> bool {
        true
    }

    /// The fault, if one caused this frame. There may be no `siginfo_t`. `fatal` is the signal of which the process died.
    pub fn fault(&self, fatal: Signal) -> Option<Raised> {
        let (stated, pc) = (Signal(self.info.number), self.registers[usize::from(registers::PC)]);
        let address = self.exception.abort.map_or(pc, |(address, _)| address);
        if stated.is_fault() && (1..16).contains(&self.info.code) && self.info.detail == address {
            return Some(Raised { signal: stated, code: self.info.code, address });
        }
        let (_, is_mapped) = self.exception.abort?;
        let (signal, code) =
            if fatal == Signal::BUS { (fatal, 2) } else { (Signal::SEGV, 1 + i32::from(is_mapped)) };
        Some(Raised { signal, code, address })
    }
}

/// Whether the thread may be at an instruction that has faulted, as it is not in a call that sends or unblocks a signal.
pub fn is_at_fault(thread: &ThreadState) -> bool {
    /// `kill`, `tkill`, `tgkill`, `rt_sigprocmask` and `rt_tgsigqueueinfo`.
    const CALLS: [u64; 5] = [129, 130, 131, 135, 240];
    thread.user_regs.is_some_and(|words| !CALLS.contains(&words[registers::SYSTEM_CALL]))
}
