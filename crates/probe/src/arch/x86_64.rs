//! What depends on x86-64.

use core::arch::{asm, global_asm};

use libc::ucontext_t;
use rankscope_record::layout::REGISTERS;

use crate::thread::Local;

pub type Registers = [u64; REGISTERS];
pub const PC: usize = libc::REG_RIP as usize;
pub const SP: usize = libc::REG_RSP as usize;
pub const FP: usize = libc::REG_RBP as usize;
/// A function may use so many bytes below the stack pointer.
pub const RED_ZONE: usize = 128;
pub const LARGEST_PAGE: usize = 4096;
/// Of the addresses that the kernel hands out.
pub const ADDRESS_BITS: u32 = 47;
/// So many arguments are in general registers.
pub const IN_REGISTERS: usize = 6;
/// The relocations that fill in a function's address.
pub const GLOBAL_DATA: u64 = 6;
pub const JUMP_SLOT: u64 = 7;
pub const FIRST_GLIBC: &core::ffi::CStr = c"GLIBC_2.2.5";
/// The code of a trap's SIGTRAP, and how far past the trap that leaves the thread.
pub const FROM_TRAP_INSTRUCTION: i32 = libc::SI_KERNEL;
pub const PAST_TRAP: u64 = 1;
pub const CONTEXT_IN_FRAME: usize = 8;

/// What a `va_list` points to. A copy of it is what `va_copy` makes.
pub type Arguments = [usize; 3];

#[inline(always)]
pub fn page_size() -> usize {
    LARGEST_PAGE
}

#[inline(always)]
pub fn without_signature(address: u64) -> u64 {
    address
}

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

pub fn registers_in(context: &mut ucontext_t) -> &mut Registers {
    bytemuck::cast_mut(&mut context.uc_mcontext.gregs)
}

pub fn vector_state_in(context: &ucontext_t) -> u64 {
    context.uc_mcontext.fpregs as u64
}

/// For a signal frame that is about to be moved by `shift`.
pub unsafe fn shift_pointers(context: &mut ucontext_t, shift: usize) {
    if !context.uc_mcontext.fpregs.is_null() {
        context.uc_mcontext.fpregs = context.uc_mcontext.fpregs.wrapping_byte_add(shift);
    }
}

/// For a SIGTRAP of a dead debugger's step or watchpoint. True if the thread can go on.
pub fn end_debugging(_code: i32, registers: &mut Registers) -> bool {
    const TRAP_FLAG: u64 = 1 << 8;
    registers[libc::REG_EFL as usize] &= !TRAP_FLAG;
    true
}

/// The number of the wait that the signal has made fail with EINTR. The kernel does not pass it on, but
/// the C library loads it just before the `syscall` instruction.
unsafe fn interrupted_wait(registers: &Registers) -> Option<i64> {
    use libc::*;
    let sleeps = [SYS_nanosleep, SYS_clock_nanosleep, SYS_pause, SYS_rt_sigsuspend, SYS_rt_sigtimedwait];
    let polls = [SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_wait, SYS_epoll_pwait];
    let others = [SYS_futex, SYS_semop, SYS_semtimedop, SYS_msgrcv, SYS_msgsnd];
    let pc = registers[PC];
    // `syscall` leaves its return address in rcx. The page before this one may not be mapped.
    let has_failed =
        registers[REG_RAX as usize] as i64 == -i64::from(EINTR) && registers[REG_RCX as usize] == pc;
    (has_failed && pc % 4096 >= 7).then_some(())?;
    // SAFETY: the bytes lie in the page of code in which the thread is.
    let [0xb8, low, high, 0, 0, 0x0f, 0x05] = (unsafe { *((pc - 7) as *const [u8; 7]) }) else { return None };
    let number = i64::from(u16::from_le_bytes([low, high]));
    sleeps.iter().chain(&polls).chain(&others).any(|&it| it == number).then_some(number)
}

/// The registers with which the thread makes that call again. They must be this thread's.
pub unsafe fn wait_repeated(mut registers: Registers) -> Option<Registers> {
    // SAFETY: passed on to the caller.
    registers[libc::REG_RAX as usize] = unsafe { interrupted_wait(&registers) }? as u64;
    registers[PC] -= 2;
    Some(registers)
}

/// The first word of the function at `from`, with a jump to `to`. Those that start at multiples of 16 have room.
pub unsafe fn with_jump(from: usize, to: usize) -> Option<u64> {
    let distance =
        i32::try_from(to.wrapping_sub(from + 5) as isize).ok().filter(|_| from.is_multiple_of(16))?;
    // SAFETY: the caller names code, and the word is aligned.
    Some(unsafe { *(from as *const u64) } >> 40 << 40 | 0xe9 | u64::from(distance as u32) << 8)
}

/// The processor notices by itself that code has been written.
pub fn publish_code(_address: usize) {}

/// Where a handler was entered.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SignalFrame {
    pub start: usize,
}

impl SignalFrame {
    pub fn moved_to(self, start: usize) -> Self {
        Self { start }
    }
}

