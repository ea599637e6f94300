//! Which blocks of a launch were on the device, and what the lanes of one of them did.

use rankscope_model::Rank;
use rankscope_model::gpu::{Dim, Occupancy, ThreadId, WarpLanes};

use crate::code::{BARRIER, Code};
use crate::dump::{Dump, Grid, Lane, Warp};
use crate::indices;

const LANES: usize = 32;
const MOST_WARPS_OF_BLOCK: usize = 32;

fn number(index: Dim, size: Dim) -> Option<u32> {
    indices::position(index, size).try_into().ok()
}

/// `failed` are the warps that stopped the kernel, and `shown` is a thread of the block whose lanes are kept.
pub fn of(dump: &Dump, code: &Code, grid: &Grid, device: u32, failed: &[Warp], shown: ThreadId) -> Occupancy {
    let on_device = dump.multiprocessors().filter(|it| it.device == device).flat_map(|it| dump.warps(it));
    let warps: Vec<Warp> = on_device.filter(|warp| warp.block.grid_id == grid.id).collect();
    let blocks = |warps: &[Warp]| {
        let of_grid = warps.iter().filter(|warp| warp.block.grid_id == grid.id);
        of_grid.filter_map(|warp| number(warp.block.index, grid.size)).map(Rank).collect()
    };
    let describe = |warp: &Warp| {
        let has_failed = failed.iter().any(|it| it.row == warp.row);
        let letter = |lane: &Lane| match () {
            () if has_failed && lane.is_active => 'f',
            () if lane.is_blocked || code.preceding(lane.pc, &BARRIER).is_some() => 'w',
            () if lane.is_active => 'r',
            () => 'b',
        };
        let mut lanes = ['.'; LANES];
        dump.lanes(warp).for_each(|lane| lanes[lane.number as usize] = letter(&lane));
        let warp = number(dump.lanes(warp).next()?.id.thread, grid.block_size)? / LANES as u32;
        Some(WarpLanes { warp, lanes: lanes.iter().collect() })
    };
    let of_block = warps.iter().filter(|warp| warp.block.index == shown.block);
    let mut lanes: Vec<WarpLanes> = of_block.take(MOST_WARPS_OF_BLOCK).filter_map(describe).collect();
    lanes.sort_by_key(|it| it.warp);
    Occupancy { resident: blocks(&warps), failed: blocks(failed), block: shown.block, warps: lanes }
}
