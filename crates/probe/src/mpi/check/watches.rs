//! Notices that the program writes to the buffer of a receive in flight.
//!
//! The library may write there at any moment, but writes each byte only once. So a byte that is seen to
//! change twice has been written by the program. Only the starts of a few buffers are watched.

pub const WATCHES: usize = 32;
pub const BYTES: usize = 512;
/// A receive that stays open for long must not cost every call.
const LOOKS: u32 = 32;

pub struct Watch {
    /// The index of its loan plus one, or 0.
    pub loan: usize,
    looks: u32,
    last: [u8; BYTES],
    has_changed: [bool; BYTES],
}

impl Watch {
    pub fn begin(&mut self, loan: usize) {
        (self.loan, self.looks, self.has_changed) = (loan + 1, 0, [false; BYTES]);
    }

    pub fn is_spent(&self) -> bool {
        self.looks >= LOOKS
    }

    /// The first byte that has now changed twice.
    pub fn look(&mut self, now: &[u8; BYTES]) -> Option<usize> {
        self.looks += 1;
        let last = core::mem::replace(&mut self.last, *now);
        if self.looks == 1 || last == *now {
            return None;
        }
        (0..BYTES).find(|&at| last[at] != now[at] && core::mem::replace(&mut self.has_changed[at], true))
    }
}
