//! The instructions of x86-64.

use iced_x86::{
    CpuidFeature, Decoder, DecoderOptions, Formatter, InstructionInfoFactory, IntelFormatter, Mnemonic,
    OpAccess, OpKind, Register,
};
pub use iced_x86::{FlowControl, Instruction};
use rankscope_model::fault::{self, Access};

use super::{Operand, at};
use crate::registers::{NAMES, Registers, ThreadState, vector_register};
use crate::target::Target;

pub const LONGEST: usize = 15;
/// The line of `/proc/cpuinfo` that lists the processor's features.
pub const FEATURES_LINE: &str = "flags";
const STUB_ALIGNMENT: u64 = 8;
const END_BRANCH: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const PUSH_BASE: u8 = 0x55;
/// `mov rbp, rsp` has two encodings.
const SET_BASE: [[u8; 3]; 2] = [[0x48, 0x89, 0xe5], [0x48, 0x8b, 0xec]];

/// The length of the instructions that set the frame pointer up.
pub fn frame_setup(code: &[u8]) -> u64 {
    let rest = code.strip_prefix(&END_BRANCH).unwrap_or(code);
    let Some(rest) = rest.strip_prefix(&[PUSH_BASE]) else { return 0 };
    (code.len() - SET_BASE.iter().find_map(|it| rest.strip_prefix(it)).unwrap_or(rest).len()) as u64
}

pub fn decode(code: &[u8], start: u64) -> impl Iterator<Item = Instruction> + use<'_> {
    Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter()
}

pub fn is_call(it: &Instruction) -> bool {
    it.mnemonic() == Mnemonic::Call
}

