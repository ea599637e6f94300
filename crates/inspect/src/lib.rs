//! Reads a stopped program through its memory, registers and modules.
//!
//! It does not know how the program was stopped: a [`Target`] is a [`Memory`] and a list of mappings.
//! Binaries and target memory are untrusted, so every walk and allocation has a bound.
//!
//! A binary is parsed lazily, shared by all ranks, and kept until our process ends. That is why
//! references to it are `'static`.

#[cfg_attr(target_arch = "aarch64", path = "abi/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "abi/x86_64.rs")]
pub mod abi;
pub mod compilers;
pub mod dwarf;
pub mod elf;
pub mod fault;
pub mod instruction;
pub mod maps;
pub mod memory;
pub mod names;
pub mod ownership;
pub mod paths;
pub mod pattern;
pub mod registers;
pub mod runtime;
pub mod source;
pub mod stack;
pub mod target;
pub mod unwind;

pub use elf::{Binaries, Binary, ElfAddr};
pub use memory::Memory;
pub use registers::{Registers, ThreadState};
pub use stack::Stack;
pub use target::{Context, Target};

pub(crate) type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

pub(crate) fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
