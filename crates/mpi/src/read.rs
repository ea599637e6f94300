//! Copies the record out of a file or a process.

use std::mem::offset_of;

use bytemuck::Pod;
use rankscope_inspect::{Memory, Target};
use rankscope_model::Rank;
use rankscope_model::end::{MpiLibrary, MpiPhase};
use rankscope_record::layout::{Head, Mpi, Record, abi, phase};
use rankscope_record::mpi::functions::Action;
use rankscope_record::mpi::predefined::{self, THREAD_MULTIPLE};
use rankscope_record::mpi::table::{Slot, Table};
use rankscope_record::mpi::*;

use crate::{Awaited, RankRecord, ThreadRecord, function_of, is_inside, is_unchanged};

/// No real world is larger.
const LARGEST_WORLD: u32 = 1 << 26;

/// Where a record is.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub memory: &'a dyn Memory,
    pub address: u64,
}

/// Where a process has mapped its record, if it runs under the probe of this very build.
pub fn address_in(target: &Target) -> Option<u64> {
    let size = size_of::<Record>().next_multiple_of(rankscope_inspect::memory::PAGE as usize) as u64;
    let mut records =
        target.maps.all().iter().filter(|it| it.path == "/memfd:rankscope" && it.end - it.start == size);
    records.next().map(|mapping| mapping.start)
}

pub fn library_of(mpi: &Mpi) -> MpiLibrary {
    match mpi.abi {
        abi::OPEN_MPI => MpiLibrary::OpenMpi,
        abi::MPICH => MpiLibrary::Mpich,
        _ => MpiLibrary::Unknown,
    }
}

pub fn phase_of(mpi: &Mpi) -> MpiPhase {
    match mpi.phase {
        phase::STARTING => MpiPhase::Starting,
        phase::RUNNING => MpiPhase::Running,
        phase::FINALIZED => MpiPhase::Finalized,
        _ => MpiPhase::Unused,
    }
}

/// Makes the send that a thread is in count as sent, and the receive as not yet received.
fn correct_counts(record: &mut RankRecord) {
    for thread in &mut record.threads {
        let is_off =
            |it: &&mut Call| it.flags & (flag::COUNTED_LATE | flag::COUNTED_EARLY) != 0 && it.peer >= 0;
        let Some(call) = thread.current.last_mut().filter(is_off) else { continue };
        let channel =
            record.channels.entry((call.object, call.peer, false)).or_insert(bytemuck::Zeroable::zeroed());
        if call.flags & flag::COUNTED_EARLY != 0 {
            channel.received[Tally::index_of(call.tag)].add(call.tag, -1);
        } else if call.number == 0 {
            let tally = &mut channel.sent[Tally::index_of(call.tag)];
            tally.add(call.tag, 1);
            call.number = tally.count.into();
            thread.history.iter_mut().take(1).for_each(|latest| latest.number = call.number);
        }
    }
}

macro_rules! at {
    ($($field:ident).+) => { offset_of!(Record, mpi.$($field).+) };
}

