//! What depends on aarch64. The probe is not marked for BTI, so its functions need no landing pads.

use core::arch::{asm, global_asm};
use core::mem::offset_of;

use libc::{mcontext_t, ucontext_t};
use rankscope_record::layout::REGISTERS;

use crate::thread::Local;

pub type Registers = [u64; REGISTERS];
pub const FP: usize = 29;
pub const LINK: usize = 30;
pub const SP: usize = 31;
pub const PC: usize = 32;
pub const RED_ZONE: usize = 0;
/// Kernels are built for pages of 4, 16 or 64 kB.
pub const LARGEST_PAGE: usize = 64 * 1024;
/// Of the addresses that the kernel hands out.
pub const ADDRESS_BITS: u32 = 48;
/// So many arguments are in general registers.
pub const IN_REGISTERS: usize = 8;
/// The relocations that fill in a function's address.
pub const GLOBAL_DATA: u64 = 1025;
pub const JUMP_SLOT: u64 = 1026;
pub const FIRST_GLIBC: &core::ffi::CStr = c"GLIBC_2.17";
/// The code of a trap's SIGTRAP, and how far past the trap that leaves the thread.
pub const FROM_TRAP_INSTRUCTION: i32 = libc::TRAP_BRKPT;
pub const PAST_TRAP: u64 = 0;
pub const CONTEXT_IN_FRAME: usize = size_of::<libc::siginfo_t>();
pub const REGISTERS_IN_CONTEXT: usize = offset_of!(ucontext_t, uc_mcontext) + offset_of!(mcontext_t, regs);
/// Records of other registers follow them, each after its mark and its size. The vector registers come first.
const RECORDS_IN_CONTEXT: usize = (REGISTERS_IN_CONTEXT + size_of::<Registers>()).next_multiple_of(16);

/// A `va_list`, which is passed by its address. A copy of it is what `va_copy` makes.
pub type Arguments = [usize; 4];

#[inline(always)]
pub fn page_size() -> usize {
    unsafe extern "C" {
        safe fn getpagesize() -> i32;
    }
    getpagesize() as usize
}

/// Pointer authentication signs a return address in the bits above it.
#[inline(always)]
pub fn without_signature(mut address: u64) -> u64 {
    // SAFETY: `xpaclri` changes only x30, and nothing at all on a processor that signs nothing.
    unsafe { asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}

// Stable Rust has no thread-locals without `std`. A preloaded library may use the initial-exec
// model, which never allocates.
global_asm!(
    ".pushsection .tbss,\"awT\",%nobits",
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
            "adrp {0}, :gottprel:rankscope_thread",
            "ldr {0}, [{0}, :gottprel_lo12:rankscope_thread]",
            "mrs {1}, tpidr_el0",
            "add {0}, {0}, {1}",
            out(reg) address, out(reg) _,
            options(pure, nomem, nostack),
        );
        &*address
    }
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}

pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: any code may read this register.
    unsafe { asm!("mrs {0}, tpidr_el0", out(reg) pointer, options(nostack, nomem)) };
    pointer
}

/// What an unwinder needs to start from the calling function, for as long as that has not returned.
#[inline(always)]
pub fn registers_here() -> Registers {
    let mut registers = [0; REGISTERS];
    // SAFETY: each store is to an element of `registers`. Claiming x30 has the function save its own.
    unsafe {
        asm!(
            "stp x19, x20, [x0, #8 * 19]", "stp x21, x22, [x0, #8 * 21]", "stp x23, x24, [x0, #8 * 23]",
            "stp x25, x26, [x0, #8 * 25]", "stp x27, x28, [x0, #8 * 27]", "str x29, [x0, #8 * 29]",
            "mov x1, sp", "adr x30, .", "stp x1, x30, [x0, #8 * 31]",
            in("x0") registers.as_mut_ptr(), out("x1") _, out("x30") _,
            options(nostack),
        );
    }
    registers
}

