//! The rows of a dump's tables. The offsets are those of NVIDIA's `cudacoredump.h`.

use rankscope_model::gpu::{Device, Dim, ThreadId};

use super::{Dump, Row, kind};
use crate::elf::{self, Fields};

/// More than any GPU has. A damaged table may claim millions.
const MOST_LANES: usize = 32;
const MOST_WARPS: usize = 64;
const MOST_BLOCKS: usize = 64;
const MOST_MULTIPROCESSORS: usize = 1 << 13;
const MOST_CALLS: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Multiprocessor {
    row: Row,
    pub device: u32,
    pub exception: u32,
    pub error_pc: Option<u64>,
    sentence: u64,
}

#[derive(Clone, Copy)]
pub struct Block {
    pub row: Row,
    pub multiprocessor: Multiprocessor,
    pub grid_id: u64,
    pub index: Dim,
}

#[derive(Clone, Copy)]
pub struct Warp {
    pub row: Row,
    pub block: Block,
    pub error_pc: Option<u64>,
    active: u32,
    /// It ran into a trap or a breakpoint.
    pub is_broken: bool,
    in_driver: u32,
}

#[derive(Clone, Copy)]
pub struct Lane {
    pub row: Row,
    pub pc: u64,
    pub number: u32,
    pub id: ThreadId,
    pub exception: u32,
    pub is_active: bool,
    /// It is in the driver's code for `assert`, `malloc` or `printf`, and `pc` is where that was called.
    pub in_driver: bool,
    /// It waits for the rest of its warp.
    pub is_blocked: bool,
}

#[derive(Clone, Copy)]
pub struct Grid {
    pub row: Row,
    pub id: u64,
    context: u64,
    pub entry: u64,
    /// Where the parameters start in constant bank 0.
    pub parameters_at: u32,
    pub size: Dim,
    pub block_size: Dim,
}

/// Where shared and local memory lie among generic addresses.
#[derive(Clone, Copy, Default)]
pub struct Windows {
    pub shared: u64,
    pub local: u64,
}

fn valid(is_valid: u32, pc: u64) -> Option<u64> {
    (is_valid != 0).then_some(pc)
}

impl Dump {
    fn under_device(&self, kind: u32, device: u32) -> impl Iterator<Item = (Row, Fields<'_>)> {
        self.rows(self.all(kind).iter().find(|table| table.info == device))
    }

    pub fn device(&self, row: u32) -> Device {
        let found = self.rows(self.all(kind::DEVICES).first()).nth(row as usize);
        let device = |(_, it): (Row, Fields)| Device {
            index: it.u32(24),
            name: self.text(it.u64(0)),
            architecture: self.text(it.u64(16)),
        };
        found.map(device).unwrap_or_default()
    }

    /// The ids of the host's threads that made the contexts or launched the grids.
    pub fn host_threads(&self) -> Vec<u32> {
        let column = |kind, at| {
            self.all(kind).iter().flat_map(move |table| self.rows(Some(table)).map(move |(_, it)| it.u32(at)))
        };
        column(kind::CONTEXTS, 36).chain(column(kind::GRIDS, 100)).filter(|&id| id != 0).collect()
    }

    pub fn windows(&self, device: u32, grid: Option<&Grid>) -> Windows {
        let contexts = self.under_device(kind::CONTEXTS, device).map(|(_, it)| it);
        let context = contexts.min_by_key(|it| grid.is_none_or(|grid| grid.context != it.u64(0)));
        context.map(|it| Windows { shared: it.u64(8), local: it.u64(16) }).unwrap_or_default()
    }

    pub fn grids(&self, device: u32) -> impl Iterator<Item = Grid> {
        self.under_device(kind::GRIDS, device).map(|(row, it)| Grid {
            row,
            id: it.u64(0),
            context: it.u64(8),
            entry: it.u64(24),
            parameters_at: it.u32(48),
            size: it.dim(72),
            block_size: it.dim(84),
        })
    }

    pub fn grid_of(&self, block: &Block) -> Option<Grid> {
        self.grids(block.multiprocessor.device).find(|grid| grid.id == block.grid_id)
    }

    pub fn parameters(&self, grid: &Grid) -> &[u8] {
        /// CUDA allows 32,764 bytes.
        const LARGEST: u64 = 1 << 15;
        self.child(kind::PARAMETERS, grid.row).map_or(&[], |it| elf::part(self.bytes(it), 0, LARGEST))
    }

    /// The global address of a constant bank, and its size.
    pub fn bank(&self, grid: &Grid, number: u32) -> Option<(u64, u32)> {
        let mut banks = self.rows(self.child(kind::BANKS, grid.row));
        banks.find(|(_, it)| it.u32(12) == number).map(|(_, it)| (it.u64(0), it.u32(8)))
    }

    pub fn multiprocessors(&self) -> impl Iterator<Item = Multiprocessor> {
        let all = self.all(kind::MULTIPROCESSORS).iter().flat_map(|table| {
            self.rows(Some(table)).map(|(row, it)| Multiprocessor {
                row,
                device: table.info,
                exception: it.u32(8),
                error_pc: valid(it.u32(12), it.u64(16)),
                sentence: it.u64(40),
            })
        });
        all.take(MOST_MULTIPROCESSORS)
    }

    /// The driver's own words on an exception.
    pub fn sentence(&self, multiprocessor: &Multiprocessor) -> Option<String> {
        Some(self.text(multiprocessor.sentence))
            .filter(|text| multiprocessor.sentence != 0 && !text.is_empty())
    }

    pub fn warps(&self, multiprocessor: Multiprocessor) -> impl Iterator<Item = Warp> {
        let blocks = self.rows(self.child(kind::BLOCKS, multiprocessor.row)).take(MOST_BLOCKS);
        blocks.flat_map(move |(row, it)| {
            let block = Block { row, multiprocessor, grid_id: it.u64(0), index: it.dim(8) };
            self.rows(self.child(kind::WARPS, row)).take(MOST_WARPS).map(move |(row, it)| Warp {
                row,
                block,
                error_pc: valid(it.u32(24), it.u64(0)),
                active: it.u32(16),
                is_broken: it.u32(20) != 0,
                in_driver: it.u32(48),
            })
        })
    }

    /// Only those that have not exited.
    pub fn lanes(&self, warp: &Warp) -> impl Iterator<Item = Lane> {
        /// The states that are ways of being blocked. The greatest number means that the state is unknown.
        const BLOCKED: std::ops::Range<u32> = 6..u32::MAX;
        self.rows(self.child(kind::LANES, warp.row)).take(MOST_LANES).map(|(row, it)| {
            let number = it.u32(16) % 32;
            Lane {
                row,
                pc: it.u64(0),
                number,
                id: ThreadId { block: warp.block.index, thread: it.dim(20) },
                exception: it.u32(32),
                is_active: warp.active >> number & 1 != 0,
                in_driver: warp.in_driver >> number & 1 != 0 || it.u32(40) != 0,
                is_blocked: BLOCKED.contains(&it.u32(48)),
            }
        })
    }

    /// From the innermost outwards. The driver has unwound them, and gives 0 where it could not.
    pub fn return_addresses(&self, lane: &Lane) -> Vec<u64> {
        let table = self.child_of_lane(kind::CALLS, lane.row);
        let rows = self.rows(table.as_ref()).take(MOST_CALLS);
        let mut calls: Vec<_> = rows.map(|(_, it)| (it.u32(16), it.u64(8))).collect();
        calls.sort_by_key(|(level, _)| *level);
        calls.into_iter().map(|(_, address)| address).take_while(|&address| address != 0).collect()
    }
}
