//! Whether the threads that call MPI keep to the level that the library has granted.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use rankscope_record::check::{fault, kind};
use rankscope_record::mpi::functions::{Id, Mode};

use super::super::invocation::Invocation;
use super::events::Origin;
use super::sites::{self, Site};
use super::{sessions, state, this_thread};
use crate::process;

const SERIALIZED: u32 = 2;

static LEVEL: AtomicU32 = AtomicU32::new(0);
static INITIALIZED_AT: AtomicU32 = AtomicU32::new(0);
static THREADS: AtomicU64 = AtomicU64::new(0);
/// Under `MPI_THREAD_SERIALIZED`: the thread that is in MPI above its call, or 0.
static OCCUPANT: AtomicU64 = AtomicU64::new(0);

pub fn start() {
    // SAFETY: the record is mapped.
    LEVEL.store(process::record().map_or(0, |record| unsafe { (*record).mpi.summary.thread_level }), Relaxed);
    INITIALIZED_AT.store(sites::here().into(), Relaxed);
    THREADS.store(1, Relaxed);
    this_thread().number.set(1);
}

/// The thread is in a call for as long as this lives.
pub struct Inside {
    occupies: bool,
}

impl Drop for Inside {
    fn drop(&mut self) {
        this_thread().is_in_call.set(false);
        if self.occupies {
            OCCUPANT.store(0, Release);
        }
    }
}

pub fn enter(call: &Invocation, site: &mut Site) -> Inside {
    let (thread, level) = (this_thread(), LEVEL.load(Relaxed));
    thread.is_in_call.set(true);
    thread.allocations.set(0);
    if thread.number.get() == 0 {
        thread.number.set(THREADS.fetch_add(1, Relaxed) + 1);
        state().emit(kind::THREADED, Origin::NONE, &0_u64);
    }
    let (number, mut occupies, mut other) = (thread.number.get(), false, None);
    if level < SERIALIZED && number != 1 {
        other = Some(Origin { function: Id::MPI_Init as u16, site: INITIALIZED_AT.load(Relaxed) as u16 });
    } else if level == SERIALIZED {
        // A lone thread's polls are too many to take a stack for each.
        let is_worth_it = call.function.mode != Mode::Poll || THREADS.load(Relaxed) > 1;
        let origin =
            if is_worth_it { site.origin() } else { Origin { function: call.index as u16, site: 0 } };
        let own = number << 32 | u64::from(bytemuck::cast::<Origin, u32>(origin));
        match OCCUPANT.compare_exchange(0, own, Acquire, Relaxed) {
            Err(occupant) if occupant >> 32 != number => other = Some(bytemuck::cast(occupant as u32)),
            // If it is this thread, an exception has left its last call, or this is a callback.
            _ => occupies = true,
        }
    }
    if let Some(other) = other.filter(|_| !sessions::may_be_used()) {
        let origin = site.origin();
        state().fault(fault::THREAD_LEVEL, origin, other, 0, [level.into(), 0, 0]);
    }
    Inside { occupies }
}
