//! `--trap-fp` is refused on aarch64, whose server processors cannot trap, so there is nothing to do.

use core::ffi::c_int;

use libc::ucontext_t;
use rankscope_record::layout::Event;

use crate::ending::Outcome;

pub fn start() {}

pub fn turn_on() {}

pub fn turn_off() {}

pub fn follow_mask() {}

pub fn take(_signal: c_int, _code: c_int, _: &mut ucontext_t, _: impl FnOnce() -> Event) -> Outcome {
    Outcome::NotOurs
}
