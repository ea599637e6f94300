//! Communicators, windows and files, their channels, and datatypes.

use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::Zeroable;
use rankscope_record::mpi::functions::Action;
use rankscope_record::mpi::table::mix;
use rankscope_record::mpi::{CHANNELS, Call, Channel, Datatype, Object, Tables, WORLD};
use rankscope_record::store_text;

use super::invocation::Invocation;
use super::library::Library;
use super::recorder::Recorder;
use super::{groups, lifecycle};
use crate::arch::local;
use crate::process::KeepErrno;

/// The objects that were freed last, each as its index plus one. They are used with the tables held.
static RETIRED: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];
static RETIRED_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Changes whenever a handle may have come to mean another object. Never 0.
static GENERATION: AtomicUsize = AtomicUsize::new(1);

/// The object of a thread's last call, which is mostly that of its next.
#[derive(Clone, Copy)]
pub struct Remembered {
    generation: usize,
    handle: u64,
    pub index: usize,
    pub id: u64,
}

/// As `identify`, mostly without the tables.
#[inline(always)]
pub fn recall(recorder: &Recorder, call: &Invocation, entry: &mut Call) -> Option<usize> {
    let found = match remembered(call) {
        Some(known) => known,
        None => {
            let found = look_up(&mut recorder.tables(), call.object()?)?;
            local().mpi.last_object.set(found);
            found
        }
    };
    entry.object = found.id;
    Some(found.index)
}

/// The object of `call`, if the thread's last message was on it too.
#[inline(always)]
pub fn remembered(call: &Invocation) -> Option<Remembered> {
    let (handle, last) = (call.object()?, local().mpi.last_object.get());
    (last.handle == handle && last.generation == GENERATION.load(Relaxed)).then_some(last)
}

#[inline(always)]
fn look_up(tables: &mut Tables, handle: u64) -> Option<Remembered> {
    let index = tables.objects.find(handle)?;
    Some(Remembered { generation: GENERATION.load(Relaxed), handle, index, id: tables.objects.at(index).id })
}

/// Finds the object that `call` is on, and names it in `entry`.
#[inline(always)]
pub fn identify(tables: &mut Tables, call: &Invocation, entry: &mut Call) -> Option<usize> {
    let found = look_up(tables, call.object()?)?;
    entry.object = found.id;
    Some(found.index)
}

/// The object's counts cannot be trusted from now on.
#[cold]
pub fn lose_track(tables: &mut Tables, object: Option<usize>) {
    if let Some(index) = object {
        tables.objects.at(index).has_gaps = 1;
    }
}

/// `None` for no process, and where there is no room.
#[inline(always)]
pub fn channel(
    tables: &mut Tables,
    object: Option<usize>,
    peer: i32,
    is_for_epochs: bool,
) -> Option<&mut Channel> {
    let object = object.filter(|_| peer >= 0)?;
    let key = (object as u64) << 33 | u64::from(is_for_epochs) << 32 | peer as u64;
    let index = tables.channels.find(key).or_else(|| add_channel(tables, object, key))?;
    Some(tables.channels.at(index))
}

#[cold]
fn add_channel(tables: &mut Tables, object: usize, key: u64) -> Option<usize> {
    let Object { id, channels: older, .. } = *tables.objects.at(object);
    let is_for_epochs = (key >> 32) as u32 & 1;
    let channel = Channel { object: id, peer: key as i32, is_for_epochs, older, ..Channel::zeroed() };
    let index = tables.channels.insert(key, channel);
    match index {
        Some(index) => tables.objects.at(object).channels = index as u32 + 1,
        None => lose_track(tables, Some(object)),
    }
    index
}

pub fn add(tables: &mut Tables, handle: u64, object: Object) {
    // The library has freed the last one with this handle by a way that we do not follow.
    if let Some(stale) = tables.objects.find(handle) {
        retire(tables, stale);
    }
    tables.objects.insert(handle, object);
}

pub fn add_predefined(tables: &mut Tables, library: &Library, rank: u32, size: u32) {
    groups::start(library, size);
    let world = ("MPI_COMM_WORLD", library.world, WORLD, rank, 0..size);
    let alone = ("MPI_COMM_SELF", library.comm_self, mix(!u64::from(rank)), 0, rank..rank + 1);
    for (name, handle, id, rank, members) in [world, alone] {
        let mut object = Object { id, rank, members: groups::of_range(tables, members), ..Object::zeroed() };
        store_text(&mut object.name, name.as_bytes());
        add(tables, handle, object);
    }
}

/// Frees the object's handle for another, and makes room by dropping one that was freed long ago.
pub fn retire(tables: &mut Tables, index: usize) {
    if core::mem::replace(&mut tables.objects.at(index).is_freed, 1) != 0 {
        return;
    }
    GENERATION.fetch_add(1, Relaxed);
    tables.objects.hide(index);
    let turn = RETIRED_COUNT.fetch_add(1, Relaxed) % RETIRED.len();
    let Some(oldest) = RETIRED[turn].swap(index + 1, Relaxed).checked_sub(1) else { return };
    let mut link = tables.objects.at(oldest).channels;
    for _ in 0..CHANNELS {
        let Some(channel) = link.checked_sub(1) else { break };
        link = tables.channels.at(channel as usize).older;
        tables.channels.remove(channel as usize);
    }
    tables.objects.at(oldest).id = 0;
    tables.objects.remove(oldest);
}

fn note_type(library: &Library, recorder: &Recorder, handle: u64) {
    let size = lifecycle::number_of(library.functions.type_size, handle).unwrap_or(-1);
    recorder.tables().types.insert(handle, Datatype { handle, size: size.into() });
}

/// The copy of a committed type needs no commit of its own.
#[cold]
pub fn duplicate_type(call: &Invocation, recorder: &Recorder) -> c_int {
    let (error, _errno) = (call.run(), KeepErrno::new());
    if let Some(handle) = call.handle_at(b'Y', 0).filter(|_| error == 0) {
        note_type(call.library, recorder, handle);
    }
    error
}

/// Calls that wait for nobody, and would only crowd the history.
#[cold]
pub fn keep_books(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    let datatype = call.handle_at(b'Y', 0);
    // Before the call, after which another thread may get the same handle.
    if call.function.action == Action::FreeGroup {
        groups::forget_handles(&mut recorder.tables());
    } else if let Some(handle) = datatype {
        let mut tables = recorder.tables();
        if let Some(index) = tables.types.find(handle) {
            tables.types.remove(index);
        }
    }
    let error = call.run();
    if error != 0 {
        recorder.enter(call, &call.describe());
        return recorder.leave(call, error);
    }
    let _errno = KeepErrno::new();
    if let Some(handle) = datatype.filter(|_| call.function.action == Action::CommitType) {
        note_type(call.library, recorder, handle);
    } else if let Some((name, handle)) = call.address(b'a').zip(call.object()) {
        let mut tables = recorder.tables();
        if let Some(index) = tables.objects.find(handle) {
            // SAFETY: the library has just read it as a C string.
            store_text(
                &mut tables.objects.at(index).name,
                unsafe { CStr::from_ptr(name as *const _) }.to_bytes(),
            );
        }
    }
    error
}
