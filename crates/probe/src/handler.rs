//! What happens when a watched signal arrives.

use core::ffi::c_int;
use core::mem::transmute;
use core::ptr::null;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{siginfo_t, ucontext_t};
use rankscope_record::capture::{SIGNAL, SIGNAL_UNDER_VALGRIND};
use rankscope_record::layout::{Event, event, handler};
use rankscope_record::message::{SENT_BY_KERNEL, Topic};

use crate::arch::{self, SignalFrame, local};
use crate::ending::{self, Outcome};
use crate::process::{self, KeepErrno};
use crate::{checked, float, signals};

/// Even a fault in `main` has the C library's start-up below it.
const SHORTEST_WHOLE_TRACE: u64 = 3;
/// Generated code has no unwinding rules either, and some of it faults all day.
const MOST_SUSPECTS: u64 = 2;
static SUSPECTS: AtomicU64 = AtomicU64::new(0);

/// A signal as the kernel hands it over. The pointers are valid until the handler returns.
#[derive(Clone, Copy)]
struct Delivery {
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
}

impl Delivery {
    fn code(&self) -> c_int {
        // SAFETY: see the type.
        unsafe { (*self.info).si_code }
    }

    fn is_fault(&self) -> bool {
        use libc::*;
        self.code() > 0 && matches!(self.signal, SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS)
    }

    fn sender(&self) -> c_int {
        // SAFETY: see the type. Codes up to 0 are those of signals that a process sent.
        if self.code() > 0 { SENT_BY_KERNEL } else { unsafe { (*self.info).si_pid() } }
    }

    fn register(&self, index: usize) -> u64 {
        // SAFETY: see the type.
        arch::registers_in(unsafe { &mut *self.context })[index]
    }

    fn event(&self) -> Event {
        // SAFETY: see the type.
        let (context, address) = unsafe { (&mut *self.context, (*self.info).si_addr() as u64) };
        Event {
            si_code: self.code(),
            address_or_sender: if self.is_fault() { address } else { self.sender() as u64 },
            vector_state: arch::vector_state_in(context),
            ..ending::event(event::SIGNAL, self.signal, *arch::registers_in(context))
        }
    }
}

arch::handler_with_frame!(entry => receive);

unsafe extern "C" fn receive(
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut ucontext_t,
    frame: SignalFrame,
) {
    // SAFETY: the arguments are the kernel's.
    let is_answered = || unsafe { checked::answer(info) || crate::capture::answer(info, context) };
    if matches!(signal, SIGNAL | SIGNAL_UNDER_VALGRIND) && is_answered() {
        return;
    }
    let delivery = Delivery { signal, info, context };
    if delivery.is_fault() {
        // SAFETY: the context is the kernel's, and nothing else refers to it.
        match float::take(signal, delivery.code(), unsafe { &mut *context }, || delivery.event()) {
            Outcome::NotOurs => {}
            Outcome::Resume => return,
            Outcome::Die => return die(delivery),
        }
        // SAFETY: the same.
        if signal == libc::SIGTRAP && crate::traps::heal(delivery.code(), unsafe { &mut *context }) {
            return;
        }
    }
    if delivery.is_fault() && signal == libc::SIGSEGV {
        // SAFETY: see `Delivery`.
        let (address, pc) = (unsafe { (*info).si_addr() } as usize, delivery.register(arch::PC));
        match checked::take_fault(address, pc, || delivery.event()) {
            Outcome::NotOurs => {}
            Outcome::Resume => return,
            Outcome::Die => return end(delivery),
        }
    }
    if signal != libc::SIGSEGV || !is_on_stack_of_our_choosing(delivery, frame.start) {
        // SAFETY: the arguments are the kernel's.
        return unsafe { dispatch(signal, info, context) };
    }
    // SAFETY: the kernel built `frame` at the top of the alternate stack.
    unsafe { move_to_interrupted_stack(delivery, frame) };
    // Without us, too, the kernel would have found no room for the handler and ended the process.
    end(delivery);
}

/// Whether the signal came on an alternate stack only because we asked for one.
fn is_on_stack_of_our_choosing(delivery: Delivery, frame: usize) -> bool {
    // SAFETY: see `Delivery`.
    let (stack, interrupted) =
        (unsafe { (*delivery.context).uc_stack }, delivery.register(arch::SP) as usize);
    let on_stack = |address: usize| address.wrapping_sub(stack.ss_sp as usize) < stack.ss_size;
    let called_by_kernel = frame + arch::CONTEXT_IN_FRAME == delivery.context as usize;
    let is_wanted = signals::flags(delivery.signal) & libc::SA_ONSTACK != 0
        && stack.ss_sp as usize != local().signal_stack.get();
    // Valgrind makes signal frames of its own, which cannot be moved.
    !crate::checkers::is_under_valgrind()
        && called_by_kernel
        && on_stack(frame)
        && !on_stack(interrupted)
        && !is_wanted
}

/// Has the kernel write eight bytes, which fails where a store of ours would fault.
fn is_writable(address: usize) -> bool {
    let _errno = KeepErrno::new();
    // SAFETY: the caller names unused stack, and a null set changes no mask.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_BLOCK, null::<u64>(), address, 8) == 0 }
}

