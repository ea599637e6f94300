//! The driver's numbers for what a warp can fail with, from `CUDBGException_t`.

pub const STACK_OVERFLOW: u32 = 2;
pub const ILLEGAL_INSTRUCTION: u32 = 4;
pub const OUT_OF_RANGE: u32 = 5;
pub const MISALIGNED: u32 = 6;
pub const WRONG_SPACE: u32 = 7;
pub const INVALID_PC: u32 = 8;
pub const ASSERTION: u32 = 12;
pub const ILLEGAL_ADDRESS: u32 = 14;

/// Drivers of different ages have several numbers for one failure. This gives the one that is named here.
pub fn usual(number: u32) -> u32 {
    match number {
        3 | 9 | 33 | 35 => STACK_OVERFLOW,
        26 | 27 => ILLEGAL_INSTRUCTION,
        11 => MISALIGNED,
        23 | 24 => INVALID_PC,
        1 | 30 => ILLEGAL_ADDRESS,
        other => other,
    }
}
