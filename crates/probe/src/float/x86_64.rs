//! `--trap-fp`: makes the birth of a NaN or an infinity raise SIGFPE.
//!
//! Libraries raise such exceptions on purpose. Where the agent says that a trap is not the user's,
//! the instruction runs once more with traps off, and a single step turns them back on.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libc::ucontext_t;
use rankscope_record::TRAP_FP_VARIABLE;
use rankscope_record::layout::Event;
use rankscope_record::message::{Answer, Topic};

use crate::arch::{self, local};
use crate::ending::{self, Outcome};
use crate::process;

/// In MXCSR: invalid operation, division by zero and overflow. Each mask is 7 bits above its flag.
const FLAGS: u32 = 0b1101;
const MASKS: u32 = FLAGS << 7;
const SINGLE_STEP: i64 = 1 << 8;
const FPE_INTDIV: c_int = 1;
const SIMD_EXCEPTION: i64 = 19;

static REQUESTED: AtomicBool = AtomicBool::new(false);
static HARMLESS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];

pub fn start() {
    if process::own_variable(TRAP_FP_VARIABLE.to_bytes()).is_some() {
        REQUESTED.store(true, Relaxed);
        if process::settings().is_some_and(|settings| !settings.is_system_tool) {
            turn_on();
        }
    }
}

pub fn turn_on() {
    if REQUESTED.load(Relaxed) {
        arch::set_float_control(arch::float_control() & !(MASKS | FLAGS));
        follow_mask();
    }
}

pub fn turn_off() {
    if REQUESTED.load(Relaxed) {
        arch::set_float_control(arch::float_control() | MASKS);
    }
}

/// A trap in a thread that blocks the signal would kill the process with no handler run.
pub fn follow_mask() {
    if !REQUESTED.load(Relaxed) {
        return;
    }
    let needed = 1 << (libc::SIGFPE - 1) | 1 << (libc::SIGTRAP - 1);
    let is_blocked = process::change_signal_mask(libc::SIG_BLOCK, 0) & needed != 0;
    if is_blocked && arch::float_control() & MASKS != MASKS {
        turn_off();
        local().traps_suspended.set(true);
    } else if !is_blocked && local().traps_suspended.replace(false) {
        turn_on();
    }
}

macro_rules! export_mask {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name(how: c_int, new: *const libc::sigset_t, old: *mut libc::sigset_t) -> c_int {
            // SAFETY: passed on unchanged.
            let result = unsafe { crate::next::$name(how, new, old) };
            follow_mask();
            result
        }
    )*};
}

export_mask!(sigprocmask, pthread_sigmask);

pub fn take(signal: c_int, code: c_int, context: &mut ucontext_t, event: impl FnOnce() -> Event) -> Outcome {
    let machine = &mut context.uc_mcontext;
    // SAFETY: the kernel saved the vector state there, in the same signal frame.
    let Some(saved) = (unsafe { machine.fpregs.as_mut() }).filter(|_| REQUESTED.load(Relaxed)) else {
        return Outcome::NotOurs;
    };
    if signal == libc::SIGTRAP && local().stepping.replace(false) {
        machine.gregs[libc::REG_EFL as usize] &= !SINGLE_STEP;
        saved.mxcsr &= !(MASKS | FLAGS);
        return Outcome::Resume;
    }
    if signal != libc::SIGFPE
        || code == FPE_INTDIV
        || machine.gregs[libc::REG_TRAPNO as usize] != SIMD_EXCEPTION
    {
        return Outcome::NotOurs;
    }
    let address = machine.gregs[arch::PC] as u64;
    let harmless = &HARMLESS[address as usize % HARMLESS.len()];
    let is_known = harmless.load(Relaxed) == address;
    let answer = if is_known { Some(Answer::Resume) } else { ending::propose(event, Some(Topic::FloatTrap)) };
    match answer {
        Some(Answer::Die) => return Outcome::Die,
        Some(Answer::ResumeAlways) => harmless.store(address, Relaxed),
        _ => {}
    }
    saved.mxcsr |= MASKS;
    // With no agent to answer, traps stay off, and the job runs on as it would have without us.
    if answer.is_some() {
        machine.gregs[libc::REG_EFL as usize] |= SINGLE_STEP;
        local().stepping.set(true);
    }
    Outcome::Resume
}
