//! What depends on x86-64.

use core::arch::{asm, global_asm};

use rankscope_record::layout::REGISTERS;

use crate::thread::Local;

pub type Registers = [u64; REGISTERS];
pub const PC: usize = libc::REG_RIP as usize;
pub const SP: usize = libc::REG_RSP as usize;
pub const FP: usize = libc::REG_RBP as usize;
/// A function may use so many bytes below the stack pointer.
pub const RED_ZONE: usize = 128;

// Stable Rust has no thread-locals without `std`. A preloaded library may use the initial-exec
// model, which never allocates.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl rankscope_thread",
    ".hidden rankscope_thread",
    "rankscope_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

/// This thread's state. `Local` is not `Sync`, so the reference cannot reach another thread.
#[inline(always)]
pub fn local() -> &'static Local {
    let address: *const Local;
    // SAFETY: this is the initial-exec sequence for the symbol above, and zeros are a valid `Local`.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + rankscope_thread@GOTTPOFF]",
            out(reg) address,
            options(pure, nomem, nostack),
        );
        &*address
    }
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prefetcht0 [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}

pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer at fs:0.
    unsafe { asm!("mov {0}, qword ptr fs:[0]", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

/// What an unwinder needs to start from the calling function, for as long as that has not returned.
#[inline(always)]
pub fn registers_here() -> Registers {
    let mut registers = [0; REGISTERS];
    // SAFETY: each store is to an element of `registers`.
    unsafe {
        asm!(
            "mov [rdi + 8 * {r12}], r12", "mov [rdi + 8 * {r13}], r13",
            "mov [rdi + 8 * {r14}], r14", "mov [rdi + 8 * {r15}], r15",
            "mov [rdi + 8 * {rbx}], rbx", "mov [rdi + 8 * {rbp}], rbp",
            "mov [rdi + 8 * {rsp}], rsp",
            "lea rax, [rip]", "mov [rdi + 8 * {rip}], rax",
            r12 = const libc::REG_R12, r13 = const libc::REG_R13, r14 = const libc::REG_R14,
            r15 = const libc::REG_R15, rbx = const libc::REG_RBX, rbp = const FP, rsp = const SP, rip = const PC,
            in("rdi") registers.as_mut_ptr(), out("rax") _,
            options(nostack),
        );
    }
    registers
}

/// Enters a signal handler as the kernel would, on the signal frame at `frame`.
pub unsafe fn enter_handler(handler: usize, frame: usize, signal: i32, info: usize, context: usize) -> ! {
    // SAFETY: the caller has put a whole signal frame at `frame`, and has nothing left to drop.
    unsafe {
        asm!(
            "mov rsp, {frame}", "jmp {handler}",
            frame = in(reg) frame, handler = in(reg) handler,
            in("rdi") signal, in("rsi") info, in("rdx") context,
            options(noreturn),
        )
    }
}

/// Calls `function` with the stack pointer at `top`, which must be aligned and have room below it.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(argument: usize, function: unsafe extern "C" fn(usize), top: usize) {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_adjust_cfa_offset 8",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// Defines a signal handler that passes its entry stack pointer on as a fourth argument.
macro_rules! handler_with_frame {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", "mov rcx, rsp", "jmp {}", ".cfi_endproc", sym $target)
        }
    };
}
pub(crate) use handler_with_frame;

/// Exports a function of up to four arguments, whose caller's address becomes the fifth.
macro_rules! export_with_caller {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", "mov r8, [rsp]", "jmp {}", ".cfi_endproc", sym $target)
        }
    };
}
pub(crate) use export_with_caller;

/// Exports a function of three arguments that calls `hook` with them and its caller's address, and
/// then jumps to the address that `hook` returns. No frame of ours is left for an exception to cross.
macro_rules! export_with_detour {
    ($name:ident => $hook:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov rcx, [rsp]",
                "push rdi", ".cfi_adjust_cfa_offset 8",
                "push rsi", ".cfi_adjust_cfa_offset 8",
                "push rdx", ".cfi_adjust_cfa_offset 8",
                "call {}",
                "pop rdx", ".cfi_adjust_cfa_offset -8",
                "pop rsi", ".cfi_adjust_cfa_offset -8",
                "pop rdi", ".cfi_adjust_cfa_offset -8",
                "jmp rax",
                ".cfi_endproc",
                sym $hook,
            )
        }
    };
}
pub(crate) use export_with_detour;

/// The body of a function that lays its first 13 arguments side by side, below its return address, and
/// calls `target` with their address, `number` and its caller's frame pointer. Of the seven words that
/// may be on the stack, only the first `on_stack` are copied.
macro_rules! call_with_words {
    ($target:path, $number:expr, $on_stack:expr) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            ".if {on_stack} < 7", "sub rsp, 56 - 8 * {on_stack}", ".cfi_adjust_cfa_offset 56 - 8 * {on_stack}", ".endif",
            ".rept {on_stack}", "push qword ptr [rsp + 56]", ".cfi_adjust_cfa_offset 8", ".endr",
            ".irp register, r9, r8, rcx, rdx, rsi, rdi", "push \\register", ".cfi_adjust_cfa_offset 8", ".endr",
            "mov rdi, rsp", "mov esi, {number}", "mov rdx, rbp",
            "call {target}",
            "add rsp, 104", ".cfi_adjust_cfa_offset -104",
            "ret",
            ".cfi_endproc",
            target = sym $target, number = const $number, on_stack = const $on_stack,
        )
    };
}
pub(crate) use call_with_words;

pub fn float_control() -> u32 {
    let mut control = 0_u32;
    // SAFETY: the store is to a local of four bytes.
    unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut control, options(nostack)) };
    control
}

pub fn set_float_control(control: u32) {
    // SAFETY: callers change only mask bits, and the probe does no floating-point arithmetic.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const control, options(nostack)) };
}