pub fn registers_in(context: &mut ucontext_t) -> &mut Registers {
    // SAFETY: x0 to x30, sp, pc and the flags lie side by side in it.
    unsafe { &mut *core::ptr::from_mut(context).byte_add(REGISTERS_IN_CONTEXT).cast() }
}

pub fn vector_state_in(context: &ucontext_t) -> u64 {
    (core::ptr::from_ref(context) as usize + RECORDS_IN_CONTEXT) as u64
}

/// For a signal frame that is about to be moved by `shift`. Wide SVE registers lie outside the context, and one
/// of its records has their address. `context` must be the kernel's.
pub unsafe fn shift_pointers(context: &mut ucontext_t, shift: usize) {
    const EXTRA: u32 = 0x4558_5401;
    let mut record = vector_state_in(context) as *mut [u32; 2];
    // SAFETY: the kernel ends the records with one of size 0.
    unsafe {
        while let [mark, size @ 1..=u32::MAX] = *record {
            if mark == EXTRA {
                let address = record.add(1).cast::<usize>();
                *address = (*address).wrapping_add(shift);
            }
            record = record.byte_add(size as usize);
        }
    }
}

/// For a SIGTRAP of a dead debugger's step or watchpoint. Only a tracer can turn those off, so the thread cannot go on.
pub fn end_debugging(_code: i32, _: &mut Registers) -> bool {
    false
}

/// A wait that has failed with EINTR cannot be made again: its result has replaced its first argument.
pub unsafe fn wait_repeated(_: Registers) -> Option<Registers> {
    None
}

/// The first word of the function at `from`, with a jump to `to`. A landing pad for BTI stays one.
pub unsafe fn with_jump(from: usize, to: usize) -> Option<u64> {
    const BTI_C: u64 = 0xd503_245f;
    const PACIASP: u64 = 0xd503_233f;
    let jump = |from: usize| {
        let words = to.wrapping_sub(from) as isize / 4;
        (words.unsigned_abs() < 1 << 25).then_some(0x1400_0000 | words as u64 & 0x3ff_ffff)
    };
    // SAFETY: the caller names code, and the word is aligned.
    let old = from.is_multiple_of(8).then(|| unsafe { *(from as *const u64) })?;
    match old & 0xffff_ffff {
        BTI_C | PACIASP => Some(jump(from + 4)? << 32 | BTI_C),
        _ => Some(old >> 32 << 32 | jump(from)?),
    }
}

/// Has the instruction caches take up a word that was written.
pub fn publish_code(address: usize) {
    // SAFETY: these change no memory, and callers name a word that they have just written.
    unsafe {
        asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) address, options(nostack))
    };
}

/// Where a handler was entered, and to where it returns.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SignalFrame {
    pub start: usize,
    link: usize,
}

impl SignalFrame {
    pub fn moved_to(self, start: usize) -> Self {
        Self { start, ..self }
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
            "mov sp, x3", "ldr x29, [x2, #{fp}]", "br x16",
            fp = const REGISTERS_IN_CONTEXT + 8 * FP,
            in("x0") signal, in("x1") info, in("x2") context, in("x3") frame.start,
            in("x16") handler, in("x30") frame.link,
            options(noreturn),
        )
    }
}

/// What starts and ends a function that keeps x29 and x30 on top of its frame of 16 bytes.
macro_rules! push_record {
    () => {
        "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8"
    };
}
macro_rules! pop_record {
    () => {
        "ldp x29, x30, [sp], #16; .cfi_def_cfa sp, 0; .cfi_restore x29; .cfi_restore x30"
    };
}
pub(crate) use {pop_record, push_record};

/// Calls `function` with the stack pointer at `top`, which must be aligned and have room below it.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(argument: usize, function: unsafe extern "C" fn(usize), top: usize) {
    core::arch::naked_asm!(
        ".cfi_startproc",
        push_record!(),
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        pop_record!(),
        "ret",
        ".cfi_endproc",
    )
}

