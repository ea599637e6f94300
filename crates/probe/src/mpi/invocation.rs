//! One call, and its arguments by their letters in the function's signature.

use core::ffi::c_int;

use rankscope_record::layout::abi;
use rankscope_record::mpi::functions::{FUNCTIONS, Function};
use rankscope_record::mpi::signature::MOST_ARGUMENTS;
use rankscope_record::mpi::{ABSENT, Call, flag};

use super::exports::{self, Entry, Words};
use super::library::Library;

pub struct Invocation<'a> {
    pub words: &'a mut Words,
    /// Its index in `FUNCTIONS`.
    pub index: usize,
    pub function: &'static Function,
    /// It is the `_c` form.
    pub is_large: bool,
    /// An address inside the program's call instruction.
    pub site: u64,
    pub library: &'static Library,
    target: usize,
    /// It has no more arguments than this.
    arity: usize,
}

impl<'a> Invocation<'a> {
    #[inline(always)]
    pub fn new(
        words: &'a mut Words,
        entry: Entry,
        target: usize,
        site: u64,
        library: &'static Library,
    ) -> Self {
        let index = entry.function();
        Self {
            words,
            index,
            function: &FUNCTIONS[index],
            is_large: entry.is_large(),
            site,
            library,
            target,
            arity: MOST_ARGUMENTS,
        }
    }

    #[inline(always)]
    pub fn run(&self) -> c_int {
        exports::forward_some(self.target, self.words, self.arity)
    }

    /// With its function as a constant. Only for a call that has a target.
    #[inline(always)]
    pub fn specialised(self, function: &'static Function) -> Self {
        Self { function, arity: function.signature.length(), ..self }
    }

    #[inline(always)]
    pub fn word(&self, letter: u8) -> Option<usize> {
        self.function.signature.position(letter).map(|position| self.words[position])
    }

    #[inline(always)]
    pub fn set(&mut self, letter: u8, word: usize) {
        if let Some(position) = self.function.signature.position(letter) {
            self.words[position] = word;
        }
    }

    #[inline(always)]
    pub fn int(&self, letter: u8) -> Option<i32> {
        self.word(letter).map(|word| word as i32)
    }

    #[inline(always)]
    pub fn count(&self, letter: u8) -> Option<i64> {
        self.word(letter).map(|word| if self.is_large { word as i64 } else { (word as i32).into() })
    }

    /// Not for files, whose handles are addresses in every library.
    #[inline(always)]
    pub fn handle(&self, letter: u8) -> Option<u64> {
        self.word(letter).map(|word| word as u64 & self.library.constants.handle)
    }

    /// An argument that is an address. The library would refuse a null one, which is `None` here.
    #[inline(always)]
    pub fn address(&self, letter: u8) -> Option<usize> {
        self.word(letter).filter(|&address| address != 0)
    }

    /// The `index`th `int` at the address that is the argument `letter`.
    #[inline(always)]
    pub fn int_at(&self, letter: u8, index: usize) -> Option<i32> {
        // SAFETY: callers read only what the library reads or has written.
        self.address(letter).map(|address| unsafe { (address as *const i32).add(index).read_unaligned() })
    }

    /// The `index`th handle at the address that is the argument `letter`. Not for files.
    #[inline(always)]
    pub fn handle_at(&self, letter: u8, index: usize) -> Option<u64> {
        match self.library.abi {
            abi::OPEN_MPI => self.word_at(letter, index),
            _ => self.int_at(letter, index).map(|handle| (handle as u32).into()),
        }
    }

    #[inline(always)]
    pub fn word_at(&self, letter: u8, index: usize) -> Option<u64> {
        // SAFETY: as in `int_at`.
        self.address(letter).map(|address| unsafe { (address as *const u64).add(index).read_unaligned() })
    }

    /// The `index`th of an array of counts or displacements.
    #[inline(always)]
    pub fn count_at(&self, letter: u8, index: usize) -> Option<i64> {
        match self.is_large {
            true => self.word_at(letter, index).map(|word| word as i64),
            false => self.int_at(letter, index).map(i64::from),
        }
    }

    /// How many requests it is given.
    #[inline(always)]
    pub fn request_count(&self) -> usize {
        self.address(b'Q').map_or(0, |_| self.int(b'k').unwrap_or(1).max(0) as usize)
    }

    /// The communicator, window or file that it is called on.
    #[inline(always)]
    pub fn object(&self) -> Option<u64> {
        let file = || self.word(b'f').map(|word| word as u64).or_else(|| self.word_at(b'F', 0));
        self.handle(b'c').or_else(|| self.handle_at(b'C', 0)).or_else(file)
    }

    /// Whether a poll has succeeded. Any other call has.
    #[inline(always)]
    pub fn has_succeeded(&self) -> bool {
        self.int_at(b'y', 0) != Some(0)
    }

    /// All but its object and its number.
    #[inline(always)]
    pub fn describe_side(&self, [count, datatype, peer, tag]: [u8; 4]) -> Call {
        Call {
            function: self.index as u16,
            flags: if self.is_large { flag::LARGE } else { 0 },
            error: 0,
            object: 0,
            site: self.site,
            peer: self.int(peer).unwrap_or(ABSENT),
            tag: self.int(tag).unwrap_or(ABSENT),
            count: self.count(count).unwrap_or(0),
            datatype: self.handle(datatype).unwrap_or(0),
            number: 0,
            detail: 0,
        }
    }

    /// For a call that is no send and no receive.
    #[inline(always)]
    pub fn describe(&self) -> Call {
        let peer = if self.function.signature.has(b'r') { b'r' } else { b'p' };
        let side = if self.function.signature.has(b't') { *b"nt" } else { *b"NT" };
        let detail = self.word(b'z').map(|word| word as i64).or(self.int(b'l').map(i64::from));
        Call { detail: detail.unwrap_or(0), ..self.describe_side([side[0], side[1], peer, b'g']) }
    }
}
