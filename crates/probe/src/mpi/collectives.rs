//! Collective calls, numbered on their object, and the objects that they make and free.

use core::ffi::{CStr, c_int};

use bytemuck::Zeroable;
use rankscope_record::mpi::functions::{Action, Flow};
use rankscope_record::mpi::table::mix;
use rankscope_record::mpi::{Call, Object, flag};
use rankscope_record::{file_name, store_text};

use super::invocation::Invocation;
use super::recorder::Recorder;
use super::{groups, lifecycle, objects, requests};
use crate::process::KeepErrno;
use crate::trace;

/// Looking through longer arrays of counts would cost too much. Their total is then unknown.
const LONGEST_ARRAY: u32 = 1 << 14;

/// `MPI_IN_PLACE` is 1 or -1.
fn is_in_place(buffer: Option<usize>) -> bool {
    matches!(buffer, Some(1 | usize::MAX))
}

/// Takes the side whose count and type are sure to mean something on this rank.
#[inline(always)]
fn choose_side(call: &Invocation, object: &Object, entry: &mut Call) {
    let signature = &call.function.signature;
    let is_root = entry.peer == object.rank as i32 && object.remote.size == 0;
    let is_scattered = call.function.action == Action::Collective(Flow::FromRoot) && !is_root;
    if signature.has(b't') && signature.has(b'T') && (is_scattered || is_in_place(call.word(b'b'))) {
        (entry.count, entry.datatype) = (call.count(b'N').unwrap_or(0), call.handle(b'T').unwrap_or(0));
    }
    if !signature.has(b'v') && !signature.has(b'V') {
        return;
    }
    // The arrays of a neighbourhood's collectives have a length that we do not know.
    let is_whole = !call.function.name.contains("eighbor") && object.remote.size == 0;
    if !is_whole || object.members.size > LONGEST_ARRAY {
        entry.detail = -1;
    } else if is_root || !signature.has(b'r') {
        let letters = if is_in_place(call.word(b'b')) { &b"VD"[..] } else { b"vdVD" };
        letters.iter().for_each(|&letter| look_through(call, letter, object.members.size as usize, entry));
    }
}

/// Sums counts, and notes an entry that may have wrapped.
fn look_through(call: &Invocation, letter: u8, length: usize, entry: &mut Call) {
    let (sum, least) = (0..length)
        .map_while(|index| call.count_at(letter, index))
        .fold((0, 0), |(sum, least): (i64, i64), number| (sum.saturating_add(number), least.min(number)));
    if least < 0 {
        (entry.count, entry.flags) = (least, entry.flags | flag::NEGATIVE_ENTRY);
    } else if letter.eq_ignore_ascii_case(&b'v') {
        entry.detail = entry.detail.saturating_add(sum);
    }
}

#[inline(always)]
pub fn collective(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    let (mut entry, mut tables) = (call.describe(), recorder.tables());
    let signature = &call.function.signature;
    let object = objects::identify(&mut tables, call, &mut entry);
    if let Some(object) = object.filter(|_| call.function.action != Action::CreateFromGroup) {
        let object = tables.objects.at(object);
        object.collectives += 1;
        entry.number = object.collectives;
        choose_side(call, object, &mut entry);
    }
    let parent = object.filter(|_| signature.has(b'o')).map(|index| *tables.objects.at(index));
    drop(tables);
    recorder.enter(call, &entry);
    let error = call.run();
    if error == 0 && signature.has(b'o') {
        adopt(call, recorder, &entry, parent);
    } else if error == 0 && (signature.has(b'C') || signature.has(b'F')) {
        let mut tables = recorder.tables();
        recorder.count_objects(&mut tables, -1);
        // Another thread may have been given the handle already, and have retired the object for us.
        if let Some(index) = object.filter(|&index| tables.objects.at(index).id == entry.object) {
            objects::retire(&mut tables, index);
        }
    }
    requests::open(call, recorder, &entry, object, error);
    recorder.leave(call, error)
}

/// Gives the new object an id on which all its members agree.
#[cold]
fn adopt(call: &Invocation, recorder: &mut Recorder, entry: &Call, parent: Option<Object>) -> Option<()> {
    let (_errno, library, is_file) = (KeepErrno::new(), call.library, call.function.signature.has(b'X'));
    let handle = if is_file { call.word_at(b'o', 0) } else { call.handle_at(b'o', 0) }?;
    if handle == library.null_comm {
        return None;
    }
    recorder.count_objects(&mut recorder.tables(), 1);
    // An unknown parent may be a session's, whose groups must not meet the world's in a call, and
    // whose communicators outlive `MPI_Finalize`.
    let parent = parent?;
    let mut object = Object { maker: call.index as u32, ..Object::zeroed() };
    if call.function.keeps_members() {
        Object { members: object.members, remote: object.remote, rank: object.rank, .. } = parent;
    } else {
        (object.members, object.remote) = groups::of_communicator(library, recorder, handle)?;
        object.rank = lifecycle::number_of(library.functions.comm_rank, handle)? as u32;
    }
    let members = object.members.hash.wrapping_add(object.remote.hash);
    object.id = match call.function.action {
        Action::CreateFromGroup | Action::Collective(Flow::External) => {
            let members = mix(members ^ entry.tag as u64);
            mix(members ^ mix(groups::count_use(&mut recorder.tables(), members)?))
        }
        _ => mix(mix(mix(parent.id) ^ entry.number) ^ members),
    };
    let trace = trace::here();
    let origin = trace.addresses().iter().skip_while(|&&address| address != call.site);
    object.origin[0] = call.site;
    object.origin.iter_mut().zip(origin).for_each(|(slot, &address)| *slot = address);
    if let Some(name) = call.address(b'a') {
        // SAFETY: the library has just read it as a C string.
        let path = unsafe { CStr::from_ptr(name as *const _) }.to_bytes();
        store_text(&mut object.name, file_name(path));
    }
    objects::add(&mut recorder.tables(), handle, object);
    Some(())
}
