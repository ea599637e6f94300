//! libFuzzer's entry. `scripts/fuzz` builds it, and sets `FUZZ_TARGET` and `FUZZ_SAMPLES`.
#![no_main]

use std::cell::RefCell;
use std::env::var;

thread_local! {
    static TARGET: RefCell<rankscope_fuzz::Target> =
        RefCell::new(rankscope_fuzz::target(&var("FUZZ_TARGET").unwrap(), var("FUZZ_SAMPLES").unwrap().as_ref()));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET.with_borrow_mut(|target| target(input)));