/// Defines a signal handler that passes its [`SignalFrame`] on as a fourth argument.
macro_rules! handler_with_frame {
    ($name:ident => $target:path) => {
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", "mov x3, sp", "mov x4, x30", "b {}", ".cfi_endproc", sym $target)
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
            core::arch::naked_asm!(".cfi_startproc", "mov x4, x30", "b {}", ".cfi_endproc", sym $target)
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
                "stp x0, x1, [sp, #-32]!", ".cfi_def_cfa_offset 32",
                "stp x2, x30, [sp, #16]", ".cfi_offset x30, -8",
                "mov x3, x30",
                "bl {}",
                "mov x16, x0",
                "ldp x2, x30, [sp, #16]", ".cfi_restore x30",
                "ldp x0, x1, [sp], #32", ".cfi_def_cfa_offset 0",
                "br x16",
                ".cfi_endproc",
                sym $hook,
            )
        }
    };
}
pub(crate) use export_with_detour;

/// The body of a function that lays its first 13 arguments side by side, below its return address, and
/// calls `target` with their address, `number` and its caller's frame pointer. Of the five words that
/// may be on the stack, only the first `on_stack` are copied.
macro_rules! call_with_words {
    ($target:path, $number:expr, $on_stack:expr) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "stp x0, x1, [sp, #-112]!", ".cfi_def_cfa_offset 112",
            "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]", "stp x6, x7, [sp, #48]",
            "str x30, [sp, #104]", ".cfi_offset x30, -8",
            ".irp word, 0, 1, 2, 3, 4", ".if \\word < {on_stack}",
            "ldr x9, [sp, #112 + 8 * \\word]", "str x9, [sp, #64 + 8 * \\word]",
            ".endif", ".endr",
            "mov x0, sp", "mov w1, #{number}", "mov x2, x29",
            "bl {target}",
            "ldr x30, [sp, #104]", ".cfi_restore x30",
            "add sp, sp, #112", ".cfi_def_cfa_offset 0",
            "ret",
            ".cfi_endproc",
            target = sym $target, number = const $number, on_stack = const $on_stack,
        )
    };
}
pub(crate) use call_with_words;

/// The body of a function that adds where its return address is, and its caller's frame pointer, to four arguments.
macro_rules! with_caller {
    ($target:expr) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            $crate::arch::push_record!(), "add x4, sp, #8", "mov x5, x29", "bl {}", $crate::arch::pop_record!(), "ret",
            ".cfi_endproc",
            sym $target,
        )
    };
}
pub(crate) use with_caller;

/// The body of one of the allocator's exports: `plain` if `is_plain`, else `checked` as [`with_caller`] calls
/// it if `is_on`, else `sampled`.
macro_rules! choose_allocator {
    ($is_on:path, $sampled:path, $checked:path $(, $is_plain:path, $plain:ident)?) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            $(
                "adrp x9, {is_plain}", "ldrb w9, [x9, :lo12:{is_plain}]",
                concat!("cbz w9, 2f; b {", stringify!($plain), "}; 2:"),
            )?
            "adrp x9, {is_on}", "ldrb w9, [x9, :lo12:{is_on}]", "cbnz w9, 3f", "b {sampled}", "3:",
            $crate::arch::push_record!(), "add x4, sp, #8", "mov x5, x29", "bl {checked}", $crate::arch::pop_record!(), "ret",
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
        core::arch::naked_asm!("mov w9, #{}", "b {}", const $number, sym $target)
    };
}
pub(crate) use jump_with_number;

/// The same as text, with the number in `rankscope_entry`. It fits into 16 bytes.
macro_rules! numbered_entry {
    () => {
        "mov w9, #rankscope_entry; b {enter}"
    };
}
pub(crate) use numbered_entry;

