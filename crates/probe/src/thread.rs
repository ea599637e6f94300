//! Gives each thread an alternate signal stack, on which its own stack's overflow can be reported.

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::mem::zeroed;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicU32, AtomicUsize, Ordering::*};

use libc::{pthread_attr_t, pthread_t, stack_t};

use crate::arch::{self, local};
use crate::next::{self, ThreadBody};
use crate::process::{self, KeepErrno};

/// Generous, because handlers that ask for an alternate stack and have none of their own run here.
pub const SIGNAL_STACK: usize = 256 * 1024;
const GUARD: usize = arch::LARGEST_PAGE;

/// Zeros are its initial state.
pub struct Local {
    pub bytes_until_sample: Cell<isize>,
    pub random: Cell<u64>,
    /// The probe is unwinding, or looking up the C library, and must not start to do so again.
    pub unwinding: Cell<bool>,
    pub resolving: Cell<bool>,
    /// One instruction is running with floating-point traps off.
    pub stepping: Cell<bool>,
    /// Floating-point traps are off for as long as the thread blocks their signals.
    pub traps_suspended: Cell<bool>,
    pub stack_bottom: Cell<usize>,
    pub stack_top: Cell<usize>,
    pub signal_stack: Cell<usize>,
    pub mpi: crate::mpi::Local,
    pub heap: crate::checked::Local,
    tid: Cell<i32>,
}

impl Local {
    pub fn tid(&self) -> i32 {
        if self.tid.get() == 0 {
            self.tid.set(process::tid());
        }
        self.tid.get()
    }

    /// The top of a stack for work that may not fit on the program's, unless we are on it already.
    pub fn spare_stack(&self) -> Option<usize> {
        let (stack, here) = (self.signal_stack.get(), arch::registers_here()[arch::SP] as usize);
        (stack != 0 && here.wrapping_sub(stack) >= SIGNAL_STACK).then_some(stack + SIGNAL_STACK / 2)
    }

    /// Whether the `length` bytes at `address` lie in one of this thread's stacks.
    pub fn holds(&self, address: usize, length: usize) -> bool {
        let within = |bottom, top| address >= bottom && address.saturating_add(length) <= top;
        let signal_stack = self.signal_stack.get();
        within(self.stack_bottom.get(), self.stack_top.get())
            || (signal_stack != 0 && within(signal_stack, signal_stack + SIGNAL_STACK))
    }
}

/// Signal stacks of threads that have ended: mapping one costs more than starting a thread.
static SPARE_STACKS: [AtomicUsize; 16] = [const { AtomicUsize::new(0) }; 16];
/// Its destructor runs however a thread ends.
static END_KEY: AtomicU32 = AtomicU32::new(u32::MAX);

fn take_stack() -> Option<usize> {
    if let Some(spare) = SPARE_STACKS.iter().map(|slot| slot.swap(0, Acquire)).find(|&stack| stack != 0) {
        return Some(spare);
    }
    let _errno = KeepErrno::new();
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    // SAFETY: the mapping is new, and the guard is its first page.
    unsafe {
        let start =
            libc::mmap(null_mut(), GUARD + SIGNAL_STACK, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        (start != libc::MAP_FAILED).then(|| {
            libc::mprotect(start, GUARD, libc::PROT_NONE);
            start as usize + GUARD
        })
    }
}

fn return_stack(stack: usize) {
    if !SPARE_STACKS.iter().any(|slot| slot.compare_exchange(0, stack, Release, Relaxed).is_ok()) {
        // SAFETY: `take_stack` mapped exactly this, and no thread uses it any more.
        unsafe { libc::munmap((stack - GUARD) as *mut c_void, GUARD + SIGNAL_STACK) };
    }
}

/// Sets the kernel's alternate stack where `new` is given, and returns the one before.
fn swap_signal_stack(new: Option<stack_t>) -> stack_t {
    // SAFETY: zeros are a valid `stack_t`, and both pointers are to locals or null.
    unsafe {
        let mut old: stack_t = zeroed();
        libc::syscall(
            libc::SYS_sigaltstack,
            new.as_ref().map_or(null(), |new| new as *const stack_t),
            &raw mut old,
        );
        old
    }
}

/// Installs this thread's signal stack, unless the program has one of its own in place.
fn use_signal_stack() {
    let stack = local().signal_stack.get();
    if stack != 0 && swap_signal_stack(None).ss_flags & libc::SS_DISABLE != 0 {
        swap_signal_stack(Some(stack_t { ss_sp: stack as *mut c_void, ss_flags: 0, ss_size: SIGNAL_STACK }));
    }
}

const NO_STACK: stack_t = stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };

