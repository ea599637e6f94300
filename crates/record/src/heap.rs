//! What `--check memory` writes into the record.

use bytemuck::{Pod, Zeroable};

use crate::layout::Event;

/// Set when the heap is to be checked: one of the [`guard`] words, and perhaps [`FILL_NAN`] after it.
pub const VARIABLE: &core::ffi::CStr = c"RANKSCOPE_CHECK_MEMORY";
pub const FILL_NAN: &str = ",nan";

/// Where a block lies between its guard pages.
pub mod guard {
    pub const AFTER: &str = "after";
    pub const EXACT: &str = "exact";
    pub const BEFORE: &str = "before";
    pub const NONE: &str = "none";
}

/// The byte of red zones. Reals made of it are tiny, so that adding to one changes it, and no pointer has it.
pub const RED: u8 = 0x9b;
/// The byte of freed blocks.
pub const FREED: u8 = 0x9d;

pub const STACK_DEPTH: usize = 16;
pub const STACK_BITS: u32 = 17;
pub const LEAKS_AT_A_TIME: usize = 64;
pub const FORTRAN_SPANS: usize = 512;

/// A signalling NaN of four bytes, with room for the number of the stack that allocated it.
pub const UNSET_FLOAT: u32 = 0x7faa_0000;
/// Above that, the half that makes a signalling NaN of eight bytes.
pub const UNSET_DOUBLE: u32 = 0x7ff4_5e70;

/// In `number` of a [`crate::message::Topic::Heap`].
pub mod news {
    pub const INCIDENT: i32 = 0;
    pub const LEAKS: i32 = 1;
    /// The program uses gfortran's runtime, and waits for [`super::Section::fortran_spans`].
    pub const FORTRAN: i32 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Section {
    pub summary: Summary,
    pub incident: Incident,
    pub leak_count: u64,
    /// A running thread could not be stopped, so its registers were not searched for pointers.
    pub missed_a_thread: u64,
    pub leaks: [Leak; LEAKS_AT_A_TIME],
    /// From the agent: the starts and ends of the code that needs only 8 bytes of alignment, in order.
    pub fortran_spans: [[u64; 2]; FORTRAN_SPANS],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Summary {
    /// One of the [`state`] constants, or 0 for a process that is not meant to be checked.
    pub state: u64,
    /// The address of the process's array of [`Stack`].
    pub stacks_at: u64,
    /// Counts of blocks: with a guard page, with red zones only, and reused without a quarantine.
    pub guarded: u64,
    pub unguarded: u64,
    pub reused_at_once: u64,
    /// Bits from [`shortage`].
    pub shortages: u64,
}

pub mod state {
    pub const CHECKED: u64 = 1;
    pub const HAS_OWN_ALLOCATOR: u64 = 2;
    pub const HAS_SANITIZER: u64 = 3;
    pub const LACKS_MEMORY: u64 = 4;
}

/// Why some blocks got no guard page, and whether the search for leaks has failed.
pub mod shortage {
    pub const TIME: u64 = 1;
    pub const MEMORY: u64 = 2;
    pub const MAPPINGS: u64 = 4;
    pub const SEARCH: u64 = 8;
}

/// A stack that allocates or frees.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Stack {
    pub depth: u64,
    pub addresses: [u64; STACK_DEPTH],
}

impl Stack {
    pub fn addresses(&self) -> &[u64] {
        &self.addresses[..(self.depth as usize).min(STACK_DEPTH)]
    }
}

/// The functions that must be paired.
pub mod family {
    pub const MALLOC: u8 = 0;
    pub const NEW: u8 = 1;
    pub const NEW_ARRAY: u8 = 2;
    pub const MPI: u8 = 3;
}

pub mod incident {
    /// An access outside a live block, or in a freed one, that a guard page has stopped.
    pub const OUTSIDE: u32 = 1;
    pub const IN_FREED: u32 = 2;
    /// A write of either kind that is found afterwards.
    pub const RED_ZONE_DAMAGED: u32 = 3;
    pub const FREED_DAMAGED: u32 = 4;
    pub const FREED_AGAIN: u32 = 5;
    pub const MISMATCH: u32 = 6;
    /// What is freed is not the start of a block, but in or near one; in none; on the stack; static.
    pub const FREED_INSIDE: u32 = 7;
    pub const FREED_NOTHING: u32 = 8;
    pub const FREED_STACK: u32 = 9;
    pub const FREED_STATIC: u32 = 10;
}

/// When damage was found.
pub mod occasion {
    pub const RELEASE: u32 = 1;
    /// As a freed block left the quarantine, or a neighbour was freed.
    pub const LATER: u32 = 2;
    pub const END: u32 = 3;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Incident {
    pub kind: u32,
    pub occasion: u32,
    /// What was accessed or freed, or the first damaged byte; and how many bytes the damage spans.
    pub address: u64,
    pub length: u64,
    /// The block, if `start` is not 0.
    pub start: u64,
    pub size: u64,
    /// 1 unless it is packed between red zones.
    pub has_pages: u64,
    pub family: u32,
    pub freed_by: u32,
    pub allocated: Stack,
    pub freed: Stack,
    /// The thread that waits for the answer.
    pub event: Event,
}

/// The blocks from one stack to which nothing points at the exit.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Leak {
    pub lost: Lost,
    pub allocated: Stack,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Lost {
    pub blocks: u64,
    pub bytes: u64,
    /// Those to which other lost blocks point.
    pub indirect_blocks: u64,
    pub indirect_bytes: u64,
}