/// Delivers the signal on the stack where the program expects its handler to run.
/// Returns only if there is no room there.
unsafe fn move_to_interrupted_stack(delivery: Delivery, built: SignalFrame) {
    /// For `dispatch`, before the program's handler gets its turn.
    const WORKING_ROOM: usize = 4 * 1024;
    // SAFETY: the source is the used part of the alternate stack, and the target has been found
    // writable and lies below everything that the interrupted code uses.
    unsafe {
        let (context, frame) = (&mut *delivery.context, built.start);
        let length = context.uc_stack.ss_sp as usize + context.uc_stack.ss_size - frame;
        let below = (arch::registers_in(context)[arch::SP] as usize).wrapping_sub(arch::RED_ZONE);
        // A multiple of 64, which the saved vector registers need.
        let shift = below.wrapping_sub(frame + length) & !63;
        let target = frame.wrapping_add(shift);
        let Some(lowest) = target.checked_sub(WORKING_ROOM).filter(|_| target < below) else { return };
        if !(lowest..below - 8).rev().step_by(4096).chain([lowest]).all(is_writable) {
            return;
        }
        arch::shift_pointers(context, shift);
        core::ptr::copy(frame as *const u8, target as *mut u8, length);
        let (info, context) = (delivery.info as usize, delivery.context as usize);
        let dispatch = dispatch as *const () as usize;
        arch::enter_handler(
            dispatch,
            built.moved_to(target),
            delivery.signal,
            info.wrapping_add(shift),
            context.wrapping_add(shift),
        )
    }
}

/// Runs the program's handler, or takes the default action.
unsafe extern "C" fn dispatch(signal: c_int, info: *mut siginfo_t, context: *mut ucontext_t) {
    let delivery = Delivery { signal, info, context };
    let Some(handler) = signals::take_handler(signal) else { return end(delivery) };
    before_handler(delivery);
    // SAFETY: the program installed it. One that takes only the signal ignores the other registers.
    unsafe {
        transmute::<usize, unsafe extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t)>(handler)(
            signal, info, context,
        )
    };
    after_handler(delivery);
}

/// The handler may mend the fault, or hide it; the agent learns which from how the process ends.
#[inline(never)]
fn before_handler(delivery: Delivery) {
    use libc::*;
    let Some(record) = process::own_record() else { return };
    let _errno = KeepErrno::new();
    // SAFETY: the record is mapped. Threads that fault together may mix their events, which the
    // agent notices, since it matches the registers against the stack.
    unsafe {
        // A handler that aborts must not displace the fault that it is handling.
        let is_news =
            delivery.is_fault() || (delivery.signal == SIGABRT && (*record).head.handler != handler::RUNNING);
        if is_news {
            (*record).head.fault = delivery.event();
            (*record).head.handler = handler::RUNNING;
        }
    }
    if delivery.signal == SIGABRT || (delivery.is_fault() && delivery.signal != SIGTRAP) {
        checked::before_handler();
    }
    let earlier = signals::note_arrival(delivery.signal);
    // SAFETY: the record is mapped.
    let is_suspect =
        delivery.is_fault() && unsafe { (*record).head.fault.trace.depth } < SHORTEST_WHOLE_TRACE;
    if is_suspect && SUSPECTS.fetch_add(1, Relaxed) < MOST_SUSPECTS {
        process::ask(Topic::SuspectFault, 0, 0);
    }
    if earlier == 0 && matches!(delivery.signal, SIGTERM | SIGINT | SIGXCPU) {
        process::ask(Topic::StopSignal, delivery.signal, delivery.sender());
    }
}

#[inline(never)]
fn after_handler(delivery: Delivery) {
    if !delivery.is_fault() && delivery.signal != libc::SIGABRT {
        return;
    }
    let Some(record) = process::own_record() else { return };
    if delivery.signal == libc::SIGABRT {
        // `abort` now resets the action behind our back, so this is the last that we see of it.
        ending::hold_if_aborting(delivery.event());
    }
    // SAFETY: the record is mapped.
    unsafe { (*record).head.handler = handler::RETURNED };
}

#[inline(never)]
fn end(delivery: Delivery) {
    // The kernel spares a container's first process the signals for which it has no handler.
    if process::pid() == 1 && !delivery.is_fault() && delivery.signal != libc::SIGABRT {
        return;
    }
    let is_pipeline =
        delivery.signal == libc::SIGPIPE && process::settings().is_some_and(|it| it.is_system_tool);
    if delivery.is_fault() || delivery.signal == libc::SIGABRT {
        checked::before_end(None);
    }
    ending::announce(|| delivery.event(), !is_pipeline);
    die(delivery);
}

/// The signal comes again as the handler returns, so that a core shows the program's own context.
fn die(delivery: Delivery) {
    signals::give_up(delivery.signal);
    process::change_signal_mask(libc::SIG_BLOCK, 1 << (delivery.signal - 1));
    let (pid, tid) = (process::pid(), process::tid());
    // SAFETY: see `Delivery`. The signal is sent to this very thread.
    unsafe {
        // A signal that arrived in `sigsuspend` or `ppoll` is blocked again by the saved mask.
        libc::sigdelset(&raw mut (*delivery.context).uc_sigmask, delivery.signal);
        // Valgrind would take a queued fault for one of its own.
        if crate::checkers::is_under_valgrind()
            || libc::syscall(libc::SYS_rt_tgsigqueueinfo, pid, tid, delivery.signal, delivery.info) != 0
        {
            libc::syscall(libc::SYS_tgkill, pid, tid, delivery.signal);
        }
    }
}
