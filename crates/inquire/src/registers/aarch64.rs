//! The registers of aarch64 that are listed.

pub const GENERAL: &str = "x0 x1 x2 x3 x4 x5 x6 x7 x8 x9 x10 x11 x12 x13 x14 x15 x16 x17 x18 x19 x20 x21 x22 x23 \
    x24 x25 x26 x27 x28 x29 x30 sp pc";
/// With their places among the general registers. The first has the flags.
pub const OTHERS: [(&str, usize); 2] = [("cpsr", 33), ("tpidr", 34)];
pub const FLAGS: [(&str, u32); 4] = [("N", 31), ("Z", 30), ("C", 29), ("V", 28)];
pub const POINTERS: [&str; 4] = ["pc", "sp", "x29", "x30"];
/// With their places among the vector registers.
pub const CONTROLS: [(&str, usize); 2] = [("fpsr", 512), ("fpcr", 516)];
pub const VECTORS: [&str; 1] = ["v"];
