//! Watchpoints in the processor's four debug registers.

use std::ops::Range;

use rankscope_control::{Pid, ptrace};
use rankscope_debug::{Access, BreakpointId, Refusal};
use rankscope_values::Value;

const REGISTERS: usize = 4;
const STATUS: usize = 6;
const CONTROL: usize = 7;

#[derive(Clone)]
pub struct Watch {
    pub value: Value,
    pub bytes: Range<u64>,
    pub access: Access,
    pub contents: Vec<u8>,
    pub text: String,
    /// For a variable on the stack: its thread, where its frame returns to, and the stack pointer then.
    pub ends_at: Option<(Pid, u64, u64)>,
}

/// What one register watches: 1, 2, 4 or 8 aligned bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Slot {
    owner: BreakpointId,
    address: u64,
    size: u64,
    on_reads: bool,
}

/// The contents of a thread's debug registers.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Armed(Vec<Slot>);

impl Armed {
    pub fn of<'a>(watches: impl Iterator<Item = (BreakpointId, &'a Watch)>) -> Result<Self, Refusal> {
        let mut slots = Vec::new();
        for (owner, watch) in watches {
            let mut address = watch.bytes.start;
            while address < watch.bytes.end && slots.len() <= REGISTERS {
                let fits = |size: &u64| address % size == 0 && *size <= watch.bytes.end - address;
                let size = [8, 4, 2].into_iter().find(fits).unwrap_or(1);
                slots.push(Slot { owner, address, size, on_reads: watch.access != Access::Change });
                address += size;
            }
        }
        (slots.len() <= REGISTERS).then_some(Self(slots)).ok_or_else(|| {
            Refusal::because(
                "the processor watches at most 4 pieces of 8 bytes; watch one element or member, or delete another watchpoint",
            )
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Makes the registers of a held thread what `wanted` says.
    pub fn change_to(&mut self, wanted: &Self, thread: Pid) -> std::io::Result<()> {
        if self == wanted {
            return Ok(());
        }
        // The kernel checks each address against the length that is set.
        ptrace::set_debug_register(thread, CONTROL, 0)?;
        self.0.clear();
        let mut control = 0;
        for (index, slot) in wanted.0.iter().enumerate() {
            ptrace::set_debug_register(thread, index, slot.address)?;
            let length: u64 = match slot.size {
                8 => 2,
                size => size - 1,
            };
            let kind = if slot.on_reads { 3 } else { 1 };
            control |= 1 << (2 * index) | (length << 2 | kind) << (16 + 4 * index);
        }
        ptrace::set_debug_register(thread, CONTROL, control)?;
        self.clone_from(wanted);
        Ok(())
    }

    /// The watchpoints that a thread's trap was for.
    pub fn take_hits(&self, thread: Pid) -> Vec<BreakpointId> {
        let status = if self.is_empty() { 0 } else { ptrace::read_debug_register(thread, STATUS) };
        let hit = self.0.iter().enumerate().filter(|(index, _)| status >> index & 1 != 0);
        let mut owners: Vec<BreakpointId> = hit.map(|(_, slot)| slot.owner).collect();
        owners.dedup();
        if !owners.is_empty() {
            let _ = ptrace::set_debug_register(thread, STATUS, 0);
        }
        owners
    }
}
