//! The functions that stand in front of MPI's, and how each finds the one behind it.
//!
//! Both `MPI_X` and `PMPI_X` are exported, since Fortran bindings call the latter. Each goes to the
//! next definition of its own name, so other PMPI tools keep working.

use core::ffi::{CStr, c_int};
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::*};

use rankscope_record::mpi::functions::{COUNT, FUNCTIONS, Id};
use rankscope_record::mpi::signature::MOST_ARGUMENTS;
use rankscope_record::mpi::table::mix;

use super::library;
use crate::arch::IN_REGISTERS;
use crate::next;
use crate::process::KeepErrno;

pub type Words = [usize; MOST_ARGUMENTS];

/// What a caller gets who found our export although no MPI is loaded.
const NO_MPI: c_int = 16;
/// Added to the address of a function that is not the recorded library's.
const FOREIGN: usize = 1 << 63;

/// What a stand-in leaves on the stack. Words past the function's last argument mean nothing.
#[repr(C)]
pub struct Frame {
    pub words: Words,
    pub caller: usize,
}

impl Frame {
    /// By itself, since a wider load would have to wait for the stores that have just made the words.
    #[inline(always)]
    pub fn word(&self, index: usize) -> usize {
        // SAFETY: the reference is valid.
        unsafe { core::ptr::from_ref(&self.words[index]).read_volatile() }
    }

    #[inline(always)]
    pub fn first_words(&self, count: usize) -> Words {
        let word = |index: usize| if index < count { self.word(index) } else { 0 };
        [
            word(0),
            word(1),
            word(2),
            word(3),
            word(4),
            word(5),
            word(6),
            word(7),
            word(8),
            word(9),
            word(10),
            word(11),
            word(12),
        ]
    }

    /// An address inside the instruction that has called.
    #[inline(always)]
    pub fn site(&self) -> u64 {
        (self.caller as u64).wrapping_sub(1)
    }

    pub fn return_slot(&self) -> usize {
        &raw const self.caller as usize
    }
}

/// A function, and under which of its four names it was called.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Entry(u32);

pub const PROFILING: u32 = 1;
pub const LARGE: u32 = 2;

pub struct Target {
    /// 0 if there is none.
    pub address: usize,
    /// It is of a second library, such as the serial stubs that one of Python's modules has brought.
    pub is_foreign: bool,
}

/// The targets that every caller would have reached.
static GLOBAL: [AtomicUsize; 4 * COUNT] = [const { AtomicUsize::new(0) }; 4 * COUNT];
/// Those that depend on the caller. Each is `[key ^ target, target]`, so that a torn one matches no key.
static BY_CALLER: [[AtomicUsize; 2]; 512] = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; 512];

impl Entry {
    pub const fn new(function: usize, form: u32) -> Self {
        Self(4 * function as u32 + form)
    }

    pub fn function(self) -> usize {
        (self.0 as usize / 4).min(COUNT - 1)
    }

    pub fn is_large(self) -> bool {
        self.0 & LARGE != 0
    }

    pub fn name(self, buffer: &mut [u8; 64]) -> &CStr {
        let (prefix, suffix) =
            (if self.0 & PROFILING != 0 { "P" } else { "" }, if self.is_large() { "_c\0" } else { "\0" });
        let letters = prefix.bytes().chain(FUNCTIONS[self.function()].name.bytes()).chain(suffix.bytes());
        buffer.iter_mut().zip(letters).for_each(|(slot, letter)| *slot = letter);
        CStr::from_bytes_until_nul(buffer).unwrap_or_default()
    }

    pub fn set_target(self, address: usize) {
        GLOBAL[self.0 as usize].store(address, Release);
    }

    /// The same entry, in a form from which the compiler sees which function it is.
    #[inline(always)]
    pub fn with_function(self, index: usize) -> Self {
        Self::new(index, self.0 % 4)
    }

    #[inline(always)]
    pub fn global_target(self) -> Option<usize> {
        Some(GLOBAL[(self.0 as usize).min(GLOBAL.len() - 1)].load(Acquire)).filter(|&address| address != 0)
    }

    /// The recorded library's function, if it has been looked up before.
    #[inline(always)]
    pub fn known_target(self, caller: usize) -> Option<usize> {
        self.global_target().or_else(|| {
            let (key, cache) = self.cache(caller);
            Some(cache[1].load(Relaxed)).filter(|cached| cache[0].load(Relaxed) ^ cached == key)
        })
    }

    #[inline(always)]
    fn cache(self, caller: usize) -> (usize, &'static [AtomicUsize; 2]) {
        let key = caller ^ (self.0 as usize) << 48;
        (key, &BY_CALLER[mix(key as u64) as usize % BY_CALLER.len()])
    }

    pub fn target(self, caller: usize) -> Target {
        let found = self.known_target(caller).unwrap_or_else(|| self.look_up(caller));
        Target { address: found & !FOREIGN, is_foreign: found & FOREIGN != 0 }
    }

