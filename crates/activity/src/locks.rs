//! Which kind of lock a thread waits for, and who holds it.

use rankscope_control::procfs::LiveMemory;
use rankscope_inspect::{Registers, Target, names};
use rankscope_model::activity::{Primitive, Wait};
use rankscope_model::{Frame, Owner, frame};
use rankscope_observe::{Observer, Thread, symbol_at};

use crate::callers::Callers;
use crate::futex::Futex;

/// By a part of a function's name. The innermost function that is listed counts.
const OF_C_LIBRARY: [(&str, Primitive); 15] = [
    ("pthread_mutex_", Primitive::Mutex),
    ("mtx_lock", Primitive::Mutex),
    ("mtx_timedlock", Primitive::Mutex),
    ("rdlock", Primitive::ReadLock),
    ("wrlock", Primitive::WriteLock),
    ("pthread_spin_lock", Primitive::SpinLock),
    ("pthread_cond_", Primitive::Condition),
    ("cnd_wait", Primitive::Condition),
    ("pthread_barrier_wait", Primitive::Barrier),
    ("sem_wait", Primitive::Semaphore),
    ("sem_timedwait", Primitive::Semaphore),
    ("sem_clockwait", Primitive::Semaphore),
    ("pthread_once", Primitive::Once),
    ("pthread_join", Primitive::ThreadEnd),
    ("pthread_clockjoin", Primitive::ThreadEnd),
];

/// What the C++ library builds on those, by a part of the name of a function in its headers.
const OF_CPP_LIBRARY: [(&str, Primitive); 8] = [
    ("future", Primitive::Future),
    ("latch", Primitive::Latch),
    ("barrier", Primitive::Barrier),
    ("semaphore", Primitive::Semaphore),
    ("call_once", Primitive::Once),
    ("lock_shared", Primitive::ReadLock),
    ("shared_mutex", Primitive::WriteLock),
    ("atomic", Primitive::Atomic),
];

const ALLOCATOR: [&str; 6] = ["malloc", "calloc", "realloc", "free", "memalign", "arena"];

fn of_c_library(callers: &Callers) -> Option<Primitive> {
    let of = |name: &&str| OF_C_LIBRARY.iter().find(|(part, _)| name.contains(part)).map(|&(_, it)| it);
    callers.inside.iter().find_map(of)
}

fn of_openmp(callers: &Callers) -> Option<Primitive> {
    Some(match () {
        _ if !callers.is_in_openmp() => return None,
        _ if callers.is_inside(&["critical"]) => Primitive::Critical,
        _ if callers.is_inside(&[
            "omp_set_lock",
            "omp_set_nest_lock",
            "kmpc_set_lock",
            "kmpc_set_nest_lock",
        ]) =>
        {
            Primitive::OpenMpLock
        }
        _ if callers.is_inside(&["ordered", "taskwait", "taskgroup", "doacross"]) => Primitive::Other,
        _ => Primitive::OpenMpBarrier,
    })
}

/// What a running thread may be spinning on.
pub fn spun_on(callers: &Callers) -> Option<Primitive> {
    of_openmp(callers).or(of_c_library(callers).filter(|&it| it == Primitive::SpinLock))
}

pub fn spinning(registers: &Registers, primitive: Primitive) -> Wait {
    // That function is one small loop, which keeps its argument in place.
    let address = registers
        .get(rankscope_inspect::registers::ARGUMENTS[0])
        .filter(|_| primitive == Primitive::SpinLock);
    Wait { address, ..Wait::on(primitive) }
}

