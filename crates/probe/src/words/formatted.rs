//! What `printf` and its family write, which the C library does past our `write`.
//!
//! Formatting all of it twice would cost time, so only what seems to be an error message is kept. A stream
//! with a buffer of many lines is not looked at: the agent reads what is left in that.

use core::ffi::{CStr, c_char, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::FILE;
use rankscope_record::layout::{Tail, WORDS};

use super::{keep, stdout, tail_of_stream};
use crate::arch::{self, Arguments, Spilled};
use crate::process::KeepErrno;
use crate::{checkers, next};

/// libgomp writes its name, and then formats its complaint.
const ALARMS: [&[u8; 5]; 3] = [b"error", b"fatal", b"gomp:"];
/// An alarm counts only this near to the start of a format, or to the end of the output.
const NEAR: usize = 64;
const LONGEST: usize = 384;
/// Stands for a line that is not kept, so that an old message does not seem to be the last.
const LEFT_OUT: &[u8] = b"...\n";

/// Where a `FILE` has the place of its next byte. The end of its room follows. Programs have both compiled
/// into them by `putc_unlocked`, so they cannot move.
const NEXT_IN_FILE: usize = 40;

/// The C library gives no room to a stream that it must write out line by line.
unsafe fn tail_if_unbuffered(stream: *mut FILE) -> Option<*mut Tail> {
    tail_of_stream(stream).filter(|_| {
        // SAFETY: it is one of the two standard streams.
        let [next, end] = unsafe { stream.byte_add(NEXT_IN_FILE).cast::<[usize; 2]>().read_volatile() };
        next >= end
    })
}

/// In capitals or not.
fn has_alarm(mut backwards: impl Iterator<Item = u8>) -> bool {
    let alarms = ALARMS.map(|word| word.iter().rev().fold(0, |all, &letter| all << 8 | u64::from(letter)));
    let mut letters = 0;
    backwards.any(|letter| {
        letters = (letters << 8 | u64::from(letter | 0x20)) % (1 << 40);
        alarms.contains(&letters)
    })
}

/// Whether a message has been begun: in a line that is unfinished, or that ends with a colon.
unsafe fn follows_alarm(tail: *mut Tail) -> bool {
    // SAFETY: the record is mapped.
    let letter = |back| unsafe { (*tail).ring[((*tail).written as usize).wrapping_sub(back) % WORDS] };
    let first = if [letter(2), letter(1)] == *b":\n" { 2 } else { 1 };
    has_alarm((first..NEAR).map(letter).take_while(|it| !matches!(it, b'\n' | 0)))
}

/// `%n` writes to the program's memory, which a fortified `printf` may be about to refuse.
fn stores_count(format: &[u8]) -> bool {
    let is_conversion = |letter: &&u8| letter.is_ascii_alphabetic() && !b"hjlqtzILZ".contains(letter);
    format.split(|&letter| letter == b'%').skip(1).any(|rest| rest.iter().find(is_conversion) == Some(&b'n'))
}

/// The arguments are those of a `vfprintf` that is about to be made.
unsafe fn keep_formatted(stream: *mut FILE, format: *const c_char, mut arguments: Arguments) {
    unsafe extern "C" {
        fn vsnprintf(text: *mut u8, size: usize, format: *const c_char, arguments: *mut Arguments) -> c_int;
    }
    // SAFETY: the record is mapped, and nothing is read here that the call will not read too.
    unsafe {
        let Some(tail) = tail_if_unbuffered(stream).filter(|_| !format.is_null()) else { return };
        let letters = CStr::from_ptr(format).to_bytes();
        let is_message = has_alarm(letters.iter().take(NEAR).rev().copied()) || follows_alarm(tail);
        // A checker would report each wrong argument twice.
        if is_message && !stores_count(letters) && !checkers::owns_heap() {
            let (_errno, mut text) = (KeepErrno::new(), [0; LONGEST + 1]);
            let length = vsnprintf(text.as_mut_ptr(), text.len(), format, &mut arguments).max(0) as usize;
            keep(tail, text.as_ptr(), length.min(LONGEST));
            if length <= LONGEST {
                return;
            }
        }
        if letters.contains(&b'\n') {
            keep(tail, LEFT_OUT.as_ptr(), LEFT_OUT.len());
        }
    }
}

/// The address of a function that the export goes on to.
fn resolved(address: &AtomicUsize) -> usize {
    extern "C" fn print_nothing() -> c_int {
        0
    }
    let is_known = address.load(Relaxed) != 0 || next::resolve_all();
    if is_known { address.load(Relaxed) } else { print_nothing as *const () as usize }
}

/// Each has whether its first argument is a stream, and which is the format.
macro_rules! export {
    ($($name:ident $has_stream:literal $format_at:literal),*) => {$(
        mod $name {
            use super::*;

            unsafe extern "C" fn look(call: &Spilled) -> usize {
                // SAFETY: these are the program's arguments, and the C library has set `stdout`.
                unsafe {
                    let stream = if $has_stream { call.words[0] as *mut FILE } else { stdout };
                    keep_formatted(stream, call.words[$format_at] as _, call.arguments_from($format_at + 1));
                }
                resolved(&next::address::$name)
            }

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            pub unsafe extern "C" fn $name() {
                arch::jump_to_printer!(next::address::$name, look, $has_stream, NEXT_IN_FILE)
            }
        }
    )*};
}

// The last two are what a program calls that was built with `_FORTIFY_SOURCE`.
export!(printf false 0, fprintf true 1, __printf_chk false 1, __fprintf_chk true 2);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn vfprintf(
    stream: *mut FILE,
    format: *const c_char,
    arguments: *mut Arguments,
) -> c_int {
    // SAFETY: passed on unchanged.
    unsafe {
        keep_formatted(stream, format, *arguments);
        next::vfprintf(stream, format, arguments)
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn __vfprintf_chk(
    stream: *mut FILE,
    flag: c_int,
    format: *const c_char,
    arguments: *mut Arguments,
) -> c_int {
    // SAFETY: passed on unchanged.
    unsafe {
        keep_formatted(stream, format, *arguments);
        next::__vfprintf_chk(stream, flag, format, arguments)
    }
}

/// Compilers turn the `printf` of a plain line into this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn puts(text: *const c_char) -> c_int {
    // SAFETY: passed on unchanged; `text` is a C string.
    unsafe {
        let Some(tail) = tail_if_unbuffered(stdout) else { return next::puts(text) };
        let result = next::puts(text);
        keep(tail, text.cast(), CStr::from_ptr(text).count_bytes());
        keep(tail, &b'\n', 1);
        result
    }
}
