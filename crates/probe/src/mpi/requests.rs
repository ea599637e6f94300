//! Requests, from the call that makes one to the call in which the program learns of its end.

use core::ffi::c_int;
use core::slice;

use rankscope_record::mpi::functions::{Action, COUNT, FUNCTIONS, Function, Id, Mode, Quorum};
use rankscope_record::mpi::{ABSENT, AWAITED, Call, Request, Tables, Tally, flag};

use super::invocation::Invocation;
use super::library::Library;
use super::messages::{count_received, count_sent, has_wildcard, post_receive};
use super::recorder::{Guard, Recorder};
use super::{lifecycle, objects};
use crate::arch::local;

#[inline(always)]
fn function_of(entry: &Call) -> &'static Function {
    &FUNCTIONS[usize::from(entry.function).min(COUNT - 1)]
}

#[inline(always)]
fn is_receive(entry: &Call) -> bool {
    matches!(function_of(entry).action, Action::Receive | Action::SendReceive)
}

#[inline(always)]
fn needs_status(library: &Library, entry: &Call) -> bool {
    entry.flags & flag::CANCELLED != 0 || (is_receive(entry) && has_wildcard(library, entry))
}

/// Its object, unless that is long freed and another has its slot.
#[inline(always)]
fn object_of(tables: &mut Tables, request: &Request) -> Option<usize> {
    let index = request.object as usize;
    (request.call.object != 0 && tables.objects.at(index).id == request.call.object).then_some(index)
}

/// The oldest with this handle: the library may have given it to another thread's request already.
#[inline(always)]
fn find(tables: &Tables, handle: u64) -> Option<usize> {
    tables.requests.all(handle).last()
}

/// Notes the request that `call` has given, if it is of that kind.
#[inline(always)]
pub fn open(call: &Invocation, recorder: &mut Recorder, entry: &Call, object: Option<usize>, error: c_int) {
    if error == 0
        && let Some(handle) = call.handle_at(b'q', 0)
    {
        add(call.library, recorder, handle, entry, object);
    }
}

#[inline(always)]
fn add(library: &Library, recorder: &mut Recorder, handle: u64, entry: &Call, object: Option<usize>) {
    let mut tables = recorder.tables();
    if library.is_shared_request(handle) {
        if is_receive(entry) && entry.peer != library.constants.proc_null {
            count_received(&mut tables, library, object, entry, None);
        }
        return;
    }
    let mut request = Request { call: *entry, object: object.unwrap_or(0) as u64 };
    if function_of(entry).mode == Mode::Persistent {
        request.call.flags |= flag::INACTIVE;
    }
    match tables.requests.insert(handle, request) {
        Some(_) => tables.need_status += u64::from(needs_status(library, entry)),
        None if is_receive(entry) || function_of(entry).mode == Mode::Persistent => {
            objects::lose_track(&mut tables, object)
        }
        None => {}
    }
}

#[inline(always)]
fn forget(tables: &mut Tables, library: &Library, index: usize) {
    let entry = tables.requests.at(index).call;
    tables.need_status = tables.need_status.saturating_sub(needs_status(library, &entry).into());
    tables.requests.remove(index);
}

/// How a request ended, as far as we know.
#[derive(Clone, Copy)]
enum Outcome {
    /// With the address of its status, if there is one.
    Done(Option<usize>),
    Failed,
}

/// Returns whether an operation has come to its end, which a cancelled one has not.
#[inline(always)]
fn finish(library: &Library, recorder: &mut Recorder, handle: u64, outcome: Outcome) -> bool {
    let mut tables = recorder.tables();
    let Some(index) = find(&tables, handle) else { return true };
    let Request { call: Call { function, flags, peer, tag, object: id, .. }, object } =
        *tables.requests.at(index);
    let is_plain = flags & (flag::INACTIVE | flag::CANCELLED) == 0 && matches!(outcome, Outcome::Done(_));
    if is_plain && function == Id::MPI_Isend as u16 {
        tables.requests.remove(index);
    } else if is_plain && function == Id::MPI_Irecv as u16 && peer >= 0 && tag >= 0 {
        let object = Some(object as usize).filter(|&it| id != 0 && tables.objects.at(it).id == id);
        if let Some(channel) = objects::channel(&mut tables, object, peer, false) {
            channel.received[Tally::index_of(tag)].add(tag, 1);
        }
        tables.requests.remove(index);
    } else {
        return finish_any(library, recorder, tables, index, outcome);
    }
    true
}

