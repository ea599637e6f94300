//! The unwinder's rules for x86-64.

use bytemuck::{Pod, Zeroable};
use gimli::{CfaRule, EhFrame, EndianSlice, NativeEndian, RegisterRule, UnwindTableRow, Vendor, X86_64};

use super::{Binary, Storage};
use crate::arch::{self, Registers};

pub const VENDOR: Vendor = Vendor::Default;
pub const MOST_SAVED: usize = 18;

/// How to get from a frame to its caller's. Zeros mean that there is no way.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Rule {
    offset: i32,
    /// Where the caller's frame pointer is, from the frame's address; 0 if it is still in place.
    saved_fp: i16,
    base: u16,
}

const FROM_SP: u16 = 1;
const FROM_FP: u16 = 2;
/// GCC's frames that realign the stack keep their address in a slot below the frame pointer.
const VIA_FP: u16 = 3;
const SIGNAL_FRAME: u16 = 4;

impl Rule {
    pub const OF_SIGNAL_FRAME: Self = Self { offset: 0, saved_fp: 0, base: SIGNAL_FRAME };
    pub const JUST_CALLED: Self = Self { offset: 8, saved_fp: 0, base: FROM_SP };

    /// The C library's rules say so.
    pub fn ends_handler(_: &Binary, _address: u64) -> bool {
        false
    }

    pub fn of(
        row: &UnwindTableRow<usize, Storage>,
        frames: &EhFrame<EndianSlice<NativeEndian>>,
    ) -> Option<Self> {
        if row.register(X86_64::RA) != RegisterRule::Offset(-8) {
            return None;
        }
        let saved_fp = match row.register(X86_64::RBP) {
            RegisterRule::Offset(offset) => offset.try_into().ok()?,
            _ => 0,
        };
        let (base, offset) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => (FROM_SP, offset),
            CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => (FROM_FP, offset),
            CfaRule::Expression(expression) => match *expression.get(frames).ok()?.0.slice() {
                // DW_OP_breg6 with a negative offset of one byte, then DW_OP_deref.
                [0x76, offset @ 0x40..0x80, 0x06] => (VIA_FP, i64::from(offset) - 0x80),
                _ => return None,
            },
            CfaRule::RegisterAndOffset { .. } => return None,
        };
        Some(Rule { offset: offset.try_into().ok()?, saved_fp, base })
    }
}

/// Where a frame that is at `address`, and ends at `top`, has its return address.
#[inline(always)]
pub fn return_slot(_address: u64, top: u64) -> u64 {
    top.wrapping_sub(8)
}

#[derive(Clone, Copy)]
pub struct Frame {
    pub address: u64,
    pub sp: u64,
    pub fp: u64,
}

impl Frame {
    pub fn of(registers: &Registers) -> Self {
        Self::in_call(registers[arch::PC], registers[arch::SP], registers[arch::FP])
    }

    pub fn in_call(address: u64, sp: u64, fp: u64) -> Self {
        Self { address, sp, fp }
    }

    pub fn caller(&self, rule: Rule) -> Option<Frame> {
        let from_fp = self.fp.wrapping_add_signed(rule.offset.into());
        let frame = match rule.base {
            FROM_SP => self.sp.wrapping_add_signed(rule.offset.into()),
            FROM_FP => from_fp,
            VIA_FP => self.read(from_fp)?,
            SIGNAL_FRAME => {
                let saved = self.sp + core::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64;
                let register = |index: usize| self.read(saved + 8 * index as u64);
                return Some(Frame {
                    address: register(arch::PC)?,
                    sp: register(arch::SP)?,
                    fp: register(arch::FP)?,
                });
            }
            _ => return None,
        };
        let fp = match (rule.base, rule.saved_fp) {
            (VIA_FP, _) => self.read(self.fp)?,
            (_, 0) => self.fp,
            (_, offset) => self.read(frame.wrapping_add_signed(offset.into()))?,
        };
        Some(Frame { address: self.read(frame.wrapping_sub(8))?.checked_sub(1)?, sp: frame, fp })
    }
}
