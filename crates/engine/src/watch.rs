//! Watchpoints in the processor's debug registers.

use std::ops::Range;

use rankscope_control::Pid;
use rankscope_debug::{Access, BreakpointId, Refusal};
use rankscope_values::Value;

use crate::arch;

const REGISTERS: usize = 4;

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
pub struct Slot {
    owner: BreakpointId,
    pub address: u64,
    pub size: u64,
    pub on_reads: bool,
}

/// An access that has been reported before it is made. The thread makes it with its watchpoints off.
pub struct Touch {
    pub hits: Vec<BreakpointId>,
    /// Where the thread is through with it; or empty, if that is after one instruction.
    pub ends: Vec<u64>,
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
        self.0.clear();
        arch::set_watches(thread, &wanted.0)?;
        self.clone_from(wanted);
        Ok(())
    }

    /// The watchpoints that a thread's trap was for.
    pub fn take_hits(&self, thread: Pid) -> Vec<BreakpointId> {
        let status = if self.is_empty() { 0 } else { arch::take_watch_status(thread, &self.0) };
        let hit = self.0.iter().enumerate().filter(|(index, _)| status >> index & 1 != 0);
        let mut owners: Vec<BreakpointId> = hit.map(|(_, slot)| slot.owner).collect();
        owners.dedup();
        owners
    }
}
