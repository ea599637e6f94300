//! How a checker is reached on aarch64. The probe compiles this file too.

pub fn ask_valgrind(request: usize, argument: usize) -> usize {
    let (words, mut answer) = ([request, argument, 0, 0, 0, 0], 0);
    // SAFETY: Valgrind takes these instructions for a request. To a processor they are no operation.
    unsafe {
        core::arch::asm!(
            "ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61; orr x10, x10, x10",
            in("x4") words.as_ptr(),
            inout("x3") answer,
            options(nostack)
        )
    };
    answer
}

/// The address of a function that the program may lack. Unlike `dlsym`, this costs others nothing.
macro_rules! optional {
    ($name:literal) => {{
        let address: usize;
        // SAFETY: it reads an entry that the loader has filled in.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags)
            )
        };
        Some(address).filter(|&address| address != 0)
    }};
}
pub(crate) use optional;
