//! C++'s `new` and `delete`, which must be told apart to see a mismatch.
//!
//! The probe does not export them, since every job would pay for that. The C++ library's own get a jump
//! to ours, unless the program has replaced one: then all go on calling `malloc` and `free`.

use core::ffi::{CStr, c_void};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rankscope_record::file_name;
use rankscope_record::heap::family::{NEW, NEW_ARRAY};

use super::allocator::Request;
use super::exports;
use super::stacks::Caller;
use super::symbols::{self, definition};
use crate::arch::{self, with_caller};
use crate::next;

/// `std::get_new_handler` and `std::__throw_bad_alloc`.
static FAILURE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

extern "C" fn new<const FAMILY: u8, const IS_ALIGNED: bool, const THROWS: bool>(
    size: usize,
    alignment: usize,
    _: usize,
    _: usize,
    caller: Caller,
) -> *mut c_void {
    let request =
        Request { alignment: if IS_ALIGNED { alignment } else { 0 }, family: FAMILY, ..Request::plain(size) };
    loop {
        let block = exports::allocate(request, caller);
        if !block.is_null() || !THROWS {
            return block;
        }
        // SAFETY: `redirect` has found both. Exceptions pass through our frames, which have nothing to drop.
        unsafe {
            match transmute::<usize, extern "C" fn() -> Option<extern "C" fn()>>(FAILURE[0].load(Relaxed))() {
                Some(handler) => handler(),
                None => transmute::<usize, extern "C" fn()>(FAILURE[1].load(Relaxed))(),
            }
        }
    }
}

extern "C" fn delete<const FAMILY: u8>(block: *mut c_void, _: usize, _: usize, _: usize, caller: Caller) {
    exports::release(block, FAMILY, caller);
}

macro_rules! operators {
    ($($name:literal => $target:expr,)*) => {
        [$({
            #[unsafe(naked)]
            unsafe extern "C" fn entry() {
                with_caller!($target)
            }
            ($name, entry)
        },)*]
    };
}

const OPERATORS: [(&CStr, unsafe extern "C" fn()); 20] = operators! {
    c"_Znwm" => new::<NEW, false, true>,
    c"_Znam" => new::<NEW_ARRAY, false, true>,
    c"_ZdlPv" => delete::<NEW>,
    c"_ZdaPv" => delete::<NEW_ARRAY>,
    c"_ZnwmRKSt9nothrow_t" => new::<NEW, false, false>,
    c"_ZnamRKSt9nothrow_t" => new::<NEW_ARRAY, false, false>,
    c"_ZnwmSt11align_val_t" => new::<NEW, true, true>,
    c"_ZnamSt11align_val_t" => new::<NEW_ARRAY, true, true>,
    c"_ZnwmSt11align_val_tRKSt9nothrow_t" => new::<NEW, true, false>,
    c"_ZnamSt11align_val_tRKSt9nothrow_t" => new::<NEW_ARRAY, true, false>,
    c"_ZdlPvm" => delete::<NEW>,
    c"_ZdaPvm" => delete::<NEW_ARRAY>,
    c"_ZdlPvRKSt9nothrow_t" => delete::<NEW>,
    c"_ZdaPvRKSt9nothrow_t" => delete::<NEW_ARRAY>,
    c"_ZdlPvSt11align_val_t" => delete::<NEW>,
    c"_ZdaPvSt11align_val_t" => delete::<NEW_ARRAY>,
    c"_ZdlPvmSt11align_val_t" => delete::<NEW>,
    c"_ZdaPvmSt11align_val_t" => delete::<NEW_ARRAY>,
    c"_ZdlPvSt11align_val_tRKSt9nothrow_t" => delete::<NEW>,
    c"_ZdaPvSt11align_val_tRKSt9nothrow_t" => delete::<NEW_ARRAY>,
};

fn is_standard(address: usize) -> bool {
    next::binary_at(address).is_some_and(|binary| {
        // SAFETY: the loader's name is a C string.
        let name = file_name(unsafe { CStr::from_ptr(binary.dli_fname) }.to_bytes());
        name.starts_with(b"libstdc++") || name.starts_with(b"libc++")
    })
}

pub fn redirect() -> Option<()> {
    for (slot, name) in FAILURE.iter().zip([c"_ZSt15get_new_handlerv", c"_ZSt17__throw_bad_allocv"]) {
        slot.store(definition(name)?, Relaxed);
    }
    // SAFETY: a definition is the start of a loaded function.
    let jump = |from, to| unsafe { arch::with_jump(from, to) };
    let found =
        OPERATORS.map(|(name, ours)| definition(name).map(|theirs| (theirs, jump(theirs, ours as usize))));
    let all = || found.iter().flatten();
    // A linker may have folded two of them into one.
    let is_alone = |address: usize| all().filter(|(other, _)| *other == address).count() == 1;
    all().all(|&(theirs, jump)| jump.is_some() && is_standard(theirs) && is_alone(theirs)).then_some(())?;
    all().try_for_each(|&(theirs, jump)| symbols::overwrite(theirs, |old| jump.unwrap_or(old)).then_some(()))
}
