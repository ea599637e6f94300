//! The unwinder's rules for aarch64.

use bytemuck::{Pod, Zeroable};
use gimli::{AArch64, CfaRule, EhFrame, EndianSlice, NativeEndian, RegisterRule, UnwindTableRow, Vendor};

use super::{Binary, Storage};
use crate::arch::{self, Registers};

pub const VENDOR: Vendor = Vendor::AArch64;
pub const MOST_SAVED: usize = 32;

/// How to get from a frame to its caller's. Zeros mean that there is no way.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Rule {
    /// From the base register: the frame's address, and where x30 is saved, or `IN_PLACE`.
    offset: i32,
    saved_link: i16,
    /// Where the caller's frame pointer is, in words from x30's slot; 0 if it is still in place.
    saved_fp: i8,
    base: u8,
}

const FROM_SP: u8 = 1;
const FROM_FP: u8 = 2;
const SIGNAL_FRAME: u8 = 3;
const IN_PLACE: i16 = i16::MIN;

impl Rule {
    pub const OF_SIGNAL_FRAME: Self = Self { base: SIGNAL_FRAME, ..Self::JUST_CALLED };
    pub const JUST_CALLED: Self = Self { offset: 0, saved_link: IN_PLACE, saved_fp: 0, base: FROM_SP };

    /// The kernel gives no rules for the code to which handlers return: `mov x8, #139` and `svc #0`.
    pub fn ends_handler(binary: &Binary, address: u64) -> bool {
        let code = binary.bytes_from(address.wrapping_add(1));
        code.is_some_and(|code| code.starts_with(&0xd400_0001_d280_1168_u64.to_le_bytes()))
    }

    pub fn of(row: &UnwindTableRow<usize, Storage>, _: &EhFrame<EndianSlice<NativeEndian>>) -> Option<Self> {
        let (base, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: AArch64::SP, offset } => (FROM_SP, offset),
            CfaRule::RegisterAndOffset { register: AArch64::X29, offset } => (FROM_FP, offset),
            _ => return None,
        };
        let (saved_link, saved_fp) = match (row.register(AArch64::X30), row.register(AArch64::X29)) {
            (RegisterRule::Offset(link), RegisterRule::Offset(fp)) => {
                ((offset + link).try_into().ok()?, (fp - link) / 8)
            }
            (RegisterRule::Offset(link), _) => ((offset + link).try_into().ok()?, 0),
            _ => (IN_PLACE, 0),
        };
        Some(Self { offset: offset.try_into().ok()?, saved_link, saved_fp: saved_fp.try_into().ok()?, base })
    }

    fn link_slot(self, top: u64) -> Option<u64> {
        let distance = i64::from(self.saved_link) - i64::from(self.offset);
        (self.saved_link != IN_PLACE && matches!(self.base, FROM_SP | FROM_FP))
            .then(|| top.wrapping_add_signed(distance))
    }
}

/// Where a frame that is at `address`, and ends at `top`, has its return address; or else its last word.
pub fn return_slot(address: u64, top: u64) -> u64 {
    super::look_up(address).and_then(|rule| rule.link_slot(top)).unwrap_or(top.wrapping_sub(8))
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub address: u64,
    pub sp: u64,
    pub fp: u64,
    /// x30, or 0 once a call has replaced it.
    link: u64,
}

impl Frame {
    pub fn of(registers: &Registers) -> Self {
        Self {
            link: registers[arch::LINK],
            ..Self::in_call(registers[arch::PC], registers[arch::SP], registers[arch::FP])
        }
    }

    pub fn in_call(address: u64, sp: u64, fp: u64) -> Self {
        Self { address, sp, fp, link: 0 }
    }

    pub fn caller(&self, rule: Rule) -> Option<Frame> {
        let top = match rule.base {
            FROM_SP => self.sp.wrapping_add_signed(rule.offset.into()),
            FROM_FP => self.fp.wrapping_add_signed(rule.offset.into()),
            SIGNAL_FRAME => {
                let saved = self.sp + (arch::CONTEXT_IN_FRAME + arch::REGISTERS_IN_CONTEXT) as u64;
                let [address, sp, fp, link] = [arch::PC, arch::SP, arch::FP, arch::LINK]
                    .map(|index| self.read(saved + 8 * index as u64));
                return Some(Frame { address: address?, sp: sp?, fp: fp?, link: link? });
            }
            _ => return None,
        };
        let (link, fp) = match (rule.link_slot(top), rule.saved_fp) {
            (None, _) => (self.link, self.fp),
            (Some(slot), 0) => (self.read(slot)?, self.fp),
            (Some(slot), words) => {
                (self.read(slot)?, self.read(slot.wrapping_add_signed(8 * i64::from(words)))?)
            }
        };
        Some(Self::in_call(arch::without_signature(link).checked_sub(1)?, top, fp))
    }
}
