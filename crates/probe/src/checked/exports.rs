//! The contracts of `malloc` and its family, and of `MPI_Alloc_mem`.
//!
//! Each function has four words for its arguments, and then its [`Caller`].

use core::ffi::{CStr, c_int, c_void};
use core::mem::transmute;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use rankscope_record::heap::family;

use super::allocator::{self, Request, live_block};
use super::spans::Span;
use super::stacks::Caller;
use super::{IS_ON, incident};
use crate::arch::with_caller;
use crate::{heap, next};

#[cold]
fn fail(error: c_int) -> *mut c_void {
    // SAFETY: the location is this thread's own, and always valid.
    unsafe { *libc::__errno_location() = error };
    null_mut()
}

#[inline(always)]
fn given(block: Option<usize>, size: usize) -> *mut c_void {
    heap::count(block.map_or_else(|| fail(libc::ENOMEM), |it| it as *mut c_void), size)
}

#[inline(never)]
pub(super) fn allocate(request: Request, caller: Caller) -> *mut c_void {
    if request.alignment > allocator::LARGEST_ALIGNMENT {
        // SAFETY: the alignment is a power of two. The block goes unchecked, and `release` knows it as foreign.
        return heap::count(unsafe { next::memalign(request.alignment, request.size) }, request.size);
    }
    given(allocator::allocate(request, caller), request.size)
}

#[inline(never)]
pub(super) fn release(block: *mut c_void, freed_by: u8, caller: Caller) {
    if block.is_null() {
        return;
    }
    heap::uncount(block);
    match incident::is_foreign(block as usize) {
        // SAFETY: passed on unchanged.
        true => unsafe { next::free(block) },
        false => allocator::release(block as usize, freed_by, caller),
    }
}

pub extern "C" fn malloc(size: usize, _: usize, _: usize, _: usize, caller: Caller) -> *mut c_void {
    allocate(Request::plain(size), caller)
}

pub extern "C" fn calloc(number: usize, size: usize, _: usize, _: usize, caller: Caller) -> *mut c_void {
    allocate(Request { is_zeroed: true, ..Request::plain(number.saturating_mul(size)) }, caller)
}

pub extern "C" fn free(block: *mut c_void, _: usize, _: usize, _: usize, caller: Caller) {
    release(block, family::MALLOC, caller);
}

pub unsafe extern "C" fn realloc(
    block: *mut c_void,
    size: usize,
    _: usize,
    _: usize,
    caller: Caller,
) -> *mut c_void {
    if block.is_null() {
        return allocate(Request::plain(size), caller);
    }
    if incident::is_foreign(block as usize) {
        // SAFETY: passed on unchanged.
        return heap::resize(block, size, || unsafe { next::realloc(block, size) });
    }
    if size == 0 {
        release(block, family::MALLOC, caller);
        return null_mut();
    }
    let resize = || allocator::resize(block as usize, size, caller);
    heap::resize(block, size, || resize().map_or_else(|| fail(libc::ENOMEM), |it| it as *mut c_void))
}

pub extern "C" fn memalign(alignment: usize, size: usize, _: usize, _: usize, caller: Caller) -> *mut c_void {
    match alignment.checked_next_power_of_two() {
        Some(alignment) => allocate(Request { alignment, ..Request::plain(size) }, caller),
        None => fail(libc::EINVAL),
    }
}

pub unsafe extern "C" fn posix_memalign(
    result: *mut *mut c_void,
    alignment: usize,
    size: usize,
    _: usize,
    caller: Caller,
) -> c_int {
    if !alignment.is_power_of_two() || alignment < size_of::<usize>() {
        return libc::EINVAL;
    }
    let block = allocate(Request { alignment, ..Request::plain(size) }, caller);
    if block.is_null() {
        return libc::ENOMEM;
    }
    // SAFETY: the caller passes a place for the result.
    unsafe { *result = block };
    0
}

pub extern "C" fn valloc(size: usize, _: usize, _: usize, _: usize, caller: Caller) -> *mut c_void {
    memalign(super::system::page_size(), size, 0, 0, caller)
}

/// Only what was asked for may be used.
pub unsafe extern "C" fn malloc_usable_size(block: *mut c_void) -> usize {
    match Span::at(block as usize) {
        Some(_) => live_block(block as usize).map_or(0, |it| it.size()),
        // SAFETY: passed on unchanged.
        None => unsafe { next::malloc_usable_size(block) },
    }
}

/// The library has served a request itself, with a block that may be from `malloc`.
static HAS_MPI_ALLOCATED: AtomicBool = AtomicBool::new(false);

fn in_mpi(name: &CStr, global: &AtomicUsize, caller: Caller, words: [usize; 3]) -> c_int {
    const NO_MPI: c_int = 16;
    if global.load(Relaxed) == 0 {
        global.store(next::global(name).unwrap_or(0), Relaxed);
    }
    // SAFETY: it is the slot of the call that is in progress.
    let local =
        || next::seen_from(unsafe { *caller.slot } as usize, name).or_else(|| next::in_any_library(name));
    let Some(function) = Some(global.load(Relaxed)).filter(|&it| it != 0).or_else(local) else {
        return NO_MPI;
    };
    // SAFETY: it is the function that the caller meant, and ignores the arguments that it does not have.
    unsafe {
        transmute::<usize, extern "C" fn(usize, usize, usize) -> c_int>(function)(
            words[0], words[1], words[2],
        )
    }
}

/// MPI's own blocks have headers and padding, in which an overflow would go unseen. A request with hints,
/// or one that fails, is left to it.
fn serve_for_mpi([size, info, result]: [usize; 3], caller: Caller) -> Option<c_int> {
    IS_ON.load(Relaxed).then_some(())?;
    let is_plain = crate::mpi::is_null_info(info) && result != 0 && size as isize > 0;
    let request = Request { family: family::MPI, ..Request::plain(size) };
    let block = is_plain.then(|| allocate(request, caller)).filter(|it| !it.is_null());
    HAS_MPI_ALLOCATED.fetch_or(block.is_none(), Relaxed);
    // SAFETY: the caller passes a place for the result.
    block.map(|block| unsafe { *(result as *mut *mut c_void) = block }).map(|()| 0)
}

fn free_for_mpi([block, ..]: [usize; 3], caller: Caller) -> Option<c_int> {
    let known = Span::at(block)?.slot_at(block).and_then(super::block::Block::of);
    (known.is_some_and(|it| it.family() == family::MPI) || !HAS_MPI_ALLOCATED.load(Relaxed)).then_some(())?;
    release(block as *mut c_void, family::MPI, caller);
    Some(0)
}

macro_rules! export_mpi {
    ($($name:ident => $ours:ident),*) => {$(
        #[allow(non_snake_case)]
        mod $name {
            use super::*;

            extern "C" fn serve(a: usize, b: usize, c: usize, _: usize, caller: Caller) -> c_int {
                static GLOBAL: AtomicUsize = AtomicUsize::new(0);
                $ours([a, b, c], caller).unwrap_or_else(|| in_mpi(c_name!(stringify!($name)), &GLOBAL, caller, [a, b, c]))
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name() {
                with_caller!(serve)
            }
        }
    )*};
}

export_mpi!(MPI_Alloc_mem => serve_for_mpi, PMPI_Alloc_mem => serve_for_mpi, MPI_Free_mem => free_for_mpi, PMPI_Free_mem => free_for_mpi);