extern "C" fn end_thread(stack: *mut c_void) {
    crate::mpi::end_thread();
    crate::checked::end_thread();
    let current = swap_signal_stack(None);
    if current.ss_sp == stack {
        if current.ss_flags & libc::SS_ONSTACK != 0 {
            return;
        }
        swap_signal_stack(Some(NO_STACK));
    }
    local().signal_stack.set(0);
    return_stack(stack as usize);
}

fn begin_thread(top: usize, size: usize, signal_stack: usize) {
    local().stack_top.set(top);
    local().stack_bottom.set(top.saturating_sub(size));
    local().signal_stack.set(signal_stack);
    use_signal_stack();
}

pub fn start_main() {
    unsafe extern "C" {
        static __libc_stack_end: usize;
    }
    let (mut limit, mut key) = (libc::rlimit { rlim_cur: 0, rlim_max: 0 }, 0);
    // SAFETY: both pointers are to locals, and the loader has set `__libc_stack_end`.
    let top = unsafe {
        libc::getrlimit(libc::RLIMIT_STACK, &mut limit);
        if libc::pthread_key_create(&mut key, Some(end_thread)) == 0 {
            END_KEY.store(key, Relaxed);
        }
        __libc_stack_end
    };
    begin_thread(top, limit.rlim_cur.min(1 << 36) as usize, take_stack().unwrap_or(0));
}

/// Travels to the new thread at the top of its signal stack, which saves an allocation.
struct Start {
    body: ThreadBody,
    argument: *mut c_void,
    stack_size: usize,
}

fn start_slot(signal_stack: usize) -> *mut Start {
    (signal_stack + SIGNAL_STACK - size_of::<Start>()) as *mut Start
}

unsafe extern "C" fn run_thread(signal_stack: *mut c_void) -> *mut c_void {
    // SAFETY: `pthread_create` below wrote the slot, and the body gets the argument meant for it.
    unsafe {
        let Start { body, argument, stack_size } = start_slot(signal_stack as usize).read();
        // The C library's own frame lies above ours, so the margin is mapped.
        begin_thread(arch::registers_here()[arch::SP] as usize + 256, stack_size, signal_stack as usize);
        libc::pthread_setspecific(END_KEY.load(Relaxed), signal_stack);
        crate::float::follow_mask();
        body(argument)
    }
}

unsafe fn stack_size(attributes: *const pthread_attr_t) -> usize {
    let mut size = 0;
    // SAFETY: `attributes` is valid or null; fresh attributes state the default size and own nothing.
    unsafe {
        let mut default: pthread_attr_t = zeroed();
        libc::pthread_attr_init(&mut default);
        libc::pthread_attr_getstacksize(if attributes.is_null() { &default } else { attributes }, &mut size);
    }
    size
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    body: ThreadBody,
    argument: *mut c_void,
) -> c_int {
    let signal_stack = (END_KEY.load(Relaxed) != u32::MAX).then(take_stack).flatten();
    // SAFETY: the caller's arguments are passed on, and the slot lies in a stack that nobody uses yet.
    unsafe {
        let Some(signal_stack) = signal_stack else {
            return next::pthread_create(thread, attributes, body, argument);
        };
        start_slot(signal_stack).write(Start { body, argument, stack_size: stack_size(attributes) });
        let error = next::pthread_create(thread, attributes, run_thread, signal_stack as *mut c_void);
        if error != 0 {
            return_stack(signal_stack);
        }
        error
    }
}

/// Hides our stack: runtimes that find one in place adopt it, and some unmap it later.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sigaltstack(new: *const stack_t, old: *mut stack_t) -> c_int {
    // SAFETY: the caller's arguments are passed on, and `old` is read only once the kernel has filled it.
    unsafe {
        let result = next::sigaltstack(new, old);
        if result == 0 {
            if !old.is_null() && (*old).ss_sp as usize == local().signal_stack.get() {
                *old = NO_STACK;
            }
            if !new.is_null() {
                use_signal_stack();
            }
        }
        result
    }
}