/// The body of a function that calls `target` with that number and the address of twelve words: six arguments,
/// the return address, and five more arguments.
macro_rules! call_with_number {
    ($target:path) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "stp x0, x1, [sp, #-96]!", ".cfi_def_cfa_offset 96",
            "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]",
            "stp x30, x6, [sp, #48]", ".cfi_offset x30, -48",
            "ldp x10, x11, [sp, #96]", "ldr x12, [sp, #112]",
            "stp x7, x10, [sp, #64]", "stp x11, x12, [sp, #80]",
            "mov x0, x9", "mov x1, sp",
            "bl {}",
            "ldr x30, [sp, #48]", ".cfi_restore x30",
            "add sp, sp, #96", ".cfi_def_cfa_offset 0",
            "ret",
            ".cfi_endproc",
            sym $target,
        )
    };
}
pub(crate) use call_with_number;

/// The registers of a call with any number of arguments. Those on the stack follow it.
#[repr(C, align(16))]
pub struct Spilled {
    pub words: [usize; IN_REGISTERS],
    vectors: [[u64; 2]; 8],
    return_address: usize,
}

impl Spilled {
    /// What `va_start` makes after so many named words: the stack, the ends of both kinds of registers,
    /// and how far before those the next of each lies.
    pub fn arguments_from(&self, named: usize) -> Arguments {
        let start = core::ptr::from_ref(self).expose_provenance();
        let (words, vectors) = (size_of_val(&self.words), size_of_val(&self.vectors));
        let next = [words - 8 * named, vectors].map(|bytes| -(bytes as i32));
        [start + size_of::<Self>(), start + words, start + words + vectors, bytemuck::cast(next)]
    }
}

/// The body of a function like `printf`, which jumps to the one at `next` with all its arguments in place.
/// If its stream is a standard one without room, or `next` is still 0, `hook` is first called with
/// the [`Spilled`] arguments, and says where to jump. A `FILE` has its room at `room_at`.
macro_rules! jump_to_printer {
    ($next:path, $hook:path, $has_stream:literal, $room_at:expr) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "adrp x9, :got:stdout", "ldr x9, [x9, :got_lo12:stdout]", "ldr x9, [x9]",
            ".if {has_stream}",
            "cmp x0, x9", "b.eq 2f",
            "adrp x9, :got:stderr", "ldr x9, [x9, :got_lo12:stderr]", "ldr x9, [x9]", "cmp x0, x9", "b.ne 3f",
            ".endif",
            "2:", "ldp x9, x10, [x9, #{room_at}]", "cmp x9, x10", "b.hs 4f",
            "3:", "adrp x16, {next}", "ldr x16, [x16, :lo12:{next}]", "cbz x16, 4f", "br x16",
            "4:", "stp x0, x1, [sp, #-208]!", ".cfi_def_cfa_offset 208",
            "stp x2, x3, [sp, #16]", "stp x4, x5, [sp, #32]", "stp x6, x7, [sp, #48]",
            "stp q0, q1, [sp, #64]", "stp q2, q3, [sp, #96]", "stp q4, q5, [sp, #128]", "stp q6, q7, [sp, #160]",
            "str x30, [sp, #192]", ".cfi_offset x30, -16",
            "mov x0, sp", "bl {hook}", "mov x16, x0",
            "ldr x30, [sp, #192]", ".cfi_restore x30",
            "ldp q0, q1, [sp, #64]", "ldp q2, q3, [sp, #96]", "ldp q4, q5, [sp, #128]", "ldp q6, q7, [sp, #160]",
            "ldp x2, x3, [sp, #16]", "ldp x4, x5, [sp, #32]", "ldp x6, x7, [sp, #48]",
            "ldp x0, x1, [sp], #208", ".cfi_def_cfa_offset 0",
            "br x16",
            ".cfi_endproc",
            next = sym $next, hook = sym $hook, has_stream = const $has_stream as u8, room_at = const $room_at,
        )
    };
}
pub(crate) use jump_to_printer;
