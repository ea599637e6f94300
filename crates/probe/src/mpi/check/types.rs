//! The datatypes that the program may use. One that is not known here is not checked.

use core::ffi::c_int;

use bytemuck::{Pod, Zeroable};
use rankscope_record::check::{Data, PATTERN_SHIFT, kind};
use rankscope_record::mpi::functions::Action;
use rankscope_record::mpi::predefined::TYPES;
use rankscope_record::mpi::table::{Table, mix};

use super::super::invocation::Invocation;
use super::decode::{Decoder, Pattern};
use super::events::Origin;
use super::region::{Shape, Stripe, Stripes};
use super::{Run, State, state};
use crate::process;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Type {
    pub shape: Shape,
    pattern: u64,
    pub is_derived: u64,
}

pub struct Types {
    by_handle: Table<Type, 16384>,
    pub stripes: Stripes,
}

impl Types {
    pub fn find(&self, handle: u64) -> Option<Type> {
        self.by_handle.find(handle).map(|index| self.by_handle.slots[index].value)
    }

    fn set(&mut self, handle: u64, known: Option<Type>) {
        if let Some(index) = self.by_handle.find(handle) {
            self.by_handle.remove(index);
        }
        known.and_then(|known| self.by_handle.insert(handle, known));
    }
}

pub fn data(count: i64, datatype: Option<Type>) -> Data {
    match datatype.and_then(|it| Some((it, u64::try_from(count.checked_mul(it.shape.size)?).ok()?))) {
        Some((Type { pattern, is_derived, .. }, bytes)) => Data {
            bytes,
            pattern,
            count: count.try_into().unwrap_or(u32::MAX),
            is_derived: is_derived as u32,
        },
        None => Data::UNKNOWN,
    }
}

pub fn predefined_shape(index: usize) -> Shape {
    // A pair of a number and an `int` is padded as a structure is. Only `MPI_SHORT_INT` has a hole.
    let (size, has_hole) = (TYPES[index].size, TYPES[index].size == 6);
    let (size, extent) = (size.into(), size.next_power_of_two().into());
    let (high, stripes) = if has_hole { (extent, 0) } else { (size, 1) };
    Shape { size, extent, high, stripes, only: Stripe::solid(0, size), ..Shape::zeroed() }
}

pub fn add_predefined() {
    let Some(record) = process::record() else { return };
    // SAFETY: the record is mapped, and this list no longer changes.
    for (index, predefined) in unsafe { &(*record).mpi.summary.predefined }.iter().enumerate() {
        let known = Type { shape: predefined_shape(index), pattern: index as u64 + 1, is_derived: 0 };
        state().types.set(predefined.handle, Some(known).filter(|_| predefined.handle != 0));
    }
}

impl State {
    fn name(&mut self, pattern: &Pattern) -> u64 {
        let entries = pattern.entries();
        if let [] | [_] = entries {
            return entries.first().map_or(0, |only| (only >> PATTERN_SHIFT) + 1);
        }
        let id = entries.iter().fold(1, |hash, entry| mix(mix(hash) ^ entry)) | 1 << 63;
        if let Some(mut event) = self.begin(kind::PATTERN, Origin::NONE, 8 * (1 + entries.len())) {
            entries.iter().fold(event.add(&id), |event, entry| event.add(entry));
        }
        id
    }
}

fn learn(call: &Invocation, handle: u64) -> Option<()> {
    let functions = {
        let state = state();
        state.types.find(handle).is_none_or(|it| it.is_derived != 0).then_some(state.constants.decoding)?
    };
    let mut decoder = Decoder::new(call.library, functions)?;
    let (mut shape, pattern, stripes) = decoder.decode(handle)?;
    let mut state = state();
    // A safeguard against a library that describes a datatype otherwise than we expect.
    let bytes = stripes.iter().fold(0_i64, |sum, it| sum.saturating_add(it.count.saturating_mul(it.length)));
    let is_whole = bytes == shape.size && stripes.iter().map(|it| it.offset).min() == Some(shape.low);
    state.types.stripes.add(&mut shape, if is_whole { stripes } else { &[] });
    let pattern = pattern.map_or(0, |pattern| state.name(&pattern));
    state.types.set(handle, Some(Type { shape, pattern, is_derived: 1 }));
    Some(())
}

pub fn commit_or_free(call: &mut Invocation, run: Run) -> c_int {
    let Some(handle) = call.handle_at(b'Y', 0) else { return run(call) };
    // Before the call, after which another thread may get the same handle.
    let mut guard = state();
    if guard.types.find(handle).is_some_and(|it| it.is_derived != 0) {
        guard.types.set(handle, None);
    }
    drop(guard);
    let error = run(call);
    if error == 0 && call.function.action == Action::CommitType {
        learn(call, handle);
    }
    error
}

/// The copy of a committed datatype is committed too.
pub fn duplicate(call: &mut Invocation, run: Run) -> c_int {
    let error = run(call);
    if error == 0
        && let Some((old, new)) = call.handle(b't').zip(call.handle_at(b'Y', 0))
    {
        let mut state = state();
        let copy = state.types.find(old).map(|it| Type { is_derived: 1, ..it });
        state.types.set(new, copy);
    }
    error
}