#[inline(never)]
fn finish_any(
    library: &Library,
    recorder: &Recorder,
    mut tables: Guard,
    index: usize,
    outcome: Outcome,
) -> bool {
    let mut request = *tables.requests.at(index);
    if request.call.flags & flag::INACTIVE != 0 {
        return false;
    }
    let mut was_cancelled = Some(false);
    if request.call.flags & flag::CANCELLED != 0 {
        drop(tables);
        was_cancelled = match outcome {
            Outcome::Done(Some(status)) => {
                lifecycle::number_of(library.functions.test_cancelled, status as u64).map(|flag| flag != 0)
            }
            _ => None,
        };
        tables = recorder.tables();
    }
    let (object, function) = (object_of(&mut tables, &request), function_of(&request.call));
    let is_send = matches!(function.action, Action::Send(_));
    match (outcome, was_cancelled) {
        _ if !is_send && !is_receive(&request.call) => {}
        (Outcome::Failed, _) | (_, None) => objects::lose_track(&mut tables, object),
        (_, Some(true)) if is_send => count_sent(&mut tables, object, &mut request.call, -1),
        (Outcome::Done(status), Some(false)) if !is_send => {
            // The standard leaves the status of a send-and-receive's request open.
            let status = status.filter(|_| function.action == Action::Receive);
            count_received(&mut tables, library, object, &request.call, status)
        }
        _ => {}
    }
    if function.mode != Mode::Persistent {
        forget(&mut tables, library, index);
        return was_cancelled != Some(true);
    }
    let entry = &mut tables.requests.at(index).call;
    entry.flags = entry.flags & !flag::CANCELLED | flag::INACTIVE;
    let was_for_cancel = needs_status(library, &request.call) && !needs_status(library, entry);
    tables.need_status = tables.need_status.saturating_sub(was_for_cancel.into());
    was_cancelled != Some(true)
}

/// The library overwrites the handles of requests that complete.
#[inline(always)]
fn copy_handles<'a>(call: &Invocation, recorder: &mut Recorder) -> Option<&'a [u64]> {
    let count = call.request_count();
    let copy = |into: &mut [u64]| {
        into.iter_mut().enumerate().for_each(|(index, slot)| *slot = call.handle_at(b'Q', index).unwrap_or(0))
    };
    copy(&mut recorder.thread.awaited[..count.min(AWAITED)]);
    recorder.pulse.awaited = count as u64;
    let start = match count {
        ..=AWAITED => recorder.thread.awaited.as_mut_ptr(),
        _ => local().mpi.handles.get(8 * count)? as *mut u64,
    };
    // SAFETY: either place has room for `count` words, and only this call uses it.
    let handles = unsafe { slice::from_raw_parts_mut(start, count) };
    if count > AWAITED {
        copy(handles);
    }
    Some(handles)
}

/// The address of the statuses, which are ours if the program wants none and we do.
#[inline(always)]
fn statuses(call: &mut Invocation, recorder: &Recorder, count: usize) -> Option<usize> {
    let (letter, count) = if call.function.signature.has(b'S') { (b'S', count) } else { (b's', 1) };
    let constants = &call.library.constants;
    if call.word(letter) != Some(constants.status_ignore) {
        return call.address(letter);
    }
    if count == 0 || recorder.tables().need_status == 0 {
        return None;
    }
    let own = local().mpi.statuses.get(4 * constants.status_length * count)?;
    call.set(letter, own);
    Some(own)
}