pub fn is_padding(it: &Instruction) -> bool {
    matches!(it.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

/// Linkers' stubs consist of these.
pub fn is_stub_instruction(it: &Instruction) -> bool {
    matches!(it.flow_control(), FlowControl::UnconditionalBranch | FlowControl::IndirectBranch)
        || it.mnemonic() == Mnemonic::Endbr64
        || (it.mnemonic() == Mnemonic::Push && it.op0_kind() != OpKind::Register)
        || (it.mnemonic() == Mnemonic::Mov && it.op0_register() == Register::R11D)
}

/// Whether the SIGTRAP that it raises reports its own address, and not the next one.
pub fn traps_in_place(_: &Instruction) -> bool {
    false
}

/// The return address that it has refused by raising SIGILL.
pub fn refused_return(_: &Instruction, _: &Registers) -> Option<u64> {
    None
}

/// Where it returns to, if it is a return.
pub fn return_address(target: &Target, it: &Instruction, registers: &Registers) -> Option<Option<u64>> {
    (it.mnemonic() == Mnemonic::Ret).then(|| target.memory.word(registers.sp()))
}

/// For an instruction whose addresses cannot be worked out.
pub fn kind_of_access(_: &Instruction) -> Option<Access> {
    None
}

/// The fixed address of its operand in memory.
pub fn slot_of(it: &Instruction) -> Option<u64> {
    it.is_ip_rel_memory_operand().then(|| it.ip_rel_memory_address())
}

/// The address that it loads or calls.
pub fn named_address(_: &Target, it: &Instruction) -> Option<u64> {
    let is_constant =
        matches!(it.op1_kind(), OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64);
    match it.mnemonic() {
        Mnemonic::Lea => slot_of(it),
        Mnemonic::Mov if is_constant => Some(it.immediate(1)),
        Mnemonic::Call => Some(it.near_branch_target()),
        _ => None,
    }
}

/// Where the code at `address` leads, if it is a linker's stub, and else `address` itself.
pub fn past_stub(target: &Target, address: u64) -> Option<u64> {
    let first = at(target, address)?;
    let stub = if first.mnemonic() == Mnemonic::Endbr64 { at(target, first.next_ip())? } else { first };
    if stub.flow_control() == FlowControl::IndirectBranch {
        target.memory.word(slot_of(&stub)?)
    } else {
        Some(address)
    }
}

/// The start of each stub in a section of them, and the slot through which it jumps.
pub fn stubs_in(code: &[u8], start: u64) -> Vec<(u64, u64)> {
    let jumps = decode(code, start).filter(|it| it.flow_control() == FlowControl::IndirectBranch);
    jumps.map(|jump| (jump.ip() - jump.ip() % STUB_ALIGNMENT, jump.ip_rel_memory_address())).collect()
}

/// Writes instructions for a listing.
pub struct Printer(IntelFormatter);

impl Default for Printer {
    fn default() -> Self {
        let mut formatter = formatter();
        formatter.options_mut().set_show_branch_size(false);
        formatter.options_mut().set_branch_leading_zeros(false);
        Self(formatter)
    }
}

impl Printer {
    /// A branch shows a name in place of its address, so that the text is the same in all ranks.
    pub fn text(&mut self, _: &Target, it: &Instruction, name_at: impl Fn(u64) -> Option<String>) -> String {
        let mut text = String::new();
        if it.op0_kind() == OpKind::NearBranch64
            && let Some(name) = name_at(it.near_branch_target())
        {
            self.0.format_mnemonic(it, &mut text);
            return format!("{text} <{name}>");
        }
        self.0.format(it, &mut text);
        slot_of(it).and_then(name_at).map_or(text.clone(), |name| format!("{text}  # {name}"))
    }
}

fn formatter() -> IntelFormatter {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    formatter
}

/// The call that ends just before `address`, if the bytes there can be read as one.
pub fn call_before(target: &Target, address: u64) -> Option<Instruction> {
    // The usual lengths first: the tail of a long call can look like a short one.
    [5, 6, 7, 3, 2, 4, 8].into_iter().find_map(|length| {
        let call = at(target, address.checked_sub(length)?)?;
        let is_plausible = !call.is_call_near() || target.maps.is_code(call.near_branch_target());
        (call.next_ip() == address && call.mnemonic() == Mnemonic::Call && is_plausible).then_some(call)
    })
}

pub fn register_number(register: Register) -> Option<u16> {
    let name = format!("{:?}", register.full_register()).to_ascii_lowercase();
    NAMES.iter().position(|known| *known == name).map(|number| number as u16)
}

fn register_value(registers: &Registers, register: Register) -> Option<u64> {
    if register.is_segment_register() {
        return (!matches!(register, Register::FS | Register::GS)).then_some(0);
    }
    let shift = if (Register::AH..=Register::BH).contains(&register) { 8 } else { 0 };
    let value = registers.get(register_number(register)?)? >> shift;
    Some(value & (!0 >> (64 - 8 * register.size().min(8))))
}

/// The value of the first operand, where that is a general register or memory.
fn first_operand(target: &Target, instruction: &Instruction, registers: &Registers) -> Option<u64> {
    match instruction.op0_kind() {
        OpKind::Register => register_value(registers, instruction.op0_register()),
        OpKind::Memory => {
            let address =
                instruction.virtual_address(0, 0, |register, _, _| register_value(registers, register))?;
            target.memory.number(address, instruction.memory_size().size())
        }
        _ => None,
    }
}

/// Where an indirect call or jump is about to go.
pub fn destination(target: &Target, instruction: &Instruction, registers: &Registers) -> Option<u64> {
    matches!(instruction.flow_control(), FlowControl::IndirectCall | FlowControl::IndirectBranch)
        .then(|| first_operand(target, instruction, registers))?
}

pub fn memory_operands(instruction: &Instruction, registers: &Registers) -> Vec<Operand> {
    let mut factory = InstructionInfoFactory::new();
    let operand = |used: &iced_x86::UsedMemory| {
        let address = used.virtual_address(0, |register, _, _| register_value(registers, register))?;
        let access = if matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
            Access::Read
        } else {
            Access::Write
        };
        let base = match used.base() {
            Register::None => Some(used.displacement()),
            // Without a scale, either register may be the pointer.
            _ if used.index() != Register::None && used.scale() == 1 => None,
            base => register_value(registers, base),
        };
        Some(Operand { address, size: used.memory_size().size().max(1) as u64, access, base })
    };
    factory.info(instruction).used_memory().iter().filter_map(operand).collect()
}

/// The features whose absence from `/proc/cpuinfo` proves that the processor lacks them.
const KNOWN_FLAGS: &str = "ssse3 sse41 sse42 sse4a avx avx2 fma fma4 xop tbm f16c bmi1 bmi2 adx aes popcnt movbe gfni \
    vaes vpclmulqdq avxvnni avx512f avx512vl avx512bw avx512dq avx512cd avx512er avx512pf avx512ifma avx512vbmi \
    avx512vbmi2 avx512vnni avx512bf16 avx512fp16 avx512bitalg avx512vpopcntdq amxtile amxint8 amxbf16 rtm waitpkg";

fn has_feature(feature: &str, cpu_flags: &str) -> Option<bool> {
    let plain = |name: &str| name.replace('_', "").to_ascii_lowercase();
    let feature = plain(feature);
    let is_present = cpu_flags.split_ascii_whitespace().any(|flag| plain(flag) == feature);
    (is_present || KNOWN_FLAGS.split_ascii_whitespace().any(|flag| flag == feature)).then_some(is_present)
}

pub fn describe(
    target: &Target,
    instruction: &Instruction,
    registers: &Registers,
    cpu_flags: Option<&str>,
) -> fault::Instruction {
    let mut text = String::new();
    formatter().format(instruction, &mut text);
    // Every x86-64 processor has the features up to SSE2.
    let is_basic = |it: &&CpuidFeature| {
        format!("{it:?}").starts_with("INTEL")
            || matches!(it, CpuidFeature::X64 | CpuidFeature::SSE | CpuidFeature::SSE2)
    };
    let names = instruction.cpuid_features().iter().filter(|it| !is_basic(it)).map(|it| format!("{it:?}"));
    let mnemonic = text.split(' ').next().unwrap_or("");
    let divides = matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv);
    fault::Instruction {
        features: names
            .map(|name| (name.clone(), cpu_flags.and_then(|flags| has_feature(&name, flags))))
            .collect(),
        is_trap: matches!(instruction.mnemonic(), Mnemonic::Ud0 | Mnemonic::Ud1 | Mnemonic::Ud2),
        is_vector: mnemonic.ends_with("ps") || mnemonic.ends_with("pd"),
        divisor: divides.then(|| first_operand(target, instruction, registers)).flatten(),
        text,
    }
}