/// Enters a signal handler as the kernel would.
pub unsafe fn enter_handler(
    handler: usize,
    frame: SignalFrame,
    signal: i32,
    info: usize,
    context: usize,
) -> ! {
    // SAFETY: the caller has put a whole signal frame at `frame`, and has nothing left to drop.
    unsafe {
        asm!(
            "mov rsp, {frame}", "jmp {handler}",
            frame = in(reg) frame.start, handler = in(reg) handler,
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

/// Defines a signal handler that passes its [`SignalFrame`] on as a fourth argument.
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

/// The body of a function that adds where its return address is, and its caller's frame pointer, to four arguments.
macro_rules! with_caller {
    ($target:expr) => {
        core::arch::naked_asm!(".cfi_startproc", "mov r8, rsp", "mov r9, rbp", "jmp {}", ".cfi_endproc", sym $target)
    };
}
pub(crate) use with_caller;

/// The body of one of the allocator's exports: `plain` if `is_plain`, else `checked` as [`with_caller`] calls
/// it if `is_on`, else `sampled`.
macro_rules! choose_allocator {
    ($is_on:path, $sampled:path, $checked:path $(, $is_plain:path, $plain:ident)?) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            $(concat!("cmp byte ptr [rip + {is_plain}], 0; jne {", stringify!($plain), "}"),)?
            "cmp byte ptr [rip + {is_on}], 0", "je {sampled}",
            "mov r8, rsp", "mov r9, rbp", "jmp {checked}",
            ".cfi_endproc",
            is_on = sym $is_on, sampled = sym $sampled, checked = sym $checked,
            $(is_plain = sym $is_plain, $plain = sym $plain,)?
        )
    };
}
pub(crate) use choose_allocator;

/// The body of a function that goes on to one made by [`call_with_number`].
macro_rules! jump_with_number {
    ($number:expr, $target:path) => {
        core::arch::naked_asm!("mov r11d, {}", "jmp {}", const $number, sym $target)
    };
}
pub(crate) use jump_with_number;

/// The same as text, with the number in `rankscope_entry`. It fits into 16 bytes.
macro_rules! numbered_entry {
    () => {
        "mov r11d, offset rankscope_entry; jmp {enter}"
    };
}
pub(crate) use numbered_entry;

/// The body of a function that calls `target` with that number and the address of twelve words: six arguments,
/// the return address, and five more arguments.
macro_rules! call_with_number {
    ($target:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "sub rsp, 56", ".cfi_adjust_cfa_offset 56",
            "mov [rsp + 8], rdi", "mov [rsp + 16], rsi", "mov [rsp + 24], rdx",
            "mov [rsp + 32], rcx", "mov [rsp + 40], r8", "mov [rsp + 48], r9",
            "mov rdi, r11", "lea rsi, [rsp + 8]",
            "call {}",
            "add rsp, 56", ".cfi_adjust_cfa_offset -56",
            "ret",
            ".cfi_endproc",
            sym $target,
        )
    };
}
pub(crate) use call_with_number;

/// The registers of a call with any number of arguments. Those on the stack follow it.
#[repr(C)]
pub struct Spilled {
    pub words: [usize; IN_REGISTERS],
    vectors: [[u64; 2]; 8],
    vector_count: usize,
    return_address: usize,
}

impl Spilled {
    /// What `va_start` makes after so many named words.
    pub fn arguments_from(&self, named: usize) -> Arguments {
        let start = core::ptr::from_ref(self).expose_provenance();
        [(8 * named) | size_of_val(&self.words) << 32, start + size_of::<Self>(), start]
    }
}

/// The body of a function like `printf`, which jumps to the one at `next` with all its arguments in place.
/// If its stream is a standard one without room, or `next` is still 0, `hook` is first called with
/// the [`Spilled`] arguments, and says where to jump. A `FILE` has its room at `room_at`.
macro_rules! jump_to_printer {
    ($next:path, $hook:path, $has_stream:literal, $room_at:expr) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "mov r10, [rip + stdout@GOTPCREL]", "mov r10, [r10]",
            ".if {has_stream}",
            "cmp rdi, r10", "je 2f",
            "mov r10, [rip + stderr@GOTPCREL]", "mov r10, [r10]", "cmp rdi, r10", "jne 3f",
            ".endif",
            "2:", "mov r11, [r10 + {room_at}]", "cmp r11, [r10 + {room_at} + 8]", "jae 4f",
            "3:", "mov r11, [rip + {next}]", "test r11, r11", "jz 4f", "jmp r11",
            "4:", "sub rsp, 136", ".cfi_adjust_cfa_offset 136", "mov [rsp + 128], rax",
            ".irp index, 0, 1, 2, 3, 4, 5, 6, 7", "movups [rsp + 16 * \\index], xmm\\index", ".endr",
            ".irp register, r9, r8, rcx, rdx, rsi, rdi", "push \\register", ".cfi_adjust_cfa_offset 8", ".endr",
            "mov rdi, rsp", "call {hook}", "mov r11, rax",
            ".irp register, rdi, rsi, rdx, rcx, r8, r9", "pop \\register", ".cfi_adjust_cfa_offset -8", ".endr",
            ".irp index, 0, 1, 2, 3, 4, 5, 6, 7", "movups xmm\\index, [rsp + 16 * \\index]", ".endr",
            "mov rax, [rsp + 128]", "add rsp, 136", ".cfi_adjust_cfa_offset -136",
            "jmp r11",
            ".cfi_endproc",
            next = sym $next, hook = sym $hook, has_stream = const $has_stream as u8, room_at = const $room_at,
        )
    };
}
pub(crate) use jump_to_printer;
