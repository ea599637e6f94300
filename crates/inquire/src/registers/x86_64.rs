//! The registers of x86-64 that are listed.

pub const GENERAL: &str = "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip";
/// With their places in `user_regs_struct`. The first has the flags.
pub const OTHERS: [(&str, usize); 5] =
    [("eflags", 18), ("cs", 17), ("ss", 20), ("fs_base", 21), ("gs_base", 22)];
pub const FLAGS: [(&str, u32); 9] =
    [("CF", 0), ("PF", 2), ("AF", 4), ("ZF", 6), ("SF", 7), ("TF", 8), ("IF", 9), ("DF", 10), ("OF", 11)];
pub const POINTERS: [&str; 3] = ["rip", "rsp", "rbp"];
/// With their places among the vector registers.
pub const CONTROLS: [(&str, usize); 1] = [("mxcsr", 24)];
/// The widest first.
pub const VECTORS: [&str; 3] = ["zmm", "ymm", "xmm"];
