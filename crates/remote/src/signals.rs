//! The protocol numbers signals in a way of its own.

use gdbstub::common::Signal;

/// For Linux's 1 to 31. SIGSTKFLT has no name there.
const CLASSIC: [u8; 31] = [
    1, 2, 3, 4, 5, 6, 10, 8, 9, 30, 11, 31, 13, 14, 15, 143, 20, 19, 17, 18, 21, 22, 16, 24, 25, 26, 27, 28,
    23, 32, 12,
];

pub fn to_protocol(number: i32) -> Signal {
    Signal(match number {
        1..=31 => CLASSIC[number as usize - 1],
        32 => 77,
        33..=63 => number as u8 + 12,
        64 => 78,
        _ => 0,
    })
}

pub fn from_protocol(signal: Signal) -> i32 {
    (1..=64).find(|&number| to_protocol(number) == signal).unwrap_or(0)
}