#[inline(always)]
pub fn complete(call: &mut Invocation, recorder: &mut Recorder, quorum: Quorum) -> c_int {
    let library = call.library;
    let handles = copy_handles(call, recorder).unwrap_or_else(|| {
        recorder.lose_track();
        &[]
    });
    let statuses = statuses(call, recorder, handles.len());
    recorder.enter(call, &Call { count: handles.len() as i64, ..call.describe_side(*b"ntpg") });
    let error = call.run();
    let mut has_finished_any = false;
    let mut conclude = |index: usize, outcome: Outcome| {
        if let Some(&handle) = handles.get(index).filter(|&&handle| handle != library.null_request) {
            has_finished_any |=
                library.is_shared_request(handle) || finish(library, recorder, handle, outcome);
        }
    };
    let done =
        |nth: usize| Outcome::Done(statuses.map(|first| first + 4 * library.constants.status_length * nth));
    match quorum {
        // Some may have ended, and of a persistent one we cannot tell.
        _ if error != 0 => (0..handles.len()).for_each(|index| conclude(index, Outcome::Failed)),
        _ if !call.has_succeeded() => {}
        Quorum::All => (0..handles.len()).for_each(|index| conclude(index, done(index))),
        Quorum::Any => conclude(call.int_at(b'i', 0).unwrap_or(-1) as usize, done(0)),
        Quorum::Some => (0..call.int_at(b'j', 0).unwrap_or(0).max(0) as usize)
            .for_each(|nth| conclude(call.int_at(b'J', nth).unwrap_or(-1) as usize, done(nth))),
    }
    recorder.leave_with(call, error, has_finished_any || error != 0)
}

pub fn start(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    let count = call.request_count();
    recorder.enter(call, &Call { count: count as i64, peer: ABSENT, ..call.describe() });
    // Open MPI may exchange a request for another as it starts it.
    let before = copy_handles(call, recorder).unwrap_or_default();
    let error = call.run();
    let mut tables = recorder.tables();
    for (position, &handle) in before.iter().enumerate() {
        let Some(mut index) = find(&tables, handle) else { continue };
        let mut request = *tables.requests.at(index);
        let object = object_of(&mut tables, &request);
        if let Some(now) = call.handle_at(b'Q', position).filter(|&now| now != handle) {
            tables.requests.remove(index);
            index = tables.requests.insert(now, request).unwrap_or(index);
        }
        match function_of(&request.call).action {
            _ if error != 0 => objects::lose_track(&mut tables, object),
            Action::Send(_) => count_sent(&mut tables, object, &mut request.call, 1),
            _ => post_receive(&mut tables, &mut request.call),
        }
        request.call.flags &= !flag::INACTIVE;
        *tables.requests.at(index) = request;
    }
    drop(tables);
    // Starting completes nothing.
    recorder.leave_with(call, error, error != 0)
}

/// `MPI_Cancel` and `MPI_Request_free`.
pub fn abandon(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    let handle = call.handle_at(b'Q', 0);
    recorder.enter(call, &call.describe());
    // Before the call, after which another thread's wait may return at any moment.
    let mut tables = recorder.tables();
    if let Some(index) = handle.and_then(|handle| find(&tables, handle)) {
        let request = *tables.requests.at(index);
        let (is_active, object) =
            (request.call.flags & flag::INACTIVE == 0, object_of(&mut tables, &request));
        if call.function.action == Action::FreeRequest {
            // We shall never learn what it takes.
            if is_active && (is_receive(&request.call) || request.call.flags & flag::CANCELLED != 0) {
                objects::lose_track(&mut tables, object);
            }
            forget(&mut tables, call.library, index);
        } else if is_active {
            tables.need_status += u64::from(!needs_status(call.library, &request.call));
            tables.requests.at(index).call.flags |= flag::CANCELLED;
        }
    }
    drop(tables);
    let error = call.run();
    recorder.leave_with(call, error, error != 0)
}