impl Source<'_> {
    /// What cannot be read stays zero, which is also what an untouched record holds.
    fn many<T: Pod>(&self, offset: usize, count: usize) -> Vec<T> {
        let mut items = vec![T::zeroed(); count];
        if count > 0 {
            self.memory.read(self.address.wrapping_add(offset as u64), bytemuck::cast_slice_mut(&mut items));
        }
        items
    }

    fn one<T: Pod>(&self, offset: usize) -> T {
        self.many(offset, 1)[0]
    }

    fn table<T: Pod, const N: usize>(&self, offset: usize) -> impl Iterator<Item = (u64, T)> + use<T, N> {
        let extent = (self.one::<u32>(offset + offset_of!(Table<T, N>, extent)) as usize).min(N);
        let slots: Vec<Slot<T>> = self.many(offset + offset_of!(Table<T, N>, slots), extent);
        slots.into_iter().filter(|slot| slot.is_used != 0).map(|slot| (slot.key, slot.value))
    }

    pub fn head(&self) -> Mpi {
        self.one(offset_of!(Record, head) + offset_of!(Head, mpi))
    }

    /// Cheap enough to read several times a second.
    pub fn pulses(&self) -> Vec<Pulse> {
        self.many(at!(pulses), (self.one::<u32>(at!(summary.thread_count)) as usize).min(THREADS))
    }

    fn thread(&self, slot: usize, pulse: Pulse, request: impl Fn(u64) -> Option<Awaited>) -> ThreadRecord {
        let start = at!(threads) + slot * size_of::<Thread>();
        let ring: Vec<Call> =
            self.many(start + offset_of!(Thread, history), pulse.calls.min(HISTORY as u64) as usize);
        let back = |steps: usize| (pulse.calls.wrapping_sub(1 + steps as u64) % HISTORY as u64) as usize;
        let history = (0..ring.len()).filter_map(|steps| ring.get(back(steps)).copied()).collect();
        let mut current = Vec::new();
        if let Some(&call) = ring.get((pulse.current as usize).wrapping_sub(1)).filter(|_| is_inside(&pulse))
        {
            if call.flags & flag::RECEIVING != 0 {
                current.extend(ring.get((pulse.current as usize + HISTORY - 2) % HISTORY));
            }
            current.push(call);
        }
        let mut polls: Vec<Call> = self.many(start + offset_of!(Thread, polls), POLLS);
        polls.retain(|poll| poll.site != 0 && poll.number == pulse.calls && pulse.tid != 0);
        let is_waiting =
            current.iter().chain(&polls).any(|it| matches!(function_of(it).action, Action::Complete(_)));
        let count = if is_waiting { pulse.awaited } else { 0 };
        let handles: Vec<u64> =
            self.many(start + offset_of!(Thread, awaited), count.min(AWAITED as u64) as usize);
        let rest = (count > AWAITED as u64).then_some(Awaited::Unknown);
        ThreadRecord {
            pulse,
            current,
            history,
            polls,
            is_polling: false,
            last_error: Some(self.one::<Call>(start + offset_of!(Thread, last_error)))
                .filter(|it| it.error != 0),
            awaited: handles.into_iter().filter_map(request).chain(rest).collect(),
        }
    }

    /// `None` for a process that has not initialised an MPI that we know.
    pub fn read(&self) -> Option<RankRecord> {
        let (pulses, head, summary) = (self.pulses(), self.head(), self.one::<Summary>(at!(summary)));
        if summary.is_active == 0 || head.rank >= head.size || head.size > LARGEST_WORLD {
            return None;
        }
        let all_requests: Vec<(u64, Request)> =
            self.table::<Request, REQUESTS>(at!(tables.requests)).collect();
        let by_handle: std::collections::HashMap<u64, Call> =
            all_requests.iter().map(|(key, it)| (*key, it.call)).collect();
        let is_active = |call: &Call| call.flags & flag::INACTIVE == 0;
        let request = |handle: u64| match by_handle.get(&handle) {
            _ if handle == summary.null_request => None,
            Some(call) => is_active(call).then_some(Awaited::Known(*call)),
            None if predefined::is_shared_request(head.abi, summary.empty_request, handle) => {
                Some(Awaited::Complete)
            }
            None => Some(Awaited::Unknown),
        };
        let threads =
            pulses.iter().enumerate().map(|(slot, pulse)| self.thread(slot, *pulse, request)).collect();
        let names = predefined::TYPES.iter().map(|it| Some(it.name));
        let derived = self.table::<Datatype, TYPES>(at!(tables.types)).map(|(_, it)| (it, None));
        let types = derived.chain(summary.predefined.into_iter().zip(names).rev());
        let channels = self.table::<Channel, CHANNELS>(at!(tables.channels));
        let mut record = RankRecord {
            library: library_of(&head),
            constants: predefined::constants(head.abi),
            phase: phase_of(&head),
            rank: Rank(head.rank),
            size: head.size,
            is_concurrent: summary.thread_level == THREAD_MULTIPLE
                || pulses.iter().filter(|it| it.tid != 0).count() > 1,
            is_reliable: false,
            live_objects: summary.live_objects,
            threads,
            objects: self.table::<Object, OBJECTS>(at!(tables.objects)).map(|(_, it)| (it.id, it)).collect(),
            channels: channels.map(|(_, it)| ((it.object, it.peer, it.is_for_epochs != 0), it)).collect(),
            requests: by_handle
                .iter()
                .filter(|(_, call)| is_active(call))
                .map(|(key, call)| (*key, *call))
                .collect(),
            types: types
                .filter(|(it, _)| it.handle != 0)
                .map(|(it, name)| (it.handle, (name, it.size.try_into().ok())))
                .collect(),
            runs: self
                .many(at!(tables.runs), self.one::<u64>(at!(tables.run_count)).min(RUNS as u64) as usize),
        };
        correct_counts(&mut record);
        // Two requests with one handle mean that the end of the first went unseen.
        record.is_reliable = summary.has_gaps == 0
            && by_handle.len() == all_requests.len()
            && is_unchanged(&pulses, &self.pulses());
        Some(record)
    }
}
