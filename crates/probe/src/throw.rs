//! Records where each thread last threw a C++ exception. By the time one turns out to be fatal, a
//! `noexcept`, a rethrow or a thread's entry may have unwound the stack that threw it.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rankscope_record::layout::{THROWS, Throw};

use crate::arch::{self, local};
use crate::process::{self, KeepErrno};
use crate::{next, trace};

static GLOBAL_RUNTIME: AtomicUsize = AtomicUsize::new(0);
/// For callers with a runtime that is not global. Each entry is `[caller ^ target, target]`, so that
/// one torn by two writers matches no caller.
static BY_CALLER: [[AtomicUsize; 2]; 64] = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; 64];

fn runtime_of(caller: usize) -> usize {
    let entry = &BY_CALLER[caller % BY_CALLER.len()];
    let cached = entry[1].load(Relaxed);
    if entry[0].load(Relaxed) ^ cached == caller {
        return cached;
    }
    let global = GLOBAL_RUNTIME.load(Relaxed);
    if global != 0 {
        return global;
    }
    let Some(target) = next::global(c"__cxa_throw")
        .inspect(|&target| GLOBAL_RUNTIME.store(target, Relaxed))
        .or_else(|| next::seen_from(caller, c"__cxa_throw"))
        .or_else(|| next::in_any_library(c"__cxa_throw"))
    else {
        return libc::abort as *const () as usize;
    };
    entry[0].store(caller ^ target, Relaxed);
    entry[1].store(target, Relaxed);
    target
}

unsafe extern "C" fn note_throw(
    _object: usize,
    type_info: *const [u64; 2],
    _destructor: usize,
    caller: usize,
) -> usize {
    let _errno = KeepErrno::new();
    if let Some(record) = process::record().filter(|_| !type_info.is_null()) {
        let tid = local().tid();
        // SAFETY: the record is mapped, and a `std::type_info` is a vtable pointer and a name.
        unsafe {
            let throw = Throw { tid: tid as u64, type_name: (*type_info)[1], trace: trace::here() };
            (*record).head.throws[tid as usize % THROWS] = throw;
        }
    }
    runtime_of(caller)
}

arch::export_with_detour!(__cxa_throw => note_throw);