/// The bytes of each real that a thread's next instruction reads.
pub fn real_inputs(target: &Target, state: &ThreadState) -> Option<Vec<Vec<u8>>> {
    let instruction = at(target, state.registers.pc())?;
    let name = format!("{:?}", instruction.mnemonic()).to_ascii_lowercase();
    // A conversion names its source first, as in `cvtss2sd`.
    let source = name.split('2').next().filter(|_| name.contains("cvt")).unwrap_or(&name);
    let width = if source.ends_with('d') { 8 } else { 4 };
    let is_scalar = source.ends_with("sd") || source.ends_with("ss");
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(&instruction).used_registers().iter();
    let read =
        used.filter(|it| it.register().is_vector_register() && !matches!(it.access(), OpAccess::Write));
    let registers = read.filter_map(|it| {
        let (number, size) = (it.register().number() as u16, it.register().size());
        let mut bytes =
            vector_register(&state.vector_state, if number < 16 { 17 + number } else { 51 + number })?;
        bytes.truncate(if is_scalar { width } else { size });
        Some(bytes)
    });
    let operands = memory_operands(&instruction, &state.registers);
    let all = registers
        .chain(operands.iter().map(|it| target.memory.some_bytes(it.address, it.size.min(64) as usize)));
    Some(all.flat_map(|bytes| bytes.chunks_exact(width).map(<[u8]>::to_vec).collect::<Vec<_>>()).collect())
}

/// Whether it merely looks at numbers. Such an instruction traps on a NaN, but never makes one.
pub fn only_compares(instruction: &Instruction) -> bool {
    let name = format!("{:?}", instruction.mnemonic()).to_ascii_lowercase();
    ["cmp", "comi", "ucomi", "min", "max"].iter().any(|stem| name.trim_start_matches('v').starts_with(stem))
}
