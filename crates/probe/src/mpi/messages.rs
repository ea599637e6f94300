//! Sends and receives, counted for each peer so that the agent can tell which are unmatched.

use core::ffi::c_int;

use rankscope_record::mpi::functions::{Action, Mode};
use rankscope_record::mpi::predefined::ANY_TAG;
use rankscope_record::mpi::{Call, Tables, Tally, flag};

use super::invocation::Invocation;
use super::library::Library;
use super::recorder::Recorder;
use super::{objects, requests};

/// Room for a status of either library.
pub type Status = [u64; 4];

/// Counts a message as sent, or takes that back.
#[inline(always)]
pub fn count_sent(tables: &mut Tables, object: Option<usize>, entry: &mut Call, change: i32) {
    if let Some(channel) = objects::channel(tables, object, entry.peer, false) {
        let tally = &mut channel.sent[Tally::index_of(entry.tag)];
        tally.add(entry.tag, change);
        entry.number = tally.count.into();
    }
}

#[inline(always)]
pub fn has_wildcard(library: &Library, entry: &Call) -> bool {
    entry.peer == library.constants.any_source || entry.tag == ANY_TAG
}

/// `status` is needed only where the receive has a wildcard.
#[inline(always)]
pub fn count_received(
    tables: &mut Tables,
    library: &Library,
    object: Option<usize>,
    entry: &Call,
    status: Option<usize>,
) {
    let (peer, tag) = match status {
        _ if !has_wildcard(library, entry) => (entry.peer, entry.tag),
        Some(status) => library.envelope(status).into(),
        None => return objects::lose_track(tables, object),
    };
    if let Some(channel) = objects::channel(tables, object, peer, false) {
        channel.received[Tally::index_of(tag)].add(tag, 1);
    }
}

#[inline(always)]
pub fn post_receive(tables: &mut Tables, entry: &mut Call) {
    tables.receives_posted += 1;
    entry.number = tables.receives_posted;
}

/// A message is counted before the call, which may be the one that never returns.
#[inline(always)]
fn begin_send(call: &Invocation, recorder: &mut Recorder) -> (Call, Option<usize>) {
    let mut entry = call.describe_side(*b"ntpg");
    let object = objects::recall(recorder, call, &mut entry);
    let mut tables = recorder.tables();
    if call.function.mode != Mode::Persistent {
        count_sent(&mut tables, object, &mut entry, 1);
    }
    drop(tables);
    recorder.enter(call, &entry);
    (entry, object)
}

#[inline(always)]
fn send_plainly(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    let mut entry = call.describe_side(*b"ntpg");
    let object = objects::recall(recorder, call, &mut entry);
    enter_plain_send(call, recorder, entry);
    leave_plain_send(call, recorder, object, call.run())
}

#[inline(always)]
pub fn enter_plain_send(call: &Invocation, recorder: &mut Recorder, entry: Call) {
    recorder.enter(call, &Call { flags: entry.flags | flag::COUNTED_LATE, ..entry });
}

#[inline(always)]
pub fn leave_plain_send(
    call: &Invocation,
    recorder: &mut Recorder,
    object: Option<usize>,
    error: c_int,
) -> c_int {
    if error == 0 {
        count_sent(&mut recorder.tables(), object, recorder.current(), 1);
    }
    recorder.leave(call, error)
}

#[inline(always)]
fn receive_plainly(call: &mut Invocation, recorder: &mut Recorder, mut entry: Call) -> c_int {
    let mut tables = recorder.tables();
    entry.flags |= flag::COUNTED_EARLY;
    let object = objects::identify(&mut tables, call, &mut entry);
    post_receive(&mut tables, &mut entry);
    recorder.enter(call, &entry);
    count_received(&mut tables, call.library, object, &entry, None);
    drop(tables);
    let error = call.run();
    if error != 0
        && !call.library.is_truncation(error)
        && let Some(channel) = objects::channel(&mut recorder.tables(), object, entry.peer, false)
    {
        channel.received[Tally::index_of(entry.tag)].add(entry.tag, -1);
    }
    recorder.leave(call, error)
}

#[inline(always)]
pub fn send(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    if call.function.mode == Mode::Blocking {
        return send_plainly(call, recorder);
    }
    let (mut entry, object) = begin_send(call, recorder);
    let error = call.run();
    if error != 0 && call.function.mode != Mode::Persistent {
        count_sent(&mut recorder.tables(), object, &mut entry, -1);
    }
    requests::open(call, recorder, &entry, object, error);
    recorder.leave(call, error)
}

/// Also for probes, and for a send-and-receive.
#[inline(always)]
pub fn receive(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    let (function, constants) = (call.function, &call.library.constants);
    let mut entry = call.describe_side(*b"NTPG");
    if function.action == Action::Receive
        && function.mode == Mode::Blocking
        && !has_wildcard(call.library, &entry)
    {
        return receive_plainly(call, recorder, entry);
    }
    if function.action == Action::SendReceive {
        let (sent, _) = begin_send(call, recorder);
        entry.flags |= flag::RECEIVING;
        if !function.signature.has(b'N') {
            (entry.count, entry.datatype) = (sent.count, sent.datatype);
        }
    }
    let object = objects::recall(recorder, call, &mut entry);
    post_receive(&mut recorder.tables(), &mut entry);
    let takes_now =
        function.signature.has(b's') && (function.action != Action::Probe || function.signature.has(b'm'));
    let mut own_status = Status::default();
    if takes_now && has_wildcard(call.library, &entry) && call.word(b's') == Some(constants.status_ignore) {
        call.set(b's', own_status.as_mut_ptr() as usize);
    }
    recorder.enter(call, &entry);
    let error = call.run();
    if takes_now && error == 0 && call.has_succeeded() {
        count_received(&mut recorder.tables(), call.library, object, &entry, call.address(b's'));
    } else if takes_now && call.library.is_truncation(error) {
        count_received(&mut recorder.tables(), call.library, object, &entry, None);
    } else if error != 0 && function.action == Action::SendReceive {
        objects::lose_track(&mut recorder.tables(), object);
    }
    requests::open(call, recorder, &entry, object, error);
    recorder.leave(call, error)
}
