//! Finds the instructions at which warps failed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rankscope_sass::exception;

use crate::code::{CALL, Code};
use crate::cubin::INSTRUCTION_SIZE;
use crate::dump::{Dump, Lane, Multiprocessor, Warp};
use crate::indices;

/// How the instruction is known, from the most to the least telling.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The GPU has recorded it.
    ErrorPc,
    /// It is a call into the driver's code, which failed.
    DriverCall,
    Trap,
    /// It is only where the threads are, which may be further on.
    LanePc,
}

/// One instruction, and the warps that failed at it.
pub struct Stop {
    pc: Option<u64>,
    pub source: Source,
    /// The driver's own number.
    pub exception: u32,
    pub multiprocessor: Multiprocessor,
    /// By block and thread. Empty if they had ended.
    pub warps: Vec<Warp>,
}

impl Stop {
    pub fn usual_exception(&self) -> u32 {
        exception::usual(self.exception)
    }

    /// For a thread in the driver's code, a dump has the return address or else the start of the call's line.
    pub fn pc(&self, code: &Code) -> Option<u64> {
        let call = || code.preceding(self.pc?, &CALL);
        (self.source == Source::DriverCall).then(call).flatten().or(self.pc)
    }
}

/// The lane that speaks for a warp.
pub fn leader(dump: &Dump, warp: &Warp) -> Option<Lane> {
    dump.lanes(warp).min_by_key(|lane| (!lane.is_active, lane.exception == 0))
}

fn stop_of(dump: &Dump, warp: Warp, may_have_failed: bool) -> Option<Stop> {
    let multiprocessor = warp.block.multiprocessor;
    let stop =
        |pc, source, exception| Stop { pc: Some(pc), source, exception, multiprocessor, warps: vec![warp] };
    // Reading the lanes of every warp would touch the whole file.
    if let Some(pc) = warp.error_pc.filter(|_| multiprocessor.error_pc == warp.error_pc) {
        return Some(stop(pc, Source::ErrorPc, multiprocessor.exception));
    }
    let lane =
        (may_have_failed || warp.is_broken || warp.error_pc.is_some()).then(|| leader(dump, &warp))??;
    let previous = lane.pc.wrapping_sub(INSTRUCTION_SIZE);
    match (warp.error_pc, lane.exception) {
        (Some(pc), exception) => Some(stop(pc, Source::ErrorPc, exception)),
        (None, 0) => warp.is_broken.then(|| stop(previous, Source::Trap, 0)),
        (None, exception) if lane.in_driver || exception == exception::ASSERTION => {
            Some(stop(lane.pc, Source::DriverCall, exception))
        }
        (None, exception) => Some(stop(lane.pc, Source::LanePc, exception)),
    }
}

/// The one to tell comes first. There is none in a dump that was asked for.
pub fn find(dump: &Dump) -> Vec<Stop> {
    // Older drivers have exceptions only in the lanes.
    let has_summary = dump.multiprocessors().any(|it| it.exception != 0);
    let mut merged: BTreeMap<_, Stop> = BTreeMap::new();
    for multiprocessor in dump.multiprocessors() {
        let Multiprocessor { exception, error_pc, .. } = multiprocessor;
        let may_have_failed = !has_summary || (exception != 0 && error_pc.is_none());
        let mut stops: Vec<Stop> =
            dump.warps(multiprocessor).filter_map(|it| stop_of(dump, it, may_have_failed)).collect();
        if exception != 0 && stops.iter().all(|stop| stop.source == Source::Trap) {
            let source = if error_pc.is_some() { Source::ErrorPc } else { Source::LanePc };
            stops.push(Stop { pc: error_pc, source, exception, multiprocessor, warps: Vec::new() });
        }
        for mut stop in stops {
            // With -G all assertions go through one function.
            let caller = stop
                .warps
                .first()
                .filter(|_| stop.source == Source::DriverCall)
                .and_then(|warp| dump.return_addresses(&leader(dump, warp)?).first().copied());
            let warps = std::mem::take(&mut stop.warps);
            merged
                .entry((multiprocessor.device, stop.source, stop.pc, caller))
                .or_insert(stop)
                .warps
                .extend(warps);
        }
    }
    let mut stops: Vec<Stop> = merged.into_values().collect();
    for stop in &mut stops {
        stop.warps.sort_by_key(|warp| (warp.block.grid_id, indices::order(warp.block.index), warp.row));
    }
    // A later launch may have failed on what an earlier one left undone.
    let order = |stop: &Stop| {
        (stop.source, stop.warps.first().map_or(u64::MAX, |it| it.block.grid_id), Reverse(stop.warps.len()))
    };
    stops.sort_by_key(order);
    stops
}
