//! Writes the ring.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, Ordering::*};

use bytemuck::Pod;
use rankscope_record::check::{self, Done, Fault, Head, MOST_PEERS, RING_WORDS, Section, kind};
use rankscope_record::message::Topic;
use rankscope_record::mpi::{OBJECTS, Object, RUNS};

use super::super::invocation::Invocation;
use super::super::recorder::Recorder;
use super::{Run, State, give_up, is_on, section, state};
use crate::process;

/// A call of the program's.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, bytemuck::Zeroable)]
pub struct Origin {
    pub function: u16,
    pub site: u16,
}

impl Origin {
    pub const NONE: Self = Self { function: u16::MAX, site: 0 };
}

/// The communicator or window of a call, as far as the checks need it.
#[derive(Clone, Copy)]
pub struct Company {
    /// 0 if the agent cannot be told its members.
    pub id: u64,
    pub rank: u32,
    pub size: u32,
    pub remote_size: u32,
    pub collectives: u64,
}

impl Company {
    /// How many ranks a message may be addressed to.
    pub fn peers(&self) -> u32 {
        if self.remote_size != 0 { self.remote_size } else { self.size }
    }
}

/// An event that is being written. The agent sees it once it is dropped.
pub struct Event {
    section: *mut Section,
    at: u64,
}

impl Event {
    pub fn add<T: Pod>(&mut self, value: &T) -> &mut Self {
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        for word in bytemuck::bytes_of(value).chunks_exact(8).map(bytemuck::pod_read_unaligned::<u64>) {
            // SAFETY: the record is mapped, and `begin` has made room.
            unsafe { (*self.section).ring[self.at as usize % RING_WORDS] = word };
            self.at += 1;
        }
        self
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the record is mapped, and the counter is only ever changed atomically.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.section).written) }.store(self.at, Release);
    }
}

impl State {
    /// Exactly `bytes` must be added to the event.
    pub fn begin(&mut self, kind: u16, origin: Origin, bytes: usize) -> Option<Event> {
        let (section, length) = (section().filter(|_| is_on())?, (bytes / 8) as u64);
        // SAFETY: the record is mapped. We alone write `written`, and the agent `consumed`.
        let (at, consumed) =
            unsafe { ((*section).written, AtomicU64::from_ptr(&raw mut (*section).consumed)) };
        let fits = || (at + 1 + length).wrapping_sub(consumed.load(Acquire)) <= RING_WORDS as u64;
        if !fits() {
            process::ask(Topic::Check, 0, 0);
            if !fits() {
                give_up();
                return None;
            }
        } else if at - self.told_at.max(consumed.load(Relaxed)).min(at) > RING_WORDS as u64 / 2 {
            self.told_at = at;
            process::tell(Topic::Check, 0, 0);
        }
        let mut event = Event { section, at };
        event.add(&Head { kind, function: origin.function, site: origin.site, length: length as u16 });
        Some(event)
    }

    pub fn emit<T: Pod>(&mut self, kind: u16, origin: Origin, value: &T) {
        if let Some(mut event) = self.begin(kind, origin, size_of::<T>()) {
            event.add(value);
        }
    }

    pub fn fault(&mut self, what: u16, origin: Origin, other: Origin, allocated: u16, numbers: [i64; 3]) {
        let Origin { function, site } = other;
        self.emit(kind::FAULT, origin, &Fault { what, function, site, allocated, numbers });
    }

    pub fn done(&mut self, origin: Origin, operation: u64, outcome: u64, envelope: Option<[i32; 2]>) {
        let [source, tag] = envelope.unwrap_or([-1; 2]);
        if operation != 0 {
            self.emit(kind::DONE, origin, &Done { operation, source, tag, outcome });
        }
    }

    pub fn next_operation(&mut self) -> u64 {
        self.operations += 1;
        self.operations
    }

    #[cold]
    fn announce(&mut self, object: &Object) -> Option<()> {
        let groups = [object.members, object.remote];
        let runs = groups.map(|group| u32::from(group.length));
        let bytes = size_of::<check::Object>() + 16 * (runs[0] + runs[1]) as usize;
        let (record, mut event) = (process::record()?, self.begin(kind::OBJECT, Origin::NONE, bytes)?);
        event.add(&check::Object { id: object.id, runs, name: object.name });
        for index in groups.iter().flat_map(|it| (0..it.length).map(|at| usize::from(it.start) + at as usize))
        {
            // SAFETY: the record is mapped, and a group's runs never change.
            let run = unsafe { (*record).mpi.tables.runs[index % RUNS] };
            event.add(&[run.first, run.stride as u32, run.count, 0]);
        }
        Some(())
    }
}

/// An agent that does not come is not waited for again.
pub fn wait_until_read() -> Option<()> {
    let section = section()?;
    // SAFETY: the record is mapped, and both counters are only ever changed atomically.
    let [written, consumed] = unsafe {
        [&raw mut (*section).written, &raw mut (*section).consumed].map(|it| AtomicU64::from_ptr(it))
    };
    let wanted = written.load(Acquire);
    process::ask(Topic::Check, 0, 0);
    (consumed.load(Acquire) < wanted).then(give_up)
}

fn object_of(call: &Invocation) -> Option<(usize, Object)> {
    let mut tables = Recorder::new()?.tables();
    let index = tables.objects.find(call.object()?)?;
    Some((index % OBJECTS, *tables.objects.at(index)))
}

/// The agent knows it once this returns.
pub fn company(call: &Invocation) -> Option<Company> {
    let (index, object) = object_of(call)?;
    let is_listed = [object.members, object.remote]
        .iter()
        .all(|it| it.size == 0 || (1..=MOST_PEERS).contains(&it.length.into()));
    let mut state = state();
    if is_listed && core::mem::replace(&mut state.announced[index], object.id) != object.id {
        state.announce(&object);
    }
    Some(Company {
        id: if is_listed { object.id } else { 0 },
        rank: object.rank,
        size: object.members.size,
        remote_size: object.remote.size,
        collectives: object.collectives,
    })
}

pub fn rename(call: &mut Invocation, run: Run) -> c_int {
    let error = run(call);
    if let Some((index, _)) = object_of(call) {
        state().announced[index] = 0;
    }
    error
}