/// The wait without its holder, and the holder's id as the process itself knows it.
pub fn read(target: &Target, memory: &LiveMemory, futex: &Futex, callers: &Callers) -> (Wait, Option<i32>) {
    let is_in_own_lock = callers.is_inside(&["lll_lock_wait_private"]);
    let (primitive, holder) = match (of_c_library(callers), futex.joined(memory)) {
        (_, Some(joined)) => (Primitive::ThreadEnd, Some(joined)),
        _ if is_in_own_lock => match futex.stream_holder(memory) {
            Some(holder) => (Primitive::Stream, Some(holder)),
            None if callers.is_inside(&ALLOCATOR) => (Primitive::Allocator, None),
            None => (Primitive::CLibrary, None),
        },
        (Some(Primitive::Mutex), _) => (Primitive::Mutex, futex.mutex_holder(memory)),
        // A thread that has been woken must take its mutex again.
        (Some(Primitive::Condition), _) => match futex.mutex_holder(memory).filter(|_| !futex.has_bitset) {
            Some(holder) => (Primitive::Mutex, Some(holder)),
            None => (Primitive::Condition, None),
        },
        (Some(lock @ (Primitive::ReadLock | Primitive::WriteLock)), _) => {
            (lock, futex.writer(memory, lock == Primitive::WriteLock))
        }
        (other, _) => (other.unwrap_or_default(), None),
    };
    let is_fortran = callers.client().starts_with("libgfortran") || callers.is_inside(&["_gfortran_st_"]);
    let primitive = match primitive {
        Primitive::Mutex if callers.is_in_loader() || is_loaders(target, futex.address) => Primitive::Loader,
        Primitive::Mutex if is_fortran => Primitive::FortranUnit,
        Primitive::Condition | Primitive::Other if callers.is_inside(&["__cxa_guard_acquire"]) => {
            Primitive::StaticInitialiser
        }
        Primitive::Condition | Primitive::Other if callers.is_inside(&["atomic_futex_unsigned"]) => {
            Primitive::Future
        }
        Primitive::Condition | Primitive::Other => of_openmp(callers).unwrap_or(primitive),
        _ => primitive,
    };
    (Wait { address: Some(futex.address), is_timed: futex.is_timed, ..Wait::on(primitive) }, holder)
}

fn is_loaders(target: &Target, address: u64) -> bool {
    symbol_at(target, address) == Some("_rtld_global")
}

/// Whether only the end of another thread's turn can let the waiter in, as opposed to any news.
pub fn is_lock(primitive: Primitive) -> bool {
    use Primitive::*;
    !matches!(
        primitive,
        Condition | Semaphore | Future | Latch | Atomic | OpenMpBarrier | ScriptLock | ThreadEnd | Other
    )
}

fn of_cpp_library(frames: &[Frame]) -> Option<Primitive> {
    let inner = frames.iter().take_while(|frame| frame.owner == Owner::Runtime);
    let called = inner.filter(|frame| frame.function().starts_with("std::")).last()?;
    OF_CPP_LIBRARY.iter().find(|(part, _)| called.function().contains(part)).map(|&(_, it)| it)
}

fn standard_stream(target: &Target, lock: u64) -> Option<String> {
    const LOCK_OF_FILE: u64 = 0x88;
    let has_it = |name: &&str| {
        let file = target.symbol(&format!("_IO_2_1_{name}_"), |path| path.contains("/libc"));
        file.and_then(|it| target.memory.word(it.checked_add(LOCK_OF_FILE)?)) == Some(lock)
    };
    ["stdout", "stderr", "stdin"].into_iter().find(has_it).map(str::to_owned)
}

/// LLVM's runtime keeps its locks elsewhere, so only the user's line tells which is meant.
fn written_name(observer: &Observer, target: &Target, thread: &Thread) -> Option<String> {
    let entry = frame::user_frame(&thread.stack.frames())?;
    let line = (thread.stack.entries[entry].frame.location.line? as usize).checked_sub(1)?;
    let text = observer.source_of(target, thread, entry)?.into_iter().nth(line)?;
    let [_, arguments] = text.split("_lock(").collect::<Vec<_>>()[..] else { return None };
    let name = arguments.rsplit_once(')')?.0.trim().trim_start_matches('&');
    Some(name.to_owned()).filter(|it| !it.is_empty() && !it.contains([' ', ';']))
}

/// Adds what takes debug info to know.
pub fn name(observer: &Observer, target: &Target, thread: &Thread, wait: &mut Wait) {
    use Primitive::*;
    if matches!(wait.primitive, Condition | Other) {
        wait.primitive = of_cpp_library(&thread.stack.frames()).unwrap_or(wait.primitive);
    }
    if wait.primitive == OpenMpLock && wait.address.is_none() {
        wait.name = written_name(observer, target, thread);
    }
    let Some(address) = wait.address.filter(|_| wait.name.is_none()) else { return };
    wait.name =
        match wait.primitive {
            Stream => standard_stream(target, address),
            Critical => symbol_at(target, address).and_then(|it| {
                Some(it.strip_prefix(".gomp_critical_user_")?.trim_end_matches(".var").to_owned())
            }),
            StaticInitialiser => symbol_at(target, address)
                .and_then(|guard| names::demangle_cpp(&guard.replacen("_ZGV", "_Z", 1))),
            ThreadEnd | Allocator | Loader | CLibrary | FortranUnit | OpenMpBarrier | Work | Gil
            | ScriptLock => None,
            _ => observer.name_at(target, thread, address),
        };
}
