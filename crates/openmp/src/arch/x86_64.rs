//! How a checker is reached on x86-64. The probe compiles this file too.

pub fn ask_valgrind(request: usize, argument: usize) -> usize {
    let (words, mut answer) = ([request, argument, 0, 0, 0, 0], 0);
    // SAFETY: Valgrind takes these instructions for a request. To a processor they are no operation.
    unsafe {
        core::arch::asm!(
            "rol rdi, 3; rol rdi, 13; rol rdi, 61; rol rdi, 51; xchg rbx, rbx",
            in("rax") words.as_ptr(),
            inout("rdx") answer,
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
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags)
            )
        };
        Some(address).filter(|&address| address != 0)
    }};
}
pub(crate) use optional;
