//! The instructions of aarch64. Branches are told by their bits, so that an extension which the decoder does
//! not know, as SVE, cannot lead a step astray.

use rankscope_model::fault::{self, Access};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{self, InstDecoder, Operand as Part, SIMDSizeCode, ShiftStyle, SizeCode};

use super::{Operand, at};
use crate::registers::{LINK, Registers, ThreadState, signature_bits};
use crate::target::Target;

pub const LONGEST: usize = 4;
/// The line of `/proc/cpuinfo` that lists the processor's features.
pub const FEATURES_LINE: &str = "Features";
pub const SYSTEM_CALL: u32 = 0xd400_0001;
/// With which the loader's stub starts: `stp x16, x30, [sp, #-16]!`.
pub const SAVE_FOR_LOADER: u32 = 0xa9bf_7bf0;
const NOP: u32 = 0xd503_201f;
const BTI_C: u32 = 0xd503_245f;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowControl {
    Next,
    UnconditionalBranch,
    ConditionalBranch,
    IndirectBranch,
    Call,
    IndirectCall,
    Return,
    Exception,
}

/// Its methods have the names that the decoder for x86-64 uses.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    address: u64,
    pub bits: u32,
}

impl Instruction {
    pub fn ip(&self) -> u64 {
        self.address
    }

    pub fn next_ip(&self) -> u64 {
        self.address.wrapping_add(4)
    }

    pub fn is_invalid(&self) -> bool {
        false
    }

    pub fn is(&self, mask: u32, pattern: u32) -> bool {
        self.bits & mask == pattern
    }

    pub fn field(&self, lowest: u32, width: u32) -> u32 {
        self.bits >> lowest & ((1 << width) - 1)
    }

    pub fn signed_field(&self, lowest: u32, width: u32) -> i64 {
        ((self.bits << (32 - lowest - width)) as i32 >> (32 - width)).into()
    }

    /// The width of a direct branch's distance, and where that starts.
    fn distance_field(&self) -> Option<(u32, u32)> {
        match () {
            () if self.is(0x7c00_0000, 0x1400_0000) => Some((0, 26)),
            () if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) => Some((5, 19)),
            () if self.is(0x7e00_0000, 0x3600_0000) => Some((5, 14)),
            () => None,
        }
    }

    /// 0 unless it is a direct jump or call.
    pub fn near_branch_target(&self) -> u64 {
        let target = |(lowest, width)| self.address.wrapping_add_signed(4 * self.signed_field(lowest, width));
        self.distance_field().map_or(0, target)
    }

    pub fn flow_control(&self) -> FlowControl {
        match self.distance_field() {
            Some((0, _)) if self.bits >> 31 == 1 => FlowControl::Call,
            Some((0, _)) => FlowControl::UnconditionalBranch,
            Some(_) => FlowControl::ConditionalBranch,
            None if self.is(0xfe00_0000, 0xd600_0000) => match self.field(21, 3) {
                0 => FlowControl::IndirectBranch,
                1 => FlowControl::IndirectCall,
                _ => FlowControl::Return,
            },
            None if traps_in_place(self) || self.bits >> 16 == 0 => FlowControl::Exception,
            None => FlowControl::Next,
        }
    }

    /// What `adr` or `adrp` computes.
    pub fn computed_address(&self) -> Option<u64> {
        let distance = self.signed_field(5, 19) << 2 | i64::from(self.field(29, 2));
        self.is(0x1f00_0000, 0x1000_0000).then(|| match self.bits >> 31 {
            0 => self.address.wrapping_add_signed(distance),
            _ => (self.address & !0xfff).wrapping_add_signed(distance << 12),
        })
    }

    fn is_sve(&self) -> bool {
        self.field(25, 4) == 0b0010
    }

    fn is_hint(&self) -> bool {
        self.is(0xffff_f01f, NOP)
    }

    fn decoded(&self) -> Option<a64::Instruction> {
        InstDecoder::default().decode(&mut U8Reader::new(&self.bits.to_le_bytes())).ok()
    }

    fn text(&self) -> String {
        let known = match self.bits {
            0xd503_233f => Some("paciasp"),
            0xd503_23bf => Some("autiasp"),
            BTI_C => Some("bti c"),
            _ => None,
        };
        let unknown = || format!(".inst {:#010x}{}", self.bits, if self.is_sve() { " (SVE)" } else { "" });
        known.map(str::to_owned).or_else(|| Some(self.decoded()?.to_string())).unwrap_or_else(unknown)
    }
}