    #[cold]
    fn look_up(self, caller: usize) -> usize {
        let (_errno, mut buffer) = (KeepErrno::new(), [0; 64]);
        let name = self.name(&mut buffer);
        if let Some(address) = next::global(name) {
            self.set_target(address);
            return address;
        }
        let Some(address) = next::seen_from(caller, name).or_else(|| next::in_any_library(name)) else {
            return 0;
        };
        // Until MPI runs, the library may yet be unloaded, and we cannot tell whether it is foreign.
        let Some(library) = library::active() else { return address };
        if !library.provides(address) {
            return address | FOREIGN;
        }
        let (key, cache) = self.cache(caller);
        cache[0].store(key ^ address, Relaxed);
        cache[1].store(address, Relaxed);
        address
    }
}

#[inline(always)]
pub fn forward(target: usize, words: &Words) -> c_int {
    type W = usize;
    type Function = unsafe extern "C" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> c_int;
    if target == 0 {
        return NO_MPI;
    }
    let [a, b, c, d, e, f, g, h, i, j, k, l, m] = *words;
    // SAFETY: the target is the function that the caller meant. All its arguments are words, and it
    // ignores those that it does not have.
    unsafe { transmute::<usize, Function>(target)(a, b, c, d, e, f, g, h, i, j, k, l, m) }
}

/// The number of arguments of a function that programs call in inner loops.
pub const fn arity_if_frequent(index: usize) -> Option<usize> {
    use Id::*;
    let frequent = [
        MPI_Send,
        MPI_Recv,
        MPI_Isend,
        MPI_Irecv,
        MPI_Sendrecv,
        MPI_Iprobe,
        MPI_Wait,
        MPI_Waitall,
        MPI_Waitany,
        MPI_Test,
        MPI_Testall,
        MPI_Testany,
        MPI_Testsome,
        MPI_Barrier,
        MPI_Bcast,
        MPI_Allreduce,
        MPI_Put,
        MPI_Get,
    ];
    let mut at = 0;
    while at < frequent.len() && frequent[at] as usize != index {
        at += 1;
    }
    if at < frequent.len() { Some(FUNCTIONS[index].signature.length()) } else { None }
}

const fn words_on_stack(index: usize) -> usize {
    match arity_if_frequent(index) {
        Some(arity) => arity.saturating_sub(IN_REGISTERS),
        None => MOST_ARGUMENTS - IN_REGISTERS,
    }
}

/// As `forward`, with less to copy where `arity` is a small constant.
#[inline(always)]
pub fn forward_some(target: usize, words: &Words, arity: usize) -> c_int {
    type W = usize;
    let [a, b, c, d, e, f, g, h, ..] = *words;
    // SAFETY: as in `forward`; the target has no more than `arity` arguments.
    unsafe {
        match arity {
            ..=6 => transmute::<W, unsafe extern "C" fn(W, W, W, W, W, W) -> c_int>(target)(a, b, c, d, e, f),
            7 | 8 => transmute::<W, unsafe extern "C" fn(W, W, W, W, W, W, W, W) -> c_int>(target)(
                a, b, c, d, e, f, g, h,
            ),
            _ => forward(target, words),
        }
    }
}

/// Calls a function of the library's for our own purposes.
pub fn ask<const N: usize>(target: usize, arguments: [usize; N]) -> bool {
    let mut words = [0; MOST_ARGUMENTS];
    words[..N].copy_from_slice(&arguments);
    forward(target, &words) == 0
}

/// Each has a frame and a symbol of its own, from which the agent knows what was called.
macro_rules! stand_in {
    ($name:ident, $function:ident, $form:expr $(, $export:expr)?) => {
        $(#[unsafe(export_name = $export)])?
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name() {
            crate::arch::call_with_words!(
                super::super::dispatch::<{ Id::$function as usize }>,
                Entry::new(Id::$function as usize, $form).0,
                words_on_stack(Id::$function as usize)
            )
        }
    };
}

/// What only some libraries have is not exported, or a program that looks for it would find it in
/// those too. `late` puts it in place.
macro_rules! stand_ins {
    ([$($old:ident $a:literal $b:ident $c:ident $(($d:ident))?;)*] [$($new:ident $e:literal $f:ident $g:ident $(($h:ident))?;)*]) => {
        $(#[allow(non_snake_case)] mod $old {
            use super::*;
            stand_in!(plain, $old, 0, stringify!($old));
            stand_in!(profiling, $old, PROFILING, concat!("P", stringify!($old)));
            stand_in!(large, $old, LARGE);
            stand_in!(large_profiling, $old, LARGE | PROFILING);
        })*
        $(#[allow(non_snake_case)] mod $new {
            use super::*;
            stand_in!(plain, $new, 0);
            stand_in!(profiling, $new, PROFILING);
            stand_in!(large, $new, LARGE);
            stand_in!(large_profiling, $new, LARGE | PROFILING);
        })*
        impl Entry {
            /// Code, not a table, which the loader would have to relocate in every process.
            pub fn stand_in(self) -> usize {
                let forms: [unsafe extern "C" fn(); 4] = match self.function() {
                    $(index if index == Id::$old as usize => [$old::plain, $old::profiling, $old::large, $old::large_profiling],)*
                    $(index if index == Id::$new as usize => [$new::plain, $new::profiling, $new::large, $new::large_profiling],)*
                    _ => return 0,
                };
                forms[self.0 as usize % 4] as usize
            }
        }
    };
}

rankscope_record::mpi_functions!(stand_ins);
