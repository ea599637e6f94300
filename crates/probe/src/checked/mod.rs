//! `--check memory`: an allocator that takes the place of the program's.
//!
//! A block either ends at a guard page, or lies packed between red zones; `budget` decides which. Only
//! a guard page stops the program. A wrong `free` is told and skipped, and damage is told when it is found.

mod allocator;
mod block;
mod budget;
mod damage;
pub mod exports;
mod incident;
mod leaks;
mod lock;
mod operators;
mod packed;
mod paged;
mod pause;
mod roots;
mod spans;
mod stacks;
mod symbols;
mod system;
mod transfers;

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU8, Ordering::*};

pub use allocator::Local;
pub use incident::take_fault;
pub use pause::answer;
use rankscope_record::heap::{FILL_NAN, Summary, VARIABLE, guard, news, shortage, state};
use rankscope_record::layout::phase;
use rankscope_record::message::Topic;
use rankscope_record::program;
pub use roots::pass_over;
pub use symbols::is_ours;

use crate::arch::{self, local};
use crate::process;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Guard {
    After,
    Exact,
    Before,
    None,
}

/// Once set, it stays so, since our blocks can go to no other allocator.
pub static IS_ON: AtomicBool = AtomicBool::new(false);
static GUARD: AtomicU8 = AtomicU8::new(0);
static FILLS_NAN: AtomicBool = AtomicBool::new(false);
/// The process in which the check began. A forked child has its parent's blocks, and does not free them.
static FIRST_PID: AtomicI32 = AtomicI32::new(0);

#[inline(always)]
fn guard() -> Guard {
    [Guard::After, Guard::Exact, Guard::Before, Guard::None][usize::from(GUARD.load(Relaxed)) % 4]
}

/// Threads that count at the same moment may lose a count.
fn note(change: impl FnOnce(&mut Summary)) {
    if let Some(record) = process::record() {
        // SAFETY: the record is mapped.
        unsafe {
            let mut summary = (*record).heap.summary;
            change(&mut summary);
            (*record).heap.summary = summary;
        }
    }
}

fn begin() -> u64 {
    if crate::checkers::owns_heap() {
        return state::HAS_SANITIZER;
    }
    if !symbols::is_ours(c"malloc") || !symbols::is_ours(c"free") {
        return state::HAS_OWN_ALLOCATOR;
    }
    let Some(stacks_at) = system::start().and_then(|()| stacks::start()) else { return state::LACKS_MEMORY };
    note(|summary| summary.stacks_at = stacks_at as u64);
    // SAFETY: all three only take or release our lock, so that a child finds the heap whole.
    unsafe { libc::pthread_atfork(Some(lock::acquire), Some(lock::release), Some(lock::release)) };
    // SAFETY: it only stores a number.
    unsafe { libc::pthread_atfork(None, None, Some(budget::restart)) };
    FIRST_PID.store(process::pid(), Relaxed);
    IS_ON.store(true, Release);
    symbols::own_span()
        .into_iter()
        .for_each(|(start, end)| pass_over(start as usize, (end - start) as usize));
    symbols::replace_in_c_library();
    operators::redirect();
    if guard() == Guard::After && symbols::definition(c"_gfortran_set_args").is_some() {
        process::ask(Topic::Heap, news::FORTRAN, 0);
    }
    state::CHECKED
}

pub fn start() {
    let Some(setting) = process::own_variable(VARIABLE.to_bytes()) else { return };
    let mut buffer = [0; 1024];
    let path = process::executable(&mut buffer);
    let is_chosen = process::settings().is_some_and(|it| crate::checkers::is_chosen(it.placement.rank));
    if !is_chosen || program::is_shell(path) || crate::sanitizer::is_launcher(path) {
        return;
    }
    let words = [guard::AFTER, guard::EXACT, guard::BEFORE, guard::NONE];
    GUARD.store(words.iter().position(|it| setting.starts_with(it.as_bytes())).unwrap_or(0) as u8, Relaxed);
    FILLS_NAN.store(setting.ends_with(FILL_NAN.as_bytes()), Relaxed);
    let state = begin();
    note(|summary| summary.state = state);
}

/// The process is ending by its own doing: with this status, or else of a fault or an abort.
pub fn before_end(status: Option<c_int>) {
    match status {
        _ if !IS_ON.load(Relaxed) => {}
        // The search for leaks starts from the stack that it runs on.
        Some(0) => check_at_end(status),
        _ => with_room(&mut || check_at_end(status)),
    }
}

/// Runs `work` on our spare stack if the thread is on one of the program's making, which may be small.
/// Not inlined, or its frame would be part of every signal's.
#[inline(never)]
fn with_room(mut work: &mut dyn FnMut()) {
    unsafe extern "C" fn run(work: usize) {
        // SAFETY: it is the reference below, which outlives the call.
        unsafe { (*(work as *mut &mut dyn FnMut()))() }
    }
    let is_roomy = local().holds(arch::registers_here()[arch::SP] as usize, 1);
    let Some(top) = local().spare_stack().filter(|_| !is_roomy) else { return work() };
    // The kernel would build another signal's frame over the one that has brought us here.
    let before = process::change_signal_mask(libc::SIG_BLOCK, !0);
    // SAFETY: nothing else is on the spare stack.
    unsafe { arch::call_on_stack(&raw mut work as usize, run, top) };
    process::change_signal_mask(libc::SIG_SETMASK, before);
}

#[inline(never)]
fn check_at_end(status: Option<c_int>) {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !process::owns_memory() || IS_DONE.swap(true, Relaxed) {
        return;
    }
    let _errno = process::KeepErrno::new();
    allocator::flush_counts();
    // SAFETY: the record is mapped.
    let mpi = process::own_record().map_or(0, |record| unsafe { (*record).head.mpi.phase });
    let is_program = FIRST_PID.load(Relaxed) == process::pid() && mpi == 0;
    // A program that gives up does not free what it has.
    let wants_leaks = status == Some(0) && (mpi == phase::FINALIZED || is_program);
    let floor = wants_leaks.then(roots::stack_floor);
    let paused = pause::Paused::begin();
    let (damaged, has_all_threads) = (damage::sweep(), paused.has_all_threads);
    let has_searched = floor.and_then(leaks::search).is_some();
    // Telling takes the loader's lock, which a paused thread may hold.
    drop(paused);
    damaged.into_iter().flatten().for_each(damage::Damage::tell_at_end);
    if has_searched {
        leaks::tell(has_all_threads);
    } else if wants_leaks {
        note(|summary| summary.shortages |= shortage::SEARCH);
    }
}

/// The handlers of MPI and Fortran end the process unannounced. Others mend faults all day, so only the
/// first is taken for an end.
pub fn before_handler() {
    static HAS_SWEPT: AtomicBool = AtomicBool::new(false);
    if IS_ON.load(Relaxed) && !HAS_SWEPT.swap(true, Relaxed) {
        with_room(&mut check_red_zones);
    }
}

fn check_red_zones() {
    let paused = pause::Paused::begin();
    let damaged = damage::sweep();
    drop(paused);
    damaged.into_iter().flatten().for_each(damage::Damage::tell_at_end);
}

pub fn end_thread() {
    if IS_ON.load(Relaxed) {
        allocator::end_thread();
    }
}