pub fn decode(code: &[u8], start: u64) -> impl Iterator<Item = Instruction> + use<'_> {
    let words = code.as_chunks().0.iter().filter(move |_| start.is_multiple_of(4)).zip(0..);
    words.map(move |(bytes, index)| Instruction {
        address: start.wrapping_add(4 * index),
        bits: u32::from_le_bytes(*bytes),
    })
}

/// The length of a function's first instructions, if they make its frame.
pub fn frame_setup(code: &[u8]) -> u64 {
    // `stp` or `str` that lowers sp, `sub sp, sp`, or the size of a large frame on its way into x12.
    let patterns = [
        (0xffc0_03e0, 0xa980_03e0),
        (0xffe0_0fe0, 0xf800_0fe0),
        (0xff80_03ff, 0xd100_03ff),
        (0xffe0_001f, 0xd280_000c),
    ];
    let first = decode(code, 0).find(|it| !it.is_hint());
    first
        .filter(|it| patterns.iter().any(|&(mask, pattern)| it.is(mask, pattern)))
        .map_or(0, |it| it.next_ip())
}

pub fn is_call(it: &Instruction) -> bool {
    matches!(it.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

pub fn is_padding(it: &Instruction) -> bool {
    matches!(it.bits, NOP | 0)
}

/// Linkers' stubs consist of these, which work on x16 and x17.
pub fn is_stub_instruction(it: &Instruction) -> bool {
    const AUTHENTICATE_X17: u32 = 0xd503_219f;
    matches!(it.flow_control(), FlowControl::UnconditionalBranch | FlowControl::IndirectBranch)
        || matches!(it.bits, BTI_C | AUTHENTICATE_X17 | SAVE_FOR_LOADER)
        || it.is(0x9f00_001f, 0x9000_0010)
        || it.is(0xffc0_03ff, 0xf940_0211)
        || it.is(0xffc0_03ff, 0x9100_0210)
}

/// Whether the SIGTRAP that it raises reports its own address, and not the next one.
pub fn traps_in_place(it: &Instruction) -> bool {
    it.is(0xffe0_001f, 0xd420_0000)
}

/// The return address that it has refused by raising SIGILL, because its signature is wrong.
pub fn refused_return(it: &Instruction, registers: &Registers) -> Option<u64> {
    let authenticates = it.is(0xffff_ffbf, 0xd503_23bf) || it.is(0xffff_fbff, 0xd65f_0bff);
    registers.get(LINK).filter(|_| authenticates)
}

/// Where it returns to, if it is a return.
pub fn return_address(_: &Target, it: &Instruction, registers: &Registers) -> Option<Option<u64>> {
    (it.flow_control() == FlowControl::Return).then(|| registers.get(LINK))
}

/// For an instruction whose addresses cannot be worked out.
pub fn kind_of_access(it: &Instruction) -> Option<Access> {
    match it.bits >> 29 {
        _ if it.is(0xffff_ffe0, 0xd50b_7420) => Some(Access::Write),
        0b111 if it.is_sve() => Some(Access::Write),
        0b100.. if it.is_sve() => Some(Access::Read),
        _ => None,
    }
}

/// The fixed address of its operand in memory.
pub fn slot_of(it: &Instruction) -> Option<u64> {
    it.is(0x3b00_0000, 0x1800_0000).then(|| it.ip().wrapping_add_signed(4 * it.signed_field(5, 19)))
}

/// The address that it loads or calls. An `add` completes the page that an `adrp` has loaded just before.
pub fn named_address(target: &Target, it: &Instruction) -> Option<u64> {
    if !it.is(0xffc0_0000, 0x9100_0000) {
        return it
            .computed_address()
            .filter(|_| it.bits >> 31 == 0)
            .or(is_call(it).then(|| it.near_branch_target()));
    }
    let earlier = (1..=8).map_while(|back| at(target, it.ip().checked_sub(4 * back)?));
    let mut straight = earlier.take_while(|other| other.flow_control() == FlowControl::Next);
    let page = straight.find(|other| other.field(0, 5) == it.field(5, 5))?.computed_address()?;
    Some(page.wrapping_add(it.field(10, 12).into()))
}

/// The slot from which a stub's `adrp x16` and `ldr x17` load.
fn stub_slot(page: &Instruction, load: &Instruction) -> Option<u64> {
    let page =
        page.computed_address().filter(|_| page.field(0, 5) == 16 && load.is(0xffc0_03ff, 0xf940_0211))?;
    Some(page.wrapping_add(8 * u64::from(load.field(10, 12))))
}

/// Where the code at `address` leads, if it is a linker's stub, and else `address` itself.
pub fn past_stub(target: &Target, address: u64) -> Option<u64> {
    let first = at(target, address)?;
    let first = if first.bits == BTI_C { at(target, first.next_ip())? } else { first };
    stub_slot(&first, &at(target, first.next_ip())?).map_or(Some(address), |slot| target.memory.word(slot))
}

/// The start of each stub in a section of them, and the slot through which it jumps.
pub fn stubs_in(code: &[u8], start: u64) -> Vec<(u64, u64)> {
    let all: Vec<Instruction> = decode(code, start).collect();
    let stub = |three: &[Instruction]| {
        Some((three[usize::from(three[0].bits != BTI_C)].ip(), stub_slot(&three[1], &three[2])?))
    };
    // The first of a section without the loader's stub has nothing before it.
    let first = all.get(..2).and_then(|two| Some((start, stub_slot(&two[0], &two[1])?)));
    first.into_iter().chain(all.windows(3).filter_map(stub)).collect()
}

/// Writes instructions for a listing.
#[derive(Default)]
pub struct Printer(());

impl Printer {
    /// A branch shows a name in place of its address, so that the text is the same in all ranks.
    pub fn text(
        &mut self,
        target: &Target,
        it: &Instruction,
        name_at: impl Fn(u64) -> Option<String>,
    ) -> String {
        let text = it.text();
        if it.near_branch_target() != 0
            && let Some(((front, _), name)) = text.rsplit_once(' ').zip(name_at(it.near_branch_target()))
        {
            return format!("{front} <{name}>");
        }
        let data = slot_of(it).or_else(|| named_address(target, it).filter(|_| !is_call(it)));
        data.and_then(name_at).map_or(text.clone(), |name| format!("{text}  // {name}"))
    }
}

/// The call that ends just before `address`.
pub fn call_before(target: &Target, address: u64) -> Option<Instruction> {
    at(target, address.checked_sub(4)?).filter(is_call)
}

/// Where an indirect call or jump is about to go.
pub fn destination(target: &Target, it: &Instruction, registers: &Registers) -> Option<u64> {
    matches!(it.flow_control(), FlowControl::IndirectCall | FlowControl::IndirectBranch)
        .then(|| Some(registers.get(it.field(5, 5) as u16)? & !signature_bits(target.maps.highest())))?
}

fn vector_bytes(size: SIMDSizeCode) -> u64 {
    match size {
        SIMDSizeCode::B => 1,
        SIMDSizeCode::H => 2,
        SIMDSizeCode::S => 4,
        SIMDSizeCode::D => 8,
        SIMDSizeCode::Q => 16,
    }
}

/// How many bytes a load or a store moves. `data` is the last register before its address.
fn bytes_moved(name: &str, data: &Part) -> Option<u64> {
    let word = |size: &SizeCode| if *size == SizeCode::X && !name.ends_with("sw") { 8 } else { 4 };
    let is_pair = name.trim_end_matches("sw").ends_with('p') && !name.starts_with("swp");
    let one = match data {
        Part::Register(..) if name.ends_with('b') => 1,
        Part::Register(..) if name.ends_with('h') => 2,
        Part::Register(size, _) => word(size),
        Part::RegisterPair(size, _) => return Some(2 * word(size)),
        Part::SIMDRegister(size, _) => vector_bytes(*size),
        Part::SIMDRegisterGroup(_, _, lane, count) if name.ends_with('r') => {
            vector_bytes(*lane) * u64::from(*count)
        }
        Part::SIMDRegisterGroup(size, _, _, count) | Part::SIMDRegisterGroupLane(_, size, count, _) => {
            vector_bytes(*size) * u64::from(*count)
        }
        _ => return None,
    };
    Some(if is_pair { 2 * one } else { one })
}

pub fn memory_operands(it: &Instruction, registers: &Registers) -> Vec<Operand> {
    let Some(decoded) = it.decoded() else { return Vec::new() };
    let name = decoded.to_string().split(' ').next().unwrap_or("").to_owned();
    let operand = |pair: &[Part]| {
        let (base, offset, is_base_known) = match pair[1] {
            Part::RegPreIndex(base, offset, _) => (base, offset as u64, true),
            Part::RegPostIndex(base, _) | Part::RegPostIndexReg(base, _) => (base, 0, true),
            Part::RegRegOffset(base, index, _, style, shift) => {
                let index = if index == 31 { 0 } else { registers.get(index)? };
                let index = match style {
                    ShiftStyle::UXTW => (index as u32).into(),
                    ShiftStyle::SXTW => index as i32 as u64,
                    _ => index,
                };
                // Without a scale, either register may be the pointer.
                (base, index << shift, shift != 0 || style != ShiftStyle::LSL)
            }
            _ => return None,
        };
        // Atomic operations are named as loads, and write too.
        let is_read =
            name.starts_with("ld") && (!it.is(0x3f20_0c00, 0x3820_0000) || name.starts_with("ldapr"));
        let base = registers.get(base)?;
        Some(Operand {
            address: base.wrapping_add(offset),
            size: bytes_moved(&name, &pair[0])?,
            access: if is_read { Access::Read } else { Access::Write },
            base: is_base_known.then_some(base),
        })
    };
    decoded.operands.windows(2).filter_map(operand).collect()
}

/// The extension that it belongs to, and whether the processor has that, if this is known.
fn extension(it: &Instruction, cpu_flags: Option<&str>) -> (&'static str, Option<bool>) {
    let has = |name| cpu_flags.map(|flags| flags.split_ascii_whitespace().any(|flag| flag == name));
    let lacks = |name| has(name).filter(|is_present| !is_present);
    match () {
        // SVE2's instructions lie among those of SVE.
        () if it.is_sve() && has("sve") == Some(true) => ("SVE2 or a later extension", None),
        () if it.is_sve() => ("SVE", lacks("sve")),
        () if it.is(0x9e00_0000, 0x8000_0000) => ("SME", lacks("sme")),
        () if it.is(0x3f20_0c00, 0x3820_0000) || it.is(0x3fa0_7c00, 0x08a0_7c00) => ("LSE", lacks("atomics")),
        () => ("an extension of Armv8, or privileges", None),
    }
}

pub fn describe(_: &Target, it: &Instruction, _: &Registers, cpu_flags: Option<&str>) -> fault::Instruction {
    let (name, is_present) = extension(it, cpu_flags);
    fault::Instruction {
        features: vec![(name.to_owned(), is_present)],
        is_trap: it.flow_control() == FlowControl::Exception,
        is_vector: false,
        divisor: None,
        text: it.text(),
    }
}

/// Only a floating-point trap asks for them, and there are none.
pub fn real_inputs(_: &Target, _: &ThreadState) -> Option<Vec<Vec<u8>>> {
    None
}

/// Whether it merely looks at numbers.
pub fn only_compares(it: &Instruction) -> bool {
    it.text().starts_with("fcm")
}
